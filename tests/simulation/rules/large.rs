//! The rules of large commits.

use super::{FAR_APART, LOST_WRITE, ROWS_MISSING_FROM_INDEX, is_needed, is_needed_under};
use crate::large::with_tiny_buffers;
use crate::lists::Step::Append;
use crate::run::CALM;
use crate::world::sleep;
use henge_base::Rule;
use henge_entity::Stage;
use henge_shard::ReplicaKind::Full;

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
