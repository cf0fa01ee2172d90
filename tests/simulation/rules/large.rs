//! The rules of large commits.

use super::parallel_commit::{commit_late, skew};
use super::{CYCLE, FAR_APART, LOST_WRITE, PAST_CHANGED, ROWS_MISSING_FROM_INDEX, is_needed, is_needed_under};
use crate::history::Ending;
use crate::large::with_tiny_buffers;
use crate::lists::Step::{Append, LockAndAppend};
use crate::lists::{key, shard_of};
use crate::run::{CALM, Run};
use crate::world::{millis, sleep};
use bytes::Bytes;
use henge_base::{Oid, Result, Rule};
use henge_entity::{Db, ReadMode, Stage, TxnOptions};
use henge_shard::ReplicaKind::{Full, ReadOnly};
use henge_storage::{Key, large};
use std::sync::Arc;

const OVERWRITTEN: &str = "a write was replaced by one that had not seen it";

#[test]
fn spilled_reads_are_checked() {
    is_needed_under(Rule::SpilledReadsAreChecked, LOST_WRITE, with_tiny_buffers(CALM), &[]);
}

/// An index is built while the transaction is open.
#[test]
fn a_large_commit_checks_its_catalog() {
    is_needed(Rule::LargeCommitChecksCatalog, ROWS_MISSING_FROM_INDEX, with_tiny_buffers(CALM), async |run| {
        run.init(&[Full; 3], 4).await;
        run.settle().await.unwrap();
        let sql = async |machine, text: &str| run.sql(machine, text.into(), None).await.unwrap();
        sql(2, "CREATE TABLE item (id int PRIMARY KEY, price int)").await.unwrap();
        let write =
            sql(0, "BEGIN; INSERT INTO item SELECT n, n FROM generate_series(1, 5) n; SELECT pg_sleep(2); COMMIT");
        let build = async {
            sleep(1000).await;
            sql(2, "CREATE INDEX ON item (price)").await.unwrap();
        };
        tokio::join!(write, build).0.ok();
        assert_eq!(sql(2, "SELECT * FROM henge.verify_indexes()").await.unwrap(), [""; 0], "{ROWS_MISSING_FROM_INDEX}");
    });
}

/// The transaction's node dies when some of its writes are in the rows.
#[test]
fn recovery_loads_the_chunks_of_a_decided_commit() {
    is_needed(Rule::RecoveryLoadsChunks, LOST_WRITE, with_tiny_buffers(FAR_APART), async |run| {
        run.init(&[Full; 3], 4).await;
        run.settle().await.unwrap();
        let crash = async {
            run.reaches(0, Stage::Applying, 1).await;
            run.world.crash(0);
        };
        tokio::join!(run.transact(0, &[Append(0), Append(2), Append(4), Append(6)]), crash);
        sleep(5000).await;
    });
}

/// Machines 0, 1 and 2 come to lead the groups of lists 0, 2 and 4. Those lists stay empty, so a large transaction that
/// appends to one takes no fence. Machine 3 is not on the roster, and only `spiller` makes large commits.
async fn spread_leaders(run: &Arc<Run>, spiller: usize) {
    run.init(&[Full, Full, Full, ReadOnly], 5).await;
    run.settle().await.unwrap();
    for machine in 0..3 {
        assert_eq!(run.transact(machine, &[LockAndAppend(machine * 2 + 1)]).await, Ending::Committed);
    }
    sleep(500).await;
    run.world.db(spiller).unwrap().spill_above(1);
}

async fn until(is_so: impl Fn() -> bool) {
    while !is_so() {
        sleep(1).await;
    }
}

/// A leader receives the table intent, and hears nothing more until the large commit has checked its reads. It is then
/// asked to write the same row.
#[test]
fn a_leader_awaits_the_table_intents_that_it_has_heard_of() {
    is_needed(Rule::TableIntentsAreAwaited, LOST_WRITE, CALM, async |run| {
        let (world, leader) = (&run.world, 2);
        spread_leaders(&run, 0).await;
        let replica = world.db(leader).unwrap().replica().clone();
        let write = async {
            let before = replica.table_intents_heard();
            until(|| replica.table_intents_heard() > before).await;
            // Its own heartbeats still leave, and move the others' safe time.
            world.state().network.cut = world.machines().map(|other| (other, leader)).collect();
            run.reaches(0, Stage::Storing, 0).await;
            let mend = async {
                sleep(20).await;
                world.state().network.cut.clear();
            };
            tokio::join!(run.transact(leader, &[Append(4)]), mend);
        };
        tokio::join!(run.transact(0, &[Append(4)]), write);
    });
}

