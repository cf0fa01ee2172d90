//! REVERT TRANSACTION: puts back the rows that one transaction changed, in every group.

use super::apply::{Difference, apply, is_same_row};
use super::changes::key_document;
use super::{ChangeDecoder, check_same_storage, past};
use crate::erasure::is_partly_erased;
use crate::execute::Context;
use crate::write::pause;
use bytes::Bytes;
use henge_base::{Oid, Result, SqlState, Timestamp, TxnId, err};
use henge_catalog::rows::RowDecoder;
use henge_catalog::{Table, TxnCatalog};
use henge_entity::{Change, LogPlace};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

/// The most changed rows that an error names.
const NAMED_ROWS_MAX: usize = 20;
const KEYS_PER_REQUEST: usize = 1024;

/// The rows that are no longer as the transaction left them.
#[derive(Default)]
struct ChangedSince {
    count: usize,
    named: Vec<String>,
}

pub async fn revert(id: TxnId, context: &Context) -> Result<u64> {
    let Some(committed_at) = find(id, context).await? else {
        return Err(err!(UNDEFINED_OBJECT, "transaction {} changed no rows, or is no longer kept", id.0 as i64));
    };
    if is_partly_erased(&context.txn, id).await? {
        let id = id.0 as i64;
        return Err(err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot revert transaction {id}: a part of it has been erased"
        ));
    }
    let then = ChangeDecoder::new(&past(context, committed_at).await?.catalog());
    let before = past(context, committed_at.just_before()).await?.catalog();

    let (mut differences, mut changed_since) = (BTreeMap::new(), ChangedSince::default());
    let mut pages = context.txn.changes_at(committed_at);
    while let Some(entries) = pages.next_page().await? {
        pause(context).await?;
        let mut by_storage = BTreeMap::<Oid, Vec<&Change>>::new();
        for change in entries.iter().filter(|entry| entry.txn == id).flat_map(|entry| &entry.changes) {
            by_storage.entry(change.key.table()).or_default().push(change);
        }

        for (storage, changes) in by_storage {
            let Some(old) = then.table(storage).filter(|table| !table.is_queue()) else { continue };
            let difference = match differences.entry(storage) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    let table = table_now(old, context)?;
                    // A rewrite logs every row as an insert, and deleting those would not bring back the table as it was.
                    before.table(table.id).map_or(Ok(()), |earlier| check_same_storage(earlier, table))?;
                    unknown.insert(Difference::new(table))
                }
            };
            // Before any row is read, since an error would name those that have changed.
            if context.session.is_confined_in(difference.table.id) {
                changes.iter().try_for_each(|change| context.session.require_own_group(&change.key.group()))?;
            }
            reverse(difference, &changes, &mut changed_since, context).await?;
        }
    }

    if let ChangedSince { count: count @ 1.., named } = changed_since {
        let id = id.0 as i64;
        return Err(err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot revert transaction {id}: {count} of its rows changed since"
        )
        .with_detail(named.join("\n"))
        .with_hint("Revert the later transactions first. henge.log shows them."));
    }
    apply(differences.into_values().collect(), true, context).await
}

/// A transaction's id is the time at which it began, and all its entries share one later time, which this returns.
/// So the search starts there, and only then tries just before, in case the clock of its node was ahead.
async fn find(id: TxnId, context: &Context) -> Result<Option<Timestamp>> {
    const CLOCK_LEAD_MAX: Duration = Duration::from_secs(600);
    let (began, now) = (Timestamp(id.0).just_before(), context.txn.read_timestamp().await?);
    for (mut after, end) in [(began, now), (began.minus(CLOCK_LEAD_MAX), began.min(now))] {
        while after < end {
            pause(context).await?;
            let (entries, place) = match context.txn.changes(LogPlace::after(after)).await {
                Err(error) if error.code == SqlState::SNAPSHOT_TOO_OLD && after < began => break,
                page => page?,
            };
            if let Some(entry) = entries.iter().find(|entry| entry.txn == id) {
                return Ok(Some(entry.committed_at));
            }
            // The rest of a transaction that the page splits is of no interest either.
            after = place.splits().unwrap_or(place.complete_through());
        }
    }
    Ok(None)
}

fn table_now<'a>(old: &Table, context: &'a Context) -> Result<&'a Arc<Table>> {
    let (session, catalog) = (&context.session, &context.session.catalog);
    let dropped = || err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the transaction changed a table that has been dropped");
    let table = catalog.table(old.id).ok_or_else(dropped)?;
    if catalog.database_of(table.id) != Some(session.database) {
        return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the transaction ran in another database"));
    }
    catalog.check_reading(session.role, table.id)?;
    context.txn.depend_on(table.id);
    check_same_storage(old, table).map(|()| table)
}

async fn reverse(
    difference: &mut Difference,
    changes: &[&Change],
    changed_since: &mut ChangedSince,
    context: &Context,
) -> Result<()> {
    let table = difference.table.clone();
    let decoder = RowDecoder::whole(&table)?;
    let read = |stored: &Option<Bytes>| stored.as_ref().map(|stored| decoder.decode(stored)).transpose();
    for changes in changes.chunks(KEYS_PER_REQUEST) {
        let keys = Vec::from_iter(changes.iter().map(|change| change.key.clone()));
        for (change, current) in changes.iter().zip(context.txn.get_many(&keys).await?) {
            let (old, new, current) = (read(&change.old)?, read(&change.new)?, read(&current)?);
            if is_same_row(&table, current.as_ref(), new.as_ref()) {
                difference.add(current, old, context)?;
            } else if let Some(row) = current.or(new) {
                changed_since.count += 1;
                if changed_since.named.len() < NAMED_ROWS_MAX {
                    let key = key_document(&table, &row, &|_| true, &*context.session)?;
                    changed_since.named.push(format!("{} {key}", table.name));
                }
            }
        }
    }
    Ok(())
}
