//! Which of a query's conditions may be tested inside a view that hides rows from it.
//!
//! Tested early, a condition such as `pin::int = 1` would meet the hidden rows too, and its error would quote one. Even
//! `pin < '5' AND n = 1 / $1` would tell, by failing or not, whether a hidden row passed its first half. So only
//! conditions that cannot fail pass a [`NodeKind::Barrier`]. They include the comparisons that keys and indexes serve,
//! so a lookup through a view stays a lookup.
//!
//! A comparison may also have an operand that can fail but uses none of the view's columns. That operand is tried
//! before the view is read, where its failure says nothing of any row.

use super::{ColumnSet, Expr, Node, NodeKind, Op, Step, Test};
use crate::stack::with_stack;
use henge_value::{DataType, Value};

/// Functions that have a result for all arguments, and that an index may serve.
const TOTAL_FUNCTIONS: [&str; 6] = ["@>", "&&", "starts_with", "lower", "upper", crate::collation::KEY_FUNCTION];

/// A query's conditions on a view, by where they are tested.
#[derive(Default)]
pub struct Division {
    /// Once, before the view is read.
    pub ahead: Vec<Expr>,
    pub inside: Vec<Expr>,
    /// On the rows that the view shows.
    pub after: Vec<Expr>,
}

pub fn divide(conditions: Vec<Expr>, view: &Node) -> Division {
    let columns = Columns::of(view);
    let is_independent = |expr: &Expr| !expr.uses_any(&columns.all) && !expr.is_volatile();

    // These go first, since one may be there to guard an operand, as in `$1 <> '' AND id = $1::int`.
    let (ahead, conditions) = conditions.into_iter().partition::<Vec<_>, _>(is_independent);
    let mut division = Division { ahead, ..Division::default() };
    for condition in conditions {
        let fallible = Vec::from_iter(condition.arguments.iter().filter(|operand| !columns.cannot_fail(operand)));
        if columns.cannot_fail(&condition) {
            division.inside.push(condition);
        } else if is_comparison(&condition.op) && fallible.iter().all(|operand| is_independent(operand)) {
            division.ahead.extend(fallible.into_iter().map(trial));
            division.inside.push(condition);
        } else {
            division.after.push(condition);
        }
    }
    division
}

fn is_comparison(op: &Op) -> bool {
    matches!(op, Op::Compare(_) | Op::IsDistinct | Op::In { .. } | Op::Quantified { test: Test::Values(_), .. })
}

/// A condition that evaluates `operand`, and holds whatever that gives.
fn trial(operand: &Expr) -> Expr {
    let is_null = Expr::predicate(Op::IsNull, vec![operand.clone()]);
    Expr::predicate(Op::Or, vec![is_null, Expr::constant(true, DataType::BOOL)])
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
                if !columns.cannot_fail(expr) {
                    columns.fallible.insert(*column);
                }
            }
        }
        columns
    }

    fn cannot_fail(&self, expr: &Expr) -> bool {
        let is_total = match &expr.op {
            Op::Column(column) => !self.fallible.contains(column),
            Op::Constant(_) | Op::Parameter(_) | Op::Array | Op::Sorted | Op::Coalesce | Op::Narrow { .. } => true,
            Op::IsNull | Op::IsNotNull | Op::And | Op::Or | Op::Not => true,
            Op::Cast(cast) => cast.is_identity(),
            // LIKE fails on a dangling escape, and only for a text that matches up to there.
            Op::Function(function) if function.name == "~~" => {
                matches!(expr.arguments[1].as_constant(), Some(Value::Text(pattern)) if !pattern.ends_with('\\'))
            }
            Op::Function(function) => TOTAL_FUNCTIONS.contains(&function.name),
            other => is_comparison(other),
        };
        is_total && with_stack(|| expr.arguments.iter().all(|argument| self.cannot_fail(argument)))
    }
}
