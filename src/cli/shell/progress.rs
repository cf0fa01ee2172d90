//! A line on the terminal that says how far a large transaction has got. It comes from `henge.progress`.

use henge_client::{Client, Result, Session, Value};
use indicatif::{HumanBytes, HumanCount, ProgressBar};
use std::time::Duration;

/// A statement that ends sooner costs no query.
const ASK_EVERY: Duration = Duration::from_secs(1);

/// Both name the session, since a process id is unique only on its node.
const ASK: &str = "SELECT stage, writes, writes_done, bytes FROM henge.progress JOIN pg_stat_activity USING (pid) \
                   WHERE pid || ' ' || extract(epoch FROM backend_start) = $1";
const NAME: &str =
    "SELECT pid || ' ' || extract(epoch FROM backend_start) FROM pg_stat_activity WHERE pid = pg_backend_pid()";

/// The name by which [`show`] finds the session.
pub async fn name_of(session: &mut Session) -> Result<String> {
    session.query(NAME, &[]).await?.scalar()
}

/// Keeps the line up to date, and clears it when this future is dropped.
pub async fn show(client: &Client, session: Option<&str>) -> std::convert::Infallible {
    let Some(session) = session else { return std::future::pending().await };
    let mut line = None;
    loop {
        tokio::time::sleep(ASK_EVERY).await;
        if let Ok(Some(text)) = ask(client, session).await {
            line.get_or_insert_with(ProgressBar::new_spinner).set_message(text);
        }
    }
}

async fn ask(client: &Client, session: &str) -> Result<Option<String>> {
    let rows = client.query(ASK, &[Value::from(session)]).await?;
    let Some(row) = rows.first() else { return Ok(None) };
    let count = |column| row.get::<Option<i64>>(column).map(|count| count.unwrap_or_default() as u64);
    Ok(Some(describe(&row.get::<String>(0)?, count(1)?, count(2)?, count(3)?)))
}

fn describe(stage: &str, writes: u64, done: u64, bytes: u64) -> String {
    let size = format!("{} rows and index entries, {}", HumanCount(writes), HumanBytes(bytes));
    match stage {
        "storing" | "applying" => format!("{stage}: {}% of {size}", (100 * done / writes.max(1)).min(100)),
        _ => format!("{stage}: {size}"),
    }
}
