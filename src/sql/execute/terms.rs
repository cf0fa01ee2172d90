//! Finds through a GIN index the rows that have all of several terms.
//!
//! Reading every term's entries would cost as much as the commonest term does. So the terms are read side by side, a
//! page at a time, until one of them ends. Every row wanted is among that one's entries, and the search has cost a
//! small multiple of them. Having read those whole, a transaction also conflicts with any write that adds a match.

use super::frame::{Frame, Reservation};
use crate::plan::{Fetch, Plan, Scan};
use henge_base::Result;
use henge_storage::{Key, Span};
use henge_value::Value;
use std::collections::BTreeSet;

/// More terms than this seldom narrow a search further.
pub const TERMS_MAX: usize = 8;
/// How many entries are read of each term before the next has its turn.
const TURN_ENTRIES: usize = 256;

/// Each list has the spans of some terms, of which a row must have one. Returns the keys of the rows that may match.
pub async fn candidates(
    (plan, scan, fetch): (&Plan, &Scan, &Fetch),
    mut lists: Vec<Vec<Span>>,
    frame: Frame<'_>,
    memory: &mut Reservation<'_>,
) -> Result<Vec<Key>> {
    let txn = frame.run.reader;
    let open =
        |span| txn.scan(henge_entity::Scan { span, reverse: false, ordered: false, rows_expected: Some(TURN_ENTRIES) });
    let mut cursors = Vec::from_iter(lists.iter_mut().map(|spans| spans.pop().map(open)));
    let mut found = vec![(0, BTreeSet::new()); lists.len()];
    let mut entry = vec![Value::Null; scan.table.columns.len()];

    let mut quota = 0;
    while cursors.iter().all(Option::is_some) {
        quota += TURN_ENTRIES;
        for ((slot, spans), (read, keys)) in cursors.iter_mut().zip(&mut lists).zip(&mut found) {
            while let Some(cursor) = slot.as_mut().filter(|_| *read < quota) {
                let Some((page, _)) = cursor.next_answer().await? else {
                    *slot = spans.pop().map(open);
                    frame.run.pace(16).await?;
                    continue;
                };
                *read += page.len();
                frame.run.count(plan, |counts| counts.read += page.len() as u64);
                frame.run.pace(page.len()).await?;
                for (_, stored) in page {
                    fetch.key_decoder.decode_into(&stored, &mut entry)?;
                    let key = fetch.layout.row_key(txn.db(), &entry)?;
                    memory.add(2 * size_of::<Key>() + key.as_bytes().len())?;
                    keys.insert(key);
                }
            }
        }
    }

    let complete = cursors.iter().zip(found).filter(|(cursor, _)| cursor.is_none()).map(|(_, (_, keys))| keys);
    Ok(complete.reduce(|all, keys| &all & &keys).into_iter().flatten().collect())
}
