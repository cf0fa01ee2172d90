//! Metrics, system tables, `admin status` and the status page.

use crate::harness::{Cluster, eventually, henge, run, workload};
use std::process::Command;

#[test]
fn metrics_tables_and_status_tell_of_work_and_of_a_dead_node() {
    let mut cluster = Cluster::start(3);
    let node = &cluster.nodes[0];
    node.sql(workload::SCHEMA);
    let before = node.metric("henge_statements_total");
    node.sql(&"UPDATE counter SET value = value + 1 WHERE id = 3;".repeat(200));
    assert_eq!(node.metric("henge_statements_total"), before + 200);
    assert_eq!(
        node.metric("henge_statement_seconds_bucket{le=\"+Inf\"}"),
        node.metric("henge_statement_seconds_count")
    );
    assert_eq!(
        node.sql("SELECT root_table, group_key FROM henge.hot_groups ORDER BY recent_writes DESC LIMIT 1"),
        "public.counter,3"
    );
    assert_eq!(node.sql("SELECT count(*), min(gid), bool_or(moving) FROM henge.shards"), "13,1,f");

    cluster.nodes[2].kill();
    let states = || cluster.nodes[0].sql("SELECT site, state FROM henge.nodes ORDER BY node_id");
    eventually("the others have gone on", || states() == "west,up\ncentral,up\neast,down");
    let status = cluster.admin(&["status"]).ok();
    assert!(status.lines().any(|line| line.contains("east") && line.contains("down")), "{status}");
}

#[test]
fn the_status_page_draws_the_cluster_in_a_browser() {
    let cluster = Cluster::unformed_at(&["<img src=x onerror=alert(1)>"], &[]);
    let node = &cluster.nodes[0];
    henge(&["init", "--nodes", &node.peer_address, "--shards", "5"]).ok();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--disable-gpu", "--no-first-run", "--virtual-time-budget=3000", "--dump-dom"]);
    // It will not start as root with its sandbox.
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    // The browser may reach nothing but the node.
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    browser
        .arg(format!("--user-data-dir={}", cluster.path("profile").display()))
        .arg(format!("http://127.0.0.1:{}/", node.http_port));
    let page = run(&mut browser).ok();
    assert!(page.contains("1 of 1 node up") && page.contains("Reads served locally"), "{page}");
    assert_eq!(page.matches("class=\"shard\"").count(), 6);
    assert!(page.contains("&lt;img src=x") && !page.contains("<img"), "{page}");
}
