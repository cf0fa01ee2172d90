//! The pages that are held, and how they stay true while others load and write.
//!
//! Each shard has an *index* from its pages' first keys to their numbers. The pages themselves are in one cache, which
//! evicts as it sees fit. An index entry whose page has gone is a miss, and is removed soon after. No two pages overlap.
//!
//! No lock is held while a page is read from the engine below. A write goes to that engine first, and here second.
//! A load announces itself before it reads, and each write then tells it which keys it wrote. So of a write and a load:
//!
//! - If the write comes here before the announcement, the load has read its rows.
//! - If it comes during the load, the load keeps no page that holds one of its keys.
//! - If it comes afterwards, it changes the new page. That does no harm if the load had read its rows already.

use super::page::{Change, PAGE_BYTES, Page, end_of};
use crate::key::shard_of;
use crate::{Column, Key, StorageEngine};
use henge_base::Result;
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// A page's bounds, and its places in the index and the cache.
const PAGE_OVERHEAD_BYTES: usize = 320;
/// Shards beyond this many share indexes.
const INDEXES: usize = 128;
const LOCK_BYTES_MIN: usize = 4 << 20;
const LOCKS_MAX: usize = 64;

type Number = u64;
/// Pages that have left the cache, and may still be in their indexes.
type Evicted = SmallVec<[(Number, Arc<Page>); 2]>;

pub struct Pages {
    indexes: Vec<RwLock<Index>>,
    cache: Cache<Number, Arc<Page>, Policy, FxBuildHasher, Policy>,
    last_number: AtomicU64,
    is_full: AtomicBool,
}

#[derive(Default)]
struct Index {
    starts: BTreeMap<Key, Number>,
    loads: Vec<Load>,
}

struct Load {
    number: Number,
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
}

#[derive(Clone)]
struct Policy;

impl Weighter<Number, Arc<Page>> for Policy {
    fn weight(&self, _: &Number, page: &Arc<Page>) -> u64 {
        (PAGE_OVERHEAD_BYTES + page.rows.size()) as u64
    }
}

impl Lifecycle<Number, Arc<Page>> for Policy {
    type RequestState = Evicted;

    fn begin_request(&self) -> Evicted {
        Evicted::new()
    }

    fn on_evict(&self, evicted: &mut Evicted, number: Number, page: Arc<Page>) {
        evicted.push((number, page));
    }
}

impl Index {
    /// The entry of the only page that could hold `place`.
    fn candidate(&self, place: Place) -> Option<(&Key, &Number)> {
        let last = match place {
            Place::At(key) => Included(key),
            Place::JustBefore(key) => Excluded(key),
        };
        self.starts.range::<[u8], _>((Unbounded, last)).next_back()
    }

    fn first_from(&self, key: &[u8]) -> Option<(&Key, &Number)> {
        self.starts.range::<[u8], _>((Included(key), Unbounded)).next()
    }
}

impl Pages {
    pub fn new(bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards((bytes / LOCK_BYTES_MIN).clamp(1, LOCKS_MAX))
            .estimated_items_capacity(bytes / PAGE_BYTES + 1)
            .weight_capacity(bytes as u64)
            .build()
            .expect("both capacities are given");
        Self {
            indexes: (0..INDEXES).map(|_| RwLock::default()).collect(),
            cache: Cache::with_options(options, Policy, FxBuildHasher, Policy),
            last_number: AtomicU64::new(0),
            is_full: AtomicBool::new(false),
        }
    }

    /// `key` is anything that begins with the shard.
    fn index(&self, key: &[u8]) -> &RwLock<Index> {
        &self.indexes[usize::from(shard_of(key).0) % INDEXES]
    }

    fn next_number(&self) -> Number {
        self.last_number.fetch_add(1, Relaxed)
    }

    /// Whether a new page is likely to push out another.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// `prefix` begins with the shard of the place.
    pub fn find(&self, prefix: &[u8], place: Place) -> Option<Arc<Page>> {
        let index = self.index(prefix).read();
        self.cache.get(index.candidate(place)?.1).filter(|page| place.is_before(&page.end))
    }

    /// Whether it holds any of the keys that begin with `prefix`.
    pub fn overlaps(&self, prefix: &[u8]) -> bool {
        let last = self.index(prefix).read().candidate(Place::JustBefore(end_of(prefix).as_bytes())).map(|(_, n)| *n);
        last.and_then(|number| self.cache.peek(&number)).is_some_and(|page| prefix < page.end.as_bytes())
    }

