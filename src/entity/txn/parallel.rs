//! Committing at several leaders of one replica group at once, after CockroachDB's parallel commits.
//!
//! The transaction's node must be on the roster, and every request names the view that it is in. A leader in any other
//! view refuses it.
//!
//! 1. Each leader of groups that were only read checks those reads, and takes read locks (`serve::read_locks`).
//! 2. If one leader has all the writes, it commits them in one record. Otherwise each checks its share of the reads and
//!    writes, locks the reads, and logs the writes as intents. One of them also logs a *staging record*, which names a
//!    group of every leader.
//! 3. Once all the intents are visible the transaction is committed, at the latest of their timestamps, and the client is
//!    answered. The read locks go, and the decision and the resolutions follow as in `two_phase`.
//!
//! **The reads hold at the commit's timestamp.** They are locked until its records are visible, and by then every roster
//! member has heard of that timestamp. A later view begins above it too.
//!
//! **Recovery agrees with the client.** It leaves a staged attempt alone until the view has ended, which stops a missing
//! intent from ever landing. It then commits the attempt if all the intents are there, and only then can the client have
//! been told so. Within the view, the transaction's node is alive, and keeps trying to record the outcome itself.
//!
//! **Later reads see it.** A reader that finds intents in a group reads at its replica group's newest timestamp, which is
//! at or above every intent's, and waits for those that it overlaps.

use super::Txn;
use super::commit::outcome_unknown;
use super::plan::CommitPlan;
use super::two_phase::Reply;
use crate::serve::{Answer, Commit, Decide, Inquire, Phase, Reads, Refusal, Staging, UnlockReads};
use futures::future::join_all;
use henge_base::{NodeId, Timestamp};
use henge_paxos::Ballot;
use henge_replica::Counter;
use henge_storage::GroupKey;
use henge_storage::payload::{Author, Outcome};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Every writer of a group looks through the reads that are locked in it.
const READS_LOCKED_MAX: usize = 512;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// One leader's part of a commit.
struct Share {
    leader: NodeId,
    /// Places in the plan.
    pieces: Vec<usize>,
    reads: Arc<Reads>,
}

/// A commit, divided among its leaders.
pub(super) struct Shares {
    view: Ballot,
    only_read: Vec<Share>,
    /// This node's comes first, as it can decide without a message.
    written: Vec<Share>,
}

impl Txn {
    /// `leaders` has the leader of each group in the plan. `None` if the commit needs two phases.
    pub(super) fn shares(&self, plan: &CommitPlan, leaders: &BTreeMap<GroupKey, NodeId>) -> Option<Shares> {
        let (server, view) = (self.db().server(), self.db().replica().view());
        let is_all_here = leaders.keys().all(|group| view.configuration.serves(group.shard()));
        if !is_all_here || plan.reads.len() > READS_LOCKED_MAX || server.leased_view() != Some(view.ballot) {
            return None;
        }

        let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, Reads)>::new();
        for (place, piece) in plan.pieces.iter().enumerate() {
            by_leader.entry(leaders[&piece.group]).or_default().0.push(place);
        }
        for read in &plan.reads.points {
            by_leader.entry(leaders[&read.key.group()]).or_default().1.points.push(read.clone());
        }
        for read in &plan.reads.ranges {
            by_leader.entry(leaders[read.group.as_ref()?]).or_default().1.ranges.push(read.clone());
        }

        let all = by_leader.into_iter().map(|(leader, (pieces, reads))| Share { leader, pieces, reads: reads.into() });
        let (only_read, mut written): (Vec<_>, Vec<_>) = all.partition(|share| share.pieces.is_empty());
        written.sort_by_key(|share| share.leader != server.origin.node);
        Some(Shares { view: view.ballot, only_read, written })
    }

    pub(super) async fn commit_in_parallel(&self, plan: &CommitPlan, shares: Shares, author: Author, mut reply: Reply) {
        let attempt = Attempt { txn: self, plan, shares, author };
        let lock_reads = async |share| attempt.send(share, Phase::LockReads).await;
        let answers = join_all(attempt.shares.only_read.iter().map(lock_reads)).await;
        if let Some(refusal) = gravest(answers) {
            attempt.unlock_reads();
            reply.send(Err(refusal));
        } else if let [only] = &attempt.shares.written[..] {
            attempt.commit_at_one_leader(only, reply).await;
        } else {
            attempt.commit_staged(reply).await;
        }
    }
}

/// Of several leaders' refusals, the one that says most about what to do next.
fn gravest(answers: Vec<Answer<Timestamp>>) -> Option<Refusal> {
    let gravity = |refusal: &Refusal| match refusal {
        Refusal::Failed(_) | Refusal::Conflict => 3,
        Refusal::Blocked { .. } | Refusal::StaleCatalog | Refusal::Outdated(_) => 2,
        Refusal::Unknown => 0,
        _ => 1,
    };
    answers.into_iter().filter_map(Result::err).max_by_key(gravity)
}

struct Attempt<'a> {
    txn: &'a Txn,
    plan: &'a CommitPlan,
    shares: Shares,
    author: Author,
}

