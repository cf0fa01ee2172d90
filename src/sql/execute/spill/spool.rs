//! Rows that are kept to be read again: the first in memory, and those that do not fit on disk.

use super::file::RowFile;
use super::{Allowance, RowReader, RowWriter};
use crate::execute::Row;
use crate::execute::batches::Output;
use crate::execute::frame::Run;
use henge_base::Result;
use henge_value::Value;
use parking_lot::Mutex;
use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

/// Enough for the paths of a few binary searches, which change little from one row to the next.
const CACHED_BYTES_MAX: usize = 1 << 20;
/// However wide the rows are, a window needs those at the current row and at both ends of its frame.
const CACHED_BLOCKS_MIN: usize = 3;

pub struct SpoolWriter<'a> {
    run: &'a Run<'a>,
    held: Vec<Row>,
    memory: Allowance<'a>,
    stored: Option<Box<RowWriter>>,
    rows: usize,
}

impl<'a> SpoolWriter<'a> {
    pub fn new(run: &'a Run<'a>) -> Self {
        Self { run, held: Vec::new(), memory: run.allowance(), stored: None, rows: 0 }
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn push(&mut self, row: Row) -> Result<()> {
        self.rows += 1;
        if !self.memory.add_row(&row) {
            return self.store(&row);
        }
        self.held.push(row);
        Ok(())
    }

    fn store(&mut self, row: &[Value]) -> Result<()> {
        match &mut self.stored {
            Some(writer) => writer.push(0, row),
            None => self.stored.insert(Box::new(self.run.scratch().writer()?)).push(0, row),
        }
    }

    /// The rows, and the memory that must be kept for as long as they are.
    pub fn finish(self) -> Result<(Spool, Allowance<'a>)> {
        let stored = self.stored.map(|writer| writer.finish()).transpose()?;
        Ok((Spool { held: self.held, stored, cache: Mutex::default() }, self.memory))
    }
}

#[derive(Default)]
pub struct Spool {
    held: Vec<Row>,
    stored: Option<Arc<RowFile>>,
    /// The blocks that `get` has read, the latest used first.
    cache: Mutex<VecDeque<Arc<CachedBlock>>>,
}

pub struct CachedBlock {
    rows: Vec<Row>,
    first: usize,
    bytes: usize,
}

pub enum SpooledRow<'a> {
    Held(&'a [Value]),
    Cached(Arc<CachedBlock>, usize),
}

impl Deref for SpooledRow<'_> {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        match self {
            Self::Held(row) => row,
            Self::Cached(block, place) => &block.rows[*place],
        }
    }
}

impl From<Vec<Row>> for Spool {
    fn from(held: Vec<Row>) -> Self {
        Self { held, ..Self::default() }
    }
}

impl Spool {
    #[inline]
    pub fn len(&self) -> usize {
        self.held.len() + self.stored.as_ref().map_or(0, |stored| stored.len())
    }

    pub fn is_in_memory(&self) -> bool {
        self.stored.is_none()
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows { held: self.held.iter(), stored: self.stored.clone().map(RowReader::new) }
    }

    pub async fn emit(&self, run: &Run<'_>, output: &mut Output) -> Result<()> {
        for row in self.rows() {
            run.pace(1).await?;
            output.push(row?.into_owned()).await;
        }
        Ok(())
    }

    pub fn into_rows(self) -> IntoRows {
        IntoRows { held: self.held.into_iter(), stored: self.stored.map(RowReader::new) }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Result<SpooledRow<'_>> {
        match self.held.get(row) {
            Some(held) => Ok(SpooledRow::Held(held)),
            None => self.get_stored(row - self.held.len()),
        }
    }

    fn get_stored(&self, row: usize) -> Result<SpooledRow<'_>> {
        let mut cache = self.cache.lock();
        let place = cache.iter().position(|block| (block.first..block.first + block.rows.len()).contains(&row));
        let block = match place.and_then(|place| cache.remove(place)) {
            Some(block) => block,
            None => {
                let (rows, first, bytes) = self.stored.as_ref().expect("the row is in the spool").rows_around(row)?;
                let cached_bytes = |cache: &VecDeque<Arc<CachedBlock>>| cache.iter().map(|it| it.bytes).sum::<usize>();
                while cache.len() >= CACHED_BLOCKS_MIN && cached_bytes(&cache) + bytes > CACHED_BYTES_MAX {
                    cache.pop_back();
                }
                Arc::new(CachedBlock { rows, first, bytes })
            }
        };
        cache.push_front(block.clone());
        let place = row - block.first;
        Ok(SpooledRow::Cached(block, place))
    }
}

pub struct Rows<'a> {
    held: std::slice::Iter<'a, Row>,
    stored: Option<RowReader>,
}

impl<'a> Iterator for Rows<'a> {
    type Item = Result<Cow<'a, [Value]>>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.held.next() {
            Some(row) => Some(Ok(Cow::Borrowed(row))),
            None => Some(self.stored.as_mut()?.next_row().transpose()?.map(Cow::Owned)),
        }
    }
}

pub struct IntoRows {
    held: std::vec::IntoIter<Row>,
    stored: Option<RowReader>,
}

impl Iterator for IntoRows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.held.next().map(Ok).or_else(|| self.stored.as_mut()?.next_row().transpose())
    }
}
