//! Keeping a node's timestamps in step with its group's time, and saying so when they are not.
//!
//! A node has three clocks. Its *wall clock* is the machine's, and is only a vote. The *group's time* is what the
//! votes agree on ([`GroupClock`]). Its *timestamps* are at or above the group's time and every timestamp that it has
//! heard of, and they alone order transactions. They can be ahead of the time, if a majority's clocks were or another
//! replica group's are. They then run at half speed until the time has caught up, so that old versions still expire,
//! and the moments in between go into the node's [`Doubts`].

use crate::{Replica, State, log};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::env::Lane;
use henge_base::scratch::ScratchFile;
use henge_base::{Env, Rule, Timestamp, VersionRange};
use henge_coordinator::clock::{GroupClock, LocalTime, Reckoning, TOLERANCE};
use henge_coordinator::{Doubts, Period};
use henge_storage::Batch;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A wall clock that is further than this from the group's time is reported as wrong.
const WRONG_FROM: Duration = Duration::from_millis(500);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// In place of an offset, until there is a reckoning.
const UNKNOWN: i64 = i64::MIN;

/// The machine's [`Env`], with the cluster's time in place of its wall clock. Everything above the replica gets this
/// one, so `now()` in SQL names the same moments as timestamps do, on a node whose clock is wrong as well.
pub struct ClusterEnv {
    machine: Arc<dyn Env>,
    reckoning_offset_micros: AtomicI64,
    /// The same, but unknown while no majority bears the reckoning out.
    confirmed_offset_micros: AtomicI64,
    newest_micros: AtomicU64,
}

impl ClusterEnv {
    pub(super) fn new(machine: Arc<dyn Env>) -> Self {
        Self {
            machine,
            reckoning_offset_micros: UNKNOWN.into(),
            confirmed_offset_micros: UNKNOWN.into(),
            newest_micros: AtomicU64::default(),
        }
    }

    pub(super) fn local_time(&self) -> LocalTime {
        // In this order, a delay between the two makes a reckoning late, and never early.
        let wall_micros = self.machine.wall_micros();
        LocalTime { wall_micros, monotonic: self.machine.monotonic() }
    }

    pub(super) fn note_newest(&self, newest: Timestamp) {
        self.newest_micros.fetch_max(newest.unix_micros(), Relaxed);
    }
}

#[deny(clippy::missing_trait_methods)]
impl Env for ClusterEnv {
    fn wall_micros(&self) -> u64 {
        let local = self.local_time();
        let time = match self.reckoning_offset_micros.load(Relaxed) {
            UNKNOWN => local.wall_micros,
            offset_micros => Reckoning { offset_micros }.read(local),
        };
        // Timestamps are often a little ahead, and a moment that is taken after a commit must still include it.
        let newest = self.newest_micros.load(Relaxed);
        if (time..time + TOLERANCE.as_micros() as u64).contains(&newest) { newest } else { time }
    }

    fn monotonic(&self) -> Duration {
        self.machine.monotonic()
    }

    fn random(&self) -> u64 {
        self.machine.random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.machine.spawn(task);
    }

    fn spawn_urgent(&self, task: BoxFuture<'static, ()>) {
        self.machine.spawn_urgent(task);
    }

    fn spawn_blocking(&self, task: BoxFuture<'static, ()>) {
        self.machine.spawn_blocking(task);
    }

    fn flush(&self) {
        self.machine.flush();
    }

    fn send(&self, address: &str, lane: Lane, frame: Bytes) {
        self.machine.send(address, lane, frame);
    }

    fn scratch_file(&self) -> henge_base::Result<Arc<dyn ScratchFile>> {
        self.machine.scratch_file()
    }

    fn free_disk_bytes(&self) -> u64 {
        self.machine.free_disk_bytes()
    }

    fn versions(&self) -> VersionRange {
        self.machine.versions()
    }

    fn omitted_rule(&self) -> Option<Rule> {
        self.machine.omitted_rule()
    }
}

#[derive(Default)]
pub struct Timekeeping {
    pub clock: GroupClock,
    pub doubts: Doubts,
    has_unsaved_doubts: bool,
    /// When the timestamps were last found ahead of the time, if they still were at the last tick, and where.
    ahead: Option<(Duration, Timestamp)>,
    complained_at: Option<Duration>,
}

impl Timekeeping {
    pub fn resume(doubts: Doubts) -> Self {
        Self { doubts, ..Self::default() }
    }

    pub fn doubt(&mut self, periods: &[Period]) {
        for period in periods {
            self.has_unsaved_doubts |= self.doubts.add(*period);
        }
    }
}

/// What replica groups tell each other of the time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimeReport {
    pub newest: Timestamp,
    pub doubts: Doubts,
    /// Moments to refuse for now. They are not stored, since the clocks may yet step back again.
    pub disputed: Option<Period>,
}

/// What operators are shown of a node's clocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClockStatus {
    /// How far its wall clock is ahead of the group's time, or behind if negative.
    pub offset_micros: i64,
    /// How far the timestamps are ahead of the group's time.
    pub lead_micros: u64,
}

impl ClockStatus {
    /// What is amiss, in a sentence.
    pub fn complaint(self) -> Option<String> {
        let offset = Duration::from_micros(self.offset_micros.unsigned_abs());
        let lead = Duration::from_micros(self.lead_micros);
        if offset > WRONG_FROM {
            let side = if self.offset_micros > 0 { "ahead of" } else { "behind" };
            Some(format!("this node's clock is {offset:.1?} {side} the cluster's time, and is not used"))
        } else if lead > TOLERANCE {
            Some(format!("the cluster's timestamps are {lead:.1?} ahead of this replica group's clocks"))
        } else {
            None
        }
    }
}

