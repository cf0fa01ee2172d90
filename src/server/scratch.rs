//! Scratch files in the data directory. They are unlinked from the start, so not even a kill leaves one behind.

use bytes::Bytes;
use henge_base::scratch::{DISK_RESERVE_BYTES, ScratchFile, disk_full};
use henge_base::{Error, Result, err};
use parking_lot::Mutex;
use rustix::fs::{StatVfs, fstatvfs, statvfs};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A file looks at the free space each time that it grows past a multiple of this.
const LOOK_EVERY_BYTES: u64 = 4 << 20;

pub struct DiskFile {
    file: File,
    length: Mutex<u64>,
}

/// A file system that cannot say is taken to have room.
fn free_in(statistics: rustix::io::Result<StatVfs>) -> u64 {
    statistics.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn free_bytes(directory: &Path) -> u64 {
    free_in(statvfs(directory))
}

fn failure(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => disk_full("for a scratch file"),
        _ => err!(INSUFFICIENT_RESOURCES, "cannot use a scratch file: {cause}"),
    }
}

impl DiskFile {
    pub fn create(directory: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(directory).map_err(failure)?, length: Mutex::default() })
    }
}

impl ScratchFile for DiskFile {
    fn append(&self, bytes: &[u8]) -> Result<u64> {
        let mut length = self.length.lock();
        let (offset, end) = (*length, *length + bytes.len() as u64);

        // A node whose disk is quite full must stop, so this gives up well before.
        let must_look = offset == 0 || offset / LOOK_EVERY_BYTES != end / LOOK_EVERY_BYTES;
        if must_look && free_in(fstatvfs(&self.file)) < DISK_RESERVE_BYTES + bytes.len() as u64 {
            return Err(disk_full("for a scratch file"));
        }
        self.file.write_all_at(bytes, offset).map_err(failure)?;
        *length = end;
        Ok(offset)
    }

    fn read(&self, offset: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(failure)?;
        Ok(bytes.into())
    }
}
