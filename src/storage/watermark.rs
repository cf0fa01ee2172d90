//! The file that marks a directory as Henge's, names its format, and exposes a shortened log.
//!
//! A log that lost its end looks like one whose last write was torn.
//! An acceptor must never forget, so after each sync we note how far the log was durable. The note is
//! not synced itself: it may lag, which only weakens the check, but it is never ahead.
//!
//! The text has a fixed length and lies in one sector, so a crash leaves either the old text or the new.

use crate::errors::{damaged, failed};
use crate::files::{File, FileSystem};
use henge_base::{Error, Result, err};
use std::io::{self, ErrorKind};
use std::path::Path;

const FILE_NAME: &str = "HENGE";
const FORMAT_PREFIX: &str = "henge format ";
/// A directory is marked with this once it has been recovered, and before anything new is written to it.
const FORMAT_VERSION: u32 = 3;
const OLDEST_FORMAT: u32 = 2;

/// Holds the directory's lock.
pub struct Watermark<F: FileSystem> {
    file: F::File,
    synced: u64,
}

impl<F: FileSystem> Watermark<F> {
    /// Locks a data directory, and makes one if the path is missing or empty.
    pub fn open(files: &F, directory: &Path) -> Result<Self> {
        let (name, path) = (directory.display(), directory.join(FILE_NAME));
        let unusable = |error| err!(IO_ERROR, "cannot use data directory {name}: {error}; choose another with --data");

        files.create_directories(directory).map_err(unusable)?;
        let entries = files.list(directory).map_err(unusable)?;
        let has_other_files = entries.iter().any(|entry| entry != FILE_NAME && entry != "lost+found");
        if has_other_files && entries.iter().all(|entry| entry != FILE_NAME) {
            return Err(foreign(directory));
        }

        let file = files.open(&path).map_err(unusable)?;
        file.lock_exclusively().map_err(|_| {
            err!(
                OBJECT_IN_USE,
                "data directory {name} is locked by another node; stop it, or choose another with --data"
            )
        })?;

        // A crash during the first start can leave the file empty, or full of zeros. Nothing else is there by then.
        let text = files.read(&path).map_err(unusable)?;
        let is_blank = text.iter().all(|byte| *byte == 0);
        if is_blank && has_other_files {
            return Err(damaged(format_args!("its file {FILE_NAME} is blank")));
        }
        let (format, synced) = if is_blank { (FORMAT_VERSION, 0) } else { parse(&text, directory)? };

        // Until a batch has been synced, what is here may be the work of a start that died before it made it durable.
        let watermark = Self { file, synced };
        if synced == 0 {
            watermark.establish(files, directory, format).map_err(failed)?;
        }
        Ok(watermark)
    }

    /// Makes the file durable, with every name on the path to it. Otherwise a power cut could take the whole directory.
    fn establish(&self, files: &F, directory: &Path, format: u32) -> io::Result<()> {
        self.write(format)?;
        self.file.sync()?;
        files.sync_directory(directory)?;

        for ancestor in std::path::absolute(directory)?.ancestors().skip(1) {
            match files.sync_directory(ancestor) {
                Err(error) if is_beyond_our_reach(&error) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// The last batch that is known to have been durable.
    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Every batch through `synced` must be durable already.
    pub fn raise(&mut self, synced: u64) -> io::Result<()> {
        assert!(synced >= self.synced, "the watermark never falls");
        self.synced = synced;
        self.write(FORMAT_VERSION)
    }

    /// From here on, the directory is in this release's format.
    pub fn raise_durably(&mut self, synced: u64) -> io::Result<()> {
        self.raise(synced)?;
        self.file.sync()
    }

    fn write(&self, format: u32) -> io::Result<()> {
        self.file.write_at(format!("{FORMAT_PREFIX}{format}\n{:020}\n", self.synced).as_bytes(), 0)
    }
}

/// A directory that we may not read, or whose file system takes no writes, is not one that a node has just made.
fn is_beyond_our_reach(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported)
}

fn foreign(directory: &Path) -> Error {
    let name = directory.display();
    err!(IO_ERROR, "{name} holds files that are not a Henge node's; choose an empty directory with --data")
}

/// The format and the last synced batch. Only the first line is sure to mean the same in other formats.
fn parse(text: &[u8], directory: &Path) -> Result<(u32, u64)> {
    let (name, text) = (directory.display(), String::from_utf8_lossy(text));
    let mut lines = text.lines();

    let format = lines.next().and_then(|line| line.strip_prefix(FORMAT_PREFIX)?.parse().ok());
    let format: u32 = format.ok_or_else(|| foreign(directory))?;
    if format > FORMAT_VERSION {
        return Err(err!(
            FEATURE_NOT_SUPPORTED,
            "{name} is in format {format}, but this henge reads only up to {FORMAT_VERSION}; run a newer release"
        ));
    }
    if format < OLDEST_FORMAT {
        return Err(err!(
            FEATURE_NOT_SUPPORTED,
            "{name} is in format {format}, which no release of henge reads; choose an empty directory with --data"
        ));
    }

    let synced = lines.next().and_then(|line| line.parse().ok());
    let synced = synced.ok_or_else(|| damaged(format_args!("its file {FILE_NAME} has no batch number")))?;
    Ok((format, synced))
}
