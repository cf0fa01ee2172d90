//! Ordinary faults, under which every wall clock stays right.

use super::ledger::{Ledger, Way, moment_text};
use super::{FORGETFUL, SHARDS, rests_on};
use crate::faults::{self, Fault};
use crate::run::{Run, simulate};
use crate::world::{Climate, sleep};
use henge_base::{Result, Rule};
use henge_shard::ReplicaKind::{Full, Witness};
use std::sync::Arc;

async fn read_at(run: &Arc<Run>, machine: usize, micros: u64) -> Result<Vec<String>> {
    let text = format!("SET henge.read_at = '{}'; SELECT * FROM cell", moment_text(micros));
    run.sql(machine, text, None).await.unwrap()
}

#[test]
fn the_first_write_after_an_outage_is_not_dated_to_its_start() {
    rests_on(Rule::WritesWaitForTheTime, |run| async move {
        run.init(&[Full; 3], SHARDS).await;
        Ledger::open(&run).await;
        for step in 0..3 {
            run.world.state().network.cut = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)].into();
            sleep(6000).await;
            let in_the_outage = run.world.true_micros() - 2_000_000;
            faults::mend(&run.world);

            let update = format!("UPDATE cell SET step = {} WHERE id = 0", step + 1);
            while run.sql(0, update.clone(), None).await.unwrap().is_err() {
                sleep(1).await;
            }
            sleep(1000).await;
            assert_eq!(read_at(&run, 0, in_the_outage).await.unwrap(), [format!("0 {step}")]);
        }
    });
}

#[test]
fn a_node_that_is_cut_off_does_not_take_the_past_for_the_future() {
    let script = simulate(0, FORGETFUL, |run| async move {
        run.init(&[Full; 3], SHARDS).await;
        Ledger::open(&run).await;
        run.world.partition(&[2]);
        sleep(6000).await;
        let moment = run.world.true_micros() - 1_000_000;
        assert_eq!(read_at(&run, 2, moment).await.unwrap_err().code.as_str(), "57P03");
        faults::mend(&run.world);
        run.restart(0..3);
        while run.world.process(2).unwrap().engine().is_none() {
            sleep(1).await;
        }
        assert_eq!(read_at(&run, 2, run.world.true_micros() - 500_000).await.unwrap(), ["0 0"]);
    });
    script.unwrap();
}

fn ordinary_run(seed: u64) -> Result<(), String> {
    let climate = Climate { latency_ms: [2, 25, 80][seed as usize % 3], ..FORGETFUL };
    let outcome = simulate(seed, climate, async |run| {
        let world = &run.world;
        run.init(world.one_of(&[&[Full][..], &[Full; 3], &[Full; 3], &[Full, Full, Witness]]), SHARDS).await;
        if world.chance(0.5) {
            run.join_second(world.one_of(&[1, 3])).await;
        }
        let ledger = Ledger::open(&run).await;
        ledger.steps_for(2).await;

        let ordinary = Vec::from_iter(faults::ALL.iter().copied().filter(|fault| !matches!(fault, Fault::StepClock)));
        for _ in 0..4 {
            faults::torment(world, &ordinary, 2).await;
            faults::mend(world);
            ledger.step().await;
        }
        run.settle().await.unwrap();
        for db in world.machines().filter_map(|machine| world.db(machine)) {
            assert_eq!(db.replica().time_report().doubts.periods(), []);
        }
        assert_eq!(ledger.check_all(0, &[Way::Moment, Way::Timestamp]).await.1, 0, "the past was refused");
    });
    outcome.map(drop)
}

#[test]
fn ordinary_faults_put_no_moment_in_doubt() {
    let failures = Vec::from_iter(crate::seeds(1..3).filter_map(|seed| ordinary_run(seed).err()));
    assert!(failures.is_empty(), "{failures:#?}");
}
