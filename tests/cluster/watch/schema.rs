//! The feed across schema changes.

use super::{changes, watch, watch_at};
use crate::harness::{Cluster, Node};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A consumer's copy of the database: each table's definition and rows, by its id.
#[derive(Default)]
struct Mirror(BTreeMap<i64, (Value, Vec<Value>)>);

impl Mirror {
    fn apply(&mut self, event: &Value) {
        let (old, new) = (&event["old_definition"], &event["new_definition"]);
        let id = |definition: &Value| definition["id"].as_i64().unwrap();
        match event["table_change"].as_str() {
            Some("CREATE" | "TRUNCATE") => drop(self.0.insert(id(new), (new.clone(), Vec::new()))),
            Some("DROP") => drop(self.0.remove(&id(old))),
            Some(_) => {
                let (definition, rows) = self.0.get_mut(&id(old)).unwrap();
                assert_eq!(std::mem::replace(definition, new.clone()), *old);
                rows.iter_mut().for_each(|row| *row = reshaped(row, old, new));
            }
            None => {
                let (_, rows) = self.0.values_mut().find(|(table, _)| table["name"] == event["table"]).unwrap();
                if !event["old"].is_null() {
                    rows.remove(rows.iter().position(|row| *row == event["old"]).expect("the old row is there"));
                }
                rows.extend(Some(event["new"].clone()).filter(|row| !row.is_null()));
            }
        }
    }

    fn of(events: &[Value]) -> BTreeMap<String, Value> {
        let mut mirror = Self::default();
        events.iter().for_each(|event| mirror.apply(event));
        let tables = mirror.0.into_values().map(|(definition, mut rows)| {
            rows.sort_by_key(|row| row["id"].as_i64());
            (definition["name"].as_str().unwrap().to_owned(), rows.into())
        });
        tables.collect()
    }
}

fn reshaped(row: &Value, old: &Value, new: &Value) -> Value {
    let columns = |definition: &Value| definition["columns"].as_array().unwrap().clone();
    let name = |column: &Value| column["name"].as_str().unwrap().to_owned();
    let cells = columns(new).into_iter().map(|column| {
        let earlier = columns(old).into_iter().find(|earlier| earlier["id"] == column["id"]);
        (name(&column), earlier.map_or(column["initial"].clone(), |earlier| row[name(&earlier)].clone()))
    });
    cells.collect()
}

fn stored_tables(node: &Node) -> BTreeMap<String, Value> {
    let names =
        node.sql("SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname IN ('public', 'attic')");
    let rows = |name| node.henge(&["sql", "--json", "-c", &format!("SELECT * FROM {name} ORDER BY id")]).ok();
    names.lines().map(|name| (name.to_owned(), rows(name).parse().unwrap())).collect()
}

const MIGRATIONS: &str = "
    CREATE TABLE team (id int PRIMARY KEY, name text, motto text);
    CREATE TABLE task (team int REFERENCES team, id int, PRIMARY KEY (team, id));
    CREATE TABLE scrap (id int);
    INSERT INTO team VALUES (1, 'red', 'go'), (2, 'blue', 'stop');
    INSERT INTO task VALUES (1, 1), (2, 2);
    INSERT INTO scrap VALUES (1), (2);
    ALTER TABLE team ADD size int DEFAULT 3;
    ALTER TABLE team DROP motto;
    UPDATE team SET size = 4 WHERE id = 1;
    BEGIN; ALTER TABLE team RENAME name TO x; ALTER TABLE team RENAME size TO name; ALTER TABLE team RENAME x TO size; COMMIT;
    BEGIN; INSERT INTO task VALUES (1, 3); TRUNCATE task; INSERT INTO task VALUES (1, 4); COMMIT;
    ALTER TABLE team ALTER name TYPE text USING name || ' people';
    CREATE INDEX ON team (name);
    ALTER TABLE scrap ADD PRIMARY KEY (id);
    BEGIN; ALTER TABLE scrap RENAME TO x; ALTER TABLE task RENAME TO scrap; ALTER TABLE x RENAME TO task; COMMIT;
    DELETE FROM task WHERE id = 1;
    CREATE SCHEMA attic;
    ALTER TABLE task SET SCHEMA attic;
    CREATE TABLE brief AS SELECT id FROM team;
    BEGIN; DROP TABLE brief; CREATE TABLE brief (id int, last text); INSERT INTO brief VALUES (9, 'the end'); COMMIT";

#[test]
fn replaying_a_feed_through_schema_changes_rebuilds_the_tables_from_any_cursor() {
    let mut cluster = Cluster::start(1);
    let mut live = watch(&cluster, &[]);
    cluster.nodes[0].sql(MIGRATIONS);
    live.wait_for("the end");
    let events = changes(&live);
    assert_eq!(Mirror::of(&events), stored_tables(&cluster.nodes[0]));

    // The same history, from a replica group that had no part in it.
    let second = cluster.add_nodes(1);
    cluster.admin(&["join", "2", &second, "--wait"]).ok();
    cluster.admin(&["leave", "1", "--wait"]).ok();
    for (seen, event) in events.iter().enumerate().rev().skip(1).step_by(3) {
        let cursor = event["cursor"].as_str().unwrap();
        let mut resumed = watch_at(&cluster.nodes[1].address, &["--cursor", cursor]);
        resumed.wait_for("the end");
        assert_eq!(changes(&resumed), events[seen + 1..]);
    }
}

#[test]
fn a_feed_tells_only_of_its_own_tables_and_ends_with_the_drop_of_its_subject() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(
        "CREATE TABLE open (id int PRIMARY KEY); CREATE TABLE secret (id int PRIMARY KEY);
         CREATE ROLE guest LOGIN; GRANT SELECT ON open TO guest",
    );
    let mut guest = watch(&cluster, &["--user", "guest"]);
    node.sql("ALTER TABLE secret ADD pin int; TRUNCATE secret, open; DROP TABLE secret; DROP TABLE open");
    guest.wait_for("DROP");
    let told = changes(&guest).into_iter().map(|event| json!([event["table"], event["table_change"]]));
    assert_eq!(Value::from_iter(told), json!([["public.open", "TRUNCATE"], ["public.open", "DROP"]]));

    node.sql("CREATE TABLE brief (id int PRIMARY KEY)");
    let mut following = watch(&cluster, &["brief"]);
    node.sql("INSERT INTO brief VALUES (1); DROP TABLE brief");
    assert_eq!(following.wait_for_end().code(), Some(1));
    let told = changes(&following).into_iter().map(|event| json!([event["operation"], event["table_change"]]));
    assert_eq!(Value::from_iter(told), json!([["INSERT", null], [null, "DROP"]]));
}
