//! Prepared writes that hold whole tables of a shard, for a commit that is too large to name its keys in memory.
//!
//! A table intent is logged in one entity group and binds the leaders of all the others. They *hear* of it before it is
//! visible, and from then on propose nothing until they have applied it. So whatever was proposed in ignorance of it is
//! earlier than its leader's clock once it is visible, and whatever is later is applied after it on every replica.

use crate::{Claim, Intents, Replica, State};
use henge_base::{Oid, ShardId, Timestamp};
use henge_storage::large;
use henge_storage::payload::Intent;
use henge_storage::{Key, KeyRange};

/// Tables that share a stripe each seem to have the other's writes too.
const TABLE_STRIPES: usize = 1 << 12;

/// A table intent may do anything to any key.
fn claim(intent: &Intent) -> Claim<'_> {
    Claim { intent, deletes: true }
}

impl Intents {
    pub fn has_table_intents(&self) -> bool {
        self.table_intent_count > 0
    }

    pub fn on_tables_in(&self, shard: ShardId) -> impl Iterator<Item = &Intent> {
        let of_group = self.has_table_intents().then(|| self.of_group(&large::group_in(shard)));
        of_group.into_iter().flatten().filter(|intent| intent.is_table_intent())
    }

    /// The claims on the key itself and on its table.
    pub fn all_on<'a>(&'a self, key: &Key) -> impl Iterator<Item = Claim<'a>> + use<'a> {
        let on_table = self.on_tables_in(key.shard()).find(|intent| intent.holds_table(key.table()));
        self.on_key(key).into_iter().chain(on_table.map(claim))
    }

    pub(super) fn on_tables_of<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = Claim<'a>> {
        self.on_tables_in(range.shard()).filter(|intent| intent.overlaps(range)).map(claim)
    }
}

/// When this process last applied a write to each table, or a later time.
pub(crate) struct TableTimes(Box<[Timestamp]>);

impl Default for TableTimes {
    fn default() -> Self {
        Self(vec![Timestamp::ZERO; TABLE_STRIPES].into())
    }
}

impl TableTimes {
    pub fn note(&mut self, table: Oid, written_at: Timestamp) {
        let latest = &mut self.0[table as usize % TABLE_STRIPES];
        *latest = written_at.max(*latest);
    }
}

impl State {
    /// At or above every version of the table that is stored here, if this node is leased. It has then applied all of
    /// this view's records itself, and whatever came by a restart, a copy or a move lies below the view's floor.
    pub fn last_write_to(&self, table: Oid) -> Timestamp {
        self.store.table_times.0[table as usize % TABLE_STRIPES].max(self.view().floor)
    }
}

impl Replica {
    /// The time that safe time must reach before every table intent that this node has heard of is applied, or dropped.
    pub fn table_intents_heard(&self) -> Timestamp {
        self.activity.table_intents_heard()
    }
}
