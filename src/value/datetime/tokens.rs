//! Cuts the text of a date, time or interval into tokens, at the places where PostgreSQL does.
//!
//! The cuts carry meaning. `2024-07-01` is one token, which must be a whole date, and `GMT+0200` is one token, which
//! must name a zone. A reader that went field by field would make some value of almost any text.

use super::{DAY_NAMES, MONTH_NAMES, SECOND};
use smallvec::SmallVec;

const TOKENS_MAX: usize = 25;
const TEXT_BYTES_MAX: usize = 1024;

/// Why a text is not a value. The caller, which knows the text and the type, words the error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault<'a> {
    Syntax,
    FieldOutOfRange,
    OffsetOutOfRange,
    UnknownZone(&'a str),
}

pub(super) type Reading<'a, T> = Result<T, Fault<'a>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// Digits, with at most one point.
    Number(&'a str),
    /// Digits with colons.
    Clock(&'a str),
    /// Parts joined by punctuation: `2024-07-01`, `Jan-08-1999`, `Europe/Paris`, `120000-05`.
    Compound(&'a str),
    /// A number or a clock after `+` or `-`.
    Signed {
        is_negative: bool,
        rest: &'a str,
    },
    Word(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Keyword {
    Month(i64),
    Weekday,
    HalfDay {
        is_afternoon: bool,
    },
    Era {
        is_before_christ: bool,
    },
    DaysFromToday(i64),
    Now,
    Midnight,
    SummerTime,
    /// ISO 8601's `T`.
    TimeFollows,
    JulianDayFollows,
    Filler,
}

pub(super) fn keyword(word: &str) -> Option<Keyword> {
    let is = |name: &str| name.eq_ignore_ascii_case(word);
    let position = |names: &[&str]| names.iter().position(|name| is(name) || is(&name[..3]));
    let others = [
        ("t", Keyword::TimeFollows),
        ("am", Keyword::HalfDay { is_afternoon: false }),
        ("pm", Keyword::HalfDay { is_afternoon: true }),
        ("ad", Keyword::Era { is_before_christ: false }),
        ("bc", Keyword::Era { is_before_christ: true }),
        ("sept", Keyword::Month(9)),
        ("tues", Keyword::Weekday),
        ("weds", Keyword::Weekday),
        ("thur", Keyword::Weekday),
        ("thurs", Keyword::Weekday),
        ("yesterday", Keyword::DaysFromToday(-1)),
        ("today", Keyword::DaysFromToday(0)),
        ("tomorrow", Keyword::DaysFromToday(1)),
        ("now", Keyword::Now),
        ("allballs", Keyword::Midnight),
        ("dst", Keyword::SummerTime),
        ("j", Keyword::JulianDayFollows),
        ("jd", Keyword::JulianDayFollows),
        ("julian", Keyword::JulianDayFollows),
        ("at", Keyword::Filler),
        ("on", Keyword::Filler),
    ];
    let other = others.iter().find(|(name, _)| is(name)).map(|(_, keyword)| *keyword);
    other
        .or_else(|| position(&MONTH_NAMES).map(|index| Keyword::Month(index as i64 + 1)))
        .or_else(|| position(&DAY_NAMES).map(|_| Keyword::Weekday))
}

pub(super) fn tokenize(text: &str) -> Reading<'_, SmallVec<[Token<'_>; 6]>> {
    let (mut scanner, mut tokens) = (Scanner { text, at: 0 }, SmallVec::new());
    while let Some(first) = scanner.peek() {
        let start = scanner.at;
        match first {
            b'0'..=b'9' => tokens.push(scanner.starting_with_digit()),
            b'.' => {
                scanner.at += 1;
                scanner.skip_digits_and(b"");
                tokens.push(Token::Number(scanner.since(start)));
            }
            b'+' | b'-' => tokens.push(scanner.signed()?),
            _ if first.is_ascii_alphabetic() => tokens.push(scanner.starting_with_letter()),
            _ if first.is_ascii_whitespace() || first.is_ascii_punctuation() => scanner.at += 1,
            _ => return Err(Fault::Syntax),
        }
        if tokens.len() > TOKENS_MAX || scanner.at > TEXT_BYTES_MAX {
            return Err(Fault::Syntax);
        }
    }
    Ok(tokens)
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    /// Whether there was anything to skip.
    fn skip(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let start = self.at;
        while self.peek().is_some_and(&wanted) {
            self.at += 1;
        }
        self.at > start
    }

    fn skip_digits_and(&mut self, others: &[u8]) -> bool {
        self.skip(|byte| byte.is_ascii_digit() || others.contains(&byte))
    }

    fn starting_with_digit(&mut self) -> Token<'a> {
        let start = self.at;
        self.skip_digits_and(b"");
        let separator = match self.peek() {
            Some(b':') => {
                self.skip_digits_and(b":.");
                return Token::Clock(self.since(start));
            }
            Some(separator @ (b'-' | b'/' | b'.')) => separator,
            _ => return Token::Number(self.since(start)),
        };

        self.at += 1;
        if !self.skip_digits_and(b"") {
            self.skip(|byte| byte.is_ascii_alphanumeric() || byte == separator);
        } else if self.peek() == Some(separator) {
            self.skip_digits_and(&[separator]);
        } else if separator == b'.' {
            return Token::Number(self.since(start));
        }
        Token::Compound(self.since(start))
    }

    fn starting_with_letter(&mut self) -> Token<'a> {
        let start = self.at;
        self.skip(|byte| byte.is_ascii_alphabetic());
        let word = self.since(start);

        // A digit ends the `T` of `T12:00` and the `h` of `1h30m`, but not the `EST` of `EST5EDT`.
        let is_unit = || ["y", "d", "h", "m", "s"].iter().any(|unit| unit.eq_ignore_ascii_case(word));
        let goes_on = match self.peek() {
            Some(b'-' | b'/' | b'.') => true,
            Some(b'+' | b'0'..=b'9') => keyword(word).is_none() && !is_unit(),
            _ => false,
        };
        if !goes_on {
            return Token::Word(word);
        }
        self.skip(|byte| byte.is_ascii_alphanumeric() || b"+-/_.:".contains(&byte));
        Token::Compound(self.since(start))
    }

    fn signed(&mut self) -> Reading<'a, Token<'a>> {
        let is_negative = self.peek() == Some(b'-');
        self.at += 1;
        self.skip(|byte| byte.is_ascii_whitespace());
        let start = self.at;
        if !self.skip_digits_and(b"") {
            return Err(Fault::Syntax);
        }
        self.skip_digits_and(b":.-");
        Ok(Token::Signed { is_negative, rest: self.since(start) })
    }
}

/// Digits alone, whose value fits in 32 bits.
pub(super) fn integer<'a>(digits: &str) -> Reading<'a, i64> {
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::Syntax);
    }
    digits.parse::<i32>().map(i64::from).map_err(|_| Fault::FieldOutOfRange)
}

