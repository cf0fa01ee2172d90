//! GROUP BY and aggregates, by hash table. Groups come out in the order in which they were first seen, for as long as
//! they fit in memory.

mod overflow;

use super::batches::Output;
use super::evaluate::Memo;
use super::frame::Frame;
use super::operators::open_for;
use super::pushdown::Purpose;
use super::spill::{Allowance, Sorter};
use super::{Row, sort};
use crate::functions::{Accumulator, SessionContext};
use crate::plan::Plan;
use crate::tree::{AggregateCall, Aggregation};
use crate::yielding::{MANY_ITEMS, run_blocking};
use henge_base::Result;
use henge_value::Value;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// What an accumulator and its box are charged at the start.
const STATE_BYTES: usize = 96;

/// One call's progress in one group. Rows that are held have the ORDER BY values, then the arguments.
enum State {
    Running(Box<dyn Accumulator>),
    Ordered(Vec<Row>),
    Distinct(BTreeSet<Row>),
}

impl State {
    fn new(call: &AggregateCall) -> Self {
        match call {
            AggregateCall { distinct: true, .. } => Self::Distinct(BTreeSet::new()),
            _ if !call.order.is_empty() => Self::Ordered(Vec::new()),
            _ => Self::Running(call.function.start()),
        }
    }

    #[inline]
    fn add(
        &mut self,
        call: &AggregateCall,
        values: &Row,
        context: &SessionContext,
        memory: &mut Allowance<'_>,
    ) -> Result<()> {
        match self {
            // A result of fixed size has a state of fixed size.
            Self::Running(accumulator) if call.function.result.length() > 0 => accumulator.add(values, context)?,
            Self::Running(accumulator) => {
                let before = accumulator.memory_bytes();
                accumulator.add(values, context)?;
                memory.add(accumulator.memory_bytes().saturating_sub(before));
            }
            Self::Distinct(seen) if seen.contains(values) => {}
            Self::Distinct(seen) => {
                memory.add_row(values);
                seen.insert(values.clone());
            }
            Self::Ordered(rows) => {
                memory.add_row(values);
                rows.push(values.clone());
            }
        }
        Ok(())
    }

    fn finish(self, call: &AggregateCall, context: &SessionContext) -> Result<Value> {
        let mut rows = match self {
            Self::Running(accumulator) => {
                return run_blocking(accumulator.memory_bytes() > MANY_ITEMS * size_of::<Value>(), || {
                    accumulator.finish(context)
                });
            }
            Self::Ordered(rows) => rows,
            Self::Distinct(seen) => seen.into_iter().collect(),
        };
        run_blocking(rows.len() > MANY_ITEMS, move || {
            rows.sort_by(|left, right| sort::compare(&call.order, left, right));
            let mut accumulator = call.function.start();
            rows.iter().try_for_each(|row| accumulator.add(&row[call.order.len()..], context))?;
            accumulator.finish(context)
        })
    }
}

struct Groups<'a> {
    aggregation: &'a Aggregation,
    numbers: FxHashMap<Row, usize>,
    /// Those of each group's calls, one group after another.
    states: Vec<State>,
    memory: Allowance<'a>,
    /// The rows that have come since the memory was full.
    deferred: Option<Box<Sorter<'a>>>,
    bytes_written_in_scan: u64,
}

/// The key of a row's group in one grouping set.
fn key_in_set(key: &Row, set: usize, members: &[bool]) -> Row {
    let values = key.iter().zip(members).map(|(value, is_member)| if *is_member { value.clone() } else { Value::Null });
    values.chain([Value::Int(set as i64)]).collect()
}

