//! What the layers above may ask of a replica's state.
//!
//! They never hold the replica's lock themselves. They are lent the [`State`] for the length of a closure, by
//! [`Replica::inspect`] or [`Replica::wait_until`], so the lock cannot be kept across an `await`. All that they can
//! change through it is the clock, and the log by proposing to it.

use crate::{Intents, Replica, State};
use henge_base::{Result, Timestamp};
use henge_paxos::View;
use henge_storage::payload::GroupState;
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key, KeyRange};
use std::sync::Arc;

impl Replica {
    /// Runs `look` on the state of one moment. It must be brief, since all the replica's work waits for it.
    pub fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.lock())
    }
}

impl State {
    /// The view that is installed here. It may not have started.
    pub fn view(&self) -> &Arc<View> {
        self.paxos.view()
    }

    /// Whether this node has ever made a promise.
    pub fn has_voted(&self) -> bool {
        self.paxos.promised().round > 0
    }

    /// Whether it has been offered a view that it must catch up for.
    pub fn awaits_install(&self) -> bool {
        self.paxos.needed_for_install().is_some()
    }

    /// At or above every timestamp that this node has issued or heard of.
    pub fn clock(&self) -> Timestamp {
        self.paxos.clock()
    }

    /// Makes whatever this node proposes from now on later than `timestamp`.
    pub fn observe(&mut self, timestamp: Timestamp) {
        self.paxos.observe(timestamp);
    }

    /// How many records this node has proposed.
    pub fn proposed(&self) -> u64 {
        self.paxos.proposed()
    }

    /// Whether so few of its proposals are in flight that it may make another.
    pub fn has_room(&self) -> bool {
        self.paxos.has_room()
    }

    /// A group's state as of its last applied entry.
    pub fn applied_group(&mut self, group: &GroupKey) -> Result<GroupState> {
        self.store.group(group)
    }

    /// The prepared writes that have been applied, and not yet resolved.
    pub fn intents(&self) -> &Intents {
        &self.store.intents
    }

    /// The prepared writes that this node has proposed, and not yet applied.
    pub fn queued_intents(&self) -> &Intents {
        &self.queue.intents
    }

    /// The last version of a row that this node has proposed, if that is not applied yet.
    pub fn queued_version(&self, key: &Key) -> Option<Version> {
        self.queue.version(key)
    }

    pub fn has_queued_writes_in(&self, group: &GroupKey, range: &KeyRange) -> bool {
        self.queue.writes_in(group, range)
    }

    /// The entity group that holds this replica group's copy of the catalog.
    pub fn catalog_group(&self) -> &GroupKey {
        &self.store.catalog_group
    }

    /// The row that every change to that copy rewrites.
    pub fn catalog_head(&self) -> &Key {
        &self.store.catalog_head
    }

    /// The time of the last change to that copy that has been applied here.
    pub fn catalog_version(&self) -> Timestamp {
        self.store.catalog_version
    }
}
