//! The change feed.
//!
//! It polls the entity groups' logs in timestamp order, as any reader might, so it holds nothing that a
//! writer waits for, and its cursor is good at every node and across shard moves. Schema changes take their
//! place in that order, and each row is described by the schema of its own moment. What the role may see of them is
//! decided by the catalog of the moment at which they are read from the logs.

mod tables;

use super::proto::watch_event::{Change, Kind};
use super::proto::{WatchEvent, WatchRequest};
use super::{Sender, send};
use crate::Server;
use crate::reading::{catalog_change_times, find_group, find_table, reader};
use henge_base::{Oid, Result, Timestamp, err};
use henge_catalog::{Catalog, Privilege, Table, TableKind, TxnCatalog};
use henge_entity::{Db, LogEntry, LogPlace, Txn};
use henge_sql::history::{ChangeDecoder, RowChange, StoredChange, Viewer};
use henge_sql::{Session, erasure, functions};
use henge_storage::GroupKey;
use std::sync::Arc;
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
        let cursor = format!("{CURSOR_VERSION}-{:x}-{}", self.time.0, self.sent);
        WatchEvent { cursor, kind: Some(kind), table_change: None }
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
    fn new(db: &Db, request: &WatchRequest, context: &functions::SessionContext) -> Result<Self> {
        let (table, group) = match (request.table.as_str(), &request.group_key[..]) {
            ("", []) => (None, None),
            (table, []) => (Some(find_table(table, context)?.id), None),
            (root, key) => find_group(db, root, key, context).map(|(root, group)| (Some(root.id), Some(group)))?,
        };
        Ok(Self { role: context.role, database: context.database, table, group })
    }

    /// `then` is the catalog that `table` comes from.
    fn includes(&self, table: &Table, then: &Catalog) -> bool {
        match (self.table, &self.group) {
            (None, _) => then.database_of(table.schema) == Some(self.database),
            (Some(id), None) => table.id == id,
            (Some(root), Some(_)) => table.root.unwrap_or(table.id) == root,
        }
    }

    fn includes_group(&self, group: &GroupKey) -> bool {
        self.group.as_ref().is_none_or(|own| own.values() == group.values())
    }

    /// A dropped table passes, since its feed must go on until it has told of the drop.
    fn check_privileges(&self, now: &Catalog, viewer: &mut Viewer) -> Result<()> {
        now.check_privilege(self.role, self.database, Privilege::Connect)?;
        match self.table {
            Some(table) if !self.is_dropped(now) => viewer.check_following(table),
            _ => Ok(()),
        }
    }

    fn is_dropped(&self, now: &Catalog) -> bool {
        self.table.is_some_and(|table| now.table(table).is_none())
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
    let subject =
        Subject::new(db, &request, &functions::SessionContext { catalog: first.catalog(), ..session.context() })?;
    subject.check_privileges(&first.catalog(), &mut viewer_of(&session, &first))?;
    let now = Cursor::after(first.read_timestamp().await?);
    let mut cursor = if request.cursor.is_empty() { now } else { Cursor::parse(&request.cursor)? };

    // An erasure takes changes out of a transaction that the consumer may be in the middle of, and so moves the count.
    if cursor.sent > 0 && erasure::all_records(&first).await?.iter().any(|record| record.erased_at > cursor.time) {
        cursor.sent = 0;
    }
    drop(first);

    let mut last_mark: Option<Instant> = None;
    loop {
        server.engine()?;
        session.termination().map_or(Ok(()), Err)?;
        let txn = reader(db).await?;
        let mut viewer = viewer_of(&session, &txn);
        subject.check_privileges(&txn.catalog(), &mut viewer)?;
        let (entries, end) = txn.changes(LogPlace::after(cursor.time.just_before())).await?;
        let through = end.splits().unwrap_or(end.complete_through());
        let page = Page::send(&txn, &subject, viewer, &sender, cursor, &entries, end);
        let (has_sent, is_caught_up) = (page.await?, through >= txn.read_timestamp().await?);
        if is_caught_up && subject.is_dropped(&txn.catalog()) {
            return Err(err!(UNDEFINED_TABLE, "the table has been dropped"));
        }
        cursor = cursor.max(Cursor::after(through));
        if has_sent || last_mark.is_none_or(|sent| sent.elapsed() >= QUIET_MARK_INTERVAL) {
            // The last microsecond may not be complete.
            send(&sender, cursor.event(Kind::Resolved(through.unix_micros() as i64 - 1))).await?;
            last_mark = Some(Instant::now());
        }
        if is_caught_up {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Policies are judged as in a statement that began now.
fn viewer_of(session: &Session, txn: &Txn) -> Viewer {
    let (catalog, now) = (txn.catalog(), txn.db().env().wall_micros());
    let context =
        functions::SessionContext { catalog, transaction_micros: now, statement_micros: now, ..session.context() };
    Viewer::new(Arc::new(context))
}

/// Numbers every change of a stretch of time, and sends those that are new and of interest.
struct Page<'a> {
    subject: &'a Subject,
    viewer: Viewer,
    sender: &'a Sender<WatchEvent>,
    /// The catalog of now, and that of the last change.
    now: Arc<Catalog>,
    then: Arc<Catalog>,
    start: Cursor,
    cursor: Cursor,
    has_sent: bool,
}

impl<'a> Page<'a> {
    /// Returns whether any change was of interest. If the entries end within a transaction, it sends all of that too.
    async fn send(
        txn: &Txn,
        subject: &'a Subject,
        viewer: Viewer,
        sender: &'a Sender<WatchEvent>,
        start: Cursor,
        mut entries: &[LogEntry],
        end: LogPlace,
    ) -> Result<bool> {
        let through = end.splits().unwrap_or(end.complete_through());
        entries = &entries[..entries.partition_point(|entry| entry.committed_at <= end.complete_through())];
        let then = tables::catalog_at(txn, start.time.just_before()).await?;
        let cursor = Cursor { sent: 0, ..start };
        let mut page = Self { subject, viewer, sender, now: txn.catalog(), then, start, cursor, has_sent: false };
        for time in catalog_change_times(txn, start.time, through).await? {
            let earlier;
            (earlier, entries) = entries.split_at(entries.partition_point(|entry| entry.committed_at < time));
            page.send_rows(earlier).await?;
            page.send_tables(tables::catalog_at(txn, time).await?, time).await?;
        }
        page.send_rows(entries).await?;
        if let Some(time) = end.splits() {
            page.send_large_transaction(txn, time).await?;
        }
        Ok(page.has_sent)
    }

    async fn send_tables(&mut self, after: Arc<Catalog>, time: Timestamp) -> Result<()> {
        let before = std::mem::replace(&mut self.then, after.clone());
        let (now, role) = (self.now.clone(), self.subject.role);
        for difference in tables::differences(&before, &after)? {
            // A dropped table has no grants left, yet whoever could read it must hear that it is gone. That gives
            // away only its definition, which `pg_catalog` showed to every role.
            let (table, catalog) = difference.latest();
            let was_readable = now.table(table.id).is_none()
                && catalog.has_privilege(role, table.schema, Privilege::Usage)
                && catalog.has_any_column_privilege(role, table.id, Privilege::Select);
            let is_included =
                self.subject.includes(table, catalog) && (was_readable || self.viewer.may_follow(table.id)?);
            if self.advance(time) && is_included {
                let change = difference.describe(time, &self.viewer.shown_columns(table.id))?;
                // It rides on a mark, which consumers that know no such changes already understand.
                let mark = self.cursor.event(Kind::Resolved(time.unix_micros() as i64 - 1));
                self.send_event(WatchEvent { table_change: Some(change), ..mark }).await?;
            }
        }
        Ok(())
    }

    async fn send_rows(&mut self, entries: &[LogEntry]) -> Result<()> {
        let decoder = ChangeDecoder::new(&self.then);
        let has_adopted = self.then.has_adoption();
        for together in entries.chunk_by(|left, right| left.committed_at == right.committed_at) {
            if let Some(record) = erasure_in(together)? {
                self.send_erasure(&record, together[0].committed_at).await?;
                self.send_beside_erasure(&decoder, together, &record).await?;
            } else if has_adopted && together.len() > 1 {
                self.send_changes(&decoder, together, goes_first).await?;
                self.send_changes(&decoder, together, |change| !goes_first(change)).await?;
            } else {
                self.send_changes(&decoder, together, |_| true).await?;
            }
        }
        Ok(())
    }

    /// Sends what `send_rows` would, and in the same order, but reads it a page at a time for each step.
    async fn send_large_transaction(&mut self, txn: &Txn, time: Timestamp) -> Result<()> {
        let (decoder, mut erasure) = (ChangeDecoder::new(&self.then), None);
        let mut pages = txn.changes_at(time);
        while erasure.is_none()
            && let Some(entries) = pages.next_page().await?
        {
            erasure = erasure_in(&entries)?;
        }

        if let Some(record) = erasure {
            self.send_erasure(&record, time).await?;
            let mut pages = txn.changes_at(time);
            while let Some(entries) = pages.next_page().await? {
                self.send_beside_erasure(&decoder, &entries, &record).await?;
            }
            return Ok(());
        }

        let passes: &[bool] = if self.then.has_adoption() { &[true, false] } else { &[false] };
        for is_first_of_two in passes {
            let mut pages = txn.changes_at(time);
            while let Some(entries) = pages.next_page().await? {
                self.send_changes(&decoder, &entries, |change| goes_first(change) == *is_first_of_two).await?;
            }
        }
        Ok(())
    }

    /// One event stands for the deletions in the erased group.
    async fn send_erasure(&mut self, record: &erasure::Record, time: Timestamp) -> Result<()> {
        let subject = self.subject;
        let is_included = record.database == subject.database
            && subject.table.is_none_or(|table| record.tables.contains(&table))
            && subject.group.as_ref().is_none_or(|group| group.values() == record.group.1);
        if self.advance(time) && is_included && record.is_shown_to(self.viewer.session()) {
            let change = tables::erasure(record, &self.then, time)?;
            let mark = self.cursor.event(Kind::Resolved(time.unix_micros() as i64 - 1));
            self.send_event(WatchEvent { table_change: Some(change), ..mark }).await?;
        }
        Ok(())
    }

    /// Foreign keys may have changed rows outside the erased group.
    async fn send_beside_erasure(
        &mut self,
        decoder: &ChangeDecoder,
        entries: &[LogEntry],
        record: &erasure::Record,
    ) -> Result<()> {
        let is_erased = |group: &GroupKey| (group.root(), group.values()) == (record.group.0, &record.group.1[..]);
        let others = Vec::from_iter(entries.iter().filter(|entry| !is_erased(&entry.group)).cloned());
        // The messages that it deleted elsewhere were undeliverable ones of its own.
        self.send_changes(decoder, &others, |change| change.table.kind == TableKind::Plain).await
    }

    async fn send_changes(
        &mut self,
        decoder: &ChangeDecoder,
        entries: &[LogEntry],
        is_due: impl Fn(&StoredChange) -> bool,
    ) -> Result<()> {
        for entry in entries {
            for change in decoder.decode(entry)? {
                if is_due(&change)
                    && self.advance(entry.committed_at)
                    && self.subject.includes_group(&entry.group)
                    && self.subject.includes(&change.table, &self.then)
                    && let Some(change) = self.viewer.see(change, &*self.then)?
                {
                    self.send_event(self.cursor.event(Kind::Change(describe(change, entry, &self.then)))).await?;
                }
            }
        }
        Ok(())
    }

    /// Counts one change, and returns whether the consumer has yet to see it.
    fn advance(&mut self, time: Timestamp) -> bool {
        self.cursor = self.cursor.max(Cursor { time, sent: 0 });
        self.cursor.sent += 1;
        self.cursor > self.start
    }

    async fn send_event(&mut self, event: WatchEvent) -> Result<()> {
        self.has_sent = true;
        send(self.sender, event).await
    }
}

fn erasure_in(entries: &[LogEntry]) -> Result<Option<erasure::Record>> {
    entries.iter().find_map(|entry| erasure::Record::begun_by(entry).transpose()).transpose()
}

/// An adopted row that moves keeps its key. Its deletion from one group must come before its insertion in the other, or
/// a consumer would end up without it.
fn goes_first(change: &StoredChange) -> bool {
    change.table.is_adopted() && change.is_deletion()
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