impl Groups<'_> {
    /// The place of the group's first state.
    fn find_or_add(&mut self, key: &Row) -> usize {
        let calls = &self.aggregation.calls;
        if let Some(number) = self.numbers.get(key) {
            return number * calls.len();
        }
        self.memory.add_row(key);
        self.memory.add(calls.len() * STATE_BYTES);
        self.numbers.insert(key.clone(), self.numbers.len());
        self.states.extend(calls.iter().map(|(_, call)| State::new(call)));
        self.states.len() - calls.len()
    }

    /// Lists the groups that a row with these keys belongs to: one for each grouping set that passes `is_wanted`.
    fn find_all(&mut self, key: &Row, is_wanted: impl Fn(&[bool]) -> bool, found: &mut Vec<usize>) {
        found.clear();
        let Some(sets) = &self.aggregation.sets else { return found.push(self.find_or_add(key)) };
        for (number, members) in sets.members.iter().enumerate().filter(|(_, members)| is_wanted(members)) {
            found.push(self.find_or_add(&key_in_set(key, number, members)));
        }
    }

    fn merge(&mut self, key: &Row, partials: &[Row]) -> Result<()> {
        let first = self.find_or_add(key);
        for (state, partial) in self.states[first..].iter_mut().zip(partials) {
            if let State::Running(accumulator) = state {
                let before = accumulator.memory_bytes();
                accumulator.merge(partial)?;
                self.memory.add(accumulator.memory_bytes().saturating_sub(before));
            }
        }
        Ok(())
    }
}

pub async fn aggregate(aggregation: &Aggregation, input: &Plan, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let Aggregation { keys, calls, sets } = aggregation;
    let empty = || Groups {
        aggregation,
        numbers: FxHashMap::default(),
        states: Vec::new(),
        memory: frame.run.allowance(),
        deferred: None,
        bytes_written_in_scan: 0,
    };
    let mut groups = empty();
    let (mut key, mut values, mut found) = (vec![Value::Null; keys.len()], Row::new(), Vec::new());
    // A group without keys exists even if there are no rows.
    if keys.is_empty() || sets.is_some() {
        groups.find_all(&key, |members| !members.contains(&true), &mut found);
    }
    // The groups are lent to the scan while it runs, for it to merge the replicas' partial aggregates into.
    let lent = Mutex::new(empty());
    let merge = Box::new(|key, partials: Vec<Row>| match &mut *lent.lock() {
        groups if groups.memory.is_exceeded() => groups.merge_or_defer(&key, &partials, frame),
        groups => groups.merge(&key, &partials),
    });
    let mut input = open_for(Purpose::Aggregate(aggregation, merge), input, frame);
    loop {
        std::mem::swap(&mut groups, &mut lent.lock());
        let batch = input.next().await?;
        std::mem::swap(&mut groups, &mut lent.lock());
        let Some(batch) = batch else { break };
        for row in batch {
            if groups.memory.is_exceeded() {
                Box::pin(groups.add_or_defer(&row, frame)).await?;
                continue;
            }
            if !keys.is_empty() {
                key.clear();
                for (_, expr) in keys {
                    key.push(frame.evaluate(expr, &row).await?);
                }
                groups.find_all(&key, |_| true, &mut found);
                frame.run.pace(found.len()).await?;
            }
            for (number, (_, call)) in calls.iter().enumerate() {
                if !frame.passes(call.filter.as_slice(), &row).await? {
                    continue;
                }
                values.clear();
                let mut memo = Memo::default();
                for input in call.inputs() {
                    values.push(match frame.at_hand(input, &row) {
                        Some(value) => value,
                        None => frame.evaluate_with(input, &row, &mut memo).await?,
                    });
                }
                for first in &found {
                    groups.states[first + number].add(call, &values, frame.session(), &mut groups.memory)?;
                }
            }
        }
    }
    let mut rows = vec![Row::new(); groups.numbers.len()];
    groups.numbers.into_iter().for_each(|(key, number)| rows[number] = key);
    if let Some(deferred) = groups.deferred {
        let spilling = &frame.run.spilling;
        spilling.swap_bytes_written(spilling.swap_bytes_written(0) + groups.bytes_written_in_scan);
        return Box::pin(overflow::finish(aggregation, (rows, groups.states), *deferred, frame, output)).await;
    }
    let mut states = groups.states.into_iter();
    for mut row in rows {
        for ((_, call), state) in calls.iter().zip(&mut states) {
            row.push(state.finish(call, frame.session())?);
        }
        frame.run.pace(1).await?;
        output.push(row).await;
    }
    Ok(())
}
