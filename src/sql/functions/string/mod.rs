//! String operators and functions. Positions count characters from 1.

mod bytes;
mod format;
mod like;
mod number_format;
mod regex;
mod unicode;

use super::call::{Call, check_length, column_of};
use super::cast::convert;
use super::registry::Registry;
use henge_base::{Result, err};
use henge_value::{DataType, Value};
use std::ops::Range;

pub(super) fn register(registry: &mut Registry) {
    bytes::register(registry);
    format::register(registry);
    like::register(registry);
    number_format::register(registry);
    regex::register(registry);
    unicode::register(registry);
    register_measures(registry);
    register_parts(registry);
    register_changes(registry);
}

fn character_count(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Splits after that many characters.
fn split_after(text: &str, count: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count.max(0) as usize).map_or(text.len(), |(offset, _)| offset))
}

/// The offsets, from 0, that SQL's `FROM start FOR length` covers.
pub(super) fn substring_range(start: i64, length: Option<i64>) -> Result<Range<i64>> {
    match length {
        Some(..0) => Err(err!(SUBSTRING_ERROR, "negative substring length not allowed")),
        _ => Ok((start - 1).max(0)..length.map_or(i64::MAX, |length| (start - 1 + length).max(0))),
    }
}

/// The offsets that `overlay` replaces.
pub(super) fn overlay_range(call: &Call, inserted_length: i64) -> Result<Range<i64>> {
    let start = substring_range(1, Some(call.int(2)? - 1))?.end;
    Ok(start..(start + call.optional_int(3).unwrap_or(inserted_length)).max(0))
}

