//! LISTEN and NOTIFY between the sessions of one node.

use crate::harness::{Connection, engine};

/// The payloads that wait for the session, once it has caught up by committing a notification of its own.
async fn heard(session: &mut Connection) -> String {
    session.query("NOTIFY nobody").await.unwrap().notifications.join(" ")
}

/// Runs each statement by itself, and returns the payloads that came with their answers.
async fn run_each(session: &mut Connection, script: &str) -> String {
    let mut payloads = Vec::new();
    for sql in script.split(';') {
        payloads.extend(session.query(sql).await.unwrap().notifications);
    }
    payloads.join(" ")
}

#[tokio::test]
async fn notifications_follow_their_transactions() {
    let engine = engine().await;
    let (mut listener, mut sender) = (Connection::open(&engine).await, Connection::open(&engine).await);
    run_each(&mut sender, "NOTIFY news, 'early'").await;
    assert_eq!(run_each(&mut listener, "LISTEN news; BEGIN; LISTEN other; ROLLBACK").await, "");
    assert_eq!(listener.text("SELECT pg_listening_channels()").await, "news");

    run_each(&mut sender, "BEGIN; NOTIFY news, 'a'; NOTIFY other, 'b'; NOTIFY news, 'a'; SAVEPOINT s").await;
    run_each(&mut sender, "NOTIFY news, 'undone'; ROLLBACK TO s; SELECT pg_notify('news', 'c')").await;
    assert_eq!(run_each(&mut listener, "NOTIFY news, 'own'").await, "own");
    run_each(&mut sender, "COMMIT; BEGIN; NOTIFY news, 'lost'; ROLLBACK; NOTIFY news, 'a'").await;
    assert_eq!(sender.code("SELECT pg_notify('news', 'failed'), 1 / (random() * 0)::int").await, "22012");
    assert_eq!(heard(&mut listener).await, "a c a");

    run_each(&mut sender, "BEGIN READ ONLY; SELECT pg_notify('news', 'read'); NOTIFY news, 'only'; COMMIT").await;
    run_each(&mut sender, "CREATE TABLE t (id int); INSERT INTO t VALUES (1) RETURNING pg_notify('news', 'row')").await;
    run_each(&mut sender, "BEGIN; DELETE FROM t; NOTIFY news, 'block'; COMMIT").await;
    assert_eq!(heard(&mut listener).await, "read only row block");

    // Nothing arrives within a transaction, and one that begins to listen hears itself.
    assert_eq!(run_each(&mut listener, "BEGIN; NOTIFY third, 'mine'; LISTEN third").await, "");
    assert_eq!(run_each(&mut listener, "COMMIT; UNLISTEN news").await, "mine");
    run_each(&mut sender, "NOTIFY news, 'late'; NOTIFY third, 'kept'").await;
    assert_eq!(heard(&mut listener).await, "kept");
    run_each(&mut listener, "DISCARD ALL").await;
    assert_eq!(listener.text("SELECT count(*) FROM pg_listening_channels()").await, "0");

    assert_eq!(sender.code("SELECT pg_notify(NULL, '')").await, "22023");
    assert_eq!(sender.code("SELECT pg_notify('news', repeat('x', 8000))").await, "22023");
}

#[tokio::test]
async fn a_listener_that_does_not_read_is_ended_and_holds_up_no_one() {
    let engine = engine().await;
    let (mut slow, mut sender) = (Connection::open(&engine).await, Connection::open(&engine).await);
    run_each(&mut slow, "LISTEN news; BEGIN").await;
    run_each(&mut sender, "LISTEN news").await;
    for _ in 0..9 {
        let answer = sender.query("SELECT pg_notify('news', repeat('x', 7990) || n) FROM generate_series(1, 1000) n");
        assert_eq!(answer.await.unwrap().notifications.len(), 1000);
    }
    assert_eq!(slow.code("SELECT 1").await, "54000");
}
