//! Interleavings of two sessions in which a transaction could see, or act on, a state that never was.

mod footprints;
mod hermitage;
mod read_committed;
mod temporary;
mod waits;

use crate::harness::Connection;
use bytes::Bytes;
use henge_catalog::rows::{self, Layout};
use henge_catalog::{BOOTSTRAP_SCHEMA, Catalog, Relation, TxnCatalog, queue};
use henge_entity::{Db, Txn};
use henge_sql::{Engine, EngineOptions};
use henge_storage::Key;
use std::time::Duration;

const SCHEMA: &str = "
    CREATE TABLE other (id int PRIMARY KEY, n int);
    CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE, n int);
    CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE, k int, tag int, code int, PRIMARY KEY (id, k));
    CREATE TABLE grandchild (id int PRIMARY KEY, a int, k int, FOREIGN KEY (a, k) REFERENCES child ON DELETE CASCADE);
    INSERT INTO other VALUES (1, 0), (2, 0);
    INSERT INTO parent VALUES (1, 10, 0), (2, 20, 0), (3, 30, 0);
    INSERT INTO child VALUES (1, 1, 7, 20);
    INSERT INTO grandchild VALUES (1, 1, 1)";

async fn two_sessions() -> (Db, Connection, Connection) {
    let db = Db::in_memory(Catalog::decode_metadata).await;
    let engine = Engine::start(db.clone(), EngineOptions::default());
    let (mut first, second) = (Connection::open(&engine).await, Connection::open(&engine).await);
    first.text(SCHEMA).await;
    (db, first, second)
}

/// Runs `change` while a block is open that has read another table, and then `work` in that block.
async fn across_schema_change(change: &str, work: &str) -> (Connection, Result<(), String>) {
    let (_, mut open, mut other) = two_sessions().await;
    open.text("BEGIN; SELECT * FROM other WHERE id = 1").await;
    other.text(change).await;
    let outcome = open.query(&format!("{work}; COMMIT")).await;
    (other, outcome.map(drop).map_err(|error| error.code.to_string()))
}

#[tokio::test]
async fn a_cascade_keeps_up_indexes_that_are_newer_than_its_transaction() {
    for index in ["CREATE UNIQUE INDEX ON child (tag)", "CREATE INDEX ON grandchild (k)"] {
        let (mut db, outcome) = across_schema_change(index, "DELETE FROM parent WHERE id = 1").await;
        assert_eq!(outcome, Ok(()));
        assert_eq!(db.text("SELECT tag FROM child WHERE tag = 7 UNION SELECT k FROM grandchild WHERE k = 1").await, "");
        assert_eq!(db.text("SELECT * FROM henge.verify_indexes()").await, "");
    }
}

#[tokio::test]
async fn a_cascade_reaches_rows_that_were_written_after_a_truncation() {
    let change = "TRUNCATE child, grandchild; INSERT INTO child VALUES (2, 1, 8, NULL)";
    let (mut db, outcome) = across_schema_change(change, "DELETE FROM parent WHERE id = 2").await;
    assert_eq!((outcome, db.text("SELECT count(*) FROM child").await.as_str()), (Ok(()), "0"));
}

#[tokio::test]
async fn a_new_child_looks_for_its_parent_in_the_rewritten_table() {
    let change = "ALTER TABLE parent ALTER n TYPE text; DELETE FROM parent WHERE id = 2";
    let (_, outcome) = across_schema_change(change, "INSERT INTO child VALUES (2, 1, 8, NULL)").await;
    assert_eq!(outcome, Err("23503".into()));
}

#[tokio::test]
async fn an_error_that_rests_on_an_old_table_is_not_reported() {
    let (_, mut open, mut other) = two_sessions().await;
    other.text("CREATE TABLE strict (id int PRIMARY KEY REFERENCES parent); INSERT INTO strict VALUES (2)").await;
    open.text("BEGIN; SELECT * FROM other WHERE id = 1").await;
    other.text("TRUNCATE strict").await;
    assert_eq!(open.text("DELETE FROM parent WHERE id = 2 RETURNING id; COMMIT").await, "2");
}

