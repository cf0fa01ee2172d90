//! The durable engine.

use super::engine::Operation;
use super::expiry::Expiry;
use super::watermark::Watermark;
use super::{Batch, Column, Cursor, Engine, Export, Pair};
use crate::err;
use crate::types::{Error, Result};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::{Mutex, RwLock};
use rocksdb::compaction_filter::Decision;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, DBCompressionType, DBRawIterator, Options,
    ReadOptions, WriteBatch,
};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const MEMTABLE_BYTES: usize = 32 << 20;
/// An insert at a random key is mostly cache misses, and a smaller skip list has fewer.
const SMALL_MEMTABLE_BYTES: usize = 8 << 20;
const ALL_MEMTABLES_BYTES: usize = 192 << 20;
const WAL_BYTES_MAX: u64 = 256 << 20;
const EXPORT_CHUNK_BYTES: usize = 256 << 10;
const REWRITE_FILES_AFTER_SECONDS: u64 = 24 * 3600;
/// However often tables are dropped, reclaiming them takes a twentieth of the time at most.
const REST_PER_COMPACTION: u32 = 19;
const COLUMN_NAMES: [&str; Column::ALL.len()] =
    ["default", "log", "rows", "history", "groups", "journal", "timeline", "intents", "outcomes"];

#[derive(Clone)]
pub struct RocksEngine(Arc<Store>);

struct Store {
    db: DB,
    expiry: Arc<RwLock<Expiry>>,
    watermark: Watermark,
    compaction: Mutex<Compaction>,
}

#[derive(Default)]
struct Compaction {
    is_wanted: bool,
    running: Option<JoinHandle<()>>,
}

fn disk_error(error: rocksdb::Error) -> Error {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => damaged(error),
        _ => err!(IO_ERROR, "the disk failed: {error}"),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    err!(
        DATA_CORRUPTED,
        "the data directory is damaged ({cause}); start the node on an empty one and use `henge admin replace`"
    )
}

impl RocksEngine {
    pub fn open(directory: &Path, cache_bytes: usize) -> Result<Self> {
        let watermark = Watermark::open(directory)?;
        let expiry = Arc::new(RwLock::new(Expiry::default()));
        let cache = Cache::new_lru_cache(cache_bytes);
        let columns = Column::ALL.map(|column| {
            ColumnFamilyDescriptor::new(COLUMN_NAMES[column as usize], column_options(column, &cache, expiry.clone()))
        });

        let mut options = Options::default();
        options.create_if_missing(watermark.found == 0);
        options.create_missing_column_families(true);
        options.set_db_write_buffer_size(ALL_MEMTABLES_BYTES);
        options.set_max_total_wal_size(WAL_BYTES_MAX);
        // Syncing a reused file changes no metadata, which halves its cost.
        options.set_recycle_log_file_num(4);
        // Unsynced batches may be lost anyway, so they can wait in memory for the next sync.
        options.set_manual_wal_flush(true);
        options.set_allow_concurrent_memtable_write(false);
        options.set_max_background_jobs(3);
        options.set_max_open_files(512);
        options.set_keep_log_file_num(3);
        let db = DB::open_cf_descriptors(&options, directory.join("store"), columns)
            .map_err(|error| if watermark.found == 0 { disk_error(error) } else { damaged(error) })?;
        if db.latest_sequence_number() < watermark.found {
            return Err(damaged("its log has lost writes that were synced"));
        }
        Ok(Self(Arc::new(Store { db, expiry, watermark, compaction: Mutex::default() })))
    }

    /// Rewrites the rows and their history now, leaving out whatever has expired.
    pub(super) fn compact(&self) {
        for column in [Column::Rows, Column::History] {
            self.0.db.compact_range_cf(self.0.family(column), None::<&[u8]>, None::<&[u8]>);
        }
    }
}

fn column_options(column: Column, cache: &Cache, expiry: Arc<RwLock<Expiry>>) -> Options {
    let mut options = Options::default();
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(cache);
    if matches!(column, Column::Rows | Column::Groups | Column::Outcomes) {
        blocks.set_bloom_filter(10.0, false);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
    }
    options.set_block_based_table_factory(&blocks);
    options.set_write_buffer_size(if matches!(column, Column::Rows | Column::Log) {
        MEMTABLE_BYTES
    } else {
        SMALL_MEMTABLE_BYTES
    });
    options.set_max_write_buffer_number(4);
    options.set_compression_type(DBCompressionType::Lz4);
    if Column::sharded().contains(&column) {
        options.set_periodic_compaction_seconds(REWRITE_FILES_AFTER_SECONDS);
        options.set_compaction_filter("expiry", move |_level, key: &[u8], value: &[u8]| {
            if expiry.read().is_obsolete(column, key, value) { Decision::Remove } else { Decision::Keep }
        });
    }
    options
}

