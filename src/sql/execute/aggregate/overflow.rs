//! Aggregation once the groups have filled their memory.
//!
//! No group is added from then on, and no state grows. A row that would do either is *deferred*: what it gives each call
//! is put in a sort, under its group's number or, for a new group, under its key. At the end the groups are finished one
//! at a time, each from its state and then its deferred rows. Every call thus sees its rows in the order in which they
//! came, and no accumulator has to be written to disk.

use super::{Groups, STATE_BYTES, State, key_in_set};
use crate::execute::Row;
use crate::execute::batches::Output;
use crate::execute::evaluate::Memo;
use crate::execute::frame::{Frame, Reservation};
use crate::execute::spill::{Entry, Sorted, Sorter, hash_of};
use crate::functions::Accumulator;
use crate::tree::{AggregateCall, Aggregation};
use henge_base::Result;
use henge_value::{KeyOrder, Value};

/// Set in the rank of a new group, which so sorts after all the numbered ones.
const NEW_GROUP: u64 = 1 << 63;
/// A state that is larger is taken to grow with its rows.
const SMALL_STATE_BYTES: usize = 4 * STATE_BYTES;

/// A deferred row has its key, and whether it is a replica's partial aggregate. Then for each call it has a count and so
/// many values, or a NULL if the call's FILTER left the row out.
fn parts_of(mut inputs: &[Value]) -> impl Iterator<Item = Option<&[Value]>> {
    std::iter::from_fn(move || {
        let count = inputs.split_off_first()?.as_int().ok();
        Some(count.and_then(|count| inputs.split_off(..count as usize)))
    })
}

fn key_length(aggregation: &Aggregation) -> usize {
    aggregation.keys.len() + usize::from(aggregation.sets.is_some())
}

impl<'a> Groups<'a> {
    /// The place of the group's first state, if it can take a row now, or else the rank under which to defer the row.
    /// States that have been passed over do not change, so a group's rows are all deferred after the first that is.
    fn place_or_rank(&self, key: &Row) -> Result<usize, u64> {
        let number = *self.numbers.get(key).ok_or_else(|| hash_of(key) | NEW_GROUP)?;
        let calls = self.aggregation.calls.len();
        let is_small = |state: &State| matches!(state, State::Running(it) if it.memory_bytes() <= SMALL_STATE_BYTES);
        let can_take_it = self.states[number * calls..][..calls].iter().all(is_small);
        if can_take_it { Ok(number * calls) } else { Err(number as u64) }
    }

