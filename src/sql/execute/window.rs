//! Window functions. The input comes sorted, and one partition at a time is spooled.

mod peers;

use super::Row;
use super::batches::{Batches, Output};
use super::frame::Frame;
use super::spill::{Spool, SpoolWriter};
use crate::functions::{Accumulator, Aggregate};
use crate::parse::Exclusion;
use crate::tree::{FrameBound, Window, WindowCall, WindowFunction};
use henge_base::{Result, err};
use henge_value::Value;
use peers::Peers;
use smallvec::SmallVec;
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;

pub async fn window(window: &Window, mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let (mut rows, mut peers) = (SpoolWriter::new(frame.run), Peers::default());
    let (mut partition_key, mut order_key) = (Row::new(), Row::new());
    while let Some(batch) = input.next().await? {
        for row in batch {
            let key = frame.evaluate_all(window.partition.iter(), &row).await?;
            if key != partition_key {
                let (rows, _memory) = std::mem::replace(&mut rows, SpoolWriter::new(frame.run)).finish()?;
                Partition { window, frame, rows, peers: std::mem::take(&mut peers) }.finish(output).await?;
                partition_key = key;
            }
            let mut key = Row::with_capacity(window.order.len());
            for sort_key in &window.order {
                key.push(frame.evaluate(&sort_key.expr, &row).await?);
            }
            let begins_group = key != order_key || rows.len() == 0;
            if begins_group {
                order_key = key;
            }
            peers.add_row(begins_group);
            rows.push(row)?;
        }
    }
    let (rows, _memory) = rows.finish()?;
    Partition { window, frame, rows, peers }.finish(output).await
}

struct Partition<'a> {
    window: &'a Window,
    frame: Frame<'a>,
    rows: Spool,
    /// Peers are rows that are equal in the window's order.
    peers: Peers,
}

/// An aggregate over some rows. While a frame only grows at its end, those rows need not be added again.
struct Running {
    accumulator: Box<dyn Accumulator>,
    rows: Range<usize>,
    result: Option<Value>,
}

impl Partition<'_> {
    /// Later rows may need the earlier ones. So the results are kept to be added to the rows at the end, or if memory
    /// is short, to copies of the rows at once.
    async fn finish(self, output: &mut Output) -> Result<()> {
        let (calls, mut memory) = (&self.window.calls, self.frame.run.allowance());
        let mut running = SmallVec::<[_; 2]>::from_iter(calls.iter().map(|_| None));
        let (mut results, mut emitted) = (VecDeque::new(), 0);
        for current in 0..self.rows.len() {
            self.frame.run.pace(1).await?;
            for (call, running) in calls.iter().zip(&mut running) {
                let result = self.result(call, current, running).await?;
                if self.rows.is_in_memory() {
                    memory.add(result.memory_bytes());
                }
                results.push_back(result);
            }
            while emitted <= current && (memory.is_exceeded() || !self.rows.is_in_memory()) {
                let row = self.rows.get(emitted)?.iter().cloned().chain(results.drain(..calls.len())).collect();
                output.push(row).await;
                emitted += 1;
            }
        }

        if emitted < self.rows.len() {
            for row in self.rows.into_rows() {
                let mut row = row?;
                row.extend(results.drain(..calls.len()));
                output.push(row).await;
            }
        }
        Ok(())
    }

    async fn argument(&self, call: &WindowCall, number: usize, row: usize) -> Result<Option<Value>> {
        match call.arguments.get(number) {
            Some(argument) => self.frame.evaluate(argument, &self.rows.get(row)?).await.map(Some),
            None => Ok(None),
        }
    }

    async fn result(&self, call: &WindowCall, current: usize, running: &mut Option<Running>) -> Result<Value> {
        use WindowFunction::*;
        let (group, total) = (self.peers.group_of(current), self.rows.len());
        let ordinal = |index: usize| Ok(Value::Int(index as i64 + 1));
        let count = match call.function {
            Ntile => self.argument(call, 0, current).await?,
            Lag | Lead | NthValue => self.argument(call, 1, current).await?,
            _ => None,
        };
        let Value::Int(count) = count.unwrap_or(Value::Int(1)) else { return Ok(Value::Null) };
        let source = match &call.function {
            RowNumber => return ordinal(current),
            Rank => return ordinal(self.peers.group_start(group)),
            DenseRank => return ordinal(group),
            PercentRank => return Ok(Value::Float(self.peers.group_start(group) as f64 / (total - 1).max(1) as f64)),
            CumeDist => return Ok(Value::Float(self.peers.group_start(group + 1) as f64 / total as f64)),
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
        for number in without(running.rows.end..extent.end, excluded) {
            let row = &self.rows.get(number)?;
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
        let peers = || {
            let group = self.peers.group_of(current);
            (self.peers.group_start(group), self.peers.group_start(group + 1))
        };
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
                let from = usize::from(is_end) + if *groups { self.peers.group_of(current) } else { current };
                let to = if *following { from.saturating_add(offset) } else { from.saturating_sub(offset) };
                Ok(if *groups { self.peers.group_start(to) } else { to.min(self.rows.len()) })
            }
            FrameBound::Range { key, limit, following } => {
                let (order, row) = (self.window.order[0].order, &self.rows.get(current)?);
                let (own, limit) = (self.frame.evaluate(key, row).await?, self.frame.evaluate(limit, row).await?);
                // An infinite offset, taken from an infinite key, reaches every number.
                let reaches_all = is_nan(&limit) && is_infinite(&own);
                let direction = order.compare(&limit, &own);
                if !reaches_all
                    && (direction.is_ne() && direction.is_gt() != *following || is_nan(&limit) != is_nan(&own))
                {
                    return Err(negative());
                }
                let (mut low, mut high) = (0, self.rows.len());
                while low < high {
                    let middle = low.midpoint(high);
                    let ordering = match self.frame.evaluate(key, &self.rows.get(middle)?).await? {
                        other if !reaches_all => order.compare(&other, &limit),
                        other if other.is_null() || is_nan(&other) => order.compare(&other, &own),
                        _ => Ordering::Equal,
                    };
                    (low, high) =
                        if ordering.is_lt() || is_end && ordering.is_eq() { (middle + 1, high) } else { (low, middle) };
                }
                Ok(low)
            }
        }
    }
}

fn is_nan(value: &Value) -> bool {
    matches!(value, Value::Float(it) if it.is_nan()) || matches!(value, Value::Numeric(it) if it.is_nan())
}

fn is_infinite(value: &Value) -> bool {
    matches!(value, Value::Float(it) if it.is_infinite())
        || matches!(value, Value::Numeric(it) if !it.is_finite() && !it.is_nan())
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
