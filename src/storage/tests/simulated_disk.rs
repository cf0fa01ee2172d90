//! A disk that does the worst that `files.rs` allows, and a stand-in for RocksDB on it.
//!
//! Each file and directory has what the kernel's cache shows, what is durable, and the changes between the two. A power
//! cut keeps any of those changes. Every operation is counted, so that a test can name the one that goes wrong.

use crate::errors::{damaged, failed};
use crate::files::{File, FileSystem};
use crate::write_path::Store;
use henge_base::Result;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Small, so that even short records are torn.
const SECTOR_BYTES: usize = 64;

/// Clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk(Rc<RefCell<State>>);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The process stops in the midst of this operation. No later one has any effect.
    StopAt(usize),
    /// This operation fails, and the later ones work.
    FailAt(usize),
}

/// A step towards durability that the disk only pretends to take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Omission {
    /// The sync of any file or directory whose path ends like this.
    SyncOf(&'static str),
    StoreFlush,
    /// The store flushes the number of its last batch apart from the batches.
    AtomicFlush,
}

#[derive(Clone, Copy)]
enum Entry {
    Directory,
    File(usize),
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Truncate,
    /// Within one sector.
    Write {
        offset: usize,
        bytes: Vec<u8>,
    },
}

struct State {
    random: SmallRng,
    omission: Option<Omission>,
    fault: Option<Fault>,
    operations: usize,
    has_failed: bool,

    cached_names: BTreeMap<PathBuf, Entry>,
    durable_names: BTreeMap<PathBuf, Entry>,
    /// `None` is a removal.
    unsynced_names: Vec<(PathBuf, Option<Entry>)>,
    files: Vec<Contents>,

    /// Each write to the store: the number of its last batch, and its bytes.
    store_writes: Vec<(u64, Vec<u8>)>,
    store_writes_flushed: usize,
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Truncate => file.clear(),
            Self::Write { offset, bytes } => {
                self.lengthen(file);
                file[*offset..offset + bytes.len()].copy_from_slice(bytes);
            }
        }
    }

    /// A file's new length can reach the disk without its new bytes.
    fn lengthen(&self, file: &mut Vec<u8>) {
        if let Self::Write { offset, bytes } = self {
            file.resize(file.len().max(offset + bytes.len()), 0);
        }
    }
}

impl Contents {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    /// Each unsynced change becomes durable with the given chance, and is otherwise forgotten.
    fn write_back(&mut self, random: &mut SmallRng, chance: f64) {
        for change in self.unsynced.drain(..) {
            if random.random_bool(chance) {
                change.apply(&mut self.durable);
            } else if random.random() {
                change.lengthen(&mut self.durable);
            }
        }
    }
}

fn set_name(names: &mut BTreeMap<PathBuf, Entry>, path: PathBuf, entry: Option<Entry>) {
    match entry {
        Some(entry) => names.insert(path, entry),
        None => names.remove(&path),
    };
}

impl State {
    /// Counts an operation, and fails it if a fault is due.
    fn begin(&mut self) -> io::Result<()> {
        let number = self.operations;
        self.operations += 1;
        let fails = match self.fault {
            Some(Fault::StopAt(at)) => number >= at,
            Some(Fault::FailAt(at)) => number == at,
            None => false,
        };
        self.has_failed |= fails;
        if fails { Err(io::Error::other("injected fault")) } else { Ok(()) }
    }

    fn has_stopped(&self) -> bool {
        self.has_failed && matches!(self.fault, Some(Fault::StopAt(_)))
    }

    fn omits_sync_of(&self, path: &Path) -> bool {
        matches!(self.omission, Some(Omission::SyncOf(end)) if path.to_str().unwrap().ends_with(end))
    }

    fn change_name(&mut self, path: &Path, entry: Option<Entry>) {
        set_name(&mut self.cached_names, path.into(), entry);
        self.unsynced_names.push((path.into(), entry));
    }

    fn file_at(&self, path: &Path) -> io::Result<usize> {
        match self.cached_names.get(path) {
            Some(Entry::File(file)) => Ok(*file),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64, omission: Option<Omission>) -> Self {
        let root = BTreeMap::from([("/".into(), Entry::Directory)]);
        Self(Rc::new(RefCell::new(State {
            random: SmallRng::seed_from_u64(seed),
            omission,
            fault: None,
            operations: 0,
            has_failed: false,
            cached_names: root.clone(),
            durable_names: root,
            unsynced_names: Vec::new(),
            files: Vec::new(),
            store_writes: Vec::new(),
            store_writes_flushed: 0,
        })))
    }

    fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    /// The state, for an operation that either fails or is done whole.
    fn operate(&self) -> io::Result<RefMut<'_, State>> {
        let mut state = self.state();
        state.begin()?;
        Ok(state)
    }

    /// Counts operations from 0 again.
    pub fn plan(&self, fault: Option<Fault>) {
        let state = &mut *self.state();
        state.fault = fault;
        state.operations = 0;
        state.has_failed = false;
    }

    /// Whether the planned fault has come.
    pub fn has_failed(&self) -> bool {
        self.state().has_failed
    }

    /// The kernel's cache survives. The store's memtables do not, but it may have flushed of its own accord.
    pub fn kill_process(&self) {
        let state = &mut *self.state();
        if state.random.random_bool(0.3) {
            state.store_writes_flushed =
                state.random.random_range(state.store_writes_flushed..=state.store_writes.len());
        }
        let last_batch = state.store_writes.last().map_or(0, |(number, _)| *number);
        state.store_writes.truncate(state.store_writes_flushed);
        if state.omission == Some(Omission::AtomicFlush) {
            state.store_writes.push((last_batch, Vec::new()));
        }
    }

