//! Intervals. Months, days and microseconds are kept apart, because their lengths depend on the calendar.

use super::{CalendarDate, DAY, HOUR, MINUTE, SECOND, Zone, checked_timestamp, is_finite, out_of_range, timestamp_at};
use crate::Numeric;
use henge_base::{Error, Result, err};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Self { months, days, micros }),
            _ => Err(out_of_range("interval")),
        }
    }

    pub fn from_micros(micros: i64) -> Self {
        Self { months: 0, days: 0, micros }
    }

    /// Whole days and the rest.
    pub fn from_span(micros: i128) -> Result<Self> {
        Self::new(0, micros / i128::from(DAY), micros % i128::from(DAY))
    }

    /// Months, days and microseconds, wide enough to compute with.
    pub fn parts(self) -> (i128, i128, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    /// Its length in microseconds, with months of 30 days.
    pub fn span(self) -> i128 {
        let (months, days, micros) = self.parts();
        (months * 30 + days) * i128::from(DAY) + micros
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let (left, right) = (self.parts(), other.parts());
        Self::new(left.0 + right.0, left.1 + right.1, left.2 + right.2)
    }

    pub fn negate(self) -> Result<Self> {
        let (months, days, micros) = self.parts();
        Self::new(-months, -days, -micros)
    }

    /// Multiplies or divides each part. Fractions of months become days, and those of days become time.
    pub fn scale(self, apply: impl Fn(f64) -> f64) -> Result<Self> {
        let to_millionths = |value: f64| (value * 1e6).round() / 1e6;
        let (months, days, micros) = (apply(self.months.into()), apply(self.days.into()), apply(self.micros as f64));
        if !(months.abs() + days.abs() + micros.abs()).lt(&1e20) {
            return Err(out_of_range("interval"));
        }
        let spilled_days = to_millionths(months.fract() * 30.0);
        let seconds = to_millionths((days.fract() + spilled_days.fract()) * 86_400.0);
        let days = days.trunc() + spilled_days.trunc() + (seconds / 86_400.0).trunc();
        Self::new(months as i128, days as i128, (micros + seconds % 86_400.0 * 1e6).round_ties_even() as i128)
    }

    /// Adds months and days on the zone's calendar, and then the time.
    pub fn add_to(self, mut timestamp: i64, zone: &Zone) -> Result<i64> {
        if !is_finite(timestamp) {
            return Ok(timestamp);
        }
        if self.months != 0 || self.days != 0 {
            let local = zone.to_local(timestamp)?;
            let date = CalendarDate::from_days(local.div_euclid(DAY)).plus_months(self.months.into());
            timestamp = zone.to_instant(timestamp_at(date.days() + i64::from(self.days), local.rem_euclid(DAY))?)?;
        }
        checked_timestamp(i128::from(timestamp) + i128::from(self.micros))
    }

    /// ISO 8601's form, such as `P1Y2M3DT4H5M6.5S`. Each part has its own sign.
    pub fn write_iso(self, out: &mut impl fmt::Write) -> fmt::Result {
        if self.parts() == (0, 0, 0) {
            return out.write_str("PT0S");
        }
        let date = [(self.months / 12, 'Y'), (self.months % 12, 'M'), (self.days, 'D')];
        // No float is rounded here: there are at most ten digits of hours, and eight of seconds.
        let (hours, minutes) = (self.micros / HOUR, self.micros % HOUR / MINUTE);
        let time = [(hours as f64, 'H'), (minutes as f64, 'M'), ((self.micros % MINUTE) as f64 / SECOND as f64, 'S')];
        out.write_char('P')?;
        date.iter().filter(|(count, _)| *count != 0).try_for_each(|(count, unit)| write!(out, "{count}{unit}"))?;
        out.write_str(if self.micros == 0 { "" } else { "T" })?;
        time.iter().filter(|(count, _)| *count != 0.0).try_for_each(|(count, unit)| write!(out, "{count}{unit}"))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut separator, mut follows_negative) = ("", false);
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if count != 0 {
                let sign = if follows_negative && count > 0 { "+" } else { "" };
                write!(formatter, "{separator}{sign}{count} {unit}{}", if count == 1 { "" } else { "s" })?;
                (separator, follows_negative) = (" ", count < 0);
            }
        }
        if self.micros == 0 && !separator.is_empty() {
            return Ok(());
        }
        let sign = match self.micros {
            ..0 => "-",
            _ if follows_negative => "+",
            _ => "",
        };
        write!(formatter, "{separator}{sign}")?;
        super::write_time(self.micros.unsigned_abs(), formatter)
    }
}

#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

