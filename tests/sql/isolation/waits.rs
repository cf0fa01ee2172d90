//! Who waits for whom at READ COMMITTED, where no constraint requires it. The outcomes are PostgreSQL's.

use super::read_committed::{BEGIN, outcome, race};
use super::two_sessions;

const NOTE: &str =
    "CREATE TABLE note (id int PRIMARY KEY, parent int REFERENCES parent, code int REFERENCES parent (code))";

#[tokio::test]
async fn one_who_finds_a_key_taken_waits_to_see_whether_it_is_freed() {
    let (by_id, by_code) = ("INSERT INTO other VALUES (1, 9)", "INSERT INTO parent VALUES (9, 30, 0)");
    for (freeing, taking) in [
        ("DELETE FROM other WHERE id = 1", by_id),
        ("UPDATE other SET id = 5 WHERE id = 1", by_id),
        ("DELETE FROM parent WHERE id = 3", by_code),
        ("UPDATE parent SET code = 31 WHERE id = 3", by_code),
    ] {
        for begin in [BEGIN, "BEGIN"] {
            for (clause, end, expected) in [
                ("", "COMMIT", "1"),
                ("", "ROLLBACK", "23505"),
                ("ON CONFLICT DO NOTHING", "COMMIT", "1"),
                ("ON CONFLICT DO NOTHING", "ROLLBACK", ""),
            ] {
                let (_, mut one, mut two) = two_sessions().await;
                one.text(&format!("{begin}; {freeing}")).await;
                let taking = format!("{BEGIN}; {taking} {clause} RETURNING 1");
                let outcomes = race(&mut two, &taking, &mut one, end).await;
                assert_eq!(outcomes, (expected.into(), String::new()), "{freeing}; {taking}; {end}");
            }
        }
    }
}

#[tokio::test]
async fn a_duplicate_that_is_caught_holds_no_one_up_and_waits_for_no_mere_lock() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text(&format!("{BEGIN}; SET lock_timeout = 500; SELECT FROM other FOR UPDATE")).await;
    let caught = "DO $$BEGIN INSERT INTO other VALUES (1, 9); EXCEPTION WHEN unique_violation THEN NULL; END$$";
    two.text(&format!("{BEGIN}; SET lock_timeout = 500; {caught}")).await;
    two.text("INSERT INTO other VALUES (2, 9) ON CONFLICT DO NOTHING").await;
    assert_eq!(one.text("DELETE FROM other; COMMIT; SELECT count(*) FROM other").await, "0");
}

#[tokio::test]
async fn for_update_of_a_parent_waits_for_its_new_children() {
    let (lock, count) = ("FROM parent WHERE id = 3 FOR UPDATE", "SELECT count(*) FROM note");
    let routine = format!(
        "CREATE FUNCTION counted() RETURNS int LANGUAGE plpgsql AS $$BEGIN PERFORM {lock}; RETURN ({count}); END$$"
    );
    for child in ["INSERT INTO note VALUES (1, 3, NULL)", "INSERT INTO note VALUES (1, NULL, 30)"] {
        for counting in [format!("SELECT {lock}; {count}"), "SELECT counted()".into()] {
            let (_, mut one, mut two) = two_sessions().await;
            one.text(&format!("{NOTE}; {routine}")).await;
            one.text(&format!("{BEGIN}; {child}")).await;
            // The child's writer goes on to the parent, which must not be a deadlock.
            let then = "UPDATE parent SET n = 1 WHERE id = 3; COMMIT";
            let outcomes = race(&mut two, &format!("{BEGIN}; {counting}"), &mut one, then).await;
            assert_eq!(outcomes, ("1".into(), String::new()), "{child}; {counting}");

            let second = format!("{BEGIN}; {}", child.replace("(1,", "(2,"));
            let outcomes =
                race(&mut one, &second, &mut two, "DELETE FROM note; DELETE FROM parent WHERE id = 3; COMMIT").await;
            assert_eq!(outcomes, ("23503".into(), String::new()), "{child}; {counting}");
        }
    }
}

