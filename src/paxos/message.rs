//! What the nodes of a replica group say to each other about the log.

use crate::{Ballot, Frontier, View};
use henge_base::{NodeId, Timestamp};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record<V> {
    pub proposer: NodeId,
    pub number: u64,
    /// The view in which it was proposed. A dropped record's number is used again in a later one.
    pub view: Ballot,
    pub timestamp: Timestamp,
    /// What the proposer had applied.
    pub after: Frontier,
    pub value_bytes: usize,
    pub value: V,
}

impl<V> Record<V> {
    /// Its share of the limits on memory.
    pub fn weight(&self) -> usize {
        self.value_bytes + 128
    }

    /// For two copies of one proposer's record of one number. No two proposals share a timestamp.
    pub(super) fn assert_same_as(&self, other: &Self) {
        let (this, that) = ((self.view, self.timestamp), (other.view, other.timestamp));
        assert!(
            this == that,
            "a position has one value: record {} of node {} is {this:?} and {that:?}",
            self.number,
            self.proposer
        );
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Message<V> {
    /// Implies that `view` has started. With no records it is just that, and a notice of visibility.
    Accept {
        view: Ballot,
        records: Vec<Record<V>>,
        visible: Frontier,
    },
    /// Counts of the recipient's records. Receipt alone invalidates the sender's coordinator.
    Accepted {
        view: Ballot,
        received: u64,
        durable: u64,
    },
    Prepare(Ballot),
    Promise(Box<Promise<V>>),
    Install(Box<Install<V>>),
    Installed(Ballot),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Promise<V> {
    pub ballot: Ballot,
    pub installed: Arc<View>,
    pub applied: Frontier,
    /// The latest view of any applied record. It is above the installed one while the promiser catches up.
    pub applied_view: Ballot,
    pub tail: Vec<Record<V>>,
    pub clock: Timestamp,
    pub obligations: Obligations,
}

/// What a promiser has granted to coordinators, which a new view must respect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Obligations {
    /// How long each lease may still run.
    pub leases: Vec<(NodeId, Duration)>,
    /// The same for leases that the promiser may have granted to anyone before it restarted.
    pub forgotten_leases: Duration,
    pub ceilings: Vec<(NodeId, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Install<V> {
    pub view: Arc<View>,
    /// The view whose records it keeps.
    pub base: Ballot,
    /// The kept records that are already visible. A node that lacks some must catch up first.
    pub committed: Frontier,
    /// The other kept records.
    pub tail: Vec<Record<V>>,
}
