//! Keeps small entity groups whole in memory, in front of another engine.
//!
//! A statement mostly stays within one group, so one lookup here answers its reads by key, its scans, and its
//! proofs that a key is absent. Writes go through, and update the groups that are held.
//!
//! The cache is split into shards with a lock each. A hit shares its shard's lock, and none is held across the engine
//! below. A write reaches that engine first and the cache second, so a version that is found here has its predecessor in
//! the history already. A load that overlaps a write either is told so by the write, or has read the new rows, to which
//! the write's changes make no difference.

use crate::batch::{Kind, Operation};
use crate::expiry::Expiry;
use crate::group_rows::{self, GroupCursor};
use crate::key::group_of;
use crate::{Batch, Column, Cursor, DeletedRanges, Export, GroupKey, Run, StorageEngine};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::Result;
use parking_lot::{Mutex, RwLock};
use quick_cache::unsync::{Cache, DefaultLifecycle};
use rustc_hash::FxBuildHasher;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// An entry's key, its place in the tables, and the header of its buffer.
const ENTRY_BYTES: u64 = 160;
const TYPICAL_GROUP_BYTES: usize = 2048;

/// Loading a group costs about this many reads of the engine below. In a full cache, it must have had as many.
const MISSES_PER_LOAD: u8 = 6;

const SHARD_BYTES_MIN: usize = 1 << 20;
const SHARDS_MIN: usize = 2;
const SHARDS_MAX: usize = 64;

pub struct CachedEngine {
    below: Arc<dyn StorageEngine>,
    shards: Vec<RwLock<Groups>>,
    deleted: DeletedRanges,
    /// Keeps the cache in the order of the engine below. No reader takes it.
    writing: Mutex<()>,
}

struct Groups {
    entries: Cache<GroupKey, Entry, Weigher, FxBuildHasher>,
    loads_begun: u64,
}

enum Entry {
    Held(Run),
    Missed(u8),
    /// A write to the group replaces this, which tells the numbered load that what it read is out of date.
    Loading(u64),
    TooLarge,
}

#[derive(Clone)]
struct Weigher;

impl quick_cache::Weighter<GroupKey, Entry> for Weigher {
    fn weight(&self, _: &GroupKey, entry: &Entry) -> u64 {
        ENTRY_BYTES + if let Entry::Held(rows) = entry { rows.size() as u64 } else { 0 }
    }
}

impl CachedEngine {
    pub fn new(below: Arc<dyn StorageEngine>, bytes: usize) -> Self {
        let count = (bytes / SHARD_BYTES_MIN).clamp(SHARDS_MIN, SHARDS_MAX);
        let shard = |_| {
            let (bytes, lifecycle) = (bytes / count, DefaultLifecycle::default());
            let entries = Cache::with(bytes / TYPICAL_GROUP_BYTES + 1, bytes as u64, Weigher, FxBuildHasher, lifecycle);
            RwLock::new(Groups { entries, loads_begun: 0 })
        };
        let shards = (0..count).map(shard).collect();
        Self { below, shards, deleted: DeletedRanges::default(), writing: Mutex::default() }
    }

    /// The hash differs from the one within a shard, so that each shard's keys are spread evenly.
    fn shard(&self, group: &[u8]) -> &RwLock<Groups> {
        &self.shards[xxh3_64(group) as usize % self.shards.len()]
    }

