//! The last pass: finds each column's place in its operator's row or among the outer values, and marks the
//! expressions that need evaluating only once.

use super::rewrite::{skip_locked, unused_columns};
use super::{JoinMethod, Operator, Plan, Program};
use crate::functions::Volatility;
use crate::stack::with_stack;
use crate::tree::{ColumnRef, Expr, Op, Step, Subquery, Test};
use henge_base::{Result, err};
use henge_value::DataType;

struct Placer {
    outer: Vec<ColumnRef>,
    once_slots: usize,
    /// Whether the values go into rows. A user's function is then called for each, as PostgreSQL calls it: a default
    /// that makes random ids is often marked STABLE by mistake.
    is_for_output: bool,
}

pub fn program(program: &mut Program, subqueries: &[Subquery]) -> Result<()> {
    skip_locked::mark_scans(program);
    unused_columns::remove(program);

    let mut placer = Placer { outer: Vec::new(), once_slots: 0, is_for_output: false };
    placer.plan(&mut program.root)?;
    for (id, plan) in &mut program.subplans {
        placer.outer.clone_from(&subqueries[*id].parameters);
        placer.plan(plan)?;
    }
    program.once_slots = placer.once_slots;
    Ok(())
}

impl Placer {
    fn plan(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan { operator, inputs, columns, .. } = plan;
        let joined: Vec<ColumnRef> = inputs.iter().flat_map(|input| &input.columns).copied().collect();
        // The further outer values that the second input is given.
        let mut passed = Vec::new();
        self.is_for_output = matches!(operator, Operator::Step(Step::Project(_) | Step::Compute(_) | Step::Write(_)));
        match operator {
            Operator::Scan(scan) => {
                self.unrepeated(scan.key_expressions_mut(), &[])?;
                self.repeated(&mut scan.filter, columns)?;
            }
            Operator::Join(join) => {
                self.repeated(&mut join.on, &joined)?;
                let (left, right) = joined.split_at(inputs[0].columns.len());
                match (&mut join.method, &mut inputs[1].operator) {
                    (JoinMethod::Hash(keys), _) => {
                        self.repeated(keys.iter_mut().map(|(key, _)| key), left)?;
                        self.repeated(keys.iter_mut().map(|(_, key)| key), right)?;
                    }
                    (JoinMethod::Lookup, Operator::Scan(scan)) => {
                        self.repeated(scan.key_expressions_mut(), left)?;
                        return with_stack(|| self.plan(&mut inputs[0]));
                    }
                    _ => passed.extend(left),
                }
            }
            Operator::Step(Step::Recursive { working, .. }) => passed.push(*working),
            Operator::Step(step @ Step::Values { .. }) => self.unrepeated(step.expressions_mut(), &[])?,
            Operator::Step(step @ Step::Write(_)) => self.repeated(step.expressions_mut(), columns)?,
            Operator::Step(step) => self.repeated(step.expressions_mut(), &joined)?,
        }
        let outer_length = self.outer.len();
        for input in inputs {
            with_stack(|| self.plan(input))?;
            self.outer.append(&mut passed);
        }
        self.outer.truncate(outer_length);
        Ok(())
    }

    /// For expressions that are evaluated for each row.
    fn repeated<'e>(&mut self, all: impl IntoIterator<Item = &'e mut Expr>, row: &[ColumnRef]) -> Result<()> {
        for expr in all {
            if self.expression(expr, row)? {
                self.keep(expr);
            }
        }
        Ok(())
    }

    fn unrepeated(&mut self, all: Vec<&mut Expr>, row: &[ColumnRef]) -> Result<()> {
        all.into_iter().try_for_each(|expr| self.expression(expr, row).map(drop))
    }

    /// Returns whether the expression is the same throughout the statement.
    fn expression(&mut self, expr: &mut Expr, row: &[ColumnRef]) -> Result<bool> {
        if let Op::Column(column) = expr.op {
            let field = row.iter().position(|each| *each == column).map(|place| Op::Field(place, column));
            let outer = || self.outer.iter().rposition(|each| *each == column).map(|place| Op::Outer(place, column));
            expr.op =
                field.or_else(outer).ok_or_else(|| err!(INTERNAL_ERROR, "the plan has lost column {}", column.0))?;
            return Ok(false);
        }
        let arguments = expr.arguments.iter_mut();
        let fixed: Vec<bool> =
            arguments.map(|argument| with_stack(|| self.expression(argument, row))).collect::<Result<_>>()?;
        let is_volatile = match &expr.op {
            Op::Function(function) | Op::Quantified { test: Test::Function(function), .. } => {
                function.volatility == Volatility::Volatile
                    || (self.is_for_output && function.routine.is_some() && function.volatility == Volatility::Stable)
            }
            // One that uses no outer column is run once, whatever it calls.
            Op::Subquery { volatile, .. } => *volatile && !expr.arguments.is_empty(),
            _ => false,
        };
        if !is_volatile && !fixed.contains(&false) {
            return Ok(true);
        }
        if matches!(expr.op, Op::Quantified { .. }) && expr.as_membership().is_some() && fixed[1] {
            expr.op = Op::In { rows: false };
            wrap(&mut expr.arguments[1], Op::Sorted);
        }
        expr.arguments
            .iter_mut()
            .zip(fixed)
            .filter(|(_, is_fixed)| *is_fixed)
            .for_each(|(argument, _)| self.keep(argument));
        Ok(false)
    }

    fn keep(&mut self, expr: &mut Expr) {
        if !matches!(expr.op, Op::Constant(_) | Op::Parameter(_)) {
            wrap(expr, Op::Once(self.once_slots));
            self.once_slots += 1;
        }
    }
}

fn wrap(expr: &mut Expr, op: Op) {
    let inner = std::mem::replace(expr, Expr::null(DataType::UNKNOWN));
    let data_type = inner.data_type;
    *expr = Expr::new(op, vec![inner], data_type);
}
