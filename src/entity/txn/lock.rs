//! Locking rows and tables, and waiting for those who hold them.
//!
//! A row's lock lives in the memory of its group's leader. Taking it returns the row's newest version, which raises the
//! transaction's floor (`time`) and stands for that row from then on. A *fence* is a lock on all of a table's writers,
//! taken at every node. Locks only make rivals queue: any may be lost, so the locked versions are checked like other
//! reads, by the commit or by `confirm`.
//!
//! A waiter frees the locks of a holder that is gone, and gives up its own to end a `deadlock`.

use super::Txn;
use super::deadlock::Waiter;
use crate::locks::LockMode;
use crate::router::Retry;
use crate::serve::{Answer, Fence, Lock, Locked, Operation, Refusal, Release, TxnStatus};
use crate::table_locks::TablePart;
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::cluster::ReplicaKind;
use henge_base::{NodeId, Oid, Result, ShardId, Timestamp, TxnId, err};
use henge_storage::Key;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

/// A statement that writes more rows than this is spared the locks that it can do without.
const BULK_WRITES: usize = 10_000;
/// A leader serves a request in one step, which must be short.
const KEYS_LOCKED_AT_ONCE: usize = 1024;
const POLL_EVERY: Duration = Duration::from_millis(20);
/// To be refused one lock for this long is to wait for it.
const REFUSED_FOR_MAX: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Wait,
    /// Fail with 55P03 instead of waiting.
    NoWait,
}

/// One wait for locks.
pub(super) struct Waiting<'txn> {
    txn: &'txn Txn,
    waiter: Waiter<'txn>,
    since: Option<Duration>,
}

impl Waiting<'_> {
    /// Called each time that `node` says `holder` is in the way. A node holds a request for a row's lock for a while,
    /// but refuses any other at once, and then the waiter `must_poll`.
    pub async fn on_blocked(&mut self, node: NodeId, holder: TxnId, must_poll: bool) -> Result<()> {
        let db = self.txn.db();
        let now = db.env().monotonic();
        let waited = now - *self.since.get_or_insert(now);
        self.txn.note_lock_node(db.server().origin.node);

        // One with limited patience ends any cycle by giving way. It publishes no wait, so no one else gives up for it.
        let lock_timeout = self.txn.state().lock_timeout;
        let will_give_way = self.txn.state().patience.is_some();
        let status = match will_give_way {
            true => Ok(db.status_of(holder).await),
            false => self.waiter.look_for_cycle(holder, false).await,
        };
        match status {
            Ok(TxnStatus::Gone) => {
                db.ask_node(node, &Release(holder)).await.ok();
                return Ok(());
            }
            Ok(_) => {}
            Err(deadlock) => {
                let state = &mut *self.txn.state();
                state.has_yielded_locks = true;
                self.txn.shared.release_locks(state);
                return Err(deadlock);
            }
        }

        if !will_give_way && lock_timeout.is_some_and(|timeout| waited + Lock::WAIT_SLICE >= timeout) {
            return Err(err!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"));
        }
        self.txn.check_patience(waited + Lock::WAIT_SLICE)?;
        if must_poll {
            tokio::time::sleep(POLL_EVERY).await;
        }
        Ok(())
    }
}

/// The newest that some grants of locks have shown.
#[derive(Default)]
pub(super) struct Newest {
    row: Timestamp,
    /// With a shard whose leader has that version.
    catalog: Option<(Timestamp, ShardId)>,
    /// At READ COMMITTED, whether a lock's last holder may have committed after the read time was chosen.
    has_unseen_holder: bool,
}

impl Txn {
    /// Longer lock waits fail with 55P03.
    pub fn set_lock_timeout(&self, timeout: Option<Duration>) {
        self.state().lock_timeout = timeout;
    }

    /// Longer lock waits fail as conflicts, which no routine can catch. It is for a transaction that can be run again,
    /// and takes the place of the lock timeout.
    pub fn set_patience(&self, patience: Duration) {
        self.state().patience = Some(patience);
    }

