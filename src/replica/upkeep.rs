//! Trimming the log, and recording safe time for the next restart.

use crate::{Replica, State, log};
use henge_base::cluster::{Member, ReplicaKind};
use henge_paxos::Applied;
use henge_storage::Batch;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const CHECKPOINTS_PER_LOG: u32 = 20;

/// Past this size the log is trimmed early, and a peer that needs it copies the store instead.
const LOG_BYTES_MAX: u64 = 1 << 30;

/// Points to which the log may be trimmed later, oldest first.
#[derive(Default)]
pub struct Checkpoints(VecDeque<(Duration, Applied)>);

impl Replica {
    pub(super) fn upkeep(&self, state: &mut State, now: Duration, batch: &mut Batch) {
        let safe_time = state.safe_time.get();
        if state.progress.safe_time < safe_time.min(state.paxos.applied().newest) {
            state.progress.safe_time = safe_time;
            log::put_meta(batch, log::PROGRESS, &state.progress);
        }

        let interval = self.options.log_kept_for / CHECKPOINTS_PER_LOG;
        if state.checkpoints.0.back().is_none_or(|(taken_at, _)| now >= *taken_at + interval) {
            state.checkpoints.0.push_back((now, state.paxos.applied().clone()));
            if !self.exports.any_open(now) && !state.progress.is_copying {
                self.trim_log(state, now, batch);
            }
        }
    }

    fn trim_log(&self, state: &mut State, now: Duration, batch: &mut Batch) {
        let is_large = self.log_bytes.load(SeqCst) > LOG_BYTES_MAX;
        let mut surplus = if is_large { state.checkpoints.0.len() / 2 } else { 0 };
        while let Some((taken_at, applied)) = state.checkpoints.0.front() {
            if (surplus == 0 && now < *taken_at + self.options.log_kept_for) || !self.is_widely_applied(state, applied)
            {
                return;
            }
            if !state.progress.trimmed.frontier.covers(&applied.frontier) {
                log::trim(batch, &mut state.progress, applied);
            }
            state.checkpoints.0.pop_front();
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
