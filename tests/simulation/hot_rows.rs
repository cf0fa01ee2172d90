//! Lone updates of one row from every site, which the row's leader revises, and what endless writers do to others.

use crate::faults;
use crate::run::{CALM, Run, climate_of, simulate};
use crate::world::{millis, sleep};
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

/// Runs `work` while every site repeats a statement, in which `SITE` stands for its number.
async fn beside_endless<T>(run: &Arc<Run>, statement: &str, work: impl Future<Output = T>) -> T {
    let repeat = async |site: usize| {
        loop {
            run.sql(site % 3, statement.replace("SITE", &site.to_string()), None).await;
        }
    };
    tokio::select! {
        biased;
        output = async { sleep(200).await; work.await } => output,
        _ = join_all((0..6).map(repeat)) => unreachable!(),
    }
}

#[test]
fn a_stream_of_new_rows_starves_no_statement_that_scans_them() {
    let script = async |run: Arc<Run>| {
        begin(&run).await;
        run.sql(0, "CREATE TABLE note (id bigserial PRIMARY KEY, site int)".into(), None).await.unwrap().unwrap();
        let began = run.world.now();
        let delete = run.sql(0, "DELETE FROM note".into(), None);
        beside_endless(&run, "INSERT INTO note (site) VALUES (SITE)", delete).await.unwrap().unwrap();
        assert!(run.world.now() - began < millis(5000));
    };
    simulate(0, CALM, script).unwrap();
}

/// Runs a routine that new notes starve, with `step` in it. The `rival` starts when the routine is about to have its
/// fences up. Both must succeed within a few seconds, and the routine must have added one to the counter.
fn starve(settings: &str, step: &str, rival: &[&str]) {
    let script = async |run: Arc<Run>| {
        begin(&run).await;
        let schema = "CREATE TABLE note (id bigserial PRIMARY KEY, site int); CREATE SEQUENCE try;
            CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)";
        run.sql(0, schema.into(), None).await.unwrap().unwrap();
        run.sql(0, format!("ALTER ROLE henge SET {settings}"), None).await.unwrap().unwrap();
        let routine = format!(
            "DO $$ BEGIN PERFORM nextval('try'), count(*) FROM note; PERFORM pg_sleep(0.25); {step};
            INSERT INTO note (site) VALUES (-1); END $$"
        );
        let late_rival = async |script: &&str| {
            let tries = if script.contains("READ COMMITTED") { 3 } else { 6 };
            while value(&run, "SELECT coalesce(pg_sequence_last_value('try'), 0)").await < tries {
                sleep(10).await;
            }
            run.sql(0, script.to_string(), None).await
        };
        let all = async { tokio::join!(run.sql(0, routine, None), join_all(rival.iter().map(late_rival))) };
        let began = run.world.now();
        let (outcome, rivals) = beside_endless(&run, "INSERT INTO note (site) VALUES (SITE)", all).await;
        rivals.into_iter().chain([outcome]).for_each(|outcome| drop(outcome.unwrap().unwrap()));
        assert!(run.world.now() - began < millis(15_000));
        assert_eq!(value(&run, "SELECT n FROM counter").await, 1);
    };
    simulate(0, CALM, script).unwrap();
}

const NO_TIMEOUT: &str = "lock_timeout = 0";
const INCREMENT: &str = "UPDATE counter SET n = n + 1 WHERE id = 1";

#[test]
fn a_starving_routine_never_catches_its_own_giving_way() {
    let step = "BEGIN UPDATE counter SET n = n + 1 WHERE id = 1; EXCEPTION WHEN OTHERS THEN END";
    starve(NO_TIMEOUT, step, &["BEGIN; SELECT FROM counter WHERE id = 1 FOR UPDATE; SELECT pg_sleep(3); COMMIT"]);
}

#[test]
fn a_starving_routine_does_not_poll_for_one_who_waits_for_its_fence() {
    let step = "LOOP PERFORM FROM counter WHERE id = 1 FOR UPDATE SKIP LOCKED; EXIT WHEN FOUND; PERFORM pg_sleep(0.02);
        END LOOP; UPDATE counter SET n = n + 1 WHERE id = 1";
    let rival = &["BEGIN; SELECT FROM counter WHERE id = 1 FOR UPDATE; INSERT INTO note VALUES (-1); COMMIT"];
    starve(NO_TIMEOUT, step, rival);

    let step = "WHILE NOT pg_try_advisory_xact_lock(5) LOOP PERFORM pg_sleep(0.02); END LOOP;
        UPDATE counter SET n = n + 1 WHERE id = 1";
    starve(NO_TIMEOUT, step, &["BEGIN; SELECT pg_advisory_xact_lock(5); INSERT INTO note VALUES (-1); COMMIT"]);
}

#[test]
fn a_starving_routine_may_skip_one_lock_after_another() {
    let step = "PERFORM pg_try_advisory_xact_lock(1), pg_sleep(0.45), pg_try_advisory_xact_lock(2);
        UPDATE counter SET n = n + 1 WHERE id = 1";
    let rival = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1), pg_advisory_xact_lock(2);
        SELECT pg_sleep(8); COMMIT; SELECT 1 / n FROM counter";
    starve(NO_TIMEOUT, step, &[rival]);
}

#[test]
fn the_wait_for_a_fence_is_no_lock_timeout() {
    let rival = &["BEGIN ISOLATION LEVEL READ COMMITTED; INSERT INTO note VALUES (-1); SELECT pg_sleep(3); COMMIT"];
    starve("lock_timeout = 300", INCREMENT, rival);
}

/// The second rival comes to wait for the fence, which waits for the first, which waits for the second.
#[test]
fn the_wait_for_a_fence_makes_no_one_else_the_victim_of_a_deadlock() {
    let rivals = &[
        "BEGIN ISOLATION LEVEL READ COMMITTED; INSERT INTO note VALUES (-1); SELECT pg_sleep(0.3);
            SELECT FROM other FOR UPDATE; COMMIT",
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT FROM other FOR UPDATE;
            DO $$ BEGIN WHILE pg_sequence_last_value('try') < 5 LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;
            SELECT pg_sleep(0.4); INSERT INTO note VALUES (-2); COMMIT",
    ];
    starve(NO_TIMEOUT, INCREMENT, rivals);
}

#[test]
fn busy_rows_under_an_eventual_index_hold_up_no_message() {
    let script = async |run: Arc<Run>| {
        begin(&run).await;
        let schema = "
            CREATE TABLE box (id int PRIMARY KEY, tag int) ENTITY GROUP ROOT;
            CREATE GLOBAL INDEX ON box (tag) WITH (consistency = 'eventual');
            CREATE QUEUE letter (id int) ENTITY GROUP KEY (id) REFERENCES box;
            INSERT INTO box SELECT generate_series(0, 9), 0";
        run.sql(0, schema.into(), None).await.unwrap().unwrap();
        let arrivals = async {
            run.sql(0, "UPDATE box SET tag = 5 WHERE id = 9; INSERT INTO letter VALUES (8)".into(), None)
                .await
                .unwrap()
                .unwrap();
            sleep(1000).await;
            value(&run, "SELECT count(*) FROM letter").await
        };
        assert_eq!(beside_endless(&run, "UPDATE box SET tag = 1 - tag WHERE id = SITE", arrivals).await, 1);
    };
    simulate(0, CALM, script).unwrap();
}
