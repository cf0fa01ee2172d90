//! Proposing records in batches, and finding out when they are visible.
//!
//! 1. A roster member of a started view gives each proposal its next number. It needs no Prepare: the view change did
//!    that, and no other node uses its numbers. After a restart it may have forgotten numbers that it used, so it
//!    proposes nothing more in that view.
//! 2. Proposals wait until the disk is free, and then go to every member as one batch, while the proposer syncs its own
//!    copy. That copy counts towards the majority like any other, once it is durable.
//! 3. A record is visible when a majority has it durably, so that every later view keeps it, and when the whole roster
//!    has received it, so that no leaseholder reads without it.
//! 4. The proposer applies it and tells the others, with the next batch if there is one.
//!
//! A roster member that does not answer therefore holds up every write. [`Paxos::overdue`] names it, and the cure is
//! a view that leaves it out.

use crate::{Ballot, Message, Paxos, Record, SLOWEST_LINK_FACTOR};
use henge_base::{NodeId, Rule, Timestamp};
use std::time::Duration;

/// Bounds what a view change must carry, and pushes back on writers.
const IN_FLIGHT_BYTES_MAX: usize = 4 << 20;
const RESEND_AFTER: Duration = Duration::from_millis(250);

/// A roster member that stays silent about a record for this long is left out of the next roster.
const ANSWER_OVERDUE: Duration = Duration::from_secs(2);

/// With less than this in flight, the time that an answer takes says nothing of how much a link can carry.
const LARGE_FROM_BYTES: usize = 64 << 10;

/// What a proposer knows of another member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Follower {
    received: u64,
    durable: u64,
    /// When it last made progress, or began to owe an answer.
    progressed_at: Duration,
    resent_at: Duration,
    /// How long it took to receive the last large records.
    transfer_took: Duration,
}

impl<V: Clone> Paxos<V> {
    pub fn has_room(&self) -> bool {
        self.in_flight_bytes < IN_FLIGHT_BYTES_MAX
    }

    /// The number of this node's latest proposal.
    pub fn proposed(&self) -> u64 {
        self.held_of(self.id) + self.unsent.len() as u64
    }

    /// `timestamp` comes from `next_timestamp`, with no announcement in between.
    pub fn propose(&mut self, timestamp: Timestamp, value: V, value_bytes: usize) -> u64 {
        self.guarded(|paxos| paxos.add_proposal(timestamp, value, value_bytes))
    }

    fn add_proposal(&mut self, timestamp: Timestamp, value: V, value_bytes: usize) -> u64 {
        assert!(self.is_active(), "only an active roster member proposes");
        let previous = self.unsent.last().map_or(self.newest, |record| record.timestamp);
        assert!(timestamp > previous, "a proposal is later than every record that its proposer knows of");

        let number = self.proposed() + 1;
        let (view, after) = (self.view.ballot, self.applied.frontier.clone());
        let record = Record { proposer: self.id, number, view, timestamp, after, value_bytes, value };
        self.in_flight_bytes += record.weight();
        self.unsent.push(record);
        number
    }

    pub(super) fn cut_batch(&mut self, now: Duration) {
        if self.unsent.is_empty() {
            return;
        }

        // A member that owed no answer begins to owe one now. Nobody answers for what the view kept.
        let members = self.view.configuration.everyone_ids();
        let (sent, kept) = (self.held_of(self.id), self.view.kept.of(self.id));
        for &member in &members {
            let follower = self.followers.entry(member).or_default();
            if follower.received.max(kept) >= sent {
                follower.progressed_at = now;
            }
        }

        let records = self.hold_unsent();
        self.send_to_others(members, self.accept_message(records));
    }

    pub(super) fn hold_unsent(&mut self) -> Vec<Record<V>> {
        let records = std::mem::take(&mut self.unsent);
        for record in &records {
            self.in_flight_bytes -= record.weight();
            self.hold(record.clone());
        }
        records
    }

    pub(super) fn accept_message(&self, records: Vec<Record<V>>) -> Message<V> {
        Message::Accept { view: self.view.ballot, records, visible: self.applied.frontier.clone() }
    }

