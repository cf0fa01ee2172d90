//! An entity group's log, and undoing what is in it.

use crate::harness::{Connection, engine};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;

const SCHEMA: &str = "
    CREATE TABLE customer (id int PRIMARY KEY, name text UNIQUE);
    CREATE TABLE invoice (customer_id int REFERENCES customer ON DELETE CASCADE, id int, total int,
        PRIMARY KEY (customer_id, id));
    CREATE LOCAL INDEX invoice_in_group ON invoice (customer_id, total);
    CREATE GLOBAL INDEX invoice_by_total ON invoice (total);";

async fn store() -> Connection {
    let mut connection = Connection::open(&engine().await).await;
    connection.text(SCHEMA).await;
    connection
}

async fn position(connection: &mut Connection, customer: u32) -> String {
    connection.text(&format!("SELECT henge.position('customer', {customer})")).await
}

async fn last_transaction(connection: &mut Connection, customer: u32) -> String {
    connection
        .text(&format!("SELECT transaction_id FROM henge.log('customer', {customer}) ORDER BY position DESC LIMIT 1"))
        .await
}

/// Customer 1's name, and the totals of their invoices.
type Model = Option<(String, BTreeMap<u32, u32>)>;

fn random_change(random: &mut StdRng, model: &mut Model) -> String {
    let (id, total) = (random.random_range(0..5), random.random_range(0..4));
    match (model.as_mut(), random.random_range(0..10)) {
        (None, _) | (_, 1) => {
            model.get_or_insert_default().0 = format!("name{id}");
            format!("INSERT INTO customer VALUES (1, 'name{id}') ON CONFLICT (id) DO UPDATE SET name = excluded.name")
        }
        (_, 0) => {
            *model = None;
            "DELETE FROM customer WHERE id = 1".to_owned()
        }
        (Some((_, invoices)), 2 | 3) => {
            invoices.retain(|_, other| *other != total);
            format!("DELETE FROM invoice WHERE customer_id = 1 AND total = {total}")
        }
        (Some((_, invoices)), _) => {
            invoices.insert(id, total);
            format!(
                "INSERT INTO invoice VALUES (1, {id}, {total}) ON CONFLICT (customer_id, id) DO UPDATE SET total = {total}"
            )
        }
    }
}

/// Reads through the tables and through each index.
async fn assert_matches(connection: &mut Connection, model: &Model) {
    let (name, invoices) = model.clone().unwrap_or_default();
    assert_eq!(connection.text("SELECT name FROM customer WHERE id = 1").await, name);
    assert_eq!(connection.text("SELECT name FROM customer WHERE name > 'n' AND name < 'o'").await, name);
    let expected = Vec::from_iter(invoices.iter().map(|(id, total)| format!("{id} {total}"))).join("\n");
    for filter in ["customer_id = 1", "customer_id = 1 AND total >= 0", "total IN (0, 1, 2, 3)"] {
        assert_eq!(
            connection.text(&format!("SELECT id, total FROM invoice WHERE {filter} ORDER BY id")).await,
            expected
        );
    }
}

#[tokio::test]
async fn a_group_can_be_restored_to_each_past_position() {
    for seed in 0..3 {
        let (mut connection, mut random, mut model) = (store().await, StdRng::seed_from_u64(seed), None);
        connection.text("INSERT INTO customer VALUES (2, 'bystander'); INSERT INTO invoice VALUES (2, 1, 99)").await;
        let mut history = vec![("0".to_owned(), None)];
        for _ in 0..30 {
            connection.text(&random_change(&mut random, &mut model)).await;
            history.push((position(&mut connection, 1).await, model.clone()));
        }
        // Every position is visited, and so are some of those that the restores themselves take.
        for step in 0..history.len() + 15 {
            let (past, model) =
                history[if step < 31 { step * 7 % 31 } else { random.random_range(31..step + 31) }].clone();
            connection.text(&format!("RESTORE ENTITY GROUP customer (1) TO POSITION {past}")).await;
            assert_matches(&mut connection, &model).await;
            history.push((position(&mut connection, 1).await, model));
        }
        assert_eq!(connection.text("SELECT * FROM invoice WHERE customer_id = 2").await, "2 1 99");
    }
}

