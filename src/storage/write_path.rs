//! How a batch becomes durable, and how a restart finds it again.
//!
//! 1. `write` numbers the batch, and adds it to the unsynced records and to the backlog. Both are in memory.
//! 2. `sync` appends the records to the redo log and syncs that. Only then does it raise the watermark.
//! 3. `move_backlog` writes the backlog to the store, with the number of its last batch. This may come before step 2.
//!    The store keeps no log, and flushes when it likes, so a crash leaves it as it was after some earlier move.
//! 4. When a log file is full, the next is begun. The old one is given up after the backlog has been moved and the
//!    store flushed, in that order. It is kept as the *spare*, in whose room the next file will be written.
//!
//! So every synced batch is, at every moment, either flushed in the store or in a log file. Recovery replays the log
//! from the store's last batch. If it ends short of the watermark, something durable was lost, and the node refuses
//! to start. Recovery deletes nothing until the store is flushed, so a crash during it only means doing it again.
//!
//! The first error stops all writing for good. The kernel may drop the pages of a failed sync, so a second try could
//! succeed and leave a hole in the log.
//!
//! This module starts no thread, and reaches the disk only through [`FileSystem`] and [`Store`]. That lets
//! `tests/power_cuts.rs` stop it at any operation.

use crate::backlog::Backlog;
use crate::errors::{damaged, failed};
use crate::files::FileSystem;
use crate::redo::{self, RedoFile};
use crate::watermark::Watermark;
use henge_base::{Error, Result, err};
use parking_lot::Mutex;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

/// In multiples of `DiskSizes::backlog_bytes`.
const REPLAY_MOVES_AT: usize = 2;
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

/// Where batches end up. It is RocksDB, except in tests.
pub trait Store {
    /// As it was given to the latest `write` that the store still has, or 0.
    fn last_batch(&self) -> Result<u64>;
    /// Writes the bytes of some batches, as one. A crash keeps a prefix of these writes.
    fn write(&self, batches: &[u8], last_batch: u64) -> Result<()>;
    /// Makes all that was written durable.
    fn flush(&self) -> Result<()>;
}

/// Locks are taken in the order of the fields.
pub struct WritePath<F: FileSystem, S> {
    pub store: Arc<S>,
    files: F,
    redo_directory: PathBuf,
    sizes: DiskSizes,
    /// It is locked while log files are given up. A sync only tries this lock.
    spare: Mutex<Option<redo::Name>>,
    /// The last batch in the store. It is locked throughout a move.
    moved: Mutex<u64>,
    /// It is locked throughout a sync.
    log: Mutex<Log<F>>,
    pub recent: Mutex<Recent>,
    /// The first error of any write.
    failure: OnceLock<Error>,
    /// A flush takes long, so it has a queue apart from the moves.
    mover: SyncSender<Job>,
    flusher: SyncSender<Job>,
}

struct Log<F: FileSystem> {
    file: RedoFile<F>,
    watermark: Watermark<F>,
    /// Changes places with `Recent::unsynced_records`, so that writers go on during a sync.
    records: Vec<u8>,
}

#[derive(Default)]
pub struct Recent {
    last_batch: u64,
    unsynced_records: Vec<u8>,
    pub backlog: Backlog,
    /// An older backlog, on its way into the store.
    pub in_transit: Backlog,
}

/// Work for the background. However late it is done, or if it never is, nothing is lost.
pub enum Job {
    MoveBacklog,
    DiscardLogBefore(u64),
    Stop,
}

