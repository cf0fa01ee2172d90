//! Issuing timestamps without the replica's lock.
//!
//! Paxos keeps the clock that announcements and promises report. Two atomics stand beside it.
//!
//! - `heard` is how the two sides tell each other of timestamps. Whoever takes the lock first raises Paxos's clock to
//!   it, and it is raised to Paxos's clock before a message leaves and before the lock is released.
//! - `issued` is the last timestamp given out. Each is taken from it by one atomic update, with the lock or without, so
//!   they are unique and they rise.
//!
//! A record's timestamp is issued and proposed in one hold of the lock, above Paxos's clock, so it is above everything
//! that has been announced. A timestamp that is issued without the lock dates no record, so no announcement binds it.

use crate::{Replica, State};
use henge_base::{NodeId, Timestamp, TxnId};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(crate) struct Clock {
    heard: AtomicU64,
    issued: AtomicU64,
}

impl Clock {
    pub fn heard(&self) -> Timestamp {
        Timestamp(self.heard.load(SeqCst))
    }

    pub fn observe(&self, timestamp: Timestamp) {
        // Most are old, and a load leaves the cache line shared.
        if timestamp > self.heard() {
            self.heard.fetch_max(timestamp.0, SeqCst);
        }
    }

    fn issue(&self, above: Timestamp, time_micros: u64, node: NodeId) -> Timestamp {
        let above = above.max(self.heard());
        let next = |last: u64| Timestamp(last).max(above).next(time_micros, node);
        let (Ok(last) | Err(last)) = self.issued.fetch_update(SeqCst, SeqCst, |last| Some(next(last).0));
        next(last)
    }
}

impl Replica {
    /// A timestamp for a record, which the caller proposes before it releases the lock.
    pub fn issue_timestamp(&self, state: &mut State) -> Timestamp {
        let timestamp = self.clock.issue(state.paxos.clock(), self.confirmed_micros(state), self.identity.id);
        state.paxos.observe(timestamp);
        timestamp
    }

    /// Unique in the cluster, and above every timestamp that this node has issued or heard of.
    pub fn next_timestamp(&self) -> Timestamp {
        let timestamp = Timestamp(self.next_txn_id().0);
        self.clock.observe(timestamp);
        timestamp
    }

    /// As unique as a timestamp, and below all that this node issues later. It leaves the clock where it is, so a
    /// transaction that only reads changes nothing that is announced or published.
    pub fn next_txn_id(&self) -> TxnId {
        TxnId(self.clock.issue(Timestamp::ZERO, self.last_confirmed_micros(), self.identity.id).0)
    }

    /// Takes note of a timestamp that another node has issued. One that a client names must never come here.
    pub fn observe(&self, timestamp: Timestamp) {
        self.clock.observe(timestamp);
        self.cluster_env.note_newest(timestamp);
    }
}
