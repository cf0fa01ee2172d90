//! The second phase of a commit. Any node may drive it, since the first decision in the primary group's
//! log stands and the rest only follow it.

use super::leader::{Origin, RecordBuilder, visible};
use super::{Answer, Operation, Refusal};
use crate::entity::Db;
use crate::replica::State;
use crate::storage::GroupKey;
use crate::storage::payload::{Action, Author, Decision, Outcome, Payload};
use crate::types::{Timestamp, TxnId};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// For all decisions but a two-phase commit's, which is kept until its last intent is gone.
pub(super) const OUTCOME_KEPT_FOR: Duration = Duration::from_secs(3600);

/// An attempt this old may have been declared aborted by a record that has since expired.
pub(super) fn is_too_old(state: &State, attempt: TxnId) -> bool {
    Timestamp(attempt.0).plus(OUTCOME_KEPT_FOR / 2) < state.paxos.clock()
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

    async fn serve(&self, db: &Db) -> Answer<Outcome> {
        let attempt = self.author.attempt;
        let decide = |state: &mut State| {
            db.require_leader(state, [&self.primary])?;
            if let Some(outcome) = db.replica.latest_outcome(state, &self.primary, attempt)? {
                return Ok((outcome, db.replica.after_queue(state)));
            }
            let prepared_at = state.store.intents.get(attempt, &self.primary, 0).map(|intent| intent.prepared_at);
            let decision = match self.wanted {
                Outcome::Committed(at) if prepared_at.is_some_and(|time| time <= at) && !is_too_old(state, attempt) => {
                    state.paxos.observe(at);
                    Decision { expires_at: Timestamp::MAX, outcome: self.wanted }
                }
                _ => {
                    let expires_at = state.paxos.clock().max(Timestamp(attempt.0)).plus(OUTCOME_KEPT_FOR);
                    Decision { expires_at, outcome: Outcome::Aborted }
                }
            };
            let mut record = RecordBuilder::new(db, state, self.author, self.origin.as_ref());
            record.add(state, &self.primary, Action::Resolve { part: 0, outcome: decision.outcome }, Some(decision))?;
            Ok((decision.outcome, record.propose(state)))
        };
        let (outcome, proposal) = db.when_possible(decide).await?;
        visible(proposal).await.map(|()| outcome)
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

    async fn serve(&self, db: &Db) -> Answer<()> {
        let resolve = |state: &mut State| {
            db.require_leader(state, self.parts.iter().map(|(group, _)| group))?;
            db.require_room(state)?;
            if let Outcome::Committed(at) = self.outcome {
                state.paxos.observe(at);
            }
            let mut record = RecordBuilder::new(db, state, self.author, self.origin.as_ref());
            for (group, part) in &self.parts {
                let both = [&state.store.intents, &state.queue.intents];
                if both.iter().any(|intents| intents.get(self.author.attempt, group, *part).is_some()) {
                    record.add(state, group, Action::Resolve { part: *part, outcome: self.outcome }, None)?;
                }
            }
            Ok(record.propose(state))
        };
        visible(db.when_possible(resolve).await?).await
    }
}

/// Deletes the decisions of commits that have been resolved everywhere.
#[derive(Serialize, Deserialize)]
pub struct Forget(pub Vec<(GroupKey, TxnId)>);

impl Operation for Forget {
    type Output = ();

    async fn serve(&self, db: &Db) -> Answer<()> {
        let is_here = |state: &mut State| {
            db.require_lease(state)?;
            self.0.iter().try_for_each(|(group, _)| db.require_shard(state, group.shard()))
        };
        db.when_possible(is_here).await?;
        let proposal = db.replica.propose_upkeep(Payload::Forget(self.0.clone()), |_| true).await;
        visible(proposal.ok_or(Refusal::NotReady)?).await
    }
}
