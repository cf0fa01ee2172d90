//! Reads dates, times and intervals as people and programs write them.
//!
//! The server's own parser makes something of almost any text: it takes the month to come first, picks a century, and
//! counts `GMT+2` westward. So it is only ever given ISO 8601, and what is not understood here is refused.

use super::{bad_file, pattern};
use clap::{Args, ValueEnum, value_parser};
use henge_client::{Error, Result};
use henge_value::Zone;
use henge_value::datetime::{CalendarDate, DAY_NAMES, MONTH_NAMES, day_of_week};
use regex::Regex;
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

/// As SQL writes dates and timestamps. These need no rewriting.
static STANDARD: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-][0-9]{2}(:[0-9]{2}){0,2})?";
    pattern(&format!(r"^([0-9]{{4,7}}-[0-9]{{2}}-[0-9]{{2}}({time})?( BC)?|(?i:[+-]?infinity))$"))
});

/// A word that may be a weekday, and what follows it.
static FIRST_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([A-Za-z]+)[.,\s]+(.*)$"));

/// Three fields, each a number or a month's name, and what follows them.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    let field = r"([0-9]{1,4}|\p{L}+)";
    let gap = r"(?:st|nd|rd|th)?(?:\s+of\s+|[-/.,\s年月]+)";
    pattern(&format!(r"(?i)^{field}{gap}{field}{gap}([0-9]{{1,4}})[.日]?((?:[,\sT].*)?)$"))
});

/// `20240304` and `04MAR2024`, with the same groups as `DATE`.
static PACKED_DATES: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [r"^([0-9]{4})([0-9]{2})([0-9]{2})((?:[\sT].*)?)$", r"^([0-9]{1,2})([A-Za-z]{3})([0-9]{2}|[0-9]{4})((?:[\s:].*)?)$"]
        .map(pattern)
});

/// `Jul 1 12:00:00 UTC 2024`, as from `date` and C's `ctime`.
static YEAR_LAST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([A-Za-z]+\s+[0-9]{1,2})\s+([0-9]{1,2}:.*)\s+([0-9]{4})$"));

/// A time of day, and what follows it.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?)?";
    pattern(&format!(r"(?i)^{digits}(?:\s*(?<half>[ap])\.?\s?m\b\.?)?\s*(?<zone>.*)$"))
});
static PACKED_CLOCK: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([0-9]{2})([0-9]{2})([0-9]{2})([^0-9].*|)$"));

/// An offset east of Greenwich. JavaScript, Java and Go add the zone's name, which tells no more.
static OFFSET: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"\(.*\)|\[.*\]|[A-Z]{3,5}";
    pattern(&format!(r"^(?:GMT|UTC)?\s*([+-])([0-9]{{1,2}})(?::?([0-9]{{2}}))?(:[0-9]{{2}})?\s*(?:{name})?$"))
});

/// Those that mean one thing the world over. IST, CST, BST and AST each name several zones.
const ZONE_ABBREVIATIONS: &str = "Z UT UTC GMT WET CET CEST EET EEST MSK WAT EAT SAST HKT SGT JST KST AWST ACST AEST \
    AEDT NZST NZDT BRT EST EDT CDT MST MDT PST PDT AKST AKDT HST";
static ZONE_NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let places = Zone::names().into_iter().filter(|name| name.contains('/'));
    places.chain(ZONE_ABBREVIATIONS.split(' ').map(String::from)).map(|name| name.to_uppercase()).collect()
});

