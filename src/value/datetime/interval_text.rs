//! Reads intervals: `1 day 2 hours ago`, SQL's `1-2 3 4:05:06`, and ISO 8601's `P1Y2M3DT4H`.
//!
//! A number's unit comes after it, or follows from what does, so the tokens are read from the last to the first.
//! Each unit may be given once.

use super::interval_fields::{Field, IntervalFields};
use super::tokens::{Clock, Fault, Reading, Token, integer, split_fraction, tokenize};
use super::{DAY, HOUR, Interval, MINUTE, SECOND};
use crate::IntervalStyle;
use henge_base::{Result, err};

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
    Decade,
    Century,
    Millennium,
}

const SECONDS_WITH_FRACTION: [Unit; 3] = [Unit::Second, Unit::Millisecond, Unit::Microsecond];

fn unit_named(word: &str) -> Option<Unit> {
    Some(match word.to_ascii_lowercase().as_str() {
        "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecond" | "microseconds" => Unit::Microsecond,
        "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecond" | "milliseconds" => Unit::Millisecond,
        "s" | "sec" | "secs" | "second" | "seconds" => Unit::Second,
        "m" | "min" | "mins" | "minute" | "minutes" => Unit::Minute,
        "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Hour,
        "d" | "day" | "days" => Unit::Day,
        "w" | "week" | "weeks" => Unit::Week,
        "mon" | "mons" | "month" | "months" => Unit::Month,
        "y" | "yr" | "yrs" | "year" | "years" => Unit::Year,
        "dec" | "decs" | "decade" | "decades" => Unit::Decade,
        "c" | "cent" | "century" | "centuries" => Unit::Century,
        "mil" | "mils" | "millennium" | "millennia" | "millenniums" => Unit::Millennium,
        _ => return None,
    })
}

impl Interval {
    /// The fields decide what a number without a unit means, and whether `3:45` is hours or minutes.
    pub fn parse(input: &str, fields: IntervalFields) -> Result<Self> {
        Self::parse_in_style(input, fields, IntervalStyle::Postgres)
    }

    /// In SQL's own style, a leading minus sign applies to every part, unless another has a sign.
    pub(crate) fn parse_in_style(input: &str, fields: IntervalFields, style: IntervalStyle) -> Result<Self> {
        let mut sum = Sum::default();
        let read = match input.strip_prefix('P') {
            Some(rest) => sum.add_iso(rest),
            None => tokenize(input).and_then(|tokens| {
                let is_signed = |token: &Token| matches!(token, Token::Signed { .. });
                sum.is_all_negative = style == IntervalStyle::Standard
                    && matches!(&tokens[..], [Token::Signed { is_negative: true, .. }, rest @ ..] if !rest.iter().any(is_signed));
                sum.add_tokens(&tokens, fields)
            }),
        };
        match read.and_then(|()| sum.check()) {
            Ok(()) => Self::new(sum.years * 12 + sum.months, sum.days, sum.micros),
            Err(Fault::FieldOutOfRange) => {
                Err(err!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{input}\""))
            }
            Err(_) => Err(err!(INVALID_DATETIME_FORMAT, "invalid input syntax for type interval: \"{input}\"")),
        }
    }
}

/// Both parts have the number's sign.
#[derive(Clone, Copy)]
struct Quantity {
    whole: i128,
    fraction: f64,
}

impl Quantity {
    fn parse<'a>(is_negative: bool, number: &str) -> Reading<'a, Self> {
        let (digits, fraction) = split_fraction(number)?;
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) || number.is_empty() {
            return Err(Fault::Syntax);
        }
        let whole = if digits.is_empty() { 0 } else { digits.parse::<u64>().map_err(|_| Fault::FieldOutOfRange)? };
        let sign = if is_negative { -1 } else { 1 };
        Ok(Self { whole: i128::from(whole) * i128::from(sign), fraction: fraction.unwrap_or(0.0) * f64::from(sign) })
    }
}

