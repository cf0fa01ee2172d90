//! The leaves of a tree of filters and joins, and the equalities between them.

use super::conditions::column_in;
use crate::plan::{JoinMethod, Operator, Plan};
use crate::stack::with_stack;
use crate::system::VirtualTable;
use crate::tree::{ColumnRef, Comparison, Expr, JoinKind, Op, Step};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Region<'a> {
    /// All of them, the system tables too.
    pub operators: Vec<&'a Plan>,
    pub leaves: Vec<Leaf<'a>>,
    /// Those of its filters.
    pub conditions: Vec<&'a Expr>,
    /// A row counts only if its value of the second column is among the first column's.
    pub edges: Vec<(ColumnRef, ColumnRef)>,
    /// The columns that only pass on another.
    aliases: BTreeMap<ColumnRef, ColumnRef>,
}

pub struct Leaf<'a> {
    pub plan: &'a Plan,
    /// `None` for a list of values.
    pub table: Option<&'static VirtualTable>,
    /// Those of a filter just above it that can be tested twice.
    pub conditions: Vec<&'a Expr>,
}

pub fn table_of(plan: &Plan) -> Option<&'static VirtualTable> {
    if let Operator::Step(Step::Virtual { table, .. }) = plan.operator { Some(table) } else { None }
}

fn is_repeatable(expr: &Expr) -> bool {
    !expr.is_volatile() && !expr.any(&|part| matches!(&part.op, Op::Function(function) if function.hosted))
}

/// Whether it makes its rows out of nothing, and the same ones each time.
fn is_list(plan: &Plan) -> bool {
    plan.descendants().all(|plan| {
        let Operator::Step(step) = &plan.operator else { return false };
        let is_plain = match step {
            Step::Expand { calls, .. } => calls.iter().all(|call| !call.function.hosted),
            Step::Values { .. } | Step::Project(_) | Step::Compute(_) | Step::Append(_) | Step::Distinct(_) => true,
            _ => false,
        };
        is_plain && step.expressions().into_iter().all(|expr| is_repeatable(expr) && !expr.has_subquery())
    })
}

fn equated(condition: &Expr) -> Option<(&Expr, &Expr)> {
    match (&condition.op, &condition.arguments[..]) {
        (Op::Compare(Comparison::Equal), [left, right]) => Some((left, right)),
        _ => None,
    }
}

impl<'a> Region<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut region = Self::default();
        region.visit(plan, &[]);
        region
    }

    pub fn origin(&self, column: ColumnRef) -> ColumnRef {
        *self.aliases.get(&column).unwrap_or(&column)
    }

    /// `above` are the conditions of the filter whose input it is.
    fn visit(&mut self, plan: &'a Plan, above: &'a [Expr]) {
        if is_list(plan) {
            return self.leaves.push(Leaf { plan, table: None, conditions: Vec::new() });
        }
        match &plan.operator {
            Operator::Step(Step::Virtual { table, .. }) if !table.is_hosted() || table.has_keys() => {
                let conditions = above.iter().filter(|it| is_repeatable(it) && !it.has_subquery()).collect();
                self.leaves.push(Leaf { plan, table: Some(table), conditions });
            }
            Operator::Step(Step::Filter(conditions)) => {
                with_stack(|| self.visit(&plan.inputs[0], conditions));
                self.conditions.extend(conditions.iter().filter(|it| is_repeatable(it)));
                for (left, right) in conditions.iter().filter_map(equated) {
                    self.connect(left, right, |_| true);
                }
            }
            Operator::Step(Step::Project(items) | Step::Compute(items)) => {
                with_stack(|| self.visit(&plan.inputs[0], &[]));
                for (column, expr) in items {
                    self.aliases.extend(column_in(expr).map(|source| (*column, self.origin(source))));
                }
            }
            Operator::Step(Step::Sort(_)) => with_stack(|| self.visit(&plan.inputs[0], &[])),
            Operator::Join(join) => {
                // Any other join runs its right side for each left row, as a region of its own.
                with_stack(|| self.visit(&plan.inputs[0], &[]));
                if let JoinMethod::Hash(keys) = &join.method {
                    with_stack(|| self.visit(&plan.inputs[1], &[]));
                    let may_lose = |column: ColumnRef| match join.kind {
                        JoinKind::Inner | JoinKind::Semi => true,
                        JoinKind::Left | JoinKind::Anti => plan.inputs[1].columns.contains(&column),
                        JoinKind::Full => false,
                    };
                    let pairs = keys.iter().map(|(left, right)| (left, right));
                    for (left, right) in pairs.chain(join.on.iter().filter_map(equated)) {
                        self.connect(left, right, may_lose);
                    }
                }
            }
            _ => return,
        }
        self.operators.push(plan);
    }

    fn connect(&mut self, left: &Expr, right: &Expr, may_lose: impl Fn(ColumnRef) -> bool) {
        let Some((left, right)) = column_in(left).zip(column_in(right)) else { return };
        for (from, to) in [(left, right), (right, left)].into_iter().filter(|(_, to)| may_lose(*to)) {
            self.edges.push((self.origin(from), self.origin(to)));
        }
    }
}
