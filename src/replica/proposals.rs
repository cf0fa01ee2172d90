//! A leader's proposals that are not yet applied. Its commit checks see them on top of the store, which
//! is what lets writers of one row follow each other without waiting for replication.

use crate::bundles::Slot;
use crate::{Intents, Replica, State};
use henge_base::{NodeId, Result, Timestamp, TxnId};
use henge_storage::key::group_of;
use henge_storage::payload::{Action, Entry, GroupState, Outcome, Payload, Write};
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key, KeyRange};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// Covers a few view changes.
const UNKNOWN_AFTER: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Visible,
    /// A view has started without it, so it will never be visible.
    Dropped,
    Unknown,
}

pub struct Proposal(oneshot::Receiver<Fate>);

impl Proposal {
    pub async fn fate(self) -> Fate {
        self.0.await.unwrap_or(Fate::Unknown)
    }
}

#[derive(Default)]
pub struct Queue {
    /// Each group's entries, oldest first, as a payload and a place in it.
    groups: FxHashMap<GroupKey, VecDeque<(Arc<Payload>, usize)>>,
    outcomes: FxHashMap<TxnId, Outcome>,
    pub intents: Intents,
    /// By record number, with the time of proposal.
    waiters: VecDeque<(u64, Duration, oneshot::Sender<Fate>)>,
}

impl Queue {
    fn push(&mut self, payload: &Arc<Payload>) {
        let Payload::Entries(entries) = &**payload else { return };
        for (place, entry) in entries.entries.iter().enumerate() {
            self.groups.entry(entry.group.clone()).or_default().push_back((payload.clone(), place));
            self.outcomes.extend(entry.decision.map(|decision| (entries.author.attempt, decision.outcome)));
            // Until a resolution is applied, its intent goes on guarding its keys.
            if let Action::Prepare(intent) = &entry.action {
                self.intents.insert(intent, Slot::default());
            }
        }
    }

    pub(super) fn remove_applied(&mut self, payload: &Payload) {
        let Payload::Entries(entries) = payload else { return };
        for entry in &entries.entries {
            if let Some(queued) = self.groups.get_mut(&entry.group) {
                queued.pop_front_if(|(payload, place)| payload.entries()[*place].state == entry.state);
                if queued.is_empty() {
                    self.groups.remove(&entry.group);
                }
            }
            if entry.decision.is_some() {
                self.outcomes.remove(&entries.author.attempt);
            }
            if let Action::Prepare(intent) = &entry.action {
                self.intents.remove(intent.author.attempt, &intent.group, intent.part);
            }
        }
    }

    pub(super) fn answer_visible(&mut self, applied: u64) {
        while let Some((_, _, waiter)) = self.waiters.pop_front_if(|(number, ..)| *number <= applied) {
            waiter.send(Fate::Visible).ok();
        }
    }

    /// Ends every proposal beyond the first `kept`, which must be applied already.
    pub(super) fn drop_beyond(&mut self, kept: u64) {
        while let Some((_, _, waiter)) = self.waiters.pop_back_if(|(number, ..)| *number > kept) {
            waiter.send(Fate::Dropped).ok();
        }
        *self = Self { waiters: std::mem::take(&mut self.waiters), ..Self::default() };
    }

    pub(super) fn give_up_on_old(&mut self, now: Duration, stretch: u32, transfer_time: Duration) {
        let patience = UNKNOWN_AFTER * stretch + transfer_time;
        while self.waiters.pop_front_if(|(_, proposed_at, _)| now >= *proposed_at + patience).is_some() {}
    }

    fn newest_first(&self, group: &[u8]) -> impl Iterator<Item = &Entry> {
        self.groups.get(group).into_iter().flatten().rev().map(|(payload, place)| &payload.entries()[*place])
    }

    /// The queued commits of a group, newest first.
    fn commits(&self, group: &[u8]) -> impl Iterator<Item = (Timestamp, &[Write])> {
        self.newest_first(group).filter_map(|entry| match &entry.action {
            Action::Commit(writes) => Some((entry.state.timestamp, &writes[..])),
            Action::Load { committed_at, writes } => Some((*committed_at, &writes[..])),
            _ => None,
        })
    }

    pub fn version(&self, key: &Key) -> Option<Version> {
        self.commits(group_of(key.as_bytes())).find_map(|(written_at, writes)| {
            let index = writes.binary_search_by(|write| write.key.cmp(key)).ok()?;
            Some(Version { written_at, value: writes[index].new.clone() })
        })
    }

    pub fn writes_in(&self, group: &GroupKey, range: &KeyRange) -> bool {
        self.commits(group.as_bytes()).any(|(_, writes)| Write::in_range(writes, range).next().is_some())
    }
}

impl State {
    /// A group's state after this node's proposals.
    pub fn latest_group(&mut self, group: &GroupKey) -> Result<GroupState> {
        let queued = self.queue.newest_first(group.as_bytes()).next().map(|entry| entry.state);
        queued.map_or_else(|| self.store.group(group), Ok)
    }

    /// The writes of each commit to the group that this node has proposed, and not yet applied.
    pub fn queued_commits(&self, group: &GroupKey) -> impl Iterator<Item = &[Write]> {
        self.queue.commits(group.as_bytes()).map(|(_, writes)| writes)
    }

    /// The outcome that this node has proposed for an attempt, if that is not applied yet.
    pub fn queued_outcome(&self, attempt: TxnId) -> Option<Outcome> {
        self.queue.outcomes.get(&attempt).copied()
    }

    pub fn leader_of(&mut self, group: &GroupKey) -> Result<Option<NodeId>> {
        let nominee = self.latest_group(group)?.nominee;
        Ok(self.paxos.view().leader_for(nominee))
    }
}

impl Replica {
    /// The caller has found the node leased and has taken `timestamp`, without releasing the lock since.
    pub fn propose(&self, state: &mut State, timestamp: Timestamp, payload: Payload) -> Proposal {
        let (size, payload) = (payload.size(), Arc::new(payload));
        state.queue.push(&payload);
        state.paxos.propose(timestamp, payload, size);
        if state.wants_disk() {
            self.disk_wanted.notify_one();
        }
        self.after_queue(state)
    }

    /// Shares the fate of this node's latest proposal, and so waits for all that its checks may have seen.
    pub fn after_queue(&self, state: &mut State) -> Proposal {
        let (waiter, fate) = oneshot::channel();
        state.queue.waiters.push_back((state.paxos.proposed(), self.env.monotonic(), waiter));
        state.queue.answer_visible(state.paxos.applied().frontier.of(self.identity.id));
        Proposal(fate)
    }

    /// Proposes a payload that takes no group's position, once there is room, if `is_allowed` then.
    pub async fn propose_upkeep(&self, payload: Payload, is_allowed: impl Fn(&State) -> bool) -> Option<Proposal> {
        let mut payload = Some(payload);
        let propose = |state: &mut State| {
            if !state.is_leased(self.env.monotonic()) || !state.paxos.has_room() {
                return None;
            }
            let timestamp = self.issue_timestamp(state);
            Some(payload.take().filter(|_| is_allowed(state)).map(|payload| self.propose(state, timestamp, payload)))
        };
        self.wait_until(UNKNOWN_AFTER, propose).await.flatten()
    }
}