#[tokio::test]
async fn a_second_foreign_key_stops_an_open_update_of_the_parent() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text("BEGIN; UPDATE parent SET code = 21 WHERE id = 2").await;
    other.text("ALTER TABLE child ADD FOREIGN KEY (code) REFERENCES parent (code)").await;
    assert_eq!(open.code("COMMIT").await, "40001");
}

#[tokio::test]
async fn a_transaction_outlives_a_change_to_what_it_never_uses() {
    let change = "CREATE INDEX ON child (tag); CREATE TABLE more (n int)";
    let (_, outcome) = across_schema_change(change, "UPDATE parent SET n = 1 WHERE id = 1").await;
    assert_eq!(outcome, Ok(()));
}

#[tokio::test]
async fn a_name_that_was_unknown_stays_unknown() {
    for probe in ["SELECT * FROM late", "PREPARE probe AS SELECT * FROM late", "COPY late TO STDOUT"] {
        let (_, mut open, mut other) = two_sessions().await;
        assert_eq!(open.code(&format!("BEGIN; SAVEPOINT probe; {probe}")).await, "42P01");
        other.text("CREATE TABLE late (n int)").await;
        assert_eq!(open.code("ROLLBACK TO probe; SELECT * FROM late").await, "40001", "{probe}");
    }
}

#[tokio::test]
async fn a_savepoint_does_not_get_past_a_lock_that_is_newer_than_the_reads() {
    let (_, mut open, mut other) = two_sessions().await;
    assert_eq!(open.text("BEGIN; SELECT n FROM other WHERE id = 1; SAVEPOINT before").await, "0");
    other.text("UPDATE other SET n = 1").await;
    assert_eq!(open.code("SELECT n FROM other WHERE id = 2 FOR UPDATE").await, "40001");
    assert_eq!(open.code("ROLLBACK TO before; SELECT n FROM other WHERE id = 2").await, "40001");
}

#[tokio::test]
async fn a_row_whose_lock_was_overridden_is_not_seen_beside_newer_ones() {
    for second_read in ["SELECT n FROM other WHERE id = 2", "SELECT n FROM other WHERE id = 2 FOR UPDATE"] {
        let (_, mut open, mut other) = two_sessions().await;
        assert_eq!(open.text("BEGIN; SELECT n FROM other WHERE id = 1 FOR UPDATE").await, "0");
        // A statement of this size takes no row locks, and the table's lock lets it pass those of others.
        let overwrite = "WITH old AS (UPDATE other SET n = 1) INSERT INTO other SELECT generate_series(3, 10003), 1";
        other.text(&format!("BEGIN; LOCK TABLE other; {overwrite}; COMMIT")).await;
        assert_eq!(open.code(second_read).await, "40001");
    }
}

#[tokio::test]
async fn stale_reads_that_decide_a_write_are_checked() {
    let (_, mut open, mut other) = two_sessions().await;
    let (by_key, by_scan) = ("SELECT n FROM other WHERE id = 1", "SELECT sum(n) FROM other");
    for (mode, read) in
        [("snapshot", by_key), ("snapshot", by_scan), ("inconsistent", by_key), ("inconsistent", by_scan)]
    {
        let begin = format!("BEGIN; SET LOCAL henge.read_mode = {mode}; {read}");
        let write = "UPDATE parent SET n = n + 1 WHERE id = 1";

        // The rival comes before the write, and a savepoint does not make the transaction forget.
        open.text(&begin).await;
        other.text("UPDATE other SET n = n + 1 WHERE id = 1").await;
        assert_eq!(open.code(&format!("SAVEPOINT before; {write}")).await, "40001", "{begin}");
        assert_eq!(open.code(&format!("ROLLBACK TO before; {write}")).await, "40001", "{begin}");
        open.text("ROLLBACK").await;

        // It comes between the write and the commit.
        until_snapshot_is_current(&mut open, &mut other).await;
        open.text(&format!("{begin}; {write}")).await;
        other.text("UPDATE other SET n = n + 1 WHERE id = 1").await;
        assert_eq!(open.code("COMMIT").await, "40001", "{begin}");

        // It writes something else, or the transaction never writes.
        until_snapshot_is_current(&mut open, &mut other).await;
        open.text(&begin).await;
        other.text("UPDATE parent SET n = n + 1 WHERE id = 2").await;
        open.text(&format!("{write}; COMMIT; {begin}")).await;
        other.text("UPDATE other SET n = n + 1 WHERE id = 1").await;
        open.text("COMMIT").await;
    }
    assert_eq!(other.text("SELECT n FROM parent WHERE id = 1").await, "4");
}

