//! The controller and shard moves, in the situations that break sharded stores. Every run ends with the
//! usual checks: a serializable history, one owner per shard, and no copy left with a former owner.

mod former_groups;

use crate::admin::machines_of;
use crate::faults::{self, Fault};
use crate::history::Ending;
use crate::lists::{LISTS, Step, shard_of};
use crate::run::{CALM, Run, simulate};
use crate::world::{Climate, address, sleep};
use futures::future::join_all;
use henge_base::{Gid, ShardId};
use henge_shard::ReplicaKind::{Full, Witness};
use henge_shard::{Config, NewMember, Reconfigure};
use henge_storage::{Column, KeyRange, StorageEngine};
use std::sync::Arc;

const SHORT_LOG: Climate = Climate { log_kept_for: std::time::Duration::from_secs(1), ..CALM };

fn scenario<F: Future<Output = ()>>(climate: Climate, script: impl FnOnce(Arc<Run>) -> F) {
    let script = |run: Arc<Run>| async move {
        run.init(&[Full; 3], 10).await;
        for list in 0..LISTS {
            assert_eq!(run.transact(0, &[Step::Append(list)]).await, Ending::Committed);
        }
        script(run).await;
    };
    simulate(1, climate, script).unwrap();
}

fn loads(config: &Config) -> Vec<usize> {
    let mut loads: Vec<_> =
        config.groups.keys().map(|gid| config.shards.iter().filter(|owner| *owner == gid).count()).collect();
    loads.sort_unstable();
    loads
}

impl Run {
    fn crash_group(&self, config: &Config, gid: Gid) {
        machines_of(config, gid).into_iter().for_each(|machine| self.world.crash(machine));
    }

    /// Whether each list can be written through `machine`.
    async fn writable(self: &Arc<Self>, machine: usize) -> Vec<bool> {
        let write = async |list| self.transact(machine, &[Step::LockAndAppend(list)]).await == Ending::Committed;
        join_all((0..LISTS).map(write)).await
    }

    fn owners(&self, config: &Config) -> Vec<Gid> {
        let db = self.world.machines().find_map(|machine| self.world.db(machine)).unwrap();
        (0..LISTS).map(|list| config.owner(shard_of(&db, list))).collect()
    }
}

#[test]
fn configurations_are_balanced_numbered_and_kept_through_restarts() {
    scenario(CALM, |run| async move {
        let ask =
            async |machine, num| run.world.on(machine, |node| async move { node.config(num).await }).await.unwrap();
        let several = (2..=4).map(|gid| (gid, run.new_members(&[Full]))).collect();
        let mut configs = vec![ask(0, None).await.unwrap(), run.reconfigure(Reconfigure::Join(several)).await];
        assert_eq!(loads(&configs[1]), [2, 2, 3, 3]);
        configs.push(run.reconfigure(Reconfigure::Move { shard: 0, gid: 4 }).await);
        assert_eq!(configs[2].shards, [&[4], &configs[1].shards[1..]].concat());
        configs.push(run.reconfigure(Reconfigure::Leave(vec![1, 3])).await);
        assert_eq!((Vec::from_iter(configs[3].groups.keys().copied()), loads(&configs[3])), (vec![2, 4], vec![5, 5]));

        faults::inflict(&run.world, Fault::BounceAll).await;
        for (config, num) in configs.iter().zip(1..) {
            assert_eq!((config.num, &ask(num as usize, Some(num)).await.unwrap()), (num, config));
        }
        assert!(ask(0, Some(5)).await.is_err());
    });
}

#[test]
fn concurrent_joins_and_leaves_each_take_effect() {
    scenario(CALM, |run| async move {
        let join_two_and_leave_one = async |gid: Gid| {
            run.reconfigure(Reconfigure::Join([gid, gid + 100].map(|gid| (gid, run.new_members(&[Full]))).into()))
                .await;
            run.reconfigure(Reconfigure::Leave(vec![gid + 100])).await
        };
        let last =
            join_all((2..=5).map(join_two_and_leave_one)).await.into_iter().max_by_key(|config| config.num).unwrap();
        assert_eq!((last.num, loads(&last)), (9, vec![2; 5]));
    });
}

#[test]
fn with_one_group_down_exactly_the_others_shards_answer() {
    scenario(CALM, |run| async move {
        let config = run.join(2).await;
        run.settle().await.unwrap();
        for (down, up) in [(1, 2), (2, 1)] {
            run.crash_group(&config, down);
            let expected: Vec<_> = run.owners(&config).into_iter().map(|owner| owner == up).collect();
            assert!(expected.contains(&true) && expected.contains(&false));
            assert_eq!(run.writable(machines_of(&config, up)[0]).await, expected);
            faults::mend(&run.world);
            run.settle().await.unwrap();
        }
    });
}

