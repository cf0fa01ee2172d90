//! The text and binary forms of records, anonymous or of a composite type.

use crate::binary::{cut_short, read_with_length, write_with_length};
use crate::{DataType, Record, TextContext, Value};
use bytes::{Buf, BufMut};
use henge_base::{Error, Result, err};
use std::sync::Arc;

fn fields_of(data_type: DataType, context: &dyn TextContext) -> Result<Arc<[(String, DataType)]>> {
    let id = data_type.base.user_type().ok_or_else(|| Error::unsupported("input of anonymous composite types"))?;
    context.types().and_then(|types| types.fields(id)).ok_or_else(|| err!(UNDEFINED_OBJECT, "type {id} does not exist"))
}

/// A field of a record or a bound of a range, in quotes if it is empty or holds a blank or any of `delimiters`.
pub(super) fn quote_part(text: String, delimiters: &str) -> String {
    let is_special = |each: char| each.is_ascii_whitespace() || "\"\\\x0b".contains(each) || delimiters.contains(each);
    if text.is_empty() || text.contains(is_special) {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""))
    } else {
        text
    }
}

/// Reads such a part and the one of `ends` that follows it. A part with no characters at all is absent.
pub(super) fn take_part(rest: &mut &str, ends: &str) -> Option<(Option<String>, char)> {
    let (mut characters, mut is_quoted, mut text) = (rest.chars(), false, None::<String>);
    loop {
        let character = characters.next()?;
        if !is_quoted && ends.contains(character) {
            *rest = characters.as_str();
            return Some((text, character));
        }
        let text = text.get_or_insert_default();
        match character {
            '\\' => text.push(characters.next()?),
            '"' if is_quoted && characters.as_str().starts_with('"') => text.push(characters.next()?),
            '"' => is_quoted = !is_quoted,
            other => text.push(other),
        }
    }
}

pub(crate) fn parse(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    let fields = fields_of(data_type, context)?;
    let malformed = |why| err!(INVALID_TEXT_REPRESENTATION, "malformed record literal: \"{text}\"").with_detail(why);
    let mut rest = text.trim_ascii_start().strip_prefix('(').ok_or_else(|| malformed("Missing left parenthesis."))?;
    if fields.is_empty() {
        rest = rest.strip_prefix(')').ok_or_else(|| malformed("Too many columns."))?;
    }

    let mut values = Vec::new();
    for (_, field_type) in fields.iter() {
        let (part, end) = take_part(&mut rest, ",)").ok_or_else(|| malformed("Unexpected end of input."))?;
        values.push(part.map_or(Ok(Value::Null), |part| Value::parse_text(&part, *field_type, context))?);
        match (end, values.len() == fields.len()) {
            (')', false) => return Err(malformed("Too few columns.")),
            (',', true) => return Err(malformed("Too many columns.")),
            _ => {}
        }
    }
    if !rest.trim_ascii().is_empty() {
        return Err(malformed("Junk after right parenthesis."));
    }
    Ok(Value::record(fields, values))
}

pub(crate) fn to_text(record: &Record, context: &dyn TextContext) -> String {
    let part = |(value, (_, data_type)): (&Value, &(String, DataType))| match value {
        Value::Null => String::new(),
        _ => quote_part(value.to_text(*data_type, context), "(),"),
    };
    format!("({})", Vec::from_iter(record.values.iter().zip(&*record.fields).map(part)).join(","))
}

pub(crate) fn read_binary(input: &mut &[u8], data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    let (fields, count) = (fields_of(data_type, context)?, input.try_get_u32().map_err(cut_short)?);
    if count as usize != fields.len() {
        return Err(err!(DATATYPE_MISMATCH, "wrong number of columns: {count}, expected {}", fields.len()));
    }
    let mut values = Vec::new();
    for (name, field_type) in fields.iter() {
        let oid = input.try_get_u32().map_err(cut_short)?;
        if !field_type.accepts_binary_of(oid) {
            return Err(err!(DATATYPE_MISMATCH, "binary data has type {oid} instead of {field_type} in \"{name}\""));
        }
        values.push(read_with_length(input, *field_type, context)?);
    }
    Ok(Value::record(fields, values))
}

pub(crate) fn write_binary(record: &Record, context: &dyn TextContext, out: &mut Vec<u8>) {
    out.put_u32(record.values.len() as u32);
    for (value, (_, field_type)) in record.values.iter().zip(&*record.fields) {
        out.put_u32(field_type.oid());
        write_with_length(value, *field_type, context, out);
    }
}
