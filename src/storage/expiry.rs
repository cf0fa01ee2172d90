//! What may be discarded. Each replica discards at its own pace, so nothing that is still readable
//! may depend on whether it has.

use crate::Column;
use crate::key::table_of;
use crate::versions::{TIMESTAMP_BYTES, is_tombstone, leading_timestamp};
use henge_base::{Oid, Timestamp};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Expiry {
    /// Decisions that expire before this time go.
    pub now: Timestamp,
    /// The replica has durably noted that it must read nothing before this time.
    pub horizon: Timestamp,
    /// Tables and indexes that were dropped by then.
    pub dropped: BTreeSet<Oid>,
}

impl Expiry {
    /// Every value that can expire begins with the timestamp that decides it.
    pub(crate) fn is_obsolete(&self, column: Column, key: &[u8], value: &[u8]) -> bool {
        let is_dropped = |key| !self.dropped.is_empty() && self.dropped.contains(&table_of(key));
        match column {
            Column::Meta | Column::Log | Column::Groups | Column::Intents | Column::Chunks => false,
            Column::Rows => (is_tombstone(value) && leading_timestamp(value) < self.horizon) || is_dropped(key),
            Column::History => {
                leading_timestamp(value) < self.horizon || is_dropped(&key[..key.len() - TIMESTAMP_BYTES])
            }
            Column::Journal | Column::Timeline => leading_timestamp(value) < self.horizon,
            Column::Outcomes => leading_timestamp(value) < self.now,
        }
    }
}
