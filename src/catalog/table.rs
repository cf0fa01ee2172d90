//! Tables and queues, with their columns, indexes and constraints.
//!
//! A row is a `Vec<Value>` with one value for each of `Table::columns`, in that order. Everything stored names a
//! column by its id instead, which outlives renames and the dropping of its neighbours. Expressions are SQL text.

use crate::{Grant, HIDDEN_GROUP, Placement};
use henge_base::Oid;
use henge_value::DataType;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// PostgreSQL's `attnum`: counted from 1 and never reused within a table.
pub type ColumnId = u16;

/// The hidden key of a table that declares none. Rows inserted together share a batch, which is their entity group.
pub const HIDDEN_BATCH: ColumnId = 65534;
/// A row's place in its batch, or a message's place in its group's queue.
pub const HIDDEN_NUMBER: ColumnId = 65535;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub id: Oid,
    pub schema: Oid,
    pub name: String,
    pub owner: Oid,
    pub kind: TableKind,
    /// In id order, so hidden columns come last. Dropped ones are gone.
    pub columns: Vec<Column>,
    pub next_column: ColumnId,
    /// The stored key: the primary key or the hidden one, after the group key if the table is adopted. Never empty.
    pub key: Vec<KeyColumn>,
    /// How many leading columns of `key` name the entity group.
    pub group_key_len: usize,
    /// The root table, if this is a child or a queue.
    pub root: Option<Oid>,
    /// Whether DDL named its entity groups. If not, they follow from its keys, and change when those do.
    pub grouping_declared: bool,
    #[serde(default, skip_serializing_if = "Placement::is_default")]
    pub placement: Placement,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited: Option<crate::Awaited>,
    /// The `root` part of its keys, shared by a root and its children.
    pub group_root: Oid,
    /// The `table` part of its rows' keys. TRUNCATE and rewrites take a new one.
    pub storage: Oid,
    /// How many rewrites have computed new values, after each of which a row from a backup no longer fits.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub conversions: u32,
    /// All but the primary key's, which is the table itself. An adopted table has that one too, in first place.
    pub indexes: Vec<Index>,
    pub constraints: Vec<Constraint>,
    /// The tables with a foreign key to this one.
    pub referenced_by: BTreeSet<Oid>,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
    /// The comment on the primary key's index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_comment: Option<String>,
    /// Whether DDL called it UNLOGGED. It is kept as safely as any other table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlogged: bool,
    /// Whether it is a temporary table that is ON COMMIT DELETE ROWS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub empties_at_commit: bool,
    /// In the order of their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<crate::Trigger>,
    #[serde(default, skip_serializing_if = "crate::RowSecurity::is_unused")]
    pub row_security: crate::RowSecurity,
    /// Set if the table is a materialized view.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materialized: Option<crate::Materialized>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableKind {
    Plain,
    /// INSERT sends, UPDATE is refused, and the rows are the messages delivered so far, in order.
    Queue {
        undeliverable: Oid,
    },
    /// Keeps the messages of a queue whose entity group did not exist.
    Undeliverable {
        queue: Oid,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub data_type: DataType,
    /// The one that its COLLATE clause names. Without one, it has its type's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Oid>,
    pub not_null: bool,
    /// Serial and identity columns have one too: a call of `nextval`.
    pub default: Option<String>,
    pub identity: Option<Identity>,
    /// The expression of `GENERATED ALWAYS AS (..) STORED`. The row writer computes it.
    pub generated: Option<String>,
    /// The value of rows that were written before the column was added, as an encoded row of one column.
    pub missing: Option<Vec<u8>>,
    pub comment: Option<String>,
}

impl Column {
    pub fn new(id: ColumnId, name: &str, data_type: DataType) -> Self {
        Self {
            id,
            name: name.to_owned(),
            data_type,
            collation: None,
            not_null: false,
            default: None,
            identity: None,
            generated: None,
            missing: None,
            comment: None,
        }
    }

