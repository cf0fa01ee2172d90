//! Random concurrent SQL (`tests/random_sql`) over the PostgreSQL protocol, while nodes are killed and paused.
//!
//! `HENGE_SEEDS=100..200` chooses the seeds. A seed repeats the mix of statements and the fault, though not the timing.

#[path = "../random_sql/mod.rs"]
mod random_sql;

use crate::harness::{Cluster, PATIENCE};
use crate::postgres::try_rows;
use futures::future::join_all;
use parking_lot::Mutex;
use random_sql::statement::SCHEMA;
use random_sql::{Connection, Generator, History, Mix, Transaction, run_transaction};
use rustix::process::Signal;
use std::time::{Duration, Instant};
use tokio::time::sleep;
use tokio_postgres::{Client, NoTls};

const NODES: usize = 3;
const CLIENTS: usize = 6;
const TRANSACTIONS_PER_CLIENT: usize = 40;

impl Connection for Client {
    async fn run(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let rows = try_rows(self, sql).await.map_err(|code| code.code().to_owned())?;
        Ok(rows.lines().map(str::to_owned).collect())
    }
}

/// Waits for a node that is down.
async fn connect(url: &str) -> Client {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match tokio_postgres::connect(url, NoTls).await {
            Ok((client, connection)) => {
                tokio::spawn(connection);
                return client;
            }
            Err(error) => assert!(Instant::now() < deadline, "{url}: {error:?}"),
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn run_client(url: &str, generator: &Mutex<Generator>, history: &History) {
    let mut client = connect(url).await;
    for _ in (0..TRANSACTIONS_PER_CLIENT).take_while(|_| !history.is_full()) {
        if client.is_closed() {
            client = connect(url).await;
        }
        let transaction = generator.lock().transaction();
        run_transaction(&mut client, &transaction, history).await;
    }
}

async fn disturb(cluster: &mut Cluster, seed: u64) {
    let victim = (seed / 4) as usize % NODES;
    sleep(Duration::from_millis(500)).await;
    match seed % 4 {
        0 => cluster.nodes[victim].restart(),
        1 => {}
        2 => cluster.nodes[victim].signal(Signal::STOP),
        _ => cluster.isolate(victim),
    }
    // Long enough for the others to go on without it.
    sleep(Duration::from_secs(if seed % 4 >= 2 { 3 } else { 0 })).await;
    cluster.nodes[victim].signal(Signal::CONT);
    cluster.heal();
}

#[tokio::test]
async fn any_seed_has_a_serial_order() {
    let seeds = std::env::var("HENGE_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("HENGE_SEEDS is like 100..200");
    let mut cluster = Cluster::start(NODES);
    let urls = Vec::from_iter(cluster.nodes.iter().map(|node| node.postgres_url()));
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        cluster.wait_until_ready(0..NODES);
        let afresh = format!("DROP TABLE IF EXISTS step, task, note, child, root; DROP ROLE IF EXISTS clerk; {SCHEMA}");
        while let Err(code) = connect(&urls[0]).await.run(&afresh).await {
            assert!(code == "40001" || code == "40P01", "{code}");
        }

        let (generator, history) =
            (Mutex::new(Generator::at_both_levels(seed, Mix::of_seed(seed))), History::default());
        let clients = join_all((0..CLIENTS).map(|client| run_client(&urls[client % NODES], &generator, &history)));
        tokio::join!(clients, disturb(&mut cluster, seed));

        cluster.wait_until_ready(0..NODES);
        assert!(run_transaction(&mut connect(&urls[0]).await, &Transaction::audit(), &history).await);
        let summary = history.check().unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        let (answers, commits, in_doubt) = (summary.answers, summary.commits, summary.in_doubt);
        println!("seed {seed}: {answers} answers, {commits} commits, {in_doubt} in doubt");
        assert!(commits > 0);
    }
}
