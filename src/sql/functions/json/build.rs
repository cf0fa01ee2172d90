//! SQL values as JSON, spaced as PostgreSQL spaces them.

use crate::functions::call::{Call, check_length};
use crate::functions::registry::Registry;
use henge_base::{Result, err};
use henge_value::{Base, DataType, Dimension, Json, TextContext, Value, datetime};

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("to_json(any) json", |call| Ok(to_json(call.value(0), call.types[0], call.context).into()));
    registry.scalars(&["row_to_json(record, bool?) json", "array_to_json(array, bool?) json"], |call| {
        let text = to_json(call.value(0), call.types[0], call.context);
        Ok(if call.value(1).is_true() { with_line_breaks(&text)? } else { text }.into())
    });
    registry.scalar("to_jsonb(any) jsonb", |call| Ok(to_jsonb(call.value(0), call.types[0], call.context)?.into()));
    registry.scalar("json_build_array(any?...) json", build_array).takes_nulls();
    registry.scalar("jsonb_build_array(any?...) jsonb", build_array).takes_nulls();
    registry.scalar("json_build_object(any?...) json", build_object).takes_nulls();
    registry.scalar("jsonb_build_object(any?...) jsonb", build_object).takes_nulls();
    registry.scalars(&["json_object(text[], text[]?) json", "jsonb_object(text[], text[]?) jsonb"], object_from_arrays);
}

/// Puts each of the outermost items or members on a line of its own.
fn with_line_breaks(text: &str) -> Result<String> {
    Ok(match henge_value::Outline::of(text)? {
        henge_value::Outline::Array(items) => format!("[{}]", items.join(",\n ")),
        henge_value::Outline::Object(members) => {
            let members = members.iter().map(|(key, value)| format!("{}:{value}", Json::quote(key)));
            format!("{{{}}}", Vec::from_iter(members).join(",\n "))
        }
        henge_value::Outline::Scalar(_) => text.to_owned(),
    })
}

pub fn to_json(value: &Value, data_type: DataType, context: &dyn TextContext) -> String {
    let strict_timestamp = |micros: i64, zone| {
        let mut text = String::new();
        datetime::write_timestamp(micros, zone, true, &mut text).expect("a String takes any text");
        Json::quote(&text)
    };
    match value {
        Value::Null => "null".to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) if data_type.base.is_integer() => value.to_string(),
        Value::Float(number) if number.is_finite() => value.to_text(data_type, context),
        Value::Numeric(number) if number.is_finite() => number.to_string(),
        Value::Text(text) if data_type.base == Base::Json => text.to_string(),
        Value::Jsonb(json) => json.to_string(),
        Value::Date(_) => Json::quote(&value.to_text(data_type, &henge_value::Utc)),
        Value::Timestamp(micros) => strict_timestamp(*micros, None),
        Value::TimestampTz(micros) => strict_timestamp(*micros, Some(context.zone())),
        Value::Array(array) => {
            let element_type = data_type.element().unwrap_or(data_type);
            array.nest(array.elements.iter().map(|element| to_json(element, element_type, context)), ["[", ",", "]"])
        }
        Value::Record(record) => {
            let members = record.fields.iter().zip(&record.values).map(|((name, field_type), value)| {
                format!("{}:{}", Json::quote(name), to_json(value, *field_type, context))
            });
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        _ => Json::quote(&value.to_text(data_type, context)),
    }
}

pub fn to_jsonb(value: &Value, data_type: DataType, context: &dyn TextContext) -> Result<Json> {
    value.as_jsonb().cloned().or_else(|_| Json::parse(&to_json(value, data_type, context)))
}

/// An object's members, without its braces, from keys and values in turn.
pub fn members_text<'a>(
    mut values: impl Iterator<Item = (&'a Value, &'a DataType)>,
    context: &dyn TextContext,
) -> Result<String> {
    let mut text = String::new();
    while let Some((key, key_type)) = values.next() {
        let odd = || err!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
        let (value, value_type) = values.next().ok_or_else(odd)?;
        let key = match key {
            Value::Null => return Err(err!(INVALID_PARAMETER_VALUE, "an object's key must not be null")),
            _ if key_type.element().is_some()
                || matches!(key_type.base, Base::Record | Base::Composite(_) | Base::Json | Base::Jsonb) =>
            {
                return Err(err!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json"));
            }
            _ => to_json(key, *key_type, context),
        };
        let key = if key.starts_with('"') { key } else { Json::quote(&key) };
        text.extend([if text.is_empty() { "" } else { ", " }, &key, " : ", &to_json(value, *value_type, context)]);
        check_length(text.len())?;
    }
    Ok(text)
}

/// JSON text as the call's result type.
fn document(call: &Call, text: String) -> Result<Value> {
    Ok(if call.result.base == Base::Jsonb { Json::parse(&text)?.into() } else { text.into() })
}

fn build_array(call: &Call) -> Result<Value> {
    let mut text = String::new();
    for (value, data_type) in call.arguments.iter().zip(call.types) {
        text.extend([if text.is_empty() { "" } else { ", " }, &to_json(value, *data_type, call.context)]);
        check_length(text.len())?;
    }
    document(call, format!("[{text}]"))
}

fn build_object(call: &Call) -> Result<Value> {
    document(call, format!("{{{}}}", members_text(call.arguments.iter().zip(call.types), call.context)?))
}

fn object_from_arrays(call: &Call) -> Result<Value> {
    let first = call.array(0)?;
    let values: Vec<&Value> = match (&first.dimensions[..], call.value(1)) {
        ([] | [_], Value::Array(second))
            if second.dimensions.len() <= 1 && second.elements.len() == first.elements.len() =>
        {
            first.elements.iter().zip(&second.elements).flat_map(<[_; 2]>::from).collect()
        }
        (_, Value::Array(_)) => return Err(err!(ARRAY_SUBSCRIPT_ERROR, "mismatched array dimensions")),
        ([] | [_] | [_, Dimension { length: 2, .. }], _) if first.elements.len().is_multiple_of(2) => {
            first.elements.iter().collect()
        }
        _ => return Err(err!(ARRAY_SUBSCRIPT_ERROR, "array must have two columns, or an even number of elements")),
    };
    if values.iter().step_by(2).any(|key| key.is_null()) {
        return Err(err!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key"));
    }
    let typed = values.into_iter().map(|value| (value, &DataType::TEXT));
    document(call, format!("{{{}}}", members_text(typed, call.context)?))
}
