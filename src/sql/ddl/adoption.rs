//! Choosing each table's link: the foreign key that puts its rows in the entity groups of another table.
//!
//! The choice is made afresh from the catalog after every change of the schema, so it does not matter in what order a
//! migration creates tables, keys and constraints. A declared link stands. A root that adopts takes in, level by level,
//! the tables that have a NOT NULL foreign key to it or to a table already taken in. So the shortest path wins, and
//! among equals the one that begins with the earliest column. A table that holds rows keeps the link that it has for as
//! long as that leads to such a root, so that no later migration moves rows between tenants by the way.

use super::grouping::linked_columns;
use crate::execute::{Context, Row};
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, Constraint, ForeignKey, Table, TableKind};
use henge_value::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// By table, the constraint that is its link.
pub type Links = BTreeMap<Oid, Oid>;

pub fn column_names(table: &Table, key: &ForeignKey) -> String {
    Vec::from_iter(key.columns.iter().map(|column| table.column(*column).name.as_str())).join(", ")
}

/// Why the foreign key cannot be a link.
pub fn flaw(table: &Table, constraint: &Constraint, key: &ForeignKey) -> Option<&'static str> {
    match () {
        () if key.parent == table.id => Some("refers to its own table"),
        () if key.columns.iter().any(|column| !table.column(*column).not_null) => Some("may be null"),
        () if !constraint.validated => Some("has not been validated"),
        () => None,
    }
}

/// The foreign keys that could be links, by their first columns.
fn candidates(table: &Table) -> Vec<(Oid, &ForeignKey)> {
    let usable = table.foreign_keys().filter(|(constraint, key)| flaw(table, constraint, key).is_none());
    let mut keys: Vec<_> = usable.map(|(constraint, key)| (constraint.id, key)).collect();
    keys.sort_by_key(|(_, key)| key.columns.iter().min().copied());
    keys
}

/// A child that DDL has tied to this table's own entity groups by its primary key.
pub fn declared_child<'a>(catalog: &'a Catalog, table: &Table) -> Option<&'a Table> {
    let mut children = table.referenced_by.iter().filter_map(|id| catalog.table(*id));
    let found = children.find(|it| it.root == Some(table.id) && it.grouping_declared && it.placement.link.is_none());
    found.map(|child| &**child)
}

/// Why the table keeps the entity groups that it has, whatever it refers to.
fn reason_to_stay(catalog: &Catalog, table: &Table) -> Option<String> {
    let root = catalog.root_of(table);
    if table.kind != TableKind::Plain {
        Some("it holds the messages of a queue".into())
    } else if table.awaited.is_some() {
        Some("it waits for the rest of its keys".into())
    } else if table.placement.adopts {
        Some("it adopts tables itself".into())
    } else if table.grouping_declared {
        Some("its entity groups were declared".into())
    } else if root.id != table.id && !table.is_adopted() && (root.grouping_declared || root.placement.adopts) {
        Some(format!("its primary key begins with that of \"{}\"", root.name))
    } else {
        declared_child(catalog, table).map(|child| format!("\"{}\" was declared as its child", child.name))
    }
}

/// Whether the table's primary key begins with the foreign key, and that is to the parent's whole primary key.
pub fn leads_primary_key(table: &Table, key: &ForeignKey, parent: &Table) -> bool {
    table.primary_key().is_some()
        && linked_columns(key, parent).is_some_and(|columns| table.declared_key_columns().starts_with(&columns))
}

/// `tables` include all that foreign keys connect with any of them.
/// `empty` are tables known to hold no rows, which may take a better link than the one they have.
pub fn choose_links(catalog: &Catalog, tables: &[Arc<Table>], empty: &BTreeSet<Oid>) -> Links {
    let declared = tables.iter().filter(|table| table.grouping_declared);
    let mut links: Links = declared.filter_map(|table| Some((table.id, table.placement.link?))).collect();
    let mut members: BTreeSet<Oid> = tables.iter().filter(|it| it.placement.adopts).map(|it| it.id).collect();
    let mut free: Vec<&Table> =
        tables.iter().filter(|table| reason_to_stay(catalog, table).is_none()).map(|table| &**table).collect();
    let fixed: Vec<&Table> =
        tables.iter().filter(|table| reason_to_stay(catalog, table).is_some()).map(|table| &**table).collect();

    loop {
        let follows = |table: &&&Table| {
            let parent = table.link().map(|link| link.parent).or(table.root);
            !members.contains(&table.id) && parent.is_some_and(|parent| members.contains(&parent))
        };
        let followers: Vec<Oid> = fixed.iter().filter(follows).map(|table| table.id).collect();
        let choose = |table: &&Table, may_change: bool| {
            let keys = candidates(table);
            let kept = keys.iter().find(|(id, _)| Some(*id) == table.placement.link && !empty.contains(&table.id));
            let is_allowed = |id: &Oid| may_change || kept.is_none_or(|(kept, _)| kept == id);
            let found = keys.iter().find(|(id, key)| is_allowed(id) && members.contains(&key.parent));
            found.map(|(link, _)| (table.id, *link))
        };
        let mut joining: Links = free.iter().filter_map(|table| choose(table, false)).collect();
        if joining.is_empty() && followers.is_empty() {
            // The links that the rest have lead nowhere now. One table takes another, and others may follow it.
            let is_cut_off =
                |table: &&&Table| table.link().is_none_or(|link| free.iter().all(|it| it.id != link.parent));
            let Some(first) = free.iter().filter(is_cut_off).chain(&free).find_map(|table| choose(table, true)) else {
                break;
            };
            joining.extend([first]);
        }
        free.retain(|table| !joining.contains_key(&table.id));
        members.extend(joining.keys().copied().chain(followers));
        links.append(&mut joining);
    }

    // A table whose primary key makes it a child stays with its parent when that is given a link by hand.
    loop {
        let follow = |table: &&Table| {
            let is_parent = |key: &ForeignKey| {
                links.contains_key(&key.parent)
                    && catalog.table(key.parent).is_some_and(|parent| leads_primary_key(table, key, parent))
                    && !ancestors(catalog, &links, key.parent).contains(&table.id)
            };
            candidates(table).into_iter().find(|(_, key)| is_parent(key)).map(|(link, _)| (table.id, link))
        };
        let Some((table, link)) = free.iter().find_map(follow) else { return links };
        free.retain(|other| other.id != table);
        links.insert(table, link);
    }
}

