//! `pg_relation_size` and its kin: the room that rows and their old versions take in one replica.

use crate::execute::Context;
use henge_base::{Oid, Result, err};
use henge_catalog::{Privilege, Relation, rows};
use henge_storage::Span;
use henge_value::Value;
use std::collections::BTreeSet;

/// NULL for what does not exist, and for what the role may not read, whose size would tell of its rows.
pub async fn size(function: &str, argument: &Value, context: &Context) -> Result<Value> {
    if function == "pg_database_size" {
        return database_size(argument, context).await;
    }
    let id = argument.as_int()? as Oid;
    let Some(relation) = crate::system::relations::relation(&context.session, id) else {
        return Ok(crate::system::all_tables().iter().any(|table| table.oid == id).then_some(0).into());
    };
    let (Relation::Table(table) | Relation::Index(table, _)) = relation else { return Ok(Value::Int(0)) };
    if !context.session.reads_all(table.id) {
        return Ok(Value::Null);
    }

    let is_counted = |storage: &Oid| match (function, relation) {
        ("pg_indexes_size", Relation::Index(..)) => false,
        (_, Relation::Index(..)) => table.indexes.iter().any(|index| (index.id, index.storage) == (id, *storage)),
        ("pg_indexes_size", _) => *storage != table.storage,
        ("pg_total_relation_size", _) => true,
        _ => *storage == table.storage,
    };
    total(rows::spans_of(table).into_iter().filter(|span| is_counted(&span.table())).collect(), context).await
}

/// Of the tables that the role may read.
async fn database_size(argument: &Value, context: &Context) -> Result<Value> {
    let (catalog, role) = (&*context.session.catalog, context.session.role);
    let database = match argument {
        Value::Int(id) => catalog.database(*id as Oid),
        name => {
            let name = name.as_str()?;
            let missing = || err!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist");
            Some(catalog.database_named(name).ok_or_else(missing)?)
        }
    };
    let Some(database) = database else { return Ok(Value::Null) };
    catalog.check_privilege(role, database.id, Privilege::Connect)?;

    let objects = catalog.children(database.id).flat_map(|schema| catalog.children(schema.id()));
    let tables = objects.filter_map(|object| catalog.table(object.id())).filter(|it| context.session.reads_all(it.id));
    let spans = tables.flat_map(|table| rows::spans_of(table)).collect();
    total(spans, context).await
}

async fn total(spans: Vec<Span>, context: &Context) -> Result<Value> {
    let root = |span: &Span| match span {
        Span::Table { root, .. } => *root,
        Span::Group { group, .. } => group.root(),
    };
    let storages = BTreeSet::from_iter(spans.iter().map(Span::table));
    let mut bytes = 0;
    for root in BTreeSet::from_iter(spans.iter().map(root)) {
        crate::write::pause(context).await?;
        let sizes = context.txn.db().measure(root).await?;
        bytes +=
            sizes.into_iter().filter(|(storage, _)| storages.contains(storage)).map(|(_, bytes)| bytes).sum::<u64>();
    }
    Ok(Value::Int(bytes as i64))
}
