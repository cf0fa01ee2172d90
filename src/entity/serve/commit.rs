//! The leader's commit check. Locks only make writers wait; it is this check, against committed, queued
//! and prepared writes, that makes transactions serializable.

use super::leader::{Origin, RecordBuilder, visible};
use super::reads::{PointRead, RangeRead, Reads};
use super::second_phase::{OUTCOME_KEPT_FOR, is_too_old};
use super::{Answer, Halt, Operation, Refusal, ShardServer};
use bytes::Bytes;
use henge_base::{Rule, Timestamp, err};
use henge_replica::{Claim, Intents, Proposal, State};
use henge_storage::payload::{Action, Author, Decision, Intent, Outcome, Write};
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::versions::{self, NEARBY_KEYS_MIN, Scanner, Version};
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The sender can only estimate what a record replaces. This keeps a bad estimate from choking the log.
const REPLACED_BYTES_MAX: usize = 64 << 20;
const KEYS_PER_CURSOR: usize = 64;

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
        let (timestamp, proposal) = server.when_possible(|state| self.propose(server, state)).await?;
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

    /// The checks and the proposal share one hold of the replica's lock, so nothing can come between them.
    fn propose(&self, server: &ShardServer, state: &mut State) -> Result<(Timestamp, Proposal), Halt> {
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
        self.check_not_aborted(server, state)?;
        self.check_locks(server)?;
        self.reads.points.iter().try_for_each(|read| self.check_point(server, state, read))?;
        self.reads.ranges.iter().try_for_each(|read| self.check_range(server, state, read))?;

        let (mut checked, mut replaced_bytes) = (Vec::with_capacity(self.pieces.len()), 0);
        for piece in &self.pieces {
            // A prepare may be sent again, and must not meet its own intent as a rival's.
            let is_prepared = |intents: &Intents| intents.get(self.author.attempt, &piece.group, piece.part).is_some();
            if !is_prepared(state.intents()) && !is_prepared(state.queued_intents()) {
                let writes = self.check_piece(server, state, piece)?;
                check_first_record(server, state, &piece.group, &writes)?;
                replaced_bytes += writes.iter().flat_map(|write| &write.old.value).map(Bytes::len).sum::<usize>();
                checked.push((piece, writes));
            }
            if replaced_bytes > REPLACED_BYTES_MAX {
                return Err(too_wide());
            }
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
    fn check_not_aborted(&self, server: &ShardServer, state: &State) -> Result<(), Halt> {
        let first = self.pieces.first().filter(|_| matches!(self.phase, Phase::OneRound) && self.is_forwarded(server));
        let Some(first) = first else { return Ok(()) };
        if server.replica.latest_outcome(state, &first.group, self.author.attempt)?.is_some() {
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
        let mut keys = self.pieces.iter().flat_map(|piece| &piece.writes).map(|write| &write.key);
        keys.try_for_each(|key| locks.admit(self.author.txn, key)).map_err(Halt::from)
    }

    fn check_piece(&self, server: &ShardServer, state: &State, piece: &Piece) -> Result<Vec<Write>, Halt> {
        let (mut writes, mut replaced_bytes) = (Vec::with_capacity(piece.writes.len()), 0);
        let has_intents = state.intents().any_in(&piece.group) || state.queued_intents().any_in(&piece.group);
        for run in piece.writes.chunks(KEYS_PER_CURSOR) {
            let keys = run.iter().map(|write| &write.key);
            let stored = (run.len() >= NEARBY_KEYS_MIN)
                .then(|| versions::get_nearby(&*server.replica.engine, keys, Timestamp::MAX))
                .transpose()?;
            let mut stored = stored.into_iter().flatten();
            for write in run {
                if has_intents {
                    self.give_way(claims_on(state, &write.key))?;
                }
                let old = match stored.next() {
                    Some(stored) => state.queued_version(&write.key).unwrap_or_else(|| {
                        // The log must not keep alive the whole cached group that the value is a slice of.
                        Version { value: stored.value.as_deref().map(Bytes::copy_from_slice), ..stored }
                    }),
                    None => server.replica.latest_version(state, &write.key)?,
                };
                if write.expected.is_some_and(|stamp| stamp != old.stamp()) {
                    return Err(Refusal::Conflict.into());
                }
                replaced_bytes += old.value.as_ref().map_or(0, Bytes::len);
                writes.push(Write { key: write.key.clone(), new: write.new.clone(), old });
            }
            if replaced_bytes > REPLACED_BYTES_MAX {
                return Err(too_wide());
            }
        }
        Ok(writes)
    }

    fn check_point(&self, server: &ShardServer, state: &State, read: &PointRead) -> Result<(), Halt> {
        self.give_way(claims_on(state, &read.key).filter(|claim| read.is_threatened_by(claim)))?;
        let version = server.replica.latest_version(state, &read.key)?;
        if read.holds_for(&version) { Ok(()) } else { Err(Refusal::Conflict.into()) }
    }

    fn check_range(&self, server: &ShardServer, state: &mut State, read: &RangeRead) -> Result<(), Halt> {
        let group = read.group.as_ref().ok_or(Refusal::NotLeader)?;
        self.give_way(state.intents().in_range(&read.range).chain(state.queued_intents().in_range(&read.range)))?;
        if state.latest_group(group)?.timestamp <= read.as_of {
            return Ok(());
        }
        // A deletion since then may have left no trace.
        let is_too_old = read.as_of < server.replica.discarded_through(state, group.shard());
        let engine = &*server.replica.engine;
        if is_too_old
            || state.has_queued_writes_in(group, &read.range)
            || Scanner::within(engine, Some(group), Timestamp::MAX).changed(&read.range, read.as_of)?
        {
            return Err(Refusal::Conflict.into());
        }
        Ok(())
    }

    /// One round holds no intents and may wait for anyone. A prepare waits only for the younger.
    fn give_way<'a>(&self, mut claims: impl Iterator<Item = Claim<'a>>) -> Result<(), Halt> {
        let Some(rival) = claims.next() else { return Ok(()) };
        let must_yield =
            matches!(self.phase, Phase::Prepare { .. }) && rival.intent.author.priority < self.author.priority;
        Err(if must_yield { Refusal::Yield.into() } else { Halt::Wait(Refusal::Busy) })
    }
}

/// A request's record is alone in its group, whose position outlives it. So a request that finds no record, because it
/// was held up for longer than records are kept, still cannot take effect a second time.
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

fn too_wide() -> Halt {
    let error = err!(PROGRAM_LIMIT_EXCEEDED, "too many very wide rows are updated or deleted at once");
    error.with_hint("Change the widest rows in transactions of their own.").into()
}

pub(super) fn claims_on<'a>(state: &'a State, key: &Key) -> impl Iterator<Item = Claim<'a>> + use<'a> {
    state.intents().on_key(key).into_iter().chain(state.queued_intents().on_key(key))
}
