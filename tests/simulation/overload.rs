//! Machines and links that are slow for a long time. The cluster must come to rest, and go on working.

use crate::run::{CALM, Run, simulate};
use crate::world::{millis, sleep};
use henge_shard::ReplicaKind::Full;
use std::sync::Arc;

const NOTES: &str = "CREATE TABLE note (id int PRIMARY KEY, body text)";

impl Run {
    /// Until the run ends, the machine gets a tenth of a second of processor between stalls.
    fn starve(self: &Arc<Self>, machine: usize, stall_ms: std::ops::Range<u64>) {
        let run = self.clone();
        self.spawn_client(async move {
            while !run.is_ending() {
                run.world.set_paused(machine, true);
                sleep(run.world.pick(stall_ms.clone())).await;
                run.world.set_paused(machine, false);
                sleep(100).await;
            }
        });
    }

    fn view(&self) -> u64 {
        self.world.machines().map(|machine| self.world.node(machine).unwrap().status().view).max().unwrap()
    }

    /// Every insert must succeed. Returns how many ballots were used meanwhile.
    async fn load(&self, inserts: usize, rows: usize, row_bytes: usize) -> u64 {
        let before = self.view();
        for insert in 0..inserts {
            let (first, last) = (insert * rows + 1, (insert + 1) * rows);
            let text = format!(
                "INSERT INTO note SELECT id, repeat('x', {row_bytes}) FROM generate_series({first}, {last}) id"
            );
            self.sql(insert % 3, text, None).await.unwrap().unwrap();
        }
        self.view() - before
    }
}

fn overloaded<F: Future<Output = ()>>(seed: u64, script: impl FnOnce(Arc<Run>) -> F) {
    let outcome = simulate(seed, CALM, |run| async move {
        run.init(&[Full; 3], 4).await;
        run.sql(0, NOTES.into(), None).await.unwrap().unwrap();
        script(run).await;
    });
    outcome.unwrap();
}

#[test]
fn machines_that_all_stall_for_longer_than_a_lease_keep_one_view() {
    for (seed, stall_ms) in [(0, 500..1500), (1, 200..3000)] {
        overloaded(seed, |run| async move {
            (0..3).for_each(|machine| run.starve(machine, stall_ms.clone()));
            let ballots = run.load(9, 10, 10).await;
            assert!(ballots <= 4, "{ballots} ballots");
        });
    }
}

#[test]
fn links_whose_round_trip_is_longer_than_a_lease_still_carry_writes() {
    overloaded(0, |run| async move {
        run.world.state().network.added_latency_ms = 800;
        sleep(10_000).await;
        assert_eq!(run.load(3, 10, 10).await, 0);
    });
}

#[test]
fn links_of_200_kilobytes_a_second_carry_writes_of_a_megabyte() {
    overloaded(0, |run| async move {
        run.world.state().network.bytes_per_ms = Some(200);
        assert_eq!(run.load(3, 10, 100_000).await, 0);
    });
}

#[test]
fn disks_that_all_take_seconds_to_sync_keep_one_view() {
    // Much depends on how the disks' syncs happen to line up.
    for seed in 0..4 {
        overloaded(seed, |run| async move {
            run.world.state().machines.iter_mut().for_each(|machine| machine.added_sync_ms = 2500);
            let ballots = run.load(8, 10, 10).await;
            assert!(ballots <= 4, "{ballots} ballots");
        });
    }
}

/// Such syncs are just too quick to stretch any time-out.
#[test]
fn disks_that_all_take_a_third_of_a_second_to_sync_end_on_the_roster() {
    for seed in 0..4 {
        overloaded(seed, |run| async move {
            run.world.state().machines.iter_mut().for_each(|machine| machine.added_sync_ms = 335);
            run.world.crash(2);
            sleep(5000).await;
            run.world.start(2);
            let ballots = run.load(30, 10, 10).await;
            assert!(ballots <= 4, "{ballots} ballots");
            assert_eq!(run.world.node(0).unwrap().status().roster.len(), 3);
        });
    }
}

#[test]
fn a_node_whose_disk_has_stalled_refuses_writes_and_holds_up_no_other() {
    overloaded(0, |run| async move {
        let insert = |machine, id: u32| run.sql(machine, format!("INSERT INTO note VALUES ({id})"), None);
        run.world.state().machines[2].added_sync_ms = 60_000;
        insert(0, 1).await.unwrap().unwrap();
        sleep(5000).await;

        let began = run.world.now();
        let error = insert(2, 2).await.unwrap().unwrap_err();
        assert_eq!(error.code.as_str(), "57P03", "{error:?}");
        assert!(run.world.now() - began < millis(31_000));
        insert(1, 2).await.unwrap().unwrap();
        run.world.state().machines[2].added_sync_ms = 0;
        sleep(30_000).await;
        insert(2, 3).await.unwrap().unwrap();
    });
}

#[test]
fn one_slow_machine_is_left_out_and_slows_no_one() {
    overloaded(0, |run| async move {
        run.starve(2, 1000..2000);
        sleep(8000).await;
        let view = run.view();
        sleep(10_000).await;
        let status = run.world.node(0).unwrap().status();
        assert_eq!((status.view, status.roster.len(), status.timeout_stretch), (view, 2, 1));
    });
}

/// Leases are stretched here, so a granter that forgot their length would let a view start too early.
#[test]
fn stretched_leases_are_outwaited_after_restarts_and_shrink_again() {
    overloaded(0, |run| async move {
        let world = &run.world;
        world.state().network.added_latency_ms = 1200;
        sleep(15_000).await;
        world.state().network.added_latency_ms = 0;
        sleep(3000).await;
        assert!(world.node(0).unwrap().status().timeout_stretch >= 6);

        run.start_load(2, 2);
        world.partition(&[0]);
        for machine in [1, 2] {
            world.crash(machine);
            world.start(machine);
        }
        let is_ready = |machine| world.node(machine).unwrap().is_ready();
        while !is_ready(1) && !is_ready(2) {
            sleep(20).await;
        }
        assert!(!is_ready(0), "two views hold leases");

        world.state().network.cut.clear();
        sleep(20_000).await;
        assert_eq!(world.node(1).unwrap().status().timeout_stretch, 1);
    });
}
