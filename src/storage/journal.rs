//! Which rows each position of each entity group changed, kept as long as the rows' old versions.
//! It moves with its shard, and serves a group's history and the change feed.

use super::codec::decode;
use super::payload::{Author, Write};
use super::versions::{self, TIMESTAMP_BYTES, leading_timestamp};
use super::{Batch, Column, Engine, GroupKey, Key};
use crate::types::{Oid, Result, ShardId, Timestamp, TxnId};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// One transaction's entry in one entity group's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub group: GroupKey,
    pub position: u64,
    pub committed_at: Timestamp,
    pub txn: TxnId,
    pub role: Oid,
    /// Whether the transaction wrote other groups too.
    pub spans_groups: bool,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub key: Key,
    pub old: Option<Bytes>,
    pub new: Option<Bytes>,
}

/// The values are in the rows' versions.
#[derive(Serialize, Deserialize)]
struct Stored<K> {
    committed_at: Timestamp,
    txn: TxnId,
    role: Oid,
    spans_groups: bool,
    keys: Vec<K>,
}

pub fn append(batch: &mut Batch, group: &GroupKey, position: u64, at: Timestamp, author: &Author, writes: &[Write]) {
    let keys = writes.iter().map(|write| &write.key).collect();
    let stored =
        Stored { committed_at: at, txn: author.txn, role: author.role, spans_groups: author.spans_groups, keys };
    let (position, time) = (position.to_be_bytes(), at.0.to_be_bytes());
    batch.put_encoded(Column::Journal, &[group.as_bytes(), &position], &stored);
    batch.put(Column::Timeline, &[&group.shard().0.to_be_bytes(), &time, group.as_bytes(), &position], &[&time]);
}

fn split(journal_key: &[u8]) -> (&[u8], u64) {
    let (group, position) = journal_key.split_last_chunk().expect("a journal key ends with a position");
    (group, u64::from_be_bytes(*position))
}

fn load(engine: &dyn Engine, journal_key: &[u8], value: &[u8]) -> Result<LogEntry> {
    let Stored::<Key> { committed_at, txn, role, spans_groups, keys } = decode(value)?;
    let change = |key: Key| {
        let old = versions::get(engine, key.as_bytes(), committed_at.just_before())?.value;
        Ok(Change { old, new: versions::get(engine, key.as_bytes(), committed_at)?.value, key })
    };
    let changes = keys.into_iter().map(change).collect::<Result<_>>()?;
    let (group, position) = split(journal_key);
    let group = GroupKey::from_bytes(group);
    Ok(LogEntry { group, position, committed_at, txn, role, spans_groups, changes })
}

/// Up to `limit` of a group's entries after position `after` that committed within `times`.
pub fn of_group(
    engine: &dyn Engine,
    group: &GroupKey,
    after: u64,
    times: std::ops::RangeInclusive<Timestamp>,
    limit: usize,
) -> Result<Vec<LogEntry>> {
    let mut cursor = engine.cursor(Column::Journal);
    cursor.seek(&[group.as_bytes(), &after.saturating_add(1).to_be_bytes()].concat());
    let mut entries = Vec::new();
    while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes())) {
        if entries.len() == limit {
            break;
        }
        if times.contains(&leading_timestamp(value)) {
            entries.push(load(engine, key, value)?);
        }
        cursor.next();
    }
    Ok(entries)
}

/// The last position that had changed rows by `at`, for a group that has changed since.
pub fn position_at(engine: &dyn Engine, group: &GroupKey, at: Timestamp) -> Result<Option<u64>> {
    let mut cursor = engine.cursor(Column::Journal);
    cursor.seek_before(&group.range().end);
    let mut before_the_oldest = None;
    while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes())) {
        if leading_timestamp(value) <= at {
            return Ok(Some(split(key).1));
        }
        before_the_oldest = Some(split(key).1 - 1);
        cursor.previous();
    }
    Ok(before_the_oldest)
}

/// A shard's entries after `after` and up to `through`, in order of time, with the time through which
/// they are complete. It stops near `changes_max`, but never within one timestamp.
pub fn of_shard(
    engine: &dyn Engine,
    shard: ShardId,
    after: Timestamp,
    through: Timestamp,
    changes_max: usize,
) -> Result<(Vec<LogEntry>, Timestamp)> {
    let prefix = shard.0.to_be_bytes();
    let mut cursor = engine.cursor(Column::Timeline);
    cursor.seek(&[&prefix[..], &after.0.saturating_add(1).to_be_bytes()].concat());
    let (mut entries, mut changes, mut last) = (Vec::new(), 0, after);
    while let Some((key, time)) = cursor.pair()?.filter(|(key, _)| key.starts_with(&prefix)) {
        let time = leading_timestamp(time);
        if time > through {
            break;
        }
        if changes >= changes_max && time > last {
            return Ok((entries, time.just_before()));
        }
        let journal_key = &key[prefix.len() + TIMESTAMP_BYTES..];
        if let Some(value) = engine.get(Column::Journal, journal_key)? {
            let entry = load(engine, journal_key, &value)?;
            changes += entry.changes.len();
            entries.push(entry);
        }
        last = time;
        cursor.next();
    }
    Ok((entries, through))
}
