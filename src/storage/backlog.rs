//! Batches that are not in RocksDB yet.
//!
//! An insert at a random place in a memtable is mostly cache misses. Thousands of them, sorted, cost a fraction
//! as much each, and a key that was written many times is inserted once.

use crate::batch::{Kind, Operation, operations};
use crate::key::{group_of, shard_of};
use crate::versions::{TIMESTAMP_BYTES, leading_timestamp};
use crate::{Batch, Column};
use bytes::Bytes;
use henge_base::{ShardId, Timestamp};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// With more operations on a shard's rows, moving the backlog costs less than going through them for each reader.
const ROWS_LISTED_MAX: usize = 1024;
/// Likewise for copying them, during which writers wait.
const LISTED_BYTES_MAX: usize = 64 << 10;

/// What a backlog knows of a key.
pub enum Found {
    Nothing,
    /// Its newest value, or that it was deleted.
    Value(Option<Bytes>),
    /// It must reach RocksDB before anyone can tell.
    Unknown,
}

#[derive(Default)]
pub struct Backlog {
    /// Shared only once no more is added.
    pub bytes: Arc<Vec<u8>>,
    /// The numbers of its batches, if it has any.
    pub numbers: Option<RangeInclusive<u64>>,
    /// The rest is filled in when a read asks, so a replica that serves none pays nothing for it.
    indexed_bytes: usize,
    is_written: [bool; Column::ALL.len()],
    has_range: [bool; Column::ALL.len()],
    has_history_deletions: bool,
    /// Where the last operation begins, by the hash of a key, of the group of a row's key, or of a replaced version.
    last: FxHashMap<u64, usize>,
    /// Where each operation on a row begins.
    rows: FxHashMap<ShardId, Vec<usize>>,
}

fn key_hash(column: Column, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, column as u64)
}

fn group_hash(group: &[u8]) -> u64 {
    xxh3_64_with_seed(group, u64::MAX)
}

fn replacement_hash(row: &[u8], replaced_at: Timestamp) -> u64 {
    xxh3_64_with_seed(row, replaced_at.0)
}

/// The row that an operation on `History` is about, and when that version was replaced.
fn replacement<'a>(operation: &Operation<'a>) -> (&'a [u8], Timestamp) {
    (&operation.key[..operation.key.len().saturating_sub(TIMESTAMP_BYTES)], leading_timestamp(operation.value))
}

impl Backlog {
    pub fn push(&mut self, number: u64, batch: &[u8]) {
        let first = match &self.numbers {
            Some(numbers) => {
                assert_eq!(number, numbers.end() + 1, "a backlog's batch numbers rise by one");
                *numbers.start()
            }
            None => number,
        };
        self.numbers = Some(first..=number);
        Arc::make_mut(&mut self.bytes).extend_from_slice(batch);
    }

