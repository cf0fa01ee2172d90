//! What the feed says of schema changes: enough for a consumer to keep its copy of each table in step.

use crate::grpc::proto::watch_event::TableChange;
use crate::reading::reader_at;
use henge_base::{Result, Timestamp};
use henge_catalog::{Catalog, Column, Table, TxnCatalog};
use henge_entity::Txn;
use henge_sql::erasure::Record;
use henge_sql::functions::to_jsonb;
use henge_sql::history::describe_table;
use henge_value::Json;
use std::sync::Arc;

pub async fn catalog_at(now: &Txn, time: Timestamp) -> Result<Arc<Catalog>> {
    Ok(if now.catalog_version() <= time { now.catalog() } else { reader_at(now.db(), time).await?.catalog() })
}

/// A table, and the catalog that has it.
type Version<'a> = (&'a Table, &'a Catalog);

pub struct Difference<'a> {
    operation: &'static str,
    old: Option<Version<'a>>,
    new: Option<Version<'a>>,
}

impl<'a> Difference<'a> {
    /// The table as the change left it, or else as it was when it was dropped.
    pub fn latest(&self) -> Version<'a> {
        self.new.or(self.old).expect("a table exists before its change or after it")
    }

    pub fn describe(&self, time: Timestamp, is_shown: &dyn Fn(&Column) -> bool) -> Result<TableChange> {
        let definition = |(table, catalog): Version| describe_table(table, catalog, is_shown).map(|it| it.to_string());
        let (table, catalog) = self.latest();
        Ok(TableChange {
            table: catalog.qualified_name(table.schema, &table.name),
            operation: self.operation.into(),
            old: self.old.map(definition).transpose()?,
            new: self.new.map(definition).transpose()?,
            committed_at: time.unix_micros() as i64,
        })
    }
}

/// `then` is the catalog of the erasure's own time.
pub fn erasure(record: &Record, then: &Catalog, time: Timestamp) -> Result<TableChange> {
    let root = record.name.root_in(then)?;
    let mut key = Vec::new();
    for (part, value) in root.key.iter().zip(record.name.values(root, then)?) {
        let column = root.column(part.column);
        key.push((column.name.as_str().into(), to_jsonb(&value, column.data_type, then)?));
    }
    Ok(TableChange {
        table: record.root_name.clone(),
        operation: "ERASE".into(),
        old: Some(Json::object(key).to_string()),
        new: None,
        committed_at: time.unix_micros() as i64,
    })
}

/// Drops come first, since they free names. A rewritten table is truncated, and the commit's rows then fill it.
/// The list is the same whoever asks, because cursors count its entries.
pub fn differences<'a>(before: &'a Catalog, after: &'a Catalog) -> Result<Vec<Difference<'a>>> {
    let mut differences = Vec::new();
    let affected = after.affected_since(before);
    for table in affected.iter().filter_map(|id| before.table(*id)).filter(|table| after.table(table.id).is_none()) {
        differences.push(Difference { operation: "DROP", old: Some((&**table, before)), new: None });
    }

    let definition =
        |table: &Table, catalog: &Catalog| describe_table(table, catalog, &|_| true).map(|it| it.to_string());
    // A table's definition shows the names of its columns' types.
    for table in after.users_of(affected, after).into_iter().filter_map(|object| after.table(object.id())) {
        let new = Some((&**table, after));
        let Some(earlier) = before.table(table.id) else {
            differences.push(Difference { operation: "CREATE", old: None, new });
            continue;
        };
        if definition(earlier, before)? != definition(table, after)? {
            differences.push(Difference { operation: "ALTER", old: Some((&**earlier, before)), new });
        }
        if earlier.storage != table.storage {
            differences.push(Difference { operation: "TRUNCATE", old: new, new });
        }
    }
    differences.retain(|it| !it.latest().1.is_temporary(it.latest().0.id));
    Ok(differences)
}
