//! Reads of what a replica keeps beside its rows: its view, the time, the journal, and checksums.

use super::waiting::require_in_memory;
use super::{Answer, Operation, Refusal, ShardServer};
use henge_base::{Oid, ShardId, Timestamp};
use henge_paxos::View;
use henge_replica::{State, TimeReport};
use henge_storage::journal::{self, LogEntry, LogPlace};
use henge_storage::key::table_of;
use henge_storage::payload::GroupState;
use henge_storage::versions::Scanner;
use henge_storage::{GroupKey, KeyRange, StorageEngine};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use xxhash_rust::xxh3::Xxh3;

/// A page of log entries ends soon after it reaches this.
const LOG_PAGE_BYTES: usize = 1 << 20;
const KEYS_PER_CHECKSUM: usize = 20_000;

/// The replica group's current view, which has started.
#[derive(Serialize, Deserialize)]
pub struct GetView;

impl Operation for GetView {
    type Output = Arc<View>;
    const IS_CONTROL: bool = true;

    async fn serve(&self, server: &ShardServer) -> Answer<Arc<View>> {
        server.when_possible(|state| server.require_lease(state).map(|()| state.view().clone())).await
    }
}

/// Tells a replica group of the sender's timestamps and doubts, and learns of its own.
#[derive(Serialize, Deserialize)]
pub struct ShareTime(pub TimeReport);

impl Operation for ShareTime {
    type Output = TimeReport;

    async fn serve(&self, server: &ShardServer) -> Answer<TimeReport> {
        // One that is cut off may have missed its peers' doubts.
        if !server.replica.knows_the_time() || server.replica.inspect(|state| server.is_superseded(state)) {
            return Err(Refusal::NotReady);
        }
        server.replica.note_time_report(&self.0);
        Ok(server.replica.time_report())
    }
}

/// The last position that had changed a group's rows at a time.
#[derive(Serialize, Deserialize)]
pub struct Position {
    pub group: GroupKey,
    pub at: Timestamp,
}

impl Operation for Position {
    type Output = u64;

    async fn serve(&self, server: &ShardServer) -> Answer<u64> {
        let gate = |state: &mut State| {
            server.require_ranges(state, &[self.group.range()], self.at, Some(&self.group))?;
            require_in_memory(state, [&self.group])?;
            Ok(state.applied_group(&self.group)?)
        };
        let position = |engine: &dyn StorageEngine, state: GroupState| {
            if state.timestamp <= self.at {
                return Ok(state.changed_position);
            }
            let mark = server.replica.inspect(|state| server.replica.discarded_through(state, self.group.shard()));
            Ok(journal::position_at(engine, &self.group, self.at, mark)?.unwrap_or(state.changed_position))
        };
        server.read_rows(gate, position).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub group: GroupKey,
    pub at: Timestamp,
    pub after: u64,
    pub limit: usize,
}

impl Operation for Journal {
    type Output = Vec<LogEntry>;

    async fn serve(&self, server: &ShardServer) -> Answer<Vec<LogEntry>> {
        let gate = |state: &mut State| {
            server.require_ranges(state, &[self.group.range()], self.at, Some(&self.group))?;
            Ok(server.replica.oldest_time(state, self.group.shard()))
        };
        let read = |engine: &dyn StorageEngine, oldest: Timestamp| {
            // An entry needs the versions that it replaced, so one at the mark itself is of no use.
            let times = Timestamp(oldest.0 + 1)..=self.at;
            let entries = journal::of_group(engine, &self.group, self.after, times, self.limit, LOG_PAGE_BYTES)?;

            // The gate vouches only for `at`, and the mark may have passed the oldest of these meanwhile.
            let mark = server.replica.inspect(|state| server.replica.discarded_through(state, self.group.shard()));
            if entries.iter().any(|entry| entry.committed_at <= mark) { Err(Refusal::Busy) } else { Ok(entries) }
        };
        server.read_rows(gate, read).await
    }
}

/// The first and last positions of a group that changed its rows within some times, which end no later than `at`.
#[derive(Serialize, Deserialize)]
pub struct PositionsWithin {
    pub group: GroupKey,
    pub at: Timestamp,
    pub times: RangeInclusive<Timestamp>,
}

impl Operation for PositionsWithin {
    type Output = Option<RangeInclusive<u64>>;

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let gate = |state: &mut State| server.require_ranges(state, &[self.group.range()], self.at, Some(&self.group));
        server.read_rows(gate, |engine, ()| Ok(journal::positions_within(engine, &self.group, &self.times)?)).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub shards: Vec<ShardId>,
    pub table: Oid,
    pub after: LogPlace,
    pub through: Timestamp,
}

impl Operation for Changes {
    /// With the place up to which they are complete.
    type Output = (Vec<LogEntry>, LogPlace);

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let ranges: Vec<_> = self.shards.iter().map(|shard| KeyRange::whole_shard(*shard)).collect();
        let gate = |state: &mut State| {
            server.require_ranges(state, &ranges, self.through, None)?;
            self.shards
                .iter()
                .try_for_each(|shard| server.require_history(state, *shard, self.after.complete_through()))
        };
        let changes = |engine: &dyn StorageEngine, ()| {
            Ok(journal::of_shards(engine, &self.shards, self.table, &self.after, self.through, LOG_PAGE_BYTES)?)
        };
        server.read_rows(gate, changes).await
    }
}

/// Hashes the next rows of a range, with their timestamps.
#[derive(Serialize, Deserialize)]
pub struct Checksum {
    pub range: KeyRange,
    pub at: Timestamp,
    /// Tables to skip, since replicas discard them at their own pace.
    pub dropped: BTreeSet<Oid>,
}

impl Operation for Checksum {
    /// With the part of the range that is left.
    type Output = (u64, Option<KeyRange>);

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let gate = |state: &mut State| server.require_ranges(state, std::slice::from_ref(&self.range), self.at, None);
        let checksum = |engine: &dyn StorageEngine, ()| {
            let (mut hash, mut rows) = (Xxh3::new(), 0);
            let rest = Scanner::new(engine, self.at).scan(&self.range, false, |key, written_at, value| {
                if let Some(value) = value.filter(|_| !self.dropped.contains(&table_of(key))) {
                    [key, &written_at.0.to_be_bytes(), value].iter().for_each(|part| hash.update(part));
                    rows += 1;
                }
                if rows < KEYS_PER_CHECKSUM { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;

            // Another replica may have hashed the rows that a purge has taken from this one.
            if server.latest_purge(self.range.shard())? > self.at {
                return Err(Refusal::Conflict);
            }
            Ok((hash.digest(), rest))
        };
        server.read_rows(gate, checksum).await
    }
}
