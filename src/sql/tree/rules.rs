//! What writing a table involves, worked out once and kept with a plan.
//!
//! This is only the data. The `write` module builds it from the catalog, and acts on it.

use super::RowExpression;
use henge_catalog::rows::Layout;
use henge_catalog::{ColumnId, Constraint, ForeignKey, Index, Table};
use std::sync::Arc;

pub struct TableRules {
    pub table: Arc<Table>,
    pub layout: Layout,
    /// By name, which is the order that PostgreSQL tests them in.
    pub checks: Vec<(String, RowExpression)>,
    /// Whether one of them calls a routine that might look for the statement's earlier rows.
    pub checks_see_writes: bool,
    pub generated: Vec<(usize, RowExpression)>,
    pub indexes: Vec<IndexRules>,
    /// Its own foreign keys, and those that point at it.
    pub parents: Vec<Arc<Link>>,
    pub children: Vec<Arc<Link>>,
    pub triggers: Vec<Arc<crate::trigger::BoundTrigger>>,
    /// Whether the table only stands for a view, whose INSTEAD OF triggers do all the writing.
    pub is_view: bool,
}

pub struct IndexRules {
    pub table: Arc<Table>,
    pub index: Index,
    pub layout: Layout,
    /// Where each part of the layout gets its value.
    pub sources: Vec<PartSource>,
    pub predicate: Option<RowExpression>,
    pub stored: Vec<(ColumnId, usize)>,
    /// The row positions that an entry's key, value or existence depends on.
    pub inputs: Vec<usize>,
}

impl IndexRules {
    /// Those of its keys, and its predicate.
    pub fn expressions(&self) -> impl Iterator<Item = &RowExpression> {
        let keys = self.sources.iter();
        keys.filter_map(|key| if let PartSource::Expression(it) = key { Some(it) } else { None }).chain(&self.predicate)
    }
}

#[expect(clippy::large_enum_variant, reason = "an index has few parts")]
pub enum PartSource {
    Column(usize),
    Elements(usize),
    Expression(RowExpression),
}

/// A foreign key, with the ways to find a child's parent and a parent's children.
pub struct Link {
    pub child: Arc<Table>,
    pub parent: Arc<Table>,
    pub constraint: Constraint,
    pub key: ForeignKey,
    pub child_positions: Vec<usize>,
    pub parent_positions: Vec<usize>,
    pub to_parent: KeyPath,
    pub to_children: KeyPath,
    /// For each column, whether the parent is a char(n) and the child is not. Blanks that end the child's value then
    /// do not count.
    pub ignores_blanks: Vec<bool>,
    /// For each column, the parent's collation rule if that is nondeterministic. The child's text may then differ.
    pub loose_rules: Vec<Option<String>>,
    /// If the key is tracked, the position of the child's hidden column that holds the parent's entity group.
    pub group_position: Option<usize>,
}

/// A table or index whose leading key parts are among a foreign key's columns.
pub struct KeyPath {
    pub layout: Layout,
    /// For each of those parts, its place in the foreign key.
    pub prefix: Vec<usize>,
}
