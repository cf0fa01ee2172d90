//! The columns, in RocksDB.
//!
//! It keeps no log of its own, and flushes all columns together. What a crash leaves is therefore the state after
//! some batch, whose number is stored with it.

use crate::backlog::visit_in_key_order;
use crate::batch::{Kind, Operation};
use crate::codec::{decode, encode};
use crate::errors::{damaged, failed};
use crate::expiry::Expiry;
use crate::reclaim::Garbage;
use crate::write_path::Store;
use crate::{Column, Cursor, Export, Pair, Seeker};
use bytes::Bytes;
use futures::StreamExt;
use henge_base::{Error, Result};
use parking_lot::{Mutex, RwLock};
use rocksdb::compaction_filter::Decision;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor, CompactOptions, DB,
    DBCompressionType, DBRawIterator, FlushOptions, LogLevel, Options, ReadOptions, WriteBatch,
};
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const MEMTABLE_BYTES: usize = 64 << 20;
/// Together the memtables take half as much again as the block cache, within these bounds.
const ALL_MEMTABLES_BYTES_MIN: usize = 24 << 20;
const ALL_MEMTABLES_BYTES_MAX: usize = 160 << 20;
const BACKGROUND_JOBS_MIN: usize = 3;
const BACKGROUND_JOBS_MAX: usize = 16;
const OPEN_FILES_MAX: u64 = 512;
const EXPORT_CHUNK_BYTES: usize = 256 << 10;
const REWRITE_FILES_AFTER_SECONDS: u64 = 24 * 3600;
/// However often it is wanted, reclaiming room takes a twentieth of the time at most.
const REST_PER_COMPACTION: u32 = 19;
const COLUMN_NAMES: [&str; Column::ALL.len()] =
    ["default", "log", "rows", "history", "groups", "journal", "timeline", "intents", "outcomes", "chunks"];
/// Stepping over so many deleted keys costs about as much as a new iterator.
const DELETED_KEYS_PASSED_MAX: u64 = 16;
const LAST_BATCH: &[u8] = b"batch";

pub struct RocksStore {
    db: DB,
    expiry: Arc<RwLock<Expiry>>,
    compaction: Mutex<Compaction>,
    garbage: Mutex<Garbage>,
    /// The bytes of rows written since the last flush, by the two bytes of their shard.
    unflushed_rows: Mutex<BTreeMap<[u8; 2], u64>>,
}

#[derive(Default)]
struct Compaction {
    is_wanted: bool,
    running: Option<JoinHandle<()>>,
}

fn disk_error(error: rocksdb::Error) -> Error {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => damaged(error),
        _ => failed(error),
    }
}

/// RocksDB counts every comparison and block for the calling thread, unless that thread has told it not to.
fn stop_counting() {
    thread_local! {
        static STOPPED: () = rocksdb::perf::set_perf_stats(rocksdb::PerfStatsLevel::Disable);
    }
    STOPPED.with(|()| {});
}

/// A full disk or a lack of permission says nothing against the files that are there.
fn is_hindrance(error: &rocksdb::Error) -> bool {
    error.kind() == rocksdb::ErrorKind::IOError && !error.as_ref().contains("No such file")
}

