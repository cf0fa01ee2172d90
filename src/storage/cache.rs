//! Keeps ranges of rows in memory, in front of another engine.
//!
//! The unit is a *page*: every stored row between two keys. One lookup therefore answers a read by key, a proof that a
//! key is absent, or a short scan, and a long scan steps through plain memory. Writes go through, and change the pages
//! that are held.
//!
//! A write reaches the engine below first and the cache second, so a version that is found here has its predecessor in
//! the history already.

mod cursor;
mod page;
mod pages;

use crate::batch::{Kind, Operation};
use crate::expiry::Expiry;
use crate::{Batch, Column, Cursor, DeletedRanges, Export, Seeker, StorageEngine};
use bytes::Bytes;
use cursor::PageCursor;
use futures::future::BoxFuture;
use henge_base::{Result, ShardId, Timestamp};
use page::Page;
use pages::{Pages, Place};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Loading a page costs several reads by key, and pushes another out of a full cache. Only one miss in so many then
/// does, which soon finds the pages that are used most.
const MISSES_PER_LOAD: u32 = 32;

pub struct CachedEngine {
    below: Arc<dyn StorageEngine>,
    pages: Pages,
    misses: AtomicU32,
    deleted: DeletedRanges,
    /// Keeps the cache in the order of the engine below. No reader takes it.
    writing: Mutex<()>,
}

impl CachedEngine {
    pub fn new(below: Arc<dyn StorageEngine>, bytes: usize) -> Self {
        let (pages, deleted) = (Pages::new(bytes), DeletedRanges::default());
        Self { below, pages, misses: AtomicU32::new(0), deleted, writing: Mutex::default() }
    }

    fn is_miss_worth_a_load(&self) -> bool {
        !self.pages.is_full() || self.misses.fetch_add(1, Relaxed).is_multiple_of(MISSES_PER_LOAD)
    }

    /// Brings the pages that are held up to date with a batch.
    fn note(&self, batch: &Batch) {
        for Operation { kind, key, value, .. } in batch.operations().filter(|it| it.column == Column::Rows) {
            match kind {
                Kind::Put => self.pages.set(key, Some(value)),
                Kind::Delete => self.pages.set(key, None),
                Kind::DeleteRange => self.pages.clear(key, value),
            }
        }
    }
}

impl StorageEngine for CachedEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        if column != Column::Rows {
            return self.below.get(column, key);
        }
        let value_in = |page: &Arc<Page>| page.get(key).map(Bytes::copy_from_slice);
        match self.pages.read(key, Place::At(key), value_in) {
            Some(value) => Ok(value),
            None if self.is_miss_worth_a_load() => {
                Ok(value_in(&self.pages.load(&*self.below, key, Place::At(key), 1)?))
            }
            None => self.below.get(column, key),
        }
    }

    fn recently_replaced(&self, row: &[u8], time: Timestamp) -> Option<Bytes> {
        self.below.recently_replaced(row, time)
    }

    fn rows_of(&self, group: &[u8]) -> Box<dyn Cursor + '_> {
        if self.pages.is_full() && !self.pages.overlaps(group) && !self.is_miss_worth_a_load() {
            return self.below.rows_of(group);
        }
        Box::new(PageCursor::new(&self.pages, &*self.below, group))
    }

    fn rows_in(&self, shard: ShardId) -> Box<dyn Cursor + '_> {
        Box::new(PageCursor::new(&self.pages, &*self.below, &shard.0.to_be_bytes()))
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

    fn scrub(&self) -> BoxFuture<'static, Result<()>> {
        self.below.scrub()
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        self.below.cursor(column)
    }

    fn seeker(&self, column: Column) -> Seeker<'_> {
        self.below.seeker(column)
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
