//! Rows in scratch files.
//!
//! A file is a series of blocks, and the list of them stays in memory. In a block, each row has a header with its rank,
//! its number of values and its length, and then the form in which tables store it.

use crate::execute::Row;
use crate::functions::SessionContext;
use bytes::{Buf, BufMut, Bytes};
use henge_base::scratch::{ScratchFile, disk_full};
use henge_base::{Env, Error, Result, SqlState, err};
use henge_value::Value;
use henge_value::row::{self, ColumnId};
use std::num::TryFromIntError;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const CONFIGURATION_LIMIT_EXCEEDED: SqlState = SqlState(*b"53400");
const BLOCK_BYTES: usize = 16 << 10;
/// A statement looks at the free space each time that its files grow past a multiple of this.
const LOOK_EVERY_BYTES: u64 = 4 << 20;

/// A row, and a number that goes with it: the hash of its key, or its place in some order.
pub struct Entry {
    pub rank: u64,
    pub row: Row,
}

/// Makes one statement's files, and keeps them within its limit.
#[derive(Clone)]
pub struct Scratch(Arc<Usage>);

struct Usage {
    env: Arc<dyn Env>,
    bytes_max: Option<u64>,
    bytes: AtomicU64,
    bytes_written: AtomicU64,
}

impl Scratch {
    pub fn new(session: &SessionContext) -> Self {
        let (env, bytes_max) = (session.env.clone(), session.settings.spill_limits().disk_bytes);
        Self(Arc::new(Usage { env, bytes_max, bytes: AtomicU64::new(0), bytes_written: AtomicU64::new(0) }))
    }

    /// A writer on a new file.
    pub fn writer(&self) -> Result<RowWriter> {
        let file = File { contents: self.0.env.scratch_file()?, bytes: AtomicU64::new(0), usage: self.0.clone() };
        Ok(RowWriter::on(Arc::new(file)))
    }

    pub(super) fn swap_bytes_written(&self, count: u64) -> u64 {
        self.0.bytes_written.swap(count, Relaxed)
    }
}

struct File {
    contents: Arc<dyn ScratchFile>,
    bytes: AtomicU64,
    usage: Arc<Usage>,
}

impl File {
    fn append(&self, block: &[u8]) -> Result<u64> {
        let (usage, length) = (&self.usage, block.len() as u64);
        self.bytes.fetch_add(length, Relaxed);
        let total = usage.bytes.fetch_add(length, Relaxed) + length;
        if let Some(limit) = usage.bytes_max.filter(|limit| total > *limit) {
            let message = format!("temporary file size exceeds temp_file_limit ({}kB)", limit >> 10);
            return Err(Error::new(CONFIGURATION_LIMIT_EXCEEDED, message));
        }

        // The store needs room to compact, so a statement leaves at least as much free as it takes.
        let must_look = total / LOOK_EVERY_BYTES != (total - length) / LOOK_EVERY_BYTES;
        if must_look && usage.env.free_disk_bytes() < total {
            return Err(disk_full("for this query's scratch files"));
        }
        usage.bytes_written.fetch_add(length, Relaxed);
        self.contents.append(block)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.usage.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

struct Block {
    offset: u64,
    length: usize,
    /// The number of rows in earlier blocks.
    rows_before: usize,
    last_rank: u64,
}

/// A series of rows on disk. Several may share a file, whose space returns when the last is dropped.
pub struct RowFile {
    file: Arc<File>,
    blocks: Vec<Block>,
    rows: usize,
}

pub struct RowWriter {
    written: RowFile,
    block: Vec<u8>,
    rows: usize,
    last_rank: u64,
}

impl RowWriter {
    fn on(file: Arc<File>) -> Self {
        Self { written: RowFile { file, blocks: Vec::new(), rows: 0 }, block: Vec::new(), rows: 0, last_rank: 0 }
    }

    /// A writer of another series in the same file.
    pub(super) fn beside(other: &RowFile) -> Self {
        Self::on(other.file.clone())
    }

    pub fn push(&mut self, rank: u64, values: &[Value]) -> Result<()> {
        let too_wide = |_: TryFromIntError| err!(PROGRAM_LIMIT_EXCEEDED, "a row is too wide for a scratch file");
        let count = ColumnId::try_from(values.len()).map_err(too_wide)?;
        let stored = row::encode((0..count).zip(values));
        self.block.put_u64_le(rank);
        self.block.put_u16_le(count);
        self.block.put_u32_le(stored.len().try_into().map_err(too_wide)?);
        self.block.extend_from_slice(&stored);

        (self.rows, self.last_rank) = (self.rows + 1, rank);
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        let RowFile { file, blocks, rows } = &mut self.written;
        let offset = file.append(&self.block)?;
        blocks.push(Block { offset, length: self.block.len(), rows_before: *rows, last_rank: self.last_rank });
        *rows = self.rows;
        self.block.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Arc<RowFile>> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        Ok(Arc::new(self.written))
    }
}

/// A row that is not yet decoded.
struct StoredRow<'a> {
    rank: u64,
    count: ColumnId,
    bytes: &'a [u8],
}

impl<'a> StoredRow<'a> {
    fn take(block: &mut &'a [u8]) -> Self {
        let (rank, count, length) = (block.get_u64_le(), block.get_u16_le(), block.get_u32_le());
        let (bytes, rest) = block.split_at(length as usize);
        *block = rest;
        Self { rank, count, bytes }
    }