#[tokio::test]
async fn only_the_strongest_lock_meets_a_new_child() {
    for (clause, expected) in [
        ("UPDATE", "55P03"),
        ("UPDATE NOWAIT", "55P03"),
        ("UPDATE SKIP LOCKED", "1,2"),
        ("NO KEY UPDATE", "1,2,3"),
        ("SHARE", "1,2,3"),
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text(&format!("{BEGIN}; INSERT INTO child VALUES (3, 1)")).await;
        let locking = format!("{BEGIN}; SET lock_timeout = 200; SELECT id FROM parent ORDER BY id FOR {clause}");
        assert_eq!(outcome(&mut two, &locking).await, expected, "{clause}");
        let is_free = outcome(&mut one, "SELECT id FROM parent WHERE id = 3 FOR UPDATE SKIP LOCKED").await == "3";
        assert_eq!(is_free, !expected.ends_with(",3"), "{clause}");
    }
}

#[tokio::test]
async fn a_rollback_to_a_savepoint_frees_only_the_rows_locked_since() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text(&format!("{BEGIN}; UPDATE other SET n = 1 WHERE id = 1; SAVEPOINT early")).await;
    one.text("UPDATE other SET n = 2; INSERT INTO other VALUES (3, 2); INSERT INTO child VALUES (3, 1)").await;
    one.text("ROLLBACK TO early").await;

    two.text(&format!("{BEGIN}; SET lock_timeout = 500")).await;
    assert_eq!(two.text("SELECT id FROM other FOR UPDATE SKIP LOCKED").await, "2");
    two.text("UPDATE other SET n = 7 WHERE id = 2; INSERT INTO other VALUES (3, 7)").await;
    two.text("DELETE FROM parent WHERE id = 3; COMMIT").await;

    one.text("UPDATE other SET n = n + 1 WHERE id = 2; COMMIT").await;
    assert_eq!(outcome(&mut one, "SELECT n FROM other ORDER BY id").await, "1,8,7");
}

#[tokio::test]
async fn a_refresh_commits_though_its_tables_have_changed_since() {
    for refresh in ["REFRESH MATERIALIZED VIEW sums", "REFRESH MATERIALIZED VIEW CONCURRENTLY sums"] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text("CREATE MATERIALIZED VIEW sums AS SELECT sum(n) FROM other; CREATE UNIQUE INDEX ON sums (sum)").await;
        two.text("UPDATE other SET n = 1").await;
        one.text(&format!("{BEGIN}; {refresh}")).await;
        two.text("UPDATE other SET n = 5").await;
        assert_eq!(one.text("COMMIT; SELECT * FROM sums").await, "2");
    }
}

#[tokio::test]
async fn a_wait_for_children_keeps_a_routines_other_locks_and_runs_nothing_twice() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text("CREATE SEQUENCE runs").await;
    one.text(&format!("{BEGIN}; INSERT INTO child VALUES (3, 1)")).await;
    let body =
        "PERFORM nextval('runs'); UPDATE other SET n = 1 WHERE id = 1; PERFORM FROM parent WHERE id = 3 FOR UPDATE";
    let waiting = format!("{BEGIN}; DO $$BEGIN {body}; END$$; SELECT currval('runs')");
    let rival = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        let free = outcome(&mut one, "SELECT id FROM other FOR UPDATE SKIP LOCKED").await;
        one.text("COMMIT").await;
        free
    };
    assert_eq!(tokio::join!(outcome(&mut two, &waiting), rival), ("1".into(), "2".into()));
}

