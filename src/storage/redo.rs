//! The node's write-ahead log: numbered batches in a series of files.
//!
//! 1. Batches are numbered from 1 with no gap. Each is one record, with a checksum.
//! 2. Records are appended to the newest file, which is synced after each append. A crash can therefore tear only the
//!    last append, though it may keep any of that append's sectors.
//! 3. A file is named for the number of its first batch. It is created only once all earlier batches are durable, so
//!    its name proves that they once were.
//! 4. Replay reads each file up to its first torn record. Whole records beyond that one were never acknowledged, and
//!    their numbers will be used again. So that they are never read, a restart begins a new file and appends to no
//!    old one.
//! 5. A file that is no longer needed may be *recycled*: renamed, and written over from its start. What is left of its
//!    old contents includes users' data, which could be made to look like a record. So its new name holds a random
//!    *salt*, from which its checksums start.
//!
//! RocksDB's own log would tie every sync to the inserts into its memtables, and would grow its file each time.
//! A sync is quickest if it changes no metadata. That is why files are recycled, and why a new one is padded with zeros
//! ahead of the writes.

use crate::errors::failed;
use crate::files::{File, FileSystem};
use henge_base::Result;
use std::io;
use std::path::{Path, PathBuf};

const CHECKSUM_BYTES: usize = 4;
/// A checksum of all that follows it in the record, the batch's length, and its number.
const HEADER_BYTES: usize = CHECKSUM_BYTES + 4 + 8;
const PADDING_BYTES_MAX: u64 = 256 << 10;
/// Larger writes make the kernel cache larger pages, which are slower to rewrite in part.
const ZEROS: [u8; 16 << 10] = [0; _];

struct Header {
    checksum: u32,
    /// With the header.
    record_bytes: usize,
    number: u64,
}

