//! A page: all the stored rows between two keys of one shard.

use crate::key::prefix_end;
use crate::{Cursor, Key, Run, RunBuilder};
use henge_base::Result;

/// A write copies the page that it changes, and a miss reads at least one.
pub const PAGE_BYTES: usize = 8 << 10;

/// It is never changed, so readers share it without a lock. A key between its bounds that it lacks is not stored.
pub struct Page {
    pub start: Key,
    /// The first key beyond it.
    pub end: Key,
    /// Under their whole keys.
    pub rows: Run,
}

/// A new value for a key, or `None` to remove the key.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// The first key beyond those that begin with `prefix`, which is a shard's or an entity group's.
pub fn end_of(prefix: &[u8]) -> Key {
    Key::from_bytes(&prefix_end(prefix).expect("no key begins with 0xff alone"))
}

/// Whether a page of this size should end before a row. A wide row thus gets a page to itself.
fn ends_before(page_bytes: usize, row_bytes: usize) -> bool {
    page_bytes > 0 && page_bytes + row_bytes > PAGE_BYTES
}

impl Page {
    /// Reads pages that follow each other from `start`. They end at `limit`, or sooner if `is_enough` says so of their
    /// number and end.
    pub fn read(
        cursor: &mut dyn Cursor,
        mut start: Key,
        limit: &Key,
        is_enough: impl Fn(usize, &Key) -> bool,
    ) -> Result<Vec<Self>> {
        let (mut pages, mut rows) = (Vec::new(), RunBuilder::with_capacity(PAGE_BYTES));
        cursor.seek(start.as_bytes());
        while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| *key < limit.as_bytes()) {
            if ends_before(rows.size(), Run::row_size(key, value.len())) {
                let end = Key::from_bytes(key);
                pages.push(Self { start, end: end.clone(), rows: rows.finish() });
                if is_enough(pages.len(), &end) {
                    return Ok(pages);
                }
                (start, rows) = (end, RunBuilder::with_capacity(PAGE_BYTES));
            }
            rows.push(key, &[value]);
            cursor.next();
        }
        pages.push(Self { start, end: limit.clone(), rows: rows.finish() });
        Ok(pages)
    }

    /// Where to start reading, at `limit` or later, for about a page of the rows before `bound`.
    pub fn start_before(cursor: &mut dyn Cursor, bound: &[u8], limit: &Key) -> Result<Key> {
        let (mut bytes, mut start) = (0, limit.clone());
        cursor.seek_before(bound);
        while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| *key >= limit.as_bytes()) {
            if ends_before(bytes, Run::row_size(key, value.len())) {
                return Ok(start);
            }
            bytes += Run::row_size(key, value.len());
            start = Key::from_bytes(key);
            cursor.previous();
        }
        Ok(limit.clone())
    }

    /// The page after `changes`, which are in the order of their keys, name each once, and lie within it.
    pub fn changed(&self, changes: &[Change]) -> Self {
        let added: usize = changes.iter().filter_map(|(key, value)| Some(Run::row_size(key, (*value)?.len()))).sum();
        let (mut rows, mut copied) = (RunBuilder::with_capacity(self.rows.size() + added), 0);
        for (key, value) in changes {
            let (place, next) = self.rows.find(key).map_or_else(|place| (place, place), |place| (place, place + 1));
            rows.copy(&self.rows, copied..place);
            if let Some(value) = value {
                rows.push(key, &[value]);
            }
            copied = next;
        }
        rows.copy(&self.rows, copied..self.rows.count());
        Self { start: self.start.clone(), end: self.end.clone(), rows: rows.finish() }
    }

    /// Whether it has grown so far that it should be split.
    pub fn is_overfull(&self) -> bool {
        self.rows.size() > PAGE_BYTES * 3 / 2 && self.rows.count() > 1
    }

    pub fn split(&self) -> Vec<Self> {
        let (mut pages, mut start, mut first) = (Vec::new(), self.start.clone(), 0);
        for (place, (key, value)) in self.rows.rows(0..self.rows.count()).enumerate() {
            if ends_before(self.rows.size_of(first..place), Run::row_size(key, value.len())) {
                let end = Key::from_bytes(key);
                pages.push(Self { start, end: end.clone(), rows: self.rows.part(first..place) });
                (start, first) = (end, place);
            }
        }
        pages.push(Self { start, end: self.end.clone(), rows: self.rows.part(first..self.rows.count()) });
        pages
    }

    /// One page in place of two, if `next` begins where this ends and they fit.
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let size = self.rows.size() + next.rows.size();
        (self.end == next.start && size <= PAGE_BYTES).then(|| {
            let mut rows = RunBuilder::with_capacity(size);
            rows.copy(&self.rows, 0..self.rows.count());
            rows.copy(&next.rows, 0..next.rows.count());
            Self { start: self.start.clone(), end: next.end.clone(), rows: rows.finish() }
        })
    }

    /// The place of the first row at or after `key`.
    pub fn first_from(&self, key: &[u8]) -> usize {
        self.rows.find(key).unwrap_or_else(|place| place)
    }
}
