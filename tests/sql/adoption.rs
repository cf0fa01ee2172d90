//! Adopted tables must answer as they would have without adoption, and keep each row in its tenant's group.
//!
//! `HENGE_ADOPTION_SEEDS=100` tries more seeds.

use crate::harness::{Connection, engine};
use rand::prelude::*;

/// Paths of two and three steps, a second path, a table that refers to itself, a key that begins with a foreign key,
/// a table with no key, and a shared table. `TIMING` stands for when foreign keys are checked.
const SCHEMA: &str = "
    CREATE TABLE org (id int PRIMARY KEY, v int);
    CREATE TABLE person (id int PRIMARY KEY, org int NOT NULL REFERENCES org ON DELETE CASCADE TIMING, v int UNIQUE);
    CREATE TABLE project (id int PRIMARY KEY, org int NOT NULL REFERENCES org ON UPDATE CASCADE TIMING, v int);
    CREATE TABLE task (id int PRIMARY KEY, project int NOT NULL REFERENCES project TIMING,
        person int REFERENCES person ON DELETE SET NULL ON UPDATE CASCADE TIMING, v int);
    CREATE TABLE remark (id int PRIMARY KEY,
        task int NOT NULL REFERENCES task ON DELETE CASCADE ON UPDATE CASCADE TIMING,
        remark int REFERENCES remark TIMING, v int);
    CREATE TABLE tag (task int REFERENCES task ON DELETE CASCADE TIMING, id int, v int, PRIMARY KEY (task, id));
    CREATE TABLE event (id int, task int NOT NULL REFERENCES task ON DELETE CASCADE TIMING, v int);
    CREATE TABLE pin (id int PRIMARY KEY, task int REFERENCES task ON DELETE SET NULL TIMING, v int);
    CREATE INDEX ON task (project);
    CREATE INDEX ON task (person, v);
    CREATE INDEX ON remark (task);
    CREATE INDEX ON remark (v)";

/// Each table, with its foreign keys. The first is the one that leads to the tenant.
const TABLES: [(&str, &[&str]); 8] = [
    ("org", &[]),
    ("person", &["org"]),
    ("project", &["org"]),
    ("task", &["project", "person"]),
    ("remark", &["task", "remark"]),
    ("tag", &["task"]),
    ("event", &["task"]),
    ("pin", &["task"]),
];

/// They lie on both sides of the edges of a locator's runs.
const IDS: [i32; 5] = [-1, 0, 255, 256, 700];

fn random_statement(random: &mut StdRng, v: usize) -> String {
    let (table, keys) = *TABLES.choose(random).unwrap();
    let [id, other, third] = [(); 3].map(|()| *IDS.choose(random).unwrap());
    let key = keys.choose(random).unwrap_or(&"id");
    let references = [other.to_string(), if random.random_bool(0.5) { third.to_string() } else { "NULL".into() }];
    let columns = [&["id", "v"], keys].concat().join(", ");
    let values = [&[id.to_string(), v.to_string()], &references[..keys.len()]].concat().join(", ");
    let insert = format!("INSERT INTO {table} ({columns}) VALUES ({values})");
    let [above, below] = [[">", ">="], ["<", "<="]].map(|signs| *signs.choose(random).unwrap());
    match random.random_range(0..20) {
        0..=6 => insert,
        7 | 8 => format!("{insert} ON CONFLICT (id) DO UPDATE SET {key} = excluded.{key} RETURNING *"),
        9..=11 => format!("UPDATE {table} SET {key} = {other} WHERE id = {id} RETURNING id"),
        12 => format!("UPDATE {table} SET id = {other} WHERE id = {id}"),
        13 => format!("DELETE FROM {table} WHERE id = {id}"),
        14 => format!("UPDATE {table} SET {key} = {id} WHERE {key} IN ({other}, {third})"),
        15 | 16 => format!("SELECT * FROM {table} WHERE {key} = {id} ORDER BY id, v"),
        17 => format!("SELECT id FROM {table} WHERE id {above} {id} AND id {below} {other} ORDER BY id DESC"),
        18 if id == other => format!("SELECT * FROM {table} WHERE {key} IS NULL ORDER BY id, v"),
        18 => format!("SELECT {key} FROM {table} WHERE {key} {above} {id} ORDER BY {key} DESC"),
        _ => format!(
            "SELECT r.id, t.v FROM project p JOIN task t ON t.project = p.id JOIN remark r ON r.task = t.id \
             WHERE p.org = {id} ORDER BY 1"
        ),
    }
}

/// Which of several broken constraints is reported is the database's choice.
async fn outcome(connection: &mut Connection, sql: &str) -> Result<(Vec<Vec<String>>, u64), String> {
    let answer = connection.query(sql).await.map_err(|error| error.code.to_string().replace("23505", "23503"))?;
    Ok((answer.rows, answer.count))
}

/// The log of each tenant must add up to the rows that its foreign keys lead to.
async fn check_groups(connection: &mut Connection) {
    let tasks = "SELECT t.id FROM task t JOIN project p ON p.id = t.project";
    for org in IDS {
        for (table, condition) in [("task", "id"), ("remark", "task"), ("tag", "task"), ("event", "task")] {
            let owned = format!("SELECT count(*) FROM {table} WHERE {condition} IN ({tasks} WHERE p.org = {org})");
            let logged =
                format!("SELECT count(new) - count(old) FROM henge.log('org', {org}) WHERE table_name = '{table}'");
            assert_eq!(connection.text(&owned).await, connection.text(&logged).await, "{table} of {org}");
        }
    }
    assert_eq!(connection.text("SELECT * FROM henge.verify_indexes()").await, "");
}

