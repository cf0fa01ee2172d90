//! A Bloom filter of a layer's keys, so that the search for a key that was never written seldom reads a file.
//!
//! A key sets one bit in each word of one block, so a test costs a single cache miss.

use xxhash_rust::xxh3::xxh3_128;

const WORDS_PER_BLOCK: usize = 8;
/// This gives each key two bytes, and lets about one absent key in 800 through.
const KEYS_PER_BLOCK: usize = 16;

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
        (hash.block % self.0.len() as u64) as usize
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
