//! `pg_stat_statements` and the status page's list, across nodes.

use crate::harness::Cluster;
use crate::postgres::{connect, rows};
use futures::future::join_all;

#[tokio::test]
async fn every_node_shows_the_statements_of_all() {
    let cluster = Cluster::start(3);
    let sites = join_all(cluster.nodes.iter().map(connect)).await;
    rows(&sites[0], "CREATE TABLE t (id int PRIMARY KEY, secret text)").await;
    for site in &sites {
        rows(site, "SELECT id FROM t WHERE secret = 'hush'").await;
    }

    let counted = "SELECT calls FROM pg_stat_statements WHERE query = 'SELECT id FROM t WHERE secret = $1'";
    assert_eq!(rows(&sites[1], counted).await, "3");
    let (status, list) = cluster.nodes[2].http("/statements.json");
    assert!(status == 200 && list.contains("Full Scan on t") && !list.contains("hush"), "{list}");

    rows(&sites[2], "SELECT pg_stat_statements_reset()").await;
    assert!(!cluster.nodes[0].http("/statements.json").1.contains("secret"));
}
