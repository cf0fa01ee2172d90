//! Running an aggregate that a user has defined.

use crate::functions::{Accumulator, SessionContext, set_element};
use crate::tree::{Expr, Op, RowExpression};
use henge_base::Result;
use henge_catalog::Routine;
use henge_value::Value;
use std::sync::Arc;

#[derive(Debug)]
pub struct UserAggregate {
    /// `None` while it is being defined.
    pub routine: Option<Arc<Routine>>,
    pub initial: Option<Value>,
    /// Over a row of the state and then the arguments.
    pub transition: RowExpression,
    /// Whether rows with a NULL argument are passed over. The first other row is then the initial state, if none is given.
    pub is_strict: bool,
    /// Over a row of the state alone.
    pub finish: Option<RowExpression>,
}

impl UserAggregate {
    pub fn start(self: &Arc<Self>) -> Box<dyn Accumulator> {
        let state_bytes = self.initial.as_ref().map_or(0, Value::memory_bytes);
        Box::new(Progress { state: self.initial.clone(), state_bytes, aggregate: self.clone() })
    }

    /// Whether each step is `array_append` of the state and the argument, as in the usual median.
    fn only_appends(&self) -> bool {
        let Expr { op, arguments, .. } = &self.transition.expr;
        matches!(op, Op::Function(function) if function.name == "array_append" && function.routine.is_none())
            && matches!(&arguments[..], [Expr { op: Op::Field(0, _), .. }, Expr { op: Op::Field(1, _), .. }])
    }
}

struct Progress {
    aggregate: Arc<UserAggregate>,
    state: Option<Value>,
    state_bytes: usize,
}

impl Accumulator for Progress {
    fn add(&mut self, arguments: &[Value], context: &SessionContext) -> Result<()> {
        let UserAggregate { transition, is_strict, .. } = &*self.aggregate;
        if *is_strict && arguments.iter().any(Value::is_null) {
            return Ok(());
        }
        // A copy of the array for each row would take quadratic time.
        if let (Some(state), true) = (&mut self.state, self.aggregate.only_appends())
            && let Value::Array(list) = &*state
            && let [dimension] = list.dimensions[..]
        {
            self.state_bytes += arguments[0].memory_bytes();
            return set_element(state, &[dimension.upper() + 1], arguments[0].clone());
        }
        self.state = match self.state.take() {
            None if *is_strict => arguments.first().cloned(),
            state => Some(transition.evaluate(&[&[state.unwrap_or_default()], arguments].concat(), context)?),
        };
        self.state_bytes = self.state.as_ref().map_or(0, Value::memory_bytes);
        Ok(())
    }

    fn finish(&self, context: &SessionContext) -> Result<Value> {
        let state = self.state.clone().unwrap_or_default();
        match &self.aggregate.finish {
            Some(finish) => finish.evaluate(&[state], context),
            None => Ok(state),
        }
    }

    fn memory_bytes(&self) -> usize {
        self.state_bytes
    }
}
