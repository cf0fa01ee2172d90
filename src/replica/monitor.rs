//! Deciding when to change the view, and who belongs on the roster.
//!
//! Safety depends on none of this. Its aim is calm: only a node that reaches a majority stands, a node
//! off the roster leaves things to any working member that it can hear, and a node is taken on only when
//! it has caught up and is linked both ways with everyone on the roster.

use crate::heartbeat::{Heartbeat, Peer};
use crate::{Replica, State};
use henge_base::NodeId;
use henge_paxos::{Ballot, ConfigChange, ELECTION_TIMEOUT, Frontier, View};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const DISK_STALLED_AFTER: Duration = Duration::from_secs(2);
const EXCLUDED_FOR: Duration = Duration::from_secs(5);
const STEADY_AFTER: Duration = Duration::from_millis(250);
/// A node that is much slower than its group must be steady for longer, by this for each unit of its stretch.
const SLOW_NODE_STEADY_AFTER: Duration = Duration::from_secs(1);
const SAMPLE_PROGRESS_EVERY: Duration = Duration::from_millis(400);

/// Candidates take turns in this rhythm, so that they rarely collide.
const TURN: Duration = Duration::from_millis(150);
const LEADERLESS_WAIT: Duration = Duration::from_millis(300);

/// Calls that were already on their way to a leaving node would otherwise wait for their time-out.
const LAST_CALLS_ANSWERED_WITHIN: Duration = Duration::from_millis(400);
const RECONFIGURATION_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Monitor {
    excluded_until: BTreeMap<NodeId, Duration>,
    /// What the group had applied at the last two samples. The older one defines "caught up".
    progress: [Frontier; 2],
    sampled_at: Duration,
    /// With the time at which it was first seen.
    highest_ballot: (Ballot, Duration),
    campaign_at: Option<Duration>,
    config_change: Option<ConfigChange>,
    is_leaving: bool,
}

impl Monitor {
    pub fn excluded(&self, now: Duration) -> impl Iterator<Item = NodeId> + '_ {
        self.excluded_until.iter().filter(move |(_, until)| now < **until).map(|(node, _)| *node)
    }
}

impl State {
    pub(super) fn is_fit(&self, now: Duration) -> bool {
        !self.monitor.is_leaving && self.has_working_store(now)
    }

    fn has_working_store(&self, now: Duration) -> bool {
        let stalled_after = DISK_STALLED_AFTER * self.patience.of_group();
        let is_usable = !self.progress.is_copying && self.quarantine().is_none();
        is_usable && self.syncing_since.is_none_or(|since| now < since + stalled_after)
    }

    /// How long this node has been without a majority of its replica group.
    pub fn cut_off_for(&self, now: Duration) -> Duration {
        now.saturating_sub(self.peers.heard_majority_at)
    }

    pub fn hears(&self, now: Duration, node: NodeId) -> bool {
        self.peers.heard(now).any(|(other, _)| other == node)
    }

    /// Records that some peer has applied and this node has not.
    pub fn lag(&self, now: Duration) -> u64 {
        let applied = &self.paxos.applied().frontier;
        self.peers.heard(now).map(|(_, peer)| applied.lag_behind(&peer.applied_before)).max().unwrap_or(0)
    }

    pub fn has_caught_up(&self, now: Duration, node: NodeId) -> bool {
        self.peers.heard(now).any(|(other, peer)| {
            other == node
                && peer.heartbeat.is_fit
                && peer.heartbeat.installed == self.paxos.view().ballot
                && peer.heartbeat.applied.covers(&self.monitor.progress[0])
        })
    }
}

/// The latest heartbeats of this node and of the members linked with it.
type Reports<'a> = BTreeMap<NodeId, &'a Heartbeat>;

