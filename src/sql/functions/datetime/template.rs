//! Templates such as `YYYY-MM-DD HH24:MI`, for `to_char`, `to_date` and `to_timestamp`.

use super::local;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::datetime::{
    CalendarDate, DAY, DAY_NAMES, HOUR, JULIAN_DAY_OF_EPOCH, MINUTE, MONTH_NAMES, SECOND, checked_date, day_of_week,
    is_finite, offset_text, timestamp_at,
};
use henge_value::{Value, Zone};

pub(super) fn register(registry: &mut Registry) {
    registry.scalars(&["to_char(timestamp, text) text", "to_char(interval, text) text"], to_char);
    registry.scalar("to_char(timestamptz, text) text", to_char).stable();
    registry.scalar("to_date(text, text) date", |call| Ok(Value::Date(checked_date(read(call)?.days(call)?)?)));
    registry.scalar("to_timestamp(text, text) timestamptz", to_timestamp).stable();
}

/// Each comes before those that it begins with.
const PATTERNS: [&str; 54] = [
    "HH24", "HH12", "HH", "MI", "SSSSS", "SSSS", "SS", "MS", "US", "FF1", "FF2", "FF3", "FF4", "FF5", "FF6", "AM",
    "PM", "A.M.", "P.M.", "Y,YYY", "YYYY", "YYY", "YY", "Y", "IYYY", "IYY", "IY", "IDDD", "ID", "IW", "I", "BC", "AD",
    "B.C.", "A.D.", "MONTH", "MON", "MM", "DAY", "DY", "DDD", "DD", "D", "WW", "W", "CC", "J", "Q", "RM", "TZH", "TZM",
    "TZ", "OF", "FX",
];

enum Item<'a> {
    Literal(char),
    Field {
        pattern: &'static str,
        /// As the template has it, which decides the case of names.
        spelling: &'a str,
        /// `FM`: leaves out padding.
        is_compact: bool,
        /// `th` or `TH`, or nothing.
        ordinal: &'a str,
    },
}

fn strip_ignoring_case<'a>(rest: &mut &'a str, word: &str) -> Option<&'a str> {
    let (start, after) = rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))?;
    *rest = after;
    Some(start)
}

fn items(mut rest: &str) -> Result<Vec<Item<'_>>> {
    const LENGTH_MAX: usize = 1 << 16;
    if rest.len() > LENGTH_MAX {
        return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a template may be at most {LENGTH_MAX} bytes long"));
    }
    let mut items = Vec::new();
    while !rest.is_empty() {
        let is_compact = ["FM", "TM"].iter().any(|prefix| strip_ignoring_case(&mut rest, prefix).is_some());
        // Only the names of months and days may be in mixed case.
        let fits = |pattern: &str| {
            let is_name = matches!(pattern, "MONTH" | "MON" | "DAY" | "DY");
            is_name || rest.starts_with(pattern) || rest.starts_with(&pattern.to_ascii_lowercase())
        };
        let found = PATTERNS.into_iter().find(|it| strip_ignoring_case(&mut { rest }, it).is_some() && fits(it));
        if let Some(pattern) = found {
            let spelling = strip_ignoring_case(&mut rest, pattern).unwrap_or(pattern);
            let ordinal = strip_ignoring_case(&mut rest, "th").unwrap_or("");
            items.push(Item::Field { pattern, spelling, is_compact, ordinal });
            continue;
        }
        let mut characters = rest.chars();
        match characters.next() {
            Some('"') => items.extend(characters.by_ref().take_while(|each| *each != '"').map(Item::Literal)),
            Some('\\') if rest.starts_with("\\\"") => items.extend(characters.next().map(Item::Literal)),
            other => items.extend(other.map(Item::Literal)),
        }
        rest = characters.as_str();
    }
    Ok(items)
}

pub fn ordinal_suffix(number: i64) -> &'static str {
    match (number.unsigned_abs() % 100, number.unsigned_abs() % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    }
}

pub fn roman(number: i64) -> String {
    if !(1..4000).contains(&number) {
        return "#".repeat(15);
    }
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut rest = number as usize;
    let numerals = "M CM D CD C XC L XL X IX V IV I".split(' ').zip(values).map(|(numeral, value)| {
        let count = rest / value;
        rest %= value;
        numeral.repeat(count)
    });
    numerals.collect()
}

