//! Explores every interleaving of a small replica group running the real Paxos and coordinator cores.
//!
//! Three nodes begin in a started view, whose roster is the proposer and the reader; those two have granted the reader
//! a lease. Each of a scenario's events happens at most once, at any moment. Nodes sync at any moment, and any message
//! may be lost, delayed or repeated.

mod node;
mod parallel_commit;
mod steps;

use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::{NodeId, Rule};
use henge_paxos::View;
use node::{Deed, Disk, Node};
use parking_lot::Mutex;
use stateright::{Checker, HasDiscoveries, Model, Property};
use std::sync::Arc;
use std::time::Duration;
use steps::{Input, State, Steps};

const NODES: [NodeId; 3] = [PROPOSER, READER, CANDIDATE];
const PROPOSER: NodeId = 1;
const READER: NodeId = 2;
const CANDIDATE: NodeId = 3;

const DURABLE: &str = "what is visible is synced on a majority";
const LEFT_OUT: &str = "what a started view left out is never visible";
const FRESH: &str = "a local read misses nothing that is visible";
const ASSERTED: &str = "no assertion of the cores fails";
/// One of those assertions, in its own words.
const HOLDS_KEPT: &str = "a node holds all that its view keeps";
const WITNESSED: &str = "the scenario can run to its end";

const WRITE: (NodeId, Deed) = (PROPOSER, Deed::Propose);
const VIEW_CHANGE: (NodeId, Deed) = (CANDIDATE, Deed::Campaign(&[CANDIDATE]));

#[derive(Clone, Copy)]
struct Scenario {
    events: &'static [(NodeId, Deed)],
    /// If so, nothing reaches the reader, which keeps a longer story within reach.
    is_reader_cut_off: bool,
    /// The true times that may come, in milliseconds.
    moments: &'static [u64],
    /// Shows that the safe states are not all trivial ones.
    end: fn(&Group, &State) -> bool,
}

const WRITE_AND_VIEW_CHANGE: Scenario = Scenario {
    events: &[WRITE, VIEW_CHANGE],
    is_reader_cut_off: false,
    moments: &[0],
    end: |group, state| group.second_view_has_started(state, true),
};

const THE_SAME_WITH_RESTARTS: Scenario = Scenario {
    events: &[WRITE, VIEW_CHANGE, (PROPOSER, Deed::Restart), (CANDIDATE, Deed::Restart)],
    is_reader_cut_off: true,
    moments: &[0, 1100],
    ..WRITE_AND_VIEW_CHANGE
};

const WRITE_BESIDE_A_LEASE: Scenario = Scenario {
    events: &[
        WRITE,
        (PROPOSER, Deed::Restart),
        (READER, Deed::Restart),
        (CANDIDATE, Deed::Restart),
        (READER, Deed::AskForLease(&[PROPOSER, CANDIDATE])),
    ],
    is_reader_cut_off: false,
    moments: &[0],
    end: |group, state| state.is_visible && group.reader(state, Node::reads_alone),
};

/// The reader's lease of one second ends at 1,100, since its clock is slow.
const VIEW_CHANGE_PAST_A_LEASE: Scenario = Scenario {
    events: &[VIEW_CHANGE, (CANDIDATE, Deed::Propose), (PROPOSER, Deed::Restart)],
    is_reader_cut_off: true,
    moments: &[0, 1099, 1100],
    end: |group, state| state.is_visible && group.reader(state, |reader, _| reader.paxos.is_active()),
};

struct Group {
    steps: Mutex<Steps>,
    scenario: Scenario,
    omitted: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    At(NodeId, Input),
    Wait,
}

impl Group {
    /// The reader's clock is as slow as the design allows.
    fn clock(&self, state: &State, id: NodeId) -> Duration {
        let now = Duration::from_millis(self.scenario.moments[state.moment]);
        if id == READER { now * 10 / 11 } else { now }
    }

    fn reader(&self, state: &State, test: impl Fn(&Node, Duration) -> bool) -> bool {
        test(&self.steps.lock().nodes.0[state.nodes[usize::from(READER) - 1]], self.clock(state, READER))
    }

    fn count(&self, state: &State, test: impl Fn(&Node) -> bool) -> usize {
        let steps = self.steps.lock();
        state.nodes.iter().filter(|node| test(&steps.nodes.0[**node])).count()
    }

    /// And kept the proposer's record, or not.
    fn second_view_has_started(&self, state: &State, kept: bool) -> bool {
        let is_second = |view: &View| view.ballot.node == CANDIDATE && (view.kept.of(PROPOSER) > 0) == kept;
        self.count(state, |node| node.paxos.has_started() && is_second(node.paxos.view())) > 0
    }
}

