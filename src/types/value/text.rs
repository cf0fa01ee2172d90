//! PostgreSQL's text forms.
#![allow(unused_variables)]
use super::{Base, DataType, Value, Zone};
use crate::types::{Error, Oid, Result};

/// What text forms depend on in a session. `sql::functions::Context` is one.
pub trait TextContext {
    fn zone(&self) -> &Zone;
    /// What `'now'` means, as a `timestamptz`.
    fn now(&self) -> Option<i64> { None }
    fn object_name(&self, kind: Base, oid: Oid) -> Option<String> { None }
    fn object_id(&self, kind: Base, name: &str) -> Result<Oid> { Err(Error::unsupported("a name here")) }
}

/// The context of no session.
pub struct Utc;

impl TextContext for Utc {
    fn zone(&self) -> &Zone { unimplemented!() }
}

impl Value {
    /// Reads a value, and fits it to the type's modifier as an assignment would.
    pub fn parse_text(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Value> { unimplemented!() }
    /// NULL, which has no text form, gives the empty string.
    pub fn to_text(&self, data_type: DataType, context: &dyn TextContext) -> String { unimplemented!() }
    /// Appends the text form.
    pub fn write_text(&self, data_type: DataType, context: &dyn TextContext, out: &mut impl std::fmt::Write) -> std::fmt::Result { unimplemented!() }
    /// The value as SQL would spell it, such as `5`, `'it''s'` or `NULL`.
    pub fn to_literal(&self, data_type: DataType, context: &dyn TextContext) -> String { unimplemented!() }
    /// Rounds or checks against the type's modifier. Only an explicit cast may cut a string short.
    pub fn fit(self, data_type: DataType, explicit: bool) -> Result<Value> { unimplemented!() }
}
