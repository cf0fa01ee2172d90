//! An engine in memory, for tests and the simulator. It can lose unsynced writes as a disk would.

use crate::batch::{Kind, Operation};
use crate::expiry::Expiry;
use crate::{Batch, Column, Cursor, Export, Pair, StorageEngine};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use henge_base::Result;
use imbl::OrdMap;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

const EXPORT_CHUNK_PAIRS: usize = 32;

type Map = OrdMap<Bytes, Bytes>;
type Contents = [Map; Column::ALL.len()];

/// Clones share one disk.
#[derive(Clone, Default)]
pub struct MemoryEngine(Arc<Mutex<Disk>>);

#[derive(Default)]
struct Disk {
    current: Contents,
    durable: Contents,
    unsynced: VecDeque<Batch>,
    batches_synced: usize,
}

impl MemoryEngine {
    /// A mark for `sync_through`: the number of batches written so far.
    pub fn written(&self) -> usize {
        let disk = self.0.lock();
        disk.batches_synced + disk.unsynced.len()
    }

    pub fn sync_through(&self, mark: usize) {
        let disk = &mut *self.0.lock();
        while disk.batches_synced < mark
            && let Some(batch) = disk.unsynced.pop_front()
        {
            apply(&mut disk.durable, &batch);
            disk.batches_synced += 1;
        }
    }

    /// The disk after a power cut that spared the first `survivors` unsynced batches.
    pub fn after_crash(&self, survivors: usize) -> Self {
        let disk = self.0.lock();
        let mut durable = disk.durable.clone();
        disk.unsynced.iter().take(survivors).for_each(|batch| apply(&mut durable, batch));
        Self(Arc::new(Mutex::new(Disk { current: durable.clone(), durable, ..Disk::default() })))
    }
}

fn within<'map>(
    map: &'map Map,
    start: &'map [u8],
    end: &'map [u8],
) -> impl Iterator<Item = (&'map Bytes, &'map Bytes)> {
    map.range::<_, [u8]>((Included(start), Excluded(end)))
}

fn apply(contents: &mut Contents, batch: &Batch) {
    for Operation { kind, column, key, value } in batch.operations() {
        let map = &mut contents[column as usize];
        match kind {
            Kind::Put => drop(map.insert(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value))),
            Kind::Delete => drop(map.remove(key)),
            Kind::DeleteRange => within(&map.clone(), key, value).for_each(|(key, _)| drop(map.remove(key))),
        }
    }
}

impl StorageEngine for MemoryEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.lock().current[column as usize].get(key).cloned())
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        Box::new(MemoryCursor { map: self.0.lock().current[column as usize].clone(), here: None })
    }

    fn write(&self, batch: Batch) -> Result<()> {
        let mut disk = self.0.lock();
        apply(&mut disk.current, &batch);
        disk.unsynced.push_back(batch);
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        self.sync_through(self.written());
        async { Ok(()) }.boxed()
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        let disk = self.0.lock();
        let mut pairs = Vec::new();
        for &column in Column::sharded() {
            for (start, end) in &ranges {
                let found = within(&disk.current[column as usize], start, end);
                pairs.extend(found.map(|(key, value)| Pair { column, key: key.clone(), value: value.clone() }));
            }
        }
        futures::stream::iter(pairs).chunks(EXPORT_CHUNK_PAIRS).map(Ok).boxed()
    }

    fn expire(&self, expiry: Expiry) {
        // As with a compaction, what is discarded stays so after a crash, whatever has been synced.
        let Disk { current, durable, .. } = &mut *self.0.lock();
        for contents in [current, durable] {
            for &column in Column::sharded() {
                let map = &mut contents[column as usize];
                for (key, value) in &map.clone() {
                    if expiry.is_obsolete(column, key, value) {
                        map.remove(key);
                    }
                }
            }
        }
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        let disk = self.0.lock();
        within(&disk.current[column as usize], start, end).map(|(key, row)| (key.len() + row.len()) as u64).sum()
    }
}

struct MemoryCursor {
    map: Map,
    here: Option<(Bytes, Bytes)>,
}

impl MemoryCursor {
    fn first_from(&mut self, start: Bound<&[u8]>) {
        let found = self.map.range::<_, [u8]>((start, Unbounded)).next();
        self.here = found.map(|(key, value)| (key.clone(), value.clone()));
    }
}

impl Cursor for MemoryCursor {
    fn seek(&mut self, key: &[u8]) {
        self.first_from(Included(key));
    }

    fn seek_before(&mut self, key: &[u8]) {
        let found = self.map.range::<_, [u8]>((Unbounded, Excluded(key))).next_back();
        self.here = found.map(|(key, value)| (key.clone(), value.clone()));
    }

    fn next(&mut self) {
        if let Some((key, _)) = self.here.take() {
            self.first_from(Excluded(&key));
        }
    }

    fn previous(&mut self) {
        if let Some((key, _)) = self.here.take() {
            self.seek_before(&key);
        }
    }

    fn pair(&self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.here.as_ref().map(|(key, value)| (&key[..], &value[..])))
    }
}
