//! The second phase of a commit that spans leaders.
//!
//! The first phase has left an *intent* in the log of each group that the transaction writes. Each names the same
//! *primary* group.
//!
//! 1. [`Decide`] records "committed" or "aborted" in the primary's log. The first decision stands, and any later
//!    request is told it. The transaction's own node asks to commit. A node that finds its intents abandoned asks to
//!    abort ([`Abandon`]). So any node may drive this phase, several may at once, and every request may be repeated.
//! 2. [`Resolve`] applies or discards the other intents, as decided.
//! 3. [`Forget`] deletes a decision to commit, once its node has seen every intent resolved. If that node dies first,
//!    `reclaim` does it an hour later.
//!
//! A decision to commit never expires, so an intent without one was not committed, however late someone asks. A
//! decision to abort expires after an hour. By then the attempt is too old to be committed, so the answer stays the same.

use super::commit::claims_on;
use super::leader::{Origin, RecordBuilder, visible};
use super::prefetch::Prefetch;
use super::staged::{STAGING_PART, Staging};
use super::{Answer, Halt, Operation, Refusal, ShardServer};
use henge_base::{Rule, Timestamp, TxnId, err};
use henge_replica::{Proposal, State};
use henge_storage::payload::{Action, Author, Decision, Outcome, Payload};
use henge_storage::{GroupKey, large};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// For all decisions but a two-phase commit's, which is kept until its last intent is gone.
pub(crate) const OUTCOME_KEPT_FOR: Duration = Duration::from_secs(3600);

/// Whether a decision on the attempt may have expired. Decisions expire by some replica's safe time, and a leader's clock
/// is never below that of a replica whose rows it holds. Only timestamps are compared, so no wall clock comes into it.
pub(super) fn is_too_old(state: &State, attempt: TxnId) -> bool {
    Timestamp(attempt.0).plus(OUTCOME_KEPT_FOR / 2) < state.clock()
}

pub(super) fn abort_decision(state: &State, attempt: TxnId) -> Decision {
    let expires_at = state.clock().max(Timestamp(attempt.0)).plus(OUTCOME_KEPT_FOR);
    Decision { expires_at, outcome: Outcome::Aborted }
}

/// Whether a schema change has come since the attempt prepared. One that this leader has yet to hear of will take a
/// later time than the commit, and so see its writes.
fn is_overtaken(server: &ShardServer, state: &State, attempt: TxnId, prepared_at: Timestamp) -> Result<bool, Halt> {
    if !state.is_up_to_date(state.catalog_group()) {
        return Err(Halt::Wait(Refusal::Busy));
    }
    let is_changing = claims_on(state, state.catalog_head()).any(|claim| claim.intent.author.attempt != attempt);
    let has_changed = state.catalog_version() > prepared_at;
    Ok((is_changing || has_changed) && server.replica.obeys(Rule::SchemaChangeAbortsPrepared))
}

/// Records an outcome unless there is one, and resolves the primary group's first intent with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Decide {
    pub author: Author,
    pub origin: Option<Origin>,
    pub primary: GroupKey,
    pub wanted: Outcome,
}

impl Operation for Decide {
    type Output = Outcome;

    async fn serve(&self, server: &ShardServer) -> Answer<Outcome> {
        let decide = |state: &mut State, stored: &Prefetch| self.propose(server, state, stored);
        let (outcome, proposal) = server.when_possible_with(self.prefetch(), decide).await?;
        visible(proposal).await.map(|()| outcome)
    }
}

