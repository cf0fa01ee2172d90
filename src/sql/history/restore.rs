//! RESTORE ENTITY GROUP: makes a group's rows what they were at one moment.

use super::apply::{Difference, apply};
use super::point::Point;
use super::{ChangeDecoder, PAGE_ENTRIES, Undone, check_same_storage, past};
use crate::execute::Context;
use crate::write::pause;
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Error, Result, Timestamp, err};
use henge_catalog::rows::{RowDecoder, scan_unordered};
use henge_catalog::{Table, TxnCatalog};
use henge_entity::{Cursor, LogEntry, Txn};
use henge_storage::key::Bounds;
use henge_storage::{GroupKey, Key, Span};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// The most transactions that are each named in a notice.
const NOTICES_MAX: usize = 100;

/// The root and its child tables, all of which the role must be able to read.
fn tables_of(root: &Arc<Table>, context: &Context) -> Result<Vec<Arc<Table>>> {
    let session = &context.session;
    let tables = std::iter::once(root).chain(session.catalog.children_of(root)).filter(|table| !table.is_queue());
    let checked = tables.map(|table| {
        context.txn.depend_on(table.id);
        session.catalog.check_reading(session.role, table.id).map(|()| table.clone())
    });
    checked.collect()
}

/// What a group shall hold.
enum Wanted<'a> {
    /// What this transaction sees in it, but for some keys that shall hold other rows, or none.
    Past(Txn, &'a BTreeMap<Key, Option<Bytes>>),
    Rows(&'a BTreeMap<Key, Bytes>),
}

static NO_ROWS: BTreeMap<Key, Bytes> = BTreeMap::new();

/// One table's rows in a group, in the order of their keys.
struct StoredRows {
    cursor: Option<Cursor>,
    page: VecDeque<(Key, Bytes)>,
}

impl StoredRows {
    fn seen_by(txn: &Txn, group: &GroupKey, table: &Table) -> Self {
        let span = Span::Group { group: group.clone(), table: table.storage, rest: Bounds::default() };
        Self { cursor: Some(scan_unordered(txn, span)), page: VecDeque::new() }
    }

    fn wanted(wanted: &Wanted, group: &GroupKey, table: &Table) -> Self {
        match wanted {
            Wanted::Past(then, _) => Self::seen_by(then, group, table),
            Wanted::Rows(rows) => {
                let of_table = rows.iter().filter(|(key, _)| key.table() == table.storage);
                Self { cursor: None, page: of_table.map(|(key, row)| (key.clone(), row.clone())).collect() }
            }
        }
    }

    async fn next_key(&mut self, context: &Context) -> Result<Option<Key>> {
        if let Some(cursor) = self.cursor.as_mut().filter(|_| self.page.is_empty()) {
            pause(context).await?;
            match cursor.next_page().await? {
                Some(page) => self.page = page.into(),
                None => self.cursor = None,
            }
        }
        Ok(self.page.front().map(|(key, _)| key.clone()))
    }

    fn take(&mut self, key: &Key) -> Option<Bytes> {
        self.page.pop_front_if(|(next, _)| next == key).map(|(_, row)| row)
    }
}

pub async fn restore(root: &Arc<Table>, group: &GroupKey, point: &Point, context: &Context) -> Result<Undone> {
    let (mut wanted, mut notices) = (Wanted::Rows(&NO_ROWS), Vec::new());
    if let Some(moment) = point.moment {
        let then = past(context, moment).await?;
        let catalog = then.catalog();
        for table in tables_of(root, context)? {
            if let Some(old) = catalog.table(table.id) {
                check_same_storage(old, &table)?;
            }
        }
        let old_children = catalog.table(root.id).map(|root| catalog.children_of(root)).unwrap_or_default();
        for child in old_children {
            match context.session.catalog.table(child.id) {
                Some(now) => check_same_storage(child, now)?,
                None => notices.push(err!(WARNING, "table \"{}\" has been dropped, and is not restored", child.name)),
            }
        }
        wanted = Wanted::Past(then, &point.earlier_rows);
    }
    let rows = replace(root, group, &wanted, context).await?;
    notices.extend(partly_undone(group, point, context).await?);
    Ok(Undone { verb: "RESTORE", rows, notices })
}

/// Makes the group hold exactly these stored rows, and returns how many rows changed. Keys that are not those
/// of its tables' rows are ignored.
pub fn replace_group<'a>(
    root: &'a Arc<Table>,
    group: &'a GroupKey,
    wanted: &'a BTreeMap<Key, Bytes>,
    context: &'a Context,
) -> BoxFuture<'a, Result<u64>> {
    Box::pin(async move { replace(root, group, &Wanted::Rows(wanted), context).await })
}

