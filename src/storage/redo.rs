//! The node's write-ahead log: numbered batches in a series of files.
//!
//! RocksDB's own would tie every sync to the inserts into its memtables, and would grow its file each time.
//! Here a file is padded with zeros ahead of the writes, so that most syncs change no metadata.

use henge_base::Result;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A checksum of all that follows it, the batch's length, and its number.
const HEADER_BYTES: usize = 4 + 4 + 8;
const PADDING_BYTES_MAX: u64 = 256 << 10;
/// Larger writes make the kernel cache larger pages, which are slower to rewrite in part.
const ZEROS: [u8; 16 << 10] = [0; _];

/// Appends one record to `records`. `append` fills in its checksum.
pub fn frame(records: &mut Vec<u8>, number: u64, batch: &[u8]) {
    let length = u32::try_from(batch.len()).expect("flow control keeps a batch far smaller");
    [&[0; 4][..], &length.to_be_bytes(), &number.to_be_bytes(), batch]
        .iter()
        .for_each(|part| records.extend_from_slice(part));
}

fn record_length(records: &[u8]) -> Option<usize> {
    Some(HEADER_BYTES + u32::from_be_bytes(*records.get(4..)?.first_chunk()?) as usize)
}

/// The first record's number and batch, and what follows it, if it is whole.
fn unframe(records: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let (record, rest) = records.split_at_checked(record_length(records)?)?;
    let (checksum, checked) = record.split_first_chunk()?;
    let (number, batch) = checked[4..].split_first_chunk()?;
    (crc32fast::hash(checked).to_be_bytes() == *checksum).then_some((u64::from_be_bytes(*number), batch, rest))
}

/// Each file is named for the number of its first batch.
fn files(directory: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let first = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".log")?.parse().ok());
        files.extend(first.map(|first| (first, path)));
    }
    files.sort();
    Ok(files)
}

/// Gives `apply` each batch after number `last`, up to the first that is torn, and returns the last one's
/// number. `None` if a later file shows that the log did not end there.
pub fn replay(directory: &Path, mut last: u64, mut apply: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<Option<u64>> {
    for (first, path) in files(directory)? {
        if first > last + 1 {
            return Ok(None);
        }
        let bytes = fs::read(path)?;
        let mut records = &bytes[..];
        while let Some((number, batch, rest)) = unframe(records) {
            if number == last + 1 {
                apply(number, batch)?;
                last = number;
            }
            records = rest;
        }
    }
    Ok(Some(last))
}

/// Deletes the files that begin before batch `number`.
pub fn remove_before(directory: &Path, number: u64) -> io::Result<()> {
    let files = files(directory)?;
    files.iter().filter(|(first, _)| *first < number).try_for_each(|(_, path)| fs::remove_file(path))
}

/// The file that is being written.
pub struct RedoFile {
    file: File,
    pub written: u64,
    padded_to: u64,
}

impl RedoFile {
    /// Replaces any file of that name, whose end may hold pieces of batches that a crash lost.
    pub fn create(directory: &Path, first: u64) -> io::Result<Self> {
        let file = File::create(directory.join(format!("{first:020}.log")))?;
        file.sync_all()?;
        File::open(directory)?.sync_all()?;
        Ok(Self { file, written: 0, padded_to: 0 })
    }

    /// Makes records from `frame` durable.
    pub fn append(&mut self, records: &mut [u8]) -> io::Result<()> {
        let mut start = 0;
        while let Some(length) = record_length(&records[start..]) {
            let (checksum, checked) = records[start..start + length].split_at_mut(4);
            checksum.copy_from_slice(&crc32fast::hash(checked).to_be_bytes());
            start += length;
        }
        self.file.write_all_at(records, self.written)?;
        self.written += records.len() as u64;
        if self.written > self.padded_to {
            self.padded_to = self.written;
            // Padding would only double the cost of large writes.
            let is_small = (records.len() as u64) < PADDING_BYTES_MAX / 4;
            let wanted = self.written + if is_small { PADDING_BYTES_MAX.min(self.written / 4) } else { 0 };
            while self.padded_to < wanted {
                let zeros = &ZEROS[..ZEROS.len().min((wanted - self.padded_to) as usize)];
                self.file.write_all_at(zeros, self.padded_to)?;
                self.padded_to += zeros.len() as u64;
            }
        }
        self.file.sync_data()
    }
}
