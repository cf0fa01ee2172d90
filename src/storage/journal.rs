//! Which rows each position of each entity group changed, kept as long as the rows' old versions.
//! It moves with its shard, and serves a group's history and the change feed.

use crate::codec::{decode_compact, encode};
use crate::key::ANY_TABLE;
use crate::payload::{Author, Write};
use crate::purge::Edit;
use crate::versions::{self, TIMESTAMP_BYTES, leading_timestamp};
use crate::{Batch, Column, GroupKey, Key, StorageEngine};
use bytes::Bytes;
use henge_base::{Oid, Result, ShardId, Timestamp, TxnId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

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

impl LogEntry {
    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let values = self.changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
        let keys = self.changes.iter().map(|change| size_of::<Change>() + change.key.as_bytes().len());
        size_of::<Self>() + keys.chain(values.map(Bytes::len)).sum::<usize>()
    }
}

/// A place among all groups' entries, which are in the order of their times, then their groups, then their positions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPlace {
    time: Timestamp,
    within: Within,
}

/// One transaction's entries share a time, and there may be too many for one page.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Within {
    After(GroupKey, u64),
    End,
}

impl LogPlace {
    /// Past every entry of that time.
    pub fn after(time: Timestamp) -> Self {
        Self { time, within: Within::End }
    }

    pub fn past(entry: &LogEntry) -> Self {
        Self { time: entry.committed_at, within: Within::After(entry.group.clone(), entry.position) }
    }

    /// The latest time whose entries all come before this place.
    pub fn complete_through(&self) -> Timestamp {
        if self.within == Within::End { self.time } else { self.time.just_before() }
    }

    /// The time of the transaction that it lies in the middle of, if it does.
    pub fn splits(&self) -> Option<Timestamp> {
        (self.within != Within::End).then_some(self.time)
    }

    /// The least timeline key of the shard that comes after this place.
    fn start_in(&self, shard: ShardId) -> Vec<u8> {
        let at = |time: u64| [&shard.0.to_be_bytes()[..], &time.to_be_bytes()].concat();
        match &self.within {
            // A group's key begins with its shard, so this is before or past all of another shard's entries.
            Within::After(group, position) => {
                [&at(self.time.0), group.as_bytes(), &position.to_be_bytes(), &[0]].concat()
            }
            Within::End => at(self.time.0.saturating_add(1)),
        }
    }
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

/// The edits that remove an entry whole.
fn removal(journal_key: &[u8], at: Timestamp) -> [Edit; 2] {
    let shard = &journal_key[..size_of::<ShardId>()];
    let in_timeline = Edit::deletion(Column::Timeline, &[shard, &at.0.to_be_bytes(), journal_key]);
    [Edit::deletion(Column::Journal, &[journal_key]), in_timeline]
}

/// The edits that remove up to `limit` of a group's entries which committed by `through`.
pub fn remove_through(
    engine: &dyn StorageEngine,
    group: &GroupKey,
    through: Timestamp,
    limit: usize,
) -> Result<Vec<Edit>> {
    let mut removals = Vec::new();
    if through > Timestamp::ZERO {
        let mut cursor = engine.cursor(Column::Journal);
        cursor.seek(group.as_bytes());
        while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes())) {
            if removals.len() == limit {
                break;
            }
            let at = leading_timestamp(value);
            removals.extend((at <= through).then(|| removal(key, at)));
            cursor.next();
        }
    }
    Ok(removals.into_flattened())
}