/// The checks of the lists allow no blind write, so these rows are in a table of their own.
fn plain_row(db: &Db, number: u8) -> Key {
    const TABLE: Oid = 20_001;
    db.group(TABLE, &[number]).key(TABLE, &[])
}

/// Gives each row the value `mark`, after what it held if `appends`. Returns what it has read.
async fn mark_rows(run: &Run, machine: usize, rows: &'static [u8], mark: u8, appends: bool) -> Result<Vec<Bytes>> {
    let write = |db: Db| async move {
        let (txn, mut found) = (db.begin(TxnOptions { autocommit: true, ..TxnOptions::default() }), Vec::new());
        txn.begin_statement().await?;
        for key in rows.iter().map(|row| plain_row(&db, *row)) {
            let old = if appends { txn.get(&key).await?.unwrap_or_default() } else { Bytes::new() };
            txn.put(key, [&old[..], &[mark]].concat().into())?;
            found.push(old);
        }
        txn.end_statement().await?;
        txn.commit().await.map(|()| found)
    };
    run.world.on(machine, |node| write(node.db().unwrap())).await.unwrap()
}

/// A small commit is held up between its two phases, while a large one replaces one of its rows. The large one must not
/// read the row, or it would wait there.
#[test]
fn a_large_commit_outwaits_older_intents() {
    is_needed(Rule::LargeCommitOutwaitsRivals, OVERWRITTEN, CALM, async |run| {
        let (world, rival) = (&run.world, 3);
        spread_leaders(&run, 0).await;
        mark_rows(&run, 1, &[1], b'a', false).await.unwrap();
        mark_rows(&run, 2, &[2], b'a', false).await.unwrap();
        sleep(200).await;

        let replica = world.db(0).unwrap().replica().clone();
        let replace = async {
            until(|| replica.inspect(|state| !state.intents().is_empty())).await;
            world.state().network.clogged.extend([(rival, 1), (rival, 2)]);
            sleep(20).await;
            let mend = async {
                sleep(150).await;
                world.state().network.clogged.clear();
            };
            tokio::join!(mark_rows(&run, 0, &[1], b'L', false), mend).0
        };
        let (appended, replaced) = tokio::join!(mark_rows(&run, rival, &[1, 2], b'r', true), replace);
        appended.and(replaced).unwrap();
        let found = mark_rows(&run, 1, &[1], b'z', true).await.unwrap();
        assert!(found[0].starts_with(b"L"), "{OVERWRITTEN}: {found:?}");
    });
}

/// The leader of the table intent misses the news that another leader's load is visible, and serves snapshot reads.
#[test]
fn tables_are_freed_only_by_a_leader_that_has_applied_the_loads() {
    is_needed(Rule::TablesAreFreedLast, PAST_CHANGED, CALM, async |run| {
        let (world, freer, loader, spiller) = (&run.world, 0, 2, 3);
        spread_leaders(&run, spiller).await;
        let db = world.db(freer).unwrap();
        let is_in_flight = |group| db.replica().inspect(|state| !state.is_up_to_date(group));
        let (of_rows, of_intent) = (key(&db, 4).group(), large::group_in(shard_of(&db, 4)));
        let read = async {
            until(|| is_in_flight(&of_rows)).await;
            world.state().network.clogged.insert((loader, freer));
            // The resolution needs the loader's receipt.
            tokio::time::timeout(millis(200), until(|| is_in_flight(&of_intent))).await.ok();
            world.state().network.clogged.clear();

            until(|| db.replica().inspect(|state| state.intents().is_empty())).await;
            let reader = run.clone();
            let read = |db| async move { reader.lists.read_everything(&db, ReadMode::Snapshot, false).await };
            world.on(freer, |node| read(node.db().unwrap())).await;
        };
        tokio::join!(run.transact(spiller, &[Append(4)]), read);
    });
}

/// A large commit is the other half of a write skew, and is decided while a parallel one holds its read lock.
#[test]
fn no_share_lands_beside_a_table_intent() {
    is_needed(Rule::ParallelCommitsAvoidTableIntents, CYCLE, FAR_APART, async |run| {
        spread_leaders(&run, 2).await;
        let db = run.world.db(0).unwrap();
        assert_ne!(shard_of(&db, 0), shard_of(&db, 2), "the table intent must not cover the share's write");
        commit_late(&run, skew(run.clone(), 2)).await;
    });
}
