//! A replica group whose messages, syncs and clock move only when a test says so.

use super::trace;
use crate::{Applied, Ballot, Message, Obligations, Paxos, Record, Saved, StateChange, View};
use henge_base::NodeId;
use henge_base::cluster::{Directory, Member, ReplicaKind};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Envelope {
    pub from: NodeId,
    pub to: NodeId,
    pub message: Message<char>,
}

#[derive(Clone, Default)]
struct Disk {
    promised: Ballot,
    view: Arc<View>,
    applied: Applied,
    log: BTreeMap<(NodeId, u64), Record<char>>,
}

struct Node {
    paxos: Paxos<char>,
    written: Disk,
    synced: Disk,
}

#[derive(Default)]
pub struct Group {
    nodes: BTreeMap<NodeId, Node>,
    pub now: Duration,
    pub in_flight: Vec<Envelope>,
    /// When each holder's lease ends. Every node is taken to have granted them.
    pub leases: Vec<(NodeId, Duration)>,
    /// Every record that any node has applied.
    pub chosen: BTreeMap<(NodeId, u64), Record<char>>,
    /// If set, it collects a line for each thing that happens.
    pub trace: Option<Vec<String>>,
}

impl Node {
    fn boot(id: NodeId, disk: Disk) -> Self {
        let Disk { promised, view, applied, log } = disk.clone();
        let tail = log.into_values().filter(|record| record.number > applied.frontier.of(record.proposer)).collect();
        Self {
            paxos: Paxos::new(id, Saved { promised, view, applied, tail }, None),
            written: disk.clone(),
            synced: disk,
        }
    }
}

impl Group {
    pub fn new(size: NodeId) -> Self {
        let member = |id| Member { id, address: String::new(), site: String::new(), kind: ReplicaKind::Full };
        let view = Arc::new(View::first(1, &Directory::first((1..=size).map(member).collect(), 1)));
        let disk = Disk { view, ..Disk::default() };
        Self { nodes: (1..=size).map(|id| (id, Node::boot(id, disk.clone()))).collect(), ..Self::default() }
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    pub fn paxos(&self, id: NodeId) -> &Paxos<char> {
        &self.nodes[&id].paxos
    }

    fn node(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("there is such a node")
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(line());
        }
    }

    /// Calls the core, and carries out what it asks for.
    pub fn act<T>(&mut self, id: NodeId, call: impl FnOnce(&mut Paxos<char>, Duration) -> T) -> T {
        let now = self.now;
        let result = call(&mut self.node(id).paxos, now);
        let ready = self.node(id).paxos.take_ready();

        for step in ready.steps {
            self.note(|| format!("{id} {}", trace::step(&step)));
            self.take_step(id, step);
        }
        self.node(id).written.applied = self.paxos(id).applied().clone();

        for (recipients, message) in ready.messages {
            self.note(|| format!("{id} -> {}: {}", trace::nodes(&recipients), trace::message(&message)));
            self.in_flight.extend(recipients.into_iter().map(|to| Envelope { from: id, to, message: message.clone() }));
        }
        result
    }

    fn take_step(&mut self, id: NodeId, step: StateChange<char>) {
        let disk = &mut self.node(id).written;
        match step {
            StateChange::Promise(ballot) => {
                assert!(ballot > disk.promised);
                disk.promised = ballot;
            }
            StateChange::Hold(record) => _ = disk.log.insert((record.proposer, record.number), record),
            StateChange::Drop { proposer, number } => _ = disk.log.remove(&(proposer, number)),
            StateChange::Install(view) => disk.view = view,
            StateChange::Apply(record) => {
                let chosen = self.chosen.entry((record.proposer, record.number)).or_insert_with(|| record.clone());
                assert_eq!(*chosen, record, "two nodes have applied different records");
            }
            StateChange::Start(_) => {}
        }
    }

    pub fn campaign(&mut self, id: NodeId, roster: Vec<NodeId>) {
        let highest_seen = self.nodes.values().map(|node| node.paxos.promised()).max().unwrap();
        self.act(id, |paxos, now| paxos.campaign(now, highest_seen, roster, None));
    }

    pub fn propose(&mut self, id: NodeId, value: char) {
        if !self.paxos(id).is_active() {
            self.note(|| format!("{id} may not propose"));
            return;
        }
        self.act(id, |paxos, _| {
            let timestamp = paxos.next_timestamp(0);
            paxos.propose(timestamp, value, 1);
        });
    }

    pub fn sync(&mut self, id: NodeId) {
        self.sync_during(id, |_| {});
    }

    /// What happens `meanwhile` is not covered by the sync.
    pub fn sync_during(&mut self, id: NodeId, meanwhile: impl FnOnce(&mut Self)) {
        let ticket = self.act(id, |paxos, now| paxos.begin_sync(now));
        let written = self.node(id).written.clone();
        meanwhile(self);
        self.node(id).synced = written;

        let leases = self.leases.iter().map(|(holder, end)| (*holder, end.saturating_sub(self.now))).collect();
        let obligations = Obligations { leases, ..Obligations::default() };
        self.act(id, |paxos, now| paxos.end_sync(now, ticket, || obligations.clone()));
    }

    /// A power cut, which loses all that is not synced.
    pub fn restart(&mut self, id: NodeId) {
        let node = self.node(id);
        *node = Node::boot(id, node.synced.clone());
    }

    pub fn receive(&mut self, Envelope { from, to, message }: Envelope) {
        self.act(to, |paxos, now| paxos.receive(now, from, message));
    }

    /// Takes the messages on a link out of the network, oldest first.
    pub fn take(&mut self, from: NodeId, to: NodeId) -> Vec<Envelope> {
        self.in_flight.extract_if(.., |envelope| (envelope.from, envelope.to) == (from, to)).collect()
    }

    pub fn deliver(&mut self, from: NodeId, to: NodeId) {
        for envelope in self.take(from, to) {
            self.receive(envelope);
        }
    }

    /// These nodes sync and hear each other until nothing is left to do. Other messages stay in flight.
    pub fn settle(&mut self, nodes: &[NodeId]) {
        loop {
            let is_inside = |envelope: &Envelope| nodes.contains(&envelope.from) && nodes.contains(&envelope.to);
            if let Some(place) = self.in_flight.iter().position(is_inside) {
                let envelope = self.in_flight.remove(place);
                self.receive(envelope);
            } else if let Some(&id) = nodes.iter().find(|id| self.paxos(**id).wants_disk()) {
                self.sync(id);
            } else {
                return;
            }
        }
    }

    /// The records that a node has applied, in order of timestamp.
    pub fn applied_at(&self, id: NodeId) -> Vec<Record<char>> {
        let frontier = &self.paxos(id).applied().frontier;
        let applied = self.chosen.values().filter(|record| record.number <= frontier.of(record.proposer));
        let mut records: Vec<_> = applied.cloned().collect();
        records.sort_by_key(|record| record.timestamp);
        records
    }

    /// Node `id` catches up from the log of `source`, as a replica does.
    pub fn fetch(&mut self, id: NodeId, source: NodeId) {
        let records = self.applied_at(source);
        let view = self.paxos(source).has_started().then(|| self.paxos(source).view().clone());
        self.act(id, |paxos, _| {
            paxos.learn(records);
            if let Some(view) = view {
                paxos.learn_view(view);
            }
        });
    }
}
