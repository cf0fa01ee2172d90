//! Starts each kind of operator, and holds those that are too small for a file of their own.

use super::batches::{Batches, Output};
use super::frame::Frame;
use super::pushdown::{Consumer, Purpose};
use super::spill::{self, MatchRule};
use super::{Row, aggregate, expand, join, scan, set, sort, system, window, write};
use crate::plan::{Operator, Plan};
use crate::system::VirtualTable;
use crate::tree::{Definition, Expr, Op, Step};
use henge_base::{Error, Result, SqlState, err};
use henge_value::Value;
use rustc_hash::FxHashSet;

/// How many rows the consumer will take.
#[derive(Clone, Copy)]
pub enum Demand {
    All,
    AtMost(usize),
    /// Perhaps so few, but perhaps all.
    About(usize),
}

impl Demand {
    pub fn rows(self) -> Option<usize> {
        match self {
            Self::All => None,
            Self::AtMost(rows) | Self::About(rows) => Some(rows),
        }
    }

    /// For the input of an operator that may drop rows.
    pub fn loosened(self) -> Self {
        self.rows().map_or(Self::All, Self::About)
    }
}

/// Boxes one operator's future alone, so that starting a small operator copies little.
macro_rules! start {
    ($demand:expr, $operator:path, $($argument:expr),*) => {
        Batches::new($demand.rows(), move |mut output| async move {
            $operator($($argument),*, &mut output).await?;
            Ok(output)
        })
    };
}

pub fn open<'a>(plan: &'a Plan, frame: Frame<'a>, demand: Demand) -> Batches<'a> {
    if let Some(regions) = &frame.run.regions {
        if let Some(rows) = regions.take_rows(plan) {
            return counted(plan, start!(demand, system::give, rows), frame);
        } else if regions.begins_at(plan) {
            return start!(demand, system::run_region, regions, plan, frame, demand);
        }
    }
    let batches = match &plan.operator {
        Operator::Scan(scan) => start!(demand, scan::scan, plan, scan, frame, demand, None),
        Operator::Join(join) => start!(demand, join::join, join, &plan.inputs, frame, demand),
        Operator::Step(step) => open_step(step, &plan.inputs, frame, demand),
    };
    counted(plan, batches, frame)
}

fn counted<'a>(plan: &'a Plan, batches: Batches<'a>, frame: Frame<'a>) -> Batches<'a> {
    if frame.run.profile.is_none() { batches } else { start!(Demand::About(1), count, plan, batches, frame) }
}

/// Opens the input of an operator that takes all its rows. If they come straight from a scan, the replicas may do part
/// of that operator's work, and leave out the rows that it is done for.
pub fn open_for<'a>(purpose: Purpose<'a>, plan: &'a Plan, frame: Frame<'a>) -> Batches<'a> {
    open_towards_scan(Consumer { purpose, steps: Vec::new() }, plan, frame)
}

fn open_towards_scan<'a>(mut consumer: Consumer<'a>, plan: &'a Plan, frame: Frame<'a>) -> Batches<'a> {
    const STEPS_MAX: usize = 8;
    let batches = match &plan.operator {
        Operator::Scan(scan) => start!(Demand::All, scan::scan, plan, scan, frame, Demand::All, Some(consumer)),
        Operator::Step(step @ (Step::Compute(items) | Step::Project(items)))
            if consumer.steps.len() < STEPS_MAX && !items.iter().any(|(_, expr)| expr.is_volatile()) =>
        {
            consumer.steps.push((plan.columns.len() - items.len(), items));
            let input = open_towards_scan(consumer, &plan.inputs[0], frame);
            match step {
                Step::Compute(_) => start!(Demand::All, compute, items, input, frame),
                _ if only_drops_columns(items) => start!(Demand::All, keep_columns, items, input),
                _ => start!(Demand::All, project, items, input, frame),
            }
        }
        _ => return open(plan, frame, Demand::All),
    };
    counted(plan, batches, frame)
}

