//! The seeded statements of `tests/sql/differential`, sent to three sites in turn while their shards move.
//!
//! Statistics are at first absent, then wrong, and then stale.

#[path = "../sql/differential/generator.rs"]
mod generator;
#[path = "../sql/differential/postgres.rs"]
pub mod reference;
#[path = "../sql/differential/schema.rs"]
mod schema;

use crate::harness::Cluster;
use crate::postgres::{connect, rows};
use futures::future::join_all;
use generator::{Generator, Statement};
pub(crate) use reference::Postgres;
use reference::answer_of;
use schema::{INDEXES, TABLES, normalized};

/// Leaves the statistics of many skewed rows that are gone again.
async fn mislead(site: &tokio_postgres::Client) {
    let skewed = "CASE WHEN n % 20 = 0 THEN n ELSE 1 END, n % 2 FROM generate_series(100001, 100200) n";
    rows(site, &format!("INSERT INTO a (k, x, y) SELECT n, {skewed}")).await;
    rows(site, &format!("INSERT INTO b (k, j, x, y) SELECT 100001, n, {skewed}")).await;
    rows(site, &format!("INSERT INTO c (k, x, y) SELECT n, {skewed}")).await;
    rows(site, "ANALYZE").await;
    rows(site, "DELETE FROM a WHERE k > 100000; DELETE FROM c WHERE k > 100000").await;
}

#[tokio::test]
async fn three_sites_agree_with_postgresql() {
    let (mut cluster, postgres) = (Cluster::start(3), Postgres::start().await);
    let (sites, second) = (join_all(cluster.nodes.iter().map(connect)).await, cluster.add_nodes(1));
    postgres.query(TABLES).await.unwrap();
    rows(&sites[0], &format!("{TABLES}; {INDEXES}")).await;
    let mut answered = 0;
    for (number, Statement { sql, is_ordered }) in Generator::new(1000).script(300).iter().enumerate() {
        if number == 100 {
            cluster.admin(&["join", "2", &second]).ok();
        }
        if number == 60 || number == 200 {
            if number == 60 {
                mislead(&sites[0]).await;
            } else {
                rows(&sites[1], "ANALYZE").await;
            }
            // Reading the statistics has a node fetch the newest.
            for site in &sites {
                assert!(!rows(site, "SELECT attname FROM pg_stats WHERE tablename = 'c'").await.is_empty());
            }
        }
        let expected = normalized(postgres.query(sql).await, *is_ordered);
        assert_eq!(normalized(answer_of(&sites[number % 3], sql).await, *is_ordered), expected, "{sql}");
        answered += usize::from(expected.is_ok_and(|rows| !rows.is_empty()));
    }
    assert!(answered > 150, "only {answered} statements gave rows");
}
