//! Serializable transactions over any entity groups.
//!
//! A transaction runs on the node that its client reached. It reads at one timestamp (`time`), remembers
//! what it read, and buffers its writes. At commit the reads are checked: by the leader, in one round, if
//! one node leads every group involved (`commit`), by several at once if they are of this node's replica group
//! (`parallel`), and otherwise between two phases (`two_phase`).
//! Rows that it means to write are locked and read at their leaders (`lock`), so that rivals queue.
//! What a client sees without a commit is checked too (`confirm`), and so is the catalog that it was planned on (`schema`).
//! A transaction may ask to have each statement isolated by itself instead (`read_committed`).
//! One that outgrows memory goes on in scratch files (`spill`), and has a commit of its own kind (`large`).

mod commit;
mod confirm;
mod deadlock;
mod draft;
mod existence;
mod history;
mod large;
mod lock;
mod parallel;
mod past;
mod plan;
mod read;
mod read_committed;
mod scan;
mod schema;
mod size;
mod spill;
mod tables;
mod time;
mod two_phase;
mod unlock;
mod writes;

pub(crate) use existence::Deleter;
pub use existence::Parent;
pub use history::ChangesAt;
pub use lock::LockWait;
pub use scan::{Cursor, Scan};

use crate::Db;
use crate::catalog_snapshot::CatalogSnapshot;
use crate::serve::{Footprint, Reads, Refusal, Release};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::cluster::Directory;
use henge_base::memory_pool::Share;
use henge_base::{ClusterVersion, Error, NodeId, Oid, Result, Timestamp, TxnId, err};
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use writes::Writes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadMode {
    #[default]
    Current,
    Snapshot,
    Inconsistent,
    /// The state at a past timestamp (72000 if it is no longer kept). One that a user names as a time of day must
    /// first pass `Db::check_moment`.
    At(Timestamp),
}

#[derive(Clone, Debug, Default)]
pub struct TxnOptions {
    /// A transaction that writes must use `Current`. It can `inherit_reads` from one in another mode.
    pub read_mode: ReadMode,
    /// Fixes the timestamp at the first statement, keeps no read set, and never conflicts.
    pub read_only: bool,
    /// One statement, whose result (or error) is held back until `commit` (or `abandon`) succeeds.
    /// It may then read on top of writes that are still being replicated.
    pub autocommit: bool,
    /// On a retry, the id of the first attempt, so that the transaction gains priority with age.
    pub first_attempt: Option<TxnId>,
    /// Each statement reads the present, and the commit checks only what was locked.
    pub read_committed: bool,
    /// The name under which its session holds locks of other kinds, so that deadlocks through those are found.
    pub session: Option<TxnId>,
    /// Recorded in each written group's history.
    pub role: Oid,
    /// The most that its writes, reads and locks may take on this node, past which it fails with 53200.
    /// It spills its writes and reads well before that.
    /// Only a transaction that has this limit draws on the node's memory pool.
    pub memory_bytes_max: Option<usize>,
    /// While this is set, long work fails with 57014. So does a large commit that is not yet decided.
    pub cancel: Option<Arc<AtomicBool>>,
}

/// What a statement's plan will read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OneGroup,
    ManyGroups,
}

/// The writes and catalog of a transaction at one moment.
#[derive(Clone, Default)]
pub struct Savepoint {
    writes: Writes,
    metadata: Option<draft::Draft>,
    /// Whether some of this work was planned on an object that had already changed.
    is_misplanned: bool,
    /// The number of the last statement that had begun.
    statement: u64,
}

/// Clones share it; dropping the last one rolls it back.
///
/// Each statement runs as `begin_statement`, reads and writes, `end_statement`. If any of those fails
/// with `restarts_statement` set, call `restart_statement` and run it again from binding (unless rows
/// have already reached the client: then it is a plain 40001). Any future here may be dropped to cancel.
#[derive(Clone)]
pub struct Txn {
    shared: Arc<Shared>,
    frozen: Option<Writes>,
    span: ReadSpan,
    /// What the reads through this handle use of their rows, if not all.
    footprint: Option<Arc<Footprint>>,
}

