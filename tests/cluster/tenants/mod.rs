//! A tenant's whole life on real nodes: its feed, backups, export and erasure, and the page that shows it.

mod erasure;
mod export;
mod page;

use crate::harness::{Background, Cluster, Node, command, run};
use serde_json::Value;
use std::process::Command;

/// The long runs of letters survive compression, so a search of a node's files would find them.
const TRACKER: &str = "
    CREATE TABLE org (id serial PRIMARY KEY, name text UNIQUE);
    CREATE TABLE project (id serial PRIMARY KEY, org int NOT NULL REFERENCES org, name text UNIQUE);
    CREATE TABLE task (id serial PRIMARY KEY, project int NOT NULL REFERENCES project, title text);
    CREATE TABLE favourite (id int PRIMARY KEY, task int REFERENCES task ON DELETE SET NULL);
    CREATE INDEX ON task (project);
    ALTER TABLE org SET (entity_group_adopt = true);
    INSERT INTO org VALUES (1, 'QZJXKVWB'), (2, 'HMPYGFDC');
    INSERT INTO project VALUES (1, 1, 'WKQJZXUV'), (2, 2, 'second');
    INSERT INTO task VALUES (1, 1, 'JVXQWZKY'), (2, 2, 'other');
    INSERT INTO favourite VALUES (1, 1), (2, 2)";

fn events(feed: &Background) -> Vec<Value> {
    let all = feed.output().lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    all.into_iter().filter(|event| event["resolved"].is_null()).collect()
}

fn watch(node: &Node, arguments: &[&str]) -> Background {
    let mut feed = Background::start(command(&["watch", "--host", &node.address]).args(arguments));
    feed.wait_for("resolved");
    feed
}

#[test]
fn a_move_is_fed_in_order_and_a_tenant_comes_back_from_a_backup() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    node.sql(TRACKER);
    node.henge(&["backup", &directory]).ok();
    let mut feed = watch(node, &["task"]);
    node.sql("UPDATE project SET org = 2 WHERE id = 1");
    node.sql("UPDATE project SET org = 1 WHERE id = 1");
    node.sql("DELETE FROM task WHERE id = 1; UPDATE task SET title = 'last'");
    feed.wait_for("last");
    let of_task = events(&feed).into_iter().filter(|event| event["key"]["id"] == 1);
    let operations = Vec::from_iter(of_task.map(|event| event["operation"].as_str().unwrap().to_owned()));
    assert_eq!(operations, ["DELETE", "INSERT", "DELETE", "INSERT", "DELETE"]);

    node.henge(&["restore", &directory, "--table", "org", "--key", "1"]).ok();
    assert_eq!(node.sql("SELECT title FROM task WHERE project IN (1, 2) ORDER BY id"), "JVXQWZKY\nlast");
    cluster.admin(&["verify"]).ok();
}

#[tokio::test]
async fn the_rust_client_confines_each_request() {
    let cluster = Cluster::start(1);
    cluster.nodes[0].sql(TRACKER);
    let (client, titles) = (cluster.client().await, "SELECT string_agg(title, ' ' ORDER BY id) FROM task");
    let second = client.with_entity_group("org", [2]);
    assert_eq!(second.query(titles, &[]).await.unwrap().scalar::<String>().unwrap(), "other");
    let updated = second.transaction(async |txn| txn.execute("UPDATE task SET title = 'mine'", &[]).await).await;
    assert_eq!(updated.unwrap(), 1);
    assert_eq!(client.query(titles, &[]).await.unwrap().scalar::<String>().unwrap(), "JVXQWZKY mine");
    let reset = format!("RESET ALL; RESET henge.entity_group; {titles}");
    assert_eq!(second.query(&reset, &[]).await.unwrap().scalar::<String>().unwrap(), "mine");
    assert!(second.execute("SET henge.entity_group = 'org (1)'", &[]).await.is_err());
    assert!(client.with_entity_group("org", ["2'), (1"]).query(titles, &[]).await.is_err());
}

#[test]
fn the_feed_of_a_bound_role_has_its_tenant_alone() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(TRACKER);
    node.sql("CREATE ROLE clerk LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO clerk");
    let mut feeds = [watch(node, &[]), watch(node, &["--user", "clerk"])];
    node.sql("ALTER ROLE clerk SET henge.entity_group = 'org (2)'");
    node.henge(&["watch", "org", "1", "--user", "clerk"]).fails_with(&["another entity group"]);

    node.sql("UPDATE task SET title = title || '!'; UPDATE org SET name = name || '!'");
    node.sql("ERASE ENTITY GROUP org (2)");
    node.sql("INSERT INTO org VALUES (3, 'third'); DELETE FROM org WHERE id = 3");
    // A timestamp or a cursor could hold a shorter number by chance.
    node.sql("INSERT INTO favourite VALUES (987654321, NULL)");
    feeds.iter_mut().for_each(|feed| feed.wait_for("987654321"));
    let has = |word| feeds.each_ref().map(|feed| feed.output().contains(word));
    assert_eq!(["JVXQWZKY!", "QZJXKVWB!", "third"].map(has), [[true, false]; 3]);
    assert_eq!(has("ERASE"), [true, true]);
}

#[test]
fn a_django_application_is_adopted_while_it_runs() {
    let (cluster, root) = (Cluster::start(3), env!("CARGO_MANIFEST_DIR"));
    let mut python = Command::new(format!("{root}/target/clients/bin/python"));
    python.args(["-B", &format!("{root}/tests/clients/helpdesk/story.py")]);
    python.env("HENGE", env!("CARGO_BIN_EXE_henge")).env("HENGE_HOST", &cluster.nodes[0].address);
    run(python.env("DATABASE_URL", cluster.nodes[0].postgres_url())).ok();
    cluster.admin(&["verify"]).ok();
}

#[test]
fn a_bound_role_uses_no_table_of_another_database() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let run = |user, database, sql| node.henge(&["sql", "--user", user, "--database", database, "--csv", "-c", sql]);
    node.sql("CREATE DATABASE copy");
    node.sql("CREATE ROLE acme LOGIN");
    let schema = "CREATE TABLE org (id int PRIMARY KEY) ENTITY GROUP ROOT; INSERT INTO org VALUES (1), (2);
        GRANT ALL ON org TO acme";
    run("henge", "henge", schema).ok();
    run("henge", "copy", schema).ok();
    node.sql("ALTER ROLE acme SET henge.entity_group = 'org (1)'");

    assert_eq!(run("acme", "henge", "TABLE org").ok(), "id\n1\n");
    for sql in [
        "TABLE org",
        "INSERT INTO org VALUES (3)",
        "TRUNCATE org",
        "SELECT * FROM henge.entity_groups('org')",
        "SELECT * FROM henge.log('org', 2)",
    ] {
        run("acme", "copy", sql).fails_with(&["42501"]);
    }
}