#[tokio::test]
async fn writers_of_deferred_children_may_each_lock_the_parent() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text("CREATE TABLE late (id int PRIMARY KEY, other int REFERENCES other INITIALLY DEFERRED)").await;
    one.text(&format!("{BEGIN}; INSERT INTO late VALUES (1, 1)")).await;
    two.text(&format!("{BEGIN}; INSERT INTO late VALUES (2, 1)")).await;
    let lock = "SET lock_timeout = '5s'; SELECT id FROM other WHERE id = 1 FOR UPDATE; COMMIT";
    assert_eq!([one.text(lock).await, two.text(lock).await], ["1", "1"]);
}

#[tokio::test]
async fn the_writer_of_a_child_may_go_on_to_parents_that_another_is_waiting_for() {
    for (waiting, expected) in [
        ("DELETE FROM parent WHERE id = 1 RETURNING n", "4"),
        ("DELETE FROM parent WHERE code < 20 RETURNING n", "4"),
        ("SELECT n FROM parent ORDER BY id FOR UPDATE", "4,4,4"),
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text(&format!("{BEGIN}; INSERT INTO child VALUES (1, 2)")).await;
        let then = "INSERT INTO child VALUES (2, 2), (3, 2); UPDATE parent SET n = 4; COMMIT";
        let outcomes = race(&mut two, &format!("{BEGIN}; {waiting}"), &mut one, then).await;
        assert_eq!(outcomes, (expected.into(), String::new()), "{waiting}");
        assert_eq!(two.text("COMMIT; SELECT count(*) FROM child WHERE id NOT IN (SELECT id FROM parent)").await, "0");
    }
}

#[tokio::test]
async fn a_row_that_a_routine_gave_up_waiting_for_is_locked_afresh() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text(&format!("{BEGIN}; INSERT INTO child VALUES (3, 1)")).await;
    let body = "PERFORM FROM parent WHERE id = 3 FOR UPDATE; EXCEPTION WHEN lock_not_available THEN NULL";
    two.text(&format!("{BEGIN}; SET lock_timeout = 200; DO $$BEGIN {body}; END$$")).await;
    one.text("UPDATE parent SET n = n + 10 WHERE id = 3; COMMIT").await;
    two.text("UPDATE parent SET n = n + 1 WHERE id = 3").await;
    assert_eq!(one.code("SELECT FROM parent WHERE id = 3 FOR UPDATE NOWAIT").await, "55P03");
    assert_eq!(two.text("COMMIT; SELECT n FROM parent WHERE id = 3").await, "11");
}

#[tokio::test]
async fn a_deletion_looks_for_children_as_they_are_when_it_has_the_parent() {
    let delete = "PERFORM count(*) FROM other; PERFORM pg_sleep(0.3); DELETE FROM parent WHERE id = 3";
    for change in ["UPDATE note SET parent = 2", "DELETE FROM note; INSERT INTO child VALUES (3, 1)"] {
        let (_, mut one, mut two) = two_sessions().await;
        one.text(&format!("{NOTE}; INSERT INTO note VALUES (1, 3, NULL)")).await;
        let deleting = format!("{BEGIN}; DO $$BEGIN {delete}; END$$; SELECT count(*) FROM child WHERE id = 3");
        assert_eq!(race(&mut two, &deleting, &mut one, change).await, ("0".into(), String::new()), "{change}");
    }
}

#[tokio::test]
async fn a_row_that_an_upsert_has_only_locked_is_kept_during_a_wait_for_children() {
    let (_, mut one, mut two) = two_sessions().await;
    one.text(&format!("{BEGIN}; INSERT INTO child VALUES (3, 1)")).await;
    let body = "INSERT INTO parent VALUES (3) ON CONFLICT (id) DO UPDATE SET n = 0 WHERE false;
        BEGIN DELETE FROM parent WHERE id = 3; EXCEPTION WHEN lock_not_available THEN NULL; END";
    two.text(&format!("{BEGIN}; SET lock_timeout = 200; DO $$BEGIN {body}; END$$")).await;
    assert_eq!(one.code("SELECT FROM parent WHERE id = 3 FOR UPDATE NOWAIT").await, "55P03");
}
