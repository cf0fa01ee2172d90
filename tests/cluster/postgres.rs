//! Sessions over the PostgreSQL protocol that answer in text.

use crate::harness::{Node, PATIENCE};
use std::time::{Duration, Instant};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub async fn connect(node: &Node) -> Client {
    let (client, connection) = tokio_postgres::connect(&node.postgres_url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn query(client: &Client, sql: &str) -> Result<String, tokio_postgres::Error> {
    let messages = tokio::time::timeout(PATIENCE, client.simple_query(sql)).await.expect(sql)?;
    let lines = messages.iter().filter_map(|message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join(" "))
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

/// Rows on lines, with spaces between their values.
pub async fn rows(client: &Client, sql: &str) -> String {
    query(client, sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"))
}

pub async fn try_rows(client: &Client, sql: &str) -> Result<String, SqlState> {
    query(client, sql).await.map_err(|error| error.code().cloned().unwrap_or(SqlState::CONNECTION_FAILURE))
}

pub async fn wait_for_rows(client: &Client, sql: &str, expected: &str) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = try_rows(client, sql).await;
        if found.as_deref() == Ok(expected) {
            return;
        }
        assert!(Instant::now() < deadline, "{sql} still gives {found:?}, not {expected:?}");
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
}
