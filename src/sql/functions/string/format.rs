//! Building strings from values of any type, and quoting them for SQL.

use crate::functions::call::{Call, check_length};
use crate::functions::cast::convert;
use crate::functions::registry::Registry;
use henge_base::{Result, err};
use henge_catalog::quote_identifier;
use henge_value::{DataType, Value};

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("concat(any...) text", |call| join(call, 0, "")).takes_nulls();
    registry
        .scalar("concat_ws(text, any...) text", |call| {
            call.optional_text(0).map_or(Ok(Value::Null), |it| join(call, 1, it))
        })
        .takes_nulls();
    registry.scalar("format(text, any?...) text", format).takes_nulls();
    registry.scalar("quote_ident(text) text", |call| Ok(Value::text(quote_identifier(call.text(0)?))));
    registry.scalar("quote_literal(any) text", quote_cast);
    registry.scalar("quote_nullable(any) text", quote_cast).takes_nulls();
}

fn join(call: &Call, first: usize, separator: &str) -> Result<Value> {
    let mut joined = String::new();
    for (count, index) in (first..call.arguments.len()).filter(|index| !call.value(*index).is_null()).enumerate() {
        joined.extend([if count == 0 { "" } else { separator }, &call.printed(index)]);
        check_length(joined.len())?;
    }
    Ok(joined.into())
}

/// Unlike `%L`, these quote what a cast to text gives, which for a Boolean or an address is not its text form.
fn quote_cast(call: &Call) -> Result<Value> {
    let text = match call.value(0) {
        Value::Bool(_) | Value::Boxed(_) => {
            convert(call.value(0).clone(), call.types[0], DataType::TEXT, call.context)?
        }
        _ => return Ok(literal(call, 0).into()),
    };
    Ok(literal(&Call { arguments: &[text], types: &[DataType::TEXT], ..*call }, 0).into())
}

fn literal(call: &Call, index: usize) -> String {
    match henge_value::quote_literal(&call.printed(index)) {
        _ if call.value(index).is_null() => "NULL".to_owned(),
        quoted if quoted.contains('\\') => format!("E{}", quoted.replace('\\', "\\\\")),
        quoted => quoted,
    }
}

fn take_number(rest: &mut &str) -> Option<usize> {
    let (digits, after) = rest.split_at(rest.find(|each: char| !each.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = after;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn skip(rest: &mut &str, character: char) -> bool {
    rest.strip_prefix(character).map(|after| *rest = after).is_some()
}

/// Takes the argument that `n$` names, or else the one after the last.
fn argument_index(call: &Call, named: Option<usize>, last: &mut usize) -> Result<usize> {
    *last = named.unwrap_or(*last + 1);
    if !(1..call.arguments.len()).contains(last) {
        return Err(err!(INVALID_PARAMETER_VALUE, "too few arguments for format()"));
    }
    Ok(*last)
}

fn take_position(rest: &mut &str) -> Option<usize> {
    let mut ahead = *rest;
    let position = take_number(&mut ahead).filter(|_| skip(&mut ahead, '$'))?;
    *rest = ahead;
    Some(position)
}

/// Each specifier is `%[n$][-][width or *]` and then `s`, `I` or `L`.
fn format(call: &Call) -> Result<Value> {
    let Some(mut rest) = call.optional_text(0) else { return Ok(Value::Null) };
    let (mut out, mut last) = (String::new(), 0);
    while let Some((plain, after)) = rest.split_once('%') {
        out += plain;
        rest = after;
        if skip(&mut rest, '%') {
            out.push('%');
            continue;
        }
        let (position, mut pads_right) = (take_position(&mut rest), skip(&mut rest, '-'));
        let mut width = take_number(&mut rest).unwrap_or(0);
        if skip(&mut rest, '*') {
            let given = call.optional_int(argument_index(call, take_position(&mut rest), &mut last)?).unwrap_or(0);
            (width, pads_right) = (given.unsigned_abs() as usize, pads_right || given < 0);
        }
        let kind = ['s', 'I', 'L'].into_iter().find(|kind| skip(&mut rest, *kind));
        let kind = kind.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier"))?;
        let index = argument_index(call, position, &mut last)?;
        let text = match kind {
            'I' if call.value(index).is_null() => {
                return Err(err!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier"));
            }
            'I' => quote_identifier(&call.printed(index)).into_owned(),
            'L' => literal(call, index),
            _ => call.printed(index).into_owned(),
        };
        check_length(width.saturating_add(out.len() + text.len()))?;
        let padding = " ".repeat(width.saturating_sub(text.chars().count()));
        out.extend(if pads_right { [text, padding] } else { [padding, text] });
    }
    Ok((out + rest).into())
}