impl Model for Group {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let member = |id| Member { id, address: String::new(), site: String::new(), kind: ReplicaKind::Full };
        let view = Arc::new(View::first(1, &Directory::first(NODES.map(member).to_vec(), 1)));
        let (steps, disk) = (&mut *self.steps.lock(), Disk { view, ..Disk::default() });
        let nodes = NODES.map(|id| steps.nodes.number(Node::boot(id, disk.clone(), Duration::ZERO, self.omitted)));
        let state = steps.complete(&State { nodes, ..State::default() }, PROPOSER, Deed::Campaign(&[PROPOSER, READER]));
        let state = steps.complete(&state, READER, Deed::AskForLease(&[PROPOSER]));
        let [proposer, reader, _] = state.nodes.map(|node| &steps.nodes.0[node]);
        assert!(proposer.paxos.is_active() && reader.reads_alone(Duration::ZERO));
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let letters = state.network.iter().filter(|(_, to)| !(self.scenario.is_reader_cut_off && *to == READER));
        actions.extend(letters.map(|(letter, to)| Action::At(*to, Input::Receive(*letter))));
        let events = self.scenario.events.iter().enumerate().filter(|(bit, _)| state.spent >> bit & 1 == 0);
        let deeds = events.map(|(_, event)| *event).chain(NODES.map(|id| (id, Deed::Sync)));
        actions.extend(deeds.map(|(id, deed)| Action::At(id, Input::Perform(deed))));
        actions.extend((state.moment + 1 < self.scenario.moments.len()).then_some(Action::Wait));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let take = |state: &State, id, input| self.steps.lock().take(state, id, input, self.clock(state, id));
        let Action::At(id, input) = action else {
            let later = State { moment: state.moment + 1, ..state.clone() };
            return Some(take(&later, CANDIDATE, Input::Perform(Deed::Tick)).unwrap_or(later));
        };
        let mut state = take(state, id, input)?;
        let event = self.scenario.events.iter().position(|(at, deed)| (*at, Input::Perform(*deed)) == (id, input));
        state.spent |= event.map_or(0, |bit| 1 << bit);
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(DURABLE, |group: &Self, state: &State| {
                !state.is_visible || group.count(state, |node| !node.synced.log.is_empty()) >= 2
            }),
            Property::always(LEFT_OUT, |group: &Self, state: &State| {
                let is_of_first_view = group.scenario.events.contains(&WRITE);
                !(state.is_visible && is_of_first_view && group.second_view_has_started(state, false))
            }),
            Property::always(FRESH, |group: &Self, state: &State| {
                !state.is_visible
                    || group.reader(state, |reader, now| reader.has_applied_a_record() || !reader.reads_alone(now))
            }),
            Property::always(ASSERTED, |group: &Self, state: &State| {
                group.count(state, |node| node.failed_assertion.is_some()) == 0
            }),
            Property::always(HOLDS_KEPT, |group: &Self, state: &State| {
                group.count(state, |node| node.failed_assertion.as_deref() == Some(HOLDS_KEPT)) == 0
            }),
            Property::sometimes(WITNESSED, self.scenario.end),
        ]
    }
}

/// The names of the properties that were found to fail, or to be witnessed.
fn explore(scenario: Scenario, omitted: Option<Rule>, until: HasDiscoveries) -> Vec<&'static str> {
    let group = Group { steps: Mutex::default(), scenario, omitted };
    let checker = group.checker().finish_when(until).spawn_bfs().join();
    println!("{} states without {omitted:?}", checker.unique_state_count());
    checker.discoveries().into_keys().collect()
}

/// Also shows that the loss of each of these rules breaks the property beside it.
fn is_safe(scenario: Scenario, needed: &[(Rule, &'static str)]) {
    for &(rule, property) in needed {
        let found = explore(scenario, Some(rule), HasDiscoveries::AnyOf([property].into()));
        assert!(found.contains(&property), "without {rule:?}, {property:?} still holds; found {found:?}");
    }
    assert_eq!(explore(scenario, None, HasDiscoveries::AnyFailures), [WITNESSED]);
}

#[test]
fn a_write_and_a_view_change() {
    let needed = [(Rule::InstallHoldsAllKept, HOLDS_KEPT), (Rule::AcceptOnlyInInstalledView, LEFT_OUT)];
    is_safe(WRITE_AND_VIEW_CHANGE, &needed);
}

#[test]
fn a_write_and_a_view_change_while_both_their_nodes_restart() {
    is_safe(THE_SAME_WITH_RESTARTS, &[(Rule::OutwaitOldLeases, FRESH)]);
}

#[test]
fn a_write_beside_a_lease_while_any_nodes_restart() {
    let needed = [
        (Rule::SyncBeforeAcknowledging, DURABLE),
        (Rule::InvalidateEveryCoordinator, FRESH),
        (Rule::ReadWaitsUntilVisible, FRESH),
        (Rule::RestartedNodeStandsBack, FRESH),
    ];
    is_safe(WRITE_BESIDE_A_LEASE, &needed);
}

#[test]
fn a_view_change_past_a_lease_while_its_granter_restarts() {
    is_safe(VIEW_CHANGE_PAST_A_LEASE, &[(Rule::OutwaitOldLeases, FRESH), (Rule::RestartAssumesGrants, FRESH)]);
}
