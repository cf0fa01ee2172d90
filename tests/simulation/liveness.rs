//! Faults that last. The majority must go on, and the roster must come to rest, without their being mended.

use crate::history::Ending;
use crate::lists::Step;
use crate::run::{CALM, simulate};
use crate::world::{Climate, World, sleep};
use henge_base::ShardId;
use henge_shard::ReplicaKind::{Full, ReadOnly};
use henge_storage::{Column, StorageEngine};
use std::time::Duration;

fn the_majority_settles(fault: impl Fn(&World, usize, usize) + Copy) {
    for (seed, (one, other)) in (0..).zip([(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)]) {
        let climate =
            Climate { latency_ms: [2, 25][seed as usize % 2], sync_ms_max: [3, 3, 200][seed as usize % 3], ..CALM };
        let outcome = simulate(seed, climate, |run| async move {
            run.init(&[Full; 3], 4).await;
            run.sql(0, "CREATE TABLE note (id int PRIMARY KEY)".into(), None).await.unwrap().unwrap();
            run.start_load(1, 0);
            fault(&run.world, one, other);
            sleep(10_000).await;
            let views = run.counter("views_started");
            sleep(5000).await;
            assert_eq!(run.counter("views_started"), views, "the roster flaps");
            let ready: Vec<_> =
                run.world.machines().filter(|machine| run.world.node(*machine).unwrap().is_ready()).collect();
            assert_eq!(ready.len(), 2);
            for machine in ready {
                assert_eq!(run.transact(machine, &[Step::Read(0)]).await, Ending::Committed);
                // Unlike a bare transaction, a statement is retried after conflicts with the load.
                let insert = format!("INSERT INTO note VALUES ({machine})");
                run.sql(machine, insert, None).await.unwrap().unwrap();
            }
        });
        outcome.unwrap();
    }
}

#[test]
fn past_a_link_that_is_broken_one_way() {
    the_majority_settles(|world, one, other| world.state().network.cut.extend([(one, other)]));
}

#[test]
fn past_a_link_that_is_broken_both_ways() {
    the_majority_settles(|world, one, other| world.state().network.cut.extend([(one, other), (other, one)]));
}

#[test]
fn past_a_stalled_disk_whose_node_still_sends_heartbeats() {
    the_majority_settles(|world, one, _| world.state().machines[one].is_disk_stalled = true);
}

#[test]
fn a_node_that_wakes_from_a_pause_rejoins_without_ousting_anyone() {
    for seed in 0..6 {
        let outcome = simulate(seed, CALM, |run| async move {
            run.init(&[Full; 3], 4).await;
            run.start_load(6, 0);
            sleep(500 + 7 * seed).await;
            run.world.set_paused(0, true);
            sleep(3000).await;
            run.world.set_paused(0, false);
            for _ in 0..100 {
                sleep(20).await;
                let roster = run.world.node(1).unwrap().status().roster;
                assert!(roster.contains(&2) && roster.contains(&3), "{roster:?}");
            }
            assert_eq!(run.world.node(1).unwrap().status().roster.len(), 3);
        });
        outcome.unwrap();
    }
}

/// An operator restarts the next node, or verifies the replicas, as soon as this one says that it is ready.
#[test]
fn a_read_only_replica_that_must_copy_a_store_is_not_ready_before_it_has() {
    let climate = Climate { log_kept_for: Duration::from_secs(1), ..CALM };
    let outcome = simulate(1, climate, |run| async move {
        run.init(&[Full, Full, Full, ReadOnly], 4).await;
        run.world.crash(3);
        run.start_load(2, 0);
        sleep(4000).await;
        run.world.start(3);
        let node = run.world.node(3).unwrap();
        while !node.is_ready() {
            sleep(1).await;
        }
        assert_eq!(node.status().counters["stores_copied"], 1);
    });
    outcome.unwrap();
}

