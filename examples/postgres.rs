//! An ordinary PostgreSQL driver, with tables that declare their entity groups.
//!
//! With `henge demo` running: `cargo run --example postgres [URL]`

use tokio_postgres::{Error, NoTls};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS author (author_id int PRIMARY KEY, notes int NOT NULL) ENTITY GROUP ROOT;
    CREATE TABLE IF NOT EXISTS note (author_id int, note_id int, body text, PRIMARY KEY (author_id, note_id))
        IN TABLE author, ENTITY GROUP KEY (author_id) REFERENCES author;
    INSERT INTO author VALUES (1, 0) ON CONFLICT DO NOTHING";

#[tokio::main]
async fn main() -> Result<(), Error> {
    println!("{}", run(&std::env::args().nth(1).unwrap_or("postgresql://henge@127.0.0.1:5433/henge".into())).await?);
    Ok(())
}

pub async fn run(url: &str) -> Result<String, Error> {
    let (mut client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute(SCHEMA).await?;

    // Both rows are in one entity group, so this commits in one round trip between the sites.
    let txn = client.transaction().await?;
    let count = "UPDATE author SET notes = notes + 1 WHERE author_id = $1 RETURNING notes";
    let note_id: i32 = txn.query_one(count, &[&1]).await?.get(0);
    txn.execute("INSERT INTO note VALUES ($1, $2, $3)", &[&1, &note_id, &"Buy film"]).await?;
    txn.commit().await?;

    let latest = "SELECT body FROM note WHERE author_id = $1 ORDER BY note_id DESC LIMIT 1";
    let body: String = client.query_one(latest, &[&1]).await?.get(0);
    Ok(format!("Note {note_id} says: {body}"))
}
