//! What statements cost among many tables, counted in catalog objects handled and bytes written, and DDL side by side.

use crate::harness::{Connection, engine};
use henge_catalog::Catalog;
use henge_sql::Engine;

const TABLES_PER_TENANT: usize = 3;

async fn add_tenants(connection: &mut Connection, numbers: std::ops::Range<usize>) {
    for batch in Vec::from_iter(numbers).chunks(20) {
        let script = batch.iter().map(|number| {
            format!(
                "CREATE SCHEMA t{number};
                 CREATE TABLE t{number}.users (id serial PRIMARY KEY, name text UNIQUE CHECK (name <> ''));
                 CREATE TABLE t{number}.posts (id serial PRIMARY KEY, author int NOT NULL REFERENCES t{number}.users);
                 CREATE TABLE t{number}.notes (body text);
                 CREATE VIEW t{number}.names AS SELECT name FROM t{number}.users;
                 COMMENT ON TABLE t{number}.users IS 'people';
                 ALTER TABLE t{number}.users SET (entity_group_adopt = true);"
            )
        });
        connection.text(&script.collect::<String>()).await;
    }
}

async fn cost(engine: &Engine, connection: &mut Connection, sql: &str) -> (u64, String) {
    let before = engine.catalog().await.objects_handled();
    let rows = connection.text(sql).await;
    (engine.catalog().await.objects_handled() - before, rows)
}

const STATEMENTS: &[&str] = &[
    "CREATE TABLE t0.extra (id serial PRIMARY KEY, author int REFERENCES t0.users)",
    "CREATE INDEX ON t0.extra (author)",
    "ALTER TABLE t0.extra ADD COLUMN n int CHECK (n > 0)",
    "ALTER TABLE t0.users RENAME TO people; ALTER TABLE t0.people RENAME TO users",
    "ALTER SCHEMA t1 RENAME TO renamed; ALTER SCHEMA renamed RENAME TO t1",
    "CREATE ROLE visitor; GRANT SELECT ON t0.extra TO visitor; TRUNCATE t0.extra",
    "DROP TABLE t0.extra; DROP ROLE visitor",
    "CREATE SCHEMA brief; CREATE TABLE brief.t (id serial); DROP SCHEMA brief CASCADE",
    "INSERT INTO t0.notes VALUES ('a'); DELETE FROM t0.notes",
    "SELECT count(*) FROM henge.log('t0.users', 1)",
    "SELECT c.relname FROM pg_class c LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.relname OPERATOR(pg_catalog.~) '^(users)$' COLLATE pg_catalog.default AND pg_table_is_visible(c.oid)",
    "SELECT n.nspname, c.relname FROM pg_class c LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
     LEFT JOIN pg_am am ON am.oid = c.relam WHERE n.nspname <> 'pg_catalog' AND pg_table_is_visible(c.oid) ORDER BY 2",
    "SELECT a.attname, (SELECT pg_get_expr(d.adbin, d.adrelid) FROM pg_attrdef d
                        WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum), col_description(a.attrelid, a.attnum)
     FROM pg_attribute a WHERE a.attrelid = 't1.users'::regclass ORDER BY a.attnum",
    "SELECT c2.relname, pg_get_constraintdef(con.oid, true) FROM pg_class c, pg_class c2, pg_index i
     LEFT JOIN pg_constraint con ON conrelid = i.indrelid AND conindid = i.indexrelid AND contype IN ('p', 'u')
     WHERE c.oid = 't1.users'::regclass AND c.oid = i.indrelid AND i.indexrelid = c2.oid ORDER BY 1",
    "SELECT conname FROM pg_constraint
     WHERE confrelid IN (SELECT pg_partition_ancestors('t1.users') UNION ALL VALUES ('t1.users'::regclass))",
    "SELECT a.attname, t.typname, obj_description(c.oid) FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
     JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE n.nspname = 't1' AND c.relname = 'users' ORDER BY 1",
    "SELECT k.column_name FROM information_schema.table_constraints c JOIN information_schema.key_column_usage k
     ON k.constraint_name = c.constraint_name AND k.table_schema = c.table_schema
     WHERE c.table_schema = 't1' AND c.table_name = 'posts' ORDER BY 1",
    "SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(false)) ORDER BY 1",
    "SELECT pg_get_serial_sequence('t1.users', 'id'), 't1'::regnamespace",
];