/// For how long the reads made through a handle must hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReadSpan {
    /// Until the commit at SERIALIZABLE, and until the statement ends at READ COMMITTED.
    ByLevel,
    Passing,
    Guard,
    Lasting,
}

struct Shared {
    db: Db,
    id: TxnId,
    options: TxnOptions,
    state: Mutex<State>,
}

struct State {
    time: time::Time,
    reads: Reads,
    passing_reads: Reads,
    /// The size of the footprints that its reads share.
    footprint_bytes: usize,
    kept: read_committed::Kept,
    row_sizes: plan::RowSizes,
    /// Writes, and the private catalog of a transaction that has run DDL.
    work: Savepoint,
    catalog: Arc<CatalogSnapshot>,
    editing: draft::Editing,
    directory: Option<Directory>,
    cluster_version: Option<ClusterVersion>,
    dependencies: SmallVec<[Oid; 4]>,
    /// The parts of the metadata on all of which it depends.
    whole_parts: BTreeSet<Oid>,
    /// The catalog that the running statement was planned on, if `catalog` has moved on since.
    planned_on: Option<Arc<CatalogSnapshot>>,
    first_group: Option<GroupKey>,
    statement: StatementStart,
    share: Share,
    /// How to make its one write from a newer version of the row.
    revision: Option<Bytes>,
    large: Option<Box<spill::Large>>,
    /// The earliest read time that it has had.
    earliest_read: Timestamp,

    /// The newest versions of the rows that it has locked.
    locked: FxHashMap<Key, Version>,
    /// If it repeats an attempt that failed, the users' tables and indexes that it has scanned.
    scanned: Vec<Oid>,
    /// None of those was replaced at or before this time, even if its lock has been lost.
    locks_hold_through: Timestamp,
    /// Written by this statement, and to be locked at its end.
    to_lock: Vec<Key>,
    fenced: Vec<Oid>,
    lock_nodes: SmallVec<[NodeId; 2]>,
    /// Whether it is among its node's `deleters`.
    is_deleter: bool,
    lock_timeout: Option<Duration>,
    patience: Option<Duration>,
    /// While it has limited patience: when it was first refused each lock, by a hash of the lock.
    first_refusals: FxHashMap<u64, Duration>,
    /// Whether it has let go of its locks to end a deadlock.
    has_yielded_locks: bool,
    /// Once a commit is under way on its own task, that task releases the locks.
    is_committing: bool,
}

/// What a restart goes back to.
#[derive(Default)]
struct StatementStart {
    /// From 1.
    number: u64,
    work: Savepoint,
    /// How many points and ranges each of `State::read_sets` had.
    reads: [(usize, usize); 3],
    dependencies: usize,
    restarts: u32,
}

/// A conflict that running the statement again may get past.
fn restartable(refusal: Refusal) -> Error {
    let mut error = Error::from(refusal);
    error.restarts_statement = error.is_conflict();
    error
}

impl Txn {
    pub(super) fn new(db: Db, id: TxnId, options: TxnOptions) -> Self {
        let state = State {
            time: time::Time::default(),
            reads: Reads::default(),
            passing_reads: Reads::default(),
            footprint_bytes: 0,
            kept: read_committed::Kept::default(),
            row_sizes: plan::RowSizes::default(),
            work: Savepoint::default(),
            catalog: db.known_catalog(),
            editing: draft::Editing::default(),
            directory: None,
            cluster_version: None,
            dependencies: SmallVec::new(),
            whole_parts: BTreeSet::new(),
            planned_on: None,
            first_group: None,
            statement: StatementStart::default(),
            share: Share::default(),
            revision: None,
            large: None,
            earliest_read: Timestamp::MAX,
            locked: FxHashMap::default(),
            scanned: Vec::new(),
            locks_hold_through: Timestamp::MAX,
            to_lock: Vec::new(),
            fenced: Vec::new(),
            lock_nodes: SmallVec::new(),
            is_deleter: false,
            lock_timeout: None,
            patience: None,
            first_refusals: FxHashMap::default(),
            has_yielded_locks: false,
            is_committing: false,
        };
        Self {
            shared: Arc::new(Shared { db, id, options, state: Mutex::new(state) }),
            frozen: None,
            span: ReadSpan::ByLevel,
            footprint: None,
        }
    }

