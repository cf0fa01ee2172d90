//! Explores every interleaving of one parallel commit, a rival writer, crashes, view changes and recovery.
//!
//! This is a model of the protocol in `entity/txn/parallel.rs`, and not its code. The replica group is taken to work: it
//! has one log, and one clock that every record advances. The commit has a share at each of two leaders. The first, the
//! primary, also checks and locks a read of the key that the rival writes. Any request may be delayed or never arrive.

use stateright::{Checker, Model, Property};

const KEPT: &str = "an acknowledged commit is never aborted";
const FAILED: &str = "a commit that was reported as failed never takes effect";
const SERIAL: &str = "a commit's read holds at its timestamp";
const RECOVERED: &str = "recovery can commit for a dead node";

const PRIMARY: usize = 0;
const VIEW_CHANGES_MAX: u8 = 2;

/// A departure from the protocol.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    SharesLandInAnyView,
    RivalIgnoresReadLock,
    RecoveryDoesNotWait,
    RecoveryAlwaysAborts,
    PrimaryIgnoresDecision,
    UnlocksWhenInDoubt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Share {
    #[default]
    InFlight,
    Refused,
    Logged(u8),
    Resolved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Outcome {
    Committed(u8),
    Aborted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    view: u8,
    clock: u8,
    shares: [Share; 2],
    is_read_locked: bool,
    rival_wrote_at: Option<u8>,
    decision: Option<Outcome>,

    is_node_dead: bool,
    /// The timestamps in the answers that the transaction's node has had.
    answers: [Option<u8>; 2],
    /// What that node asks the primary to decide, and what it has told its client.
    wanted: Option<Outcome>,
    told: Option<Outcome>,

    /// Whether recovery has met the staging record, and what it has found at each leader since.
    has_seen_staging: bool,
    found: [Option<Share>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Land(usize),
    Hear(usize),
    GiveUpWaiting,
    Decide,
    Unlock,
    Crash,
    ChangeView,
    RivalWrites,
    Abandon,
    Find(usize),
    RecoveryDecides,
    Resolve(usize),
}

struct Protocol(Option<Flaw>);

impl State {
    fn tick(&mut self) -> u8 {
        self.clock += 1;
        self.clock
    }

    /// The first decision stands, and resolves the primary's intent.
    fn decide(&mut self, wanted: Outcome) -> Outcome {
        if self.decision.is_none() && matches!(self.shares[PRIMARY], Share::Logged(_)) {
            self.shares[PRIMARY] = Share::Resolved;
        }
        *self.decision.get_or_insert(wanted)
    }
}

impl Protocol {
    fn has(&self, flaw: Flaw) -> bool {
        self.0 == Some(flaw)
    }

    fn land(&self, state: &mut State, leader: usize) {
        let is_stale = state.view > 0 && !self.has(Flaw::SharesLandInAnyView);
        let is_decided = state.decision.is_some() && !self.has(Flaw::PrimaryIgnoresDecision);
        let is_refused = is_stale || (leader == PRIMARY && (is_decided || state.rival_wrote_at.is_some()));
        state.shares[leader] = if is_refused { Share::Refused } else { Share::Logged(state.tick()) };
        state.is_read_locked |= leader == PRIMARY && !is_refused;
    }

    /// The steps of the transaction's own node. `None` if the step cannot be taken.
    fn node_step(&self, state: &mut State, action: Action) -> Option<()> {
        match (action, state.wanted) {
            (Action::Hear(leader), None) => {
                match state.shares[leader] {
                    Share::Logged(at) => state.answers[leader] = Some(at),
                    Share::Refused => (state.wanted, state.told) = (Some(Outcome::Aborted), Some(Outcome::Aborted)),
                    _ => return None,
                }
                if let [Some(first), Some(second)] = state.answers {
                    state.wanted = Some(Outcome::Committed(first.max(second)));
                    state.told = state.wanted;
                }
            }
            (Action::GiveUpWaiting, None) => state.wanted = Some(Outcome::Aborted),
            (Action::Decide, Some(wanted)) => {
                let outcome = state.decide(wanted);
                state.told.get_or_insert(outcome);
            }
            (Action::Unlock, Some(_)) if state.told.is_some() || self.has(Flaw::UnlocksWhenInDoubt) => {
                state.is_read_locked = false;
            }
            (Action::Crash, _) => state.is_node_dead = true,
            _ => return None,
        }
        Some(())
    }

    /// Recovery may run at any time, since a live node can be taken for dead.
    fn recovery_step(&self, state: &mut State, action: Action) -> Option<()> {
        let is_staged = matches!(state.shares[PRIMARY], Share::Logged(_));
        match action {
            Action::Abandon if is_staged && !self.has(Flaw::RecoveryAlwaysAborts) => state.has_seen_staging = true,
            Action::Abandon => _ = state.decide(Outcome::Aborted),
            Action::Find(leader)
                if state.has_seen_staging && (state.view > 0 || self.has(Flaw::RecoveryDoesNotWait)) =>
            {
                state.found[leader] = Some(state.shares[leader]);
            }
            Action::RecoveryDecides => {
                let wanted = match (state.found[0]?, state.found[1]?) {
                    (Share::Logged(first), Share::Logged(second)) => Outcome::Committed(first.max(second)),
                    _ => Outcome::Aborted,
                };
                state.decide(wanted);
            }
            _ => return None,
        }
        Some(())
    }
}

impl Model for Protocol {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, _: &State, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend([GiveUpWaiting, Decide, Unlock, Crash, ChangeView, RivalWrites, Abandon, RecoveryDecides]);
        actions.extend((0..2).flat_map(|leader| [Land(leader), Hear(leader), Find(leader), Resolve(leader)]));
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        let may_write = !state.is_read_locked || self.has(Flaw::RivalIgnoresReadLock);
        match action {
            Action::Land(leader) if state.shares[leader] == Share::InFlight => self.land(&mut state, leader),
            Action::ChangeView if state.view < VIEW_CHANGES_MAX => {
                state.view += 1;
                state.is_read_locked = false;
            }
            Action::RivalWrites if state.rival_wrote_at.is_none() && may_write => {
                state.rival_wrote_at = Some(state.tick())
            }
            // Only an intent whose answer has been heard, so that the model need not keep answers in flight.
            Action::Resolve(leader) if state.decision.is_some() && state.answers[leader].is_some() => {
                state.shares[leader] = Share::Resolved;
            }
            Action::Abandon | Action::Find(_) | Action::RecoveryDecides => self.recovery_step(&mut state, action)?,
            _ if !state.is_node_dead => self.node_step(&mut state, action)?,
            _ => return None,
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(KEPT, |_, state: &State| {
                !matches!(state.told, Some(Outcome::Committed(_)))
                    || state.decision.is_none_or(|it| Some(it) == state.told)
            }),
            Property::always(FAILED, |_, state: &State| {
                state.told != Some(Outcome::Aborted) || !matches!(state.decision, Some(Outcome::Committed(_)))
            }),
            Property::always(SERIAL, |_, state: &State| match (state.decision, state.rival_wrote_at) {
                (Some(Outcome::Committed(at)), Some(rival)) => at < rival,
                _ => true,
            }),
            Property::sometimes(RECOVERED, |_, state: &State| {
                state.is_node_dead && state.wanted.is_none() && matches!(state.decision, Some(Outcome::Committed(_)))
            }),
        ]
    }
}

#[test]
fn a_parallel_commit_is_atomic_and_serializable() {
    Protocol(None).checker().spawn_bfs().join().assert_properties();
}

#[test]
fn each_step_of_a_parallel_commit_is_needed() {
    for (flaw, broken) in [
        (Flaw::SharesLandInAnyView, SERIAL),
        (Flaw::RivalIgnoresReadLock, SERIAL),
        (Flaw::UnlocksWhenInDoubt, SERIAL),
        (Flaw::RecoveryDoesNotWait, KEPT),
        (Flaw::RecoveryAlwaysAborts, KEPT),
        (Flaw::PrimaryIgnoresDecision, KEPT),
    ] {
        Protocol(Some(flaw)).checker().spawn_bfs().join().assert_any_discovery(broken);
    }
}