    /// Runs `read` on the group, if it is held or worth loading.
    fn read<T>(&self, group: &[u8], read: impl FnOnce(&Run) -> T) -> Result<Option<T>> {
        let shard = self.shard(group);
        match shard.read().entries.get(group) {
            Some(Entry::Held(rows)) => return Ok(Some(read(rows))),
            Some(Entry::Loading(_) | Entry::TooLarge) => return Ok(None),
            Some(Entry::Missed(_)) | None => {}
        }

        let load = {
            let Groups { entries, loads_begun } = &mut *shard.write();
            let misses = match entries.get(group) {
                Some(Entry::Held(rows)) => return Ok(Some(read(rows))),
                Some(Entry::Loading(_) | Entry::TooLarge) => return Ok(None),
                Some(Entry::Missed(misses)) => misses + 1,
                None => 1,
            };

            let has_room = entries.weight() < entries.capacity() / 10 * 9;
            if misses < MISSES_PER_LOAD && !has_room {
                entries.insert(GroupKey::from_bytes(group), Entry::Missed(misses));
                return Ok(None);
            }
            *loads_begun += 1;
            entries.insert(GroupKey::from_bytes(group), Entry::Loading(*loads_begun));
            *loads_begun
        };

        // The lock is free during the load. What it finds is good for this reader, whose read began before any write
        // that it misses. It is kept for others only if no write has replaced the mark.
        let rows = group_rows::load(&mut *self.below.rows_of(group), group)?;
        let answer = rows.as_ref().map(read);
        let entries = &mut shard.write().entries;
        if matches!(entries.peek(group), Some(Entry::Loading(latest)) if *latest == load) {
            entries.insert(GroupKey::from_bytes(group), rows.map_or(Entry::TooLarge, Entry::Held));
        }
        Ok(answer)
    }

    /// Brings the groups that are held up to date with a batch.
    fn note(&self, batch: &Batch) {
        let mut on_rows = batch.operations().filter(|operation| operation.column == Column::Rows).peekable();
        let mut changes = Vec::new();
        while let Some(first) = on_rows.next() {
            if first.kind == Kind::DeleteRange {
                self.shards.iter().for_each(|shard| shard.write().entries.clear());
                return;
            }

            // Changes to one group in rising order of keys are made together, with one copy of its rows.
            let group = group_of(first.key);
            changes.clear();
            let mut next = Some(first);
            while let Some(Operation { kind, key, value, .. }) = next {
                changes.push((&key[group.len()..], (kind == Kind::Put).then_some(value)));
                next = on_rows
                    .next_if(|next| next.kind != Kind::DeleteRange && next.key > key && group_of(next.key) == group);
            }

            let entries = &mut self.shard(group).write().entries;
            let Some(mut entry) = entries.peek_mut(group) else { continue };
            let changed = match &mut *entry {
                Entry::Held(rows) => {
                    if let [(suffix, Some(value))] = changes[..]
                        && rows.overwrite(suffix, value)
                    {
                        continue;
                    }
                    group_rows::changed(rows, &changes).map_or(Entry::TooLarge, Entry::Held)
                }
                Entry::Loading(_) => Entry::Missed(0),
                Entry::Missed(_) | Entry::TooLarge => continue,
            };
            drop(entry);
            // Unlike a change in place, this makes room for a group that has grown.
            entries.insert(GroupKey::from_bytes(group), changed);
        }
    }
}

impl StorageEngine for CachedEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        if column == Column::Rows {
            let group = group_of(key);
            // A copy, since a transaction may keep it long after the group has left the cache.
            if let Some(value) = self.read(group, |rows| rows.get(&key[group.len()..]).map(Bytes::copy_from_slice))? {
                return Ok(value);
            }
        }
        self.below.get(column, key)
    }

    fn rows_of(&self, group: &[u8]) -> Box<dyn Cursor + '_> {
        match self.read(group, Run::clone) {
            Ok(Some(rows)) => Box::new(GroupCursor::new(rows, group)),
            // If the load met damage that matters to this reader, so will the cursor.
            Ok(None) | Err(_) => self.below.rows_of(group),
        }
    }

    fn write(&self, batch: Batch) -> Result<()> {
        let _one_at_a_time = self.writing.lock();
        self.below.write_borrowed(&batch)?;
        self.note(&batch);
        self.deleted.note(&batch);
        Ok(())
    }

    fn deleted_ranges(&self) -> Option<&DeletedRanges> {
        Some(&self.deleted)
    }

    fn hurry(&self) {
        self.below.hurry();
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        self.below.cursor(column)
    }

    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        self.below.sync()
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        self.below.export(ranges)
    }

    fn expire(&self, expiry: Expiry) {
        self.below.expire(expiry);
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        self.below.size(column, start, end)
    }
}
