//! Turns conditions on subqueries into semi and anti joins, which the search can order, hash or start from.
//!
//! The conditions that tie the subquery to the outer row become the join's. The others stay inside, where those that
//! are subqueries themselves become joins in turn. A subquery that is tied in any other way stays as it is.

use super::Merged;
use super::conditions::factored;
use crate::plan::Planner;
use crate::stack::with_stack;
use crate::tree::{ColumnSet, Comparison, Expr, JoinKind, Node, NodeKind, Op, Step, SubqueryKind, Test};
use henge_value::{DataType, Value};
use std::collections::VecDeque;

/// Each join makes the tree one level deeper.
const JOINS_MAX: usize = 32;

/// A condition that asks whether a subquery has some row.
struct Search<'e> {
    kind: JoinKind,
    subquery: &'e Expr,
    /// For IN, ANY and ALL: how the value and the subquery's output compare in that row.
    comparison: Option<(&'e Expr, Comparison)>,
    /// Whether a comparison that is NULL counts as a match, as it does for NOT IN and ALL.
    matches_unknown: bool,
}

impl<'e> Search<'e> {
    fn of(condition: &'e Expr) -> Option<Self> {
        let (is_negated, test) = match (&condition.op, &condition.arguments[..]) {
            (Op::Not, [test]) => (true, test),
            _ => (false, condition),
        };
        let (subquery, comparison, is_all) = match (&test.op, &test.arguments[..]) {
            (Op::Subquery { kind: SubqueryKind::Exists, .. }, _) => (test, None, false),
            (Op::In { rows }, [value, set]) if !rows || !is_negated && matches!(value.op, Op::Row(_)) => {
                (set, Some((value, Comparison::Equal)), false)
            }
            // `x < ALL` is `NOT (x >= ANY)`.
            (Op::Quantified { test: Test::Values(comparison), all }, [value, set]) => {
                (set, Some((value, if *all { comparison.negated() } else { *comparison })), *all)
            }
            _ => return None,
        };
        let is_anti = is_negated != is_all;
        let kind = if is_anti { JoinKind::Anti } else { JoinKind::Semi };
        (!condition.is_volatile()).then_some(Self { kind, subquery, comparison, matches_unknown: is_anti })
    }
}

