//! A Bloom filter: a set of keys that may answer yes for a key that it lacks, and never no for one that it has.
//!
//! A key sets one bit in each word of one block, so a test costs a single cache miss. Filters travel between nodes, so
//! the choice of bits is part of the cluster's version.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

const WORDS_PER_BLOCK: usize = 8;
/// This gives each key two bytes, and lets about one absent key in 800 through.
const KEYS_PER_BLOCK: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Filter(Box<[[u32; WORDS_PER_BLOCK]]>);

/// It serves for any number of filters.
#[derive(Clone, Copy)]
pub struct KeyHash {
    block: u64,
    bits: [u8; WORDS_PER_BLOCK],
}

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        let hash = xxh3_128(key);
        Self { block: (hash >> 64) as u64, bits: (hash as u64).to_ne_bytes() }
    }

    fn masks(self) -> [u32; WORDS_PER_BLOCK] {
        self.bits.map(|bit| 1 << (bit % 32))
    }
}

impl Filter {
    pub fn for_keys(count: usize) -> Self {
        Self(vec![[0; WORDS_PER_BLOCK]; count / KEYS_PER_BLOCK + 1].into())
    }

    fn place(&self, hash: KeyHash) -> usize {
        // The high half of the product is as even as a remainder, and needs no division.
        ((u128::from(hash.block) * self.0.len() as u128) >> 64) as usize
    }

    pub fn insert(&mut self, hash: KeyHash) {
        let place = self.place(hash);
        self.0[place].iter_mut().zip(hash.masks()).for_each(|(word, mask)| *word |= mask);
    }

    pub fn may_hold(&self, hash: KeyHash) -> bool {
        self.0[self.place(hash)].iter().zip(hash.masks()).all(|(word, mask)| word & mask != 0)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
