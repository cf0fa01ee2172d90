//! Answers a correlated subquery from a hash table, once it has been called often enough for that to pay.
//!
//! The plan for all keys also meets rows that no call would have. If it fails on one of those, or runs out of memory,
//! the calls just go on one by one, and so fail only where they would have anyway.

use super::Row;
use super::frame::Run;
use super::operators::{Demand, open};
use crate::plan::KeyedSubquery;
use henge_base::{Result, SqlState};
use henge_value::Value;
use rustc_hash::FxHashMap;

/// How one subquery is being answered.
pub enum Answers {
    /// By so many calls, so far.
    Calls(usize),
    Table {
        values: FxHashMap<Row, Vec<Value>>,
        /// What the subquery gives for a key that no row has, once a call has shown it.
        when_absent: Option<Vec<Value>>,
        bytes: usize,
    },
    CallsForGood,
}

impl Run<'_> {
    /// The values of the subquery's rows, or at least the first `wanted` of them.
    pub(super) async fn keyed_values(
        &self,
        id: usize,
        keyed: &KeyedSubquery,
        arguments: &[Value],
        wanted: Option<usize>,
    ) -> Result<Vec<Value>> {
        let is_due = match self.results.lock().keyed.entry(id).or_insert(Answers::Calls(0)) {
            Answers::Calls(calls) => {
                *calls += 1;
                *calls > keyed.calls_before
            }
            _ => false,
        };
        if is_due {
            let answers = match self.table_for(keyed, wanted).await {
                Ok(table) => table,
                Err(error) if is_of_the_rows(error.code) => Answers::CallsForGood,
                Err(error) => return Err(error),
            };
            self.results.lock().keyed.insert(id, answers);
        }

        let key: Row = keyed.arguments.iter().map(|number| arguments[*number].clone()).collect();
        if let Some(Answers::Table { values, when_absent, .. }) = self.results.lock().keyed.get(&id)
            && let Some(found) = values.get(&key).or(when_absent.as_ref())
        {
            return Ok(found.clone());
        }
        let values = self.called_values(id, arguments, wanted).await?;
        if let Some(Answers::Table { when_absent, .. }) = self.results.lock().keyed.get_mut(&id) {
            *when_absent = Some(values.clone());
        }
        Ok(values)
    }

    /// Its memory stays charged until the statement ends, or a setting changes.
    async fn table_for(&self, keyed: &KeyedSubquery, wanted: Option<usize>) -> Result<Answers> {
        let (mut table, mut memory) = (FxHashMap::<Row, Vec<Value>>::default(), self.reserve());
        let mut input = open(self.subplan(keyed.subplan)?, self.frame(), Demand::All);
        while let Some(batch) = input.next().await? {
            for mut key in batch {
                let value = key.split_off(keyed.arguments.len()).pop().unwrap_or_default();
                let is_full = |values: &Vec<Value>| wanted.is_some_and(|wanted| values.len() >= wanted);
                if key.iter().any(Value::is_null) || table.get(&key).is_some_and(is_full) {
                    continue;
                }
                memory.add_row(&key)?;
                memory.add_row(std::slice::from_ref(&value))?;
                table.entry(key).or_default().push(value);
            }
        }
        Ok(Answers::Table { values: table, when_absent: None, bytes: memory.detach() })
    }
}

/// Whether an error comes from the values or the number of some rows, and says nothing of the transaction.
fn is_of_the_rows(code: SqlState) -> bool {
    code == SqlState::OUT_OF_MEMORY || ["21", "22"].iter().any(|class| code.as_str().starts_with(class))
}
