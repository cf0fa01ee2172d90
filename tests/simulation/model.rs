//! Explores every interleaving of a small replica group running the real Paxos core.
//!
//! Three nodes begin in a started view. One proposes, another stands for a new view,
//! and one may restart and lose what it has not synced. Any message may be lost, delayed or repeated.

use henge::paxos::{Applied, Ballot, Message, Obligations, Paxos, Record, Saved, Step, View};
use henge::types::cluster::{Directory, Member, ReplicaKind};
use henge::types::{NodeId, Rule};
use stateright::{Checker, Model, Property};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

const NOW: Duration = Duration::ZERO;
const NODES: [NodeId; 3] = [1, 2, 3];

/// The proposer and the number of its proposal.
type Value = (NodeId, u8);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Disk {
    promised: Ballot,
    view: Arc<View>,
    applied: Applied,
    log: BTreeMap<(NodeId, u64), Record<Value>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Node {
    paxos: Paxos<Value>,
    written: Disk,
    synced: Disk,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    nodes: [Arc<Node>; 3],
    /// By hash, which makes the order of sending irrelevant.
    network: BTreeMap<u64, Arc<(NodeId, NodeId, Message<Value>)>>,
    /// Everything that any node has ever applied.
    visible: Vec<Record<Value>>,
    unspent: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Action {
    Deliver(u64),
    Sync(NodeId),
    Propose(Value),
    Campaign(NodeId, Vec<NodeId>),
    Restart(NodeId),
}

struct Group {
    omitted: Option<Rule>,
    /// Each happens at most once, at any moment.
    events: Vec<Action>,
}

impl State {
    fn with_node(&mut self, id: NodeId, act: impl FnOnce(&mut Node)) {
        let node = Arc::make_mut(&mut self.nodes[usize::from(id) - 1]);
        act(node);
        let ready = node.paxos.take_ready();
        for step in ready.steps {
            match step {
                Step::Promise(ballot) => node.written.promised = ballot,
                Step::Hold(record) => drop(node.written.log.insert((record.proposer, record.number), record)),
                Step::Drop { proposer, number } => drop(node.written.log.remove(&(proposer, number))),
                Step::Install(view) => node.written.view = view,
                Step::Apply(record) if !self.visible.contains(&record) => self.visible.push(record),
                Step::Apply(_) | Step::Start(_) => {}
            }
        }
        node.written.applied = node.paxos.applied().clone();
        self.visible.sort_by_key(|record| record.value);
        for (recipients, message) in ready.messages {
            for letter in recipients.into_iter().map(|to| (id, to, message.clone())) {
                self.network.insert(rustc_hash::FxBuildHasher.hash_one(&letter), Arc::new(letter));
            }
        }
    }

    fn sync(&mut self, id: NodeId) {
        let mut ticket = None;
        self.with_node(id, |node| ticket = Some(node.paxos.begin_sync(NOW)));
        self.with_node(id, |node| {
            node.synced = node.written.clone();
            node.paxos.end_sync(NOW, ticket.unwrap(), Obligations::default);
        });
    }

    fn deliver(&mut self, letter: u64) {
        let (from, to, message) = (*self.network[&letter]).clone();
        self.with_node(to, |node| node.paxos.receive(NOW, from, message));
    }
}

impl Group {
    fn boot(&self, id: NodeId, disk: Disk) -> Node {
        let tail = disk.log.values().filter(|record| record.number > disk.applied.frontier.of(record.proposer));
        let saved = Saved {
            promised: disk.promised,
            view: disk.view.clone(),
            applied: disk.applied.clone(),
            tail: tail.cloned().collect(),
        };
        Node { paxos: Paxos::new(id, saved, self.omitted), written: disk.clone(), synced: disk }
    }
}

impl Model for Group {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let members =
            NODES.map(|id| Member { id, address: String::new(), site: String::new(), kind: ReplicaKind::Full });
        let mut view = View::first(1, &Directory::first(members.to_vec(), 1));
        view.charter.shards.clear();
        let disk = Disk {
            promised: Ballot::default(),
            view: Arc::new(view),
            applied: Applied::default(),
            log: BTreeMap::new(),
        };
        let nodes = NODES.map(|id| Arc::new(self.boot(id, disk.clone())));
        let mut state = State { nodes, network: BTreeMap::new(), visible: Vec::new(), unspent: self.events.clone() };
        state.with_node(1, |node| node.paxos.campaign(NOW, Ballot::default(), vec![1, 2], None));
        for _ in 0..5 {
            NODES.into_iter().for_each(|id| state.sync(id));
            Vec::from_iter(state.network.keys().copied()).into_iter().for_each(|letter| state.deliver(letter));
        }
        NODES.into_iter().for_each(|id| state.sync(id));
        state.network.clear();
        assert!(state.nodes[0].paxos.is_active());
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let paxos = |id: NodeId| &state.nodes[usize::from(id) - 1].paxos;
        actions.extend(state.network.keys().copied().map(Action::Deliver));
        actions.extend(NODES.into_iter().filter(|id| paxos(*id).wants_disk()).map(Action::Sync));
        let is_possible = |event: &&Action| !matches!(event, Action::Propose((id, _)) if !paxos(*id).is_active());
        actions.extend(state.unspent.iter().filter(is_possible).cloned());
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        state.unspent.retain(|event| *event != action);
        match action {
            Action::Deliver(letter) => state.deliver(letter),
            Action::Sync(id) => state.sync(id),
            Action::Propose(value) => state.with_node(value.0, |node| {
                let timestamp = node.paxos.next_timestamp(0);
                node.paxos.propose(timestamp, value, 0);
                // Sends it at once, ahead of the proposer's own sync.
                node.paxos.tick(NOW);
            }),
            Action::Campaign(id, roster) => {
                state.with_node(id, |node| node.paxos.campaign(NOW, Ballot::default(), roster, None))
            }
            Action::Restart(id) => state.with_node(id, |node| *node = self.boot(id, node.synced.clone())),
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("one value per position", |_, state: &State| {
                let rivals = |record: &Record<Value>| {
                    state
                        .visible
                        .iter()
                        .filter(|other| (other.proposer, other.number) == (record.proposer, record.number))
                        .count()
                };
                state.visible.iter().all(|record| rivals(record) == 1)
            }),
            Property::always("what is visible is synced on a majority", |_, state: &State| {
                let holds = |node: &Node, record: &Record<Value>| {
                    node.synced.log.get(&(record.proposer, record.number)) == Some(record)
                };
                state.visible.iter().all(|record| state.nodes.iter().filter(|node| holds(node, record)).count() >= 2)
            }),
            Property::always("a started view keeps what earlier ones made visible", |_, state: &State| {
                let mut started =
                    state.nodes.iter().filter(|node| node.paxos.has_started()).map(|node| node.paxos.view());
                started.all(|view| {
                    state
                        .visible
                        .iter()
                        .all(|record| record.view >= view.ballot || record.number <= view.kept.of(record.proposer))
                })
            }),
            Property::sometimes("a record outlives its view", |_, state: &State| {
                state.nodes.iter().any(|node| node.paxos.has_started() && node.paxos.view().kept.of(1) > 0)
            }),
        ]
    }
}

fn violations(omitted: Option<Rule>, events: &[Action]) -> Vec<&'static str> {
    let checker = Group { omitted, events: events.to_vec() }
        .checker()
        .finish_when(stateright::HasDiscoveries::AnyFailures)
        .spawn_dfs()
        .join();
    println!("{} states without {omitted:?}", checker.unique_state_count());
    let mut found: Vec<_> = checker.discoveries().into_keys().collect();
    assert!(omitted.is_some() || found.contains(&"a record outlives its view"));
    found.retain(|name| *name != "a record outlives its view");
    found
}

#[test]
fn every_interleaving_of_a_write_and_a_view_change_is_safe() {
    let events = [Action::Propose((1, 0)), Action::Campaign(3, vec![3])];
    assert_eq!(violations(None, &events), [""; 0]);
    assert_ne!(violations(Some(Rule::InstallHoldsAllKept), &events), [""; 0]);
}

#[test]
fn so_is_every_interleaving_with_a_restart() {
    for restarted in [1, 2] {
        let events = [Action::Propose((1, 0)), Action::Restart(restarted), Action::Campaign(3, vec![3])];
        assert_eq!(violations(None, &events), [""; 0]);
    }
}
