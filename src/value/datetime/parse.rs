//! Reads dates, times and timestamps as PostgreSQL does.
//!
//! Each token fills some of the fields, and a text in which two tokens fill the same field is refused. So is one
//! with a token that means nothing: no part of a text is passed over to make a value of the rest.

use super::date_parts::DateParts;
use super::tokens::{Clock, Fault, Keyword, Reading, Token, integer, keyword, split_fraction, tokenize, utc_offset};
use super::zone::unknown_zone;
use super::{DAY, HOUR, JULIAN_DAY_OF_EPOCH, UNIX_EPOCH, Zone, checked_date, out_of_range};
use super::{timestamp_at, timestamp_to_date};
use crate::types::TimeTz;
use crate::{Base, TextContext, Value};
use henge_base::{Error, Result, err};

/// A value of one of the four types that `base` may be here.
pub fn parse_moment(input: &str, base: Base, context: &dyn TextContext) -> Result<Value> {
    let is = |word: &str| input.trim_ascii().eq_ignore_ascii_case(word);
    let named = [("infinity", i64::MAX), ("+infinity", i64::MAX), ("-infinity", i64::MIN), ("epoch", UNIX_EPOCH)];
    match (named.into_iter().find(|(word, _)| is(word)), base) {
        (Some((_, moment)), Base::Date) => return Ok(Value::Date(timestamp_to_date(moment))),
        (Some((_, moment)), Base::Timestamp) => return Ok(Value::Timestamp(moment)),
        (Some((_, moment)), Base::TimestampTz) => return Ok(Value::TimestampTz(moment)),
        _ => {}
    }

    let Moment { days, time, zone, .. } = read(input, base, context).map_err(|fault| error_for(fault, input, base))?;
    Ok(match base {
        Base::Time => Value::Time(time),
        Base::Date => Value::Date(checked_date(days)?),
        Base::Timestamp => Value::Timestamp(timestamp_at(days, time)?),
        _ => {
            // Near the ends of the range, an instant may be within it although the local time is not.
            let local = days.checked_mul(DAY).and_then(|midnight| midnight.checked_add(time));
            let local = local.filter(|local| *local < i64::MAX).ok_or_else(|| out_of_range("timestamp"))?;
            Value::TimestampTz(zone.as_ref().unwrap_or(context.zone()).to_instant(local)?)
        }
    })
}

/// A zone has the offset that it has on the date given, or else today.
pub fn parse_time_with_zone(input: &str, context: &dyn TextContext) -> Result<TimeTz> {
    let moment = read(input, Base::Time, context).map_err(|fault| error_for(fault, input, Base::TimeTz))?;
    let zone = moment.zone.as_ref().unwrap_or(context.zone());
    let days = if moment.has_date { moment.days } else { zone.to_local(context.now().unwrap_or(0))?.div_euclid(DAY) };
    let local = timestamp_at(days, moment.time)?;
    TimeTz::new(moment.time, (local - zone.to_instant(local)?) / super::SECOND)
}

fn error_for(fault: Fault, input: &str, base: Base) -> Error {
    let name = if matches!(base, Base::TimestampTz | Base::TimeTz) { base.info().sql_name } else { base.info().name };
    match fault {
        Fault::Syntax => err!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {name}: \"{input}\""),
        Fault::FieldOutOfRange => err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{input}\""),
        Fault::OffsetOutOfRange => {
            err!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{input}\"")
        }
        Fault::UnknownZone(zone) => unknown_zone(zone),
    }
}

struct Moment {
    days: i64,
    has_date: bool,
    time: i64,
    zone: Option<Zone>,
}

/// What the tokens so far have said.
#[derive(Default)]
struct Fields {
    /// The text is that of a `time`, in which a bare number is never part of a date.
    is_time_only: bool,
    date: DateParts,
    time: Option<i64>,
    zone: Option<Zone>,
    /// The zone was given by its full name, so its offset may depend on the date.
    zone_is_named: bool,
    is_afternoon: Option<bool>,
    is_before_christ: Option<bool>,
    weekday: Option<()>,
    summer_time: Option<()>,
}

