//! Lost majorities, copied directories, moved nodes, overload, and damage that only verification finds.

use crate::harness::{Cluster, Node, eventually, henge};
use futures::FutureExt;
use henge_storage::{Batch, Column, DiskEngine, DiskSizes, StorageEngine};
use rustix::process::Signal;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const NOTES: &str = "CREATE TABLE note (id serial PRIMARY KEY, body text); INSERT INTO note (body) VALUES ('first')";
const BODIES: &str = "SELECT string_agg(body, ' ' ORDER BY id) FROM note";

fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy_directory(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// Starts the node on `directory`, or on an empty one.
fn restart_on(node: &mut Node, directory: Option<&Path>) {
    node.kill();
    fs::remove_dir_all(&node.data).unwrap();
    directory.into_iter().for_each(|directory| fs::rename(directory, &node.data).unwrap());
    node.restart();
}

#[track_caller]
fn assert_refuses_saying(node: &Node, reason: &str) {
    eventually(
        &format!("/ready says {reason:?}"),
        || matches!(node.http("/ready"), (503, text) if text.contains(reason)),
    );
    eventually("the log says why", || node.log().contains(reason));
}

#[test]
fn the_survivor_of_three_is_recovered_and_the_lost_nodes_are_kept_out() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    cluster.nodes[..2].iter_mut().for_each(Node::kill);

    let survivor = &cluster.nodes[2];
    let dry_run = survivor.henge(&["admin", "recover", "1"]);
    assert!(dry_run.stdout.contains("What may be lost") && dry_run.stdout.contains(&cluster.nodes[0].peer_address));
    dry_run.fails_with(&["nothing was changed", "--accept-data-loss"]);
    assert_eq!(survivor.http("/ready").0, 503);
    survivor.henge(&["admin", "recover", "2", "--accept-data-loss"]).fails_with(&["not of replica group 2"]);
    survivor.henge(&["admin", "recover", "1", "--accept-data-loss"]).ok();
    survivor.sql("INSERT INTO note VALUES (100, 'second')");
    assert_eq!(survivor.sql("SELECT count(*) FROM henge.nodes"), "1");

    cluster.nodes.iter_mut().rev().for_each(Node::restart);
    for lost in &cluster.nodes[..2] {
        assert_refuses_saying(lost, "recovered without it");
        lost.try_sql(BODIES).fails_with(&["recovered without it"]);
    }

    cluster.nodes[..2].iter_mut().for_each(|node| restart_on(node, None));
    cluster.nodes[2].henge(&["admin", "add", "1", &cluster.peer_addresses(0..2), "--wait"]).ok();
    assert_eq!(cluster.nodes[0].sql(BODIES), "first second");
    cluster.admin(&["verify"]).ok();
}

#[test]
fn a_survivor_that_has_moved_is_not_taken_for_lost() {
    let mut cluster = Cluster::start(5);
    cluster.nodes[0].sql(NOTES);
    cluster.nodes[0].kill();
    cluster.nodes[1].sql("INSERT INTO note VALUES (100, 'second')");
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    cluster.nodes[0].restart();
    let moved = cluster.nodes[1].move_to_another_address();

    let admin = |arguments: &[&str]| cluster.nodes[0].henge(&[&["admin"], arguments].concat());
    admin(&["recover", "1", "--accept-data-loss"]).fails_with(&["node 2 is running", "readdress"]);
    admin(&["readdress", &moved]).fails_with(&["majority", "now use the new addresses"]);
    admin(&["recover", "1", "--accept-data-loss"]).ok();
    let listed = cluster.nodes[0].sql("SELECT address FROM henge.nodes ORDER BY node_id");
    assert_eq!(listed.replace('\n', ","), cluster.peer_addresses(0..2));
    assert_eq!(cluster.nodes[0].sql(BODIES), "first second");
}