impl<F: FileSystem, S: Store> WritePath<F, S> {
    /// Recovers a data directory. `open_store` is told where the store is, and whether its absence would be damage.
    /// The caller passes what comes out of the two queues to `run`.
    pub fn open(
        files: F,
        directory: &Path,
        sizes: DiskSizes,
        open_store: impl FnOnce(&Path, bool) -> Result<S>,
    ) -> Result<(Self, [Receiver<Job>; 2])> {
        let mut watermark = Watermark::open(&files, directory)?;
        let store = open_store(&directory.join("store"), watermark.synced() > 0)?;
        let redo_directory = directory.join("redo");
        files.create_directories(&redo_directory).map_err(failed)?;
        files.sync_directory(directory).map_err(failed)?;

        let last_batch = replay(&files, &redo_directory, &store, sizes)?;
        let last_batch = last_batch.filter(|last_batch| *last_batch >= watermark.synced());
        let last_batch = last_batch.ok_or_else(|| damaged("its log has lost writes that were synced"))?;

        // If only the process died, some of what was replayed may be in the kernel's cache alone. The flush makes it
        // durable, before the watermark and the new file's name claim that it is.
        store.flush()?;
        watermark.raise_durably(last_batch).map_err(failed)?;
        let file = RedoFile::create(&files, &redo_directory, last_batch + 1).map_err(failed)?;
        let replayed = redo::list_before(&files, &redo_directory, last_batch + 1).map_err(failed)?;
        redo::remove(&files, &redo_directory, &replayed).map_err(failed)?;

        let (mover, moves) = sync_channel(1);
        let (flusher, flushes) = sync_channel(1);
        let path = Self {
            store: Arc::new(store),
            files,
            redo_directory,
            sizes,
            spare: Mutex::default(),
            moved: Mutex::new(last_batch),
            log: Mutex::new(Log { file, watermark, records: Vec::new() }),
            recent: Mutex::new(Recent { last_batch, ..Recent::default() }),
            failure: OnceLock::new(),
            mover,
            flusher,
        };
        Ok((path, [moves, flushes]))
    }

    pub fn write(&self, batch: &[u8]) -> Result<()> {
        self.unless_failed(|| {
            // One lock covers all three steps, so the log and the store get batches in the order of their numbers.
            let (backlog_bytes, unsynced_bytes) = {
                let recent = &mut *self.recent.lock();
                recent.last_batch += 1;
                redo::frame(&mut recent.unsynced_records, recent.last_batch, batch);
                recent.backlog.push(recent.last_batch, batch);
                (recent.backlog.bytes.len(), recent.unsynced_records.len())
            };

            // The last bound on memory. The writer holds the replica's lock, so these waits stop its heartbeats.
            let bytes_max = WRITES_WAIT_AT * self.sizes.backlog_bytes;
            if unsynced_bytes >= bytes_max {
                self.sync_log()?;
            }
            if backlog_bytes >= bytes_max {
                self.move_backlog()?;
            } else if backlog_bytes >= self.sizes.backlog_bytes {
                // If the queue is full, a move is due already.
                self.mover.try_send(Job::MoveBacklog).ok();
            }
            Ok(())
        })
    }

    /// Returns once every earlier batch is durable.
    pub fn sync(&self) -> Result<()> {
        // When the store falls behind, slower syncs push back on the writers and block no one else.
        self.move_backlog_if(|backlog| backlog.bytes.len() >= SYNCS_WAIT_AT * self.sizes.backlog_bytes)?;
        self.sync_log()
    }

