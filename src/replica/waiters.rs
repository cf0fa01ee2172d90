//! Waiting for the replica's state to change.
//!
//! A waiter says what it waits for, and a change wakes only those whom it concerns. Each tick wakes them all, so that
//! they notice what they did not name, such as a lease that has run out.

use crate::{Epoch, Replica, State};
use henge_base::Timestamp;
use henge_storage::GroupKey;
use std::ops::ControlFlow;
use std::time::Duration;
use tokio::sync::oneshot;

pub enum Interest {
    /// Any change at all. It is for rare waits, such as those for a new view.
    Anything,
    /// An entry of this group is applied.
    Group(GroupKey),
    /// Safe time reaches this, or an entry of the group is applied.
    Time(Timestamp, Option<GroupKey>),
}

pub(crate) struct Waiter {
    interest: Interest,
    since: Epoch,
    wake: oneshot::Sender<()>,
}

impl Replica {
    /// Asks `check` now and after every change, until it answers or `patience` runs out.
    pub async fn wait_until<T>(&self, patience: Duration, mut check: impl FnMut(&mut State) -> Option<T>) -> Option<T> {
        let check =
            |state: &mut State| check(state).map_or(ControlFlow::Continue(Interest::Anything), ControlFlow::Break);
        self.wait_for(patience, check).await
    }

    /// Asks `check` now and whenever what it waits for has happened, until it answers or `patience` runs out.
    pub async fn wait_for<T>(
        &self,
        patience: Duration,
        mut check: impl FnMut(&mut State) -> ControlFlow<T, Interest>,
    ) -> Option<T> {
        let mut deadline = None;
        loop {
            // The check and the enrolment share one hold of the lock, so no change falls between them.
            let woken = {
                let state = &mut *self.lock();
                let interest = match check(state) {
                    ControlFlow::Break(answer) => return Some(answer),
                    ControlFlow::Continue(interest) => interest,
                };
                let (wake, woken) = oneshot::channel();
                // A replica that has failed no longer ticks, so nothing would remove the waiter.
                if state.has_failed {
                    Err(wake)
                } else {
                    state.waiters.push(Waiter { interest, since: self.epoch(), wake });
                    Ok(woken)
                }
            };
            let deadline = *deadline.get_or_insert_with(|| tokio::time::Instant::now() + patience);
            let Ok(woken) = woken else {
                tokio::time::sleep_until(deadline).await;
                return None;
            };
            tokio::time::timeout_at(deadline, woken).await.ok()?.ok();
            if tokio::time::Instant::now() > deadline {
                return None;
            }
        }
    }

    /// Call it after a change, once its epoch has begun.
    pub(super) fn wake_concerned(&self, state: &mut State) {
        let safe_time = state.safe_time();
        let is_concerned = |waiter: &mut Waiter| {
            let has_changed = |group: &GroupKey| self.may_have_changed(group.as_bytes(), waiter.since);
            match &waiter.interest {
                Interest::Anything => true,
                Interest::Group(group) => has_changed(group),
                Interest::Time(time, group) => *time <= safe_time || group.as_ref().is_some_and(has_changed),
            }
        };
        for waiter in state.waiters.extract_if(.., is_concerned) {
            waiter.wake.send(()).ok();
        }
    }
}

impl State {
    pub(super) fn wake_all(&mut self) {
        for waiter in self.waiters.drain(..) {
            waiter.wake.send(()).ok();
        }
    }
}
