//! Checks that what a transaction has seen is one state, wherever no commit will.
//!
//! A commit checks every read and every locked row, but results also reach clients without one: from the statements of
//! an open transaction, and from a lone statement that fails or writes nothing. A lock does not vouch for its row
//! there. It can be lost without notice, and a lone statement may have locked a version that is not yet replicated.
//!
//! - An open transaction is checked each time that its read time or its floor moves.
//! - A lone statement is checked once, at its end.

use super::{ReadMode, State, Txn, not_restartable};
use crate::serve::{Answer, Check, Phase, PointRead, Reads, Refusal};
use futures::future::BoxFuture;
use henge_base::{Oid, Result, Rule, Timestamp, err};
use henge_storage::GroupKey;
use henge_storage::payload::Author;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A range may be a page of thousands of rows.
const RANGES_CHECKED_AT_ONCE: usize = 64;

impl State {
    pub(super) fn locked_reads(&self) -> impl Iterator<Item = PointRead> + '_ {
        self.locked.iter().map(|(key, version)| PointRead::of_version(key, version.stamp()))
    }
}

impl Txn {
    /// Ends a transaction without its writes, as when an autocommit statement has failed. If this fails
    /// too, the statement's result rested on a state that never was, and must be replaced by this error.
    pub fn abandon(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let result = self.confirm_result().await.map_err(not_restartable);
            self.rollback();
            result
        })
    }

    /// Just before a commit: has it check no reads if all the `table` ids that it writes are private to its client. To
    /// everyone else it has then only read, and all that it read was one state.
    pub fn skip_read_checks_if_writes_are(&self, is_private: impl Fn(Oid) -> bool) {
        let state = &mut *self.state();
        let rows = state.work.writes.runs().flat_map(|(_, run)| run.rows(0..run.count()));
        let buffered = rows.map(|(suffix, _)| Oid::from_be_bytes(*suffix.first_chunk().expect("a key has a table")));
        // Only the commit finds out whether a lone statement's reads agree with its locked rows.
        let is_confirmed = !self.options().autocommit || state.locked.is_empty();
        if is_confirmed && state.work.writes.spilled.all().map(|(table, _)| table).chain(buffered).all(is_private) {
            state.reads = Reads::default();
            state.large.iter_mut().for_each(|large| large.reads = Default::default());
        }
    }

    async fn confirm_result(&self) -> Result<()> {
        self.check_plan()?;
        let (locks, has_read) = {
            let state = self.state();
            (state.locked.len() + state.kept.locks.len(), state.time.is_set())
        };
        let is_lone = self.options().autocommit;

        // Plain reads alone were all at one time, and so was one locked row that was known to be committed.
        if locks == 0 || (locks == 1 && !has_read && !is_lone) {
            Ok(())
        } else if is_lone && has_read && self.db().replica().obeys(Rule::ReadsAgreeWithLocks) {
            Box::pin(self.confirm_reads_with_locks()).await
        } else {
            Box::pin(self.confirm_locks_at_leaders()).await
        }
    }

    /// Finds the locked rows and the plain reads together at one time. A read at that time waits until the locked
    /// versions are replicated, and does not find them if they were dropped.
    async fn confirm_reads_with_locks(&self) -> Result<()> {
        let (reads, at, has_moved) = {
            let state = self.state();
            let at = state.time.at.max(state.floor());
            let mut reads = if at > state.time.at { state.reads.clone() } else { Reads::default() };
            reads.points.extend(state.locked_reads());
            (reads, at, at > state.time.at)
        };
        let holds = self.hold_at(&reads, at).await? && (!has_moved || self.spilled_reads_hold_at(at).await?);
        if holds { Ok(()) } else { Err(Refusal::Conflict.into()) }
    }

    /// Commits no writes on the condition that the locked rows are unchanged. Each leader answers once all that it
    /// has queued is replicated.
    async fn confirm_locks_at_leaders(&self) -> Result<()> {
        let locked: Vec<_> = {
            let state = self.state();
            let earlier = state.kept.reads().points.into_iter().filter(|read| state.kept.locks.contains_key(&read.key));
            state.locked_reads().chain(earlier).collect()
        };
        // Under the attempt's id, so that no lock is released before all are confirmed.
        let author = self.author(false);
        let author = Author { txn: author.attempt, ..author };

        let items: Vec<_> = locked.iter().map(|read| (read.key.group(), 1)).collect();
        let check = |batch: &[usize]| {
            let reads = Reads { points: batch.iter().map(|&item| locked[item].clone()).collect(), ranges: Vec::new() };
            self.commit_request(author, Phase::OneRound, None, Vec::new(), Arc::new(reads))
        };
        Ok(self.db().scatter(&items, check).await.map(drop)?)
    }

    /// Fails unless an open transaction's locked rows are still as it saw them at `at`. No restart can get past that,
    /// since a restart keeps the locks.
    pub(super) async fn require_locks_at(&self, at: Timestamp) -> Result<()> {
        if self.options().autocommit || at <= self.state().locks_hold_through {
            return Ok(());
        }
        let locked = Reads { points: self.state().locked_reads().collect(), ranges: Vec::new() };
        if !Box::pin(self.hold_at(&locked, at)).await? {
            return Err(Refusal::Conflict.into());
        }
        self.state().locks_hold_through = at;
        Ok(())
    }

    /// Takes on the reads that `stale` has made in the snapshot or inconsistent mode, as if this transaction had made
    /// them, so that they can decide its writes. Fails with 40001 if they no longer hold. Call it between statements.
    pub fn inherit_reads<'a>(&'a self, stale: &'a Txn) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            assert!(matches!(stale.options().read_mode, ReadMode::Snapshot | ReadMode::Inconsistent));
            assert!(!stale.options().read_only, "a read-only transaction does not remember its reads");
            self.choose_read_time().await.map_err(not_restartable)?;
            self.inherit_dependencies(stale)?;

            let reads = stale.state().reads.clone();
            if reads.is_empty() {
                return Ok(());
            }
            if reads.ranges.iter().any(|read| read.as_of == Timestamp::MAX) {
                let message = "cannot write after an inconsistent read of a log, or a scan of another replica group";
                return Err(err!(READ_ONLY_SQL_TRANSACTION, "{message}").with_hint("Use the snapshot or current mode."));
            }

            // The present covers whatever any replica had applied, so it is no earlier than these reads.
            let of_points = reads.points.iter().map(|read| read.key.shard());
            let shards: BTreeSet<_> = of_points.chain(reads.ranges.iter().map(|read| read.range.shard())).collect();
            self.widen(&Vec::from_iter(shards), false).await.map_err(not_restartable)?;
            let at = self.state().time.at;
            if !self.hold_at(&reads, at).await? {
                return Err(Refusal::Conflict.into());
            }

            // Only now does `stale` forget them, so that a failure comes again after a rollback to a savepoint.
            {
                let stale = &mut *stale.state();
                stale.reads = Reads::default();
                stale.shrink_share();
            }
            let state = &mut *self.state();
            state.reads.points.extend(reads.points);
            state.reads.ranges.extend(reads.ranges);
            self.check_size(state)
        })
    }

    /// Whether the plain reads so far would give the same answers at `at`.
    pub(super) async fn reads_hold_at(&self, at: Timestamp) -> Result<bool> {
        let (reads, passing) = {
            let state = self.state();
            (state.reads.clone(), state.passing_reads.clone())
        };
        Ok(self.hold_at(&reads, at).await?
            && (passing.is_empty() || self.hold_at(&passing, at).await?)
            && self.spilled_reads_hold_at(at).await?)
    }

    async fn spilled_reads_hold_at(&self, at: Timestamp) -> Result<bool> {
        let spilled = self.state().spilled_reads();
        if spilled.is_empty() {
            return Ok(true);
        }
        verdict(Box::pin(self.check_many_reads((&Reads::default(), &spilled), Timestamp::ZERO, at, None)).await)
    }

    pub(super) async fn hold_at(&self, reads: &Reads, at: Timestamp) -> Result<bool> {
        let group = only_group(reads);
        let check = |reads| Check { reads, at, group: group.clone(), prepared: None };
        verdict(self.check_reads(reads, check).await)
    }

    /// Sends each replica group the `check` of its share of the reads.
    pub(super) async fn check_reads(&self, reads: &Reads, check: impl Fn(Reads) -> Check) -> Answer<()> {
        let Reads { points, ranges } = reads;
        let of_points = |batch: &[usize]| {
            check(Reads { points: batch.iter().map(|&item| points[item].clone()).collect(), ranges: Vec::new() })
        };
        self.db().gather(points.len(), |item| points[item].key.shard(), of_points).await?;

        for ranges in ranges.chunks(RANGES_CHECKED_AT_ONCE) {
            let of_ranges = |batch: &[usize]| {
                check(Reads { points: Vec::new(), ranges: batch.iter().map(|&item| ranges[item].clone()).collect() })
            };
            self.db().gather(ranges.len(), |item| ranges[item].range.shard(), of_ranges).await?;
        }
        Ok(())
    }
}

/// Whether a check found that its reads hold.
fn verdict(answer: Answer<()>) -> Result<bool> {
    match answer {
        Ok(()) => Ok(true),
        Err(Refusal::Conflict) => Ok(false),
        Err(refusal) => Err(refusal.into()),
    }
}

/// The entity group that holds all the reads, if one does. Its log can then vouch for a time before safe time does.
fn only_group(reads: &Reads) -> Option<GroupKey> {
    let of_points = reads.points.iter().map(|read| Some(read.key.group()));
    let mut groups = of_points.chain(reads.ranges.iter().map(|read| read.group.clone()));
    let first = groups.next()??;
    groups.all(|group| group.as_ref() == Some(&first)).then_some(first)
}
