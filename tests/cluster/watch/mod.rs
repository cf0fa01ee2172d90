//! The change feed.

mod schema;
mod types;

use crate::harness::workload::Workload;
use crate::harness::{Background, Cluster, command};
use henge::client::proto::WatchRequest;
use henge::client::proto::query_client::QueryClient;
use henge::client::proto::watch_event::Kind;
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn watch(cluster: &Cluster, arguments: &[&str]) -> Background {
    watch_at(&cluster.addresses().join(","), arguments)
}

fn watch_at(hosts: &str, arguments: &[&str]) -> Background {
    let mut feed = Background::start(command(&["watch", "--host", hosts]).args(arguments));
    feed.wait_for("resolved");
    feed
}

fn changes(feed: &Background) -> Vec<Value> {
    let events: Vec<Value> = feed.output().lines().map(|line| line.parse().unwrap()).collect();
    let mut resolved = "";
    for event in &events {
        resolved = event["resolved"].as_str().unwrap_or(resolved);
        assert!(event["committed_at"].as_str().is_none_or(|time| time > resolved), "{event} came after {resolved}");
    }
    events.iter().filter(|event| event["resolved"].is_null()).cloned().collect()
}

fn row_changes(feed: &Background) -> Vec<Value> {
    changes(feed).into_iter().filter(|event| event["table_change"].is_null()).collect()
}

/// Each change must start from the row that the one before it left.
fn replay(changes: &[Value]) -> Result<BTreeMap<(String, i64), Value>, String> {
    let mut rows = BTreeMap::new();
    for change in changes {
        let key = (change["table"].as_str().unwrap().to_owned(), change["key"]["id"].as_i64().unwrap());
        if rows.insert(key, change["new"].clone()).unwrap_or_default() != change["old"] {
            return Err(format!("a gap or a repeat at {change}"));
        }
    }
    Ok(rows)
}

#[test]
fn replaying_a_feed_through_kills_and_moves_rebuilds_the_tables() {
    let mut cluster = Cluster::start(3);
    let mut feed = watch(&cluster, &[]);
    let workload = Workload::start(&cluster);
    workload.wait_for_progress();
    cluster.nodes[0].kill();
    workload.wait_for_progress();
    cluster.nodes[0].restart();
    let second = cluster.add_nodes(1);
    cluster.admin(&["join", "2", &second, "--wait"]).ok();
    cluster.nodes[1].kill();
    workload.wait_for_progress();
    workload.finish().check();
    cluster.nodes[2].sql("INSERT INTO counter VALUES (99, 424242)");
    feed.wait_for("424242");

    let mut changes = row_changes(&feed);
    let rows = replay(&changes).unwrap();
    for table in ["account", "counter"] {
        let query = format!("SELECT * FROM {table} ORDER BY id");
        let stored: Value = cluster.nodes[2].henge(&["sql", "--json", "-c", &query]).ok().parse().unwrap();
        assert_eq!(
            Value::from_iter(rows.iter().filter(|((name, _), _)| name.ends_with(table)).map(|(_, row)| row.clone())),
            stored
        );
    }
    changes.insert(0, changes[0].clone());
    assert!(replay(&changes).is_err());
}

#[test]
fn a_feed_and_a_backup_go_on_from_before_the_first_group_was_replaced() {
    let mut cluster = Cluster::start(1);
    let (second, directory) = (cluster.add_nodes(1), cluster.path("backup").display().to_string());
    let mut feed = watch_at(&cluster.nodes[0].address, &[]);
    cluster.nodes[0].sql("CREATE TABLE note (id int PRIMARY KEY, body text); INSERT INTO note VALUES (1, 'first')");
    feed.wait_for("first");
    let cursor = row_changes(&feed)[0]["cursor"].as_str().unwrap().to_owned();
    cluster.nodes[0].henge(&["backup", &directory]).ok();
    cluster.nodes[0].sql("INSERT INTO note VALUES (2, 'second')");
    cluster.nodes[0].sql("ALTER TABLE note RENAME body TO text");
    cluster.admin(&["join", "2", &second, "--wait"]).ok();
    cluster.admin(&["leave", "1", "--wait"]).ok();
    cluster.nodes[0].kill();

    let node = &cluster.nodes[1];
    node.sql("INSERT INTO note VALUES (3, 'third')");
    let mut resumed = watch_at(&node.address, &["--cursor", &cursor]);
    resumed.wait_for("third");
    let rows = Value::from_iter(row_changes(&resumed).iter().map(|change| change["new"].clone()));
    assert_eq!(rows, json!([{"id": 2, "body": "second"}, {"id": 3, "text": "third"}]));
    assert!(node.henge(&["backup", &directory]).ok().contains("an incremental backup"));
}

#[test]
fn a_feed_follows_one_table_or_group_and_resumes_inside_a_transaction() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql("CREATE TABLE team (id int PRIMARY KEY); CREATE TABLE task (id int REFERENCES team, n int, PRIMARY KEY (id, n))");
    let (mut tasks, mut second_team) = (watch(&cluster, &["task"]), watch(&cluster, &["team", "2"]));
    node.sql("BEGIN; INSERT INTO team VALUES (1), (2); INSERT INTO task VALUES (1, 1), (2, 1), (2, 2); COMMIT");
    node.sql("ALTER TABLE task ADD note text; UPDATE task SET note = 'last' WHERE id = 2 AND n = 2");
    tasks.wait_for("last");
    second_team.wait_for("last");
    let keys = |changes: &[Value]| Value::from_iter(changes.iter().map(|change| change["key"].clone()));
    assert_eq!(
        keys(&row_changes(&second_team)),
        json!([{"id": 2}, {"id": 2, "n": 1}, {"id": 2, "n": 2}, {"id": 2, "n": 2}])
    );

    let all = row_changes(&tasks);
    assert_eq!(all.len(), 4);
    let mut resumed = watch(&cluster, &["task", "--cursor", all[0]["cursor"].as_str().unwrap()]);
    resumed.wait_for("last");
    assert_eq!(keys(&row_changes(&resumed)), keys(&all[1..]));
    node.henge(&["watch", "--cursor", "yesterday"]).fails_in_one_line(&["not a cursor"]);
    node.henge(&["watch", "task", "2"]).fails_in_one_line(&["not the root"]);
}

/// The changes are more than the sockets and queues between the node and the consumer can hold.
#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_stops_reading_holds_up_no_writer_and_misses_nothing() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql("CREATE TABLE note (id int PRIMARY KEY, body text); INSERT INTO note VALUES (1, repeat('x', 100000))");
    let channel = tonic::transport::Endpoint::from_shared(format!("http://{}", node.address)).unwrap();
    let request = WatchRequest { database: "henge".into(), ..WatchRequest::default() };
    let mut events = QueryClient::new(channel.connect().await.unwrap()).watch(request).await.unwrap().into_inner();
    events.message().await.unwrap();
    node.sql(&"UPDATE note SET body = body || 'x' WHERE id = 1;".repeat(100));
    let mut lengths = Vec::new();
    while lengths.len() < 100 {
        if let Some(Kind::Change(change)) = events.message().await.unwrap().unwrap().kind {
            lengths.push(change.new.unwrap().len());
        }
    }
    assert!(lengths.is_sorted_by(|earlier, later| earlier + 1 == *later), "{lengths:?}");
}
