//! Batches that are not in RocksDB yet.
//!
//! An insert at a random place in a memtable is mostly cache misses. Thousands of them, sorted, cost a fraction
//! as much each, and a key that was written many times is inserted once.

use crate::Column;
use crate::batch::{Kind, Operation, operations};
use crate::key::group_of;
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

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
    /// The number of the last batch.
    pub through: u64,
    /// The rest is filled in when a read asks, so a replica that serves none pays nothing for it.
    indexed_bytes: usize,
    is_written: [bool; Column::ALL.len()],
    has_range: [bool; Column::ALL.len()],
    /// By the hash of a key, or of the group of a row's key, where the last operation on it begins.
    last: FxHashMap<u64, usize>,
}

fn key_hash(column: Column, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, column as u64)
}

fn group_hash(group: &[u8]) -> u64 {
    xxh3_64_with_seed(group, u64::MAX)
}

impl Backlog {
    pub fn push(&mut self, number: u64, batch: &[u8]) {
        Arc::make_mut(&mut self.bytes).extend_from_slice(batch);
        self.through = number;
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
            if kind == Kind::DeleteRange {
                self.has_range[column as usize] = true;
            } else if column.is_read_by_key() {
                self.last.insert(key_hash(column, key), self.indexed_bytes);
                self.last.extend((column == Column::Rows).then(|| (group_hash(group_of(key)), self.indexed_bytes)));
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

    pub fn find(&mut self, column: Column, key: &[u8]) -> Found {
        if !self.touches(column) {
            return Found::Nothing;
        } else if self.has_range[column as usize] || !column.is_read_by_key() {
            return Found::Unknown;
        }
        match self.last.get(&key_hash(column, key)).and_then(|start| operations(&self.bytes[*start..]).next()) {
            None => Found::Nothing,
            Some(last) if last.column != column || last.key != key => Found::Unknown,
            Some(last) => Found::Value((last.kind == Kind::Put).then(|| Bytes::copy_from_slice(last.value))),
        }
    }
}

/// Visits operations that have the same effect as those of `bytes`, in the order of their keys as far as that can be.
pub fn visit_in_key_order<'a>(bytes: &'a [u8], mut visit: impl FnMut(Operation<'a>)) {
    // Most comparisons are settled by the first bytes, without following a pointer.
    let leading = |key: &[u8]| {
        let (mut leading, length) = ([0; 16], key.len().min(16));
        leading[..length].copy_from_slice(&key[..length]);
        u128::from_be_bytes(leading)
    };
    let mut columns = Column::ALL.map(|_| Vec::<(u128, Operation)>::new());
    let mut drain = |run: &mut Vec<(u128, Operation<'a>)>, then: Option<Operation<'a>>| {
        run.sort_by(|left, right| left.0.cmp(&right.0).then_with(|| left.1.key.cmp(right.1.key)));
        let by_key = run.chunk_by(|left, right| left.0 == right.0 && left.1.key == right.1.key);
        by_key.filter_map(<[_]>::last).map(|(_, operation)| *operation).chain(then).for_each(&mut visit);
        run.clear();
    };
    for operation in operations(bytes) {
        let run = &mut columns[operation.column as usize];
        match operation.kind {
            Kind::DeleteRange => drain(run, Some(operation)),
            Kind::Put | Kind::Delete => run.push((leading(operation.key), operation)),
        }
    }
    columns.iter_mut().for_each(|run| drain(run, None));
}
