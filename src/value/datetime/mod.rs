//! Dates, times, intervals and zones.
//!
//! Days and microseconds count from 2000-01-01 in the proleptic Gregorian calendar, as on PostgreSQL's wire.
//! Its range is far wider than jiff's, so jiff is asked only for zones' offsets.

mod abbreviations;
mod date_parts;
mod interval;
mod interval_fields;
mod interval_text;
mod parse;
pub(super) mod styled;
mod tokens;
mod zone;

pub use interval::Interval;
pub use interval_fields::IntervalFields;
pub(super) use parse::{parse_moment, parse_time_with_zone};
pub use zone::Zone;

use henge_base::{Error, Result, err};
use std::fmt;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// 1970-01-01 as a timestamp.
pub const UNIX_EPOCH: i64 = -10_957 * DAY;
/// The Julian day number of 2000-01-01. Dates begin at Julian day 0.
pub const JULIAN_DAY_OF_EPOCH: i64 = 2_451_545;
const DATE_END: i64 = 2_145_031_949;
const TIMESTAMP_END: i64 = 106_751_983 * DAY;
const DAYS_IN_400_YEARS: i64 = 146_097;
/// From 2000-01-01 to 2000-03-01. Years that begin in March end with their leap day.
const DAYS_TO_MARCH: i64 = 60;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub fn from_unix_micros(micros: u64) -> i64 {
    i64::try_from(micros).unwrap_or(i64::MAX) + UNIX_EPOCH
}

/// Times before 1970 give 0.
pub fn to_unix_micros(timestamp: i64) -> u64 {
    timestamp.saturating_sub(UNIX_EPOCH).max(0) as u64
}

pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

pub fn is_finite_date(date: i32) -> bool {
    date != i32::MIN && date != i32::MAX
}

pub fn out_of_range(type_name: &str) -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "{type_name} out of range")
}

pub fn checked_date(days: i64) -> Result<i32> {
    if (-JULIAN_DAY_OF_EPOCH..DATE_END).contains(&days) { Ok(days as i32) } else { Err(out_of_range("date")) }
}

pub fn checked_timestamp(micros: i128) -> Result<i64> {
    let valid = i128::from(-JULIAN_DAY_OF_EPOCH * DAY)..i128::from(TIMESTAMP_END);
    if valid.contains(&micros) { Ok(micros as i64) } else { Err(out_of_range("timestamp")) }
}

pub fn timestamp_at(days: i64, time: i64) -> Result<i64> {
    checked_timestamp(i128::from(days) * i128::from(DAY) + i128::from(time))
}

pub fn date_to_timestamp(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => timestamp_at(date.into(), 0),
    }
}

