//! Runs a plan that handles one row at most, as most statements of an application do.
//!
//! Such a plan is a chain of steps above a read by key or one row of values. The row is passed up the chain by plain
//! calls, with no batches between the steps. It calls no routine and has no subquery, so nothing can write between its
//! read and its own write, and it needs no frozen view of the transaction.

use super::frame::Run;
use super::operators::{check_values, computed, limit_of, projected};
use super::statement::finish_writers;
use super::{Context, Row, begin, scan, write};
use crate::plan::{Operator, Prepared};
use crate::tree::Step;
use henge_base::Result;
use henge_value::Value;
use smallvec::SmallVec;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// Returns the statement's row, if it gives one, and the count for its command tag.
pub async fn run_single(prepared: &Prepared, parameters: &[Value], context: &Context) -> Result<(Option<Row>, u64)> {
    assert!(prepared.is_single_row, "only a chain over one row is run without batches");
    begin(prepared, context);
    let mut run = Run::new(context);
    run.parameters = parameters;
    run.once = (0..prepared.program.once_slots).map(|_| OnceLock::new()).collect();
    let frame = run.frame();

    let (mut plan, mut above) = (&prepared.program.root, SmallVec::<[&Step; 4]>::new());
    let mut row = loop {
        match &plan.operator {
            Operator::Scan(scan) => break scan::single(plan, scan, frame).await?,
            Operator::Step(Step::Values { rows, .. }) => {
                check_values(rows, frame).await?;
                break Some(frame.evaluate_all(rows[0].iter(), &[]).await?);
            }
            Operator::Step(Step::Limit { count, .. }) if limit_of(count, frame).await? == Some(0) => break None,
            Operator::Step(Step::Limit { .. }) => {}
            Operator::Step(step) => above.push(step),
            Operator::Join(_) => unreachable!("a chain has no join"),
        }
        plan = &plan.inputs[0];
    };

    while let Some(step) = above.pop() {
        row = match (step, row) {
            (Step::Write(write), row) => Box::pin(write::single(write, row, frame)).await?,
            (_, None) => None,
            (Step::Filter(conditions), Some(row)) => frame.passes(conditions, &row).await?.then_some(row),
            (Step::Compute(items), Some(row)) => Some(computed(items, row, frame).await?),
            (Step::Project(items), Some(row)) => Some(projected(items, row, frame).await?),
            _ => unreachable!("a chain has no other steps"),
        };
    }

    if !prepared.program.changes_data {
        let count = row.is_some().into();
        return Ok((row, count));
    }
    finish_writers(&run).await?;
    Ok((row, run.rows_written.load(Relaxed)))
}
