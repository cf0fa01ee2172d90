//! Entity groups, indexes, queues and schema changes, with clients at three sites.

use crate::harness::{Cluster, run};
use crate::postgres::{connect, rows, try_rows, wait_for_rows};
use futures::future::join_all;
use std::cell::Cell;
use std::process::Command;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

const FIXTURE: &str = "
    CREATE TABLE account (aid int PRIMARY KEY, name text, email text, bal int) ENTITY GROUP ROOT;
    CREATE TABLE item (aid int, iid int, qty int, PRIMARY KEY (aid, iid))
        IN TABLE account, ENTITY GROUP KEY (aid) REFERENCES account ON DELETE CASCADE;
    INSERT INTO account VALUES (1, 'ann', 'a@x', 100), (2, 'bob', 'b@x', 100), (3, 'cy', 'c@x', 100);
    INSERT INTO item VALUES (1, 10, 1), (1, 20, 2), (1, 30, 3), (1, 40, 4), (2, 10, 5)";

async fn start() -> (Cluster, [Client; 3]) {
    let cluster = Cluster::start(3);
    let sites: [Client; 3] = join_all(cluster.nodes.iter().map(connect)).await.try_into().unwrap();
    rows(&sites[0], FIXTURE).await;
    (cluster, sites)
}

async fn verify_indexes(site: &Client) {
    assert_eq!(rows(site, "SELECT * FROM henge.verify_indexes()").await, "");
}

#[tokio::test]
async fn a_large_cascade_leaves_nothing_behind_and_the_other_groups_whole() {
    let (_cluster, [west, central, east]) = start().await;
    let load = "CREATE TABLE part (aid int, iid int, pid int, PRIMARY KEY (aid, iid, pid),
            FOREIGN KEY (aid, iid) REFERENCES item ON DELETE CASCADE) IN TABLE account;
        CREATE LOCAL INDEX ON item (aid, qty);
        CREATE GLOBAL INDEX ON part (pid);
        INSERT INTO item SELECT 3, n, n FROM generate_series(1, 20000) n;
        INSERT INTO part SELECT 3, n, n FROM generate_series(1, 20000, 100) n";
    rows(&west, load).await;
    rows(&central, "DELETE FROM account WHERE aid = 3").await;
    let counts = "SELECT (SELECT count(*) FROM account), (SELECT count(*) FROM item), (SELECT count(*) FROM part)";
    assert_eq!(rows(&east, counts).await, "2 5 0");
    assert_eq!(rows(&east, "SELECT qty FROM item WHERE (aid, iid) = (1, 20)").await, "2");
    assert_eq!(
        rows(&east, "SELECT iid FROM item WHERE aid = 1 AND iid < 40 ORDER BY iid DESC LIMIT 3").await,
        "30\n20\n10"
    );
    verify_indexes(&east).await;
}

#[tokio::test]
async fn global_indexes_are_current_and_unique_at_every_site() {
    let (_cluster, [west, central, east]) = start().await;
    rows(&west, "INSERT INTO account VALUES (4, 'twin', 'a@x', 0)").await;
    for how in ["", "CONCURRENTLY"] {
        let build = format!("CREATE UNIQUE INDEX {how} by_email ON account (email)");
        assert_eq!(try_rows(&central, &build).await, Err(SqlState::UNIQUE_VIOLATION));
        assert_eq!(rows(&east, "SELECT to_regclass('by_email')").await, "NULL");
    }
    rows(&west, "DELETE FROM account WHERE aid = 4; CREATE UNIQUE GLOBAL INDEX by_email ON account (email)").await;
    for round in 10..20 {
        let insert =
            async |site, aid| try_rows(site, &format!("INSERT INTO account VALUES ({aid}, '', 'new', 0)")).await;
        let outcomes = <[_; 2]>::from(tokio::join!(insert(&west, round), insert(&central, round + 100)));
        assert!(
            outcomes.contains(&Ok(String::new())) && outcomes.contains(&Err(SqlState::UNIQUE_VIOLATION)),
            "{outcomes:?}"
        );
        assert_eq!(rows(&east, "SELECT count(*) FROM account WHERE email = 'new'").await, "1");
        rows(&west, "DELETE FROM account WHERE email = 'new'").await;
        assert_eq!(rows(&east, "SELECT count(*) FROM account WHERE email = 'new'").await, "0");
    }
}

