//! Locking rows and tables, and waiting for those who hold them.
//!
//! A row's lock lives in the memory of its group's leader. Taking it returns the row's newest version, which raises the
//! transaction's floor (`time`) and stands for that row from then on. A *fence* is a lock on all of a table's writers,
//! taken at every node. Locks only make rivals queue: any may be lost, so the locked versions are checked like other
//! reads, by the commit or by `confirm`.
//!
//! No node knows the whole graph of who waits for whom. A waiter follows its own chain, by asking each transaction's
//! node. It frees the locks of a holder that is gone, and if the chain leads back to itself and it is the youngest
//! on it, it gives up.

use super::Txn;
use crate::router::Retry;
use crate::serve::{Answer, Fence, Lock, Locked, Operation, Refusal, Release, TxnStatus};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::cluster::ReplicaKind;
use henge_base::{NodeId, Oid, Result, Timestamp, TxnId, err};
use henge_replica::Counter;
use henge_storage::Key;
use std::collections::BTreeSet;
use std::time::Duration;

/// A statement that writes more rows than this relies on the commit check alone.
const LOCKS_PER_STATEMENT_MAX: usize = 10_000;
const FENCE_POLL_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Wait,
    /// Fail with 55P03 instead of waiting.
    NoWait,
}

/// One wait for locks. It withdraws the transaction's edge from the wait graph when it ends.
pub(super) struct Waiting<'txn> {
    txn: &'txn Txn,
    since: Option<Duration>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.since.is_some() {
            self.txn
                .db()
                .server()
                .running
                .lock()
                .entry(self.txn.id())
                .and_modify(|status| *status = TxnStatus::Running);
        }
    }
}

impl Waiting<'_> {
    /// Called each time that `node` says `holder` is in the way.
    pub async fn on_blocked(&mut self, node: NodeId, holder: TxnId, is_fence: bool) -> Result<()> {
        let (db, me) = (self.txn.db(), self.txn.id());
        let now = db.env().monotonic();
        let waited = now - *self.since.get_or_insert(now);
        self.txn.note_lock_node(db.server().origin.node);
        db.server().running.lock().insert(me, TxnStatus::WaitingFor(holder));

        // The chain ends at a transaction that is running, at this one, or in a cycle that others must break.
        let mut chain = vec![holder];
        while let Some(&last) = chain.last().filter(|last| **last != me) {
            match db.status_of(last).await {
                TxnStatus::WaitingFor(next) if !chain.contains(&next) => chain.push(next),
                TxnStatus::Gone if last == holder => {
                    db.ask_node(node, &Release(holder)).await.ok();
                    return Ok(());
                }
                _ => break,
            }
        }

        // Every member of a cycle finds the same cycle, so exactly one of them gives up.
        let is_deadlock = chain.len() > 1 && chain.last() == Some(&me);
        if is_deadlock && chain.iter().all(|other| *other <= me) {
            db.replica().transport.counters.add(Counter::Deadlocks, 1);
            self.txn.shared.release_locks(&mut self.txn.state());
            return Err(
                err!(SERIALIZATION_FAILURE, "deadlock detected").with_hint("The transaction might succeed if retried.")
            );
        }

        if self.txn.state().lock_timeout.is_some_and(|timeout| waited + Lock::WAIT_SLICE >= timeout) {
            return Err(err!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"));
        }
        // A node holds a request for a row's lock for a while, but refuses one at a fence at once.
        if is_fence {
            tokio::time::sleep(FENCE_POLL_EVERY).await;
        }
        Ok(())
    }
}

impl Txn {
    /// Longer lock waits fail with 55P03.
    pub fn set_lock_timeout(&self, timeout: Option<Duration>) {
        self.state().lock_timeout = timeout;
    }

