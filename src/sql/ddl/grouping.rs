//! Which entity groups a table's rows are in.
//!
//! A table is a child of a root when its key begins with a foreign key to that root's whole primary key. DDL may
//! declare that, or leave it to follow from the keys. Either way the foreign key is the link: dropping it makes the
//! table a root again. Any other link makes an adopted table, which `adoption` and `placement` see to.

use super::Editor;
use super::constraint::column_ids;
use super::index::{holds_group_key, leads_with_group_key};
use crate::bind::stored::identifier;
use crate::parse::{
    ConstraintDefinition, ConstraintRule, ForeignKeyDefinition, Grouping, Identifier, Parameter, QualifiedName,
    name_parts, parse_name,
};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{
    Action, Catalog, Column, ColumnId, ConstraintKind, ForeignKey, HIDDEN_BATCH, HIDDEN_NUMBER, KeyColumn, Table,
    TableKind,
};
use henge_value::DataType;

/// Keeps the first `kept` columns of the key, and adds hidden ones that make it unique.
pub fn hide_key(table: &mut Table, kept: usize) {
    table.columns.retain(|column| !column.is_hidden());
    table.key.truncate(kept);
    // A queue's messages are numbered within their group, so they need no batch.
    let hidden = [(HIDDEN_BATCH, "henge_batch"), (HIDDEN_NUMBER, "henge_number")];
    for (id, name) in hidden.into_iter().skip(usize::from(table.is_queue())) {
        table.columns.push(Column { not_null: true, ..Column::new(id, name, DataType::INT8) });
        table.key.push(KeyColumn { column: id, descending: false });
    }
    if kept == 0 {
        table.group_key_len = 1;
    }
}

/// The columns by which a foreign key refers to the parent's primary key, in that key's order.
pub fn linked_columns(key: &ForeignKey, parent: &Table) -> Option<Vec<ColumnId>> {
    let own =
        |part: &KeyColumn| key.parent_columns.iter().position(|its| *its == part.column).map(|at| key.columns[at]);
    let columns: Option<Vec<_>> = parent.declared_key().iter().map(own).collect();
    columns.filter(|columns| key.parent == parent.id && columns.len() == key.columns.len())
}

fn foreign_keys(table: &Table) -> impl Iterator<Item = &ForeignKey> {
    table.constraints.iter().filter_map(|constraint| match &constraint.kind {
        ConstraintKind::ForeignKey(key) => Some(key),
        _ => None,
    })
}

/// The roots that the table could be a child of.
fn possible_roots<'a>(catalog: &'a Catalog, table: &'a Table) -> impl Iterator<Item = &'a Table> {
    foreign_keys(table).filter_map(|key| {
        let parent = catalog.table(key.parent).filter(|parent| parent.root.is_none() && parent.id != table.id);
        let parent = parent.filter(|parent| parent.placement.link.is_none() && parent.awaited.is_none())?;
        table.key_columns().starts_with(&linked_columns(key, parent)?).then_some(&**parent)
    })
}

fn invalid(message: String) -> Error {
    err!(INVALID_TABLE_DEFINITION, "{message}")
}

fn object_name(text: &str) -> Result<QualifiedName> {
    Ok(parse_name(text)?.iter().map(|part| identifier(part)).collect::<Vec<_>>().into())
}

pub fn column_list(text: &str) -> Result<Vec<Identifier>> {
    text.split(',').map(|name| parse_name(name).map(|parts| Identifier::new(parts.join(".")))).collect()
}

/// Settles the scope of each index by the table's group key.
pub fn place_indexes(table: &mut Table) {
    let placed = table.clone();
    for index in &mut table.indexes {
        index.scope_declared &= !(index.local && index.unique) || holds_group_key(&placed, index);
        if !index.scope_declared {
            index.local = leads_with_group_key(&placed, index);
        }
    }
}

