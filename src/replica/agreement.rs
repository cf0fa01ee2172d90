//! Finding out that two replicas have applied different histories.
//!
//! No fault that Paxos allows for leads there, but an old copy of a directory does, if it meets peers that are as far
//! behind. Heartbeats carry enough to test three things that hold of any two honest replicas:
//!
//! - A view that has started keeps every record that was applied in earlier views, and its own come after those.
//! - A proposer's timestamps rise with its numbers.
//! - A proposer's record of one number has one timestamp.
//!
//! The replica that is ahead is the one that can tell. So a replica fetches records only from a peer that hears it, and
//! has therefore made the comparison. Otherwise it could bury the difference under the peer's later records.

use crate::heartbeat::Heartbeat;
use crate::{Replica, State, log};
use henge_base::{NodeId, Result, Timestamp};
use henge_paxos::{Applied, Ballot};
use henge_storage::codec::decode_compact;
use henge_storage::{Column, StorageEngine};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The number and timestamp of each proposer's latest applied record that this process has seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tips(BTreeMap<NodeId, (u64, Timestamp)>);

impl Tips {
    pub fn load(engine: &dyn StorageEngine, applied: &Applied) -> Result<Self> {
        let mut tips = Self::default();
        for (proposer, number) in applied.frontier.iter() {
            if let Some(timestamp) = logged_timestamp(engine, proposer, number)? {
                tips.note(proposer, number, timestamp);
            }
        }
        Ok(tips)
    }

    pub fn note(&mut self, proposer: NodeId, number: u64, timestamp: Timestamp) {
        self.0.insert(proposer, (number, timestamp));
    }
}

/// `None` if the log has been trimmed past the record.
fn logged_timestamp(engine: &dyn StorageEngine, proposer: NodeId, number: u64) -> Result<Option<Timestamp>> {
    let Some(record) = engine.get(Column::Log, &log::record_key(proposer, number))? else { return Ok(None) };
    let (_, _, _, timestamp): (NodeId, u64, Ballot, Timestamp) = decode_compact(&record)?;
    Ok(Some(timestamp))
}

impl Replica {
    /// Says how the peer's history differs from this replica's, if it can be shown to.
    pub(super) fn difference_from(
        &self,
        state: &State,
        now: Duration,
        peer: NodeId,
        theirs: &Heartbeat,
    ) -> Option<String> {
        let applied = state.paxos.applied();
        if theirs.has_started && theirs.installed > applied.view && !theirs.kept.covers(&applied.frontier) {
            return Some(format!("its view {} left out records that were applied here", theirs.installed.round));
        }

        if theirs.applied_view > applied.view && !theirs.applied.covers(&applied.frontier) {
            return Some(format!(
                "it went on in view {} without records that were applied here",
                theirs.applied_view.round
            ));
        }

        // Histories part only while nodes are apart, so the disk is read only when two meet again.
        let me = self.identity.id;
        let is_meeting =
            !state.hears(now, peer) || (theirs.hears.contains(&me) && state.peers.linked(now, me, peer).is_none());
        let differs = |proposer: NodeId, number: u64, timestamp: Timestamp| {
            let own_tip = state.admission.tips.0.get(&proposer);
            if own_tip.is_some_and(|(own_number, own_time)| own_number.cmp(&number) != own_time.cmp(&timestamp)) {
                return true;
            }
            let is_logged =
                number > state.progress.trimmed.frontier.of(proposer) && number <= applied.frontier.of(proposer);
            // An error of the disk stops the replica at its next write or fetch.
            let logged = || logged_timestamp(&*self.engine, proposer, number).ok().flatten();
            is_meeting && is_logged && logged().is_some_and(|logged| logged != timestamp)
        };
        let (proposer, (number, _)) =
            theirs.tips.0.iter().find(|(proposer, (number, timestamp))| differs(**proposer, *number, *timestamp))?;
        Some(format!("record {number} of node {proposer} is another there"))
    }
}