/// The table and those above it, up to its root. In a cycle, the last is one that came before.
pub fn ancestors(catalog: &Catalog, links: &Links, table: Oid) -> Vec<Oid> {
    let mut path = vec![table];
    while let Some(table) = path.last().and_then(|id| catalog.table(*id)) {
        let parent = match links.get(&table.id) {
            Some(link) => table.foreign_key(*link).map(|key| key.parent),
            None => table.root.filter(|root| table.placement.link.is_none() && !links.contains_key(root)),
        };
        let Some(parent) = parent else { break };
        let is_cycle = path.contains(&parent);
        path.push(parent);
        if is_cycle {
            break;
        }
    }
    path
}

pub fn require_fit_to_adopt(catalog: &Catalog, root: &Table) -> Result<()> {
    let name = &root.name;
    let parent = root.link().map(|link| link.parent).or(root.root).and_then(|id| catalog.table(id));
    if let Some(parent) = parent {
        let error = err!(INVALID_TABLE_DEFINITION, "\"{name}\" is not an entity group root");
        return Err(error.with_detail(format!("Its rows are in the entity groups of their \"{}\".", parent.name)));
    }
    if root.primary_key().is_none() {
        return Err(err!(INVALID_TABLE_DEFINITION, "\"{name}\" needs a primary key to name its entity groups"));
    }
    Ok(())
}

/// `henge.plan_entity_group(root)`: what adoption would do with each table of the database, and why.
pub fn plan_entity_group(arguments: &[Value], context: &Context) -> Result<Vec<Row>> {
    let Some(id) = arguments.first().filter(|value| !value.is_null()) else { return Ok(Vec::new()) };
    let (id, session) = (id.as_int()? as Oid, &context.session);
    let mut catalog = (*session.catalog).clone();
    let is_here = |table: Oid| session.catalog.database_of(table) == Some(session.database);
    let root = catalog.table(id).filter(|_| is_here(id));
    let mut root = Table::clone(root.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "the argument must name a table"))?);
    require_fit_to_adopt(&catalog, &root)?;
    root.placement.adopts = true;
    catalog.put(root);

    let tables = Vec::from_iter(catalog.tables().filter(|table| is_here(table.id)).cloned());
    let links = choose_links(&catalog, &tables, &BTreeSet::new());
    let mut rows = Vec::new();
    for table in &tables {
        let path = ancestors(&catalog, &links, table.id);
        let is_member = path.last() == Some(&id);
        let link = links.get(&table.id).filter(|_| is_member);
        let action = match () {
            () if table.id == id => "root",
            () if !is_member => "shared",
            () if table.root == Some(id) && link == table.placement.link.as_ref() => "keep",
            () => "adopt",
        };
        let group_key = match link.and_then(|link| table.foreign_key(*link)) {
            Some(key) => Some(column_names(table, key)),
            None if is_member => {
                let columns = table.key[..table.group_key_len].iter();
                Some(Vec::from_iter(columns.map(|part| table.column(part.column).name.as_str())).join(", "))
            }
            None => None,
        };
        let names = path.iter().filter_map(|id| catalog.table(*id)).map(|table| table.name.as_str());
        let route = is_member.then(|| Vec::from_iter(names).join(" -> "));
        let reason = explain(&catalog, &links, table, id);
        let schema = catalog.schema_name(table.schema);
        let row =
            vec![schema.into(), (&table.name).into(), action.into(), group_key.into(), route.into(), reason.into()];
        rows.push(((!is_member, path.len()), row));
    }
    rows.sort_by_key(|(rank, _)| *rank);
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

fn explain(catalog: &Catalog, links: &Links, table: &Table, root: Oid) -> String {
    if table.id == root {
        return "each of its rows is the root of an entity group".into();
    }
    if let Some(reason) = reason_to_stay(catalog, table) {
        return reason;
    }
    let reaches = |id: Oid| ancestors(catalog, links, id).last() == Some(&root);
    let link = links.get(&table.id);
    let others = table.foreign_keys().filter(|(constraint, key)| Some(&constraint.id) != link && reaches(key.parent));
    let (mut usable, mut flawed) = (Vec::new(), Vec::new());
    for (constraint, key) in others {
        match flaw(table, constraint, key) {
            None => usable.push(format!("({})", column_names(table, key))),
            Some(flaw) => flawed.push(format!("({}) {flaw}", column_names(table, key))),
        }
    }
    let usable = usable.join(", ");
    match link {
        Some(_) if !reaches(table.id) => "it belongs to the entity groups of another root".into(),
        Some(_) if usable.is_empty() => "its only NOT NULL foreign key that leads to the root".into(),
        Some(_) if link == table.placement.link.as_ref() => format!("the path that it has, rather than {usable}"),
        Some(_) => format!("the shortest path with the earliest column, rather than {usable}"),
        None if flawed.is_empty() => "no NOT NULL foreign key leads to the root".into(),
        None => format!("its foreign key {}", flawed.join(", and ")),
    }
}