    fn all_in(mut block: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!block.is_empty()).then(|| Self::take(&mut block)))
    }

    fn decode(&self) -> Result<Row> {
        let (mut reader, mut values) = (row::Reader::new(self.bytes)?, vec![Value::Null; self.count.into()]);
        for (id, value) in (0..self.count).zip(&mut values) {
            reader.column_into(id, value)?;
        }
        Ok(values)
    }
}

impl RowFile {
    pub(super) fn len(&self) -> usize {
        self.rows
    }

    /// About what a reader holds at most.
    pub(super) fn largest_block_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.length).max().unwrap_or(0)
    }

    fn read(&self, block: &Block) -> Result<Bytes> {
        self.file.contents.read(block.offset, block.length)
    }

    /// The rows of the block that has this row, the number of the first of them, and the block's size.
    pub(super) fn rows_around(&self, row: usize) -> Result<(Vec<Row>, usize, usize)> {
        let block = &self.blocks[self.blocks.partition_point(|block| block.rows_before <= row) - 1];
        let rows = StoredRow::all_in(&self.read(block)?).map(|stored| stored.decode()).collect::<Result<_>>()?;
        Ok((rows, block.rows_before, block.length))
    }

    /// The rows must be in the order of their ranks.
    pub(super) fn contains(&self, rank: u64, row: &[Value]) -> Result<bool> {
        for block in &self.blocks[self.blocks.partition_point(|block| block.last_rank < rank)..] {
            for stored in StoredRow::all_in(&self.read(block)?).filter(|stored| stored.rank == rank) {
                if stored.decode()? == row {
                    return Ok(true);
                }
            }
            if block.last_rank > rank {
                break;
            }
        }
        Ok(false)
    }
}

/// Reads a series from its start, a block at a time.
pub struct RowReader {
    rows: Arc<RowFile>,
    blocks_read: usize,
    rest_of_block: Bytes,
}

impl RowReader {
    pub fn new(rows: Arc<RowFile>) -> Self {
        Self { rows, blocks_read: 0, rest_of_block: Bytes::new() }
    }

    pub fn next_row(&mut self) -> Result<Option<Row>> {
        Ok(self.next_entry()?.map(|entry| entry.row))
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        if self.rest_of_block.is_empty() {
            let Some(block) = self.rows.blocks.get(self.blocks_read) else { return Ok(None) };
            self.rest_of_block = self.rows.read(block)?;
            self.blocks_read += 1;
        }
        let mut rest = &self.rest_of_block[..];
        let stored = StoredRow::take(&mut rest);
        let (entry, length) =
            (Entry { rank: stored.rank, row: stored.decode()? }, self.rest_of_block.len() - rest.len());
        self.rest_of_block.advance(length);
        Ok(Some(entry))
    }
}