#[tokio::test]
async fn the_log_shows_each_changed_row_and_the_position_is_an_etag() {
    let mut connection = store().await;
    assert_eq!(position(&mut connection, 1).await, "0");
    connection.text("INSERT INTO customer VALUES (1, 'ann')").await;
    let update = format!(
        "UPDATE customer SET name = 'bo' WHERE id = 1 AND henge.position('customer', 1) = {}",
        position(&mut connection, 1).await
    );
    assert_eq!(connection.query(&update).await.unwrap().count, 1);
    assert_eq!(connection.query(&update).await.unwrap().count, 0);
    connection.text("DELETE FROM customer").await;
    assert_eq!(
        connection
            .text("SELECT role, table_name, operation, key, old ->> 'name', new FROM henge.log('customer', 1)")
            .await,
        r#"henge customer INSERT {"id": 1} NULL {"id": 1, "name": "ann"}
henge customer UPDATE {"id": 1} ann {"id": 1, "name": "bo"}
henge customer DELETE {"id": 1} bo NULL"#
    );
    let moment = connection.text("SELECT committed_at FROM henge.log('customer', 1) WHERE operation = 'UPDATE'").await;
    let restore = format!("RESTORE ENTITY GROUP customer (1) TO TIMESTAMP '{moment}'");
    assert_eq!(connection.query(&restore).await.unwrap().tag, "RESTORE 1");
    assert_eq!(connection.text("SELECT name FROM customer").await, "bo");
    for (sql, code) in [
        ("SELECT henge.position('invoice', 1)", "42809"),
        ("SELECT * FROM henge.log('customer', 1, 2)", "22023"),
        ("SELECT henge.position('customer', 'one')", "22P02"),
        ("RESTORE ENTITY GROUP customer (1) TO POSITION 1000", "22023"),
        ("RESTORE ENTITY GROUP customer (NULL) TO POSITION 1", "22004"),
        ("RESTORE ENTITY GROUP customer (1) TO TIMESTAMP '2001-01-01'", "72000"),
        ("RESTORE ENTITY GROUP customer (1) TO TIMESTAMP 'infinity'", "22023"),
        ("REVERT TRANSACTION 1", "72000"),
        ("REVERT TRANSACTION -1", "42704"),
        ("REVERT TRANSACTION txid_current()", "42704"),
    ] {
        assert_eq!(connection.code(sql).await, code, "{sql}");
    }
}

