//! Where a large commit keeps its records. `docs/design/large.md` has the protocol.
//!
//! Each shard has one entity group for them, which never holds a row. An attempt prepares a *table intent* there,
//! whose keys name the tables that it writes in the shard, and then stores the writes themselves as numbered *chunks*.

use crate::payload::{Intent, outcome_key};
use crate::reserved::LARGE_COMMITS;
use crate::{GroupKey, Key, KeyRange};
use henge_base::{Oid, ShardId, TxnId};

/// In the primary group only: an intent without keys, which the decision resolves.
pub const ANCHOR_PART: u32 = 0;
/// The table intent. Resolving it deletes the attempt's chunks in the shard.
pub const TABLES_PART: u32 = 1;

pub fn group_in(shard: ShardId) -> GroupKey {
    GroupKey::in_shard(shard, LARGE_COMMITS, &[])
}

pub fn is_its_group(group: &GroupKey) -> bool {
    group.root() == LARGE_COMMITS
}

/// The key by which a table intent holds a table, whose entity groups are those of `root`.
pub fn table_key(shard: ShardId, table: Oid, root: Oid) -> Key {
    group_in(shard).key(table, &root.to_be_bytes())
}

impl Intent {
    pub fn is_table_intent(&self) -> bool {
        self.part == TABLES_PART && is_its_group(&self.group)
    }

    /// For a table intent, as are the two below.
    pub fn holds_table(&self, table: Oid) -> bool {
        self.writes.binary_search_by_key(&table, |write| write.key.table()).is_ok()
    }

    pub fn holds_under(&self, root: Oid) -> bool {
        self.writes.iter().any(|write| write.key.suffix()[size_of::<Oid>()..].starts_with(&root.to_be_bytes()))
    }

    pub fn overlaps(&self, range: &KeyRange) -> bool {
        match range.only_table() {
            Some(table) => self.holds_table(table),
            None => range.only_root().is_none_or(|root| self.holds_under(root)),
        }
    }
}

pub fn chunk_key(group: &GroupKey, attempt: TxnId, number: u32) -> Vec<u8> {
    [&outcome_key(group, attempt)[..], &number.to_be_bytes()].concat()
}