#[test]
fn lost_nodes_are_kept_out_though_the_survivor_has_moved() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    cluster.nodes[..2].iter_mut().for_each(Node::kill);
    let moved = cluster.nodes[2].move_to_another_address();
    let admin = |arguments: &[&str]| cluster.nodes[2].henge(&[&["admin"], arguments].concat());
    admin(&["recover", "1", "--accept-data-loss"]).fails_with(&["cannot tell which", "readdress"]);
    admin(&["readdress", &moved]).fails_with(&["majority", "now use the new addresses"]);
    let report = admin(&["recover", "1", "--accept-data-loss"]).ok();
    assert!(report.contains(&cluster.peer_addresses([2])), "{report}");

    cluster.nodes[..3].iter_mut().rev().for_each(Node::restart);
    cluster.nodes[..2].iter().for_each(|lost| assert_refuses_saying(lost, "recovered without it"));
}

#[test]
fn a_node_that_has_moved_does_not_expel_a_working_majority() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    cluster.nodes[0].kill();
    cluster.nodes[1].sql("INSERT INTO note VALUES (100, 'second')");
    let moved = cluster.nodes[0].move_to_another_address();

    let admin = |arguments: &[&str]| cluster.nodes[0].henge(&[&["admin"], arguments].concat());
    admin(&["recover", "1", "--accept-data-loss"]).fails_with(&["cannot tell which", "readdress"]);
    admin(&["readdress", &moved]).ok();
    assert_eq!(cluster.nodes[0].sql(BODIES), "first second");
}

#[test]
fn of_two_recoveries_that_leave_each_other_out_the_later_stands() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    cluster.nodes.iter_mut().for_each(Node::kill);
    for node in &mut cluster.nodes[..2] {
        node.restart();
        node.henge(&["admin", "recover", "1", "--accept-data-loss"]).ok();
        node.kill();
    }
    cluster.nodes[..2].iter_mut().for_each(Node::restart);
    assert_refuses_saying(&cluster.nodes[0], "recovered without it");
    cluster.nodes[1].sql("INSERT INTO note VALUES (100, 'second')");
}

#[test]
fn no_command_empties_a_sound_node_or_leaves_a_group_without_a_majority() {
    let mut cluster = Cluster::start(3);
    let [first, second, third] = [0, 1, 2].map(|node| cluster.peer_addresses([node]));
    cluster.admin(&["replace", "1", &first, &first]).fails_in_one_line(&["runs on its own data"]);
    cluster.nodes[2].kill();
    let remove = |address: &str| cluster.nodes[0].henge(&["admin", "remove", "1", address, "--force", "--wait"]);
    remove(&second).fails_with(&["without a majority", &third]);
    remove(&third).ok();
}

#[test]
fn a_recovery_names_what_was_rebuilt_while_the_survivor_was_behind() {
    let mut cluster = Cluster::start(1);
    let added = cluster.add_nodes(3);
    cluster.admin(&["join", "2", &added, "--wait"]).ok();
    for table in ["retyped", "indexed", "untouched"] {
        cluster.nodes[3].sql(&format!("CREATE TABLE {table} AS SELECT generate_series(1, 100) AS n"));
    }
    let before = cluster.nodes[3].sql("SELECT clock_timestamp() FROM pg_sleep(1)");
    cluster.nodes[3].sql("SELECT pg_sleep(1)");
    cluster.nodes[3].kill();
    cluster.nodes[0].sql("ALTER TABLE retyped ALTER n TYPE text; CREATE UNIQUE INDEX late ON indexed (n)");
    cluster.nodes[1..3].iter_mut().for_each(Node::kill);
    cluster.nodes[3].restart();

    let report = cluster.nodes[3].henge(&["admin", "recover", "2", "--accept-data-loss"]).ok();
    assert!(report.contains("rewritten while this node was behind: henge.public.retyped."), "{report}");
    assert!(report.contains("built while this node was behind: henge.public.late."), "{report}");
    let node = &cluster.nodes[0];
    node.sql("REINDEX INDEX late");
    cluster.admin(&["verify"]).ok();
    let count_before = format!("SET henge.read_at = '{before}'; SELECT count(*) FROM retyped");
    assert_eq!(node.sql(&count_before), "100");
}

