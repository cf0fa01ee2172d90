//! PostgreSQL's own tools, and drivers and ORMs, against three nodes. `make test` installs them.

mod protocol;
mod routines;

use crate::harness::{Cluster, Node, Output, eventually, run, shared_file};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn psql_at(url: &str, arguments: &[&str]) -> Output {
    run(Command::new("psql").args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]).args(arguments))
}

fn psql(node: &Node, sql: &str) -> String {
    psql_at(&node.postgres_url(), &["-c", sql]).ok().trim().to_owned()
}

/// Makes a database at one node, and returns its URL at another.
fn new_database(cluster: &Cluster, name: &str) -> String {
    psql(&cluster.nodes[0], &format!("CREATE DATABASE {name}"));
    format!("postgresql://henge@127.0.0.1:{}/{name}", cluster.nodes[1].postgres_port)
}

#[test]
fn drivers_and_orms() {
    let cluster = Cluster::start(3);
    for client in ["psycopg", "asyncpg", "sqlalchemy", "django"] {
        let mut python = Command::new(format!("{ROOT}/target/clients/bin/python"));
        python.args(["-B", &format!("{ROOT}/tests/clients/with_{client}.py")]);
        run(python.env("DATABASE_URL", new_database(&cluster, client))).ok();
    }
    let mut node = Command::new("node");
    run(node.arg(format!("{ROOT}/tests/clients/with_node.js")).env("DATABASE_URL", new_database(&cluster, "node")))
        .ok();
}

#[test]
fn psql_loads_a_dump_and_describes_it() {
    let cluster = Cluster::start(3);
    let (node, other) = (&cluster.nodes[0], &cluster.nodes[2]);
    psql_at(&node.postgres_url(), &["-f", &format!("{ROOT}/tests/clients/shop_dump.sql")]).ok();
    assert_eq!(psql(other, "SELECT * FROM sales.spending ORDER BY 1"), "ann@example.com|12.50\nbob@example.com|7.00");
    assert_eq!(
        psql(other, "INSERT INTO sales.purchase (customer_id, total) VALUES (2, 1) RETURNING id, cents"),
        "4|100"
    );
    for (command, expected) in [
        ("\\dt", "public|customer|table|henge"),
        ("\\di", "public|customer_email_key|index|henge|customer"),
        ("\\l", "henge|henge|UTF8"),
        ("\\du", "henge|Superuser"),
        ("\\d customer", "email|character varying(60)||not null"),
    ] {
        let shown = psql(other, command);
        assert!(shown.contains(expected), "{command}: {shown}");
    }
    let file = cluster.write("people.csv", "email,tags\ncy@example.com,\"{x,y}\"\n");
    psql(node, &format!("\\copy customer (email, tags) FROM '{file}' CSV HEADER"));
    assert_eq!(psql(other, "\\copy (SELECT id, tags, profile FROM customer WHERE id > 2) TO STDOUT"), "3\t{x,y}\t\\N");
}

#[test]
#[cfg_attr(not(has_chinook), ignore = "needs ../shared/data/Chinook_PostgreSql.sql")]
fn chinook_loads_unmodified() {
    let script = shared_file("data/Chinook_PostgreSql.sql");
    let cluster = Cluster::start(3);
    psql_at(&cluster.nodes[0].postgres_url(), &["-f", &script]).ok();
    let totals = "SELECT (SELECT count(*) FROM playlist_track), sum(unit_price * quantity) FROM invoice_line";
    assert_eq!(
        psql_at(&cluster.nodes[2].postgres_url(), &["-c", "\\c chinook", "-c", totals]).ok().trim(),
        "8715|2328.60"
    );
}

#[test]
fn pgbench_keeps_its_books_in_every_mode() {
    let cluster = Cluster::start(3);
    run(Command::new("pgbench").args(["-i", "-q", &cluster.nodes[0].postgres_url()])).ok();
    for (node, mode) in cluster.nodes.iter().zip(["simple", "extended", "prepared"]) {
        let options = ["-n", "-c", "4", "-t", "25", "--max-tries", "100", "-M", mode];
        run(Command::new("pgbench").args(options).arg(node.postgres_url())).ok();
    }
    let books = "SELECT count(*), sum(delta) = ALL (ARRAY[(SELECT sum(abalance) FROM pgbench_accounts),
        (SELECT sum(tbalance) FROM pgbench_tellers), (SELECT sum(bbalance) FROM pgbench_branches)]) FROM pgbench_history";
    assert_eq!(psql(&cluster.nodes[1], books), "300|t");
}

