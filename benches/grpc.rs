//! The point workloads through the gRPC API, against a loaded cluster. `benches/run grpc` runs it.

use henge::client::{Client, Result};
use std::time::{Duration, Instant};

const WORKLOADS: [(&str, &str); 2] = [
    ("point-read", "SELECT url FROM photos WHERE user_id = $1 AND photo_id = 7"),
    ("point-write", "UPDATE users SET uploads = uploads + 1 WHERE user_id = $1"),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().expect("settings are numbers"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Some(address) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        eprintln!("this needs a loaded cluster: use `benches/run grpc`");
        return Ok(());
    };
    let client = Client::connect([address]).await?;
    let (clients, seconds) = (setting("CLIENTS", 32), setting("SECS", 5));
    println!("{:12} {:8} {:>9} {:>9} {:>9}", "workload", "call", "a second", "p50 ms", "p99 ms");
    for (name, sql) in WORKLOADS {
        for (call, in_session) in [("Session", true), ("Execute", false)] {
            let end = Instant::now() + Duration::from_secs(seconds);
            let runs = (0..clients).map(|_| repeat(&client, sql, in_session, end));
            let mut latencies = futures::future::try_join_all(runs).await?.concat();
            latencies.sort();
            let percentile = |rank: usize| latencies[latencies.len() * rank / 100].as_secs_f64() * 1e3;
            println!(
                "{name:12} {call:8} {:9} {:9.3} {:9.3}",
                latencies.len() as u64 / seconds,
                percentile(50),
                percentile(99)
            );
        }
    }
    Ok(())
}

/// Outside a session, every write also stores its at-most-once record.
async fn repeat(client: &Client, sql: &str, in_session: bool, end: Instant) -> Result<Vec<Duration>> {
    let (mut session, users, mut latencies) = (client.session().await?, setting("USERS", 10_000) as i64, Vec::new());
    while Instant::now() < end {
        let (user, start) = ([rand::random_range(1..=users).into()], Instant::now());
        let count = if in_session { session.execute(sql, &user).await? } else { client.execute(sql, &user).await? };
        assert_eq!(count, 1);
        latencies.push(start.elapsed());
    }
    Ok(latencies)
}
