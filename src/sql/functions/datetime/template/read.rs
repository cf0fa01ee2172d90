//! `to_date` and `to_timestamp`: walks a text and its template together.
//!
//! Unless the template has `FX`, spaces around a field are spare, and a separator in the template matches any
//! separator in the text, or none. Either the text or the template may end first.

use super::fields::{Fields, Slot, field_overflow};
use super::{Field, Item, is_separator, items, roman};
use crate::functions::call::Call;
use henge_base::{Error, Result, err};
use henge_value::datetime::{DAY_NAMES, MONTH_NAMES, checked_date, round_micros, timestamp_at};
use henge_value::{DataType, Utc, Value, Zone};

pub fn to_date(call: &Call) -> Result<Value> {
    let (days, _) = read(call)?.local(call.text(0)?)?;
    checked_date(days).map(Value::Date)
}

pub fn to_timestamp(call: &Call) -> Result<Value> {
    let fields = read(call)?;
    let (days, time) = fields.local(call.text(0)?)?;
    let zone = fields.offset_seconds().map_or_else(|| call.context.zone.clone(), Zone::fixed);
    let instant = zone.to_instant(timestamp_at(days, time)?)?;
    Ok(Value::TimestampTz(round_micros(instant, fields.fraction_digits.unwrap_or(6))))
}

