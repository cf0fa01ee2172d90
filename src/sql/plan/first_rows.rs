//! Plans for queries that need only the first rows in some order: ORDER BY with LIMIT, `min` and `max`.

use super::facts::Want;
use super::steps::substitute;
use super::{Operator, Plan, Planner};
use crate::stack::with_stack;
use crate::tree::{AggregateCall, Aggregation, Expr, Node, NodeKind, Op, SortKey, Step};
use henge_base::Result;
use henge_value::{DataType, KeyOrder, Value};

/// Each is planned and read on its own.
const EXTREMES_MAX: usize = 8;

fn limit(count: Expr, ties: Vec<Expr>) -> Step {
    Step::Limit { count: Some(count), offset: None, ties }
}

impl Planner<'_> {
    /// Plans the input of a LIMIT.
    ///
    /// If that is a sort, and an index gives the order of its first key alone, the rows wanted are among the first so
    /// many in that order and those that tie with the last of them. Only those need sorting.
    pub(super) fn limited(
        &mut self,
        input: &Node,
        count: &Option<Expr>,
        offset: &Option<Expr>,
        ties: &[Expr],
    ) -> Result<Plan> {
        let want = Want { order: &[], rows: self.rows_taken(count, offset) };
        let whole = self.plan(input, Vec::new(), want)?;
        let (NodeKind::Step(Step::Sort(keys)), Operator::Step(Step::Sort(_)), Some(end)) =
            (&input.kind, &whole.operator, end_of(count, offset))
        else {
            return Ok(whole);
        };
        if ties.is_empty()
            && self.may_try_again()
            && let Some(firsts) = self.first_of_each_branch(&input.inputs[0], Want { order: keys, ..want }, &end)?
        {
            self.has_weighed_plans = true;
            let cut = self.sorted(firsts, keys, want.rows);
            return Ok(if cut.estimate.cost < whole.estimate.cost { cut } else { whole });
        }
        if keys.len() == 1 || keys[0].expr.is_volatile() || !self.may_try_again() {
            return Ok(whole);
        }

        let by_first_key = Want { order: &keys[..1], ..want };
        let ordered = self.plan(&input.inputs[0], Vec::new(), by_first_key)?;
        if !ordered.facts.is_ordered {
            return Ok(whole);
        }
        self.has_weighed_plans = true;
        let partial = self.sorted(self.then(ordered, limit(end, vec![keys[0].expr.clone()])), keys, want.rows);
        Ok(if partial.estimate.cost < whole.estimate.cost { partial } else { whole })
    }

    /// Plans a UNION ALL of which only the rows up to `end` are wanted. A branch that an index gives in that order need
    /// give no more than so many. `None` if `node` is anything else.
    fn first_of_each_branch(&mut self, node: &Node, want: Want<'_>, end: &Expr) -> Result<Option<Plan>> {
        let reordered = |replace: &dyn Fn(&Expr) -> Option<Expr>| -> Option<Vec<SortKey>> {
            want.order.iter().map(|key| Some(SortKey { expr: replace(&key.expr)?, order: key.order })).collect()
        };
        match &node.kind {
            NodeKind::Step(step @ (Step::Compute(items) | Step::Project(items))) => {
                let Some(order) = reordered(&|key| substitute(key, items)) else { return Ok(None) };
                let want = Want { order: &order, ..want };
                let below = with_stack(|| self.first_of_each_branch(&node.inputs[0], want, end))?;
                Ok(below.map(|below| self.then(below, step.clone())))
            }
            NodeKind::Step(step @ Step::Append(columns)) if !node.is_volatile() => {
                let mut branches = Vec::new();
                for input in &node.inputs {
                    let NodeKind::Step(project) = &input.kind else { return Ok(None) };
                    let theirs = project.own_columns();
                    let in_branch = |key: &Expr| {
                        let number = columns.iter().position(|column| Some(*column) == key.as_column())?;
                        Some(Expr::column(theirs[number], key.data_type))
                    };
                    let Some(order) = reordered(&in_branch) else { return Ok(None) };
                    let mut plan = self.plan(input, Vec::new(), Want { order: &order, ..want })?;
                    if plan.facts.is_ordered {
                        plan = self.then(plan, limit(end.clone(), Vec::new()));
                    }
                    branches.push(plan);
                }
                Ok(Some(self.combine(step.clone(), branches)))
            }
            _ => Ok(None),
        }
    }

    /// Plans the input of an aggregation. If that takes only `min` and `max`, and indexes have their orders, the input
    /// can be cut down to the first row in each order.
    pub(super) fn aggregated(
        &mut self,
        input: &Node,
        aggregation: &Aggregation,
        conditions: Vec<Expr>,
    ) -> Result<Plan> {
        let whole = self.plan(input, conditions.clone(), Want::ANY)?;
        let orders: Option<Vec<SortKey>> = aggregation.calls.iter().map(|(_, call)| order_for(call)).collect();
        let is_one_group = aggregation.keys.is_empty() && aggregation.sets.is_none();
        let Some(orders) = orders.filter(|orders| is_one_group && (1..=EXTREMES_MAX).contains(&orders.len())) else {
            return Ok(whole);
        };
        if whole.facts.is_single || input.is_volatile() || !self.may_try_again() {
            return Ok(whole);
        }

        let mut firsts: Vec<Plan> = Vec::new();
        for key in orders {
            let is_present = Expr::predicate(Op::IsNotNull, vec![key.expr.clone()]);
            let want = Want { order: &[key], rows: Some(1.0) };
            let plan = self.plan(input, [conditions.clone(), vec![is_present]].concat(), want)?;
            if !plan.facts.is_ordered || firsts.first().is_some_and(|first| first.columns != plan.columns) {
                return Ok(whole);
            }
            firsts.push(self.then(plan, limit(Expr::constant(1, DataType::INT8), Vec::new())));
        }

        self.has_weighed_plans = true;
        let cut = match <[Plan; 1]>::try_from(firsts) {
            Ok([only]) => only,
            Err(firsts) => self.combine(Step::Append(firsts[0].columns.clone()), firsts),
        };
        Ok(if cut.estimate.cost <= whole.estimate.cost { cut } else { whole })
    }
}

/// The number of the last row that a LIMIT takes, if that can be had without evaluating anything twice.
fn end_of(count: &Option<Expr>, offset: &Option<Expr>) -> Option<Expr> {
    let count = count.as_ref()?;
    match (&count.op, offset.as_ref().map(Expr::as_constant)) {
        (Op::Constant(_) | Op::Parameter(_), None) => Some(count.clone()),
        (Op::Constant(Value::Int(count)), Some(Some(Value::Int(offset)))) => {
            Some(Expr::constant(count.checked_add(*offset)?, DataType::INT8))
        }
        _ => None,
    }
}

/// The order in which the first value that is not NULL is the call's result.
fn order_for(call: &AggregateCall) -> Option<SortKey> {
    let (order, value) = match (call.function.name, &call.arguments[..], &call.filter) {
        ("min", [value], None) => (KeyOrder::ASCENDING, value),
        ("max", [value], None) => (KeyOrder::DESCENDING, value),
        ("henge.min_by", [_, key], None) => (KeyOrder::ASCENDING, key),
        ("henge.max_by", [_, key], None) => (KeyOrder::DESCENDING, key),
        _ => return None,
    };
    (value.unkeyed().as_column().is_some() && value.data_type != DataType::RECORD)
        .then(|| SortKey { expr: value.clone(), order })
}
