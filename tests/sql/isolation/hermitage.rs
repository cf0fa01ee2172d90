//! The anomalies of Martin Kleppmann's Hermitage suite, at READ COMMITTED. Each result is PostgreSQL's, or stricter.

use super::read_committed::{BEGIN, outcome};
use crate::harness::{Connection, engine};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use std::time::Duration;

const ALL: &str = "SELECT * FROM pair ORDER BY id";
/// As a result: the statement must wait. As a statement: the one that was waiting.
const WAITS: &str = "waits";

/// Each step is a session's number, a statement and its result.
async fn play(steps: &[(usize, &str, &str)]) {
    let engine = engine().await;
    let setup = "CREATE TABLE pair (id int PRIMARY KEY, n int); INSERT INTO pair VALUES (1, 10), (2, 20)";
    Connection::open(&engine).await.text(setup).await;

    // A session is the future of its latest statement, which gives the connection back.
    let mut sessions: Vec<LocalBoxFuture<(Connection, String)>> = Vec::new();
    for _ in 0..3 {
        let mut connection = Connection::open(&engine).await;
        connection.text(BEGIN).await;
        sessions.push(async { (connection, String::new()) }.boxed_local());
    }
    for &(number, sql, expected) in steps {
        let session = &mut sessions[number];
        if sql != WAITS {
            let (mut connection, _) = session.await;
            let run = async move {
                let result = outcome(&mut connection, sql).await;
                (connection, result)
            };
            sessions[number] = run.boxed_local();
        }
        if expected == WAITS {
            assert!(tokio::time::timeout(Duration::from_millis(50), &mut sessions[number]).await.is_err(), "{sql}");
        } else {
            let (connection, result) = (&mut sessions[number]).await;
            assert_eq!(result, expected, "{number}: {sql}");
            sessions[number] = async { (connection, result) }.boxed_local();
        }
    }
}

#[tokio::test]
async fn writes_form_no_cycle() {
    play(&[
        (0, "UPDATE pair SET n = 11 WHERE id = 1", ""),
        (1, "UPDATE pair SET n = 12 WHERE id = 1", WAITS),
        (0, "UPDATE pair SET n = 21 WHERE id = 2; COMMIT", ""),
        (1, WAITS, ""),
        (0, ALL, "1 11,2 21"),
        (1, "UPDATE pair SET n = 22 WHERE id = 2; COMMIT", ""),
        (0, ALL, "1 12,2 22"),
    ])
    .await;
}

#[tokio::test]
async fn aborted_and_intermediate_values_are_never_read() {
    for (ending, expected) in [("ROLLBACK", "1 10,2 20"), ("UPDATE pair SET n = 11 WHERE id = 1; COMMIT", "1 11,2 20")]
    {
        let write = "UPDATE pair SET n = 101 WHERE id = 1";
        play(&[(0, write, ""), (1, ALL, "1 10,2 20"), (0, ending, ""), (1, ALL, expected), (1, "COMMIT", "")]).await;
    }
}

#[tokio::test]
async fn information_flows_in_no_circle() {
    play(&[
        (0, "UPDATE pair SET n = 11 WHERE id = 1", ""),
        (1, "UPDATE pair SET n = 22 WHERE id = 2", ""),
        (0, ALL, "1 11,2 20"),
        (1, ALL, "1 10,2 22"),
        (0, "COMMIT", ""),
        (1, "COMMIT", ""),
    ])
    .await;
}

#[tokio::test]
async fn an_observed_transaction_does_not_vanish() {
    play(&[
        (0, "UPDATE pair SET n = 11 WHERE id = 1; UPDATE pair SET n = 19 WHERE id = 2", ""),
        (1, "UPDATE pair SET n = 12 WHERE id = 1", WAITS),
        (0, "COMMIT", ""),
        (1, WAITS, ""),
        (2, "SELECT n FROM pair WHERE id = 1", "11"),
        (1, "UPDATE pair SET n = 18 WHERE id = 2", ""),
        (2, "SELECT n FROM pair WHERE id = 2", "19"),
        (1, "COMMIT", ""),
        (2, ALL, "1 12,2 18"),
    ])
    .await;
}

#[tokio::test]
async fn later_statements_see_phantoms_and_skewed_rows() {
    play(&[
        (0, "SELECT * FROM pair WHERE n = 30 OR id = 1", "1 10"),
        (1, "INSERT INTO pair VALUES (3, 30); UPDATE pair SET n = 32 - n WHERE id < 3; COMMIT", ""),
        (0, "SELECT * FROM pair WHERE n % 3 = 0 ORDER BY id", "2 12,3 30"),
        (0, "COMMIT", ""),
    ])
    .await;
}

/// PostgreSQL looks again only at the row that it waited for, and deletes nothing.
#[tokio::test]
async fn a_write_that_waited_judges_every_row_again() {
    play(&[
        (0, "UPDATE pair SET n = n + 10", ""),
        (1, "DELETE FROM pair WHERE n = 20", WAITS),
        (0, "COMMIT", ""),
        (1, WAITS, ""),
        (1, ALL, "2 30"),
        (1, "COMMIT", ""),
    ])
    .await;
}

#[tokio::test]
async fn an_update_may_overwrite_one_that_it_did_not_read() {
    play(&[
        (0, ALL, "1 10,2 20"),
        (1, ALL, "1 10,2 20"),
        (0, "UPDATE pair SET n = 11 WHERE id = 1", ""),
        (1, "UPDATE pair SET n = 11 WHERE id = 1", WAITS),
        (0, "COMMIT", ""),
        (1, WAITS, ""),
        (1, "COMMIT", ""),
    ])
    .await;
}

#[tokio::test]
async fn skewed_writes_both_commit() {
    for (first, second, expected) in [
        ("UPDATE pair SET n = 11 WHERE id = 1", "UPDATE pair SET n = 21 WHERE id = 2", "1 11,2 21"),
        ("INSERT INTO pair VALUES (3, 30)", "INSERT INTO pair VALUES (4, 42)", "1 10,2 20,3 30,4 42"),
    ] {
        let reads = [(0, ALL, "1 10,2 20"), (1, ALL, "1 10,2 20")];
        let writes = [(0, first, ""), (1, second, ""), (0, "COMMIT", ""), (1, "COMMIT", ""), (2, ALL, expected)];
        play(&[&reads[..], &writes].concat()).await;
    }
}
