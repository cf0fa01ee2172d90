//! Nodes and schemas that are left over from a replica group that has gone, or that never came to be.

use super::scenario;
use crate::lists::LISTS;
use crate::run::CALM;
use crate::world::{Climate, sleep};
use henge_base::SqlState;
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::Full;
use std::time::Duration;

#[test]
fn nodes_whose_join_was_cut_short_take_nothing_that_is_meant_for_their_successors() {
    scenario(CALM, |run| async move {
        let world = &run.world;

        // The three nodes have their places, but the node that asked them dies before the join commits.
        let join = Reconfigure::Join([(2, run.new_members(&[Full; 3]))].into());
        let crash_once_adopted = async {
            while (3..6).any(|machine| world.db(machine).is_none()) {
                sleep(1).await;
            }
            world.crash(0);
        };
        let joining = world.on(0, |node| async move { node.reconfigure(1, join).await });
        assert!(tokio::join!(joining, crash_once_adopted).0.is_none());
        world.start(0);
        run.settle().await.unwrap();

        let join = Reconfigure::Join([(2, run.new_members(&[Full; 3]))].into());
        let config = world.on(1, |node| async move { node.reconfigure(2, join).await }).await.unwrap().unwrap();
        assert_eq!(config.num, 2);
        run.settle().await.unwrap();

        for machine in 3..6 {
            assert_eq!(run.writable(machine).await, [true; LISTS]);
            run.sql(machine, format!("CREATE TABLE made_at_{machine} (id int)"), None).await.unwrap().unwrap();
            let view = world.db(machine).unwrap().replica().view();
            assert_eq!((view.configuration.members.len(), view.configuration.served().count()), (3, 1));
        }
        let count = "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'made%'";
        assert_eq!(run.sql(6, count.into(), None).await.unwrap().unwrap(), ["3"]);
    });
}

/// The others of its old group have been switched off, so its own safe time stands still.
#[test]
fn snapshots_at_a_node_whose_gid_has_gone_to_others_see_new_tables() {
    scenario(CALM, |run| async move {
        let sql = async |machine, text: &str| run.sql(machine, text.into(), None).await.unwrap().unwrap();
        run.join(2).await;
        run.reconfigure(Reconfigure::Leave(vec![1])).await;
        run.settle().await.unwrap();
        let join = Reconfigure::Join([(1, run.new_members(&[Full; 3]))].into());
        run.world.on(3, |node| async move { node.reconfigure(1, join).await }).await.unwrap().unwrap();
        run.settle().await.unwrap();
        assert_eq!(run.writable(0).await, [true; LISTS]);
        run.world.crash(1);
        run.world.crash(2);
        sleep(2000).await;

        sql(6, "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (7)").await;
        sleep(3000).await;
        for mode in ["snapshot", "inconsistent"] {
            assert_eq!(sql(0, &format!("SET henge.read_mode = {mode}; SELECT id FROM note")).await, ["7"]);
        }
    });
}

/// Only group 1 knows the schema of a time before group 2 joined, and it is the first to discard it.
/// A client that was told that a group is down would try again for ever.
#[test]
fn a_schema_that_has_expired_in_another_group_is_too_old_and_not_unavailable() {
    scenario(Climate { retention: Duration::from_secs(8), ..CALM }, |run| async move {
        let sql = async |machine, text: &str| run.sql(machine, text.into(), None).await.unwrap();
        sql(0, "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (7)").await.unwrap();
        sleep(1000).await;
        let moment = sql(0, "SELECT now()").await.unwrap().remove(0);
        sleep(1000).await;
        run.join(2).await;
        run.settle().await.unwrap();
        (0..3).for_each(|machine| run.world.state().machines[machine].wall_offset_micros += 2_000_000);

        let read = format!("SET henge.read_at = '{moment}'; SELECT id FROM note");
        assert_eq!(sql(3, &read).await.unwrap(), ["7"]);
        let refusal = loop {
            sleep(100).await;
            match sql(3, &read).await {
                Ok(rows) => assert_eq!(rows, ["7"]),
                Err(error) => break error,
            }
        };
        assert_eq!(refusal.code, SqlState::SNAPSHOT_TOO_OLD, "{refusal}");
    });
}

#[test]
fn a_removed_node_finds_the_shards_that_have_since_left_its_group() {
    scenario(super::SHORT_LOG, |run| async move {
        run.reconfigure(Reconfigure::Members { gid: 1, add: vec![], remove: vec!["m2".into()], force: true }).await;
        sleep(5000).await;
        // It misses a move, and the log is trimmed meanwhile.
        run.world.crash(2);
        run.join(2).await;
        sleep(15_000).await;
        run.world.start(2);
        sleep(3000).await;
        assert_eq!(run.world.db(2).unwrap().replica().view().configuration.served().count(), 12);
        assert_eq!(run.writable(2).await, [true; LISTS]);
    });
}