fn column_options(column: Column, cache: &Cache, expiry: Arc<RwLock<Expiry>>) -> Options {
    let mut options = Options::default();
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(cache);
    if column.is_read_by_key() {
        blocks.set_bloom_filter(10.0, false);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.005);
    } else {
        blocks.set_block_size(16 << 10);
    }
    options.set_block_based_table_factory(&blocks);

    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_write_buffer_number(4);
    // These columns take most of what is written, and keep it for minutes at most.
    let is_passing = matches!(column, Column::Log | Column::Intents | Column::Chunks);
    options.set_compression_type(if is_passing { DBCompressionType::None } else { DBCompressionType::Lz4 });
    // Flushes are small, and most reads stop at a cache or a Bloom filter. So more files cost less than merging them often.
    options.set_level_zero_file_num_compaction_trigger(10);
    // An entry of these takes some ten bytes. With the usual sizes, tens of millions would lie in the top level, and all
    // be rewritten after every ten flushes. Files grow with the level, so that a large store has few of them.
    if matches!(column, Column::Groups | Column::Journal | Column::Timeline) {
        options.set_max_bytes_for_level_base(8 << 20);
        options.set_target_file_size_base(4 << 20);
        options.set_target_file_size_multiplier(4);
        // Left alone, it would shrink with the first file size, and have the large files cut short.
        options.set_max_compaction_bytes(1600 << 20);
    }

    if Column::sharded().contains(&column) {
        options.set_periodic_compaction_seconds(REWRITE_FILES_AFTER_SECONDS);
        options.set_compaction_filter("expiry", move |_level, key: &[u8], value: &[u8]| {
            if expiry.read().is_obsolete(column, key, value) { Decision::Remove } else { Decision::Keep }
        });
    }
    options
}

impl RocksStore {
    pub fn open(directory: &Path, must_exist: bool, cache_bytes: usize) -> Result<Self> {
        let expiry = Arc::new(RwLock::new(Expiry::default()));
        let cache = Cache::new_lru_cache(cache_bytes);
        let columns = Column::ALL.map(|column| {
            ColumnFamilyDescriptor::new(COLUMN_NAMES[column as usize], column_options(column, &cache, expiry.clone()))
        });

        let mut options = Options::default();
        options.create_if_missing(!must_exist);
        options.create_missing_column_families(true);
        // With no log, this is what keeps the columns at one and the same batch through a crash.
        options.set_atomic_flush(true);
        options.set_db_write_buffer_size((cache_bytes / 2 * 3).clamp(ALL_MEMTABLES_BYTES_MIN, ALL_MEMTABLES_BYTES_MAX));
        options.set_allow_concurrent_memtable_write(false);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        options.set_max_background_jobs((cores / 2).clamp(BACKGROUND_JOBS_MIN, BACKGROUND_JOBS_MAX) as i32);
        // The server keeps a quarter of the process's descriptors from its connections for this.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        options.set_max_open_files(OPEN_FILES_MAX.min(descriptors / 4) as i32);
        options.set_keep_log_file_num(3);
        // RocksDB's diary would quote keys, and its manifest would keep the first and last key of every file that it
        // ever had. Both would outlast a purge. So each change of files begins a new manifest.
        options.set_log_level(LogLevel::Warn);
        options.set_max_manifest_file_size(1);
        options.set_manifest_preallocation_size(0);
        // Only releases that tune the manifest's size by themselves know this option.
        let options = options.get_options_from_string("max_manifest_space_amp_pct=0").unwrap_or(options);

        let db = DB::open_cf_descriptors(&options, directory, columns)
            .map_err(|error| if must_exist && !is_hindrance(&error) { damaged(error) } else { disk_error(error) })?;
        let garbage = Mutex::new(Garbage::new(must_exist));
        Ok(Self { db, expiry, compaction: Mutex::default(), garbage, unflushed_rows: Mutex::default() })
    }

    fn family(&self, column: Column) -> &ColumnFamily {
        stop_counting();
        self.db.cf_handle(COLUMN_NAMES[column as usize]).expect("every column is opened with the store")
    }

