//! Which entity groups have entries that are not applied here. Only those exceptions are stored, so
//! memory follows the writes in flight and not the number of groups.
//!
//! A group's records are ordered by their timestamps. Its positions begin again if it is forgotten.

use henge_base::{NodeId, Timestamp};
use henge_storage::GroupKey;
use rustc_hash::FxHashMap;

/// A record, by proposer and number.
type RecordId = (NodeId, u64);

#[derive(Clone, Debug, Default)]
pub struct UpToDate {
    exceptions: FxHashMap<GroupKey, (Timestamp, RecordId)>,
}

impl UpToDate {
    pub fn invalidate(&mut self, group: &GroupKey, timestamp: Timestamp, record: RecordId) {
        let exception = self.exceptions.entry(group.clone()).or_insert((timestamp, record));
        *exception = (*exception).max((timestamp, record));
    }

    /// Does nothing if a later record is in flight.
    pub fn validate(&mut self, group: &GroupKey, timestamp: Timestamp) {
        if self.exceptions.get(group).is_some_and(|(awaited, _)| *awaited <= timestamp) {
            self.exceptions.remove(group);
        }
    }

    /// The record that must be applied before the group is up to date.
    pub fn awaited(&self, group: &GroupKey) -> Option<RecordId> {
        self.exceptions.get(group).map(|(_, record)| *record)
    }
}