async fn replace(root: &Arc<Table>, group: &GroupKey, wanted: &Wanted<'_>, context: &Context) -> Result<u64> {
    let tables = tables_of(root, context)?;
    let changed = apply(differences(&tables, group, wanted, context).await?, false, context).await?;
    // A foreign key's action may have gone on to change rows that were already right.
    match differences(&tables, group, wanted, context).await?.iter().find(|left| left.row_count() > 0) {
        Some(left) => {
            let name = &left.table.name;
            Err(err!(FOREIGN_KEY_VIOLATION, "a foreign key's action keeps rows of \"{name}\" from being restored"))
        }
        None => Ok(changed),
    }
}

async fn differences(
    tables: &[Arc<Table>],
    group: &GroupKey,
    wanted: &Wanted<'_>,
    context: &Context,
) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    for table in tables {
        let (decoder, mut difference) = (RowDecoder::whole(table)?, Difference::new(table));
        let decode = |stored: Option<Bytes>| stored.map(|stored| decoder.decode(&stored)).transpose();
        let mut current = StoredRows::seen_by(&context.txn, group, table);
        let exceptions = if let Wanted::Past(_, rows) = wanted { Some(*rows) } else { None };
        let mut exceptions =
            VecDeque::from_iter(exceptions.into_iter().flatten().filter(|(key, _)| key.table() == table.storage));
        let mut wanted = StoredRows::wanted(wanted, group, table);
        loop {
            let heads = [
                current.next_key(context).await?,
                wanted.next_key(context).await?,
                exceptions.front().map(|it| it.0.clone()),
            ];
            let Some(key) = heads.into_iter().flatten().min() else { break };
            let (current, wanted) = (current.take(&key), wanted.take(&key));
            let wanted = exceptions.pop_front_if(|(next, _)| **next == key).map_or(wanted, |(_, row)| row.clone());
            if current != wanted {
                difference.add(decode(current)?, decode(wanted)?, context)?;
            }
        }
        differences.push(difference);
    }
    Ok(differences)
}

async fn any_entry_at(time: Timestamp, is_wanted: impl Fn(&LogEntry) -> bool, context: &Context) -> Result<bool> {
    let mut pages = past(context, time).await?.changes_at(time);
    while let Some(entries) = pages.next_page().await? {
        pause(context).await?;
        if entries.iter().any(&is_wanted) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A notice for each transaction after that point whose changes to other groups' rows remain.
async fn partly_undone(group: &GroupKey, point: &Point, context: &Context) -> Result<Vec<Error>> {
    let (decoder, mut notices) = (ChangeDecoder::new(&context.session.catalog), Vec::new());
    let (mut seen, mut after) = (BTreeSet::new(), point.position);
    let changes_rows =
        |entry: &LogEntry| entry.changes.iter().any(|change| decoder.table(change.key.table()).is_some());
    loop {
        let page = context.txn.log(group, after, PAGE_ENTRIES).await?;
        for entry in page.iter().filter(|entry| entry.spans_groups && point.undoes(entry) && changes_rows(entry)) {
            // A large transaction has many entries in one group.
            if !seen.insert(entry.txn) {
                continue;
            }
            pause(context).await?;
            if notices.len() == NOTICES_MAX {
                notices.push(err!(WARNING, "later transactions may be undone only in part too"));
                return Ok(notices);
            }
            // Its other groups may hold nothing but index entries, which have just been put right.
            let is_elsewhere =
                |other: &LogEntry| other.txn == entry.txn && other.group != *group && changes_rows(other);
            if any_entry_at(entry.committed_at, is_elsewhere, context).await? {
                let id = entry.txn.0 as i64;
                notices.push(
                    err!(WARNING, "transaction {id} is undone only in part: it also changed other entity groups")
                        .with_hint("REVERT TRANSACTION undoes a transaction in every group."),
                );
            }
        }
        let Some(last) = page.last() else { return Ok(notices) };
        after = last.position;
    }
}
