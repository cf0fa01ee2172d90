//! Calls from where nothing can wait: an index's expression, a generated column, a domain's check or an aggregate.
//!
//! Such a call has no transaction, and so cannot read a table. Then all that it ever waits for is its own turn, so
//! polling it again and again runs it to its end.

use super::{Callee, Calls, call, caller_of};
use crate::functions::SessionContext;
use crate::yielding::run_blocking;
use henge_base::{Result, err};
use henge_value::Value;
use std::pin::pin;
use std::task::{self, Poll, Waker};

/// A statement's time limit cannot interrupt such a call, so it has a limit of its own: about a million steps.
const TURNS_MAX: usize = 1000;

pub fn call_detached(callee: &Callee, arguments: Vec<Value>, session: &SessionContext) -> Result<Value> {
    let calls = Calls { is_detached: true, keeps_settings: true, ..session.calls.clone() };
    let context = caller_of(session)?.clone().detached_context(SessionContext { calls, ..session.clone() });
    let mut running = pin!(tokio::task::unconstrained(call(callee, arguments, &context, &context.txn)));
    let mut poll = || match running.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    };

    let outcome = poll().or_else(|| run_blocking(true, || (0..TURNS_MAX).find_map(|_| poll())));
    let too_long = || {
        let place = "an index, generated column, domain or aggregate";
        err!(PROGRAM_LIMIT_EXCEEDED, "function {} waits, or runs too long for {place}", callee.routine.name)
    };
    Ok(outcome.ok_or_else(too_long)??.pop().unwrap_or_default())
}
