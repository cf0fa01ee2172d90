//! The file that marks a directory as Henge's, names its format, and exposes a shortened log.
//!
//! A log that lost its end looks like one whose last write was torn.
//! An acceptor must never forget, so after each sync we note how far the log was durable. The note is
//! not synced itself: it may lag, which only weakens the check, but it is never ahead.

use henge_base::{Result, err};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

const FILE_NAME: &str = "HENGE";
const FORMAT_PREFIX: &str = "henge format ";
/// A directory is marked with this once it has been recovered, and before anything new is written to it.
const FORMAT_VERSION: u32 = 3;
const OLDEST_FORMAT: u32 = 2;

/// Holds the directory's lock.
pub struct Watermark {
    file: File,
    /// The last batch known to be durable when the directory was last used.
    pub found: u64,
}

impl Watermark {
    pub fn open(directory: &Path) -> Result<Self> {
        let name = directory.display();
        let unusable = |error| err!(IO_ERROR, "cannot use data directory {name}: {error}; choose another with --data");
        let foreign =
            || err!(IO_ERROR, "{name} holds files that are not a Henge node's; choose an empty directory with --data");
        fs::create_dir_all(directory).map_err(unusable)?;
        let path = directory.join(FILE_NAME);
        let mut entries = fs::read_dir(directory).map_err(unusable)?.flatten();
        if !path.exists() && entries.any(|entry| entry.file_name() != "lost+found") {
            return Err(foreign());
        }
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(unusable)?;
        flock(&file, FlockOperation::NonBlockingLockExclusive).map_err(|_| {
            err!(
                OBJECT_IN_USE,
                "data directory {name} is locked by another node; stop it, or choose another with --data"
            )
        })?;

        let mut text = String::new();
        file.read_to_string(&mut text).map_err(|_| foreign())?;
        let mut watermark = Self { file, found: 0 };
        if text.is_empty() {
            watermark.raise_durably(0)?;
            File::open(directory)?.sync_all()?;
            return Ok(watermark);
        }
        let mut lines = text.lines();
        let format = lines.next().and_then(|line| line.strip_prefix(FORMAT_PREFIX)?.parse::<u32>().ok());
        let format = format.ok_or_else(foreign)?;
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
        watermark.found = lines.next().and_then(|line| line.parse().ok()).ok_or_else(foreign)?;
        Ok(watermark)
    }

    pub fn raise_durably(&self, sequence: u64) -> Result<()> {
        self.raise(sequence)?;
        Ok(self.file.sync_all()?)
    }

    pub fn raise(&self, sequence: u64) -> Result<()> {
        Ok(self.file.write_all_at(format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n{sequence:020}\n").as_bytes(), 0)?)
    }
}