impl Planner<'_> {
    pub(super) fn join_subqueries(&self, node: &mut Node, is_repeated: bool, merged: &mut Merged) {
        // The conditions of an inner join might as well stand above it.
        if let NodeKind::Join { kind: JoinKind::Inner, on } = &mut node.kind {
            let is_joinable = |condition: &mut Expr| self.as_join(condition, is_repeated, merged).is_some();
            let searches = on.extract_if(.., is_joinable).collect();
            *node = std::mem::replace(node, Node::unit()).filter(searches);
        }
        let (NodeKind::Step(Step::Filter(conditions)), [input]) = (&mut node.kind, &mut node.inputs[..]) else {
            return;
        };

        let (mut waiting, mut joins) = (VecDeque::from(std::mem::take(conditions)), 0);
        while let Some(condition) = waiting.pop_front() {
            let join = if joins < JOINS_MAX { self.as_join(&condition, is_repeated, merged) } else { None };
            let Some((id, kind, right, mut on)) = join else {
                conditions.push(condition);
                continue;
            };
            merged.insert(id);
            joins += 1;

            // What a semi join asks of the outer row alone, it asks of every row that it keeps.
            if kind == JoinKind::Semi {
                let inner = right.defined_columns();
                waiting.extend(on.extract_if(.., |each| Search::of(each).is_some() && !each.uses_any(&inner)));
            }
            *input = std::mem::replace(input, Node::unit()).join(kind, right, on);
        }
    }

    /// The subquery's id, and the kind, right side and conditions of the join.
    fn as_join(
        &self,
        condition: &Expr,
        is_repeated: bool,
        merged: &Merged,
    ) -> Option<(usize, JoinKind, Node, Vec<Expr>)> {
        let search = Search::of(condition)?;
        let Op::Subquery { id, kind: SubqueryKind::Exists | SubqueryKind::Set, .. } = search.subquery.op else {
            return None;
        };
        let subquery = self.subqueries.get(id).filter(|_| !merged.contains(&id))?;
        let NodeKind::Step(Step::Project(outputs)) = &subquery.root.kind else { return None };

        // Left alone, an uncorrelated subquery runs once, and replicas can test rows against its values. A join gains
        // on that only for IN, where the search may choose to start from either side.
        if subquery.parameters.is_empty() {
            let is_stored = |node: &Node| matches!(node.kind, NodeKind::Table(_) | NodeKind::Step(Step::Shared { .. }));
            let is_in = search.kind == JoinKind::Semi && matches!(search.comparison, Some((_, Comparison::Equal)));
            if !is_in || is_repeated || !subquery.root.descendants().any(is_stored) {
                return None;
            }
        }

        let output = outputs.first().map(|(_, output)| output).filter(|_| search.comparison.is_some());
        let mut right = without_needless_steps(&subquery.root.inputs[0], output).clone();
        let parameters: ColumnSet = subquery.parameters.iter().copied().collect();
        let mut on = take_correlated(&mut right, &parameters);
        if !right.free_columns().is_empty() {
            return None;
        }

        if let (Some((value, comparison)), Some(output)) = (search.comparison, output) {
            let pairs = match (&condition.op, &value.op, &output.op) {
                (Op::In { rows: true }, Op::Row(_), Op::Row(_)) => {
                    value.arguments.iter().zip(&output.arguments).collect()
                }
                (Op::In { rows: true }, ..) => return None,
                _ => vec![(value, output)],
            };
            for (value, output) in pairs {
                let test = Expr::compare(comparison, value.clone(), output.clone());
                let is_not_false =
                    |test| Expr::predicate(Op::IsDistinct, vec![test, Expr::constant(false, DataType::BOOL)]);
                on.push(if search.matches_unknown { is_not_false(test) } else { test });
            }
        }
        Some((id, search.kind, right, on))
    }
}

/// Skips the steps that change neither whether there is a row, nor which values `output` takes.
pub(super) fn without_needless_steps<'n>(mut node: &'n Node, output: Option<&Expr>) -> &'n Node {
    let is_positive = |count: &Expr| matches!(count.as_constant(), Some(Value::Int(1..)));
    loop {
        match (&node.kind, output) {
            (NodeKind::Step(Step::Sort(_)), _) => {}
            (NodeKind::Step(Step::Distinct(keys)), Some(output)) if keys.contains(output) => {}
            (NodeKind::Step(Step::Project(_) | Step::Compute(_) | Step::Distinct(_)), None) => {}
            (NodeKind::Step(Step::Limit { count: Some(count), offset: None, .. }), None) if is_positive(count) => {}
            _ => return node,
        }
        node = &node.inputs[0];
    }
}

/// Removes the conditions that use `parameters`, from all places where they might as well stand above `node`.
pub(super) fn take_correlated(node: &mut Node, parameters: &ColumnSet) -> Vec<Expr> {
    let (own, open_inputs) = match &mut node.kind {
        NodeKind::Step(Step::Filter(conditions)) => (Some(conditions), 1),
        NodeKind::Join { kind: JoinKind::Inner, on } => (Some(on), 2),
        NodeKind::Join { kind: JoinKind::Left | JoinKind::Semi | JoinKind::Anti, .. } => (None, 1),
        // It will meet more rows than before, so it must do nothing that could fail.
        NodeKind::Step(Step::Compute(items)) if items.iter().all(|(_, expr)| expr.arguments.is_empty()) => (None, 1),
        _ => (None, 0),
    };
    let mut taken = Vec::new();
    if let Some(own) = own {
        (taken, *own) = factored(std::mem::take(own)).into_iter().partition(|each| each.uses_any(parameters));
    }
    for input in &mut node.inputs[..open_inputs] {
        taken.extend(with_stack(|| take_correlated(input, parameters)));
    }
    taken
}
