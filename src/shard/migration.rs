//! Moving some shards from one replica group to this one.
//!
//! The new owner's home copies a snapshot and then follows the old owner's log, proposing all of it in its
//! own group's log, so the copy is on a majority like any write. The old owner serves until it is nearly
//! caught up with, and then freezes the shards by a view change. Once that view has started and its log
//! has been followed to the end, a view change here takes the next epoch, above all its timestamps.
//!
//! Any failure abandons the copy, and the next round starts over.

use crate::MoveStatus;
use crate::mover::{Mover, ShardRequest};
use henge_base::{Gid, ShardId};
use henge_paxos::{Ballot, ConfigChange, Frontier, View};
use henge_replica::{Counter, Fate, Followed, Proposal, RemoteExport, Replica, Service, State};
use henge_storage::key::shard_of;
use henge_storage::payload::Payload;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// Few, so that the group's own writes do not queue behind the copy.
const PROPOSALS_IN_FLIGHT_MAX: usize = 2;

/// If the writers are faster than the copy, the shards are frozen after this many pages all the same.
const FOLLOWED_PAGES_MAX: usize = 1000;
const ACQUIRE_TRIES: usize = 10;
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);
const HANDOVER_POLL_EVERY: Duration = Duration::from_millis(2);

pub(super) struct Migration<'mover> {
    mover: &'mover Mover,
    /// Everything is proposed by one home, in one unbroken stretch, or it does not count.
    home_since: Ballot,
    donor: Gid,
    donor_view: Arc<View>,
    /// With the epochs at which the donor holds them.
    shards: Vec<(ShardId, u64)>,
    in_flight: VecDeque<Proposal>,
}

async fn propose(replica: &Replica, home_since: Ballot, payload: Payload) -> Option<Proposal> {
    replica.propose_upkeep(payload, |state| is_still_home(replica, state, home_since)).await
}

fn is_still_home(replica: &Replica, state: &State, home_since: Ballot) -> bool {
    state.view().home_since == home_since && state.view().home() == Some(replica.identity.id)
}

async fn visible(proposal: Proposal) -> Option<()> {
    (proposal.fate().await == Fate::Visible).then_some(())
}

impl<'mover> Migration<'mover> {
    pub fn new(
        mover: &'mover Mover,
        home_since: Ballot,
        donor: Gid,
        donor_view: Arc<View>,
        shards: Vec<(ShardId, u64)>,
    ) -> Self {
        Self { mover, home_since, donor, donor_view, shards, in_flight: VecDeque::new() }
    }

    pub async fn wipe(replica: &Replica, home_since: Ballot, shard: ShardId) -> Option<()> {
        // A configuration change that timed out may have taken the shard after all.
        let is_unserved =
            |state: &State| is_still_home(replica, state, home_since) && !state.view().configuration.serves(shard);
        visible(replica.propose_upkeep(Payload::Wipe(shard), is_unserved).await?).await
    }