#[tokio::test]
async fn schema_changes_finish_while_others_write() {
    let (_cluster, [west, central, east]) = start().await;
    rows(&west, "INSERT INTO account SELECT n, 'n', n, 0 FROM generate_series(10, 2000) n").await;
    let is_done = Cell::new(false);
    let migrate = async {
        for change in [
            "CREATE UNIQUE INDEX CONCURRENTLY ON account (email) INCLUDE (bal)",
            "CREATE INDEX ON account (bal)",
            "ALTER TABLE account ADD level int NOT NULL DEFAULT 1 CHECK (level > 0)",
            "ALTER TABLE account ALTER bal TYPE numeric",
        ] {
            rows(&west, change).await;
        }
        is_done.set(true);
    };
    let write = async |site, first: i64| {
        let mut count = 0;
        while !is_done.get() {
            let aid = first + count * 37 % 900;
            rows(site, &format!("UPDATE account SET bal = bal + 1, email = email || '.' WHERE aid = {aid}")).await;
            count += 1;
        }
        count
    };
    let ((), some, more) = tokio::join!(migrate, write(&central, 10), write(&east, 1000));
    assert_eq!(rows(&east, "SELECT sum(bal) FROM account").await, (300 + some + more).to_string());
    verify_indexes(&central).await;
}

#[tokio::test]
async fn writers_of_one_group_wait_and_none_fails() {
    let (cluster, [west, ..]) = start().await;
    let client = async |number: usize| {
        let site = connect(&cluster.nodes[number % 3]).await;
        for item in 0..100 {
            rows(&site, &format!("INSERT INTO item VALUES (2, {}, 0)", 1000 + number * 100 + item)).await;
            rows(&site, "UPDATE account SET bal = bal + 1 WHERE aid = 2").await;
        }
    };
    join_all((0..12).map(client)).await;
    let totals = "SELECT count(*), bal FROM item JOIN account USING (aid) WHERE aid = 2 GROUP BY bal";
    assert_eq!(rows(&west, totals).await, "1201 1300");
}

#[tokio::test]
async fn a_count_never_falls_during_a_load_and_sequences_never_repeat() {
    let (_cluster, [west, central, east]) = start().await;
    rows(&west, "CREATE SEQUENCE ids START 10").await;
    let load = async |site| {
        for _ in 0..25 {
            rows(site, "INSERT INTO account (aid) SELECT nextval('ids') FROM generate_series(1, 100)").await;
        }
    };
    let count = async {
        let mut seen = 0;
        while seen < 5003 {
            let count = rows(&east, "SELECT count(*) FROM account").await.parse().unwrap();
            assert!(count >= seen && count % 100 == 3, "{count} after {seen}");
            seen = count;
        }
    };
    tokio::join!(load(&west), load(&central), count);
}

#[tokio::test]
async fn messages_arrive_once_and_in_order_though_their_senders_node_dies() {
    let (mut cluster, [_, central, _]) = start().await;
    let schema = "CREATE QUEUE note (aid int, number int) ENTITY GROUP KEY (aid) REFERENCES account;
        CREATE INDEX ON account (bal) WITH (consistency = 'eventual')";
    rows(&central, schema).await;
    let send =
        "UPDATE account SET bal = bal + 1 WHERE aid = 1; INSERT INTO note SELECT 2, bal FROM account WHERE aid = 1";
    for node in 0..3 {
        let site = connect(&cluster.nodes[node]).await;
        for _ in 0..10 {
            rows(&site, send).await;
        }
        cluster.nodes[node].kill();
        let survivor = connect(&cluster.nodes[(node + 1) % 3]).await;
        wait_for_rows(&survivor, "SELECT count(*) FROM note WHERE aid = 2", &(10 * node + 10).to_string()).await;
        cluster.nodes[node].restart();
        cluster.wait_until_ready(0..3);
    }
    let site = connect(&cluster.nodes[0]).await;
    let expected: Vec<String> = (101..=130).map(|number| number.to_string()).collect();
    assert_eq!(rows(&site, "DELETE FROM note WHERE aid = 2 RETURNING number").await, expected.join("\n"));
    wait_for_rows(&site, "SELECT aid FROM account WHERE bal = 130", "1").await;
    verify_indexes(&site).await;
}

#[tokio::test]
async fn a_plain_dump_loads_through_psql() {
    let (cluster, [_, central, _]) = start().await;
    let dump = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/library_dump.sql");
    run(Command::new("psql").args(["-X", "-v", "ON_ERROR_STOP=1", "-f", dump, &cluster.nodes[0].postgres_url()])).ok();
    assert_eq!(rows(&central, "SELECT * FROM lending.overdue").await, "Ada Tides 2024-01-15");
    assert_eq!(rows(&central, "INSERT INTO member (name) VALUES ('Cy') RETURNING id, joined").await, "3 2024-01-01");
    assert_eq!(rows(&central, "INSERT INTO book (title) VALUES ('Dunes') RETURNING id").await, "3");
    assert_eq!(rows(&central, "SELECT title FROM book WHERE tags @> '{sea}'").await, "Tides");
    assert_eq!(try_rows(&central, "DELETE FROM book WHERE id = 1").await, Err(SqlState::FOREIGN_KEY_VIOLATION));
    assert_eq!(try_rows(&central, "INSERT INTO member (name) VALUES ('ADA')").await, Err(SqlState::UNIQUE_VIOLATION));
    verify_indexes(&central).await;
}
