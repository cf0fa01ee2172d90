//! `to_char` for timestamps and intervals.

use super::{Field, Item, items, ordinal_suffix, roman};
use crate::functions::call::Call;
use crate::functions::datetime::local;
use henge_base::{Result, err};
use henge_value::Value;
use henge_value::datetime::{
    CalendarDate, DAY, DAY_NAMES, HOUR, JULIAN_DAY_OF_EPOCH, MINUTE, MONTH_NAMES, SECOND, day_of_week, is_finite,
};

pub fn to_char(call: &Call) -> Result<Value> {
    let Some(moment) = moment(call)?.filter(|_| call.optional_text(1) != Some("")) else { return Ok(Value::Null) };
    let unfit = || err!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value");
    let mut out = String::new();
    for item in items(call.text(1)?)? {
        match item {
            Item::Separator(character) | Item::Literal(character) => out.push(character),
            Item::Field(field) => out += &moment.text(field).ok_or_else(unfit)?,
        }
    }
    Ok(out.into())
}

/// What a template can show. An interval's date is only its counts of years, months and days.
struct Moment {
    date: CalendarDate,
    is_interval: bool,
    time: i64,
    offset_seconds: i64,
    zone_name: String,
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

fn in_case_of(spelling: &str, text: &str) -> String {
    match spelling {
        _ if spelling.starts_with(|first: char| first.is_lowercase()) => text.to_lowercase(),
        _ if spelling.contains(|any: char| any.is_lowercase()) => text.to_owned(),
        _ => text.to_uppercase(),
    }
}

impl Moment {
    /// `None` for the fields that an interval lacks.
    fn text(&self, field: Field) -> Option<String> {
        let Field { pattern, spelling, is_compact, is_translated, ordinal } = field;
        let padded = |width: usize| if is_compact { 0 } else { width };
        let (digits, number) = match (pattern, self.number(pattern)) {
            ("Q", _) if self.date.month == 0 => return Some(String::new()),
            ("RM", _) => {
                return Some(
                    self.roman_month()
                        .map_or(String::new(), |it| format!("{:1$}", in_case_of(spelling, &it), padded(4))),
                );
            }
            ("MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6", Some((number, width))) => {
                (format!("{number:0width$}"), number)
            }
            ("Y,YYY", Some((year, _))) => (format!("{},{:03}", year / 1000, year % 1000), year),
            (_, Some((number, width))) => (format!("{number:0width$}", width = padded(width)), number),
            ("OF" | "TZH" | "TZM", None) if !self.is_interval => return Some(self.offset(pattern, padded(2))),
            (_, None) => {
                let (word, width) = self.word(pattern)?;
                let width = if is_translated { 0 } else { padded(width) };
                return Some(format!("{:width$}", in_case_of(spelling, word)));
            }
        };
        Some(digits + &in_case_of(ordinal, &ordinal_suffix(number)[..ordinal.len()]))
    }

    /// The number for a pattern, and its width. Most leave room for an interval's minus sign besides.
    fn number(&self, pattern: &str) -> Option<(i64, usize)> {
        let Self { date, time, is_interval, .. } = *self;
        let signed = |number: i64, width: usize| (number, width + usize::from(number < 0));
        let of_era = |year: i64| if is_interval || year > 0 { year } else { 1 - year };
        let last_digits = |year: i64| match pattern.len() {
            1 => (year % 10, 1),
            4.. => signed(year, 4),
            digits => (year % 10_i64.pow(digits as u32), signed(year, digits).1),
        };
        let fraction = |digits: u32| (time % SECOND / 10_i64.pow(6 - digits), digits as usize);
        let day_of_year = if is_interval { (date.year * 12 + date.month) * 30 + date.day } else { date.day_of_year() };
        Some(match pattern {
            "HH24" => signed(time / HOUR, 2),
            "HH12" | "HH" => (if time / HOUR % 12 == 0 { 12 } else { time / HOUR % 12 }, signed(time / HOUR, 2).1),
            "MI" => signed(time % HOUR / MINUTE, 2),
            "SS" => signed(time % MINUTE / SECOND, 2),
            "SSSS" | "SSSSS" => (time / SECOND, 1),
            "MS" => fraction(3),
            "US" => fraction(6),
            _ if pattern.starts_with("FF") => fraction(pattern[2..].parse().ok()?),
            "Y,YYY" | "YYYY" | "YYY" | "YY" | "Y" => last_digits(of_era(date.year)),
            "CC" if is_interval => signed(date.year / 100, 2),
            "CC" => signed((of_era(date.year) + 99) / 100 * if date.year > 0 { 1 } else { -1 }, 2),
            "Q" => ((date.month - 1) / 3 + 1, 1),
            "MM" => signed(date.month, 2),
            "WW" => ((day_of_year - 1) / 7 + 1, 2),
            "W" => ((date.day - 1) / 7 + 1, 1),
            "DDD" => (day_of_year, 3),
            "DD" => (date.day, 2),
            _ if is_interval => return None,
            "IYYY" | "IYY" | "IY" | "I" => last_digits(of_era(date.iso_week().0)),
            "IW" => (date.iso_week().1, 2),
            "ID" => (day_of_week(date.days() - 1) + 1, 1),
            "IDDD" => ((date.iso_week().1 - 1) * 7 + day_of_week(date.days() - 1) + 1, 3),
            "D" => (day_of_week(date.days()) + 1, 1),
            "J" => (date.days() + JULIAN_DAY_OF_EPOCH, 1),
            _ => return None,
        })
    }

    /// An interval's negative months count back from December.
    fn roman_month(&self) -> Option<String> {
        match (self.date.month, self.date.year) {
            (0, 0) => None,
            (0, year) => Some(roman(if year > 0 { 12 } else { 1 })),
            (month, _) => Some(roman(if month > 0 { month } else { 13 + month })),
        }
    }

    fn offset(&self, pattern: &str, hours_width: usize) -> String {
        let (sign, seconds) = (if self.offset_seconds < 0 { '-' } else { '+' }, self.offset_seconds.abs());
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        match pattern {
            "TZH" => format!("{sign}{hours:02}"),
            "TZM" => format!("{minutes:02}"),
            _ if seconds % 3600 == 0 => format!("{sign}{hours:0hours_width$}"),
            _ => format!("{sign}{hours:0hours_width$}:{minutes:02}"),
        }
    }

    /// The word for a pattern, and its width.
    fn word(&self, pattern: &str) -> Option<(&str, usize)> {
        let (is_morning, is_common_era) = (self.time % DAY < 12 * HOUR, self.date.year > 0);
        let month = MONTH_NAMES[(self.date.month - 1).rem_euclid(12) as usize];
        let day = DAY_NAMES[day_of_week(self.date.days()) as usize];
        Some(match pattern {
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
            _ => unreachable!("the pattern {pattern} is neither a number nor a word"),
        })
    }
}