fn in_case_of(spelling: &str, text: &str) -> String {
    match spelling {
        _ if spelling.starts_with(|first: char| first.is_lowercase()) => text.to_lowercase(),
        _ if spelling.contains(|any: char| any.is_lowercase()) => text.to_owned(),
        _ => text.to_uppercase(),
    }
}

/// What a template can show. An interval's date is only its counts of years, months and days.
struct Moment {
    date: CalendarDate,
    is_interval: bool,
    time: i64,
    offset_seconds: i64,
    zone_name: String,
}

impl Moment {
    /// The number for a pattern, and its width.
    fn number(&self, pattern: &str) -> Option<(i64, usize)> {
        let Self { date, time, .. } = *self;
        let year = if self.is_interval { date.year } else { date.year_of_era() };
        let last_digits = |number: i64| (number % 10_i64.pow(pattern.len() as u32), pattern.len());
        let fraction = |digits: u32| (time % SECOND / 10_i64.pow(6 - digits), digits as usize);
        Some(match pattern {
            "HH24" => (time / HOUR, 2),
            "HH12" | "HH" => ((time / HOUR + 11) % 12 + 1, 2),
            "MI" => (time % HOUR / MINUTE, 2),
            "SS" => (time % MINUTE / SECOND, 2),
            "SSSS" | "SSSSS" => (time / SECOND, 1),
            "MS" => fraction(3),
            "US" => fraction(6),
            _ if pattern.starts_with("FF") => fraction(pattern[2..].parse().ok()?),
            "YYYY" => (year, 4),
            "YYY" | "YY" | "Y" => last_digits(year),
            "MM" => (date.month, 2),
            "DD" => (date.day, 2),
            _ if self.is_interval => return None,
            "IYYY" | "IYY" | "IY" | "I" => last_digits(date.iso_week().0),
            "IW" => (date.iso_week().1, 2),
            "ID" => (day_of_week(date.days() - 1) + 1, 1),
            "IDDD" => ((date.iso_week().1 - 1) * 7 + day_of_week(date.days() - 1) + 1, 3),
            "DDD" => (date.day_of_year(), 3),
            "D" => (day_of_week(date.days()) + 1, 1),
            "WW" => ((date.day_of_year() - 1) / 7 + 1, 2),
            "W" => ((date.day - 1) / 7 + 1, 1),
            "CC" => ((year + 99) / 100, 2),
            "J" => (date.days() + JULIAN_DAY_OF_EPOCH, 1),
            "Q" => ((date.month + 2) / 3, 1),
            "TZM" => (self.offset_seconds.abs() / 60 % 60, 2),
            _ => return None,
        })
    }

    /// The word for a pattern, and its width.
    fn word(&self, pattern: &str) -> Option<(String, usize)> {
        let (is_morning, is_common_era) = (self.time % DAY < 12 * HOUR, self.date.year > 0);
        let month = MONTH_NAMES[(self.date.month - 1).rem_euclid(12) as usize];
        let day = DAY_NAMES[day_of_week(self.date.days()) as usize];
        let (word, width) = match pattern {
            "FX" => ("", 0),
            "AM" | "PM" => (if is_morning { "AM" } else { "PM" }, 0),
            "A.M." | "P.M." => (if is_morning { "A.M." } else { "P.M." }, 0),
            _ if self.is_interval => return None,
            "BC" | "AD" => (if is_common_era { "AD" } else { "BC" }, 0),
            "B.C." | "A.D." => (if is_common_era { "A.D." } else { "B.C." }, 0),
            "MONTH" => (month, 9),
            "MON" => (&month[..3], 0),
            "DAY" => (day, 9),
            "DY" => (&day[..3], 0),
            "TZ" => (self.zone_name.as_str(), 0),
            "RM" => return Some((roman(self.date.month), 4)),
            "OF" => return Some((offset_text(self.offset_seconds / 60 * 60, false), 0)),
            "TZH" => return Some((offset_text(self.offset_seconds, false)[..3].to_owned(), 0)),
            _ => return Some((format!("{},{:03}", self.date.year_of_era() / 1000, self.date.year_of_era() % 1000), 0)),
        };
        Some((word.to_owned(), width))
    }
}

