//! What leaders keep and answer for a parallel commit. `txn::parallel` has the protocol.

use super::{Answer, Halt, Operation, Refusal, ShardServer};
use henge_base::{Result, Timestamp, TxnId};
use henge_paxos::Ballot;
use henge_replica::State;
use henge_storage::codec::{decode, encode_tagged};
use henge_storage::payload::{Intent, Write};
use henge_storage::reserved::STAGING_RECORDS;
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};

/// A staging record is stored as one more intent of its attempt in the primary group, so it is copied, moved and found
/// like any other. It is discarded whatever the outcome, and never becomes a row.
pub const STAGING_PART: u32 = u32::MAX;

/// Says that the attempt is committed if all its intents are logged, though no one may have recorded that yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staging {
    /// The only view in which the intents can be logged.
    pub view: Ballot,
    /// One written group for each leader. A leader's intents are one record, so that group speaks for them all.
    pub witnesses: Vec<GroupKey>,
}

fn staging_key(primary: &GroupKey, attempt: TxnId) -> Key {
    primary.key(STAGING_RECORDS, &attempt.0.to_be_bytes())
}

impl Staging {
    /// The intent that holds this record, beside the primary group's `first`.
    pub(super) fn beside(&self, first: &Intent) -> Intent {
        let Intent { author, ref primary, prepared_at, .. } = *first;
        let key = staging_key(primary, author.attempt);
        let writes = vec![Write { key, new: Some(encode_tagged(self).into()), old: Version::default() }];
        Intent { author, group: primary.clone(), part: STAGING_PART, primary: primary.clone(), prepared_at, writes }
    }

    /// The attempt's record, applied or queued.
    pub(super) fn find(state: &State, primary: &GroupKey, attempt: TxnId) -> Result<Option<Self>> {
        let both = [state.intents(), state.queued_intents()];
        let intent = both.into_iter().find_map(|intents| intents.get(attempt, primary, STAGING_PART));
        intent.and_then(|intent| intent.new_row(&staging_key(primary, attempt))).map(decode).transpose()
    }
}

/// Finds when the attempt prepared in each group, once it is too late for it to prepare there.
#[derive(Serialize, Deserialize)]
pub struct FindIntents {
    pub attempt: TxnId,
    pub view: Ballot,
    pub groups: Vec<GroupKey>,
}

impl Operation for FindIntents {
    type Output = Vec<Option<Timestamp>>;

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let find = |state: &mut State| -> Result<_, Halt> {
            // A leader of a later view has applied all that the attempt's view kept.
            server.require_leader(state, &self.groups)?;
            if state.view().ballot == self.view {
                return Err(Refusal::Yield.into());
            }
            let prepared_at = |group| state.intents().get(self.attempt, group, 0).map(|intent| intent.prepared_at);
            Ok(self.groups.iter().map(prepared_at).collect())
        };
        server.when_possible(find).await
    }
}

/// Ends an attempt's read locks. Its sender knows that the attempt is visible, or never will be.
#[derive(Serialize, Deserialize)]
pub struct UnlockReads(pub TxnId);

impl Operation for UnlockReads {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        server.read_locks.lock().release(self.0);
        Ok(())
    }
}

/// Asks an attempt's own node whether its read locks may go, in case [`UnlockReads`] was lost.
#[derive(Serialize, Deserialize)]
pub struct HasEnded {
    pub attempt: TxnId,
    pub view: Ballot,
}

impl Operation for HasEnded {
    type Output = bool;

    async fn serve(&self, server: &ShardServer) -> Answer<bool> {
        // A node forgets an attempt whose outcome is open only by restarting or by leaving the view, and after either
        // it holds no lease in that view. So the lease is looked at last.
        let is_running = server.running.lock().contains_key(&self.attempt);
        Ok(!is_running && server.leased_view() == Some(self.view))
    }
}

impl ShardServer {
    /// The view in which this node holds a lease now, if it holds one.
    pub(crate) fn leased_view(&self) -> Option<Ballot> {
        self.replica.inspect(|state| state.is_leased(self.env().monotonic()).then(|| state.view().ballot))
    }
}
