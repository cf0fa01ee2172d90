//! The model's states and the steps between them.
//!
//! A node meets the same input in the same state many times over, so its states and messages are
//! numbered and each step is worked out once.

use super::node::{Content, Deed, Node};
use crate::run::message_of;
use henge_base::NodeId;
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Receive(usize),
    Perform(Deed),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub nodes: [usize; 3],
    /// Every letter ever sent, in order of number, with its recipient.
    pub network: Vec<(usize, NodeId)>,
    /// Whether any node has ever applied the record.
    pub is_visible: bool,
    /// A bit for each of the scenario's events that has happened.
    pub spent: u8,
    /// How many of the scenario's moments have passed.
    pub moment: usize,
}

pub struct Numbered<T>(pub Vec<T>, FxHashMap<T, usize>);

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self(Vec::new(), FxHashMap::default())
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    pub fn number(&mut self, item: T) -> usize {
        *self.1.entry(item.clone()).or_insert_with(|| {
            self.0.push(item);
            self.0.len() - 1
        })
    }
}

/// The node's next state, and the letters that it sends.
type Effect = (usize, Vec<(usize, NodeId)>);

#[derive(Default)]
pub struct Steps {
    pub nodes: Numbered<Node>,
    /// From, to, and what.
    letters: Numbered<(NodeId, NodeId, Content)>,
    known: FxHashMap<(usize, Input, Duration), Effect>,
}

impl Steps {
    fn work_out(&mut self, id: NodeId, before: usize, input: Input, now: Duration) -> Effect {
        let mut node = self.nodes.0[before].clone();
        let step = catch_unwind(AssertUnwindSafe(|| match input {
            Input::Receive(letter) => node.receive(now, self.letters.0[letter].0, self.letters.0[letter].2.clone()),
            Input::Perform(deed) => node.perform(now, deed),
        }));

        // A node stops at an assertion, before the step has had any effect.
        if let Err(panic) = step {
            node = self.nodes.0[before].clone();
            node.failed_assertion = Some(message_of(&*panic).to_owned());
        }
        let sent = node.outbox.drain(..).map(|(to, content)| (self.letters.number((id, to, content)), to)).collect();
        (self.nodes.number(node), sent)
    }

    /// `now` is on the node's own clock. `None` if nothing changes.
    pub fn take(&mut self, state: &State, id: NodeId, input: Input, now: Duration) -> Option<State> {
        let before = state.nodes[usize::from(id) - 1];
        if self.nodes.0[before].failed_assertion.is_some() {
            return None;
        }
        if !self.known.contains_key(&(before, input, now)) {
            let effect = self.work_out(id, before, input, now);
            self.known.insert((before, input, now), effect);
        }
        let (after, sent) = &self.known[&(before, input, now)];
        if *after == before && sent.iter().all(|letter| state.network.binary_search(letter).is_ok()) {
            return None;
        }
        let mut state = state.clone();
        state.nodes[usize::from(id) - 1] = *after;
        state.is_visible |= self.nodes.0[*after].has_applied_a_record();
        for letter in sent {
            if let Err(place) = state.network.binary_search(letter) {
                state.network.insert(place, *letter);
            }
        }
        Some(state)
    }

    /// Has a node do something at time zero, and delivers and syncs all that follows.
    pub fn complete(&mut self, state: &State, id: NodeId, deed: Deed) -> State {
        let mut state = self.take(state, id, Input::Perform(deed), Duration::ZERO).unwrap();
        for _ in 0..6 {
            let letters =
                std::mem::take(&mut state.network).into_iter().map(|(letter, to)| (to, Input::Receive(letter)));
            for (id, input) in letters.chain(super::NODES.map(|id| (id, Input::Perform(Deed::Sync)))) {
                state = self.take(&state, id, input, Duration::ZERO).unwrap_or(state);
            }
        }
        assert!(state.network.is_empty());
        state
    }
}
