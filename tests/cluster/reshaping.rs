//! Replica groups and nodes that come and go under load.

use crate::harness::workload::Workload;
use crate::harness::{Cluster, Node, eventually, free_port, henge};
use serde_json::{Value, json};

/// Set `HENGE_RESHAPE_ROWS` for a larger run.
fn load_items(node: &Node) -> String {
    let rows: u32 = std::env::var("HENGE_RESHAPE_ROWS").map_or(2000, |rows| rows.parse().unwrap());
    node.sql(&format!(
        "CREATE TABLE owner (id int PRIMARY KEY); INSERT INTO owner SELECT generate_series(0, {})",
        rows / 10
    ));
    node.sql("CREATE TABLE item (owner int REFERENCES owner, number int, body text, PRIMARY KEY (owner, number))");
    for first in (0..rows).step_by(50_000) {
        let last = rows.min(first + 50_000) - 1;
        node.sql(&format!(
            "INSERT INTO item SELECT n / 10, n % 10, md5(n::text) FROM generate_series({first}, {last}) AS n"
        ));
    }
    let sums = checksum(node);
    assert!(sums.starts_with(&format!("{rows},")), "{sums}");
    sums
}

fn checksum(node: &Node) -> String {
    node.sql("SELECT count(*), sum((owner * 10::bigint + number + 1) * (ascii(body) * 128 + ascii(right(body, 1)))) FROM item")
}

fn config(cluster: &Cluster, arguments: &[&str]) -> Value {
    cluster.admin(&[&["config", "--json"], arguments].concat()).ok().parse().unwrap()
}

fn shards_by_group(config: &Value) -> [usize; 3] {
    [1, 2, 3].map(|gid| config["shards"].as_array().unwrap().iter().filter(|owner| **owner == gid).count())
}

#[test]
fn a_cluster_grows_to_three_groups_and_shrinks_to_one_under_load() {
    let mut cluster = Cluster::start(3);
    let expected = load_items(&cluster.nodes[0]);
    let first = config(&cluster, &[]);
    assert_eq!((&first["num"], &first["system_shard"], shards_by_group(&first)), (&json!(1), &json!(1), [12, 0, 0]));
    assert!(cluster.nodes[0].metric("henge_shard_bytes") > 2000 * 32, "sizes must count rows that are not yet flushed");
    let joining = [cluster.add_nodes(3), cluster.add_nodes(1)];
    let workload = Workload::start_at(&cluster, 0..3);

    for (gid, nodes, first_node, balance) in [("2", &joining[0], 3, [6, 6, 0]), ("3", &joining[1], 6, [4, 4, 4])] {
        cluster.admin(&["join", gid, nodes, "--wait"]).ok();
        assert_eq!(shards_by_group(&config(&cluster, &[])), balance);
        let reduced = || cluster.nodes[..3].iter().map(|node| node.metric("henge_rows_pushed_down_total")).sum::<u64>();
        let before = reduced();
        assert_eq!(checksum(&cluster.nodes[first_node]), expected);
        assert!(reduced() > before, "group 1 sent its rows, and not their sum");
        workload.wait_for_progress();
    }
    cluster.admin(&["move", "0", "3", "--wait"]).ok();
    assert_eq!(config(&cluster, &[])["shards"][0], 3);
    cluster.admin(&["leave", "1", "--wait"]).ok();
    cluster.admin(&["leave", "3", "--wait"]).ok();

    // The clients are still at the nodes of group 1, which now forward everything.
    workload.wait_for_progress();
    assert_eq!(workload.finish().check().errors, []);
    for node in [0, 1, 2, 6] {
        cluster.nodes[node].kill();
    }
    assert_eq!(checksum(&cluster.nodes[3]), expected);
    assert_eq!(shards_by_group(&config(&cluster, &[])), [0, 12, 0]);
    assert_eq!(config(&cluster, &["1"]), first);
    cluster.admin(&["verify"]).ok();

    cluster.nodes[4].sql("UPDATE item SET body = 'changed' WHERE owner = 7 AND number = 7");
    assert_ne!(checksum(&cluster.nodes[5]), expected, "the checksum notices nothing");
}

#[test]
fn impossible_requests_are_refused_with_the_reason() {
    let (cluster, other) = (Cluster::start(1), Cluster::start(1));
    cluster.admin(&["leave", "1"]).fails_in_one_line(&["last"]);
    cluster.admin(&["leave", "9"]).fails_in_one_line(&["no replica group 9"]);
    cluster.admin(&["move", "12", "1"]).fails_in_one_line(&["shard 12"]);
    cluster.admin(&["config", "5"]).fails_in_one_line(&["configuration 5"]);
    let nowhere = format!("127.0.0.1:{}", free_port());
    cluster.admin(&["join", "2", &nowhere]).fails_in_one_line(&[&nowhere]);
    cluster.admin(&["join", "2", &other.peer_addresses([0])]).fails_in_one_line(&["cluster"]);
    assert_eq!(config(&cluster, &[])["num"], 1);
}

