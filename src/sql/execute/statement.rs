//! One statement from start to end: its data-modifying WITH queries, its main plan, its foreign keys, its triggers.

use super::Context;
use super::batches::Output;
use super::frame::Run;
use super::operators::{Demand, open};
use super::spill::Spool;
use super::subquery::collect;
use crate::plan::explain::Explanation;
use crate::plan::{Prepared, Program};
use crate::write::TableWriter;
use henge_base::Result;
use henge_entity::Txn;
use henge_value::Value;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// What a statement that changes data has done.
#[derive(Default)]
pub struct Changed {
    pub count: u64,
    /// Those that it returns.
    pub rows: Spool,
}

/// A statement that only reads streams its rows to `output`. Any other holds them until it has finished.
pub async fn execute(
    prepared: &Prepared,
    parameters: &[Value],
    context: &Context,
    reader: &Txn,
    output: &mut Output,
) -> Result<Changed> {
    let program = &prepared.program;
    let mut run = Run::new(context);
    (run.reader, run.parameters, run.subplans) = (reader, parameters, &program.subplans);
    run.once = (0..program.once_slots).map(|_| OnceLock::new()).collect();
    (run.keyed_plans, run.streamed) = (&program.keyed, &program.streamed);
    run.is_stepwise = prepared.is_stepwise;
    run.regions = prepared.reads_catalog.then(Default::default);
    run.changed = (!program.effects.is_empty()).then(Default::default);
    if let Some(explanation) = &prepared.explanation {
        run.profile = (explanation.options.analyze && explanation.shows_figures).then(Default::default);
        return Box::pin(explain(prepared, explanation, &run)).await;
    }
    if program.changes_data {
        return Box::pin(change(program, &run)).await;
    }
    let mut rows = open(&program.root, run.frame(), Demand::All);
    while let Some(batch) = rows.next().await? {
        output.pass(batch, rows.has_ended()).await;
    }
    Ok(Changed::default())
}

async fn change(program: &Program, run: &Run<'_>) -> Result<Changed> {
    for id in &program.effects {
        run.shared(*id, true, Vec::new()).await?;
    }
    run.rows_written.store(0, Relaxed);
    let (rows, _) = collect(&program.root, run.frame()).await?;
    finish_writers(run).await?;
    Ok(Changed { count: run.rows_written.load(Relaxed), rows })
}

/// Once all rows are written: the foreign keys' actions and checks, and then the AFTER triggers.
pub async fn finish_writers(run: &Run<'_>) -> Result<()> {
    let writers = std::mem::take(&mut *run.writers.lock());
    writers.iter().try_for_each(TableWriter::require_same_table)?;
    if !writers.iter().any(TableWriter::has_work_left) {
        Ok(())
    } else {
        Box::pin(TableWriter::finish_all(writers)).await
    }
}

async fn explain(prepared: &Prepared, explanation: &Explanation, run: &Run<'_>) -> Result<Changed> {
    let (program, clock) = (&prepared.program, &run.context.session.env);
    let started = clock.monotonic();
    if explanation.options.analyze && program.changes_data {
        change(program, run).await?;
    } else if explanation.options.analyze {
        let mut rows = open(&program.root, run.frame(), Demand::All);
        while rows.next().await?.is_some() {}
    }
    let (elapsed, profile) = (clock.monotonic() - started, run.profile.as_ref().map(|profile| profile.lock()));
    let lines = explanation.rows(prepared, profile.as_deref(), elapsed)?;
    Ok(Changed { count: 0, rows: Vec::from_iter(lines.into_iter().map(|line| vec![Value::from(line)])).into() })
}
