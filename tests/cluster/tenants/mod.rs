//! An adopted tenant on real nodes: its feed, backups and export.

mod export;

use crate::harness::{Background, Cluster, Node, command, run};
use serde_json::Value;
use std::process::Command;

const TRACKER: &str = "
    CREATE TABLE org (id serial PRIMARY KEY, name text UNIQUE);
    CREATE TABLE project (id serial PRIMARY KEY, org int NOT NULL REFERENCES org, name text UNIQUE);
    CREATE TABLE task (id serial PRIMARY KEY, project int NOT NULL REFERENCES project, title text);
    CREATE TABLE favourite (id int PRIMARY KEY, task int REFERENCES task ON DELETE SET NULL);
    CREATE INDEX ON task (project);
    ALTER TABLE org SET (entity_group_adopt = true);
    INSERT INTO org VALUES (1, 'Acme'), (2, 'Bolt');
    INSERT INTO project VALUES (1, 1, 'first'), (2, 2, 'second');
    INSERT INTO task VALUES (1, 1, 'paint'), (2, 2, 'other');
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
    assert_eq!(node.sql("SELECT title FROM task WHERE project IN (1, 2) ORDER BY id"), "paint\nlast");
    cluster.admin(&["verify"]).ok();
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
