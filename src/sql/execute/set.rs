//! UNION, INTERSECT and EXCEPT, and the union that a recursive query repeats.

use super::Row;
use super::batches::Output;
use super::frame::{Frame, Run};
use super::operators::{Demand, open};
use super::spill::{self, Allowance, MatchRule, SeenRows, SpoolWriter};
use crate::plan::Plan;
use crate::tree::Expr;
use henge_base::{Result, err};
use henge_value::Value;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub async fn append(inputs: &[Plan], frame: Frame<'_>, demand: Demand, output: &mut Output) -> Result<()> {
    for input in inputs {
        let mut input = open(input, frame, demand);
        while let Some(batch) = input.next().await? {
            output.push_all(batch).await;
            if frame.run.is_stepwise {
                output.step().await;
            }
        }
    }
    Ok(())
}

/// INTERSECT if `keep_matches`, or else EXCEPT. With ALL, each right row matches one left row.
pub async fn matches(
    keep_matches: bool,
    all: bool,
    inputs: &[Plan],
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let (rule, mut counts) = (MatchRule { keep_matches, all }, FxHashMap::<Row, usize>::default());
    let (mut right, mut memory) = (open(&inputs[1], frame, Demand::All), frame.run.allowance());
    while !memory.is_exceeded()
        && let Some(batch) = right.next().await?
    {
        for row in batch {
            if !counts.contains_key(&row) {
                memory.add_row(&row);
            }
            *counts.entry(row).or_default() += 1;
        }
    }

    let mut left = open(&inputs[0], frame, Demand::All);
    while !memory.is_exceeded() {
        let Some(batch) = left.next().await? else { return Ok(()) };
        for row in batch {
            let is_kept = match counts.get_mut(&row) {
                Some(count) => rule.keeps(count),
                None => {
                    let mut count = 0;
                    let is_kept = rule.keeps(&mut count);
                    if count > 0 {
                        memory.add_row(&row);
                        counts.insert(row.clone(), count);
                    }
                    is_kept
                }
            };
            if is_kept {
                output.push(row).await;
            }
        }
    }
    drop(memory);
    Box::pin(spill::match_rows(rule, Vec::from_iter(counts), Some(right), (None, left), frame, output)).await
}

/// Rows stream out as they are found, so a LIMIT can end a recursion that would not end by itself.
pub async fn recursive(all: bool, inputs: &[Plan], frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let (mut plan, mut outer, mut seen) = (&inputs[0], frame.outer.to_vec(), SeenRows::new(frame.run));
    let mut _working = None;
    loop {
        let mut added = SpoolWriter::new(frame.run);
        let mut input = open(plan, Frame { outer: &outer, ..frame }, Demand::All);
        while let Some(batch) = input.next().await? {
            for row in batch {
                if all || seen.insert(&row).await? {
                    added.push(row.clone())?;
                    output.push(row).await;
                }
            }
            if frame.run.is_stepwise {
                output.step().await;
            }
        }
        drop(input);
        if added.len() == 0 {
            return Ok(());
        }

        let table = WorkingTable::new(added, frame.run)?;
        outer.truncate(frame.outer.len());
        outer.push(Value::Int(table.number));
        (plan, _working) = (&inputs[1], Some(table));
    }
}

/// The rows that one round of a recursion has added. The next round finds them by a number that no others ever have.
struct WorkingTable<'a> {
    run: &'a Run<'a>,
    number: i64,
    _memory: Allowance<'a>,
}

impl<'a> WorkingTable<'a> {
    fn new(rows: SpoolWriter<'a>, run: &'a Run<'a>) -> Result<Self> {
        let ((rows, _memory), mut results) = (rows.finish()?, run.results.lock());
        results.working_tables_made += 1;
        let number = results.working_tables_made;
        results.working_tables.insert(number, Arc::new(rows));
        Ok(Self { run, number, _memory })
    }
}

impl Drop for WorkingTable<'_> {
    fn drop(&mut self) {
        self.run.results.lock().working_tables.remove(&self.number);
    }
}

pub async fn working(number: &Expr, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let number = frame.evaluate(number, &[]).await?.as_int()?;
    let rows = frame.run.results.lock().working_tables.get(&number).cloned();
    rows.ok_or_else(|| err!(INTERNAL_ERROR, "a recursion has lost its rows"))?.emit(frame.run, output).await
}
