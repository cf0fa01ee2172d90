//! Situations that have broken other replicated stores, and that random faults seldom arrange. Every run ends with
//! the usual checks of its history.

use crate::faults::{self, Fault};
use crate::history::Ending;
use crate::lists::Step;
use crate::run::{CALM, Run, simulate};
use crate::world::{Climate, address, sleep};
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::Full;
use henge_storage::{Batch, Column, StorageEngine};
use std::sync::Arc;
use std::time::Duration;

const FORGETFUL: Climate = Climate { log_kept_for: Duration::from_secs(1), ..CALM };

fn on_three_nodes<F: Future<Output = ()>>(seed: u64, climate: Climate, script: impl FnOnce(Arc<Run>) -> F) {
    let script = |run: Arc<Run>| async move {
        run.init(&[Full; 3], 4).await;
        script(run).await;
    };
    simulate(seed, climate, script).unwrap();
}

impl Run {
    fn home(&self) -> usize {
        let views = self.world.machines().filter_map(|machine| Some(self.world.db(machine)?.replica().view()));
        usize::from(views.max_by_key(|view| view.ballot).unwrap().roster[0]) - 1
    }

    async fn query(&self, machine: usize, text: &str) -> Vec<String> {
        self.sql(machine, text.into(), None).await.unwrap().unwrap()
    }

    fn stored_bytes(&self, machine: usize) -> u64 {
        let disk = self.world.state().machines[machine].disk.clone();
        Column::ALL.iter().map(|column| disk.size(*column, &[], &[0xff; 3])).sum()
    }
}

#[test]
fn a_node_whose_sync_fails_once_acknowledges_nothing_more() {
    on_three_nodes(0, CALM, |run| async move {
        run.world.crash(2);
        assert_eq!(run.transact(0, &[Step::LockAndAppend(0)]).await, Ending::Committed);
        run.world.state().machines[1].fails_next_sync = true;
        assert_ne!(run.transact(0, &[Step::LockAndAppend(0)]).await, Ending::Committed);
        assert!(run.world.process(1).is_none(), "the node went on");
    });
}

#[test]
fn a_crash_at_any_point_of_copying_a_store_leaves_no_gap() {
    let mut interrupted = 0;
    for (seed, delay) in (0..).zip([0, 10, 30, 60, 120, 1000]) {
        on_three_nodes(seed, FORGETFUL, async |run| {
            run.start_load(1, 0);
            run.world.crash(2);
            sleep(4000).await;
            run.world.start(2);
            let has_rows = || {
                let replica = run.world.db(2).unwrap().replica().clone();
                replica.inspect(|state| state.serves(henge_base::ShardId(0)))
            };
            while has_rows() {
                sleep(1).await;
            }
            sleep(delay).await;
            interrupted += usize::from(!has_rows());
            run.world.crash(2);
        });
    }
    assert!((1..6).contains(&interrupted), "{interrupted} of the crashes came during the copy");
}

#[test]
fn a_home_that_is_cut_off_cannot_change_the_members() {
    for (seed, delay) in (0..).zip([0, 30, 60, 120, 250]) {
        on_three_nodes(seed, CALM, |run| async move {
            run.start_load(2, 1);
            sleep(300).await;
            let home = run.home();
            let others = (0..3).filter(|machine| *machine != home);
            let change = Reconfigure::Members {
                gid: 1,
                add: run.new_members(&[Full; 2]),
                remove: others.clone().map(address).collect(),
                force: false,
            };
            let changing = run.world.on(home, |node| async move { node.reconfigure(1, change).await });
            let cutting = async {
                sleep(delay).await;
                // With the newcomers, it has a majority of the new members and not of the old.
                run.world.partition(&[home, 3, 4]);
                sleep(6000).await;
                faults::mend(&run.world);
            };
            tokio::join!(changing, cutting);
        });
    }
}

#[test]
fn leadership_settles_around_a_node_that_keeps_coming_and_going() {
    on_three_nodes(0, CALM, |run| async move {
        run.query(0, "CREATE TABLE note (id int PRIMARY KEY)").await;
        run.start_load(1, 1);
        let (flapping, steady) = (run.home(), (run.home() + 1) % 3);
        for round in 0..10 {
            run.world.partition(&[flapping]);
            sleep(300 + 200 * round).await;
            faults::mend(&run.world);
            sleep(run.world.pick(50..600)).await;
            run.query(steady, &format!("INSERT INTO note VALUES ({round})")).await;
        }
        run.settle().await.unwrap();
        let views = run.counter("views_started");
        sleep(5000).await;
        assert_eq!(run.counter("views_started"), views, "the roster flaps");
    });
}

