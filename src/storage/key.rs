//! Row keys, and the ranges that scans and commit checks work on.
//!
//! A key is `shard(2) root(4) group-values table(4) rest length(2)`, big-endian. `group-values` and
//! `rest` are order-preserving encodings in which no value is a prefix of another. `length` is that of
//! the part before `table`, so that a key names its entity group without the help of a schema.

use crate::packed::Packed;
use crate::reserved::REQUEST_RECORDS;
use henge_base::{NodeId, Oid, ShardId};
use serde::{Deserialize, Serialize};
use std::borrow::Borrow;
use std::ops::Bound;

const SHARD_BYTES: usize = 2;
const GROUP_HEADER_BYTES: usize = SHARD_BYTES + 4;
const TABLE_BYTES: usize = 4;
const LENGTH_BYTES: usize = 2;

/// The longest `group-values` plus `rest`. Callers refuse longer keys.
pub const KEY_BYTES_MAX: usize = 16 << 10;

/// In a [`KeyRange`], stands for all tables.
pub const ANY_TABLE: Oid = 0;

/// Names an entity group. It is the common prefix of the group's keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKey(Packed<30>);

impl GroupKey {
    /// The hash is frozen: stored keys depend on it.
    pub fn hashed(shard_count: u16, root: Oid, values: &[u8]) -> Self {
        let shard = xxhash_rust::xxh3::xxh3_64(values) % u64::from(shard_count);
        Self::in_shard(ShardId(shard as u16), root, values)
    }

    pub fn in_shard(shard: ShardId, root: Oid, values: &[u8]) -> Self {
        Self(Packed::concat(&[&shard.0.to_be_bytes(), &root.to_be_bytes(), values]))
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(Packed::concat(&[bytes]))
    }

    pub fn shard(&self) -> ShardId {
        shard_of(&self.0)
    }

    pub fn root(&self) -> Oid {
        read_oid(&self.0[SHARD_BYTES..])
    }

    pub fn values(&self) -> &[u8] {
        &self.0[GROUP_HEADER_BYTES..]
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The group of a request's record, in a shard and with a first leader that the request names.
    pub fn of_placed_request(shard: ShardId, leader: NodeId, id: &[u8; 16]) -> Self {
        Self::in_shard(shard, REQUEST_RECORDS, &[&id[..], &leader.to_be_bytes()].concat())
    }

    /// The nominee for the group's first position. It is 0, which stands for the home, unless the key names one.
    pub fn first_leader(&self) -> NodeId {
        match self.values().get(16..) {
            Some(&[high, low]) if self.root() == REQUEST_RECORDS => NodeId::from_be_bytes([high, low]),
            _ => 0,
        }
    }

    /// Every row of the group.
    pub fn range(&self) -> KeyRange {
        KeyRange::prefix(&self.0)
    }

    pub fn key(&self, table: Oid, rest: &[u8]) -> Key {
        let length = u16::try_from(self.0.len()).expect("callers enforce KEY_BYTES_MAX");
        Key(Packed::concat(&[&self.0, &table.to_be_bytes(), rest, &length.to_be_bytes()]))
    }
}

impl Borrow<[u8]> for GroupKey {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(Packed<46>);

impl Key {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(Packed::concat(&[bytes]))
    }

    pub fn in_group(group: &[u8], suffix: &[u8]) -> Self {
        Self(Packed::concat(&[group, suffix]))
    }