/// The edits that take keys out of a group's entries of one commit. An entry that is left with none goes.
pub fn unlist(engine: &dyn StorageEngine, group: &GroupKey, at: Timestamp, keys: &BTreeSet<&Key>) -> Result<Vec<Edit>> {
    let prefix = [&group.shard().0.to_be_bytes()[..], &at.0.to_be_bytes(), group.as_bytes()].concat();
    let (mut timeline, mut edits) = (engine.cursor(Column::Timeline), Vec::new());
    timeline.seek(&prefix);
    while let Some((key, _)) = timeline.pair()?.filter(|(key, _)| key.starts_with(&prefix)) {
        let journal_key = &key[size_of::<ShardId>() + TIMESTAMP_BYTES..];
        if let Some(value) = engine.get(Column::Journal, journal_key)? {
            let mut stored: Stored<Key> = decode_compact(&value)?;
            let count = stored.keys.len();
            stored.keys.retain(|key| !keys.contains(key));
            if stored.keys.is_empty() {
                edits.extend(removal(journal_key, at));
            } else if stored.keys.len() < count {
                let (key, value) = (Bytes::copy_from_slice(journal_key), Some(encode(&stored).into()));
                edits.push(Edit { column: Column::Journal, key, value });
            }
        }
        timeline.next();
    }
    Ok(edits)
}

fn split(journal_key: &[u8]) -> (&[u8], u64) {
    let (group, position) = journal_key.split_last_chunk().expect("a journal key ends with a position");
    (group, u64::from_be_bytes(*position))
}

fn load(engine: &dyn StorageEngine, journal_key: &[u8], value: &[u8], table: Oid) -> Result<LogEntry> {
    let Stored::<Key> { committed_at, txn, role, spans_groups, keys } = decode_compact(value)?;
    let change = |key: Key| {
        let old = versions::get(engine, key.as_bytes(), committed_at.just_before())?.value;
        Ok(Change { old, new: versions::get(engine, key.as_bytes(), committed_at)?.value, key })
    };
    let changes =
        keys.into_iter().filter(|key| table == ANY_TABLE || key.table() == table).map(change).collect::<Result<_>>()?;
    let (group, position) = split(journal_key);
    let group = GroupKey::from_bytes(group);
    Ok(LogEntry { group, position, committed_at, txn, role, spans_groups, changes })
}

/// Up to `limit` of a group's entries after position `after` that committed within `times`.
/// It stops early once they reach `bytes_max`.
pub fn of_group(
    engine: &dyn StorageEngine,
    group: &GroupKey,
    after: u64,
    times: RangeInclusive<Timestamp>,
    limit: usize,
    bytes_max: usize,
) -> Result<Vec<LogEntry>> {
    let mut cursor = engine.cursor(Column::Journal);
    cursor.seek(&[group.as_bytes(), &after.saturating_add(1).to_be_bytes()].concat());
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes())) {
        if entries.len() == limit || bytes >= bytes_max {
            break;
        }
        if times.contains(&leading_timestamp(value)) {
            let entry = load(engine, key, value, ANY_TABLE)?;
            bytes += entry.bytes();
            entries.push(entry);
        }
        cursor.next();
    }
    Ok(entries)
}

/// The position at which a group stood at `at`: that of its last entry before the first which committed later. `None` if
/// none did. If that entry is not later than `discarded_through`, it gives the position before the next change, at which
/// the rows were the same.
///
/// An entry that is further on may have committed by `at` too. Its own position would vouch for changes not yet seen, so
/// each such entry only adds one. The result then rises with every commit, and no two states share it.
pub fn position_at(
    engine: &dyn StorageEngine,
    group: &GroupKey,
    at: Timestamp,
    discarded_through: Timestamp,
) -> Result<Option<u64>> {
    let Some(later) = positions_within(engine, group, &(Timestamp(at.0 + 1)..=Timestamp::MAX))? else {
        return Ok(None);
    };
    let mut cursor = engine.cursor(Column::Journal);
    let first_later = [group.as_bytes(), &later.start().to_be_bytes()].concat();
    cursor.seek_before(&first_later);
    // Entries are discarded in no particular order, so one that is left may have had successors.
    let is_kept = |(key, value): &(&[u8], &[u8])| {
        key.starts_with(group.as_bytes()) && leading_timestamp(value) > discarded_through
    };
    let mut position = cursor.pair()?.filter(is_kept).map_or(later.start() - 1, |(key, _)| split(key).1);

    cursor.seek(&first_later);
    while let Some((_, value)) = cursor.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes())) {
        position += u64::from(leading_timestamp(value) <= at);
        cursor.next();
    }
    Ok(Some(position))
}