    /// SQL can neither name nor see it. Pass NULL for it when inserting, and keep it when updating.
    pub fn is_hidden(&self) -> bool {
        self.id >= HIDDEN_GROUP
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Always,
    ByDefault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub column: ColumnId,
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub id: Oid,
    pub name: String,
    pub storage: Oid,
    /// Whether its entries are in their rows' entity groups.
    pub local: bool,
    /// Whether DDL said so. If not, it is local for as long as it leads with the group key.
    pub scope_declared: bool,
    /// As declared. `rows::Layout` has the whole stored key.
    pub keys: Vec<KeyPart>,
    pub storing: Vec<ColumnId>,
    pub unique: bool,
    pub nulls_not_distinct: bool,
    pub predicate: Option<String>,
    /// The version of the sort keys that it was filled with, if its keys or its predicate use any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation_version: Option<String>,
    /// Fed through a queue, so it may lag behind its table.
    pub eventual: bool,
    pub state: IndexState,
    pub comment: Option<String>,
    /// Set if its constraint is kept by searching it, and not by the keys of its entries. It is then not `unique`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<KeyCheck>,
}

/// A rule on pairs of rows, which they may break until the rule is checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyCheck {
    /// A deferrable unique constraint.
    Unique,
    /// A deferrable primary key. Its table is stored under a hidden key.
    PrimaryKey,
    /// No two rows may satisfy all the operators, of which there is one for each of the index's keys. `=` comes first.
    Exclusion { method: String, operators: Vec<String> },
}

impl Index {
    /// Stored SQL names a user's function with its schema, so a call has a dot, and then a quote or a name and a `(`.
    pub fn may_call_routine(&self) -> bool {
        let keys = self.keys.iter().filter_map(|key| match &key.source {
            KeySource::Expression(text) => Some(text),
            _ => None,
        });
        let is_in_name = |letter: char| !letter.is_ascii() || letter.is_alphanumeric() || "_$".contains(letter);
        let begins_call = |rest: &str| rest.starts_with('"') || rest.trim_start_matches(is_in_name).starts_with('(');
        keys.chain(&self.predicate).any(|text| text.split('.').skip(1).any(begins_call))
    }