    /// Reads the page that holds `place`, and up to `count` in all if there is room before the next that is held.
    /// What it finds is good for this reader, whose read began before any write that it misses.
    pub fn load(&self, below: &dyn StorageEngine, prefix: &[u8], place: Place, count: usize) -> Result<Arc<Page>> {
        let (number, shard) = (self.next_number(), &prefix[..2]);
        let (gap_start, gap_end) = {
            let index = &mut *self.index(shard).write();
            let mut gap_start = Key::from_bytes(shard);
            if let Some(earlier) = self.candidate(index, place) {
                if place.is_before(&earlier.end) {
                    return Ok(earlier);
                }
                gap_start = gap_start.max(earlier.end.clone());
            }
            index.loads.push(Load { number, written: Some(Vec::new()) });
            let (Place::At(key) | Place::JustBefore(key)) = place;
            (gap_start, index.first_from(key).map_or(end_of(shard), |(next, _)| end_of(shard).min(next.clone())))
        };

        let read = || {
            let cursor = &mut *below.cursor(Column::Rows);
            let start = match place {
                Place::At(key) => Key::from_bytes(key),
                Place::JustBefore(key) => Page::start_before(cursor, key, &gap_start)?,
            };
            Page::read(cursor, start, &gap_end, |read, end| read >= count && place.is_before(end))
        };
        let pages = read().map(|pages| Vec::from_iter(pages.into_iter().map(Arc::new)));

        let mut evicted = Evicted::new();
        {
            let index = &mut *self.index(shard).write();
            let load = index.loads.iter().position(|load| load.number == number).expect("only a load removes itself");
            if let (Some(written), Ok(pages)) = (index.loads.swap_remove(load).written, &pages) {
                let is_stale = |page: &Page| written.iter().any(|key| (&page.start..&page.end).contains(&key));
                for page in pages.iter().filter(|page| !is_stale(page)) {
                    self.add(index, page.clone(), &mut evicted);
                }
            }
        }
        self.is_full.store(!evicted.is_empty() || (self.is_full() && !self.has_room()), Relaxed);
        self.forget(evicted);
        Ok(pages?.into_iter().find(|page| place.is_before(&page.end)).expect("the pages reach the place"))
    }

    fn has_room(&self) -> bool {
        self.cache.weight() < self.cache.capacity() / 10 * 9
    }

    /// The last page that begins before `place`, or at it. Entries of evicted pages that are in the way are removed.
    fn candidate(&self, index: &mut Index, place: Place) -> Option<Arc<Page>> {
        loop {
            let (start, number) = index.candidate(place)?;
            if let Some(page) = self.cache.peek(number) {
                return Some(page);
            }
            let start = start.clone();
            index.starts.remove(&start);
        }
    }

    /// Holds a page that was loaded, unless another load has taken some of its keys meanwhile.
    fn add(&self, index: &mut Index, mut page: Arc<Page>, evicted: &mut Evicted) {
        let earlier = self.candidate(index, Place::JustBefore(page.end.as_bytes()));
        if earlier.as_ref().is_some_and(|earlier| earlier.end > page.start) {
            return;
        }

        // Reads of single keys leave small gaps, which would make for small pages and slow scans.
        let later = index.starts.get(&page.end).and_then(|number| self.cache.peek(number));
        if let Some(joined) = later.and_then(|later| page.joined(&later)) {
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
        let number = *index.starts.entry(page.start.clone()).or_insert_with(|| self.next_number());
        self.put_numbered(number, page, evicted);
    }

    fn put_numbered(&self, number: Number, page: Arc<Page>, evicted: &mut Evicted) {
        // The cache counts a page that is replaced as evicted too.
        let mut left = self.cache.insert_with_lifecycle(number, page);
        left.retain(|(number, _)| !self.cache.contains_key(number));
        evicted.extend(left);
    }

    fn remove(&self, index: &mut Index, start: &Key) {
        if let Some(number) = index.starts.remove(start) {
            self.cache.remove(&number);
        }
    }

    /// The caller must hold no index's lock.
    fn forget(&self, evicted: Evicted) {
        for (number, page) in evicted {
            let starts = &mut self.index(page.start.as_bytes()).write().starts;
            if starts.get(&page.start) == Some(&number) && !self.cache.contains_key(&number) {
                starts.remove(&page.start);
            }
        }
    }

    /// Brings the pages up to date with changes that are in one shard and in rising order of keys.
    pub fn change(&self, mut changes: &[Change]) {
        let mut evicted = Evicted::new();
        {
            let index = &mut *self.index(changes[0].0).write();
            for written in index.loads.iter_mut().filter_map(|load| load.written.as_mut()) {
                written.extend(changes.iter().map(|(key, _)| Key::from_bytes(key)));
            }

            while let [(key, _), rest @ ..] = changes {
                let held = index.candidate(Place::At(key)).and_then(|(_, n)| Some((*n, self.cache.peek(n)?)));
                let Some((number, page)) = held.filter(|(_, page)| *key < page.end.as_bytes()) else {
                    changes = rest;
                    continue;
                };
                let within;
                (within, changes) = changes.split_at(changes.partition_point(|(key, _)| *key < page.end.as_bytes()));
                match page.changed(within) {
                    page if page.is_overfull() => {
                        page.split().into_iter().for_each(|part| self.put(index, Arc::new(part), &mut evicted));
                    }
                    page => self.put_numbered(number, Arc::new(page), &mut evicted),
                }
            }
        }
        self.forget(evicted);
    }

    /// Drops every page that has keys in the range.
    pub fn clear(&self, start: &[u8], end: &[u8]) {
        for index in &self.indexes {
            let index = &mut *index.write();
            index.loads.iter_mut().for_each(|load| load.written = None);
            while let Some(page) = self.candidate(index, Place::JustBefore(end)).filter(|it| it.end.as_bytes() > start)
            {
                self.remove(index, &page.start);
            }
        }
    }
}
