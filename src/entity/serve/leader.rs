//! Who leads a group's next position, and whom its entries nominate.
//!
//! Each entry names the leader of the group's next position. If that node is not on the roster, or there is no entry
//! yet, the home leads. So within a view every position has exactly one node that may propose it, which is why a leader
//! needs no Prepare round:
//!
//! - A node leads only what the last entry that it knows of gives it. Once it has queued an entry that nominates
//!   another, it no longer leads, and the other leads only when it has applied that entry.
//! - A node that has not applied the latest entries finds an earlier leader. That is never itself, since it would have
//!   had to propose the next of them.
//! - A view that changes the roster starts only when the old view's records are settled, and a node proposes in it only
//!   when it has applied those that were kept.
//!
//! Whom to nominate is a matter of speed alone. A write costs one round trip from the leader's site and two from any
//! other, so a group follows the site that keeps writing it.

use super::waiting::require_in_memory;
use super::{Answer, Halt, Operation, Refusal, ShardServer};
use henge_base::{NodeId, Rule, Timestamp};
use henge_replica::{Fate, Interest, Proposal, State};
use henge_storage::GroupKey;
use henge_storage::payload::{Action, Author, Decision, Entries, Entry, GroupState, Outcome, Payload};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A site takes over a group by making this many of its writes in a row.
const WRITES_TO_TAKE_OVER: u8 = 3;
/// Of writes that overlap others, one in so many counts. Those of several sites arrive in bursts, and each change of
/// leader would make all the writers wait.
const BUSY_WRITES_PER_COUNT: u64 = 32;

/// Where a transaction runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub node: NodeId,
    pub site: Arc<str>,
}

#[derive(Serialize, Deserialize)]
pub struct Leaders(pub Vec<GroupKey>);

impl Operation for Leaders {
    type Output = Vec<NodeId>;

    async fn serve(&self, server: &ShardServer) -> Answer<Vec<NodeId>> {
        let leaders = |state: &mut State| {
            self.0.iter().try_for_each(|group| server.require_shard(state, group.shard()))?;
            server.require_lease(state)?;
            require_in_memory(state, &self.0)?;
            self.0.iter().map(|group| state.leader_of(group)?.ok_or(Refusal::NotReady.into())).collect()
        };
        server.when_possible(leaders).await
    }
}

impl ShardServer {
    /// What this finds holds for as long as the caller keeps the replica's lock.
    pub(super) fn require_leader<'a>(
        &self,
        state: &mut State,
        groups: impl IntoIterator<Item = &'a GroupKey, IntoIter: Clone>,
    ) -> Result<(), Halt> {
        let groups = groups.into_iter();
        self.require_lease(state)?;
        groups.clone().try_for_each(|group| self.require_shard(state, group.shard()))?;
        self.require_table_intents_applied(state)?;
        require_in_memory(state, groups.clone())?;

        for group in groups {
            if state.leader_of(group)? != Some(self.replica.identity.id) {
                // An entry in flight may be the one that nominates this node.
                return Err(match state.is_up_to_date(group) {
                    true => Refusal::NotLeader.into(),
                    false => Halt::WaitFor(Interest::Group(group.clone()), Refusal::NotLeader),
                });
            }
        }
        Ok(())
    }

    /// Removes the states of those groups that have had no entry after `idle_since`. Like a nomination of the home, it
    /// is an entry in each group's own log, so there is one leader throughout.
    pub(crate) async fn forget_groups(&self, groups: &[GroupKey], idle_since: Timestamp) -> Answer<()> {
        let forget = |state: &mut State| {
            self.require_leader(state, groups)?;
            self.require_room(state)?;
            let mut record = RecordBuilder::new(self, state, Author::default(), None);
            for group in groups {
                let is_in_use = state.intents().any_in(group) || self.has_read_locks_in(state, group);
                if state.latest_group(group)?.timestamp <= idle_since && !is_in_use {
                    record.add(state, group, Action::Forget, None)?;
                }
            }
            Ok(record.propose(state))
        };
        visible(self.when_possible(forget).await?).await
    }

    /// Only this node knows of them, so the group must stay with it.
    pub(super) fn has_read_locks_in(&self, state: &State, group: &GroupKey) -> bool {
        self.read_locks.lock().in_view(state.view().ballot).any_in(group)
            && self.replica.obeys(Rule::ReadLocksKeepTheLeader)
    }

    pub(super) fn require_room(&self, state: &State) -> Result<(), Halt> {
        if state.has_room() { Ok(()) } else { Err(Halt::Wait(Refusal::Busy)) }
    }
}

