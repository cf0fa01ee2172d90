//! Idle connections, against a low limit on open files.

use crate::harness::{Cluster, eventually};
use crate::postgres::{connect, rows};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::Write;
use std::net::TcpStream;
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

const OPEN_FILES_MAX: u64 = 256;

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_on_every_port_leave_storage_and_peers_their_descriptors() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut cluster = Cluster::start(3);
    let node = &cluster.nodes[0];
    node.limit(Resource::Nofile, OPEN_FILES_MAX);
    let client = connect(node).await;
    rows(&client, "CREATE TABLE note (id int PRIMARY KEY, body text)").await;

    let mut sessions = Vec::new();
    let refusal = loop {
        match tokio_postgres::connect(&node.postgres_url(), NoTls).await {
            Ok(session) => sessions.push(session),
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.code(), Some(&SqlState::TOO_MANY_CONNECTIONS));
    assert!(refusal.as_db_error().unwrap().detail().unwrap().contains("open files"));

    // Each kind alone would take every descriptor. Some say nothing, and some stop after a first word.
    let (postgres, http) = (format!("127.0.0.1:{}", node.postgres_port), format!("127.0.0.1:{}", node.http_port));
    let mut idle = Vec::new();
    for (address, word) in [
        (&node.address, "PRI"),
        (&node.address, "H"),
        (&node.address, ""),
        (&http, "GET"),
        (&http, ""),
        (&postgres, ""),
    ] {
        for _ in 0..OPEN_FILES_MAX {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.write_all(word.as_bytes()).unwrap();
            idle.push(socket);
        }
    }

    // With one peer gone and the other restarted, nothing commits unless new connections are made both ways.
    cluster.nodes[2].kill();
    cluster.nodes[1].restart();
    eventually("the two nodes commit", || {
        cluster.nodes[1].try_sql("INSERT INTO note VALUES (0) ON CONFLICT DO NOTHING").succeeded
    });

    // This fills a file of the redo log, so that storage opens new ones.
    let redo_files = || {
        Vec::from_iter(std::fs::read_dir(cluster.nodes[0].data.join("redo")).unwrap().map(|file| file.unwrap().path()))
    };
    let first_files = redo_files();
    let mut count = 0;
    while redo_files().iter().any(|file| first_files.contains(file)) {
        count += 1;
        assert!(count < 200, "the redo log is never renewed");
        let insert = format!("INSERT INTO note VALUES ({count}, repeat('x', 2000000))");
        // A starved machine may change its view meanwhile.
        let _ = client.batch_execute(&insert).await;
    }
    assert_eq!(rows(&client, "SELECT id FROM note WHERE id = 0").await, "0");
    assert!(!cluster.nodes[0].log().contains("Too many open files"));

    drop((sessions, idle));
    eventually("clients are served again", || cluster.nodes[0].try_sql("SELECT 1").succeeded);
}