    pub fn db(&self) -> &Db {
        &self.shared.db
    }

    pub fn id(&self) -> TxnId {
        self.shared.id
    }

    pub fn options(&self) -> &TxnOptions {
        &self.shared.options
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    /// Makes `metadata` current. It sends no message on an up-to-date replica.
    pub fn begin_statement(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            {
                let state = &mut *self.state();
                if self.forgets_reads() {
                    self.forget_statement(state);
                    state.dependencies.clear();
                }
                state.passing_reads = Reads::default();
                if let Some(large) = &mut state.large {
                    large.reads.begin_statement();
                    large.lasting_reads.begin_statement();
                }
                state.statement = StatementStart {
                    number: state.statement.number + 1,
                    work: state.work.clone(),
                    reads: state.read_sets().map(|reads| (reads.points.len(), reads.ranges.len())),
                    dependencies: state.dependencies.len(),
                    restarts: 0,
                };
                state.to_lock.clear();
            }
            self.choose_read_time().await.map_err(not_restartable)?;
            self.rise_to_floor().await.map_err(not_restartable)?;
            self.plan_afresh();
            Ok(())
        })
    }

    /// Forgets the statement's reads and writes, keeps its locks, and moves to a newer timestamp.
    /// It stands in for `begin_statement`. Fails with 40001 if earlier reads no longer hold.
    pub fn restart_statement(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            {
                let state = &mut *self.state();
                state.work = state.statement.work.clone();
                state.statement.restarts = state.statement.restarts.saturating_add(1);
                let lengths = state.statement.reads;
                for (reads, (points, ranges)) in state.read_sets().into_iter().zip(lengths) {
                    reads.points.truncate(points);
                    reads.ranges.truncate(ranges);
                }
                if let Some(large) = &mut state.large {
                    large.reads.restart_statement();
                    large.lasting_reads.restart_statement();
                }
                state.passing_reads = Reads::default();
                if self.forgets_reads() {
                    self.forget_statement(state);
                    // Its time then need not move again, which a busy table could defeat every time.
                    state.time.expects_many_groups = true;
                }
                state.dependencies.truncate(state.statement.dependencies);
                state.to_lock.clear();
            }
            Box::pin(self.start_over_in_time()).await.map_err(not_restartable)?;
            self.plan_afresh();
            Ok(())
        })
    }

    /// A handle on the same transaction whose reads ignore the writes made from now on. A statement's
    /// scans use it; constraint checks use the original.
    pub fn frozen(&self) -> Self {
        Self { shared: self.shared.clone(), frozen: Some(self.visible_writes()), span: self.span, footprint: None }
    }

    fn visible_writes(&self) -> Writes {
        self.frozen.clone().unwrap_or_else(|| self.state().work.writes.clone())
    }

    /// Buffers a write of a row or unique index entry. Fails with 53100 if it must spill and the disk is full.
    pub fn put(&self, key: Key, value: Bytes) -> Result<()> {
        self.write(key, Some(value), true)
    }

    pub fn delete(&self, key: Key) -> Result<()> {
        self.write(key, None, true)
    }

    /// Buffers a write (or, with `None`, a delete) that needs no lock, such as a non-unique index entry.
    pub fn write_unlocked(&self, key: Key, value: Option<Bytes>) -> Result<()> {
        self.write(key, value, false)
    }

    fn write(&self, key: Key, value: Option<Bytes>, needs_lock: bool) -> Result<()> {
        if self.options().read_only || self.options().read_mode != ReadMode::Current {
            return Err(err!(
                READ_ONLY_SQL_TRANSACTION,
                "cannot write in a read-only transaction, or one that reads the past"
            ));
        }
        let state = &mut *self.state();
        if needs_lock && self.locks_its_writes() && !state.has_locked(&key) && !state.is_large(key.table()) {
            state.to_lock.push(key.clone());
        }
        if needs_lock
            && value.is_none()
            && !self.options().autocommit
            && !std::mem::replace(&mut state.is_deleter, true)
        {
            self.list_as_deleter();
        }
        state.work.writes.insert(&key, value.as_deref());
        self.spill_if_full(state, key.table())?;
        self.check_size(state)
    }

    pub fn has_writes(&self) -> bool {
        self.state().has_writes()
    }

    /// The first entity group that it read or locked.
    pub fn first_group(&self) -> Option<GroupKey> {
        self.state().first_group.clone()
    }

    pub fn savepoint(&self) -> Savepoint {
        let state = self.state();
        Savepoint { statement: state.statement.number, ..state.work.clone() }
    }

    /// Reads and locks stay, since the client has seen their results.
    pub fn rollback_to(&self, savepoint: &Savepoint) {
        let state = &mut *self.state();
        state.work = savepoint.clone();
        if self.forgets_reads() {
            // They are those of a statement that has failed.
            state.dependencies.clear();
        }
        state.shrink_share();
    }

    pub fn rollback(&self) {
        let state = &mut *self.state();
        state.work = Savepoint::default();
        if state.large.is_some() {
            // Its scratch files go now, however long a handle on it lasts.
            state.statement.work = Savepoint::default();
            state.large.take_if(|_| !state.is_committing);
        }
        state.shrink_share();
        state.directory = None;
        state.cluster_version = None;
        if !state.is_committing {
            self.shared.release_locks(state);
        }
    }
}

