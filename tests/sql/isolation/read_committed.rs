//! READ COMMITTED, deadlocks, and the settings that roles and databases keep.

use super::two_sessions;
use crate::harness::{Connection, engine};
use std::time::Duration;

pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// The rows, or else the SQLSTATE.
pub async fn outcome(connection: &mut Connection, sql: &str) -> String {
    match connection.query(sql).await {
        Ok(answer) => answer.rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(","),
        Err(error) => error.code.to_string(),
    }
}

/// Starts `waiting`, and has the other session run `then` a little later.
pub async fn race(waiter: &mut Connection, waiting: &str, other: &mut Connection, then: &str) -> (String, String) {
    let later = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        outcome(other, then).await
    };
    tokio::join!(outcome(waiter, waiting), later)
}

#[tokio::test]
async fn each_statement_reads_the_present_and_a_cursor_keeps_its_state() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text(&format!("{BEGIN}; SELECT * FROM other; INSERT INTO other VALUES (3, 5)")).await;
    open.text("DECLARE early CURSOR FOR SELECT sum(n) FROM other").await;
    other.text(&format!("{BEGIN}; UPDATE other SET n = 1 WHERE id = 1")).await;
    assert_eq!(open.text("SELECT sum(n) FROM other").await, "5");
    other.text("COMMIT").await;
    assert_eq!(open.text("SELECT sum(n) FROM other").await, "6");
    assert_eq!(open.text("FETCH early").await, "5");
    assert_eq!(open.text("SHOW transaction_isolation").await, "read committed");
    open.text("INSERT INTO other SELECT 4, count(*) FROM other").await;
    other.text("INSERT INTO other VALUES (5, 0)").await;
    assert_eq!(open.text("COMMIT; SELECT sum(n) FROM other").await, "9");
}

#[tokio::test]
async fn a_writer_waits_and_goes_on_with_what_the_first_left() {
    let (insert, orphan) = ("INSERT INTO parent VALUES (4, 40, 0)", "INSERT INTO child VALUES (3, 1) RETURNING k");
    let upsert = "INSERT INTO parent VALUES (5, 40, 0) ON CONFLICT (code) DO UPDATE SET n = 7 RETURNING id";
    for (first, second, expected) in [
        ("UPDATE other SET n = 1", "UPDATE other SET n = n + 1 WHERE id = 1 RETURNING n", "2"),
        ("UPDATE other SET n = id", "UPDATE other SET n = n + 1 WHERE n < 2 RETURNING id, n", "1 2"),
        ("UPDATE other SET n = 1", "DELETE FROM other WHERE n = 0 RETURNING id", ""),
        ("UPDATE other SET n = 3", "SELECT n FROM other WHERE id = 2 FOR UPDATE", "3"),
        (insert, "INSERT INTO parent VALUES (4, 41, 0)", "23505"),
        (insert, "INSERT INTO parent VALUES (5, 40, 0)", "23505"),
        (insert, upsert, "4"),
        ("DELETE FROM parent WHERE id = 3", orphan, "23503"),
        ("UPDATE parent SET n = 1 WHERE id = 3", orphan, "1"),
        (orphan, "DELETE FROM parent WHERE id = 3; SELECT count(*) FROM child WHERE id = 3", "0"),
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text(&format!("{BEGIN}; {first}")).await;
        two.text(&format!("{BEGIN}; SELECT * FROM other, parent")).await;
        assert_eq!(race(&mut two, second, &mut one, "COMMIT").await, (expected.into(), String::new()), "{second}");
        two.text("COMMIT").await;
    }
}

#[tokio::test]
async fn a_serializable_rival_cannot_leave_an_orphan() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text(&format!("{BEGIN}; DELETE FROM parent WHERE id = 3")).await;
    other.text("INSERT INTO child VALUES (3, 1)").await;
    assert_eq!(open.text("COMMIT; SELECT count(*) FROM child WHERE id = 3").await, "0");

    other.text("CREATE TABLE strict (id int PRIMARY KEY, parent int REFERENCES parent)").await;
    open.text(&format!("{BEGIN}; DELETE FROM parent WHERE id = 2")).await;
    other.text("INSERT INTO strict VALUES (1, 2)").await;
    assert_eq!(open.code("COMMIT").await, "23503");

    open.text(&format!("{BEGIN}; INSERT INTO strict VALUES (2, 1)")).await;
    let outcomes = race(&mut other, "DELETE FROM parent WHERE id = 1", &mut open, "COMMIT").await;
    assert_eq!(outcomes, ("23503".into(), String::new()));
}