fn read<'a>(input: &'a str, base: Base, context: &dyn TextContext) -> Reading<'a, Moment> {
    let tokens = tokenize(input)?;
    let date = DateParts::new(context.styles().order);
    let mut fields = Fields { is_time_only: base == Base::Time, date, ..Fields::default() };
    let mut rest = &tokens[..];

    // A time may come after a date, which then serves only to give its zone a meaning.
    if fields.is_time_only
        && let [Token::Compound(date), Token::Clock(_), ..] | [Token::Compound(date), .., Token::Compound(_)] = rest
    {
        fields.date.add_compound(date)?;
        rest = &rest[1..];
    }

    while let Some(token) = rest.split_off_first() {
        match *token {
            Token::Number(number) => fields.add_number(number)?,
            Token::Clock(clock) => fields.set_time(Clock::parse(clock, false)?)?,
            Token::Compound(text) => fields.add_compound(text)?,
            Token::Signed { is_negative, rest } => fields.set_offset(utc_offset(is_negative, rest)?)?,
            Token::Word(word) => match keyword(word) {
                Some(keyword) => fields.add_keyword(keyword, &mut rest, context)?,
                None => fields.add_zone_word(word)?,
            },
        }
    }
    fields.finish()
}

fn set_once<'a, T>(field: &mut Option<T>, value: T) -> Reading<'a, ()> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

impl Fields {
    fn set_time<'a>(&mut self, clock: Clock) -> Reading<'a, ()> {
        let micros = i64::try_from(clock.micros()).ok().filter(|micros| *micros <= DAY);
        set_once(&mut self.time, micros.ok_or(Fault::FieldOutOfRange)?)
    }

    fn set_offset<'a>(&mut self, seconds_east: i64) -> Reading<'a, ()> {
        set_once(&mut self.zone, Zone::unnamed(seconds_east))
    }

    fn add_number<'a>(&mut self, number: &str) -> Reading<'a, ()> {
        if self.is_time_only || self.date.is_whole() {
            self.set_time(Clock::parse_packed(number)?)
        } else if number.contains('.') && self.date.is_empty() {
            // A year and a day of it: `1999.008`.
            self.add_date(number)
        } else if number.contains('.') {
            self.set_time(Clock::parse_packed(number)?)
        } else if number.len() >= 6 && (self.date.is_empty() || self.time.is_none()) {
            self.date.set_packed(number)
        } else {
            self.date.add_number(number)
        }
    }

    /// A date in one token may follow nothing but a zone.
    fn add_date<'a>(&mut self, text: &str) -> Reading<'a, ()> {
        self.date.add_compound(text)?;
        let has_words = self.weekday.is_some() || self.is_afternoon.is_some() || self.is_before_christ.is_some();
        if self.time.is_some() || self.summer_time.is_some() || has_words { Err(Fault::Syntax) } else { Ok(()) }
    }