fn register_measures(registry: &mut Registry) {
    registry.scalar("length char_length character_length textlen(text) int4", |call| {
        Ok(character_count(call.text(0)?).into())
    });
    registry.scalars(&["octet_length(text) int4", "octet_length(bpchar) int4"], |call| {
        Ok((call.printed(0).len() as i64).into())
    });
    registry.scalar("bit_length(text) int4", |call| Ok((call.text(0)?.len() as i64 * 8).into()));
    registry.scalar("position strpos(text, text) int4", |call| {
        let text = call.text(0)?;
        Ok(text.find(call.text(1)?).map_or(0, |offset| character_count(&text[..offset]) + 1).into())
    });
    registry.scalar("starts_with ^@(text, text) bool", |call| Ok(call.text(0)?.starts_with(call.text(1)?).into()));
    // These compare bytes, whatever the collation.
    registry.scalars(&["~<~ ~<=~ ~>~ ~>=~(text, text) bool", "~<~ ~<=~ ~>~ ~>=~(bpchar, bpchar) bool"], |call| {
        let comparison = crate::tree::Comparison::from_symbol(call.name.trim_matches('~'));
        Ok(comparison.map(|comparison| comparison.holds(call.value(0).cmp(call.value(1)))).into())
    });
    registry.scalar("ascii(text) int4", |call| Ok(call.text(0)?.chars().next().map_or(0, u32::from).into()));
    registry.scalar("chr(int4) text", |call| match char::from_u32(call.int(0)? as u32) {
        Some(character @ '\u{1}'..) => Ok(character.to_string().into()),
        _ => Err(err!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {}", call.int(0)?)),
    });
    registry.scalar("to_hex(int4) text", |call| Ok(format!("{:x}", call.int(0)? as u32).into()));
    registry.scalar("to_hex(int8) text", |call| Ok(format!("{:x}", call.int(0)?).into()));
}

fn register_parts(registry: &mut Registry) {
    registry.scalar("substr substring(text, int4, int4?) text", |call| {
        let range = substring_range(call.int(1)?, call.optional_int(2))?;
        Ok(split_after(split_after(call.text(0)?, range.start).1, range.end - range.start).0.into())
    });
    registry.scalar("left(text, int4) text", |call| {
        let (text, count) = (call.text(0)?, call.int(1)?);
        Ok(split_after(text, if count < 0 { character_count(text) + count } else { count }).0.into())
    });
    registry.scalar("right(text, int4) text", |call| {
        let (text, count) = (call.text(0)?, call.int(1)?);
        Ok(split_after(text, if count < 0 { -count } else { character_count(text) - count }).1.into())
    });
    registry.scalar("btrim trim ltrim rtrim(text, text?) text", |call| {
        let (text, unwanted) = (call.text(0)?, call.optional_text(1).unwrap_or(" "));
        let text = if call.name == "rtrim" { text } else { text.trim_start_matches(|each| unwanted.contains(each)) };
        Ok(if call.name == "ltrim" { text } else { text.trim_end_matches(|each| unwanted.contains(each)) }.into())
    });
    registry.scalar("split_part(text, text, int4) text", |call| {
        let (text, separator) = (call.text(0)?, call.text(1)?);
        let part = match call.int(2)? {
            0 => return Err(err!(INVALID_PARAMETER_VALUE, "field position must not be zero")),
            number if separator.is_empty() => (number.abs() == 1).then_some(text),
            number @ 1.. => text.split(separator).nth(number as usize - 1),
            number => text.rsplit(separator).nth(-number as usize - 1),
        };
        Ok(part.unwrap_or_default().into())
    });
    registry
        .scalar("string_to_array(text, text, text?) text[]", |call| Ok(split(call)?.map(Value::array).into()))
        .takes_nulls();
    registry
        .set("string_to_table(text, text, text?) text", |call| column_of(split(call)?.unwrap_or_default()))
        .takes_nulls();
}

fn split(call: &Call) -> Result<Option<Vec<Value>>> {
    let Some(text) = call.optional_text(0) else { return Ok(None) };
    let part = |part: &str| Value::from(Some(part).filter(|part| Some(*part) != call.optional_text(2)));
    let parts: Box<dyn Iterator<Item = &str>> = match call.optional_text(1) {
        _ if text.is_empty() => return Ok(Some(Vec::new())),
        None => Box::new(text.split_inclusive(|_| true)),
        Some("") => Box::new(std::iter::once(text)),
        Some(separator) => Box::new(text.split(separator)),
    };
    list_of(parts.map(part)).map(Some)
}

/// Collects no more values than an array can hold.
fn list_of(values: impl Iterator<Item = Value>) -> Result<Vec<Value>> {
    values.enumerate().map(|(index, value)| henge_value::Array::check_size(index).map(|()| value)).collect()
}

/// Maps each character to one other, as PostgreSQL does: `ß` stays as it is.
fn change_case(character: char, to_upper: bool) -> char {
    match (to_upper, character.to_uppercase()) {
        (true, mut upper) if upper.len() == 1 => upper.next(),
        (true, _) => None,
        (false, _) => character.to_lowercase().next(),
    }
    .unwrap_or(character)
}

fn with_case(text: &str, to_upper: bool) -> String {
    match (text.is_ascii(), to_upper) {
        (true, true) => text.to_ascii_uppercase(),
        (true, false) => text.to_ascii_lowercase(),
        _ => text.chars().map(|character| change_case(character, to_upper)).collect(),
    }
}

fn register_changes(registry: &mut Registry) {
    registry.scalar("||(text, text) text", |call| Ok([call.text(0)?, call.text(1)?].concat().into()));
    registry.scalars(&["||(scalar, text) text", "||(text, scalar) text"], |call| {
        let text = |index: usize| convert(call.value(index).clone(), call.types[index], DataType::TEXT, call.context);
        Ok([text(0)?.as_str()?, text(1)?.as_str()?].concat().into())
    });
    registry.scalar("lower upper(text) text", |call| Ok(with_case(call.text(0)?, call.name == "upper").into()));
    registry.scalar("initcap(text) text", |call| {
        let text = call.text(0)?;
        let pairs = text.chars().zip(std::iter::once(' ').chain(text.chars()));
        Ok(pairs
            .map(|(character, before)| change_case(character, !before.is_alphanumeric()))
            .collect::<String>()
            .into())
    });
    registry.scalar("reverse(text) text", |call| Ok(call.text(0)?.chars().rev().collect::<String>().into()));
    registry.scalar("repeat(text, int4) text", |call| {
        let (text, count) = (call.text(0)?, call.int(1)?.max(0) as usize);
        check_length(text.len().saturating_mul(count))?;
        Ok(text.repeat(count).into())
    });
    registry.scalar("lpad rpad(text, int4, text?) text", |call| {
        let (text, fill) = (split_after(call.text(0)?, call.int(1)?).0, call.optional_text(2).unwrap_or(" "));
        let missing = (call.int(1)? - character_count(text)).max(0) as usize;
        check_length(missing)?;
        let padding: String = fill.chars().cycle().take(missing).collect();
        Ok(if call.name == "lpad" { padding + text } else { text.to_owned() + &padding }.into())
    });
    registry.scalar("replace(text, text, text) text", |call| {
        let (text, old, new) = (call.text(0)?, call.text(1)?, call.text(2)?);
        if old.is_empty() {
            return Ok(text.into());
        }
        check_length(text.matches(old).count().saturating_mul(new.len()))?;
        Ok(text.replace(old, new).into())
    });
    registry.scalar("translate(text, text, text) text", |call| {
        let mut replacements = rustc_hash::FxHashMap::default();
        for (old, new) in call.text(1)?.chars().zip(call.text(2)?.chars().map(Some).chain(std::iter::repeat(None))) {
            replacements.entry(old).or_insert(new);
        }
        let translate = |character| replacements.get(&character).copied().unwrap_or(Some(character));
        Ok(call.text(0)?.chars().filter_map(translate).collect::<String>().into())
    });
    registry.scalar("overlay(text, text, int4, int4?) text", |call| {
        let (text, inserted) = (call.text(0)?, call.text(1)?);
        let range = overlay_range(call, character_count(inserted))?;
        Ok([split_after(text, range.start).0, inserted, split_after(text, range.end).1].concat().into())
    });
}
