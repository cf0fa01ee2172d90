//! Large transactions, made common by buffers so small that nearly every transaction spills.

use crate::history::Ending;
use crate::lists::Step::Append;
use crate::run::{CALM, Run, climate_of, simulate};
use crate::world::{Climate, millis, sleep};
use henge_base::SqlState;
use henge_entity::Stage;
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::Full;
use std::sync::Arc;

/// One machine spills everything, one a few writes at a time, and one nothing, so that each kind meets each.
pub fn with_tiny_buffers(climate: Climate) -> Climate {
    Climate { spill_bytes: [Some(1), Some(700), None], ..climate }
}

const SMALL_BUFFERS: Climate = Climate { spill_bytes: [Some(4000); 3], ..CALM };

#[test]
fn any_seed_survives_with_tiny_buffers() {
    let (seeds, mut commits) = (crate::seeds(0..1), 0);
    let failures: Vec<_> = seeds
        .filter_map(|seed| {
            let run = crate::mixed_run_in(seed, with_tiny_buffers(climate_of(seed)));
            run.map(|report| commits += report.large_commits).inspect_err(|failure| println!("{failure:.600}")).err()
        })
        .collect();
    println!("{commits} large commits by the processes that survived");
    assert!(failures.is_empty() && commits > 0);
}

impl Run {
    async fn text(&self, machine: usize, text: &str) -> String {
        let rows = self.sql(machine, text.into(), None).await.unwrap();
        rows.unwrap_or_else(|error| panic!("{text}: {error:?}")).join("\n")
    }

    /// Waits until a large transaction of the machine is in that stage, and has dealt with some writes there.
    pub async fn reaches(&self, machine: usize, stage: Stage, writes_done: u64) {
        let has_reached = || {
            let all = self.world.db(machine).unwrap().large_transactions();
            all.iter().any(|progress| progress.stage == stage && progress.writes_done >= writes_done)
        };
        while !has_reached() {
            sleep(1).await;
        }
    }
}

async fn start_with_items(run: &Arc<Run>) {
    run.init(&[Full; 3], 4).await;
    run.settle().await.unwrap();
    let items = "CREATE TABLE item (id int PRIMARY KEY, price int, code int UNIQUE); CREATE INDEX ON item (price);
                 CREATE TABLE other (id int PRIMARY KEY)";
    run.text(0, items).await;
    run.text(0, "INSERT INTO item SELECT n, 1, n FROM generate_series(1, 60) n").await;
}

const SUMMARY: &str = "SELECT count(*), sum(price), pg_typeof(min(price)) FROM item";
const BEFORE: &str = "60 60 integer";

/// The node that runs a statement dies, or its home does, or all do, in each stage of the commit.
#[test]
fn a_large_statement_is_atomic_through_a_crash_in_any_stage() {
    let statements = [
        ("UPDATE item SET price = 2, code = -code", "60 120 integer"),
        ("ALTER TABLE item ALTER price TYPE bigint USING 3", "60 180 bigint"),
        ("DELETE FROM item WHERE id > 1", "1 1 integer"),
    ];
    let stages = [(Stage::Checking, 0), (Stage::Storing, 40), (Stage::Applying, 0), (Stage::Applying, 40)];
    let cases = stages.into_iter().flat_map(|stage| [&[1][..], &[0], &[0, 1, 2]].map(|victims| (stage, victims)));
    for (seed, ((stage, writes_done), victims)) in (0..).zip(cases) {
        let (text, after) = statements[(seed + seed / 3) as usize % statements.len()];
        let script = async |run: Arc<Run>| {
            start_with_items(&run).await;
            let crash = async {
                run.reaches(1, stage, writes_done).await;
                victims.iter().for_each(|victim| run.world.crash(*victim));
                sleep(3000).await;
                victims.iter().for_each(|victim| run.world.start(*victim));
            };
            let (answer, ()) = tokio::join!(run.sql(1, text.into(), None), crash);
            run.settle().await.unwrap();

            let is_committed = stage == Stage::Applying || matches!(answer, Some(Ok(_)));
            assert_eq!(run.text(2, SUMMARY).await, if is_committed { after } else { BEFORE }, "{text}: {answer:?}");
            assert_eq!(run.text(2, "SELECT * FROM henge.verify_indexes()").await, "");
        };
        simulate(seed, SMALL_BUFFERS, script).unwrap();
    }
}