    fn add_compound<'a>(&mut self, text: &'a str) -> Reading<'a, ()> {
        if !self.is_time_only && !self.date.has_month_and_day() {
            return self.add_date(text);
        }
        if text.starts_with(|first: char| first.is_ascii_digit()) {
            return self.add_packed_time_and_offset(text);
        }
        self.zone_is_named = true;
        set_once(&mut self.zone, Zone::by_name(text).ok_or(Fault::UnknownZone(text))?)
    }

    /// `040506-08`.
    fn add_packed_time_and_offset<'a>(&mut self, text: &str) -> Reading<'a, ()> {
        let (time, offset) = text.split_once('-').filter(|_| self.time.is_none()).ok_or(Fault::Syntax)?;
        self.set_offset(utc_offset(true, offset)?)?;
        self.set_time(Clock::parse_packed(time)?)
    }

    fn add_zone_word<'a>(&mut self, word: &str) -> Reading<'a, ()> {
        let abbreviated = Zone::by_abbreviation(word);
        self.zone_is_named = abbreviated.is_none();
        set_once(&mut self.zone, abbreviated.or_else(|| Zone::by_name(word)).ok_or(Fault::Syntax)?)
    }

    /// Some keywords say what the next token is, and take it from `rest`.
    fn add_keyword<'a>(&mut self, keyword: Keyword, rest: &mut &[Token], context: &dyn TextContext) -> Reading<'a, ()> {
        let now = || context.now().ok_or(Fault::Syntax);
        let local_now = || context.zone().to_local(now()?).map_err(|_| Fault::FieldOutOfRange);
        match keyword {
            Keyword::Month(_) | Keyword::Weekday | Keyword::DaysFromToday(_) if self.is_time_only => Err(Fault::Syntax),
            Keyword::Month(month) => self.date.add_named_month(month),
            Keyword::Weekday => set_once(&mut self.weekday, ()),
            Keyword::HalfDay { is_afternoon } => set_once(&mut self.is_afternoon, is_afternoon),
            Keyword::Era { is_before_christ } => set_once(&mut self.is_before_christ, is_before_christ),
            Keyword::SummerTime => set_once(&mut self.summer_time, ()),
            Keyword::Filler => Ok(()),
            Keyword::DaysFromToday(days) => self.date.set_days(local_now()?.div_euclid(DAY) + days),
            Keyword::Now => {
                self.date.set_days(local_now()?.div_euclid(DAY))?;
                self.set_offset(context.zone().offset_seconds(now()?))?;
                set_once(&mut self.time, local_now()?.rem_euclid(DAY))
            }
            Keyword::Midnight => {
                self.set_offset(0)?;
                set_once(&mut self.time, 0)
            }
            Keyword::TimeFollows if !self.is_time_only && !self.date.is_whole() => Err(Fault::Syntax),
            Keyword::TimeFollows => match rest.split_off_first() {
                Some(Token::Clock(clock)) => self.set_time(Clock::parse(clock, false)?),
                Some(Token::Number(number)) => self.set_time(Clock::parse_packed(number)?),
                Some(Token::Compound(text)) => self.add_packed_time_and_offset(text),
                _ => Err(Fault::Syntax),
            },
            Keyword::JulianDayFollows => match rest.split_off_first() {
                Some(Token::Number(number)) => self.add_julian_day(number),
                _ => Err(Fault::Syntax),
            },
        }
    }

    fn add_julian_day<'a>(&mut self, number: &str) -> Reading<'a, ()> {
        let (day, fraction) = split_fraction(number)?;
        self.date.set_days(integer(day)? - JULIAN_DAY_OF_EPOCH)?;
        fraction.map_or(Ok(()), |fraction| set_once(&mut self.time, (fraction * DAY as f64) as i64))
    }

    fn finish<'a>(self) -> Reading<'a, Moment> {
        let days = self.date.days(self.is_before_christ == Some(true))?;
        let time = match (self.time.unwrap_or(0), self.is_afternoon) {
            (time, None) => time,
            (time, Some(_)) if time >= 13 * HOUR => return Err(Fault::FieldOutOfRange),
            (time, Some(is_afternoon)) => time % (12 * HOUR) + i64::from(is_afternoon) * 12 * HOUR,
        };

        let zone = match (self.zone, self.summer_time) {
            (zone, None) => zone,
            (Some(zone), Some(())) if !self.zone_is_named && zone.is_fixed() => {
                Some(Zone::unnamed(zone.offset_seconds(0) + 3600))
            }
            _ => return Err(Fault::Syntax),
        };

        let needs_date = !self.is_time_only || (self.zone_is_named && !zone.as_ref().is_some_and(Zone::is_fixed));
        if (needs_date && days.is_none()) || (self.is_time_only && self.time.is_none()) {
            return Err(Fault::Syntax);
        }
        Ok(Moment { days: days.unwrap_or(0), has_date: days.is_some(), time, zone })
    }
}
