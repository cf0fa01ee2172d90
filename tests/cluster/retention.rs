//! History that has been discarded stays refused, whatever the retention is changed to.

use crate::harness::{Cluster, eventually, henge};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

fn lone_node(flags: &[&str]) -> Cluster {
    let cluster = Cluster::unformed(1, flags);
    henge(&["init", "--nodes", &cluster.peer_addresses([0]), "--shards", "4"]).ok();
    cluster
}

fn table_files(data: &Path) -> BTreeSet<PathBuf> {
    let paths = std::fs::read_dir(data.join("store")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "sst")).collect()
}

#[test]
fn raising_the_retention_after_a_compaction_spoils_no_read_undo_or_backup() {
    let mut cluster = lone_node(&["--retention=2s"]);
    let directory = cluster.path("backup").display().to_string();
    let node = &mut cluster.nodes[0];
    node.sql("CREATE TABLE item (id int PRIMARY KEY, n int) ENTITY GROUP ROOT; CREATE TABLE scrap (id int)");
    node.sql("INSERT INTO item SELECT id, 0 FROM generate_series(1, 100) id");
    node.henge(&["backup", &directory]).ok();
    let moment = node.sql("SELECT now()");
    node.sql("UPDATE item SET n = 1 WHERE id <= 50; DELETE FROM item WHERE id > 75");

    // The rows and their history are compacted as soon as a dropped table has expired. Nothing else makes table files
    // in so small a store.
    let before = table_files(&node.data);
    node.sql("DROP TABLE scrap");
    eventually("the history is compacted", || {
        let files = table_files(&node.data);
        std::thread::sleep(Duration::from_millis(500));
        files != before && files == table_files(&node.data)
    });
    node.arguments.retain(|argument| !argument.starts_with("--retention"));
    node.restart();
    cluster.wait_until_ready([0]);

    let node = &cluster.nodes[0];
    node.try_sql(&format!("SET henge.read_at = '{moment}'; SELECT count(*) FROM item")).fails_with(&["72000"]);
    node.try_sql(&format!("RESTORE ENTITY GROUP item (1) TO TIMESTAMP '{moment}'")).fails_with(&["72000"]);
    node.try_sql("RESTORE ENTITY GROUP item (1) TO POSITION 1").fails_with(&["72000"]);
    assert!(node.henge(&["backup", &directory]).ok().contains("a whole backup"));

    // History is kept from the restart on.
    let moment = node.sql("SELECT now()");
    node.sql("UPDATE item SET n = n + 1");
    let totals = "SELECT count(*), sum(n) FROM item";
    assert_eq!(node.sql(&format!("SET henge.read_at = '{moment}'; {totals}")), "75,50");
    assert!(node.henge(&["backup", &directory]).ok().contains("an incremental backup"));
    let restored = lone_node(&[]);
    restored.nodes[0].henge(&["restore", &directory]).ok();
    assert_eq!(restored.nodes[0].sql(totals), "75,125");
}
