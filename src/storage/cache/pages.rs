//! The pages that are held, and how they stay true while others load and write.
//!
//! Each shard has an *index* of its pages, by their first keys. No two pages overlap. A cursor shares its page, and a write
//! changes a page in place only if none does. One eviction policy knows the sizes of all pages, and chooses those that go.
//!
//! No lock is held while a page is read from the engine below. A write goes to that engine first, and here second.
//! A load announces itself before it reads, and each write then tells it which keys it wrote. So of a write and a load:
//!
//! - If the write comes here before the announcement, the load has read its rows.
//! - If it comes during the load, the load keeps no page that holds one of its keys.
//! - If it comes afterwards, it changes the new page. That does no harm if the load had read its rows already.

use super::page::{PAGE_BYTES, Page, end_of};
use crate::batch::{Kind, Operation};
use crate::key::shard_of;
use crate::{Key, StorageEngine};
use henge_base::Result;
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A page's bounds, and its places in the index and the policy.
const PAGE_OVERHEAD_BYTES: usize = 400;
/// Shards beyond this many share indexes.
const INDEXES: usize = 128;
const BYTES_PER_POLICY_LOCK: usize = 4 << 20;
const POLICY_LOCKS_MAX: usize = 64;

/// The first keys of pages that the policy has let go, and that are still in their indexes.
type Evicted = SmallVec<[Key; 2]>;

pub struct Pages {
    indexes: Vec<RwLock<Index>>,
    /// The size of each page, by its first key.
    policy: Cache<Key, usize, Hooks, FxBuildHasher, Hooks>,
    is_full: AtomicBool,
}

#[derive(Default)]
struct Index {
    pages: BTreeMap<Key, Arc<Page>>,
    loads: Vec<Load>,
    loads_begun: u64,
}

struct Load {
    number: u64,
    /// The keys written since it began, or `None` once a range has been deleted.
    written: Option<Vec<Key>>,
}

/// Which page a reader wants.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    At(&'a [u8]),
    JustBefore(&'a [u8]),
}

impl Place<'_> {
    fn is_before(self, end: &Key) -> bool {
        match self {
            Self::At(key) => key < end.as_bytes(),
            Self::JustBefore(key) => key <= end.as_bytes(),
        }
    }

    /// The first keys of pages that begin no later.
    fn starts(self) -> (Bound<Key>, Bound<Key>) {
        match self {
            Self::At(key) => (Unbounded, Included(Key::from_bytes(key))),
            Self::JustBefore(key) => (Unbounded, Excluded(Key::from_bytes(key))),
        }
    }
}

#[derive(Clone)]
struct Hooks;

impl Weighter<Key, usize> for Hooks {
    fn weight(&self, _: &Key, bytes: &usize) -> u64 {
        (PAGE_OVERHEAD_BYTES + bytes) as u64
    }
}

impl Lifecycle<Key, usize> for Hooks {
    type RequestState = Evicted;

    fn begin_request(&self) -> Evicted {
        Evicted::new()
    }

    fn on_evict(&self, evicted: &mut Evicted, start: Key, _: usize) {
        evicted.push(start);
    }
}

impl Index {
    /// The only page that could hold `place`.
    fn candidate(&self, place: Place) -> Option<&Arc<Page>> {
        self.pages.range(place.starts()).next_back().map(|(_, page)| page)
    }
}

impl Pages {
    pub fn new(bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards((bytes / BYTES_PER_POLICY_LOCK).clamp(1, POLICY_LOCKS_MAX))
            .estimated_items_capacity(bytes / PAGE_BYTES + 1)
            .weight_capacity(bytes as u64)
            .build()
            .expect("both capacities are given");
        Self {
            indexes: (0..INDEXES).map(|_| RwLock::default()).collect(),
            policy: Cache::with_options(options, Hooks, FxBuildHasher, Hooks),
            is_full: AtomicBool::new(false),
        }
    }

    /// `key` is anything that begins with the shard.
    fn index(&self, key: &[u8]) -> &RwLock<Index> {
        &self.indexes[usize::from(shard_of(key).0) % INDEXES]
    }

    /// Whether a new page is likely to push out another.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Runs `read` on the page that holds `place`, if that is held. `prefix` begins with the place's shard.
    pub fn read<T>(&self, prefix: &[u8], place: Place, read: impl FnOnce(&Arc<Page>) -> T) -> Option<T> {
        let index = self.index(prefix).read();
        let page = index.candidate(place).filter(|page| place.is_before(&page.end))?;
        // Which pages are in use matters only once some must go.
        if self.is_full() {
            self.policy.get(&page.start);
        }
        Some(read(page))
    }

    /// Whether it holds any of the keys that begin with `prefix`.
    pub fn overlaps(&self, prefix: &[u8]) -> bool {
        let index = self.index(prefix).read();
        index.candidate(Place::JustBefore(end_of(prefix).as_bytes())).is_some_and(|page| prefix < page.end.as_bytes())
    }

