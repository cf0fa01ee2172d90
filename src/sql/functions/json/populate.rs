//! `json_populate_record` and its kin, which fill a row of a composite type from an object's members.

use crate::bind::{Checks, DomainRules};
use crate::functions::SessionContext;
use crate::functions::call::{Call, column_of};
use crate::functions::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::{Array, Base, DataType, Json, Outline, UserTypes, Value};

pub(super) fn register(registry: &mut Registry) {
    for signature in ["json_populate_record(element, json) element", "jsonb_populate_record(element, jsonb) element"] {
        registry.scalar(signature, populate_one).takes_nulls().stable();
    }
    for signature in
        ["json_populate_recordset(element, json) element", "jsonb_populate_recordset(element, jsonb) element"]
    {
        let body = |call: &Call| {
            let text = if call.value(1).is_null() { "[]".into() } else { call.printed(1) };
            let Outline::Array(items) = Outline::of(&text)? else {
                return Err(err!(INVALID_PARAMETER_VALUE, "cannot call {} on a non-array", call.name));
            };
            column_of(checked_rows(call, &items)?)
        };
        registry.set(signature, body).takes_nulls().stable();
    }
}

fn populate_one(call: &Call) -> Result<Value> {
    match call.value(1) {
        Value::Null => Ok(call.value(0).clone()),
        _ => Ok(checked_rows(call, &[&call.printed(1)])?.remove(0)),
    }
}

/// A row for each object, held to the domains of its fields.
fn checked_rows(call: &Call, objects: &[&str]) -> Result<Vec<Value>> {
    let rules = DomainRules::of(call.result, call.context)?;
    let rows = objects.iter().map(|object| {
        let row = fill(call.value(0), object, call.result, call.context)?;
        rules.iter().try_for_each(|rules| rules.test(&row, &Checks::All, call.context)).map(|()| row)
    });
    rows.collect()
}

/// A field that the object lacks keeps the value that it has in `model`.
fn fill(model: &Value, object: &str, data_type: DataType, context: &SessionContext) -> Result<Value> {
    let fields = match model {
        Value::Record(record) => Some(record.fields.clone()),
        _ => data_type.base.user_type().and_then(|id| context.catalog.fields(id)),
    };
    let fields = fields.ok_or_else(|| match data_type.base {
        Base::Record => Error::unsupported("populating a row of no known type")
            .with_hint("Give a record that is not NULL, or call the function in FROM with a column definition list."),
        _ => err!(DATATYPE_MISMATCH, "the row to populate must be of a composite type"),
    })?;
    let Outline::Object(members) = Outline::of(object)? else {
        return Err(err!(INVALID_PARAMETER_VALUE, "cannot populate a row from JSON that is not an object"));
    };

    let values = fields.iter().enumerate().map(|(place, (name, field_type))| {
        let old = model.as_record().map_or(&Value::Null, |record| &record.values[place]);
        let member = members.iter().rfind(|(key, _)| key == name);
        member.map_or_else(|| Ok(old.clone()), |(_, text)| convert(old, text, *field_type, context))
    });
    Ok(Value::record(fields.clone(), values.collect::<Result<_>>()?))
}

/// The value of that type which a JSON text stands for.
pub fn from_json(text: &str, to: DataType, context: &SessionContext) -> Result<Value> {
    convert(&Value::Null, text, to, context)
}

fn convert(old: &Value, text: &str, to: DataType, context: &SessionContext) -> Result<Value> {
    match (Outline::of(text)?, to.scalar()) {
        (Outline::Scalar(Json::Null), _) => Ok(Value::Null),
        (_, Some(Base::Json | Base::Jsonb)) => Value::parse_text(text, to, context),
        (Outline::Scalar(Json::String(content)), _) => Value::parse_text(&content, to, context),
        (_, Some(Base::Composite(_))) => fill(old, text, to, context),
        (Outline::Array(items), None) => {
            let is_nested = items.first().is_some_and(|first| first.starts_with('['));
            let inner = to.element().filter(|_| !is_nested).unwrap_or(to);
            let elements = items.iter().map(|item| convert(&Value::Null, item, inner, context));
            let elements = elements.collect::<Result<Vec<_>>>()?;
            let malformed = |_| err!(INVALID_TEXT_REPRESENTATION, "malformed JSON array");
            Ok(if is_nested { Array::stack(&elements).map_err(malformed)?.into() } else { Value::array(elements) })
        }
        (_, None) => Err(err!(INVALID_TEXT_REPRESENTATION, "expected JSON array")),
        _ => Value::parse_text(text, to, context),
    }
}
