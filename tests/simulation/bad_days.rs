//! Lost majorities, old copies of disks, and histories that have parted.

use crate::run::{CALM, Run, climate_of, simulate};
use crate::world::{address, sleep};
use henge_base::Gid;
use henge_shard::ReplicaKind::{Full, ReadOnly, Witness};
use henge_shard::{Reconfigure, Recovery};
use henge_storage::MemoryEngine;

const NOTES: &str = "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note SELECT generate_series(1, 40)";

impl Run {
    async fn rows(&self, machine: usize, text: &str) -> String {
        self.sql(machine, text.into(), None).await.unwrap().unwrap().join(" ")
    }

    async fn recover(&self, machine: usize, gid: Gid) -> henge_base::Result<Recovery> {
        self.world.on(machine, |node| async move { node.recover(gid, true).await }).await.unwrap()
    }

    fn complaint(&self, machine: usize) -> String {
        self.world.node(machine).unwrap().complaint().unwrap_or_default()
    }

    fn copy_disk(&self, machine: usize) -> MemoryEngine {
        self.world.state().machines[machine].disk.after_crash(0)
    }

    fn start_on(&self, machine: usize, disk: MemoryEngine) {
        self.world.crash(machine);
        self.world.state().machines[machine].disk = disk;
        self.world.start(machine);
    }
}

/// The checks at the end find any acknowledged write that was lost, and the lost nodes return for them.
#[test]
fn a_survivor_on_the_roster_loses_nothing_that_was_acknowledged() {
    let shapes: [(&[_], &[usize]); 4] =
        [(&[Full; 3], &[0, 1]), (&[Full; 3], &[1, 2]), (&[Full; 5], &[0, 2, 3]), (&[Full, Full, Witness], &[0, 2])];
    for (seed, (kinds, lost)) in (0..).zip(shapes) {
        let outcome = simulate(seed, climate_of(seed), |run| async move {
            run.init(kinds, 4).await;
            let survivor = run.world.machines().find(|machine| !lost.contains(machine)).unwrap();
            assert!(run.recover(survivor, 1).await.err().unwrap().message.contains("has a majority"));
            run.start_load(4, 1);
            sleep(run.world.pick(1000..1500)).await;
            lost.iter().for_each(|machine| run.world.crash(*machine));

            let recovery = run.recover(survivor, 1).await.unwrap();
            assert!(recovery.is_settled && recovery.was_on_roster);
            assert_eq!((recovery.lost.len(), recovery.survivors.len()), (lost.len(), kinds.len() - lost.len()));
            lost.iter().for_each(|machine| run.world.start(*machine));
            sleep(1000).await;
            for machine in lost {
                assert!(run.complaint(*machine).contains("recovered without it"));
            }
        });
        outcome.unwrap();
    }
}

#[test]
fn a_read_only_replica_can_be_the_survivor() {
    let outcome = simulate(1, CALM, |run| async move {
        run.init(&[Full, ReadOnly], 4).await;
        run.rows(0, NOTES).await;
        sleep(500).await;
        run.start_on(0, MemoryEngine::default());
        assert!(!run.recover(1, 1).await.unwrap().was_on_roster);
        assert_eq!(run.rows(1, "INSERT INTO note VALUES (0); SELECT count(*) FROM note").await, "41");
    });
    outcome.unwrap();
}

/// The survivor is restarted, so that it has only its own copy of the catalog to go by.
#[test]
fn a_survivor_that_missed_a_schema_change_and_a_move_falls_in_with_the_other_group() {
    for (seed, (survivor, lost, gid, other)) in (0..).zip([(2, [0, 1], 1, 3), (5, [3, 4], 2, 0)]) {
        let outcome = simulate(seed, CALM, |run| async move {
            run.init(&[Full; 3], 4).await;
            let config = run.join(2).await;
            run.settle().await.unwrap();
            run.rows(0, NOTES).await;
            sleep(500).await;
            run.world.crash(survivor);

            run.rows(other, "CREATE TABLE later (id int PRIMARY KEY)").await;
            let shard = config.shards.iter().position(|owner| *owner == gid).unwrap() as u16;
            run.reconfigure(Reconfigure::Move { shard, gid: 3 - gid }).await;
            sleep(5000).await;
            lost.iter().for_each(|machine| run.start_on(*machine, MemoryEngine::default()));
            run.world.state().has_lost_writes = true;
            run.world.start(survivor);

            assert!(run.recover(survivor, gid).await.unwrap().is_settled);
            sleep(500).await;
            run.world.crash(survivor);
            run.world.start(survivor);
            sleep(3000).await;
            run.rows(survivor, "INSERT INTO later SELECT generate_series(1, 20)").await;
            for machine in [survivor, other] {
                assert_eq!(run.rows(machine, "SELECT count(*) FROM note").await, "40");
                assert_eq!(run.rows(machine, "SELECT count(*) FROM later").await, "20");
            }
        });
        outcome.unwrap();
    }
}

