//! `jsonb` documents.
#![allow(unused_variables)]
use super::{Numeric, Text};
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Json { Null, String(Text), Number(Numeric), Bool(bool), Array(Vec<Json>), Object(Vec<(Text, Json)>) }
impl Json { pub fn memory_bytes(&self) -> usize { 0 } }
impl std::fmt::Display for Json { fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { unimplemented!() } }
