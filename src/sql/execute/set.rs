//! UNION, INTERSECT and EXCEPT, and the union that a recursive query repeats.

use super::Row;
use super::batches::Output;
use super::frame::Frame;
use super::operators::{Demand, open};
use crate::plan::Plan;
use crate::tree::Expr;
use henge_base::Result;
use henge_value::Value;
use rustc_hash::{FxHashMap, FxHashSet};

pub async fn append(inputs: &[Plan], frame: Frame<'_>, demand: Demand, output: &mut Output) -> Result<()> {
    for input in inputs {
        let mut input = open(input, frame, demand);
        while let Some(batch) = input.next().await? {
            output.push_all(batch).await;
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
    let (mut counts, mut memory) = (FxHashMap::<Row, usize>::default(), frame.run.reserve());
    let mut right = open(&inputs[1], frame, Demand::All);
    while let Some(batch) = right.next().await? {
        for row in batch {
            if !counts.contains_key(&row) {
                memory.add_row(&row)?;
            }
            *counts.entry(row).or_default() += 1;
        }
    }
    let mut left = open(&inputs[0], frame, Demand::All);
    while let Some(batch) = left.next().await? {
        for row in batch {
            let count = counts.get_mut(&row).filter(|count| **count > 0);
            let is_kept = count.is_some() == keep_matches;
            match (count, all) {
                (Some(count), true) => *count -= 1,
                // The row's later copies are to have the other fate.
                (Some(count), false) if keep_matches => *count = 0,
                (None, false) if !keep_matches => {
                    memory.add_row(&row)?;
                    counts.insert(row.clone(), 1);
                }
                _ => {}
            }
            if is_kept {
                output.push(row).await;
            }
        }
    }
    Ok(())
}

/// Rows stream out as they are found, so a LIMIT can end a recursion that would not end by itself.
pub async fn recursive(all: bool, inputs: &[Plan], frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let (mut seen, mut seen_memory) = (FxHashSet::<Row>::default(), frame.run.reserve());
    let (mut plan, mut outer, mut _working_memory) = (&inputs[0], frame.outer.to_vec(), frame.run.reserve());
    loop {
        let (mut added, mut memory) = (Vec::new(), frame.run.reserve());
        let mut input = open(plan, Frame { outer: &outer, ..frame }, Demand::All);
        while let Some(batch) = input.next().await? {
            for row in batch {
                if !all {
                    if !seen.insert(row.clone()) {
                        continue;
                    }
                    seen_memory.add_row(&row)?;
                }
                memory.add_row(&row)?;
                added.push(Value::array(row.iter().cloned()));
                output.push(row).await;
            }
        }
        drop(input);
        if added.is_empty() {
            return Ok(());
        }
        outer.truncate(frame.outer.len());
        outer.push(Value::array(added));
        (plan, _working_memory) = (&inputs[1], memory);
    }
}

pub async fn working(rows: &Expr, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    for row in &frame.evaluate(rows, &[]).await?.as_array()?.elements {
        frame.run.pace(8).await?;
        output.push(row.as_array()?.elements.clone()).await;
    }
    Ok(())
}
