//! The walk down the logical tree. It carries conditions as far down as they stay true to the query, together with
//! the order and the number of rows wanted, and drops each sort that the plan below makes needless.

use super::facts::Want;
use super::rewrite::implied_bounds;
use super::{Join, JoinMethod, Plan, Planner};
use crate::stack::with_stack;
use crate::tree::{
    Aggregation, ColumnRef, ColumnSet, Definition, Expr, JoinKind, Node, NodeKind, SortKey, Step, barrier,
};
use henge_base::{Result, err};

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
        self.effort += 1;
        let plan = with_stack(|| match &node.kind {
            NodeKind::Table(read) => self.table(read, conditions, want),
            NodeKind::Join { kind: JoinKind::Full, on } => {
                self.full_join(node, on).map(|plan| self.filter(plan, conditions))
            }
            NodeKind::Join { .. } => self.joins(node, conditions, want),
            NodeKind::Step(Step::Filter(own)) => self.plan(&node.inputs[0], [own.clone(), conditions].concat(), want),
            NodeKind::Barrier => self.barrier(&node.inputs[0], conditions, want),
            NodeKind::Step(step) => self.step(step, &node.inputs, conditions, want),
        });
        self.depth -= 1;
        plan
    }

    fn barrier(&mut self, view: &Node, mut conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        // A cast of a column may fail, and stays outside. The bounds that follow from it cannot.
        conditions.extend(Vec::from_iter(conditions.iter().flat_map(implied_bounds)));
        let barrier::Division { ahead, inside, after } = barrier::divide(conditions, view);
        let mut plan = self.plan(view, inside, want)?;
        if !ahead.is_empty() {
            let (gate, facts, estimate) = (self.plan(&Node::unit(), ahead, Want::ANY)?, plan.facts, plan.estimate);
            let join = Join {
                kind: JoinKind::Inner,
                method: JoinMethod::Loop,
                on: Vec::new(),
                holds_left: false,
                keeps_order: false,
            };
            plan = Plan::join(gate, join, plan, facts, estimate);
        }
        Ok(self.filter(plan, after))
    }

    fn step(&mut self, step: &Step, inputs: &[Node], conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        if let Step::Append(columns) = step {
            return self.append(step, columns, inputs, conditions);
        }
        let [input] = inputs else {
            let inputs = inputs.iter().map(|input| self.plan(input, Vec::new(), Want::ANY)).collect::<Result<_>>()?;
            return Ok(self.filter(self.combine(step.clone(), inputs), conditions));
        };
        let (mut pushed, mut kept) = (Vec::new(), Vec::new());
        for condition in conditions {
            match push_through(step, input, &condition) {
                Some(below) => pushed.push(below),
                None => kept.push(condition),
            }
        }
        let below = match step {
            Step::Sort(keys) => return self.sort(input, keys, pushed, want).map(|plan| self.filter(plan, kept)),
            Step::Aggregate(aggregation) => self.aggregated(input, aggregation, pushed)?,
            Step::Limit { count, offset, ties } => self.limited(input, count, offset, ties)?,
            Step::Compute(items) | Step::Project(items) => {
                let below = |key: &SortKey| Some(SortKey { expr: substitute(&key.expr, items)?, order: key.order });
                match want.order.iter().map(below).collect::<Option<Vec<_>>>() {
                    Some(order) => self.plan(input, pushed, Want { order: &order, ..want })?,
                    None => self.plan(input, pushed, Want::ANY)?.unordered(),
                }
            }
            Step::Distinct(_) | Step::Lock(_) => self.plan(input, pushed, want)?,
            _ => self.plan(input, pushed, Want::ANY)?.unordered(),
        };
        Ok(self.filter(self.then(below, step.clone()), kept))
    }

    fn sort(&mut self, input: &Node, keys: &[SortKey], conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let own = Want { order: keys, rows: want.rows };
        let mut plan = self.plan(input, conditions, own)?;
        if !plan.facts.satisfy(own) {
            plan = self.sorted(plan, keys, want.rows);
        }
        plan.facts.is_ordered = keys.starts_with(want.order);
        Ok(plan)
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
        Ok(self.filter(self.combine(step.clone(), plans), kept))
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
pub(super) fn substitute(expr: &Expr, definitions: &[Definition]) -> Option<Expr> {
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
