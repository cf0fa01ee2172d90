//! Stored rows: values by column id. They describe themselves, so decoding needs no types.
#![allow(unused_variables)]
use super::Value;
use crate::types::Result;

pub type ColumnId = u16;

/// Ids must ascend. NULLs are stored, so that they differ from columns added later.
pub fn encode<'a>(columns: impl IntoIterator<Item = (ColumnId, &'a Value)>) -> Vec<u8> { unimplemented!() }
/// Every stored column.
pub fn decode(row: &[u8]) -> Result<Vec<(ColumnId, Value)>> { unimplemented!() }

/// Reads chosen columns, skipping the others without decoding them.
pub struct Reader<'a> { pub rest: &'a [u8] }

impl<'a> Reader<'a> {
    pub fn new(row: &'a [u8]) -> Result<Self> { unimplemented!() }
    /// `None` if the row has no such column. Ids must ascend from call to call.
    pub fn column(&mut self, id: ColumnId) -> Result<Option<Value>> { unimplemented!() }
}
