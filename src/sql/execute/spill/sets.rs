//! Sets that are asked about one row at a time. On disk they are sorted by hash, so a question reads one block.

use super::file::{RowFile, RowReader};
use super::spool::Rows;
use super::{Allowance, Sorter, Spool, SpoolWriter, hash_of};
use crate::execute::Row;
use crate::execute::batches::Batches;
use crate::execute::frame::Run;
use crate::execute::membership::{equals, has_null};
use henge_base::Result;
use henge_value::Value;
use rustc_hash::FxHashSet;
use std::slice::from_ref;
use std::sync::Arc;

/// The rows that a recursive UNION has given so far.
pub struct SeenRows<'a> {
    run: &'a Run<'a>,
    held: FxHashSet<Row>,
    memory: Allowance<'a>,
    /// Each has over twice the rows of the next, so there are few.
    stored: Vec<Arc<RowFile>>,
}

impl<'a> SeenRows<'a> {
    pub fn new(run: &'a Run<'a>) -> Self {
        Self { run, held: FxHashSet::default(), memory: run.allowance(), stored: Vec::new() }
    }

    /// Returns whether the row is new.
    pub async fn insert(&mut self, row: &Row) -> Result<bool> {
        for stored in &self.stored {
            if stored.contains(hash_of(row), row)? {
                return Ok(false);
            }
        }
        let is_new = self.held.insert(row.clone());
        if is_new && !self.memory.add_row(row) {
            Box::pin(self.store()).await?;
        }
        Ok(is_new)
    }

    async fn store(&mut self) -> Result<()> {
        let (mut sorter, mut rows) = (Sorter::by_rank(self.run), self.held.len());
        while let Some(last) = self.stored.pop_if(|last| last.len() <= 2 * rows) {
            rows += last.len();
            sorter.add_run(last);
        }
        self.memory.clear();
        for row in std::mem::take(&mut self.held) {
            sorter.push(hash_of(&row), row).await?;
        }
        self.stored.push(sorter.finish_on_disk().await?);
        Ok(())
    }
}

/// The values of a subquery after IN.
pub struct StoredSet {
    whole: Arc<RowFile>,
    /// The NULLs, and the rows with a NULL among their fields.
    with_nulls: Spool,
}

impl StoredSet {
    /// The set of the `values`, and of the last value of each row. The memory must be kept for as long as it is.
    pub async fn of<'a>(
        mut values: Vec<Value>,
        mut rows: Batches<'_>,
        run: &'a Run<'a>,
    ) -> Result<(Self, Allowance<'a>)> {
        let (mut whole, mut with_nulls, mut has_plain_null) = (Sorter::by_rank(run), SpoolWriter::new(run), false);
        loop {
            for value in values {
                if !has_null(&value) {
                    whole.push(hash_of(from_ref(&value)), vec![value]).await?;
                } else if !value.is_null() || !std::mem::replace(&mut has_plain_null, true) {
                    with_nulls.push(vec![value])?;
                }
            }
            let Some(batch) = rows.next().await? else { break };
            values = batch.into_iter().map(|mut row| row.pop().unwrap_or_default()).collect();
        }
        let (with_nulls, memory) = with_nulls.finish()?;
        Ok((Self { whole: whole.finish_on_disk().await?, with_nulls }, memory))
    }

    fn values(&self, includes_whole: bool) -> Values<'_> {
        Values { whole: includes_whole.then(|| RowReader::new(self.whole.clone())), with_nulls: self.with_nulls.rows() }
    }

    /// Gives what `membership::contains` does.
    pub async fn contains(&self, value: &Value, rows: bool, run: &Run<'_>) -> Result<Value> {
        if self.whole.contains(hash_of(from_ref(value)), from_ref(value))? {
            return Ok(Value::Bool(true));
        }
        for element in self.values(has_null(value)) {
            run.pace(1).await?;
            match equals(value, &element?, rows) {
                Some(false) => {}
                truth => return Ok(truth.map_or(Value::Null, Value::Bool)),
            }
        }
        Ok(Value::Bool(false))
    }

    /// For a scan that takes the values as its keys, and must hold those.
    pub async fn to_vec(&self, run: &Run<'_>) -> Result<Vec<Value>> {
        let (mut values, mut memory) = (Vec::new(), run.reserve());
        for value in self.values(true) {
            run.pace(1).await?;
            let value = value?;
            memory.add(value.memory_bytes())?;
            values.push(value);
        }
        Ok(values)
    }
}

struct Values<'a> {
    whole: Option<RowReader>,
    with_nulls: Rows<'a>,
}

impl Iterator for Values<'_> {
    type Item = Result<Value>;

    fn next(&mut self) -> Option<Result<Value>> {
        match self.whole.as_mut().and_then(|whole| whole.next_row().transpose()) {
            Some(row) => Some(row.map(|mut row| row.swap_remove(0))),
            None => Some(self.with_nulls.next()?.map(|row| row[0].clone())),
        }
    }
}
