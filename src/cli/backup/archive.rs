//! A directory or bucket of backups.
//!
//! `manifest.json` lists every backup with the checksum of each of its files, and has a checksum of its
//! own. It is replaced last, in one step, so a backup that is interrupted changes nothing.

use crate::{err, file_error};
use bytes::Bytes;
use henge_client::{Error, Result};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use url::Url;

const MANIFEST: &str = "manifest.json";
const MANIFEST_VERSION: u32 = 1;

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
}

impl Backup {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.schemas.iter().map(|(_, file)| file).chain(&self.data)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    name: String,
    pub bytes: u64,
    checksum: String,
}

pub struct Archive {
    location: String,
    store: Box<dyn ObjectStore>,
}

impl Archive {
    /// `location` is a directory, or a URL whose store takes its credentials from the environment.
    pub fn open(location: &str, create: bool) -> Result<Self> {
        let store = match Url::parse(location).ok().filter(|_| location.contains("://")) {
            Some(url) => match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => open_directory(&path, create)?,
                _ => open_bucket(&url)?,
            },
            None => open_directory(location.as_ref(), create)?,
        };
        Ok(Self { location: location.into(), store })
    }

    /// Oldest first.
    pub async fn backups(&self) -> Result<Vec<Backup>> {
        let Some(bytes) = self.get(MANIFEST).await? else { return Ok(Vec::new()) };
        let manifest: Manifest = serde_json::from_slice(&bytes).map_err(|_| self.damaged(MANIFEST, "is damaged"))?;
        if manifest.version > MANIFEST_VERSION {
            return Err(err!(FEATURE_NOT_SUPPORTED, "{} was written by a newer version of Henge", self.location));
        }
        let is_intact = manifest.checksum == checksum(manifest.backups.get().as_bytes());
        let backups = serde_json::from_str(manifest.backups.get()).ok().filter(|_| is_intact);
        backups.ok_or_else(|| self.damaged(MANIFEST, "does not match its checksum"))
    }

    pub async fn publish(&self, backups: &[Backup]) -> Result<()> {
        let backups = serde_json::value::to_raw_value(backups).expect("plain data");
        let manifest = Manifest { version: MANIFEST_VERSION, checksum: checksum(backups.get().as_bytes()), backups };
        self.write(MANIFEST.into(), serde_json::to_vec(&manifest).expect("plain data").into()).await.map(drop)
    }

    pub async fn write(&self, name: String, contents: Bytes) -> Result<File> {
        let file = File { bytes: contents.len() as u64, checksum: checksum(&contents), name };
        let written = self.store.put(&file.name.as_str().into(), contents.into()).await;
        written.map_err(|error| err!(IO_ERROR, "cannot write to {}: {error}", self.location))?;
        Ok(file)
    }

    pub async fn read(&self, file: &File) -> Result<Bytes> {
        match self.get(&file.name).await? {
            None => Err(self.damaged(&file.name, "is missing")),
            Some(contents) if checksum(&contents) != file.checksum => {
                Err(self.damaged(&file.name, "does not match its checksum"))
            }
            Some(contents) => Ok(contents),
        }
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        match async { self.store.get(&name.into()).await?.bytes().await }.await {
            Ok(contents) => Ok(Some(contents)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(err!(IO_ERROR, "cannot read from {}: {error}", self.location)),
        }
    }

    fn damaged(&self, name: &str, problem: &str) -> Error {
        err!(DATA_CORRUPTED, "the backup in {} cannot be used: {name} {problem}", self.location)
    }
}

fn open_directory(path: &Path, create: bool) -> Result<Box<dyn ObjectStore>> {
    // A backup holds every row and every password's verifier.
    let opened = match create {
        true => std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path),
        false => std::fs::read_dir(path).map(drop),
    };
    opened.map_err(|error| file_error("open", path, error))?;
    let store = LocalFileSystem::new_with_prefix(path);
    Ok(Box::new(store.map_err(|error| err!(IO_ERROR, "cannot use {}: {error}", path.display()))?.with_fsync(true)))
}

fn open_bucket(url: &Url) -> Result<Box<dyn ObjectStore>> {
    // The library knows other schemes, such as one that keeps the backup in this process's memory.
    let prefix = match url.scheme() {
        "s3" => "AWS_",
        "gs" => "GOOGLE_",
        _ => return Err(err!(INVALID_PARAMETER_VALUE, "cannot use {url}: give a directory, or an s3:// or gs:// URL")),
    };
    // It would also take a bare TOKEN, BUCKET or ENDPOINT, which may be meant for something else.
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| name.starts_with(prefix));
    Arc::unwrap_or_clone(henge_server::tls::provider()).install_default().ok();
    let (store, path) =
        object_store::parse_url_opts(url, variables).map_err(|error| err!(IO_ERROR, "cannot use {url}: {error}"))?;
    Ok(Box::new(PrefixStore::new(store, path)))
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}