fn open_step<'a>(step: &'a Step, inputs: &'a [Plan], frame: Frame<'a>, demand: Demand) -> Batches<'a> {
    let input = move |demand| open(&inputs[0], frame, demand);
    match step {
        Step::Values { rows, .. } => start!(demand, values, rows, frame),
        Step::Virtual { table, .. } => start!(demand, system_table, table, frame),
        Step::Shared { id, .. } if demand.rows().is_some() && frame.run.streamed.contains(id) => {
            open(&frame.run.subplans[id], frame, demand)
        }
        Step::Shared { id, arguments, volatile, .. } => start!(demand, shared, *id, *volatile, arguments, frame),
        Step::Working { rows, .. } => start!(demand, set::working, rows, frame),
        Step::Filter(conditions) => {
            let rows = match &inputs[0].operator {
                Operator::Step(Step::Expand { calls, ordinality: None }) if expand::lone_log(calls).is_some() => {
                    let demand = demand.loosened();
                    let below = open(&inputs[0].inputs[0], frame, demand);
                    counted(&inputs[0], start!(demand, expand::expand, calls, false, conditions, below, frame), frame)
                }
                _ => input(demand.loosened()),
            };
            start!(demand, filter, conditions, rows, frame)
        }
        Step::Compute(items) => start!(demand, compute, items, input(demand), frame),
        Step::Project(items) if is_identity(items, &inputs[0]) => input(demand),
        Step::Project(items) if only_drops_columns(items) => start!(demand, keep_columns, items, input(demand)),
        Step::Project(items) => start!(demand, project, items, input(demand), frame),
        Step::Expand { calls, ordinality } => {
            start!(demand, expand::expand, calls, ordinality.is_some(), &[], input(demand.loosened()), frame)
        }
        Step::Aggregate(aggregation) => start!(demand, aggregate::aggregate, aggregation, &inputs[0], frame),
        Step::Window(window) => start!(demand, window::window, window, input(demand.loosened()), frame),
        Step::Sort(keys) => {
            let rows = match demand {
                Demand::AtMost(count) => open_for(Purpose::First(keys, count), &inputs[0], frame),
                _ => input(Demand::All),
            };
            start!(demand, sort::sort, keys, rows, frame, demand)
        }
        Step::Distinct(keys) => start!(demand, distinct, keys, input(demand.loosened()), frame),
        Step::Limit { count, offset, ties } => start!(demand, limit, [count, offset], ties, &inputs[0], frame),
        Step::Lock(lock) => start!(demand, write::lock, lock, input(demand.loosened()), frame, demand),
        Step::Append(_) => start!(demand, set::append, inputs, frame, demand),
        Step::Match { keep_matches, all, .. } => start!(demand, set::matches, *keep_matches, *all, inputs, frame),
        Step::Recursive { all, .. } => start!(demand, set::recursive, *all, inputs, frame),
        Step::Write(write) => start!(demand, write::write, write, input(Demand::All), frame),
    }
}

fn is_identity(items: &[Definition], input: &Plan) -> bool {
    let is_in_place =
        |(number, (_, expr)): (usize, &Definition)| matches!(expr.op, Op::Field(place, _) if place == number);
    items.len() == input.columns.len() && items.iter().enumerate().all(is_in_place)
}

fn only_drops_columns(items: &[Definition]) -> bool {
    let places = || items.iter().map(|(_, expr)| if let Op::Field(place, _) = expr.op { Some(place) } else { None });
    places().all(|place| place.is_some()) && places().is_sorted_by(|before, after| before < after)
}

/// For a projection that only drops columns.
fn keep_only(items: &[Definition], row: &mut Row) {
    for (number, (_, expr)) in items.iter().enumerate() {
        if let Op::Field(place, _) = expr.op {
            row.swap(number, place);
        }
    }
    row.truncate(items.len());
}

/// Such a projection needs no evaluation and no new rows, so it takes a batch at a time.
async fn keep_columns(items: &[Definition], mut input: Batches<'_>, output: &mut Output) -> Result<()> {
    while let Some(mut batch) = input.next().await? {
        for row in &mut batch {
            keep_only(items, row);
            if row.capacity() > 2 * items.len() + 4 {
                row.shrink_to_fit();
            }
        }
        output.pass(batch, input.has_ended()).await;
    }
    Ok(())
}

/// For EXPLAIN ANALYZE.
async fn count(plan: &Plan, mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    frame.run.count(plan, |counts| counts.loops += 1);
    let clock = &frame.session().env;
    loop {
        let started = clock.monotonic();
        // The count is put aside while the input runs, so that each operator is left with its own.
        let spilled_above = frame.run.spilling.swap_bytes_written(0);
        let batch = input.next().await?;
        let spilled_bytes = frame.run.spilling.swap_bytes_written(spilled_above);
        frame.run.count(plan, |counts| {
            counts.spilled_bytes += spilled_bytes;
            counts.rows += batch.as_ref().map_or(0, Vec::len) as u64;
            counts.time += clock.monotonic() - started;
        });
        let Some(batch) = batch else { return Ok(()) };
        output.pass(batch, false).await;
    }
}

/// A value that is wrong whatever else happens is found before any row draws on a sequence.
pub async fn check_values(rows: &[Vec<Expr>], frame: Frame<'_>) -> Result<()> {
    if rows.first().is_some_and(|row| row.iter().any(Expr::is_volatile)) {
        let may_fail = |expr: &&Expr| !expr.arguments.is_empty() && !expr.is_volatile() && !expr.has_subquery();
        for expr in rows.iter().flatten().filter(may_fail) {
            frame.evaluate(expr, &[]).await?;
        }
    }
    Ok(())
}

async fn values(rows: &[Vec<Expr>], frame: Frame<'_>, output: &mut Output) -> Result<()> {
    check_values(rows, frame).await?;
    for row in rows {
        frame.run.pace(1).await?;
        output.push(frame.evaluate_all(row.iter(), &[]).await?).await;
        if frame.run.is_stepwise {
            output.step().await;
        }
    }
    Ok(())
}

async fn system_table(table: &VirtualTable, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let rows = system::table_rows(table, frame.run.context).await?;
    frame.run.pace(rows.len() + 1).await?;
    output.push_all(rows).await;
    Ok(())
}

