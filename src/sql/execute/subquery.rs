//! Subqueries and WITH queries. Each remembers its last result, and so runs once unless its arguments change.

use super::frame::{Frame, Run};
use super::keyed::Answers;
use super::membership;
use super::operators::{Demand, open};
use super::spill::{Allowance, Spool, SpoolWriter, StoredSet};
use crate::plan::Plan;
use crate::tree::SubqueryKind;
use henge_base::{Result, err};
use henge_value::{Array, Value};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The last result of each subquery, by id.
#[derive(Default)]
pub struct Results {
    values: FxHashMap<usize, Remembered<Value>>,
    /// Sets are apart from other values, since their memory can be spilled. One that is has its id for a value.
    sets: FxHashMap<usize, Remembered<Value>>,
    stored_sets: FxHashMap<usize, Arc<StoredSet>>,
    rows: FxHashMap<usize, Remembered<Arc<Spool>>>,
    pub working_tables: FxHashMap<i64, Arc<Spool>>,
    pub working_tables_made: i64,
    /// How each subquery that has a plan for all keys is being answered.
    pub keyed: FxHashMap<usize, Answers>,
}

struct Remembered<T> {
    arguments: Vec<Value>,
    result: T,
    bytes: usize,
    is_stale: bool,
}

impl<T: Clone> Remembered<T> {
    fn recall(&self, arguments: &[Value], volatile: bool) -> Option<T> {
        // Values of these kinds can be equal and still differ, as 1.0 and 1.00 do.
        let is_exact = |value: &Value| {
            use Value::*;
            !matches!(value, Float(_) | Numeric(_) | Interval(_) | Jsonb(_) | Array(_) | Record(_))
        };
        let is_same = !self.is_stale && self.arguments == arguments && arguments.iter().all(is_exact);
        (is_same && (!volatile || arguments.is_empty())).then(|| self.result.clone())
    }
}

impl Run<'_> {
    pub(super) fn subplan(&self, id: usize) -> Result<&Plan> {
        self.subplans.get(&id).ok_or_else(|| err!(INTERNAL_ERROR, "subquery {id} was not planned"))
    }

    /// When a setting has changed, after which the same arguments may give a subquery another result.
    pub(super) fn forget_correlated(&self) {
        let Results { values, sets, keyed, .. } = &mut *self.results.lock();
        values.values_mut().chain(sets.values_mut()).for_each(|last| last.is_stale = !last.arguments.is_empty());
        for (_, answers) in keyed.drain() {
            if let Answers::Table { bytes, .. } = answers {
                self.refund(bytes);
            }
        }
    }

    pub async fn subquery(
        &self,
        id: usize,
        kind: SubqueryKind,
        volatile: bool,
        arguments: Vec<Value>,
    ) -> Result<Value> {
        let keyed = self.keyed_plans.get(&id);
        if kind == SubqueryKind::Set && keyed.is_none() {
            return self.set(id, volatile, arguments).await;
        }
        if let Some(known) = self.results.lock().values.get(&id).and_then(|last| last.recall(&arguments, volatile)) {
            return Ok(known);
        }
        let wanted = match kind {
            SubqueryKind::Exists => Some(1),
            SubqueryKind::Scalar => Some(2),
            SubqueryKind::Array | SubqueryKind::Set => None,
        };
        let mut values = match keyed {
            Some(keyed) => Box::pin(self.keyed_values(id, keyed, &arguments, wanted)).await?,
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
        let remembered = Remembered { arguments, result: result.clone(), bytes: memory.detach(), is_stale: false };
        self.refund(self.results.lock().values.insert(id, remembered).map_or(0, |replaced| replaced.bytes));
        Ok(result)
    }

    /// The result of a subquery after IN.
    async fn set(&self, id: usize, volatile: bool, arguments: Vec<Value>) -> Result<Value> {
        if let Some(known) = self.results.lock().sets.get(&id).and_then(|last| last.recall(&arguments, volatile)) {
            return Ok(known);
        }
        let (mut values, mut memory) = (Vec::new(), self.allowance());
        let mut input = open(self.subplan(id)?, Frame { run: self, outer: &arguments }, Demand::All);
        while !memory.is_exceeded()
            && let Some(batch) = input.next().await?
        {
            for value in batch.into_iter().map(|mut row| row.pop().unwrap_or_default()) {
                memory.add(value.memory_bytes());
                values.push(value);
            }
        }

        let (result, bytes) = if memory.is_exceeded() {
            drop(memory);
            let (set, memory) = Box::pin(StoredSet::of(values, input, self)).await?;
            self.results.lock().stored_sets.insert(id, Arc::new(set));
            (Value::Int(id as i64), memory.detach())
        } else {
            drop(input);
            (membership::sorted(values), memory.detach())
        };
        let remembered = Remembered { arguments, result: result.clone(), bytes, is_stale: false };
        self.release(self.results.lock().sets.insert(id, remembered).map_or(0, |replaced| replaced.bytes));
        Ok(result)
    }

    pub fn stored_set(&self, id: &Value) -> Result<Arc<StoredSet>> {
        let set = self.results.lock().stored_sets.get(&(id.as_int()? as usize)).cloned();
        set.ok_or_else(|| err!(INTERNAL_ERROR, "a subquery has lost its rows"))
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
    pub async fn shared(&self, id: usize, volatile: bool, arguments: Vec<Value>) -> Result<Arc<Spool>> {
        // Its readers must agree, so even a volatile one is kept for as long as its arguments are.
        let last = self.results.lock().rows.get(&id).and_then(|last| match volatile {
            true => (last.arguments == arguments).then(|| last.result.clone()),
            false => last.recall(&arguments, false),
        });
        if let Some(known) = last {
            return Ok(known);
        }
        let (rows, memory) = collect(self.subplan(id)?, Frame { run: self, outer: &arguments }).await?;
        let (rows, bytes) = (Arc::new(rows), memory.detach());
        let remembered = Remembered { arguments, result: rows.clone(), bytes, is_stale: false };
        self.release(self.results.lock().rows.insert(id, remembered).map_or(0, |replaced| replaced.bytes));
        Ok(rows)
    }
}

/// All of a plan's rows, and the memory that must be kept for as long as they are.
pub async fn collect<'a>(plan: &'a Plan, frame: Frame<'a>) -> Result<(Spool, Allowance<'a>)> {
    let (mut input, mut rows) = (open(plan, frame, Demand::All), SpoolWriter::new(frame.run));
    while let Some(batch) = input.next().await? {
        batch.into_iter().try_for_each(|row| rows.push(row))?;
    }
    rows.finish()
}