#[test]
fn the_first_group_leaves_forwards_stops_and_joins_again() {
    scenario(SHORT_LOG, |run| async move {
        run.start_load(2, 1);
        let config = run.join(2).await;
        run.reconfigure(Reconfigure::Leave(vec![1])).await;
        run.settle().await.unwrap();
        assert_eq!(run.transact(0, &[Step::Read(0)]).await, Ending::Committed);
        run.crash_group(&config, 1);
        sleep(3000).await;
        run.sql(3, "CREATE TABLE made_meanwhile (id int)".into(), None).await.unwrap().unwrap();
        faults::mend(&run.world);
        let members = (0..3).map(|machine| NewMember { address: address(machine), kind: Full }).collect();
        assert_eq!(loads(&run.reconfigure(Reconfigure::Join([(1, members)].into())).await), [5, 5]);
        run.sql(0, "INSERT INTO made_meanwhile VALUES (1)".into(), None).await.unwrap().unwrap();
    });
}

#[test]
fn nodes_whose_gid_has_gone_to_others_only_forward() {
    scenario(CALM, |run| async move {
        let sql = async |machine, text: &str| run.sql(machine, text.into(), None).await.unwrap().unwrap();
        run.join(2).await;
        run.reconfigure(Reconfigure::Leave(vec![1])).await;
        run.settle().await.unwrap();
        let join = Reconfigure::Join([(1, run.new_members(&[Full; 3]))].into());
        let join_at = |machine, join| run.world.on(machine, |node| async move { node.reconfigure(1, join).await });
        assert!(join_at(0, join.clone()).await.unwrap().unwrap_err().message.contains("earlier replica group"));
        let config = join_at(3, join).await.unwrap().unwrap();
        run.settle().await.unwrap();
        for machine in 0..3 {
            let view = run.world.db(machine).unwrap().replica().view();
            assert_eq!((view.configuration.members.len(), view.configuration.served().count()), (3, 1));
            assert_eq!(run.writable(machine).await, [true; LISTS]);
            sql(machine, &format!("CREATE TABLE made_at_{machine} (id int)")).await;
        }
        run.crash_group(&config, 2);
        assert_eq!(sql(6, "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'made%'").await, ["3"]);
        faults::mend(&run.world);
        run.settle().await.unwrap();

        run.world
            .on(3, |node| async move { node.reconfigure(2, Reconfigure::Leave(vec![1])).await })
            .await
            .unwrap()
            .unwrap();
        let earlier = (0..3).map(|machine| NewMember { address: address(machine), kind: Full }).collect();
        let join = Reconfigure::Join([(1, earlier)].into());
        let refusal = run.world.on(3, |node| async move { node.reconfigure(3, join).await }).await.unwrap();
        assert!(refusal.unwrap_err().message.contains("still leaving"));
    });
}

#[test]
fn a_new_group_at_an_address_of_the_old_one_does_not_hear_the_old_one() {
    scenario(CALM, |run| async move {
        run.join(2).await;
        run.reconfigure(Reconfigure::Leave(vec![1])).await;
        run.settle().await.unwrap();
        run.world.crash(2);
        run.world.state().machines[2].disk = Default::default();
        run.world.start(2);
        let members = [run.new_members(&[Full; 2]), vec![NewMember { address: address(2), kind: Full }]].concat();
        let join = Reconfigure::Join([(1, members)].into());
        run.world.on(3, |node| async move { node.reconfigure(1, join).await }).await.unwrap().unwrap();
        run.settle().await.unwrap();
        assert_eq!(run.writable(2).await, [true; LISTS]);
    });
}

#[test]
fn a_witness_that_restarts_after_the_first_group_is_gone_finds_the_others() {
    scenario(CALM, |run| async move {
        let config = run.reconfigure(Reconfigure::Join([(2, run.new_members(&[Full, Full, Witness]))].into())).await;
        run.reconfigure(Reconfigure::Leave(vec![1])).await;
        run.settle().await.unwrap();
        run.crash_group(&config, 1);
        run.world.crash(5);
        run.world.start(5);
        assert_eq!(run.writable(5).await, [true; LISTS]);
    });
}

#[test]
fn replicas_that_slept_through_changes_catch_up_past_a_trimmed_log() {
    scenario(SHORT_LOG, |run| async move {
        run.start_load(2, 1);
        run.join(2).await;
        [0, 3].into_iter().for_each(|machine| run.world.crash(machine));
        run.join(3).await;
        run.reconfigure(Reconfigure::Leave(vec![2])).await;
        sleep(25_000).await;
        faults::mend(&run.world);
        run.settle().await.unwrap();
        assert_eq!(run.world.node(0).unwrap().status().counters["stores_copied"], 1);
    });
}

