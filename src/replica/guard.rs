//! The replica's lock, which stops the replica if a panic unwinds through it.
//!
//! A failed assertion ends only the task that met it, such as one peer's connection. The state that the task was
//! changing may be half changed, though, and a replica that went on from there could vote for or serve anything.

use crate::{Counter, Replica, State};
use henge_base::err;
use parking_lot::MutexGuard;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// What has not been added to the counters yet.
#[derive(Default)]
pub(crate) struct Usage {
    holds: usize,
    held_for: Duration,
}

pub(crate) struct StateGuard<'a> {
    replica: &'a Replica,
    state: MutexGuard<'a, State>,
    /// A destructor may take the lock while some other panic unwinds, and that says nothing of the state.
    was_panicking: bool,
    taken_at: Duration,
}

impl Replica {
    pub(crate) fn lock(&self) -> StateGuard<'_> {
        let mut state = self.state.lock();
        state.paxos.observe(self.clock.heard());
        StateGuard { replica: self, state, was_panicking: std::thread::panicking(), taken_at: self.env.monotonic() }
    }

    pub(crate) fn count_lock_usage(&self, state: &mut State) {
        let Usage { holds, held_for } = &mut state.lock_usage;
        let micros = held_for.as_micros() as u64;
        *held_for -= Duration::from_micros(micros);
        self.transport.counters.add(Counter::LockHeldMicroseconds, micros as usize);
        self.transport.counters.add(Counter::LockHolds, std::mem::take(holds));
    }
}

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for StateGuard<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.was_panicking {
            let error = err!(INTERNAL_ERROR, "one of the replica's own checks failed; the log above says which");
            self.replica.fail(&mut self.state, error);
        }
        self.replica.clock.observe(self.state.paxos.clock());
        let usage = &mut self.state.lock_usage;
        usage.holds += 1;
        usage.held_for += self.replica.env.monotonic().saturating_sub(self.taken_at);
    }
}