    pub fn cut_power(&self) {
        self.kill_process();
        let state = &mut *self.state();
        let chances = [0.0, 0.5, 0.9, 1.0];
        for file in state.files.iter_mut().filter(|file| file.cached != file.durable || !file.unsynced.is_empty()) {
            let chance = chances[state.random.random_range(0..chances.len())];
            file.write_back(&mut state.random, chance);
            file.cached.clone_from(&file.durable);
        }

        for (path, entry) in std::mem::take(&mut state.unsynced_names) {
            if state.random.random() {
                set_name(&mut state.durable_names, path, entry);
            }
        }

        // What was in a directory is lost with the directory's name.
        let names = state.durable_names.clone();
        state.durable_names.retain(|path, _| path.ancestors().all(|above| names.contains_key(above)));
        state.cached_names = state.durable_names.clone();
    }

    /// Changes a file behind the node's back, durably.
    pub fn overwrite(&self, path: &Path, bytes: &[u8]) {
        let state = &mut *self.state();
        let file = state.file_at(path).unwrap();
        state.files[file] = Contents { cached: bytes.to_vec(), durable: bytes.to_vec(), unsynced: Vec::new() };
    }

    /// Takes the store back to an earlier write, as the loss of the end of RocksDB's manifest would.
    pub fn roll_store_back(&self) {
        let state = &mut *self.state();
        state.store_writes_flushed = state.random.random_range(0..=state.store_writes_flushed);
        state.store_writes.truncate(state.store_writes_flushed);
    }

    /// The number of the store's last batch, and the bytes of all its batches.
    pub fn stored(&self) -> (u64, Vec<u8>) {
        let state = self.state();
        let batches: Vec<_> = state.store_writes.iter().map(|(_, bytes)| &bytes[..]).collect();
        (state.store_writes.last().map_or(0, |(number, _)| *number), batches.concat())
    }

    /// RocksDB syncs the files in its directory, but not that directory's own name.
    pub fn open_store(&self, path: &Path, must_exist: bool) -> Result<SimulatedStore> {
        let state = &mut *self.operate().map_err(failed)?;
        if !state.cached_names.contains_key(path) {
            if must_exist {
                return Err(damaged("the store is missing"));
            }
            state.change_name(path, Some(Entry::Directory));
            state.store_writes.clear();
            state.store_writes_flushed = 0;
        }
        Ok(SimulatedStore(self.clone()))
    }
}

impl FileSystem for SimulatedDisk {
    type File = SimulatedFile;

    fn create_directories(&self, path: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        for directory in path.ancestors() {
            if !state.cached_names.contains_key(directory) {
                state.change_name(directory, Some(Entry::Directory));
            }
        }
        Ok(())
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.operate()?;
        if !state.omits_sync_of(path) {
            for (name, entry) in state.unsynced_names.extract_if(.., |(name, _)| name.parent() == Some(path)) {
                set_name(&mut state.durable_names, name, entry);
            }
        }
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let state = self.operate()?;
        let within = state.cached_names.keys().filter(|path| path.parent() == Some(directory));
        Ok(within.map(|path| path.file_name().unwrap().into()).collect())
    }

    fn open(&self, path: &Path) -> io::Result<SimulatedFile> {
        let state = &mut *self.operate()?;
        if !state.cached_names.contains_key(path) {
            state.change_name(path, Some(Entry::File(state.files.len())));
            state.files.push(Contents::default());
        }
        Ok(SimulatedFile { disk: self.clone(), path: path.into(), file: state.file_at(path)? })
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let state = self.operate()?;
        Ok(state.files[state.file_at(path)?].cached.clone())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        state.file_at(path)?;
        state.change_name(path, None);
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        let file = state.file_at(from)?;
        state.change_name(to, Some(Entry::File(file)));
        state.change_name(from, None);
        Ok(())
    }
}

pub struct SimulatedFile {
    disk: SimulatedDisk,
    path: PathBuf,
    file: usize,
}

impl File for SimulatedFile {
    /// A write that fails may have done some of its sectors.
    fn write_at(&self, mut bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let had_stopped = state.has_stopped();
        let result = state.begin();

        let mut offset = offset as usize;
        while !bytes.is_empty() {
            if result.is_err() && (had_stopped || state.random.random_bool(0.3)) {
                break;
            }
            let (sector, rest) = bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            state.files[self.file].change(Change::Write { offset, bytes: sector.to_vec() });
            offset += sector.len();
            bytes = rest;
        }
        result
    }

    fn truncate(&self) -> io::Result<()> {
        self.disk.operate()?.files[self.file].change(Change::Truncate);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let result = state.begin();
        if state.has_stopped() || state.omits_sync_of(&self.path) {
            return result;
        }
        // As on Linux, the changes that a failed sync did not write stay in the cache, and are never tried again.
        state.files[self.file].write_back(&mut state.random, if result.is_ok() { 1.0 } else { 0.5 });
        result
    }

    fn lock_exclusively(&self) -> io::Result<()> {
        Ok(())
    }
}

pub struct SimulatedStore(SimulatedDisk);

impl Store for SimulatedStore {
    fn last_batch(&self) -> Result<u64> {
        Ok(self.0.operate().map_err(failed)?.store_writes.last().map_or(0, |(number, _)| *number))
    }

    fn write(&self, batches: &[u8], last_batch: u64) -> Result<()> {
        self.0.operate().map_err(failed)?.store_writes.push((last_batch, batches.to_vec()));
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let state = &mut *self.0.operate().map_err(failed)?;
        if state.omission != Some(Omission::StoreFlush) {
            state.store_writes_flushed = state.store_writes.len();
        }
        Ok(())
    }
}
