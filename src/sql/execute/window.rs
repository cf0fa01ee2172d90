//! Window functions. The input comes sorted, and one partition at a time is held in memory.

use super::Row;
use super::batches::{Batches, Output};
use super::frame::{Frame, Reservation};
use crate::functions::{Accumulator, Aggregate};
use crate::parse::Exclusion;
use crate::tree::{FrameBound, Window, WindowCall, WindowFunction};
use henge_base::{Result, err};
use henge_value::Value;
use std::ops::Range;

pub async fn window(window: &Window, mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let new_partition =
        || Partition { window, frame, rows: Vec::new(), group_starts: Vec::new(), memory: frame.run.reserve() };
    let (mut partition, mut partition_key, mut order_key) = (new_partition(), Row::new(), Row::new());
    while let Some(batch) = input.next().await? {
        for row in batch {
            let key = frame.evaluate_all(window.partition.iter(), &row).await?;
            if key != partition_key {
                std::mem::replace(&mut partition, new_partition()).finish(output).await?;
                partition_key = key;
            }
            let mut key = Row::with_capacity(window.order.len());
            for sort_key in &window.order {
                key.push(frame.evaluate(&sort_key.expr, &row).await?);
            }
            if key != order_key || partition.rows.is_empty() {
                partition.group_starts.push(partition.rows.len());
                order_key = key;
            }
            partition.memory.add_row(&row)?;
            partition.rows.push(row);
        }
    }
    partition.finish(output).await
}

struct Partition<'a> {
    window: &'a Window,
    frame: Frame<'a>,
    rows: Vec<Row>,
    /// Where each group of peers, which are equal in the window's order, begins.
    group_starts: Vec<usize>,
    memory: Reservation<'a>,
}

/// An aggregate over some rows. While a frame only grows at its end, those rows need not be added again.
struct Running {
    accumulator: Box<dyn Accumulator>,
    rows: Range<usize>,
    result: Option<Value>,
}

