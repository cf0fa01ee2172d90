//! The file operations of the redo log and the watermark, behind a trait so that tests can cut the power.
//!
//! This is all that Henge assumes of a disk:
//!
//! - A file's bytes and length are durable once the file is synced. Its name is durable, or durably gone, once its
//!   directory is synced. The same goes for the name of a directory.
//! - Until then a power cut may keep any of those changes and lose the others, in any order. A part of a file that was
//!   never written reads as zeros.
//! - A sector is written whole or not at all, and a write harms no bytes beside it.
//! - After a failed sync, the changes may never reach the disk, even if a later sync succeeds.

use rustix::fs::{FlockOperation, flock};
use std::ffi::OsString;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fs, io};

pub trait FileSystem {
    type File: File;

    /// Makes the directory and those above it, where they are missing.
    fn create_directories(&self, path: &Path) -> io::Result<()>;
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
    fn list(&self, directory: &Path) -> io::Result<Vec<OsString>>;
    /// Opens a file for writing, and creates it if it is missing.
    fn open(&self, path: &Path) -> io::Result<Self::File>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Within one directory. Until that is synced, a power cut may leave the file with either name, both or none.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
}

pub trait File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts the file's length to zero.
    fn truncate(&self) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Keeps other processes from locking the file until it is closed. Fails at once if one has.
    fn lock_exclusively(&self) -> io::Result<()>;
}

pub struct OsFileSystem;

impl FileSystem for OsFileSystem {
    type File = fs::File;

    fn create_directories(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn open(&self, path: &Path) -> io::Result<fs::File> {
        fs::File::options().write(true).create(true).truncate(false).open(path)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }
}

impl File for fs::File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self) -> io::Result<()> {
        self.set_len(0)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn lock_exclusively(&self) -> io::Result<()> {
        Ok(flock(self, FlockOperation::NonBlockingLockExclusive)?)
    }
}
