//! The physical tree.

use super::Command;
use super::cost::Estimate;
use super::facts::Facts;
use crate::tree::{Action, ColumnRef, Expr, JoinKind, Op, Step};
use henge_catalog::rows::{Layout, RowDecoder};
use henge_catalog::{OperatorClass, Table};
use std::ops::Bound;
use std::sync::Arc;

#[derive(Clone)]
pub struct Plan {
    pub operator: Operator,
    pub inputs: Vec<Plan>,
    /// What each of its rows holds.
    pub columns: Vec<ColumnRef>,
    pub(super) facts: Facts,
    pub(super) estimate: Estimate,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a plan has few, and is built once")]
pub enum Operator {
    Scan(Box<Scan>),
    Join(Join),
    Step(Step),
}

/// Reads a table, by its primary key or an index. Its rows hold the columns of its plan, with NULL in unused ones.
#[derive(Clone)]
pub struct Scan {
    pub table: Arc<Table>,
    pub alias: String,
    pub index: Option<String>,
    pub layout: Layout,
    /// Present if the index does not cover the query.
    pub fetch: Option<Fetch>,
    pub decoder: RowDecoder,
    /// For the layout's leading parts.
    pub prefix: Vec<KeyMatch>,
    /// For the part after those.
    pub range: KeyRange,
    /// Whether the prefix names single keys, which are read without a cursor.
    pub is_point: bool,
    pub ordered: bool,
    pub reverse: bool,
    /// Whether to lock the rows as they are read.
    pub for_update: bool,
    /// Whether its rows go on to be locked with SKIP LOCKED.
    pub skips_locked: bool,
    /// Whether a row may have several entries: one for each element of an array, or old ones in an eventual index.
    pub is_repeated: bool,
    /// The conditions behind `prefix` and `range`, for EXPLAIN.
    pub key_conditions: Vec<Expr>,
    pub filter: Vec<Expr>,
}

/// How to get from an index entry to its row.
#[derive(Clone)]
pub struct Fetch {
    pub layout: Layout,
    pub key_decoder: RowDecoder,
}

#[derive(Clone)]
pub enum KeyMatch {
    Equal(Expr),
    Null,
    /// Any element of an array.
    OneOf(Expr),
    /// Every element of an array, of which the index is asked for one. An empty array needs the whole table.
    AllOf(Expr),
    /// The terms that a value must have for the operator to hold between it and `operand`. It ends a prefix.
    Terms {
        class: OperatorClass,
        operator: &'static str,
        operand: Expr,
    },
}

#[derive(Clone)]
pub enum KeyRange {
    Between(Bound<Expr>, Bound<Expr>),
    /// The strings that begin as a LIKE pattern does.
    Like(Expr),
}

#[derive(Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub method: JoinMethod,
    /// Checked on each pair of rows that the method finds.
    pub on: Vec<Expr>,
    /// Whether a hash join holds its left input instead, whose order is then lost.
    pub holds_left: bool,
    /// Whether a hash join must give its rows in the order of the left ones even when it spills.
    pub keeps_order: bool,
}

/// The second plan of a correlated subquery, which answers it for all keys at once.
#[derive(Clone)]
pub struct KeyedSubquery {
    /// Its rows hold the keys, and then the subquery's output.
    pub subplan: usize,
    /// For each key, the number of the argument that it must equal.
    pub arguments: Vec<usize>,
    /// So many calls of the first plan cost as much as this one does.
    pub calls_before: usize,
}

#[derive(Clone)]
pub enum JoinMethod {
    /// Holds the right input in memory, by these keys of the left and the right. With none, all pairs are tried.
    Hash(Vec<(Expr, Expr)>),
    /// Runs the right input once for each left row, which it sees as outer values.
    Loop,
    /// The right input is a scan of one key, which is read for a whole batch of left rows at once.
    Lookup,
}

impl KeyMatch {
    pub fn value(&self) -> Option<&Expr> {
        match self {
            Self::Equal(value) | Self::OneOf(value) | Self::AllOf(value) | Self::Terms { operand: value, .. } => {
                Some(value)
            }
            Self::Null => None,
        }
    }
}

