//! Plans the subqueries that rewriting has left in expressions.
//!
//! A correlated one runs for each row that calls it. If it is tied to that row only by equalities, it also gets a
//! second plan, which answers for all keys at once: see [`rewrite::keyed`](super::rewrite). The executor changes to that
//! plan once the calls so far have cost as much as it will. So the two together cost at most twice what the better one
//! would have, however many calls there turn out to be.

use super::cost::HOLD_COST;
use super::estimate::SubqueryEstimate;
use super::facts::Want;
use super::{KeyedSubquery, Operator, Plan, Planner};
use crate::stack::with_stack;
use crate::tree::{Node, NodeKind, Op, Step, Subquery, SubqueryKind};
use henge_base::Result;
use std::collections::BTreeMap;

/// A table without statistics may be of any size. It is read whole only if so few calls would do that anyway.
const CALLS_WITHOUT_STATISTICS_MAX: f64 = 4.0;

impl Planner<'_> {
    /// Plans those that a tree calls or reads, so that its own estimates can draw on theirs.
    pub(super) fn plan_subqueries_of(&mut self, root: &Node) -> Result<()> {
        let mut called = Vec::new();
        for node in root.descendants() {
            if let NodeKind::Step(Step::Shared { id, .. }) = node.kind {
                called.push((id, None));
            }
            for expr in node.expressions() {
                expr.visit(&mut |part| {
                    if let Op::Subquery { id, kind, .. } = part.op {
                        called.push((id, Some(kind)));
                    }
                });
            }
        }
        called.into_iter().try_for_each(|(id, kind)| with_stack(|| self.plan_subquery(id, kind)))
    }

    /// `kind` is `None` for a WITH query.
    pub(super) fn plan_subquery(&mut self, id: usize, kind: Option<SubqueryKind>) -> Result<()> {
        if self.subplans.contains_key(&id) {
            return Ok(());
        }
        let Subquery { root, parameters, .. } = &self.subqueries[id];
        let (root, is_correlated) = (root.clone(), !parameters.is_empty());
        let want = if kind == Some(SubqueryKind::Exists) { Want::FIRST_ROW } else { Want::ANY };
        let plan = self.plan_query(root, is_correlated, want)?;

        let (rows, call_cost) = (plan.estimate.rows, plan.estimate.cost_of_first(want.rows));
        let keyed_cost = match kind {
            Some(kind) if is_correlated => self.plan_keyed(id, kind, call_cost)?,
            _ => None,
        };
        let cost_max = keyed_cost.map_or(f64::MAX, |cost| 2.0 * cost);
        self.estimator.subqueries.insert(id, SubqueryEstimate { rows, call_cost, cost_max });
        self.subplans.insert(id, plan);
        Ok(())
    }

    /// Returns the cost of the plan for all keys, if there can be one.
    fn plan_keyed(&mut self, id: usize, kind: SubqueryKind, call_cost: f64) -> Result<Option<f64>> {
        let Some((root, arguments)) = self.for_all_keys(id, kind) else { return Ok(None) };
        let plan = self.plan_query(root, false, Want::ANY)?;
        let cost = plan.estimate.cost + plan.estimate.rows * HOLD_COST;
        let calls = (cost / call_cost.max(1.0)).ceil();

        self.has_weighed_plans = true;
        let is_of_unknown_size = |plan: &Plan| matches!(&plan.operator, Operator::Scan(scan) if self.estimator.statistics(&scan.table).is_none());
        if calls > CALLS_WITHOUT_STATISTICS_MAX && plan.descendants().any(is_of_unknown_size) {
            return Ok(None);
        }
        self.subqueries.push(Subquery { root: Node::unit(), parameters: Vec::new(), inline: false });
        let subplan = self.subqueries.len() - 1;
        self.subplans.insert(subplan, plan);
        self.keyed.insert(id, KeyedSubquery { subplan, arguments, calls_before: calls as usize });
        Ok(Some(cost))
    }

    /// Takes the plans that `wanted` lead to.
    pub(super) fn take_subplans(&mut self, mut wanted: Vec<usize>, taken: &mut BTreeMap<usize, Plan>) {
        while let Some(id) = wanted.pop() {
            let Some(plan) = self.subplans.remove(&id) else { continue };
            wanted.extend(plan.subqueries());
            taken.insert(id, plan);
        }
    }
}
