//! Time-outs that follow how slow the machines and links really are.
//!
//! A time-out that is shorter than ordinary delays takes working nodes for dead, and each view change adds to the load
//! that caused the delays. So every time-out, and the lease, is its usual length times a *stretch*.
//!
//! 1. A node measures what delays it: late ticks, slow syncs, and the round trip to a majority.
//! 2. Its own stretch covers, twice over, the second longest delay of the last half minute. One delay alone, such as a
//!    paused VM, says nothing of the next.
//! 3. Heartbeats carry that. The group's stretch is the least that suits a majority, so a slow minority is still left
//!    off the roster promptly, and a slow majority is waited for.
//!
//! Only the lease bears on safety, and `henge_coordinator::lease` says why any length is safe.

use crate::{Replica, State};
use henge_base::NodeId;
use henge_paxos::Configuration;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub const STRETCH_MAX: u32 = 16;

/// Half of the time after which a peer counts as silent.
const DELAY_PER_STRETCH: Duration = Duration::from_millis(350);

/// No stretch would cover this. It is an outage, and a peer that is silent for so long is gone.
const OUTAGE_FROM: Duration = DELAY_PER_STRETCH.saturating_mul(2 * STRETCH_MAX);
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

/// What a heartbeat says of delays.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PaceReport {
    /// The sender's own.
    pub stretch: u32,
    sent_at: Duration,
    /// Each peer's latest `sent_at`, plus the time for which the sender has held it.
    echoes: Vec<(NodeId, Duration)>,
}

struct Heard {
    stretch: u32,
    sent_at: Duration,
    arrived_at: Duration,
    round_trip: Duration,
}

#[derive(Default)]
pub struct Patience {
    /// When each delay ended, and its length. They do not overlap, since one stall shows in many measurements.
    delays: VecDeque<(Duration, Duration)>,
    ticked_at: Option<Duration>,
    peers: BTreeMap<NodeId, Heard>,
    own: u32,
    group: u32,
}

impl Patience {
    /// What leases ask for, and what a slow member is held to.
    pub fn of_group(&self) -> u32 {
        self.group.max(1)
    }

    /// For this node's own time-outs. If it alone is slow, its peers will seem so, and must not be blamed.
    pub fn stretch(&self) -> u32 {
        self.own.max(self.of_group())
    }

    /// Notes that something which should be quick has taken from `began_at` until `now`.
    pub fn note_delay(&mut self, began_at: Duration, now: Duration) {
        let length = now.saturating_sub(began_at);
        if length <= DELAY_PER_STRETCH || length >= OUTAGE_FROM {
            return;
        }
        match self.delays.back_mut().filter(|(ended_at, _)| began_at < *ended_at) {
            Some((_, longest)) => *longest = length.max(*longest),
            None => self.delays.push_back((now, length)),
        }
    }

    pub fn report(&self, now: Duration) -> PaceReport {
        let echo = |(node, heard): (&NodeId, &Heard)| {
            let held_for = now.saturating_sub(heard.arrived_at);
            (held_for < DELAY_PER_STRETCH).then_some((*node, heard.sent_at + held_for))
        };
        PaceReport { stretch: self.own.max(1), sent_at: now, echoes: self.peers.iter().filter_map(echo).collect() }
    }

    pub fn on_report(&mut self, me: NodeId, members: &Configuration, now: Duration, from: NodeId, report: &PaceReport) {
        // One that was overtaken says nothing of the link's usual speed.
        let is_overtaken = |last: &Heard| report.sent_at < last.sent_at && now < last.arrived_at + DELAY_PER_STRETCH;
        if self.peers.get(&from).is_some_and(is_overtaken) {
            return;
        }
        let echo = report.echoes.iter().find(|(node, _)| *node == me);
        let round_trip = echo.map_or(Duration::ZERO, |(_, sent_at)| now.saturating_sub(*sent_at));
        self.peers
            .insert(from, Heard { stretch: report.stretch, sent_at: report.sent_at, arrived_at: now, round_trip });

        if let Some(round_trip) = self.least_for_majority(me, members, now, Duration::ZERO, |heard| heard.round_trip) {
            self.note_delay(now.saturating_sub(round_trip), now);
        }
    }

