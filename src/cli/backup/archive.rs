//! A directory or bucket of backups.
//!
//! `manifest.json` lists every backup with the checksum of each of its files, and has a checksum of its own. A backup
//! writes its files into a new folder and replaces the manifest last, in one step, so until then it changes nothing.
//!
//! Two backups must not both replace the manifest that they read, or the second would drop the first. In a directory,
//! a lock lets only one run. In a bucket both run, and the manifest is replaced on the condition that it is unchanged.
//!
//! A backup that fails removes its folder. One that is killed cannot, and a later backup does it. That must not take
//! the folder of a backup that can still succeed. So it lists the folders before it replaces the manifest, and removes
//! them afterwards: whoever wrote one had read an older manifest, and has lost for good.

use super::bucket::Bucket;
use super::directory::Directory;
use super::layout::MANIFEST;
use crate::{err, file_error, one_line};
use bytes::Bytes;
use henge_client::{Error, Result, SqlState};
use object_store::UpdateVersion;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::path::Path;
use url::Url;

/// A manifest has this version once it lists erasures, so that no release which would ignore them reads it.
const MANIFEST_VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    checksum: String,
    backups: Box<RawValue>,
}

/// Times are microseconds since 1970.
#[derive(Serialize, Deserialize)]
pub struct Backup {
    pub cluster_id: u64,
    pub taken_at: u64,
    /// If so, it continues the one before it.
    pub incremental: bool,
    /// Each with the time from which it holds.
    pub schemas: Vec<(u64, File)>,
    pub data: Vec<File>,
    /// The records of all the entity groups that had been erased by the time that it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasures: Option<File>,
}

impl Backup {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.schemas.iter().map(|(_, file)| file).chain(&self.data).chain(&self.erasures)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    name: String,
    pub bytes: u64,
    checksum: String,
}

/// The manifest, as it was read.
#[derive(Default)]
pub struct Contents {
    /// Oldest first.
    pub backups: Vec<Backup>,
    checksum: Option<String>,
    /// The bucket's name for this state of the manifest.
    version: Option<UpdateVersion>,
}