    /// Reads the page that holds `place`, and up to `count` in all if there is room before the next that is held.
    /// What it finds is good for this reader, whose read began before any write that it misses.
    pub fn load(&self, below: &dyn StorageEngine, prefix: &[u8], place: Place, count: usize) -> Result<Arc<Page>> {
        let (Place::At(key) | Place::JustBefore(key)) = place;
        let shard = &prefix[..2];
        let (mut gap_start, mut gap_end) = (Key::from_bytes(shard), end_of(shard));
        let number = {
            let index = &mut *self.index(shard).write();
            if let Some(earlier) = index.candidate(place) {
                if place.is_before(&earlier.end) {
                    return Ok(earlier.clone());
                }
                gap_start = gap_start.max(earlier.end.clone());
            }
            if let Some((later, _)) = index.pages.range::<[u8], _>((Included(key), Unbounded)).next() {
                gap_end = gap_end.min(later.clone());
            }
            index.loads_begun += 1;
            index.loads.push(Load { number: index.loads_begun, written: Some(Vec::new()) });
            index.loads_begun
        };

        let read = || {
            let least = if let Place::At(key) = place { key } else { gap_start.as_bytes() };
            let (mut cursor, changes) = below.lagging_rows(least, gap_end.as_bytes());
            let start = match place {
                Place::At(key) => Key::from_bytes(key),
                Place::JustBefore(key) => Page::start_before(&mut *cursor, key, &gap_start)?,
            };
            let mut pages =
                Page::read(&mut *cursor, start, &gap_end, |read, end| read >= count && place.is_before(end))?;
            for Operation { kind, key, value, .. } in changes.operations() {
                if let Some(page) = pages.iter_mut().find(|page| page.spans(key)) {
                    page.set(key, (kind == Kind::Put).then_some(value));
                }
            }
            let in_size = |page: Page| if page.is_overfull() { page.split() } else { vec![page] };
            Ok(Vec::from_iter(pages.into_iter().flat_map(in_size).map(Arc::new)))
        };
        let pages: Result<_> = read();

        let mut evicted = Evicted::new();
        {
            let index = &mut *self.index(shard).write();
            let load = index.loads.iter().position(|load| load.number == number).expect("only a load removes itself");
            if let (Some(written), Ok(pages)) = (index.loads.swap_remove(load).written, &pages) {
                let is_stale = |page: &Page| written.iter().any(|key| page.spans(key.as_bytes()));
                for page in pages.iter().filter(|page| !is_stale(page)) {
                    self.add(index, page.clone(), &mut evicted);
                }
            }
        }
        if evicted.is_empty() && self.is_full() && self.policy.weight() < self.policy.capacity() / 10 * 9 {
            self.is_full.store(false, Relaxed);
        }
        self.evict(evicted);
        Ok(pages?.into_iter().find(|page| place.is_before(&page.end)).expect("the pages reach the place"))
    }

    /// Holds a page that was loaded, unless another load has taken some of its keys meanwhile.
    fn add(&self, index: &mut Index, mut page: Arc<Page>, evicted: &mut Evicted) {
        let earlier = index.candidate(Place::JustBefore(page.end.as_bytes())).cloned();
        if earlier.as_ref().is_some_and(|earlier| earlier.end > page.start) {
            return;
        }

        // Reads of single keys leave small gaps, which would make for small pages and slow scans.
        if let Some(joined) = index.pages.get(&page.end).and_then(|later| page.joined(later)) {
            self.remove(index, &page.end);
            page = Arc::new(joined);
        }
        if let Some(joined) = earlier.and_then(|earlier| earlier.joined(&page)) {
            page = Arc::new(joined);
        }
        self.put(index, page, evicted);
    }

    /// Adds a page, or replaces the one that starts where it does.
    fn put(&self, index: &mut Index, page: Arc<Page>, evicted: &mut Evicted) {
        self.weigh(&page, evicted);
        index.pages.insert(page.start.clone(), page);
    }

    fn weigh(&self, page: &Page, evicted: &mut Evicted) {
        // The policy counts an entry that is replaced as evicted too.
        let left = self.policy.insert_with_lifecycle(page.start.clone(), page.memory_bytes());
        evicted.extend(left.into_iter().filter(|start| !self.policy.contains_key(start)));
    }

    fn remove(&self, index: &mut Index, start: &Key) {
        index.pages.remove(start);
        self.policy.remove(start);
    }

    /// The caller must hold no index's lock.
    fn evict(&self, evicted: Evicted) {
        for start in evicted {
            self.is_full.store(true, Relaxed);
            self.remove(&mut self.index(start.as_bytes()).write(), &start);
        }
    }

    /// Notes a key's new value, or with `None` its removal.
    pub fn set(&self, key: &[u8], value: Option<&[u8]>) {
        let mut evicted = Evicted::new();
        {
            let index = &mut *self.index(key).write();
            for written in index.loads.iter_mut().filter_map(|load| load.written.as_mut()) {
                written.push(Key::from_bytes(key));
            }

            let candidate = index.pages.range_mut(Place::At(key).starts()).next_back();
            let Some((_, page)) = candidate.filter(|(_, page)| key < page.end.as_bytes()) else { return };
            let (weighed, page) = (page.memory_bytes(), Arc::make_mut(page));
            page.set(key, value);
            if page.is_overfull() {
                page.split().into_iter().for_each(|part| self.put(index, Arc::new(part), &mut evicted));
            } else if page.memory_bytes() != weighed {
                self.weigh(page, &mut evicted);
            }
        }
        self.evict(evicted);
    }

    /// Drops every page that has keys in the range.
    pub fn clear(&self, start: &[u8], end: &[u8]) {
        for index in &self.indexes {
            let index = &mut *index.write();
            index.loads.iter_mut().for_each(|load| load.written = None);
            while let Some(page) = index.candidate(Place::JustBefore(end)).filter(|page| page.end.as_bytes() > start) {
                let start = page.start.clone();
                self.remove(index, &start);
            }
        }
    }
}
