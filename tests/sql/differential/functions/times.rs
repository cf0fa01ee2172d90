//! The texts of dates, times and intervals, some well formed and some not.

use super::{pick, several};
use rand::prelude::*;

const DATES: &str = "2024-07-01|2024-07-01|2012-6-1|1999-01-08|2024/3/9|1/8/1999|13/1/1999|01.02.03|24-02-29|20240701|\
    240701|2023-02-29|Jan 8 1999|January 8, 99|8 Sept 1999|1999-Jan-08|08-Jan-99|Jan-08-1999|2024-05-Feb|99 Jan 08|\
    1999.008|2024-366|2024 07 01|Mon Jul 01 2024|Tuesday, 2 July 2024|Janu 8 1999|J2451187|0044-03-15|0000-01-01|2024-07|\
    2024-03-10|2024-11-03|Jul 1";
const TIMES: &str = "12:00|12:00|02:30|01:30:00|4:05:06.789|23:59:60|24:00|24:00:01|12:60|4:05 PM|12:00 am|13:00 pm|\
    040506|0405|040506.5|040506-08|10:20.5|00:00:00.9999995|allballs|7|";
const ZONES: &str = "|||Z|UTC|+02|-0330|+05:30|+5:30:15|+16|+530|- 8|+02:60|MET|CET|MSK|EST|PDT|IST|NZDT|SGT|YEKT|MET DST|\
    Europe/Paris|america/new_york|Etc/GMT+3|Japan|Mars/Base|UTC+3|GMT-05:30|GMT+0200|EST5EDT|XYZ|+02 UTC|(CEST)";
const OTHERS: &str = "BC|AD|pm|Mon|Feb|at|T|1|2024|12:00|+01|.5|x|é";

pub fn moment(random: &mut StdRng) -> String {
    let type_name = pick(random, "date|time|timestamp|timestamptz|timestamptz|timestamptz");
    let mut parts = vec![pick(random, DATES), pick(random, TIMES), pick(random, ZONES)];
    if type_name == "time" && random.random_bool(0.7) {
        parts.remove(0);
    }
    if random.random_bool(0.2) {
        parts.insert(random.random_range(0..=parts.len()), pick(random, OTHERS));
    }
    if random.random_bool(0.15) {
        let first = random.random_range(0..parts.len() - 1);
        parts.swap(first, first + 1);
    }
    let text: String = parts.into_iter().flat_map(|part| [part, pick(random, " | | | | | | | |, |T|")]).collect();
    format!("{type_name} '{}'", text.trim_end_matches('T'))
}

pub fn interval(random: &mut StdRng) -> String {
    let quantity = |random: &mut StdRng| {
        let number = pick(random, "1|2|3|45|-1|+7|- 2|1.5|-0.25|.1|2147483648|9223372036854775807");
        let unit =
            pick(random, "||us|ms|s|seconds|m|min|h|hours|d|days|week|mon|months|y|years|decade|c|mil|quarter|x");
        format!("{number}{}{unit} ", pick(random, " | |"))
    };
    let text = match random.random_range(0..6) {
        0 => format!("P{}", several(random, 4, "1Y|2M|-3D|1.5W|0.5Y|T|T4H|5.25S|1e2D|7", "")),
        1 => format!("P{}{}", pick(random, "|0001-02-03|00010203|1-2|1"), pick(random, "|T04:05:06|T040506|T4:5|T1.5")),
        2 | 3 => several(random, 3, "3|-3|1-2|-1-2|1-12|4:05|-4:05|4:05:06.789|+100:00|4:05.5|1:60|2 days", " "),
        _ => (0..random.random_range(1..4)).map(|_| quantity(random)).collect::<String>() + pick(random, "|||ago"),
    };
    let fields = pick(
        random,
        "|||||year|month|day|hour|minute|second|second(1)|year to month|day to hour|day to minute|day to second(0)|\
         hour to minute|hour to second|minute to second|minute to second(2)",
    );
    match random.random_range(0..4) {
        0 => format!("'{text}'::interval {fields}"),
        1 => format!("'{text}'::text::interval {fields}"),
        2 if fields.is_empty() => format!("interval(1) '{text}'"),
        _ => format!("interval '{text}' {fields}"),
    }
}
