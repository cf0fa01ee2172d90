//! A hash join whose held side does not fit in memory.
//!
//! Both sides go into one sort by key, the right rows first. Then each key's right rows are spooled, and its left rows
//! are tried against them. So a key that most rows share needs no more memory than any other.

use super::{Entry, Sorted, Sorter, SpoolWriter, hash_of};
use crate::execute::Row;
use crate::execute::batches::{Batches, Output};
use crate::execute::frame::Frame;
use crate::plan::Join;
use crate::tree::{Expr, JoinKind};
use henge_base::Result;
use henge_value::Value;

/// Each side has its rows, their width and its part of the keys.
pub async fn join(
    join: &Join,
    (left, left_width, left_keys): (Batches<'_>, usize, &[&Expr]),
    (right, right_width, right_keys): (Batches<'_>, usize, &[&Expr]),
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let keeps_unmatched_left = matches!(join.kind, JoinKind::Left | JoinKind::Full | JoinKind::Anti);
    let mut sorter = Sorter::by_key(frame.run, left_keys.len());
    add_side(&mut sorter, right, right_keys, join.kind == JoinKind::Full, |_| Value::Null, frame).await?;
    add_side(&mut sorter, left, left_keys, keeps_unmatched_left, Value::Int, frame).await?;

    let reordered = join.keeps_order.then(|| Sorter::by_rank(frame.run));
    let mut matcher = Matcher { join, frame, left_width, right_width, reordered, output };
    let mut sorted = sorter.finish().await?;
    while let Some(key) = sorted.next_key(left_keys.len()) {
        matcher.match_key(&key, &mut sorted).await?;
    }
    drop(sorted);

    if let Some(reordered) = matcher.reordered {
        let mut rows = reordered.finish().await?;
        while let Some(Entry { row, .. }) = rows.next().await? {
            matcher.output.push(row).await;
        }
    }
    Ok(())
}

/// Puts each row between its key and a mark that is made from its number.
async fn add_side(
    sorter: &mut Sorter<'_>,
    mut rows: Batches<'_>,
    keys: &[&Expr],
    keeps_unmatched: bool,
    mark: fn(i64) -> Value,
    frame: Frame<'_>,
) -> Result<()> {
    let mut number = 0;
    while let Some(batch) = rows.next().await? {
        for row in batch {
            let mut entry = Row::with_capacity(keys.len() + row.len() + 1);
            frame.evaluate_into(keys.iter().copied(), &row, &mut entry).await?;
            if keeps_unmatched || !entry.iter().any(Value::is_null) {
                let rank = hash_of(&entry);
                entry.extend(row.into_iter().chain([mark(number)]));
                sorter.push(rank, entry).await?;
            }
            number += 1;
        }
    }
    Ok(())
}

struct Matcher<'a, 'o> {
    join: &'a Join,
    frame: Frame<'a>,
    left_width: usize,
    right_width: usize,
    /// The results, if they must come in the order of the left rows.
    reordered: Option<Sorter<'a>>,
    output: &'o mut Output,
}

impl Matcher<'_, '_> {
    async fn emit(&mut self, left_number: u64, row: Row) -> Result<()> {
        match &mut self.reordered {
            Some(sorter) => sorter.push(left_number, row).await?,
            None => self.output.push(row).await,
        }
        Ok(())
    }

    async fn match_key(&mut self, key: &Entry, sorted: &mut Sorted<'_>) -> Result<()> {
        let (frame, kind) = (self.frame, self.join.kind);
        let (mut writer, mut next) = (SpoolWriter::new(frame.run), sorted.next_with(key).await?);
        while let Some(mut row) = next.take_if(|row| row.last().is_some_and(Value::is_null)) {
            row.pop();
            writer.push(row)?;
            next = sorted.next_with(key).await?;
        }
        let (right_rows, _memory) = writer.finish()?;
        let mut was_matched = vec![false; if kind == JoinKind::Full { right_rows.len() } else { 0 }];

        // A key with a NULL in it matches nothing.
        let candidates = if key.row.iter().any(Value::is_null) { 0 } else { right_rows.len() };
        while let Some(mut left) = next {
            let (number, mut is_matched) = (left.pop().unwrap_or_default().as_int()? as u64, false);
            for (place, right) in right_rows.rows().take(candidates).enumerate() {
                frame.run.pace(1).await?;
                let pair = [&left[..], &right?[..]].concat();
                if !frame.passes(&self.join.on, &pair).await? {
                    continue;
                }
                is_matched = true;
                if let Some(was_matched) = was_matched.get_mut(place) {
                    *was_matched = true;
                }
                if !kind.keeps_right_columns() {
                    break;
                }
                self.emit(number, pair).await?;
            }

            match (kind, is_matched) {
                (JoinKind::Left | JoinKind::Full, false) => {
                    left.resize(self.left_width + self.right_width, Value::Null);
                    self.emit(number, left).await?;
                }
                (JoinKind::Semi, true) | (JoinKind::Anti, false) => self.emit(number, left).await?,
                _ => {}
            }
            next = sorted.next_with(key).await?;
        }

        for (was_matched, right) in was_matched.into_iter().zip(right_rows.into_rows()) {
            frame.run.pace(1).await?;
            if !was_matched {
                self.emit(u64::MAX, [vec![Value::Null; self.left_width], right?].concat()).await?;
            }
        }
        Ok(())
    }
}
