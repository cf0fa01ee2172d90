//! The reads that a leader has checked for a commit which another leader has yet to log.
//!
//! A commit's reads must hold at its timestamp. When another leader chooses that timestamp, this one keeps the reads true
//! by making writers wait until the commit's outcome is known. See `txn::parallel` for the whole protocol.
//!
//! Unlike a row lock, a read lock is needed for safety. It can still live in memory, because it and its commit both
//! belong to one view: a leader that restarts does not propose in that view again, and nothing of the commit is logged in
//! a later one.

use super::Reads;
use futures::future::{FutureExt, Shared};
use henge_base::TxnId;
use henge_paxos::Ballot;
use henge_storage::payload::Author;
use henge_storage::{GroupKey, Key};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// Ready once a lock is gone. Its waiters wake in a fixed order, as a simulated run needs.
pub type Released = Shared<oneshot::Receiver<()>>;

#[derive(Default)]
pub struct ReadLocks {
    view: Ballot,
    by_attempt: BTreeMap<TxnId, ReadLock>,
    by_group: FxHashMap<GroupKey, SmallVec<[TxnId; 2]>>,
}

pub struct ReadLock {
    pub author: Author,
    reads: Arc<Reads>,
    taken_at: Duration,
    /// Whether a writer has met it. Later readers then wait too, or a steady stream of them would starve that writer.
    is_wanted: bool,
    /// Nothing is sent. Dropping it wakes the waiters.
    _release: oneshot::Sender<()>,
    released: Released,
}

impl ReadLock {
    pub fn subscribe(&self) -> Released {
        self.released.clone()
    }

    fn covers(&self, key: &Key, deletes: bool) -> bool {
        let Reads { points, ranges } = &*self.reads;
        points.iter().any(|read| read.key == *key && (read.stamp.is_some() || deletes))
            || ranges.iter().any(|read| read.range.spans(key.as_bytes()) && read.range.has_table_of(key))
    }
}

impl ReadLocks {
    /// The locks of the installed view, which the caller has read under the replica's lock. Those of an earlier one
    /// have nothing left to protect.
    pub fn in_view(&mut self, view: Ballot) -> &mut Self {
        if self.view != view {
            *self = Self { view, ..Self::default() };
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.by_attempt.is_empty()
    }

    pub fn any_in(&self, group: &GroupKey) -> bool {
        self.by_group.contains_key(group)
    }

    pub fn take(&mut self, author: Author, reads: Arc<Reads>, now: Duration) {
        // The network may repeat a request.
        if self.by_attempt.contains_key(&author.attempt) {
            return;
        }
        for group in reads.groups() {
            let holders = self.by_group.entry(group).or_default();
            if !holders.contains(&author.attempt) {
                holders.push(author.attempt);
            }
        }
        let (_release, released) = oneshot::channel();
        let lock = ReadLock { author, reads, taken_at: now, is_wanted: false, _release, released: released.shared() };
        self.by_attempt.insert(author.attempt, lock);
    }

    pub fn release(&mut self, attempt: TxnId) {
        let Some(lock) = self.by_attempt.remove(&attempt) else { return };
        for group in lock.reads.groups() {
            if let Some(holders) = self.by_group.get_mut(&group) {
                holders.retain(|holder| *holder != attempt);
                if holders.is_empty() {
                    self.by_group.remove(&group);
                }
            }
        }
    }

    /// A lock that a write of `key` would break.
    pub fn against_write(&mut self, group: &GroupKey, key: &Key, deletes: bool) -> Option<&ReadLock> {
        let holder = self.by_group.get(group)?.iter().find(|holder| self.by_attempt[holder].covers(key, deletes))?;
        let lock = self.by_attempt.get_mut(holder).expect("every holder has a lock");
        lock.is_wanted = true;
        Some(lock)
    }

    /// A lock in `group` that a writer is waiting for.
    pub fn wanted_in(&self, group: &GroupKey) -> Option<&ReadLock> {
        self.by_group.get(group)?.iter().map(|holder| &self.by_attempt[holder]).find(|lock| lock.is_wanted)
    }

    pub fn older_than(&self, view: Ballot, time: Duration) -> Vec<TxnId> {
        let old = self.by_attempt.iter().filter(|(_, lock)| self.view == view && lock.taken_at < time);
        old.map(|(attempt, _)| *attempt).collect()
    }
}