#[test]
fn a_busy_group_trims_its_log_early_but_for_no_member_that_needs_it() {
    let outcome = simulate(1, CALM, |run| async move {
        let world = &run.world;
        let records_kept = || {
            let disk = world.state().machines[0].disk.clone();
            let (mut log, mut count) = (disk.cursor(Column::Log), 0);
            log.seek(&[]);
            while log.pair().unwrap().is_some() {
                log.next();
                count += 1;
            }
            count
        };
        let apply = async |count: u64| {
            let applied = || world.node(0).unwrap().status().counters["records_applied"];
            let goal = applied() + count;
            while applied() < goal {
                sleep(50).await;
            }
        };
        run.init(&[Full; 3], 4).await;
        run.start_load(6, 0);
        apply(1200).await;
        assert!(records_kept() < 800, "{} records are kept", records_kept());

        world.crash(2);
        apply(1000).await;
        assert!(records_kept() >= 1000);
        world.start(2);
        apply(1500).await;
        assert!(records_kept() < 800, "{} records are kept", records_kept());
        assert_eq!(run.counter("stores_copied"), 0);
    });
    outcome.unwrap();
}

/// No view change follows its copy, as one would for a full replica.
#[test]
fn snapshots_at_a_read_only_replica_move_on_after_it_has_copied_a_store() {
    let climate = Climate { log_kept_for: Duration::from_secs(1), ..CALM };
    let outcome = simulate(1, climate, |run| async move {
        run.init(&[Full, Full, Full, ReadOnly], 4).await;
        run.start_load(2, 0);
        sleep(1000).await;
        run.world.partition(&[3]);
        sleep(4000).await;
        run.world.state().network.cut.clear();
        sleep(2000).await;
        assert_eq!(run.world.node(3).unwrap().status().counters["stores_copied"], 1);
        let safe_time = || run.world.db(3).unwrap().replica().inspect(|state| state.safe_time());
        let before = safe_time();
        sleep(1000).await;
        assert!(safe_time() > before);
    });
    outcome.unwrap();
}

/// Both await the same view, and ask every peer for what it keeps. Neither can tell the other that the log is trimmed.
#[test]
fn two_replicas_that_are_equally_far_behind_both_copy_a_store() {
    let climate = Climate { log_kept_for: Duration::from_secs(1), ..CALM };
    let outcome = simulate(1, climate, |run| async move {
        let world = &run.world;
        run.init(&[Full; 5], 4).await;
        sleep(500).await;
        world.crash(3);
        world.crash(4);
        assert_eq!(run.transact(0, &[Step::LockAndAppend(0)]).await, Ending::Committed);
        sleep(5000).await;

        // They come back able to hear the others but not to fetch from them, and a restart brings a view change.
        world.state().network.cut.extend((0..3).flat_map(|other| [(3, other), (4, other)]));
        world.start(3);
        world.start(4);
        sleep(500).await;
        world.crash(1);
        world.start(1);
        sleep(4000).await;
        let awaits_view = |machine| world.db(machine).unwrap().replica().inspect(|state| state.awaits_install());
        assert!(awaits_view(3) && awaits_view(4));

        world.state().network.cut.clear();
        sleep(10_000).await;
        assert_eq!(run.counter("stores_copied"), 2);
        assert_eq!(run.transact(3, &[Step::LockAndAppend(0)]).await, Ending::Committed);
    });
    outcome.unwrap();
}

/// A replica that knows that it lags refuses at once, and if it asks itself, no round trip slows its tries.
#[test]
fn verification_waits_for_a_replica_that_is_catching_up() {
    let climate = Climate { log_kept_for: Duration::from_secs(1), ..CALM };
    let outcome = simulate(1, climate, |run| async move {
        let world = &run.world;
        run.init(&[Full, Full, Full, ReadOnly], 4).await;
        run.settle().await.unwrap();
        world.partition(&[3]);
        let fill = "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note SELECT generate_series(1, 200)";
        run.sql(0, fill.into(), None).await.unwrap().unwrap();
        sleep(5000).await;

        // It has no rows to serve while it copies a peer's store.
        world.state().network.cut.clear();
        while world.db(3).unwrap().replica().inspect(|state| state.serves(ShardId(0))) {
            sleep(1).await;
        }
        let problems = world.on(3, |node| async move { node.verify_replicas().await }).await;
        assert_eq!(problems, Some(Ok(Vec::new())));
    });
    outcome.unwrap();
}
