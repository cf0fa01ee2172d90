//! The replica's lock, which stops the replica if a panic unwinds through it.
//!
//! A failed assertion ends only the task that met it, such as one peer's connection. The state that the task was
//! changing may be half changed, though, and a replica that went on from there could vote for or serve anything.

use crate::{Replica, State};
use henge_base::err;
use parking_lot::MutexGuard;
use std::ops::{Deref, DerefMut};

pub(crate) struct StateGuard<'a> {
    replica: &'a Replica,
    state: MutexGuard<'a, State>,
    /// A destructor may take the lock while some other panic unwinds, and that says nothing of the state.
    was_panicking: bool,
}

impl Replica {
    pub(crate) fn lock(&self) -> StateGuard<'_> {
        StateGuard { replica: self, state: self.state.lock(), was_panicking: std::thread::panicking() }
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
    }
}
