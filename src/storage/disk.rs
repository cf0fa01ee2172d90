//! The durable engine.
//!
//! A batch joins the redo log, which is all that a sync waits for, and the backlog, from which a thread moves it
//! into RocksDB with many others. A read by key looks in the backlog first; a cursor has it moved at once. When a
//! log file is full, RocksDB is flushed and the file deleted. After a crash, the log is replayed from the last flush.

use crate::backlog::{Backlog, Found};
use crate::expiry::Expiry;
use crate::redo::{self, RedoFile};
use crate::tables::{Tables, damaged};
use crate::watermark::Watermark;
use crate::{Batch, Column, Cursor, Export, StorageEngine};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use henge_base::{Error, Result, err};
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

/// In multiples of `DiskSizes::backlog_bytes`.
const SYNCS_WAIT_AT: usize = 4;
const WRITES_WAIT_AT: usize = 20;

#[derive(Clone, Copy)]
pub struct DiskSizes {
    pub block_cache_bytes: usize,
    /// The backlog is moved in the background from this size. Syncs, and at last writes, wait if it grows far larger.
    pub backlog_bytes: usize,
    /// A restart replays about this much.
    pub redo_file_bytes: u64,
}

impl DiskSizes {
    pub fn with_cache(block_cache_bytes: usize) -> Self {
        Self { block_cache_bytes, backlog_bytes: 2 << 20, redo_file_bytes: 48 << 20 }
    }
}

pub struct DiskEngine {
    disk: Arc<Disk>,
    threads: Vec<JoinHandle<()>>,
}

struct Disk {
    tables: Arc<Tables>,
    sizes: DiskSizes,
    recent: Mutex<Recent>,
    /// Held while a backlog is moved.
    moving: Mutex<()>,
    redo_directory: PathBuf,
    /// With a spare buffer for records.
    redo: Mutex<(RedoFile, Vec<u8>)>,
    watermark: Watermark,
    /// The first error of any write. A later try might succeed without what that one lost.
    failure: OnceLock<Error>,
    mover: SyncSender<Job>,
    flusher: SyncSender<Job>,
}

#[derive(Default)]
struct Recent {
    last_batch: u64,
    unsynced_records: Vec<u8>,
    backlog: Backlog,
    /// An older backlog, on its way into RocksDB.
    in_transit: Backlog,
}

enum Job {
    MoveBacklog,
    DiscardLogBefore(u64),
    Stop,
}

fn failed(error: std::io::Error) -> Error {
    err!(IO_ERROR, "the disk failed: {error}")
}

impl DiskEngine {
    pub fn open(directory: &Path, sizes: DiskSizes) -> Result<Self> {
        let watermark = Watermark::open(directory)?;
        let tables = Tables::open(&directory.join("store"), watermark.found > 0, sizes.block_cache_bytes)?;
        let redo_directory = directory.join("redo");
        std::fs::create_dir_all(&redo_directory).map_err(failed)?;
        let last_batch = recover(&tables, &redo_directory, &watermark)?;
        let file = RedoFile::create(&redo_directory, last_batch + 1).map_err(failed)?;
        redo::remove_before(&redo_directory, last_batch + 1).map_err(failed)?;
        std::fs::File::open(directory).and_then(|directory| directory.sync_all()).map_err(failed)?;

        let ((mover, moves), (flusher, flushes)) = (sync_channel(1), sync_channel(1));
        let disk = Arc::new(Disk {
            tables: Arc::new(tables),
            sizes,
            recent: Mutex::new(Recent { last_batch, ..Recent::default() }),
            moving: Mutex::default(),
            redo_directory,
            redo: Mutex::new((file, Vec::new())),
            watermark,
            failure: OnceLock::new(),
            mover,
            flusher,
        });
        let start = |jobs: std::sync::mpsc::Receiver<Job>| {
            let disk = disk.clone();
            std::thread::spawn(move || disk.work(jobs.into_iter()))
        };
        Ok(Self { threads: vec![start(moves), start(flushes)], disk })
    }

    /// Rewrites the rows and their history now, leaving out whatever has expired.
    #[cfg(test)]
    pub(super) fn compact(&self) {
        self.disk.move_backlog().expect("the test's disk works");
        self.disk.tables.compact();
    }
}

/// Leaves RocksDB flushed with all that the log holds, and returns the number of the last batch.
fn recover(tables: &Tables, redo_directory: &Path, watermark: &Watermark) -> Result<u64> {
    let lost_writes = || damaged("its log has lost writes that were synced");
    let (mut run, flushed) = (Backlog::default(), tables.last_batch()?);
    let apply = |number, batch: &[u8]| {
        run.push(number, batch);
        if run.bytes.len() >= 4 << 20 {
            tables.write(&std::mem::take(&mut run).bytes, number)?;
        }
        Ok(())
    };
    let last = redo::replay(redo_directory, flushed, apply)?.filter(|last| *last >= watermark.found);
    let last = last.ok_or_else(lost_writes)?;
    tables.write(&run.bytes, last)?;
    tables.flush()?;
    watermark.raise_durably(last)?;
    Ok(last)
}

