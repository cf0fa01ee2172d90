//! Trimming the log, and recording safe time for the next restart.
//!
//! The log is kept for a while, for the sake of members that are away. What every member has applied and synced serves
//! no one, and a busy replica trims that at once. Most records then go before RocksDB has written them to a file.

use crate::{Replica, State, log};
use henge_base::cluster::{Member, ReplicaKind};
use henge_paxos::{Applied, Frontier};
use henge_storage::Batch;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const CHECKPOINTS_PER_LOG: u32 = 20;

/// Past this size the log is trimmed early, and a peer that needs it copies the store instead.
const LOG_BYTES_MAX: u64 = 1 << 30;

/// Each trimming leaves a tombstone in the store, so an early one waits for this many records or this many bytes.
const EARLY_TRIM_RECORDS_MIN: usize = 256;
const EARLY_TRIM_BYTES_MIN: usize = 1 << 20;

/// Points to which the log may be trimmed later.
#[derive(Default)]
pub struct Checkpoints {
    /// With when each was taken, oldest first.
    timed: VecDeque<(Duration, Applied)>,
    /// It waits only for every member to have synced it.
    early: Option<Applied>,
    /// What has been logged since `early` was last taken.
    records: usize,
    bytes: usize,
    /// What this replica had applied when its last sync began.
    pub synced: Frontier,
}

impl Checkpoints {
    pub fn note_logged(&mut self, bytes: usize) {
        self.records += 1;
        self.bytes += bytes;
    }

    fn take_early_if_due(&mut self, applied: &Applied) {
        if self.early.is_none() && (self.records >= EARLY_TRIM_RECORDS_MIN || self.bytes >= EARLY_TRIM_BYTES_MIN) {
            (self.early, self.records, self.bytes) = (Some(applied.clone()), 0, 0);
        }
    }
}

impl Replica {
    pub(super) fn upkeep(&self, state: &mut State, now: Duration, batch: &mut Batch) {
        let safe_time = state.safe_time.get();
        if state.progress.safe_time < safe_time.min(state.paxos.applied().newest) {
            state.progress.safe_time = safe_time;
            log::put_meta(batch, log::PROGRESS, &state.progress);
        }

        let interval = self.options.log_kept_for / CHECKPOINTS_PER_LOG;
        if state.checkpoints.timed.back().is_none_or(|(taken_at, _)| now >= *taken_at + interval) {
            state.checkpoints.timed.push_back((now, state.paxos.applied().clone()));
            if self.may_trim(state, now) {
                self.trim_log(state, now, batch);
            }
        }

        if let Some(early) = &state.checkpoints.early
            && self.is_synced_by_others(state, early)
            && self.may_trim(state, now)
        {
            log::trim(batch, &mut state.progress, early);
            state.checkpoints.early = None;
        }
        state.checkpoints.take_early_if_due(state.paxos.applied());
    }

    /// A copy of the store, or of a shard, goes on from the log.
    fn may_trim(&self, state: &State, now: Duration) -> bool {
        !self.exports.any_open(now) && !state.progress.is_copying
    }

    /// This replica's own rows need no sync: a crash that keeps the trimming keeps all that was applied before it.
    fn is_synced_by_others(&self, state: &State, applied: &Applied) -> bool {
        let has_synced = |node| state.peers.last_synced(node).is_some_and(|synced| synced.covers(&applied.frontier));
        let mut members = state.paxos.view().configuration.everyone();
        members.all(|member| member.id == self.identity.id || has_synced(member.id))
    }

    fn trim_log(&self, state: &mut State, now: Duration, batch: &mut Batch) {
        let is_large = self.log_bytes.load(SeqCst) > LOG_BYTES_MAX;
        let mut surplus = if is_large { state.checkpoints.timed.len() / 2 } else { 0 };
        while let Some((taken_at, applied)) = state.checkpoints.timed.front() {
            if (surplus == 0 && now < *taken_at + self.options.log_kept_for) || !self.is_widely_applied(state, applied)
            {
                return;
            }
            if !state.progress.trimmed.frontier.covers(&applied.frontier) {
                log::trim(batch, &mut state.progress, applied);
            }
            state.checkpoints.timed.pop_front();
            surplus = surplus.saturating_sub(1);
        }
    }

    /// Whether as many full replicas as make a majority have these records in their rows. Until then, a
    /// log may be all that stands between the loss of one disk and the loss of a write.
    fn is_widely_applied(&self, state: &State, applied: &Applied) -> bool {
        let configuration = &state.paxos.view().configuration;
        let has_applied = |member: &Member| {
            let reported = state.peers.last_applied(member.id);
            member.id == self.identity.id || reported.is_some_and(|frontier| frontier.covers(&applied.frontier))
        };
        let full = || configuration.members.iter().filter(|member| member.kind == ReplicaKind::Full);
        let majority = configuration.members.iter().filter(|member| member.votes()).count() / 2 + 1;
        full().filter(|member| has_applied(member)).count() >= majority.min(full().count()).max(1)
    }
}