impl Contents {
    fn folders(&self) -> impl Iterator<Item = &str> {
        self.backups.iter().flat_map(Backup::files).filter_map(|file| file.name.split('/').next())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

enum Store {
    Directory(Directory),
    Bucket(Bucket),
}

pub struct Archive {
    location: String,
    store: Store,
}

impl Archive {
    /// `location` is a directory or a URL.
    pub fn open(location: &str, access: Access) -> Result<Self> {
        let store = match Url::parse(location).ok().filter(|_| location.contains("://")) {
            Some(url) => match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => open_directory(&path, access)?,
                _ => Store::Bucket(Bucket::open(url)?),
            },
            None => open_directory(location.as_ref(), access)?,
        };
        Ok(Self { location: location.into(), store })
    }

    pub async fn contents(&self) -> Result<Contents> {
        let Some((bytes, version)) = self.get(MANIFEST).await? else { return Ok(Contents::default()) };
        let manifest: Manifest = serde_json::from_slice(&bytes).map_err(|_| self.damaged(MANIFEST, "is damaged"))?;
        if manifest.version > MANIFEST_VERSION {
            return Err(err!(FEATURE_NOT_SUPPORTED, "{} was written by a newer version of Henge", self.location));
        }
        let is_intact = manifest.checksum == checksum(manifest.backups.get().as_bytes());
        let backups = serde_json::from_str(manifest.backups.get()).ok().filter(|_| is_intact);
        let backups = backups.ok_or_else(|| self.damaged(MANIFEST, "does not match its checksum"))?;
        Ok(Contents { backups, checksum: Some(manifest.checksum), version })
    }

    /// Under a directory's lock no other backup is running, so the room that killed ones took can be freed at once.
    pub async fn make_room(&self, contents: &Contents) {
        if matches!(self.store, Store::Directory(_)) {
            self.remove_unlisted(self.folders().await, contents).await;
        }
    }

    /// Adds the backup whose files are in `folder` to `contents`, which was read before they were written.
    pub async fn publish(&self, mut contents: Contents, backup: Backup, folder: &str) -> Result<()> {
        let folders = self.folders().await;
        contents.backups.push(backup);
        let replaced = self.replace_manifest(&contents).await;

        // The manifest has the last word: a write may take effect although its answer is lost.
        let current = match self.contents().await {
            Ok(current) => current,
            Err(error) => return replaced.and(Err(error)),
        };
        if current.folders().any(|listed| listed == folder) {
            self.remove_unlisted(folders, &current).await;
            // In a directory, the new manifest can be seen before it is safely on disk.
            return if matches!(self.store, Store::Directory(_)) { replaced } else { Ok(()) };
        }
        match replaced {
            // A cache has answered with the old manifest.
            Ok(()) if current.checksum == contents.checksum => Ok(()),
            // A server that ignores conditions has let a later write win. The next backup removes the files.
            Ok(()) => Err(self.overtaken()),
            Err(error) if current.checksum == contents.checksum => {
                // Unless the bucket refused it, the write may yet arrive, and would need the files.
                if matches!(self.store, Store::Directory(_)) || error.code == SqlState::INSUFFICIENT_PRIVILEGE {
                    self.discard(folder).await;
                }
                Err(error)
            }
            Err(_) => {
                self.discard(folder).await;
                Err(self.overtaken())
            }
        }
    }

    async fn replace_manifest(&self, contents: &Contents) -> Result<()> {
        let backups = serde_json::value::to_raw_value(&contents.backups).expect("plain data");
        let version =
            if contents.backups.iter().any(|backup| backup.erasures.is_some()) { MANIFEST_VERSION } else { 1 };
        let manifest = Manifest { version, checksum: checksum(backups.get().as_bytes()), backups };
        let bytes = serde_json::to_vec(&manifest).expect("plain data");

        // Some servers ignore a write's condition, and some shared disks a lock. There, this is the only guard.
        if self.contents().await?.checksum != contents.checksum {
            return Err(self.overtaken());
        }
        match &self.store {
            Store::Directory(directory) => directory.replace_manifest(&bytes).map_err(self.failure("write to")),
            Store::Bucket(bucket) => bucket.replace_manifest(bytes.into(), contents.version.clone()).await,
        }
    }

    async fn folders(&self) -> Result<Vec<String>> {
        match &self.store {
            Store::Directory(directory) => directory.folders().map_err(self.failure("list")),
            Store::Bucket(bucket) => bucket.folders().await,
        }
    }

    async fn remove_unlisted(&self, folders: Result<Vec<String>>, contents: &Contents) {
        let folders = folders.unwrap_or_else(|error| {
            warn_of_leftovers(&error);
            Vec::new()
        });
        let listed: HashSet<_> = contents.folders().collect();
        for folder in folders.iter().filter(|folder| !listed.contains(folder.as_str())) {
            self.discard(folder).await;
        }
    }

    /// Removes the folder of a backup that will never be in the manifest. If it stays, it only takes room.
    pub async fn discard(&self, folder: &str) {
        let removed = match &self.store {
            Store::Directory(directory) => directory.remove_folder(folder).map_err(self.failure("delete from")),
            Store::Bucket(bucket) => bucket.remove_folder(folder).await,
        };
        removed.unwrap_or_else(|error| warn_of_leftovers(&error));
    }

    pub async fn write(&self, name: String, contents: Bytes) -> Result<File> {
        let file = File { bytes: contents.len() as u64, checksum: checksum(&contents), name };
        match &self.store {
            Store::Directory(directory) => directory.put(&file.name, &contents).map_err(self.failure("write to"))?,
            Store::Bucket(bucket) => bucket.put(&file.name, contents).await?,
        }
        Ok(file)
    }

    pub async fn read(&self, file: &File) -> Result<Bytes> {
        match self.get(&file.name).await? {
            None => Err(self.damaged(&file.name, "is missing")),
            Some((contents, _)) if checksum(&contents) != file.checksum => {
                Err(self.damaged(&file.name, "does not match its checksum"))
            }
            Some((contents, _)) => Ok(contents),
        }
    }

    async fn get(&self, name: &str) -> Result<Option<(Bytes, Option<UpdateVersion>)>> {
        Ok(match &self.store {
            Store::Directory(directory) => {
                directory.get(name).map_err(self.failure("read from"))?.map(|contents| (contents, None))
            }
            Store::Bucket(bucket) => bucket.get(name).await?.map(|(contents, version)| (contents, Some(version))),
        })
    }

    fn failure(&self, action: &'static str) -> impl FnOnce(std::io::Error) -> Error {
        move |error| err!(IO_ERROR, "cannot {action} {}: {error}", self.location)
    }

    fn overtaken(&self) -> Error {
        err!(OBJECT_IN_USE, "another backup was added to {} meanwhile, so this one was not", self.location)
            .with_hint("run it again")
    }

    fn damaged(&self, name: &str, problem: &str) -> Error {
        err!(DATA_CORRUPTED, "the backup in {} cannot be used: {name} {problem}", self.location)
    }
}

fn open_directory(path: &Path, access: Access) -> Result<Store> {
    let opened = match access {
        Access::Read => Directory::for_reading(path).map(Some),
        Access::Write => Directory::for_writing(path),
    };
    opened.map_err(|error| file_error("open", path, error))?.map(Store::Directory).ok_or_else(|| {
        err!(OBJECT_IN_USE, "another backup is being written to {}", path.display())
            .with_hint("run this one when that has ended")
    })
}

fn warn_of_leftovers(cause: &Error) {
    eprintln!("henge: warning: the files of an unfinished backup may remain: {}", one_line(cause));
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}