impl Header {
    fn read(records: &[u8]) -> Option<Self> {
        let (checksum, rest) = records.split_first_chunk()?;
        let (batch_bytes, rest) = rest.split_first_chunk()?;
        Some(Self {
            checksum: u32::from_be_bytes(*checksum),
            record_bytes: HEADER_BYTES + u32::from_be_bytes(*batch_bytes) as usize,
            number: u64::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

/// What a file's name says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// The number of its first batch.
    first: u64,
    /// Zero unless the file was recycled.
    salt: u32,
}

impl Name {
    fn parse(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(".log")?;
        let (first, salt) = stem.split_once('-').unwrap_or((stem, "0"));
        Some(Self { first: first.parse().ok()?, salt: salt.parse().ok()? })
    }

    fn path_in(self, directory: &Path) -> PathBuf {
        directory.join(match self {
            Self { first, salt: 0 } => format!("{first:020}.log"),
            Self { first, salt } => format!("{first:020}-{salt}.log"),
        })
    }
}

/// Appends one record to `records`. The writer holds locks, so the checksum is left for [`RedoFile::append`].
pub fn frame(records: &mut Vec<u8>, number: u64, batch: &[u8]) {
    let length = u32::try_from(batch.len()).expect("flow control keeps a batch far smaller");
    records.extend_from_slice(&[0; CHECKSUM_BYTES]);
    records.extend_from_slice(&length.to_be_bytes());
    records.extend_from_slice(&number.to_be_bytes());
    records.extend_from_slice(batch);
}

fn checksum_of(bytes: &[u8], salt: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

/// The first record's number and batch, and what follows it, if it is whole. Padding fails the checksum.
fn unframe(records: &[u8], salt: u32) -> Option<(u64, &[u8], &[u8])> {
    let header = Header::read(records)?;
    let (record, rest) = records.split_at_checked(header.record_bytes)?;
    let is_whole = checksum_of(&record[CHECKSUM_BYTES..], salt) == header.checksum;
    is_whole.then(|| (header.number, &record[HEADER_BYTES..], rest))
}

/// The log's files in order.
fn list(files: &impl FileSystem, directory: &Path) -> io::Result<Vec<Name>> {
    let mut names: Vec<_> = files.list(directory)?.iter().filter_map(|name| Name::parse(name.to_str()?)).collect();
    names.sort();
    Ok(names)
}

/// Gives `apply` each batch after number `last`, up to the first that is torn, and returns the last one's
/// number. `None` if a later file shows that the log did not end there.
pub fn replay(
    files: &impl FileSystem,
    directory: &Path,
    mut last: u64,
    mut apply: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<Option<u64>> {
    for name @ Name { first, salt } in list(files, directory).map_err(failed)? {
        if first > last + 1 {
            return Ok(None);
        }

        // Batches that the caller has already are passed over. A file that a crash brought back holds no others.
        let bytes = files.read(&name.path_in(directory)).map_err(failed)?;
        let mut records = &bytes[..];
        while let Some((number, batch, rest)) = unframe(records, salt) {
            if number == last + 1 {
                apply(number, batch)?;
                last = number;
            }
            records = rest;
        }
    }
    Ok(Some(last))
}

/// The files that begin before batch `number`, which must itself begin a file.
pub fn list_before(files: &impl FileSystem, directory: &Path, number: u64) -> io::Result<Vec<Name>> {
    Ok(list(files, directory)?.into_iter().filter(|name| name.first < number).collect())
}

/// The directory is not synced, since replay does not mind if a file comes back whose batches the store has flushed.
pub fn remove(files: &impl FileSystem, directory: &Path, names: &[Name]) -> io::Result<()> {
    names.iter().try_for_each(|name| files.remove(&name.path_in(directory)))
}

/// The file that is being written.
pub struct RedoFile<F: FileSystem> {
    file: F::File,
    salt: u32,
    next_number: u64,
    written_bytes: u64,
    padded_to: u64,
}

impl<F: FileSystem> RedoFile<F> {
    /// Every batch before `first` must be durable.
    pub fn create(files: &F, directory: &Path, first: u64) -> io::Result<Self> {
        // A file of this name is left if a crash tore its first record. The records after that one must be gone
        // for good before a new first record could make them readable.
        let file = files.open(&Name { first, salt: 0 }.path_in(directory))?;
        file.truncate()?;
        file.sync()?;

        // A recycled file that was to begin with this batch has no whole first record either, and is of no use.
        for name in list(files, directory)?.into_iter().filter(|name| name.first == first && name.salt != 0) {
            files.remove(&name.path_in(directory))?;
        }

        files.sync_directory(directory)?;
        Ok(Self { file, salt: 0, next_number: first, written_bytes: 0, padded_to: 0 })
    }

    /// Like `create`, but in the room of `spare`, which is a full file whose batches the store has flushed.
    pub fn recycle(files: &F, directory: &Path, first: u64, spare: Name) -> io::Result<Self> {
        assert!(spare.first < first, "a spare file holds only earlier batches");
        let name = Name { first, salt: rand::random_range(1..=u32::MAX) };
        files.rename(&spare.path_in(directory), &name.path_in(directory))?;
        files.sync_directory(directory)?;

        let file = files.open(&name.path_in(directory))?;
        Ok(Self { file, salt: name.salt, next_number: first, written_bytes: 0, padded_to: u64::MAX })
    }

    /// Whether it holds nothing, not even what is left of earlier batches.
    pub fn is_blank(&self) -> bool {
        self.written_bytes == 0 && self.salt == 0
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Makes records from [`frame`] durable. After an error, the file must not be used again.
    pub fn append(&mut self, records: &mut [u8]) -> io::Result<()> {
        let mut start = 0;
        while let Some(header) = Header::read(&records[start..]) {
            assert_eq!(header.number, self.next_number, "the log's batch numbers rise by one");
            self.next_number += 1;

            let (checksum, checked) = records[start..start + header.record_bytes].split_at_mut(CHECKSUM_BYTES);
            checksum.copy_from_slice(&checksum_of(checked, self.salt).to_be_bytes());
            start += header.record_bytes;
        }
        assert_eq!(start, records.len(), "only whole records are appended");

        self.file.write_at(records, self.written_bytes)?;
        self.written_bytes += records.len() as u64;

        // Padding would only double the cost of large writes.
        let is_small = (records.len() as u64) < PADDING_BYTES_MAX / 4;
        if is_small && self.written_bytes > self.padded_to {
            self.pad()?;
        }
        self.file.sync()
    }

    /// Lengthens the file by a quarter, so that a log that stays short takes little room.
    fn pad(&mut self) -> io::Result<()> {
        self.padded_to = self.written_bytes;
        let end = self.written_bytes + PADDING_BYTES_MAX.min(self.written_bytes / 4);
        while self.padded_to < end {
            let zeros = &ZEROS[..ZEROS.len().min((end - self.padded_to) as usize)];
            self.file.write_at(zeros, self.padded_to)?;
            self.padded_to += zeros.len() as u64;
        }
        Ok(())
    }
}
