//! Waits that READ COMMITTED programs expect, though no constraint needs them. Nothing here is checked at the commit.
//!
//! - One who finds a unique key taken waits to see whether an open transaction frees it. The leader knows only who has
//!   the key's lock, so that holder's node is asked whether it has deleted the key.
//! - `FOR UPDATE` of a parent waits for those who have added children to it, and holds off new ones. It does so with
//!   the removal that a deletion would claim, and never has that without the row's lock.

use super::lock::Newest;
use super::{LockWait, Shared, Txn, restartable};
use crate::locks::{LockMode, WhichLocks};
use crate::router::Retry;
use crate::serve::{HasDeleted, Locked, Refusal};
use futures::future::BoxFuture;
use henge_base::{Result, SqlState};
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
    pub fn lock_parents(&self, mut parents: Vec<Parent>, wait: LockWait) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let rows = Vec::from_iter(parents.iter().map(|parent| parent.row.clone()));
            parents.retain_mut(|parent| {
                parent.referred.retain(|key| self.forgets_reads() && !self.state().kept.removals.contains_key(key));
                !parent.referred.is_empty()
            });
            let fresh = Vec::from_iter(parents.iter().map(|parent| !self.state().has_locked(&parent.row)));
            self.lock(&rows, wait).await?;
            if parents.is_empty() {
                return Ok(());
            }

            let referred = parents.iter().flat_map(|parent| parent.referred.iter().cloned()).collect();
            match self.take_removals(referred, LockWait::NoWait).await {
                Ok(true) => self.see_past_lock().await,
                Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE && wait == LockWait::NoWait => {
                    // Nothing can rest on a lock that this very call took.
                    self.give_back(parents.iter().zip(fresh.iter().copied())).await;
                    for (parent, _) in parents.iter().zip(fresh).filter(|(_, is_fresh)| *is_fresh) {
                        self.state().locked.remove(&parent.row);
                    }
                    Err(error)
                }
                Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE => self.outwait_children(parents).await,
                outcome => outcome.map(drop),
            }
        })
    }

    /// One who has added a child often updates the parent next, so this waits without the rows that the statement has
    /// only locked. Meanwhile they count as locks that were lost, which the commit checks if the wait fails and a routine
    /// goes on.
    async fn outwait_children(&self, mut parents: Vec<Parent>) -> Result<()> {
        parents.sort_by(|left, right| left.row.cmp(&right.row));
        parents.dedup_by(|left, right| left.row == right.row);
        let may_let_go = |parent: &Parent| {
            let state = self.state();
            let is_earlier =
                state.kept.locks.get(&parent.row).is_some_and(|(_, taken_by)| *taken_by < state.statement.number);
            !is_earlier && state.work.writes.buffered(&parent.row).is_none()
        };
        self.give_back(parents.iter().map(|parent| (parent, may_let_go(parent)))).await;

        let mut grants = Vec::new();
        for parent in &parents {
            loop {
                self.acquire(parent.referred.clone(), LockMode::ProbePins, LockWait::Wait, |_, _| Ok(())).await?;
                let grant = self.lock_one(parent.row.clone()).await?;
                match self.take_removals(parent.referred.clone(), LockWait::NoWait).await {
                    Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE => {
                        self.give_back([(parent, may_let_go(parent))].into_iter()).await;
                    }
                    outcome => break grants.push(outcome.map(|_| grant)?),
                }
            }
        }

        // Only now may new versions take the old ones' place, since a change is sure to restart the statement.
        let (mut newest, mut has_changed) = (Newest::default(), false);
        for (parent, grant) in parents.into_iter().zip(grants) {
            has_changed |= self.state().locked_stamp(&parent.row) != Some(grant.versions[0].stamp());
            self.note_locked(vec![parent.row], grant, &mut newest);
        }
        if has_changed {
            return Err(restartable(Refusal::Conflict));
        }
        self.catch_up_with_locks(newest).await?;
        self.see_past_lock().await
    }

    /// Releases the parents' removals, and the rows of those that come with `true`.
    async fn give_back(&self, parents: impl Iterator<Item = (&Parent, bool)>) {
        let mut locks = BTreeSet::new();
        for (Parent { row, referred }, with_row) in parents {
            locks.extend(with_row.then(|| (row.clone(), LockMode::Write)));
            for key in referred {
                self.state().kept.removals.remove(key);
                locks.insert((key.clone(), LockMode::Removal));
            }
        }
        self.release_at_leaders(WhichLocks::OnKeys(locks)).await;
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
