//! The time of day, as a replica group agrees on it.
//!
//! Timestamps never fall, and every message spreads the highest, so a wall clock that was believed for a moment
//! would move them for good. No single clock is believed. Each heartbeat reports the sender's, and echoes the
//! receiver's last heartbeat, which bounds the report's age however long it was held up. A node thus knows an
//! interval that holds each voter's clock now, and from those it takes two bounds:
//!
//! - the latest time that a majority of the clocks have reached, and
//! - the earliest time that a majority of them have not passed.
//!
//! While only a minority is wrong, each of those majorities has a right clock in it, so the true time lies between
//! the bounds. The node keeps its own reckoning there. The reckoning runs on the monotonic clock, and gives way to
//! the node's wall clock, which is more exact than any report, whenever the two are close.
//!
//! A majority can be wrong too, and in a group of one it is the only clock. So when the clocks of a group that was in
//! agreement all step, the node goes on by its reckoning until the step has lasted for as long as it is large, or for
//! five minutes. A node that has just started has no reckoning, and takes what the majority says. If the clocks that
//! it hears disagree, it can only guess, and vouches for no moment from then on until a majority bears the guess out.
//!
//! Nothing here bears on the order of transactions. It decides only which moment a timestamp stands for, and it
//! reports the moments for which that is in [doubt](crate::Doubts).

use crate::Period;
use henge_base::{NodeId, Timestamp};
use henge_paxos::Configuration;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// Clocks this close agree. It is above the second by which a restart may push timestamps ahead.
pub const TOLERANCE: Duration = Duration::from_millis(1500);
const TOLERANCE_MICROS: u64 = TOLERANCE.as_micros() as u64;

/// How far a node's own clock may be from its reckoning and still be used: the most that it can move the group's time.
const OWN_CLOCK_OFFSET_MICROS_MAX: u64 = 100_000;

const READING_AGE_MAX: Duration = Duration::from_secs(2);
const STEP_AWAITED_FOR_MAX: Duration = Duration::from_secs(300);

/// What a heartbeat says of the sender's clocks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClockReport {
    wall_micros: u64,
    /// On the sender's monotonic clock.
    sent_at: Duration,
    /// For each peer, a time that its monotonic clock had reached when this was sent.
    echoes: Vec<(NodeId, Duration)>,
}

/// One node's two clocks, read together.
#[derive(Clone, Copy, Debug)]
pub struct LocalTime {
    pub monotonic: Duration,
    pub wall_micros: u64,
}

impl LocalTime {
    /// A wall clock beyond the range of timestamps counts as one that was never set, and so began at 1970.
    fn plausible_wall_micros(self) -> u64 {
        if self.wall_micros <= Timestamp::WALL_MICROS_MAX { self.wall_micros } else { micros(self.monotonic) }
    }
}

fn micros(span: Duration) -> u64 {
    span.as_micros() as u64
}

/// A peer's wall clock, as it stood at some moment between two of this node's.
#[derive(Clone, Copy, Debug)]
struct Reading {
    wall_micros: u64,
    taken_after: Duration,
    received_at: Duration,
}

/// The least and the most that a clock may show now, in microseconds since 1970.
#[derive(Clone, Copy, Debug)]
struct Interval {
    least: u64,
    most: u64,
}

impl Interval {
    fn nearest_to(self, time: u64) -> u64 {
        time.max(self.least).min(self.most)
    }

    fn agrees_with(self, time: u64) -> bool {
        self.nearest_to(time).abs_diff(time) <= TOLERANCE_MICROS
    }
}

/// The time of day, as its distance from the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reckoning {
    pub offset_micros: i64,
}

impl Reckoning {
    fn showing(time: u64, now: Duration) -> Self {
        Self { offset_micros: time as i64 - micros(now) as i64 }
    }

    fn at(self, now: Duration) -> u64 {
        micros(now).saturating_add_signed(self.offset_micros)
    }