    fn sync_log(&self) -> Result<()> {
        // Another sync may have taken the caller's records. It holds this lock until it has synced them or failed.
        let Log { file, watermark, records } = &mut *self.log.lock();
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
            watermark.raise(last_batch).map_err(failed)?;
            // During bulk work, the next append is likely to be as large.
            records.shrink_to(
                self.sizes.backlog_bytes.max(4 * records.len()).min(WRITES_WAIT_AT * self.sizes.backlog_bytes),
            );
            records.clear();

            if file.written_bytes() >= self.sizes.redo_file_bytes {
                *file = self.next_file(last_batch + 1).map_err(failed)?;
                // If the flusher is behind, the next full file takes this one with it.
                self.flusher.try_send(Job::DiscardLogBefore(last_batch + 1)).ok();
            }
            Ok(())
        })
    }

    fn next_file(&self, first: u64) -> io::Result<RedoFile<F>> {
        // The lock is kept until the spare has its new name, or it could be deleted under its old one.
        let mut spare = self.spare.try_lock();
        match spare.as_deref_mut().and_then(Option::take) {
            Some(spare) => RedoFile::recycle(&self.files, &self.redo_directory, first, spare),
            None => RedoFile::create(&self.files, &self.redo_directory, first),
        }
    }

    /// Returns once every earlier batch is in the store.
    pub fn move_backlog(&self) -> Result<()> {
        let moved = &mut *self.moved.lock();
        self.unless_failed(|| {
            // Readers look in `in_transit` too, so they miss nothing while the store is written without their lock.
            let (bytes, numbers) = {
                let recent = &mut *self.recent.lock();
                std::mem::swap(&mut recent.backlog, &mut recent.in_transit);
                (recent.in_transit.bytes.clone(), recent.in_transit.numbers.clone())
            };
            if let Some(numbers) = numbers {
                assert_eq!(*numbers.start(), *moved + 1, "the store gets every batch once, in order");
                self.store.write(&bytes, *numbers.end())?;
                *moved = *numbers.end();
            }

            // With this reference gone, the buffer can be used again without a copy.
            drop(bytes);
            self.recent.lock().in_transit.clear(2 * self.sizes.backlog_bytes);
            Ok(())
        })
    }

    pub fn move_backlog_if(&self, mut is_in_the_way: impl FnMut(&mut Backlog) -> bool) -> Result<()> {
        let must_move = {
            let recent = &mut *self.recent.lock();
            is_in_the_way(&mut recent.backlog) || is_in_the_way(&mut recent.in_transit)
        };
        if must_move { self.move_backlog() } else { Ok(()) }
    }

    /// Returns once every earlier batch is flushed in the store, and in no log file.
    pub fn discard_whole_log(&self) -> Result<()> {
        // While this is locked, no old file can be recycled, which would carry its bytes into the new log.
        let spare = &mut *self.spare.lock();
        *spare = None;
        self.sync_log()?;
        let first = {
            let file = &mut self.log.lock().file;
            self.unless_failed(|| {
                if !file.is_blank() {
                    *file = RedoFile::create(&self.files, &self.redo_directory, file.next_number()).map_err(failed)?;
                }
                Ok(())
            })?;
            file.next_number()
        };
        self.discard_log_before(first, None)
    }

    /// The caller holds the lock of `self.spare`. If it passes that on, the latest of the files is left there.
    fn discard_log_before(&self, number: u64, spare: Option<&mut Option<redo::Name>>) -> Result<()> {
        self.unless_failed(|| {
            self.move_backlog()?;
            assert!(*self.moved.lock() + 1 >= number, "the store has every batch of a log file that is deleted");
            self.store.flush()?;

            let mut unneeded = redo::list_before(&self.files, &self.redo_directory, number).map_err(failed)?;
            if let Some(spare) = spare {
                *spare = unneeded.pop();
            }
            redo::remove(&self.files, &self.redo_directory, &unneeded).map_err(failed)
        })
    }

    /// Does the jobs, up to a `Stop`. An error is kept in `failure`, for the next write to find.
    pub fn run(&self, jobs: impl Iterator<Item = Job>) {
        for job in jobs {
            match job {
                Job::MoveBacklog => {
                    // A reader may have moved it since the job was queued.
                    let is_due = self.recent.lock().backlog.bytes.len() >= self.sizes.backlog_bytes;
                    if is_due {
                        self.move_backlog().ok();
                    }
                }
                Job::DiscardLogBefore(number) => {
                    self.discard_log_before(number, Some(&mut self.spare.lock())).ok();
                }
                Job::Stop => return,
            }
        }
    }

    /// Makes `run` return on both queues, after the jobs that are in them.
    pub fn stop_jobs(&self) {
        self.mover.send(Job::Stop).ok();
        self.flusher.send(Job::Stop).ok();
    }

    fn unless_failed(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }

        let _guard = FailOnPanic(&self.failure);
        let result = write();
        if let Err(error) = &result {
            self.failure.get_or_init(|| error.clone());
        }
        result
    }
}

/// A failed assertion may leave a write half done, and on a background thread nobody else would hear of it.
struct FailOnPanic<'a>(&'a OnceLock<Error>);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.get_or_init(|| err!(INTERNAL_ERROR, "the storage engine has stopped after an internal error"));
        }
    }
}

/// Gives the store the log's batches that it lacks, and returns the number of its last. `None` if the log has a gap.
fn replay(files: &impl FileSystem, directory: &Path, store: &impl Store, sizes: DiskSizes) -> Result<Option<u64>> {
    let mut batches = Vec::new();
    let last_batch = redo::replay(files, directory, store.last_batch()?, |number, batch| {
        batches.extend_from_slice(batch);
        if batches.len() >= REPLAY_MOVES_AT * sizes.backlog_bytes {
            store.write(&batches, number)?;
            batches.clear();
        }
        Ok(())
    })?;
    if let Some(last_batch) = last_batch {
        store.write(&batches, last_batch)?;
    }
    Ok(last_batch)
}
