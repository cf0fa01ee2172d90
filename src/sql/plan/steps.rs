//! The walk down the logical tree. It carries conditions as far down as they stay true to the query, together with
//! the order and the number of rows wanted, and drops each sort that the plan below makes needless.

use super::cost::{self, Estimate, HOLD_COST, LIST_ROWS, ROW_COST, Want};
use super::{Join, JoinMethod, Operator, Plan, Planner};
use crate::stack::with_stack;
use crate::tree::{
    Aggregation, ColumnRef, ColumnSet, Definition, Expr, JoinKind, Node, NodeKind, Op, SortKey, Step, barrier,
};
use henge_base::{Result, err};
use henge_value::{DataType, KeyOrder, Value};

const DEPTH_MAX: usize = 300;
/// An expression that would grow past this by substitution stays where it is.
const SUBSTITUTED_SIZE_MAX: usize = 200;

impl Planner<'_> {
    /// Plans the rows of `node` that meet the `conditions`, which may also use outer columns.
    pub(super) fn plan(&mut self, node: &Node, conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        if self.depth == DEPTH_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "a plan is at most {DEPTH_MAX} steps deep"));
        }
        self.depth += 1;
        let plan = with_stack(|| match &node.kind {
            NodeKind::Table(read) => self.access(read, conditions, want),
            NodeKind::Join { kind: JoinKind::Full, on } => Ok(self.full_join(node, on)?.filter(conditions)),
            NodeKind::Join { .. } => self.joins(node, conditions, want),
            NodeKind::Step(Step::Filter(own)) => self.plan(&node.inputs[0], [own.clone(), conditions].concat(), want),
            NodeKind::Barrier => self.barrier(&node.inputs[0], conditions, want),
            NodeKind::Step(step) => self.step(step, &node.inputs, conditions, want),
        });
        self.depth -= 1;
        plan
    }

    fn barrier(&mut self, view: &Node, conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let barrier::Division { ahead, inside, after } = barrier::divide(conditions, view);
        let mut plan = self.plan(view, inside, want)?;
        if !ahead.is_empty() {
            let (gate, estimate) = (self.plan(&Node::unit(), ahead, Want::ANY)?, plan.estimate);
            let join = Join { kind: JoinKind::Inner, method: JoinMethod::Loop, on: Vec::new() };
            plan = Plan::join(gate, join, plan, estimate);
        }
        Ok(plan.filter(after))
    }

    fn step(&mut self, step: &Step, inputs: &[Node], conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        if let Step::Append(columns) = step {
            return self.append(step, columns, inputs, conditions);
        }
        let [input] = inputs else {
            let inputs = inputs.iter().map(|input| self.plan(input, Vec::new(), Want::ANY));
            return Ok(Plan::combine(step.clone(), inputs.collect::<Result<_>>()?).filter(conditions));
        };
        let (mut pushed, mut kept) = (Vec::new(), Vec::new());
        for condition in conditions {
            match push_through(step, input, &condition) {
                Some(below) => pushed.push(below),
                None => kept.push(condition),
            }
        }
        let plan = match step {
            Step::Sort(keys) => self.sort(input, keys, pushed, want)?,
            Step::Aggregate(aggregation) => self.aggregated(input, aggregation, pushed)?.then(step.clone()),
            Step::Limit { count, offset, .. } => {
                let number = |expr: &Expr| {
                    expr.as_constant().and_then(|value| value.as_int().ok()).map_or(LIST_ROWS, |rows| rows as f64)
                };
                let rows = count.as_ref().map(|count| number(count) + offset.as_ref().map_or(0.0, number));
                let mut plan = self.plan(input, pushed, Want { order: &[], rows })?.then(step.clone());
                plan.estimate.rows = plan.estimate.rows.min(rows.unwrap_or(f64::MAX).max(1.0));
                plan
            }
            Step::Compute(items) | Step::Project(items) => {
                let below = |key: &SortKey| Some(SortKey { expr: substitute(&key.expr, items)?, order: key.order });
                match want.order.iter().map(below).collect::<Option<Vec<_>>>() {
                    Some(order) => self.plan(input, pushed, Want { order: &order, ..want })?.then(step.clone()),
                    None => self.plan(input, pushed, Want::ANY)?.unordered().then(step.clone()),
                }
            }
            Step::Distinct(_) | Step::Lock(_) => self.plan(input, pushed, want)?.then(step.clone()),
            _ => self.plan(input, pushed, Want::ANY)?.unordered().then(step.clone()),
        };
        Ok(plan.filter(kept))
    }

    fn sort(&mut self, input: &Node, keys: &[SortKey], conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let own = Want { order: keys, rows: want.rows };
        let mut plan = self.plan(input, conditions, own)?;
        if !plan.estimate.satisfies(own) {
            plan = plan.then(Step::Sort(keys.to_vec()));
        }
        plan.estimate.is_ordered = keys.starts_with(want.order);
        Ok(plan)
    }

    /// Plans the input of an aggregation. A lone `min` or `max` needs only the first row, if an index has the order.
    fn aggregated(&mut self, input: &Node, aggregation: &Aggregation, mut conditions: Vec<Expr>) -> Result<Plan> {
        let ([], [(_, call)], None) = (&aggregation.keys[..], &aggregation.calls[..], &aggregation.sets) else {
            return self.plan(input, conditions, Want::ANY);
        };
        let (order, value) = match (call.function.name, &call.arguments[..], &call.filter) {
            ("min", [value], None) if value.as_column().is_some() => (KeyOrder::ASCENDING, value),
            ("max", [value], None) if value.as_column().is_some() => (KeyOrder::DESCENDING, value),
            _ => return self.plan(input, conditions, Want::ANY),
        };
        conditions.push(Expr::predicate(Op::IsNotNull, vec![value.clone()]));
        let plan =
            self.plan(input, conditions, Want { order: &[SortKey { expr: value.clone(), order }], rows: Some(1.0) })?;
        let first = Step::Limit { count: Some(Expr::constant(1, DataType::INT8)), offset: None, ties: Vec::new() };
        Ok(if plan.estimate.is_ordered { plan.then(first) } else { plan })
    }

    fn append(&mut self, step: &Step, columns: &[ColumnRef], inputs: &[Node], conditions: Vec<Expr>) -> Result<Plan> {
        let (kept, pushed): (Vec<_>, Vec<_>) = conditions.into_iter().partition(Expr::is_volatile);
        let mut plans = Vec::new();
        for input in inputs {
            let NodeKind::Step(project) = &input.kind else { continue };
            let theirs = project.own_columns();
            let mut conditions = pushed.clone();
            for condition in &mut conditions {
                condition.replace(&mut |part| {
                    let number = columns.iter().position(|column| Some(*column) == part.as_column())?;
                    Some(Expr::column(theirs[number], part.data_type))
                });
            }
            plans.push(self.plan(input, conditions, Want::ANY)?);
        }
        Ok(Plan::combine(step.clone(), plans).filter(kept))
    }
}