#[test]
fn every_group_is_recovered_in_turn_after_two_sites_are_lost() {
    let outcome = simulate(1, CALM, |run| async move {
        run.init(&[Full; 3], 4).await;
        run.join(2).await;
        run.settle().await.unwrap();
        run.open_bank().await;
        run.start_load(4, 0);
        sleep(1000).await;
        [0, 1, 3, 4].into_iter().for_each(|machine| run.start_on(machine, MemoryEngine::default()));

        assert!(!run.recover(2, 1).await.unwrap().is_settled);
        run.recover(5, 2).await.unwrap();
        run.settle().await.unwrap();
        let config = run.world.on(2, |node| async move { node.config(None).await }).await.unwrap().unwrap();
        assert_eq!(Vec::from_iter(config.groups.values().map(Vec::len)), [1, 1]);
    });
    outcome.unwrap();
}

#[test]
fn a_copy_of_a_running_node_s_disk_is_refused_though_its_peers_have_restarted() {
    let outcome = simulate(1, CALM, |run| async move {
        run.init(&[Full; 3], 4).await;
        let copy = run.copy_disk(2);
        run.rows(0, NOTES).await;
        sleep(1000).await;
        run.world.machines().for_each(|machine| run.world.crash(machine));

        // Alone, it may restart and sync as often as it likes.
        run.start_on(2, copy);
        for _ in 0..5 {
            sleep(200).await;
            run.start_on(2, run.copy_disk(2));
        }
        run.world.start(0);
        sleep(3000).await;
        assert!(run.complaint(2).contains("old or second copy"));
        assert!(!run.world.node(0).unwrap().is_ready());
        assert!(run.recover(2, 1).await.err().unwrap().message.contains("may hold writes"));

        run.world.start(1);
        run.start_on(2, MemoryEngine::default());
        let add = vec![henge_shard::NewMember { address: address(2), kind: Full }];
        run.reconfigure(Reconfigure::Members { gid: 1, add, remove: vec![address(2)], force: false }).await;
    });
    outcome.unwrap();
}

/// Whichever side has written more, and has had more views.
#[test]
fn nodes_whose_histories_have_parted_stop_until_one_is_chosen() {
    for (seed, (first_writes, second_writes, restarts)) in (0..).zip([(1, 9, 0), (9, 1, 0), (3, 3, 3), (3, 0, 0)]) {
        let outcome = simulate(seed, CALM, |run| async move {
            let world = &run.world;
            let write = async |machine: usize, count: usize| {
                for id in 0..count {
                    run.rows(machine, &format!("INSERT INTO note VALUES ({})", 100 * (machine + 1) + id)).await;
                }
            };
            run.init(&[Full; 3], 4).await;
            run.rows(0, NOTES).await;
            world.crash(1);
            sleep(2000).await;
            let copy = run.copy_disk(2);
            for _ in 0..restarts {
                run.start_on(2, run.copy_disk(2));
                sleep(2000).await;
            }
            write(0, first_writes).await;
            sleep(1000).await;

            world.crash(0);
            run.start_on(2, copy);
            world.start(1);
            sleep(3000).await;
            write(1, second_writes).await;
            world.start(0);
            sleep(1000).await;
            assert!(run.complaint(2).contains("old or second copy"));
            for machine in [0, 1] {
                assert!(run.complaint(machine).contains("disagrees"), "m{machine}: {}", run.complaint(machine));
                assert!(run.sql(machine, "SELECT count(*) FROM note".into(), None).await.unwrap().is_err());
            }

            run.recover(0, 1).await.unwrap();
            assert_eq!(run.rows(0, "SELECT count(*) FROM note").await, (40 + first_writes).to_string());
        });
        outcome.unwrap();
    }
}