/// The committer sleeps for long enough to be taken for dead, and wakes while others finish or abort its work.
#[test]
fn a_committer_that_wakes_agrees_with_those_who_recovered_its_transaction() {
    let mut recoveries = 0;
    for (seed, (delay, pause)) in (0..).zip((0..6).flat_map(|step| [1500, 2500].map(|pause| (2 + step * 5, pause)))) {
        on_three_nodes(seed, CALM, async |run| {
            // Each site comes to lead one of the groups.
            for write in 0..12 {
                run.transact(write % 3, &[Step::LockAndAppend(write % 3 * 2)]).await;
            }
            let interrupt = async {
                sleep(delay).await;
                run.world.set_paused(1, true);
                sleep(pause).await;
                run.world.set_paused(1, false);
            };
            tokio::join!(run.transact(1, &[Step::Append(0), Step::Append(2), Step::Append(4)]), interrupt);
            recoveries += run.counter("transactions_recovered");
        });
    }
    assert!(recoveries > 0);
}

/// Once every wall clock is behind the timestamps, those advance by the least step, and rivals' are as close as can be.
#[test]
fn totals_hold_and_reads_stay_current_while_clocks_step() {
    on_three_nodes(0, CALM, |run| async move {
        run.start_load(2, 2);
        run.open_bank().await;
        for (machine, seconds) in [(0, 60), (0, -120), (1, -60), (2, -60)] {
            run.world.state().machines[machine].wall_offset_micros += seconds * 1_000_000;
            sleep(1000).await;
            assert!((0..3).all(|machine| run.world.node(machine).unwrap().is_ready()));
        }
    });
}

#[test]
fn the_disk_stays_bounded_under_constant_updates() {
    let growth = |climate| {
        let mut sizes = Vec::new();
        on_three_nodes(0, climate, async |run| {
            run.query(0, "CREATE TABLE gauge (id int PRIMARY KEY, value int); CREATE INDEX ON gauge (value)").await;
            run.query(0, "INSERT INTO gauge SELECT n, 0 FROM generate_series(1, 10) n").await;
            for _ in 0..3 {
                let mut least = u64::MAX;
                for _ in 0..20 {
                    run.query(0, "UPDATE gauge SET value = value + 1").await;
                    sleep(600).await;
                    least = least.min(run.stored_bytes(1));
                }
                sizes.push(least);
            }
        });
        sizes[2] as f64 / sizes[1] as f64
    };
    let (forgetting, keeping) = (growth(Climate { retention: Duration::from_secs(3), ..FORGETFUL }), growth(CALM));
    assert!(forgetting < 1.2 && keeping > 1.7, "{forgetting} and {keeping}");
}

#[test]
fn verification_names_a_replica_whose_rows_differ() {
    let outcome = simulate(0, CALM, |run| async move {
        run.init(&[Full; 3], 4).await;
        run.query(0, "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)").await;
        sleep(500).await;
        let (disk, mut batch) = (run.world.state().machines[2].disk.clone(), Batch::default());
        let mut cursor = disk.cursor(Column::Rows);
        cursor.seek(&[]);
        batch.delete(Column::Rows, &[cursor.pair().unwrap().unwrap().0]);
        drop(cursor);
        disk.write(batch).unwrap();
    });
    assert!(outcome.as_ref().is_err_and(|reason| reason.contains("differs between m0 and m2")), "{outcome:?}");
}

#[test]
fn messages_arrive_once_through_moves_crashes_and_a_lossy_network() {
    for (seed, faults) in (0..).zip([[Fault::Flaky, Fault::Bounce], [Fault::Crash, Fault::BounceAll]]) {
        on_three_nodes(seed, FORGETFUL, |run| async move {
            run.start_load(2, 1);
            run.open_bank().await;
            run.join(2).await;
            run.spawn_client(run.clone().keep_reconfiguring(2));
            faults::torment(&run.world, &faults, 5).await;
        });
    }
}

/// Peers are trusted, so this tries only the decoding of their frames, at a node that then has no use for them.
#[test]
fn damaged_frames_never_panic_a_node() {
    on_three_nodes(0, CALM, |run| async move {
        run.world.state().network.tap = Some(Vec::new());
        run.start_load(2, 1);
        run.world.crash(2);
        sleep(2000).await;
        let frames = run.world.state().network.tap.take().unwrap();
        let stranger = run.world.node(run.world.add_machine()).unwrap();
        for _ in 0..20_000 {
            let mut frame = run.world.one_of(&frames).to_vec();
            let (place, length) = (run.world.pick(0..frame.len()), frame.len());
            frame[place] = run.world.one_of(&[0, 1, 0x7f, 0x80, 0xff]);
            stranger.receive(&frame[..if run.world.chance(0.2) { place } else { length }]);
        }
        assert!(stranger.db().is_err());
    });
}
