//! READ COMMITTED: each statement is a small serializable transaction, and the next forgets what it read.
//!
//! A statement takes a new read time, and is restarted until it has read one state and locked what it writes. What then
//! remains for the commit to check is only what no rival can change while the locks hold:
//!
//! - The versions of the locked rows, which include every row and unique index entry that is written.
//! - That the *pinned* keys exist. A new child pins its parent, which others may then update but not delete.
//! - What schema changes have read, under their fences.
//! - The definitions of the tables that it has used, for which schema changes wait (`tables`).
//!
//! One kind of read is left, a *guard*: the search for the children of a parent that is deleted. The deleter first
//! claims the parent's *removal*, which waits for pins and holds off new ones. But a serializable rival takes no pin,
//! so the commit checks the guards too. If only they fail, the caller makes them again and commits again.

use super::time::Time;
use super::{ReadSpan, State, Txn, TxnOptions, restartable};
use crate::locks::LockMode;
use crate::serve::{PointRead, RangeRead, Reads, Refusal};
use crate::table_locks::TablePart;
use crate::txn::LockWait;
use futures::future::BoxFuture;
use henge_base::{Oid, Result, Timestamp};
use henge_storage::Key;
use henge_storage::reserved::FIRST_USER_OID;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

const RESTARTS_FOR_CHILDREN_MAX: u32 = 3;

/// What outlasts the statement that read or locked it.
#[derive(Default)]
pub(super) struct Kept {
    /// The stamps of the rows that earlier statements locked. These three have the number of the first to take each.
    pub locks: FxHashMap<Key, (Timestamp, u64)>,
    pins: FxHashMap<Key, u64>,
    pub removals: FxHashMap<Key, u64>,
    /// The rows that the running statement was asked to lock, or whose locks stand in for its pins.
    pub relied_on: FxHashSet<Key>,
    pub lasting: Reads,
    pub guards: Reads,
    /// The dependencies of the statements that have ended.
    pub objects: FxHashSet<Oid>,
    /// The tables that it uses, and those whose users it has excluded.
    pub tables: FxHashSet<TablePart>,
    pub excluded: FxHashSet<TablePart>,
}

impl Kept {
    pub fn len(&self) -> usize {
        self.locks.len() + self.pins.len() + self.removals.len() + self.lasting.len() + self.guards.len()
    }

    pub fn forget_locks_from(&mut self, first: u64) {
        self.locks.retain(|_, (_, statement)| *statement < first);
        self.pins.retain(|_, statement| *statement < first);
        self.removals.retain(|_, statement| *statement < first);
    }

    /// All but the guards.
    pub fn reads(&self) -> Reads {
        let mut reads = self.lasting.clone();
        reads.points.extend(self.locks.iter().map(|(key, (stamp, _))| PointRead::of_version(key, *stamp)));
        reads.points.extend(self.pins.keys().map(PointRead::of_existence));
        reads
    }
}

impl Txn {
    /// A lone statement at this level is serializable all the same, and differs only in taking pins.
    pub fn forgets_reads(&self) -> bool {
        self.options().read_committed && !self.options().autocommit
    }

    fn with_span(&self, span: ReadSpan) -> Self {
        Self { span: span.max(self.span), ..self.clone() }
    }

    /// A handle whose reads the commit checks at either level.
    pub fn with_lasting_reads(&self) -> Self {
        self.with_span(ReadSpan::Lasting)
    }

    /// A handle whose reads are like any statement's, whatever this one's are.
    pub fn with_plain_reads(&self) -> Self {
        Self { span: ReadSpan::ByLevel, ..self.clone() }
    }

    /// A handle whose reads are guards. See [`Self::commit`].
    pub fn with_guard_reads(&self) -> Self {
        self.with_span(ReadSpan::Guard)
    }

    /// A handle whose reads count only until the statement ends, at either level. It is for finding rows to lock, when
    /// any that are free will do.
    pub fn with_passing_reads(&self) -> Self {
        self.with_span(ReadSpan::Passing)
    }

