//! The dates and times that `.datetime()` makes of strings.

use crate::functions::{Coercion, SessionContext, resolve_cast};
use henge_base::{Result, err};
use henge_value::{Base, DataType, Utc, Value};
use std::cmp::Ordering;

#[derive(Clone)]
pub struct Time {
    value: Value,
    pub data_type: DataType,
    /// As JSON spells it, with the offset that it was given.
    pub text: String,
}

/// Whether the text is so many runs of digits, with that separator between them.
fn is_numbers(text: &str, separator: char, counts: std::ops::RangeInclusive<usize>) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    counts.contains(&text.split(separator).count()) && text.split(separator).all(is_number)
}

impl Time {
    /// Only ISO 8601's forms are read.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (first, rest) = text.split_once([' ', 'T']).unwrap_or((text, ""));
        let (date, rest) = if is_numbers(first, '-', 3..=3) { (first, rest) } else { ("", text) };
        let (clock, offset) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
        let (seconds, fraction) = clock.trim().split_once('.').unwrap_or((clock.trim(), "0"));
        let has_clock = is_numbers(seconds, ':', 3..=3) && is_numbers(fraction, '.', 1..=1);
        let has_offset = offset.get(1..).is_some_and(|digits| is_numbers(digits, ':', 1..=2));

        let (data_type, local_type) = match (!date.is_empty(), has_clock, has_offset) {
            (true, false, _) if rest.is_empty() => (DataType::DATE, DataType::DATE),
            (true, true, true) => (DataType::TIMESTAMPTZ, DataType::TIMESTAMP),
            (false, true, true) => (DataType::TIMETZ, DataType::TIME),
            (true, true, false) if offset.is_empty() => (DataType::TIMESTAMP, DataType::TIMESTAMP),
            (false, true, false) if offset.is_empty() => (DataType::TIME, DataType::TIME),
            _ => return None,
        };
        let read = |data_type| Value::parse_text(text, data_type, &Utc).ok();
        let mut spelled = read(local_type)?.to_text(local_type, &Utc).replace(' ', "T");
        if has_offset {
            let (hours, minutes) = offset[1..].split_once(':').unwrap_or((&offset[1..], "0"));
            spelled += &format!("{}{hours:0>2}:{minutes:0>2}", &offset[..1]);
        }
        Some(Self { value: read(data_type)?, data_type, text: spelled })
    }

    /// `None` if only one of the two has a date.
    pub fn compare(&self, other: &Self, uses_zone: bool, context: &SessionContext) -> Result<Option<Ordering>> {
        let has_date = |time: &Self| !matches!(time.data_type.base, Base::Time | Base::TimeTz);
        let has_zone = |time: &Self| matches!(time.data_type.base, Base::TimeTz | Base::TimestampTz);
        if has_date(self) != has_date(other) {
            return Ok(None);
        }
        if has_zone(self) != has_zone(other) && !uses_zone {
            return Err(err!(
                FEATURE_NOT_SUPPORTED,
                "cannot compare {} with {} without a time zone",
                self.data_type,
                other.data_type
            )
            .with_hint("Use the function whose name ends in _tz."));
        }

        let common = match (has_date(self), has_zone(self) || has_zone(other)) {
            (true, true) => DataType::TIMESTAMPTZ,
            (true, false) => DataType::TIMESTAMP,
            (false, true) => DataType::TIMETZ,
            (false, false) => DataType::TIME,
        };
        let cast =
            |time: &Self| resolve_cast(time.data_type, common, Coercion::Explicit)?.apply(time.value.clone(), context);
        Ok(Some(cast(self)?.cmp(&cast(other)?)))
    }
}
