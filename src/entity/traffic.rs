//! How often each entity group has lately been read and written at this node, in fixed memory.
//!
//! It is a count-min sketch: a group adds to two counters that its hash picks, and its count is the smaller. So a count
//! is never too low, and is too high only if busier groups share both counters. Counting takes no lock.

use henge_storage::GroupKey;
use henge_storage::reserved::FIRST_USER_OID;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use xxhash_rust::xxh3::xxh3_64;

const COUNTERS: usize = 1 << 16;

pub struct Sketch {
    counters: Box<[AtomicU32]>,
    /// Spares an idle node the halving.
    has_counts: AtomicBool,
}

impl Default for Sketch {
    fn default() -> Self {
        Self { counters: (0..COUNTERS).map(|_| AtomicU32::new(0)).collect(), has_counts: AtomicBool::new(false) }
    }
}

impl Sketch {
    fn counters(&self, group: &GroupKey) -> [&AtomicU32; 2] {
        let (hash, (first, second)) = (xxh3_64(group.as_bytes()), self.counters.split_at(COUNTERS / 2));
        [&first[hash as usize % first.len()], &second[(hash >> 32) as usize % second.len()]]
    }

    pub fn note(&self, group: &GroupKey) {
        if group.root() < FIRST_USER_OID {
            return;
        }
        for counter in self.counters(group) {
            if counter.fetch_add(1, Relaxed) == 0 {
                self.has_counts.store(true, Relaxed);
            }
        }
    }

    pub fn count(&self, group: &GroupKey) -> u32 {
        let [first, second] = self.counters(group);
        first.load(Relaxed).min(second.load(Relaxed))
    }

    pub fn halve(&self) {
        if !self.has_counts.swap(false, Relaxed) {
            return;
        }
        for counter in &self.counters {
            let count = counter.load(Relaxed);
            if count > 0 {
                counter.fetch_sub(count.div_ceil(2), Relaxed);
                self.has_counts.store(true, Relaxed);
            }
        }
    }
}

#[derive(Default)]
pub struct Traffic {
    pub reads: Sketch,
    pub writes: Sketch,
}
