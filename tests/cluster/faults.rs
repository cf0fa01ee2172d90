//! Kills, pauses and partitions of a three-site cluster.

use crate::harness::history::{self, Event, Seen};
use crate::harness::workload::{self, Workload};
use crate::harness::{Cluster, eventually};
use henge::client::{Client, ReadMode};
use rustix::process::Signal;
use std::time::Instant;

#[test]
fn nothing_is_lost_doubled_or_stale_through_kills_and_pauses() {
    let mut cluster = Cluster::start(3);
    let workload = Workload::start(&cluster);
    for node in 0..3 {
        workload.wait_for_progress();
        cluster.nodes[node].kill();
        workload.wait_for_progress();
        cluster.nodes[node].restart();
        cluster.wait_until_ready(0..3);

        cluster.nodes[node].signal(Signal::STOP);
        workload.wait_for_progress();
        cluster.nodes[node].signal(Signal::CONT);
        cluster.wait_until_ready(0..3);
    }
    cluster.nodes.iter().for_each(|node| node.signal(Signal::KILL));
    cluster.nodes.iter_mut().for_each(|node| node.restart());
    workload.wait_for_progress();
    workload.finish().check();
    cluster.wait_until_ready(0..3);
    cluster.admin(&["verify"]).ok();
}

#[test]
fn a_rolling_restart_gives_clients_no_error() {
    let mut cluster = Cluster::start(3);
    let workload = Workload::start(&cluster);
    for node in 0..3 {
        workload.wait_for_progress();
        assert!(cluster.nodes[node].terminate().success());
        cluster.nodes[node].restart();
        cluster.wait_until_ready(0..3);
    }
    assert_eq!(workload.finish().check().errors, []);
}

#[test]
fn the_majority_goes_on_past_a_link_that_is_broken_one_way() {
    let cluster = Cluster::start(3);
    let workload = Workload::start(&cluster);
    cluster.cut_link(0, 1);
    for _ in 0..3 {
        workload.wait_for_progress();
    }
    cluster.heal();
    cluster.wait_until_ready(0..3);
    workload.finish().check();
}

#[tokio::test]
async fn a_node_that_is_cut_off_refuses_current_work_and_serves_the_other_modes() {
    let cluster = Cluster::start(3);
    let (connected, cut_off) = (&cluster.nodes[0], &cluster.nodes[2]);
    connected.sql(workload::SCHEMA);
    let read = |mode: &str| {
        cut_off.try_sql(&format!("SET henge.read_mode = '{mode}'; SELECT value FROM counter WHERE id = 1"))
    };
    eventually("the tables have arrived", || read("snapshot").stdout == "value\n0\n");

    cluster.isolate(2);
    let began = Instant::now();
    assert_eq!(connected.sql("UPDATE counter SET value = value + 1 WHERE id = 1 RETURNING value"), "1");
    let increment = Event { counter: 1, began, ended: Instant::now(), seen: Seen::Incremented(1) };
    read("current").fails_with(&["57P03", "majority"]);
    cut_off.try_sql("UPDATE counter SET value = 7 WHERE id = 2").fails_with(&["57P03", "majority"]);
    assert_eq!(read("snapshot").ok(), "value\n0\n");
    assert_eq!(read("inconsistent").ok(), "value\n0\n");
    assert_eq!((cut_off.http("/health").0, cut_off.http("/ready").0), (200, 503));

    // Such a read is stale, so it shows that the history checker can fail on a real cluster.
    let client = Client::connect([&cut_off.address]).await.unwrap();
    let stale = workload::read(&client.with_read_mode(ReadMode::Snapshot), 1).await.unwrap();
    assert!(history::check(&[increment, stale]).unwrap_err().starts_with("stale read"));

    cluster.heal();
    cluster.wait_until_ready([2]);
    assert_eq!(cut_off.sql("SELECT value FROM counter WHERE id IN (1, 2) ORDER BY id"), "1\n0");
}

#[tokio::test]
async fn a_current_read_of_an_up_to_date_group_sends_no_message() {
    let cluster = Cluster::start(3);
    cluster.nodes[0].sql(workload::SCHEMA);
    cluster.wait_until_ready(0..3);
    for node in &cluster.nodes {
        let client = Client::connect([&node.address]).await.unwrap();
        let counts = || (node.metric("henge_messages_sent_total"), node.metric("henge_reads_local_total"));
        // Background work may send something during one batch. A message per read would spoil them all.
        let mut quietest = u64::MAX;
        for _ in 0..20 {
            let before = counts();
            for _ in 0..20 {
                workload::read(&client, 1).await.unwrap();
            }
            let after = counts();
            if after.1 >= before.1 + 20 {
                quietest = quietest.min(after.0 - before.0);
            }
            if quietest == 0 {
                break;
            }
        }
        assert_eq!(quietest, 0);

        let before = counts();
        node.sql("UPDATE counter SET value = value + 1 WHERE id = 2");
        assert!(counts().0 > before.0, "the counter counts nothing");
    }
}
