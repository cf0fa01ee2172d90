//! Heartbeats: they renew leases, compare clocks, and tell each node how its peers are and whom they can hear.

use crate::admission::Standing;
use crate::agreement::Tips;
use crate::patience::PaceReport;
use crate::wire::GroupMessage;
use crate::{Replica, State};
use henge_base::env::Lane;
use henge_base::{NodeId, Timestamp};
use henge_coordinator::Doubts;
use henge_coordinator::clock::ClockReport;
use henge_coordinator::lease::{Grant, LeaseRequest};
use henge_paxos::{Ballot, Configuration, Frontier};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

const HEARTBEAT_EVERY: Duration = Duration::from_millis(100);

/// Shorter than a lease, so that a view change is under way by the time the lease has run out.
const SILENT_AFTER: Duration = Duration::from_millis(700);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    pub promised: Ballot,
    pub installed: Ballot,
    pub has_started: bool,
    pub has_restarted: bool,
    pub is_campaigning: bool,
    /// False while the sender is leaving, copying a store, or waiting for a stalled disk.
    pub is_fit: bool,
    pub applied: Frontier,
    pub hears: Vec<NodeId>,
    /// Nodes that have lately held up the sender's work.
    pub excludes: Vec<NodeId>,
    pub lease: Option<LeaseRequest>,
    pub clock: ClockReport,
    pub doubts: Doubts,
    pub pace: PaceReport,
    pub standing: Standing,
    /// What the installed view keeps.
    pub kept: Frontier,
    /// The latest view of any applied record.
    pub applied_view: Ballot,
    pub tips: Tips,
    /// What it had applied when its last sync began. No restart will make it need those records again.
    pub synced: Frontier,
}

#[derive(Debug, Default)]
pub struct Peer {
    pub heartbeat: Heartbeat,
    /// What it had applied a heartbeat earlier. Lacking that is lag, and not a message on its way.
    pub applied_before: Frontier,
    heard_at: Duration,
    pub heard_since: Duration,
}

pub struct Peers {
    addresses: BTreeMap<NodeId, String>,
    peers: BTreeMap<NodeId, Peer>,
    sent_at: Option<Duration>,
    pub heard_majority_at: Duration,
    /// How many times the usual silence a peer is allowed.
    pub stretch: u32,
}

impl Peers {
    pub fn new(now: Duration) -> Self {
        Self { addresses: BTreeMap::new(), peers: BTreeMap::new(), sent_at: None, heard_majority_at: now, stretch: 1 }
    }

    pub fn change_address(&mut self, node: NodeId, address: &str) {
        address.clone_into(self.addresses.entry(node).or_default());
    }

    pub fn forget(&mut self, node: NodeId) {
        self.peers.remove(&node);
    }

    pub fn forget_all(&mut self) {
        self.peers.clear();
    }

    /// Has the next tick send heartbeats.
    pub fn beat_soon(&mut self) {
        self.sent_at = None;
    }

    pub fn note_members(&mut self, configuration: &Configuration) {
        for member in configuration.everyone() {
            self.addresses.entry(member.id).or_insert_with(|| member.address.clone());
        }
    }

    pub fn address<'a>(&'a self, node: NodeId, configuration: &'a Configuration) -> Option<&'a str> {
        let in_configuration =
            || configuration.everyone().find(|member| member.id == node).map(|member| &member.address);
        self.addresses.get(&node).or_else(in_configuration).map(String::as_str)
    }

    pub fn heard(&self, now: Duration) -> impl Iterator<Item = (NodeId, &Peer)> {
        let silent_after = SILENT_AFTER * self.stretch;
        self.peers.iter().filter(move |(_, peer)| now < peer.heard_at + silent_after).map(|(node, peer)| (*node, peer))
    }

    /// The peer, if it and `me` hear each other.
    pub fn linked(&self, now: Duration, me: NodeId, node: NodeId) -> Option<&Peer> {
        self.heard(now).find(|(other, peer)| *other == node && peer.heartbeat.hears.contains(&me)).map(|(_, peer)| peer)
    }

    /// The last that was heard, however long ago.
    pub fn last_applied(&self, node: NodeId) -> Option<&Frontier> {
        self.peers.get(&node).map(|peer| &peer.heartbeat.applied)
    }

    /// Likewise.
    pub fn last_synced(&self, node: NodeId) -> Option<&Frontier> {
        self.peers.get(&node).map(|peer| &peer.heartbeat.synced)
    }
}

impl Replica {
    pub(super) fn beat(&self, state: &mut State, now: Duration) {
        if state.peers.sent_at.is_none_or(|sent_at| now >= sent_at + HEARTBEAT_EVERY) {
            self.send_heartbeats(state, now);
        }
    }

