//! Waits that READ COMMITTED programs expect, though no constraint needs them. Nothing here is checked at the commit.
//!
//! - One who finds a unique key taken waits to see whether an open transaction frees it. The leader knows only who has
//!   the key's lock, so that holder's node is asked whether it has deleted the key.
//! - `FOR UPDATE` of a parent waits for those who have added children to it, and holds off new ones. It does so with
//!   the key's removal, as a deletion does, and never waits for the row's lock while it has that.

use super::lock::Newest;
use super::{LockWait, Shared, Txn, restartable};
use crate::locks::{LockMode, WhichLocks};
use crate::router::Retry;
use crate::serve::{HasDeleted, Locked, Refusal};
use futures::future::BoxFuture;
use henge_base::{Result, SqlState, Timestamp};
use henge_storage::Key;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

/// A row to lock, with the keys by which children refer to it.
pub struct Parent {
    pub row: Key,
    pub referred: Vec<Key>,
}

/// An open transaction that has deleted a key under its lock.
#[derive(Clone)]
pub(crate) struct Deleter(pub(super) Weak<Shared>);

impl Deleter {
    pub fn has_deleted(&self, key: &Key) -> bool {
        self.0.upgrade().is_some_and(|txn| txn.state.lock().work.writes.buffered(key) == Some(None))
    }
}

impl Txn {
    pub(super) fn list_as_deleter(&self) {
        self.db().server().deleters.lock().insert(self.id(), Deleter(Arc::downgrade(&self.shared)));
    }

