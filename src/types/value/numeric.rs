//! Exact decimals.
#![allow(unused_variables)]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Numeric(i64);
impl Numeric { pub fn heap_bytes(&self) -> usize { 0 } pub fn to_i64(&self) -> Option<i64> { None } pub fn to_f64(&self) -> f64 { 0.0 } }
impl From<i64> for Numeric { fn from(value: i64) -> Self { Self(value) } }
