//! The Rust client: fail-over, parameters and a retried transaction.
//!
//! With `henge demo` running: `cargo run --example rust_client [ADDR...]`

use henge::client::{Client, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let mut addresses: Vec<String> = std::env::args().skip(1).collect();
    if addresses.is_empty() {
        addresses = (7400..7403).map(|port| format!("127.0.0.1:{port}")).collect();
    }
    println!("{}", run(addresses).await?);
    Ok(())
}

pub async fn run(addresses: Vec<String>) -> Result<String> {
    let client = Client::connect(addresses).await?;
    client.execute("CREATE TABLE IF NOT EXISTS wallet (id int PRIMARY KEY, coins int) ENTITY GROUP ROOT", &[]).await?;
    client
        .execute("INSERT INTO wallet VALUES ($1, 100), ($2, 0) ON CONFLICT DO NOTHING", &[1.into(), 2.into()])
        .await?;

    // The closure may run several times, and commits once.
    let moved = client
        .transaction(async |txn| {
            let half = txn.query("SELECT coins FROM wallet WHERE id = 1 FOR UPDATE", &[]).await?.scalar::<i32>()? / 2;
            txn.execute("UPDATE wallet SET coins = coins - $1 WHERE id = 1", &[half.into()]).await?;
            txn.execute("UPDATE wallet SET coins = coins + $1 WHERE id = 2", &[half.into()]).await?;
            Ok(half)
        })
        .await?;

    let total: i64 = client.query("SELECT sum(coins) FROM wallet", &[]).await?.scalar()?;
    Ok(format!("Moved {moved} coins; the wallets hold {total}."))
}