async fn until_snapshot_is_current(stale: &mut Connection, current: &mut Connection) {
    let sum = current.text("SELECT sum(n) FROM other").await;
    while stale.text("SET LOCAL henge.read_mode = snapshot; SELECT sum(n) FROM other").await != sum {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn reads_are_checked_wherever_read_only_can_be_taken_back() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text("BEGIN; SAVEPOINT before; SET TRANSACTION READ ONLY; SELECT n FROM other WHERE id = 1").await;
    other.text("UPDATE other SET n = 5 WHERE id = 1").await;
    assert_eq!(open.code("ROLLBACK TO before; UPDATE other SET n = 1 WHERE id = 1; COMMIT").await, "40001");

    open.text("ROLLBACK; BEGIN READ ONLY; SELECT set_config('transaction_read_only', 'off', true) FROM other").await;
    assert_eq!(open.code("UPDATE other SET n = 1 WHERE id = 1").await, "25006");
}

#[tokio::test]
async fn a_restarted_sequence_gives_none_of_its_old_values_again() {
    let (_, mut open, mut other) = two_sessions().await;
    other.text("CREATE SEQUENCE cached CACHE 10; CREATE SEQUENCE plain; CREATE SEQUENCE dropped").await;
    other.text("SELECT nextval('cached'), nextval('plain'), nextval('dropped')").await;
    open.text("BEGIN; SELECT * FROM other WHERE id = 1").await;
    open.text(&late_cursor("draws", "SELECT nextval('plain') FROM generate_series(1, 2)")).await;
    open.text(&late_cursor("sets", "SELECT setval('plain', 300)")).await;
    open.text(&late_cursor("too_late", "SELECT nextval('dropped')")).await;
    other.text("ALTER SEQUENCE cached RESTART 100; ALTER SEQUENCE plain RESTART 200; DROP SEQUENCE dropped").await;

    assert_eq!(open.text("SELECT nextval('cached')").await, "100");
    assert_eq!(open.text(&format!("MOVE {PADDING} IN draws; FETCH 2 FROM draws")).await, "200\n201");
    assert_eq!(open.text(&format!("MOVE {PADDING} IN sets; FETCH sets")).await, "300");
    assert_eq!(other.text("SELECT nextval('plain')").await, "301");
    assert_eq!(open.code("MOVE ALL IN too_late").await, "42P01");
}

/// More rows than a cursor reads ahead.
const PADDING: usize = 20_000;

/// Declares a cursor that plans `query` now, and runs it only after it has given `PADDING` other rows.
fn late_cursor(name: &str, query: &str) -> String {
    format!("DECLARE {name} CURSOR FOR SELECT generate_series(1, {PADDING})::bigint UNION ALL {query}")
}

#[tokio::test]
async fn a_statement_shows_the_catalog_that_goes_with_its_rows() {
    for is_there in [
        "to_regclass('late') IS NOT NULL",
        "EXISTS (SELECT FROM pg_tables WHERE tablename = 'late')",
        "(repeat('late', n)::regclass)::text = 'late'",
    ] {
        let (_, mut open, mut other) = two_sessions().await;
        open.text("BEGIN; SELECT * FROM other WHERE id = 1").await;
        other.text("CREATE TABLE late (n int); UPDATE parent SET n = 1 WHERE id = 1").await;
        assert_eq!(open.text(&format!("SELECT n, {is_there} FROM parent WHERE id = 1")).await, "1 t", "{is_there}");
    }
}

#[tokio::test]
async fn a_read_only_block_keeps_its_state_across_reads_in_other_modes() {
    let (_, mut open, mut other) = two_sessions().await;
    let read = "SELECT n FROM other WHERE id = 1";
    assert_eq!(open.text(&format!("BEGIN READ ONLY; {read}")).await, "0");
    other.text("UPDATE other SET n = 1").await;
    assert_eq!(open.text(&format!("SET LOCAL henge.read_mode = inconsistent; {read}")).await, "1");
    assert_eq!(open.text(&format!("SET LOCAL henge.read_mode = current; {read}")).await, "0");
}

#[tokio::test]
async fn stale_rows_that_a_cursor_gives_after_the_last_write_are_checked() {
    for (rival, outcome) in [(1, Err("40001".to_owned())), (2, Ok(()))] {
        let (_, mut open, mut other) = two_sessions().await;
        let cursor = late_cursor("late", "SELECT n FROM other WHERE id = 1");
        open.text(&format!("BEGIN; SET LOCAL henge.read_mode = snapshot; {cursor}")).await;
        other.text(&format!("UPDATE other SET n = (SELECT n + 1 FROM parent WHERE id = 1) WHERE id = {rival}")).await;
        open.text("UPDATE parent SET n = 9 WHERE id = 1").await;
        assert_eq!(open.text(&format!("MOVE {PADDING} IN late; FETCH late")).await, "0");
        assert_eq!(open.query("COMMIT").await.map(drop).map_err(|error| error.code.to_string()), outcome);
    }
}

#[tokio::test]
async fn a_statement_that_is_run_again_counts_its_advisory_locks_once() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text("SELECT pg_advisory_lock(2), pg_advisory_lock(3), pg_advisory_lock(3)").await;
    open.text("BEGIN; SELECT * FROM other WHERE id = 1").await;
    other.text("CREATE INDEX ON parent (n)").await;

    // It meets the new index only after its calls.
    let calls = "pg_try_advisory_lock(1), pg_advisory_unlock(2), pg_advisory_unlock(3)";
    assert_eq!(open.text(&format!("SELECT {calls}, (SELECT n FROM parent WHERE id = 1); COMMIT")).await, "t t t 0");
    let unlock_twice = "SELECT pg_advisory_unlock(key), pg_advisory_unlock(key) FROM generate_series(1, 3) key";
    assert_eq!(open.text(unlock_twice).await, "t f\nf f\nt f");
}