    /// A transaction for one query, which sees the present with this one's writes laid over it. It has a time of its
    /// own, so a cursor keeps its state while later statements move on.
    pub fn reader(&self) -> Self {
        let reader = self.db().begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() });
        reader.state().work = self.savepoint();
        reader
    }

    pub(super) fn note_point(&self, state: &mut State, read: PointRead) {
        if let Some(kept) = self.kept_reads(state) {
            kept.points.push(read.clone());
        }
        self.checked_reads(state).points.push(read);
    }

    pub(super) fn note_range(&self, state: &mut State, read: RangeRead) {
        let table = read.range.table;
        if self.options().first_attempt.is_some() && table >= FIRST_USER_OID && !state.scanned.contains(&table) {
            state.scanned.push(table);
        }
        if let Some(kept) = self.kept_reads(state) {
            kept.ranges.push(read.clone());
        }
        self.checked_reads(state).ranges.push(read);
    }

    fn checked_reads<'a>(&self, state: &'a mut State) -> &'a mut Reads {
        if self.span == ReadSpan::Passing { &mut state.passing_reads } else { &mut state.reads }
    }

    fn kept_reads<'a>(&self, state: &'a mut State) -> Option<&'a mut Reads> {
        match self.span {
            ReadSpan::Guard if self.forgets_reads() => Some(&mut state.kept.guards),
            ReadSpan::Lasting if self.forgets_reads() => Some(&mut state.kept.lasting),
            _ => None,
        }
    }

    /// When a statement has ended well.
    pub(super) fn keep_what_outlasts_statement(&self) {
        let state = &mut *self.state();
        if self.forgets_reads() {
            state.kept.objects.extend(state.dependencies.drain(..));
        }

        // Locked rows vouch for the passing reads that led to them, unless those were made at an earlier time.
        let Reads { points, ranges } = std::mem::take(&mut state.passing_reads);
        if state.time.at < state.time.floor {
            state.reads.points.extend(points);
            state.reads.ranges.extend(ranges);
        }
    }

    /// Between statements: drops the last one's reads and its time.
    pub(super) fn forget_statement(&self, state: &mut State) {
        // The commit must still come after all that was seen.
        self.db().replica().observe(state.time.at.max(state.time.floor));
        state.time = Time::default();
        state.time.fresh_at = self.db().env().monotonic();
        state.keep_reads_of_large_tables();
        state.reads = Reads::default();
        state.kept.relied_on = FxHashSet::default();
        state.footprint_bytes = 0;
        state.whole_parts.clear();

        for (key, row) in std::mem::take(&mut state.locked) {
            state.kept.locks.entry(key).or_insert((row.stamp(), state.statement.number)).0 = row.stamp();
        }
        state.locks_hold_through = Timestamp::MAX;
    }

    /// After a lock that another has held since the read time was chosen. A routine may go on to read what that holder
    /// wrote, which may lie anywhere, and its statements share one time. So that must move to the present.
    pub fn see_past_lock(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if !self.options().read_committed {
                return Ok(());
            }
            // With a cluster-wide time, the next read of each replica group will find out whether it must move.
            let is_for_one_group = {
                let time = &mut self.state().time;
                time.forget_contacts();
                time.fresh_at = self.db().env().monotonic();
                time.is_for_one_group()
            };
            if is_for_one_group { self.advance(&[]).await } else { Ok(()) }
        })
    }

    /// A schema change looks at whole tables, and has fences instead.
    pub(super) fn takes_key_locks(&self) -> bool {
        self.options().read_committed && !(self.span == ReadSpan::Lasting && self.has_private_metadata())
    }

    /// Keeps keys that were just found from being deleted, and restarts the statement if one has been.
    /// At SERIALIZABLE it does nothing, and the commit's check stands alone.
    pub fn pin<'a>(&'a self, keys: impl Iterator<Item = &'a Key>) -> BoxFuture<'a, Result<()>> {
        let mut wanted = Vec::new();
        if self.takes_key_locks() {
            let state = &mut *self.state();
            for key in keys {
                if state.work.writes.buffered(key).is_some() {
                    continue;
                } else if state.has_locked(key) {
                    state.kept.relied_on.insert(key.clone());
                } else if !state.kept.pins.contains_key(key) {
                    wanted.push(key.clone());
                }
            }
        }
        Box::pin(async move {
            self.use_tables(&[]).await?;
            if self.state().has_large_tables() {
                return self.note_instead_of_pinning(wanted);
            }
            let mut are_all_there = true;
            let note = |keys: Vec<Key>, locked: crate::serve::Locked| {
                let state = &mut *self.state();
                for (key, version) in keys.into_iter().zip(locked.versions) {
                    are_all_there &= version.value.is_some();
                    state.kept.pins.extend(version.value.map(|_| (key, state.statement.number)));
                }
                self.check_size(state)
            };
            self.acquire(wanted, LockMode::Pin, LockWait::Wait, note).await?;
            if are_all_there { Ok(()) } else { Err(restartable(Refusal::Conflict)) }
        })
    }

    /// Leaders keep pins in memory, so a large transaction takes none. A rival's deletion then fails its commit.
    fn note_instead_of_pinning(&self, keys: Vec<Key>) -> Result<()> {
        let state = &mut *self.state();
        for key in keys.iter().filter(|_| self.forgets_reads()) {
            if state.work.writes.get(key)?.is_none() {
                state.kept.lasting.points.push(PointRead::of_existence(key));
            }
        }
        self.check_size(state)
    }

    pub fn claims_removals(&self) -> bool {
        self.takes_key_locks() && self.forgets_reads() && !self.state().has_large_tables()
    }

    /// For keys that the statement has deleted: waits until no one else has them pinned, and moves to a time that
    /// covers what those others wrote. Does nothing unless the transaction [forgets its reads](Self::forgets_reads).
    pub fn claim_removal<'a>(&'a self, keys: impl Iterator<Item = Key>) -> BoxFuture<'a, Result<()>> {
        let mut wanted = Vec::new();
        if self.claims_removals() {
            wanted.extend(keys);
            let state = self.state();
            // One that an earlier statement took is older than this one's read time.
            wanted
                .retain(|key| state.kept.removals.get(key).is_none_or(|taken_by| *taken_by == state.statement.number));
        }
        self.lock_against_pins(wanted)
    }

    /// Inlined, it would have each crate that calls it compile all the locking and checking again.
    #[inline(never)]
    fn lock_against_pins(&self, mut wanted: Vec<Key>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if wanted.is_empty() {
                return Ok(());
            }
            // The rows come first. One who holds such a row may yet want to pin it, and must not find that taken.
            self.lock_writes().await?;
            let shards: BTreeSet<_> = wanted.iter().map(Key::shard).collect();
            wanted.retain(|key| !self.state().kept.removals.contains_key(key));
            self.take_removals(wanted, LockWait::Wait).await?;

            // A steady stream of new parents would restart the statement for ever. The guards find what it now misses.
            if self.state().statement.restarts >= RESTARTS_FOR_CHILDREN_MAX {
                return Ok(());
            }

            // A child may lie in any replica group, so none may be read as of an earlier contact.
            let has_read = {
                let time = &mut self.state().time;
                time.forget_contacts();
                time.is_set()
            };
            if has_read { self.advance(&Vec::from_iter(shards)).await } else { Ok(()) }
        })
    }

    /// After a commit has met a conflict: whether it can have been with the guards alone, which are then dropped.
    pub(super) async fn drop_failed_guards(&self) -> Result<bool> {
        let others = {
            let State { kept, large, .. } = &mut *self.state();
            let has_spilled = large.as_ref().is_some_and(|it| !(it.tables.is_empty() && it.lasting_reads.is_empty()));
            if std::mem::take(&mut kept.guards).is_empty() || has_spilled {
                return Ok(false);
            }
            kept.reads()
        };
        self.widen(&[], false).await?;
        let now = self.state().time.at;
        self.hold_at(&others, now).await
    }
}
