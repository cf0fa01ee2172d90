//! Two-phase commit through the written groups' logs. It serves whatever `parallel` cannot.
//!
//! 1. Each leader checks and prepares the writes in its groups. They are now durable locks.
//! 2. The commit takes a timestamp at or above every prepare's, and checks its other reads at that time.
//! 3. An entry in the first group decides it. From then on any node can finish the work.
//! 4. The other groups' entries apply the writes.
//!
//! The client is answered after step 4, so that later reads find the writes. If all the intents were logged in one view
//! of the node's own replica group, it is answered after step 3. The commit's timestamp is then that of the latest
//! intent, so later reads see it for the same reason as they see a `parallel` one.

use super::Txn;
use super::commit::outcome_unknown;
use super::parallel::Shares;
use super::plan::CommitPlan;
use crate::serve::{Answer, Check, Decide, Phase, Reads, Refusal, Resolve, TxnStatus};
use henge_base::{Rule, Timestamp};
use henge_paxos::Ballot;
use henge_replica::Counter;
use henge_storage::payload::{Author, Outcome};
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::oneshot;

/// The way to a commit's caller. Only the first answer counts, and the commit's task may go on after it.
pub(super) struct Reply {
    txn: Txn,
    caller: Option<oneshot::Sender<Answer<()>>>,
}

impl Reply {
    pub fn send(&mut self, answer: Answer<()>) {
        let Some(caller) = self.caller.take() else { return };
        self.txn.state().is_committing = false;
        if caller.send(answer).is_err() {
            self.txn.rollback();
        }
    }
}

impl Txn {
    /// Runs on a task of its own, so that a cancelled statement leaves no intents waiting for recovery.
    /// With `shares` the commit is parallel.
    pub(super) async fn commit_at_leaders(
        &self,
        plan: Arc<CommitPlan>,
        shares: Option<Shares>,
        author: Author,
    ) -> Answer<()> {
        let (txn, (caller, answer)) = (self.clone(), oneshot::channel());
        self.state().is_committing = true;
        self.db().server().running.lock().insert(author.attempt, TxnStatus::Running);
        self.db().env().spawn(Box::pin(async move {
            let mut reply = Reply { txn: txn.clone(), caller: Some(caller) };
            match shares {
                Some(shares) => txn.commit_in_parallel(&plan, shares, author, reply).await,
                None if plan.is_large() => reply.send(Box::pin(txn.run_large_phases(&plan, author)).await),
                None => {
                    let answer = txn.run_phases(&plan, author, &mut reply).await;
                    reply.send(answer);
                }
            }
            txn.db().server().running.lock().remove(&author.attempt);
        }));
        answer.await.unwrap_or_else(|_| Err(outcome_unknown().into()))
    }

    async fn run_phases(&self, plan: &CommitPlan, author: Author, reply: &mut Reply) -> Answer<()> {
        let db = self.db();
        // Every statement waits while the catalog is prepared, so it goes last and is resolved first.
        let (rows, catalog) = plan.rows_and_catalog();
        self.require_catalog_leaders(plan).await?;
        let only_view = self.view_serving(plan).filter(|_| catalog.is_empty());
        let prepared = async {
            let latest = self.prepare(plan, author, rows.clone()).await?;
            self.prepare(plan, author, catalog.clone()).await?;
            // A roster member has heard `latest` announced along with the prepares, so a check then need not wait.
            let view = db.server().leased_view();
            let is_announced = catalog.is_empty() && view.is_some();
            let commit_at = if is_announced { latest } else { db.replica().next_timestamp() };
            self.check_at_commit(plan, author, commit_at).await?;
            Ok((commit_at, only_view.is_some() && view == only_view))
        };
        let (primary, origin) = (plan.primary(), Some(db.server().origin.clone()));
        let refusal = match prepared.await {
            Ok((commit_at, is_in_one_view)) => {
                let decide = Decide { author, origin, primary: primary.clone(), wanted: Outcome::Committed(commit_at) };
                let outcome = db.decide(decide).await.map_err(|_| outcome_unknown())?;
                if outcome != Outcome::Aborted {
                    db.replica().transport.counters.add(Counter::CommitsTwoPhase, 1);
                    // The plan's memory is in use until the last resolution.
                    let _share = std::mem::take(&mut self.state().share);
                    if is_in_one_view {
                        reply.send(Ok(()));
                    }
                    for pieces in [catalog.start.max(1)..catalog.end, 1..rows.end.max(1)] {
                        self.resolve(plan, author, &Vec::from_iter(pieces), outcome)
                            .await
                            .map_err(|_| outcome_unknown())?;
                    }
                    db.0.finished.lock().push((primary, author.attempt));
                    return Ok(());
                }
                Refusal::NotLeader
            }
            Err(refusal @ (Refusal::NotReady | Refusal::NotOwner | Refusal::NotLeader | Refusal::Unknown)) => {
                // No one will decide to commit, so recovery aborts whatever was prepared.
                return Err(Refusal::Failed(refusal.into()));
            }
            Err(refusal) => refusal,
        };
        self.resolve(plan, author, &Vec::from_iter(0..plan.pieces.len()), Outcome::Aborted).await.ok();
        Err(refusal)
    }