impl Attempt<'_> {
    fn request(&self, share: &Share, phase: Phase) -> Commit {
        let catalog_version = Some(self.txn.state().catalog.version);
        let pieces = share.pieces.iter().map(|&place| self.plan.piece(place)).collect();
        let request = self.txn.commit_request(self.author, phase, catalog_version, pieces, share.reads.clone());
        Commit { view: Some(self.shares.view), ..request }
    }

    /// Each request is sent once, so any refusal but `Unknown` means that the share will never be logged.
    async fn send(&self, share: &Share, phase: Phase) -> Answer<Timestamp> {
        self.txn.db().ask_node(share.leader, &self.request(share, phase)).await
    }

    fn first_group(&self, share: &Share) -> GroupKey {
        self.plan.pieces[share.pieces[0]].group.clone()
    }

    /// Call it only when the commit is visible, or certain never to be.
    fn unlock_reads(&self) {
        let (db, Shares { only_read, written, .. }) = (self.txn.db(), &self.shares);
        let staged = written.iter().filter(|share| written.len() > 1 && !share.reads.is_empty());
        for share in only_read.iter().chain(staged) {
            if share.leader == db.server().origin.node {
                db.server().read_locks.lock().release(self.author.attempt);
            } else {
                db.tell_node(share.leader, &UnlockReads(self.author.attempt));
            }
        }
    }

    /// Whether to ask again for an outcome. No other node will while the view lasts, and none needs this one afterwards.
    async fn must_persist(&self, refusal: &Refusal) -> bool {
        tokio::time::sleep(ASK_AGAIN_AFTER).await;
        // A leader that fails the request for good has found the attempt too old to be logged.
        let is_final = matches!(refusal, Refusal::Failed(error) if error.code == outcome_unknown().code);
        !is_final && self.txn.db().replica().view().ballot == self.shares.view
    }

    async fn commit_at_one_leader(&self, share: &Share, mut reply: Reply) {
        let (db, request) = (self.txn.db(), self.request(share, Phase::OneRound));
        let answer = db.ask_node(share.leader, &request).await;
        let was_answered = !matches!(answer, Err(Refusal::Unknown));
        let result = self.txn.conclude(share.leader, &request, answer).await;
        if was_answered || !matches!(result, Err(Refusal::Failed(_))) {
            self.unlock_reads();
            return reply.send(result);
        }

        // The record may still be on its way. Any answer to this comes after it is visible, or stops it.
        reply.send(result);
        let inquire = Inquire { author: self.author, first_group: self.first_group(share) };
        while let Err(refusal) = db.scatter(&[(inquire.first_group.clone(), 1)], |_| inquire.clone()).await {
            if !self.must_persist(&refusal).await {
                return;
            }
        }
        self.unlock_reads();
    }

    async fn commit_staged(&self, mut reply: Reply) {
        let (db, written) = (self.txn.db(), &self.shares.written);
        let witnesses: Vec<_> = written.iter().map(|share| self.first_group(share)).collect();
        let primary = witnesses[0].clone();
        let mut staging = Some(Staging { view: self.shares.view, witnesses });
        let prepare = |share| self.send(share, Phase::Stage { primary: primary.clone(), staging: staging.take() });
        let answers = join_all(written.iter().map(prepare)).await;

        let latest = answers.iter().flatten().max().copied().unwrap_or_default();
        let refusal = gravest(answers);
        let is_in_doubt = matches!(refusal, Some(Refusal::Unknown));
        let wanted = if refusal.is_none() { Outcome::Committed(latest) } else { Outcome::Aborted };
        if !is_in_doubt {
            self.unlock_reads();
        }
        if refusal.is_none() {
            self.acknowledge(latest, &mut reply);
        }

        // Only the first answer reaches the client, so those below are for one that has had none.
        let mut refusal = refusal.filter(|_| !is_in_doubt);
        let origin = Some(db.server().origin.clone());
        let decide = Decide { author: self.author, origin, primary: primary.clone(), wanted };
        let outcome = loop {
            match db.decide(decide.clone()).await {
                Ok(outcome) => break outcome,
                Err(failure) => {
                    reply.send(Err(refusal.take().unwrap_or_else(|| outcome_unknown().into())));
                    if !self.must_persist(&failure).await {
                        return;
                    }
                }
            }
        };
        if is_in_doubt {
            self.unlock_reads();
            if let Outcome::Committed(at) = outcome {
                self.acknowledge(at, &mut reply);
            }
        }

        // The next attempt would only wait for these intents, so it starts when they are gone.
        let others: Vec<_> = (0..self.plan.pieces.len()).filter(|place| *place != written[0].pieces[0]).collect();
        let resolved = self.txn.resolve(self.plan, self.author, &others, outcome).await;
        if resolved.is_ok() && outcome != Outcome::Aborted {
            db.0.finished.lock().push((primary, self.author.attempt));
        }
        reply.send(Err(refusal.unwrap_or(Refusal::NotLeader)));
    }

    fn acknowledge(&self, committed_at: Timestamp, reply: &mut Reply) {
        let replica = self.txn.db().replica();
        replica.observe(committed_at);
        replica.transport.counters.add(Counter::CommitsTwoPhase, 1);
        reply.send(Ok(()));
    }
}