/// The foreign key that an `ENTITY GROUP KEY` clause stands for.
fn link_constraint(table: &Table, columns: &[ColumnId], parent: [&str; 2], cascade: bool) -> ConstraintDefinition {
    let columns = columns.iter().map(|column| Identifier::new(&table.column(*column).name)).collect();
    let link = ForeignKeyDefinition::new(columns, Vec::from(parent.map(Identifier::new)).into());
    let on_delete = if cascade { Action::Cascade } else { Action::NoAction };
    ConstraintDefinition::unnamed(ConstraintRule::ForeignKey(ForeignKeyDefinition { on_delete, ..link }))
}

/// What a statement says of a table's entity groups, in clauses or in its WITH list.
#[derive(Default)]
pub struct Declaration {
    is_root: bool,
    adopts: bool,
    in_table: Option<QualifiedName>,
    root: Option<QualifiedName>,
    columns: Option<Vec<Identifier>>,
    cascade: bool,
}

impl Declaration {
    pub fn new(grouping: &Grouping, parameters: &[Parameter]) -> Result<Self> {
        let key = grouping.key.clone();
        let mut declared = Self {
            is_root: grouping.root,
            adopts: false,
            in_table: grouping.in_table.clone(),
            cascade: grouping.cascade || key.as_ref().is_some_and(|key| key.cascade),
            root: key.as_ref().map(|key| key.root.clone()),
            columns: key.map(|key| key.columns),
        };
        for parameter in parameters {
            match parameter.name.as_str() {
                "entity_group_root" => declared.is_root |= parameter.as_bool()?,
                "in_table" => declared.in_table = Some(object_name(&parameter.value)?),
                "entity_group_adopt" => declared.adopts = parameter.as_bool()?,
                "entity_group_key" => declared.columns = Some(column_list(&parameter.value)?),
                "on_delete" => declared.cascade = parameter.choose(&["cascade", "restrict", "no action"])? == 0,
                _ => parameter.require_tuning()?,
            }
        }
        Ok(declared)
    }
}

impl Editor {
    /// Places a new table as its statement declares, once it has its other constraints.
    pub fn declare_grouping(&mut self, id: Oid, declared: &Declaration) -> Result<()> {
        let mut table = self.table(id)?;
        table.placement.adopts = declared.adopts;
        self.put_table(table.clone());
        if self.declare_adopted(&table, declared)? {
            return Ok(());
        }
        let Some(root) = self.declared_root(&table, declared)? else {
            table.grouping_declared = declared.is_root;
            self.put_table(table);
            return Ok(());
        };
        let columns = match &declared.columns {
            Some(names) => column_ids(&table, names, "named in key")?,
            None if table.primary_key().is_some() => table.key_columns().into_iter().take(root.key.len()).collect(),
            None => return Err(invalid(format!("\"{}\" needs a primary key or an ENTITY GROUP KEY", table.name))),
        };
        if table.primary_key().is_none() {
            table.key = columns.iter().map(|column| KeyColumn { column: *column, descending: false }).collect();
            table.columns.iter_mut().filter(|it| columns.contains(&it.id)).for_each(|it| it.not_null = true);
            hide_key(&mut table, columns.len());
        }
        (table.root, table.grouping_declared) = (Some(root.id), true);
        let mut has_link = false;
        for constraint in &mut table.constraints {
            if let ConstraintKind::ForeignKey(key) = &mut constraint.kind
                && linked_columns(key, &root).as_ref() == Some(&columns)
            {
                has_link = true;
                key.on_delete = if declared.cascade { Action::Cascade } else { key.on_delete };
            }
        }
        let name = [self.catalog.schema_name(root.schema), &root.name];
        let link = link_constraint(&table, &columns, name, declared.cascade);
        self.put_table(table);
        if has_link { Ok(()) } else { self.add_constraint(id, &link) }
    }

