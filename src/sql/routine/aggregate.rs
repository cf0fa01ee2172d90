//! Running an aggregate that a user has defined.

use crate::functions::{Accumulator, SessionContext};
use crate::tree::RowExpression;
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
        Box::new(Progress { state: self.initial.clone(), aggregate: self.clone() })
    }
}

struct Progress {
    aggregate: Arc<UserAggregate>,
    state: Option<Value>,
}

impl Accumulator for Progress {
    fn add(&mut self, arguments: &[Value], context: &SessionContext) -> Result<()> {
        let UserAggregate { transition, is_strict, .. } = &*self.aggregate;
        if *is_strict && arguments.iter().any(Value::is_null) {
            return Ok(());
        }
        self.state = match self.state.take() {
            None if *is_strict => arguments.first().cloned(),
            state => Some(transition.evaluate(&[&[state.unwrap_or_default()], arguments].concat(), context)?),
        };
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
        self.state.as_ref().map_or(0, Value::memory_bytes)
    }
}
