//! The leader's commit check. Locks only make writers wait; it is this check, against committed, queued
//! and prepared writes, that makes transactions serializable.

use super::leader::{Origin, RecordBuilder, visible};
use super::prefetch::Prefetch;
use super::read_locks::Released;
use super::reads::{PointRead, RangeRead, Reads};
use super::second_phase::{OUTCOME_KEPT_FOR, is_too_old};
use super::staged::Staging;
use super::{Answer, Halt, Operation, PATIENCE, Refusal, ShardServer};
use bytes::Bytes;
use henge_base::{Rule, Timestamp, err};
use henge_paxos::Ballot;
use henge_replica::{Claim, Intents, Proposal, State};
use henge_storage::large::{self, ANCHOR_PART};
use henge_storage::payload::{Action, Author, Decision, Intent, Outcome, Write};
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A transaction's writes in one group, or one part of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub group: GroupKey,
    pub part: u32,
    pub writes: Vec<PieceWrite>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PieceWrite {
    pub key: Key,
    pub new: Option<Bytes>,
    /// The stamp of the version that the transaction read, if it read one.
    pub expected: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Phase {
    /// Every group read or written has this leader, so one record does it all.
    OneRound,
    Prepare {
        primary: GroupKey,
    },
    /// One leader's share of a parallel commit. The primary's comes with the staging record.
    Stage {
        primary: GroupKey,
        staging: Option<Staging>,
    },
    /// The share of a leader that has only reads to check.
    LockReads,
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub author: Author,
    pub origin: Origin,
    pub phase: Phase,
    /// The version on which the writes were planned. `None` for writes to the catalog itself, and for table intents.
    pub catalog_version: Option<Timestamp>,
    /// For a part of a parallel commit, the only view in which it may be served.
    pub view: Option<Ballot>,
    pub pieces: Vec<Piece>,
    /// Reads of keys that are not written. Each range lies in one group.
    pub reads: Arc<Reads>,
}

impl Operation for Commit {
    /// The record's timestamp. For a prepare in the catalog, or of table intents, it is instead the leader's clock once the record is visible.
    /// That is above the clock of every roster member at the moment it heard of the record, so whatever they proposed in
    /// ignorance of it is earlier.
    type Output = Timestamp;

    async fn serve(&self, server: &ShardServer) -> Answer<Timestamp> {
        let (timestamp, proposal) = loop {
            let mut read_lock = None;
            let propose = |state: &mut State, stored: &Prefetch| self.propose(server, state, stored, &mut read_lock);
            let answer = server.when_possible_with(self.prefetch(server), propose).await;
            let Some(read_lock) = read_lock else { break answer? };
            tokio::time::timeout(PATIENCE, read_lock).await.map_err(|_| Refusal::Busy)?.ok();
        };
        let keeps_locks = matches!(self.phase, Phase::OneRound) && !self.release_early(server);
        let outcome = if let Some(proposal) = proposal { visible(proposal).await } else { Ok(()) };
        if keeps_locks {
            server.release_locks(self.author.txn);
        }
        outcome?;
        let binds_all_leaders = matches!(self.phase, Phase::Prepare { .. }) && self.catalog_version.is_none();
        Ok(if binds_all_leaders { server.replica.inspect(|state| state.clock()) } else { timestamp })
    }
}

impl Commit {
    /// Lets go of the locks while the record is still queued, if it writes every locked row. The next holder then reads
    /// on top of the queue, or waits for it. A row that is only locked would tell that holder nothing of this commit,
    /// which it may have locked the row in order to see.
    fn release_early(&self, server: &ShardServer) -> bool {
        let (mut locks, txn) = (server.locks.lock(), self.author.txn);
        let writes_all = self.reads.points.iter().all(|read| locks.holder(&read.key) != Some(txn));
        if writes_all {
            locks.release_written(txn, server.env().monotonic());
        }
        writes_all
    }

    fn is_forwarded(&self, server: &ShardServer) -> bool {
        self.origin.node != server.replica.identity.id
    }

    /// The group whose log holds the attempt's outcome, if it may be declared aborted before this request arrives.
    fn deciding_group(&self, server: &ShardServer) -> Option<&GroupKey> {
        match &self.phase {
            Phase::OneRound if self.is_forwarded(server) => self.pieces.first().map(|piece| &piece.group),
            Phase::Stage { primary, staging: Some(_) } => Some(primary),
            // So an anchor never comes back after an abort, and vouches for its attempt however old that is.
            Phase::Prepare { primary } if large::is_its_group(primary) => self
                .pieces
                .first()
                .filter(|first| (&first.group, first.part) == (primary, ANCHOR_PART))
                .map(|_| primary),
            _ => None,
        }
    }

    /// Whether the attempt may hold intents or read locks elsewhere while this request waits.
    fn holds_others_up(&self) -> bool {
        self.view.is_some() || !matches!(self.phase, Phase::OneRound)
    }

    /// All that the checks need from the disk.
    fn prefetch<'a>(&'a self, server: &'a ShardServer) -> Prefetch<'a> {
        let stored = Prefetch::default()
            .with_writes(self.pieces.iter().flat_map(|piece| &piece.writes).map(|write| &write.key))
            .with_reads(server, &self.reads);
        match self.deciding_group(server) {
            Some(group) => stored.with_outcome(group, self.author.attempt),
            None => stored,
        }
    }

    /// The checks and the proposal share one hold of the replica's lock, so nothing can come between them.
    /// If a read lock is in the way, it refuses and sets `read_lock`.
    fn propose(
        &self,
        server: &ShardServer,
        state: &mut State,
        stored: &Prefetch,
        read_lock: &mut Option<Released>,
    ) -> Result<(Timestamp, Option<Proposal>), Halt> {
        let read_groups: Vec<_> = self.reads.points.iter().map(|read| read.key.group()).collect();
        let range_groups = self.reads.ranges.iter().filter_map(|read| read.group.as_ref());
        server.require_leader(
            state,
            self.pieces.iter().map(|piece| &piece.group).chain(&read_groups).chain(range_groups),
        )?;
        if self.view.is_some_and(|view| view != state.view().ballot) && server.replica.obeys(Rule::SharesLandInOneView)
        {
            return Err(Refusal::NotLeader.into());
        }
        // Another share's read locks may be on rows that a large commit is replacing, at an earlier timestamp.
        if self.view.is_some()
            && state.intents().has_table_intents()
            && server.replica.obeys(Rule::ParallelCommitsAvoidTableIntents)
        {
            return Err(Refusal::Unsure.into());
        }
        server.require_room(state)?;
        // After an outage the lease can be back a heartbeat before the time is. A write made in between would be dated
        // to the outage's start.
        if !state.knows_the_time() && server.replica.obeys(Rule::WritesWaitForTheTime) {
            return Err(Halt::Wait(Refusal::NotReady));
        }
        self.check_catalog(state)?;
        self.check_not_aborted(server, state, stored)?;
        self.check_locks(server)?;
        if let Some((holder, release)) = self.read_lock_in_the_way(server, state) {
            *read_lock = (!self.must_yield_to(holder)).then_some(release);
            return Err(Refusal::Yield.into());
        }
        for (place, read) in self.reads.points.iter().enumerate() {
            self.check_point(state, read, stored.point_holds(state, place))?;
        }
        for (place, read) in self.reads.ranges.iter().enumerate() {
            self.check_range(server, state, read, stored, place)?;
        }

        let (mut checked, mut first_write) = (Vec::with_capacity(self.pieces.len()), 0);
        for piece in &self.pieces {
            // A prepare may be sent again, and must not meet its own intent as a rival's.
            let is_prepared = |intents: &Intents| intents.get(self.author.attempt, &piece.group, piece.part).is_some();
            if !is_prepared(state.intents()) && !is_prepared(state.queued_intents()) {
                let writes = self.check_piece(state, piece, stored, first_write)?;
                check_first_record(server, state, &piece.group, &writes)?;
                checked.push((piece, writes));
            }
            first_write += piece.writes.len();
        }

        if self.locks_its_reads() {
            let (view, now) = (state.view().ballot, server.env().monotonic());
            server.read_locks.lock().in_view(view).take(self.author, self.reads.clone(), now);
        }
        if let Phase::LockReads = self.phase {
            // The reads may hold only by a queued write, which a new view could drop while it keeps the commit.
            let proposal = self.reads_meet_queue(state).then(|| server.replica.after_queue(state));
            return Ok((state.clock(), proposal));
        }

        let mut record = RecordBuilder::new(server, state, self.author, Some(&self.origin));
        let (author, prepared_at) = (self.author, record.timestamp);
        // A node knows the fate of its own proposals. Another must be able to look it up.
        let expires_at = prepared_at.plus(OUTCOME_KEPT_FOR);
        let mut decision =
            self.is_forwarded(server).then_some(Decision { expires_at, outcome: Outcome::Committed(prepared_at) });
        for (piece, writes) in checked {
            let (group, part) = (piece.group.clone(), piece.part);
            let (Phase::Prepare { primary } | Phase::Stage { primary, .. }) = &self.phase else {
                record.add(state, &group, Action::Commit(writes), decision.take())?;
                continue;
            };
            let intent = Intent { author, group, part, primary: primary.clone(), prepared_at, writes };
            if let Phase::Stage { staging: Some(staging), .. } = &self.phase
                && (&piece.group, part) == (primary, 0)
            {
                record.add(state, primary, Action::Prepare(Arc::new(staging.beside(&intent))), None)?;
            }
            record.add(state, &piece.group, Action::Prepare(Arc::new(intent)), None)?;
        }
        Ok((prepared_at, Some(record.propose(state))))
    }

    /// Whether another leader may give the commit a later timestamp than this one can.
    fn locks_its_reads(&self) -> bool {
        matches!(self.phase, Phase::Stage { .. } | Phase::LockReads) && !self.reads.is_empty()
    }

    fn reads_meet_queue(&self, state: &State) -> bool {
        let is_queued =
            |read: &RangeRead| read.group.iter().any(|group| state.has_queued_writes_in(group, &read.range));
        self.reads.points.iter().any(|read| state.queued_version(&read.key).is_some())
            || self.reads.ranges.iter().any(is_queued)
    }

    /// The holder of a lock that a write would break, or that a writer has first claim on, and news of its release.
    fn read_lock_in_the_way(&self, server: &ShardServer, state: &State) -> Option<(Author, Released)> {
        let mut all = server.read_locks.lock();
        let locks = all.in_view(state.view().ballot);
        if locks.is_empty() || !server.replica.obeys(Rule::WritersHonourReadLocks) {
            return None;
        }
        for piece in &self.pieces {
            for write in &piece.writes {
                if let Some(lock) = locks.against_write(&piece.group, &write.key, write.new.is_none()) {
                    return Some((lock.author, lock.subscribe()));
                }
            }
        }
        let wanted = self.reads.groups().filter(|_| self.locks_its_reads()).find_map(|group| locks.wanted_in(&group));
        wanted.map(|lock| (lock.author, lock.subscribe()))
    }

    fn check_catalog(&self, state: &State) -> Result<(), Halt> {
        let Some(planned_on) = self.catalog_version else { return Ok(()) };
        match state.horizon() {
            Some(horizon) if horizon.catalog_version == planned_on => Ok(()),
            Some(_) => Err(Refusal::StaleCatalog.into()),
            // The schema change may be waiting for this transaction's other intents.
            None if self.holds_others_up() => Err(Refusal::Yield.into()),
            None => Err(Halt::Wait(Refusal::Busy)),
        }
    }

    /// A sender that heard nothing may have had the attempt declared aborted before this arrived.
    fn check_not_aborted(&self, server: &ShardServer, state: &State, stored: &Prefetch) -> Result<(), Halt> {
        if self.deciding_group(server).is_none() {
            return Ok(());
        }
        if stored.outcome(state).is_some() {
            return Err(Refusal::Yield.into());
        }
        // Its sender may be in a replica group whose timestamps are far behind, and would never catch up unless told.
        if is_too_old(state, self.author.attempt) {
            let is_told = server.replica.obeys(Rule::LeaderTellsItsClock);
            return Err(if is_told { Refusal::Outdated(state.clock()) } else { Refusal::Yield }.into());
        }
        Ok(())
    }

    fn check_locks(&self, server: &ShardServer) -> Result<(), Halt> {
        let locks = server.locks.lock();
        for write in self.pieces.iter().flat_map(|piece| &piece.writes) {
            locks.admit(self.author.txn, &write.key)?;
            if write.new.is_none() {
                locks.admit_deletion(self.author.txn, &write.key)?;
            }
        }
        Ok(())
    }

    /// `first` is the place of the piece's first write among all the writes.
    fn check_piece(&self, state: &State, piece: &Piece, stored: &Prefetch, first: usize) -> Result<Vec<Write>, Halt> {
        let has_intents = state.intents().any_in(&piece.group) || state.queued_intents().any_in(&piece.group);
        let mut writes = Vec::with_capacity(piece.writes.len());
        for (place, write) in (first..).zip(&piece.writes) {
            if has_intents {
                self.give_way(claims_on(state, &write.key))?;
            }
            let old = stored.replaced(state, place);
            if write.expected.is_some_and(|stamp| stamp != old.stamp()) {
                return Err(Refusal::Conflict.into());
            }
            writes.push(Write { key: write.key.clone(), new: write.new.clone(), old });
        }
        Ok(writes)
    }

    fn check_point(&self, state: &State, read: &PointRead, holds: bool) -> Result<(), Halt> {
        self.give_way(claims_on(state, &read.key).filter(|claim| read.is_threatened_by(claim)))?;
        if holds { Ok(()) } else { Err(Refusal::Conflict.into()) }
    }

    fn check_range(
        &self,
        server: &ShardServer,
        state: &mut State,
        read: &RangeRead,
        stored: &Prefetch,
        place: usize,
    ) -> Result<(), Halt> {
        let group = read.group.as_ref().ok_or(Refusal::NotLeader)?;
        self.give_way(state.intents().in_range(&read.range).chain(state.queued_intents().in_range(&read.range)))?;
        // A group that has no position may have been emptied by a purge, and forgotten.
        let latest = state.latest_group(group)?;
        if latest.position > 0 && latest.timestamp <= read.as_of {
            return Ok(());
        }
        // A deletion since then may have left no trace.
        if read.as_of < server.replica.discarded_through(state, group.shard()) {
            return Err(Refusal::Conflict.into());
        }
        Ok(stored.range_finding(state, group, place).require_same()?)
    }

    /// An attempt that holds nothing may wait for anyone. Any other waits only for the younger, so no cycle can form.
    fn must_yield_to(&self, rival: Author) -> bool {
        self.holds_others_up() && rival.priority < self.author.priority
    }

    fn give_way<'a>(&self, mut claims: impl Iterator<Item = Claim<'a>>) -> Result<(), Halt> {
        let Some(rival) = claims.next() else { return Ok(()) };
        let must_yield = self.must_yield_to(rival.intent.author);
        Err(if must_yield { Refusal::Yield.into() } else { Halt::behind(&rival.intent.group) })
    }
}

/// A request's record is alone in its group, whose position outlives it by a week. So a request that finds no record,
/// because it was held up for longer than records are kept, still cannot take effect a second time.
fn check_first_record(server: &ShardServer, state: &mut State, group: &GroupKey, writes: &[Write]) -> Result<(), Halt> {
    let is_new_record =
        group.root() == REQUEST_RECORDS && writes.iter().any(|write| write.old.value.is_none() && write.new.is_some());
    if is_new_record
        && state.latest_group(group)?.changed_position > 0
        && server.replica.obeys(Rule::RequestIsRecordedOnce)
    {
        let error = err!(STATEMENT_COMPLETION_UNKNOWN, "the outcome of the request is unknown: its record has expired");
        return Err(error.into());
    }
    Ok(())
}

pub(super) fn claims_on<'a>(state: &'a State, key: &Key) -> impl Iterator<Item = Claim<'a>> + use<'a> {
    state.intents().all_on(key).chain(state.queued_intents().all_on(key))
}
