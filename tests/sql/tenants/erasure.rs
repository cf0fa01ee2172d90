//! After an erasure, the store holds no byte of the tenant, and everything of the others.

use super::{ADOPT, ALL_TEXT, TRACKER, adopted_tracker};
use crate::harness::{Connection, engine};
use henge_entity::Db;
use henge_sql::{Engine, EngineOptions, RequestId};
use henge_storage::{Column, MemoryEngine, StorageEngine};
use std::sync::Arc;
use std::time::Duration;

/// The pairs that hold the word, outside the Paxos log.
fn traces(store: &MemoryEngine, word: &str) -> Vec<String> {
    let mut found = Vec::new();
    for column in Column::sharded() {
        let mut cursor = store.cursor(*column);
        cursor.seek(&[]);
        while let Some((key, value)) = cursor.pair().unwrap() {
            let pair = format!("{column:?} {} {}", key.escape_ascii(), value.escape_ascii());
            found.extend(pair.contains(word).then_some(pair));
            cursor.next();
        }
    }
    found
}

#[tokio::test]
async fn nothing_of_an_erased_tenant_is_stored_or_shown() {
    let store = MemoryEngine::default();
    let db = Db::alone_on(Arc::new(store.clone()), Duration::from_secs(3600), henge_catalog::Catalog::decode_metadata);
    let mut connection = Connection::open(&Engine::start(db, EngineOptions::default())).await;
    let mut moments = Vec::new();
    for step in [
        TRACKER,
        "INSERT INTO remark VALUES (51, 50, 'deleted five before adoption'); UPDATE person SET email = email || '.org'",
        "DELETE FROM remark WHERE id = 51",
        ADOPT,
        "CREATE INDEX dropped ON remark (body); CREATE INDEX ON project (upper(name), name) WITH (consistency = 'eventual')",
        "CREATE FUNCTION flip(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN ''x'' || $1; END';
         CREATE INDEX ON person (flip(email)); CREATE INDEX ON task USING gin (to_tsvector('simple', title));
         CREATE TABLE file (id int PRIMARY KEY, task int NOT NULL REFERENCES task, name text UNIQUE)",
        "INSERT INTO file VALUES (50, 50, 'file five'), (70, 70, 'file seven')",
        "CREATE QUEUE letter (org int, body text) ENTITY GROUP KEY (org) REFERENCES org",
        "UPDATE plan SET name = 'basic'; INSERT INTO letter VALUES (5, 'letter five'), (7, 'letter seven')",
        "UPDATE task SET title = title || ' again'; UPDATE project SET name = name || ' again'",
        "DROP INDEX dropped; DROP TABLE file; ALTER TABLE remark ALTER body TYPE varchar(99) USING body || '!'",
        "UPDATE person SET email = 'passed on' WHERE id = 50",
        "UPDATE person SET email = 'new@five' WHERE id = 50; UPDATE person SET email = 'passed on' WHERE id = 70",
        "UPDATE task SET person = 50 WHERE id = 70",
        "ANALYZE",
    ] {
        connection.text(step).await;
        moments.push(connection.text("SELECT now()").await);
    }
    let mut pasts = Vec::new();
    for moment in &moments {
        pasts.push(connection.text(&format!("SET LOCAL henge.read_at = '{moment}'; {ALL_TEXT}")).await);
    }
    assert!(traces(&store, "five").len() > 30);

    assert!(connection.query("ERASE ENTITY GROUP org (5)").await.unwrap().tag.starts_with("ERASE"));
    assert_eq!(traces(&store, "five"), Vec::<String>::new());
    for (step, (moment, before)) in moments.iter().zip(pasts).enumerate() {
        let is_kept = |line: &&str| line.contains("seven") || (*line == "passed on" && step > 11);
        let after = connection.text(&format!("SET LOCAL henge.read_at = '{moment}'; {ALL_TEXT}")).await;
        assert_eq!(after, Vec::from_iter(before.lines().filter(is_kept)).join("\n"), "after step {step}");
    }
    assert_eq!(connection.text("SELECT count(*) FROM henge.log('org', 5)").await, "0");
    assert_eq!(connection.text("SELECT id FROM person WHERE email = 'passed on'").await, "70");
    assert_eq!(connection.text("SELECT person FROM task").await, "NULL");
    assert_eq!(connection.text("SELECT * FROM henge.verify_indexes()").await, "");
    assert_eq!(connection.text("SELECT root_table, group_key, role FROM henge.erasures").await, "public.org 5 henge");

    connection.text(&format!("RESTORE ENTITY GROUP org (5) TO TIMESTAMP '{}'", moments[13])).await;
    assert_eq!(connection.code("RESTORE ENTITY GROUP org (5) TO POSITION 2").await, "72000");
    connection.text("INSERT INTO org VALUES (5, 'org five'); INSERT INTO person VALUES (50, 5, 'new@five')").await;
    assert_eq!(connection.text("SELECT count(*) FROM henge.log('org', 5)").await, "2");
}