    pub fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.db.get_pinned_cf(self.family(column), key).map_err(disk_error)?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    /// With a `failure`, it gives nothing else.
    pub fn cursor(&self, column: Column, failure: Option<Error>) -> Box<dyn Cursor + '_> {
        Box::new(RocksCursor { iterator: self.db.raw_iterator_cf(self.family(column)), failure })
    }

    /// A seek goes on to the next key that exists, and a purge may leave millions of deleted ones in a row. Only a new
    /// iterator can be given an end, so one is made when the usual one has met too many.
    pub fn seeker(&self, column: Column) -> Seeker<'_> {
        let mut options = ReadOptions::default();
        options.set_max_skippable_internal_keys(DELETED_KEYS_PASSED_MAX);
        let mut usual = self.db.raw_iterator_cf_opt(self.family(column), options);
        Box::new(move |start, end| {
            let first = |iterator: &mut DBRawIterator| {
                iterator.seek(start);
                let found = iterator.item().filter(|(key, _)| *key < end);
                iterator.status().map(|()| found.map(|(_, value)| Bytes::copy_from_slice(value)))
            };
            match first(&mut usual) {
                Err(error) if error.kind() == rocksdb::ErrorKind::Incomplete => {
                    let mut options = ReadOptions::default();
                    options.set_iterate_upper_bound(end);
                    first(&mut self.db.raw_iterator_cf_opt(self.family(column), options)).map_err(disk_error)
                }
                outcome => outcome.map_err(disk_error),
            }
        })
    }

    /// Rewrites every column now, leaving out whatever has expired.
    pub fn compact(&self) {
        for column in Column::ALL {
            self.db.compact_range_cf(self.family(column), None::<&[u8]>, None::<&[u8]>);
            self.unflushed_rows.lock().clear();
        }
    }

    /// Rewrites every file.
    pub fn scrub(&self) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        // A manifest still lists the files that its last change removed. Those of `Meta`, which goes last, name no row.
        for column in Column::ALL.into_iter().rev() {
            self.db.compact_range_cf_opt(self.family(column), None::<&[u8]>, None::<&[u8]>, &options);
        }
        // A compaction reports no error, but one that failed fails this too.
        self.flush()
    }

    pub fn export(self: &Arc<Self>, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        let (out, chunks) = mpsc::channel(2);
        let (taken, snapshot_taken) = std::sync::mpsc::channel();
        let store = self.clone();
        // A snapshot borrows the database, so it lives on a thread's stack.
        std::thread::spawn(move || {
            if let Err(error) = store.send_snapshot(&ranges, taken, &out) {
                out.blocking_send(Err(error)).ok();
            }
        });
        snapshot_taken.recv().ok();
        ReceiverStream::new(chunks).boxed()
    }

    fn send_snapshot(
        &self,
        ranges: &[(Vec<u8>, Vec<u8>)],
        taken: std::sync::mpsc::Sender<()>,
        out: &mpsc::Sender<Result<Vec<Pair>>>,
    ) -> Result<()> {
        let snapshot = self.db.snapshot();
        // Closing the channel lets `export` return.
        drop(taken);

        let (mut chunk, mut chunk_bytes) = (Vec::new(), 0);
        for &column in Column::sharded() {
            let mut options = ReadOptions::default();
            options.fill_cache(false);
            let iterator = snapshot.raw_iterator_cf_opt(self.family(column), options);
            let mut cursor = RocksCursor { iterator, failure: None };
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

    fn has_more_dropped(&self, expiry: &Expiry) -> bool {
        let earlier = self.expiry.read();
        let first_since_opening = earlier.now == Default::default();
        !first_since_opening && !expiry.dropped.is_subset(&earlier.dropped)
    }

    pub fn expire(self: &Arc<Self>, expiry: Expiry) {
        // Nothing else would soon make RocksDB rewrite files that no one writes to.
        let stored_bytes = Column::sharded().iter().map(|column| self.size(*column, &[], &[0xff, 0xff])).sum();
        let is_worthwhile = self.garbage.lock().advance(&expiry, stored_bytes);
        let mut compaction = self.compaction.lock();
        compaction.is_wanted |= is_worthwhile || self.has_more_dropped(&expiry);
        *self.expiry.write() = expiry;
        self.compact_if_wanted(&mut compaction);
    }

    pub fn hurry(self: &Arc<Self>) {
        let mut compaction = self.compaction.lock();
        compaction.is_wanted |= self.garbage.lock().is_any();
        self.compact_if_wanted(&mut compaction);
    }

    fn compact_if_wanted(self: &Arc<Self>, compaction: &mut Compaction) {
        if compaction.is_wanted && compaction.running.as_ref().is_none_or(JoinHandle::is_finished) {
            self.garbage.lock().note_compaction();
            let store = self.clone();
            let compact_and_rest = move || {
                let began = Instant::now();
                store.compact();
                drop(store);
                std::thread::sleep(began.elapsed() * REST_PER_COMPACTION);
            };
            *compaction = Compaction { is_wanted: false, running: Some(std::thread::spawn(compact_and_rest)) };
        }
    }

    pub fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        let in_files = self.db.get_approximate_sizes_cf(self.family(column), &[rocksdb::Range::new(start, end)]);
        let mut bytes: u64 = in_files.iter().sum();
        if column == Column::Rows {
            let unflushed_rows = self.unflushed_rows.lock();
            let within = unflushed_rows.iter().filter(|(shard, _)| is_within(shard, start, end));
            bytes += within.map(|(_, bytes)| bytes).sum::<u64>();
        }
        bytes
    }
}

