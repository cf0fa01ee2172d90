//! Files for work that does not fit in memory.
//!
//! A scratch file has no name, so it is gone once its last handle is dropped, or the process dies. It is never synced.
//! An error here fails one statement, and says nothing against the node's store.

use crate::{Error, Result, err};
use bytes::Bytes;
use std::sync::Mutex;

/// What scratch files and large commits leave free on a disk, for the log and for everyone else's writes.
pub const DISK_RESERVE_BYTES: u64 = 256 << 20;

/// Each call blocks for a system call, so give and take blocks of some kilobytes or more.
pub trait ScratchFile: Send + Sync {
    /// Returns the offset at which the bytes begin. Fails with 53100 if the disk is nearly full.
    fn append(&self, bytes: &[u8]) -> Result<u64>;

    /// The bytes must have been appended.
    fn read(&self, offset: u64, length: usize) -> Result<Bytes>;
}

pub fn disk_full(what: impl std::fmt::Display) -> Error {
    err!(DISK_FULL, "there is not enough disk space {what}").with_hint("Free some space, and run the statement again.")
}

/// For environments without a disk.
#[derive(Default)]
pub struct MemoryFile(Mutex<Vec<u8>>);

impl ScratchFile for MemoryFile {
    fn append(&self, bytes: &[u8]) -> Result<u64> {
        let mut contents = self.0.lock().expect("no holder panics");
        contents.extend_from_slice(bytes);
        Ok((contents.len() - bytes.len()) as u64)
    }

    fn read(&self, offset: u64, length: usize) -> Result<Bytes> {
        Ok(Bytes::copy_from_slice(&self.0.lock().expect("no holder panics")[offset as usize..][..length]))
    }
}