#[tokio::test]
async fn an_advisory_lock_that_only_an_earlier_try_took_is_given_up() {
    let (_, mut open, mut other) = two_sessions().await;
    other.text("CREATE SEQUENCE tries").await;
    open.text("BEGIN; SELECT * FROM other WHERE id = 1").await;
    other.text("CREATE INDEX ON parent (n)").await;

    open.text("SELECT pg_advisory_lock(nextval('tries')), (SELECT n FROM parent WHERE id = 1)").await;
    assert_eq!(other.text("SELECT pg_try_advisory_lock(1), pg_try_advisory_lock(2)").await, "t f");
}

/// The entries of the index on `person`, once every message has arrived.
async fn delivered_entries(db: &Db) -> Vec<(Key, Bytes)> {
    while !db.transact(|txn| async move { queue::waiting_groups(&txn).await }).await.unwrap().is_empty() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let read = |txn: Txn| async move {
        let catalog = txn.catalog();
        let Some(Relation::Table(table)) = catalog.relation_named(BOOTSTRAP_SCHEMA, "person") else { panic!() };
        let mut cursor = rows::scan_unordered(&txn, Layout::of_index(table, &table.indexes[0]).everything());
        let mut entries = Vec::new();
        while let Some(page) = cursor.next_page().await? {
            entries.extend(page);
        }
        Ok(entries)
    };
    db.transact(read).await.unwrap()
}

/// Ann has left, Bob has moved from Oslo to Rome, and Cy has come to Lima. The index knows only of Bob's arrival.
async fn with_lagging_index() -> Connection {
    let (db, mut sql, _) = two_sessions().await;
    sql.text(
        "CREATE TABLE person (name text PRIMARY KEY, city text, age int);
         CREATE TABLE city (name text PRIMARY KEY);
         CREATE INDEX by_city ON person (city) STORING (age) WITH (consistency = 'eventual');
         CREATE SEQUENCE counter;
         INSERT INTO city VALUES ('lima');
         INSERT INTO person VALUES ('ann', 'oslo', 30), ('bob', 'oslo', 40)",
    )
    .await;
    let outdated = delivered_entries(&db).await;
    sql.text("DELETE FROM person WHERE name = 'ann'; UPDATE person SET city = 'rome', age = 41").await;
    let arrived = delivered_entries(&db).await;
    sql.text("INSERT INTO person VALUES ('cy', 'lima', 50)").await;
    let mut missing = delivered_entries(&db).await;
    missing.retain(|entry| !arrived.contains(entry));

    let turn_back = |txn: Txn| {
        outdated.iter().for_each(|(key, entry)| txn.put(key.clone(), entry.clone()).unwrap());
        missing.iter().for_each(|(key, _)| txn.delete(key.clone()).unwrap());
        std::future::ready(Ok(()))
    };
    db.transact(turn_back).await.unwrap();
    sql
}

