//! The fields that an interval type may be limited to, as in `interval hour to minute`.

use super::{HOUR, Interval, MINUTE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// Held as PostgreSQL holds it in the upper half of a type modifier, with a bit for each field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntervalFields(pub(crate) i32);

const YEARS: i32 = 1 << 2;
const MONTHS: i32 = 1 << 1;
const DAYS: i32 = 1 << 3;
const HOURS: i32 = 1 << 10;
const MINUTES: i32 = 1 << 11;
const SECONDS: i32 = 1 << 12;

/// Every range that SQL allows, and its smallest field.
const RANGES: [(&str, i32, Field); 13] = [
    ("year", YEARS, Field::Year),
    ("month", MONTHS, Field::Month),
    ("day", DAYS, Field::Day),
    ("hour", HOURS, Field::Hour),
    ("minute", MINUTES, Field::Minute),
    ("second", SECONDS, Field::Second),
    ("year to month", YEARS | MONTHS, Field::Month),
    ("day to hour", DAYS | HOURS, Field::Hour),
    ("day to minute", DAYS | HOURS | MINUTES, Field::Minute),
    ("day to second", DAYS | HOURS | MINUTES | SECONDS, Field::Second),
    ("hour to minute", HOURS | MINUTES, Field::Minute),
    ("hour to second", HOURS | MINUTES | SECONDS, Field::Second),
    ("minute to second", MINUTES | SECONDS, Field::Second),
];

impl IntervalFields {
    pub const ALL: Self = Self(0x7fff);
    pub(super) const MINUTE_TO_SECOND: Self = Self(MINUTES | SECONDS);

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        RANGES.iter().find(|range| range.0 == name).map(|range| Self(range.1))
    }

    /// `None` if no field is left out.
    pub fn name(self) -> Option<&'static str> {
        RANGES.iter().find(|range| range.1 == self.0).map(|range| range.0)
    }

    pub(super) fn smallest(self) -> Field {
        RANGES.iter().find(|range| range.1 == self.0).map_or(Field::Second, |range| range.2)
    }

    pub(crate) fn has_seconds(self) -> bool {
        self.smallest() == Field::Second
    }

    /// Drops what is smaller than the smallest field. Larger fields stay, in the range or not.
    pub(crate) fn truncate(self, interval: Interval) -> Interval {
        match self.smallest() {
            Field::Year => Interval { months: interval.months / 12 * 12, days: 0, micros: 0 },
            Field::Month => Interval { days: 0, micros: 0, ..interval },
            Field::Day => Interval { micros: 0, ..interval },
            Field::Hour => Interval { micros: interval.micros / HOUR * HOUR, ..interval },
            Field::Minute => Interval { micros: interval.micros / MINUTE * MINUTE, ..interval },
            Field::Second => interval,
        }
    }
}
