//! Holding records, acknowledging them, and applying those that are visible.

use crate::{Applied, Ballot, Frontier, Message, Paxos, Record, StateChange};
use henge_base::{NodeId, Rule};
use std::time::Duration;

const EARLY_BYTES_MAX: usize = 32 << 20;

/// A sync that takes longer than this no longer holds back the news that a record has arrived.
const RECEIPT_DELAY: Duration = Duration::from_millis(5);

impl<V: Clone> Paxos<V> {
    pub fn held_of(&self, proposer: NodeId) -> u64 {
        self.applied.frontier.of(proposer) + self.tails.get(&proposer).map_or(0, |tail| tail.len() as u64)
    }

    pub fn held(&self) -> Frontier {
        let mut held = self.applied.frontier.clone();
        self.tails.keys().for_each(|&proposer| held.raise(proposer, self.held_of(proposer)));
        held
    }

    pub(super) fn on_accept(&mut self, now: Duration, view: Ballot, records: Vec<Record<V>>, visible: &Frontier) {
        let accepting = view == self.view.ballot && self.is_current();
        if accepting || !self.obeys(Rule::AcceptOnlyInInstalledView) {
            let (needed_sync, proposer) = (self.needs_sync, records.first().map(|record| record.proposer));
            for record in records {
                self.unacknowledged.entry(record.proposer).or_insert(now);
                self.accept(record);
            }
            if let Some(proposer) = proposer.filter(|proposer| self.is_spare_for(*proposer)) {
                self.holds_spare_copies |= std::mem::replace(&mut self.needs_sync, needed_sync);
                self.acknowledge(proposer);
            }
        }
        self.note_started(view, visible);
    }

    /// Whether the proposer and those after it on the roster make a majority before this node's turn comes. It must
    /// hear from the whole roster anyway, so all that it wants of this node at once is a receipt.
    fn is_spare_for(&self, proposer: NodeId) -> bool {
        let roster = &self.view.roster;
        let from_proposer = roster.iter().chain(roster).skip_while(|node| **node != proposer).take(roster.len());
        let ahead = from_proposer.take_while(|node| **node != self.id);
        self.view.configuration.agreed(|node| ahead.clone().any(|other| *other == node))
    }

    fn accept(&mut self, record: Record<V>) {
        let proposer = record.proposer;
        let next = self.held_of(proposer) + 1;
        if record.number == next {
            self.hold(record);
            self.hold_early(proposer);
        } else if record.number > next && self.early_bytes < EARLY_BYTES_MAX {
            self.early_bytes += record.weight();
            let repeated = self.early.insert((proposer, record.number), record);
            self.early_bytes -= repeated.map_or(0, |record| record.weight());
        }
    }

    fn hold_early(&mut self, proposer: NodeId) {
        while let Some((&key, _)) = self.early.range((proposer, 0)..=(proposer, self.held_of(proposer) + 1)).next() {
            let record = self.early.remove(&key).expect("the key was just found");
            self.early_bytes -= record.weight();
            if record.number > self.held_of(proposer) {
                self.hold(record);
            }
        }
    }

    pub(super) fn hold(&mut self, record: Record<V>) {
        self.observe(record.timestamp);
        self.newest = self.newest.max(record.timestamp);
        self.needs_sync = true;
        if record.proposer == self.id {
            self.in_flight_bytes += record.weight();
        }
        self.ready.steps.push(StateChange::Hold(record.clone()));
        self.tails.entry(record.proposer).or_default().push_back(record);
    }

    pub(super) fn drop_tail(&mut self, proposer: NodeId) {
        for record in self.tails.remove(&proposer).unwrap_or_default() {
            self.ready.steps.push(StateChange::Drop { proposer, number: record.number });
            if proposer == self.id {
                self.in_flight_bytes -= record.weight();
            }
        }
    }

    /// Learns that `view` has started, and that the records of `visible` are visible in it.
    pub fn note_started(&mut self, view: Ballot, visible: &Frontier) {
        if view != self.view.ballot {
            return;
        }
        if !self.started {
            self.started = true;
            self.visible.merge(&self.view.kept);
            self.apply_visible();
            self.ready.steps.push(StateChange::Start(self.view.clone()));
        }
        // After a higher promise, later numbers may belong to records of a later view.
        if self.is_current() {
            self.visible.merge(visible);
            self.apply_visible();
        }
    }

