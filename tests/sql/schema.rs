//! What scripts cannot show of tables and indexes: where rows are stored, and what happens between sessions.

use crate::harness::Connection;
use henge_catalog::queue::{self, Message};
use henge_catalog::rows::{self, Layout};
use henge_catalog::{BOOTSTRAP_SCHEMA, Relation, Table, TxnCatalog};
use henge_entity::{Db, Txn};
use henge_sql::{Engine, EngineOptions};
use henge_value::Value;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::sync::Arc;

async fn start() -> (Db, Engine, Connection) {
    let db = Db::in_memory(henge_catalog::Catalog::decode_metadata).await;
    let engine = Engine::start(db.clone(), EngineOptions::default());
    let connection = Connection::open(&engine).await;
    (db, engine, connection)
}

async fn table(db: &Db, name: &str) -> Arc<Table> {
    let catalog = db.transact(|txn| async move { Ok(txn.catalog()) }).await.unwrap();
    let Some(Relation::Table(table)) = catalog.relation_named(BOOTSTRAP_SCHEMA, name) else { panic!("no {name}") };
    table.clone()
}

#[tokio::test]
async fn plain_tables_get_their_groups_from_their_keys() {
    let (db, _engine, mut sql) = start().await;
    sql.text(
        "CREATE TABLE users (id int PRIMARY KEY);
         CREATE TABLE early (id int REFERENCES users, n int, PRIMARY KEY (id, n));
         CREATE TABLE apart (n int PRIMARY KEY, id int REFERENCES users);
         CREATE TABLE late (id int, n int);
         CREATE INDEX ON late (id);
         CREATE INDEX ON late (n);
         INSERT INTO users VALUES (1);
         INSERT INTO late VALUES (1, 1), (1, 2)",
    )
    .await;
    let users = table(&db, "users").await;
    assert_eq!((table(&db, "early").await.root, table(&db, "apart").await.root), (Some(users.id), None));

    sql.text("ALTER TABLE late ADD PRIMARY KEY (id, n); ALTER TABLE late ADD FOREIGN KEY (id) REFERENCES users").await;
    let late = table(&db, "late").await;
    assert_eq!((late.group_root, late.indexes[0].local, late.indexes[1].local), (users.group_root, true, false));

    sql.text("ALTER TABLE late DROP CONSTRAINT late_id_fkey").await;
    let late = table(&db, "late").await;
    assert_eq!((late.root, late.group_key_len, late.indexes[0].local), (None, 2, false));
    assert_eq!(sql.text("SELECT count(*) FROM late WHERE id = 1").await, "2");
}

#[tokio::test]
async fn a_sender_writes_only_its_own_group() {
    let (db, _engine, mut sql) = start().await;
    sql.text(
        "CREATE TABLE person (id int PRIMARY KEY, city text);
         CREATE QUEUE invite (id int, body text) ENTITY GROUP KEY (id) REFERENCES person;
         CREATE INDEX ON person (city) WITH (consistency = 'eventual');
         INSERT INTO person VALUES (1, NULL), (2, NULL)",
    )
    .await;
    sql.text("INSERT INTO invite VALUES (2, 'hello'); UPDATE person SET city = 'oslo' WHERE id = 1").await;
    let sender = &Layout::of_table(&*table(&db, "person").await).group(&db, &[Value::Int(1)]);
    let log = db.transact(|txn| async move { txn.log(sender, 0, 100).await }).await.unwrap();
    let sent = log.iter().rfind(|entry| entry.changes.iter().any(|change| change.new.is_some())).unwrap();
    assert!(!sent.spans_groups);
    // The message, and the index's old and new entries.
    assert_eq!(sent.changes.iter().filter(|change| change.key.table() == henge_storage::reserved::OUTBOX).count(), 3);
}

