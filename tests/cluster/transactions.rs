//! Transactions whose parts are at different sites.

use crate::harness::Cluster;
use crate::postgres::{connect, rows, try_rows, wait_for_rows};
use futures::future::join_all;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

async fn start(schema: &str) -> (Cluster, [Client; 3]) {
    let cluster = Cluster::start(3);
    let sites: [Client; 3] = join_all(cluster.nodes.iter().map(connect)).await.try_into().unwrap();
    rows(&sites[0], schema).await;
    (cluster, sites)
}

#[tokio::test]
async fn a_transaction_that_is_abandoned_or_whose_node_dies_frees_its_rows_at_every_site() {
    let (mut cluster, [west, central, east]) =
        start("CREATE TABLE seat (id int PRIMARY KEY, holder text); INSERT INTO seat VALUES (1, '')").await;
    let take = |name: &str| format!("UPDATE seat SET holder = holder || '{name}' WHERE id = 1 RETURNING holder");
    rows(&central, &format!("SET henge.abandoned_transaction_timeout = 500; BEGIN; {}", take("a"))).await;
    assert_eq!(rows(&west, &take("b")).await, "b");
    assert_eq!(try_rows(&central, "COMMIT").await, Err(SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT));

    rows(&east, &format!("SET henge.abandoned_transaction_timeout = 0; BEGIN; {}", take("c"))).await;
    cluster.nodes[2].kill();
    assert_eq!(rows(&west, &take("d")).await, "bd");
}

#[tokio::test]
async fn a_deferred_foreign_key_holds_against_another_site() {
    let schema = "CREATE TABLE author (id int PRIMARY KEY);
        CREATE TABLE book (id int PRIMARY KEY, author int REFERENCES author DEFERRABLE INITIALLY DEFERRED)";
    let (_cluster, [west, central, east]) = start(schema).await;
    rows(&west, "BEGIN; INSERT INTO book VALUES (1, 1); INSERT INTO author VALUES (1); COMMIT").await;
    rows(&central, "BEGIN; INSERT INTO book VALUES (2, 2)").await;
    assert_eq!(try_rows(&central, "COMMIT").await, Err(SqlState::FOREIGN_KEY_VIOLATION));
    for id in 10..20 {
        rows(&east, &format!("INSERT INTO author VALUES ({id})")).await;
        rows(&west, &format!("BEGIN; INSERT INTO book VALUES ({id}, {id})")).await;
        rows(&central, &format!("BEGIN; DELETE FROM author WHERE id = {id}")).await;
        let (insert, delete) = tokio::join!(try_rows(&west, "COMMIT"), try_rows(&central, "COMMIT"));
        assert!(insert.is_err() || delete.is_err());
    }
    assert_eq!(rows(&east, "SELECT id FROM book WHERE author NOT IN (SELECT id FROM author)").await, "");
}

#[tokio::test]
async fn a_message_to_no_one_is_kept_once_and_can_be_sent_again() {
    let schema = "CREATE TABLE person (id int PRIMARY KEY) ENTITY GROUP ROOT; INSERT INTO person VALUES (1);
        CREATE QUEUE letter (id int, body text) ENTITY GROUP KEY (id) REFERENCES person";
    let (mut cluster, [west, central, east]) = start(schema).await;
    rows(&west, "UPDATE person SET id = 1 WHERE id = 1; INSERT INTO letter VALUES (2, 'hello')").await;
    cluster.nodes[0].kill();
    wait_for_rows(&central, "SELECT * FROM letter_undeliverable", "2 hello").await;
    rows(&east, "INSERT INTO person VALUES (2)").await;
    rows(&east, "WITH again AS (DELETE FROM letter_undeliverable RETURNING *) INSERT INTO letter SELECT * FROM again")
        .await;
    wait_for_rows(&central, "SELECT * FROM letter UNION ALL SELECT 0, body FROM letter_undeliverable", "2 hello").await;
}

#[tokio::test]
async fn a_new_table_appears_at_other_sites_with_its_defaults_and_first_rows() {
    let (_cluster, [west, central, east]) = start("").await;
    for round in 0..5 {
        let create = format!(
            "CREATE TABLE t{round} (id int PRIMARY KEY); ALTER TABLE t{round} ADD made text NOT NULL DEFAULT 'yes';
             INSERT INTO t{round} VALUES (0)"
        );
        let insert = async |site, id| loop {
            let sql = format!("INSERT INTO t{round} SELECT {id} FROM t{round} WHERE id = 0 RETURNING *");
            match try_rows(site, &sql).await {
                Err(SqlState::UNDEFINED_TABLE) => {}
                outcome => break assert_eq!(outcome, Ok(format!("{id} yes"))),
            }
        };
        tokio::join!(insert(&central, 1), insert(&east, 2), rows(&west, &create));
    }
}

/// Two replica groups hold the rows, so pages come from both, and from another node.
#[tokio::test]
async fn index_scans_over_negative_keys_and_many_pages_equal_a_full_scan() {
    let mut cluster = Cluster::start(1);
    let second = cluster.add_nodes(1);
    cluster.admin(&["join", "2", &second, "--wait"]).ok();
    let client = connect(&cluster.nodes[0]).await;
    let load = "CREATE TABLE point (g int, id int, x int, y int, PRIMARY KEY (g, id));
        CREATE INDEX by_x ON point (x) INCLUDE (y); CREATE INDEX by_y ON point (g, y DESC);
        INSERT INTO point SELECT n % 2, n, n % 7, -n / 3 FROM generate_series(-3000, 3000) n";
    rows(&client, load).await;
    for (condition, order) in [
        ("{x} BETWEEN -5 AND 3", "{x} DESC, {g} DESC, {id} DESC"),
        ("{x} > -6 AND {x} <= 6 AND {x} IN (-6, -1, 0, 6) AND {y} < 5", "{id}"),
        ("{g} = 0 AND {y} > -900 AND {y} >= -901 AND {x} < 2", "{y}, {id}"),
        ("{g} IN (-1, 1) AND {id} > -2999", "{g} DESC, {id} DESC"),
    ] {
        // No index serves a sum.
        let [indexed, scanned] = ["", " + 0"].map(|sum| {
            format!("SELECT id FROM point WHERE {condition} ORDER BY {order}").replace('{', "").replace('}', sum)
        });
        let scans_everything = async |query| rows(&client, &format!("EXPLAIN {query}")).await.contains("Full Scan");
        assert!(!scans_everything(&indexed).await && scans_everything(&scanned).await, "{indexed}");
        let expected = rows(&client, &scanned).await;
        assert!(expected.lines().count() > 500 && rows(&client, &indexed).await == expected, "{indexed}");
    }
}