#[test]
fn an_old_copy_is_refused_and_nodes_that_it_led_astray_stop() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    let copy = cluster.path("copy");
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    copy_directory(&cluster.nodes[2].data, &copy);
    cluster.nodes[2].restart();
    cluster.nodes[0].sql("UPDATE note SET body = 'true'");

    // The only node that knows better is down, so the copy makes a majority with the one that lags.
    cluster.nodes[0].kill();
    restart_on(&mut cluster.nodes[2], Some(&copy));
    cluster.nodes[1].restart();
    cluster.nodes[1].sql("UPDATE note SET body = 'false'");

    cluster.nodes[0].restart();
    assert_refuses_saying(&cluster.nodes[2], "old or second copy");
    cluster.nodes[1].restart();
    for node in &cluster.nodes[..2] {
        assert_refuses_saying(node, "disagrees");
        assert_eq!(node.metric("henge_quarantined"), 1);
    }
    cluster.nodes[1].try_sql("SET henge.read_mode = snapshot; SELECT * FROM note").fails_with(&["disagrees"]);
    assert!(cluster.admin(&["status"]).ok().contains("quarantined"));

    cluster.nodes[0].henge(&["admin", "recover", "1", "--accept-data-loss"]).ok();
    assert_eq!(cluster.nodes[0].sql(BODIES), "true");
}

#[test]
fn a_second_copy_of_a_running_node_disturbs_no_one() {
    let mut cluster = Cluster::start(3);
    cluster.add_nodes(1);
    let copy = cluster.path("copy");
    cluster.nodes[2].kill();
    copy_directory(&cluster.nodes[2].data, &copy);
    cluster.nodes[2].restart();
    eventually("all are on the roster", || cluster.nodes[2].metric("henge_holds_lease") == 1);
    let view = cluster.nodes[0].metric("henge_view");

    restart_on(&mut cluster.nodes[3], Some(&copy));
    assert_refuses_saying(&cluster.nodes[3], "another copy of it");
    eventually("a peer says so", || cluster.nodes[0].log().contains("two processes claim to be node 3"));
    cluster.nodes[2].sql(NOTES);
    assert_eq!(cluster.nodes[0].metric("henge_view"), view);

    let moved = format!("{}={}", cluster.nodes[2].peer_address, cluster.nodes[3].peer_address);
    cluster.nodes[0].henge(&["admin", "readdress", &moved]).fails_with(&["two copies of node 3"]);
}

#[test]
fn nodes_move_to_other_addresses_one_alone_or_a_majority_at_once() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);

    let moved = cluster.nodes[2].move_to_another_address();
    assert_refuses_saying(&cluster.nodes[2], "henge admin readdress");
    let onto_another = format!("{}={}", cluster.nodes[0].peer_address, cluster.nodes[1].peer_address);
    cluster.admin(&["readdress", &onto_another]).fails_in_one_line(&["two nodes"]);
    cluster.admin(&["readdress", &moved, "--wait"]).ok();
    assert_eq!(cluster.nodes[2].sql(BODIES), "first");

    let moved = [0, 1].map(|node| cluster.nodes[node].move_to_another_address()).join(",");
    cluster.nodes[1].henge(&["admin", "readdress", &moved, "--wait"]).ok();
    cluster.nodes.iter_mut().for_each(Node::restart);
    let listed = cluster.nodes[0].sql("SELECT address FROM henge.nodes WHERE state <> 'down' ORDER BY node_id");
    assert_eq!(listed.replace('\n', ","), cluster.peer_addresses(0..3));
}

#[test]
fn nodes_that_have_all_moved_can_be_named_one_by_one_and_again() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    let moves = [0, 1, 2].map(|node| cluster.nodes[node].move_to_another_address());
    let readdress = |moves: &str| cluster.nodes[0].henge(&["admin", "readdress", moves]);
    readdress(&moves[0]).fails_with(&["majority"]);
    readdress(&moves[1]).ok();
    readdress(&moves.join(",")).ok();
    cluster.wait_until_ready(0..3);
    let listed = cluster.nodes[2].sql("SELECT address FROM henge.nodes ORDER BY node_id");
    assert_eq!(listed.replace('\n', ","), cluster.peer_addresses(0..3));
}