#[tokio::test]
async fn a_key_that_is_respelt_and_then_changed_leaves_no_orphan() {
    let (_, mut open, mut other) = two_sessions().await;
    let schema = "CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE tag (id int PRIMARY KEY, name text COLLATE folded UNIQUE); INSERT INTO tag VALUES (1, 'a');
        CREATE TABLE tagged (id int PRIMARY KEY, name text REFERENCES tag (name) ON UPDATE CASCADE)";
    other.text(schema).await;
    open.text(&format!("{BEGIN}; UPDATE tag SET name = 'A'; UPDATE tag SET name = 'b'")).await;
    other.text("INSERT INTO tagged VALUES (1, 'A')").await;
    assert_eq!(open.code("COMMIT").await, "23503");
    assert_eq!(other.text("SELECT tag.name FROM tagged JOIN tag USING (name)").await, "a");
}

#[tokio::test]
async fn a_serializable_rival_cannot_leave_a_child_behind_in_a_move() {
    let (_, mut open, mut other) = two_sessions().await;
    let schema = "
        CREATE TABLE tenant (id int PRIMARY KEY) ENTITY GROUP ROOT;
        CREATE TABLE task (id int PRIMARY KEY, tenant int NOT NULL REFERENCES tenant);
        CREATE TABLE step (id int PRIMARY KEY, task int NOT NULL REFERENCES task ON DELETE CASCADE DEFERRABLE);
        ALTER TABLE tenant SET (entity_group_adopt = true);
        INSERT INTO tenant VALUES (1), (2);
        INSERT INTO task VALUES (1, 1)";
    other.text(schema).await;
    open.text(&format!("{BEGIN}; UPDATE task SET tenant = 2")).await;
    other.text("INSERT INTO step VALUES (1, 1)").await;
    open.text("COMMIT").await;

    open.text(&format!("{BEGIN}; SET CONSTRAINTS ALL DEFERRED; INSERT INTO step VALUES (2, 2)")).await;
    other.text("INSERT INTO task VALUES (2, 1)").await;
    open.text("COMMIT").await;

    // A cascade looks only in its parent's group.
    assert_eq!(other.text("DELETE FROM task; SELECT count(*) FROM step").await, "0");
}

#[tokio::test]
async fn a_schema_change_or_a_table_lock_waits_for_writers() {
    for (change, then, expected) in [
        ("CREATE UNIQUE INDEX ON parent (n)", "", "23505"),
        ("ALTER TABLE parent ALTER n TYPE text", "SELECT min(n) || '!' FROM parent WHERE id > 1", "7!"),
        ("ALTER TABLE child ADD FOREIGN KEY (code) REFERENCES parent (code)", "", "23503"),
        ("BEGIN; LOCK TABLE parent", "SELECT sum(n) FROM parent", "14"),
    ] {
        let (_, mut open, mut other) = two_sessions().await;
        open.text(&format!("{BEGIN}; UPDATE parent SET n = 7, code = code + 1 WHERE id > 1")).await;
        let outcomes = race(&mut other, &format!("{change}; {then}"), &mut open, "COMMIT").await;
        assert_eq!(outcomes, (expected.into(), String::new()), "{change}");
    }
}

#[tokio::test]
async fn changes_that_break_no_write_neither_wait_nor_abort() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text(&format!("{BEGIN}; CREATE TABLE copy AS SELECT * FROM parent")).await;
    other.text("UPDATE parent SET n = 1").await;
    open.text(&format!("COMMIT; {BEGIN}; SELECT * FROM parent; UPDATE other SET n = 2")).await;
    for change in
        ["ALTER TABLE parent ADD note text", "GRANT SELECT ON other TO PUBLIC", "COMMENT ON TABLE other IS 'x'"]
    {
        other.text(change).await;
    }
    assert_eq!(open.text("SELECT count(note) FROM parent").await, "0");
    assert_eq!(open.text("COMMIT; SELECT sum(n) FROM other").await, "4");
}

#[tokio::test]
async fn a_row_is_not_revived_under_a_lock_that_was_lost() {
    let (_, mut open, mut other) = two_sessions().await;
    other.text(&format!("{BEGIN}; UPDATE other SET n = 1 WHERE id = 1")).await;
    open.text(&format!("{BEGIN}; UPDATE parent SET n = 1 WHERE id = 4; UPDATE other SET n = 1 WHERE id = 2")).await;
    open.text("SAVEPOINT before").await;
    let outcomes =
        race(&mut open, "DELETE FROM other WHERE id = 1", &mut other, "DELETE FROM other WHERE id = 2").await;
    assert_eq!(outcomes.0, "40P01");

    other.text("ROLLBACK; INSERT INTO parent VALUES (4, 40, 0)").await;
    open.text("ROLLBACK TO before; UPDATE parent SET n = 2 WHERE id = 4").await;
    let outcomes = race(&mut other, "DELETE FROM parent WHERE id = 4 RETURNING n", &mut open, "COMMIT").await;
    assert_eq!(outcomes, ("2".into(), String::new()));
}

