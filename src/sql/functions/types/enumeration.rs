//! The functions that list an enum's labels.

use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Result, err};
use henge_value::types::Label;
use henge_value::{UserTypes, Value};

pub fn register(registry: &mut Registry) {
    registry.scalar("enum_first enum_last(enum) element", end).takes_nulls().stable().reads_catalog();
    registry.scalar("enum_range(enum, enum?) array", range).takes_nulls().stable().reads_catalog();
}

fn labels<'a>(call: &Call<'a>) -> &'a [Label] {
    call.types[0].base.user_type().map_or(&[], |id| call.context.catalog.labels(id))
}

fn end(call: &Call) -> Result<Value> {
    let label = if call.name == "enum_first" { labels(call).first() } else { labels(call).last() };
    let name = || call.context.type_name(call.types[0]);
    label.map(Label::value).ok_or_else(|| err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "enum {} contains no values", name()))
}

/// A lone argument only gives the type. Of two, one that is NULL leaves that end open.
fn range(call: &Call) -> Result<Value> {
    let is_wanted = |value: &Value| match call.arguments {
        [first, last] => (first.is_null() || first <= value) && value <= last,
        _ => true,
    };
    Ok(Value::array(labels(call).iter().map(Label::value).filter(is_wanted)))
}
