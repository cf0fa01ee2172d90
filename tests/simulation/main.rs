//! A seeded simulator that runs real nodes on simulated time, networks and disks.
//!
//! `HENGE_SEEDS=100..200` chooses the seeds of `any_seed_survives`, and `HENGE_LOG=info` shows what
//! happens in them. A seed replays exactly for as long as the code stays the same.

mod admin;
mod bad_days;
mod bank;
mod concurrent_sql;
mod disk;
mod erasure;
mod faults;
mod hazards;
mod history;
mod hot_rows;
mod invariants;
mod large;
mod lists;
mod liveness;
mod model;
mod overload;
mod round_trips;
mod rules;
mod run;
mod schema_changes;
mod sequences;
mod shards;
mod time;
mod upgrades;
mod world;

use run::{Report, climate_of, simulate, some_kinds};
use std::ops::Range;

#[global_allocator]
static ALLOCATOR: henge_allocator::Allocator = henge_allocator::Allocator;

/// Each seed draws its own shape of cluster, mix of faults, and whether an operator is at work.
fn mixed_run(seed: u64) -> Result<Report, String> {
    mixed_run_in(seed, climate_of(seed))
}

fn mixed_run_in(seed: u64, climate: world::Climate) -> Result<Report, String> {
    simulate(seed, climate, |run| async move {
        let world = &run.world;
        run.init(some_kinds(world), 6).await;
        run.start_load(3, 2);
        if seed.is_multiple_of(3) {
            run.open_bank().await;
        }
        if seed.is_multiple_of(2) {
            run.spawn_client(run.clone().keep_reconfiguring(3));
        }
        let faults: Vec<_> = (0..world.pick(2..10)).map(|_| world.one_of(faults::ALL)).collect();
        faults::torment(world, &faults, 10).await;
    })
}

fn seeds(default: Range<u64>) -> Range<u64> {
    if let Ok(filter) = std::env::var("HENGE_LOG") {
        tracing_subscriber::fmt().with_env_filter(filter).without_time().try_init().ok();
    }
    let Ok(range) = std::env::var("HENGE_SEEDS") else { return default };
    let (first, end) = range.split_once("..").expect("HENGE_SEEDS is like 100..200");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn any_seed_survives() {
    let (seeds, mut commits, mut failures) = (seeds(0..12), 0, 0);
    for seed in seeds.clone() {
        match mixed_run(seed) {
            Ok(report) => commits += report.commits,
            Err(failure) => {
                println!("{failure:.600}");
                failures += 1;
            }
        }
    }
    println!("seeds {seeds:?}: {commits} commits checked, {failures} failures");
    assert_eq!(failures, 0);
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| mixed_run(seed).unwrap().trace;
    let first = trace(2);
    assert_eq!(trace(2), first);
    assert_ne!(trace(3), first);
}
