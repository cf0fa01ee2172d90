//! RESTORE ENTITY GROUP: makes a group's rows what they were at one moment.

use super::apply::{Difference, apply};
use super::{Budget, ChangeDecoder, PAGE_ENTRIES, Undone, check_same_storage, past};
use crate::execute::Context;
use crate::write::pause;
use bytes::Bytes;
use henge_base::{Error, Result, Timestamp, err};
use henge_catalog::rows::{RowDecoder, scan_unordered};
use henge_catalog::{Table, TxnCatalog};
use henge_entity::{LogEntry, Txn};
use henge_storage::key::Bounds;
use henge_storage::{GroupKey, Key, Span};
use henge_value::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most transactions that are each named in a notice.
const NOTICES_MAX: usize = 100;

/// A moment at which the group stood at that position. Position 0 has none: it is before any row.
pub async fn moment_of(group: &GroupKey, position: i64, context: &Context) -> Result<Option<Timestamp>> {
    let latest = context.txn.position(group).await?;
    let position = u64::try_from(position).ok().filter(|position| *position <= latest).ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "the entity group has no position {position}: its latest is {latest}")
    })?;
    let Some(before) = position.checked_sub(1) else { return Ok(None) };
    let moment = match context.txn.log(group, before, 1).await?.first() {
        Some(entry) if entry.position == position => return Ok(Some(entry.committed_at)),
        // The position changed no row, or its entry has expired. Its rows may have lasted until the next.
        Some(next) => next.committed_at.just_before(),
        None => context.txn.read_timestamp().await?,
    };
    if past(context, moment).await?.position(group).await? > position {
        return Err(err!(SNAPSHOT_TOO_OLD, "position {position} of the entity group is no longer kept"));
    }
    Ok(Some(moment))
}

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

async fn stored_rows(txn: &Txn, group: &GroupKey, table: &Table, context: &Context) -> Result<BTreeMap<Key, Bytes>> {
    let span = Span::Group { group: group.clone(), table: table.storage, rest: Bounds::default() };
    let (mut cursor, mut rows, mut budget) = (scan_unordered(txn, span), BTreeMap::new(), Budget::of(context));
    while let Some(page) = cursor.next_page().await? {
        pause(context).await?;
        page.iter().try_for_each(|(_, stored)| budget.spend(&[Value::from(&stored[..])]))?;
        rows.extend(page);
    }
    Ok(rows)
}

pub async fn restore(
    root: &Arc<Table>,
    group: &GroupKey,
    moment: Option<Timestamp>,
    context: &Context,
) -> Result<Undone> {
    let (mut wanted, mut notices, mut after) = (BTreeMap::new(), Vec::new(), 0);
    if let Some(moment) = moment {
        let then = past(context, moment).await?;
        let catalog = then.catalog();
        for table in tables_of(root, context)? {
            if let Some(old) = catalog.table(table.id) {
                check_same_storage(old, &table)?;
                wanted.append(&mut stored_rows(&then, group, &table, context).await?);
            }
        }
        let old_children = catalog.table(root.id).map(|root| catalog.children_of(root)).unwrap_or_default();
        for child in old_children {
            match context.session.catalog.table(child.id) {
                Some(now) => check_same_storage(child, now)?,
                None => notices.push(err!(WARNING, "table \"{}\" has been dropped, and is not restored", child.name)),
            }
        }
        after = then.position(group).await?;
    }
    let rows = replace_group(root, group, &wanted, context).await?;
    notices.extend(partly_undone(group, after, context).await?);
    Ok(Undone { verb: "RESTORE", rows, notices })
}

/// Makes the group hold exactly these stored rows, and returns how many rows changed. Keys that are not those
/// of its tables' rows are ignored.
pub async fn replace_group(
    root: &Arc<Table>,
    group: &GroupKey,
    wanted: &BTreeMap<Key, Bytes>,
    context: &Context,
) -> Result<u64> {
    let tables = tables_of(root, context)?;
    let changed = apply(differences(&tables, group, wanted, context).await?, context).await?;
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
    wanted: &BTreeMap<Key, Bytes>,
    context: &Context,
) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    for table in tables {
        let (decoder, mut difference) = (RowDecoder::whole(table)?, Difference::new(table));
        let mut current = stored_rows(&context.txn, group, table, context).await?;
        for (key, stored) in wanted.iter().filter(|(key, _)| key.table() == table.storage) {
            let present = current.remove(key).map(|present| decoder.decode(&present)).transpose()?;
            difference.add(present, Some(decoder.decode(stored)?));
        }
        for surplus in current.values() {
            difference.add(Some(decoder.decode(surplus)?), None);
        }
        differences.push(difference);
    }
    Ok(differences)
}

/// A notice for each transaction after that position whose changes to other groups' rows remain.
async fn partly_undone(group: &GroupKey, mut after: u64, context: &Context) -> Result<Vec<Error>> {
    let (decoder, mut notices) = (ChangeDecoder::new(&context.session.catalog), Vec::new());
    let changes_rows =
        |entry: &LogEntry| entry.changes.iter().any(|change| decoder.table(change.key.table()).is_some());
    loop {
        let page = context.txn.log(group, after, PAGE_ENTRIES).await?;
        for entry in page.iter().filter(|entry| entry.spans_groups && changes_rows(entry)) {
            pause(context).await?;
            if notices.len() == NOTICES_MAX {
                notices.push(err!(WARNING, "later transactions may be undone only in part too"));
                return Ok(notices);
            }
            // Its other groups may hold nothing but index entries, which have just been put right.
            let (all, _) = past(context, entry.committed_at).await?.changes(entry.committed_at.just_before()).await?;
            if all.iter().any(|other| other.txn == entry.txn && other.group != *group && changes_rows(other)) {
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