async fn compare(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let schema = SCHEMA.replace("TIMING", if seed.is_multiple_of(2) { "DEFERRABLE INITIALLY DEFERRED" } else { "" });
    let mut plain = Connection::open(&engine().await).await;
    let mut adopted = Connection::open(&engine().await).await;
    plain.text(&schema).await;
    adopted.text(&schema).await;

    for round in 0..250 {
        if round == 60 {
            adopted.text("ALTER TABLE org SET (entity_group_adopt = true)").await;
            adopted.text("CREATE LOCAL INDEX ON task (person); CREATE LOCAL INDEX ON remark (task)").await;
        }
        // Errors are survived, so that a transaction goes on with children whose parents are missing.
        let mut script = vec!["BEGIN".to_owned()];
        for step in 0..random.random_range(1..5) {
            script.extend(["SAVEPOINT step".to_owned(), random_statement(&mut random, round * 10 + step)]);
        }
        script.push("COMMIT".to_owned());
        for sql in &script {
            let expected = outcome(&mut plain, sql).await;
            assert_eq!(outcome(&mut adopted, sql).await, expected, "seed {seed}: {sql} in {script:#?}");
            if expected.is_err() && sql != "COMMIT" {
                plain.text("ROLLBACK TO step").await;
                adopted.text("ROLLBACK TO step").await;
            }
        }
    }
    check_groups(&mut adopted).await;

    adopted.text("ALTER TABLE org RESET (entity_group_adopt)").await;
    for (table, _) in TABLES {
        let all = format!("SELECT * FROM {table} ORDER BY id, v");
        assert_eq!(adopted.text(&all).await, plain.text(&all).await, "seed {seed}: {table}");
    }
}

#[tokio::test]
async fn adoption_changes_no_answer() {
    let seeds = std::env::var("HENGE_ADOPTION_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        compare(seed).await;
    }
}

async fn two_tenants() -> Connection {
    let mut connection = Connection::open(&engine().await).await;
    connection.text(&SCHEMA.replace("TIMING", "DEFERRABLE INITIALLY DEFERRED")).await;
    connection.text("ALTER TABLE org SET (entity_group_adopt = true)").await;
    let rows = "INSERT INTO remark VALUES (1, 1, NULL, 0), (2, 1, 1, 0), (3, 2, NULL, 0);
        INSERT INTO task VALUES (1, 1, 1, 0), (2, 2, 1, 0);
        INSERT INTO project VALUES (1, 1, 0), (2, 2, 0);
        INSERT INTO person VALUES (1, 1, 0);
        INSERT INTO org VALUES (1, 0), (2, 0)";
    connection.text(rows).await;
    connection
}

#[tokio::test]
async fn a_tenant_is_restored_at_every_depth() {
    let mut connection = two_tenants().await;
    let position = connection.text("SELECT henge.position('org', 1)").await;
    connection.text("DELETE FROM task WHERE id = 1; UPDATE remark SET v = 7").await;
    connection.copy_in("COPY task FROM STDIN", b"9\t1\t\\N\t0\n").await.unwrap();

    connection.text(&format!("RESTORE ENTITY GROUP org (1) TO POSITION {position}")).await;
    assert_eq!(connection.text("SELECT id, v FROM remark ORDER BY id").await, "1 0\n2 0\n3 7");
    assert_eq!(connection.text("SELECT id FROM task ORDER BY id").await, "1\n2");
    check_groups(&mut connection).await;
}

#[tokio::test]
async fn a_move_is_logged_in_both_tenants_and_can_be_reverted() {
    let mut connection = two_tenants().await;
    let position = connection.text("SELECT henge.position('org', 1)").await;
    connection.text("UPDATE project SET org = 2 WHERE id = 1").await;
    let changes = |org| {
        format!(
            "SELECT table_name, operation, key FROM henge.log('org', {org}) \
             WHERE position = henge.position('org', {org}) AND table_name <> 'remark' ORDER BY 1"
        )
    };
    let deleted = "project DELETE {\"id\": 1}\ntask DELETE {\"id\": 1}";
    assert_eq!(connection.text(&changes(1)).await, deleted);
    assert_eq!(connection.text(&changes(2)).await, deleted.replace("DELETE", "INSERT"));

    // A restore never takes rows out of another tenant.
    assert_eq!(connection.code(&format!("RESTORE ENTITY GROUP org (1) TO POSITION {position}")).await, "23505");

    let last = "SELECT transaction_id FROM henge.log('org', 2) ORDER BY position DESC LIMIT 1";
    let transaction = connection.text(last).await;
    connection.text(&format!("REVERT TRANSACTION {transaction}")).await;
    assert_eq!(connection.text("SELECT org FROM project WHERE id = 1").await, "1");
    assert_eq!(connection.text("SELECT id FROM remark WHERE task = 1 ORDER BY id").await, "1\n2");
    assert_eq!(connection.text("SELECT count(new) - count(old) FROM henge.log('org', 1)").await, "6");
}