#[test]
fn a_move_finishes_unaided_whichever_side_crashes_whenever() {
    for (victim, delay) in [1, 2].into_iter().flat_map(|victim| [110, 190, 230, 270].map(|delay| (victim, delay))) {
        scenario(CALM, |run| async move {
            run.start_load(2, 0);
            let config = run.join(2).await;
            sleep(delay).await;
            run.crash_group(&config, victim);
            sleep(500).await;
        });
    }
}

#[test]
fn a_move_between_two_groups_finishes_though_the_controllers_group_crashes() {
    for delay in [0, 150, 250] {
        scenario(CALM, |run| async move {
            run.join(2).await;
            let before = run.join(3).await;
            run.settle().await.unwrap();
            let shard = before.shards.iter().position(|owner| *owner == 2).unwrap() as u16;
            assert_eq!(before.system_shard, 1);
            run.start_load(2, 0);
            run.try_reconfigure(7, &Reconfigure::Move { shard, gid: 3 }).await.unwrap().unwrap();
            sleep(delay).await;
            run.crash_group(&before, 1);
            sleep(1000).await;
        });
    }
}

#[test]
fn moved_shards_survive_a_restart_of_every_node_with_the_logs_trimmed() {
    scenario(SHORT_LOG, |run| async move {
        run.join(2).await;
        run.reconfigure(Reconfigure::Leave(vec![1])).await;
        run.settle().await.unwrap();
        sleep(25_000).await;
        let log_bytes = |machine: usize| run.world.state().machines[machine].disk.size(Column::Log, &[], &[0xff]);
        assert_eq!((3..6).map(log_bytes).max(), Some(0));
        faults::inflict(&run.world, Fault::BounceAll).await;
    });
}

/// Each step changes the schema, and then every earlier moment must still read as it did.
#[test]
fn the_past_reads_alike_after_the_groups_of_that_time_are_switched_off() {
    const LOOK: &str = "SELECT string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, column_name)
        FROM information_schema.columns WHERE table_schema = 'public'";
    scenario(CALM, |run| async move {
        let mut past = Vec::new();
        let mut step = async |machine, change: &str| {
            let sql = async |text: String| run.sql(machine, text, None).await.unwrap().unwrap();
            sql(change.into()).await;
            // Longer than the clocks have drifted apart.
            tokio::time::sleep(std::time::Duration::from_secs(1) + run.world.now() / 10).await;
            let look =
                if change.contains("note") { format!("SELECT count(*), ({LOOK}) FROM note") } else { LOOK.into() };
            let moment = sql("SELECT now()".into()).await.remove(0);
            past.push((format!("SET henge.read_at = '{moment}'; {look}"), sql(look).await));
            for (query, expected) in &past {
                assert_eq!(&sql(query.clone()).await, expected, "{query}, after {change}");
            }
        };
        let switch_off = async |config: &Config, gid| {
            run.reconfigure(Reconfigure::Leave(vec![gid])).await;
            run.settle().await.unwrap();
            run.crash_group(config, gid);
        };
        step(0, "SELECT 1").await;
        step(0, "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note SELECT generate_series(1, 50)").await;
        step(0, "CREATE TABLE brief (id int); ALTER TABLE note ADD body text").await;
        step(0, "DROP TABLE brief; DELETE FROM note WHERE id > 40").await;
        let config = run.join(2).await;
        step(3, "ALTER TABLE note RENAME body TO text").await;
        switch_off(&config, 1).await;
        step(3, "CREATE TABLE meanwhile (id int)").await;

        // Group 1 comes back as other nodes, and group 2 as the same ones.
        let config = run.join(1).await;
        step(6, "ALTER TABLE note DROP text").await;
        switch_off(&config, 2).await;
        step(6, "DROP TABLE meanwhile; CREATE TABLE later (id int)").await;
        (3..6).for_each(|machine| run.world.start(machine));
        let members = (3..6).map(|machine| NewMember { address: address(machine), kind: Full }).collect();
        run.reconfigure(Reconfigure::Join([(2, members)].into())).await;
        step(3, "TRUNCATE note").await;
        switch_off(&config, 1).await;
        step(3, "DROP TABLE later").await;
        run.join(3).await;
        switch_off(&config, 2).await;
        step(9, "SELECT 1").await;
    });
}