    fn tick(&mut self, me: NodeId, members: &Configuration, now: Duration) {
        if let Some(ticked_at) = self.ticked_at.replace(now) {
            self.note_delay(ticked_at, now);
        }
        self.delays.retain(|(ended_at, _)| now < *ended_at + REMEMBERED_FOR);

        let mut lengths = Vec::from_iter(self.delays.iter().map(|(_, length)| *length));
        lengths.sort_unstable();
        let recurring = lengths.iter().rev().nth(1).copied().unwrap_or_default();
        self.own = (recurring.as_micros().div_ceil(DELAY_PER_STRETCH.as_micros()) as u32).clamp(1, STRETCH_MAX);
        self.group = self.least_for_majority(me, members, now, self.own, |heard| heard.stretch).unwrap_or(self.own);
    }

    /// The least value that a majority's are at or below. `None` if no majority is there.
    fn least_for_majority<T: Ord + Copy>(
        &self,
        me: NodeId,
        members: &Configuration,
        now: Duration,
        own: T,
        value_of: impl Fn(&Heard) -> T,
    ) -> Option<T> {
        let of_peer = |node| self.peers.get(&node).filter(|heard| now < heard.arrived_at + OUTAGE_FROM).map(&value_of);
        let least = members.agreed(|node| if node == me { Some(own) } else { of_peer(node) }.map(std::cmp::Reverse));
        least.map(|least| least.0)
    }
}

impl Replica {
    pub(super) fn adapt_timeouts(&self, state: &mut State, now: Duration) {
        state.patience.tick(self.identity.id, &state.paxos.view().configuration, now);
        let stretch = state.patience.stretch();
        if stretch != self.transport.stretch() {
            tracing::info!(stretch, "time-outs now follow the delays of the last half minute");
            self.transport.set_stretch(stretch);
            state.paxos.stretch_timeouts(stretch);
            state.peers.stretch = stretch;
        }
    }
}

/// Nodes that have answered calls after the caller gave up on them. They may be of any replica group, and their links
/// may be quick for heartbeats and slow for large messages.
#[derive(Default)]
pub struct LateAnswers {
    /// Calls that were given up, with the callee's address and the stretch that proved too small.
    abandoned: VecDeque<(u64, String, u32)>,
    /// By address, with the time until which it holds.
    stretches: BTreeMap<String, (u32, Duration)>,
}

impl LateAnswers {
    const CALLS_REMEMBERED: usize = 256;

    pub fn stretch_for(&self, address: &str, now: Duration) -> u32 {
        self.stretches.get(address).filter(|(_, until)| now < *until).map_or(1, |(stretch, _)| *stretch)
    }

    pub fn greatest_stretch(&self, now: Duration) -> u32 {
        self.stretches.keys().map(|address| self.stretch_for(address, now)).max().unwrap_or(1)
    }

    pub fn give_up(&mut self, call: u64, address: &str, stretch: u32) {
        if self.abandoned.len() == Self::CALLS_REMEMBERED {
            self.abandoned.pop_front();
        }
        self.abandoned.push_back((call, address.to_owned(), stretch));
    }

    pub fn note_answer(&mut self, call: u64, now: Duration) {
        let place = self.abandoned.iter().position(|(abandoned, ..)| *abandoned == call);
        let Some((_, address, too_small)) = place.and_then(|place| self.abandoned.remove(place)) else { return };

        // A node that wakes from one pause answers many calls late, and they all had the same stretch.
        let factor = if too_small == 1 { 2 } else { 4 };
        let stretch = (factor * too_small).clamp(self.stretch_for(&address, now), STRETCH_MAX);
        self.stretches.retain(|_, (_, until)| now < *until);
        self.stretches.insert(address, (stretch, now + REMEMBERED_FOR));
    }
}
