//! `pg_stat_statements` on one node.

use crate::harness::{Connection, engine};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, secret text) ENTITY GROUP ROOT;
    CREATE EXTENSION pg_stat_statements; CREATE ROLE guest LOGIN; GRANT SELECT ON t TO guest; SELECT pg_stat_statements_reset()";

fn totals_of(start: &str) -> String {
    format!("SELECT query, calls, rows, cross_group_share FROM pg_stat_statements WHERE query ILIKE '{start}%'")
}

#[tokio::test]
async fn calls_are_counted_by_shape_and_keep_no_constant() {
    let mut db = Connection::open(&engine().await).await;
    db.text(SETUP).await;
    db.text("INSERT INTO t VALUES (1, 'hush'), (2, NULL), (-3, $$hush$$); insert into T values (4, E'hush')").await;
    assert_eq!(db.text(&totals_of("insert")).await, "INSERT INTO t VALUES ($1, $2) /*, ... */ 2 4 0.5");

    db.text("SELECT id FROM t WHERE secret IN ('hush', 'more') /* hush */").await;
    db.text("SELECT id FROM t WHERE secret IN ('none')").await;
    assert_eq!(db.text(&totals_of("select id")).await, "SELECT id FROM t WHERE secret IN ($1 /*, ... */) 2 3 1");

    db.text("PREPARE one AS SELECT secret FROM t WHERE id = $1; EXECUTE one (1); EXECUTE one (9)").await;
    assert_eq!(db.text(&totals_of("prepare")).await, "PREPARE one AS SELECT secret FROM t WHERE id = $1 2 1 0");

    db.text("ALTER ROLE guest PASSWORD 'hush'").await;
    db.text("UPDATE t SET secret = 'hush' WHERE secret LIKE 'hush%' AND id > 7654321").await;
    let all = db.text("SELECT query, plan FROM pg_stat_statements").await;
    assert!(all.contains("Update on t") && !all.contains("hush") && !all.contains("7654321"), "{all}");
}

#[tokio::test]
async fn a_role_sees_only_its_own_statements_and_cannot_reset_them() {
    let engine = engine().await;
    let mut db = Connection::open(&engine).await;
    db.text(SETUP).await;
    db.text("SELECT secret FROM t").await;
    let mut guest = Connection(engine.connect("guest", "henge", &[]).await.unwrap());
    guest.text("SELECT id FROM t").await;
    assert_eq!(guest.text("SELECT query FROM pg_stat_statements").await, "SELECT id FROM t");
    assert_eq!(guest.code("SELECT pg_stat_statements_reset()").await, "42501");
    assert_eq!(db.text(&totals_of("select id")).await, "SELECT id FROM t 1 0 1");
}

#[tokio::test]
async fn a_flood_of_shapes_is_bounded() {
    let mut db = Connection::open(&engine().await).await;
    let flood: String = (0..5000).map(|number| format!("SELECT 1 AS name{number};")).collect();
    db.text(&flood).await;
    assert_eq!(db.text("SELECT count(*) BETWEEN 3000 AND 4096 FROM pg_stat_statements").await, "t");
}