    /// Whether a row has one entry for each element or term of a value, and so none for an empty one.
    pub fn is_repeated(&self) -> bool {
        self.keys.iter().any(KeyPart::is_repeated)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexState {
    /// Writers keep it up while CREATE INDEX CONCURRENTLY fills it. Queries must not use it.
    Building,
    Public,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPart {
    pub source: KeySource,
    /// For a repeated part, the type of one element or term.
    pub data_type: DataType,
    pub descending: bool,
    pub nulls_first: bool,
    /// Set if the index holds the terms that this class finds in the source, which is then never a `Column`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<OperatorClass>,
    /// The one that its COLLATE clause names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Oid>,
    /// Set if the index holds sort keys in place of the values. The `collation` module of `sql` makes them by this rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation_rule: Option<String>,
    /// Whether it was declared with a class such as `text_pattern_ops`. Only the catalogs show a difference.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_patterns: bool,
}

impl KeyPart {
    /// Of an index's repeated parts, each entry has a value for one, and NULL for the others.
    pub fn is_repeated(&self) -> bool {
        self.terms.is_some() || matches!(self.source, KeySource::Elements(_))
    }
}

/// A way to take a value apart for a GIN index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperatorClass {
    Array,
    Jsonb,
    JsonbPath,
    TsVector,
    Trigram,
}

impl OperatorClass {
    pub const ALL: [Self; 5] = [Self::Array, Self::Jsonb, Self::JsonbPath, Self::TsVector, Self::Trigram];

    pub fn name(self) -> &'static str {
        ["array_ops", "jsonb_ops", "jsonb_path_ops", "tsvector_ops", "gin_trgm_ops"][self as usize]
    }

    /// Whether its type has it unless DDL names another.
    pub fn is_default(self) -> bool {
        !matches!(self, Self::JsonbPath | Self::Trigram)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeySource {
    Column(ColumnId),
    /// Each distinct element of an array column, apart from NULL, or each of a column's `terms`.
    Elements(ColumnId),
    Expression(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub id: Oid,
    pub name: String,
    pub kind: ConstraintKind,
    pub deferrable: bool,
    pub initially_deferred: bool,
    /// False after NOT VALID: older rows may break it.
    pub validated: bool,
    pub comment: Option<String>,
}

impl Constraint {
    /// That of a primary key or unique constraint.
    pub fn index(&self) -> Option<Oid> {
        match self.kind {
            ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index } => Some(index),
            ConstraintKind::Check { .. } | ConstraintKind::ForeignKey(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConstraintKind {
    /// On `Table::key`. The index has an id and the constraint's name, but no entries.
    PrimaryKey {
        index: Oid,
    },
    /// Any other constraint that has an index, and so also each [`KeyCheck`].
    Unique {
        index: Oid,
    },
    Check {
        expression: String,
    },
    ForeignKey(ForeignKey),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<ColumnId>,
    pub parent: Oid,
    /// Those of the parent's primary key or of one of its unique indexes, in any order.
    pub parent_columns: Vec<ColumnId>,
    pub on_delete: Action,
    pub on_update: Action,
    pub match_full: bool,
    /// The columns that ON DELETE sets to NULL or to their defaults, unless that is all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_on_delete: Vec<ColumnId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

/// A foreign key, with the table that has it.
#[derive(Clone, Copy, Debug)]
pub struct Reference<'a> {
    pub table: &'a Arc<Table>,
    pub constraint: &'a Constraint,
    pub key: &'a ForeignKey,
}

impl Table {
    pub fn is_queue(&self) -> bool {
        matches!(self.kind, TableKind::Queue { .. })
    }

    /// The columns that SQL sees: a prefix of `columns`.
    pub fn visible_columns(&self) -> &[Column] {
        &self.columns[..self.columns.partition_point(|column| !column.is_hidden())]
    }

    /// A visible column's place in a row.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.visible_columns().iter().position(|column| column.name == name)
    }

    /// The place in a row of a column that this table's own keys, indexes or constraints name.
    pub fn position(&self, column: ColumnId) -> usize {
        self.columns.binary_search_by_key(&column, |column| column.id).expect("DDL leaves no dangling column id")
    }

    pub fn column(&self, column: ColumnId) -> &Column {
        &self.columns[self.position(column)]
    }

    pub fn key_columns(&self) -> Vec<ColumnId> {
        self.key.iter().map(|part| part.column).collect()
    }

    /// The constraint, unless the key is hidden.
    pub fn primary_key(&self) -> Option<&Constraint> {
        self.constraints.iter().find(|constraint| matches!(constraint.kind, ConstraintKind::PrimaryKey { .. }))
    }

    /// The index of a deferrable primary key.
    pub fn deferrable_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.check == Some(KeyCheck::PrimaryKey))
    }

    /// How the constraint is kept, if that is by a check.
    pub fn key_check(&self, constraint: &Constraint) -> Option<&KeyCheck> {
        self.index(constraint.index()?)?.check.as_ref()
    }

    pub fn constraint_named(&self, name: &str) -> Option<&Constraint> {
        self.constraints.iter().find(|constraint| constraint.name == name)
    }

    /// The indexes that DDL has named, which a locator is not.
    pub fn declared_indexes(&self) -> &[Index] {
        &self.indexes[usize::from(self.locator().is_some())..]
    }

    /// Any index but the primary key's.
    pub fn index(&self, id: Oid) -> Option<&Index> {
        self.declared_indexes().iter().find(|index| index.id == id)
    }

    /// The indexes that may be searched by any range of their keys.
    pub fn public_indexes(&self) -> impl Iterator<Item = &Index> {
        self.complete_indexes().filter(|index| self.route(index).is_none())
    }

    /// The indexes that have been filled, routed ones too.
    pub fn complete_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.state == IndexState::Public)
    }

    /// The id and name of every index, the primary key's first.
    pub fn index_names(&self) -> impl Iterator<Item = (Oid, &str)> {
        let primary = self.constraints.iter().filter_map(|constraint| match constraint.kind {
            ConstraintKind::PrimaryKey { index } => Some((index, constraint.name.as_str())),
            _ => None,
        });
        primary.chain(self.declared_indexes().iter().map(|index| (index.id, index.name.as_str())))
    }

    /// Its foreign keys. A child's link to its root is one of them.
    pub fn references(self: &Arc<Self>) -> impl Iterator<Item = Reference<'_>> {
        self.constraints.iter().filter_map(move |constraint| match &constraint.kind {
            ConstraintKind::ForeignKey(key) => Some(Reference { table: self, constraint, key }),
            _ => None,
        })
    }

    /// The `table` ids of its rows and index entries.
    pub fn storage_ids(&self) -> impl Iterator<Item = Oid> {
        std::iter::once(self.storage).chain(self.indexes.iter().map(|index| index.storage))
    }
}
