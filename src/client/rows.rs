//! Parameters and results.

use crate::error::{Result, err};
use crate::proto::response::Kind as Response;
use crate::proto::value::Kind;
use crate::proto::{self, Column};

/// Types without a variant of their own, such as date, uuid and jsonb, are `Text` in PostgreSQL's
/// spelling. A `Text` parameter takes whatever type its place in the statement needs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// An exact decimal, such as `12.50`.
    Numeric(String),
    Text(String),
    Bytes(Vec<u8>),
    /// Microseconds since 1970-01-01 00:00 UTC.
    Timestamp(i64),
    Array(Vec<Value>),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i16 => Integer, i32 => Integer, i64 => Integer, f64 => Float, &str => Text, String => Text,
    &[u8] => Bytes, Vec<u8> => Bytes, Vec<Value> => Array);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A Rust type that a column can be read as.
pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($target:ty { $($pattern:pat => $result:expr),* })*) => {$(
        impl FromValue for $target {
            fn from_value(value: &Value) -> Option<Self> {
                match value {
                    $($pattern => $result,)*
                    _ => None,
                }
            }
        }
    )*};
}

from_value! {
    bool { Value::Bool(value) => Some(*value) }
    i32 { Value::Integer(value) => (*value).try_into().ok() }
    i64 { Value::Integer(value) => Some(*value), Value::Numeric(text) => text.parse().ok() }
    f64 { Value::Float(value) => Some(*value), Value::Numeric(text) => text.parse().ok() }
    String { Value::Text(text) | Value::Numeric(text) => Some(text.clone()) }
    Vec<u8> { Value::Bytes(bytes) => Some(bytes.clone()) }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row(Vec<Value>);

impl Row {
    /// The column at `index`, counted from 0. Read one that may be NULL as an `Option`.
    pub fn get<T: FromValue>(&self, index: usize) -> Result<T> {
        let value = self.0.get(index).ok_or_else(|| err!(UNDEFINED_COLUMN, "the row has no column {index}"))?;
        T::from_value(value).ok_or_else(|| {
            err!(DATATYPE_MISMATCH, "column {index} holds {value:?}, which is not a {}", std::any::type_name::<T>())
        })
    }

    pub fn values(&self) -> &[Value] {
        &self.0
    }
}

/// A statement's result. It dereferences to a slice of rows.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    columns: Vec<Column>,
    rows: Vec<Row>,
    /// Set once the statement is complete.
    row_count: Option<u64>,
}

impl Rows {
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The number of rows returned or affected.
    pub fn row_count(&self) -> u64 {
        self.row_count.unwrap_or_default()
    }

    /// The first column of the only row.
    pub fn scalar<T: FromValue>(&self) -> Result<T> {
        match &self.rows[..] {
            [row] => row.get(0),
            rows => Err(err!(CARDINALITY_VIOLATION, "expected one row and got {}", rows.len())),
        }
    }

    pub(super) fn absorb(&mut self, response: Option<Response>) {
        match response {
            Some(Response::Columns(header)) => *self = Self { columns: header.columns, ..Self::default() },
            Some(Response::Rows(batch)) => self.rows.extend(batch.rows.into_iter().map(|row| Row(decode_row(row)))),
            Some(Response::Complete(complete)) => {
                if self.row_count.is_some() {
                    *self = Self::default();
                }
                self.row_count = Some(complete.row_count);
            }
            _ => {}
        }
    }
}

impl std::ops::Deref for Rows {
    type Target = [Row];

    fn deref(&self) -> &[Row] {
        &self.rows
    }
}

#[doc(hidden)]
pub fn statement(sql: &str, parameters: &[Value]) -> proto::Statement {
    let parameters = encode_row(parameters).values;
    proto::Statement { sql: sql.into(), parameters, ..proto::Statement::default() }
}

fn encode_row(values: &[Value]) -> proto::Row {
    let encode = |value: &Value| match value {
        Value::Null => None,
        Value::Bool(value) => Some(Kind::Boolean(*value)),
        Value::Integer(value) => Some(Kind::Integer(*value)),
        Value::Float(value) => Some(Kind::Float(*value)),
        Value::Numeric(text) => Some(Kind::Numeric(text.clone())),
        Value::Text(text) => Some(Kind::Text(text.clone())),
        Value::Bytes(bytes) => Some(Kind::Binary(bytes.clone().into())),
        Value::Timestamp(micros) => Some(Kind::Timestamp(*micros)),
        Value::Array(elements) => Some(Kind::Array(encode_row(elements))),
    };
    proto::Row { values: values.iter().map(|value| proto::Value { kind: encode(value) }).collect() }
}

fn decode_row(row: proto::Row) -> Vec<Value> {
    let decode = |value: proto::Value| match value.kind {
        None => Value::Null,
        Some(Kind::Boolean(value)) => Value::Bool(value),
        Some(Kind::Integer(value)) => Value::Integer(value),
        Some(Kind::Float(value)) => Value::Float(value),
        Some(Kind::Numeric(text)) => Value::Numeric(text),
        Some(Kind::Text(text)) => Value::Text(text),
        Some(Kind::Binary(bytes)) => Value::Bytes(bytes.into()),
        Some(Kind::Timestamp(micros)) => Value::Timestamp(micros),
        Some(Kind::Array(elements)) => Value::Array(decode_row(elements)),
    };
    row.values.into_iter().map(decode).collect()
}
