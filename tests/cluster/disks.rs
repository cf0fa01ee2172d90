//! Disks that fill up, and data directories that are damaged or lost.

use crate::harness::{Cluster, Node, command, eventually, henge};
use crate::postgres::{connect, try_rows};
use rustix::process::Resource;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

const NOTES: &str = "CREATE TABLE note (id int PRIMARY KEY, body text)";

/// No file of the node's can grow past half a mebibyte.
fn fill_disk(node: &Node) {
    node.limit(Resource::Fsize, 512 << 10);
}

/// Nodes inherit this. A write past their limit then fails, as on a full disk, and does not kill them.
pub fn ignore_the_file_size_signal() {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Writes notes numbered from 1 until one is refused, and returns how many were acknowledged.
async fn write_notes(node: &Node, count_max: usize) -> usize {
    let client = connect(node).await;
    for id in 1..=count_max {
        if try_rows(&client, &format!("INSERT INTO note VALUES ({id}, repeat('x', 5000))")).await.is_err() {
            return id - 1;
        }
    }
    count_max
}

fn count_notes(node: &Node, through: usize) -> usize {
    node.sql(&format!("SELECT count(*) FROM note WHERE id <= {through} AND length(body) = 5000")).parse().unwrap()
}

fn assert_stops_saying(node: &mut Node, reason: &str) {
    eventually("the node stops", || node.exit_status().is_some());
    assert_eq!(node.exit_status().unwrap().code(), Some(1));
    assert!(node.log().lines().last().unwrap().contains(reason));
}

#[tokio::test]
async fn a_full_disk_stops_its_node_and_loses_nothing_that_was_acknowledged() {
    ignore_the_file_size_signal();
    let mut cluster = Cluster::start(1);
    let node = &mut cluster.nodes[0];
    node.sql(NOTES);
    fill_disk(node);
    let acknowledged = write_notes(node, 200).await;
    assert!((1..105).contains(&acknowledged), "{acknowledged} notes cannot have fitted");
    assert_stops_saying(node, "the disk failed");
    // A start that finds no room must not tell the operator to throw the directory away.
    let mut cramped = std::process::Command::new("sh");
    cramped.args(["-c", r#"ulimit -f 0; exec "$0" "$@""#, env!("CARGO_BIN_EXE_henge")]).args(&node.arguments);
    let complaint = String::from_utf8(cramped.output().unwrap().stderr).unwrap();
    assert!(complaint.contains("the disk failed") && !complaint.contains("damaged"), "{complaint}");
    node.restart();
    assert_eq!(count_notes(node, acknowledged), acknowledged);
    node.sql("DELETE FROM note");
}

#[tokio::test]
async fn the_majority_goes_on_past_a_full_disk_whose_node_catches_up_once_there_is_room() {
    ignore_the_file_size_signal();
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    fill_disk(&cluster.nodes[2]);
    assert_eq!(write_notes(&cluster.nodes[0], 150).await, 150);
    assert_stops_saying(&mut cluster.nodes[2], "the disk failed");
    cluster.nodes[2].restart();
    cluster.wait_until_ready(0..3);
    assert_eq!(count_notes(&cluster.nodes[2], 150), 150);
    cluster.admin(&["verify"]).ok();
}

fn write_ahead_log(node: &Node) -> PathBuf {
    let files = fs::read_dir(node.data.join("redo")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension() == Some("log".as_ref())).max().unwrap()
}

/// Only the first two nodes hold the notes. If the second voted without them, it and the third would be a majority.
#[tokio::test]
async fn a_damaged_or_wiped_node_makes_no_majority_with_one_that_lags_and_is_rebuilt() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    cluster.nodes[2].kill();
    assert_eq!(write_notes(&cluster.nodes[0], 40).await, 40);
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.nodes[2].restart();

    let (log, data) = (write_ahead_log(&cluster.nodes[1]), cluster.nodes[1].data.clone());
    let intact = fs::read(&log).unwrap();
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    fs::write(&log, flipped).unwrap();
    for _ in 0..2 {
        let start = Vec::from_iter(cluster.nodes[1].arguments.iter().map(String::as_str));
        henge(&start).fails_in_one_line(&["is damaged", "henge admin replace"]);
    }
    fs::remove_dir_all(data).unwrap();
    cluster.nodes[1].restart();
    cluster.nodes[2].try_sql("SELECT count(*) FROM note").fails_with(&["57P03", "majority"]);

    cluster.nodes[0].restart();
    cluster.wait_until_ready([0, 2]);
    let address = cluster.peer_addresses([1]);
    cluster.admin(&["replace", "1", &address, &address, "--wait"]).ok();
    cluster.nodes[0].kill();
    cluster.wait_until_ready([1, 2]);
    assert_eq!(count_notes(&cluster.nodes[1], 40), 40);
}

#[tokio::test]
async fn a_node_that_is_killed_again_and_again_while_it_recovers_loses_nothing() {
    let mut cluster = Cluster::start(1);
    let node = &mut cluster.nodes[0];
    node.sql(NOTES);
    assert_eq!(write_notes(node, 500).await, 500);
    node.kill();
    for lifetime_ms in (0..150).step_by(6) {
        let mut process = command(&node.arguments).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(lifetime_ms));
        process.kill().unwrap();
        assert_eq!(process.wait().unwrap().code(), None, "the node gave up by itself");
    }
    node.restart();
    assert_eq!(count_notes(node, 500), 500);
}