    /// Microseconds since 1970: the node's own wall clock if that is close enough.
    pub fn read(self, local: LocalTime) -> u64 {
        let reckoned = self.at(local.monotonic);
        if local.wall_micros.abs_diff(reckoned) <= OWN_CLOCK_OFFSET_MICROS_MAX { local.wall_micros } else { reckoned }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Standing {
    /// Too few clocks have been heard lately. The reckoning may drift, so timestamps do not follow it.
    #[default]
    Unconfirmed,
    /// It lies between the bounds, though no majority has agreed with it.
    Bounded,
    /// A majority has agreed with it, and it has run without a break since.
    Agreed,
    /// It was agreed, and then the clocks stepped by this much.
    Disputed { since: Duration, step_micros: i64 },
}

#[derive(Debug, Default)]
pub struct GroupClock {
    readings: BTreeMap<NodeId, Reading>,
    /// When each peer's last report left by its monotonic clock, and when it arrived by this node's.
    last_heard: BTreeMap<NodeId, (Duration, Duration)>,
    reckoning: Option<Reckoning>,
    standing: Standing,
    /// Where the reckoning began, if that was a guess with which no majority has agreed since.
    guessed_from: Option<u64>,
}

impl GroupClock {
    pub fn report(&self, local: LocalTime) -> ClockReport {
        let echo = |(node, (sent_at, received_at)): (&NodeId, &(Duration, Duration))| {
            // The peer's monotonic clock may run a tenth slower than this one.
            let held_for = local.monotonic.saturating_sub(*received_at);
            (held_for <= READING_AGE_MAX).then(|| (*node, sent_at.saturating_add(held_for / 10 * 9)))
        };
        ClockReport {
            wall_micros: local.plausible_wall_micros(),
            sent_at: local.monotonic,
            echoes: self.last_heard.iter().filter_map(echo).collect(),
        }
    }

    pub fn on_report(&mut self, me: NodeId, now: Duration, from: NodeId, report: &ClockReport) {
        self.last_heard.insert(from, (report.sent_at, now));

        // An echo from the future is of a heartbeat that was sent before this machine last booted.
        let echo = report.echoes.iter().find(|(node, echo)| *node == me && *echo <= now);
        let Some(&(_, taken_after)) = echo else { return };
        if self.readings.get(&from).is_none_or(|known| known.taken_after <= taken_after) {
            let wall_micros = report.wall_micros.min(Timestamp::WALL_MICROS_MAX);
            self.readings.insert(from, Reading { wall_micros, taken_after, received_at: now });
        }
    }

    /// The best guess at the time of day. `None` until a majority of the clocks has been heard once.
    pub fn reckoning(&self) -> Option<Reckoning> {
        self.reckoning
    }

    /// Whether a majority of the clocks bounds the reckoning.
    pub fn is_confirmed(&self) -> bool {
        self.standing != Standing::Unconfirmed
    }

    /// The time that timestamps should keep up with, if it is confirmed.
    pub fn confirmed_micros(&self, local: LocalTime) -> Option<u64> {
        let reckoning = self.reckoning.filter(|_| self.is_confirmed())?;
        Some(reckoning.read(local))
    }

    /// The moments that would be in doubt if a guess proved wrong, or a step backwards that is being waited out right.
    pub fn disputed(&self, now: Duration) -> Option<Period> {
        let reckoned = self.reckoning?.at(now);
        if let Some(first) = self.guessed_from {
            return Some(Period::of_micros(first.min(reckoned), reckoned + TOLERANCE_MICROS));
        }
        let Standing::Disputed { step_micros: step @ ..0, .. } = self.standing else { return None };
        Some(Period::of_lead(reckoned.saturating_add_signed(step), reckoned))
    }

    /// The moments that the clocks show now, while a step backwards is being waited out. If they are right, these
    /// moments' writes are dated later. Unlike [`Self::disputed`], that must be remembered through a restart or a break.
    pub fn shown_in_dispute(&self, now: Duration) -> Option<Period> {
        let Standing::Disputed { step_micros: step @ ..0, .. } = self.standing else { return None };
        let shown = self.reckoning?.at(now).saturating_add_signed(step);
        Some(Period::of_micros(shown.saturating_sub(TOLERANCE_MICROS), shown + TOLERANCE_MICROS))
    }

    /// Brings the reckoning up to date, and returns the moments that this puts in doubt. Call it every few
    /// milliseconds. `newest` is the highest timestamp that the node knows of.
    pub fn update(
        &mut self,
        me: NodeId,
        configuration: &Configuration,
        local: LocalTime,
        newest: Timestamp,
    ) -> Option<Period> {
        let (now, newest) = (local.monotonic, newest.unix_micros());
        let clocks = self.clocks_of_voters(me, configuration, local);
        let reached = configuration.agreed(|node| clocks.get(&node).map(|clock| clock.least));
        let not_passed = configuration.agreed(|node| clocks.get(&node).map(|clock| Reverse(clock.most)));
        let (Some(least), Some(Reverse(most))) = (reached, not_passed) else {
            self.standing = Standing::Unconfirmed;
            return None;
        };
        let is_shown = |time: u64| clocks.values().any(|clock| clock.agrees_with(time));
        let is_agreed =
            |time: u64| configuration.agreed(|node| clocks.get(&node).is_some_and(|clock| clock.agrees_with(time)));

        // After a break, a reckoning that no clock bears out may have drifted. The node starts again from its own
        // clock if a majority agrees with that, since the first reports may have been held up. Otherwise the newest
        // timestamp is the one time that is sure to have come.
        let is_resuming = !self.is_confirmed();
        let own = local.plausible_wall_micros();
        let former = self.reckoning.map(|reckoning| reckoning.at(now));
        let trusted = former.filter(|time| !is_resuming || is_shown(*time)).or_else(|| is_agreed(own).then_some(own));
        let reckoned = trusted.unwrap_or(newest);

        // With a voter down and another wrong, the bounds are far apart. The clocks that agree with the reckoning
        // then keep it from drifting, and the slowest of them counts, since only a fast one does lasting harm.
        let slowest = clocks.values().filter(|clock| clock.agrees_with(reckoned)).min_by_key(|clock| clock.most);
        let wanted = Interval { least, most }.nearest_to(slowest.map_or(reckoned, |clock| clock.nearest_to(reckoned)));
        let wanted = Reckoning::showing(wanted, now).read(local);

        let time = if self.waits_out_step(now, reckoned, wanted, newest) { reckoned } else { wanted };
        self.reckoning = Some(Reckoning::showing(time, now));
        let is_behind_timestamps = newest > time + TOLERANCE_MICROS;
        self.standing = match self.standing {
            _ if is_behind_timestamps => Standing::Bounded,
            _ if is_agreed(time) => Standing::Agreed,
            Standing::Unconfirmed => Standing::Bounded,
            Standing::Disputed { .. } if time == wanted => Standing::Bounded,
            standing => standing,
        };

        let guessed_from = self.guessed_from;
        self.guessed_from = guessed_from.or(trusted.is_none().then_some(time)).filter(|_| !is_agreed(time));

        let skips = former.is_some_and(|former| time > former + TOLERANCE_MICROS);
        if let Some(first) = guessed_from.filter(|_| skips) {
            // The guess followed a slow clock, so every write since then is dated too early.
            Some(Period::of_micros(first.min(time), time))
        } else if is_behind_timestamps {
            Some(Period::of_lead(time, newest))
        } else if !is_resuming && skips {
            // The node was at work throughout, so the moments that it skips were not idle ones.
            Some(Period::of_micros(reckoned, time))
        } else if !is_shown(time) || matches!(self.standing, Standing::Disputed { .. }) {
            Some(Period::of_micros(time, time + TOLERANCE_MICROS))
        } else {
            None
        }
    }

    fn clocks_of_voters(
        &self,
        me: NodeId,
        configuration: &Configuration,
        local: LocalTime,
    ) -> BTreeMap<NodeId, Interval> {
        let now = local.monotonic;
        let clock_of = |node: NodeId| {
            if node == me {
                let wall_micros = local.plausible_wall_micros();
                return Some(Interval { least: wall_micros, most: wall_micros });
            }
            let reading = self.readings.get(&node).filter(|reading| now <= reading.taken_after + READING_AGE_MAX)?;
            let since = |moment: Duration| reading.wall_micros + micros(now.saturating_sub(moment));
            Some(Interval { least: since(reading.received_at), most: since(reading.taken_after) })
        };
        let voters = configuration.everyone().filter(|member| member.votes());
        voters.filter_map(|member| Some((member.id, clock_of(member.id)?))).collect()
    }

    /// Whether to keep to `reckoned` for now, although the clocks say `wanted`.
    fn waits_out_step(&mut self, now: Duration, reckoned: u64, wanted: u64, newest: u64) -> bool {
        let step_micros = wanted as i64 - reckoned as i64;
        // Waiting spares the timestamps nothing once a peer has taken them there.
        let is_taken = wanted > reckoned && wanted <= newest + TOLERANCE_MICROS;
        if step_micros.unsigned_abs() <= TOLERANCE_MICROS || is_taken {
            return false;
        }
        let since = match self.standing {
            Standing::Unconfirmed | Standing::Bounded => return false,
            Standing::Disputed { since, step_micros: earlier } if earlier.abs_diff(step_micros) <= TOLERANCE_MICROS => {
                since
            }
            Standing::Agreed | Standing::Disputed { .. } => now,
        };
        self.standing = Standing::Disputed { since, step_micros };
        now < since + Duration::from_micros(step_micros.unsigned_abs()).min(STEP_AWAITED_FOR_MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::cluster::{Member, ReplicaKind};

    const START_MICROS: i64 = 1_800_000_000_000_000;
    const HOUR: i64 = 3600;

    fn voters(count: NodeId) -> Configuration {
        let member = |id| Member { id, address: String::new(), site: String::new(), kind: ReplicaKind::Full };
        Configuration { members: (1..=count).map(member).collect(), ..Configuration::default() }
    }

    /// Node 1's clock, among voters whose wall clocks are wrong by some seconds, or who are down.
    #[derive(Default)]
    struct Group {
        clock: GroupClock,
        now: Duration,
        newest: Timestamp,
        has_doubted: bool,
    }

    impl Group {
        /// Returns the error of the confirmed time at the end, in whole seconds.
        fn run(&mut self, seconds: u64, errors: &[Option<i64>]) -> Option<i64> {
            let configuration = voters(errors.len() as NodeId);
            let mut error = None;
            for _ in 0..seconds * 10 {
                self.now += Duration::from_millis(100);
                let (now, true_micros) = (self.now, START_MICROS + micros(self.now) as i64);
                let wall = |error: i64| (true_micros + error * 1_000_000) as u64;
                for (node, error) in (1..).zip(errors).skip(1) {
                    let Some(error) = error else { continue };
                    let report = ClockReport { wall_micros: wall(*error), sent_at: now, echoes: vec![(1, now)] };
                    self.clock.on_report(1, now, node, &report);
                }
                let local = LocalTime { monotonic: now, wall_micros: wall(errors[0].unwrap()) };
                self.has_doubted |= self.clock.update(1, &configuration, local, self.newest).is_some();
                let confirmed = self.clock.confirmed_micros(local);
                self.newest = self.newest.max(Timestamp::from_unix_micros(confirmed.unwrap_or(0)));
                error = confirmed.map(|time| (time as i64 - true_micros) / 1_000_000);
            }
            error
        }
    }

    #[test]
    fn one_wrong_clock_of_three_moves_nothing_even_with_another_down() {
        for error in [3, -3, HOUR, -HOUR, 200 * 8766 * HOUR] {
            for wrong in [[Some(error), Some(0), Some(0)], [Some(0), Some(error), None], [Some(error), Some(0), None]] {
                let mut group = Group::default();
                group.run(1, &[Some(0); 3]);
                assert_eq!((group.run(400, &wrong), group.has_doubted), (Some(0), false), "{wrong:?}");
            }
            assert_eq!(Group::default().run(1, &[Some(error), Some(0), Some(0)]), Some(0));
        }
    }

    #[test]
    fn a_node_that_hears_no_majority_confirms_no_time() {
        let mut group = Group::default();
        assert_eq!(group.run(1, &[Some(HOUR), None, None]), None);
        assert_eq!(group.run(1, &[Some(HOUR), Some(0), None]), Some(0));
        assert_eq!(group.run(3, &[Some(HOUR), None, None]), None);
    }

    #[test]
    fn a_first_report_that_was_held_up_puts_nothing_in_doubt() {
        let mut group = Group { now: Duration::from_millis(1900), ..Group::default() };
        let report = ClockReport {
            wall_micros: START_MICROS as u64,
            sent_at: Duration::ZERO,
            echoes: vec![(1, Duration::ZERO)],
        };
        group.clock.on_report(1, group.now, 2, &report);
        let local = LocalTime { monotonic: group.now, wall_micros: START_MICROS as u64 + micros(group.now) };
        assert_eq!(group.clock.update(1, &voters(3), local, Timestamp::ZERO), None);
        assert_eq!(group.clock.confirmed_micros(local), Some(local.wall_micros));
        assert_eq!((group.run(1, &[Some(0); 3]), group.has_doubted), (Some(0), false));
    }

    #[test]
    fn a_step_of_the_majority_is_followed_only_once_it_has_lasted() {
        for step in [HOUR, -HOUR] {
            let mut group = Group::default();
            group.run(1, &[Some(0)]);
            assert_eq!(group.run(299, &[Some(step)]), Some(0));
            assert_eq!(group.clock.disputed(group.now).is_some(), step < 0);
            group.run(1, &[Some(0)]);
            assert_eq!(group.run(299, &[Some(step)]), Some(0));
            assert_eq!((group.run(2, &[Some(step)]), group.has_doubted), (Some(step), true));
        }
    }
}