impl Replica {
    pub(super) fn watch_roster(&self, state: &mut State, now: Duration) {
        let me = self.identity.id;
        // A node that wakes from a pause finds everyone overdue, and its lease gone.
        if state.is_leased(now) || state.paxos.is_campaigning() {
            state
                .monitor
                .excluded_until
                .extend(state.paxos.overdue(now).into_iter().map(|node| (node, now + EXCLUDED_FOR)));
        }
        sample_progress(state, now);
        let view = state.paxos.view().clone();
        let own = self.own_heartbeat(state, now);
        let report =
            |node| if node == me { Some(&own) } else { state.peers.linked(now, me, node).map(|peer| &peer.heartbeat) };
        let reports: Reports =
            view.configuration.everyone().filter_map(|member| Some((member.id, report(member.id)?))).collect();

        let has_majority = view.configuration.agreed(|node| reports.contains_key(&node));
        let votes = view.configuration.everyone().any(|member| member.id == me && member.votes());
        let may_stand = has_majority && votes && state.has_working_store(now) && !own.is_campaigning;
        let roster = self.wanted_roster(state, now, &view, &reports);
        let highest_seen = reports.values().map(|report| report.promised).max().unwrap_or_default();
        if highest_seen != state.monitor.highest_ballot.0 {
            state.monitor.highest_ballot = (highest_seen, now);
        }
        let may_stand = may_stand && !roster.is_empty() && !self.is_another_standing(state, now, &reports);
        let wait = self.wait_before_campaign(state, &view, &reports, &roster).filter(|_| may_stand);
        if has_majority {
            state.peers.heard_majority_at = now;
        }

        let Some(wait) = wait else {
            state.monitor.campaign_at = None;
            return;
        };
        if now >= *state.monitor.campaign_at.get_or_insert(now + wait * state.patience.stretch()) {
            state.monitor.campaign_at = None;
            tracing::debug!(?roster, "standing for a new view");
            state.paxos.campaign(now, highest_seen, roster, state.monitor.config_change.take());
            self.send_heartbeats(state, now);
        }
    }

    /// The present members first and in order, so that the home changes only when it must.
    fn wanted_roster(&self, state: &State, now: Duration, view: &View, reports: &Reports) -> Vec<NodeId> {
        let me = self.identity.id;
        let may_join = |node: &NodeId| {
            let is_steady = state.peers.linked(now, me, *node).is_none_or(|peer| {
                let stretch = peer.heartbeat.pace.stretch;
                let is_slow = stretch > state.patience.of_group() + 1;
                now >= peer.heard_since + if is_slow { SLOW_NODE_STEADY_AFTER * stretch } else { STEADY_AFTER }
            });
            let has_caught_up =
                reports.get(node).is_some_and(|report| report.applied.covers(&state.monitor.progress[0]));
            !view.roster.contains(node) && has_caught_up && (is_steady || !state.paxos.is_active())
        };
        let newcomers = view.configuration.members.iter().map(|member| member.id).filter(may_join);
        let mut roster: Vec<NodeId> = Vec::new();
        for node in view.roster.iter().copied().chain(newcomers).filter(|node| view.configuration.is_full_member(*node))
        {
            let Some(report) = reports.get(&node).filter(|report| report.is_fit) else { continue };
            let is_linked = |other: &NodeId| report.hears.contains(other) && reports[other].hears.contains(&node);
            if roster.iter().all(is_linked) && reports.values().all(|other| !other.excludes.contains(&node)) {
                roster.push(node);
            }
        }
        roster
    }

    /// A candidate on the far side of a broken link shows only in the promises that it has gathered.
    /// Outbidding it while it outwaits a lease would start a duel without end.
    fn is_another_standing(&self, state: &State, now: Duration, reports: &Reports) -> bool {
        let (ballot, seen_at) = state.monitor.highest_ballot;
        let has_started = state.paxos.view().ballot == ballot && state.paxos.has_started();
        match reports.get(&ballot.node).filter(|candidate| candidate.promised >= ballot) {
            Some(candidate) => candidate.is_campaigning,
            None => ballot.round > 0 && !has_started && now < seen_at + ELECTION_TIMEOUT * state.patience.stretch(),
        }
    }