    /// What follows the group's key.
    pub fn suffix(&self) -> &[u8] {
        &self.0[group_of(&self.0).len()..]
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn shard(&self) -> ShardId {
        shard_of(&self.0)
    }

    pub fn group(&self) -> GroupKey {
        GroupKey::from_bytes(group_of(&self.0))
    }

    pub fn root(&self) -> Oid {
        read_oid(&self.0[SHARD_BYTES..])
    }

    pub fn table(&self) -> Oid {
        table_of(&self.0)
    }

    pub fn rest(&self) -> &[u8] {
        &self.0[group_of(&self.0).len() + TABLE_BYTES..self.0.len() - LENGTH_BYTES]
    }

    /// Sorts the keys of one table in primary-key order, whatever their shards.
    pub fn without_shard(&self) -> &[u8] {
        &self.0[SHARD_BYTES..]
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// Every stored key outside the log begins with its shard.
pub fn shard_of(key: &[u8]) -> ShardId {
    ShardId(u16::from_be_bytes([key[0], key[1]]))
}

pub fn group_of(key: &[u8]) -> &[u8] {
    &key[..usize::from(u16::from_be_bytes([key[key.len() - 2], key[key.len() - 1]]))]
}

pub fn table_of(key: &[u8]) -> Oid {
    read_oid(&key[group_of(key).len()..])
}

fn read_oid(bytes: &[u8]) -> Oid {
    Oid::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// The least byte string above everything that begins with `prefix`, if there is one.
pub fn prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte != 0xff)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

/// A half-open range of encoded values. The default holds everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bounds {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl Bounds {
    pub fn prefix(prefix: &[u8]) -> Self {
        Self { start: prefix.to_vec(), end: prefix_end(prefix) }
    }

    fn under(&self, prefix: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let end = match &self.end {
            Some(end) => [prefix, end].concat(),
            None => prefix_end(prefix).expect("no key begins with 0xff alone"),
        };
        ([prefix, &self.start].concat(), end)
    }
}

/// Some of the rows of one table or index.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Span {
    /// Those of one entity group whose `rest` is within bounds.
    Group { group: GroupKey, table: Oid, rest: Bounds },
    /// Those of every group under `root` whose `group-values` are within bounds, in all data shards.
    Table { root: Oid, table: Oid, groups: Bounds },
}

impl Span {
    pub fn table(&self) -> Oid {
        match self {
            Self::Group { table, .. } | Self::Table { table, .. } => *table,
        }
    }

    /// The part of this span that lies in `shard`.
    pub fn range_in(&self, shard: ShardId) -> KeyRange {
        let (start, end) = match self {
            Self::Group { group, table, rest } => rest.under(&[group.as_bytes(), &table.to_be_bytes()].concat()),
            Self::Table { root, groups, .. } => groups.under(GroupKey::in_shard(shard, *root, &[]).as_bytes()),
        };
        KeyRange { start, end, table: self.table() }
    }
}

/// The keys of `table` from `start` up to `end`, all in one shard.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub table: Oid,
}

impl KeyRange {
    fn prefix(prefix: &[u8]) -> Self {
        let (start, end) = Bounds::default().under(prefix);
        Self { start, end, table: ANY_TABLE }
    }

    pub fn whole_shard(shard: ShardId) -> Self {
        Self::prefix(&shard.0.to_be_bytes())
    }

    pub fn shard(&self) -> ShardId {
        shard_of(&self.start)
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// Whether `key` is within the bounds, whatever its table.
    pub fn spans(&self, key: &[u8]) -> bool {
        self.start.as_slice() <= key && key < self.end.as_slice()
    }

    /// What a scan has yet to visit once it has reached `key`.
    pub fn beyond(&self, key: &[u8], reverse: bool) -> Self {
        if reverse {
            Self { start: self.start.clone(), end: key.to_vec(), table: self.table }
        } else {
            Self { start: [key, &[0]].concat(), end: self.end.clone(), table: self.table }
        }
    }

    /// What a scan has visited when `rest` is left.
    pub fn without(mut self, rest: &Self, reverse: bool) -> Self {
        if reverse {
            self.start.clone_from(&rest.end);
        } else {
            self.end.clone_from(&rest.start);
        }
        self
    }

    /// For the `range` method of ordered maps. Filter what it yields with `has_table_of`.
    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Included(&self.start), Bound::Excluded(self.end.as_slice().max(&self.start)))
    }

    pub fn only_table(&self) -> Option<Oid> {
        Some(self.table).filter(|table| *table != ANY_TABLE)
    }

    /// The root of all its groups, if its bounds show that there is only one.
    pub fn only_root(&self) -> Option<Oid> {
        let header = self.start.get(..GROUP_HEADER_BYTES).filter(|header| self.end.starts_with(header))?;
        Some(read_oid(&header[SHARD_BYTES..]))
    }

    pub fn has_table_of(&self, key: &Key) -> bool {
        self.table == ANY_TABLE || key.table() == self.table
    }
}