    pub(super) fn apply_visible(&mut self) {
        loop {
            let is_due = |record: &&Record<V>| {
                record.number <= self.visible.of(record.proposer) && self.applied.frontier.covers(&record.after)
            };
            let Some(proposer) =
                self.tails.values().filter_map(|tail| tail.front()).find(is_due).map(|due| due.proposer)
            else {
                return;
            };
            self.apply_first(proposer);
        }
    }

    fn apply_first(&mut self, proposer: NodeId) {
        let record = self.tails.get_mut(&proposer).and_then(|tail| tail.pop_front()).expect("the caller saw a record");
        if proposer == self.id {
            self.in_flight_bytes -= record.weight();
        }
        self.applied.frontier.raise(proposer, record.number);
        self.applied.view = self.applied.view.max(record.view);
        self.applied.newest = self.applied.newest.max(record.timestamp);
        self.ready.steps.push(StateChange::Apply(record));
    }

    /// Applies records that a peer has applied, given in order of timestamp.
    pub fn learn(&mut self, records: Vec<Record<V>>) {
        for record in records {
            let proposer = record.proposer;
            let is_next = record.number == self.applied.frontier.of(proposer) + 1;
            if !is_next || !self.applied.frontier.covers(&record.after) {
                continue;
            }
            // The record proves that its view started, so nothing more may be accepted in earlier ones.
            self.raise_promise(record.view);
            let held = self.tails.get(&proposer).and_then(|tail| tail.front());
            if held.is_none_or(|held| held.view != record.view) {
                self.drop_tail(proposer);
                self.hold(record);
            }
            self.apply_first(proposer);
        }
        self.after_catching_up();
    }

    /// Ends any campaign, and any part in the roster. Nothing is then applied unless a message arrives.
    pub fn stand_aside(&mut self) {
        self.election = None;
        self.awaited_install = None;
        self.installed_since_restart = false;
        self.hold_unsent();
    }

    /// Takes the place of a peer whose whole store has been copied, and which had applied at least as much.
    pub fn adopt(&mut self, applied: Applied) {
        assert!(applied.frontier.covers(&self.applied.frontier), "a copy must not move a replica backwards");
        self.raise_promise(applied.view);
        for (proposer, count) in applied.frontier.iter() {
            let Some(tail) = self.tails.get_mut(&proposer) else { continue };
            // Later records stay held: this node may have acknowledged them.
            while let Some(record) = tail.pop_front_if(|record| record.number <= count) {
                self.in_flight_bytes -= if proposer == self.id { record.weight() } else { 0 };
            }
        }
        self.observe(applied.newest);
        self.newest = self.newest.max(applied.newest);
        self.applied = applied;
        self.needs_sync = true;
        self.after_catching_up();
    }

    fn after_catching_up(&mut self) {
        self.view.roster.clone().into_iter().for_each(|proposer| self.hold_early(proposer));
        self.apply_visible();
        self.retry_install();
    }

    pub(super) fn on_durable(&mut self, held: &Frontier) {
        for (proposer, count) in held.iter() {
            if count > self.durable.of(proposer) {
                self.durable.raise(proposer, count);
                if proposer == self.id {
                    self.publish();
                } else {
                    self.acknowledge(proposer);
                }
            }
        }
    }

    /// Also answers repeated records, whose acknowledgement must have been lost.
    pub(super) fn acknowledge_slow_receipts(&mut self, now: Duration) {
        let slow = self.unacknowledged.iter().filter(|(_, since)| now >= **since + RECEIPT_DELAY);
        for proposer in slow.map(|(proposer, _)| *proposer).collect::<Vec<_>>() {
            self.acknowledge(proposer);
        }
    }

    fn acknowledge(&mut self, proposer: NodeId) {
        self.unacknowledged.remove(&proposer);
        let accepting = self.is_current() || !self.obeys(Rule::AcceptOnlyInInstalledView);
        if accepting && self.view.roster.contains(&proposer) {
            let received = self.held_of(proposer);
            let durable = if self.obeys(Rule::SyncBeforeAcknowledging) { self.durable.of(proposer) } else { received };
            self.send_to_others(vec![proposer], Message::Accepted { view: self.view.ballot, received, durable });
        }
    }
}
