//! What is left of an erased tenant in feeds, backups and the nodes' files.

use super::{TRACKER, events, watch};
use crate::harness::{Cluster, Node, eventually, henge};
use serde_json::Value;
use std::path::Path;

const OF_THE_FIRST: [&str; 4] = ["QZJXKVWB", "WKQJZXUV", "JVXQWZKY", "ZXWVKQJU"];
const OF_THE_SECOND: &str = "HMPYGFDC";

/// The files below a directory that hold any of the words.
fn files_with(directory: &Path, words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files_with(&path, words));
        } else if let Ok(bytes) = std::fs::read(&path) {
            let text = String::from_utf8_lossy(&bytes);
            found.extend(words.iter().filter(|word| text.contains(**word)).map(|word| format!("{word} in {path:?}")));
        }
    }
    found
}

#[test]
fn an_erased_tenant_is_in_no_feed_backup_or_restore() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    node.sql(TRACKER);
    node.sql("INSERT INTO task VALUES (3, 1, 'leaves'); INSERT INTO favourite VALUES (3, 3)");
    node.henge(&["backup", &directory]).ok();
    let cursor = watch(node, &[]).output().lines().next().unwrap().parse::<Value>().unwrap()["cursor"].clone();
    node.sql("UPDATE project SET name = 'ZXWVKQJU' WHERE id = 1");
    // One task leaves the tenant, and later one is made and referred to that no backup will hold.
    node.sql("UPDATE task SET project = 2 WHERE id = 3");
    node.henge(&["backup", &directory]).ok();
    node.sql("INSERT INTO task VALUES (4, 1, 'late'); INSERT INTO favourite VALUES (4, 4)");
    let before = node.sql("SELECT now()");
    node.sql("UPDATE project SET name = name || '!'");

    node.sql("ERASE ENTITY GROUP org (1)");
    node.sql("INSERT INTO org VALUES (1, 'successor')");
    let mut feed = watch(node, &["--cursor", cursor.as_str().unwrap()]);
    feed.wait_for("successor");
    assert!(OF_THE_FIRST.iter().all(|word| !feed.output().contains(word)), "{}", feed.output());
    assert!(events(&feed).iter().any(|event| event["table_change"] == "ERASE" && event["key"]["id"] == 1));
    node.henge(&["restore", &directory, "--table", "org", "--key", "1"]).fails_with(&["erased"]);

    let earlier_files = files_with(Path::new(&directory), &OF_THE_FIRST);
    assert!(node.henge(&["backup", &directory]).ok().contains("incremental"));
    assert_eq!(files_with(Path::new(&directory), &OF_THE_FIRST).len(), earlier_files.len());
    for (flags, names) in [(&[][..], "successor\nHMPYGFDC"), (&["--as-of", &before], OF_THE_SECOND)] {
        let restored = Cluster::start(1);
        let node = &restored.nodes[0];
        node.henge(&[&["restore", &directory], flags].concat()).ok();
        assert_eq!(node.sql("SELECT name FROM org ORDER BY id"), names);
        assert_eq!(node.sql("SELECT count(*), count(task), (SELECT count(*) FROM task) FROM favourite"), "4,2,2");
        assert_eq!(node.sql("SELECT group_key FROM henge.erasures"), "1");
        assert_eq!(files_with(&node.data, &OF_THE_FIRST), Vec::<String>::new());
        restored.admin(&["verify"]).ok();
    }
}

#[test]
fn an_erasure_and_its_restore_keep_to_the_tenant_s_database() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    let in_other = |node: &Node, sql: &str| node.henge(&["sql", "--database", "other", "--csv", "-c", sql]);
    let opaque_view = "CREATE FUNCTION names() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN min(name) FROM org; END';
        CREATE MATERIALIZED VIEW copied AS SELECT names()";
    node.sql("CREATE DATABASE other");
    node.sql(&format!("CREATE TABLE org (name text); {}", opaque_view.replace("copied", "unrelated")));
    let schema = "CREATE TABLE org (id int PRIMARY KEY, name text) ENTITY GROUP ROOT;
        CREATE FUNCTION is_fine(int) RETURNS bool LANGUAGE sql AS 'SELECT true';
        CREATE TABLE fan (id int PRIMARY KEY, org int REFERENCES org ON DELETE SET NULL CHECK (is_fine(org)));
        INSERT INTO org VALUES (1, 'first'); INSERT INTO fan VALUES (1, 1);
        CREATE TABLE legacy (id int PRIMARY KEY, org int); INSERT INTO legacy VALUES (1, 1), (2, 999);
        ALTER TABLE legacy ADD FOREIGN KEY (org) REFERENCES org ON DELETE CASCADE NOT VALID";
    in_other(node, &format!("{schema}; {opaque_view}")).ok();
    node.henge(&["backup", &directory]).ok();
    let before = node.sql("SELECT now()");

    let warnings = in_other(node, "ERASE ENTITY GROUP org (1)").stderr;
    assert!(warnings.contains("copied") && !warnings.contains("unrelated"), "{warnings}");
    node.henge(&["backup", &directory]).ok();
    let restored = Cluster::start(1);
    restored.nodes[0].henge(&["restore", &directory, "--as-of", &before]).ok();
    assert_eq!(in_other(&restored.nodes[0], "SELECT id, org FROM fan").ok(), "id,org\n1,\n");
    assert_eq!(in_other(&restored.nodes[0], "SELECT id, org FROM legacy").ok(), "id,org\n2,999\n");
}

/// The first replica group has a witness and a node that misses the erasure. The second has taken shards from it.
#[test]
fn an_erased_tenant_leaves_the_files_of_every_node() {
    // The log is kept no longer than the retention, which is then nearly all of the stated time.
    let mut cluster = Cluster::unformed(4, &["--retention=5s"]);
    let (full, witness) = (cluster.peer_addresses(0..2), cluster.peer_addresses([2]));
    henge(&["init", "--nodes", &full, "--witness", &witness, "--shards", "4"]).ok();
    cluster.nodes[0].sql(TRACKER);
    // A restart moves the rows from the redo log into the store's files.
    cluster.nodes[1].restart();
    cluster.wait_until_ready(0..2);
    cluster.admin(&["join", "2", &cluster.peer_addresses([3]), "--wait"]).ok();
    cluster.nodes[1].sql("UPDATE project SET name = 'ZXWVKQJU' WHERE id = 1");
    let traces = |node: &Node| files_with(&node.data, &OF_THE_FIRST);
    assert!(cluster.nodes.iter().all(|node| !traces(node).is_empty()));

    cluster.nodes[1].kill();
    cluster.nodes[0].sql("ERASE ENTITY GROUP org (1)");
    cluster.nodes[1].restart();
    for node in &cluster.nodes {
        eventually("the node has scrubbed its files", || node.log().contains("cleared of erased rows"));
        assert_eq!(traces(node), Vec::<String>::new());
    }
    assert!(cluster.nodes.iter().any(|node| !files_with(&node.data, &[OF_THE_SECOND]).is_empty()));

    cluster.nodes[0].restart();
    cluster.wait_until_ready(0..2);
    assert_eq!(cluster.nodes[0].sql("SELECT title, finished FROM task, henge.erasures"), "other,t");
    cluster.admin(&["verify"]).ok();
}
