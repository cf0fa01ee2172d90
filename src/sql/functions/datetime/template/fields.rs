//! The fields that a template has read, and the date and time that they make.

use super::Field;
use henge_base::{Error, Result, err};
use henge_value::datetime::{CalendarDate, HOUR, JULIAN_DAY_OF_EPOCH, MINUTE, SECOND, day_of_week};

#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    BeforeChrist,
    Century,
    Year,
    Month,
    Week,
    WeekOfMonth,
    DayOfYear,
    Day,
    /// 1 for Sunday.
    Weekday,
    JulianDay,
    Afternoon,
    Hour,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    OffsetHour,
    OffsetMinute,
}

#[derive(Default)]
pub struct Fields {
    /// As in PostgreSQL, a field that was read as zero counts as absent.
    values: [i64; Slot::OffsetMinute as usize + 1],
    /// Whether the date is in ISO's calendar of weeks, once a field has said.
    is_iso: Option<bool>,
    pub year_digits: usize,
    pub has_twelve_hours: bool,
    pub fraction_digits: Option<u32>,
    /// `None` if the text has no offset.
    pub offset_sign: Option<i64>,
}

pub fn field_overflow(text: &str) -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"")
}

impl Fields {
    fn value(&self, slot: Slot) -> i64 {
        self.values[slot as usize]
    }

    fn given(&self, slot: Slot) -> Option<i64> {
        Some(self.value(slot)).filter(|value| *value != 0)
    }

    pub(super) fn set(&mut self, slot: Slot, value: i64, field: Field) -> Result<()> {
        if self.given(slot).is_some_and(|earlier| earlier != value) {
            let name = field.spelling;
            return Err(err!(INVALID_DATETIME_FORMAT, "conflicting values for \"{name}\" field in formatting string"));
        }
        self.values[slot as usize] = value;
        Ok(())
    }

    /// Takes the year for the last digits of the one nearest to 2020.
    pub fn complete_short_year(&mut self) {
        self.values[Slot::Year as usize] += match self.value(Slot::Year) {
            70..100 => 1900,
            ..520 => 2000,
            _ => 1000,
        };
    }

