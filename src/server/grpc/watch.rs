//! The change feed.
//!
//! It polls the entity groups' logs in timestamp order, as any reader might, so it holds nothing that a
//! writer waits for, and its cursor is good at every node and across shard moves.

use super::proto::watch_event::{Change, Kind};
use super::proto::{WatchEvent, WatchRequest};
use super::{Sender, send};
use crate::entity::catalog::{Catalog, Privilege, Table};
use crate::entity::{Db, LogEntry};
use crate::err;
use crate::server::Server;
use crate::server::reading::{find_group, find_table, reader, reader_at};
use crate::sql::history::{ChangeDecoder, RowChange};
use crate::sql::{Session, functions};
use crate::storage::GroupKey;
use crate::types::value::Utc;
use crate::types::{Oid, Result, Timestamp};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const QUIET_MARK_INTERVAL: Duration = Duration::from_secs(1);
const CURSOR_VERSION: &str = "1";

/// Everything before `time` has been sent, and so have the first `sent` of the changes at `time`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    time: Timestamp,
    sent: u64,
}

impl Cursor {
    fn after(time: Timestamp) -> Self {
        Self { time: Timestamp(time.0.saturating_add(1)), sent: 0 }
    }

    fn parse(text: &str) -> Result<Self> {
        let numbers = |text: &str| {
            let (time, sent) = text.strip_prefix(CURSOR_VERSION)?.strip_prefix('-')?.split_once('-')?;
            Some(Self { time: Timestamp(u64::from_str_radix(time, 16).ok()?), sent: sent.parse().ok()? })
        };
        numbers(text).ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "\"{text}\" is not a cursor of the change feed"))
    }

    fn event(self, kind: Kind) -> WatchEvent {
        WatchEvent { cursor: format!("{CURSOR_VERSION}-{:x}-{}", self.time.0, self.sent), kind: Some(kind) }
    }
}

struct Subject {
    role: Oid,
    database: Oid,
    table: Option<Oid>,
    /// If set, `table` is its root.
    group: Option<GroupKey>,
}

impl Subject {
    fn new(db: &Db, request: &WatchRequest, context: &functions::Context) -> Result<Self> {
        let (table, group) = match (request.table.as_str(), &request.group_key[..]) {
            ("", []) => (None, None),
            (table, []) => (Some(find_table(table, context)?.id), None),
            (root, key) => find_group(db, root, key, context).map(|(root, group)| (Some(root.id), Some(group)))?,
        };
        Ok(Self { role: context.role, database: context.database, table, group })
    }

    /// Privileges are those of now, whenever the change was made.
    fn includes(&self, entry: &LogEntry, table: &Table, catalog: &Catalog) -> bool {
        let is_named = match (self.table, &self.group) {
            (None, _) => catalog.database_of(table.schema) == Some(self.database),
            (Some(id), None) => table.id == id,
            (Some(root), Some(group)) => {
                table.root.unwrap_or(table.id) == root && entry.group.values() == group.values()
            }
        };
        is_named && (catalog.is_superuser(self.role) || catalog.has_privilege(self.role, table.id, Privilege::Select))
    }

    fn check(&self, catalog: &Catalog) -> Result<()> {
        catalog.check_privilege(self.role, self.database, Privilege::Connect)?;
        match self.table {
            Some(table) if catalog.table(table).is_none() => Err(err!(UNDEFINED_TABLE, "the table has been dropped")),
            Some(table) => catalog.check_privilege(self.role, table, Privilege::Select),
            None => Ok(()),
        }
    }
}

pub async fn follow(
    server: &Server,
    session: Session,
    request: WatchRequest,
    sender: Sender<WatchEvent>,
) -> Result<()> {
    let db = &server.engine()?.db().clone();
    let first = reader(db).await?;
    let subject = Subject::new(db, &request, &functions::Context { catalog: first.catalog(), ..session.context() })?;
    subject.check(&first.catalog())?;
    let now = Cursor::after(first.read_timestamp().await?);
    let mut cursor = if request.cursor.is_empty() { now } else { Cursor::parse(&request.cursor)? };
    drop(first);

    let mut last_mark: Option<Instant> = None;
    loop {
        server.engine()?;
        session.termination().map_or(Ok(()), Err)?;
        let txn = reader(db).await?;
        let (entries, through) = txn.changes(cursor.time.just_before()).await?;
        let has_sent = send_changes(db, &entries, cursor, &subject, &txn.catalog(), &sender).await?;
        subject.check(&txn.catalog())?;
        cursor = cursor.max(Cursor::after(through));
        if has_sent || last_mark.is_none_or(|sent| sent.elapsed() >= QUIET_MARK_INTERVAL) {
            // The last microsecond may not be complete.
            send(&sender, cursor.event(Kind::Resolved(through.unix_micros() as i64 - 1))).await?;
            last_mark = Some(Instant::now());
        }
        if through >= txn.read_timestamp().await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns whether any was of interest.
async fn send_changes(
    db: &Db,
    entries: &[LogEntry],
    start: Cursor,
    subject: &Subject,
    catalog: &Catalog,
    sender: &Sender<WatchEvent>,
) -> Result<bool> {
    let mut decoder = ChangeDecoder::new(catalog);
    let (mut cursor, mut has_sent) = (Cursor { sent: 0, ..start }, false);
    for entry in entries {
        if !decoder.knows(entry) {
            decoder = match ChangeDecoder::new(catalog) {
                current if current.knows(entry) => current,
                _ => ChangeDecoder::new(&reader_at(db, entry.committed_at).await?.catalog()),
            };
        }
        cursor = cursor.max(Cursor { time: entry.committed_at, sent: 0 });
        for change in decoder.decode(entry, &Utc)? {
            cursor.sent += 1;
            if cursor > start && subject.includes(entry, &change.table, catalog) {
                send(sender, cursor.event(Kind::Change(describe(change, entry, catalog)))).await?;
                has_sent = true;
            }
        }
    }
    Ok(has_sent)
}

fn describe(change: RowChange, entry: &LogEntry, catalog: &Catalog) -> Change {
    Change {
        table: catalog.qualified_name(change.table.schema, &change.table.name),
        operation: change.operation.name().into(),
        key: change.key.to_string(),
        old: change.old.map(|row| row.to_string()),
        new: change.new.map(|row| row.to_string()),
        position: entry.position,
        transaction: entry.txn.0,
        committed_at: entry.committed_at.unix_micros() as i64,
    }
}
