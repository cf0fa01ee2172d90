//! Checks indexes against their tables.

use super::owner::in_database_of;
use super::{IndexRules, RowPages, as_owner_of, pause};
use crate::execute::{Context, Row};
use futures::future::BoxFuture;
use henge_base::{Result, SqlState};
use henge_catalog::{Index, Table, TxnCatalog, queue, rows};
use henge_entity::Reach;
use std::sync::Arc;

/// `henge.verify_indexes()`: a row for each index that differs from its table, among all that the role may read.
/// It reads one snapshot and holds up no one.
/// Eventual indexes are checked only if no message is on its way.
pub fn verify_indexes(context: &Context) -> BoxFuture<'_, Result<Vec<Row>>> {
    Box::pin(async move {
        context.session.require_unconfined("verify indexes")?;
        context.txn.will_read(Reach::ManyGroups);
        let catalog = context.txn.catalog();
        let is_settled = !catalog.has_senders() || queue::waiting_groups(&context.txn).await?.is_empty();
        let mut faults = Vec::new();
        let session = &context.session;
        let may_read = |table: &&Arc<Table>| {
            let is_here = catalog.database_of(table.id) == Some(session.database);
            session.catalog.is_superuser(session.role) || (is_here && session.catalog.may_read(session.role, table.id))
        };
        for table in catalog.tables().filter(may_read) {
            for index in table.complete_indexes().filter(|index| is_settled || !index.eventual) {
                if let Some(fault) = fault_of(table, index, context).await? {
                    let name = catalog.qualified_name(table.schema, &index.name);
                    let elsewhere = catalog.database_of(table.id).filter(|id| *id != session.database);
                    let place =
                        elsewhere.and_then(|id| catalog.database(id)).map(|it| format!(" in database {}", it.name));
                    faults.push(vec![format!("index {name}{}: {fault}", place.unwrap_or_default()).into()]);
                }
            }
        }
        Ok(faults)
    })
}

async fn fault_of(table: &Arc<Table>, index: &Index, context: &Context) -> Result<Option<String>> {
    let txn = &context.txn;
    txn.depend_on(table.id);
    let context = in_database_of(table, context)?;
    let rules = IndexRules::bind(table, index, &context.session)?;
    let context = &as_owner_of(table, &context);

    let (mut matched, mut missing, mut wrong) = (0, 0, 0);
    let mut pages = RowPages::of_table(txn, table)?;
    while let Some(page) = pages.next(context).await? {
        let (mut keys, mut expected) = (Vec::new(), Vec::new());
        for row in &page {
            match rules.entries(txn.db(), row, &context.session) {
                Ok(entries) => keys.extend(entries.into_iter().map(|entry| entry.key)),
                Err(error) if error.code == SqlState::QUERY_CANCELED => return Err(error),
                // One user's function must not keep everyone's indexes from being verified.
                Err(error) => return Ok(Some(format!("an entry cannot be computed: {}", error.message))),
            }
            expected.resize(keys.len(), rules.value(row));
        }
        for (stored, expected) in txn.get_many(&keys).await?.into_iter().zip(expected) {
            matched += usize::from(stored.is_some());
            missing += usize::from(stored.is_none());
            wrong += usize::from(stored.is_some_and(|stored| stored != expected));
        }
    }
    let mut stored = 0;
    let mut entries = rows::scan_unordered(txn, rules.layout.everything());
    while let Some(page) = entries.next_page().await? {
        pause(context).await?;
        stored += page.len();
    }
    let stray = stored.saturating_sub(matched);
    Ok((missing + wrong + stray > 0).then(|| format!("{missing} missing, {wrong} wrong and {stray} stray entries")))
}