fn not_restartable(mut error: Error) -> Error {
    error.restarts_statement = false;
    error
}

impl State {
    fn read_sets(&mut self) -> [&mut Reads; 3] {
        [&mut self.reads, &mut self.kept.lasting, &mut self.kept.guards]
    }

    fn has_locked(&self, key: &Key) -> bool {
        // An absent key's lock vouches only for what was written under it. Had the lock been lost, a later statement could
        // build on a rival's row, and the commit find the key absent again.
        let vouches = |(stamp, _): &(Timestamp, u64)| {
            *stamp != Timestamp::ZERO || self.statement.work.writes.buffered(key).is_some()
        };
        self.locked.contains_key(key) || self.kept.locks.get(key).is_some_and(vouches)
    }

    /// Returns the stamp of the version that was locked.
    fn forget_lock(&mut self, key: &Key) -> Option<Timestamp> {
        let earlier = self.kept.locks.remove(key).map(|(stamp, _)| stamp);
        self.locked.remove(key).map(|version| version.stamp()).or(earlier)
    }

    fn has_writes(&self) -> bool {
        !self.work.writes.is_empty() || self.changes_catalog()
    }

    fn changes_catalog(&self) -> bool {
        self.work.metadata.is_some() || self.directory.is_some() || self.cluster_version.is_some()
    }
}

impl Shared {
    fn release_locks(&self, state: &mut State) {
        if state.lock_nodes.is_empty() {
            return;
        }
        self.db.server().running.lock().remove(&self.id);
        for node in state.lock_nodes.drain(..) {
            if node == self.db.server().origin.node {
                self.db.server().release_locks(self.id);
            } else {
                self.db.tell_node(node, &Release(self.id));
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.state.get_mut().is_deleter {
            self.db.server().deleters.lock().remove(&self.id);
        }
        if !self.state.get_mut().lock_nodes.is_empty() {
            self.release_locks(&mut self.state.lock());
        }
    }
}
