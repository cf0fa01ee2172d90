//! An external merge sort. It is stable, and touches no file while its rows fit in memory.
//!
//! Rows are sorted in short pieces as they come. Whenever memory is full, the pieces are merged into a *run* on disk. At
//! the end the runs are merged, in several passes if there are too many to read at once.

use super::file::RowFile;
use super::{Allowance, Entry, RowReader, RowWriter};
use crate::execute::Row;
use crate::execute::frame::Run;
use crate::yielding::{MANY_ITEMS, run_blocking};
use henge_base::Result;
use henge_value::KeyOrder;
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

const RUNS_MERGED_MAX: usize = 256;
/// The readers of a merge hold about the query's budget divided by this.
const MERGE_PARTS_OF_BUDGET: usize = 16;

/// By rank, and then by the first values of the rows.
fn compare(orders: &[KeyOrder], left: &Entry, right: &Entry) -> Ordering {
    left.rank.cmp(&right.rank).then_with(|| {
        let pairs = orders.iter().zip(&left.row).zip(&right.row);
        let mut orderings = pairs.map(|((order, left), right)| order.compare(left, right));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    })
}

pub struct Sorter<'a> {
    run: &'a Run<'a>,
    orders: Arc<[KeyOrder]>,
    unsorted: Vec<Entry>,
    pieces: Vec<Vec<Entry>>,
    runs: Vec<Arc<RowFile>>,
    memory: Allowance<'a>,
}

impl<'a> Sorter<'a> {
    /// Rows of equal rank are ordered by their first values, one for each of `orders`.
    pub fn new(run: &'a Run<'a>, orders: impl IntoIterator<Item = KeyOrder>) -> Self {
        let (orders, memory) = (orders.into_iter().collect(), run.allowance());
        Self { run, orders, unsorted: Vec::new(), pieces: Vec::new(), runs: Vec::new(), memory }
    }

    /// For rows that begin with a key of this many values, and are ranked by its hash.
    pub fn by_key(run: &'a Run<'a>, key_length: usize) -> Self {
        Self::new(run, std::iter::repeat_n(KeyOrder::ASCENDING, key_length))
    }

    pub fn by_rank(run: &'a Run<'a>) -> Self {
        Self::by_key(run, 0)
    }

    /// Returns whether it fits.
    fn hold(&mut self, rank: u64, row: Row) -> bool {
        let fits = self.memory.add_row(&row);
        self.unsorted.push(Entry { rank, row });
        if self.unsorted.len() >= MANY_ITEMS {
            self.end_piece();
        }
        fits
    }

    fn end_piece(&mut self) {
        self.unsorted.sort_by(|left, right| compare(&self.orders, left, right));
        self.pieces.push(std::mem::take(&mut self.unsorted));
    }

    pub async fn push(&mut self, rank: u64, row: Row) -> Result<()> {
        if !self.hold(rank, row) {
            Box::pin(self.write_run()).await?;
        }
        self.run.pace(1).await
    }

    /// For a caller that cannot pause.
    pub fn push_at_once(&mut self, rank: u64, row: Row) -> Result<()> {
        if self.hold(rank, row) {
            return Ok(());
        }
        run_blocking(!self.pieces.is_empty(), || {
            let (mut merge, mut writer) = (self.merge_held()?, self.next_writer()?);
            while let Some(Entry { rank, row }) = merge.next_entry()? {
                self.run.check_cancelled()?;
                writer.push(rank, &row)?;
            }
            self.runs.push(writer.finish()?);
            self.memory.clear();
            Ok(())
        })
    }

    fn merge_held(&mut self) -> Result<Merge> {
        self.end_piece();
        Merge::new(&self.orders, self.pieces.drain(..).map(|piece| Source::Held(piece.into_iter())))
    }

    fn next_writer(&self) -> Result<RowWriter> {
        self.runs.last().map_or_else(|| self.run.scratch().writer(), |last| Ok(RowWriter::beside(last)))
    }

    async fn write_run(&mut self) -> Result<()> {
        let written = self.merge_held()?.write(self.next_writer()?, self.run).await?;
        self.runs.push(written);
        self.memory.clear();
        Ok(())
    }

    /// Takes in rows that a sorter with the same orders has written. They count as older than those held.
    pub(super) fn add_run(&mut self, rows: Arc<RowFile>) {
        self.runs.push(rows);
    }

