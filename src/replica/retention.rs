//! Discarding history, and knowing how much of it is gone.
//!
//! The store drops an old version whenever it gets round to it, and a read that needed that version would find some
//! other, or none, and never notice. So each replica keeps a *mark* at or above everything that its rows may have lost,
//! and refuses to read below it. The retention only says how fast the mark rises: it differs between nodes and changes
//! with a restart, so it says nothing of what is still there.
//!
//! - The mark is synced before the store is told of it, and it never falls.
//! - Rows that come from another replica bring its mark with them, which stands still while they are being copied.
//! - A read that the mark overtakes is checked again when it ends.
//!
//! A version must be older than the retention by two measures before it goes: by its timestamp, and by the time for
//! which this node has been running. A clock that leaps a year ahead therefore discards nothing early.

use crate::{Replica, State, log};
use henge_base::{Oid, Result, Rule, ShardId, Timestamp};
use henge_storage::expiry::Expiry;
use henge_storage::{Batch, Column};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Lets most reads that begin just within the retention finish.
const EXPIRY_MARGIN: Duration = Duration::from_secs(1);

/// History outlasts the retention by up to one part in this many.
const MILESTONES_PER_RETENTION: u32 = 32;

/// Versions that were replaced at or below the mark, and log entries of such times, may be gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Discarded {
    everywhere: Timestamp,
    /// Higher marks, which shards brought from their earlier owners.
    in_shards: BTreeMap<ShardId, Timestamp>,
}

impl Discarded {
    pub fn mark_of(&self, shard: ShardId) -> Timestamp {
        self.in_shards.get(&shard).map_or(self.everywhere, |mark| self.everywhere.max(*mark))
    }

    pub(super) fn highest_mark(&self) -> Timestamp {
        self.in_shards.values().copied().fold(self.everywhere, Timestamp::max)
    }

    pub(super) fn raise_everywhere(&mut self, mark: Timestamp) {
        self.everywhere = self.everywhere.max(mark);
        self.in_shards.retain(|_, inherited| *inherited > mark);
    }

    pub(super) fn raise_in(&mut self, shard: ShardId, mark: Timestamp) {
        if mark > self.mark_of(shard) {
            self.in_shards.insert(shard, mark);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.raise_everywhere(other.everywhere);
        other.in_shards.iter().for_each(|(shard, mark)| self.raise_in(*shard, *mark));
    }
}

/// How long this node has run, over all its restarts, and how far safe time had got along the way.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Uptime {
    total: Duration,
    /// Oldest first.
    milestones: VecDeque<(Duration, Timestamp)>,
}

impl Uptime {
    /// Adds `elapsed`, and returns a safe time that this node had reached a whole `retention` of running ago.
    fn advance(&mut self, elapsed: Duration, safe_time: Timestamp, retention: Duration) -> Timestamp {
        self.total += elapsed;
        let interval = retention / MILESTONES_PER_RETENTION;
        if self.milestones.back().is_none_or(|(passed_at, _)| self.total - *passed_at >= interval) {
            self.milestones.push_back((self.total, safe_time));
        }
        let mut reached = Timestamp::ZERO;
        while let Some((_, time)) = self.milestones.pop_front_if(|(passed_at, _)| self.total - *passed_at >= retention)
        {
            reached = time;
        }
        reached
    }
}

pub struct Retention {
    pub discarded: Discarded,
    pub uptime: Uptime,
    /// The monotonic time up to which `uptime` has been counted.
    pub counted_to: Duration,
}

impl Replica {
    /// The earliest time at which the shard may be read.
    pub fn oldest_time(&self, state: &State, shard: ShardId) -> Timestamp {
        // Timestamps that have run ahead of the time make nothing older.
        let present = state.safe_time().min(self.reckoned_time(state).unwrap_or(Timestamp::MAX));
        present.minus(self.options.retention).max(self.discarded_through(state, shard))
    }

    pub fn discarded_through(&self, state: &State, shard: ShardId) -> Timestamp {
        let mark = state.retention.discarded.mark_of(shard);
        if self.obeys(Rule::ReadsStayAboveTheMark) { mark } else { Timestamp::ZERO }
    }

    /// Raises the mark, and lets the engine discard what lies below it. `dropped_by` gives the tables that had been
    /// dropped by some time.
    pub async fn expire(&self, dropped_by: impl FnOnce(Timestamp) -> Result<BTreeSet<Oid>>) {
        self.log_bytes.store(self.engine.size(Column::Log, &[], &[0xff]), SeqCst);
        let Some((now, horizon)) = self.raise_mark() else { return };
        if self.obeys(Rule::MarkIsSyncedFirst) && !self.await_sync().await {
            return;
        }
        match dropped_by(horizon) {
            Ok(dropped) => self.engine.expire(Expiry { now, horizon, dropped }),
            Err(error) => self.report_damage(&error),
        }
    }

    /// Returns safe time and the mark, both written but not yet synced.
    fn raise_mark(&self) -> Option<(Timestamp, Timestamp)> {
        let (state, now) = (&mut *self.lock(), self.env.monotonic());
        // A compaction takes keys even from under a snapshot, and the copier has been told the mark already.
        if self.exports.any_unfinished(now) || state.progress.is_copying {
            return None;
        }
        let (safe_time, retention) = (state.safe_time(), self.options.retention);
        let Retention { discarded, uptime, counted_to } = &mut state.retention;
        let by_uptime = uptime.advance(now - std::mem::replace(counted_to, now), safe_time, retention);
        let by_timestamps = safe_time.minus(retention.saturating_add(EXPIRY_MARGIN));
        discarded.raise_everywhere(by_timestamps.min(by_uptime));
        let mark = discarded.everywhere;
        self.expiries.fetch_add(1, SeqCst);

        // Decisions expire by safe time, so after a restart the clock must resume at or above it.
        state.progress.safe_time = safe_time;
        let mut batch = Batch::default();
        log::put_meta(&mut batch, log::DISCARDED, discarded);
        log::put_meta(&mut batch, log::UPTIME, uptime);
        log::put_meta(&mut batch, log::PROGRESS, &state.progress);
        self.process_ready_with(state, batch, |_| {});
        Some((safe_time, mark))
    }
}