    /// How this node is, without what only its peers need.
    pub(super) fn own_heartbeat(&self, state: &State, now: Duration) -> Heartbeat {
        Heartbeat {
            promised: state.paxos.promised(),
            installed: state.paxos.view().ballot,
            has_started: state.paxos.has_started(),
            has_restarted: state.paxos.has_restarted_in_view(),
            is_campaigning: state.paxos.is_campaigning(),
            is_fit: state.is_fit(now),
            applied: state.paxos.applied().frontier.clone(),
            hears: state.peers.heard(now).map(|(node, _)| node).collect(),
            excludes: state.monitor.excluded(now).collect(),
            ..Heartbeat::default()
        }
    }

    pub(super) fn send_heartbeats(&self, state: &mut State, now: Duration) {
        state.peers.sent_at = Some(now);
        let mut heartbeat = self.own_heartbeat(state, now);
        heartbeat.clock = state.time.clock.report(self.cluster_env.local_time());
        heartbeat.doubts = state.time.doubts.clone();
        heartbeat.pace = state.patience.report(now);
        heartbeat.standing = state.admission.standing();
        heartbeat.kept = state.paxos.view().kept.clone();
        heartbeat.applied_view = state.paxos.applied().view;
        heartbeat.synced = state.checkpoints.synced.clone();
        heartbeat.tips = state.admission.tips.clone();

        // This is what moves safe time in a group that no one writes.
        let wall = Timestamp::from_unix_micros(self.confirmed_micros(state));
        state.paxos.observe(wall);
        if state.paxos.is_on_roster() {
            let request = state.holder.request(heartbeat.installed, now, wall, state.paxos.clock());
            let request = LeaseRequest { stretch: state.patience.of_group(), ..request };
            heartbeat.lease = Some(request);
            self.on_lease_request(state, now, self.identity.id, request);
        }

        // A node that has been removed, or not yet told of its group, speaks only when spoken to.
        let mut nodes = state.paxos.view().configuration.everyone_ids();
        if !nodes.contains(&self.identity.id) {
            nodes.clear();
        }
        nodes.extend(&heartbeat.hears);
        nodes.sort_unstable();
        nodes.dedup();

        // A process that is not admitted is answered where it asks to be, since it may have moved.
        for (node, address) in state.admission.outsiders(now) {
            let usual_address = state.peers.address(node, &state.paxos.view().configuration);
            if !nodes.contains(&node) || usual_address != Some(address.as_str()) {
                let frame = self.frame(state, GroupMessage::Heartbeat(Box::new(heartbeat.clone())));
                self.transport.send_to_group(&[node], [address.as_str()].into_iter(), Lane::Heartbeat, frame);
            }
        }
        self.send(state, &nodes, Lane::Heartbeat, GroupMessage::Heartbeat(Box::new(heartbeat)));
    }

    pub(super) fn on_heartbeat(&self, state: &mut State, now: Duration, from: NodeId, heartbeat: Heartbeat) {
        state.time.clock.on_report(self.identity.id, now, from, &heartbeat.clock);
        state.time.doubt(heartbeat.doubts.periods());
        state.patience.on_report(self.identity.id, &state.paxos.view().configuration, now, from, &heartbeat.pace);
        if let Some(request) = heartbeat.lease {
            self.on_lease_request(state, now, from, request);
        }
        if heartbeat.has_started && !state.progress.is_copying {
            // Past its promise, a peer may have applied records of a later view under the same numbers.
            let is_current = heartbeat.promised == heartbeat.installed;
            let visible = if is_current { heartbeat.applied.clone() } else { Frontier::default() };
            state.paxos.note_started(heartbeat.installed, &visible);
        }
        let is_back = state.peers.heard(now).all(|(node, _)| node != from);
        let peer = state.peers.peers.entry(from).or_default();
        peer.applied_before = std::mem::replace(&mut peer.heartbeat, heartbeat).applied;
        peer.heard_at = now;
        if is_back {
            peer.heard_since = now;
            state.peers.beat_soon();
        }
        if self.catch_up_sources(state, now).contains(&from) {
            self.fell_behind.notify_one();
        }
    }

    fn on_lease_request(&self, state: &mut State, now: Duration, holder: NodeId, request: LeaseRequest) {
        let view = state.paxos.view();
        if request.view == view.ballot && state.paxos.is_current() && view.roster.contains(&holder) {
            let grant = state.granter.grant(now, holder, request);
            self.send_grant(state, holder, grant);
        }
    }

    pub(super) fn send_grant(&self, state: &mut State, holder: NodeId, grant: Grant) {
        if holder == self.identity.id {
            self.clock.note_stored(grant.ceiling);
            self.on_grant(state, holder, grant);
        } else {
            self.send(state, &[holder], Lane::Heartbeat, GroupMessage::Grant(grant));
        }
    }

    pub(super) fn on_grant(&self, state: &mut State, from: NodeId, grant: Grant) {
        let now = self.env.monotonic();
        let was_leased = state.is_leased(now);
        state.holder.on_grant(self.identity.id, &state.paxos.view().configuration, from, grant);
        if !was_leased {
            state.wake_all();
        }
    }
}
