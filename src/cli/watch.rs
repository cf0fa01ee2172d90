//! `henge watch`: the change feed, as one JSON object a line.

use crate::{Connection, format_time};
use clap::Args;
use henge_client::proto::watch_event::Kind;
use henge_client::proto::{WatchEvent, WatchRequest};
use henge_client::{Client, Error, Result, query_client};
use serde_json::Value;
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Watch {
    /// Without it, every table of the database that the role may read
    table: Option<String>,
    /// With a root table, the key of one entity group
    #[arg(allow_negative_numbers = true)]
    key: Vec<String>,
    /// Resume after the line that carried this cursor, instead of starting from now
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Watch {
    /// Goes on until it is interrupted, at another node if need be.
    pub async fn run(self) -> Result<()> {
        let client = self.connection.connect().await?;
        let (table, cursor) = (self.table.unwrap_or_default(), self.cursor.unwrap_or_default());
        let mut request = WatchRequest { database: self.connection.database, table, group_key: self.key, cursor };
        let mut last_event = None;
        loop {
            let error = follow(&client, &mut request, &mut last_event).await;
            let is_worth_retrying = last_event.is_some_and(|at| at.elapsed() < client.options().retry_timeout);
            if !(client.move_on_from(&error) && is_worth_retrying) {
                return Err(error);
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}

async fn follow(client: &Client, request: &mut WatchRequest, last_event: &mut Option<Instant>) -> Error {
    let following = async {
        let mut events =
            client.call(request.clone(), async |channel, call| query_client(channel).watch(call).await).await?;
        while let Some(event) = events.message().await? {
            writeln!(stdout(), "{}", line(&event))?;
            (request.cursor, *last_event) = (event.cursor, Some(Instant::now()));
        }
        Ok(crate::err!(CONNECTION_FAILURE, "the node ended the feed"))
    };
    following.await.unwrap_or_else(|error| error)
}

fn line(event: &WatchEvent) -> String {
    let quoted = |text: &str| Value::from(text).to_string();
    let document = |row: &Option<String>| row.clone().unwrap_or("null".into());
    let mut fields = match (&event.kind, &event.table_change) {
        (Some(Kind::Change(change)), _) => vec![
            ("table", quoted(&change.table)),
            ("operation", quoted(&change.operation)),
            ("key", change.key.clone()),
            ("old", document(&change.old)),
            ("new", document(&change.new)),
            ("position", change.position.to_string()),
            // As text, since it is too large for JavaScript's numbers.
            ("transaction", quoted(&change.transaction.to_string())),
            ("committed_at", quoted(&format_time(change.committed_at))),
        ],
        (_, Some(change)) if change.operation == "ERASE" => vec![
            ("table", quoted(&change.table)),
            ("table_change", quoted(&change.operation)),
            ("key", document(&change.old)),
            ("committed_at", quoted(&format_time(change.committed_at))),
        ],
        (_, Some(change)) => vec![
            ("table", quoted(&change.table)),
            ("table_change", quoted(&change.operation)),
            ("old_definition", document(&change.old)),
            ("new_definition", document(&change.new)),
            ("committed_at", quoted(&format_time(change.committed_at))),
        ],
        (Some(Kind::Resolved(time)), None) => vec![("resolved", quoted(&format_time(*time)))],
        (None, None) => Vec::new(),
    };
    fields.push(("cursor", quoted(&event.cursor)));
    format!("{{{}}}", fields.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect::<Vec<_>>().join(", "))
}
