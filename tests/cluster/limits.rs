//! Limits under a memory cap, and clients that ask for too much.

mod descriptors;
mod spill;

use crate::harness::workload;
use crate::harness::{Cluster, Node, PATIENCE, eventually, henge};
use crate::postgres::{connect, rows, try_rows};
use futures::future::join_all;
use henge::client::Options;
use rustix::process::Resource;
use std::time::Duration;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

/// The allocator reserves 1 GiB of this at the start, and then works within that.
const MEMORY_CAP_BYTES: u64 = 1536 << 20;

fn capped_node(flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::unformed(1, flags);
    // Each thread's stack counts against the cap.
    cluster.nodes[0].variables.push(("TOKIO_WORKER_THREADS", "2"));
    cluster.nodes[0].restart();
    cluster.nodes[0].limit(Resource::Data, MEMORY_CAP_BYTES);
    henge(&["init", "--nodes", &cluster.peer_addresses([0]), "--shards", "4"]).ok();
    cluster
}

/// The SQLSTATE and the message.
async fn refusal(client: &Client, sql: &str) -> String {
    let Err(error) = tokio::time::timeout(PATIENCE, client.batch_execute(sql)).await.unwrap() else {
        return "none".to_owned();
    };
    error.as_db_error().map_or(error.to_string(), |error| format!("{} {}", error.code().code(), error.message()))
}

#[tokio::test]
async fn past_each_limit_on_size_the_client_is_refused_and_the_node_carries_on() {
    let cluster = capped_node(&["--query-memory-mb=24"]);
    let client = connect(&cluster.nodes[0]).await;
    rows(&client, "CREATE TABLE note (id text PRIMARY KEY, body text); INSERT INTO note VALUES ('a', 'kept')").await;
    let numbered = |count: usize, text: &str| String::from_iter((0..count).map(|n| text.replace('#', &n.to_string())));
    let endless = "generate_series(1, 1000000000000) n";
    for (sql, expected) in [
        (format!("SELECT '{}'", "x".repeat(64 << 20)), "54000 query is longer than 64 MiB"),
        (format!("SELECT 1 IN (0{})", ",0".repeat(500_000)), "54000 query has more than 1000000 tokens"),
        ("SELECT;".repeat(300_000), "54000 query has more than 50000 SELECTs"),
        (format!("SELECT{}", " UNION SELECT".repeat(300_000)), "54000 query has more than 50000 SELECTs"),
        (format!("SELECT 1{}", " EXCEPT SELECT 1".repeat(5000)), "54001 statement is nested more than 200"),
        (format!("SELECT 1{}", "+1".repeat(50_000)), "54001 statement is nested more than 200"),
        (format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)), "54001 statement is nested more than 200"),
        (format!("SELECT FROM note{}", numbered(200, ", note n#")), "54001"),
        (format!("SELECT 1{}", ",1".repeat(1664)), "54011"),
        ("SELECT repeat('x', 2000000000)".into(), "54000 a value may be at most 64 MiB"),
        ("SELECT array_fill(0, ARRAY[100000, 100000])".into(), "54000 array size"),
        ("SELECT (repeat('[', 1000) || repeat(']', 1000))::jsonb".into(), "54001 JSON may be nested"),
        ("SELECT ('[0' || repeat(',0', 5000000) || ']')::jsonb".into(), "54000 a jsonb document may hold"),
        ("INSERT INTO note VALUES ('b', repeat('x', 17000000))".into(), "54000 row is too big"),
        ("INSERT INTO note VALUES (repeat('x', 5000))".into(), "54000"),
        (format!("SET LOCAL temp_file_limit = '1MB'; SELECT n FROM {endless} ORDER BY -n"), "53400"),
        (
            "SELECT string_agg(repeat('x', 1000), '') FROM generate_series(1, 40000)".into(),
            "53200 query exceeds its memory budget",
        ),
        (numbered(10_001, "PREPARE p# AS SELECT;"), "54000"),
        (format!("DEALLOCATE ALL; BEGIN; {}", numbered(1001, "DECLARE c# CURSOR FOR SELECT;")), "54000"),
    ] {
        let refusal = refusal(&client, &sql).await;
        assert!(refusal.starts_with(expected), "{sql:.60}: {refusal}");
        assert_eq!(rows(&client, "ROLLBACK; SELECT * FROM note").await, "a kept", "{sql:.60}");
    }
}

