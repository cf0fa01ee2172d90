//! Finding out what became of a one-round commit that was sent to another node and never answered.
//!
//! Such a commit carries a decision in the log of its first group. The sender asks that group's leader, which gives the
//! decision, or else records "aborted", so that the commit is refused if it is still on its way.
//!
//! Decisions expire, no sooner than an hour after the attempt's timestamp. So their absence means something only for a
//! young attempt. Of an old one a leader says that the outcome is unknown, and it commits no old one.

use super::leader::{RecordBuilder, visible};
use super::prefetch::Prefetch;
use super::second_phase::{abort_decision, is_too_old};
use super::{Answer, Operation, Refusal, ShardServer};
use henge_base::{Rule, err};
use henge_replica::State;
use henge_storage::GroupKey;
use henge_storage::payload::{Action, Author, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Inquire {
    pub author: Author,
    pub first_group: GroupKey,
}

impl Operation for Inquire {
    type Output = Outcome;

    async fn serve(&self, server: &ShardServer) -> Answer<Outcome> {
        let attempt = self.author.attempt;
        let inquire = |state: &mut State, stored: &Prefetch| {
            server.require_leader(state, [&self.first_group])?;
            if let Some(outcome) = stored.outcome(state) {
                return Ok((outcome, server.replica.after_queue(state)));
            }

            // Nothing is recorded, or a repeat of this question would take "aborted" for the truth.
            if is_too_old(state, attempt) && server.replica.obeys(Rule::ForgottenOutcomeIsUnknown) {
                let error = err!(STATEMENT_COMPLETION_UNKNOWN, "the commit's outcome is no longer on record");
                return Err(Refusal::Failed(error).into());
            }

            let (action, decision) =
                (Action::Resolve { part: 0, outcome: Outcome::Aborted }, abort_decision(state, attempt));
            let mut record = RecordBuilder::new(server, state, self.author, None);
            record.add(state, &self.first_group, action, Some(decision))?;
            Ok((Outcome::Aborted, record.propose(state)))
        };
        let stored = Prefetch::default().with_outcome(&self.first_group, attempt);
        let (outcome, proposal) = server.when_possible_with(stored, inquire).await?;
        visible(proposal).await.map(|()| outcome)
    }
}