fn moment(call: &Call) -> Result<Option<Moment>> {
    let (zone, zone_name) = (&call.context.zone, String::new());
    if let Value::Interval(interval) = call.value(0) {
        let months = i64::from(interval.months);
        let date = CalendarDate { year: months / 12, month: months % 12, day: interval.days.into() };
        return Ok(Some(Moment { date, is_interval: true, time: interval.micros, offset_seconds: 0, zone_name }));
    }
    let (offset_seconds, zone_name) = match call.value(0) {
        Value::TimestampTz(instant) => (zone.offset_seconds(*instant), zone.abbreviation(*instant).0),
        _ => (0, zone_name),
    };
    let local = local(call, 0)?;
    let (date, time) = (CalendarDate::from_days(local.div_euclid(DAY)), local.rem_euclid(DAY));
    Ok(is_finite(local).then_some(Moment { date, is_interval: false, time, offset_seconds, zone_name }))
}

fn to_char(call: &Call) -> Result<Value> {
    let Some(moment) = moment(call)?.filter(|_| call.optional_text(1) != Some("")) else { return Ok(Value::Null) };
    let mut out = String::new();
    for item in items(call.text(1)?)? {
        match item {
            Item::Literal(character) => out.push(character),
            Item::Field { pattern, spelling, is_compact, ordinal } => {
                let padded = |width: usize| if is_compact { 0 } else { width };
                if let Some((number, width)) = moment.number(pattern) {
                    out += &format!("{number:0width$}", width = padded(width + usize::from(number < 0)));
                    out += &in_case_of(ordinal, &ordinal_suffix(number)[..ordinal.len()]);
                } else {
                    let unfit = || err!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value");
                    let (word, width) = moment.word(pattern).ok_or_else(unfit)?;
                    out += &format!("{:width$}", in_case_of(spelling, &word), width = padded(width));
                }
            }
        }
    }
    Ok(out.into())
}

/// The fields read so far.
#[derive(Default)]
struct Reading {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    iso_week: Option<i64>,
    julian_day: Option<i64>,
    before_christ: bool,
    time: i64,
    is_afternoon: Option<bool>,
    offset_seconds: Option<i64>,
    is_out_of_range: bool,
}

fn field_overflow(call: &Call) -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{}\"", call.printed(0))
}

impl Reading {
    fn days(&self, call: &Call) -> Result<i64> {
        let year = self.year.map_or(0, |year| if self.before_christ { 1 - year } else { year });
        let date = CalendarDate::new(year, self.month.unwrap_or(1), self.day.unwrap_or(1));
        let days = date.filter(|_| !self.is_out_of_range).ok_or_else(|| field_overflow(call))?.days();
        let in_first_week = CalendarDate::first_of(year, 1).days() + 3;
        let first_monday = in_first_week - day_of_week(in_first_week - 1);
        let days = self.iso_week.map_or(days, |week| first_monday + (week - 1) * 7) + self.day_of_year.unwrap_or(1) - 1;
        Ok(self.julian_day.map_or(days, |julian| julian - JULIAN_DAY_OF_EPOCH))
    }

    /// `None` if the text does not start with one of the pattern's words.
    fn word(&mut self, pattern: &str, rest: &mut &str) -> Option<()> {
        let length = if matches!(pattern, "MON" | "DY") { 3 } else { usize::MAX };
        let mut choose = |words: &[&str]| {
            words.iter().position(|word| strip_ignoring_case(rest, &word[..length.min(word.len())]).is_some())
        };
        match pattern {
            "MONTH" | "MON" => self.month = Some(choose(&MONTH_NAMES)? as i64 + 1),
            "DAY" | "DY" => drop(choose(&DAY_NAMES)?),
            "AM" | "PM" | "A.M." | "P.M." => self.is_afternoon = Some(choose(&["AM", "A.M.", "PM", "P.M."])? >= 2),
            _ => self.before_christ = choose(&["AD", "A.D.", "BC", "B.C."])? >= 2,
        }
        Some(())
    }