#[tokio::test]
async fn a_transaction_spills_its_writes_and_is_refused_only_for_its_locks() {
    let cluster = capped_node(&["--transaction-memory-mb=4"]);
    let (node, client) = (&cluster.nodes[0], connect(&cluster.nodes[0]).await);
    rows(&client, "CREATE TABLE number (n bigint PRIMARY KEY, words text)").await;
    let before = node.peak_memory_mib();
    rows(&client, "BEGIN; INSERT INTO number SELECT n, repeat('x', 8000) FROM generate_series(1, 20000) n; ROLLBACK")
        .await;
    let taken = node.peak_memory_mib() - before;
    assert!(taken < 80, "160 MB of rows took {taken} MiB");

    rows(&client, "INSERT INTO number SELECT generate_series(1, 30000)").await;
    let refusal = refusal(&client, "BEGIN; SELECT FROM number FOR UPDATE").await;
    assert_eq!(refusal, "53200 the transaction exceeds its memory budget of 4 MiB");
    assert_eq!(rows(&client, "ROLLBACK; INSERT INTO number VALUES (0); SELECT count(*) FROM number").await, "30001");
}

#[tokio::test]
async fn sessions_that_each_fit_cannot_together_take_more_than_the_node_allows() {
    const REFUSAL: &str = "53200 this node's queries and transactions together exceed their memory";
    let cluster = capped_node(&["--total-memory-mb=32"]);
    let [holder, other] = [connect(&cluster.nodes[0]).await, connect(&cluster.nodes[0]).await];
    rows(&holder, "CREATE TABLE note (id int PRIMARY KEY, body text); INSERT INTO note VALUES (0, 'kept')").await;
    let large = "SELECT n, repeat(n::text, 10000) AS body FROM generate_series(1001, 1500) n";
    // Both take 20 MB, since a sort counts its keys as well as its rows.
    let sorted = format!("{large} WHERE n > 1250 ORDER BY body DESC");
    let sort = format!("SELECT count(body) FROM ({sorted} OFFSET 1) sorted");
    let sort_in_memory = format!("SET LOCAL temp_file_limit = 0; {sort}");
    let array = format!("SELECT cardinality(ARRAY(SELECT body FROM ({large}) l))");
    for (holds, frees) in [
        (format!("BEGIN; INSERT INTO note {large}"), "ROLLBACK"),
        (format!("BEGIN; SAVEPOINT s; INSERT INTO note {large}"), "ROLLBACK TO s"),
        (format!("COMMIT; BEGIN; DECLARE c CURSOR FOR {sorted}; FETCH c"), "CLOSE c"),
        (format!("DECLARE c CURSOR WITH HOLD FOR {large}; COMMIT"), "CLOSE c"),
    ] {
        assert_eq!(refusal(&holder, &holds).await, "none", "{holds}");
        assert_eq!(refusal(&other, &array).await, REFUSAL, "{holds}");
        assert!(refusal(&other, &sort_in_memory).await.starts_with("53400"), "{holds}");
        assert_eq!(rows(&other, &sort).await, "249");
        assert_eq!(rows(&other, "UPDATE note SET body = body WHERE id = 0 RETURNING body").await, "kept");
        rows(&holder, frees).await;
        assert_eq!(refusal(&other, &sort_in_memory).await, "none", "{holds}; {frees}");
    }

    // Their own budgets add up to more than the cap.
    let clients = join_all((0..16).map(|_| connect(&cluster.nodes[0]))).await;
    let endless = "SELECT ARRAY(SELECT repeat(n::text, 1000) FROM generate_series(1, 1000000000000) n)";
    assert_eq!(join_all(clients.iter().map(|client| refusal(client, endless))).await, [REFUSAL; 16]);
    assert_eq!(rows(&other, &sort).await, "249");
}

