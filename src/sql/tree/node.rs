//! The logical tree: which rows a statement wants, before any choice of how to get them.

use super::{ColumnRef, ColumnSet, Definition, Expr, Step};
use henge_catalog::Table;
use std::sync::Arc;

#[derive(Clone)]
pub struct Node {
    pub kind: NodeKind,
    pub inputs: Vec<Node>,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a statement has few nodes")]
pub enum NodeKind {
    Table(TableRead),
    /// The second input may use the first one's columns, as LATERAL does.
    Join {
        kind: JoinKind,
        on: Vec<Expr>,
    },
    Step(Step),
    /// Its input is a view that may hide rows from the reader, whose conditions must not be seen to meet those rows.
    Barrier,
}

#[derive(Clone)]
pub struct TableRead {
    pub table: Arc<Table>,
    pub alias: String,
    /// One for each of the table's columns, hidden ones included.
    pub columns: Vec<ColumnRef>,
    /// Whether the statement goes on to change or lock the rows.
    pub for_update: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
}

impl JoinKind {
    pub fn keeps_right_columns(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }
}

/// A query in an expression or a WITH clause.
#[derive(Clone)]
pub struct Subquery {
    /// A `Project`.
    pub root: Node,
    /// The columns of enclosing queries that it uses.
    pub parameters: Vec<ColumnRef>,
    /// Whether the planner may put a WITH query in the place of its reader.
    pub inline: bool,
}

impl Node {
    pub fn leaf(step: Step) -> Self {
        Self { kind: NodeKind::Step(step), inputs: Vec::new() }
    }

    /// One row of no columns.
    pub fn unit() -> Self {
        Self::leaf(Step::Values { rows: vec![Vec::new()], columns: Vec::new() })
    }

    pub fn then(self, step: Step) -> Self {
        Self { kind: NodeKind::Step(step), inputs: vec![self] }
    }

    pub fn compute(self, items: Vec<Definition>) -> Self {
        if items.is_empty() { self } else { self.then(Step::Compute(items)) }
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Step::Filter(conditions)) }
    }

    pub fn join(self, kind: JoinKind, right: Node, on: Vec<Expr>) -> Self {
        Self { kind: NodeKind::Join { kind, on }, inputs: vec![self, right] }
    }

    /// A view that only picks and computes columns hides no row, and needs none.
    pub fn behind_barrier(self) -> Self {
        let keeps_rows = |node: &Node| {
            matches!(
                node.kind,
                NodeKind::Table(_) | NodeKind::Barrier | NodeKind::Step(Step::Compute(_) | Step::Project(_))
            )
        };
        if self.descendants().all(keeps_rows) { self } else { Self { kind: NodeKind::Barrier, inputs: vec![self] } }
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        match &self.kind {
            NodeKind::Table(_) | NodeKind::Barrier => Vec::new(),
            NodeKind::Join { on, .. } => on.iter().collect(),
            NodeKind::Step(step) => step.expressions(),
        }
    }

    /// This node and all below it.
    pub fn descendants(&self) -> impl Iterator<Item = &Node> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || unvisited.pop().inspect(|node| unvisited.extend(&node.inputs)))
    }

    /// Every column made here or below, whether or not it reaches this node's rows.
    pub fn defined_columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::new();
        for node in self.descendants() {
            match &node.kind {
                NodeKind::Table(read) => columns.extend(&read.columns),
                NodeKind::Join { .. } | NodeKind::Barrier => {}
                NodeKind::Step(step) => columns.extend(step.own_columns()),
            }
            if let NodeKind::Step(Step::Recursive { working, .. }) = node.kind {
                columns.insert(working);
            }
        }
        columns
    }

    /// The columns that it takes from outside.
    pub fn free_columns(&self) -> ColumnSet {
        let used: ColumnSet = self.descendants().flat_map(Self::expressions).flat_map(Expr::columns).collect();
        &used - &self.defined_columns()
    }

    /// Whether running it twice may differ from running it once.
    pub fn is_volatile(&self) -> bool {
        self.descendants().any(|node| {
            matches!(node.kind, NodeKind::Step(Step::Write(_) | Step::Lock(_) | Step::Shared { volatile: true, .. }))
                || node.expressions().into_iter().any(Expr::is_volatile) || matches!(&node.kind, NodeKind::Step(Step::Expand { calls, .. }) if calls.iter().any(|it| it.function.is_volatile()))
        })
    }
}
