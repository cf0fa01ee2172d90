//! The functions by which a plan learns the session's entity group. Each gives NULL if there is none.

use crate::functions::{Call, Registry};
use henge_base::Result;
use henge_value::Value;

/// One value of the key, by its number from 1. The first argument only gives its type.
pub const KEY_VALUE: &str = "henge.group_key";
/// The key as the hidden column of an adopted table holds it.
pub const ENCODED_KEY: &str = "henge.encoded_group_key";

pub fn register(registry: &mut Registry) {
    registry.scalar("henge.group_key(element, int4) element", key_value).stable().takes_nulls();
    registry.scalar("henge.encoded_group_key() bytea", encoded_key).stable();
    registry.hosted(
        "henge.entity_groups(regclass, any?...) (group_key text, rows int8, bytes int8, recent_reads int8, \
         recent_writes int8, leading_site text, key_values text[])",
    );
}

fn key_value(call: &Call) -> Result<Value> {
    let place = call.optional_int(1).and_then(|number| usize::try_from(number - 1).ok());
    let text = call.context.entity_group.as_ref().zip(place).and_then(|(own, place)| own.key.get(place));
    text.map_or(Ok(Value::Null), |text| Value::parse_text(text, call.result.without_typmod(), call.context))
}

fn encoded_key(call: &Call) -> Result<Value> {
    let Some(own) = &call.context.entity_group else { return Ok(Value::Null) };
    Ok(own.encoded(own.root_in(&call.context.catalog)?, call.context)?[..].into())
}
