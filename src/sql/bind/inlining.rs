//! Putting the body of a SQL function in the place of its call, where the planner can see into it.
//!
//! The result must be the same as the call's. Wherever that is in doubt, or the body fails to bind, the call stays.

use super::scope::Attribute;
use super::{Binder, Query, Scalar};
use crate::functions::{self, Coercion};
use crate::routine::{BodyQuery, Callee, INLINING_DEPTH_MAX};
use crate::tree::{Expr, Op};
use henge_base::Result;
use henge_value::Base;
use std::sync::Arc;

/// The largest expression that takes the place of a call.
const INLINED_PARTS_MAX: usize = 200;
/// Far below the limits on a statement, so that inlining does not take one past them.
const RELATIONS_FOR_INLINING_MAX: usize = 200;

impl Binder<'_> {
    /// The body of a SQL function that is one expression, over these inputs, if it can stand in for the call.
    pub(super) fn inlined(&mut self, callee: &Callee, inputs: &[Expr]) -> Option<Expr> {
        let (Scalar { expr, objects }, is_strict) =
            (callee.as_expression(self.context)?, callee.routine.options.strict);
        if is_strict && expr.any(&|part| !passes_null_on(part)) {
            return None;
        }
        for (slot, input) in inputs.iter().enumerate() {
            let mut uses = 0;
            expr.visit(&mut |part| uses += usize::from(part.op == Op::Parameter(slot)));
            // An argument is evaluated exactly once, and that must not be seen to change.
            if input.is_volatile() || uses > 1 && is_dear(input) || uses == 0 && is_strict {
                return None;
            }
        }
        let is_assignable =
            functions::resolve_cast(expr.data_type, callee.result.data_type, Coercion::Assignment).is_ok();
        if expr.size() > INLINED_PARTS_MAX || !is_assignable || is_strict && callee.result.data_type.domain.is_some() {
            return None;
        }

        let mut expr = self.coerce(expr, callee.result.data_type, Coercion::Assignment).ok()?;
        expr.forget_positions();
        let mut pure = expr.clone();
        pure.replace(&mut |part| matches!(part.op, Op::Parameter(_)).then(|| Expr::null(part.data_type)));
        if pure.volatility() > callee.volatility() {
            return None;
        }
        expr.replace(&mut |part| if let Op::Parameter(slot) = part.op { inputs.get(slot).cloned() } else { None });
        self.objects.extend(objects);
        super::check_depth(Expr { data_type: callee.result.data_type, ..expr }).ok()
    }

    /// The rows of a set-returning function in FROM whose body is one query. A row's fields are its outputs.
    pub(super) fn inlined_rows(&mut self, callee: &Callee, inputs: &[Expr]) -> Option<Query> {
        // Stored SQL must record the call, and a policy may call a function that reads the policy's own table.
        let is_for_running = !self.is_for_ddl && self.findings.is_none() && self.tables_in_policies.is_empty();
        let is_plain = |input: &Expr| {
            !input.is_volatile()
                && !input.has_subquery()
                && !input.calls_routine()
                && input.data_type.base != Base::Record
        };
        if !is_for_running
            || self.inlining >= INLINING_DEPTH_MAX
            || self.relations > RELATIONS_FOR_INLINING_MAX
            || !inputs.iter().all(is_plain)
        {
            return None;
        }
        let body = callee.as_query(self.context)?;

        // Even within a view, a function reads in the name of the session's role.
        let (role, depth) = (std::mem::replace(&mut self.role, self.context.role), self.inlining);
        self.inlining += 1;
        let rows = self.in_isolation(|binder| {
            (binder.variables, binder.inputs) = (Some(Arc::new(callee.sql_variables())), Some(inputs.to_vec()));
            binder.rows_of_body(&body, callee)
        });
        (self.role, self.inlining) = (role, depth);
        rows.ok()
    }

    fn rows_of_body(&mut self, BodyQuery { query, is_whole }: &BodyQuery, callee: &Callee) -> Result<Query> {
        let mut rows = self.query(query)?;
        self.default_output_types(&mut rows);
        if *is_whole && callee.result.is_row() {
            rows = self.as_columns(rows);
            rows.outputs = self.expand_record(rows.outputs.remove(0).expr)?;
        }

        let scalar = [(String::new(), callee.result.data_type)];
        let (fields, mut outputs) = (callee.result.fields.as_deref().unwrap_or(&scalar), Vec::new());
        for (output, (name, data_type)) in rows.outputs.into_iter().zip(fields) {
            outputs.push(Attribute::new(name, self.coerce(output.expr, *data_type, Coercion::Assignment)?));
        }
        Ok(Query { node: rows.node, outputs })
    }
}

fn is_dear(input: &Expr) -> bool {
    input.size() > 3 || input.has_subquery() || input.calls_routine()
}

/// Whether the outermost operation gives NULL if any of its arguments is NULL.
fn passes_null_on(expr: &Expr) -> bool {
    match &expr.op {
        Op::Constant(_) | Op::Parameter(_) | Op::Compare(_) | Op::Not => true,
        Op::Function(function) => function.strict || expr.arguments.is_empty(),
        // A domain may refuse NULL.
        Op::Cast(_) => expr.data_type.user_type().is_none(),
        _ => false,
    }
}
