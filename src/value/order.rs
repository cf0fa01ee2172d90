//! The total order of values, and a hash that agrees with it.

use crate::Value;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

/// Maps floats to integers in SQL's order: both zeros are one value, and NaN is above infinity.
pub(super) fn float_rank(value: f64) -> u64 {
    let bits = if value.is_nan() { f64::NAN.to_bits() & !(1 << 63) } else { (value + 0.0).to_bits() };
    if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }
}

impl Value {
    /// Orders values of unlike kinds, which only meet when one is NULL or inside records.
    fn kind_rank(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) => 1,
            Self::Float(_) => 2,
            Self::Numeric(_) => 3,
            Self::Text(_) | Self::Padded(_) => 4,
            Self::Bytes(_) => 5,
            Self::Uuid(_) => 6,
            Self::Date(_) => 7,
            Self::Time(_) => 8,
            Self::Timestamp(_) => 9,
            Self::TimestampTz(_) => 10,
            Self::Interval(_) => 11,
            Self::Jsonb(_) => 12,
            Self::Array(_) => 13,
            Self::Record(_) => 14,
            Self::Enum(_) => 15,
            Self::Boxed(_) => 16,
            Self::Null => 17,
        }
    }

    fn compare_slowly(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::Int(left), Self::Int(right)) => left.cmp(right),
            (Self::Float(left), Self::Float(right)) => float_rank(*left).cmp(&float_rank(*right)),
            (Self::Numeric(left), Self::Numeric(right)) | (Self::Enum(left), Self::Enum(right)) => left.cmp(right),
            (Self::Text(left), Self::Text(right)) => left.as_str().cmp(right.as_str()),
            (Self::Text(_) | Self::Padded(_), Self::Text(_) | Self::Padded(_)) => {
                self.as_str().ok().cmp(&other.as_str().ok())
            }
            (Self::Boxed(left), Self::Boxed(right)) => {
                (left.datum().base().info().oid, left.key()).cmp(&(right.datum().base().info().oid, right.key()))
            }
            (Self::Bytes(left), Self::Bytes(right)) => left.cmp(right),
            (Self::Uuid(left), Self::Uuid(right)) => left.cmp(right),
            (Self::Date(left), Self::Date(right)) => left.cmp(right),
            (Self::Time(left), Self::Time(right))
            | (Self::Timestamp(left), Self::Timestamp(right))
            | (Self::TimestampTz(left), Self::TimestampTz(right)) => left.cmp(right),
            (Self::Interval(left), Self::Interval(right)) => left.span().cmp(&right.span()),
            (Self::Jsonb(left), Self::Jsonb(right)) => left.cmp(right),
            (Self::Array(left), Self::Array(right)) => left.cmp(right),
            (Self::Record(left), Self::Record(right)) => left.values.cmp(&right.values),
            // Every kind is named, so that a new one cannot be left without an order of its own.
            (
                Self::Null
                | Self::Bool(_)
                | Self::Int(_)
                | Self::Float(_)
                | Self::Numeric(_)
                | Self::Text(_)
                | Self::Bytes(_)
                | Self::Uuid(_)
                | Self::Date(_)
                | Self::Time(_)
                | Self::Timestamp(_)
                | Self::TimestampTz(_)
                | Self::Interval(_)
                | Self::Jsonb(_)
                | Self::Array(_)
                | Self::Record(_)
                | Self::Enum(_)
                | Self::Padded(_)
                | Self::Boxed(_),
                _,
            ) => self.kind_rank().cmp(&other.kind_rank()),
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(right),
            _ => self.compare_slowly(other),
        }
    }
}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => state.write_u8(0),
            Self::Bool(value) => value.hash(state),
            Self::Int(value) | Self::Time(value) | Self::Timestamp(value) | Self::TimestampTz(value) => {
                value.hash(state)
            }
            Self::Float(value) => float_rank(*value).hash(state),
            Self::Numeric(value) | Self::Enum(value) => value.hash(state),
            Self::Padded(value) => value.trim_end_matches(' ').hash(state),
            Self::Boxed(value) => value.key().hash(state),
            Self::Text(value) => value.as_str().hash(state),
            Self::Bytes(value) => value.hash(state),
            Self::Uuid(value) => value.hash(state),
            Self::Date(value) => value.hash(state),
            Self::Interval(value) => value.span().hash(state),
            Self::Jsonb(value) => value.hash(state),
            Self::Array(value) => value.hash(state),
            Self::Record(value) => value.values.hash(state),
        }
    }
}
