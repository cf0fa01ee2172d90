//! Scratch files of real processes.

use super::{capped_node, refusal};
use crate::disks::ignore_the_file_size_signal;
use crate::harness::eventually;
use crate::postgres::{connect, rows};
use rustix::process::Resource;
use tokio_postgres::NoTls;

const ENDLESS: &str = "SELECT repeat(n::text, 100) FROM generate_series(1, 1000000000000) n ORDER BY 1";

#[tokio::test(flavor = "multi_thread")]
async fn scratch_files_go_with_their_query_however_it_ends() {
    ignore_the_file_size_signal();
    let mut cluster = capped_node(&["--query-memory-mb=2"]);
    let node = &mut cluster.nodes[0];
    let client = connect(node).await;
    rows(&client, "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)").await;

    // The rows take 200 MB, and they are sorted and then joined.
    let before = node.peak_memory_mib();
    let wide = "(SELECT n, repeat(lpad(n::text, 5, '0'), 10000) AS body FROM generate_series(1, 4000) n)";
    let in_place = format!("SELECT n, row_number() OVER (ORDER BY n DESC) AS place, body FROM {wide} w");
    let sql = format!(
        "SELECT count(*), sum(length(a.body)) FROM ({in_place}) a JOIN {wide} b ON a.place = b.n
                       WHERE a.n + b.n = 4001 AND length(a.body) = length(b.body)"
    );
    assert_eq!(rows(&client, &sql).await, "4000 200000000");
    assert!(node.peak_memory_mib() - before < 100, "it took {} MiB", node.peak_memory_mib() - before);
    assert_eq!(node.scratch_files(), 0);

    let cancel = async {
        while node.scratch_files() == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        client.cancel_token().cancel_query(NoTls).await.unwrap();
    };
    assert!(tokio::join!(refusal(&client, ENDLESS), cancel).0.starts_with("57014"));
    assert_eq!(node.scratch_files(), 0);

    let limited = format!("SET LOCAL temp_file_limit = '3MB'; INSERT INTO note VALUES (2); {ENDLESS}");
    assert_eq!(refusal(&client, &limited).await, "53400 temporary file size exceeds temp_file_limit (3072kB)");
    assert_eq!(node.scratch_files(), 0);

    let killed = tokio::spawn(async move { refusal(&client, ENDLESS).await });
    eventually("the sort spills", || node.scratch_files() > 0);
    node.restart();
    killed.await.unwrap();
    let entries = std::fs::read_dir(&node.data).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(entries.filter(|name| name.to_string_lossy().starts_with(".tmp")).count(), 0);

    cluster.wait_until_ready([0]);
    let (node, client) = (&cluster.nodes[0], connect(&cluster.nodes[0]).await);
    node.limit(Resource::Fsize, 96 << 20);
    let full =
        refusal(&client, "SELECT repeat(n::text, 20000) FROM generate_series(1, 1000000000000) n ORDER BY n").await;
    assert!(full.starts_with("53100"), "{full}");
    assert_eq!(rows(&client, "INSERT INTO note VALUES (3); SELECT sum(id) FROM note").await, "4");
    assert_eq!(node.scratch_files(), 0);
}
