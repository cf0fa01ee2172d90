//! Reads dates, times and timestamps: ISO 8601, month names, and month/day/year order.

use super::zone::parse_offset;
use super::{
    CalendarDate, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, UNIX_EPOCH, Zone, checked_date, timestamp_at,
    timestamp_to_date,
};
use crate::{Base, TextContext, Value};
use henge_base::{Error, Result, err};
use smallvec::SmallVec;

#[derive(Default)]
struct Fields<'a> {
    numbers: SmallVec<[&'a str; 3]>,
    named_month: Option<i64>,
    /// A date given by a word, such as `today`.
    named_day: Option<i64>,
    time: Option<i64>,
    zone: Option<Zone>,
    before_christ: bool,
}

struct Parser<'a> {
    input: &'a str,
    rest: &'a str,
    base: Base,
    context: &'a dyn TextContext,
    fields: Fields<'a>,
}

/// A value of one of the four types that `base` may be here.
pub fn parse_moment(input: &str, base: Base, context: &dyn TextContext) -> Result<Value> {
    let mut parser = Parser { input, rest: input.trim_ascii(), base, context, fields: Fields::default() };
    let is = |word: &str| parser.rest.eq_ignore_ascii_case(word);
    let (days, time) = if base != Base::Time && (is("infinity") || is("+infinity") || is("-infinity")) {
        let timestamp = if is("-infinity") { i64::MIN } else { i64::MAX };
        return Ok(match base {
            Base::Date => Value::Date(timestamp_to_date(timestamp)),
            Base::Timestamp => Value::Timestamp(timestamp),
            _ => Value::TimestampTz(timestamp),
        });
    } else if is("now") {
        let now = parser.local_now()?;
        parser.fields.zone = context.now().map(|instant| Zone::fixed(context.zone().offset_seconds(instant)));
        (now.div_euclid(DAY), now.rem_euclid(DAY))
    } else {
        while !parser.rest.is_empty() {
            parser.field()?;
        }
        if base == Base::Time {
            return parser.fields.time.map(Value::Time).ok_or_else(|| parser.invalid());
        }
        (parser.days()?, parser.fields.time.unwrap_or(0))
    };
    Ok(match base {
        Base::Time => Value::Time(time),
        Base::Date => Value::Date(checked_date(days)?),
        Base::Timestamp => Value::Timestamp(timestamp_at(days, time)?),
        _ => {
            let zone = parser.fields.zone.as_ref().unwrap_or(context.zone());
            Value::TimestampTz(zone.to_instant(timestamp_at(days, time)?)?)
        }
    })
}

/// The position of the name that `word` is, or abbreviates to three letters or more.
fn find_name(names: &[&str], word: &str) -> Option<usize> {
    let begins = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(|name| word.len() >= 3 && begins(name))
}

