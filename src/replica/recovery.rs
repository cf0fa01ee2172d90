//! Going on without a majority, at an operator's word.
//!
//! The survivors are this node and the members that it is linked with. It first *expels* all others: it stores their
//! ids, takes no frame from them again, and lists them in its heartbeats. The survivors copy that list, and an expelled
//! node that reads it goes into quarantine. Then it stands for a view of the survivors alone, which
//! `henge_paxos` builds from whatever they hold.

use crate::{Replica, State};
use henge_base::cluster::{Member, ReplicaKind};
use henge_base::{NodeId, Result, ShardId, Timestamp, err};
use henge_paxos::{ConfigChange, Holding};
use std::time::Duration;

/// Longer than a failover or a quick restart.
const CUT_OFF_FOR_MIN: Duration = Duration::from_secs(2);
const VIEW_AWAITED_FOR: Duration = Duration::from_secs(60);

/// What is left of a replica group, as one survivor sees it.
pub struct Remains {
    /// This node is among them, as a full replica.
    pub survivors: Vec<Member>,
    /// The time of the last write that it holds.
    pub newest: Timestamp,
    /// If so, no write in its last view was acknowledged without reaching it.
    pub was_on_roster: bool,
    /// The two-phase commits that are prepared here, and not resolved.
    pub in_doubt: usize,
}

impl Replica {
    /// `None` if the group has a majority. It takes a moment, since a node that has just started has heard no one.
    pub async fn remains(&self) -> Result<Option<Remains>> {
        let (me, wait) = (self.identity.id, CUT_OFF_FOR_MIN * self.transport.stretch());
        let is_cut_off = |state: &mut State| {
            (state.quarantine().is_some() || state.cut_off_for(self.env.monotonic()) >= wait).then_some(())
        };
        if self.wait_until(2 * wait, is_cut_off).await.is_none() {
            return Ok(None);
        }

        let (state, now) = (self.lock(), self.env.monotonic());
        let view = state.paxos.view();
        if !self.is_member_with_rows(&state)
            || state.progress.is_copying
            || state.paxos.applied().view.round == 0 && view.ballot.round == 0
        {
            return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "this node holds no whole copy of its group's rows")
                .with_hint("name a surviving full or read-only replica with --host, or else restore a backup"));
        }
        let survives = |member: &&Member| member.id == me || state.peers.linked(now, me, member.id).is_some();
        let promote = |member: &Member| Member {
            kind: if member.id == me { ReplicaKind::Full } else { member.kind },
            ..member.clone()
        };
        Ok(Some(Remains {
            survivors: view.configuration.everyone().filter(survives).map(promote).collect(),
            newest: state.paxos.newest(),
            was_on_roster: view.roster.contains(&me),
            in_doubt: state.intents().attempts().count(),
        }))
    }

    /// Keeps these nodes out of the replica group for good.
    pub fn keep_out(&self, nodes: impl IntoIterator<Item = NodeId>) {
        self.expel(&mut self.lock(), nodes);
    }

    /// Starts a view whose only members are `survivors`. All others must have been kept out.
    pub async fn force_view(&self, survivors: Vec<Member>, shards: Vec<(ShardId, Holding)>) -> Result<()> {
        self.note_recovery(&mut self.lock(), Timestamp::from_unix_micros(self.env.wall_micros()));
        self.leave_quarantine(&mut self.lock());
        let change = ConfigChange::Recover { members: survivors.clone(), shards };
        let before = self.view().ballot;
        let has_started = |state: &mut State| {
            let (view, now) = (state.paxos.view(), self.env.monotonic());
            let is_recovered = view.ballot > before && view.configuration.members == survivors;
            if is_recovered && state.paxos.has_started() {
                return Some(());
            }

            // Once the survivors have installed the view they are a majority, and stand by themselves if need be.
            if !is_recovered && !state.paxos.is_campaigning() {
                let promises = state.peers.heard(now).map(|(_, peer)| peer.heartbeat.promised);
                let highest_seen = promises.max().unwrap_or_default();
                state.paxos.campaign(now, highest_seen, vec![self.identity.id], Some(change.clone()));
                self.process_ready(state);
            }
            None
        };
        self.wait_until(VIEW_AWAITED_FOR, has_started).await.ok_or_else(|| {
            err!(CONNECTION_FAILURE, "the survivors did not agree on a view in time")
                .with_hint("stop any survivor that is failing, and run the command again")
        })
    }
}
