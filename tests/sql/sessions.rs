//! What takes more than one session: retries, locks, time-outs, limits and repeated requests.

use crate::harness::{Connection, engine};
use futures::future::join_all;
use henge_entity::Db;
use henge_sql::{Engine, EngineOptions, RequestId};
use std::time::Duration;

async fn two_sessions() -> (Engine, Connection, Connection) {
    let engine = engine().await;
    let (mut first, second) = (Connection::open(&engine).await, Connection::open(&engine).await);
    first.text("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)").await;
    (engine, first, second)
}

#[tokio::test]
async fn conflicting_autocommit_statements_all_succeed() {
    let (engine, mut db, _) = two_sessions().await;
    let append = async |_| {
        let mut db = Connection::open(&engine).await;
        for _ in 0..5 {
            db.text("INSERT INTO t SELECT max(id) + 1, 0 FROM t").await;
            db.text("UPDATE t SET n = n + 1 WHERE id < 3").await;
        }
    };
    join_all((0..8).map(append)).await;
    assert_eq!(db.text("SELECT count(*), max(id), sum(n) FROM t").await, "42 42 80");
}

#[tokio::test]
async fn a_lock_wait_can_time_out_or_be_cancelled() {
    let (_engine, mut holder, mut waiter) = two_sessions().await;
    holder.text("BEGIN; UPDATE t SET n = 1 WHERE id = 1").await;
    assert_eq!(waiter.code("SET lock_timeout = 20; UPDATE t SET n = 2 WHERE id = 1").await, "55P03");
    let canceller = waiter.0.canceller();
    let (code, ()) = tokio::join!(biased; waiter.code("UPDATE t SET n = 2 WHERE id = 1"), async { canceller.cancel() });
    assert_eq!(code, "57014");
    holder.text("COMMIT").await;
    assert_eq!(waiter.text("SELECT n FROM t WHERE id = 1").await, "1");
}

#[tokio::test]
async fn a_routine_waits_for_locks_as_long_as_its_own_setting_says() {
    let (_engine, mut holder, mut waiter) = two_sessions().await;
    waiter
        .text(
            "CREATE FUNCTION try(wanted int) RETURNS text LANGUAGE plpgsql SET lock_timeout = 20 AS $$ BEGIN
                UPDATE t SET n = 2 WHERE id = wanted;
                RETURN 'done';
            EXCEPTION WHEN lock_not_available THEN RETURN 'busy'; END $$;
            CREATE TABLE u (id int PRIMARY KEY)",
        )
        .await;
    holder.text("BEGIN ISOLATION LEVEL READ COMMITTED; UPDATE t SET n = 1 WHERE id = 1").await;
    assert_eq!(waiter.text("SELECT try(1), try(2)").await, "busy done");
    for statement in ["UPDATE t SET n = 2", "LOCK t", "ALTER TABLE t ADD m int"] {
        let block = format!("DO $$ BEGIN SET LOCAL lock_timeout = 20; {statement}; END $$");
        assert_eq!(waiter.code(&block).await, "55P03", "{statement}");
    }

    // Neither a routine's own limit nor a NOWAIT holds for what comes after it.
    waiter.text("SET statement_timeout = 300").await;
    for first in ["PERFORM try(2)", "LOCK u NOWAIT"] {
        let block = format!("DO $$ BEGIN {first}; UPDATE t SET n = 2 WHERE id = 1; END $$");
        assert_eq!(waiter.code(&block).await, "57014", "{first}");
    }
}

#[tokio::test]
async fn a_locked_table_can_be_read_but_not_written() {
    let (_engine, mut holder, mut other) = two_sessions().await;
    holder.text("BEGIN; LOCK TABLE t IN EXCLUSIVE MODE").await;
    assert_eq!(other.code("LOCK t NOWAIT; SELECT 1").await, "55P03");
    assert_eq!(other.text("SET lock_timeout = 20; SELECT count(*) FROM t").await, "2");
    assert_eq!(other.code("INSERT INTO t VALUES (3, 0)").await, "55P03");
    holder.text("INSERT INTO t VALUES (3, 0); COMMIT").await;
    other.text("INSERT INTO t VALUES (4, 0)").await;
}

#[tokio::test]
async fn an_abandoned_transaction_gives_up_its_locks() {
    let (_engine, mut absent, mut other) = two_sessions().await;
    absent.text("SET henge.abandoned_transaction_timeout = 20; BEGIN; UPDATE t SET n = 100").await;
    tokio::select! {
        reason = absent.0.idle() => panic!("{reason}"),
        _ = other.text("UPDATE t SET n = n + 1") => {}
    }
    assert_eq!(absent.code("COMMIT").await, "25P03");
    assert_eq!(absent.text("SELECT sum(n) FROM t").await, "2");
    absent.text("SET idle_in_transaction_session_timeout = 10; BEGIN").await;
    assert_eq!(absent.0.idle().await.code.as_str(), "25P03");
}