fn unit_named(word: &str) -> Option<Unit> {
    Some(match word {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => Unit::Micros(1),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => Unit::Micros(1000),
        "s" | "sec" | "secs" | "second" | "seconds" => Unit::Micros(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Unit::Micros(MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Micros(HOUR),
        "d" | "day" | "days" => Unit::Days(1),
        "w" | "week" | "weeks" => Unit::Days(7),
        "mon" | "mons" | "month" | "months" => Unit::Months(1),
        "y" | "yr" | "yrs" | "year" | "years" => Unit::Months(12),
        "decade" | "decades" => Unit::Months(120),
        "century" | "centuries" => Unit::Months(1200),
        "millennium" | "millennia" | "millenniums" => Unit::Months(12_000),
        _ => return None,
    })
}

/// Sums the quantities of an interval's text. Each method gives `None` for bad syntax.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
}

impl Sum {
    fn add(&mut self, number: &str, unit: Unit) -> Option<()> {
        let number: Numeric = number.parse().ok().filter(Numeric::is_finite)?;
        let whole = number.truncate(0).ok()?;
        let fraction = number.subtract(&whole).ok()?.to_f64();
        let whole = i128::from(whole.to_i64().unwrap_or(i64::MAX));
        let fractional_days = match unit {
            Unit::Micros(each) => {
                self.micros += whole * i128::from(each) + (fraction * each as f64).round() as i128;
                0.0
            }
            Unit::Days(each) => {
                self.days += whole * i128::from(each);
                fraction * each as f64
            }
            Unit::Months(each) => {
                self.months += whole * i128::from(each);
                self.months += if each == 1 { 0 } else { (fraction * each as f64).round_ties_even() as i128 };
                if each == 1 { fraction * 30.0 } else { 0.0 }
            }
        };
        self.days += fractional_days as i128;
        self.micros += (fractional_days.fract() * DAY as f64).round() as i128;
        Some(())
    }

    /// Numbers parted by `separator` that share a sign: `-1:30:00`, or `1-2` for years and months.
    fn add_compound(&mut self, text: &str, separator: char, units: &[Unit]) -> Option<()> {
        let sign = if text.starts_with('-') { "-" } else { "" };
        let mut units = units.iter();
        let mut parts = text.strip_prefix(['-', '+']).unwrap_or(text).split(separator);
        parts.try_for_each(|part| self.add(&format!("{sign}{part}"), *units.next()?))
    }

    fn add_clock(&mut self, text: &str) -> Option<()> {
        let units = [HOUR, MINUTE, SECOND].map(Unit::Micros);
        let lacks_hours = text.contains('.') && text.matches(':').count() == 1;
        self.add_compound(text, ':', &units[usize::from(lacks_hours)..])
    }

    fn add_words(&mut self, mut rest: &str) -> Option<()> {
        let is_numeric = |each: char| each.is_ascii_digit() || "+-.:".contains(each);
        loop {
            let (number, after) = rest.split_at(rest.find(|each| !is_numeric(each)).unwrap_or(rest.len()));
            let after = after.trim_ascii_start();
            let (word, after) = after.split_at(after.find(|each: char| !each.is_alphabetic()).unwrap_or(after.len()));
            rest = after.trim_start_matches([' ', ',', '\t', '\n']);
            match word {
                "" if number.contains(':') => self.add_clock(number),
                "" if number.rfind('-') > Some(0) => self.add_compound(number, '-', &[12, 1].map(Unit::Months)),
                "" if rest.is_empty() => self.add(number, Unit::Micros(SECOND)),
                "" if rest.contains(':') => self.add(number, Unit::Days(1)),
                _ => self.add(number, unit_named(word)?),
            }?;
            if rest.is_empty() {
                return Some(());
            }
        }
    }

    /// What follows the `P` of ISO 8601.
    fn add_iso(&mut self, text: &str) -> Option<()> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        for (part, meaning_of_m) in [(date, "mon"), (time, "min")] {
            for quantity in part.split_inclusive(|each: char| each.is_ascii_alphabetic()) {
                let (number, letter) = quantity.split_at_checked(quantity.len() - 1)?;
                self.add(number, unit_named(if letter == "m" { meaning_of_m } else { letter })?)?;
            }
        }
        (!text.is_empty()).then_some(())
    }
}

impl FromStr for Interval {
    type Err = Error;

    fn from_str(input: &str) -> Result<Self> {
        const TEXT_BYTES_MAX: usize = 256;
        let text = input.trim_start_matches([' ', '@']).trim_ascii().to_ascii_lowercase();
        let (text, sign) = text.strip_suffix(" ago").map_or((text.as_str(), 1), |text| (text, -1));
        let mut sum = Sum::default();
        match text.strip_prefix('p') {
            _ if text.len() > TEXT_BYTES_MAX => None,
            Some(iso) => sum.add_iso(iso),
            None => sum.add_words(text),
        }
        .ok_or_else(|| err!(INVALID_DATETIME_FORMAT, "invalid input syntax for type interval: \"{input}\""))?;
        Self::new(sum.months * sign, sum.days * sign, sum.micros * sign)
            .map_err(|_| err!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{input}\""))
    }
}