/// The first and last of a group's positions that committed within `times`.
///
/// Positions are not in the order of their times, since a two-phase commit may be resolved after a later commit. So it
/// reads both the group's journal and the shard's timeline for those times, in step, until either has given the answer.
pub fn positions_within(
    engine: &dyn StorageEngine,
    group: &GroupKey,
    times: &RangeInclusive<Timestamp>,
) -> Result<Option<RangeInclusive<u64>>> {
    let (mut journal, mut timeline) = (engine.cursor(Column::Journal), engine.cursor(Column::Timeline));
    let shard = group.shard().0.to_be_bytes();
    journal.seek(group.as_bytes());
    timeline.seek(&[&shard[..], &times.start().0.to_be_bytes()].concat());

    let mut found: Option<RangeInclusive<u64>> = None;
    while let Some(of_group) = journal.pair()?.filter(|(key, _)| key.starts_with(group.as_bytes()))
        && let Some((key, time)) = timeline.pair()?.filter(|(key, _)| key.starts_with(&shard))
        && leading_timestamp(time) <= *times.end()
    {
        for (key, value) in [of_group, (&key[shard.len() + TIMESTAMP_BYTES..], time)] {
            let (its_group, position) = split(key);
            if its_group == group.as_bytes() && times.contains(&leading_timestamp(value)) {
                let (first, last) = found.map_or((position, position), RangeInclusive::into_inner);
                found = Some(first.min(position)..=last.max(position));
            }
        }
        journal.next();
        timeline.next();
    }
    Ok(found)
}

/// The shards' entries after `after` and up to `through`, in order, with the place up to which they are complete.
/// It stops between two transactions once they reach `bytes_max`, and within one at twice that. The entries have only
/// their changes to `table`, which may be [`ANY_TABLE`].
pub fn of_shards(
    engine: &dyn StorageEngine,
    shards: &[ShardId],
    table: Oid,
    after: &LogPlace,
    through: Timestamp,
    bytes_max: usize,
) -> Result<(Vec<LogEntry>, LogPlace)> {
    let mut cursor = engine.cursor(Column::Timeline);
    // The shard's first timeline key from `start` on, after its time so that keys sort by that.
    let mut first_from = |shard: ShardId, start: &[u8]| -> Result<_> {
        cursor.seek(start);
        let pair = cursor.pair()?.filter(|(key, _)| key.starts_with(&shard.0.to_be_bytes()));
        let next = pair.map(|(key, time)| (leading_timestamp(time), shard, key.to_vec()));
        Ok(next.filter(|(time, ..)| *time <= through))
    };
    let mut heads = BTreeSet::new();
    for &shard in shards {
        heads.extend(first_from(shard, &after.start_in(shard))?);
    }
    let (mut entries, mut bytes) = (Vec::<LogEntry>::new(), 0);
    while let Some((time, shard, mut key)) = heads.pop_first() {
        let end = match entries.last() {
            Some(last) if bytes >= bytes_max && time > last.committed_at => Some(LogPlace::after(time.just_before())),
            Some(last) if bytes >= 2 * bytes_max => Some(LogPlace::past(last)),
            _ => None,
        };
        if let Some(end) = end {
            return Ok((entries, end));
        }
        let journal_key = &key[size_of::<ShardId>() + TIMESTAMP_BYTES..];
        if let Some(value) = engine.get(Column::Journal, journal_key)? {
            let entry = load(engine, journal_key, &value, table)?;
            bytes += entry.bytes().max(value.len());
            entries.push(entry);
        }
        key.push(0);
        heads.extend(first_from(shard, &key)?);
    }
    Ok((entries, LogPlace::after(through)))
}