    pub fn note_calendar(&mut self, pattern: &str) -> Result<()> {
        let is_iso = pattern.starts_with('I');
        let is_gregorian =
            pattern.starts_with(['Y', 'W']) || matches!(pattern, "MONTH" | "MON" | "MM" | "RM" | "DDD" | "DD" | "D");
        if (is_iso || is_gregorian) && self.is_iso.replace(is_iso) == Some(!is_iso) {
            return Err(err!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions")
                .with_hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        Ok(())
    }

    pub fn offset_seconds(&self) -> Option<i64> {
        self.offset_sign.map(|sign| sign * (self.value(Slot::OffsetHour) * 3600 + self.value(Slot::OffsetMinute) * 60))
    }

    /// Days since 2000-01-01 and the time of day. `text` is for errors.
    pub fn local(&self, text: &str) -> Result<(i64, i64)> {
        let hour = self.hour()?;
        let counts_from_new_year =
            self.given(Slot::DayOfYear).is_some() || (self.given(Slot::Week).is_some() && self.is_iso == Some(false));
        if counts_from_new_year && self.year().is_none() && self.given(Slot::JulianDay).is_none() {
            return Err(err!(INVALID_DATETIME_FORMAT, "cannot calculate day of year without year information"));
        }
        let local = self.days().zip(self.time(hour)).ok_or_else(|| field_overflow(text))?;
        if !(0..16).contains(&self.value(Slot::OffsetHour)) || !(0..60).contains(&self.value(Slot::OffsetMinute)) {
            return Err(err!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\""));
        }
        Ok(local)
    }

    /// On the 12-hour clock, a time without AM or PM is in the morning, and its hour 12 is midnight.
    fn hour(&self) -> Result<i64> {
        match self.given(Slot::Hour).unwrap_or(self.value(Slot::SecondOfDay) / 3600) {
            hour if !self.has_twelve_hours => Ok(hour),
            hour @ 1..=12 => Ok(hour % 12 + 12 * self.value(Slot::Afternoon)),
            hour => Err(err!(INVALID_DATETIME_FORMAT, "hour \"{hour}\" is invalid for the 12-hour clock")
                .with_hint("Use the 24-hour clock, or give an hour between 1 and 12.")),
        }
    }

    fn time(&self, hour: i64) -> Option<i64> {
        let minute = self.given(Slot::Minute).unwrap_or(self.value(Slot::SecondOfDay) / 60 % 60);
        let second = self.given(Slot::Second).unwrap_or(self.value(Slot::SecondOfDay) % 60);
        let micros = self.value(Slot::Millisecond) * 1000 + self.value(Slot::Microsecond);
        let limits = [(hour, 24), (minute, 60), (second, 60), (micros, SECOND)];
        let is_valid = limits.iter().all(|(value, limit)| (0..*limit).contains(value));
        is_valid.then(|| hour * HOUR + minute * MINUTE + second * SECOND + micros)
    }

    /// Year 0 is 1 BC. A century counts only beside a year of two digits at most, or by itself.
    fn year(&self) -> Option<i64> {
        let sign = 1 - 2 * self.value(Slot::BeforeChrist);
        let written = match (self.given(Slot::Century).map(|century| century * sign), self.given(Slot::Year)) {
            (Some(century), Some(year)) if self.year_digits <= 2 => {
                let within_century = if year % 100 == 0 { 100 } else { year % 100 };
                century.signum() * ((century.abs() - 1) * 100 + within_century)
            }
            (_, Some(year)) => year * sign,
            (Some(century @ 1..), None) => (century - 1) * 100 + 1,
            (Some(century), None) => century * 100,
            (None, None) => return None,
        };
        Some(written + i64::from(written < 0))
    }

    fn days(&self) -> Option<i64> {
        let mut date = CalendarDate::new(self.year().unwrap_or(0), 1, 1)?;
        if let Some(julian_day) = self.given(Slot::JulianDay) {
            date = CalendarDate::from_days(julian_day - JULIAN_DAY_OF_EPOCH);
        }
        if self.is_iso == Some(true) {
            return self.iso_days(date);
        }

        // A month or a day that is given by itself overrides what the day of the year implies.
        let first_day_of = |week: i64| (week - 1) * 7 + 1;
        let month = self.given(Slot::Month).unwrap_or(date.month);
        let day = self.given(Slot::WeekOfMonth).map(first_day_of).or(self.given(Slot::Day)).unwrap_or(date.day);
        let (month, day) = match self.given(Slot::Week).map(first_day_of).or(self.given(Slot::DayOfYear)) {
            Some(day_of_year) if month == 1 || day == 1 => {
                let implied = CalendarDate::from_day_of_year(date.year, day_of_year)?;
                (if month == 1 { implied.month } else { month }, if day == 1 { implied.day } else { day })
            }
            _ => (month, day),
        };
        CalendarDate::new(date.year, month, day).map(CalendarDate::days)
    }

    /// A year's first week is the one with the fourth of January.
    fn iso_days(&self, date: CalendarDate) -> Option<i64> {
        let fourth = CalendarDate::first_of(date.year, 1).days() + 3;
        let first_monday = fourth - day_of_week(fourth - 1);
        let since_monday = self.given(Slot::Weekday).map_or(0, |weekday| (weekday + 5) % 7);
        let day_of_year = match (self.given(Slot::Week), self.given(Slot::DayOfYear)) {
            (Some(_), Some(_)) => return None,
            (Some(week), None) => (week - 1) * 7 + since_monday + 1,
            (None, Some(day_of_year)) => day_of_year,
            (None, None) => return Some(date.days()),
        };
        (1..=53 * 7).contains(&day_of_year).then_some(first_monday + day_of_year - 1)
    }
}
