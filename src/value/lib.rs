//! SQL values and their types.
//!
//! A [`Value`] does not carry its exact type: all integers and OIDs are `Int`, both floats are `Float`
//! and all strings are `Text`. Widening casts are therefore free, and equal values of related types
//! compare, hash and encode alike. The text and binary forms take the [`DataType`] as an argument.
//!
//! [`types`] says how to add a type.

mod array;
mod array_text;
mod binary;
mod data_type;
pub mod datetime;
mod json;
pub mod key;
mod numeric;
mod order;
pub mod row;
mod styles;
#[cfg(test)]
mod tests;
mod text;
pub mod types;

pub use array::{Array, Dimension};
pub use data_type::{Base, DataType, Domain, TypeInfo};
pub use datetime::{Interval, Zone};
pub use json::{Json, Outline};
pub use key::KeyOrder;
pub use numeric::{Digits, Numeric};
pub use smol_str::SmolStr as Text;
pub use styles::{DateOrder, DateStyle, IntervalStyle, Styles};
pub use text::{TextContext, Utc, char_byte, char_value, checked_utf8, decode_escapes, decode_hex, quote_literal};
pub use types::{Datum, UserTypes};

use henge_base::{Result, err};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The size of the largest string, array or document that a function may build.
pub const VALUE_BYTES_MAX: usize = 64 << 20;
/// Each level doubles the quotes of the text form.
pub const RECORD_DEPTH_MAX: usize = 10;

/// 24 bytes, and cloned without allocating. `Eq`, `Ord` and `Hash` are those of GROUP BY and ORDER BY:
/// NULL equals NULL and sorts last, and so does NaN among numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// `int2`, `int4`, `int8`, `oid` and the `reg` types.
    Int(i64),
    /// `float8`, or a widened `float4`.
    Float(f64),
    Numeric(Numeric),
    /// Every string type, `json`, `unknown` and `void`. A `char(n)` is held without its padding.
    Text(Text),
    Bytes(Arc<[u8]>),
    Uuid(uuid::Uuid),
    /// Days since 2000-01-01. The extremes are the infinities.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 2000-01-01. The extremes are the infinities.
    Timestamp(i64),
    TimestampTz(i64),
    Interval(Interval),
    Jsonb(Arc<Json>),
    Array(Arc<Array>),
    Record(Arc<Record>),
    /// The rank of a label.
    Enum(Numeric),
    /// A `character` with trailing blanks that no length in its type accounts for. It equals the `Text` without them.
    Padded(Arc<str>),
    /// A value of any type that is a module of [`types`].
    Boxed(#[serde(with = "types::wire")] Arc<types::Boxed>),
}

/// A row as one value. It knows its fields' names and types, since `record` does not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub fields: Arc<[(String, DataType)]>,
    pub values: Vec<Value>,
}

impl Value {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(Text::new(text))
    }

    /// An array of one dimension, counted from 1.
    pub fn array(elements: impl IntoIterator<Item = Value>) -> Self {
        Array::from_elements(elements.into_iter().collect()).into()
    }

    pub fn record(fields: Arc<[(String, DataType)]>, values: Vec<Value>) -> Self {
        Self::Record(Arc::new(Record { fields, values }))
    }

    /// For fields that may be records themselves, which a recursive query could nest without end.
    pub fn checked_record(fields: Arc<[(String, DataType)]>, values: Vec<Value>) -> Result<Self> {
        let record = Self::record(fields, values);
        match record.record_depth() {
            depth if depth > RECORD_DEPTH_MAX || (depth > 1 && record.memory_bytes() > VALUE_BYTES_MAX) => {
                Err(err!(PROGRAM_LIMIT_EXCEEDED, "a row value is too large, or nested too deeply"))
            }
            _ => Ok(record),
        }
    }

    fn record_depth(&self) -> usize {
        let deepest = |values: &[Value]| values.iter().map(Self::record_depth).max().unwrap_or(0);
        match self {
            Self::Record(record) => 1 + deepest(&record.values),
            Self::Array(array) => deepest(&array.elements),
            _ => 0,
        }
    }

    /// A `timestamptz`.
    pub fn from_unix_micros(micros: u64) -> Self {
        Self::TimestampTz(datetime::from_unix_micros(micros))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Whether a WHERE clause keeps the row.
    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    /// Roughly the memory that it holds, for budgets.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Null | Self::Int(_) => 0,
                Self::Text(text) => {
                    if text.is_heap_allocated() {
                        text.len()
                    } else {
                        0
                    }
                }
                _ => self.rarer_heap_bytes(),
            }
    }

    fn rarer_heap_bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Numeric(number) | Self::Enum(number) => number.heap_bytes(),
            Self::Padded(text) => text.len(),
            Self::Boxed(boxed) => boxed.memory_bytes(),
            Self::Jsonb(json) => json.memory_bytes(),
            Self::Array(array) => array.elements.iter().map(Self::memory_bytes).sum(),
            Self::Record(record) => record.values.iter().map(Self::memory_bytes).sum(),
            _ => 0,
        }
    }
}

/// Accessors for callers that know the type. Anything else, NULL included, is an internal error.
macro_rules! accessors {
    ($($name:ident -> $result:ty: $pattern:pat => $value:expr;)*) => {
        impl Value {$(
            #[inline]
            pub fn $name(&self) -> Result<$result> {
                match self {
                    $pattern => Ok($value),
                    _ => Err(self.unexpected(stringify!($name))),
                }
            }
        )*}
    };
}

accessors! {
    as_bool -> bool: Self::Bool(value) => *value;
    as_int -> i64: Self::Int(value) => *value;
    as_float -> f64: Self::Float(value) => *value;
    as_numeric -> &Numeric: Self::Numeric(value) => value;
    as_bytes -> &[u8]: Self::Bytes(value) => value;
    as_date -> i32: Self::Date(value) => *value;
    as_micros -> i64: Self::Time(value) | Self::Timestamp(value) | Self::TimestampTz(value) => *value;
    as_interval -> Interval: Self::Interval(value) => *value;
    as_jsonb -> &Json: Self::Jsonb(value) => value;
    as_array -> &Array: Self::Array(value) => value;
    as_record -> &Record: Self::Record(value) => value;
}

impl Value {
    #[inline]
    pub fn as_str(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Padded(text) => Ok(text.trim_end_matches(' ')),
            _ => Err(self.unexpected("as_str")),
        }
    }

    #[cold]
    fn unexpected(&self, accessor: &str) -> henge_base::Error {
        err!(INTERNAL_ERROR, "{accessor} was given the value {self:?}")
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            #[inline]
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(bool => Bool, i16 => Int, i32 => Int, u32 => Int, i64 => Int, f64 => Float, Numeric => Numeric,
    &str => Text, String => Text, &String => Text, Text => Text, Vec<u8> => Bytes, &[u8] => Bytes, uuid::Uuid => Uuid,
    Interval => Interval, Json => Jsonb, Array => Array);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