#[tokio::test]
async fn an_eventual_index_gives_nothing_that_is_gone_and_no_row_twice() {
    let mut db = with_lagging_index().await;
    let query = "SELECT name, city, age FROM person WHERE city IN ('oslo', 'rome')";
    assert!(db.text(&format!("EXPLAIN {query}")).await.contains("by_city"));
    assert_eq!(db.text(query).await, "bob rome 41");
    assert_eq!(db.text("SELECT count(*) FROM person WHERE city = 'oslo'").await, "0");
}

#[tokio::test]
async fn an_eventual_index_serves_only_what_cannot_lead_to_a_write() {
    let mut db = with_lagging_index().await;
    let count = "SELECT count(*) FROM person WHERE city = 'lima'";
    // Several times, since the plans of a text that comes again are kept and shared.
    for _ in 0..3 {
        for (begin, found) in
            [("BEGIN READ ONLY", "0"), ("BEGIN", "1"), ("BEGIN; SET LOCAL henge.read_mode = snapshot", "1")]
        {
            db.text(begin).await;
            assert_eq!(db.text(count).await, found, "{begin}");
            assert_eq!(db.text(&format!("COMMIT; BEGIN READ ONLY; {count}; COMMIT")).await, "0");
        }
        assert_eq!(db.text(count).await, "0");
    }

    let is_empty = "NOT EXISTS (SELECT FROM person WHERE person.city = city.name)";
    for (statement, rows) in [
        (format!("DELETE FROM city WHERE {is_empty} RETURNING name"), ""),
        (format!("WITH gone AS (DELETE FROM city WHERE {is_empty} RETURNING name) SELECT * FROM gone"), ""),
        (format!("SELECT name FROM city WHERE {is_empty} FOR UPDATE"), ""),
        (format!("INSERT INTO other VALUES (3, ({count})) RETURNING n"), "1"),
        (format!("SELECT setval('counter', 1 + ({count}))"), "2"),
        (format!("CREATE TABLE counted AS {count}; SELECT * FROM counted"), "1"),
    ] {
        assert_eq!(db.text(&statement).await, rows, "{statement}");
    }
}

#[tokio::test]
async fn a_routine_outlives_the_schema_changes_that_it_could_not_have_seen() {
    let engine = crate::harness::engine().await;
    let mut open = Connection::open(&engine).await;
    open.text("CREATE TABLE numbered (id serial PRIMARY KEY, n int GENERATED BY DEFAULT AS IDENTITY)").await;
    open.text("CREATE DATABASE elsewhere").await;
    let (draws, looks) = ("DEFAULT VALUES", "(n) SELECT count(*) FROM pg_class");
    for (rows, database, table, commits) in
        [(draws, "henge", "a", true), (looks, "elsewhere", "b", true), (looks, "henge", "c", false)]
    {
        let mut other = Connection(engine.connect("henge", database, &[]).await.unwrap());
        open.text(&format!("BEGIN; DO $$BEGIN INSERT INTO numbered {rows}; END$$")).await;
        other.text(&format!("CREATE TABLE {table} ()")).await;
        assert_eq!(open.query("COMMIT").await.is_ok(), commits, "{rows}, {database}");
    }
}

#[tokio::test]
async fn a_size_counts_a_commit_that_was_answered_at_its_decision() {
    let (_, mut writer, _) = two_sessions().await;
    writer
        .text("BEGIN; SELECT count(*) FROM other; INSERT INTO other SELECT generate_series(3, 9000), 0; COMMIT")
        .await;
    assert_eq!(writer.text("SELECT pg_relation_size('other') > 9000 * 20").await, "t");
}