/// Its node sleeps while every shard moves, with the table intents and chunks, and the old owner leaves.
#[test]
fn a_commit_is_finished_by_the_next_owner_of_its_shards() {
    let script = async |run: Arc<Run>| {
        start_with_items(&run).await;
        let world = &run.world;
        let moving = async {
            run.reaches(1, Stage::Storing, 40).await;
            run.reconfigure(Reconfigure::Join([(2, run.new_members(&[Full]))].into())).await;
        };
        // Slow links make the commit outlast the move.
        world.state().network.added_latency_ms = 40;
        let doubling = "INSERT INTO item SELECT n, 1, n FROM generate_series(61, 600) n";
        tokio::join!(run.text(1, doubling), moving, async {
            run.reaches(1, Stage::Applying, 0).await;
            while run.counter("shards_acquired") == 0 {
                sleep(10).await;
            }
            assert!(!world.db(1).unwrap().large_transactions().is_empty(), "the commit ended before the move");
        });
        run.settle().await.unwrap();
        assert_eq!(run.text(3, SUMMARY).await, "600 600 integer");
        assert_eq!(run.text(3, "SELECT * FROM henge.verify_indexes()").await, "");
    };
    simulate(0, SMALL_BUFFERS, script).unwrap();
}

#[test]
fn a_commit_whose_node_is_removed_fails_soon() {
    let script = async |run: Arc<Run>| {
        start_with_items(&run).await;
        // Slow links make each attempt outlast a round of recovery.
        run.world.state().network.added_latency_ms = 100;
        let removal = async {
            run.reaches(2, Stage::Storing, 1).await;
            run.reconfigure(Reconfigure::Members { gid: 1, add: vec![], remove: vec!["m2".into()], force: true }).await;
            run.world.now()
        };
        let insert = run.sql(2, "INSERT INTO item SELECT n, 1, n FROM generate_series(61, 3000) n".into(), None);
        let (answer, removed_at) = tokio::join!(insert, removal);
        assert_eq!(answer.unwrap().unwrap_err().code, SqlState::CANNOT_CONNECT_NOW);
        assert!(run.world.now() - removed_at < millis(60_000));
        assert_eq!(run.text(0, SUMMARY).await, BEFORE);
    };
    simulate(0, SMALL_BUFFERS, script).unwrap();
}

/// Its node is frozen for less than a failover, so that the others meet its table intents.
#[test]
fn other_tables_and_schema_changes_go_on_beside_a_large_commit() {
    let script = async |run: Arc<Run>| {
        start_with_items(&run).await;
        let others = async {
            run.reaches(1, Stage::Storing, 1).await;
            run.text(2, "INSERT INTO other VALUES (1); CREATE TABLE third (id int)").await;
            assert_eq!(run.text(2, &format!("SET henge.read_mode = 'snapshot'; {SUMMARY}")).await, BEFORE);
            assert_eq!(run.world.db(1).unwrap().large_transactions().len(), 1, "they waited for the commit");
            assert_eq!(run.text(2, SUMMARY).await, "1000 1000 integer");
        };
        tokio::join!(run.text(1, "INSERT INTO item SELECT n, 1, n FROM generate_series(61, 1000) n"), others);
        assert_eq!(run.counter("conflicts"), 0);
    };
    simulate(0, SMALL_BUFFERS, script).unwrap();
}

#[test]
fn a_full_disk_at_any_replica_fails_the_statement_and_loses_nothing() {
    let script = async |run: Arc<Run>| {
        start_with_items(&run).await;
        for (full, complaint) in [(1, "for a scratch file"), (2, "at m2 to commit")] {
            run.world.state().machines[full].free_disk_bytes = 1000;
            let error = run.sql(1, "UPDATE item SET price = 2".into(), None).await.unwrap().unwrap_err();
            assert!(error.code == SqlState::DISK_FULL && error.message.contains(complaint), "{error:?}");
            run.world.state().machines[full].free_disk_bytes = u64::MAX;
            assert_eq!(run.text(0, SUMMARY).await, BEFORE);
        }
        run.text(1, "UPDATE item SET price = 2").await;
        assert_eq!(run.text(0, SUMMARY).await, "60 120 integer");
    };
    simulate(0, SMALL_BUFFERS, script).unwrap();
}

/// Every frame of a commit arrives again after later writes, which it must not undo.
#[test]
fn repeated_messages_of_a_finished_commit_change_nothing() {
    let script = async |run: Arc<Run>| {
        let world = &run.world;
        run.init(&[Full; 3], 4).await;
        run.settle().await.unwrap();
        world.state().network.tap = Some(Vec::new());
        assert_eq!(run.transact(1, &[Append(0), Append(2), Append(4)]).await, Ending::Committed);
        let frames = world.state().network.tap.take().unwrap();
        for list in [0, 2, 4] {
            assert_eq!(run.transact(2, &[Append(list)]).await, Ending::Committed);
        }

        // By now the transport has forgotten that it saw them.
        sleep(120_000).await;
        for machine in world.machines() {
            let frames = frames.clone();
            world.on(machine, |node| async move { frames.iter().for_each(|frame| node.receive(frame)) }).await;
        }
        sleep(3000).await;
    };
    simulate(0, with_tiny_buffers(CALM), script).unwrap();
}