#[derive(Default)]
struct Sum {
    years: i128,
    months: i128,
    days: i128,
    micros: i128,
    /// A bit for each unit that has been given.
    used_units: u16,
    is_all_negative: bool,
}

impl Sum {
    fn check<'a>(&self) -> Reading<'a, ()> {
        let dates_fit = [self.years, self.months, self.days].into_iter().all(|count| i32::try_from(count).is_ok());
        if dates_fit && i64::try_from(self.micros).is_ok() { Ok(()) } else { Err(Fault::FieldOutOfRange) }
    }

    fn use_units<'a>(&mut self, units: &[Unit]) -> Reading<'a, ()> {
        let bits = units.iter().fold(0, |bits, unit| bits | 1 << *unit as u16);
        let is_repeated = self.used_units & bits != 0;
        self.used_units |= bits;
        if is_repeated { Err(Fault::Syntax) } else { Ok(()) }
    }

    /// A fraction of a year becomes whole months. Any other runs down into days and microseconds.
    fn add<'a>(&mut self, quantity: Quantity, unit: Unit) -> Reading<'a, ()> {
        match unit {
            Unit::Microsecond => self.add_micros(quantity, 1),
            Unit::Millisecond => self.add_micros(quantity, 1000),
            Unit::Second => self.add_micros(quantity, SECOND),
            Unit::Minute => self.add_micros(quantity, MINUTE),
            Unit::Hour => self.add_micros(quantity, HOUR),
            Unit::Day => self.add_days(quantity, 1),
            Unit::Week => self.add_days(quantity, 7),
            Unit::Month => {
                self.months += quantity.whole;
                self.add_days(Quantity { whole: 0, ..quantity }, 30);
            }
            Unit::Year => self.add_years(quantity, 1),
            Unit::Decade => self.add_years(quantity, 10),
            Unit::Century => self.add_years(quantity, 100),
            Unit::Millennium => self.add_years(quantity, 1000),
        }
        self.check()
    }

    fn add_micros(&mut self, quantity: Quantity, each: i64) {
        let rest = quantity.fraction * each as f64;
        let rounded = rest.trunc() + rest.fract().round_ties_even();
        self.micros += quantity.whole * i128::from(each) + rounded as i128;
    }

    fn add_days(&mut self, quantity: Quantity, each: i32) {
        let rest = quantity.fraction * f64::from(each);
        self.days += quantity.whole * i128::from(each) + rest as i128;
        self.add_micros(Quantity { whole: 0, fraction: rest.fract() }, DAY);
    }

    fn add_years(&mut self, quantity: Quantity, each: i32) {
        self.years += quantity.whole * i128::from(each);
        self.months += (quantity.fraction * f64::from(each) * 12.0).round_ties_even() as i128;
    }

    fn add_tokens<'a>(&mut self, tokens: &[Token], fields: IntervalFields) -> Reading<'a, ()> {
        // `implied` is the unit of a number that names none.
        let (mut rest, is_ago, mut implied) = match tokens {
            [rest @ .., Token::Word(last)] if last.eq_ignore_ascii_case("ago") => (rest, true, None),
            _ => (tokens, false, Some(unit_of(fields.smallest()))),
        };
        while let Some(mut token) = rest.split_off_last() {
            if let Token::Word(word) = token {
                implied = Some(unit_named(word).ok_or(Fault::Syntax)?);
                token = rest.split_off_last().ok_or(Fault::Syntax)?;
            }
            let (is_negative, text) = match *token {
                Token::Number(text) | Token::Clock(text) | Token::Compound(text) => (self.is_all_negative, text),
                Token::Signed { is_negative, rest } => (is_negative, rest),
                Token::Word(_) => return Err(Fault::Syntax),
            };
            let unit = self.add_token(is_negative, text, implied, fields)?;
            implied = Some(if unit == Unit::Hour { Unit::Day } else { unit });
        }

        if is_ago {
            (self.years, self.months, self.days, self.micros) = (-self.years, -self.months, -self.days, -self.micros);
        }
        if self.used_units == 0 { Err(Fault::Syntax) } else { Ok(()) }
    }

