//! Subqueries and WITH queries. Each remembers its last result, and so runs once unless its arguments change.

use super::frame::{Frame, Reservation, Run};
use super::keyed::Answers;
use super::operators::{Demand, open};
use super::{Row, membership};
use crate::plan::{KeyedSubquery, Plan};
use crate::tree::SubqueryKind;
use henge_base::{Result, err};
use henge_value::{Array, Value};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The last result of each subquery, by id.
#[derive(Default)]
pub struct Results {
    values: BTreeMap<usize, Remembered<Value>>,
    rows: BTreeMap<usize, Remembered<Arc<[Row]>>>,
    /// The subqueries that have a plan for all keys, and how each is being answered.
    pub keyed_plans: BTreeMap<usize, KeyedSubquery>,
    pub keyed: BTreeMap<usize, Answers>,
}

struct Remembered<T> {
    arguments: Vec<Value>,
    result: T,
    bytes: usize,
}

impl<T: Clone> Remembered<T> {
    fn recall(&self, arguments: &[Value], volatile: bool) -> Option<T> {
        // Values of these kinds can be equal and still differ, as 1.0 and 1.00 do.
        let is_exact = |value: &Value| {
            use Value::*;
            !matches!(value, Float(_) | Numeric(_) | Interval(_) | Jsonb(_) | Array(_) | Record(_))
        };
        let is_same = self.arguments == arguments && arguments.iter().all(is_exact);
        (is_same && (!volatile || arguments.is_empty())).then(|| self.result.clone())
    }
}

impl Run<'_> {
    pub(super) fn subplan(&self, id: usize) -> Result<&Plan> {
        self.subplans.get(&id).ok_or_else(|| err!(INTERNAL_ERROR, "subquery {id} was not planned"))
    }

    pub async fn subquery(
        &self,
        id: usize,
        kind: SubqueryKind,
        volatile: bool,
        arguments: Vec<Value>,
    ) -> Result<Value> {
        if let Some(known) = self.results.lock().values.get(&id).and_then(|last| last.recall(&arguments, volatile)) {
            return Ok(known);
        }
        let wanted = match kind {
            SubqueryKind::Exists => Some(1),
            SubqueryKind::Scalar => Some(2),
            SubqueryKind::Array | SubqueryKind::Set => None,
        };
        let keyed = self.results.lock().keyed_plans.get(&id).cloned();
        let mut values = match keyed {
            Some(keyed) => Box::pin(self.keyed_values(id, &keyed, &arguments, wanted)).await?,
            None => self.called_values(id, &arguments, wanted).await?,
        };
        let mut memory = self.reserve();
        memory.add(values.iter().map(Value::memory_bytes).sum())?;

        let result = match kind {
            SubqueryKind::Exists => Value::Bool(!values.is_empty()),
            SubqueryKind::Scalar if values.len() > 1 => {
                return Err(err!(
                    CARDINALITY_VIOLATION,
                    "more than one row returned by a subquery used as an expression"
                ));
            }
            SubqueryKind::Scalar => values.pop().unwrap_or_default(),
            SubqueryKind::Array if values.iter().any(|value| matches!(value, Value::Array(_))) => {
                Array::accumulate(&values)?.into()
            }
            SubqueryKind::Array => Array::check_size(values.len()).map(|()| Value::array(values))?,
            SubqueryKind::Set => membership::sorted(values),
        };
        let remembered = Remembered { arguments, result: result.clone(), bytes: memory.detach() };
        self.refund(self.results.lock().values.insert(id, remembered).map_or(0, |replaced| replaced.bytes));
        Ok(result)
    }

    /// Runs a subquery for the values of its rows, or at least the first `wanted` of them.
    pub(super) async fn called_values(
        &self,
        id: usize,
        arguments: &[Value],
        wanted: Option<usize>,
    ) -> Result<Vec<Value>> {
        let (mut values, mut memory) = (Vec::new(), self.reserve());
        let demand = wanted.map_or(Demand::All, Demand::AtMost);
        let mut input = open(self.subplan(id)?, Frame { run: self, outer: arguments }, demand);
        while wanted.is_none_or(|wanted| values.len() < wanted)
            && let Some(batch) = input.next().await?
        {
            for value in batch.into_iter().map(|mut row| row.pop().unwrap_or_default()) {
                memory.add(value.memory_bytes())?;
                values.push(value);
            }
        }
        Ok(values)
    }

    /// The rows of a WITH query.
    pub async fn shared(&self, id: usize, volatile: bool, arguments: Vec<Value>) -> Result<Arc<[Row]>> {
        // Its readers must agree, so even a volatile one is kept for as long as its arguments are.
        let last = self.results.lock().rows.get(&id).and_then(|last| match volatile {
            true => (last.arguments == arguments).then(|| last.result.clone()),
            false => last.recall(&arguments, false),
        });
        if let Some(known) = last {
            return Ok(known);
        }
        let mut memory = self.reserve();
        let rows: Arc<[Row]> =
            collect(self.subplan(id)?, Frame { run: self, outer: &arguments }, &mut memory).await?.into();
        let remembered = Remembered { arguments, result: rows.clone(), bytes: memory.detach() };
        self.refund(self.results.lock().rows.insert(id, remembered).map_or(0, |replaced| replaced.bytes));
        Ok(rows)
    }
}

/// All of a plan's rows, charged to `memory`.
pub async fn collect(plan: &Plan, frame: Frame<'_>, memory: &mut Reservation<'_>) -> Result<Vec<Row>> {
    let (mut input, mut rows) = (open(plan, frame, Demand::All), Vec::new());
    while let Some(batch) = input.next().await? {
        batch.iter().try_for_each(|row| memory.add_row(row))?;
        rows.extend(batch);
    }
    Ok(rows)
}