impl Store {
    fn family(&self, column: Column) -> &ColumnFamily {
        self.db.cf_handle(COLUMN_NAMES[column as usize]).expect("every column is opened with the store")
    }

    fn sync(&self) -> Result<()> {
        let sequence = self.db.latest_sequence_number();
        self.db.flush_wal(true).map_err(disk_error)?;
        self.watermark.raise(sequence)
    }

    fn export(
        &self,
        ranges: &[(Vec<u8>, Vec<u8>)],
        taken: std::sync::mpsc::Sender<()>,
        out: &mpsc::Sender<Result<Vec<Pair>>>,
    ) -> Result<()> {
        let snapshot = self.db.snapshot();
        drop(taken);
        let (mut chunk, mut chunk_bytes) = (Vec::new(), 0);
        for &column in Column::sharded() {
            let mut options = ReadOptions::default();
            options.fill_cache(false);
            let mut cursor = RocksCursor(snapshot.raw_iterator_cf_opt(self.family(column), options));
            for (start, end) in ranges {
                cursor.seek(start);
                while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| *key < end.as_slice()) {
                    chunk_bytes += key.len() + value.len();
                    chunk.push(Pair { column, key: Bytes::copy_from_slice(key), value: Bytes::copy_from_slice(value) });
                    if chunk_bytes >= EXPORT_CHUNK_BYTES {
                        chunk_bytes = 0;
                        if out.blocking_send(Ok(std::mem::take(&mut chunk))).is_err() {
                            return Ok(());
                        }
                    }
                    cursor.next();
                }
            }
        }
        // A closed channel means that the copy was given up.
        out.blocking_send(Ok(chunk)).ok();
        Ok(())
    }
}

impl Engine for RocksEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.0.db.get_pinned_cf(self.0.family(column), key).map_err(disk_error)?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        Box::new(RocksCursor(self.0.db.raw_iterator_cf(self.0.family(column))))
    }

    fn write(&self, batch: Batch) -> Result<()> {
        let families = Column::ALL.map(|column| self.0.family(column));
        let mut writes = WriteBatch::with_capacity_bytes(batch.size());
        for (operation, column, first, second) in batch.operations() {
            let family = families[column as usize];
            match operation {
                Operation::Put => writes.put_cf(family, first, second),
                Operation::Delete => writes.delete_cf(family, first),
                Operation::DeleteRange => writes.delete_range_cf(family, first, second),
            }
        }
        self.0.db.write(writes).map_err(disk_error)
    }

    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        let store = self.0.clone();
        let synced = tokio::task::spawn_blocking(move || store.sync());
        synced.map(|joined| joined.map_err(|error| err!(IO_ERROR, "the sync was interrupted: {error}"))?).boxed()
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        let (out, chunks) = mpsc::channel(2);
        let (taken, snapshot_taken) = std::sync::mpsc::channel();
        let store = self.0.clone();
        // A snapshot borrows the database, so it lives on a thread's stack.
        std::thread::spawn(move || {
            if let Err(error) = store.export(&ranges, taken, &out) {
                out.blocking_send(Err(error)).ok();
            }
        });
        snapshot_taken.recv().ok();
        ReceiverStream::new(chunks).boxed()
    }

    fn expire(&self, expiry: Expiry) {
        let earlier = std::mem::replace(&mut *self.0.expiry.write(), expiry.clone());
        let first_since_opening = earlier.now == Default::default();
        if !first_since_opening && !expiry.dropped.is_subset(&earlier.dropped) {
            self.0.compaction.lock().is_wanted = true;
        }
        // Nothing else would soon make RocksDB rewrite the files of a table that no one writes.
        let mut compaction = self.0.compaction.lock();
        if compaction.is_wanted && compaction.running.as_ref().is_none_or(JoinHandle::is_finished) {
            let engine = self.clone();
            let compact_and_rest = move || {
                let began = Instant::now();
                engine.compact();
                drop(engine);
                std::thread::sleep(began.elapsed() * REST_PER_COMPACTION);
            };
            *compaction = Compaction { is_wanted: false, running: Some(std::thread::spawn(compact_and_rest)) };
        }
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        let range = [rocksdb::Range::new(start, end)];
        self.0.db.get_approximate_sizes_cf(self.0.family(column), &range).iter().sum()
    }
}

struct RocksCursor<'db>(DBRawIterator<'db>);

impl Cursor for RocksCursor<'_> {
    fn seek(&mut self, key: &[u8]) {
        self.0.seek(key);
    }

    fn seek_before(&mut self, key: &[u8]) {
        self.0.seek_for_prev(key);
        if self.0.key() == Some(key) {
            self.0.prev();
        }
    }

    fn next(&mut self) {
        self.0.next();
    }

    fn previous(&mut self) {
        self.0.prev();
    }

    fn pair(&self) -> Result<Option<(&[u8], &[u8])>> {
        match self.0.item() {
            None => self.0.status().map(|()| None).map_err(disk_error),
            pair => Ok(pair),
        }
    }
}
