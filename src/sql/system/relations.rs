//! The current database's relations, seen alike whatever their kind.

use super::definitions::default_text;
use super::{VirtualTable, described_tables};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{
    BOOTSTRAP_ROLE, Column, ColumnId, Constraint, ConstraintKind, Index, KeyCheck, KeyPart, KeySource, Object,
    Relation, Schema, Table,
};
use henge_value::DataType;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Those of the current database that the catalog lists, oldest first. System tables find their objects through this.
pub fn objects(context: &SessionContext) -> impl Iterator<Item = &Object> {
    context.catalog.listed().filter(|object| context.catalog.database_of(object.id()) == Some(context.database))
}

pub fn schemas(context: &SessionContext) -> impl Iterator<Item = &Arc<Schema>> {
    let catalog = &context.catalog;
    let near: Vec<&Object> =
        if catalog.is_narrowed() { objects(context).collect() } else { catalog.children(context.database).collect() };
    BTreeSet::from_iter(near.into_iter().map(Object::id)).into_iter().filter_map(|id| catalog.schema(id))
}

/// By schema, and then by name.
pub fn relations(context: &SessionContext) -> impl Iterator<Item = Relation<'_>> {
    let indexes = tables(context).flat_map(|table| table.index_names().map(|(id, _)| Relation::Index(table, id)));
    let mut all = Vec::from_iter(objects(context).filter_map(|it| context.catalog.relation(it.id())).chain(indexes));
    all.sort_by_cached_key(|relation| (relation.schema(), relation.name()));
    all.into_iter()
}

pub fn tables(context: &SessionContext) -> impl Iterator<Item = &Arc<Table>> {
    objects(context).filter_map(|object| context.catalog.table(object.id()))
}

/// An OID that a client supplies finds nothing in another database.
pub fn relation(context: &SessionContext, oid: Oid) -> Option<Relation<'_>> {
    context.catalog.relation(oid).filter(|_| context.catalog.database_of(oid) == Some(context.database))
}

pub fn constraints(context: &SessionContext) -> impl Iterator<Item = (&Arc<Table>, &Constraint)> {
    tables(context).flat_map(|table| table.constraints.iter().map(move |constraint| (table, constraint)))
}

pub fn indexes(context: &SessionContext) -> impl Iterator<Item = IndexView<'_>> {
    tables(context).flat_map(|table| table.index_names().map(|(id, _)| IndexView::of(table, id)))
}

pub fn role_name(context: &SessionContext, role: Oid) -> &str {
    context.catalog.role(role).map_or("", |role| &role.name)
}

pub fn database_name(context: &SessionContext) -> &str {
    context.catalog.database(context.database).map_or("", |database| &database.name)
}

pub fn owner(relation: Relation) -> Oid {
    match relation {
        Relation::Table(table) | Relation::Index(table, _) => table.owner,
        Relation::View(view) => view.owner,
        Relation::Sequence(sequence) => sequence.owner,
    }
}

/// An index, or the primary key, which PostgreSQL's clients expect to be one.
pub struct IndexView<'a> {
    pub table: &'a Table,
    pub id: Oid,
    pub name: &'a str,
    pub keys: Cow<'a, [KeyPart]>,
    /// `None` for the primary key.
    pub index: Option<&'a Index>,
}

impl<'a> IndexView<'a> {
    pub fn of(table: &'a Arc<Table>, id: Oid) -> Self {
        let index = table.index(id);
        let primary = || table.declared_key().iter().map(|part| KeyPart::of_key_column(table, part)).collect();
        let keys = index.map_or_else(primary, |index| index.keys.as_slice().into());
        Self { table, id, name: Relation::Index(table, id).name(), keys, index }
    }

    pub fn is_unique(&self) -> bool {
        self.index
            .is_none_or(|index| index.unique || matches!(index.check, Some(KeyCheck::Unique | KeyCheck::PrimaryKey)))
    }

    pub fn is_primary(&self) -> bool {
        self.index.is_none_or(|index| index.check == Some(KeyCheck::PrimaryKey))
    }

    /// The method and the operators of its exclusion constraint.
    pub fn exclusion(&self) -> Option<(&'a str, &'a [String])> {
        match &self.index?.check {
            Some(KeyCheck::Exclusion { method, operators }) => Some((method, operators)),
            _ => None,
        }
    }

    pub fn storing(&self) -> &'a [ColumnId] {
        self.index.map_or(&[], |index| &index.storing)
    }

    /// The key columns, with 0 for an expression.
    pub fn key_columns(&self) -> Vec<ColumnId> {
        let column = |part: &KeyPart| match part.source {
            KeySource::Column(column) | KeySource::Elements(column) => column,
            KeySource::Expression(_) => 0,
        };
        self.keys.iter().map(column).collect()
    }

    pub fn all_columns(&self) -> Vec<ColumnId> {
        [&self.key_columns(), self.storing()].concat()
    }

    /// An index on an array's elements does the work of PostgreSQL's GIN.
    pub fn is_repeated(&self) -> bool {
        self.index.is_some_and(Index::is_repeated)
    }
}