#[tokio::test(flavor = "multi_thread")]
async fn past_the_limits_on_sessions_and_transactions_only_the_newcomer_is_refused() {
    let cluster = capped_node(&["--max-connections=3", "--max-transactions=2"]);
    let node = &cluster.nodes[0];
    eventually("the session of `henge init` has ended", || node.metric("henge_sessions") == 0);
    let clients = join_all([node; 3].map(connect)).await;
    let refused = tokio_postgres::connect(&node.postgres_url(), NoTls).await.err().unwrap();
    assert_eq!(refused.code(), Some(&SqlState::TOO_MANY_CONNECTIONS));
    node.try_sql("SELECT 1").fails_with(&["too many clients"]);
    join_all(clients[..2].iter().map(|client| rows(client, "BEGIN"))).await;
    assert_eq!(try_rows(&clients[2], "BEGIN").await, Err(SqlState::INSUFFICIENT_RESOURCES));
    rows(&clients[0], "COMMIT").await;
    rows(&clients[2], "BEGIN").await;
    drop(clients);
    eventually("the sessions have ended", || node.try_sql("BEGIN").succeeded);
}

/// Current reads that the node answers alone, for longer than any lease lasts, with writes in between.
async fn assert_serves_under_its_lease(node: &Node) {
    let client = connect(node).await;
    let (mut streak, mut read) = (0, 0);
    while streak < 8 {
        rows(&client, "UPDATE counter SET value = value + 1 WHERE id = 1").await;
        let remote_reads = node.metric("henge_reads_remote_total");
        rows(&client, "SELECT value FROM counter WHERE id = 1").await;
        streak = if node.metric("henge_reads_remote_total") == remote_reads { streak + 1 } else { 0 };
        read += 1;
        assert!(read < 200, "the node keeps losing its lease");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// The node has one worker thread, so any statement that kept it would stop everything else there.
#[tokio::test]
async fn runaway_queries_stall_no_other_client_and_cost_no_lease() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(workload::SCHEMA);
    cluster.nodes[0].variables.push(("TOKIO_WORKER_THREADS", "1"));
    cluster.nodes[0].restart();
    cluster.wait_until_ready(0..3);
    let (node, endless) = (&cluster.nodes[0], "generate_series(1, 1000000000000) n");
    let runaways = [
        format!("SELECT n FROM {endless} ORDER BY -n LIMIT 8000"),
        format!("SELECT count(*) FROM {endless}, generate_series(1, 1000) m WHERE n + m < 0"),
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r".to_owned(),
        format!("SELECT count(md5(md5(repeat(n::text, 4000)) || repeat('x', 60000))) FROM {endless}"),
    ];
    let clients = join_all(runaways.iter().map(|_| connect(node))).await;
    let running = join_all(clients.iter().zip(&runaways).map(|(client, sql)| try_rows(client, sql)));
    let others = async {
        assert_serves_under_its_lease(node).await;
        node.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
    };
    assert_eq!(tokio::join!(running, others).0, vec![Err(SqlState::QUERY_CANCELED); runaways.len()]);

    // One call of a function, which cannot pause and would take hours.
    let one_step = clients[0].batch_execute("SELECT repeat('a', 4000000) LIKE '%' || repeat('a', 2000000) || 'b'");
    tokio::select! {
        biased;
        outcome = one_step => panic!("it ended: {outcome:?}"),
        () = assert_serves_under_its_lease(node) => {}
    }
}

/// Each client takes a turn on the node's one worker thread, so a round of them lasts far longer than a lease.
#[tokio::test]
async fn a_node_swamped_by_clients_stays_on_the_roster() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(workload::SCHEMA);
    cluster.nodes[2].variables.push(("TOKIO_WORKER_THREADS", "1"));
    cluster.nodes[2].restart();
    cluster.wait_until_ready(0..3);
    let clients = join_all((0..400).map(|_| connect(&cluster.nodes[2]))).await;
    let endless = "SELECT count(md5(repeat(n::text, 4000))) FROM generate_series(1, 1000000000000) n";
    let swamp = join_all(clients.iter().map(|client| try_rows(client, endless)));
    let watch = async {
        let (node, client) = (&cluster.nodes[0], connect(&cluster.nodes[0]).await);
        let mut rosters = Vec::<(u64, u64)>::new();
        while rosters.last_chunk::<20>().is_none_or(|last| last.iter().any(|roster| *roster != (last[0].0, 3))) {
            assert!(rosters.len() < 200, "the roster does not stay whole: {rosters:?}");
            tokio::time::sleep(Duration::from_millis(200)).await;
            rows(&client, "UPDATE counter SET value = value + 1 WHERE id = 1").await;
            rosters.push((node.metric("henge_views_started_total"), node.metric("henge_roster_nodes")));
        }
    };
    tokio::select! {
        outcomes = swamp => panic!("they ended: {outcomes:?}"),
        () = watch => {}
    }
}

