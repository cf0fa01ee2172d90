//! Wrong clocks, changed retentions, expiry and very long pauses.
//!
//! Whatever is asked about the past must get the [model's](ledger) answer, or be refused. While only a minority of
//! each replica group's clocks has been wrong, the timestamps must also stay close to the true time.

mod clocks;
mod history;
mod ledger;
mod outages;
mod requests;

use crate::admin::machines_of;
use crate::faults::{self, Fault};
use crate::run::{CALM, Run, simulate};
use crate::world::{Climate, sleep};
use henge_base::Rule;
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::{Full, Witness};
use ledger::{Ledger, WAYS, Way};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

const HOUR: i64 = 3600;
const YEAR: i64 = 8766 * HOUR;
const SHARDS: u16 = 4;

/// A restart may push timestamps a second ahead, and a clock that is nearly right a little more.
const LEAD_MICROS_MAX: u64 = 1_500_000;

/// The log is trimmed so soon that a node which has been away must copy a store.
const FORGETFUL: Climate = Climate { log_kept_for: Duration::from_secs(1), ..CALM };

/// The script must pass as it is, and fail for one of a few seeds with the rule switched off.
fn rests_on<F: Future<Output = ()>>(rule: Rule, script: impl Fn(Arc<Run>) -> F) {
    let omitting = Climate { omitted: Some(rule), ..FORGETFUL };
    let caught = (0..4).find_map(|seed| Some((seed, simulate(seed, omitting, &script).err()?)));
    let (seed, failure) = caught.unwrap_or_else(|| panic!("nothing went wrong without {rule:?}"));
    println!("without {rule:?}: {failure:.200}");
    simulate(seed, FORGETFUL, &script).unwrap();
}

impl Run {
    fn set_clocks(&self, machines: Range<usize>, error_seconds: i64) {
        machines
            .for_each(|machine| self.world.state().machines[machine].wall_offset_micros = error_seconds * 1_000_000);
    }

    fn restart(&self, machines: Range<usize>) {
        machines.clone().for_each(|machine| self.world.crash(machine));
        machines.for_each(|machine| self.world.start(machine));
    }

    fn restart_with_retention(&self, machines: Range<usize>, seconds: u64) {
        for machine in machines.clone() {
            self.world.state().machines[machine].retention = Duration::from_secs(seconds);
        }
        self.restart(machines);
    }

    /// How far the highest timestamp on any node is ahead of the true time.
    fn lead_micros(&self) -> u64 {
        let dbs = self.world.machines().filter_map(|machine| self.world.db(machine));
        let newest = dbs.map(|db| db.replica().inspect(|state| state.clock())).max().unwrap_or_default();
        newest.unix_micros().saturating_sub(self.world.true_micros())
    }

    /// Adds a second replica group, waits for its shards, and returns its machines.
    async fn join_second(&self, size: usize) -> Range<usize> {
        let config = self.reconfigure(Reconfigure::Join([(2, self.new_members(&vec![Full; size]))].into())).await;
        self.settle().await.unwrap();
        let first = machines_of(&config, 2)[0];
        first..first + size
    }
}

async fn wait_a_while(run: &Run) {
    sleep(run.world.pick(500..6000)).await;
}

/// One fault of time, often beside an ordinary one. Every clock is right again afterwards.
async fn disturb(ledger: &Ledger, groups: &[Range<usize>], spares_majorities: bool) {
    let (run, world) = (&ledger.run, &ledger.run.world);
    let group = world.one_of(groups);
    let machine = world.pick(group.clone());
    let (one, error) = (machine..machine + 1, world.one_of(&[HOUR, -HOUR, 9 * HOUR, YEAR, -20 * YEAR, 150 * YEAR]));
    if world.chance(0.3) {
        faults::inflict(world, world.one_of(&[Fault::Crash, Fault::Isolate, Fault::Flaky, Fault::BounceAll])).await;
    }
    let kind = world.pick(0..10);
    world.note(format_args!("fault of time {kind}: m{machine} of {group:?}, {error} s"));
    match kind {
        0..2 if group.len() > 1 => {
            run.set_clocks(one.clone(), error);
            if world.chance(0.5) {
                run.restart(one);
            }
        }
        0..4 if !spares_majorities => {
            ledger.model.lock().majority_faults += 1;
            for error in [error, 0] {
                run.set_clocks(group.clone(), error);
                if world.chance(0.6) {
                    run.restart(group.clone());
                }
                wait_a_while(run).await;
                faults::mend(world);
            }
            sleep(1000).await;
            ledger.model.lock().majority_faults += 1;
        }
        0..6 => run.restart_with_retention(world.one_of(&[one, group]), world.one_of(&[3, 3, 3600, 100 * 86_400])),
        6 => world.crash(machine),
        7 => {
            world.set_paused(machine, true);
            sleep(world.pick(0..2000)).await;
            world.skip(Duration::from_secs(2 * 3600));
            sleep(6000).await;
        }
        _ => {
            let change = Reconfigure::Move { shard: world.pick(0..SHARDS), gid: world.pick(1..=groups.len() as u16) };
            let request = run.try_reconfigure(world.pick(0..u128::MAX), &change);
            tokio::time::timeout(Duration::from_secs(2), request).await.ok();
        }
    }
    wait_a_while(run).await;
    if ledger.model.lock().majority_faults == 0 {
        assert!(run.lead_micros() <= LEAD_MICROS_MAX, "the timestamps are {} µs ahead", run.lead_micros());
    }
    run.set_clocks(world.machines(), 0);
    faults::mend(world);
    sleep(2500).await;
}

type Tally = BTreeMap<Way, (usize, usize)>;

fn disturbed_run(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let retention = Duration::from_secs([3, 3600, 100 * 86_400][seed as usize % 3]);
    let mut model = None;
    let outcome = simulate(seed, Climate { retention, ..FORGETFUL }, async |run| {
        let world = &run.world;
        let kinds = world.one_of(&[&[Full][..], &[Full; 3], &[Full; 3], &[Full, Full, Witness]]);
        run.init(kinds, SHARDS).await;
        let mut groups = vec![world.machines()];
        if world.chance(0.5) {
            groups.push(run.join_second(world.one_of(&[1, 1, 3])).await);
        }
        let ledger = Ledger::open(&run).await;
        model = Some(ledger.model.clone());
        ledger.steps_for(2).await;
        ledger.start_load();
        for _ in 0..5 {
            disturb(&ledger, &groups, seed.is_multiple_of(2)).await;
        }
    });
    for (way, (answered, refused)) in model.map(|model| model.lock().tally.clone()).unwrap_or_default() {
        let total = tally.entry(way).or_default();
        *total = (total.0 + answered, total.1 + refused);
    }
    outcome.map(drop)
}

#[test]
fn the_past_is_answered_rightly_or_refused_under_any_seed() {
    let (seeds, mut tally) = (crate::seeds(1..3), Tally::new());
    let failures: Vec<_> = seeds.clone().filter_map(|seed| disturbed_run(seed, &mut tally).err()).collect();
    failures.iter().for_each(|failure| println!("{failure:.600}"));
    println!("seeds {seeds:?}: answered and refused {tally:?}, {} failures", failures.len());
    assert!(failures.is_empty());
    assert!(WAYS.iter().all(|way| tally[way].0 > 0), "some way of asking was always refused");
}
