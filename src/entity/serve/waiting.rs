//! Running a check under the replica's lock: again after each change that it waits for, and with the lock released
//! whenever it needs the disk.

use super::prefetch::Prefetch;
use super::{Answer, PATIENCE, Refusal, ShardServer};
use henge_replica::{Counter, Interest, LoadedGroups, State};
use henge_storage::GroupKey;
use std::ops::ControlFlow::{Break, Continue};

/// A check whose groups have changed under it this many times reads them under the lock, or steady writers of those
/// groups could starve it. It has just read the same keys, so it finds them in memory.
const READS_OUTSIDE_LOCK_MAX: u32 = 4;

/// Stops a check early, for good or until something changes.
pub(super) enum Halt {
    Refuse(Refusal),
    /// With what to answer if patience runs out.
    Wait(Refusal),
    WaitFor(Interest, Refusal),
    /// The states of these groups must first be read from the disk.
    Load(Vec<GroupKey>),
}

impl<T: Into<Refusal>> From<T> for Halt {
    fn from(refusal: T) -> Self {
        Self::Refuse(refusal.into())
    }
}

impl Halt {
    /// Waits for the next entry of a group, such as the one that resolves its prepared writes.
    pub fn behind(group: &GroupKey) -> Self {
        Self::WaitFor(Interest::Group(group.clone()), Refusal::Busy)
    }
}

/// Call it before asking for groups' states or leaders, and before the check has had any effect.
pub(super) fn require_in_memory<'a>(state: &State, groups: impl IntoIterator<Item = &'a GroupKey>) -> Result<(), Halt> {
    let missing: Vec<_> = groups.into_iter().filter(|group| state.must_load(group)).cloned().collect();
    if missing.is_empty() { Ok(()) } else { Err(Halt::Load(missing)) }
}

impl ShardServer {
    /// Runs `check` under the replica's lock, again after each change for as long as it wants to wait.
    pub(super) async fn when_possible<T: Send>(
        &self,
        mut check: impl FnMut(&mut State) -> Result<T, Halt> + Send,
    ) -> Answer<T> {
        self.when_possible_with(Prefetch::default(), |state, _| check(state)).await
    }

    /// Likewise, and gives `check` what `stored` names, as the store holds it at that moment.
    pub(super) async fn when_possible_with<'a, T: Send>(
        &self,
        stored: Prefetch<'a>,
        mut check: impl FnMut(&mut State, &Prefetch<'a>) -> Result<T, Halt> + Send,
    ) -> Answer<T> {
        let mut output = None;
        self.until_passed(stored, &mut |state, stored| check(state, stored).map(|found| output = Some(found))).await?;
        Ok(output.expect("a check that has passed has given its output"))
    }

    /// It is not generic, so that it is compiled once and not for each of some fifty checks.
    async fn until_passed<'a>(
        &self,
        mut stored: Prefetch<'a>,
        check: &mut (dyn FnMut(&mut State, &Prefetch<'a>) -> Result<(), Halt> + Send),
    ) -> Answer<()> {
        let (replica, began) = (&*self.replica, tokio::time::Instant::now());
        let (mut reason, mut missing, mut rounds) = (Refusal::NotReady, Vec::new(), 0);
        let answer = loop {
            rounds += 1;
            let is_last_round = rounds >= READS_OUTSIDE_LOCK_MAX;
            if let Err(Halt::Refuse(refusal)) = stored.refresh(replica, false) {
                break Err(refusal);
            }
            let mut loaded = match replica.load_groups(std::mem::take(&mut missing)) {
                Ok(loaded) => loaded,
                Err(error) => break Err(error.into()),
            };

            // It breaks with no answer in order to go back to the disk.
            let mut has_waited = false;
            let attempt = |state: &mut State| {
                replica.install_groups(state, std::mem::take::<LoadedGroups>(&mut loaded));
                let reads_disk = is_last_round && !has_waited;
                let result = match stored.is_current(replica) {
                    true => Ok(()),
                    false if reads_disk => {
                        replica.transport.counters.add(Counter::ReadsUnderLock, 1);
                        stored.refresh(replica, true)
                    }
                    false => return Break(None),
                };
                let check = |state: &mut State| result.and_then(|()| check(state, &stored));
                let (interest, refusal) = match state.allowing_disk(reads_disk, check) {
                    Ok(()) => return Break(Some(Ok(()))),
                    Err(Halt::Refuse(refusal)) => return Break(Some(Err(refusal))),
                    Err(Halt::Load(groups)) => {
                        missing = groups;
                        return Break(None);
                    }
                    Err(Halt::Wait(refusal)) => (Interest::Anything, refusal),
                    Err(Halt::WaitFor(interest, refusal)) => (interest, refusal),
                };
                (reason, has_waited) = (refusal, true);
                Continue(interest)
            };
            let patience = if rounds == 1 { PATIENCE } else { PATIENCE.saturating_sub(began.elapsed()) };
            match replica.wait_for(patience, attempt).await {
                Some(Some(answer)) => break answer,
                // A change that it waited for is no sign of starvation.
                Some(None) if has_waited => rounds = 1,
                Some(None) => {}
                None => break Err(reason),
            }
        };
        if let Err(Refusal::Failed(error)) = &answer {
            self.note_if_damaged(error);
        }
        answer
    }
}