#[tokio::test]
async fn statements_do_not_pay_for_other_tables() {
    let tables: usize = std::env::var("HENGE_TABLES").map_or(180, |count| count.parse().unwrap());
    let engine = engine().await;
    let mut connection = Connection::open(&engine).await;
    add_tenants(&mut connection, 0..2).await;
    connection.text("SET search_path = t1").await;

    let mut at_first = Vec::new();
    for sql in STATEMENTS {
        at_first.push(cost(&engine, &mut connection, sql).await);
    }
    add_tenants(&mut connection, 2..tables / TABLES_PER_TENANT).await;
    for (sql, (first_cost, first_rows)) in STATEMENTS.iter().zip(at_first) {
        let (later_cost, rows) = cost(&engine, &mut connection, sql).await;
        println!("{first_cost} objects, then {later_cost}: {sql:.60}");
        assert!(later_cost <= first_cost + 5, "{first_cost} objects, then {later_cost}: {sql}");
        assert_eq!(rows, first_rows, "{sql}");
        assert!(!sql.starts_with("SELECT") || !rows.is_empty(), "{sql}");
    }

    let before = engine.catalog().await.objects_handled();
    Connection::open(&engine).await;
    assert_eq!(engine.catalog().await.objects_handled(), before);
    let (whole, _) = cost(&engine, &mut connection, "SELECT count(*) FROM pg_class").await;
    assert!(whole > tables as u64, "the count must see a walk");
}

#[tokio::test]
async fn narrowed_system_tables_give_the_rows_of_whole_ones() {
    let mut connection = Connection::open(&engine().await).await;
    add_tenants(&mut connection, 0..2).await;
    let sides =
        [("pg_class", "oid"), ("pg_index", "indrelid"), ("pg_constraint", "confrelid"), ("pg_type", "typrelid")];
    for ((left, own), (right, its)) in sides.iter().flat_map(|left| sides.map(|right| (left, right))) {
        for kind in ["INNER", "LEFT", "FULL"] {
            // A limit hides a table from the conditions and joins above it.
            let query = |fence| {
                format!(
                    "SELECT count(*), count(l.{own}), count(r.{its}) FROM (SELECT {own} FROM {left} {fence}) l
                     {kind} JOIN (SELECT {its} FROM {right} {fence}) r ON l.{own} = r.{its}
                     WHERE l.{own} IN ('t0.users'::regclass, 't1.notes'::regclass, 't1.users_pkey'::regclass, 1259)"
                )
            };
            let (narrowed, whole) = (query(""), query("LIMIT 1000000"));
            assert_eq!(connection.text(&narrowed).await, connection.text(&whole).await, "{narrowed}");
        }
    }
}

#[tokio::test]
async fn a_plan_lasts_as_long_as_all_that_it_looked_up() {
    let engine = engine().await;
    let (mut owner, mut user) = (Connection::open(&engine).await, Connection::open(&engine).await);
    owner
        .text(
            "CREATE ROLE team; CREATE ROLE member IN ROLE team; CREATE SCHEMA near; GRANT USAGE ON SCHEMA near TO team;
             CREATE TABLE t (n int); INSERT INTO t VALUES (1); GRANT SELECT ON t TO team",
        )
        .await;
    user.text("SET ROLE member; SET search_path = near, public").await;
    user.text("PREPARE q AS SELECT n FROM t").await;
    let first = user.text("EXECUTE q").await;
    owner.text("CREATE TABLE near.other (n int); CREATE ROLE stranger; DROP TABLE near.other").await;
    assert_eq!(user.text("EXECUTE q").await, first);

    owner.text("CREATE VIEW near.t AS SELECT 2 AS n; GRANT SELECT ON near.t TO team").await;
    assert_eq!(user.text("EXECUTE q").await, "2");
    owner.text("REVOKE USAGE ON SCHEMA near FROM team").await;
    assert_eq!(user.text("EXECUTE q").await, "1");
    owner.text("REVOKE team FROM member").await;
    assert_eq!(user.code("EXECUTE q").await, "42501");
}