#[tokio::test]
async fn writes_read_current_in_every_mode_and_never_in_the_past() {
    let (_engine, mut db, mut other) = two_sessions().await;
    let before = db.text("SELECT clock_timestamp() FROM pg_sleep(0.01)").await;
    db.text("SET henge.read_mode = snapshot; BEGIN; SELECT * FROM t").await;
    other.text("SELECT pg_sleep(0.01); UPDATE t SET n = 5").await;
    assert_eq!(db.code("UPDATE t SET n = n + 1").await, "40001");
    db.text("ROLLBACK; SET henge.read_mode = snapshot").await;
    assert_eq!(db.text("BEGIN; UPDATE t SET n = n + 1; SELECT sum(n) FROM t; COMMIT").await, "12");
    db.text(&format!("SET henge.read_at = '{before}'")).await;
    assert_eq!(db.text("SELECT sum(n) FROM t").await, "0");
    assert_eq!(db.code("DELETE FROM t").await, "25006");
}

#[tokio::test]
async fn advisory_locks_count_share_and_end_with_their_owner() {
    let (_engine, mut first, mut second) = two_sessions().await;
    first.text("SELECT pg_advisory_lock(1), pg_advisory_lock(1), pg_advisory_lock_shared(2)").await;
    first.text("BEGIN; SELECT pg_advisory_xact_lock(3), pg_advisory_unlock(1)").await;
    let attempts = "SELECT pg_try_advisory_xact_lock(1), pg_try_advisory_xact_lock(0, 1),
        pg_try_advisory_xact_lock_shared(2), pg_try_advisory_xact_lock(2), pg_try_advisory_xact_lock(3)";
    assert_eq!(second.text(attempts).await, "f t t f f");
    assert_eq!(second.code("SET lock_timeout = 10; SELECT pg_advisory_lock(1)").await, "55P03");
    assert_eq!(first.text("COMMIT; SELECT pg_advisory_unlock(1), pg_advisory_unlock(1)").await, "t f");
    assert_eq!(second.text(attempts).await, "t t t f t");
    drop(first);
    second.text("SELECT pg_advisory_lock(2)").await;
}

#[tokio::test]
async fn a_repeated_request_takes_effect_once() {
    let (engine, mut db, _) = two_sessions().await;
    let request = |id, seconds| RequestId { id: [id; 16], placement: None, age: Duration::from_secs(seconds) };
    let increment = "UPDATE t SET n = n + 1 WHERE id = 1 RETURNING n";
    for age in [0, 1, 9999] {
        db.0.set_request(request(1, age));
        assert_eq!(db.text(increment).await, "1");
    }
    for age in [0, 1] {
        db.text(&format!("BEGIN; {increment}")).await;
        db.0.set_request(request(2, age));
        assert_eq!(db.query("COMMIT").await.unwrap().tag, "COMMIT");
    }
    assert_eq!((engine.resolve(request(2, 1)).await, engine.resolve(request(3, 1)).await), (Ok(true), Ok(false)));
    for (request, code) in [(request(3, 0), "40001"), (request(4, 9999), "40003")] {
        db.0.set_request(request);
        assert_eq!(db.code(increment).await, code);
    }
    assert_eq!(db.text("SELECT sum(n) FROM t").await, "2");
}

#[tokio::test]
async fn limits_refuse_the_newcomer_and_recover() {
    let options = EngineOptions { sessions_max: 2, transactions_max: 1, ..EngineOptions::default() };
    let engine = Engine::start(Db::in_memory(henge_catalog::Catalog::decode_metadata).await, options);
    let (mut first, mut second) = (Connection::open(&engine).await, Connection::open(&engine).await);
    assert_eq!(engine.connect("henge", "henge", &[]).await.err().unwrap().code.as_str(), "53300");
    first.text("BEGIN; SELECT 'secret'").await;
    assert_eq!(second.code("BEGIN").await, "53000");
    let listed = "SELECT query FROM pg_stat_activity WHERE state = 'idle in transaction'";
    assert_eq!(second.text(listed).await, "BEGIN; SELECT ?");
    drop(first);
    Connection::open(&engine).await.text("BEGIN").await;
    assert_eq!((engine.totals().errors, engine.totals().sessions), (1, 1));
}

#[test]
fn the_deepest_statements_fit_a_workers_stack() {
    let run = async {
        let (_engine, mut db, _) = two_sessions().await;
        let nested = |open: &str, close: &str, depth| format!("SELECT {}1{}", open.repeat(depth), close.repeat(depth));
        let joins: String = (0..5000).map(|n| format!(" JOIN t t{n} ON t{n}.id = 1")).collect();
        let chain: String = (0..2000).map(|n| format!(", c{} AS (SELECT * FROM c{n})", n + 1)).collect();
        assert_eq!(db.text(&nested("", "+1", 190)).await, "191");
        assert_eq!(db.text(&nested("", " UNION SELECT 1", 1000)).await, "1");
        assert_eq!(db.text(&format!("SELECT count(*) FROM t WHERE false{}", " OR id = 2".repeat(5000))).await, "1");
        for sql in [
            nested("abs(", ")", 190),
            nested("(SELECT ", ")", 65),
            nested("* FROM (SELECT ", ") s", 90),
            nested("", " EXCEPT SELECT 2", 190),
            format!("SELECT 1 FROM t{joins} WHERE t.id = 1"),
            format!("WITH c0 AS (SELECT 1){chain} SELECT * FROM c2000"),
        ] {
            match db.query(&sql).await {
                Ok(answer) => assert_eq!(answer.rows, [["1"]]),
                Err(error) => assert!(error.code.as_str().starts_with("54"), "{error:?}"),
            }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::Builder::new().stack_size(8 << 20).spawn(move || runtime.block_on(run)).unwrap().join().unwrap();
}
