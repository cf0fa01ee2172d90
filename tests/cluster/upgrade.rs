//! Data directories written by earlier releases open whole. Never regenerate one: add another.

use crate::harness::Cluster;
use std::process::Command;

#[test]
fn a_directory_in_format_2_opens_whole_and_takes_writes() {
    opens_whole_and_takes_writes(2);
}

fn opens_whole_and_takes_writes(format: u32) {
    let mut cluster = Cluster::unformed(1, &["--retention=36500d"]);
    let node = &mut cluster.nodes[0];
    node.kill();
    std::fs::remove_dir_all(&node.data).unwrap();
    let fixture = format!("{}/tests/cluster/format-{format}/data", env!("CARGO_MANIFEST_DIR"));
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(&node.data).status().unwrap().success());
    // The second start finds what an upgrade has left.
    node.restart();
    cluster.wait_until_ready([0]);
    cluster.nodes[0].kill();
    cluster.nodes[0].restart();
    cluster.wait_until_ready([0]);

    let sql = |text: &str| cluster.nodes[0].sql(text);
    assert_eq!(sql("SELECT * FROM worth ORDER BY name"), "Ravi,7.00\nZoë,2.25");
    assert_eq!(sql("SELECT notes -> 'k' ->> 0, seen FROM item WHERE id = 1"), "1,2026-01-02 03:04:05+00");
    assert_eq!(sql("SELECT count(*) FROM owner WHERE tags @> '{b}'"), "2");
    assert_eq!(sql("SELECT body FROM memo"), "hello");
    // No one knows how much of its history the directory has lost, so none is used.
    assert_eq!(sql("SELECT count(*) FROM henge.log('owner', 1)"), "0");
    cluster.nodes[0].try_sql("RESTORE ENTITY GROUP owner (1) TO POSITION 1").fails_with(&["72000"]);
    cluster.nodes[0].try_sql("INSERT INTO owner VALUES (3, 'Ravi')").fails_with(&["duplicate key"]);
    sql("INSERT INTO item (id, price) VALUES (1, 1)");
    assert_eq!(sql("SELECT count(DISTINCT number) FROM item"), "3");
    assert_eq!(sql("SELECT count(*) FROM henge.log('owner', 1)"), "1");
    cluster.admin(&["verify"]).ok();
}
