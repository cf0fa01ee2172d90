//! Applying records: the state that the log describes, and what of it is kept in memory.

use crate::bundles::Bundles;
use crate::table_intents::TableTimes;
use crate::{Epoch, Identity, Intents, Replica, State};
use henge_base::{Gid, Result, ShardId, Timestamp};
use henge_storage::codec::{decode_compact, decode_sequence};
use henge_storage::payload::{
    Action, Author, Entries, Entry, GroupState, Intent, Outcome, Payload, Write, decisions_in, outcome_key,
};
use henge_storage::reserved::CATALOG_HEAD;
use henge_storage::{Batch, Column, GroupKey, Key, KeyRange, Pair, StorageEngine, journal, large, purge, versions};
use quick_cache::UnitWeighter;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use rustc_hash::FxBuildHasher;
use std::sync::Arc;

const GROUPS_CACHED_MAX: usize = 200_000;
/// A record with more entries is of bulk work. Its groups would crowd those that are in use out of the cache.
const ENTRIES_CACHED_MAX: usize = 256;

pub fn catalog_group(gid: Gid) -> GroupKey {
    GroupKey::in_shard(ShardId::catalog_of(gid), CATALOG_HEAD, &[])
}

fn read_group(engine: &dyn StorageEngine, group: &GroupKey) -> Result<GroupState> {
    let unused = GroupState { nominee: group.first_leader(), ..GroupState::default() };
    engine.get(Column::Groups, group.as_bytes())?.map_or(Ok(unused), |state| decode_compact(&state))
}

/// Groups' states that were read without the lock, each with the epoch in which its read began.
#[derive(Default)]
pub struct LoadedGroups(Vec<(GroupKey, GroupState, Epoch)>);

impl Replica {
    pub fn load_groups(&self, groups: Vec<GroupKey>) -> Result<LoadedGroups> {
        let load = |group| {
            let epoch = self.epoch();
            read_group(&*self.engine, &group).map(|state| (group, state, epoch))
        };
        groups.into_iter().map(load).collect::<Result<_>>().map(LoadedGroups)
    }

    /// Keeps in memory those that are still what the store holds.
    pub fn install_groups(&self, state: &mut State, loaded: LoadedGroups) {
        for (group, stored, epoch) in loaded.0 {
            if !self.may_have_changed(group.as_bytes(), epoch) && state.store.groups.peek(&group).is_none() {
                state.store.groups.insert(group, stored);
            }
        }
    }
}

impl State {
    /// Whether the group's state should go through [`Replica::load_groups`] before it is asked for.
    pub fn must_load(&self, group: &GroupKey) -> bool {
        !self.store.may_read_disk && self.store.groups.peek(group).is_none()
    }

    /// Runs `check`, for which no group must be loaded if `is_allowed`. It is a last resort.
    pub fn allowing_disk<T>(&mut self, is_allowed: bool, check: impl FnOnce(&mut Self) -> T) -> T {
        self.store.may_read_disk = is_allowed;
        let answer = check(self);
        self.store.may_read_disk = false;
        answer
    }
}

pub struct Store {
    engine: Arc<dyn StorageEngine>,
    /// Its hasher has no random seed, so that a simulated run evicts alike each time.
    groups: Cache<GroupKey, GroupState, UnitWeighter, FxBuildHasher>,
    /// Whether a check may ask for groups that are not in memory.
    may_read_disk: bool,
    pub intents: Intents,
    bundles: Bundles,
    pub(super) table_times: TableTimes,
    pub catalog_group: GroupKey,
    pub catalog_head: Key,
    pub catalog_version: Timestamp,
}

impl Store {
    pub(super) fn open(engine: Arc<dyn StorageEngine>, identity: &Identity, is_copying: bool) -> Result<Self> {
        let catalog_group = catalog_group(identity.gid);
        let catalog_head = catalog_group.key(CATALOG_HEAD, &[]);
        let lifecycle = DefaultLifecycle::default();
        let mut store = Self {
            engine: engine.clone(),
            groups: Cache::with(GROUPS_CACHED_MAX, GROUPS_CACHED_MAX as u64, UnitWeighter, FxBuildHasher, lifecycle),
            may_read_disk: false,
            intents: Intents::default(),
            bundles: Bundles::default(),
            table_times: TableTimes::default(),
            catalog_group,
            catalog_head,
            catalog_version: Timestamp::ZERO,
        };
        if !is_copying {
            store.catalog_version = versions::newest(&*engine, store.catalog_head.as_bytes())?.written_at;
            let mut cursor = engine.cursor(Column::Intents);
            cursor.seek(&[]);
            while let Some((_, bundle)) = cursor.pair()? {
                // The batch would only say what is stored already.
                store.add_bundle(&mut Batch::default(), bundle)?;
                cursor.next();
            }
        }
        Ok(store)
    }

    fn add_bundle(&mut self, batch: &mut Batch, stored: &[u8]) -> Result<()> {
        decode_sequence(stored)?.iter().for_each(|intent| self.add_intent(intent));
        self.bundles.write_changes(batch);
        Ok(())
    }

    fn add_intent(&mut self, intent: &Arc<Intent>) {
        if let Some(replaced) = self.intents.insert(intent, self.bundles.add(intent)) {
            self.bundles.remove(replaced);
        }
    }