/// The columns that a key constrains, or that a check names.
pub fn constrained_columns(table: &Arc<Table>, constraint: &Constraint) -> Vec<ColumnId> {
    match &constraint.kind {
        ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index } => {
            IndexView::of(table, *index).key_columns()
        }
        ConstraintKind::ForeignKey(key) => key.columns.clone(),
        ConstraintKind::Check { expression } => {
            let names = super::definitions::names_in(expression);
            let named = table.visible_columns().iter().filter(|column| names.contains(&column.name));
            named.map(|column| column.id).collect()
        }
    }
}

/// The primary key or unique index that a foreign key points at.
pub fn referenced_index<'a>(parent: &'a Arc<Table>, columns: &[ColumnId]) -> Option<IndexView<'a>> {
    let matches = |index: &IndexView| {
        let keys = index.key_columns();
        index.index.is_none_or(|own| own.unique)
            && keys.len() == columns.len()
            && keys.iter().all(|key| columns.contains(key))
    };
    parent.index_names().map(|(id, _)| IndexView::of(parent, id)).find(matches)
}

/// A column of any relation.
pub struct Attribute<'a> {
    pub number: ColumnId,
    pub name: &'a str,
    pub data_type: DataType,
    pub not_null: bool,
    /// If the relation is a table.
    pub column: Option<&'a Column>,
}

impl Attribute<'_> {
    pub fn default(&self, context: &SessionContext) -> Option<String> {
        default_text(context, self.column?)
    }
}

fn numbered<'a>(columns: impl IntoIterator<Item = (&'a str, DataType)>) -> Vec<Attribute<'a>> {
    (1..)
        .zip(columns)
        .map(|(number, (name, data_type))| Attribute { number, name, data_type, not_null: false, column: None })
        .collect()
}

pub fn system_attributes(table: &VirtualTable) -> Vec<Attribute<'static>> {
    let columns = numbered(table.columns.iter().copied()).into_iter().zip(&table.not_null);
    columns.map(|(column, not_null)| Attribute { not_null: *not_null, ..column }).collect()
}

pub fn attributes(relation: Relation<'_>) -> Vec<Attribute<'_>> {
    match relation {
        Relation::Table(table) => Vec::from_iter(table.visible_columns().iter().map(|column| Attribute {
            number: column.id,
            name: &column.name,
            data_type: column.data_type,
            not_null: column.not_null,
            column: Some(column),
        })),
        Relation::View(view) => numbered(view.columns.iter().map(|column| (column.name.as_str(), column.data_type))),
        Relation::Sequence(_) => {
            let state =
                numbered([("last_value", DataType::INT8), ("log_cnt", DataType::INT8), ("is_called", DataType::BOOL)]);
            state.into_iter().map(|column| Attribute { not_null: true, ..column }).collect()
        }
        Relation::Index(table, id) => {
            let index = IndexView::of(table, id);
            let stored = index.storing().iter().map(|column| table.column(*column).data_type);
            let name = |column| if column == 0 { "expr" } else { table.column(column).name.as_str() };
            let names = index.all_columns().into_iter().map(name);
            numbered(names.zip(index.keys.iter().map(|part| part.data_type).chain(stored)))
        }
    }
}

/// A row of `pg_class`: one of the database's relations, a composite type, or a system table.
pub struct Class<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub schema: Oid,
    pub owner: Oid,
    pub attributes: Vec<Attribute<'a>>,
    pub relation: Option<Relation<'a>>,
}

/// Those of users.
pub fn classes(context: &SessionContext) -> impl Iterator<Item = Class<'_>> {
    let own = relations(context).map(|relation| Class {
        oid: relation.id(),
        name: relation.name(),
        schema: relation.schema(),
        owner: owner(relation),
        attributes: attributes(relation),
        relation: Some(relation),
    });
    let composites = super::pg_types::user_types(context).filter_map(|found| {
        let attribute =
            |(number, name, data_type)| Attribute { number, name, data_type, not_null: false, column: None };
        let attributes = context.catalog.attributes_of(found.id)?.into_iter().map(attribute).collect();
        Some(Class {
            oid: found.id,
            name: &found.name,
            schema: found.schema,
            owner: found.owner,
            attributes,
            relation: None,
        })
    });
    own.chain(composites)
}

pub fn system_classes() -> impl Iterator<Item = (Class<'static>, &'static VirtualTable)> {
    described_tables().map(|(schema, table)| {
        let (oid, name, attributes) = (table.oid, table.name, system_attributes(table));
        (Class { oid, name, schema, owner: BOOTSTRAP_ROLE, attributes, relation: None }, table)
    })
}

/// For each of the relation's columns, whether it can be written.
pub fn writable_columns(context: &SessionContext, relation: Relation) -> Vec<bool> {
    match relation {
        Relation::View(view) => {
            crate::bind::writable_columns(view, context).unwrap_or_else(|_| vec![false; view.columns.len()])
        }
        _ => vec![true; attributes(relation).len()],
    }
}