/// A starved machine may change its view meanwhile, so the clients are ones that repeat a request safely.
#[tokio::test(flavor = "multi_thread")]
async fn writers_that_offer_more_than_the_log_takes_at_once_wait_and_all_succeed() {
    let cluster = Cluster::start(3);
    cluster.nodes[0].sql("CREATE TABLE blob (id int PRIMARY KEY, body text)");
    let write = async |id: i32| {
        let addresses = vec![cluster.nodes[id as usize % 3].address.clone()];
        let options = Options { addresses, retry_timeout: PATIENCE, ..Options::default() };
        let client = henge::client::Client::connect_with(options).await.unwrap();
        client.execute("INSERT INTO blob VALUES ($1, repeat('x', 1000000))", &[id.into()]).await.unwrap();
    };
    join_all((0..30).map(write)).await;
    cluster.wait_until_ready(0..3);
    assert_eq!(cluster.nodes[1].sql("SELECT count(*), sum(length(body)) FROM blob"), "30,30000000");
}

/// The first node holds no rows, so whatever it reads crosses the network.
#[test]
fn large_rows_and_their_history_can_be_read_from_another_replica_group() {
    let mut cluster = Cluster::start(1);
    let joining = cluster.add_nodes(1);
    cluster.admin(&["join", "2", &joining, "--wait"]).ok();
    cluster.admin(&["leave", "1", "--wait"]).ok();
    let (far, near, backup) = (&cluster.nodes[0], &cluster.nodes[1], cluster.path("backup").display().to_string());
    near.sql("CREATE TABLE blob (id int PRIMARY KEY, body text)");
    far.henge(&["backup", &backup]).ok();
    near.sql("INSERT INTO blob SELECT n, repeat('x', 15000000) FROM generate_series(1, 9) n");
    // Its old and new values are 270 MB, and a page never splits a transaction.
    near.sql("UPDATE blob SET body = repeat('y', 15000000)");
    far.henge(&["backup", &backup]).ok();

    near.sql("INSERT INTO blob VALUES (0, '')");
    for letter in ['a', 'b', 'c'] {
        near.sql(&format!("UPDATE blob SET body = repeat('{letter}', 2000000) WHERE id = 0"));
    }
    let letters = "SELECT string_agg(left(new ->> 'body', 1), '' ORDER BY position) FROM henge.log('blob', 0)";
    assert_eq!(far.sql(letters), "abc");
}