#[test]
fn a_node_that_lost_its_disk_is_replaced_at_its_own_address() {
    let mut cluster = Cluster::start(3);
    let expected = load_items(&cluster.nodes[0]);
    let workload = Workload::start_at(&cluster, 0..2);
    cluster.nodes[2].kill();
    std::fs::remove_dir_all(&cluster.nodes[2].data).unwrap();
    cluster.nodes[2].restart();
    cluster.nodes[2].try_sql("SELECT 1").fails_with(&["not part of a cluster"]);
    cluster.admin(&["verify"]).fails_with(&["problems found"]);

    let address = cluster.peer_addresses([2]);
    cluster.admin(&["replace", "1", &address, &address, "--wait"]).ok();
    cluster.wait_until_ready(0..3);
    cluster.admin(&["verify"]).ok();
    cluster.nodes[0].kill();
    workload.wait_for_progress();
    workload.finish().check();
    assert_eq!(checksum(&cluster.nodes[2]), expected);
}

#[test]
fn one_node_becomes_three_and_then_another_one() {
    let mut cluster = Cluster::start(1);
    let expected = load_items(&cluster.nodes[0]);
    let added = cluster.add_nodes(2);
    cluster.admin(&["add", "1", &added, "--wait"]).ok();
    cluster.admin(&["remove", "1", &cluster.peer_addresses([0])]).fails_in_one_line(&["from 1 to 0", "--force"]);
    assert_eq!(config(&cluster, &[])["num"], 2);
    cluster.admin(&["remove", "1", &cluster.peer_addresses(0..2), "--force", "--wait"]).ok();
    cluster.nodes[..2].iter_mut().for_each(Node::kill);
    assert_eq!(checksum(&cluster.nodes[2]), expected);
    cluster.nodes[2].sql("DELETE FROM item WHERE owner = 1");
}

#[test]
fn a_replacement_that_makes_one_site_vital_must_be_forced() {
    let cluster = Cluster::unformed_at(&["east", "west", "north", "east", "south"], &[]);
    henge(&["init", "--nodes", &cluster.peer_addresses(0..3)]).ok();
    let [north, east, south] = [2, 3, 4].map(|node| cluster.peer_addresses([node]));
    cluster.admin(&["replace", "1", &north, &east]).fails_in_one_line(&["loss of site east", "--force"]);
    cluster.admin(&["replace", "1", &north, &south, "--wait"]).ok();
    cluster.admin(&["replace", "1", &south, &east, "--force", "--wait"]).ok();
}

#[test]
fn two_full_sites_and_a_witness_survive_the_loss_of_any_one() {
    let mut cluster = Cluster::unformed(3, &[]);
    henge(&[
        "init",
        "--nodes",
        &cluster.peer_addresses(0..3),
        "--witness",
        &cluster.peer_addresses([2]),
        "--shards",
        "4",
    ])
    .ok();
    assert_eq!(cluster.nodes[0].sql("SELECT kind FROM henge.nodes ORDER BY node_id"), "full\nfull\nwitness");
    let workload = Workload::start_at(&cluster, 0..2);
    for node in 0..3 {
        cluster.nodes[node].kill();
        workload.wait_for_progress();
        cluster.nodes[node].restart();
        cluster.wait_until_ready(0..2);
    }
    workload.finish().check();
    cluster.admin(&["verify"]).ok();
}

#[test]
fn a_read_only_replica_serves_snapshots_and_has_no_vote() {
    let mut cluster = Cluster::start(1);
    cluster.nodes[0].sql("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)");
    let added = cluster.add_nodes(1);
    cluster.admin(&["add", "1", "--read-only", &added, "--wait"]).ok();
    let count = |cluster: &Cluster| {
        cluster.nodes[1].try_sql("SET henge.read_mode = snapshot; SELECT count(*) FROM note").stdout
    };
    eventually("it has the row", || count(&cluster) == "count\n1\n");

    cluster.isolate(1);
    cluster.nodes[0].sql("INSERT INTO note VALUES (2)");
    assert_eq!(count(&cluster), "count\n1\n");
    cluster.heal();
    eventually("it has caught up", || count(&cluster) == "count\n2\n");
}