    fn sorter(&mut self, frame: Frame<'a>) -> &mut Sorter<'a> {
        self.deferred.get_or_insert_with(|| Box::new(Sorter::by_key(frame.run, key_length(self.aggregation))))
    }

    pub(super) async fn add_or_defer(&mut self, row: &[Value], frame: Frame<'a>) -> Result<()> {
        let Aggregation { keys, calls, sets } = self.aggregation;
        let (mut key, mut inputs) = (Row::with_capacity(keys.len()), Row::new());
        for (_, expr) in keys {
            key.push(frame.evaluate(expr, row).await?);
        }
        for (_, call) in calls {
            if !frame.passes(call.filter.as_slice(), row).await? {
                inputs.push(Value::Null);
                continue;
            }
            inputs.push(Value::Int((call.order.len() + call.arguments.len()) as i64));
            let mut memo = Memo::default();
            for input in call.inputs() {
                inputs.push(frame.evaluate_with(input, row, &mut memo).await?);
            }
        }

        let keys = match sets {
            None => vec![key],
            Some(sets) => {
                sets.members.iter().enumerate().map(|(set, members)| key_in_set(&key, set, members)).collect()
            }
        };
        for key in keys {
            match self.place_or_rank(&key) {
                Ok(first) => {
                    for (state, part) in self.states[first..].iter_mut().zip(parts_of(&inputs)) {
                        if let (State::Running(accumulator), Some(values)) = (state, part) {
                            accumulator.add(values, frame.session())?;
                        }
                    }
                    frame.run.pace(1).await?;
                }
                Err(rank) => self.sorter(frame).push(rank, [&key[..], &[false.into()], &inputs].concat()).await?,
            }
        }
        Ok(())
    }

    pub(super) fn merge_or_defer(&mut self, key: &Row, partials: &[Row], frame: Frame<'a>) -> Result<()> {
        let Err(rank) = self.place_or_rank(key) else { return self.merge(key, partials) };
        let mut row = [&key[..], &[true.into()]].concat();
        for partial in partials {
            row.push(Value::Int(partial.len() as i64));
            row.extend_from_slice(partial);
        }

        // This runs within the scan, which EXPLAIN must not take for the one that spills.
        let by_scan = frame.run.spilling.swap_bytes_written(0);
        self.sorter(frame).push_at_once(rank, row)?;
        self.bytes_written_in_scan += frame.run.spilling.swap_bytes_written(by_scan);
        Ok(())
    }
}

/// Emits the groups that have `keys` and `states`, which are in the order of their numbers, and then the new ones.
pub(super) async fn finish(
    aggregation: &Aggregation,
    (keys, states): (Vec<Row>, Vec<State>),
    deferred: Sorter<'_>,
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let (calls, mut states, mut deferred) = (&aggregation.calls, states.into_iter(), deferred.finish().await?);
    for (number, row) in keys.into_iter().enumerate() {
        let (key, states) = (Entry { rank: number as u64, row }, states.by_ref().take(calls.len()).collect());
        output.push(finish_group(aggregation, key, states, &mut deferred, frame).await?).await;
    }
    while let Some(key) = deferred.next_key(key_length(aggregation)) {
        let states = calls.iter().map(|(_, call)| State::new(call)).collect();
        output.push(finish_group(aggregation, key, states, &mut deferred, frame).await?).await;
    }
    Ok(())
}

async fn finish_group(
    aggregation: &Aggregation,
    key: Entry,
    states: Vec<State>,
    deferred: &mut Sorted<'_>,
    frame: Frame<'_>,
) -> Result<Row> {
    let mut calls = Vec::with_capacity(states.len());
    for ((_, call), state) in aggregation.calls.iter().zip(states) {
        calls.push(Finishing::resume(call, state, frame).await?);
    }
    while let Some(row) = deferred.next_with(&key).await? {
        for (call, part) in calls.iter_mut().zip(parts_of(&row[1..])) {
            match (part, &mut call.rows) {
                (None, _) => {}
                (Some(partial), _) if row[0].is_true() => call.accumulator.merge(partial)?,
                (Some(values), Some(rows)) => rows.push(0, values.to_vec()).await?,
                (Some(values), None) => call.accumulate(values)?,
            }
        }
    }

    let mut row = key.row;
    for call in calls {
        row.push(call.finish().await?);
    }
    frame.run.pace(1).await.map(|()| row)
}

/// One call of the group that is being finished.
struct Finishing<'a> {
    call: &'a AggregateCall,
    frame: Frame<'a>,
    /// For a call with DISTINCT or ORDER BY.
    rows: Option<Sorter<'a>>,
    accumulator: Box<dyn Accumulator>,
    /// A single result has to fit in memory.
    memory: Reservation<'a>,
}

impl<'a> Finishing<'a> {
    async fn resume(call: &'a AggregateCall, state: State, frame: Frame<'a>) -> Result<Self> {
        let mut memory = frame.run.reserve();
        let held: Vec<Row> = match state {
            State::Running(accumulator) => {
                memory.add(accumulator.memory_bytes())?;
                return Ok(Self { call, frame, rows: None, accumulator, memory });
            }
            State::Ordered(rows) => rows,
            State::Distinct(seen) => seen.into_iter().collect(),
        };

        // For DISTINCT, the arguments are sorted too, which brings equal rows together.
        let by_arguments = call.arguments.iter().filter(|_| call.distinct).map(|_| KeyOrder::ASCENDING);
        let mut rows = Sorter::new(frame.run, call.order.iter().map(|key| key.order).chain(by_arguments));
        for row in held {
            rows.push(0, row).await?;
        }
        Ok(Self { call, frame, rows: Some(rows), accumulator: call.function.start(), memory })
    }

    fn accumulate(&mut self, arguments: &[Value]) -> Result<()> {
        let before = self.accumulator.memory_bytes();
        self.accumulator.add(arguments, self.frame.session())?;
        self.memory.add(self.accumulator.memory_bytes().saturating_sub(before))
    }

    async fn finish(mut self) -> Result<Value> {
        if let Some(rows) = self.rows.take() {
            let (mut rows, mut previous) = (rows.finish().await?, None);
            while let Some(Entry { row, .. }) = rows.next().await? {
                if !self.call.distinct || previous.as_ref() != Some(&row) {
                    self.accumulate(&row[self.call.order.len()..])?;
                    previous = Some(row);
                }
            }
        }
        State::Running(self.accumulator).finish(self.call, self.frame.session())
    }
}
