//! The transaction interface, ahead of its implementation.
#![allow(unused_variables)]

use super::catalog::Catalog;
use crate::storage::{GroupKey, Key, Span};
use crate::types::{Env, Oid, Result, Timestamp, TxnId};
use bytes::Bytes;
use std::sync::Arc;
use std::time::Duration;

/// A node's handle on the whole cluster's data. Cheap to clone.
#[derive(Clone)]
pub struct Db {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadMode {
    #[default]
    Current,
    Snapshot,
    Inconsistent,
    /// The state at a past moment (72000 if it is no longer kept).
    At(Timestamp),
}

#[derive(Clone, Debug, Default)]
pub struct TxnOptions {
    /// A transaction that writes must use `Current`.
    pub read_mode: ReadMode,
    /// Fixes the timestamp at the first statement, keeps no read set, and never conflicts.
    pub read_only: bool,
    /// One statement, whose result (or error) is held back until `commit` (or `abandon`) succeeds.
    /// It may then read on top of writes that are still being replicated.
    pub autocommit: bool,
    /// On a retry, the id of the first attempt, so that the transaction gains priority with age.
    pub first_attempt: Option<TxnId>,
    /// Recorded in each written group's history.
    pub role: Oid,
}

/// What a statement's plan will read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OneGroup,
    ManyGroups,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Wait,
    /// Fail with 55P03 instead of waiting.
    NoWait,
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub span: Span,
    pub reverse: bool,
    /// Whether a `Span::Table` must come in key order. If not, shards are opened one after another.
    pub ordered: bool,
    /// The size of the first page; later ones grow. Only the pages fetched join the read set.
    pub rows_expected: Option<usize>,
}

pub struct Cursor {}

impl Cursor {
    /// The next rows, or `None` at the end. A page is never empty.
    pub async fn next_page(&mut self) -> Result<Option<Vec<(Key, Bytes)>>> {
        unimplemented!()
    }
}

/// One transaction's entry in one entity group's log.
#[derive(Clone, Debug)]
pub struct LogEntry {
    pub group: GroupKey,
    pub position: u64,
    pub committed_at: Timestamp,
    pub txn: TxnId,
    pub role: Oid,
    /// Whether the transaction wrote other groups too.
    pub spans_groups: bool,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub key: Key,
    pub old: Option<Bytes>,
    pub new: Option<Bytes>,
}

impl Db {
    /// A one-node cluster in memory on the current tokio runtime, for tests.
    pub async fn in_memory() -> Db {
        unimplemented!()
    }
    pub fn env(&self) -> &Arc<dyn Env> {
        unimplemented!()
    }
    /// The group of root storage `root` whose key columns encode to `values`.
    pub fn group(&self, root: Oid, values: &[u8]) -> GroupKey {
        unimplemented!()
    }
    pub fn begin(&self, options: TxnOptions) -> Txn {
        unimplemented!()
    }
    /// Runs `work` in a transaction and commits it, running it again after conflicts.
    pub async fn transact<T, F>(&self, work: impl FnMut(Txn) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        unimplemented!()
    }
    /// The newest catalog that this node has seen, without waiting. It may be stale.
    pub fn cached_catalog(&self) -> Arc<Catalog> {
        unimplemented!()
    }
    /// True on one node of each replica group, nearly always: the one that should do background work.
    pub fn is_housekeeper(&self) -> bool {
        unimplemented!()
    }
}

/// A serializable transaction. Clones share it; dropping the last one rolls it back.
///
/// Each statement runs as `begin_statement`, reads and writes, `end_statement`. If any of those fails
/// with `restarts_statement` set, call `restart_statement` and run it again from binding (unless rows
/// have already reached the client: then it is a plain 40001). Any future here may be dropped to cancel.
#[derive(Clone)]
pub struct Txn {}

/// The writes and catalog of a transaction at one moment.
#[derive(Clone)]
pub struct Savepoint {}

impl Txn {
    pub fn db(&self) -> &Db {
        unimplemented!()
    }
    pub fn id(&self) -> TxnId {
        unimplemented!()
    }

    /// Makes `catalog` current. It sends no message on an up-to-date replica.
    pub async fn begin_statement(&self) -> Result<()> {
        unimplemented!()
    }
    /// Optional, before a statement's first read. With `ManyGroups` it reads at one cluster-wide
    /// timestamp from the start, so that a statement that only reads is never restarted midway.
    pub fn will_read(&self, reach: Reach) {
        unimplemented!()
    }
    /// Locks the keys given to `put` and `delete`, waiting for their holders.
    pub async fn end_statement(&self) -> Result<()> {
        unimplemented!()
    }
    /// Forgets the statement's reads and writes, keeps its locks, and moves to a newer timestamp.
    /// It stands in for `begin_statement`. Fails with 40001 if earlier reads no longer hold.
    pub async fn restart_statement(&self) -> Result<()> {
        unimplemented!()
    }
    /// Longer lock waits fail with 55P03.
    pub fn set_lock_timeout(&self, timeout: Option<Duration>) {
        unimplemented!()
    }

