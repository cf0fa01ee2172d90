//! Removing chosen versions of rows before they expire, with every mention of them in the journal.
//!
//! A group's leader works out the exact [`Edit`]s, and logs them, so replicas apply a purge without reading.
//!
//! A purge takes tombstones too, since a key may itself be what must go. But a tombstone is how a transaction learns
//! that a row it read has been deleted. So a purge leaves a *trace* in its shard: a tombstone with the purge's timestamp,
//! which names nothing and expires like any other. Whoever relies on finding no tombstone looks for a trace as well.

use crate::codec::decode_compact;
use crate::payload::GroupState;
use crate::reserved::PURGES;
use crate::versions::{self, Version, leading_timestamp};
use crate::{Batch, Column, GroupKey, Key, StorageEngine};
use bytes::Bytes;
use henge_base::{Result, ShardId, Timestamp, TxnId};
use serde::{Deserialize, Serialize};

/// A change to one stored pair. With no value, it deletes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub column: Column,
    pub key: Bytes,
    pub value: Option<Bytes>,
}

impl Edit {
    pub fn deletion(column: Column, key: &[&[u8]]) -> Self {
        Self { column, key: key.concat().into(), value: None }
    }
}

/// A version that is to go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Doomed {
    pub key: Key,
    pub written_at: Timestamp,
    /// Whether versions of the key are to stay. The key then stays too, in the rows and in the journal.
    pub is_shared: bool,
}

impl Doomed {
    /// What removes it, given the time of the key's newest version.
    pub fn edit(&self, newest: Timestamp) -> Edit {
        let key = self.key.as_bytes();
        if newest != self.written_at {
            return Edit::deletion(Column::History, &[key, &(!self.written_at.0).to_be_bytes()]);
        }
        let tombstone = self.is_shared.then(|| Bytes::copy_from_slice(&versions::header(self.written_at, &None)));
        Edit { value: tombstone, ..Edit::deletion(Column::Rows, &[key]) }
    }
}

fn traces_in(shard: ShardId) -> GroupKey {
    GroupKey::in_shard(shard, PURGES, &[])
}

/// Each leader has a trace of its own, since replicas apply different leaders' records in different orders.
fn trace_key(shard: ShardId, at: Timestamp) -> Key {
    traces_in(shard).key(PURGES, &TxnId(at.0).node().to_be_bytes())
}

pub fn apply(batch: &mut Batch, shard: ShardId, at: Timestamp, edits: &[Edit]) {
    // First, so that a cache which shows a row gone shows the trace too.
    if edits.iter().any(|edit| matches!(edit.column, Column::Rows | Column::History)) {
        versions::write(batch, &trace_key(shard, at), at, &None, &Version::default());
    }
    for Edit { column, key, value } in edits {
        match value {
            Some(value) => batch.put(*column, &[key], &[value]),
            None => batch.delete(*column, &[key]),
        }
    }
}

/// The time of the shard's latest purge, or zero if there has been none within the retention.
pub fn latest(engine: &dyn StorageEngine, shard: ShardId) -> Result<Timestamp> {
    let (group, mut latest) = (traces_in(shard), Timestamp::ZERO);
    let mut traces = engine.rows_of(group.as_bytes());
    traces.seek(group.as_bytes());
    while let Some((_, stored)) = traces.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes())) {
        latest = latest.max(leading_timestamp(stored));
        traces.next();
    }
    Ok(latest)
}

/// Whether a purge may have taken the signs of a change after `since`, to the shard or to one group of it.
/// Call it after looking for those signs.
pub fn may_hide_change(
    engine: &dyn StorageEngine,
    shard: ShardId,
    group: Option<&GroupKey>,
    since: Timestamp,
) -> Result<bool> {
    if latest(engine, shard)? <= since {
        return Ok(false);
    }
    // A group that has no state may have been emptied and forgotten.
    let stored = group.map(|group| engine.get(Column::Groups, group.as_bytes())).transpose()?.flatten();
    let state = stored.map(|stored| decode_compact::<GroupState>(&stored)).transpose()?;
    Ok(state.is_none_or(|state| state.timestamp > since))
}