    fn replica(&self) -> &'mover Replica {
        self.mover.db.replica()
    }

    pub async fn run(mut self) {
        let (from, to) = (self.donor, self.replica().identity.gid);
        let status = |(shard, _): &(ShardId, u64)| MoveStatus { shard: shard.0, from, to, bytes_copied: 0 };
        *self.mover.moves.lock() = self.shards.iter().map(status).collect();
        match self.migrate().await {
            Some(()) => tracing::info!(shards = ?self.shards, from, "took over shards"),
            None => tracing::info!(shards = ?self.shards, from, "a move was interrupted, and will start over"),
        }
        self.mover.moves.lock().clear();
    }

    async fn migrate(&mut self) -> Option<()> {
        let db = &self.mover.db;
        let source =
            db.members(self.donor).into_iter().find(|member| self.donor_view.roster.contains(&member.id))?.address;
        for (shard, _) in &self.shards {
            Self::wipe(self.replica(), self.home_since, *shard).await?;
        }
        let mut reached = self.copy_snapshot(&source).await?;
        let mut donor_view = self.donor_view.clone();
        for _ in 0..FOLLOWED_PAGES_MAX {
            if let Some(view) = self.follow(&source, &mut reached).await? {
                donor_view = view;
                break;
            }
        }
        self.drain().await?;

        let giving_up = self.have_released(&source, donor_view, &mut reached).await?;
        self.drain().await?;
        let released = self.released_in(&giving_up).map(|(shard, _)| *shard).collect();
        db.inherit_locks(giving_up.roster.to_vec(), released).await;
        self.acquire(&giving_up).await
    }

    async fn copy_snapshot(&mut self, source: &str) -> Option<Frontier> {
        let mut export = RemoteExport::open(self.replica(), source, self.shards.clone()).await?;
        let marks = self.shards.iter().map(|(shard, _)| (*shard, export.discarded.mark_of(*shard))).collect();
        self.send(Payload::Discarded(marks)).await?;

        let is_frozen = self.shards.iter().any(|(shard, _)| !self.donor_view.configuration.serves(*shard));
        while let Some(pairs) = export.next_chunk().await? {
            for status in self.mover.moves.lock().iter_mut() {
                let of_shard = pairs.iter().filter(|pair| shard_of(&pair.key).0 == status.shard);
                status.bytes_copied += of_shard.map(|pair| (pair.key.len() + pair.value.len()) as u64).sum::<u64>();
            }
            let payload = Payload::Ingest(pairs);
            if let Some(rate) = self.mover.bytes_per_second.filter(|_| !is_frozen) {
                tokio::time::sleep(Duration::from_secs_f64(payload.size() as f64 / rate.max(1) as f64)).await;
            }
            self.send(payload).await?;
        }
        Some(export.applied.frontier)
    }

    /// Copies one page of the donor's log. Gives the donor's view if that was the last.
    async fn follow(&mut self, source: &str, reached: &mut Frontier) -> Option<Option<Arc<View>>> {
        let (replica, began) = (self.replica(), self.replica().env.monotonic());
        let followed = loop {
            // The donor refuses during its view changes.
            match Followed::fetch(&replica.transport, source, reached, &self.shards).await {
                Some(followed) => break followed,
                None if replica.env.monotonic() > began + HANDOVER_PATIENCE => return None,
                None => tokio::time::sleep(HANDOVER_POLL_EVERY).await,
            }
        };
        *reached = followed.reached;
        if !followed.entries.is_empty() {
            self.send(Payload::Replay(followed.entries)).await?;
        }
        Some(followed.complete_in)
    }

    /// Returns a started view of the donor in which it has released shards to this group, with its log
    /// followed to the end. It asks again and again, since giving up would waste the whole copy.
    async fn have_released(&mut self, source: &str, mut view: Arc<View>, reached: &mut Frontier) -> Option<Arc<View>> {
        let replica = self.replica();
        let release = ShardRequest::Release { shards: self.shards.clone(), to: replica.identity.gid };
        let deadline = replica.env.monotonic() + HANDOVER_PATIENCE;
        while replica.env.monotonic() < deadline {
            // Whether it worked shows in the donor's view, even if the answer is lost.
            replica.transport.call::<()>(&self.mover.db.address_of(view.home()?)?, Service::Shard, &release).await.ok();
            view = loop {
                if let Some(view) = self.follow(source, reached).await? {
                    break view;
                }
            };
            if self.released_in(&view).next().is_some() {
                return Some(view);
            }
            tokio::time::sleep(HANDOVER_POLL_EVERY).await;
        }
        None
    }

    fn released_in<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a (ShardId, u64)> {
        let to = Some(self.replica().identity.gid);
        self.shards.iter().filter(move |(shard, _)| {
            view.configuration.shards.get(shard).is_some_and(|holding| holding.released_to == to)
        })
    }

    async fn acquire(&self, giving_up: &View) -> Option<()> {
        let shards: Vec<_> = self.released_in(giving_up).map(|(shard, epoch)| (*shard, epoch + 1)).collect();
        let config_change =
            ConfigChange::Acquire { shards: shards.clone(), home_since: self.home_since, floor: giving_up.floor };
        for _ in 0..ACQUIRE_TRIES {
            self.replica().reconfigure(config_change.clone()).await;
            let view = self.replica().view();
            if view.configuration.serves(shards[0].0) {
                self.replica().transport.counters.add(Counter::ShardsAcquired, shards.len());
                return Some(());
            }
            if view.home_since != self.home_since {
                break;
            }
        }
        None
    }

    async fn send(&mut self, payload: Payload) -> Option<()> {
        self.in_flight.push_back(propose(self.replica(), self.home_since, payload).await?);
        while self.in_flight.len() > PROPOSALS_IN_FLIGHT_MAX {
            visible(self.in_flight.pop_front()?).await?;
        }
        Some(())
    }

    async fn drain(&mut self) -> Option<()> {
        while let Some(proposal) = self.in_flight.pop_front() {
            visible(proposal).await?;
        }
        Some(())
    }
}
