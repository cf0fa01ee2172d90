//! Backups in a local directory. They hold every row and every password's verifier, so only their owner may read them.

use super::layout::{MANIFEST, is_folder_name, is_part_name};
use bytes::Bytes;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const LOCK: &str = "manifest.lock";
const NEXT_MANIFEST: &str = "manifest.next";

pub struct Directory {
    path: PathBuf,
    /// Held by the one backup that may write. The kernel lets go of it if the process dies.
    lock: Option<File>,
}

impl Directory {
    pub fn for_reading(path: &Path) -> io::Result<Self> {
        fs::read_dir(path)?;
        Ok(Self { path: path.into(), lock: None })
    }

    /// Gives `None` if another backup is being written there.
    pub fn for_writing(path: &Path) -> io::Result<Option<Self>> {
        create_private_directory(path)?;
        let Some(lock) = try_lock(&path.join(LOCK))? else { return Ok(None) };
        let directory = Self { path: path.into(), lock: Some(lock) };
        directory.make_private()?;
        Ok(Some(directory))
    }

    /// Closes earlier backups to other users, and the directory itself unless it serves some other purpose too.
    fn make_private(&self) -> io::Result<()> {
        let mut is_dedicated = true;
        for name in names_in(&self.path)? {
            let path = self.path.join(&name);
            if is_folder_name(&name) && path.is_dir() {
                close_to_others(&path);
                names_in(&path)?.iter().for_each(|part| close_to_others(&path.join(part)));
            } else if [MANIFEST, NEXT_MANIFEST, LOCK].contains(&name.as_str()) {
                close_to_others(&path);
            } else {
                is_dedicated = false;
            }
        }
        if is_dedicated {
            close_to_others(&self.path);
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> io::Result<Option<Bytes>> {
        match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            contents => Ok(Some(contents?.into())),
        }
    }

    /// The file and its name are on disk when this returns.
    pub fn put(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        assert!(self.lock.is_some(), "only the holder of the lock writes");
        let path = self.path.join(name);
        let folder = path.parent().expect("the file is in a directory");
        create_private_directory(folder)?;

        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(contents)?;
        file.sync_all()?;
        File::open(folder)?.sync_all()
    }

    pub fn replace_manifest(&self, contents: &[u8]) -> io::Result<()> {
        self.put(NEXT_MANIFEST, contents)?;
        fs::rename(self.path.join(NEXT_MANIFEST), self.path.join(MANIFEST))?;
        File::open(&self.path)?.sync_all()
    }

    pub fn folders(&self) -> io::Result<Vec<String>> {
        let mut names = names_in(&self.path)?;
        names.retain(|name| is_folder_name(name) && self.path.join(name).is_dir());
        Ok(names)
    }

    /// A file that no backup wrote is left, and its folder with it.
    pub fn remove_folder(&self, name: &str) -> io::Result<()> {
        let folder = self.path.join(name);
        if !folder.exists() {
            return Ok(());
        }
        let (parts, others): (Vec<_>, Vec<_>) = names_in(&folder)?.into_iter().partition(|name| is_part_name(name));
        parts.iter().try_for_each(|part| fs::remove_file(folder.join(part)))?;
        if others.is_empty() { fs::remove_dir(folder) } else { Ok(()) }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // The lock is still held. If a file stays, the next backup takes it over.
        if self.lock.is_some() {
            let _ = fs::remove_file(self.path.join(NEXT_MANIFEST));
            let _ = fs::remove_file(self.path.join(LOCK));
        }
    }
}

/// Locks a file, and not the directory, because NFS locks only what is open for writing.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    loop {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }

        // The last holder may have removed the file since we opened it, and a lock on that one would exclude no one.
        let locked = file.metadata()?.ino();
        if fs::metadata(path).is_ok_and(|named| named.ino() == locked) {
            return Ok(Some(file));
        }
    }
}

/// Makes it and any missing parents, each with its name on disk.
fn create_private_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// This fails for what another user owns, and where the file system has no modes. Neither should stop a backup.
fn close_to_others(path: &Path) {
    if let Ok(metadata) = fs::symlink_metadata(path)
        && !metadata.is_symlink()
        && metadata.mode() & 0o077 != 0
    {
        let _ = fs::set_permissions(path, Permissions::from_mode(metadata.mode() & 0o700));
    }
}

fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}