#[tokio::test]
async fn entries_go_even_if_their_keys_came_from_a_writer_s_settings() {
    let store = MemoryEngine::default();
    let db = Db::alone_on(Arc::new(store.clone()), Duration::from_secs(3600), henge_catalog::Catalog::decode_metadata);
    let mut db = Connection::open(&Engine::start(db, EngineOptions::default())).await;
    db.text(
        "CREATE SCHEMA app; SET search_path = app;
         CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower($1)';
         CREATE FUNCTION key(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN fold($1); END';
         CREATE TABLE org (id int PRIMARY KEY, email text) ENTITY GROUP ROOT;
         CREATE UNIQUE INDEX ON org (key(email));
         INSERT INTO org VALUES (5, 'five@old'), (7, 'seven@new');
         CREATE FUNCTION zoned(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1 || current_setting(''TimeZone'')';
         CREATE TABLE member (org int, name text, PRIMARY KEY (org, name)) ENTITY GROUP KEY (org) REFERENCES org;
         CREATE UNIQUE INDEX ON member (zoned(name));
         CREATE INDEX ON member (org, zoned(name));
         SET LOCAL timezone = 'Asia/Tokyo';
         INSERT INTO member VALUES (5, 'five'), (7, 'seven')",
    )
    .await;
    db.text("UPDATE org SET email = 'five@new' WHERE id = 5").await;
    db.text("ERASE ENTITY GROUP org (5)").await;
    assert_eq!(traces(&store, "five"), Vec::<String>::new());
    assert_eq!(db.text("SELECT id FROM org WHERE key(email) = 'seven@new'").await, "7");
}

#[tokio::test]
async fn a_transaction_that_an_erasure_has_cut_in_two_cannot_be_reverted() {
    let mut db = Connection::open(&engine().await).await;
    db.text(
        "CREATE TABLE account (id int PRIMARY KEY, n int); INSERT INTO account VALUES (1, 5), (2, 5), (3, 5), (4, 5)",
    )
    .await;
    let mut transfer = async |from: i32| {
        db.text(&format!("WITH moved AS (UPDATE account SET n = 10 * (id - {from}) WHERE id - {from} IN (0, 1)) SELECT txid_current()")).await
    };
    let (cut, whole) = (transfer(1).await, transfer(3).await);
    db.text("ERASE ENTITY GROUP account (1)").await;
    assert_eq!(db.code(&format!("REVERT TRANSACTION {cut}")).await, "55000");
    db.text(&format!("REVERT TRANSACTION {whole}")).await;
    assert_eq!(db.text("SELECT n FROM account ORDER BY id").await, "10\n5\n5");
}

#[tokio::test]
async fn a_bad_erasure_changes_nothing() {
    let mut connection = adopted_tracker(&engine().await).await;
    connection.text("CREATE TABLE pin (task int REFERENCES task); INSERT INTO pin VALUES (50)").await;
    connection
        .text("CREATE ROLE clerk; GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk; ALTER TABLE org OWNER TO clerk")
        .await;
    let before = connection.text(ALL_TEXT).await;
    for (statement, code) in [
        ("ERASE ENTITY GROUP org (6)", "42704"),
        ("ERASE ENTITY GROUP task (50)", "42809"),
        ("ERASE ENTITY GROUP org (5)", "23503"),
        ("SELECT 1; ERASE ENTITY GROUP org (7)", "25001"),
    ] {
        assert_eq!(connection.code(statement).await, code, "{statement}");
    }
    connection.text("SET ROLE clerk").await;
    assert_eq!(connection.code("ERASE ENTITY GROUP org (7)").await, "42501");
    assert_eq!(connection.text(ALL_TEXT).await, before);
    assert_eq!(connection.text("SELECT count(*) FROM henge.erasures").await, "0");

    connection.text("RESET ROLE; CREATE ROLE officer; GRANT ERASE ON org TO officer; SET ROLE officer").await;
    assert_eq!(connection.query("ERASE ENTITY GROUP org (7)").await.unwrap().count, 5);
    connection.text("RESET ROLE; REVOKE ERASE ON TABLE org FROM officer; SET ROLE officer").await;
    assert_eq!(connection.code("ERASE ENTITY GROUP org (5)").await, "42501");
}

/// Its tombstones are gone by the time that these transactions look for changes.
#[tokio::test]
async fn a_transaction_that_read_the_tenant_cannot_write_it_back() {
    for level in ["SERIALIZABLE", "READ COMMITTED"] {
        let engine = engine().await;
        let (mut eraser, mut writer) = (adopted_tracker(&engine).await, Connection::open(&engine).await);
        let mut counter = Connection::open(&engine).await;
        counter.text("BEGIN; SELECT count(*) FROM project WHERE org = 5").await;
        let slow = "UPDATE project SET name = 'back' WHERE org = 5 AND pg_advisory_xact_lock_shared(1) IS NOT NULL";
        eraser.text("SELECT pg_advisory_lock(1)").await;
        let script = format!("BEGIN ISOLATION LEVEL {level}; {slow}; COMMIT");
        let writing = tokio::spawn(async move { writer.query(&script).await.map(drop) });
        tokio::time::sleep(Duration::from_millis(100)).await;

        eraser.text("ERASE ENTITY GROUP org (5)").await;
        eraser.text("SELECT pg_advisory_unlock(1)").await;
        assert!(writing.await.unwrap().err().is_none_or(|error| error.is_conflict()));
        assert_eq!(eraser.text("SELECT name FROM project").await, "project seven", "{level}");
        assert_eq!(counter.code("INSERT INTO plan VALUES (2, 'one project'); COMMIT").await, "40001");
    }
}

#[tokio::test]
async fn the_rows_that_a_request_returned_are_erased_too() {
    let store = MemoryEngine::default();
    let db = Db::alone_on(Arc::new(store.clone()), Duration::from_secs(2), henge_catalog::Catalog::decode_metadata);
    let mut connection = adopted_tracker(&Engine::start(db, EngineOptions::default())).await;
    let request = RequestId { id: [7; 16], placement: None, age: Duration::ZERO };
    let update = "UPDATE task SET state = state || '!' RETURNING title";
    connection.0.set_request(request);
    connection.text(update).await;
    connection.text("CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM task").await;

    let erased = connection.query("ERASE ENTITY GROUP org (5)").await.unwrap();
    assert_eq!(erased.notices, ["materialized view \"counted\" may still hold the erased rows"]);
    while connection.text("SELECT finished FROM henge.erasures").await != "t" {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(traces(&store, "five"), Vec::<String>::new());
    connection.0.set_request(request);
    assert_eq!(connection.code(update).await, "40003");
    assert_eq!(connection.text("SELECT state FROM task").await, "open!");
}
