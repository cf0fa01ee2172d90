//! Puts operators together, each with its columns, its facts and its estimate.

use super::cost::{self, Estimate, HOLD_COST, PROBE_COST, ROW_COST};
use super::estimate::LIST_ROWS;
use super::facts::Facts;
use super::{Join, Operator, Plan, Planner};
use crate::tree::{Expr, SortKey, Step};

impl Planner<'_> {
    pub(super) fn filter(&self, input: Plan, conditions: Vec<Expr>) -> Plan {
        if conditions.is_empty() { input } else { self.then(input, Step::Filter(conditions)) }
    }

    /// Sorts `input`, of which perhaps only the `first` rows will be taken.
    pub(super) fn sorted(&self, input: Plan, keys: &[SortKey], first: Option<f64>) -> Plan {
        let estimate = input.estimate.blocked(input.estimate.rows, cost::sort(input.estimate.rows, first));
        Plan { estimate, ..self.then(input, Step::Sort(keys.to_vec())) }
    }

    /// How many rows a LIMIT takes from its input, if it does not take all.
    pub(super) fn rows_taken(&self, count: &Option<Expr>, offset: &Option<Expr>) -> Option<f64> {
        Some([count.as_ref()?].into_iter().chain(offset).map(|expr| self.estimator.count(expr)).sum())
    }

    /// A step of one input.
    pub(super) fn then(&self, input: Plan, step: Step) -> Plan {
        let (estimator, below) = (&self.estimator, input.estimate);
        let rows = below.rows;
        let handling = rows * ROW_COST + estimator.subquery_cost(step.expressions(), rows);
        let estimate = match &step {
            Step::Filter(conditions) => below.streamed(rows * estimator.share(conditions), handling),
            Step::Expand { calls, .. } => {
                let each = calls.iter().map(|call| estimator.set_rows(call.function.name, &call.arguments));
                let expanded = rows * each.fold(1.0, f64::max);
                below.streamed(expanded, handling + expanded * ROW_COST)
            }
            Step::Window(_) => below.blocked(rows, handling + rows * HOLD_COST),
            Step::Aggregate(aggregation) => {
                let groups = estimator.groups(aggregation.keys.iter().map(|(_, key)| key), rows);
                below.blocked(groups, handling + rows * PROBE_COST + groups * HOLD_COST)
            }
            Step::Distinct(keys) => {
                let groups = estimator.groups(keys, rows);
                below.streamed(groups, handling + rows * PROBE_COST + groups * HOLD_COST)
            }
            Step::Limit { count, offset, ties } => {
                // Ties may run on for as long as one value of the keys does.
                let tied = if ties.is_empty() { 0.0 } else { rows / estimator.groups(ties, rows) };
                let taken = self.rows_taken(count, offset).map(|taken| taken + tied);
                let given = count.as_ref().map_or(rows, |count| rows.min(estimator.count(count) + tied));
                Estimate { rows: given.max(1.0), cost: below.cost_of_first(taken), startup: below.startup }
            }
            _ => below.streamed(rows, handling),
        };

        let kept = if step.keeps_input() { &input.columns[..] } else { &[] };
        let (columns, facts) = ([kept, &step.own_columns()].concat(), input.facts.after(&step));
        Plan { operator: Operator::Step(step), inputs: vec![input], columns, facts, estimate }
    }

    /// A step of no inputs, or of several.
    pub(super) fn combine(&self, step: Step, inputs: Vec<Plan>) -> Plan {
        let shared = if let Step::Shared { id, .. } = &step { self.estimator.shared(*id) } else { None };
        let rows = match &step {
            Step::Values { rows, .. } => rows.len() as f64,
            Step::Working { .. } => LIST_ROWS,
            Step::Virtual { .. } | Step::Shared { .. } => shared.map_or(LIST_ROWS * LIST_ROWS, |it| it.rows),
            _ => inputs.iter().map(|input| input.estimate.rows).sum(),
        };
        let cost = rows * ROW_COST + inputs.iter().map(|input| input.estimate.cost).sum::<f64>();
        let estimate =
            shared.or(inputs.first().map(|first| Estimate { cost: 0.0, ..first.estimate })).unwrap_or_default();

        let is_single = matches!(&step, Step::Values { rows, .. } if rows.len() == 1);
        let facts = Facts { is_single, is_ordered: false };
        Plan {
            columns: step.own_columns(),
            operator: Operator::Step(step),
            inputs,
            facts,
            estimate: estimate.streamed(rows, cost),
        }
    }
}

impl Plan {
    pub(super) fn unordered(mut self) -> Self {
        self.facts.is_ordered = false;
        self
    }

    pub(super) fn score(&self, want: super::facts::Want<'_>) -> f64 {
        self.estimate.score(self.facts, want)
    }

    pub(super) fn join(left: Plan, join: Join, right: Plan, facts: Facts, estimate: Estimate) -> Self {
        let added = if join.kind.keeps_right_columns() { &right.columns[..] } else { &[] };
        let columns = [&left.columns, added].concat();
        Self { operator: Operator::Join(join), inputs: vec![left, right], columns, facts, estimate }
    }
}
