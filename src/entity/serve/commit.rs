//! The leader's commit check. Locks only make writers wait; it is this check, against committed, queued
//! and prepared writes, that makes transactions serializable.

use super::leader::{Origin, RecordBuilder, visible};
use super::prefetch::Prefetch;
use super::reads::{PointRead, RangeRead, Reads};
use super::second_phase::{OUTCOME_KEPT_FOR, is_too_old};
use super::{Answer, Halt, Operation, Refusal, ShardServer};
use bytes::Bytes;
use henge_base::{Rule, Timestamp, err};
use henge_replica::{Claim, Intents, Proposal, State};
use henge_storage::payload::{Action, Author, Decision, Intent, Outcome, Write};
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A transaction's writes in one group, or one part of them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    pub group: GroupKey,
    pub part: u32,
    pub writes: Vec<PieceWrite>,
}

#[derive(Debug, Serialize, Deserialize)]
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
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub author: Author,
    pub origin: Origin,
    pub phase: Phase,
    /// The version on which the writes were planned. `None` for writes to the catalog itself.
    pub catalog_version: Option<Timestamp>,
    pub pieces: Vec<Piece>,
    /// Reads of keys that are not written. Each range lies in one group.
    pub reads: Arc<Reads>,
}

impl Operation for Commit {
    /// For one round, the commit's timestamp. For a prepare, the leader's clock once the record is visible. That is above
    /// the clock of every roster member at the moment it heard of the record, so whatever they proposed in ignorance of
    /// it is earlier.
    type Output = Timestamp;

    async fn serve(&self, server: &ShardServer) -> Answer<Timestamp> {
        let propose = |state: &mut State, stored: &Prefetch| self.propose(server, state, stored);
        let (timestamp, proposal) = server.when_possible_with(self.prefetch(server), propose).await?;
        if let Phase::OneRound = self.phase {
            // The next holder reads on top of the queue, or waits for it.
            server.locks.lock().release(self.author.txn);
            return visible(proposal).await.map(|()| timestamp);
        }
        visible(proposal).await?;
        Ok(server.replica.inspect(|state| state.clock()))
    }
}

impl Commit {
    fn is_forwarded(&self, server: &ShardServer) -> bool {
        self.origin.node != server.replica.identity.id
    }

    /// The group whose log holds the attempt's outcome, for a commit whose sender may have to ask for it.
    fn deciding_group(&self, server: &ShardServer) -> Option<&GroupKey> {
        let first = self.pieces.first().filter(|_| matches!(self.phase, Phase::OneRound) && self.is_forwarded(server));
        first.map(|piece| &piece.group)
    }

    /// All that the checks need from the disk.
    fn prefetch(&self, server: &ShardServer) -> Prefetch<'_> {
        let stored = Prefetch::default()
            .with_writes(self.pieces.iter().flat_map(|piece| &piece.writes).map(|write| &write.key))
            .with_reads(self.reads.points.iter().map(|read| &read.key), &self.reads.ranges);
        match self.deciding_group(server) {
            Some(group) => stored.with_outcome(group, self.author.attempt),
            None => stored,
        }
    }

    /// The checks and the proposal share one hold of the replica's lock, so nothing can come between them.
    fn propose(
        &self,
        server: &ShardServer,
        state: &mut State,
        stored: &Prefetch,
    ) -> Result<(Timestamp, Proposal), Halt> {
        let read_groups: Vec<_> = self.reads.points.iter().map(|read| read.key.group()).collect();
        let range_groups = self.reads.ranges.iter().filter_map(|read| read.group.as_ref());
        server.require_leader(
            state,
            self.pieces.iter().map(|piece| &piece.group).chain(&read_groups).chain(range_groups),
        )?;
        server.require_room(state)?;
        // After an outage the lease can be back a heartbeat before the time is. A write made in between would be dated
        // to the outage's start.
        if !state.knows_the_time() && server.replica.obeys(Rule::WritesWaitForTheTime) {
            return Err(Halt::Wait(Refusal::NotReady));
        }
        self.check_catalog(state)?;
        self.check_not_aborted(server, state, stored)?;
        self.check_locks(server)?;
        for (place, read) in self.reads.points.iter().enumerate() {
            self.check_point(state, read, &stored.read(state, place))?;
        }
        for (place, read) in self.reads.ranges.iter().enumerate() {
            self.check_range(server, state, read, stored.has_range_changed(place))?;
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

        let mut record = RecordBuilder::new(server, state, self.author, Some(&self.origin));
        let (author, prepared_at) = (self.author, record.timestamp);
        // A node knows the fate of its own proposals. Another must be able to look it up.
        let expires_at = prepared_at.plus(OUTCOME_KEPT_FOR);
        let mut decision =
            self.is_forwarded(server).then_some(Decision { expires_at, outcome: Outcome::Committed(prepared_at) });
        for (piece, writes) in checked {
            let (group, part) = (piece.group.clone(), piece.part);
            match self.phase.clone() {
                Phase::OneRound => record.add(state, &group, Action::Commit(writes), decision.take())?,
                Phase::Prepare { primary } => {
                    let intent = Intent { author, group, part, primary, prepared_at, writes };
                    record.add(state, &piece.group, Action::Prepare(Box::new(intent)), None)?;
                }
            }
        }
        Ok((prepared_at, record.propose(state)))
    }

    fn check_catalog(&self, state: &State) -> Result<(), Halt> {
        let Some(planned_on) = self.catalog_version else { return Ok(()) };
        match state.horizon() {
            Some(horizon) if horizon.catalog_version == planned_on => Ok(()),
            Some(_) => Err(Refusal::StaleCatalog.into()),
            // The schema change may be waiting for this transaction's other intents.
            None if matches!(self.phase, Phase::Prepare { .. }) => Err(Refusal::Yield.into()),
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

    fn check_point(&self, state: &State, read: &PointRead, latest: &Version) -> Result<(), Halt> {
        self.give_way(claims_on(state, &read.key).filter(|claim| read.is_threatened_by(claim)))?;
        if read.holds_for(latest) { Ok(()) } else { Err(Refusal::Conflict.into()) }
    }

    fn check_range(
        &self,
        server: &ShardServer,
        state: &mut State,
        read: &RangeRead,
        has_stored_change: bool,
    ) -> Result<(), Halt> {
        let group = read.group.as_ref().ok_or(Refusal::NotLeader)?;
        self.give_way(state.intents().in_range(&read.range).chain(state.queued_intents().in_range(&read.range)))?;
        if state.latest_group(group)?.timestamp <= read.as_of {
            return Ok(());
        }
        // A deletion since then may have left no trace.
        let is_too_old = read.as_of < server.replica.discarded_through(state, group.shard());
        if is_too_old || has_stored_change || state.has_queued_writes_in(group, &read.range) {
            return Err(Refusal::Conflict.into());
        }
        Ok(())
    }

    /// One round holds no intents and may wait for anyone. A prepare waits only for the younger.
    fn give_way<'a>(&self, mut claims: impl Iterator<Item = Claim<'a>>) -> Result<(), Halt> {
        let Some(rival) = claims.next() else { return Ok(()) };
        let must_yield =
            matches!(self.phase, Phase::Prepare { .. }) && rival.intent.author.priority < self.author.priority;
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
    state.intents().on_key(key).into_iter().chain(state.queued_intents().on_key(key))
}
