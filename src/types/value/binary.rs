//! PostgreSQL's binary forms.
#![allow(unused_variables)]
use super::{DataType, Value};
use crate::types::Result;

impl Value {
    pub fn from_binary(bytes: &[u8], data_type: DataType) -> Result<Value> { unimplemented!() }
    /// Appends the binary form, without its length. NULL appends nothing.
    pub fn to_binary(&self, data_type: DataType, out: &mut Vec<u8>) { unimplemented!() }
}
