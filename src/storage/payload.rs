//! What a log record says. It holds row changes and never SQL, so every replica applies it alike.

use crate::purge::Edit;
use crate::versions::Version;
use crate::{GroupKey, Key, KeyRange, Pair};
use bytes::Bytes;
use henge_base::{NodeId, Oid, ShardId, Timestamp, TxnId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Payload {
    Entries(Entries),
    /// Decisions that no prepared write needs any more, by primary group and attempt.
    Forget(Vec<(GroupKey, TxnId)>),
    /// Empties a shard that is about to arrive, or that has left.
    Wipe(ShardId),
    /// Part of an arriving shard.
    Ingest(Vec<Pair>),
    /// What an arriving shard's old owner logged while it was being copied.
    Replay(Vec<Entries>),
    /// The times through which arriving shards' old owner may have discarded their history.
    Discarded(Vec<(ShardId, Timestamp)>),
}

/// One transaction's entries in the logs of groups that share a leader. They are kept or dropped whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entries {
    pub author: Author,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub txn: TxnId,
    /// One try at committing. Intents and outcomes belong to it, so a fresh try starts clean.
    pub attempt: TxnId,
    /// The smaller one waits for another's intent; the larger one backs off.
    pub priority: TxnId,
    pub role: Oid,
    pub spans_groups: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub group: GroupKey,
    /// The group's state once this entry is applied.
    pub state: GroupState,
    pub action: Action,
    pub decision: Option<Decision>,
}

/// It outlives the trimming of the log and the deletion of the group's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    pub position: u64,
    pub timestamp: Timestamp,
    /// The last position that changed rows.
    pub changed_position: u64,
    /// The leader of the next position, if it is in the roster.
    pub nominee: NodeId,
    /// Another node whose site made the last `streak` writes.
    pub contender: NodeId,
    pub streak: u8,
}

/// Writes are in the order of their keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Commit(Vec<Write>),
    Prepare(Arc<Intent>),
    /// Commits or discards one of the author's intents, if it is there.
    Resolve {
        part: u32,
        outcome: Outcome,
    },
    /// Removes the group's state. Its next entry, if it ever has one, is that of a new group.
    Forget,
    /// Removes versions and log entries ahead of the retention. It changes no current row.
    Purge(Vec<Edit>),
    /// Stores some writes of a large commit, beside the author's table intent.
    Chunk {
        number: u32,
        bytes: Bytes,
    },
    /// Applies writes of a large commit that has been decided. Its table intent guards them until all are applied.
    Load {
        committed_at: Timestamp,
        writes: Vec<Write>,
    },
}

/// Its encoding is in `patch.rs`.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub key: Key,
    pub new: Option<Bytes>,
    pub old: Version,
}

/// Prepared writes: durable locks on their keys. A large group's are split into numbered parts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub author: Author,
    pub group: GroupKey,
    pub part: u32,
    /// The group whose log decides the attempt.
    pub primary: GroupKey,
    pub prepared_at: Timestamp,
    pub writes: Vec<Write>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Committed(Timestamp),
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub expires_at: Timestamp,
    pub outcome: Outcome,
}

/// Stands for all of a shard's groups in the keys of decisions, which last for up to an hour. A group's own key may be
/// made of a value that has been erased by then. Format 2 used that key, so a decision is looked for under both.
pub fn decisions_in(shard: ShardId) -> GroupKey {
    GroupKey::in_shard(shard, 0, &[])
}

pub fn outcome_key(group: &GroupKey, attempt: TxnId) -> Vec<u8> {
    [group.as_bytes(), &attempt.0.to_be_bytes()].concat()
}

impl Write {
    /// Those of `writes`, which are in the order of their keys, that lie in `range`.
    pub fn in_range<'a>(writes: &'a [Self], range: &'a KeyRange) -> impl Iterator<Item = &'a Self> {
        let from_start = &writes[writes.partition_point(|write| write.key.as_bytes() < &range.start[..])..];
        let within = from_start.iter().take_while(|write| write.key.as_bytes() < &range.end[..]);
        within.filter(|write| range.has_table_of(&write.key))
    }
}

impl Intent {
    pub fn write_of(&self, key: &Key) -> Option<&Write> {
        self.writes.binary_search_by(|write| write.key.cmp(key)).ok().map(|place| &self.writes[place])
    }

    pub fn new_row(&self, key: &Key) -> Option<&[u8]> {
        self.write_of(key)?.new.as_deref()
    }

    pub fn storage_key(&self) -> Vec<u8> {
        [&outcome_key(&self.group, self.author.attempt)[..], &self.part.to_be_bytes()].concat()
    }
}

impl Payload {
    /// The entries that take a position in this replica group's logs.
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Entries(entries) => &entries.entries,
            _ => &[],
        }
    }

    /// Roughly the encoded size, for flow control.
    pub fn size(&self) -> usize {
        match self {
            Self::Entries(entries) => entries.size(),
            Self::Forget(decisions) => 32 * decisions.len(),
            Self::Wipe(_) | Self::Discarded(_) => 0,
            Self::Ingest(pairs) => pairs.iter().map(|pair| pair.key.len() + pair.value.len()).sum(),
            Self::Replay(all) => all.iter().map(Entries::size).sum(),
        }
    }
}

impl Entries {
    fn size(&self) -> usize {
        let length = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        let write_size =
            |write: &Write| 16 + write.key.as_bytes().len() + length(&write.new) + length(&write.old.value);
        let entry_size = |entry: &Entry| match &entry.action {
            Action::Chunk { bytes, .. } => bytes.len(),
            Action::Commit(writes) | Action::Load { writes, .. } => writes.iter().map(write_size).sum(),
            Action::Prepare(intent) => intent.writes.iter().map(write_size).sum(),
            Action::Purge(edits) => edits.iter().map(|edit| 8 + edit.key.len() + length(&edit.value)).sum(),
            Action::Resolve { .. } | Action::Forget => 0,
        };
        self.entries.iter().map(|entry| 64 + entry_size(entry)).sum()
    }
}
