//! The storage options of tables and indexes, through which a dump carries what PostgreSQL's catalog has no place for.
//!
//! pg_dump writes a relation's `reloptions` in its WITH list. [`crate::ddl`] reads them back in `awaited`. Only what
//! loading would not work out by itself is shown, so a schema that declares nothing has none.

use super::definitions::column_list;
use super::relations::IndexView;
use crate::context::SessionContext;
use crate::ddl::{declared_child, leads_primary_key, linked_columns};
use henge_catalog::{Catalog, Constraint, ConstraintKind, KeySource, Table, TableKind, quote_identifier};

/// Whether the session asks for definitions that PostgreSQL can load.
pub fn is_portable(context: &SessionContext) -> bool {
    context.settings.get("henge.portable_dump").is_some_and(|value| value == "on")
}

/// The foreign key that ties the table to its entity groups.
fn link_of<'a>(catalog: &Catalog, table: &'a Table) -> Option<&'a Constraint> {
    let root = catalog.table(table.root?)?;
    let is_keyed_by = |key| linked_columns(key, root).is_some_and(|it| table.key_columns().starts_with(&it));
    let mut keys = table.foreign_keys();
    let found = keys.find(|(constraint, key)| table.placement.link.map_or(is_keyed_by(key), |id| id == constraint.id));
    found.map(|(constraint, _)| constraint)
}

/// The tables whose whole primary key begins this one's, by way of a foreign key.
fn leading_parents<'a>(catalog: &'a Catalog, table: &'a Table) -> impl Iterator<Item = &'a Table> {
    table.foreign_keys().filter_map(move |(_, key)| {
        let parent = catalog.table(key.parent).filter(|parent| parent.id != table.id)?;
        leads_primary_key(table, key, parent).then_some(&**parent)
    })
}

/// Whether a child comes out the same in whatever order its keys, and those of other tables, are added.
fn follows_from_keys(catalog: &Catalog, child: &Table) -> bool {
    let hangs_from_it = |other: &Table| {
        other.link().is_some_and(|link| link.parent == child.id)
            || leading_parents(catalog, other).any(|parent| parent.id == child.id)
    };
    !child.grouping_declared
        && !child.is_adopted()
        && !catalog.root_of(child).placement.adopts
        && leading_parents(catalog, child).count() == 1
        && !child.referenced_by.iter().filter_map(|id| catalog.table(*id)).any(|other| hangs_from_it(other))
}

/// Whether a root is one only because of the order in which things were done.
fn could_lose_its_groups(catalog: &Catalog, root: &Table) -> bool {
    let mut parents = root.foreign_keys().filter_map(|(_, key)| catalog.table(key.parent));
    !root.placement.adopts
        && (leading_parents(catalog, root).any(|parent| parent.root.is_none())
            || declared_child(catalog, root).is_some() && parents.any(|it| catalog.root_of(it).placement.adopts))
}

/// Each as `name=value`.
pub fn table_options(context: &SessionContext, table: &Table) -> Vec<String> {
    let catalog = &*context.catalog;
    let of_link = |link: &str, keys: usize, is_declared: bool, undeliverable: Option<&str>| {
        let options = [
            Some(format!("entity_group_link={link}")),
            is_declared.then(|| "entity_group_declared=true".to_owned()),
            Some(format!("entity_group_awaits={keys}")),
            undeliverable.map(|name| format!("queue_undeliverable={name}")),
        ];
        options.into_iter().flatten().collect()
    };

    match (&table.awaited, link_of(catalog, table)) {
        _ if is_portable(context) => Vec::new(),
        (Some(it), _) => of_link(&it.link, it.keys, it.is_declared, it.undeliverable.as_deref()),
        (None, Some(link)) if !follows_from_keys(catalog, table) => {
            let undeliverable = match table.kind {
                TableKind::Queue { undeliverable } => catalog.table(undeliverable).map(|it| it.name.as_str()),
                _ => None,
            };
            of_link(&link.name, table.key_count(), table.grouping_declared, undeliverable)
        }
        (None, None) if table.grouping_declared || could_lose_its_groups(catalog, table) => {
            vec!["entity_group_root=true".to_owned()]
        }
        (None, _) => Vec::new(),
    }
}

/// Each as `name=value`.
pub fn index_options(context: &SessionContext, view: &IndexView) -> Vec<String> {
    let (table, mut options) = (view.table, Vec::new());
    if is_portable(context) {
        return options;
    }
    let awaits_local = table.awaited.as_ref().is_some_and(|awaited| awaited.local_indexes.contains(&view.id));
    match view.index {
        Some(index) if index.eventual => options.push("consistency=eventual".to_owned()),
        Some(index) if index.scope_declared => {
            options.push(format!("scope={}", if index.local || awaits_local { "local" } else { "global" }));
        }
        None if table.placement.adopts => options.push("entity_group_adopt=true".to_owned()),
        _ => {}
    }

    // pg_dump writes the columns of a key itself, and PostgreSQL's keys have no directions.
    let is_of_key = |constraint: &Constraint| match constraint.kind {
        ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index } => index == view.id,
        _ => false,
    };
    let descending = Vec::from_iter(
        view.keys
            .iter()
            .filter(|part| part.descending)
            .filter_map(|part| if let KeySource::Column(column) = part.source { Some(column) } else { None }),
    );
    if !descending.is_empty() && table.constraints.iter().any(is_of_key) {
        options.push(format!("descending={}", column_list(table, &descending)));
    }
    options
}

/// The options as the WITH list of a definition, after a space, or nothing.
pub fn with_clause(options: &[String]) -> String {
    let items = options.iter().filter_map(|option| option.split_once('='));
    let items = items.map(|(name, value)| format!("{}={}", quote_identifier(name), henge_value::quote_literal(value)));
    if options.is_empty() { String::new() } else { format!(" WITH ({})", Vec::from_iter(items).join(", ")) }
}
