//! Decides which of a date's numbers is its year, its month and its day.
//!
//! A first number of three digits or more is a year, and month and day follow it. Otherwise the order is that of
//! the session's `DateStyle`. A month's name may stand anywhere.

use super::CalendarDate;
use super::tokens::{Fault, Keyword, Reading, integer, keyword};
use crate::DateOrder;

#[derive(Default)]
pub(super) struct DateParts {
    order: DateOrder,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    has_short_year: bool,
    has_named_month: bool,
    /// The date came from a word or a Julian day, so its year is already that of the calendar.
    is_computed: bool,
}

impl DateParts {
    pub fn new(order: DateOrder) -> Self {
        Self { order, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.year.is_none() && self.month.is_none() && self.day.is_none()
    }

    pub(crate) fn has_month_and_day(&self) -> bool {
        (self.month.is_some() && self.day.is_some()) || self.day_of_year.is_some()
    }

    pub fn is_whole(&self) -> bool {
        self.year.is_some() && self.has_month_and_day()
    }

    pub(crate) fn set_days<'a>(&mut self, days: i64) -> Reading<'a, ()> {
        if !self.is_empty() {
            return Err(Fault::Syntax);
        }
        let CalendarDate { year, month, day } = CalendarDate::from_days(days);
        *self = Self { year: Some(year), month: Some(month), day: Some(day), is_computed: true, ..Self::default() };
        Ok(())
    }

    /// `yymmdd` or `yyyymmdd`.
    pub(crate) fn set_packed<'a>(&mut self, digits: &str) -> Reading<'a, ()> {
        if !self.is_empty() {
            return Err(Fault::Syntax);
        }
        let (year, rest) = digits.split_at(digits.len() - 4);
        self.set_year(year)?;
        (self.month, self.day) = (Some(integer(&rest[..2])?), Some(integer(&rest[2..])?));
        Ok(())
    }

    fn set_year<'a>(&mut self, digits: &str) -> Reading<'a, ()> {
        (self.year, self.has_short_year) = (Some(integer(digits)?), digits.len() <= 2);
        Ok(())
    }

    pub(crate) fn add_number<'a>(&mut self, digits: &str) -> Reading<'a, ()> {
        let (number, is_long) = (integer(digits)?, digits.len() > 2);
        let is_year = is_long || self.order == DateOrder::YearFirst;
        match (self.year, self.month, self.day) {
            _ if self.is_whole() => return Err(Fault::Syntax),
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&number) => {
                self.day_of_year = Some(number);
            }
            (None, None, None) if is_year => self.set_year(digits)?,
            (None, None, None) if self.order == DateOrder::DayFirst => self.day = Some(number),
            (None, Some(_), None) if is_year && self.has_named_month => self.set_year(digits)?,
            // In `08-Jan-1999`, the number that was taken for the year was the day.
            (Some(day), Some(_), None) if is_long && self.has_named_month && self.has_short_year => {
                self.day = Some(day);
                self.set_year(digits)?;
            }
            (_, None, _) => self.month = Some(number),
            (_, Some(_), None) => self.day = Some(number),
            (_, Some(_), Some(_)) => self.set_year(digits)?,
        }
        Ok(())
    }

    pub(crate) fn add_named_month<'a>(&mut self, month: i64) -> Reading<'a, ()> {
        match self.month {
            None if self.day_of_year.is_none() => {}
            // In `8 January`, the number that was taken for the month was the day.
            Some(day @ 1..=31) if !self.has_named_month && self.day.is_none() => self.day = Some(day),
            _ => return Err(Fault::Syntax),
        }
        (self.month, self.has_named_month) = (Some(month), true);
        Ok(())
    }

    /// A token such as `2024-07-01` or `08-Jan-1999`, which must complete the date.
    pub(crate) fn add_compound<'a>(&mut self, text: &str) -> Reading<'a, ()> {
        let parts = || text.split(|each: char| !each.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let is_word = |part: &&str| part.starts_with(|first: char| first.is_ascii_alphabetic());

        // Only a month named within the token settles the order of the token's numbers.
        let was_named = std::mem::take(&mut self.has_named_month);
        for word in parts().filter(is_word) {
            match keyword(word) {
                Some(Keyword::Month(month)) if self.month.is_none() => self.add_named_month(month)?,
                _ => return Err(Fault::Syntax),
            }
        }
        parts().filter(|part| !is_word(part)).try_for_each(|digits| self.add_number(digits))?;
        self.has_named_month |= was_named;
        if self.is_whole() { Ok(()) } else { Err(Fault::Syntax) }
    }

    /// Days since 2000-01-01, or `None` if a part is missing. The parts that are there are checked either way.
    pub fn days<'a>(&self, is_before_christ: bool) -> Reading<'a, Option<i64>> {
        let year = match self.year {
            year if self.is_computed => year,
            Some(short) if self.has_short_year && !is_before_christ => {
                Some(short + if short < 70 { 2000 } else { 1900 })
            }
            Some(0) => return Err(Fault::FieldOutOfRange),
            Some(year) if is_before_christ => Some(1 - year),
            year => year,
        };
        if self.month.is_some_and(|it| !(1..=12).contains(&it)) || self.day.is_some_and(|it| !(1..=31).contains(&it)) {
            return Err(Fault::FieldOutOfRange);
        }
        let date = match (year, self.month, self.day, self.day_of_year) {
            (Some(year), _, _, Some(day)) => CalendarDate::from_day_of_year(year, day),
            (Some(year), Some(month), Some(day), None) => CalendarDate::new(year, month, day),
            _ => return Ok(None),
        };
        date.map(|date| Some(date.days())).ok_or(Fault::FieldOutOfRange)
    }
}
