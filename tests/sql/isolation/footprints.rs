//! Which changes conflict with a serializable read.

use super::read_committed::outcome;
use super::two_sessions;

const SCHEMA: &str = "
    CREATE TABLE shop (id int PRIMARY KEY, code int UNIQUE, tax numeric, takings int) ENTITY GROUP ROOT;
    CREATE TABLE sale (shop int, id int, state text, amount int, note text, PRIMARY KEY (shop, id))
        IN TABLE shop, ENTITY GROUP KEY (shop) REFERENCES shop;
    CREATE TABLE review (id int PRIMARY KEY, other int REFERENCES other);
    INSERT INTO shop VALUES (1, 10, 1.5, 0), (2, 20, 1.5, 0);
    INSERT INTO sale VALUES (1, 1, 'open', 5, ''), (1, 2, 'paid', 6, '');
    ALTER TABLE shop ADD rank int DEFAULT 3";

#[tokio::test]
async fn a_read_conflicts_only_with_changes_to_what_it_used() {
    let (by_key, by_code) = ("SELECT tax, rank FROM shop WHERE id = 1", "SELECT tax FROM shop WHERE code = 10");
    let joined = "SELECT tax FROM sale JOIN shop ON shop.id = sale.shop WHERE sale.shop = 1 AND sale.id = 1";
    let in_group = "SELECT sum(amount) FROM sale WHERE shop = 1 AND upper(state) = 'OPEN'";
    let everywhere = "SELECT sum(amount) FROM sale WHERE state = 'open'";
    let mut cases = vec![
        (by_key, "UPDATE shop SET rank = 4", true),
        (by_code, "UPDATE shop SET code = 30 WHERE id = 1; UPDATE shop SET code = 10 WHERE id = 2", true),
        ("SELECT * FROM shop WHERE id = 1", "UPDATE shop SET takings = 1", true),
        ("SELECT 1 FROM shop WHERE id = 2", "DELETE FROM shop WHERE id = 2", true),
        ("SELECT tax FROM shop WHERE id = 3", "INSERT INTO shop VALUES (3)", true),
        ("SELECT id FROM shop WHERE id = 1 AND takings = 0", "UPDATE shop SET takings = 1", true),
        ("SELECT count(*) FROM sale", "UPDATE sale SET amount = 0", false),
        ("SELECT count(*) FROM sale", "INSERT INTO sale VALUES (2, 1)", true),
        ("SELECT id FROM sale WHERE 1 / amount > 0", "INSERT INTO sale VALUES (2, 1, '', 0)", true),
        ("DELETE FROM other WHERE id = 1", "INSERT INTO review VALUES (1, 2)", false),
        ("DELETE FROM other WHERE id = 1", "INSERT INTO review VALUES (1, 1)", true),
    ];
    for read in [by_key, by_code, joined] {
        cases.extend([(read, "UPDATE shop SET takings = 1", false), (read, "UPDATE shop SET tax = 1.50", true)]);
    }
    for read in [in_group, everywhere] {
        let changes = [
            ("UPDATE sale SET note = 'x'", false),
            ("UPDATE sale SET amount = 7, state = 'void' WHERE id = 2", false),
            ("INSERT INTO sale VALUES (1, 3, 'paid', 1); DELETE FROM sale WHERE id = 2", false),
            ("UPDATE sale SET amount = 7 WHERE id = 1", true),
            ("UPDATE sale SET state = 'open'", true),
            ("UPDATE sale SET state = 'paid'", true),
            ("INSERT INTO sale VALUES (1, 3, 'open', 1)", true),
            ("DELETE FROM sale WHERE id = 1", true),
        ];
        cases.extend(changes.map(|(change, conflicts)| (read, change, conflicts)));
    }

    for (read, change, conflicts) in cases {
        let (_, mut open, mut other) = two_sessions().await;
        other.text(SCHEMA).await;
        open.text(&format!("BEGIN; {read}; UPDATE parent SET n = 1 WHERE id = 1")).await;
        other.text(change).await;
        assert_eq!(outcome(&mut open, "COMMIT").await, if conflicts { "40001" } else { "" }, "{read} with {change}");
    }
}

#[tokio::test]
async fn a_row_that_was_partly_read_is_written_on_top_of_its_newest_version() {
    let (_, mut open, mut other) = two_sessions().await;
    other.text(SCHEMA).await;
    open.text("BEGIN; SELECT tax FROM shop WHERE id = 1").await;
    other.text("UPDATE shop SET takings = 5").await;
    open.text("UPDATE shop SET tax = 2, takings = takings + 1 WHERE id = 1; COMMIT").await;
    assert_eq!(other.text("SELECT tax + takings FROM shop WHERE id = 1").await, "8");
}

#[tokio::test]
async fn workers_that_take_and_finish_a_job_in_one_statement_both_commit() {
    let take = "SELECT id FROM other WHERE n = 0 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    for update in [
        format!("UPDATE other SET n = 1 WHERE id = ({take})"),
        format!("UPDATE other SET n = 1 WHERE id IN ({take})"),
        format!("UPDATE other SET n = 1 FROM ({take}) taken WHERE other.id = taken.id"),
        format!("WITH taken AS ({take}) UPDATE other SET n = 1 FROM taken WHERE other.id = taken.id"),
        format!("DELETE FROM other WHERE id IN ({take})"),
    ] {
        let (_, mut one, mut two) = two_sessions().await;
        for (worker, job) in [(&mut one, "1"), (&mut two, "2")] {
            assert_eq!(worker.text(&format!("BEGIN; {update} RETURNING other.id")).await, job, "{update}");
        }
        one.text("COMMIT").await;
        assert_eq!(outcome(&mut two, "COMMIT").await, "", "{update}");
    }
}

#[tokio::test]
async fn only_the_scan_that_skips_locked_rows_goes_unchecked() {
    let take = "SELECT id FROM other WHERE n = 0 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    let take_if_idle = take.replace("n = 0", "n = 0 AND (SELECT sum(n) FROM other) = 0");
    for (take, expected) in [(take, ""), (&take_if_idle, "40001")] {
        let (_, mut one, mut two) = two_sessions().await;
        for (worker, job) in [(&mut one, "1"), (&mut two, "2")] {
            assert_eq!(worker.text(&format!("BEGIN; {take}")).await, job);
            worker.text(&format!("UPDATE other SET n = 1 WHERE id = {job}")).await;
        }
        one.text("COMMIT").await;
        assert_eq!(outcome(&mut two, "COMMIT").await, expected);
    }
}