#[tokio::test]
async fn a_transaction_is_reverted_everywhere_or_not_at_all() {
    let mut connection = store().await;
    let totals = "SELECT string_agg(total::text, ' ' ORDER BY customer_id) FROM invoice";
    connection
        .text("INSERT INTO customer VALUES (1, 'ann'), (2, 'bo'); INSERT INTO invoice VALUES (1, 1, 10), (2, 1, 20)")
        .await;
    let before = position(&mut connection, 1).await;
    connection.text("UPDATE invoice SET total = total + 1").await;
    let both = last_transaction(&mut connection, 1).await;
    connection.text("UPDATE invoice SET total = 12 WHERE customer_id = 1").await;
    let one = last_transaction(&mut connection, 1).await;

    let error = connection.query(&format!("REVERT TRANSACTION {both}")).await.unwrap_err();
    assert_eq!(
        (error.code.as_str(), error.detail.as_deref()),
        ("55000", Some(r#"invoice {"id": 1, "customer_id": 1}"#))
    );
    assert_eq!(connection.text(totals).await, "12 21");

    let restore = format!("BEGIN; RESTORE ENTITY GROUP customer (1) TO POSITION {before}; {totals}");
    let answer = connection.query(&restore).await.unwrap();
    assert_eq!(answer.rows, [["10 21"]]);
    assert!(matches!(&answer.notices[..], [only] if only.contains(&both)), "{:?}", answer.notices);
    connection.text("ROLLBACK").await;

    connection.text(&format!("REVERT TRANSACTION {one}")).await;
    assert_eq!(connection.query(&format!("REVERT TRANSACTION {both}")).await.unwrap().tag, "REVERT 2");
    assert_eq!(connection.text(totals).await, "10 20");
}

#[tokio::test]
async fn an_undo_checks_constraints_and_follows_schema_changes() {
    let mut connection = store().await;
    connection.text("INSERT INTO customer VALUES (1, 'ann'); INSERT INTO invoice VALUES (1, 1, 10)").await;
    let restore = format!("RESTORE ENTITY GROUP customer (1) TO POSITION {}", position(&mut connection, 1).await);
    connection.text("DELETE FROM customer; INSERT INTO customer VALUES (2, 'ann')").await;
    assert_eq!(connection.code(&restore).await, "23505");
    assert_eq!(connection.text("SELECT count(*) FROM invoice").await, "0");

    connection.text("ALTER TABLE customer DROP COLUMN name, ADD COLUMN tier int NOT NULL DEFAULT 3").await;
    connection.text(&restore).await;
    assert_eq!(connection.text("SELECT * FROM customer JOIN invoice ON customer.id = customer_id").await, "1 3 1 1 10");

    connection.text("ALTER TABLE invoice ALTER total TYPE text").await;
    let rewrite = last_transaction(&mut connection, 1).await;
    assert_eq!(connection.code(&restore).await, "55000");
    assert_eq!(connection.code(&format!("REVERT TRANSACTION {rewrite}")).await, "55000");
    let totals =
        "SELECT new -> 'total' FROM henge.log('customer', 1) WHERE table_name = 'invoice' AND operation = 'INSERT'";
    assert_eq!(connection.text(totals).await, "10\n10\n\"10\"");
}

#[tokio::test]
async fn foreign_keys_do_not_act_again_on_what_an_undo_puts_back() {
    const ROWS: &str = "SELECT 0, * FROM list UNION ALL SELECT 1, * FROM item ORDER BY 1, 2";
    let swap = "UPDATE list SET place = place + 10; UPDATE list SET place = 13 - place";
    for action in ["CASCADE", "SET NULL"] {
        for change in [swap, "UPDATE list SET id = id + 10", "UPDATE list SET id = id + 10, place = 3 - id + 10"] {
            let mut db = Connection::open(&engine().await).await;
            db.text(&format!(
                "CREATE TABLE list (id int PRIMARY KEY, place int UNIQUE);
                 CREATE TABLE item (id int PRIMARY KEY,
                   place int REFERENCES list (place) ON UPDATE {action} ON DELETE {action});
                 INSERT INTO list VALUES (1, 1), (2, 2); INSERT INTO item VALUES (1, 1), (2, 2)"
            ))
            .await;
            let before = db.text(ROWS).await;
            let id = db.text(&format!("{change}; SELECT txid_current()")).await;
            db.text(&format!("REVERT TRANSACTION {id}")).await;
            assert_eq!(db.text(ROWS).await, before, "{action}: {change}");
        }
    }
}

#[tokio::test]
async fn a_later_child_follows_a_reverted_key_or_stops_the_revert() {
    let mut db = Connection::open(&engine().await).await;
    db.text(
        "CREATE TABLE list (id int PRIMARY KEY, place int UNIQUE); INSERT INTO list VALUES (1, 1);
         CREATE TABLE item (id int PRIMARY KEY, place int REFERENCES list (place) ON UPDATE CASCADE ON DELETE CASCADE,
           list int REFERENCES list ON UPDATE CASCADE ON DELETE CASCADE)",
    )
    .await;
    let moved = db.text("UPDATE list SET place = 5; SELECT txid_current()").await;
    db.text("INSERT INTO item VALUES (1, 5, NULL)").await;
    db.text(&format!("REVERT TRANSACTION {moved}")).await;
    assert_eq!(db.text("SELECT place FROM item").await, "1");

    let renumbered = db.text("UPDATE list SET id = 2; SELECT txid_current()").await;
    db.text("INSERT INTO item VALUES (2, NULL, 2)").await;
    assert_eq!(db.code(&format!("REVERT TRANSACTION {renumbered}")).await, "23503");
    assert_eq!(db.text("SELECT count(*) FROM item").await, "2");

    db.text("DELETE FROM item; CREATE TABLE tag (list int REFERENCES list ON DELETE CASCADE)").await;
    db.text("INSERT INTO tag VALUES (2)").await;
    assert_eq!(db.code(&format!("REVERT TRANSACTION {renumbered}")).await, "23503");
}

#[tokio::test]
async fn a_restore_computes_generated_columns_with_today_s_functions() {
    let mut db = Connection::open(&engine().await).await;
    let times = |factor| format!("CREATE OR REPLACE FUNCTION scale(int) RETURNS int IMMUTABLE RETURN $1 * {factor}");
    db.text(&times(2)).await;
    db.text("CREATE TABLE customer (id int PRIMARY KEY, scaled int GENERATED ALWAYS AS (scale(id)) STORED)").await;
    db.text("INSERT INTO customer VALUES (1)").await;
    let then = position(&mut db, 1).await;
    db.text(&format!("{}; DELETE FROM customer", times(3))).await;
    db.text(&format!("RESTORE ENTITY GROUP customer (1) TO POSITION {then}")).await;
    assert_eq!(db.text("SELECT * FROM customer").await, "1 3");
}

#[tokio::test]
async fn an_undo_sends_no_message_again() {
    let mut connection = store().await;
    connection.text("CREATE QUEUE note (id int, body text) ENTITY GROUP KEY (id) REFERENCES customer").await;
    connection.text("INSERT INTO customer VALUES (1, 'ann'); INSERT INTO note VALUES (1, 'hello')").await;
    while connection.text("SELECT body FROM note").await.is_empty() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    let delivered = position(&mut connection, 1).await;
    connection.text("DELETE FROM note; UPDATE customer SET name = 'bo'").await;
    connection.text(&format!("RESTORE ENTITY GROUP customer (1) TO POSITION {delivered}")).await;
    assert_eq!(connection.text("SELECT name, (SELECT count(*) FROM note) FROM customer").await, "ann 0");
}

#[tokio::test]
async fn history_respects_privileges() {
    let mut connection = store().await;
    connection.text("CREATE ROLE clerk; INSERT INTO customer VALUES (1, 'ann')").await;
    let restore = format!("RESTORE ENTITY GROUP customer (1) TO POSITION {}", position(&mut connection, 1).await);
    connection.text("INSERT INTO invoice VALUES (1, 1, 10)").await;
    let revert = format!("REVERT TRANSACTION {}", last_transaction(&mut connection, 1).await);
    let tables = "SELECT table_name FROM henge.log('customer', 1)";
    connection.text("SET ROLE clerk").await;
    assert_eq!(connection.code(tables).await, "42501");
    assert_eq!(connection.code("SELECT henge.position('customer', 1)").await, "42501");
    for (table, visible) in [("customer", "customer"), ("invoice", "customer\ninvoice")] {
        connection.text(&format!("RESET ROLE; GRANT SELECT ON {table} TO clerk; SET ROLE clerk")).await;
        assert_eq!(connection.text(tables).await, visible);
        assert_eq!([connection.code(&restore).await, connection.code(&revert).await], ["42501"; 2]);
    }
    connection.text("RESET ROLE; GRANT DELETE ON invoice TO clerk; SET ROLE clerk").await;
    assert_eq!(connection.query(&restore).await.unwrap().tag, "RESTORE 1");
}

#[tokio::test]
async fn the_past_is_read_with_the_privileges_of_the_present() {
    let engine = engine().await;
    let mut admin = Connection::open(&engine).await;
    let before = "INSERT INTO customer VALUES (1, 'ann'); CREATE TABLE brief (id int);
        CREATE ROLE boss LOGIN SUPERUSER; CREATE ROLE clerk LOGIN; GRANT SELECT ON customer, brief TO clerk;
        CREATE VIEW names AS SELECT name FROM customer";
    admin.text(&format!("{SCHEMA} {before}")).await;
    let moment = admin.text("SELECT clock_timestamp() FROM pg_sleep(0.01)").await;
    let after =
        "SELECT pg_sleep(0.01); REVOKE SELECT ON customer FROM clerk; ALTER ROLE boss NOSUPERUSER; DROP TABLE brief;
        CREATE OR REPLACE VIEW names AS SELECT name FROM customer WHERE false; DELETE FROM customer;
        CREATE ROLE newcomer LOGIN; GRANT SELECT ON customer TO newcomer; GRANT SELECT ON names TO clerk";
    admin.text(after).await;
    for (role, query, expected) in [
        ("clerk", "SELECT name FROM customer", Err("42501")),
        ("clerk", "SELECT * FROM henge.log('customer', 1)", Err("42501")),
        ("clerk", "SELECT * FROM names", Err("42501")),
        ("clerk", "SELECT * FROM brief", Err("42501")),
        ("boss", "SELECT name FROM customer", Err("42501")),
        ("boss", "SELECT set_config('role', 'henge', false)", Err("42501")),
        ("newcomer", "SELECT name FROM customer", Ok("ann")),
        ("henge", "SELECT count(*) FROM brief", Ok("0")),
    ] {
        let mut connection = Connection(engine.connect(role, "henge", &[]).await.unwrap());
        connection.text(&format!("SET henge.read_at = '{moment}'")).await;
        let outcome = connection.query(query).await.map(|answer| answer.rows.concat().concat());
        assert_eq!(outcome.as_deref().map_err(|error| error.code.as_str()), expected, "{role}: {query}");
    }
}
