//! The trait between Henge and its key-value store.

use crate::expiry::Expiry;
use crate::{Batch, DeletedRanges};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use henge_base::{Result, ShardId, Timestamp};
use serde::{Deserialize, Serialize};

/// Stepping over this many keys costs about as much as one seek.
pub(super) const STEPS_PER_SEEK: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Column {
    /// The node's identity, promise, view and progress.
    Meta,
    /// Paxos records, by proposer and number.
    Log,
    /// Each row's newest version.
    Rows,
    /// Superseded versions.
    History,
    /// Each entity group's position and leader.
    Groups,
    /// Which rows each position of each group changed.
    Journal,
    /// The journal's keys in order of time.
    Timeline,
    /// Prepared writes.
    Intents,
    /// Commit decisions.
    Outcomes,
    /// The writes of large commits, until they are in the rows.
    Chunks,
}

impl Column {
    pub const ALL: [Self; 10] = [
        Self::Meta,
        Self::Log,
        Self::Rows,
        Self::History,
        Self::Groups,
        Self::Journal,
        Self::Timeline,
        Self::Intents,
        Self::Outcomes,
        Self::Chunks,
    ];

    /// The columns whose keys begin with a shard, and move with it.
    pub fn sharded() -> &'static [Self] {
        &Self::ALL[2..]
    }

    /// Whether lookups of single keys are common enough to deserve an index.
    pub(super) fn is_read_by_key(self) -> bool {
        matches!(self, Self::Rows | Self::Groups | Self::Outcomes | Self::Meta)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub column: Column,
    pub key: Bytes,
    pub value: Bytes,
}

/// A position in one column, as it was when the cursor was made or last renewed.
pub trait Cursor {
    /// Moves to the first key at or after `key`.
    fn seek(&mut self, key: &[u8]);
    /// Moves to the last key before `key`.
    fn seek_before(&mut self, key: &[u8]);
    fn next(&mut self);
    fn previous(&mut self);
    /// The key and value here, or `None` past either end.
    fn pair(&self) -> Result<Option<(&[u8], &[u8])>>;

    /// The value of a key that is below none that it was asked for before. A cursor that finds keys does nothing else.
    fn find(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let mut steps_left = STEPS_PER_SEEK;
        while steps_left > 0 && self.pair()?.is_some_and(|(here, _)| here < key) {
            self.next();
            steps_left -= 1;
        }
        if self.pair()?.is_none_or(|(here, _)| here < key) {
            self.seek(key);
        }
        Ok(self.pair()?.filter(|(here, _)| *here == key).map(|(_, value)| value))
    }

    /// How often it has moved on to a later state of the column. Only those of `rows_of` and `rows_in` ever do.
    fn renewals(&self) -> u64 {
        0
    }
}

/// Gives the value of a column's first key in a range. It may see writes that came after it was made.
pub type Seeker<'engine> = Box<dyn FnMut(&[u8], &[u8]) -> Result<Option<Bytes>> + 'engine>;

/// Chunks of one consistent state of the store.
pub type Export = BoxStream<'static, Result<Vec<Pair>>>;

/// Any error is local to this node and leaves its disk in doubt, so the node must stop.
pub trait StorageEngine: Send + Sync + 'static {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Bytes>>;

    fn cursor(&self, column: Column) -> Box<dyn Cursor + '_>;

    /// Unlike a cursor's, its seeks never pay for deleted keys that lie beyond their ranges.
    fn seeker(&self, column: Column) -> Seeker<'_> {
        let mut cursor = self.cursor(column);
        Box::new(move |start, end| {
            cursor.seek(start);
            Ok(cursor.pair()?.filter(|(key, _)| *key < end).map(|(_, value)| Bytes::copy_from_slice(value)))
        })
    }

    /// The value in `History` of the row's version that was replaced at `time`, if the engine can find it at less cost
    /// than a cursor would. `None` says nothing.
    fn recently_replaced(&self, _row: &[u8], _time: Timestamp) -> Option<Bytes> {
        None
    }

    /// A cursor on `Rows` that is good only for the keys of one entity group.
    fn rows_of(&self, _group: &[u8]) -> Box<dyn Cursor + '_> {
        self.cursor(Column::Rows)
    }

    /// Likewise, for the keys of one shard.
    fn rows_in(&self, _shard: ShardId) -> Box<dyn Cursor + '_> {
        self.cursor(Column::Rows)
    }

    /// For a reader of some rows of one shard: a cursor on `Rows` that may lag, and the puts and deletes of those rows
    /// that it may lack, oldest first. Together they give each row as it is now, or as it is a little later.
    fn lagging_rows(&self, _start: &[u8], _end: &[u8]) -> (Box<dyn Cursor + '_>, Batch) {
        (self.cursor(Column::Rows), Batch::default())
    }

    /// Readers see the batch at once. It may be lost in a crash until a later `sync` ends.
    fn write(&self, batch: Batch) -> Result<()>;

    /// Likewise, for a caller that still needs the batch. An engine that would not keep it spares the copy.
    fn write_borrowed(&self, batch: &Batch) -> Result<()> {
        self.write(batch.clone())
    }

    /// What scans have learned of where there are only tombstones, if the engine keeps that true as it writes.
    fn deleted_ranges(&self) -> Option<&DeletedRanges> {
        None
    }

    /// Makes every earlier write durable. It may block the calling thread.
    fn sync(&self) -> BoxFuture<'static, Result<()>>;

    /// The sharded columns' pairs in the given key ranges, as they are now.
    fn export(&self, ranges: Vec<(Vec<u8>, Vec<u8>)>) -> Export;

    /// Lets the engine discard, when it sees fit, whatever `expiry` calls obsolete.
    fn expire(&self, expiry: Expiry);

    /// Asks the engine to give back the room of what has expired soon, however little that is.
    fn hurry(&self) {}

    /// Rewrites all its files, so that none holds what has been deleted or has expired.
    fn scrub(&self) -> BoxFuture<'static, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// About how much room a key range takes.
    fn size(&self, column: Column, start: &[u8], end: &[u8]) -> u64;
}
