//! Work on more rows than fit in a query's memory.
//!
//! An operator begins in memory, and counts what it holds in an [`Allowance`]. When that is refused more, the operator
//! goes on here, from where it was, with scratch files. So a query that fits does none of this work.
//!
//! There are two ways to keep rows on disk. A [`Spool`] gives them back as they came. A [`Sorter`] gives them back in
//! order, and all that would use a hash table is done with one: rows are sorted by the hash of their key, which brings
//! equal keys together however many there are of each. Where the planner counts on an operator to keep the order of its
//! input, the rows are numbered, and the results are sorted by those numbers.
//!
//! A scratch file has no name, and is closed with the operator that has it. It therefore goes with its query, whether
//! that ends, fails, is cancelled or is killed with the node.

mod file;
mod join;
mod matching;
mod memory;
mod sets;
mod sorter;
mod spool;

pub use file::{Entry, RowReader, RowWriter, Scratch};
pub use join::join;
pub use matching::{MatchRule, match_rows};
pub use memory::{Allowance, Spilling};
pub use sets::{SeenRows, StoredSet};
pub use sorter::{Sorted, Sorter};
pub use spool::{Spool, SpoolWriter};

use super::Row;
use super::batches::Batches;
use henge_value::Value;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Equal keys have equal hashes, in every run of a query.
pub fn hash_of(key: &[Value]) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// Puts rows that were taken from an input back in front of it.
pub fn put_back<'a>(rows: std::vec::IntoIter<Row>, mut rest: Batches<'a>) -> Batches<'a> {
    Batches::new(None, |mut output| async move {
        output.push_all(rows).await;
        while let Some(batch) = rest.next().await? {
            output.pass(batch, false).await;
        }
        Ok(output)
    })
}
