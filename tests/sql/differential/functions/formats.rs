//! Templates for times, and formats for numbers.

use super::{pick, several};
use rand::prelude::*;

const CLOCK: &str = "HH|HH12|HH24|FMHH24|MI|SS|SSSS|MS|US|FMMS|FF1|FF4|AM|p.m.|YYYY|YYY|YY|Y|Y,YYY|MM|FMMM|DD|DDth|DDD|\
    WW|W|CC|Q|RM|rm|\"a\\\"b\"|\\\"|x";
const CALENDAR: &str =
    "IYYY|IYY|I|IW|ID|IDDD|BC|a.d.|MONTH|Month|FMMonth|TMMonth|mon|MOnth|Day|DY|D|J|YYYYTH|TZ|tz|TZH|TZM|OF|FMOF|FX";

pub fn write_time(random: &mut StdRng) -> String {
    if random.random_bool(0.3) {
        let interval = pick(
            random,
            "0|1 year 2 mons 3 days 15:04:05.678|-14 mons -3 days -25:04:05.06|250 years 100 hours|-1 year|-5 min",
        );
        return format!("to_char(interval '{interval}', '{}')", several(random, 4, CLOCK, " |:"));
    }
    let moment = pick(
        random,
        "2024-01-01 00:00|2021-01-03 12:05:06.0789|1999-12-31 23:59:59.5|0150-06-01 BC|0001-01-01 BC|12345-07-22 13:00|2000-02-11",
    );
    let template = several(random, 3, CLOCK, " |-|") + &several(random, 3, CALENDAR, " |,|");
    format!("to_char({} '{moment}', '{template}')", pick(random, "timestamp|timestamptz"))
}

/// Patterns, each with texts that fit it more or less.
const FIELDS: [(&str, &str); 25] = [
    ("YYYY", "2024|2023|24|-50|0|20245"),
    ("YYY", "998|024|519|2024"),
    ("YY", "24|70|00|5"),
    ("Y,YYY", "2,024|2024"),
    ("CC", "21|1|-2"),
    ("BC", "BC|ad|x"),
    ("MM", "01|02|12|5|13|00"),
    ("Mon", "Feb|may|February|x"),
    ("Month", "March|MAY|Mar"),
    ("RM", "IX|iv|XII|I"),
    ("DD", "01|29|31|7|32"),
    ("DDth", "01st|22nd|3"),
    ("DDD", "001|060|365|366|400"),
    ("WW", "01|10|53"),
    ("Dy", "Mon|sun"),
    ("J", "2451187"),
    ("HH", "12|01|11|13|00"),
    ("HH24", "00|12|23|24|5"),
    ("MI", "00|59|60|5"),
    ("SS", "00|59|60"),
    ("SSSSS", "00000|45296|86400"),
    ("PM", "AM|pm|a.m."),
    ("MS", "5|05|678|1234"),
    ("FF2", "5|67|678"),
    ("TZH:TZM", "+02:00|-03:30|03:30|-00:30|+16:00"),
];
const ISO_FIELDS: [(&str, &str); 5] =
    [("IYYY", "2020|2024"), ("IW", "01|10|53"), ("ID", "1|7"), ("IDDD", "001|371"), ("MM", "01")];

pub fn read_time(random: &mut StdRng) -> String {
    let fields = if random.random_bool(0.1) { &ISO_FIELDS[..] } else { &FIELDS[..] };
    let (mut text, mut template) = (String::new(), pick(random, "||||||FX| ").to_owned());
    let count = random.random_range(0..4);
    let mut chosen: Vec<_> = fields[1..].choose_multiple(random, count).chain([&fields[0]]).collect();
    chosen.shuffle(random);
    for (pattern, texts) in chosen {
        let separator = pick(random, " | |-|/|:|||  |\"T\"");
        template.extend([pick(random, "|||||||FM"), *pattern, separator]);
        let written =
            if random.random_bool(0.85) { separator.trim_matches('"') } else { pick(random, " |  |-|| - |x") };
        text.extend([pick(random, texts), written]);
    }
    format!("{}('{text}', '{template}')", pick(random, "to_date|to_timestamp|to_timestamp"))
}

fn number_format(random: &mut StdRng) -> String {
    let prefix = pick(random, "|||FM|FM|FM|S|FMS|MI|SG|PL|L|\"a\\\"b\"|x\\\"");
    let whole = pick(random, "|9|99|999|0|000|990|099|9,999|9G990|99 99|9999999999|999999999999999999999");
    let fraction = pick(random, "|||.|.9|.99|.00|D09|.90|.9999999|V9|V99");
    let suffix = pick(random, "|||||||S|MI|PL|SG|PR|th|TH| L|EEEE|%");
    format!("{prefix}{whole}{fraction}{suffix}")
}

/// The integers are small enough for `V` to shift, since PostgreSQL lets an `int4` wrap around there.
pub fn write_number(random: &mut StdRng) -> String {
    let number = match random.random_range(0..4) {
        0 => format!(
            "({})::{}",
            pick(random, "0|1|-1|12|-25|103|1234|-1234567|21474836"),
            pick(random, "int2 + 0|int4|int8")
        ),
        _ => {
            let digits = pick(
                random,
                "0|0.5|-0.5|0.125|2.675|-0.001|0.04|9.995|25|-12.3|100|1234.5|3e9|1e20|NaN|Infinity|-Infinity",
            );
            format!("'{digits}'::{}", pick(random, "numeric|numeric|float8|float4"))
        }
    };
    let format = if random.random_bool(0.05) { pick(random, "RN|FMrn|").to_owned() } else { number_format(random) };
    format!("to_char({number}, '{format}')")
}

pub fn read_number(random: &mut StdRng) -> String {
    let sign = pick(random, "|||| |-|+|<|$|- ");
    let digits = pick(random, "0|5|12|123|1,234|12 34|12.5|.25|1234.567|12-34|007|x|");
    format!("to_number('{sign}{digits}{}', '{}')", pick(random, "||||-|+|>|th| "), number_format(random))
}