impl Decide {
    fn prefetch(&self) -> Prefetch<'_> {
        Prefetch::default().with_outcome(&self.primary, self.author.attempt)
    }

    fn propose(&self, server: &ShardServer, state: &mut State, stored: &Prefetch) -> Result<(Outcome, Proposal), Halt> {
        server.require_leader(state, [&self.primary])?;
        let attempt = self.author.attempt;
        let (outcome, intent) = (stored.outcome(state), state.intents().get(attempt, &self.primary, 0));

        // Others may have finished an old commit and forgotten its decision, so "aborted" could be untrue. That matters
        // only to the transaction's own node, since no intent is left.
        let may_be_forgotten = intent.is_none() && is_too_old(state, attempt);
        if may_be_forgotten && self.origin.is_some() && !matches!(outcome, Some(Outcome::Committed(_))) {
            return Err(err!(STATEMENT_COMPLETION_UNKNOWN, "the commit's outcome is no longer on record").into());
        }
        if let Some(outcome) = outcome {
            // It may still be queued, and so may yet be dropped.
            return Ok((outcome, server.replica.after_queue(state)));
        }

        // An intent that is missing, or later than the commit, is not the one that the sender prepared. A staged attempt
        // is committed already, at a time below any schema change that its leaders had not heard of.
        let prepared_at = intent.map_or(Timestamp::MAX, |intent| intent.prepared_at);
        let is_staged = Staging::find(state, &self.primary, attempt)?.is_some();
        // A large one has checked the catalog at its timestamp, and its anchor shows that it was never aborted.
        let is_checked = is_staged || large::is_its_group(&self.primary);
        let decision = match self.wanted {
            Outcome::Committed(at)
                if prepared_at <= at
                    && (is_checked
                        || !(is_too_old(state, attempt) || is_overtaken(server, state, attempt, prepared_at)?)) =>
            {
                state.observe(at);
                Decision { expires_at: Timestamp::MAX, outcome: self.wanted }
            }
            _ => abort_decision(state, attempt),
        };

        let mut record = RecordBuilder::new(server, state, self.author, self.origin.as_ref());
        if is_staged {
            record.add(
                state,
                &self.primary,
                Action::Resolve { part: STAGING_PART, outcome: Outcome::Aborted },
                None,
            )?;
        }
        record.add(state, &self.primary, Action::Resolve { part: 0, outcome: decision.outcome }, Some(decision))?;
        Ok((decision.outcome, record.propose(state)))
    }
}

/// Recovery's first request: aborts an attempt that has no outcome, unless it is staged and may be committed already.
#[derive(Clone, Serialize, Deserialize)]
pub struct Abandon {
    pub author: Author,
    pub primary: GroupKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Verdict {
    Decided(Outcome),
    Staged(Staging),
}

impl Operation for Abandon {
    type Output = Verdict;

    async fn serve(&self, server: &ShardServer) -> Answer<Verdict> {
        let abort =
            Decide { author: self.author, origin: None, primary: self.primary.clone(), wanted: Outcome::Aborted };
        let abandon = |state: &mut State, stored: &Prefetch| {
            server.require_leader(state, [&self.primary])?;
            let staging = Staging::find(state, &self.primary, self.author.attempt)?;
            match staging.filter(|_| server.replica.obeys(Rule::RecoveryCommitsWhatIsStaged)) {
                Some(staging) => Ok((Verdict::Staged(staging), server.replica.after_queue(state))),
                // The decision also keeps out a staging record that is still on its way.
                None => {
                    abort.propose(server, state, stored).map(|(outcome, record)| (Verdict::Decided(outcome), record))
                }
            }
        };
        let (verdict, proposal) = server.when_possible_with(abort.prefetch(), abandon).await?;
        visible(proposal).await.map(|()| verdict)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Resolve {
    pub author: Author,
    pub origin: Option<Origin>,
    pub outcome: Outcome,
    pub parts: Vec<(GroupKey, u32)>,
}

impl Operation for Resolve {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        let resolve = |state: &mut State| {
            server.require_leader(state, self.parts.iter().map(|(group, _)| group))?;
            server.require_room(state)?;

            // The next writer of these rows must take a later timestamp than the commit's.
            if let Outcome::Committed(at) = self.outcome {
                state.observe(at);
            }
            let mut record = RecordBuilder::new(server, state, self.author, self.origin.as_ref());
            for (group, part) in &self.parts {
                let both = [state.intents(), state.queued_intents()];
                if both.iter().any(|intents| intents.get(self.author.attempt, group, *part).is_some()) {
                    record.add(state, group, Action::Resolve { part: *part, outcome: self.outcome }, None)?;
                }
            }
            Ok(record.propose(state))
        };
        visible(server.when_possible(resolve).await?).await
    }
}

/// Deletes the decisions of commits that have been resolved everywhere.
#[derive(Serialize, Deserialize)]
pub struct Forget(pub Vec<(GroupKey, TxnId)>);

impl Operation for Forget {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        let is_here = |state: &mut State| {
            server.require_lease(state)?;
            self.0.iter().try_for_each(|(group, _)| server.require_shard(state, group.shard()))
        };
        server.when_possible(is_here).await?;
        let proposal = server.replica.propose_upkeep(Payload::Forget(self.0.clone()), |_| true).await;
        visible(proposal.ok_or(Refusal::NotReady)?).await
    }
}
