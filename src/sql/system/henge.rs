//! The tables of schema `henge` that say what `pg_catalog` cannot: entity groups, and where indexes are kept.

use super::definitions::{column_list, index_definition, key_list};
use super::names::relation_name;
use super::relations::{self, IndexView, role_name};
use super::{Row, Tables, row};
use crate::context::SessionContext;
use henge_catalog::{KeyPart, Relation, Table, TableKind};

const TABLES: &str = "oid oid, schema_name name, table_name name, kind text, root_table text, group_key text, \
    primary_key text, owner name";
const COLUMNS: &str = "table_oid oid, schema_name name, table_name name, position int4, column_name name, \
    data_type text, nullable bool, default_value text";
const INDEXES: &str = "table_oid oid, schema_name name, table_name name, index_name name, scope text, is_unique bool, \
    is_repeated bool, consistency text, columns text, storing text, definition text";

pub fn declare(tables: &mut Tables) {
    tables.add("tables", TABLES, |context| relations::relations(context).filter_map(|it| table(context, it)).collect());
    tables.add("columns", COLUMNS, columns);
    tables.add("indexes", INDEXES, |context| relations::indexes(context).map(|it| index(context, &it)).collect());
}

fn table(context: &SessionContext, relation: Relation) -> Option<Row> {
    let (kind, table) = match relation {
        Relation::Table(table) => match table.kind {
            TableKind::Queue { .. } => ("queue", Some(table)),
            TableKind::Undeliverable { .. } => ("undeliverable", Some(table)),
            TableKind::Plain if table.materialized.is_some() => ("materialized view", Some(table)),
            TableKind::Plain => (if table.root.is_some() { "child" } else { "root" }, Some(table)),
        },
        Relation::View(_) => ("view", None),
        Relation::Sequence(_) => ("sequence", None),
        Relation::Index(..) => return None,
    };
    let group_key = table.map(|table| match table.link() {
        Some(link) => (table, link.columns.clone()),
        None => (table, table.key_columns()[..table.group_key_len].to_vec()),
    });
    let key_parts =
        |table: &Table| Vec::from_iter(table.declared_key().iter().map(|it| KeyPart::of_key_column(table, it)));
    Some(row![
        relation.id(),
        context.catalog.schema_name(relation.schema()),
        relation.name(),
        kind,
        table.and_then(|table| relation_name(context, context.catalog.root_of(table).id)),
        group_key.filter(|(table, key)| !table.column(key[0]).is_hidden()).map(|(table, key)| column_list(table, &key)),
        table.filter(|table| table.primary_key().is_some()).map(|table| key_list(
            &context.catalog,
            table,
            &key_parts(table)
        )),
        role_name(context, relations::owner(relation)),
    ])
}

fn columns(context: &SessionContext) -> Vec<Row> {
    let mut rows = Vec::new();
    for relation in relations::relations(context).filter(|it| matches!(it, Relation::Table(_) | Relation::View(_))) {
        for (position, attribute) in (1..).zip(relations::attributes(relation)) {
            let computed = attribute.column.and_then(|column| match &column.generated {
                Some(expression) => Some(format!("generated always as ({expression}) stored")),
                None => column.identity.map(|_| "generated as identity".to_owned()),
            });
            rows.push(row![
                relation.id(),
                context.catalog.schema_name(relation.schema()),
                relation.name(),
                position,
                attribute.name,
                attribute.data_type.to_string(),
                !attribute.not_null,
                computed.or_else(|| attribute.default(context)),
            ]);
        }
    }
    rows
}

fn index(context: &SessionContext, view: &IndexView) -> Row {
    row![
        view.table.id,
        context.catalog.schema_name(view.table.schema),
        &view.table.name,
        view.name,
        view.index.map_or("primary", |index| if index.local { "local" } else { "global" }),
        view.is_unique(),
        view.is_repeated(),
        if view.index.is_some_and(|index| index.eventual) { "eventual" } else { "transactional" },
        key_list(&context.catalog, view.table, &view.keys),
        Some(column_list(view.table, view.storing())).filter(|list| !list.is_empty()),
        index_definition(context, view, true),
    ]
}