pub fn timestamp_to_date(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// 0 for Sunday.
pub fn day_of_week(days: i64) -> i64 {
    (days + 6).rem_euclid(7)
}

/// Rounds half away from zero to that many digits after the seconds.
pub fn round_micros(micros: i64, digits: u32) -> i64 {
    let unit = 10_i64.pow(6 - digits);
    if is_finite(micros) { micros.saturating_add(unit / 2 * micros.signum()) / unit * unit } else { micros }
}

/// A day of the calendar. Year 0 is 1 BC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CalendarDate {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl CalendarDate {
    pub fn new(year: i64, month: i64, day: i64) -> Option<Self> {
        let date = Self { year, month, day };
        let valid = i32::try_from(year).is_ok() && (1..=12).contains(&month);
        (valid && (1..=date.days_in_month()).contains(&day)).then_some(date)
    }

    pub fn first_of(year: i64, month: i64) -> Self {
        Self { year, month, day: 1 }
    }

    /// Day 1 is the first of January.
    pub fn from_day_of_year(year: i64, day: i64) -> Option<Self> {
        Some(Self::from_days(Self::new(year, 1, 1)?.days() + day - 1)).filter(|date| date.year == year)
    }

    pub fn from_days(days: i64) -> Self {
        let since_march = days - DAYS_TO_MARCH;
        let (era, of_era) = (since_march.div_euclid(DAYS_IN_400_YEARS), since_march.rem_euclid(DAYS_IN_400_YEARS));
        let year = (of_era - of_era / 1460 + of_era / 36_524 - of_era / 146_096) / 365;
        let of_year = of_era - (365 * year + year / 4 - year / 100);
        let months = (5 * of_year + 2) / 153;
        let day = of_year - (153 * months + 2) / 5 + 1;
        Self { year: 2000 + era * 400 + year + i64::from(months >= 10), month: (months + 2) % 12 + 1, day }
    }

    pub fn days(self) -> i64 {
        let years = self.year - 2000 - i64::from(self.month <= 2);
        let leap_days = years.div_euclid(4) - years.div_euclid(100) + years.div_euclid(400);
        DAYS_TO_MARCH + years * 365 + leap_days + (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1
    }

    pub fn days_in_month(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    /// Stops at the end of a shorter month.
    pub fn plus_months(self, months: i64) -> Self {
        let months = self.year * 12 + self.month - 1 + months;
        let first = Self::first_of(months.div_euclid(12), months.rem_euclid(12) + 1);
        Self { day: self.day.min(first.days_in_month()), ..first }
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Self::first_of(self.year, 1).days() + 1
    }

    /// The ISO year and week, which are those of the week's Thursday.
    pub fn iso_week(self) -> (i64, i64) {
        let thursday = Self::from_days(self.days() - day_of_week(self.days() - 1) + 3);
        (thursday.year, (thursday.day_of_year() - 1) / 7 + 1)
    }

    /// The year as it is written, before any "BC".
    pub(crate) fn year_of_era(self) -> i64 {
        if self.year > 0 { self.year } else { 1 - self.year }
    }

    fn era_suffix(self) -> &'static str {
        if self.year > 0 { "" } else { " BC" }
    }
}

impl fmt::Display for CalendarDate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04}-{:02}-{:02}", self.year_of_era(), self.month, self.day)
    }
}

pub(super) fn write_date(date: i32, out: &mut impl fmt::Write) -> fmt::Result {
    if !is_finite_date(date) {
        return out.write_str(if date < 0 { "-infinity" } else { "infinity" });
    }
    let date = CalendarDate::from_days(date.into());
    write!(out, "{date}{}", date.era_suffix())
}

pub(super) fn write_time(micros: u64, out: &mut impl fmt::Write) -> fmt::Result {
    let (seconds, mut fraction, mut width) = (micros / SECOND as u64, micros % SECOND as u64, 6);
    write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 {
        return Ok(());
    }
    while fraction.is_multiple_of(10) {
        (fraction, width) = (fraction / 10, width - 1);
    }
    write!(out, ".{fraction:0width$}")
}

/// `+02`, or `+05:30` when there are minutes or `with_minutes` asks for them.
pub fn offset_text(offset_seconds: i64, with_minutes: bool) -> String {
    let (sign, seconds) = (if offset_seconds < 0 { '-' } else { '+' }, offset_seconds.abs());
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (hours, 0, 0) if !with_minutes => format!("{sign}{hours:02}"),
        (hours, minutes, 0) => format!("{sign}{hours:02}:{minutes:02}"),
        (hours, minutes, seconds) => format!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

/// In SQL's form, or in the strict ISO 8601 that JSON uses. With a zone, the timestamp is an instant.
pub fn write_timestamp(timestamp: i64, zone: Option<&Zone>, strict: bool, out: &mut impl fmt::Write) -> fmt::Result {
    if !is_finite(timestamp) {
        return write_date(timestamp_to_date(timestamp), out);
    }
    let offset = zone.map(|zone| zone.offset_seconds(timestamp));
    let local = timestamp.saturating_add(offset.unwrap_or(0) * SECOND);
    let date = CalendarDate::from_days(local.div_euclid(DAY));
    write!(out, "{date}{}", if strict { 'T' } else { ' ' })?;
    write_time(local.rem_euclid(DAY) as u64, out)?;
    if let Some(offset) = offset {
        out.write_str(&offset_text(offset, strict))?;
    }
    out.write_str(date.era_suffix())
}
