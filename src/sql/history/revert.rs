//! REVERT TRANSACTION: puts back the rows that one transaction changed, in every group.

use super::apply::{Difference, apply, is_same_row};
use super::changes::key_document;
use super::{ChangeDecoder, check_same_storage, past};
use crate::execute::Context;
use crate::write::pause;
use bytes::Bytes;
use henge_base::{Oid, Result, SqlState, Timestamp, TxnId, err};
use henge_catalog::rows::RowDecoder;
use henge_catalog::{Table, TxnCatalog};
use henge_entity::{Change, LogEntry};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The most changed rows that an error names.
const NAMED_ROWS_MAX: usize = 20;
const KEYS_PER_REQUEST: usize = 1024;

pub async fn revert(id: TxnId, context: &Context) -> Result<u64> {
    let entries = find(id, context).await?;
    let Some(committed_at) = entries.first().map(|entry| entry.committed_at) else {
        return Err(err!(UNDEFINED_OBJECT, "transaction {} changed no rows, or is no longer kept", id.0 as i64));
    };
    let then = ChangeDecoder::new(&past(context, committed_at).await?.catalog());
    let mut by_storage = BTreeMap::<Oid, Vec<&Change>>::new();
    for change in entries.iter().flat_map(|entry| &entry.changes) {
        by_storage.entry(change.key.table()).or_default().push(change);
    }
    let before = past(context, committed_at.just_before()).await?.catalog();
    let (mut differences, mut changed_since) = (Vec::new(), Vec::new());
    for (storage, changes) in by_storage {
        let Some(old) = then.table(storage).filter(|table| !table.is_queue()) else { continue };
        let table = table_now(old, context)?;
        // Before any row is read, since an error would name those that have changed.
        if context.session.is_confined_in(table.id) {
            changes.iter().try_for_each(|change| context.session.require_own_group(&change.key.group()))?;
        }
        // A rewrite logs every row as an insert, and deleting those would not bring back the table as it was.
        before.table(table.id).map_or(Ok(()), |earlier| check_same_storage(earlier, table))?;
        differences.push(reversed(table, &changes, &mut changed_since, context).await?);
    }
    if let count @ 1.. = changed_since.len() {
        changed_since.truncate(NAMED_ROWS_MAX);
        let id = id.0 as i64;
        return Err(err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot revert transaction {id}: {count} of its rows changed since"
        )
        .with_detail(changed_since.join("\n"))
        .with_hint("Revert the later transactions first. henge.log shows them."));
    }
    apply(differences, context).await
}

/// A transaction's id is the time at which it began, and all its entries share one later time. So the search
/// starts there, and only then tries just before, in case the clock of its node was ahead.
async fn find(id: TxnId, context: &Context) -> Result<Vec<LogEntry>> {
    const CLOCK_LEAD_MAX: Duration = Duration::from_secs(600);
    let (began, now) = (Timestamp(id.0).just_before(), context.txn.read_timestamp().await?);
    for (mut after, end) in [(began, now), (began.minus(CLOCK_LEAD_MAX), began.min(now))] {
        while after < end {
            pause(context).await?;
            let (mut entries, through) = match context.txn.changes(after).await {
                Err(error) if error.code == SqlState::SNAPSHOT_TOO_OLD && after < began => break,
                page => page?,
            };
            entries.retain(|entry| entry.txn == id);
            if !entries.is_empty() {
                return Ok(entries);
            }
            after = through;
        }
    }
    Ok(Vec::new())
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

/// Describes in `changed_since` each row that is no longer as the transaction left it.
async fn reversed(
    table: &Arc<Table>,
    changes: &[&Change],
    changed_since: &mut Vec<String>,
    context: &Context,
) -> Result<Difference> {
    let (decoder, mut difference) = (RowDecoder::whole(table)?, Difference::new(table));
    let read = |stored: &Option<Bytes>| stored.as_ref().map(|stored| decoder.decode(stored)).transpose();
    for changes in changes.chunks(KEYS_PER_REQUEST) {
        pause(context).await?;
        let keys = Vec::from_iter(changes.iter().map(|change| change.key.clone()));
        for (change, current) in changes.iter().zip(context.txn.get_many(&keys).await?) {
            let (old, new, current) = (read(&change.old)?, read(&change.new)?, read(&current)?);
            if is_same_row(table, current.as_ref(), new.as_ref()) {
                difference.add(current, old);
            } else if let Some(row) = current.or(new) {
                changed_since.push(format!(
                    "{} {}",
                    table.name,
                    key_document(table, &row, &|_| true, &*context.session)?
                ));
            }
        }
    }
    Ok(difference)
}
