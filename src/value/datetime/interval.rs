//! Intervals. Months, days and microseconds are kept apart, because their lengths depend on the calendar.

use super::{CalendarDate, DAY, HOUR, MINUTE, SECOND, Zone, checked_timestamp, is_finite, out_of_range, timestamp_at};
use henge_base::Result;
use serde::{Deserialize, Serialize};
use std::fmt;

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
    pub(crate) fn write_iso(self, out: &mut impl fmt::Write) -> fmt::Result {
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