impl State {
    /// Whether this node hears enough of its group to speak for the group's time. Until then its timestamps stand still.
    pub fn knows_the_time(&self) -> bool {
        self.time.clock.is_confirmed()
    }
}

impl Replica {
    /// The time that timestamps must keep up with, or 0 while too few clocks are heard to say.
    pub(super) fn confirmed_micros(&self, state: &State) -> u64 {
        let local = self.cluster_env.local_time();
        if !self.obeys(Rule::TimeNeedsMajority) {
            return local.wall_micros;
        }
        state.time.clock.confirmed_micros(local).unwrap_or(0)
    }

    /// Likewise without the lock, by what the last tick or heartbeat found.
    pub(super) fn last_confirmed_micros(&self) -> u64 {
        let local = self.cluster_env.local_time();
        if !self.obeys(Rule::TimeNeedsMajority) {
            return local.wall_micros;
        }
        match self.cluster_env.confirmed_offset_micros.load(Relaxed) {
            UNKNOWN => 0,
            offset_micros => Reckoning { offset_micros }.read(local),
        }
    }

    /// One tick. New doubts go into `batch`.
    pub(super) fn keep_time(&self, state: &mut State, batch: &mut Batch) {
        let local = self.update_clock(state);
        let status = self.clock_status_in(state);

        // Counting from where they were a tick ago, and not from where they are, keeps the steps that several nodes
        // take from adding up.
        let is_ahead = self.confirmed_micros(state) > 0 && Duration::from_micros(status.lead_micros) > TOLERANCE;
        if let Some((then, newest)) = state.time.ahead.take().filter(|_| is_ahead) {
            state.paxos.observe(newest.plus((local.monotonic - then) / 2));
        }
        state.time.ahead = is_ahead.then(|| (local.monotonic, state.paxos.clock()));

        if std::mem::take(&mut state.time.has_unsaved_doubts) {
            log::put_meta(batch, log::DOUBTS, &state.time.doubts);
        }

        if state.time.complained_at.is_none_or(|then| local.monotonic >= then + COMPLAIN_EVERY) {
            match status.complaint() {
                Some(complaint) => {
                    tracing::warn!("{complaint}");
                    state.time.complained_at = Some(local.monotonic);
                }
                None if state.time.complained_at.take().is_some() => tracing::info!("the clocks agree again"),
                None => {}
            }
        }
    }

    pub(super) fn update_clock(&self, state: &mut State) -> LocalTime {
        let (local, configuration) = (self.cluster_env.local_time(), &state.paxos.view().configuration);
        let knew_the_time = state.knows_the_time();
        let doubted = state.time.clock.update(self.identity.id, configuration, local, state.paxos.clock());
        state.time.doubt(doubted.as_slice());
        let shown = state.time.clock.shown_in_dispute(local.monotonic);
        state.time.doubt(shown.as_slice());
        if !knew_the_time && state.knows_the_time() {
            state.wake_all();
        }

        // Timestamps that were in doubt when they stopped may have fallen behind, and the writes that they date were
        // made in the moments that they are about to skip.
        let (newest, time) = (state.paxos.clock(), Timestamp::from_unix_micros(self.confirmed_micros(state)));
        let was_in_doubt = |moment| state.time.doubts.around(moment).is_some();
        if time > newest.plus(TOLERANCE) && (was_in_doubt(newest) || was_in_doubt(newest.minus(TOLERANCE))) {
            state.time.doubt(&[Period { first: newest.minus(TOLERANCE), last: time }]);
        }

        if let Some(reckoning) = state.time.clock.reckoning() {
            self.cluster_env.reckoning_offset_micros.store(reckoning.offset_micros, Relaxed);
        }
        let confirmed = state.time.clock.reckoning().filter(|_| state.knows_the_time());
        self.cluster_env.confirmed_offset_micros.store(confirmed.map_or(UNKNOWN, |it| it.offset_micros), Relaxed);
        local
    }

    /// The group's time, as well as this node knows it.
    pub(super) fn reckoned_time(&self, state: &State) -> Option<Timestamp> {
        let reckoning = state.time.clock.reckoning()?;
        Some(Timestamp::from_unix_micros(reckoning.read(self.cluster_env.local_time())))
    }

    pub fn clock_status(&self) -> ClockStatus {
        self.clock_status_in(&self.lock())
    }

    fn clock_status_in(&self, state: &State) -> ClockStatus {
        let Some(reckoning) = state.time.clock.reckoning() else { return ClockStatus::default() };
        let local = self.cluster_env.local_time();
        let time = reckoning.read(local);
        ClockStatus {
            offset_micros: local.wall_micros as i64 - time as i64,
            lead_micros: state.paxos.clock().unix_micros().saturating_sub(time),
        }
    }

    pub fn knows_the_time(&self) -> bool {
        self.lock().knows_the_time()
    }

    pub fn time_report(&self) -> TimeReport {
        let state = &mut *self.lock();
        let local = self.update_clock(state);
        TimeReport {
            newest: self.issue_timestamp(state),
            doubts: state.time.doubts.clone(),
            disputed: state.time.clock.disputed(local.monotonic),
        }
    }

    pub fn note_time_report(&self, report: &TimeReport) {
        self.observe(report.newest);
        self.lock().time.doubt(report.doubts.periods());
    }
}
