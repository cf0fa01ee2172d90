//! Evaluating one expression outside any plan, as routines and the rules of tables do.

use super::Context;
use super::evaluate::{Evaluator, Interrupt, Memo};
use super::frame::Run;
use crate::functions::SessionContext;
use crate::routine::call_detached;
use crate::tree::Expr;
use henge_base::{Error, Result};
use henge_value::Value;

pub async fn evaluate_alone(expr: &Expr, parameters: &[Value], context: &Context) -> Result<Value> {
    let mut run = Run::new(context);
    run.parameters = parameters;
    run.frame().evaluate(expr, &[]).await
}

/// For a caller that has no transaction. The expression may call only those users' functions that need none.
pub fn evaluate_detached(expr: &Expr, parameters: &[Value], context: &SessionContext) -> Result<Value> {
    evaluate_over(expr, parameters, &[], context)
}

pub(super) fn evaluate_over(
    expr: &Expr,
    parameters: &[Value],
    row: &[Value],
    context: &SessionContext,
) -> Result<Value> {
    let mut memo = Memo::default();
    loop {
        match (Evaluator { context, parameters, once: &[], outer: &[], row, memo: &mut memo }).value(expr) {
            Ok(value) => return Ok(value),
            Err(Interrupt::Failed(error)) => return Err(error),
            Err(Interrupt::Waiting) => {}
        }
        let request = memo.take_request(expr).and_then(|(op, arguments)| Some((op.routine()?, arguments)));
        let unsupported = || Error::unsupported("a function that waits or changes the session, in this expression,");
        let (callee, arguments) = request.ok_or_else(unsupported)?;
        memo.answer(call_detached(callee, arguments, context)?);
    }
}
