//! Between SQL values and those of the gRPC API.

use super::proto::{self, value::Kind};
use henge_base::{Result, err};
use henge_value::{Array, Base, DataType, Dimension, TextContext, Value};

/// SQL timestamps count from 2000, and the API's from 1970.
const MICROS_FROM_1970_TO_2000: i64 = 946_684_800_000_000;

/// The type that the same value would have as a literal. Text and timestamps take theirs from the
/// statement.
pub fn declared_type(value: &proto::Value) -> Option<DataType> {
    Some(match value.kind.as_ref()? {
        Kind::Boolean(_) => DataType::BOOL,
        Kind::Integer(value) if i32::try_from(*value).is_ok() => DataType::INT4,
        Kind::Integer(_) => DataType::INT8,
        Kind::Float(_) => DataType::FLOAT8,
        Kind::Numeric(_) => DataType::NUMERIC,
        Kind::Binary(_) => DataType::BYTEA,
        Kind::Text(_) | Kind::Timestamp(_) | Kind::Array(_) => return None,
    })
}

pub fn parameters(sent: Vec<proto::Value>, types: &[DataType], context: &dyn TextContext) -> Result<Vec<Value>> {
    if sent.len() != types.len() {
        return Err(err!(
            PROTOCOL_VIOLATION,
            "the statement has {} parameters, and {} were given",
            types.len(),
            sent.len()
        ));
    }
    sent.into_iter().zip(types).map(|(value, data_type)| parameter(value, *data_type, context)).collect()
}

fn parameter(sent: proto::Value, data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    let (value, own_type) = match sent.kind {
        None => return Ok(Value::Null),
        Some(Kind::Text(text) | Kind::Numeric(text)) => return Value::parse_text(&text, data_type, context),
        Some(Kind::Array(row)) => return array_parameter(row, data_type, context),
        Some(Kind::Boolean(value)) => (Value::Bool(value), DataType::BOOL),
        Some(Kind::Integer(value)) if i32::try_from(value).is_ok() => (Value::Int(value), DataType::INT4),
        Some(Kind::Integer(value)) => (Value::Int(value), DataType::INT8),
        Some(Kind::Float(value)) => (Value::Float(value), DataType::FLOAT8),
        Some(Kind::Binary(bytes)) => (Value::from(&bytes[..]), DataType::BYTEA),
        Some(Kind::Timestamp(micros)) => {
            let own_type = if data_type.base == Base::Timestamp { DataType::TIMESTAMP } else { DataType::TIMESTAMPTZ };
            let binary = micros.saturating_sub(MICROS_FROM_1970_TO_2000).to_be_bytes();
            (Value::from_binary(&binary, own_type, context)?, own_type)
        }
    };
    // The text form checks ranges, as in an array of smallint.
    if own_type == data_type {
        Ok(value)
    } else {
        Value::parse_text(&value.to_text(own_type, context), data_type, context)
    }
}

fn array_parameter(row: proto::Row, data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    if !data_type.is_array {
        return Err(err!(DATATYPE_MISMATCH, "an array was given for a parameter of type {data_type}")
            .with_hint("say its type in the statement, as in $1::int[]"));
    }
    let is_nested = matches!(row.values.first(), Some(proto::Value { kind: Some(Kind::Array(_)) }));
    let inner_type = DataType { is_array: is_nested, ..data_type };
    let elements =
        row.values.into_iter().map(|value| parameter(value, inner_type, context)).collect::<Result<Vec<_>>>()?;
    Array::check_size(elements.len())?;
    Ok(if is_nested { Array::stack(&elements)?.into() } else { Value::array(elements) })
}

pub fn result(value: &Value, data_type: DataType, context: &dyn TextContext, as_text: bool) -> proto::Value {
    let text = || value.to_text(data_type, context);
    let kind = match value {
        Value::Null => return proto::Value { kind: None },
        _ if as_text => Kind::Text(text()),
        Value::Bool(value) => Kind::Boolean(*value),
        Value::Int(value) => Kind::Integer(*value),
        Value::Float(value) => Kind::Float(*value),
        Value::Numeric(_) => Kind::Numeric(text()),
        Value::Bytes(bytes) => Kind::Binary(bytes.to_vec().into()),
        Value::Timestamp(i64::MIN | i64::MAX) | Value::TimestampTz(i64::MIN | i64::MAX) => Kind::Text(text()),
        Value::Timestamp(micros) | Value::TimestampTz(micros) => {
            Kind::Timestamp(micros.saturating_add(MICROS_FROM_1970_TO_2000))
        }
        Value::Array(array) if data_type.is_array => {
            array_result(&array.elements, &array.dimensions, DataType { is_array: false, ..data_type }, context)
        }
        _ => Kind::Text(text()),
    };
    proto::Value { kind: Some(kind) }
}

fn array_result(
    elements: &[Value],
    dimensions: &[Dimension],
    element_type: DataType,
    context: &dyn TextContext,
) -> Kind {
    let values = match dimensions {
        [] | [_] => elements.iter().map(|element| result(element, element_type, context, false)).collect(),
        [_, inner @ ..] => elements
            .chunks(Array::element_count(inner).max(1))
            .map(|part| proto::Value { kind: Some(array_result(part, inner, element_type, context)) })
            .collect(),
    };
    Kind::Array(proto::Row { values })
}
