//! Committing: choosing the path, and trying again for as long as nothing that was read has changed.

use super::plan::CommitPlan;
use super::spill::SpilledReads;
use super::{LockWait, Txn, not_restartable};
use crate::locks::LockMode;
use crate::router::Retry;
use crate::serve::{Answer, Commit, Inquire, Operation, Phase, Piece, Reads, Refusal, Revise};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Error, NodeId, Result, Timestamp, TxnId, err};
use henge_replica::Counter;
use henge_storage::payload::{Author, Outcome};
use std::sync::Arc;
use std::time::Duration;

/// The sync that is under way must end first, and each may take as long as the longest stall that is not an outage.
const OWN_DISK_AWAITED_FOR: Duration = Duration::from_secs(30);

pub(super) fn outcome_unknown() -> Error {
    err!(
        STATEMENT_COMPLETION_UNKNOWN,
        "lost contact with the replicas during the commit, which may or may not have happened"
    )
    .with_hint("Check whether its writes are there before running it again.")
}

impl Txn {
    /// 40001 means that it never happened, 40003 that the outcome is unknown. Dropping this future
    /// leaves the outcome unknown, but atomic.
    ///
    /// If it fails with `restarts_statement` set, the transaction is still open, and its guard reads have failed.
    /// The caller must make them all again, in a new statement, before it commits again.
    pub fn commit(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let mut result = if self.has_writes() {
                Box::pin(self.commit_writes()).await.map_err(not_restartable)
            } else {
                self.abandon().await
            };
            if let Err(error) = &mut result
                && error.is_conflict()
            {
                self.db().replica().transport.counters.add(Counter::Conflicts, 1);
                if self.state().has_yielded_locks {
                    *error = err!(DEADLOCK_DETECTED, "the transaction lost its locks in a deadlock");
                } else if self.has_writes() && Box::pin(self.drop_failed_guards()).await.unwrap_or(false) {
                    error.restarts_statement = true;
                    return result;
                }
            }
            self.rollback();
            result
        })
    }

    pub(super) fn author(&self, spans_groups: bool) -> Author {
        let (txn, attempt) = (self.id(), TxnId(self.db().unique_timestamp()));
        Author {
            txn,
            attempt,
            priority: self.options().first_attempt.unwrap_or(txn),
            role: self.options().role,
            spans_groups,
        }
    }

    pub(super) fn commit_request(
        &self,
        author: Author,
        phase: Phase,
        catalog_version: Option<Timestamp>,
        pieces: Vec<Piece>,
        reads: Arc<Reads>,
    ) -> Commit {
        Commit { author, origin: self.db().server().origin.clone(), phase, catalog_version, view: None, pieces, reads }
    }

    async fn plan(&self) -> Result<CommitPlan> {
        if self.has_private_metadata() {
            Box::pin(self.lock_head_for_draft()).await?;
        }
        self.check_plan()?;
        let (mut writes, reads, spilled_reads, changed) = {
            let state = &mut *self.state();
            if state.has_large_tables() {
                self.spill_writes(state, usize::MAX)?;
            }
            let mut reads = if self.forgets_reads() {
                self.forget_statement(state);
                let mut reads = state.kept.reads();
                reads.points.extend_from_slice(&state.kept.guards.points);
                reads.ranges.extend_from_slice(&state.kept.guards.ranges);
                reads
            } else {
                std::mem::take(&mut state.reads)
            };
            reads.points.extend(state.locked_reads());
            self.db().replica().observe(state.time.at.max(state.time.floor));
            let changed = state.changes_catalog().then(|| state.catalog.clone());
            let spilled_reads = match &state.large {
                Some(large) if self.forgets_reads() => large.lasting_reads.clone(),
                Some(large) => large.reads.clone(),
                None => SpilledReads::default(),
            };
            (state.work.writes.clone(), reads, spilled_reads, changed)
        };
        if let Some(catalog) = &changed {
            let of_catalog = Box::pin(self.catalog_writes(catalog)).await?;
            of_catalog.iter().for_each(|(key, row)| writes.insert(key, row.as_deref()));
        }
        Ok(CommitPlan::new(&writes, reads, spilled_reads, &self.state().row_sizes, changed.is_some()))
    }

    async fn commit_writes(&self) -> Result<()> {
        let (db, plan) = (self.db(), Arc::new(self.plan().await?));
        if !plan.spilled.is_empty() {
            Box::pin(self.require_disk_space(&plan)).await?;
        }
        let spans_groups = plan.spans_groups();
        let (mut retry, mut waiting) = (Retry::default(), self.waiting());
        let mut needs_two_phases = !plan.fits_one_round();
        loop {
            match self.attempt(&plan, self.author(spans_groups), needs_two_phases).await {
                Ok(()) => return Ok(()),
                Err(Refusal::Unsure) if !needs_two_phases => needs_two_phases = true,
                Err(Refusal::Blocked { key: Some(key), .. }) => {
                    // If it had this lock, it lost it with a change of leader.
                    // The plan has the version that counts, so the one that the lock finds is of no use.
                    Box::pin(self.acquire(vec![key], LockMode::Write, LockWait::Wait, |_, _| Ok(()))).await?;
                    retry = Retry::default();
                }
                Err(Refusal::Blocked { node, holder, key: None }) => {
                    Box::pin(waiting.on_blocked(node, holder, true)).await?;
                    retry = Retry::default();
                }
                Err(Refusal::StaleCatalog) => {
                    let catalog = db.current_catalog().await?;
                    if catalog.version > self.state().catalog.version {
                        retry = Retry::default();
                    }
                    self.adopt(catalog)?;
                    retry.after(db, Refusal::NotLeader).await?;
                }
                Err(refusal) => retry.after(db, refusal).await?,
            }
        }
    }

    /// A refusal means that the attempt had no effect.
    async fn attempt(&self, plan: &Arc<CommitPlan>, author: Author, needs_two_phases: bool) -> Answer<()> {
        let (db, me) = (self.db(), self.db().server().origin.node);
        let mut led_elsewhere = None;
        if !needs_two_phases {
            let catalog_version = Some(self.state().catalog.version);
            let pieces = (0..plan.pieces.len()).map(|index| plan.piece(index)).collect();
            let request = self.commit_request(author, Phase::OneRound, catalog_version, pieces, plan.reads.clone());
            // Most writes are made where their groups are led, so trying is the quickest way to ask.
            match request.serve(db.server()).await {
                Err(Refusal::NotLeader | Refusal::NotOwner | Refusal::NotReady) => led_elsewhere = Some(request),
                answer => return self.conclude(me, &request, answer).await,
            }
        }

        // Before the leaders are looked up, since they could change while a slow disk syncs.
        self.reserve(author.attempt).await?;
        let mut shares = None;
        if let Some(request) = led_elsewhere {
            let groups = plan.groups();
            let leaders = Box::pin(db.leaders(groups.clone())).await.map_err(Error::from)?;
            if let Some(&leader) = leaders.first().filter(|first| leaders.iter().all(|other| other == *first)) {
                return Box::pin(self.forward(leader, request)).await;
            }
            shares = self.shares(plan, &groups.into_iter().zip(leaders).collect());
        }
        Box::pin(self.commit_at_leaders(plan.clone(), shares, author)).await
    }

    /// Intents and decisions are stored under their attempt's id, and outlive this process. If the next process issued
    /// that id again, it would keep recovery away from them, or take them for its own.
    async fn reserve(&self, attempt: TxnId) -> Answer<()> {
        let replica = self.db().replica();
        let reserve = || Box::pin(tokio::time::timeout(OWN_DISK_AWAITED_FOR, replica.reserve_timestamps()));
        if replica.is_reserved(Timestamp(attempt.0)) || reserve().await == Ok(true) {
            return Ok(());
        }
        Err(err!(CANNOT_CONNECT_NOW, "this node cannot write to its disk").with_hint("Use another node.").into())
    }

    /// Whether it is a lone statement that has written one row and locked none, as when the row is led elsewhere.
    pub fn could_be_revised(&self) -> bool {
        let state = self.state();
        !self.locks_its_writes() && state.work.writes.count == 1 && state.locked.is_empty()
    }

    /// Lets the row's leader [`Revise`] that write, if the commit turns out to rest on no other read. The caller must
    /// show its client nothing of either version of the row.
    pub fn allow_revision(&self, revision: Option<Bytes>) {
        self.state().revision = revision;
    }

    /// Sends a one-round commit to the node that leads all its groups.
    async fn forward(&self, leader: NodeId, commit: Commit) -> Answer<()> {
        let is_one_write = matches!(&commit.pieces[..], [piece] if piece.writes.len() == 1);
        let revision = self.state().revision.clone().filter(|_| is_one_write && commit.reads.is_empty());
        let Some(revision) = revision else {
            let answer = self.db().ask_node(leader, &commit).await;
            return self.conclude(leader, &commit, answer).await;
        };

        // The leader takes the row's lock in this transaction's name, and its other writers may ask after it.
        self.note_lock_node(self.db().server().origin.node);
        let request = Revise { commit, revision };
        let answer = self.db().ask_node(leader, &request).await;
        self.conclude(leader, &request.commit, answer).await
    }

    pub(super) async fn conclude(&self, leader: NodeId, request: &Commit, answer: Answer<Timestamp>) -> Answer<()> {
        let db = self.db();
        match answer {
            Ok(committed_at) if leader != db.server().origin.node => {
                // So that `now()` here is no earlier than the commit.
                db.replica().observe(committed_at);
                self.forget_lock_node(leader);
            }
            Ok(_) => {}
            Err(Refusal::Outdated(clock)) => {
                db.replica().observe(clock);
                return Err(Refusal::Yield);
            }
            Err(Refusal::Unknown) if leader != db.server().origin.node => {
                // "Failed" needs a record, or the request could still arrive and commit.
                let inquire = Inquire { author: request.author, first_group: request.pieces[0].group.clone() };
                let answers = Box::pin(db.scatter(&[(inquire.first_group.clone(), 1)], |_| inquire.clone())).await;
                match answers.map(|answers| answers[0].1) {
                    Ok(Outcome::Committed(_)) => {}
                    Ok(Outcome::Aborted) => return Err(Refusal::NotLeader),
                    Err(_) => return Err(outcome_unknown().into()),
                }
            }
            Err(Refusal::Unknown) => return Err(outcome_unknown().into()),
            Err(refusal) => return Err(refusal),
        }
        db.replica().transport.counters.add(Counter::CommitsOneRound, 1);
        Ok(())
    }
}
