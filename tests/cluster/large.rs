//! Large transactions on real nodes, whose small budget makes a few thousand rows enough.

use crate::harness::{Background, Cluster, Node, command, eventually, henge};
use crate::postgres::{connect, rows, try_rows, wait_for_rows};
use futures::SinkExt;
use serde_json::Value;
use std::collections::BTreeSet;
use tokio_postgres::Client;

const ROWS: usize = 4000;
const SUMMARY: &str = "SELECT count(*), sum(price) FROM item";

fn start(nodes: usize) -> Cluster {
    let cluster = Cluster::unformed(nodes, &["--transaction-memory-mb=2"]);
    henge(&["init", "--nodes", &cluster.peer_addresses(0..nodes), "--shards", "6"]).ok();
    cluster
}

/// The rows are more than twice the transaction's budget.
async fn load(client: &Client) {
    rows(client, "CREATE TABLE item (id int PRIMARY KEY, price int, body text); CREATE INDEX ON item (price)").await;
    let text = String::from_iter((1..=ROWS).map(|id| format!("{id}\t1\t{id:>1200}\n")));
    let mut sink = std::pin::pin!(client.copy_in("COPY item FROM STDIN").await.unwrap());
    sink.send(bytes::Bytes::from(text)).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), ROWS as u64);
}

fn files_in_data_directory(node: &Node) -> BTreeSet<std::ffi::OsString> {
    std::fs::read_dir(&node.data).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_in_any_stage_leaves_all_of_a_statement_or_none() {
    let mut cluster = start(3);
    let survivor = connect(&cluster.nodes[2]).await;
    load(&survivor).await;
    let files = files_in_data_directory(&cluster.nodes[1]);

    let mut price = 1;
    for stage in ["running", "storing", "applying"] {
        let [updater, watcher] = [connect(&cluster.nodes[1]).await, connect(&cluster.nodes[1]).await];
        let update = tokio::spawn(async move { try_rows(&updater, "UPDATE item SET price = price + 1").await });
        // A stage may be over between two looks.
        let progress = format!("SELECT count(*) FROM henge.progress WHERE stage = '{stage}'");
        while rows(&watcher, &progress).await == "0" && !update.is_finished() {}
        cluster.nodes[1].kill();
        let is_committed = update.await.unwrap().is_ok() || stage == "applying";

        let (none, all) = (format!("{ROWS} {}", ROWS * price), format!("{ROWS} {}", ROWS * (price + 1)));
        let found = rows(&survivor, SUMMARY).await;
        assert!(found == all || (found == none && !is_committed), "killed while {stage}: {found}");
        price += usize::from(found == all);
        cluster.nodes[1].restart();
        cluster.wait_until_ready([1]);
    }
    assert_eq!(files_in_data_directory(&cluster.nodes[1]), files);
    cluster.admin(&["verify"]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn scratch_files_go_with_their_transaction_and_progress_is_shown_meanwhile() {
    let cluster = start(1);
    let (node, client) = (&cluster.nodes[0], connect(&cluster.nodes[0]).await);
    load(&client).await;
    rows(&client, "BEGIN; UPDATE item SET price = 2").await;
    assert!(node.scratch_files() > 0);
    let status: Value = node.http("/status.json").1.parse().unwrap();
    assert_eq!(status["largeTransactions"]["1"][0]["stage"], "running");

    rows(&client, "ROLLBACK").await;
    eventually("the scratch files are closed", || node.scratch_files() == 0);
    wait_for_rows(&client, "SELECT count(*) FROM henge.progress", "0").await;
    assert_eq!(rows(&client, SUMMARY).await, format!("{ROWS} {ROWS}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn feeds_backups_and_undo_take_a_large_transaction_in_pages() {
    let cluster = start(1);
    let (node, client) = (&cluster.nodes[0], connect(&cluster.nodes[0]).await);
    let directory = cluster.path("backup").display().to_string();
    node.henge(&["backup", &directory]).ok();
    let mut feed = Background::start(&mut command(&["watch", "--host", &node.address]));
    feed.wait_for("resolved");

    load(&client).await;
    rows(&client, "INSERT INTO item VALUES (0, 0, 'the last one')").await;
    feed.wait_for("the last one");
    let events = Vec::from_iter(feed.output().lines().filter_map(|line| line.parse::<Value>().ok()));
    let mut ids = Vec::from_iter(events.iter().filter_map(|event| event["key"]["id"].as_u64()));
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..=ROWS as u64));
    drop(feed);

    assert!(node.henge(&["backup", &directory]).ok().contains("an incremental backup"));
    let restored = start(1);
    restored.nodes[0].henge(&["restore", &directory]).ok();
    assert_eq!(restored.nodes[0].sql(SUMMARY), format!("{},{ROWS}", ROWS + 1));

    let id = rows(&client, "BEGIN; DELETE FROM item; SELECT txid_current(); COMMIT").await;
    rows(&client, &format!("REVERT TRANSACTION {id}")).await;
    assert_eq!(rows(&client, SUMMARY).await, format!("{} {ROWS}", ROWS + 1));
}
