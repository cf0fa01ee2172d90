//! Which of a query's conditions may be tested inside a view that hides rows from it.
//!
//! Tested early, a condition such as `pin::int = 1` would meet the hidden rows too, and its error would quote one. So
//! only *leakproof* conditions pass a [`NodeKind::Barrier`]: those that cannot fail on what a row holds. They include
//! the comparisons that keys and indexes serve, so a lookup through a view stays a lookup.

use super::{ColumnSet, Expr, Node, NodeKind, Op, Step, Test};
use crate::stack::with_stack;

/// Functions that take any value as their first argument.
const TOTAL_FUNCTIONS: [&str; 6] = ["~~", "@>", "&&", "starts_with", "lower", "upper"];

/// Divides conditions into those that may go below the barrier above `view`, and those that must stay above it.
pub fn divide(conditions: Vec<Expr>, view: &Node) -> (Vec<Expr>, Vec<Expr>) {
    let columns = Columns::of(view);
    conditions.into_iter().partition(|condition| columns.is_leakproof(condition))
}

struct Columns {
    all: ColumnSet,
    /// Those whose own expressions may fail. A condition takes those expressions along as it moves down.
    fallible: ColumnSet,
}

impl Columns {
    fn of(view: &Node) -> Self {
        let mut columns = Self { all: view.defined_columns(), fallible: ColumnSet::new() };

        // In this order, each column is defined before it is used.
        for node in Vec::from_iter(view.descendants()).into_iter().rev() {
            let NodeKind::Step(step) = &node.kind else { continue };
            let definitions = match step {
                Step::Compute(items) | Step::Project(items) => items,
                Step::Aggregate(aggregation) => &aggregation.keys,
                Step::Append(appended) => {
                    for input in &node.inputs {
                        let NodeKind::Step(branch) = &input.kind else { continue };
                        for (column, source) in appended.iter().zip(branch.own_columns()) {
                            if columns.fallible.contains(&source) {
                                columns.fallible.insert(*column);
                            }
                        }
                    }
                    continue;
                }
                _ => continue,
            };
            for (column, expr) in definitions {
                if !columns.is_leakproof(expr) {
                    columns.fallible.insert(*column);
                }
            }
        }
        columns
    }

    fn is_leakproof(&self, expr: &Expr) -> bool {
        if !expr.uses_any(&self.all) {
            return !expr.is_volatile();
        }
        let is_total = match &expr.op {
            Op::Column(column) => !self.fallible.contains(column),
            Op::Compare(_) | Op::IsDistinct | Op::IsNull | Op::IsNotNull | Op::And | Op::Or | Op::Not => true,
            Op::In { .. } | Op::Quantified { test: Test::Values(_), .. } | Op::Coalesce => true,
            Op::Cast(cast) => cast.is_identity(),
            Op::Function(function) => {
                TOTAL_FUNCTIONS.contains(&function.name)
                    && expr.arguments.iter().skip(1).all(|argument| !argument.uses_any(&self.all))
            }
            _ => false,
        };
        is_total && with_stack(|| expr.arguments.iter().all(|argument| self.is_leakproof(argument)))
    }
}
