//! What the scripts in `statements/` cannot show: several sessions at once, and the end of a session.

use crate::harness::{Connection, engine};
use std::time::Duration;

const LEVELS: [&str; 2] = ["SERIALIZABLE", "READ COMMITTED"];

async fn two_sessions(schema: &str) -> (Connection, Connection) {
    let engine = engine().await;
    let (mut first, second) = (Connection::open(&engine).await, Connection::open(&engine).await);
    first.text(schema).await;
    (first, second)
}

/// Starts `waiting`, has the other session run `then` a little later, and returns the SQLSTATE of `waiting`.
async fn race(waiter: &mut Connection, waiting: &str, other: &mut Connection, then: &str) -> String {
    let later = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        other.text(then).await
    };
    let (outcome, _) = tokio::join!(waiter.query(waiting), later);
    outcome.map_or_else(|error| error.code.to_string(), |_| "ok".to_owned())
}

#[tokio::test]
async fn the_second_of_two_clashing_rows_waits_for_the_first() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, seat int UNIQUE DEFERRABLE, room int, during int4range,
        EXCLUDE USING gist (room WITH =, during WITH &&))";
    for (first_level, second_level) in LEVELS.into_iter().flat_map(|first| LEVELS.map(|second| (first, second))) {
        for (row, ending, expected) in [
            ("2, 1, 2, '[0,9)'", "COMMIT", "23505"),
            ("2, 2, 1, '[4,9)'", "COMMIT", "23P01"),
            ("2, 1, 1, '[4,9)'", "ROLLBACK", "ok"),
            ("2, 2, 1, '[5,9)'", "COMMIT", "ok"),
        ] {
            let (mut first, mut second) = two_sessions(schema).await;
            first.text(&format!("BEGIN ISOLATION LEVEL {first_level}; INSERT INTO t VALUES (1, 1, 1, '[0,5)')")).await;
            second.text(&format!("BEGIN ISOLATION LEVEL {second_level}")).await;
            let outcome = race(&mut second, &format!("INSERT INTO t VALUES ({row}); COMMIT"), &mut first, ending).await;
            assert_eq!(outcome, expected, "{row} at {second_level} after {first_level}");
        }
    }
}

#[tokio::test]
async fn of_two_deferred_duplicates_the_first_to_commit_wins() {
    for level in LEVELS {
        let (mut first, mut second) =
            two_sessions("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED)").await;
        for session in [&mut first, &mut second] {
            session.text(&format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES (1)")).await;
        }
        second.text("COMMIT").await;
        assert!(["23505", "40001"].contains(&first.code("COMMIT").await.as_str()));
        assert_eq!(first.text("SELECT count(*) FROM t").await, "1");
    }
}

#[tokio::test]
async fn a_merge_goes_on_with_what_its_rival_left() {
    let merge = "MERGE INTO t USING (VALUES (1), (2)) s (id) ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 1)";
    for level in LEVELS {
        let (mut first, mut second) =
            two_sessions("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)").await;
        first.text(&format!("BEGIN ISOLATION LEVEL {level}; {merge}")).await;
        second.text(&format!("BEGIN ISOLATION LEVEL {level}")).await;
        assert_eq!(race(&mut second, &format!("{merge}; COMMIT"), &mut first, "COMMIT").await, "ok");
        assert_eq!(first.text("SELECT * FROM t ORDER BY id").await, "1 2\n2 2");
    }
}

#[tokio::test]
async fn a_procedure_restarts_one_statement_and_not_what_it_has_committed() {
    let call = "DO $$ BEGIN INSERT INTO log VALUES (1); COMMIT; UPDATE t SET n = n + 1; COMMIT; END $$";
    for level in LEVELS {
        let schema =
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0); CREATE TABLE log (n int)";
        let (mut first, mut second) = two_sessions(schema).await;
        first.text("BEGIN; UPDATE t SET n = 10").await;
        second.text(&format!("SET default_transaction_isolation = '{level}'")).await;
        assert_eq!(race(&mut second, call, &mut first, "COMMIT").await, "ok");
        assert_eq!(first.text("SELECT n, (SELECT count(*) FROM log) FROM t").await, "11 1");
    }
}

#[tokio::test]
async fn temporary_tables_are_private_and_end_with_their_session() {
    let (mut first, mut second) = two_sessions("CREATE TEMP TABLE t AS SELECT 1 AS n; CREATE VIEW v AS TABLE t").await;
    assert_eq!(second.code("SELECT * FROM t").await, "42P01");
    second.text("CREATE TEMP TABLE t AS SELECT 2 AS n").await;
    for _ in 0..3 {
        assert_eq!((first.text("TABLE t").await, second.text("TABLE t").await), ("1".to_owned(), "2".to_owned()));
    }

    let schema = first.text("SELECT pg_my_temp_schema()::regnamespace").await;
    for statement in ["TABLE @.t", "TABLE @.v", "DELETE FROM @.t", "COPY @.t FROM STDIN"] {
        assert_eq!(second.code(&statement.replace('@', &schema)).await, "0A000", "{statement}");
    }
    assert_eq!(second.text(&format!("SET search_path = {schema}; TABLE t")).await, "2");

    drop(first);
    while second.text(&format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{schema}'")).await != "0" {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(second.text("TABLE t").await, "2");
}

#[tokio::test]
async fn nothing_permanent_rests_on_what_is_temporary() {
    let (mut session, _) = two_sessions("CREATE TEMP TABLE t (n int); CREATE TEMP SEQUENCE s").await;
    for column in ["whole t", "n int DEFAULT nextval('s')"] {
        assert_eq!(session.code(&format!("CREATE TABLE kept ({column})")).await, "42P16");
    }
}