    /// This node's view, if it is leased in that, and its replica group serves all that the plan writes.
    fn view_serving(&self, plan: &CommitPlan) -> Option<Ballot> {
        let view = self.db().replica().view();
        let is_all_here = plan.pieces.iter().all(|piece| view.configuration.serves(piece.group.shard()));
        self.db().server().leased_view().filter(|leased| is_all_here && *leased == view.ballot)
    }

    /// Fails, before anyone is made to wait, if the plan changes the catalog and a replica group is down.
    pub(super) async fn require_catalog_leaders(&self, plan: &CommitPlan) -> Answer<()> {
        let groups: Vec<_> = plan.pieces[plan.rows_and_catalog().1].iter().map(|piece| piece.group.clone()).collect();
        if !groups.is_empty() {
            self.db().leaders(groups).await.map_err(|refusal| Refusal::Failed(refusal.into()))?;
        }
        Ok(())
    }

    pub(super) async fn prepare(&self, plan: &CommitPlan, author: Author, pieces: Range<usize>) -> Answer<Timestamp> {
        let is_catalog =
            plan.pieces.get(pieces.start).is_some_and(|piece| piece.group.shard().catalog_owner().is_some());
        let catalog_version = (!is_catalog).then(|| self.state().catalog.version);
        let (phase, no_reads) = (Phase::Prepare { primary: plan.primary() }, Arc::new(Reads::default()));
        let request = |batch: &[usize]| {
            let batch = batch.iter().map(|item| plan.piece(pieces.start + item)).collect();
            self.commit_request(author, phase.clone(), catalog_version, batch, no_reads.clone())
        };
        let clocks = self.db().scatter(&plan.items(pieces.clone()), request).await?;
        let latest = clocks.iter().map(|(_, clock)| *clock).max().unwrap_or_default();
        self.db().replica().observe(latest);
        Ok(latest)
    }

    async fn check_at_commit(&self, plan: &CommitPlan, author: Author, at: Timestamp) -> Answer<()> {
        if plan.reads.is_empty() || !self.db().replica().obeys(Rule::CheckReadsAfterPreparing) {
            return Ok(());
        }
        let check = |reads| Check { reads, at, group: None, prepared: Some(author) };
        self.check_reads(&plan.reads, check).await
    }

    pub(super) async fn resolve(
        &self,
        plan: &CommitPlan,
        author: Author,
        pieces: &[usize],
        outcome: Outcome,
    ) -> Answer<()> {
        let request = |batch: &[usize]| {
            let batch = batch.iter().map(|item| &plan.pieces[pieces[*item]]);
            let parts = batch.map(|piece| (piece.group.clone(), piece.part)).collect();
            Resolve { author, origin: Some(self.db().server().origin.clone()), outcome, parts }
        };
        self.db().scatter(&plan.items(pieces.iter().copied()), request).await.map(drop)
    }
}