    fn wait_before_campaign(
        &self,
        state: &State,
        view: &View,
        reports: &Reports,
        roster: &[NodeId],
    ) -> Option<Duration> {
        let me = self.identity.id;
        let place = roster.iter().position(|node| *node == me).unwrap_or(roster.len()) as u32;
        let jitter = |span: Duration| span.mul_f64((self.env.random() % 1000) as f64 / 1000.0);
        let is_working = |report: &&Heartbeat| report.has_started && report.lease.is_some();
        let is_superseded = reports.values().any(|report| is_working(report) && report.installed > view.ballot);
        if state.paxos.is_active() && !is_superseded {
            if state.monitor.config_change.is_some() || state.monitor.is_leaving {
                return Some(Duration::ZERO);
            }
            let has_restarted =
                |node| reports.get(node).is_some_and(|report| report.has_restarted && report.installed == view.ballot);
            let is_outbid = reports.values().any(|report| report.promised > view.ballot);
            let needs_change = roster != view.roster || view.roster.iter().any(has_restarted) || is_outbid;
            return needs_change.then(|| TURN * place + if is_outbid { TURN + jitter(TURN) } else { Duration::ZERO });
        }
        if view.configuration.agreed(|node| node == me) {
            return Some(Duration::ZERO);
        }
        let is_in_hand = reports.values().any(is_working);
        // A candidate that has just failed lets the others go first.
        let has_failed = state.paxos.promised().node == me && !state.paxos.has_started();
        (!is_in_hand).then(|| LEADERLESS_WAIT + TURN * (place + 3 * u32::from(has_failed)) + jitter(TURN))
    }

    pub fn is_ready(&self) -> bool {
        let (state, now) = (self.lock(), self.env.monotonic());
        let applied = &state.paxos.applied().frontier;
        let keeps_up_with = |peer: &Peer| {
            // Under load, a distant replica is never quite level with the others.
            let is_sampled = now >= peer.heard_since + 2 * SAMPLE_PROGRESS_EVERY * state.patience.stretch();
            applied.covers(if is_sampled { &state.monitor.progress[0] } else { &peer.heartbeat.applied })
        };
        let is_working = |peer: &Peer| peer.heartbeat.has_started && peer.heartbeat.lease.is_some();
        let follows_a_peer = !state.progress.is_copying
            && state.peers.heard(now).any(|(_, peer)| is_working(peer) && keeps_up_with(peer));
        let needs_no_lease = !state.paxos.view().configuration.is_full_member(self.identity.id);
        !state.monitor.is_leaving && (state.is_leased(now) || (needs_no_lease && follows_a_peer))
    }

    /// Asks for a view with `config_change`, and returns the next view to start. It may lack the configuration change.
    pub async fn reconfigure(&self, config_change: ConfigChange) -> Option<Arc<View>> {
        let _one_at_a_time = self.reconfiguring.lock().await;
        let before = {
            let state = &mut *self.lock();
            state.monitor.config_change = Some(config_change);
            state.monitor.campaign_at = None;
            self.watch_roster(state, self.env.monotonic());
            self.process_ready(state);
            state.paxos.view().ballot
        };
        let view = self.next_view(before).await;
        self.lock().monitor.config_change = None;
        view
    }

    async fn next_view(&self, after: Ballot) -> Option<Arc<View>> {
        let started = |state: &mut State| {
            Some(state.paxos.view().clone()).filter(|view| view.ballot > after && state.paxos.has_started())
        };
        self.wait_until(RECONFIGURATION_PATIENCE * self.transport.stretch(), started).await
    }

    /// Leaves the roster for good, so that this process can stop without anyone waiting for its lease.
    pub async fn hand_over(&self) {
        let me = self.identity.id;
        let has_successor = {
            let (state, now) = (&mut *self.lock(), self.env.monotonic());
            state.monitor.is_leaving = true;
            self.send_heartbeats(state, now);
            let configuration = &state.paxos.view().configuration;
            state.peers.heard(now).any(|(node, peer)| peer.heartbeat.is_fit && configuration.is_full_member(node))
        };
        let has_left =
            |state: &mut State| (state.paxos.has_started() && !state.paxos.view().roster.contains(&me)).then_some(());
        if has_successor {
            self.wait_until(RECONFIGURATION_PATIENCE, has_left).await;
            tokio::time::sleep(LAST_CALLS_ANSWERED_WITHIN).await;
        }
    }
}

fn sample_progress(state: &mut State, now: Duration) {
    if now >= state.monitor.sampled_at + SAMPLE_PROGRESS_EVERY * state.patience.stretch() {
        let mut latest = state.paxos.applied().frontier.clone();
        state.peers.heard(now).for_each(|(_, peer)| latest.merge(&peer.heartbeat.applied));
        state.monitor.progress.rotate_left(1);
        state.monitor.progress[1] = latest;
        state.monitor.sampled_at = now;
    }
}