    pub fn check_patience(&self, waited: Duration) -> Result<()> {
        match self.state().patience {
            Some(patience) if waited >= patience => {
                Err(err!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent writers"))
            }
            _ => Ok(()),
        }
    }

    /// When another has a lock that was asked for without waiting. A routine may go on asking, which tries its patience.
    pub fn note_refusal(&self, lock: impl Hash) -> Result<()> {
        if self.state().patience.is_none() {
            return Ok(());
        }
        let now = self.db().env().monotonic();
        let refused_for = now - *self.state().first_refusals.entry(FxBuildHasher.hash_one(lock)).or_insert(now);
        if refused_for < REFUSED_FOR_MAX { Ok(()) } else { self.check_patience(refused_for) }
    }

    pub(super) fn waiting(&self) -> Waiting<'_> {
        Waiting { txn: self, waiter: self.db().waiter(Some(self.id()), self.options().session), since: None }
    }

    /// An autocommit statement's first try goes straight to its commit, which honours others' locks.
    pub(super) fn locks_its_writes(&self) -> bool {
        !self.options().autocommit || self.options().first_attempt.is_some()
    }

    /// Noted before the request, so that a lock is released even if its answer is never seen.
    pub(super) fn note_lock_node(&self, node: NodeId) {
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
            if let Some(value) = self.own_value(&self.state(), key)? {
                return Ok(value);
            }
            let needs_no_lock = {
                let state = self.state();
                state.has_locked(key) || state.is_large(key.table())
            };
            if needs_no_lock {
                return self.get(key).await;
            }
            self.use_tables(std::slice::from_ref(key)).await?;
            let request = self.lock_request(vec![key.clone()], LockMode::Write, LockWait::Wait);
            self.note_lock_node(self.db().server().origin.node);
            match request.serve(self.db().server()).await {
                Ok(locked) => {
                    let mut newest = Newest::default();
                    self.note_locked(request.keys, locked, &mut newest);
                    self.catch_up_with_locks(newest).await?;
                }
                // A lock at another site would cost a round trip, which is not worth it until there is a conflict.
                Err(Refusal::NotLeader | Refusal::NotOwner) if !self.locks_its_writes() => {
                    return Box::pin(self.get(key)).await;
                }
                Err(_) => Box::pin(self.lock(std::slice::from_ref(key), LockWait::Wait)).await?,
            }
            Ok(self.own_value(&self.state(), key)?.flatten())
        })
    }

    pub(super) fn lock_request(&self, keys: Vec<Key>, mode: LockMode, wait: LockWait) -> Lock {
        // Only a lone statement can hold back its result until a queued version that it saw is replicated.
        let speculative = self.options().autocommit && mode == LockMode::Write;
        let state = self.state();
        let (read_at, statement) = (state.time.at, state.statement.number);
        Lock { txn: self.id(), statement, keys, mode, may_wait: wait == LockWait::Wait, speculative, read_at }
    }

    /// Locks rows that were already read (FOR UPDATE). Restarts the statement if one has changed.
    pub fn lock<'a>(&'a self, keys: &'a [Key], wait: LockWait) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let keys: Vec<_> = {
                let state = self.state();
                keys.iter().filter(|key| !state.has_locked(key)).cloned().collect()
            };
            self.use_tables(&keys).await?;

            // All are locked before any is judged, so that one restart finds them all at rest.
            let mut newest = Newest::default();
            let note = |keys, locked| {
                self.note_locked(keys, locked, &mut newest);
                self.check_size(&mut self.state())
            };
            self.acquire(keys, LockMode::Write, wait, note).await?;
            self.catch_up_with_locks(newest).await
        })
    }

    /// Asks the keys' leaders until all are granted, and gives each grant to `note`.
    pub(super) async fn acquire(
        &self,
        mut keys: Vec<Key>,
        mode: LockMode,
        wait: LockWait,
        mut note: impl FnMut(Vec<Key>, Locked) -> Result<()>,
    ) -> Result<()> {
        // A common order avoids most deadlocks.
        keys.sort_unstable();
        keys.dedup();

        let mut waiting = self.waiting();
        for batch in keys.chunks(KEYS_LOCKED_AT_ONCE) {
            let (mut keys, mut retry) = (batch.to_vec(), Retry::default());
            while !keys.is_empty() {
                let leaders = self.db().leaders(keys.iter().map(Key::group).collect()).await?;
                let leader = leaders[0];
                let led = keys.iter().zip(&leaders).filter(|(_, other)| **other == leader).map(|(key, _)| key.clone());
                let request = self.lock_request(led.collect(), mode, wait);
                self.note_lock_node(leader);
                let asked_at = self.db().env().monotonic();
                match self.db().ask_node(leader, &request).await {
                    Ok(locked) => {
                        self.db().note_round_trip(leader, self.db().env().monotonic() - asked_at);
                        assert_eq!(request.keys.len(), locked.versions.len(), "a leader answers for every key");
                        keys.retain(|key| request.keys.binary_search(key).is_err());
                        note(request.keys, locked)?;
                    }
                    Err(Refusal::Blocked { holder, .. })
                        if wait == LockWait::NoWait && self.db().status_of(holder).await != TxnStatus::Gone =>
                    {
                        self.note_refusal(&request.keys)?;
                        return Err(err!(LOCK_NOT_AVAILABLE, "could not obtain lock on row"));
                    }
                    Err(Refusal::Blocked { holder, key, .. }) => {
                        waiting.on_blocked(leader, holder, key.is_none()).await?;
                        retry = Retry::default();
                    }
                    Err(refusal) => retry.after(self.db(), refusal).await?,
                }
            }
        }
        Ok(())
    }

    /// Waits for the key's lock, and records nothing.
    pub(super) async fn lock_one(&self, key: Key) -> Result<Locked> {
        let mut granted = None;
        let note = |_, locked| {
            granted = Some(locked);
            Ok(())
        };
        self.acquire(vec![key], LockMode::Write, LockWait::Wait, note).await?;
        Ok(granted.expect("a lock that does not fail is granted"))
    }

    /// Records the versions that a leader has locked.
    pub(super) fn note_locked(&self, keys: Vec<Key>, locked: Locked, newest: &mut Newest) {
        let written_at = locked.versions.iter().map(|version| version.written_at).max().unwrap_or_default();
        newest.row = newest.row.max(written_at);
        newest.catalog = newest.catalog.max(Some((locked.catalog_version, keys[0].shard())));

        let state = &mut *self.state();
        state.first_group.get_or_insert_with(|| keys[0].group());
        keys.iter().zip(&locked.versions).for_each(|(key, version)| state.row_sizes.note_row(key, &version.value));
        // Two nodes' clocks cannot be compared, but their spans can.
        let released_at = locked.free_for.map(|span| self.db().env().monotonic().saturating_sub(span));
        newest.has_unseen_holder |=
            self.options().read_committed && released_at.is_some_and(|it| it >= state.time.fresh_at);
        state.locked.extend(keys.into_iter().zip(locked.versions));

        // The rows' next writer will come after both the leader's safe time and their own versions.
        state.locks_hold_through = state.locks_hold_through.min(written_at.max(locked.safe_time));
        // The rows are in the form that the leader's catalog describes, so its version raises the floor too.
        state.time.raise_floor(written_at.max(locked.catalog_version));
    }

    /// Brings the rest of what the transaction sees up to the versions that it has just locked.
    pub(super) async fn catch_up_with_locks(&self, newest: Newest) -> Result<()> {
        let Some((catalog_version, shard)) = newest.catalog else { return Ok(()) };
        let (has_read, is_ahead_of_reads) = {
            let state = self.state();
            (state.time.is_set(), newest.row > state.time.at || catalog_version > state.catalog.version)
        };
        if has_read && newest.has_unseen_holder {
            self.see_past_lock().await?;
        }

        if !has_read {
            self.catch_up_with_catalog(catalog_version, || self.db().owners()(shard)).await?;
            self.rise_to_floor().await
        } else if is_ahead_of_reads {
            Box::pin(self.advance(&[shard])).await
        } else {
            Ok(())
        }
    }

    /// Locks the keys given to `put` and `delete`, waiting for their holders.
    pub async fn end_statement(&self) -> Result<()> {
        if self.has_loose_ends() { self.tie_loose_ends().await } else { Ok(()) }
    }

    /// False if no step of `tie_loose_ends` would do anything, as after most statements.
    fn has_loose_ends(&self) -> bool {
        let state = self.state();
        state.work.is_misplanned
            || state.work.metadata.is_some()
            || state.large.is_some()
            || !state.to_lock.is_empty()
            || !state.passing_reads.is_empty()
            || self.forgets_reads()
    }

    fn tie_loose_ends(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.check_plan()?;
            self.await_broken_writers().await?;
            if let Some(keeping_up) = self.keep_up_with_spills() {
                keeping_up.await?;
            }
            self.lock_writes().await?;
            self.use_tables(&[]).await?;
            self.keep_what_outlasts_statement();
            Ok(())
        })
    }

    pub(super) async fn lock_writes(&self) -> Result<()> {
        let mut keys = std::mem::take(&mut self.state().to_lock);
        if keys.len() > BULK_WRITES && self.options().autocommit {
            // A retried bulk statement holds off the tables' writers, or they would abort it every time.
            let tables: BTreeSet<_> = keys.iter().map(Key::table).collect();
            return self.hold_off_writers(&Vec::from_iter(tables)).await;
        }
        if keys.len() > BULK_WRITES && !self.forgets_reads() {
            // A fence already keeps rivals out, and a load seldom has a rival for a new key. The commit checks both.
            let state = self.state();
            let absent = state.reads.points.iter().filter(|read| read.stamp == Some(Timestamp::ZERO));
            let new_keys: FxHashSet<_> = absent.map(|read| &read.key).collect();
            keys.retain(|key| !state.fenced.contains(&key.table()) && !new_keys.contains(key));
        }
        if keys.len() <= KEYS_LOCKED_AT_ONCE && !self.options().read_committed && !self.options().autocommit {
            keys = self.lock_distant_new_keys(keys).await?;
        }
        if keys.is_empty() { Ok(()) } else { self.lock(&keys, LockWait::Wait).await }
    }

    /// Asks for the locks of new keys at distant leaders without waiting for the answers, and returns the other keys.
    /// A new key seldom has a rival. If one did come first, the commit finds that the key is no longer absent.
    async fn lock_distant_new_keys(&self, mut keys: Vec<Key>) -> Result<Vec<Key>> {
        let db = self.db();
        if keys.is_empty() || !db.has_distant_peers() {
            return Ok(keys);
        }
        let new_keys: Vec<_> = {
            let state = self.state();
            let reads = state.reads.points.iter().skip(state.statement.reads[0].0);
            let absent: FxHashSet<_> =
                reads.filter(|read| read.stamp == Some(Timestamp::ZERO)).map(|read| &read.key).collect();
            keys.extract_if(.., |key| absent.contains(key)).collect()
        };

        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        let leaders = db.leaders(new_keys.iter().map(Key::group).collect()).await?;
        for (key, leader) in new_keys.into_iter().zip(leaders) {
            if db.is_distant(leader) { by_leader.entry(leader).or_default() } else { &mut keys }.push(key);
        }
        for (leader, led) in by_leader {
            self.note_lock_node(leader);
            db.tell_node(leader, &self.lock_request(led, LockMode::Write, LockWait::NoWait));
        }
        Ok(keys)
    }

    /// The tables and indexes whose writers may have aborted a repeated attempt, by adding to what it scanned.
    pub fn scanned_tables(&self) -> Vec<Oid> {
        self.state().scanned.clone()
    }

    /// Makes other transactions' commits to keys with these `table` ids wait until this one ends, so
    /// that a backfill is not aborted by writers. Call it before reading the table.
    pub fn hold_off_writers<'a>(&'a self, tables: &'a [Oid]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // They must commit before the fence stands in their way.
            self.await_broken_writers().await?;
            if tables.iter().all(|table| self.state().fenced.contains(table)) {
                return Ok(());
            }

            self.exclude_users(tables.iter().copied().map(TablePart::Rows).collect()).await?;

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