/// Reads a text by SQL's stricter rules, in which it must match the whole template, character for character. Returns
/// as much of `date time+offset` as the template has, in ISO 8601's form.
pub fn read_strictly(text: &str, template: &str) -> Result<String> {
    let mut reader = Reader { text, rest: text, fields: Fields::default(), is_exact: true, surplus: 0 };
    let (items, mut has_date, mut has_time) = (items(template)?, false, false);
    for (index, item) in items.iter().enumerate() {
        match *item {
            _ if reader.rest.is_empty() => {
                return Err(err!(INVALID_DATETIME_FORMAT, "input string is too short for datetime format"));
            }
            Item::Field(Field { pattern: "FX", .. }) => {}
            Item::Field(field) => {
                let clock = ["HH", "MI", "SS", "MS", "US", "FF", "AM", "PM", "A.M", "P.M", "TZ"];
                let is_of_clock = clock.iter().any(|start| field.pattern.starts_with(start));
                (has_date, has_time) = (has_date || !is_of_clock, has_time || is_of_clock);
                reader.field(field, items.get(index + 1))?;
            }
            Item::Separator(expected) | Item::Literal(expected) => {
                let unmatched = || err!(INVALID_DATETIME_FORMAT, "unmatched format character \"{expected}\"");
                reader.rest = reader.rest.strip_prefix(expected).ok_or_else(unmatched)?;
            }
        }
    }
    if !reader.rest.trim_ascii().is_empty() {
        return Err(err!(INVALID_DATETIME_FORMAT, "trailing characters remain in input string after datetime format"));
    }

    let (days, time) = reader.fields.local(text)?;
    let date = if has_date { Value::Date(checked_date(days)?).to_text(DataType::DATE, &Utc) } else { String::new() };
    let time = round_micros(time, reader.fields.fraction_digits.unwrap_or(6));
    let time = if has_time { Value::Time(time).to_text(DataType::TIME, &Utc) } else { String::new() };
    let offset = reader.fields.offset_seconds().map(|seconds| {
        format!("{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, seconds.abs() / 3600, seconds.abs() / 60 % 60)
    });
    Ok(format!("{date} {time}{}", offset.unwrap_or_default()))
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    fields: Fields,
    /// `FX`: each character of the template stands for one of the text.
    is_exact: bool,
    /// How many more characters of the text than of the template have been passed since the last field.
    surplus: isize,
}

fn read(call: &Call) -> Result<Fields> {
    let (text, items) = (call.text(0)?, items(call.text(1)?)?);
    let mut reader = Reader { text, rest: text, fields: Fields::default(), is_exact: false, surplus: 0 };
    for (index, item) in items.iter().enumerate() {
        if reader.rest.is_empty() {
            break;
        }
        match *item {
            Item::Field(Field { pattern: "FX", .. }) => reader.is_exact = true,
            Item::Field(field) => {
                reader.skip_spare_spaces();
                reader.field(field, items.get(index + 1))?;
                reader.surplus = 0;
                reader.skip_spare_spaces();
            }
            Item::Separator(_) | Item::Literal(_) => {
                if index == 0 {
                    reader.skip_spare_spaces();
                }
                reader.pass(*item);
            }
        }
    }
    Ok(reader.fields)
}

fn is_numeric(item: &Item) -> bool {
    match item {
        Item::Field(Field { pattern, .. }) => {
            let words = ["MONTH", "MON", "RM", "DAY", "DY", "AM", "PM", "BC", "AD", "TZH", "TZ", "OF", "FX"];
            !pattern.ends_with('.') && !words.contains(pattern)
        }
        Item::Separator(character) | Item::Literal(character) => character.is_ascii_digit(),
    }
}

fn invalid_value(text: &str, field: Field) -> Error {
    err!(INVALID_DATETIME_FORMAT, "invalid value \"{text}\" for \"{}\"", field.spelling)
}

impl Reader<'_> {
    fn skip_character(&mut self) {
        self.rest = self.rest.strip_prefix(|_| true).unwrap_or_default();
    }

    fn skip_spare_spaces(&mut self) {
        if !self.is_exact {
            let trimmed = self.rest.trim_ascii_start();
            self.surplus += (self.rest.len() - trimmed.len()) as isize;
            self.rest = trimmed;
        }
    }

    /// Passes what stands in the text for a character of the template.
    fn pass(&mut self, item: Item) {
        let is_present = match item {
            _ if self.is_exact => true,
            Item::Separator(_) => self.rest.starts_with(is_separator),
            _ => self.surplus <= 0,
        };
        if is_present {
            self.skip_character();
        } else {
            self.surplus -= 1;
        }
    }

    fn field(&mut self, field: Field, next: Option<&Item>) -> Result<()> {
        self.fields.note_calendar(field.pattern)?;
        self.fields.has_twelve_hours |= matches!(field.pattern, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let (slot, value) = match field.pattern {
            "TZ" | "OF" => {
                return Err(Error::unsupported(format_args!("reading the template pattern {}", field.pattern)));
            }
            "AM" | "PM" => (Slot::Afternoon, self.word(field, &["AM", "PM"])?),
            "A.M." | "P.M." => (Slot::Afternoon, self.word(field, &["A.M.", "P.M."])?),
            "AD" | "BC" => (Slot::BeforeChrist, self.word(field, &["AD", "BC"])?),
            "A.D." | "B.C." => (Slot::BeforeChrist, self.word(field, &["A.D.", "B.C."])?),
            "MONTH" => (Slot::Month, self.word(field, &MONTH_NAMES)? + 1),
            "MON" => (Slot::Month, self.word(field, &MONTH_NAMES.map(|name| &name[..3]))? + 1),
            "DAY" => (Slot::Weekday, self.word(field, &DAY_NAMES)? + 1),
            "DY" => (Slot::Weekday, self.word(field, &DAY_NAMES.map(|name| &name[..3]))? + 1),
            // From December down, each numeral comes before those that it begins with.
            "RM" => (Slot::Month, 12 - self.word(field, &Vec::from_iter((1..=12).rev().map(roman)))?),
            _ => return self.numeric_field(field, next),
        };
        self.fields.set(slot, value, field)
    }

    /// The position of the word that comes next.
    fn word(&mut self, field: Field, words: &[impl AsRef<str>]) -> Result<i64> {
        for (index, word) in words.iter().map(AsRef::as_ref).enumerate() {
            if self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)) {
                self.rest = &self.rest[word.len()..];
                return Ok(index as i64);
            }
        }
        Err(invalid_value(self.rest.split(' ').next().unwrap_or_default(), field))
    }

    fn numeric_field(&mut self, field: Field, next: Option<&Item>) -> Result<()> {
        let pattern = field.pattern;
        let (slot, width) = match pattern {
            "HH" | "HH12" | "HH24" => (Some(Slot::Hour), 2),
            "MI" => (Some(Slot::Minute), 2),
            "SS" => (Some(Slot::Second), 2),
            "SSSS" | "SSSSS" => (Some(Slot::SecondOfDay), pattern.len()),
            "MS" => (Some(Slot::Millisecond), 3),
            "US" => (Some(Slot::Microsecond), 6),
            "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => {
                (Some(Slot::Microsecond), usize::from(pattern.as_bytes()[2] - b'0'))
            }
            "TZH" => (Some(Slot::OffsetHour), 2),
            "TZM" => (Some(Slot::OffsetMinute), 2),
            "CC" => (Some(Slot::Century), 2),
            "MM" => (Some(Slot::Month), 2),
            "WW" | "IW" => (Some(Slot::Week), 2),
            "W" => (Some(Slot::WeekOfMonth), 1),
            "DDD" | "IDDD" => (Some(Slot::DayOfYear), 3),
            "DD" => (Some(Slot::Day), 2),
            "D" | "ID" => (Some(Slot::Weekday), 1),
            "J" => (Some(Slot::JulianDay), 1),
            // A quarter does not say which of its days is meant.
            "Q" => (None, 1),
            _ => (Some(Slot::Year), pattern.len()),
        };
        match pattern {
            "TZH" => self.fields.offset_sign = Some(self.offset_sign()),
            "TZM" => self.fields.offset_sign = self.fields.offset_sign.or(Some(1)),
            _ if pattern.starts_with("FF") => self.fields.fraction_digits = Some(width as u32),
            _ if slot == Some(Slot::Year) => self.fields.year_digits = width,
            _ => {}
        }

        // A number that runs straight into another has a fixed width.
        let is_packed = next.is_some_and(is_numeric) && !field.is_compact && field.ordinal.is_empty();
        let (number, length) = match pattern {
            "Y,YYY" => self.year_with_comma(field)?,
            _ => self.number(field, is_packed.then_some(width))?,
        };
        let value = match pattern {
            "MS" => number * 10_i64.pow(3_u32.saturating_sub(length)),
            _ if slot == Some(Slot::Microsecond) => number * 10_i64.pow(6_u32.saturating_sub(length)),
            // ISO's weekdays count from Monday, and the slot's from Sunday.
            "ID" if (1..=7).contains(&number) => number % 7 + 1,
            "ID" => return Err(field_overflow(self.text)),
            _ => number,
        };
        (0..field.ordinal.len()).for_each(|_| self.skip_character());
        slot.map_or(Ok(()), |slot| self.fields.set(slot, value, field))?;
        if slot == Some(Slot::Year) && width < 4 && length < 4 {
            self.fields.complete_short_year();
        }
        Ok(())
    }

    /// A minus sign that a separator of the template has already passed counts only if the text had a
    /// separator to spare.
    fn offset_sign(&mut self) -> i64 {
        let is_negative = if self.rest.starts_with(['+', '-', ' ']) {
            let is_negative = self.rest.starts_with('-');
            self.skip_character();
            is_negative
        } else {
            self.surplus > 0 && self.text[..self.text.len() - self.rest.len()].ends_with('-')
        };
        if is_negative { -1 } else { 1 }
    }

    /// A number with any sign, and how many characters it took.
    fn number(&mut self, field: Field, width: Option<usize>) -> Result<(i64, u32)> {
        let start = self.rest.trim_ascii_start();
        let sign_length = usize::from(start.starts_with(['+', '-']));
        let available = sign_length + start[sign_length..].bytes().take_while(u8::is_ascii_digit).count();
        let length = width.unwrap_or(available);
        if length > available || length <= sign_length {
            return Err(invalid_value(&start.chars().take(length.max(field.pattern.len())).collect::<String>(), field));
        }
        let number: i32 = start[..length].parse().map_err(|_| field_overflow(self.text))?;
        let taken = self.rest.len() - start.len() + length;
        self.rest = &start[length..];
        Ok((number.into(), taken as u32))
    }

    fn year_with_comma(&mut self, field: Field) -> Result<(i64, u32)> {
        let (thousands, length) = self.number(field, None)?;
        self.rest = self.rest.strip_prefix(',').ok_or_else(|| invalid_value(self.rest, field))?;
        Ok((thousands * 1000 + self.number(field, Some(3))?.0, length + 4))
    }
}
