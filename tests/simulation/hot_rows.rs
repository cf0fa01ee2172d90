//! Lone updates of one row from every site, which the row's leader revises.

use crate::faults;
use crate::run::{CALM, Run, climate_of, simulate};
use futures::future::join_all;
use henge_shard::ReplicaKind::Full;
use std::sync::Arc;

const WRITERS: usize = 9;
const TURNS: usize = 12;

async fn begin(run: &Arc<Run>) {
    run.init(&[Full; 3], 4).await;
    run.settle().await.unwrap();
    let schema = "
        CREATE TABLE counter (id int PRIMARY KEY, n int NOT NULL CHECK (n <= 1000), listed int, copy int);
        CREATE INDEX ON counter (listed);
        INSERT INTO counter VALUES (1, 0, 0, 0)";
    run.sql(0, schema.into(), None).await.unwrap().unwrap();
}

/// Runs the statement from all sites at once. Gives each outcome: a SQLSTATE, "" for success, or "40003" if unknown.
async fn contend(run: &Arc<Run>, statement: &str) -> Vec<String> {
    let writer = async |writer: usize| {
        let mut outcomes = Vec::new();
        for _ in 0..TURNS {
            outcomes.push(match run.sql(writer % 3, statement.into(), None).await {
                Some(Ok(_)) => String::new(),
                Some(Err(error)) => error.code.as_str().into(),
                None => "40003".into(),
            });
        }
        outcomes
    };
    join_all((0..WRITERS).map(writer)).await.concat()
}

fn count(outcomes: &[String], code: &str) -> usize {
    outcomes.iter().filter(|outcome| *outcome == code).count()
}

async fn value(run: &Arc<Run>, query: &str) -> usize {
    run.sql(0, query.into(), None).await.unwrap().unwrap()[0].parse().unwrap()
}

#[test]
fn increments_from_every_site_all_count_and_seldom_run_twice() {
    let script = async |run: Arc<Run>| {
        begin(&run).await;
        let outcomes = contend(&run, "UPDATE counter SET n = n + 1, copy = n WHERE id = 1").await;
        assert_eq!(count(&outcomes, ""), WRITERS * TURNS);
        assert_eq!(value(&run, "SELECT n FROM counter WHERE copy = n - 1").await, WRITERS * TURNS);
        let conflicts = run.counter("conflicts");
        assert!(conflicts <= WRITERS as u64, "{conflicts} conflicts");
    };
    simulate(0, CALM, script).unwrap();
}

#[test]
fn a_revision_honours_filters_constraints_and_indexes() {
    let script = async |run: Arc<Run>| {
        begin(&run).await;
        contend(&run, "UPDATE counter SET n = n + 1 WHERE id = 1 AND n < 30").await;
        assert_eq!(value(&run, "SELECT n FROM counter").await, 30);

        let outcomes = contend(&run, "UPDATE counter SET n = nullif(n + 1, 61) WHERE id = 1").await;
        assert_eq!([count(&outcomes, ""), count(&outcomes, "23502")], [30, WRITERS * TURNS - 30]);

        let outcomes = contend(&run, "UPDATE counter SET n = n + 47 WHERE id = 1").await;
        assert_eq!([count(&outcomes, ""), count(&outcomes, "23514")], [20, WRITERS * TURNS - 20]);

        contend(&run, "UPDATE counter SET listed = listed + 1 WHERE id = 1").await;
        assert_eq!(value(&run, &format!("SELECT id FROM counter WHERE listed = {}", WRITERS * TURNS)).await, 1);
        assert_eq!(value(&run, "SELECT count(*) FROM henge.verify_indexes()").await, 0);
    };
    simulate(0, CALM, script).unwrap();
}

#[test]
fn each_increment_counts_once_through_faults() {
    for seed in crate::seeds(0..4) {
        let script = async |run: Arc<Run>| {
            begin(&run).await;
            let increments = async {
                let mut outcomes = Vec::new();
                for _ in 0..6 {
                    outcomes.extend(contend(&run, "UPDATE counter SET n = n + 1 WHERE id = 1").await);
                    crate::world::sleep(500).await;
                }
                outcomes
            };
            let torment = async {
                faults::torment(&run.world, faults::ALL, 3).await;
                faults::mend(&run.world);
            };
            let (outcomes, ()) = tokio::join!(increments, torment);
            run.settle().await.unwrap();

            let (certain, total) = (count(&outcomes, ""), value(&run, "SELECT n FROM counter").await);
            assert!((certain..=certain + count(&outcomes, "40003")).contains(&total), "{total}, of {outcomes:?}");
        };
        simulate(seed, climate_of(seed), script).unwrap();
    }
}