/// ISO 8601's form, or numbers that each have a unit, or hours and minutes.
static INTERVAL: LazyLock<Regex> = LazyLock::new(|| {
    let (amount, clock) = (r"[+-]?[0-9]+(\.[0-9]+)?\s*[a-z]+,?\s*", r"[+-]?[0-9]+(:[0-9]{2}){1,2}(\.[0-9]+)?");
    pattern(&format!(r"(?i)^(P[-+0-9.:YMWDTHS]+|0|(@\s*)?({amount})*({clock})?\s*(ago)?)$"))
});

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// What the user says of the file's dates.
#[derive(Args, Clone, Copy, Default)]
pub struct Dates {
    /// How to read a date such as 01/02/2024
    #[arg(long = "dates", value_name = "ORDER")]
    order: Option<DateOrder>,
    /// A year of two digits is this one or one of the next 99: with 1950, 65 is 1965 and 17 is 2017
    #[arg(long, value_name = "YEAR", value_parser = value_parser!(i64).range(1000..=9900))]
    earliest_year: Option<i64>,
}

impl Dates {
    /// A date, with its time and zone if it has them, in ISO 8601's form.
    pub fn read_moment<'t>(&self, text: &'t str) -> Result<Cow<'t, str>> {
        if STANDARD.is_match(text) {
            return Ok(text.into());
        }
        let with_weekday = FIRST_WORD.captures(text).and_then(|found| {
            let (_, [word, rest]) = found.extract();
            Some((Some(position_of_name(&DAY_NAMES, word)?), rest))
        });
        let (weekday, rest) = with_weekday.unwrap_or((None, text));
        let rest = YEAR_LAST.replace(rest, "$1 $3 $2");
        let Some(found) = PACKED_DATES.iter().chain([&*DATE]).find_map(|pattern| pattern.captures(&rest)) else {
            return Err(not_a_date(text));
        };
        let (_, [first, second, third, time]) = found.extract();

        let date = self.date([first, second, third], text)?;
        let mut moment = format!("{:04}-{:02}-{:02}", date.year, date.month, date.day);
        if weekday.is_some_and(|weekday| weekday != day_of_week(date.days())) {
            return Err(bad_file(format_args!("\"{text}\" was read as {moment}, which is another day of the week"))
                .with_hint("check the date, and any --dates or --earliest-year"));
        }

        let time = time.trim_start_matches(|c: char| c.is_whitespace() || ",:Tt".contains(c));
        let time = time.strip_prefix("at ").unwrap_or(time);
        if !time.is_empty() {
            moment.push(' ');
            moment.push_str(&clock(time, text)?);
        }
        Ok(moment.into())
    }

    /// A time of day. Some programs write one with a date before it.
    pub fn read_time<'t>(&self, text: &'t str) -> Result<Cow<'t, str>> {
        clock(text, text).map(Cow::Owned).or_else(|error| self.read_moment(text).map_err(|_| error))
    }

    /// `text` is the whole cell, for messages.
    fn date(&self, fields: [&str; 3], text: &str) -> Result<CalendarDate> {
        let is_name = |field: &str| field.starts_with(char::is_alphabetic);
        let [first, second, third] = fields;
        let has_year_first = !is_name(first) && first.len() == 4;
        let has_short_year = !has_year_first && third.len() <= 2;
        if has_short_year && third.len() == 2 && self.earliest_year.is_none() {
            return Err(bad_file(format_args!("\"{text}\" does not say its century")).with_hint(
                "write years with four digits, or give a flag such as --earliest-year 1950, for 1950 to 2049",
            ));
        }

        let may_be_month = |field: &str| field.parse().is_ok_and(|number: u8| number <= 12);
        let (year, month, day) = match self.order {
            _ if has_year_first => (first, second, third),
            _ if is_name(first) => (third, first, second),
            Some(DateOrder::Ymd) if has_short_year => (first, second, third),
            _ if is_name(second) => (third, second, first),
            Some(DateOrder::Dmy) => (third, second, first),
            Some(DateOrder::Mdy) => (third, first, second),
            _ if has_short_year => {
                return Err(bad_file(format_args!("\"{text}\" could have the day, the month or the year first"))
                    .with_hint("give --dates dmy, --dates mdy or --dates ymd"));
            }
            _ if !may_be_month(first) => (third, second, first),
            _ if !may_be_month(second) || first.trim_start_matches('0') == second.trim_start_matches('0') => {
                (third, first, second)
            }
            _ => {
                return Err(bad_file(format_args!("\"{text}\" could have the day or the month first"))
                    .with_hint("give --dates dmy or --dates mdy"));
            }
        };

        let year = match (year.len(), year.parse::<i64>(), self.earliest_year) {
            (4, Ok(year), _) => Some(year),
            (2, Ok(year), Some(earliest)) => Some(earliest + (year - earliest).rem_euclid(100)),
            _ => None,
        };
        let month = month.parse().ok().or_else(|| Some(position_of_name(&MONTH_NAMES, month)? + 1));
        let (Some(year), Some(month), Ok(day)) = (year, month, day.parse()) else { return Err(not_a_date(text)) };
        CalendarDate::new(year, month, day).ok_or_else(|| {
            bad_file(format_args!("\"{text}\" was read as day {day} of month {month} of {year}, and there is none"))
                .with_hint("check the date, and any --dates")
        })
    }
}

