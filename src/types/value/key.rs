//! Order-preserving keys. No encoding is a prefix of another, none begins with 0xff, and equal values
//! encode alike. Decoding is lossy where equal values differ (1.0 and 1.00): see `is_exact`.
#![allow(unused_variables)]
use super::{DataType, Value};
use crate::types::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyOrder {
    pub descending: bool,
    pub nulls_first: bool,
}

impl KeyOrder {
    pub const ASCENDING: Self = Self { descending: false, nulls_first: false };
    pub const DESCENDING: Self = Self { descending: true, nulls_first: true };

    pub fn compare(self, left: &Value, right: &Value) -> std::cmp::Ordering { unimplemented!() }
}

pub fn encode(value: &Value, order: KeyOrder, out: &mut Vec<u8>) { unimplemented!() }
/// Appends what the encodings of all strings that begin with `prefix` begin with, for LIKE.
pub fn encode_text_prefix(prefix: &str, order: KeyOrder, out: &mut Vec<u8>) { unimplemented!() }
/// Reads one value and advances `input` past it.
pub fn decode(input: &mut &[u8], data_type: DataType, order: KeyOrder) -> Result<Value> { unimplemented!() }
/// Whether `decode` gives back the very value that was encoded, so that a row need not repeat it.
pub fn is_exact(data_type: DataType) -> bool { unimplemented!() }