impl Partition<'_> {
    async fn finish(mut self, output: &mut Output) -> Result<()> {
        for call in &self.window.calls {
            let (mut results, mut running) = (Vec::with_capacity(self.rows.len()), None);
            for current in 0..self.rows.len() {
                self.frame.run.pace(1).await?;
                let result = self.result(call, current, &mut running).await?;
                self.memory.add(result.memory_bytes())?;
                results.push(result);
            }
            self.rows.iter_mut().zip(results).for_each(|(row, result)| row.push(result));
        }
        output.push_all(self.rows).await;
        Ok(())
    }

    fn group_of(&self, row: usize) -> usize {
        self.group_starts.partition_point(|start| *start <= row) - 1
    }

    /// Past the last group, this is the end of the partition.
    fn group_start(&self, group: usize) -> usize {
        self.group_starts.get(group).copied().unwrap_or(self.rows.len())
    }

    async fn argument(&self, call: &WindowCall, number: usize, row: usize) -> Result<Option<Value>> {
        match call.arguments.get(number) {
            Some(argument) => self.frame.evaluate(argument, &self.rows[row]).await.map(Some),
            None => Ok(None),
        }
    }

    async fn result(&self, call: &WindowCall, current: usize, running: &mut Option<Running>) -> Result<Value> {
        use WindowFunction::*;
        let (group, total) = (self.group_of(current), self.rows.len());
        let ordinal = |index: usize| Ok(Value::Int(index as i64 + 1));
        let count = match call.function {
            Ntile => self.argument(call, 0, current).await?,
            Lag | Lead | NthValue => self.argument(call, 1, current).await?,
            _ => None,
        };
        let Value::Int(count) = count.unwrap_or(Value::Int(1)) else { return Ok(Value::Null) };
        let source = match &call.function {
            RowNumber => return ordinal(current),
            Rank => return ordinal(self.group_start(group)),
            DenseRank => return ordinal(group),
            PercentRank => return Ok(Value::Float(self.group_start(group) as f64 / (total - 1).max(1) as f64)),
            CumeDist => return Ok(Value::Float(self.group_start(group + 1) as f64 / total as f64)),
            Ntile if count < 1 => {
                return Err(err!(INVALID_ARGUMENT_FOR_NTILE, "argument of ntile must be greater than zero"));
            }
            Ntile => return ordinal(tile(current, total, count as usize)),
            Aggregate(function) => {
                let (extent, excluded) = (self.extent(call, current).await?, self.excluded(call, current));
                // What a frame leaves out moves with the current row, so no work can be carried over.
                running.take_if(|_| call.exclusion != Exclusion::NoOthers);
                return self.aggregate(call, function, extent, excluded, running).await;
            }
            Lag => current.checked_add_signed(-count as isize),
            Lead => current.checked_add_signed(count as isize),
            NthValue if count < 1 => {
                return Err(err!(INVALID_ARGUMENT_FOR_NTH_VALUE, "argument of nth_value must be greater than zero"));
            }
            FirstValue | NthValue => self.framed_rows(call, current).await?.nth(count as usize - 1),
            LastValue => self.framed_rows(call, current).await?.next_back(),
        };
        let value = match source.filter(|row| *row < total) {
            Some(row) => self.argument(call, 0, row).await?,
            None => self.argument(call, 2, current).await?,
        };
        Ok(value.unwrap_or_default())
    }

    async fn aggregate(
        &self,
        call: &WindowCall,
        function: &Aggregate,
        extent: Range<usize>,
        excluded: [Range<usize>; 2],
        running: &mut Option<Running>,
    ) -> Result<Value> {
        running.take_if(|running| running.rows.start != extent.start || running.rows.end > extent.end);
        let start = || Running { accumulator: function.start(), rows: extent.start..extent.start, result: None };
        let running = running.get_or_insert_with(start);
        let mut arguments = Row::new();
        for row in without(running.rows.end..extent.end, excluded).map(|place| &self.rows[place]) {
            self.frame.run.pace(1).await?;
            if self.frame.passes(call.filter.as_slice(), row).await? {
                self.frame.evaluate_into(call.arguments.iter(), row, &mut arguments).await?;
                running.accumulator.add(&arguments, self.frame.session())?;
                running.result = None;
            }
        }
        running.rows = extent;
        let result = running.result.take().map_or_else(|| running.accumulator.finish(self.frame.session()), Ok)?;
        Ok(running.result.insert(result).clone())
    }

    /// The rows that the frame leaves out: those up to the current one, and those after it.
    fn excluded(&self, call: &WindowCall, current: usize) -> [Range<usize>; 2] {
        let peers = || (self.group_start(self.group_of(current)), self.group_start(self.group_of(current) + 1));
        let next = current + 1;
        match call.exclusion {
            Exclusion::NoOthers => [0..0, 0..0],
            Exclusion::CurrentRow => [current..next, next..next],
            Exclusion::Group => [peers().0..next, next..peers().1],
            Exclusion::Ties => [peers().0..current, next..peers().1],
        }
    }

    async fn framed_rows(&self, call: &WindowCall, current: usize) -> Result<impl DoubleEndedIterator<Item = usize>> {
        Ok(without(self.extent(call, current).await?, self.excluded(call, current)))
    }

    /// The rows from the start of the current row's frame to its end.
    async fn extent(&self, call: &WindowCall, current: usize) -> Result<Range<usize>> {
        let (start, end) = (self.edge(&call.start, current, false).await?, self.edge(&call.end, current, true).await?);
        Ok(start..end.max(start))
    }

    /// The first row of a frame or, for its end, the first after it.
    async fn edge(&self, bound: &FrameBound, current: usize, is_end: bool) -> Result<usize> {
        let negative = || err!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "frame offset must not be negative");
        match bound {
            FrameBound::Unbounded => Ok(if is_end { self.rows.len() } else { 0 }),
            FrameBound::Count { offset, following, groups } => {
                let Value::Int(offset) = self.frame.evaluate(offset, &[]).await? else {
                    return Err(err!(NULL_VALUE_NOT_ALLOWED, "frame offset must not be null"));
                };
                let offset = usize::try_from(offset).map_err(|_| negative())?;
                let from = usize::from(is_end) + if *groups { self.group_of(current) } else { current };
                let to = if *following { from.saturating_add(offset) } else { from.saturating_sub(offset) };
                Ok(if *groups { self.group_start(to) } else { to.min(self.rows.len()) })
            }
            FrameBound::Range { key, limit, following } => {
                let (order, row) = (self.window.order[0].order, &self.rows[current]);
                let (own, limit) = (self.frame.evaluate(key, row).await?, self.frame.evaluate(limit, row).await?);
                let direction = order.compare(&limit, &own);
                if direction.is_ne() && direction.is_gt() != *following {
                    return Err(negative());
                }
                let (mut low, mut high) = (0, self.rows.len());
                while low < high {
                    let middle = low.midpoint(high);
                    let ordering = order.compare(&self.frame.evaluate(key, &self.rows[middle]).await?, &limit);
                    (low, high) =
                        if ordering.is_lt() || is_end && ordering.is_eq() { (middle + 1, high) } else { (low, middle) };
                }
                Ok(low)
            }
        }
    }
}

fn without(rows: Range<usize>, [first, second]: [Range<usize>; 2]) -> impl DoubleEndedIterator<Item = usize> {
    let part = |start: usize, end: usize| start.max(rows.start)..end.min(rows.end);
    part(0, first.start).chain(part(first.end, second.start)).chain(part(second.end, usize::MAX))
}

/// The bucket of a row, counted from 0. The first buckets are one row larger, if the rows do not divide evenly.
fn tile(row: usize, rows: usize, buckets: usize) -> usize {
    let (size, larger) = (rows / buckets, rows % buckets);
    if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}
