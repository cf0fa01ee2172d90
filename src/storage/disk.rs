//! The durable engine: a redo log in front of RocksDB.
//!
//! A batch joins the redo log, which is all that a sync waits for, and the backlog, from which a thread moves it into
//! RocksDB with many others. Another thread flushes RocksDB and gives up full log files. `write_path.rs` says why
//! a crash at any point of that loses nothing that was synced.
//!
//! A reader must see every finished write, wherever it is by now. A batch passes from the backlog to the backlog in
//! transit, and leaves that only once RocksDB has it. So:
//!
//! - A read by key looks in those three places, in that order. The first that knows the key has its newest value.
//! - A cursor or an export reads RocksDB alone, after it has moved any backlog that could bear on it.
//! - Small moves are dear, so a read just behind a row's newest version finds the one before it in the backlog.
//!   For the same reason, the cache takes a copy of the backlog's rows first, and lays that over what RocksDB has.

use crate::backlog::{Backlog, Found};
use crate::errors::failed;
use crate::expiry::Expiry;
use crate::files::OsFileSystem;
use crate::rocks::RocksStore;
use crate::write_path::WritePath;
use crate::{Batch, Column, Cursor, DiskSizes, Export, Seeker, StorageEngine};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use henge_base::{Result, Timestamp};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

pub struct DiskEngine {
    writes: Arc<WritePath<OsFileSystem, RocksStore>>,
    threads: Vec<JoinHandle<()>>,
}

impl DiskEngine {
    pub fn open(directory: &Path, sizes: DiskSizes) -> Result<Self> {
        let open_store = |path: &Path, must_exist| RocksStore::open(path, must_exist, sizes.block_cache_bytes);
        let (writes, queues) = WritePath::open(OsFileSystem, directory, sizes, open_store)?;
        let writes = Arc::new(writes);

        let threads = queues.map(|jobs| {
            let writes = writes.clone();
            std::thread::spawn(move || writes.run(jobs.into_iter()))
        });
        Ok(Self { writes, threads: threads.into() })
    }

    /// Rewrites the rows and their history now, leaving out whatever has expired.
    #[cfg(test)]
    pub(super) fn compact(&self) {
        self.writes.move_backlog().expect("the test's disk works");
        self.writes.store.compact();
    }

    fn cursor_past(&self, column: Column, is_in_the_way: impl FnMut(&mut Backlog) -> bool) -> Box<dyn Cursor + '_> {
        let failure = self.writes.move_backlog_if(is_in_the_way).err();
        self.writes.store.cursor(column, failure)
    }
}

impl Drop for DiskEngine {
    fn drop(&mut self) {
        self.writes.stop_jobs();
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}

impl StorageEngine for DiskEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>> {
        let found = {
            let recent = &mut *self.writes.recent.lock();
            match recent.backlog.find(column, key) {
                Found::Nothing => recent.in_transit.find(column, key),
                found => found,
            }
        };
        match found {
            Found::Value(value) => return Ok(value),
            Found::Unknown => self.writes.move_backlog()?,
            Found::Nothing => {}
        }
        self.writes.store.get(column, key)
    }

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_> {
        self.cursor_past(column, |backlog| backlog.touches(column))
    }

    fn seeker(&self, column: Column) -> Seeker<'_> {
        match self.writes.move_backlog_if(|backlog| backlog.touches(column)) {
            Ok(()) => self.writes.store.seeker(column),
            Err(error) => Box::new(move |_, _| Err(error.clone())),
        }
    }

    fn recently_replaced(&self, row: &[u8], time: Timestamp) -> Option<Bytes> {
        let recent = &mut *self.writes.recent.lock();
        let found = match recent.backlog.find_replaced(row, time) {
            Found::Nothing => recent.in_transit.find_replaced(row, time),
            found => found,
        };
        if let Found::Value(value) = found { value } else { None }
    }

    fn rows_of(&self, group: &[u8]) -> Box<dyn Cursor + '_> {
        self.cursor_past(Column::Rows, |backlog| backlog.may_touch_rows_of(group))
    }

    fn lagging_rows(&self, start: &[u8], end: &[u8]) -> (Box<dyn Cursor + '_>, Batch) {
        let mut changes = Batch::default();
        let listed = {
            let recent = &mut *self.writes.recent.lock();
            [&mut recent.in_transit, &mut recent.backlog]
                .into_iter()
                .try_for_each(|it| it.list_rows(start, end, &mut changes))
        };
        // The cursor is made second, so it has all that had left the two backlogs by then.
        match listed {
            Some(()) => (self.writes.store.cursor(Column::Rows, None), changes),
            None => (self.cursor(Column::Rows), Batch::default()),
        }
    }

    fn write(&self, batch: Batch) -> Result<()> {
        self.write_borrowed(&batch)
    }

    fn write_borrowed(&self, batch: &Batch) -> Result<()> {
        self.writes.write(batch.as_bytes())
    }

    fn sync(&self) -> BoxFuture<'static, Result<()>> {
        futures::future::ready(self.writes.sync()).boxed()
    }

    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export {
        match self.writes.move_backlog() {
            Ok(()) => self.writes.store.export(ranges),
            Err(error) => Box::pin(futures::stream::iter([Err(error)])),
        }
    }

    fn expire(&self, expiry: Expiry) {
        // An error is kept for the next write.
        self.writes.move_backlog().ok();
        self.writes.store.expire(expiry);
    }

    fn hurry(&self) {
        self.writes.store.hurry();
    }

    fn scrub(&self) -> BoxFuture<'static, Result<()>> {
        let (writes, (report, outcome)) = (self.writes.clone(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || {
            let scrubbed = writes.discard_whole_log().and_then(|()| writes.store.scrub());
            report.send(scrubbed).ok();
        });
        async { outcome.await.map_err(failed)? }.boxed()
    }

    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64 {
        self.writes.move_backlog_if(|backlog| column == Column::Rows && backlog.touches(column)).ok();
        self.writes.store.size(column, start, end)
    }
}