#[tokio::test]
async fn the_housekeeper_delivers_what_no_node_was_told_of() {
    let (db, _engine, mut sql) = start().await;
    sql.text("CREATE TABLE person (id int PRIMARY KEY); INSERT INTO person VALUES (1)").await;
    sql.text("CREATE QUEUE invite (id int) ENTITY GROUP KEY (id) REFERENCES person").await;
    let invite = table(&db, "invite").await;
    let sender = &Layout::of_table(&invite).group(&db, &[Value::Int(7)]);
    let messages = &[Message::Row { queue: invite.id, row: rows::encode_row(&invite, &[Value::Int(1)]) }];
    // It finds the first by looking through every outbox, and the second in the log.
    for count in ["1", "2"] {
        db.transact(|txn| async move { queue::send(&txn, sender, messages).await }).await.unwrap();
        let mut polls = 0;
        while sql.text("SELECT count(*) FROM invite").await != count {
            polls += 1;
            assert!(polls < 1200, "message {count} never arrived");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
}

#[tokio::test]
async fn verification_finds_damaged_indexes() {
    let (db, _engine, mut sql) = start().await;
    sql.text("CREATE TABLE t (id int PRIMARY KEY, a int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)").await;
    assert_eq!(sql.text("SELECT * FROM henge.verify_indexes()").await, "");
    let table = table(&db, "t").await;
    let key = |value| Layout::of_index(&table, &table.indexes[0]).lookup_key(&db, &[Value::Int(value)]).unwrap();
    let damage = async |txn: Txn| {
        let first = txn.get(&key(1)).await?.unwrap();
        txn.delete(key(1))?;
        [2, 8, 9].into_iter().try_for_each(|value| txn.put(key(value), first.clone()))
    };
    db.transact(damage).await.unwrap();
    let report = sql.text("SELECT * FROM henge.verify_indexes()").await;
    assert_eq!(report, "index public.t_a_key: 1 missing, 1 wrong and 2 stray entries");
}

#[tokio::test]
async fn violations_name_what_was_violated() {
    let (_db, _engine, mut sql) = start().await;
    sql.text("CREATE TABLE t (a int, b text NOT NULL, up int, PRIMARY KEY (a), FOREIGN KEY (up) REFERENCES t)").await;
    sql.text("INSERT INTO t VALUES (1, 'x', NULL), (2, 'y', 1)").await;
    for (statement, name, detail) in [
        ("INSERT INTO t VALUES (1, 'z')", "t_pkey", "Key (a)=(1) already exists."),
        ("INSERT INTO t VALUES (3)", "b", "Failing row contains (3, null, null)."),
        ("UPDATE t SET up = 9", "t_up_fkey", "Key (up)=(9) is not present in table \"t\"."),
        ("DELETE FROM t WHERE a = 1", "t_up_fkey", "Key (a)=(1) is still referenced from table \"t\"."),
    ] {
        let error = sql.query(statement).await.unwrap_err();
        assert_eq!((error.schema.as_deref(), error.table.as_deref()), (Some("public"), Some("t")));
        assert_eq!(error.constraint.as_deref().or(error.column.as_deref()), Some(name));
        assert_eq!(error.detail.as_deref(), Some(detail));
    }
}

#[tokio::test]
async fn a_writer_that_missed_a_new_constraint_cannot_commit() {
    let (_db, engine, mut writer) = start().await;
    let mut migration = Connection::open(&engine).await;
    writer.text("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, a int)").await;
    for change in ["CHECK (a < 0)", "FOREIGN KEY (a) REFERENCES parent", "UNIQUE (a)"] {
        writer.text("BEGIN; INSERT INTO t VALUES (1, 1), (2, 1)").await;
        migration.text(&format!("ALTER TABLE t ADD CONSTRAINT added {change}")).await;
        assert_eq!(writer.code("COMMIT").await, "40001", "{change}");
        migration.text("ALTER TABLE t DROP CONSTRAINT added").await;
    }
}

#[tokio::test]
async fn a_parent_cannot_be_deleted_under_a_new_child() {
    let (_db, engine, mut first) = start().await;
    let mut second = Connection::open(&engine).await;
    first.text("CREATE TABLE parent (id int PRIMARY KEY, n int)").await;
    for key in ["parent, id", "id"] {
        first.text(&format!("CREATE TABLE child (parent int REFERENCES parent, id int, PRIMARY KEY ({key}))")).await;
        first.text("INSERT INTO parent VALUES (1, 0)").await;
        first.text("BEGIN; INSERT INTO child VALUES (1, 1)").await;
        second.text("UPDATE parent SET n = 1 WHERE id = 1").await;
        first.text("COMMIT; DELETE FROM child").await;

        first.text("BEGIN; INSERT INTO child VALUES (1, 2)").await;
        second.text("DELETE FROM parent WHERE id = 1").await;
        assert_eq!(first.code("COMMIT").await, "40001");
        first.text("DROP TABLE child").await;
    }
}

#[tokio::test]
async fn indexes_equal_their_table_after_random_changes() {
    let (_db, _engine, mut sql) = start().await;
    sql.text(
        "CREATE TABLE root (id int PRIMARY KEY);
         CREATE TABLE t (g int REFERENCES root ON DELETE CASCADE, id int, a int, b int, tags int[], PRIMARY KEY (g, id));
         CREATE UNIQUE INDEX ON t (a DESC, b) INCLUDE (tags);
         CREATE UNIQUE INDEX ON t (g, b) WHERE a > 1;
         CREATE INDEX ON t (tags, a);
         CREATE LOCAL INDEX ON t ((a + b), tags)",
    )
    .await;
    let (mut random, mut applied) = (StdRng::seed_from_u64(7), 0);
    for step in 0..300 {
        let [g, id] = [3, 6].map(|count| random.random_range(0..count));
        let [a, b, c] = [(); 3].map(|()| ["NULL", "1", "2", "3"][random.random_range(0..4)]);
        let statement = match random.random_range(0..20) {
            0 => format!("DELETE FROM root WHERE id = {g}"),
            1 => format!("DELETE FROM t WHERE a = {a}"),
            2 => format!("ALTER TABLE t ALTER b TYPE int USING b + {}", id % 2),
            3..6 => format!("INSERT INTO root VALUES ({g})"),
            6..9 => format!("UPDATE t SET a = b, b = a, g = {g} WHERE id = {id}"),
            9..12 => format!("UPDATE t SET tags = tags[2:] || {c}::int, id = 5 - id WHERE g = {g}"),
            _ => format!("INSERT INTO t VALUES ({g}, {id}, {a}, {b}, ARRAY[{a}, {c}]::int[])"),
        };
        match sql.query(&statement).await {
            Ok(answer) => applied += answer.count,
            Err(error) => assert!(error.code.as_str().starts_with("23"), "{statement}: {error}"),
        }
        if step % 10 == 9 {
            assert_eq!(sql.text("SELECT * FROM henge.verify_indexes()").await, "", "at step {step}");
        }
    }
    assert!(applied > 100, "only {applied} rows changed");
}
