//! Waits that READ COMMITTED programs expect, though no constraint needs them. Nothing here is checked at the commit.
//!
//! - One who finds a unique key taken waits to see whether an open transaction frees it. The leader knows only who has
//!   the key's lock, so that holder's node is asked whether it has deleted the key.
//! - `FOR UPDATE` of a parent waits for those who have added children to it, and holds off new ones. It does so with
//!   the removal that a deletion would claim.

use super::{LockWait, Shared, Txn, restartable};
use crate::locks::LockMode;
use crate::router::Retry;
use crate::serve::{HasDeleted, Locked, Refusal};
use futures::future::BoxFuture;
use henge_base::{Result, SqlState};
use henge_storage::Key;
use std::sync::{Arc, Weak};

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
            let (db, request) = (self.db(), self.lock_request(vec![key.clone()], LockMode::Probe, LockWait::Wait));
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

    /// For the keys by which children refer to rows that the statement has just locked. Does nothing unless the
    /// transaction [forgets its reads](Self::forgets_reads).
    pub fn hold_off_children(&self, mut keys: Vec<Key>, wait: LockWait) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            keys.retain(|key| !self.state().kept.removals.contains_key(key));
            if keys.is_empty() || !self.forgets_reads() {
                return Ok(());
            }
            match self.take_removals(keys.clone(), LockWait::NoWait).await {
                Ok(true) => return self.see_past_lock().await,
                Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE && wait == LockWait::Wait => {}
                outcome => return outcome.map(drop),
            }

            // One who has added a child often updates the parent next, so the statement waits without its rows. If the
            // wait fails, a routine may go on. The rows then count as locks that were lost, which the commit checks.
            let statement = self.state().statement.number;
            self.release_from(statement).await;
            self.acquire(keys.clone(), LockMode::Removal, LockWait::Wait, |_, _| Ok(())).await?;
            self.forget_locks_from(statement);
            self.state().kept.removals.extend(keys.into_iter().map(|key| (key, statement)));
            Err(restartable(Refusal::Conflict))
        })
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