    /// For a key that was just found to be taken. If another is deleting it, this waits for that one to end and has the
    /// statement restarted. It leaves no lock behind, and does nothing at SERIALIZABLE.
    pub fn await_deleter<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !self.takes_key_locks() || self.own_value(&self.state(), key)?.is_some() {
                return Ok(());
            }
            let (db, request) =
                (self.db(), self.lock_request(vec![key.clone()], LockMode::ProbeWriter, LockWait::Wait));
            let (mut waiting, mut retry, mut has_waited) = (self.waiting(), Retry::default(), false);
            let is_there = loop {
                let leader = db.leaders(vec![key.group()]).await?[0];
                match db.ask_node(leader, &request).await {
                    Ok(locked) => break locked.versions[0].value.is_some(),
                    Err(Refusal::Blocked { holder, .. }) => {
                        let question = HasDeleted { txn: holder, key: key.clone() };
                        if !db.ask_node(holder.node(), &question).await.unwrap_or(false) {
                            break true;
                        }
                        has_waited = true;
                        waiting.on_blocked(leader, holder, true).await?;
                        retry = Retry::default();
                    }
                    Err(refusal) => retry.after(db, refusal).await?,
                }
            };
            if is_there && !has_waited { Ok(()) } else { Err(restartable(Refusal::Conflict)) }
        })
    }

    /// FOR UPDATE. Like [`Self::lock`], and at READ COMMITTED it holds off new children too.
    pub fn lock_parents(&self, parents: Vec<Parent>, wait: LockWait) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let had_children = self.lock_with_removals(parents, wait).await?;
            if had_children { self.see_past_lock().await } else { Ok(()) }
        })
    }

    /// The same before rows are deleted. It leaves the read time to [`Self::claim_removal`].
    pub fn lock_for_deletion(&self, parents: Vec<Parent>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.lock_with_removals(parents, LockWait::Wait).await.map(drop) })
    }

    /// Says that the statement counts on the row's lock, though it may not write the row.
    pub fn rely_on_lock(&self, row: Key) {
        if self.forgets_reads() {
            self.state().kept.relied_on.insert(row);
        }
    }

    /// Returns whether children have lately been added.
    async fn lock_with_removals(&self, mut parents: Vec<Parent>, wait: LockWait) -> Result<bool> {
        let rows = Vec::from_iter(parents.iter().map(|parent| parent.row.clone()));
        self.lock(&rows, wait).await?;
        if !self.forgets_reads() {
            return Ok(false);
        }

        parents.retain_mut(|parent| {
            parent.referred.retain(|key| !self.state().kept.removals.contains_key(key));
            !parent.referred.is_empty()
        });
        let referred = parents.iter().flat_map(|parent| parent.referred.iter().cloned()).collect();
        let had_children = match self.take_removals(referred, LockWait::NoWait).await {
            Ok(was_pinned) => was_pinned,
            Err(error) if error.code != SqlState::LOCK_NOT_AVAILABLE => return Err(error),
            Err(error) if wait == LockWait::NoWait => {
                self.give_back(&parents).await;
                return Err(error);
            }
            Err(_) => self.outwait_children(parents).await.map(|()| true)?,
        };
        self.state().kept.relied_on.extend(rows);
        Ok(had_children)
    }

    /// One who has added a child often updates the parent next. So this lets go of the rows, and takes them again one by
    /// one, each when it has no new children.
    async fn outwait_children(&self, mut parents: Vec<Parent>) -> Result<()> {
        let mut seen = BTreeSet::new();
        parents.retain(|parent| seen.insert(parent.row.clone()));
        let (stamps, mut grants) = (self.give_back(&parents).await, Vec::new());
        for (parent, stamp) in parents.iter().zip(stamps) {
            let grant = loop {
                self.acquire(parent.referred.clone(), LockMode::ProbePins, LockWait::Wait, |_, _| Ok(())).await?;
                let grant = self.lock_one(parent.row.clone()).await?;
                match self.take_removals(parent.referred.clone(), LockWait::NoWait).await {
                    Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE => {
                        self.give_back(std::slice::from_ref(parent)).await;
                    }
                    outcome => break outcome.map(|_| grant)?,
                }
            };
            // A row that was kept keeps its old version too, so the commit finds out if its lock had been lost.
            grants.extend(stamp.map(|stamp| (parent.row.clone(), stamp, grant)));
        }

        let (mut newest, mut has_changed) = (Newest::default(), false);
        for (row, stamp, grant) in grants {
            has_changed |= grant.versions[0].stamp() != stamp;
            self.note_locked(vec![row], grant, &mut newest);
        }
        if has_changed {
            return Err(restartable(Refusal::Conflict));
        }
        self.catch_up_with_locks(newest).await
    }

    /// Releases the parents' removals, and each row on whose lock nothing rests yet. Returns the stamps of those rows.
    async fn give_back(&self, parents: &[Parent]) -> Vec<Option<Timestamp>> {
        let (mut locks, mut stamps) = (BTreeSet::new(), Vec::new());
        for Parent { row, referred } in parents {
            let state = &mut *self.state();
            for key in referred {
                state.kept.removals.remove(key);
                locks.insert((key.clone(), LockMode::Removal));
            }
            let is_spare = state.kept.locks.get(row).is_none_or(|(_, taken_by)| *taken_by == state.statement.number)
                && !state.kept.relied_on.contains(row)
                && state.work.writes.buffered(row).is_none();
            stamps.push(is_spare.then(|| state.forget_lock(row)).flatten());
            locks.extend(is_spare.then(|| (row.clone(), LockMode::Write)));
        }
        self.release_at_leaders(WhichLocks::OnKeys(locks)).await;
        stamps
    }

    /// Returns whether one of the keys has lately been pinned.
    pub(super) async fn take_removals(&self, keys: Vec<Key>, wait: LockWait) -> Result<bool> {
        let mut was_pinned = false;
        let note = |keys: Vec<Key>, locked: Locked| {
            was_pinned |= locked.free_for.is_some();
            let state = &mut *self.state();
            state.kept.removals.extend(keys.into_iter().map(|key| (key, state.statement.number)));
            self.check_size(state)
        };
        self.acquire(keys, LockMode::Removal, wait, note).await.map(|()| was_pinned)
    }
}