/// The form of a condition that can be checked before `step` rather than after it.
fn push_through(step: &Step, input: &Node, condition: &Expr) -> Option<Expr> {
    // A condition on the keys keeps or drops all the rows that share them.
    let uses_only = |keys: &[Expr]| {
        let keys: ColumnSet = keys.iter().filter_map(Expr::as_column).collect();
        !condition.uses_any(&(&input.defined_columns() - &keys))
    };
    let uses_own = || condition.uses_any(&step.own_columns().into_iter().collect());
    match step {
        _ if condition.is_volatile() => None,
        Step::Compute(items) | Step::Project(items) => substitute(condition, items),
        Step::Aggregate(Aggregation { keys, calls, sets: None }) if !keys.is_empty() => substitute(condition, keys)
            .filter(|below| !below.uses_any(&calls.iter().map(|(column, _)| *column).collect())),
        Step::Sort(_) => Some(condition.clone()),
        Step::Expand { .. } if !uses_own() => Some(condition.clone()),
        Step::Distinct(keys) if uses_only(keys) => Some(condition.clone()),
        Step::Window(window) if !uses_own() && uses_only(&window.partition) => Some(condition.clone()),
        _ => None,
    }
}

/// Writes out the `definitions` that `expr` uses, unless evaluating one twice would be wrong or dear.
fn substitute(expr: &Expr, definitions: &[Definition]) -> Option<Expr> {
    let (mut result, mut size, mut is_safe) = (expr.clone(), expr.size(), true);
    result.replace(&mut |part| {
        let (_, definition) = definitions.iter().find(|(column, _)| Some(*column) == part.as_column())?;
        size += definition.size() - 1;
        let is_small = definition.arguments.is_empty() || size <= SUBSTITUTED_SIZE_MAX;
        is_safe &= is_small && !definition.is_volatile() && !definition.has_subquery();
        is_safe.then(|| definition.clone())
    });
    is_safe.then_some(result)
}

impl Plan {
    pub(super) fn unordered(mut self) -> Self {
        self.estimate.is_ordered = false;
        self
    }

    pub(super) fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Step::Filter(conditions)) }
    }

    fn then(self, step: Step) -> Self {
        let mut estimate = Estimate { cost: self.estimate.cost + self.estimate.rows * ROW_COST, ..self.estimate };
        match &step {
            Step::Filter(conditions) => estimate.rows = (estimate.rows * cost::selectivity(conditions)).max(1.0),
            Step::Expand { .. } => (estimate.rows, estimate.is_single) = (estimate.rows * LIST_ROWS, false),
            Step::Sort(_) | Step::Window(_) => {
                estimate.cost += estimate.rows * HOLD_COST;
                estimate.startup = estimate.cost;
            }
            Step::Aggregate(Aggregation { keys, sets, .. }) => {
                estimate.is_single = keys.is_empty() && sets.is_none();
                estimate.rows = if keys.is_empty() { 1.0 } else { (estimate.rows / LIST_ROWS).max(1.0) };
                (estimate.startup, estimate.is_ordered) = (estimate.cost, false);
            }
            Step::Limit { count, ties, .. } => {
                let is_one = count.as_ref().and_then(Expr::as_constant) == Some(&Value::Int(1));
                (estimate.is_single, estimate.is_ordered) = (estimate.is_single || is_one && ties.is_empty(), false);
            }
            _ => {}
        }
        let kept = if step.keeps_input() { &self.columns[..] } else { &[] };
        let columns = [kept, &step.own_columns()].concat();
        Self { operator: Operator::Step(step), inputs: vec![self], columns, estimate }
    }

    /// A step of no inputs, or of several.
    fn combine(step: Step, inputs: Vec<Plan>) -> Self {
        let rows = match &step {
            Step::Values { rows, .. } => rows.len() as f64,
            Step::Working { .. } => LIST_ROWS,
            Step::Virtual { .. } | Step::Shared { .. } => LIST_ROWS * LIST_ROWS,
            _ => inputs.iter().map(|input| input.estimate.rows).sum(),
        };
        let cost = rows * ROW_COST + inputs.iter().map(|input| input.estimate.cost).sum::<f64>();
        let is_single = matches!(&step, Step::Values { rows, .. } if rows.len() == 1);
        let estimate = Estimate { rows, cost, startup: 0.0, is_single, is_ordered: false };
        Self { columns: step.own_columns(), operator: Operator::Step(step), inputs, estimate }
    }
}