impl Scan {
    pub(super) fn key_expressions_mut(&mut self) -> Vec<&mut Expr> {
        let mut all = Vec::new();
        for part in &mut self.prefix {
            if let KeyMatch::Equal(value)
            | KeyMatch::OneOf(value)
            | KeyMatch::AllOf(value)
            | KeyMatch::Terms { operand: value, .. } = part
            {
                all.push(value);
            }
        }
        match &mut self.range {
            KeyRange::Like(pattern) => all.push(pattern),
            KeyRange::Between(lower, upper) => {
                for bound in [lower, upper] {
                    if let Bound::Included(value) | Bound::Excluded(value) = bound {
                        all.push(value);
                    }
                }
            }
        }
        all
    }

    /// Whether it reads exactly one key.
    pub fn is_single(&self) -> bool {
        self.is_point && self.prefix.iter().all(|part| matches!(part, KeyMatch::Equal(_)))
    }
}

impl Operator {
    /// Those of a scan's key are given as the conditions that they came from.
    pub(super) fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Scan(scan) => scan.key_conditions.iter().chain(&scan.filter).collect(),
            Self::Join(Join { method: JoinMethod::Hash(keys), on, .. }) => {
                keys.iter().flat_map(|(left, right)| [left, right]).chain(on).collect()
            }
            Self::Join(join) => join.on.iter().collect(),
            Self::Step(step) => step.expressions(),
        }
    }
}

impl Plan {
    /// Whether it is simple steps above a read by key, or above one row of values.
    pub(super) fn is_chain_over_one_row(&self) -> bool {
        let mut plan = self;
        loop {
            match &plan.operator {
                Operator::Scan(scan) => return scan.is_single(),
                Operator::Step(Step::Values { rows, .. }) => return rows.len() == 1,
                Operator::Step(Step::Filter(_) | Step::Compute(_) | Step::Project(_)) => {}
                Operator::Step(Step::Limit { offset: None, ties, .. }) if ties.is_empty() => {}
                // A statement's BEFORE triggers must fire before it reads.
                Operator::Step(Step::Write(write)) if write.rules.triggers.is_empty() => {}
                _ => return false,
            }
            plan = &plan.inputs[0];
        }
    }

    /// Whether it is thought to be worth several cores.
    pub fn is_large(&self) -> bool {
        const LARGE_COST: f64 = 20_000.0;
        self.estimate.cost >= LARGE_COST
    }

    /// Whether it is thought to end before work beside the rows could repay setting that up.
    pub fn is_small(&self) -> bool {
        const SMALL_COST: f64 = 1000.0;
        self.estimate.cost < SMALL_COST
    }

    /// This operator and all below it.
    pub fn descendants(&self) -> impl Iterator<Item = &Plan> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || unvisited.pop().inspect(|plan| unvisited.extend(&plan.inputs)))
    }

    /// The ids of the subqueries that it calls or reads.
    pub(super) fn subqueries(&self) -> Vec<usize> {
        let mut ids = Vec::new();
        for plan in self.descendants() {
            for expr in plan.operator.expressions() {
                expr.visit(&mut |part| {
                    if let Op::Subquery { id, .. } = part.op {
                        ids.push(id);
                    }
                });
            }
            if let Operator::Step(Step::Shared { id, .. }) = plan.operator {
                ids.push(id);
            }
        }
        ids
    }

    /// The kind of statement of which this is the root.
    pub(super) fn command(&self) -> Command {
        let mut plans = std::iter::once(self).chain(self.inputs.first());
        let action = plans.find_map(|plan| match &plan.operator {
            Operator::Step(Step::Write(write)) => Some(&write.action),
            _ => None,
        });
        match action {
            None => Command::Select,
            Some(Action::Insert(_)) => Command::Insert,
            Some(Action::Update { .. }) => Command::Update,
            Some(Action::Delete { .. }) => Command::Delete,
            Some(Action::Merge(_)) => Command::Merge,
        }
    }
}