    /// Returns the unit that it was counted in.
    fn add_token<'a>(
        &mut self,
        is_negative: bool,
        text: &str,
        unit: Option<Unit>,
        fields: IntervalFields,
    ) -> Reading<'a, Unit> {
        let sign = if is_negative { -1 } else { 1 };
        if text.contains(':') {
            self.micros += sign * Clock::parse(text, fields == IntervalFields::MINUTE_TO_SECOND)?.micros();
            self.check()?;
            self.use_units(&[Unit::Hour, Unit::Minute])?;
            self.use_units(&SECONDS_WITH_FRACTION)?;
            return Ok(Unit::Hour);
        }

        let (quantity, unit) = match text.split_once('-') {
            Some((years, months)) => {
                let months = Some(integer(months)?).filter(|months| *months < 12).ok_or(Fault::FieldOutOfRange)?;
                (Quantity { whole: sign * i128::from(integer(years)? * 12 + months), fraction: 0.0 }, Unit::Month)
            }
            None => (Quantity::parse(is_negative, text)?, unit.ok_or(Fault::Syntax)?),
        };
        self.add(quantity, unit)?;
        match unit {
            Unit::Second if quantity.fraction != 0.0 => self.use_units(&SECONDS_WITH_FRACTION)?,
            _ => self.use_units(&[unit])?,
        }
        Ok(unit)
    }

    /// What follows the `P` of ISO 8601.
    fn add_iso<'a>(&mut self, text: &str) -> Reading<'a, ()> {
        if text.is_empty() || !text.is_ascii() {
            return Err(Fault::Syntax);
        }
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        self.add_iso_part(date, '-', 8, &[('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)])?;
        self.add_iso_part(time, ':', 6, &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)])
    }

    /// The date or the time, in any of three forms: `1Y2M3D`, `0001-02-03` and `00010203`.
    fn add_iso_part<'a>(
        &mut self,
        text: &str,
        separator: char,
        packed_length: usize,
        units: &[(char, Unit)],
    ) -> Reading<'a, ()> {
        let unit_of = |letter: char| units.iter().find(|(known, _)| *known == letter).map(|(_, unit)| *unit);
        if text.is_empty() || text.ends_with(|last| unit_of(last).is_some()) {
            for item in text.split_inclusive(|letter| unit_of(letter).is_some()) {
                let unit = item.chars().next_back().and_then(unit_of).ok_or(Fault::Syntax)?;
                self.add(iso_number(&item[..item.len() - 1])?, unit)?;
            }
            return Ok(());
        }

        let numbers = if text.len() == packed_length && text.bytes().all(|byte| byte.is_ascii_digit()) {
            let (first, rest) = text.split_at(packed_length - 4);
            vec![first, &rest[..2], &rest[2..]]
        } else {
            text.splitn(3, separator).collect()
        };
        numbers.into_iter().zip(units).try_for_each(|(number, (_, unit))| self.add(iso_number(number)?, *unit))
    }
}

fn unit_of(field: Field) -> Unit {
    match field {
        Field::Year => Unit::Year,
        Field::Month => Unit::Month,
        Field::Day => Unit::Day,
        Field::Hour => Unit::Hour,
        Field::Minute => Unit::Minute,
        Field::Second => Unit::Second,
    }
}

fn iso_number<'a>(text: &str) -> Reading<'a, Quantity> {
    /// A float holds every whole number up to this.
    const EXACT_MAX: f64 = 1e15;
    let is_number = text.starts_with(|first: char| first.is_ascii_digit() || "-.".contains(first));
    let number: f64 = text.parse().ok().filter(|_| is_number).ok_or(Fault::Syntax)?;
    if number.is_nan() || number.abs() > EXACT_MAX {
        return Err(Fault::FieldOutOfRange);
    }
    Ok(Quantity { whole: number as i128, fraction: number.fract() })
}