#[tokio::test]
async fn a_migration_holds_up_only_its_own_database() {
    let engine = engine().await;
    let (mut slow, mut rival) = (Connection::open(&engine).await, Connection::open(&engine).await);
    slow.text("CREATE DATABASE other").await;
    let mut other = Connection(engine.connect("henge", "other", &[]).await.unwrap());
    other.text("SET lock_timeout = '5s'; CREATE ROLE doomed").await;
    rival.text("SET lock_timeout = '10ms'").await;

    for (round, level) in ["SERIALIZABLE", "READ COMMITTED"].into_iter().enumerate() {
        let fill = |name, n| {
            format!("CREATE TABLE {name}{round} (id serial, n int); INSERT INTO {name}{round} (n) VALUES ({n})")
        };
        slow.text(&format!("BEGIN ISOLATION LEVEL {level}; {}; SAVEPOINT s; {}", fill("a", 1), fill("undone", 0)))
            .await;
        assert_eq!(rival.code("CREATE TABLE blocked (n int)").await, "55P03");
        other.text(&format!("{}; CREATE ROLE r{round}", fill("a", 2))).await;
        slow.text(&format!("SELECT * FROM a{round}; ROLLBACK TO s; {}", fill("b", 3))).await;
        other.text(&fill("b", 4)).await;
        slow.text("COMMIT").await;

        let both = format!("SELECT n FROM a{round} UNION ALL SELECT n FROM b{round}");
        assert_eq!((slow.text(&both).await.as_str(), other.text(&both).await.as_str()), ("1\n3", "2\n4"));
        assert_eq!(slow.code(&format!("SELECT * FROM undone{round}")).await, "42P01");
    }

    slow.text("BEGIN; GRANT SELECT ON a0 TO doomed").await;
    other.text("DROP ROLE doomed").await;
    assert_eq!(slow.code("COMMIT").await, "40001");
}

#[tokio::test]
async fn every_one_of_very_many_drops_stays_listed() {
    let engine = engine().await;
    let mut connection = Connection::open(&engine).await;
    let indexes = String::from_iter((0..30).map(|number| format!(", c{number} int UNIQUE")));
    connection.text(&format!("CREATE TABLE first (n int); CREATE TABLE t (id int PRIMARY KEY {indexes})")).await;
    let first = Catalog::cached(engine.db()).next_id() - 1;
    connection.text("DROP TABLE first; CREATE TABLE brief (n int); DROP TABLE brief").await;
    let early = Vec::from_iter(engine.catalog().await.tables().map(|table| table.storage));
    let listed = engine.db().known_catalog().dropped.clone();
    assert!(listed.keys().any(|id| *id > first) && early.iter().all(|id| !listed.contains_key(id)));

    while engine.db().known_catalog().dropped.len() < 10_100 {
        connection.text(&"TRUNCATE t;".repeat(20)).await;
    }
    let (handled, _) = cost(&engine, &mut connection, "CREATE TABLE last (n int)").await;
    assert!(handled < 100 && listed.keys().all(|id| engine.db().known_catalog().dropped.contains_key(id)));
}

#[tokio::test]
async fn sizes_follow_the_rows_and_are_shown_only_to_readers() {
    let mut connection = Connection::open(&engine().await).await;
    connection.text("CREATE TABLE t (id int PRIMARY KEY, body text); CREATE INDEX i ON t (body); CREATE ROLE r").await;
    assert_eq!(connection.text("SELECT pg_total_relation_size('t')").await, "0");
    connection.text("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 100) n").await;
    let checks = "SELECT pg_relation_size('t') BETWEEN 100000 AND 110000, pg_indexes_size('t') = pg_relation_size('i'),
        pg_total_relation_size('t') = pg_table_size('t') + pg_indexes_size('t'), pg_indexes_size('t') > 100000,
        pg_database_size('henge') = pg_total_relation_size('t')";
    assert_eq!(connection.text(checks).await, "t t t t t");
    connection.text("VACUUM").await;
    assert_eq!(connection.text("SET ROLE r; SELECT pg_table_size('t'), pg_database_size('henge')").await, "NULL 0");
}
