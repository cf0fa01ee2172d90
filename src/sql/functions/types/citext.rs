//! The functions that ignore case when they are given a `citext`. Any other takes it as `text`.

use crate::functions::call::{Call, Rows, check_length};
use crate::functions::registry::Registry;
use crate::functions::{Coercion, resolve_function, resolve_set_function};
use henge_base::Result;
use henge_value::types::Citext;
use henge_value::{Base, DataType, Value};
use std::ops::Range;

pub fn register(registry: &mut Registry) {
    for to in [Base::Text, Base::Varchar] {
        registry.cast(Base::Citext, to, Coercion::Implicit, |value, _, _| Ok(text_of(value)?.into()));
    }
    registry.scalar("strpos(citext, citext) int4", |call| {
        let (text, wanted) = (folded(text(call, 0)?), folded(text(call, 1)?));
        Ok(text.find(&wanted).map_or(0, |offset| text[..offset].chars().count() as i64 + 1).into())
    });
    registry.scalar("replace(citext, citext, citext) text", |call| {
        let (parts, new) = (split(text(call, 0)?, text(call, 1)?), text(call, 2)?);
        check_length(parts.len().saturating_mul(new.len()))?;
        Ok(parts.join(new).into())
    });
    registry.scalar("split_part(citext, citext, int4) text", |call| {
        let (parts, index) = (split(text(call, 0)?, text(call, 1)?), usize::try_from(call.int(2)? - 1));
        Ok(index.ok().and_then(|index| parts.get(index).copied()).into())
    });
    registry.scalar("translate(citext, citext, text) text", |call| {
        let (old, new) = (text(call, 1)?, call.value(2));
        let translate = resolve_function("translate", &[DataType::TEXT; 3])?;
        let once = translate.call(&[text(call, 0)?.into(), folded(old).into(), new.clone()], call.context)?;
        translate.call(&[once, old.to_uppercase().into(), new.clone()], call.context)
    });

    registry.scalar("regexp_match regexp_split_to_array(citext, citext, text?) text[]", |call| as_text(call, 2));
    registry.scalar("regexp_replace(citext, citext, text, text?) text", |call| as_text(call, 3));
    registry.set("regexp_matches(citext, citext, text?) text[]", set_as_text);
    registry.set("regexp_split_to_table(citext, citext, text?) text", set_as_text);
}

/// The operator on `text` that a pattern operator stands for after a `citext`.
pub fn ignoring_case(symbol: &str) -> &str {
    match symbol {
        "~~" => "~~*",
        "!~~" => "!~~*",
        "~" => "~*",
        "!~" => "!~*",
        other => other,
    }
}

fn text_of(value: &Value) -> Result<&str> {
    Ok(&value.as_datum::<Citext>()?.0)
}

fn text<'a>(call: &Call<'a>, index: usize) -> Result<&'a str> {
    text_of(call.value(index))
}

fn folded(text: &str) -> String {
    text.chars().map(Citext::fold).collect()
}

/// The parts of a text between the places that match the separator.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    if separator.is_empty() {
        return vec![text];
    }
    // Folding keeps the number of characters, though not of bytes.
    let mut rest = text;
    let mut take = |count: usize| -> Range<usize> {
        let start = text.len() - rest.len();
        rest = &rest[rest.char_indices().nth(count).map_or(rest.len(), |(offset, _)| offset)..];
        start..text.len() - rest.len()
    };
    let (folded_text, separator_length, separator) = (folded(text), separator.chars().count(), folded(separator));
    let parts = folded_text.split(&separator).map(|part| {
        let kept = take(part.chars().count());
        take(separator_length);
        &text[kept]
    });
    parts.collect()
}

/// The arguments for the function of the same name on `text`. The flag `i` comes first, so that a `c` overrides it.
fn text_arguments(call: &Call, flags_index: usize) -> Result<Vec<Value>> {
    let mut arguments = vec![text(call, 0)?.into(), text(call, 1)?.into()];
    arguments.extend_from_slice(&call.arguments[2..flags_index]);
    arguments.push(format!("i{}", call.optional_text(flags_index).unwrap_or_default()).into());
    Ok(arguments)
}

fn as_text(call: &Call, flags_index: usize) -> Result<Value> {
    let arguments = text_arguments(call, flags_index)?;
    resolve_function(call.name, &vec![DataType::TEXT; arguments.len()])?.call(&arguments, call.context)
}

fn set_as_text(call: &Call) -> Result<Rows> {
    resolve_set_function(call.name, &[DataType::TEXT; 3])?.call(&text_arguments(call, 2)?, call.context)
}