/// Each node is stopped for longer than a peer may usually be silent, again and again, out of step with the others.
#[test]
fn a_bulk_load_ends_on_nodes_that_keep_stalling() {
    let cluster = Cluster::start(3);
    cluster.nodes[0].sql(NOTES);
    let (is_loaded, deadline) = (&AtomicBool::new(false), Instant::now() + Duration::from_secs(90));
    let before = cluster.nodes[0].metric("henge_view");

    let outputs = thread::scope(|scope| {
        for (node, stall_ms) in cluster.nodes.iter().zip([800, 950, 1100]) {
            scope.spawn(move || {
                while !is_loaded.load(Relaxed) && Instant::now() < deadline {
                    node.signal(Signal::STOP);
                    thread::sleep(Duration::from_millis(stall_ms));
                    node.signal(Signal::CONT);
                    thread::sleep(Duration::from_millis(350));
                }
            });
        }
        let insert = "INSERT INTO note SELECT -id, md5(id::text) FROM generate_series";
        // A quick machine could be done within one stall, so the load goes on until the nodes have adapted.
        let (mut outputs, has_adapted) = (Vec::new(), || cluster.nodes[0].metric("henge_timeout_stretch") > 1);
        while outputs.len() < 2 || !has_adapted() && Instant::now() < deadline {
            let batch = outputs.len();
            outputs.push(cluster.nodes[batch % 2].try_sql(&format!("{insert}({batch}000, {batch}499) id")));
        }
        is_loaded.store(true, Relaxed);
        outputs
    });

    let rows = 1 + 500 * outputs.len();
    outputs.into_iter().for_each(|output| drop(output.ok()));
    assert!(cluster.nodes[0].metric("henge_timeout_stretch") > 1);
    assert_eq!(cluster.nodes[2].sql("SELECT count(*) FROM note"), rows.to_string());
    let ballots = cluster.nodes[0].metric("henge_view") - before;
    assert!(ballots <= 8, "{ballots} ballots");
}

#[test]
fn a_node_is_not_ready_while_the_system_shard_is_down() {
    let mut cluster = Cluster::start(1);
    let added = cluster.add_nodes(1);
    cluster.admin(&["join", "2", &added, "--wait"]).ok();
    cluster.nodes[1].sql(NOTES);

    cluster.nodes[0].kill();
    eventually(
        "/ready says why",
        || matches!(cluster.nodes[1].http("/ready"), (503, text) if text.contains("sequences")),
    );
    assert_eq!(cluster.nodes[1].http("/ready/local").0, 200);
    cluster.nodes[0].restart();
    cluster.wait_until_ready(0..2);
    cluster.nodes[1].sql("INSERT INTO note (body) VALUES ('second')");
}

#[test]
fn scheduled_verification_finds_a_row_that_one_replica_has_lost() {
    let mut cluster = Cluster::unformed(3, &["--verify-every=1s"]);
    henge(&["init", "--nodes", &cluster.peer_addresses(0..3), "--shards", "2"]).ok();
    cluster.nodes[0].sql("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)");
    eventually("a pass ends", || cluster.nodes[1].metric("henge_verify_finished_timestamp_seconds") > 0);
    assert_eq!(cluster.nodes[1].metric("henge_verify_differences"), 0);

    // Data shards sort first, and hold no other row.
    cluster.nodes[2].terminate();
    let engine = DiskEngine::open(&cluster.nodes[2].data, DiskSizes::with_cache(8 << 20)).unwrap();
    let (mut cursor, mut batch) = (engine.cursor(Column::Rows), Batch::default());
    cursor.seek(&[]);
    batch.delete(Column::Rows, &[cursor.pair().unwrap().unwrap().0]);
    drop(cursor);
    engine.write(batch).unwrap();
    engine.sync().now_or_never().unwrap().unwrap();
    drop(engine);
    cluster.nodes[2].restart();

    eventually("every node knows", || cluster.nodes.iter().all(|node| node.metric("henge_verify_differences") == 1));
    assert!(cluster.nodes[1].http("/status.json").1.contains(&format!("and {}", cluster.nodes[2].peer_address)));
}