    pub(super) fn waiting(&self) -> Waiting<'_> {
        Waiting { txn: self, since: None }
    }

    /// An autocommit statement's first try goes straight to its commit, which honours others' locks.
    pub(super) fn locks_its_writes(&self) -> bool {
        !self.options().autocommit || self.options().first_attempt.is_some()
    }

    /// Noted before the request, so that a lock is released even if its answer is never seen.
    fn note_lock_node(&self, node: NodeId) {
        let nodes = &mut self.state().lock_nodes;
        if nodes.is_empty() {
            self.db().server().running.lock().insert(self.id(), TxnStatus::Running);
        }
        if !nodes.contains(&node) {
            nodes.push(node);
        }
    }

    /// For a leader that has released the locks itself. This node takes its place in the list, since only a transaction
    /// with a list is removed from `Db::running` when it ends.
    pub(super) fn forget_lock_node(&self, leader: NodeId) {
        let me = self.db().server().origin.node;
        self.state().lock_nodes.iter_mut().filter(|node| **node == leader).for_each(|node| *node = me);
    }

    /// Locks the row and returns its newest value. UPDATE and DELETE by whole key must use this and not
    /// `get`: writers of one row then queue instead of restarting, and need no cluster-wide timestamp.
    pub fn get_for_update<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<Option<Bytes>>> {
        Box::pin(async move {
            if let Some(value) = self.own_value(&self.state(), key) {
                return Ok(value);
            }
            let request = self.lock_request(vec![key.clone()], LockWait::Wait);
            self.note_lock_node(self.db().server().origin.node);
            match request.serve(self.db().server()).await {
                Ok(locked) => self.note_locked(request.keys, locked).await?,
                // A lock at another site would cost a round trip, which is not worth it until there is a conflict.
                Err(Refusal::NotLeader | Refusal::NotOwner) if !self.locks_its_writes() => {
                    return Box::pin(self.get(key)).await;
                }
                Err(_) => Box::pin(self.lock(std::slice::from_ref(key), LockWait::Wait)).await?,
            }
            Ok(self.own_value(&self.state(), key).flatten())
        })
    }

    fn lock_request(&self, keys: Vec<Key>, wait: LockWait) -> Lock {
        // Only a lone statement can hold back its result until a queued version that it saw is replicated.
        let speculative = self.options().autocommit;
        let read_at = self.state().time.at;
        Lock { txn: self.id(), keys, may_wait: wait == LockWait::Wait, speculative, read_at }
    }

    /// Locks rows that were already read (FOR UPDATE). Restarts the statement if one has changed.
    pub fn lock<'a>(&'a self, keys: &'a [Key], wait: LockWait) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut keys: Vec<_> = {
                let state = self.state();
                keys.iter().filter(|key| !state.locked.contains_key(*key)).cloned().collect()
            };
            // A common order avoids most deadlocks.
            keys.sort_unstable();
            keys.dedup();

            let (mut waiting, mut retry) = (self.waiting(), Retry::default());
            while !keys.is_empty() {
                let leaders = self.db().leaders(keys.iter().map(Key::group).collect()).await?;
                let leader = leaders[0];
                let led = keys.iter().zip(&leaders).filter(|(_, other)| **other == leader).map(|(key, _)| key.clone());
                let request = self.lock_request(led.collect(), wait);
                self.note_lock_node(leader);
                match self.db().ask_node(leader, &request).await {
                    Ok(locked) => {
                        keys.retain(|key| request.keys.binary_search(key).is_err());
                        self.note_locked(request.keys, locked).await?;
                    }
                    Err(Refusal::Blocked { holder, .. })
                        if wait == LockWait::NoWait && self.db().status_of(holder).await != TxnStatus::Gone =>
                    {
                        return Err(err!(LOCK_NOT_AVAILABLE, "could not obtain lock on row"));
                    }
                    Err(Refusal::Blocked { holder, .. }) => {
                        waiting.on_blocked(leader, holder, false).await?;
                        retry = Retry::default();
                    }
                    Err(refusal) => retry.after(self.db(), refusal).await?,
                }
            }
            Ok(())
        })
    }

    /// Records the versions that a leader has locked, and brings the rest of what the transaction sees up to them.
    async fn note_locked(&self, keys: Vec<Key>, locked: Locked) -> Result<()> {
        assert_eq!(keys.len(), locked.versions.len(), "a leader answers for every key");
        let newest = locked.versions.iter().map(|version| version.written_at).max().unwrap_or_default();
        let shard = keys[0].shard();
        let (has_read, is_ahead_of_reads) = {
            let state = &mut *self.state();
            state.first_group.get_or_insert_with(|| keys[0].group());
            keys.iter().zip(&locked.versions).for_each(|(key, version)| state.row_sizes.note_row(key, &version.value));
            state.locked.extend(keys.into_iter().zip(locked.versions));

            // The rows' next writer will come after both the leader's safe time and their own versions.
            state.locks_hold_through = state.locks_hold_through.min(newest.max(locked.safe_time));
            // The rows are in the form that the leader's catalog describes, so its version raises the floor too.
            state.time.raise_floor(newest.max(locked.catalog_version));
            let is_ahead_of_reads = newest > state.time.at || locked.catalog_version > state.catalog.version;
            (state.time.is_set(), is_ahead_of_reads)
        };

        if !has_read {
            self.catch_up_with_catalog(locked.catalog_version, || self.db().owners()(shard)).await?;
            self.rise_to_floor().await
        } else if is_ahead_of_reads {
            Box::pin(self.advance(&[shard])).await
        } else {
            Ok(())
        }
    }

    /// Locks the keys given to `put` and `delete`, waiting for their holders.
    pub fn end_statement(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.check_plan()?;
            let keys = std::mem::take(&mut self.state().to_lock);
            if keys.is_empty() {
                Ok(())
            } else if keys.len() <= LOCKS_PER_STATEMENT_MAX {
                Box::pin(self.lock(&keys, LockWait::Wait)).await
            } else if self.options().autocommit {
                // A retried bulk statement holds off the tables' writers, or they would abort it every time.
                let tables: BTreeSet<_> = keys.iter().map(Key::table).collect();
                Box::pin(self.hold_off_writers(&Vec::from_iter(tables))).await
            } else {
                Ok(())
            }
        })
    }

    /// Makes other transactions' commits to keys with these `table` ids wait until this one ends, so
    /// that a backfill is not aborted by writers. Call it before reading the table.
    pub fn hold_off_writers<'a>(&'a self, tables: &'a [Oid]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if tables.iter().all(|table| self.state().fenced.contains(table)) {
                return Ok(());
            }

            // Any full replica may come to lead a group. One that is missed costs at worst a conflict at commit.
            let (db, mut waiting) = (self.db(), self.waiting());
            let catalog = db.known_catalog();
            let request = Fence { txn: self.id(), tables: tables.to_vec() };
            let members = catalog.directory.active().flat_map(|gid| catalog.directory.members(gid));
            let nodes: Vec<_> =
                members.filter(|member| member.kind == ReplicaKind::Full).map(|member| member.id).collect();
            for node in nodes.into_iter().filter(|node| !db.routes().suspected.contains(node)) {
                self.note_lock_node(node);
                let answer: Answer<Timestamp> = loop {
                    match db.ask_node(node, &request).await {
                        Err(Refusal::Blocked { holder, .. }) => waiting.on_blocked(node, holder, true).await?,
                        answer => break answer,
                    }
                };
                self.state().time.raise_floor(answer.unwrap_or_default());
            }

            // The tables must be read at a time that covers every write that got in before the fences.
            let has_read = {
                let state = &mut *self.state();
                state.fenced.extend(tables);
                state.time.is_set()
            };
            if has_read { self.advance(&[]).await } else { Ok(()) }
        })
    }
}
