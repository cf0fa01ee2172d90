//! Holding records, acknowledging them, and applying those that are visible.
//!
//! Each proposer's records pass through a node in the order of their numbers:
//!
//! ```text
//! 1 ........ applied | applied + 1 ... held | early ones, beyond a gap
//!    in the rows     |      the tail        |    in memory only
//! ```
//!
//! 1. A node *holds* a record only in the view that it has installed, only while it has promised no higher one, and
//!    only if it holds the one before. Within a view a proposer uses each number once, so a repeat changes nothing.
//! 2. It answers with two counts. *Received* says that its coordinator knows of the record, so no local read will miss
//!    it. *Durable* says that it is synced, and counts towards a majority. Both are cumulative, so a later answer
//!    makes up for a lost one.
//! 3. It *applies* a record once it hears that the record is visible, and has applied all that the proposer had.
//!
//! A node that has missed records gets them from a peer that has applied them (`learn`), or copies that peer's whole
//! store (`adopt`). Those are chosen already, so they need no view and no answer.

use crate::{Applied, Ballot, Frontier, Message, Paxos, Record, StateChange};
use henge_base::{NodeId, Rule};
use std::cmp::Ordering;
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
        let is_acceptable = view == self.view.ballot && self.is_current();
        if (is_acceptable || self.omits(Rule::AcceptOnlyInInstalledView))
            && let Some(proposer) = records.first().map(|record| record.proposer)
        {
            let needed_sync = self.needs_sync;
            self.unacknowledged.entry(proposer).or_insert(now);
            for record in records {
                self.accept(record);
            }

            // Otherwise the answer waits for the sync, and one message carries both counts.
            if self.is_spare_for(proposer) {
                self.holds_spare_copies |= self.needs_sync;
                self.needs_sync = needed_sync;
                self.acknowledge(proposer);
            }
        }
        self.on_started(view, visible);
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
        match record.number.cmp(&(self.held_of(proposer) + 1)) {
            Ordering::Less => {
                if let Some(held) = self.in_tail(proposer, record.number) {
                    held.assert_same_as(&record);
                }
            }
            Ordering::Equal => {
                self.hold(record);
                self.hold_early(proposer);
            }
            // If there is no room, the proposer will send it again.
            Ordering::Greater if self.early_bytes >= EARLY_BYTES_MAX => {}
            Ordering::Greater => {
                self.early_bytes += record.weight();
                if let Some(repeated) = self.early.insert((proposer, record.number), record) {
                    self.early_bytes -= repeated.weight();
                }
            }
        }
    }

    fn in_tail(&self, proposer: NodeId, number: u64) -> Option<&Record<V>> {
        let place = number.checked_sub(self.applied.frontier.of(proposer) + 1)?;
        self.tails.get(&proposer)?.get(place as usize)
    }

    /// Holds the early records that no gap keeps waiting any more, and forgets those that have been overtaken.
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
        assert_eq!(record.number, self.held_of(record.proposer) + 1, "a proposer's records are held with no gap");
        if let Some(previous) = self.tails.get(&record.proposer).and_then(|tail| tail.back()) {
            assert!(record.timestamp > previous.timestamp, "a proposer's timestamps rise");
        }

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
        self.guarded(|paxos| paxos.on_started(view, visible));
    }

    fn on_started(&mut self, view: Ballot, visible: &Frontier) {
        if view != self.view.ballot {
            return;
        }

        if !self.started {
            // A majority has installed what the view keeps, so every later view will keep it too.
            self.started = true;
            self.visible.merge(&self.view.kept);
            self.apply_visible();
            assert!(self.applied.frontier.covers(&self.view.kept), "a node holds all that its view keeps");
            if self.applied.view < view {
                assert!(self.view.kept.covers(&self.applied.frontier), "a view that starts keeps all that was applied");
            }
            self.ready.steps.push(StateChange::Start(self.view.clone()));
        }

        // After a higher promise, later numbers may belong to records of a later view.
        if self.is_current() {
            self.visible.merge(visible);
            self.apply_visible();
        }
    }

    pub(super) fn apply_visible(&mut self) {
        while let Some(proposer) = self.next_to_apply() {
            self.apply_first(proposer);
        }
    }

    /// Records that are due together write different groups, since a leader first applies its predecessor's.
    fn next_to_apply(&self) -> Option<NodeId> {
        let is_due = |record: &&Record<V>| {
            record.number <= self.visible.of(record.proposer) && self.applied.frontier.covers(&record.after)
        };
        self.tails.values().filter_map(|tail| tail.front()).find(is_due).map(|record| record.proposer)
    }

    fn apply_first(&mut self, proposer: NodeId) {
        let first = self.tails.get_mut(&proposer).and_then(|tail| tail.pop_front());
        let record = first.expect("what is applied never passes what is held");
        assert_eq!(record.number, self.applied.frontier.of(proposer) + 1, "a proposer's records apply in order");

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

            // A record of another view with this number was not chosen, and so neither were those held behind it.
            match self.in_tail(proposer, record.number) {
                Some(held) if held.view == record.view => held.assert_same_as(&record),
                _ => {
                    self.drop_tail(proposer);
                    self.hold(record);
                }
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
                if proposer == self.id {
                    self.in_flight_bytes -= record.weight();
                }
            }
        }

        self.observe(applied.newest);
        self.newest = self.newest.max(applied.newest);
        self.applied = applied;
        self.needs_sync = true;
        self.after_catching_up();
    }

    fn after_catching_up(&mut self) {
        for proposer in self.view.roster.clone() {
            self.hold_early(proposer);
        }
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

        // After a higher promise, the tail may change under the same numbers, so counts would mislead the proposer.
        let may_answer = self.is_current() || self.omits(Rule::AcceptOnlyInInstalledView);
        if may_answer && self.view.roster.contains(&proposer) {
            let received = self.held_of(proposer);
            let durable = if self.omits(Rule::SyncBeforeAcknowledging) { received } else { self.durable.of(proposer) };
            self.send_to_others(vec![proposer], Message::Accepted { view: self.view.ballot, received, durable });
        }
    }
}