    /// Keeps up to `capacity` bytes of room for next time.
    pub fn clear(&mut self, capacity: usize) {
        let (mut bytes, mut last) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.last));
        let emptied = Arc::make_mut(&mut bytes);
        emptied.clear();
        emptied.shrink_to(capacity);
        last.shrink_to_fit();
        last.clear();
        *self = Self { bytes, last, ..Self::default() };
    }

    fn index(&mut self) {
        for operation @ Operation { kind, column, key, .. } in operations(&self.bytes[self.indexed_bytes..]) {
            self.is_written[column as usize] = true;
            self.has_history_deletions |= column == Column::History && kind != Kind::Put;
            if kind == Kind::DeleteRange {
                self.has_range[column as usize] = true;
            } else if column == Column::History {
                let (row, replaced_at) = replacement(&operation);
                self.last.insert(replacement_hash(row, replaced_at), self.indexed_bytes);
            } else if column.is_read_by_key() {
                self.last.insert(key_hash(column, key), self.indexed_bytes);
                if column == Column::Rows {
                    self.last.insert(group_hash(group_of(key)), self.indexed_bytes);
                    self.rows.entry(shard_of(key)).or_default().push(self.indexed_bytes);
                }
            }
            self.indexed_bytes += operation.size();
        }
    }

    pub fn touches(&mut self, column: Column) -> bool {
        self.index();
        self.is_written[column as usize]
    }

    pub fn may_touch_rows_of(&mut self, group: &[u8]) -> bool {
        self.index();
        self.has_range[Column::Rows as usize] || self.last.contains_key(&group_hash(group))
    }

    /// Adds its operations on the rows in a range of one shard to `changes`. `None` if it had better be moved.
    pub fn list_rows(&mut self, start: &[u8], end: &[u8], changes: &mut Batch) -> Option<()> {
        self.index();
        let places = self.rows.get(&shard_of(start)).map_or(&[][..], Vec::as_slice);
        if self.has_range[Column::Rows as usize] || places.len() > ROWS_LISTED_MAX {
            return None;
        }
        let of_shard = places.iter().filter_map(|place| operations(&self.bytes[*place..]).next());
        let mut in_range = of_shard.filter(|operation| (start..end).contains(&operation.key));
        in_range.try_for_each(|it| (changes.as_bytes().len() + it.size() <= LISTED_BYTES_MAX).then(|| changes.add(it)))
    }

    /// Finds in `History` the row's version that was replaced at `time`.
    pub fn find_replaced(&mut self, row: &[u8], time: Timestamp) -> Found {
        self.index();
        if self.has_history_deletions {
            return Found::Unknown;
        }
        match self.last.get(&replacement_hash(row, time)).and_then(|start| operations(&self.bytes[*start..]).next()) {
            None => Found::Nothing,
            Some(last) if last.column != Column::History || replacement(&last) != (row, time) => Found::Unknown,
            Some(last) => Found::Value(Some(Bytes::copy_from_slice(last.value))),
        }
    }

    pub fn find(&mut self, column: Column, key: &[u8]) -> Found {
        if !self.touches(column) {
            return Found::Nothing;
        }
        if self.has_range[column as usize] || !column.is_read_by_key() {
            return Found::Unknown;
        }

        match self.last.get(&key_hash(column, key)).and_then(|start| operations(&self.bytes[*start..]).next()) {
            None => Found::Nothing,
            // Another key has the same hash, and may have hidden this one.
            Some(last) if last.column != column || last.key != key => Found::Unknown,
            Some(last) => Found::Value((last.kind == Kind::Put).then(|| Bytes::copy_from_slice(last.value))),
        }
    }
}

/// Visits operations that have the same effect as those of `bytes`, in the order of their keys as far as that can be.
pub fn visit_in_key_order<'a>(bytes: &'a [u8], mut visit: impl FnMut(Operation<'a>)) {
    let mut columns = Column::ALL.map(|_| Vec::new());
    for operation in operations(bytes) {
        let pending = &mut columns[operation.column as usize];
        match operation.kind {
            Kind::Put | Kind::Delete => pending.push((leading_bytes(operation.key), operation)),
            // Operations on single keys may pass each other, but none may pass the deletion of a range.
            Kind::DeleteRange => {
                drain_sorted(pending, &mut visit);
                visit(operation);
            }
        }
    }
    for pending in &mut columns {
        drain_sorted(pending, &mut visit);
    }
}

/// Most comparisons of keys are decided by these, without following a pointer.
fn leading_bytes(key: &[u8]) -> u128 {
    let (mut leading, length) = ([0; 16], key.len().min(16));
    leading[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(leading)
}

/// Visits the last operation on each key. The sort is stable, so that one stays last.
fn drain_sorted<'a>(pending: &mut Vec<(u128, Operation<'a>)>, visit: &mut impl FnMut(Operation<'a>)) {
    pending.sort_by(|left, right| left.0.cmp(&right.0).then_with(|| left.1.key.cmp(right.1.key)));
    for same_key in pending.chunk_by(|left, right| left.0 == right.0 && left.1.key == right.1.key) {
        let (_, last) = same_key[same_key.len() - 1];
        visit(last);
    }
    pending.clear();
}