    pub(super) fn on_accepted(&mut self, now: Duration, from: NodeId, view: Ballot, received: u64, durable: u64) {
        // In another view, the same numbers may have meant other records.
        if view != self.view.ballot {
            return;
        }

        // The counts only rise, so an answer that was overtaken does no harm.
        let follower = self.followers.entry(from).or_default();
        if received > follower.received && self.in_flight_bytes >= LARGE_FROM_BYTES {
            follower.transfer_took = now.saturating_sub(follower.progressed_at);
        }
        if received > follower.received || durable > follower.durable {
            follower.progressed_at = now;
        }
        follower.received = follower.received.max(received);
        follower.durable = follower.durable.max(durable);
        self.publish();
    }

    /// Applies this node's records that have become visible, and tells the others.
    pub(super) fn publish(&mut self) {
        if !self.is_active() {
            return;
        }

        let follower = |node| self.followers.get(&node).cloned().unwrap_or_default();
        let durable = |node| if node == self.id { self.durable.of(node) } else { follower(node).durable };
        let mut visible = self.view.configuration.agreed(durable);
        if self.obeys(Rule::InvalidateEveryCoordinator) {
            let others = self.view.roster.iter().filter(|node| **node != self.id);
            visible = others.map(|node| follower(*node).received).fold(visible, u64::min);
        }
        assert!(visible <= self.held_of(self.id), "a proposer holds every record of its own that is visible");

        if visible > self.visible.of(self.id) {
            self.visible.raise(self.id, visible);
            self.apply_visible();
            // Otherwise the notice travels with the next batch.
            if self.unsent.is_empty() {
                self.send_to_others(self.view.configuration.everyone_ids(), self.accept_message(Vec::new()));
            }
        }
    }

    /// Only records that are not yet visible are sent again. A follower fetches the others itself.
    pub(super) fn resend_records(&mut self, now: Duration) {
        if !self.is_active() {
            return;
        }
        let Some(tail) = self.tails.get(&self.id) else { return };

        let (mut resends, transfer) = (Vec::new(), self.transfer_time());
        for (&node, follower) in &self.followers {
            let is_behind = tail.back().is_some_and(|last| last.number > follower.durable);
            let wait = RESEND_AFTER * self.stretch + self.transfer_allowance(follower, transfer);
            if is_behind && now >= follower.progressed_at.max(follower.resent_at) + wait {
                let missing = tail.iter().filter(|record| record.number > follower.durable);
                resends.push((node, missing.cloned().collect()));
            }
        }
        for (node, records) in resends {
            self.followers.entry(node).or_default().resent_at = now;
            self.send_to_others(vec![node], self.accept_message(records));
        }
    }

    /// How long the records in flight may take to reach a member, if they usually take up to `transfer`.
    ///
    /// It is judged by the members that are ahead of it. While none is, the links may all be slow. A second copy would
    /// then only clog them, and a view change would have to carry the same records over them.
    fn transfer_allowance(&self, follower: &Follower, transfer: Duration) -> Duration {
        let ahead = self.followers.values().filter(|other| other.received > follower.received);
        let allowance = ahead.map(|other| 2 * other.transfer_took).min().unwrap_or(Duration::MAX);
        allowance.clamp(transfer, transfer * SLOWEST_LINK_FACTOR)
    }

    /// Roster members that hold up this node's writes, or its view change.
    pub fn overdue(&self, now: Duration) -> Vec<NodeId> {
        let (sent, transfer) = (self.held_of(self.id), self.transfer_time());
        let wait = |follower: &Follower| ANSWER_OVERDUE * self.stretch + self.transfer_allowance(follower, transfer);
        let is_overdue = |node: &NodeId| {
            let is_silent =
                |follower: &Follower| follower.received < sent && now >= follower.progressed_at + wait(follower);
            self.is_active() && *node != self.id && self.followers.get(node).is_some_and(is_silent)
        };
        self.view.roster.iter().copied().filter(is_overdue).chain(self.slow_installers(now)).collect()
    }
}