async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

struct Script(tokio_postgres::Client);

#[async_trait::async_trait]
impl sqllogictest::AsyncDB for Script {
    type Error = tokio_postgres::Error;
    type ColumnType = sqllogictest::DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<sqllogictest::DBOutput<Self::ColumnType>, Self::Error> {
        let mut rows = Vec::new();
        for message in self.0.simple_query(sql).await? {
            if let tokio_postgres::SimpleQueryMessage::Row(row) = message {
                let text = |index| row.get(index).map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text });
                rows.push((0..row.len()).map(|index| text(index).to_owned()).collect());
            }
        }
        Ok(sqllogictest::DBOutput::Rows { types: Vec::new(), rows })
    }

    async fn shutdown(&mut self) {}

    fn error_sql_state(error: &Self::Error) -> Option<String> {
        error.code().map(|code| code.code().to_owned())
    }
}

#[tokio::test]
async fn application_scripts() {
    let cluster = Cluster::start(3);
    for (index, script) in std::fs::read_dir(format!("{ROOT}/tests/sql/apps")).unwrap().enumerate() {
        let url = new_database(&cluster, &format!("app{index}"));
        let mut runner = sqllogictest::Runner::new(|| async { Ok(Script(connect(&url).await)) });
        runner.run_file_async(script.unwrap().path()).await.unwrap();
    }
}

#[tokio::test]
async fn an_advisory_lock_holds_across_nodes_until_its_node_dies() {
    let mut cluster = Cluster::start(3);
    let holder = connect(&cluster.nodes[0].postgres_url()).await;
    holder.batch_execute("SELECT pg_advisory_lock(42)").await.unwrap();
    // For longer than a lease lasts unrenewed.
    let waiting = ["-c", "SET lock_timeout = '12s'", "-c", "SELECT pg_advisory_lock(42)"];
    psql_at(&cluster.nodes[1].postgres_url(), &waiting).fails_with(&["lock timeout"]);
    cluster.nodes[0].kill();
    eventually("the lock is free", || {
        psql_at(&cluster.nodes[2].postgres_url(), &["-c", "SELECT pg_try_advisory_lock(42)"]).stdout.trim() == "t"
    });
}

#[tokio::test]
async fn a_node_that_is_cut_off_ends_the_sessions_that_hold_advisory_locks() {
    let cluster = Cluster::start(3);
    let holder = connect(&cluster.nodes[2].postgres_url()).await;
    holder.batch_execute("SELECT pg_advisory_lock(42); SET henge.read_mode = snapshot").await.unwrap();
    cluster.isolate(2);
    eventually("the lock is free", || {
        psql_at(&cluster.nodes[0].postgres_url(), &["-c", "SELECT pg_try_advisory_lock(42)"]).stdout.trim() == "t"
    });
    assert!(holder.batch_execute("SELECT 1").await.is_err());
    let stale_read = ["-c", "SET henge.read_mode = snapshot", "-c", "SELECT 1"];
    assert_eq!(psql_at(&cluster.nodes[2].postgres_url(), &stale_read).ok().trim(), "1");
}

#[test]
fn a_role_with_a_password_must_give_it() {
    let cluster = Cluster::start(1);
    psql(&cluster.nodes[0], "CREATE USER ann PASSWORD 'sesame'; CREATE ROLE staff");
    let log_in = |user: &str| {
        psql_at(&cluster.nodes[0].postgres_url().replacen("henge", user, 1), &["-w", "-c", "SELECT current_user"])
    };
    assert_eq!(log_in("ann:sesame").ok().trim(), "ann");
    log_in("ann:wrong").fails_with(&["password authentication failed"]);
    log_in("staff").fails_with(&["not permitted to log in"]);
    assert!(!cluster.nodes[0].log().contains("sesame"));
}