    pub fn group(&mut self, group: &GroupKey) -> Result<GroupState> {
        if let Some(state) = self.groups.get(group) {
            return Ok(*state);
        }
        let state = read_group(&*self.engine, group)?;
        self.groups.insert(group.clone(), state);
        Ok(state)
    }

    /// The caller writes `batch` before it lets go of the replica's lock.
    pub(super) fn apply(&mut self, batch: &mut Batch, payload: &Payload) -> Result<()> {
        match payload {
            Payload::Entries(entries) => {
                for entry in &entries.entries {
                    self.advance_cached_group(entry, entries.entries.len() <= ENTRIES_CACHED_MAX);
                    self.apply_entry(batch, &entries.author, entry);
                }
                self.bundles.write_changes(batch);
            }
            // A move that lost one of these records goes on for a little before it starts over, so gaps are no fault.
            Payload::Replay(all) => {
                for Entries { author, entries } in all {
                    for entry in entries {
                        self.groups.remove(&entry.group);
                        self.apply_entry(batch, author, entry);
                    }
                    self.bundles.write_changes(batch);
                }
            }
            Payload::Discarded(_) => {}
            Payload::Forget(decisions) => {
                for (group, attempt) in decisions {
                    batch.delete(Column::Outcomes, &[&outcome_key(group, *attempt)]);
                }
            }
            Payload::Wipe(shard) => {
                let KeyRange { start, end, .. } = KeyRange::whole_shard(*shard);
                Column::sharded().iter().for_each(|column| batch.delete_range(*column, &start, &end));
                self.intents.remove_shard(*shard);
                self.bundles.forget_shard(*shard);
                self.groups.retain(|group, _| group.shard() != *shard);
            }
            Payload::Ingest(pairs) => {
                for Pair { column, key, value } in pairs {
                    match column {
                        Column::Intents => self.add_bundle(batch, value)?,
                        _ => batch.put(*column, &[key], &[value]),
                    }
                }
            }
        }
        Ok(())
    }

    /// Checks an entry against its group's last, if that is in memory. Applying never waits for the disk.
    fn advance_cached_group(&mut self, Entry { group, state, action, .. }: &Entry, is_worth_caching: bool) {
        assert!(state.changed_position <= state.position, "a group's last change is within its log");
        if let Some(mut last) = self.groups.get_mut(group) {
            let expected = if matches!(action, Action::Forget) { 0 } else { last.position + 1 };
            assert_eq!(state.position, expected, "a group's positions rise by one");
            // The entries of one record share its timestamp.
            assert!(state.timestamp >= last.timestamp, "a group's timestamps never fall");
            *last = *state;
            return;
        }
        if is_worth_caching {
            self.groups.insert(group.clone(), *state);
        }
    }

    fn apply_entry(&mut self, batch: &mut Batch, author: &Author, entry: &Entry) {
        let Entry { group, state, action, decision } = entry;
        match action {
            Action::Forget => batch.delete(Column::Groups, &[group.as_bytes()]),
            _ => batch.put_encoded(Column::Groups, &[group.as_bytes()], state),
        }
        if let Some(decision) = decision {
            batch.put_encoded(
                Column::Outcomes,
                &[&outcome_key(&decisions_in(group.shard()), author.attempt)],
                decision,
            );
        }
        match action {
            Action::Commit(writes) => self.commit(batch, entry, author, state.timestamp, writes),
            Action::Forget => {}
            Action::Purge(edits) => purge::apply(batch, group.shard(), state.timestamp, edits),
            Action::Chunk { number, bytes } => {
                // One that was queued behind its intent's resolution would never be deleted.
                if self.intents.get(author.attempt, group, large::TABLES_PART).is_some() {
                    batch.put(Column::Chunks, &[&large::chunk_key(group, author.attempt, *number)], &[bytes]);
                }
            }
            Action::Load { committed_at, writes } => self.commit(batch, entry, author, *committed_at, writes),
            Action::Prepare(intent) => self.add_intent(intent),
            Action::Resolve { part, outcome } => {
                let Some((intent, slot)) = self.intents.remove(author.attempt, group, *part) else { return };
                self.bundles.remove(slot);
                if large::is_its_group(group) {
                    if intent.is_table_intent() {
                        let [first, end] = [0, u32::MAX].map(|number| large::chunk_key(group, author.attempt, number));
                        batch.delete_range(Column::Chunks, &first, &end);
                    }
                    return;
                }

                // An intent later than its commit came from a repeated message, after the real one.
                if let Outcome::Committed(at) = *outcome
                    && intent.prepared_at <= at
                {
                    self.commit(batch, entry, &intent.author, at, &intent.writes);
                }
            }
        }
    }

    fn commit(&mut self, batch: &mut Batch, entry: &Entry, author: &Author, at: Timestamp, writes: &[Write]) {
        for write in writes {
            assert!(write.old.written_at < at, "a row's versions have rising timestamps");
            versions::write(batch, &write.key, at, &write.new, &write.old);
            self.table_times.note(write.key.table(), at);
        }
        if entry.group == self.catalog_group {
            self.catalog_version = self.catalog_version.max(at);
        } else {
            journal::append(batch, &entry.group, entry.state.position, at, author, writes);
        }
    }
}