impl Drop for DiskEngine {
    fn drop(&mut self) {
        [&self.disk.mover, &self.disk.flusher].iter().for_each(|thread| drop(thread.send(Job::Stop)));
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Disk {
    /// Errors are kept in `failure`, for the next write to find.
    fn work(&self, jobs: impl Iterator<Item = Job>) {
        for job in jobs {
            match job {
                Job::MoveBacklog if self.recent.lock().backlog.bytes.len() < self.sizes.backlog_bytes => {}
                Job::MoveBacklog => drop(self.move_backlog()),
                Job::DiscardLogBefore(number) => drop(self.unless_failed(|| {
                    self.move_backlog()?;
                    self.tables.flush()?;
                    redo::remove_before(&self.redo_directory, number).map_err(failed)
                })),
                Job::Stop => return,
            }
        }
    }

    fn unless_failed(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => write().inspect_err(|error| drop(self.failure.set(error.clone()))),
        }
    }

    /// Returns once every earlier batch is in RocksDB.
    fn move_backlog(&self) -> Result<()> {
        let _moving = self.moving.lock();
        self.unless_failed(|| {
            let (bytes, through) = {
                let recent = &mut *self.recent.lock();
                std::mem::swap(&mut recent.backlog, &mut recent.in_transit);
                (recent.in_transit.bytes.clone(), recent.in_transit.through)
            };
            if !bytes.is_empty() {
                self.tables.write(&bytes, through)?;
            }
            drop(bytes);
            self.recent.lock().in_transit.clear(2 * self.sizes.backlog_bytes);
            Ok(())
        })
    }

    fn move_backlog_if(&self, mut is_in_the_way: impl FnMut(&mut Backlog) -> bool) -> Result<()> {
        let must_move = {
            let recent = &mut *self.recent.lock();
            is_in_the_way(&mut recent.backlog) || is_in_the_way(&mut recent.in_transit)
        };
        if must_move { self.move_backlog() } else { Ok(()) }
    }

    fn cursor(&self, column: Column, is_in_the_way: impl FnMut(&mut Backlog) -> bool) -> Box<dyn Cursor + '_> {
        let failure = self.move_backlog_if(is_in_the_way).err();
        self.tables.cursor(column, failure)
    }

    fn sync(&self) -> Result<()> {
        let (file, records) = &mut *self.redo.lock();
        self.unless_failed(|| {
            let last_batch = {
                let recent = &mut *self.recent.lock();
                std::mem::swap(records, &mut recent.unsynced_records);
                recent.last_batch
            };
            if records.is_empty() {
                return Ok(());
            }
            file.append(records).map_err(failed)?;
            records.clear();
            records.shrink_to(self.sizes.backlog_bytes);
            self.watermark.raise(last_batch)?;
            if file.written >= self.sizes.redo_file_bytes {
                *file = RedoFile::create(&self.redo_directory, last_batch + 1).map_err(failed)?;
                // If the flusher is behind, the next full file takes this one with it.
                self.flusher.try_send(Job::DiscardLogBefore(last_batch + 1)).ok();
            }
            Ok(())
        })
    }
}

impl StorageEngine for DiskEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        let found = {
            let recent = &mut *self.disk.recent.lock();
            match recent.backlog.find(column, key) {
                Found::Nothing => recent.in_transit.find(column, key),
                found => found,
            }
        };
        match found {
            Found::Value(value) => return Ok(value),
            Found::Unknown => self.disk.move_backlog()?,
            Found::Nothing => {}
        }
        self.disk.tables.get(column, key)
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        self.disk.cursor(column, |backlog| backlog.touches(column))
    }

    fn rows_of(&self, group: &[u8]) -> Box<dyn Cursor + '_> {
        self.disk.cursor(Column::Rows, |backlog| backlog.may_touch_rows_of(group))
    }

    fn write(&self, batch: Batch) -> Result<()> {
        let disk = &*self.disk;
        disk.unless_failed(|| {
            let (backlog_bytes, unsynced_bytes) = {
                let recent = &mut *disk.recent.lock();
                recent.last_batch += 1;
                redo::frame(&mut recent.unsynced_records, recent.last_batch, batch.as_bytes());
                recent.backlog.push(recent.last_batch, batch.as_bytes());
                (recent.backlog.bytes.len(), recent.unsynced_records.len())
            };
            // The last bound on memory. The writer holds the replica's lock, so these waits stop its heartbeats.
            if unsynced_bytes >= WRITES_WAIT_AT * disk.sizes.backlog_bytes {
                disk.sync()?;
            }
            if backlog_bytes >= WRITES_WAIT_AT * disk.sizes.backlog_bytes {
                disk.move_backlog()?;
            } else if backlog_bytes >= disk.sizes.backlog_bytes {
                disk.mover.try_send(Job::MoveBacklog).ok();
            }
            Ok(())
        })
    }

    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        let disk = &*self.disk;
        // When RocksDB falls behind, slower syncs push back on the writers and block no one else.
        let is_long = |backlog: &mut Backlog| backlog.bytes.len() >= SYNCS_WAIT_AT * disk.sizes.backlog_bytes;
        futures::future::ready(disk.move_backlog_if(is_long).and_then(|()| disk.sync())).boxed()
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        match self.disk.move_backlog() {
            Ok(()) => self.disk.tables.export(ranges),
            Err(error) => Box::pin(futures::stream::iter([Err(error)])),
        }
    }

    fn expire(&self, expiry: Expiry) {
        if self.disk.tables.has_more_dropped(&expiry) {
            // An error is kept for the next write.
            self.disk.move_backlog().ok();
        }
        self.disk.tables.expire(expiry);
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        self.disk.move_backlog_if(|backlog| column == Column::Rows && backlog.touches(column)).ok();
        self.disk.tables.size(column, start, end)
    }
}