#[test]
fn shards_that_stay_and_shards_that_arrive_serve_while_another_donor_is_dead() {
    scenario(CALM, |run| async move {
        run.join(2).await;
        let before = run.join(3).await;
        run.settle().await.unwrap();
        let after = run.try_reconfigure(7, &Reconfigure::Leave(vec![2, 3])).await.unwrap().unwrap();
        run.crash_group(&before, 2);
        sleep(8000).await;
        let owners = run.owners(&before);
        assert!((1..=3).all(|gid| owners.contains(&gid)) && run.owners(&after) == [1; LISTS]);
        assert_eq!(run.writable(0).await, Vec::from_iter(owners.iter().map(|owner| *owner != 2)));
    });
}

#[test]
fn a_group_finds_the_successors_of_all_the_nodes_that_it_knew_in_another() {
    let script = |run: Arc<Run>| async move {
        let world = &run.world;
        run.init(&[Full], 4).await;
        let others = machines_of(&run.join(2).await, 2);
        run.settle().await.unwrap();
        let replace =
            Reconfigure::Members { gid: 1, add: run.new_members(&[Full]), remove: vec![address(0)], force: true };
        let cut_off_once_decided = async {
            let (db, system_shard) = (world.db(0).unwrap(), KeyRange::whole_shard(ShardId::SYSTEM));
            let is_prepared = || db.replica().inspect(|state| state.intents().in_range(&system_shard).next().is_some());
            for awaited in [true, false] {
                while is_prepared() != awaited {
                    sleep(1).await;
                }
            }
            world.partition(&others);
            sleep(100).await;
            world.crash(0);
        };
        tokio::join!(world.on(0, |node| async move { node.reconfigure(1, replace).await }), cut_off_once_decided);
        world.start(0);
        sleep(8000).await;
        assert_eq!(world.db(4).unwrap().replica().view().configuration.everyone().count(), 1);
        assert!(!world.db(others[0]).unwrap().replica().inspect(|state| state.intents().is_empty()));

        world.crash(0);
        world.partition(&[]);
        sleep(15_000).await;
        assert_eq!(run.writable(others[0]).await, [true; LISTS]);
    };
    simulate(1, CALM, script).unwrap();
}

#[test]
fn a_table_made_during_a_move_is_there_at_every_site() {
    scenario(CALM, |run| async move {
        let sql = async |machine, text: &str| run.sql(machine, text.into(), None).await.unwrap().unwrap();
        sql(0, "CREATE TABLE account (id int PRIMARY KEY); INSERT INTO account SELECT generate_series(1, 200)").await;
        run.join(2).await;
        sleep(120).await;
        sql(1, "CREATE TABLE item (id int REFERENCES account, n int, PRIMARY KEY (id, n))").await;
        sql(2, "INSERT INTO item SELECT id, 1 FROM account").await;
        run.settle().await.unwrap();
        for machine in run.world.machines() {
            assert_eq!(sql(machine, "SELECT count(*) FROM item").await, ["200"]);
        }
    });
}

#[test]
fn thirty_nodes_keep_the_invariants_under_faults() {
    scenario(CALM, |run| async move {
        run.start_load(3, 1);
        run.reconfigure(Reconfigure::Join((2..=10).map(|gid| (gid, run.new_members(&[Full; 3]))).collect())).await;
        run.spawn_client(run.clone().keep_reconfiguring(10));
        faults::torment(&run.world, faults::ALL, 5).await;
    });
}

/// Counts, over all nodes, what writes to one group from its own site cost.
#[test]
fn the_work_per_transaction_is_the_same_for_one_replica_group_or_ten() {
    const WRITES: u64 = 100;
    let work_with = |groups: Gid| {
        let mut work = Vec::new();
        scenario(CALM, async |run| {
            let mut config = run.world.node(0).unwrap().config(None).await.unwrap();
            if groups > 1 {
                config = run
                    .reconfigure(Reconfigure::Join(
                        (2..=groups).map(|gid| (gid, run.new_members(&[Full; 3]))).collect(),
                    ))
                    .await;
            }
            run.settle().await.unwrap();
            // What new nodes do once, on starting, is not part of the cost.
            sleep(3000).await;
            let machine = machines_of(&config, run.owners(&config)[0])[0];
            let totals = || ["messages_sent", "records_applied"].map(|name| run.counter(name));
            let mut before = totals();
            for write in 0..5 + WRITES {
                before = if write == 5 { totals() } else { before };
                assert_eq!(run.transact(machine, &[Step::LockAndAppend(0)]).await, Ending::Committed);
            }
            work.extend(totals().iter().zip(before).map(|(after, before)| (after - before) as f64 / WRITES as f64));
        });
        work
    };
    for work in [1, 3, 10].map(work_with) {
        // Two accepts, two answers and two notices; and now and then, word of the spare replica's sync.
        assert!((5.9..6.8).contains(&work[0]) && work[1].round() == 3.0, "{work:?}");
    }
}
