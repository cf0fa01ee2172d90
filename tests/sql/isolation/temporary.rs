//! Sessions that use temporary tables beside each other, and beside writers and migrations.

use super::read_committed::{BEGIN, race};
use super::two_sessions;

#[tokio::test]
async fn sessions_change_their_temporary_tables_side_by_side() {
    let work = "CREATE TEMP TABLE IF NOT EXISTS kept (id serial PRIMARY KEY, state text DEFAULT 'new', n real DEFAULT 0.5); TRUNCATE kept;
        INSERT INTO kept DEFAULT VALUES; DROP TABLE IF EXISTS brief;
        CREATE TEMP TABLE brief ON COMMIT DROP AS SELECT * FROM other; CREATE INDEX ON brief (n)";
    for begin in [BEGIN, "BEGIN"] {
        let (_, mut one, mut two) = two_sessions().await;
        for round in ["1", "2"] {
            one.text(&format!("SET lock_timeout = 500; {begin}; {work}")).await;
            two.text(&format!("SET lock_timeout = 500; {begin}; {work}; COMMIT")).await;
            two.text(&format!("CREATE TABLE lasting_{round} ()")).await;
            assert_eq!(
                [one.text("COMMIT; SELECT id FROM kept").await, two.text("SELECT id FROM kept").await],
                [round; 2]
            );
        }
    }
}

#[tokio::test]
async fn a_temporary_table_keeps_the_permanent_objects_that_it_uses() {
    for (column, dropping) in [
        ("m mood", "DROP TYPE mood"),
        ("m mood[]", "DROP TYPE mood"),
        ("n int DEFAULT nextval('numbers')", "DROP SEQUENCE numbers"),
        ("n int CHECK (is_good(n))", "DROP FUNCTION is_good"),
        ("t text COLLATE plain", "DROP COLLATION plain"),
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text("CREATE TYPE mood AS ENUM ('calm'); CREATE SEQUENCE numbers; CREATE COLLATION plain FROM \"C\"").await;
        one.text("CREATE FUNCTION is_good(int) RETURNS bool IMMUTABLE RETURN $1 > 0").await;
        one.text(&format!("BEGIN; CREATE TEMP TABLE own ({column})")).await;
        assert_eq!(race(&mut two, dropping, &mut one, "COMMIT").await, ("2BP01".into(), String::new()), "{column}");
    }
}

#[tokio::test]
async fn only_a_permanent_write_has_a_reports_reads_checked() {
    for (work, commits) in [
        ("CREATE TEMP TABLE report ON COMMIT DROP AS SELECT sum(n) FROM other", true),
        ("INSERT INTO kept SELECT sum(n) FROM other", true),
        ("INSERT INTO kept SELECT sum(n) FROM other; INSERT INTO parent VALUES (9, 90, 0)", false),
        ("INSERT INTO kept SELECT sum(n) FROM other; CREATE TABLE lasting ()", false),
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text("CREATE TEMP TABLE kept (n int)").await;
        one.text(&format!("BEGIN; {work}")).await;
        two.text("UPDATE other SET n = 1").await;
        assert_eq!(one.query("COMMIT").await.is_ok(), commits, "{work}");
    }
}

#[tokio::test]
async fn a_migration_that_rewrites_a_temporary_view_holds_its_session_off() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text("CREATE TEMP TABLE kept (n int); CREATE TEMP VIEW seen AS SELECT n FROM other").await;
    two.text(&format!("{BEGIN}; ALTER TABLE other RENAME n TO m")).await;
    let outcomes = race(&mut one, "TRUNCATE kept; SELECT sum(n) FROM seen", &mut two, "COMMIT").await;
    assert_eq!(outcomes, ("0".into(), String::new()));
}

#[tokio::test]
async fn an_extension_is_not_dropped_from_under_a_temporary_table() {
    let (_, mut one, mut two) = two_sessions().await;
    two.text("CREATE EXTENSION citext").await;
    one.text("BEGIN; CREATE TEMP TABLE own (name citext)").await;
    two.text("DROP EXTENSION citext").await;
    assert_eq!(one.code("COMMIT").await, "40001");
}
