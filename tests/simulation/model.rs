//! Explores every interleaving of a small replica group running the real Paxos core.
//!
//! Three nodes begin in a started view. One proposes and another stands for a new view, syncing at any
//! moment. Any message may be lost, delayed or repeated.
//!
//! A node meets the same input in the same state many times over, so its states and messages are
//! numbered and each step is worked out once.

use henge::paxos::{Applied, Ballot, Message, Obligations, Paxos, Record, Saved, Step, View};
use henge::types::cluster::{Directory, Member, ReplicaKind};
use henge::types::{NodeId, Rule};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use stateright::{Checker, HasDiscoveries, Model, Property};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

const NOW: Duration = Duration::ZERO;
const NODES: [NodeId; 3] = [1, 2, 3];
const PROPOSER: NodeId = 1;
const CANDIDATE: NodeId = 3;
const WITNESSED: &str = "a record outlives its view";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Disk {
    promised: Ballot,
    view: Arc<View>,
    applied: Applied,
    log: BTreeMap<(NodeId, u64), Record<()>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Node {
    paxos: Paxos<()>,
    written: Disk,
    synced: Disk,
}

/// From, to, and what.
type Letter = (NodeId, NodeId, Message<()>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Input {
    Receive(usize),
    Sync,
    Propose,
    Campaign(&'static [NodeId]),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    nodes: [usize; 3],
    /// Every letter ever sent, in order of number, with its recipient.
    network: Vec<(usize, NodeId)>,
    /// Whether any node has ever applied the record.
    is_visible: bool,
    /// A bit for each of the model's events that has happened.
    spent: u8,
}

struct Numbered<T>(Vec<T>, FxHashMap<T, usize>);

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, item: T) -> usize {
        *self.1.entry(item.clone()).or_insert_with(|| {
            self.0.push(item);
            self.0.len() - 1
        })
    }
}

/// The node's next state, and the letters that it sends.
type Effect = (usize, Vec<(usize, NodeId)>);

struct Steps {
    omitted: Option<Rule>,
    nodes: Numbered<Node>,
    letters: Numbered<Letter>,
    known: FxHashMap<(usize, Input), Effect>,
}

impl Steps {
    fn boot(&self, id: NodeId, disk: Disk) -> Node {
        let Disk { promised, view, applied, log } = disk.clone();
        let tail = log.into_values().filter(|record| record.number > applied.frontier.of(record.proposer)).collect();
        Node {
            paxos: Paxos::new(id, Saved { promised, view, applied, tail }, self.omitted),
            written: disk.clone(),
            synced: disk,
        }
    }

    fn work_out(&mut self, id: NodeId, before: usize, input: Input) -> Effect {
        let (mut node, mut sent) = (self.nodes.0[before].clone(), Vec::new());
        match input {
            Input::Receive(letter) => {
                node.paxos.receive(NOW, self.letters.0[letter].0, self.letters.0[letter].2.clone())
            }
            Input::Sync if node.paxos.wants_disk() => {
                let ticket = node.paxos.begin_sync(NOW);
                self.carry_out(id, &mut node, &mut sent);
                node.synced = node.written.clone();
                node.paxos.end_sync(NOW, ticket, Obligations::default);
            }
            Input::Propose if node.paxos.is_active() => {
                let timestamp = node.paxos.next_timestamp(0);
                node.paxos.propose(timestamp, (), 0);
                // Sends it at once, ahead of the proposer's own sync.
                node.paxos.tick(NOW);
            }
            Input::Campaign(roster) => node.paxos.campaign(NOW, Ballot::default(), roster.to_vec(), None),
            Input::Sync | Input::Propose => {}
        }
        self.carry_out(id, &mut node, &mut sent);
        (self.nodes.number(node), sent)
    }

    fn carry_out(&mut self, id: NodeId, node: &mut Node, sent: &mut Vec<(usize, NodeId)>) {
        let ready = node.paxos.take_ready();
        for step in ready.steps {
            match step {
                Step::Promise(ballot) => node.written.promised = ballot,
                Step::Hold(record) => drop(node.written.log.insert((record.proposer, record.number), record)),
                Step::Drop { proposer, number } => drop(node.written.log.remove(&(proposer, number))),
                Step::Install(view) => node.written.view = view,
                Step::Apply(_) | Step::Start(_) => {}
            }
        }
        node.written.applied = node.paxos.applied().clone();
        for (recipients, message) in ready.messages {
            sent.extend(recipients.into_iter().map(|to| (self.letters.number((id, to, message.clone())), to)));
        }
    }

    /// `None` if nothing changes.
    fn take(&mut self, state: &State, id: NodeId, input: Input) -> Option<State> {
        let before = state.nodes[usize::from(id) - 1];
        if !self.known.contains_key(&(before, input)) {
            let effect = self.work_out(id, before, input);
            self.known.insert((before, input), effect);
        }
        let (after, sent) = &self.known[&(before, input)];
        if *after == before && sent.is_empty() {
            return None;
        }
        let mut state = state.clone();
        state.nodes[usize::from(id) - 1] = *after;
        state.is_visible |= self.nodes.0[*after].written.applied.frontier.of(PROPOSER) > 0;
        for letter in sent {
            if let Err(place) = state.network.binary_search(letter) {
                state.network.insert(place, *letter);
            }
        }
        Some(state)
    }
}

struct Group {
    steps: Mutex<Steps>,
    /// Each happens at most once, at any moment.
    events: Vec<(NodeId, Input)>,
}

impl Group {
    fn count(&self, state: &State, test: impl Fn(&Node) -> bool) -> usize {
        let steps = self.steps.lock();
        state.nodes.iter().filter(|node| test(&steps.nodes.0[**node])).count()
    }

    /// Whether the second view has started, and kept the record or not.
    fn has_started(&self, state: &State, kept: bool) -> bool {
        let is_second = |view: &View| view.ballot.node == CANDIDATE && (view.kept.of(PROPOSER) > 0) == kept;
        self.count(state, |node| node.paxos.has_started() && is_second(node.paxos.view())) > 0
    }
}

impl Model for Group {
    type State = State;
    type Action = (NodeId, Input);

    fn init_states(&self) -> Vec<State> {
        let member = |id| Member { id, address: String::new(), site: String::new(), kind: ReplicaKind::Full };
        let disk = Disk {
            view: Arc::new(View::first(1, &Directory::first(NODES.map(member).to_vec(), 1))),
            ..Disk::default()
        };
        let steps = &mut *self.steps.lock();
        let nodes = NODES.map(|id| steps.boot(id, disk.clone())).map(|node| steps.nodes.number(node));
        let mut state = State { nodes, network: Vec::new(), is_visible: false, spent: 0 };
        state = steps.take(&state, PROPOSER, Input::Campaign(&[1, 2])).unwrap();
        for _ in 0..6 {
            let letters =
                std::mem::take(&mut state.network).into_iter().map(|(letter, to)| (to, Input::Receive(letter)));
            for (id, input) in letters.chain(NODES.map(|id| (id, Input::Sync))) {
                state = steps.take(&state, id, input).unwrap_or(state);
            }
        }
        assert!(steps.nodes.0[state.nodes[0]].paxos.is_active() && state.network.is_empty());
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Self::Action>) {
        actions.extend(state.network.iter().map(|(letter, to)| (*to, Input::Receive(*letter))));
        actions.extend(NODES.map(|id| (id, Input::Sync)));
        actions.extend(
            self.events.iter().enumerate().filter(|(bit, _)| state.spent >> bit & 1 == 0).map(|(_, event)| *event),
        );
    }

    fn next_state(&self, state: &State, action: Self::Action) -> Option<State> {
        let mut state = self.steps.lock().take(state, action.0, action.1)?;
        state.spent |= self.events.iter().position(|event| *event == action).map_or(0, |bit| 1 << bit);
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("what is visible is synced on a majority", |group: &Self, state: &State| {
                !state.is_visible || group.count(state, |node| !node.synced.log.is_empty()) >= 2
            }),
            Property::always("what a started view left out is never visible", |group: &Self, state: &State| {
                !state.is_visible || !group.has_started(state, false)
            }),
            Property::sometimes(WITNESSED, |group: &Self, state: &State| group.has_started(state, true)),
        ]
    }
}

/// The names of the properties that were found to fail, or to be witnessed.
fn explore(omitted: Option<Rule>) -> Vec<&'static str> {
    let events = vec![(PROPOSER, Input::Propose), (CANDIDATE, Input::Campaign(&[CANDIDATE]))];
    let (nodes, letters) = (Numbered(Vec::new(), FxHashMap::default()), Numbered(Vec::new(), FxHashMap::default()));
    let group = Group { steps: Mutex::new(Steps { omitted, nodes, letters, known: FxHashMap::default() }), events };
    let checker = group.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{} states without {omitted:?}", checker.unique_state_count());
    checker.discoveries().into_keys().collect()
}

#[test]
fn every_interleaving_of_a_write_and_a_view_change_is_safe() {
    assert_eq!(explore(None), [WITNESSED]);
}

#[test]
fn the_model_checker_finds_the_loss_of_a_rule() {
    for rule in [Rule::InstallHoldsAllKept, Rule::AcceptOnlyInInstalledView] {
        assert!(explore(Some(rule)).iter().any(|name| *name != WITNESSED), "{rule:?}");
    }
}