    fn number(&mut self, pattern: &str, number: i64, digits: usize, sign: i64) -> Result<()> {
        let mut add_time = |unit: i64, limit: i64| {
            self.is_out_of_range |= number >= limit;
            self.time += number.min(limit) * unit;
        };
        match pattern {
            "HH24" => add_time(HOUR, 24),
            "HH12" | "HH" => add_time(HOUR, 13),
            "MI" => add_time(MINUTE, 60),
            "SS" => add_time(SECOND, 60),
            "SSSS" | "SSSSS" => add_time(SECOND, 86_400),
            "MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => {
                add_time(10_i64.pow(6_u32.saturating_sub(digits as u32)), SECOND)
            }
            "YYYY" | "IYYY" => self.year = Some(number),
            "YYY" | "YY" | "Y" => {
                self.year = Some(number + [2000, 1900, 0][usize::from(number >= 70) + usize::from(number >= 100)])
            }
            "MM" => self.month = Some(number),
            "DD" => self.day = Some(number),
            "DDD" | "ID" => self.day_of_year = Some(number),
            "IW" => self.iso_week = Some(number),
            "J" => self.julian_day = Some(number),
            "TZH" => self.offset_seconds = Some(sign * number.min(24) * 3600),
            "TZM" => {
                let hours = self.offset_seconds.unwrap_or(0);
                self.offset_seconds = Some(hours + number.min(59) * if hours < 0 { -60 } else { 60 });
            }
            "D" | "Q" => {}
            _ => return Err(Error::unsupported(format_args!("reading the template pattern {pattern}"))),
        }
        Ok(())
    }
}

fn read(call: &Call) -> Result<Reading> {
    let (mut rest, items, mut reading) = (call.text(0)?, items(call.text(1)?)?, Reading::default());
    let is_word = |pattern: &str| {
        pattern.ends_with('.') || matches!(pattern, "MONTH" | "MON" | "DAY" | "DY" | "AM" | "PM" | "BC" | "AD")
    };
    for (index, item) in items.iter().enumerate() {
        let (pattern, spelling, ordinal) = match *item {
            Item::Field { pattern: "FX", .. } => continue,
            Item::Field { pattern, spelling, ordinal, .. } => (pattern, spelling, ordinal),
            Item::Literal(literal) => {
                let skips = |next: char| literal.is_alphanumeric() || !(next.is_alphanumeric() || "+-".contains(next));
                rest = rest.strip_prefix(skips).unwrap_or(rest);
                continue;
            }
        };
        let field = rest.trim_start_matches(|each: char| !each.is_alphanumeric());
        let sign = if rest[..rest.len() - field.len()].ends_with('-') { -1 } else { 1 };
        rest = field;
        let invalid = || err!(INVALID_DATETIME_FORMAT, "invalid value \"{field}\" for \"{spelling}\"");
        if rest.is_empty() {
            break;
        } else if is_word(pattern) {
            reading.word(pattern, &mut rest).ok_or_else(invalid)?;
            continue;
        }
        // A number that runs straight into another has a fixed width.
        let is_packed = matches!(items.get(index + 1), Some(Item::Field { pattern, .. }) if !is_word(pattern));
        let width = match pattern {
            _ if !is_packed => 9,
            "HH24" | "HH12" => 2,
            "MS" => 3,
            _ => pattern.len(),
        };
        let (digits, after) = rest.split_at(rest.bytes().take(width).take_while(u8::is_ascii_digit).count());
        reading.number(pattern, digits.parse().map_err(|_| invalid())?, digits.len(), sign)?;
        rest = after.get(ordinal.len()..).unwrap_or("");
    }
    Ok(reading)
}

fn to_timestamp(call: &Call) -> Result<Value> {
    let reading = read(call)?;
    let time =
        reading.is_afternoon.map_or(reading.time, |late| reading.time % (12 * HOUR) + i64::from(late) * 12 * HOUR);
    let zone = reading.offset_seconds.map_or_else(|| call.context.zone.clone(), Zone::fixed);
    zone.to_instant(timestamp_at(reading.days(call)?, time)?).map(Value::TimestampTz)
}
