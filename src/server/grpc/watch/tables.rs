//! What the feed says of schema changes: enough for a consumer to keep its copy of each table in step.

use crate::grpc::proto::watch_event::TableChange;
use crate::reading::reader_at;
use henge_base::{Result, Timestamp};
use henge_catalog::{Catalog, Table, TxnCatalog};
use henge_entity::Txn;
use henge_sql::history::describe_table;
use std::sync::Arc;

pub async fn catalog_at(now: &Txn, time: Timestamp) -> Result<Arc<Catalog>> {
    Ok(if now.catalog_version() <= time { now.catalog() } else { reader_at(now.db(), time).await?.catalog() })
}

pub struct Difference<'a> {
    /// The table, and the catalog that has it: the later one, unless it was dropped.
    pub table: &'a Table,
    pub catalog: &'a Catalog,
    pub change: TableChange,
}

/// Drops come first, since they free names. A rewritten table is truncated, and the commit's rows then fill it.
pub fn differences<'a>(before: &'a Catalog, after: &'a Catalog, time: Timestamp) -> Result<Vec<Difference<'a>>> {
    let mut differences = Vec::new();
    let mut add = |operation: &str, table: &'a Table, catalog: &'a Catalog, old, new| {
        let (name, committed_at) = (catalog.qualified_name(table.schema, &table.name), time.unix_micros() as i64);
        let change = TableChange { table: name, operation: operation.into(), old, new, committed_at };
        differences.push(Difference { table, catalog, change });
    };
    let describe = |table: &Table, catalog| describe_table(table, catalog).map(|document| Some(document.to_string()));
    for table in before.tables().filter(|table| after.table(table.id).is_none()) {
        add("DROP", table, before, describe(table, before)?, None);
    }
    for table in after.tables() {
        let new = describe(table, after)?;
        let Some(earlier) = before.table(table.id) else {
            add("CREATE", table, after, None, new);
            continue;
        };
        let old = describe(earlier, before)?;
        if old != new {
            add("ALTER", table, after, old, new.clone());
        }
        if earlier.storage != table.storage {
            add("TRUNCATE", table, after, new.clone(), new);
        }
    }
    Ok(differences)
}
