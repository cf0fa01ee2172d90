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
//!
//! `issued` is lost in a restart. The clock may be ahead of the time of day, and stand where it stood before, so the same
//! timestamps can be issued again. One that is to name something on other nodes' disks is therefore *reserved* first: a
//! time at or above it is stored here, and a restart resumes above that. A leased node's own ceiling is such a time
//! already, so it seldom waits.

use crate::{Replica, State, log};
use henge_base::{NodeId, Rule, Timestamp, TxnId};
use henge_storage::Batch;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// One sync serves a node with no lease for this long. A restart can push its clock this far ahead.
const RESERVED_AHEAD: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Clock {
    heard: AtomicU64,
    issued: AtomicU64,
    /// A restart would resume above this.
    stored: AtomicU64,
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

    pub fn note_stored(&self, timestamp: Timestamp) {
        self.stored.fetch_max(timestamp.0, SeqCst);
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

    /// Whether no restart can issue `timestamp` again.
    pub fn is_reserved(&self, timestamp: Timestamp) -> bool {
        timestamp.0 <= self.clock.stored.load(SeqCst) || !self.obeys(Rule::AttemptIdsOutliveRestarts)
    }

    /// Reserves all that `next_timestamp` has returned. False if the replica has failed instead.
    pub async fn reserve_timestamps(&self) -> bool {
        let through = {
            // The clock never falls, and writes keep the order of the lock, so the stored time never falls either.
            let (state, mut batch) = (&mut *self.lock(), Batch::default());
            let through = state.paxos.clock().plus(RESERVED_AHEAD);
            log::put_meta(&mut batch, log::RESERVED, &through);
            self.process_ready_with(state, batch, |_| {});
            through
        };
        let is_stored = self.await_sync().await;
        if is_stored {
            self.clock.note_stored(through);
        }
        is_stored
    }

    /// Takes note of a timestamp that another node has issued. One that a client names must never come here.
    pub fn observe(&self, timestamp: Timestamp) {
        self.clock.observe(timestamp);
        self.cluster_env.note_newest(timestamp);
    }
}
