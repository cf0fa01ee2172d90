//! Checks indexes against their tables.

use super::{IndexRules, RowPages, as_owner_of, pause};
use crate::execute::{Context, Row};
use futures::future::BoxFuture;
use henge_base::Result;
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
                let Differences { missing, wrong, stray } = compare(table, index, context).await?;
                if missing + wrong + stray > 0 {
                    let name = catalog.qualified_name(table.schema, &index.name);
                    let fault = format!("index {name}: {missing} missing, {wrong} wrong and {stray} stray entries");
                    faults.push(vec![fault.into()]);
                }
            }
        }
        Ok(faults)
    })
}

#[derive(Default)]
struct Differences {
    missing: usize,
    wrong: usize,
    stray: usize,
}

async fn compare(table: &Arc<Table>, index: &Index, context: &Context) -> Result<Differences> {
    let txn = &context.txn;
    txn.depend_on(table.id);
    // A superuser verifies every database, and the names in an index's expressions are those of its own.
    let database = context.session.catalog.database_of(table.id).unwrap_or(context.session.database);
    let context = &mut as_owner_of(table, context);
    Arc::make_mut(&mut context.session).database = database;
    let rules = IndexRules::bind(table, index, &context.session)?;
    let mut differences = Differences::default();
    let mut matched = 0;
    let mut pages = RowPages::of_table(txn, table)?;
    while let Some(page) = pages.next(context).await? {
        let (mut keys, mut expected) = (Vec::new(), Vec::new());
        for row in &page {
            keys.extend(rules.entries(txn.db(), row, &context.session)?.into_iter().map(|entry| entry.key));
            expected.resize(keys.len(), rules.value(row));
        }
        for (stored, expected) in txn.get_many(&keys).await?.into_iter().zip(expected) {
            matched += usize::from(stored.is_some());
            differences.missing += usize::from(stored.is_none());
            differences.wrong += usize::from(stored.is_some_and(|stored| stored != expected));
        }
    }
    let mut stored = 0;
    let mut entries = rows::scan_unordered(txn, rules.layout.everything());
    while let Some(page) = entries.next_page().await? {
        pause(context).await?;
        stored += page.len();
    }
    differences.stray = stored.saturating_sub(matched);
    Ok(differences)
}
