//! When this replica may answer a read, and at what timestamp.
//!
//! A *current* read must see every write that anyone has seen. No write is visible until the whole roster has received
//! it, and the roster cannot change while a member's lease runs. A leased replica has therefore heard of every visible
//! write, though it may not have applied it, or know that it is visible.
//!
//! - For one group, the replica notes the last record that it has heard of for that group, and waits until that is
//!   applied ([`Replica::when_current`]). The lease is needed only at the moment of noting, since whatever becomes
//!   visible later was not visible when the read began.
//! - For many groups, it gives the newest timestamp that it has heard of ([`Horizon`]), and the read waits until safe
//!   time has reached that ([`Replica::has_reached`]).
//!
//! A read at a given timestamp needs no lease. Any replica may answer it whose safe time has reached that timestamp,
//! and whose mark of discarded history has not passed it.

use crate::wire::GroupMessage;
use crate::{Interest, Removals, Replica, State};
use henge_base::env::Lane;
use henge_base::{Rule, ShardId, Timestamp};
use henge_storage::GroupKey;
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// What a leased replica knows of its replica group at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Horizon {
    /// No write that anyone has seen is later than this.
    pub newest: Timestamp,
    pub catalog_version: Timestamp,
}

impl State {
    /// Whether this node has heard of every visible write, and may propose.
    pub fn is_leased(&self, now: Duration) -> bool {
        self.paxos.is_active() && self.holder.is_valid(self.paxos.view().ballot, now) && !self.has_failed
    }

    /// A replica that catches up may apply the emptying of a shard before it learns of the view that gave it away.
    pub(super) fn has_trustworthy_rows(&self) -> bool {
        !self.progress.is_copying
            && !self.has_failed
            && self.quarantine().is_none()
            && self.progress.wiped_in <= self.paxos.view().ballot
    }

    /// Whether the shard's rows are here, and complete through safe time.
    pub fn serves(&self, shard: ShardId) -> bool {
        self.paxos.view().configuration.serves(shard) && self.has_trustworthy_rows()
    }

    pub(super) fn holds_in_started_view(&self, shards: &[(ShardId, u64)]) -> bool {
        let holdings = &self.paxos.view().configuration.shards;
        let holds = |(shard, epoch): &(ShardId, u64)| {
            holdings.get(shard).is_some_and(|holding| holding.epoch == *epoch && !holding.is_handed_over)
        };
        self.paxos.has_started() && self.has_trustworthy_rows() && shards.iter().all(holds)
    }

    pub fn safe_time(&self) -> Timestamp {
        self.safe_time.get()
    }

    /// The latest time that can be read here without waiting for anything. A prepared write commits no earlier than
    /// it was prepared.
    pub fn snapshot_time(&self) -> Timestamp {
        self.store.intents.earliest().map_or(Timestamp::MAX, Timestamp::just_before).min(self.safe_time.get())
    }

    pub fn is_up_to_date(&self, group: &GroupKey) -> bool {
        self.up_to_date.awaited(group).is_none()
    }

    /// `None` while a change to the catalog is under way.
    pub fn horizon(&self) -> Option<Horizon> {
        let store = &self.store;
        let is_prepared =
            [&store.intents, &self.queue.intents].iter().any(|intents| intents.on_key(&store.catalog_head).is_some());
        let is_settled = !is_prepared && self.is_up_to_date(&store.catalog_group);

        // A snapshot read may have been answered at safe time, and no later read may go back behind it.
        let newest = self.paxos.newest().max(self.safe_time.get());
        is_settled.then_some(Horizon { newest, catalog_version: store.catalog_version })
    }
}

impl Replica {
    /// Whether this is a member that holds rows. It may still be far behind, or cut off.
    pub fn has_rows_of(&self, state: &State, shard: ShardId) -> bool {
        self.is_member_with_rows(state) && state.serves(shard)
    }

    pub(super) fn is_member_with_rows(&self, state: &State) -> bool {
        self.holds_rows() && state.paxos.view().configuration.everyone().any(|member| member.id == self.identity.id)
    }

    /// Waits until every write to `group` that was visible at the call is applied here, and then runs
    /// `read`. Entries that arrive later are not waited for. An up-to-date group costs no message.
    pub async fn when_current<T>(
        &self,
        group: &GroupKey,
        patience: Duration,
        mut read: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut barrier = None;
        let check = |state: &mut State| {
            let view = state.paxos.view().ballot;
            // A record of an earlier view may have been dropped, and its number used again.
            barrier.take_if(|(set_in, _)| *set_in != view);
            if barrier.is_none() && state.is_leased(self.env.monotonic()) {
                barrier =
                    Some((view, state.up_to_date.awaited(group).filter(|_| self.obeys(Rule::ReadWaitsUntilVisible))));
            }

            // After a higher promise, the applied record of that number may be a later view's.
            let applied = &state.paxos.applied().frontier;
            let Some((_, awaited)) = barrier else { return Continue(Interest::Anything) };
            if awaited.is_some_and(|(proposer, number)| applied.of(proposer) < number) {
                return Continue(Interest::Group(group.clone()));
            }
            let answer = if state.paxos.is_current() { read(state) } else { None };
            answer.map_or(Continue(Interest::Anything), Break)
        };
        self.wait_for(patience, check).await
    }

    /// Whether safe time has reached `time`. If not, asks the roster to announce it. That moves their clocks, so
    /// `time` must be one that some node's clock has reached, and not merely one that a client has named.
    pub fn has_reached(&self, state: &mut State, time: Timestamp) -> bool {
        if state.safe_time.get() >= time {
            return true;
        }
        state.paxos.observe(time);
        self.process_ready(state);

        // The request carries this node's clock, so each member's answer is at or above `time`, its ceiling allowing.
        let (now, (asked_for, asked_at)) = (self.env.monotonic(), state.announcement_request);
        let silent = state.safe_time.announcements().1.filter(|latest| latest.through < time);
        let silent: Vec<_> = silent.map(|latest| latest.proposer).collect();
        if !silent.is_empty() && (time > asked_for || now >= asked_at + ASK_AGAIN_AFTER) {
            state.announcement_request = (state.paxos.clock(), now);
            self.send(state, &silent, Lane::Log, GroupMessage::RequestAnnouncement);
        }
        state.safe_time.get() >= time
    }

    /// Take it before a read, under the lock or from a snapshot, and compare it afterwards.
    pub fn removals(&self) -> Removals {
        Removals { wipes: self.wipes.load(SeqCst), expiries: self.expiries.load(SeqCst) }
    }
}