/// Builds one record from entries in the logs of groups that this node leads.
pub(super) struct RecordBuilder<'a> {
    server: &'a ShardServer,
    author: Author,
    /// The roster member at the writer's site, if there is one.
    writer: Option<NodeId>,
    pub timestamp: Timestamp,
    entries: Vec<Entry>,
}

impl<'a> RecordBuilder<'a> {
    pub fn new(server: &'a ShardServer, state: &mut State, author: Author, origin: Option<&Origin>) -> Self {
        let view = state.view();
        let writer = origin.and_then(|origin| {
            let at_site =
                view.configuration.members.iter().filter(|member| *member.site == *origin.site).map(|member| member.id);
            std::iter::once(origin.node).chain(at_site).find(|node| view.roster.contains(node))
        });

        // The attempt's id is above everything that the transaction read, and its writes must come later still.
        state.observe(Timestamp(author.attempt.0));
        let timestamp = server.replica.issue_timestamp(state);
        Self { server, author, writer, timestamp, entries: Vec::new() }
    }

    /// Entries of one group must be added one after another.
    pub fn add(
        &mut self,
        state: &mut State,
        group: &GroupKey,
        action: Action,
        decision: Option<Decision>,
    ) -> Result<(), Halt> {
        let mut next = match self.entries.last().filter(|last| last.group == *group) {
            Some(last) => last.state,
            None => GroupState { nominee: self.server.replica.identity.id, ..state.latest_group(group)? },
        };
        assert!(next.timestamp <= self.timestamp, "a leader's clock is above every entry of the groups that it leads");
        next.position += 1;
        next.timestamp = self.timestamp;
        if matches!(action, Action::Forget) {
            next = GroupState { timestamp: self.timestamp, nominee: group.first_leader(), ..GroupState::default() };
        }

        if let Action::Commit(_) | Action::Load { .. } | Action::Resolve { outcome: Outcome::Committed(_), .. } = action
        {
            self.nominate(state, group, &mut next);
            next.changed_position = next.position;
            // A large commit says nothing of where the traffic is, and would crowd out the groups that do.
            if !matches!(action, Action::Load { .. }) {
                self.server.hot_groups.lock().note_write(group);
            }
            self.server.traffic.writes.note(group);
        }
        self.entries.push(Entry { group: group.clone(), state: next, action, decision });
        Ok(())
    }

    /// A new group goes to its first writer's site at once, and any other to a site that keeps writing it.
    fn nominate(&self, state: &State, group: &GroupKey, next: &mut GroupState) {
        let Some(writer) = self.writer.filter(|writer| *writer != next.nominee) else {
            end_streak(next);
            return;
        };
        let counts =
            state.queued_commits(group).next().is_none() || next.position.is_multiple_of(BUSY_WRITES_PER_COUNT);
        next.streak = if next.contender == writer { next.streak } else { 0 }.saturating_add(counts.into());
        next.contender = writer;

        let has_earned_it = next.streak >= WRITES_TO_TAKE_OVER || next.changed_position == 0;
        // Locks live in the leader's memory, and would be lost.
        let has_row_locks = || self.server.locks.lock().others_hold_any(&group.range(), self.author.txn);
        if has_earned_it && !has_row_locks() && !self.server.has_read_locks_in(state, group) {
            next.nominee = writer;
            end_streak(next);
        }
    }

    /// With no entries, it waits for whatever the caller's checks may have seen in the queue.
    pub fn propose(self, state: &mut State) -> Proposal {
        if self.entries.is_empty() {
            return self.server.replica.after_queue(state);
        }
        self.server.replica.propose(
            state,
            self.timestamp,
            Payload::Entries(Entries { author: self.author, entries: self.entries }),
        )
    }
}

fn end_streak(group: &mut GroupState) {
    group.contender = 0;
    group.streak = 0;
}

/// A dropped record had no effect, so its sender may try again wherever the groups are now led.
pub(super) async fn visible(proposal: Proposal) -> Answer<()> {
    match proposal.fate().await {
        Fate::Visible => Ok(()),
        Fate::Dropped => Err(Refusal::NotLeader),
        Fate::Unknown => Err(Refusal::Unknown),
    }
}