    /// Sees to a group key that does not begin the primary key, or refers to a child. Returns whether it is one.
    fn declare_adopted(&mut self, table: &Table, declared: &Declaration) -> Result<bool> {
        let Some(names) = declared.columns.as_ref().filter(|_| !table.is_queue() && !declared.is_root) else {
            return Ok(false);
        };
        let columns = column_ids(table, names, "named in key")?;
        let find = |name: &QualifiedName| self.catalog.resolve_table(self.scope(), &name_parts(name)).cloned();
        let named = declared.root.as_ref().map(find).transpose()?;
        let host = declared.in_table.as_ref().map(find).transpose()?;
        let leads = table.primary_key().is_none() || table.key_columns().starts_with(&columns);
        let is_keyed_child = match (&named, &host) {
            (Some(parent), _) => leads && parent.root.is_none(),
            (None, Some(host)) => leads && !host.is_adopted(),
            (None, None) => false,
        };
        if is_keyed_child {
            return Ok(false);
        }
        if let (Some(parent), Some(host)) = (&named, &host)
            && self.catalog.root_of(parent).id != self.catalog.root_of(host).id
        {
            let root = &self.catalog.root_of(parent).name;
            return Err(invalid(format!("IN TABLE must name a table of the entity groups of \"{root}\"")));
        }

        let (parent, mut table) = (named.or(host), table.clone());
        let mut has_link = false;
        for constraint in &mut table.constraints {
            if let ConstraintKind::ForeignKey(key) = &mut constraint.kind
                && key.columns == columns
                && parent.as_ref().is_none_or(|parent| parent.id == key.parent)
            {
                has_link = true;
                key.on_delete = if declared.cascade { Action::Cascade } else { key.on_delete };
            }
        }
        self.put_table(table.clone());
        if let Some(parent) = parent.as_ref().filter(|_| !has_link) {
            let name = [self.catalog.schema_name(parent.schema), &parent.name];
            self.add_constraint(table.id, &link_constraint(&table, &columns, name, declared.cascade))?;
        }
        self.declare_link(table.id, &columns, parent.map(|parent| parent.id)).map(|()| true)
    }

    fn declared_root(&self, table: &Table, declared: &Declaration) -> Result<Option<Table>> {
        let find = |name: &QualifiedName| self.catalog.resolve_table(self.scope(), &name_parts(name));
        let host = declared.in_table.as_ref().map(find).transpose()?.map(|host| self.catalog.root_of(host));
        let named = declared.root.as_ref().map(find).transpose()?.map(|named| &**named);
        let complaint = match named.or(host) {
            None if declared.columns.is_some() || declared.cascade => "a child table must name its root".to_owned(),
            None => return Ok(None),
            Some(root) if declared.is_root || root.id == table.id => {
                format!("\"{}\" cannot be both an entity group root and a child", table.name)
            }
            Some(root) if root.root.is_some() => format!("\"{}\" is not an entity group root", root.name),
            Some(root) if host.is_some_and(|host| host.id != root.id) => {
                format!("IN TABLE must name a table of the entity groups of \"{}\"", root.name)
            }
            Some(root) => return Ok(Some(root.clone())),
        };
        Err(invalid(complaint))
    }

    /// Settles a table's root, its group key and the scope of its indexes, after its keys have changed.
    pub fn regroup(&self, table: &mut Table) -> Result<()> {
        let catalog = &self.catalog;
        let mut root = possible_roots(catalog, table).find(|root| Some(root.id) == table.root).cloned();
        if let (Some(old), None, true) = (table.root.and_then(|id| catalog.table(id)), &root, table.grouping_declared)
            && foreign_keys(table).any(|key| linked_columns(key, old).is_some())
        {
            return Err(invalid(format!("the primary key of \"{}\" must begin with its entity group key", table.name)));
        }
        if table.root.is_some() && root.is_none() {
            table.grouping_declared = false;
        }
        let is_free = !table.grouping_declared && table.kind == TableKind::Plain && table.primary_key().is_some();
        let is_free = is_free && table.awaited.is_none();
        if root.is_none() && is_free && !table.placement.adopts && catalog.children_of(table).is_empty() {
            root = possible_roots(catalog, table).next().cloned();
        }
        table.root = root.as_ref().map(|root| root.id);
        match &root {
            Some(root) => {
                table.group_key_len = root.key.len();
                // The group's key is stored once, in the root's direction.
                table.key.iter_mut().zip(&root.key).for_each(|(own, its)| own.descending = its.descending);
            }
            None if table.primary_key().is_some() => table.group_key_len = table.key.len(),
            None => hide_key(table, 0),
        }
        place_indexes(table);
        Ok(())
    }
}