/// What precedes a number's point, and the value of the rest, if it has a point.
pub(super) fn split_fraction<'a>(number: &str) -> Reading<'a, (&str, Option<f64>)> {
    let Some(point) = number.find('.') else { return Ok((number, None)) };
    let (whole, fraction) = number.split_at(point);
    if !fraction[1..].bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::Syntax);
    }
    Ok((whole, Some(fraction.parse().unwrap_or(0.0))))
}

/// A time of day, or a length of time.
#[derive(Clone, Copy, Default)]
pub(super) struct Clock {
    pub hours: i64,
    pub minutes: i64,
    pub seconds: i64,
    pub fraction: f64,
}

impl Clock {
    /// `a:b` is hours and minutes, unless it has a fraction or `pair_has_seconds`.
    pub fn parse<'a>(text: &str, pair_has_seconds: bool) -> Reading<'a, Self> {
        let (text, fraction) = split_fraction(text)?;
        let (first, rest) = text.split_once(':').ok_or(Fault::Syntax)?;
        let first = first.parse().map_err(|_| Fault::FieldOutOfRange)?;
        let part = |digits: &str| if digits.is_empty() { Ok(0) } else { integer(digits) };
        let (hours, minutes, seconds) = match rest.split_once(':') {
            Some((minutes, seconds)) => (first, part(minutes)?, part(seconds)?),
            None if pair_has_seconds || fraction.is_some() => (0, first, part(rest)?),
            None => (first, part(rest)?, 0),
        };
        Self { hours, minutes, seconds, fraction: fraction.unwrap_or(0.0) }.checked()
    }

    /// `hhmm` or `hhmmss`, with any fraction of a second.
    pub(crate) fn parse_packed<'a>(text: &str) -> Reading<'a, Self> {
        let (digits, fraction) = split_fraction(text)?;
        let seconds = match digits.len() {
            4 => 0,
            6 => integer(&digits[4..])?,
            _ => return Err(Fault::Syntax),
        };
        let (hours, minutes) = (integer(&digits[..2])?, integer(&digits[2..4])?);
        Self { hours, minutes, seconds, fraction: fraction.unwrap_or(0.0) }.checked()
    }

    /// Second 60 is a leap second, and runs over into the next minute.
    fn checked<'a>(self) -> Reading<'a, Self> {
        if self.minutes < 60 && self.seconds <= 60 { Ok(self) } else { Err(Fault::FieldOutOfRange) }
    }

    pub fn micros(self) -> i128 {
        let seconds = i128::from(self.hours) * 3600 + i128::from(self.minutes * 60 + self.seconds);
        seconds * i128::from(SECOND) + (self.fraction * 1e6).round_ties_even() as i128
    }
}

/// Seconds east of Greenwich, from what follows the sign of `+5`, `-05:30` or `+0530`.
pub(super) fn utc_offset<'a>(is_negative: bool, text: &str) -> Reading<'a, i64> {
    const HOURS_MAX: i64 = 15;
    let (numbers, excess) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit() && it != ':').unwrap_or(text.len()));
    let mut parts = numbers.split(':').map(|part| if part.is_empty() { 0 } else { part.parse().unwrap_or(i64::MAX) });
    let (hours, minutes) = match (parts.next().unwrap_or(0), parts.next()) {
        (packed, None) if text.len() > 2 && excess.is_empty() => (packed / 100, packed % 100),
        (hours, minutes) => (hours, minutes.unwrap_or(0)),
    };
    let seconds = parts.next().unwrap_or(0);
    if hours > HOURS_MAX || minutes >= 60 || seconds >= 60 {
        return Err(Fault::OffsetOutOfRange);
    }
    if numbers.is_empty() || !excess.is_empty() || parts.next().is_some() {
        return Err(Fault::Syntax);
    }
    let total = hours * 3600 + minutes * 60 + seconds;
    Ok(if is_negative { -total } else { total })
}
