//! Data directories and backups written by earlier releases open whole. Never regenerate one: add another.

use crate::harness::{Cluster, eventually};
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

#[test]
fn a_directory_in_format_2_opens_whole_and_takes_writes() {
    opens_whole_and_takes_writes(2);
}

#[test]
fn a_backup_in_format_2_restores_whole() {
    let cluster = Cluster::start(1);
    cluster.nodes[0].henge(&["restore", copy_of_fixture(2, "backup", cluster.path("backup")).to_str().unwrap()]).ok();
    assert_whole(&cluster);
    cluster.admin(&["verify"]).ok();
    takes_schema_changes(cluster);
}

#[test]
fn a_node_says_why_it_will_not_talk_to_one_of_format_2() {
    let cluster = Cluster::start(1);
    // Such a node opens each connection like this.
    TcpStream::connect(&cluster.nodes[0].address).unwrap().write_all(b"HENGE\x01\x03old").unwrap();
    eventually("the node logs the reason", || cluster.nodes[0].log().contains("stop every node of that release"));
    assert_eq!(cluster.nodes[0].metric("henge_cluster_version"), 3);
}

fn copy_of_fixture(format: u32, name: &str, copy: PathBuf) -> PathBuf {
    let fixture = format!("{}/tests/cluster/format-{format}/{name}", env!("CARGO_MANIFEST_DIR"));
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(&copy).status().unwrap().success());
    copy
}

fn assert_whole(cluster: &Cluster) {
    let sql = |text: &str| cluster.nodes[0].sql(text);
    assert_eq!(sql("SELECT * FROM worth ORDER BY name"), "Ravi,7.00\nZoë,2.25");
    assert_eq!(sql("SELECT notes -> 'k' ->> 0, seen FROM item WHERE id = 1"), "1,2026-01-02 03:04:05+00");
    assert_eq!(sql("SELECT count(*) FROM owner WHERE tags @> '{b}'"), "2");
    assert_eq!(sql("SELECT body FROM memo"), "hello");
}

fn opens_whole_and_takes_writes(format: u32) {
    let mut cluster = Cluster::unformed(1, &["--retention=36500d"]);
    let node = &mut cluster.nodes[0];
    node.kill();
    std::fs::remove_dir_all(&node.data).unwrap();
    copy_of_fixture(format, "data", node.data.clone());
    // The second start finds what an upgrade has left.
    node.restart();
    cluster.wait_until_ready([0]);
    cluster.nodes[0].kill();
    cluster.nodes[0].restart();
    cluster.wait_until_ready([0]);

    let sql = |text: &str| cluster.nodes[0].sql(text);
    assert_whole(&cluster);
    // No one knows how much of its history the directory has lost, so none is used.
    assert_eq!(sql("SELECT count(*) FROM henge.log('owner', 1)"), "0");
    cluster.nodes[0].try_sql("RESTORE ENTITY GROUP owner (1) TO POSITION 1").fails_with(&["72000"]);
    cluster.nodes[0].try_sql("INSERT INTO owner VALUES (3, 'Ravi')").fails_with(&["duplicate key"]);
    sql("INSERT INTO item (id, price) VALUES (1, 1)");
    assert_eq!(sql("SELECT count(DISTINCT number) FROM item"), "3");
    assert_eq!(sql("SELECT count(*) FROM henge.log('owner', 1)"), "1");
    cluster.admin(&["verify"]).ok();
    takes_schema_changes(cluster);
}

/// What depends on an old object is found, and a restart reads the new rows of the catalog together with the old.
fn takes_schema_changes(mut cluster: Cluster) {
    let node = &mut cluster.nodes[0];
    node.try_sql("DROP TABLE item").fails_with(&["2BP01"]);
    node.sql("ALTER TABLE item RENAME TO article; ALTER SEQUENCE item_number_seq RENAME TO numbers");
    node.sql("DROP INDEX owner_by_tag; CREATE TABLE later (id serial PRIMARY KEY)");
    node.restart();
    cluster.wait_until_ready([0]);

    let node = &cluster.nodes[0];
    node.sql("INSERT INTO later DEFAULT VALUES; INSERT INTO article (id, price) VALUES (2, 1)");
    assert_eq!(node.sql("SELECT total FROM worth WHERE name = 'Ravi'"), "8.00");
    cluster.admin(&["verify"]).ok();
}