#[tokio::test]
async fn a_deadlock_has_one_victim_whatever_its_locks() {
    let row = |id| format!("UPDATE other SET n = 1 WHERE id = {id}");
    let advisory = |id| format!("SELECT pg_advisory_xact_lock({id})");
    for (first, second) in [(row(1), row(2)), (advisory(1), advisory(2)), (row(1), advisory(2))] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text(&format!("{BEGIN}; {first}")).await;
        two.text(&format!("{BEGIN}; {second}")).await;
        let (left, right) = race(&mut one, &second, &mut two, &first).await;
        assert!((left == "40P01") != (right == "40P01"), "{left}, {right}");
    }
}

#[tokio::test]
async fn a_bulk_update_outlasts_small_writers() {
    let (_, mut open, mut other) = two_sessions().await;
    open.text("INSERT INTO other SELECT generate_series(3, 10100), 0").await;
    open.text("BEGIN; UPDATE other SET n = n + 1").await;
    other.text("UPDATE parent SET n = 1").await;
    let outcomes = race(&mut other, "UPDATE other SET n = n + 1 WHERE id = 7 RETURNING n", &mut open, "COMMIT").await;
    assert_eq!(outcomes, ("2".into(), String::new()));
}

#[tokio::test]
async fn the_level_can_be_set_until_the_first_query() {
    let (_, mut open, _) = two_sessions().await;
    open.text("BEGIN; SET LOCAL ROLE henge; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT 1").await;
    open.text("SET default_transaction_isolation = 'repeatable read'").await;
    assert_eq!(open.text("SHOW transaction_isolation").await, "read committed");
    assert_eq!(open.code("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await, "25001");
}

#[tokio::test]
async fn sessions_begin_with_the_most_specific_stored_setting() {
    let engine = engine().await;
    let mut admin = Connection::open(&engine).await;
    for (change, expected) in [
        ("ALTER DATABASE henge SET default_transaction_isolation = 'read committed'", "read committed"),
        ("ALTER ROLE henge SET default_transaction_isolation TO 'repeatable read'", "repeatable read"),
        ("ALTER ROLE henge IN DATABASE henge SET default_transaction_isolation FROM CURRENT", "serializable"),
        ("ALTER ROLE henge IN DATABASE henge RESET ALL", "repeatable read"),
        ("ALTER ROLE henge RESET default_transaction_isolation", "read committed"),
    ] {
        admin.text(change).await;
        assert_eq!(Connection::open(&engine).await.text("SHOW transaction_isolation").await, expected, "{change}");
    }
    let stored = admin.text("SELECT setrole, setconfig[1] FROM pg_db_role_setting").await;
    assert_eq!(stored, "0 default_transaction_isolation=read committed");
    assert_eq!(admin.code("ALTER ROLE henge SET lock_timeout = 'soon'").await, "22023");
    admin.text("CREATE ROLE clerk; SET ROLE clerk; ALTER ROLE clerk SET search_path = a, b").await;
    assert_eq!(admin.code("ALTER ROLE henge SET lock_timeout = 1").await, "42501");
    assert_eq!(admin.code("ALTER DATABASE henge RESET ALL").await, "42501");
}

#[tokio::test]
async fn the_statement_after_a_lock_sees_what_its_last_holder_wrote() {
    let (_, mut one, mut two) = two_sessions().await;
    let lock = format!("{BEGIN}; SELECT FROM parent WHERE id = 3 FOR UPDATE");
    one.text(&format!("{lock}; UPDATE other SET n = 7 WHERE id = 1")).await;
    assert_eq!(race(&mut two, &format!("{lock}; SELECT n FROM other WHERE id = 1"), &mut one, "COMMIT").await.0, "7");
}

#[tokio::test]
async fn a_routine_that_takes_a_lock_sees_what_its_last_holder_wrote() {
    for lock in [
        "PERFORM FROM parent WHERE id = 3 FOR UPDATE",
        "PERFORM FROM parent WHERE n = 0 FOR NO KEY UPDATE",
        "PERFORM FROM parent; PERFORM pg_advisory_xact_lock(1)",
        "PERFORM FROM other WHERE id = 1; PERFORM pg_advisory_xact_lock(1)",
        "PERFORM FROM other; PERFORM FROM parent WHERE id = 3 FOR SHARE",
        "PERFORM FROM child; INSERT INTO parent VALUES (3, 0, 0) ON CONFLICT (id) DO UPDATE SET n = 0 WHERE false",
    ] {
        for begin in [BEGIN, "SET default_transaction_isolation = 'read committed'"] {
            let (_, mut one, mut two) = two_sessions().await;
            one.text(&format!(
                "CREATE FUNCTION total() RETURNS int LANGUAGE plpgsql AS $$
                BEGIN {lock}; RETURN (SELECT n FROM other WHERE id = 1); END $$"
            ))
            .await;
            one.text(&format!("{BEGIN}; SELECT total(); UPDATE other SET n = 7 WHERE id = 1")).await;
            two.text(begin).await;
            assert_eq!(race(&mut two, "SELECT total()", &mut one, "COMMIT").await.0, "7", "{lock}, after {begin}");
        }
    }
}

#[tokio::test]
async fn a_restarted_routine_sees_past_a_lock_for_which_it_gave_up_another() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text("CREATE SEQUENCE tries; SELECT pg_advisory_lock(2)").await;
    let call = format!(
        "{BEGIN}; DO $$ BEGIN PERFORM nextval('tries'), n FROM other WHERE id = 1; PERFORM pg_sleep(0.2);
            PERFORM pg_advisory_lock(1); PERFORM count(*) FROM other; PERFORM pg_advisory_unlock(1);
            PERFORM pg_advisory_xact_lock(2);
            INSERT INTO parent SELECT 8, 80, 0 WHERE NOT EXISTS (SELECT FROM parent WHERE id = 7);
        END $$; SELECT count(*) FROM parent WHERE id IN (7, 8)"
    );
    let rival = "SELECT pg_sleep(0.1); BEGIN; UPDATE other SET n = n + 1 WHERE id = 1; COMMIT; SELECT pg_sleep(0.8);
        BEGIN; INSERT INTO parent VALUES (7, 70, 0); COMMIT; SELECT pg_advisory_unlock(2)";
    assert_eq!(tokio::join!(two.text(&call), one.text(rival)).0, "1");
}

/// Only a lock that a rival has held is a reason to look again at what the call has read.
#[tokio::test]
async fn a_routine_that_takes_locks_ends_though_what_it_has_read_keeps_changing() {
    for lock in [
        "PERFORM FROM many WHERE id = i FOR UPDATE",
        "PERFORM pg_advisory_lock(7); PERFORM pg_advisory_unlock(7)",
        "PERFORM pg_advisory_lock(7); PERFORM pg_advisory_unlock_all()",
        "IF i < 3 AND pg_try_advisory_lock(i + 7) THEN PERFORM pg_advisory_unlock(i + 7); END IF",
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        two.text("SELECT pg_advisory_lock(9)").await;
        one.text("CREATE SEQUENCE tries; CREATE TABLE many (id int PRIMARY KEY); INSERT INTO many SELECT generate_series(1, 10)").await;
        let call = format!(
            "{BEGIN}; DO $$ BEGIN PERFORM nextval('tries');
            FOR i IN 1..10 LOOP PERFORM sum(n) FROM other; PERFORM pg_sleep(0.01); {lock}; END LOOP; END $$;
            SELECT currval('tries') <= 3"
        );
        let keep_changing = async {
            loop {
                two.text("UPDATE other SET n = n + 1 WHERE id = 1; SELECT pg_sleep(0.002)").await;
            }
        };
        tokio::select! {
            few_tries = one.text(&call) => assert_eq!(few_tries, "t", "{lock}"),
            () = keep_changing => {}
        }
    }
}

#[tokio::test]
async fn do_nothing_locks_no_row_that_is_there() {
    let (_, mut one, mut two) = two_sessions().await;
    let both = format!(
        "{BEGIN}; SET lock_timeout = 100; INSERT INTO other VALUES (1, 9) ON CONFLICT DO NOTHING;
        INSERT INTO parent SELECT 9, code, 0 FROM parent WHERE id = 3 ON CONFLICT (code) DO NOTHING RETURNING id"
    );
    assert_eq!(outcome(&mut one, &both).await, "");
    assert_eq!(outcome(&mut two, &both).await, "");
}

#[tokio::test]
async fn a_query_in_a_migration_goes_on_after_another_databases_schema_change() {
    let engine = engine().await;
    let mut migrator = Connection::open(&engine).await;
    migrator.text("CREATE TABLE other (id int PRIMARY KEY, n int); INSERT INTO other VALUES (1, 1)").await;
    migrator.text("CREATE DATABASE elsewhere").await;
    let mut other = Connection(engine.connect("henge", "elsewhere", &[]).await.unwrap());
    migrator
        .text(&format!("SET statement_timeout = '20s'; {BEGIN}; DELETE FROM other; ALTER TABLE other DROP n"))
        .await;
    other.text("CREATE TABLE unrelated ()").await;
    assert_eq!(migrator.text("SELECT count(*) FROM other").await, "0");
    migrator.text("COMMIT").await;
}