impl<'a> Parser<'a> {
    fn invalid(&self) -> Error {
        let name = if self.base == Base::TimestampTz { self.base.info().sql_name } else { self.base.info().name };
        err!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {name}: \"{}\"", self.input)
    }

    fn overflow(&self) -> Error {
        err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{}\"", self.input)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|each| !wanted(each)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn skip(&mut self, character: char) -> bool {
        self.rest.strip_prefix(character).map(|rest| self.rest = rest).is_some()
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|each| each.is_ascii_digit())
    }

    fn number(&self, digits: &str) -> Result<i64> {
        let number =
            digits.parse::<i32>().map_err(|_| if digits.is_empty() { self.invalid() } else { self.overflow() });
        number.map(i64::from)
    }

    fn local_now(&self) -> Result<i64> {
        self.context.zone().to_local(self.context.now().ok_or_else(|| self.invalid())?)
    }

    fn has_date(&self) -> bool {
        self.fields.numbers.len() + usize::from(self.fields.named_month.is_some()) >= 3
    }

    fn field(&mut self) -> Result<()> {
        match self.rest.as_bytes().first() {
            Some(b'0'..=b'9') => return self.numeric_field(),
            Some(b'+' | b'-') if self.fields.time.is_some() || self.has_date() => {
                let (sign, rest) = self.rest.split_at(1);
                self.rest = rest;
                let offset = parse_offset(self.take_while(|each| each.is_ascii_digit() || each == ':'));
                let seconds = offset.filter(|seconds| *seconds < 16 * 3600).ok_or_else(|| {
                    err!(
                        INVALID_TIME_ZONE_DISPLACEMENT_VALUE,
                        "time zone displacement out of range: \"{}\"",
                        self.input
                    )
                })?;
                self.fields.zone = Some(Zone::fixed(if sign == "-" { -seconds } else { seconds }));
            }
            Some(b'-' | b'/' | b'.' | b',' | b' ' | b'\t' | b'\n') => self.rest = &self.rest[1..],
            Some(letter) if letter.is_ascii_alphabetic() => return self.word(),
            _ => return Err(self.invalid()),
        }
        Ok(())
    }

    fn numeric_field(&mut self) -> Result<()> {
        let digits = self.digits();
        let expects_time = self.has_date() || (self.base == Base::Time && !self.rest.starts_with(['-', '/']));
        if self.skip(':') {
            let minutes = self.digits();
            let seconds = if self.skip(':') { self.digits() } else { "0" };
            self.clock(digits, minutes, seconds)
        } else if expects_time && matches!(digits.len(), 4 | 6) {
            self.clock(&digits[..2], &digits[2..4], if digits.len() == 6 { &digits[4..] } else { "0" })
        } else if self.has_date() {
            Err(self.invalid())
        } else {
            if self.fields.numbers.is_empty() && matches!(digits.len(), 6 | 8) && !self.rest.starts_with('-') {
                let (year, rest) = digits.split_at(digits.len() - 4);
                self.fields.named_month = Some(self.number(&rest[..2])?);
                self.fields.numbers.extend([&rest[2..], year]);
            } else {
                self.fields.numbers.push(digits);
            }
            Ok(())
        }
    }

    fn clock(&mut self, hours: &str, minutes: &str, seconds: &str) -> Result<()> {
        let (hours, minutes, seconds) = (self.number(hours)?, self.number(minutes)?, self.number(seconds)?);
        let start = self.rest;
        let fraction = if self.skip('.') { start[..=self.digits().len()].parse().unwrap_or(0.0) } else { 0.0_f64 };
        let micros =
            hours.min(25) * HOUR + minutes * MINUTE + seconds * SECOND + (fraction * 1e6).round_ties_even() as i64;
        if minutes > 59 || seconds > 60 || micros > DAY {
            return Err(self.overflow());
        }
        self.fields.time.replace(micros).map_or(Ok(()), |_| Err(self.invalid()))
    }

    fn word(&mut self) -> Result<()> {
        let start = self.rest;
        let word = self.take_while(|each| each.is_ascii_alphabetic());
        if let Some(index) = find_name(&MONTH_NAMES, word) {
            return self.fields.named_month.replace(index as i64 + 1).map_or(Ok(()), |_| Err(self.invalid()));
        }
        match word.to_ascii_lowercase().as_str() {
            "t" | "ad" | "at" | "on" => {}
            "bc" => self.fields.before_christ = true,
            half @ ("am" | "pm") => {
                let time = self.fields.time.filter(|time| *time < 13 * HOUR).ok_or_else(|| self.overflow())?;
                self.fields.time = Some(time % (12 * HOUR) + if half == "pm" { 12 * HOUR } else { 0 });
            }
            "epoch" => (self.fields.named_day, self.fields.zone) = (Some(UNIX_EPOCH / DAY), Some(Zone::UTC)),
            "allballs" => self.fields.time = Some(0),
            "yesterday" => self.fields.named_day = Some(self.local_now()?.div_euclid(DAY) - 1),
            "today" => self.fields.named_day = Some(self.local_now()?.div_euclid(DAY)),
            "tomorrow" => self.fields.named_day = Some(self.local_now()?.div_euclid(DAY) + 1),
            _ if find_name(&DAY_NAMES, word).is_some() => {}
            _ => {
                self.rest = start;
                let name = self.take_while(|each| !each.is_ascii_whitespace());
                let zone = Zone::find(name).map_err(|error| if name.contains('/') { error } else { self.invalid() })?;
                self.fields.zone = Some(zone);
            }
        }
        Ok(())
    }

    fn days(&self) -> Result<i64> {
        let (year, month, day) = match (&self.fields.numbers[..], self.fields.named_month, self.fields.named_day) {
            ([], None, Some(days)) => return Ok(days),
            (&[year, month, day], None, None) if year.len() > 2 => (year, self.number(month)?, day),
            (&[month, day, year], None, None) => (year, self.number(month)?, day),
            (&[year, day], Some(month), None) if year.len() > 2 => (year, month, day),
            (&[day, year], Some(month), None) => (year, month, day),
            _ => return Err(self.invalid()),
        };
        let year = match self.number(year)? {
            short if year.len() <= 2 && !self.fields.before_christ => short + if short < 70 { 2000 } else { 1900 },
            0 => return Err(self.overflow()),
            year if self.fields.before_christ => 1 - year,
            year => year,
        };
        Ok(CalendarDate::new(year, month, self.number(day)?).ok_or_else(|| self.overflow())?.days())
    }
}
