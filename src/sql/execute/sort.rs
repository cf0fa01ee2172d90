//! ORDER BY. Rows are sorted in short runs, between which other tasks get a turn, and the runs are then merged.
//! Under a LIMIT, only the rows that can still be among the first are held. Rows that do not fit go to a [`Sorter`].

use super::Row;
use super::batches::{BATCH_ROWS_MAX, Batches, Output};
use super::frame::Frame;
use super::operators::Demand;
use super::spill::Sorter;
use crate::tree::SortKey;
use henge_base::Result;
use henge_value::Value;
use smallvec::SmallVec;
use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

const RUN_ROWS: usize = 16 << 10;

/// Compares rows that begin with the values of `keys`.
pub fn compare(keys: &[SortKey], left: &[Value], right: &[Value]) -> Ordering {
    let mut orderings = keys.iter().zip(left).zip(right).map(|((key, left), right)| key.order.compare(left, right));
    orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

struct Entry<'a> {
    keys: &'a [SortKey],
    values: SmallVec<[Value; 1]>,
    row: Row,
}

impl Ord for Entry<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.keys, &self.values, &other.values)
    }
}

impl PartialOrd for Entry<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry<'_> {}

pub async fn sort(
    keys: &[SortKey],
    mut input: Batches<'_>,
    frame: Frame<'_>,
    demand: Demand,
    output: &mut Output,
) -> Result<()> {
    let kept = match demand {
        Demand::AtMost(rows) if rows <= RUN_ROWS / 2 => Some(rows),
        _ => None,
    };
    let run_rows = kept.map_or(RUN_ROWS, |kept| (2 * kept).max(BATCH_ROWS_MAX));
    let (mut runs, mut current, mut memory) = (Vec::new(), Vec::new(), frame.run.allowance());
    while let Some(batch) = input.next().await? {
        for row in batch {
            let mut values = SmallVec::new();
            for key in keys {
                values.push(frame.evaluate(&key.expr, &row).await?);
            }
            memory.add_row(&row);
            memory.add_row(&values);
            current.push(Entry { keys, values, row });
        }
        if current.len() >= run_rows || memory.is_exceeded() {
            current.sort();
            frame.run.pace(current.len()).await?;
            match kept {
                None => runs.push(std::mem::take(&mut current).into_iter()),
                Some(kept) => {
                    current.truncate(kept);
                    memory.clear();
                    current.iter().for_each(|entry| _ = memory.add_row(&entry.row));
                }
            }
        }
        if memory.is_exceeded() {
            drop(memory);
            runs.push(current.into_iter());
            return Box::pin(sort_on_disk(keys, runs, input, frame, output)).await;
        }
    }
    current.sort();
    if runs.is_empty() {
        frame.run.pace(current.len()).await?;
        for entry in current {
            output.push(entry.row).await;
        }
        return Ok(());
    }

    runs.push(current.into_iter());
    // Ties go to the earlier run, so the sort is stable.
    let mut heads = BinaryHeap::new();
    for (number, run) in runs.iter_mut().enumerate() {
        heads.extend(run.next().map(|entry| Reverse((entry, number))));
    }
    while let Some(Reverse((entry, number))) = heads.pop() {
        heads.extend(runs[number].next().map(|next| Reverse((next, number))));
        frame.run.pace(1).await?;
        output.push(entry.row).await;
    }
    Ok(())
}

async fn sort_on_disk(
    keys: &[SortKey],
    held: Vec<std::vec::IntoIter<Entry<'_>>>,
    mut input: Batches<'_>,
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let mut sorter = Sorter::new(frame.run, Vec::from_iter(keys.iter().map(|key| key.order)));
    for run in held {
        for Entry { values, row, .. } in run {
            sorter.push(0, values.into_iter().chain(row).collect()).await?;
        }
    }
    while let Some(batch) = input.next().await? {
        for row in batch {
            let mut values = Row::with_capacity(keys.len() + row.len());
            for key in keys {
                values.push(frame.evaluate(&key.expr, &row).await?);
            }
            values.extend(row);
            sorter.push(0, values).await?;
        }
    }

    let mut sorted = sorter.finish().await?;
    while let Some(mut entry) = sorted.next().await? {
        entry.row.drain(..keys.len());
        output.push(entry.row).await;
    }
    Ok(())
}