/// A time of day on the 24-hour clock, with any zone. `text` is the whole cell, for messages.
fn clock(time: &str, text: &str) -> Result<String> {
    let not_a_time = || {
        bad_file(format_args!("the time of day in \"{text}\" is not understood"))
            .with_hint("write it as 14:30:00 or 2:30 PM")
    };
    let time = PACKED_CLOCK.replace(time, "$1:$2:$3$4");
    let found = CLOCK.captures(&time).ok_or_else(not_a_time)?;
    let part = |name: &str| found.name(name).map(|part| part.as_str());

    let hour: u8 = found["hour"].parse().map_err(|_| not_a_time())?;
    let hour = match part("half") {
        Some(half) if hour <= 12 => hour % 12 + if half.eq_ignore_ascii_case("p") { 12 } else { 0 },
        None if part("minute").is_some() => hour,
        _ => return Err(not_a_time()),
    };
    let (minute, second) = (part("minute").unwrap_or("00"), part("second").unwrap_or("00"));
    let fraction = part("fraction").map(|digits| format!(".{digits}")).unwrap_or_default();
    Ok(format!("{hour:02}:{minute}:{second}{fraction}{}", zone(&found["zone"], text)?))
}

fn zone(name: &str, text: &str) -> Result<String> {
    if name.is_empty() {
        return Ok(String::new());
    }
    if let Some(found) = OFFSET.captures(&name.replace('\u{2212}', "-")) {
        let part = |index: usize, absent| found.get(index).map_or(absent, |part| part.as_str());
        return Ok(format!("{}{:0>2}:{}{}", &found[1], &found[2], part(3, "00"), part(4, "")));
    }
    if ZONE_NAMES.contains(&name.to_uppercase()) {
        return Ok(format!(" {name}"));
    }
    Err(bad_file(format_args!("\"{name}\", in \"{text}\", is not the name of one time zone"))
        .with_hint("write an offset such as +05:30, or a place such as Asia/Kolkata"))
}

pub fn read_interval(text: &str) -> Result<Cow<'_, str>> {
    // In `1,5 hours` and `1 500 s` a number lacks its unit, and the server would supply one.
    if INTERVAL.is_match(text) {
        return Ok(text.into());
    }
    Err(bad_file(format_args!("\"{text}\" is not understood as a length of time"))
        .with_hint("write it as 1.5 hours, 1 day 02:30:00 or PT90M"))
}

/// The place among `names` of the one that `word` is, or abbreviates to three letters or more.
fn position_of_name(names: &[&str], word: &str) -> Option<i64> {
    let begins = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(|name| word.len() >= 3 && begins(name)).map(|position| position as i64)
}

fn not_a_date(text: &str) -> Error {
    let hint = match text.parse::<f64>() {
        Ok(_) => "if it counts days or seconds, as a spreadsheet's serial number does, save it formatted as a date",
        Err(_) => "write it as 2024-03-31 or 31 March 2024; if it stands for no value, name it with --null",
    };
    bad_file(format_args!("\"{text}\" is not understood as a date")).with_hint(hint)
}