    pub async fn finish(mut self) -> Result<Sorted<'a>> {
        let merge = if self.runs.is_empty() { self.merge_held()? } else { Box::pin(self.merge_runs()).await? };
        Ok(Sorted { run: self.run, merge, _memory: self.memory })
    }

    /// All the rows, in a file of their own.
    pub(super) async fn finish_on_disk(self) -> Result<Arc<RowFile>> {
        let Sorted { run, merge, _memory } = self.finish().await?;
        merge.write(run.scratch().writer()?, run).await
    }

    async fn merge_runs(&mut self) -> Result<Merge> {
        // The last rows are written too, which leaves the memory to the operators above.
        if !(self.unsorted.is_empty() && self.pieces.is_empty()) {
            self.write_run().await?;
        }
        let widest = self.runs.iter().map(|run| run.largest_block_bytes()).max().unwrap_or(0);
        let room = self.run.context.memory_bytes_max / MERGE_PARTS_OF_BUDGET;
        let at_once = (room / widest.max(1)).clamp(2, RUNS_MERGED_MAX);

        // Each pass writes a new file, and frees the one before.
        while self.runs.len() > at_once {
            for runs in std::mem::take(&mut self.runs).chunks(at_once) {
                let written = Merge::of_runs(&self.orders, runs)?.write(self.next_writer()?, self.run).await?;
                self.runs.push(written);
            }
        }
        Merge::of_runs(&self.orders, &self.runs)
    }
}

/// A sorter's rows, in order.
pub struct Sorted<'a> {
    run: &'a Run<'a>,
    merge: Merge,
    _memory: Allowance<'a>,
}

impl Sorted<'_> {
    pub fn peek(&self) -> Option<&Entry> {
        self.merge.heads.peek().map(|head| &head.entry)
    }

    pub async fn next(&mut self) -> Result<Option<Entry>> {
        self.run.pace(1).await?;
        self.merge.next_entry()
    }

    /// The rank and the key of the next row, if its first `key_length` values are a key.
    pub fn next_key(&self, key_length: usize) -> Option<Entry> {
        self.peek().map(|next| Entry { rank: next.rank, row: next.row[..key_length].to_vec() })
    }

    /// What follows the key in the next row, if it has this rank and key.
    pub async fn next_with(&mut self, key: &Entry) -> Result<Option<Row>> {
        if !self.peek().is_some_and(|next| next.rank == key.rank && next.row.starts_with(&key.row)) {
            return Ok(None);
        }
        let mut row = self.next().await?.map(|entry| entry.row);
        row.iter_mut().for_each(|row| drop(row.drain(..key.row.len())));
        Ok(row)
    }
}

enum Source {
    Held(std::vec::IntoIter<Entry>),
    Stored(RowReader),
}

impl Source {
    fn next_entry(&mut self) -> Result<Option<Entry>> {
        match self {
            Self::Held(entries) => Ok(entries.next()),
            Self::Stored(reader) => reader.next_entry(),
        }
    }
}

/// The next entry of one source. The greatest is the one to come first, and ties go to the earlier source.
struct Head {
    entry: Entry,
    source: usize,
    orders: Arc<[KeyOrder]>,
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(&self.orders, &other.entry, &self.entry).then(other.source.cmp(&self.source))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

struct Merge {
    sources: Vec<Source>,
    heads: BinaryHeap<Head>,
}

impl Merge {
    fn new(orders: &Arc<[KeyOrder]>, sources: impl Iterator<Item = Source>) -> Result<Self> {
        let (mut sources, mut heads) = (Vec::from_iter(sources), BinaryHeap::new());
        for (number, source) in sources.iter_mut().enumerate() {
            heads.extend(source.next_entry()?.map(|entry| Head { entry, source: number, orders: orders.clone() }));
        }
        Ok(Self { sources, heads })
    }

    fn of_runs(orders: &Arc<[KeyOrder]>, runs: &[Arc<RowFile>]) -> Result<Self> {
        Self::new(orders, runs.iter().map(|run| Source::Stored(RowReader::new(run.clone()))))
    }

    fn next_entry(&mut self) -> Result<Option<Entry>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let entry = match self.sources[head.source].next_entry()? {
            Some(next) => std::mem::replace(&mut head.entry, next),
            None => PeekMut::pop(head).entry,
        };
        Ok(Some(entry))
    }

    async fn write(mut self, mut writer: RowWriter, run: &Run<'_>) -> Result<Arc<RowFile>> {
        while let Some(Entry { rank, row }) = self.next_entry()? {
            run.pace(1).await?;
            writer.push(rank, &row)?;
        }
        writer.finish()
    }
}