async fn shared(id: usize, volatile: bool, arguments: &[Expr], frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let arguments = frame.evaluate_all(arguments.iter(), &[]).await?;
    frame.run.shared(id, volatile, arguments).await?.emit(frame.run, output).await
}

async fn filter(conditions: &[Expr], mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    while let Some(batch) = input.next().await? {
        for row in batch {
            if frame.passes(conditions, &row).await? {
                output.push(row).await;
                if frame.run.is_stepwise {
                    output.step().await;
                }
            }
        }
    }
    Ok(())
}

/// The row with the items' values after its own.
#[inline]
pub async fn computed(items: &[Definition], mut row: Row, frame: Frame<'_>) -> Result<Row> {
    row.reserve_exact(items.len());
    let mut width = 0;
    for (_, expr) in items {
        let value = frame.evaluate(expr, &row).await?;
        frame.run.widen(&mut width, &value)?;
        row.push(value);
    }
    Ok(row)
}

pub async fn projected(items: &[Definition], mut row: Row, frame: Frame<'_>) -> Result<Row> {
    if only_drops_columns(items) {
        keep_only(items, &mut row);
        return Ok(row);
    }
    frame.evaluate_all(items.iter().map(|(_, expr)| expr), &row).await
}

async fn compute(items: &[Definition], mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    while let Some(batch) = input.next().await? {
        for row in batch {
            output.push(computed(items, row, frame).await?).await;
            if frame.run.is_stepwise {
                output.step().await;
            }
        }
    }
    Ok(())
}

async fn project(items: &[Definition], mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    // Each row's room is used again for the next.
    let mut projected = Row::new();
    while let Some(batch) = input.next().await? {
        for row in batch {
            projected.clear();
            projected.reserve_exact(items.len());
            let mut width = 0;
            for (_, expr) in items {
                projected.push(match expr.op {
                    Op::Field(place, _) => row[place].clone(),
                    _ => {
                        let value = frame.evaluate(expr, &row).await?;
                        frame.run.widen(&mut width, &value)?;
                        value
                    }
                });
            }
            output.push(std::mem::replace(&mut projected, row)).await;
            if frame.run.is_stepwise {
                output.step().await;
            }
            if projected.capacity() > 2 * items.len() + 4 {
                projected = Row::new();
            }
        }
    }
    Ok(())
}

async fn distinct(keys: &[Expr], mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let (mut seen, mut key, mut memory) = (FxHashSet::<Row>::default(), Row::new(), frame.run.allowance());
    while let Some(batch) = input.next().await? {
        let mut rows = batch.into_iter();
        while let Some(row) = rows.next() {
            frame.evaluate_into(keys.iter(), &row, &mut key).await?;
            if seen.contains(&key) {
                continue;
            }
            seen.insert(key.clone());
            output.push(row).await;
            if !memory.add_row(&key) {
                drop(memory);
                let (counts, rest) = (seen.into_iter().map(|key| (key, 1)).collect(), spill::put_back(rows, input));
                let rule = MatchRule { keep_matches: false, all: false };
                return Box::pin(spill::match_rows(rule, counts, None, (Some(keys), rest), frame, output)).await;
            }
        }
    }
    Ok(())
}

/// The value of a LIMIT or OFFSET. NULL means that there is none.
async fn row_count(expr: &Option<Expr>, frame: Frame<'_>, clause: &str, code: SqlState) -> Result<Option<usize>> {
    let Some(expr) = expr else { return Ok(None) };
    match frame.evaluate(expr, &[]).await? {
        Value::Int(count) => {
            usize::try_from(count).map(Some).map_err(|_| Error::new(code, format!("{clause} must not be negative")))
        }
        Value::Null => Ok(None),
        other => Err(err!(INTERNAL_ERROR, "{clause} is {other:?}")),
    }
}

pub async fn limit_of(count: &Option<Expr>, frame: Frame<'_>) -> Result<Option<usize>> {
    row_count(count, frame, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT).await
}

async fn limit(
    [count, offset]: [&Option<Expr>; 2],
    ties: &[Expr],
    input: &Plan,
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let count = limit_of(count, frame).await?;
    let offset = row_count(offset, frame, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_OFFSET).await?.unwrap_or(0);
    if count == Some(0) {
        return Ok(());
    }
    let end = count.map(|count| count.saturating_add(offset));
    let demand = end.map_or(Demand::All, Demand::AtMost);
    let mut input = open(input, frame, if ties.is_empty() { demand } else { demand.loosened() });
    let (mut seen, mut last_key) = (0, None);
    while let Some(batch) = input.next().await? {
        for row in batch {
            seen += 1;
            if end.is_some_and(|end| seen >= end) && !ties.is_empty() {
                let key = frame.evaluate_all(ties.iter(), &row).await?;
                if *last_key.get_or_insert_with(|| key.clone()) != key {
                    return Ok(());
                }
            }
            if seen > offset {
                output.push(row).await;
            }
            if end == Some(seen) && ties.is_empty() {
                return Ok(());
            }
        }
    }
    Ok(())
}
