//! The filter of a search for some parents' children. With it, changes to other parents' children are no conflict.

use super::link::{Values, pick};
use crate::tree::Link;
use bytes::Bytes;
use henge_base::Result;
use henge_catalog::rows::RowDecoder;
use henge_entity::Txn;
use henge_entity::serve::{Footprint, Pushdown};
use henge_storage::codec::{decode_compact, encode};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The first byte of its spec, where a scan's has its version.
const TAG: u8 = 0x80;

#[derive(Serialize, Deserialize)]
pub struct ChildFilter {
    decoder: RowDecoder,
    positions: Vec<usize>,
    parents: BTreeSet<Values>,
}

impl ChildFilter {
    pub fn of_spec(spec: &[u8]) -> Option<Self> {
        decode_compact(spec.strip_prefix(&[TAG])?).ok()
    }
}

impl Pushdown for ChildFilter {
    fn lets_through(&mut self, stored: &[u8]) -> bool {
        self.decoder.decode(stored).ok().is_none_or(|row| self.parents.contains(&pick(&row, &self.positions)))
    }

    fn is_full(&self) -> bool {
        false
    }

    fn summary(self: Box<Self>) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}

impl Link {
    /// A handle for searching the child's own rows, and not an index, for the children of `parents`.
    pub(super) fn searching(&self, txn: &Txn, parents: &BTreeSet<Values>) -> Result<Txn> {
        // Each key takes a few bytes at least.
        if self.ignores_blanks.contains(&true) || self.is_loose() || parents.len() > Footprint::FILTER_BYTES_MAX / 4 {
            return Ok(txn.clone());
        }
        let positions = self.child_positions.clone();
        let decoder = RowDecoder::new(&self.child, positions.iter().copied())?;
        let spec = encode(&(TAG, ChildFilter { decoder, positions, parents: parents.clone() }));
        Ok(txn.with_footprint(Footprint { columns: None, filter: Some(spec.into()) }))
    }
}