    /// A handle on the same transaction whose reads ignore the writes made from now on. A statement's
    /// scans use it; constraint checks use the original.
    pub fn frozen(&self) -> Txn {
        unimplemented!()
    }
    pub async fn get(&self, key: &Key) -> Result<Option<Bytes>> {
        unimplemented!()
    }
    /// One request per replica group, so prefer it to a loop of `get`.
    pub async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        unimplemented!()
    }
    /// Locks the row and returns its newest value. UPDATE and DELETE by whole key must use this and not
    /// `get`: writers of one row then queue instead of restarting, and need no cluster-wide timestamp.
    pub async fn get_for_update(&self, key: &Key) -> Result<Option<Bytes>> {
        unimplemented!()
    }
    /// Locks rows that were already read (FOR UPDATE). Restarts the statement if one has changed.
    pub async fn lock(&self, keys: &[Key], wait: LockWait) -> Result<()> {
        unimplemented!()
    }
    /// Like `get_many`, but a row that is found may be updated by others without a conflict.
    pub async fn exist(&self, keys: &[Key]) -> Result<Vec<bool>> {
        unimplemented!()
    }
    pub fn scan(&self, scan: Scan) -> Cursor {
        unimplemented!()
    }

    /// Buffers a write of a row or unique index entry. Fails with 54000 past the size limits.
    pub fn put(&self, key: Key, value: Bytes) -> Result<()> {
        unimplemented!()
    }
    pub fn delete(&self, key: Key) -> Result<()> {
        unimplemented!()
    }
    /// Buffers a write (or, with `None`, a delete) that needs no lock, such as a non-unique index entry.
    pub fn write_unlocked(&self, key: Key, value: Option<Bytes>) -> Result<()> {
        unimplemented!()
    }
    pub fn has_writes(&self) -> bool {
        unimplemented!()
    }
    pub fn savepoint(&self) -> Savepoint {
        unimplemented!()
    }
    pub fn rollback_to(&self, savepoint: &Savepoint) {
        unimplemented!()
    }

    /// Includes this transaction's own DDL. `Arc::ptr_eq` tells whether a cached plan is still good.
    pub fn catalog(&self) -> Arc<Catalog> {
        unimplemented!()
    }
    /// Every statement names the catalog objects it uses; the transaction fails if one changes under it.
    pub fn depend_on(&self, object: Oid) {
        unimplemented!()
    }
    /// Before DDL: waits for other DDL transactions, and makes `catalog` the newest.
    pub async fn lock_catalog(&self) -> Result<()> {
        unimplemented!()
    }
    /// Replaces the private catalog, which is published at commit. Needs `lock_catalog`.
    pub fn set_catalog(&self, catalog: Catalog) {
        unimplemented!()
    }
    /// Makes other transactions' commits to keys with these `table` ids wait until this one ends, so
    /// that a backfill is not aborted by writers. Call it before reading the table.
    pub async fn hold_off_writers(&self, tables: &[Oid]) -> Result<()> {
        unimplemented!()
    }

    /// The group's latest log position, or 0.
    pub async fn position(&self, group: &GroupKey) -> Result<u64> {
        unimplemented!()
    }
    /// Up to `limit` of the group's retained entries that changed rows, after position `after`.
    pub async fn log(&self, group: &GroupKey, after: u64, limit: usize) -> Result<Vec<LogEntry>> {
        unimplemented!()
    }
    /// Fixes one cluster-wide timestamp for this transaction's reads, and returns it.
    pub async fn read_timestamp(&self) -> Result<Timestamp> {
        unimplemented!()
    }
    /// All retained entries committed after `after`, up to the read timestamp, in timestamp order, in
    /// pages. Returns the entries and the timestamp through which they are complete.
    pub async fn changes(&self, after: Timestamp) -> Result<(Vec<LogEntry>, Timestamp)> {
        unimplemented!()
    }

    /// 40001 means that it never happened, 40003 that the outcome is unknown. Once polled, the commit
    /// goes on even if this future is dropped.
    pub async fn commit(&self) -> Result<()> {
        unimplemented!()
    }
    /// Rolls back an autocommit statement that failed. If this fails too, the statement's error rested
    /// on a write that never happened, and must be replaced by this one.
    pub async fn abandon(&self) -> Result<()> {
        unimplemented!()
    }
    pub fn rollback(&self) {
        unimplemented!()
    }
}
