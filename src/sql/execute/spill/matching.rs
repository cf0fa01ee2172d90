//! DISTINCT, INTERSECT and EXCEPT on disk. Each keeps a row or not by a count that it has for the row's key.

use super::{Entry, Sorter, hash_of};
use crate::execute::Row;
use crate::execute::batches::{Batches, Output};
use crate::execute::frame::Frame;
use crate::tree::Expr;
use henge_base::Result;
use henge_value::Value;

/// Which rows to keep. DISTINCT is an EXCEPT of nothing.
#[derive(Clone, Copy)]
pub struct MatchRule {
    /// INTERSECT, or else EXCEPT.
    pub keep_matches: bool,
    /// Whether each of the count matches one row.
    pub all: bool,
}

impl MatchRule {
    /// Whether to keep a row whose key has this count. The count becomes what the next such row must find.
    #[inline]
    pub fn keeps(self, count: &mut usize) -> bool {
        let is_kept = (*count > 0) == self.keep_matches;
        match self.all {
            true => *count = count.saturating_sub(1),
            false => *count = usize::from(!self.keep_matches),
        }
        is_kept
    }
}

/// Goes on from the `counts` so far. The `counted` rows add to them, and then the `input` is filtered by the rule, and keeps its order.
/// Without `keys`, the whole row is the key.
pub async fn match_rows(
    rule: MatchRule,
    counts: Vec<(Row, usize)>,
    counted: Option<Batches<'_>>,
    (keys, mut input): (Option<&[Expr]>, Batches<'_>),
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let key_length = counts.first().expect("the counts have filled the memory").0.len();

    // After the key comes a count and a NULL, or a row with its number. The sort is stable, so the counts come first.
    let mut sorter = Sorter::by_key(frame.run, key_length);
    let with_count = |key: Row, count: usize| [key, vec![Value::Int(count as i64), Value::Null]].concat();
    for (key, count) in counts {
        sorter.push(hash_of(&key), with_count(key, count)).await?;
    }
    if let Some(mut counted) = counted {
        while let Some(batch) = counted.next().await? {
            for key in batch {
                sorter.push(hash_of(&key), with_count(key, 1)).await?;
            }
        }
    }

    let mut number = 0;
    while let Some(batch) = input.next().await? {
        for row in batch {
            let mut entry = match keys {
                Some(keys) => frame.evaluate_all(keys.iter(), &row).await?,
                None => row.clone(),
            };
            let rank = hash_of(&entry);
            entry.extend(row.into_iter().chain([Value::Int(number)]));
            sorter.push(rank, entry).await?;
            number += 1;
        }
    }
    drop(input);

    let (mut sorted, mut kept) = (sorter.finish().await?, Sorter::by_rank(frame.run));
    while let Some(key) = sorted.next_key(key_length) {
        let mut count = 0;
        while let Some(mut rest) = sorted.next_with(&key).await? {
            match rest.pop() {
                Some(Value::Int(number)) if rule.keeps(&mut count) => kept.push(number as u64, rest).await?,
                Some(Value::Int(_)) => {}
                _ => count += rest[0].as_int()? as usize,
            }
        }
    }
    drop(sorted);

    let mut kept = kept.finish().await?;
    while let Some(Entry { row, .. }) = kept.next().await? {
        output.push(row).await;
    }
    Ok(())
}