impl Store for RocksStore {
    fn last_batch(&self) -> Result<u64> {
        self.get(Column::Meta, LAST_BATCH)?.map_or(Ok(0), |number| decode(&number))
    }

    fn write(&self, batches: &[u8], last_batch: u64) -> Result<()> {
        let families = Column::ALL.map(|column| self.family(column));
        let mut writes = WriteBatch::with_capacity_bytes(batches.len() + 64);

        let (mut unflushed_rows, mut sharded_bytes) = (self.unflushed_rows.lock(), 0);
        visit_in_key_order(batches, |Operation { kind, column, key, value }| {
            let family = families[column as usize];
            match kind {
                Kind::Put => writes.put_cf(family, key, value),
                Kind::Delete => writes.delete_cf(family, key),
                Kind::DeleteRange => writes.delete_range_cf(family, key, value),
            }
            if !matches!(column, Column::Meta | Column::Log) {
                sharded_bytes += (key.len() + value.len()) as u64;
            }
            match (column, kind, key.first_chunk()) {
                (Column::Rows, Kind::DeleteRange, _) => unflushed_rows.retain(|shard, _| !is_within(shard, key, value)),
                (Column::Rows, _, Some(shard)) => {
                    *unflushed_rows.entry(*shard).or_default() += (key.len() + value.len()) as u64;
                }
                _ => {}
            }
        });
        drop(unflushed_rows);
        self.garbage.lock().note_written(sharded_bytes);

        // The number is in the same atomic write as the batches, so replay neither repeats nor skips one.
        writes.put(LAST_BATCH, encode(&last_batch));
        self.db.write_without_wal(writes).map_err(disk_error)
    }

    fn flush(&self) -> Result<()> {
        self.unflushed_rows.lock().clear();
        let families = Column::ALL.map(|column| self.family(column));
        self.db.flush_cfs_opt(&families, &FlushOptions::default()).map_err(disk_error)
    }
}

fn is_within(shard: &[u8; 2], start: &[u8], end: &[u8]) -> bool {
    (start..end).contains(&&shard[..])
}

struct RocksCursor<'db> {
    iterator: DBRawIterator<'db>,
    /// Why the store may lack writes that the reader must see.
    failure: Option<Error>,
}

impl Cursor for RocksCursor<'_> {
    fn seek(&mut self, key: &[u8]) {
        self.iterator.seek(key);
    }

    fn seek_before(&mut self, key: &[u8]) {
        self.iterator.seek_for_prev(key);
        if self.iterator.key() == Some(key) {
            self.iterator.prev();
        }
    }

    fn next(&mut self) {
        self.iterator.next();
    }

    fn previous(&mut self) {
        self.iterator.prev();
    }

    fn pair(&self) -> Result<Option<(&[u8], &[u8])>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        match self.iterator.item() {
            None => self.iterator.status().map(|()| None).map_err(disk_error),
            pair => Ok(pair),
        }
    }
}
