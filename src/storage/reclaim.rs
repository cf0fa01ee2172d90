//! Deciding when to rewrite the whole store in order to get room back.
//!
//! A busy node's own compactions drop what has expired. A quiet one makes none, and would keep the history of its last
//! busy spell until the daily rewrite. Whatever was written before the horizon has by now expired or replaced something
//! that has, so its size serves as an estimate of the garbage.

use crate::expiry::Expiry;
use henge_base::Timestamp;
use std::collections::VecDeque;

/// A node is quiet if it writes less than this between two calls of `advance`.
const QUIET_BYTES_MAX: u64 = 64 << 10;
/// A rewrite should win back at least one part in this many, so that its cost follows what was written.
const STORED_PER_GARBAGE_MAX: u64 = 8;
const GARBAGE_BYTES_MIN: u64 = 16 << 10;
const SAMPLES_MAX: usize = 1024;

/// The sizes count all bytes written since the store was opened.
pub struct Garbage {
    written: u64,
    written_at_last_look: u64,
    /// How much had been written by each time, oldest first.
    samples: VecDeque<(Timestamp, u64)>,
    expired: u64,
    compacted: u64,
    /// Whether the store may hold garbage from before it was opened.
    has_inherited: bool,
}

impl Garbage {
    pub fn new(has_inherited: bool) -> Self {
        Self { written: 0, written_at_last_look: 0, samples: VecDeque::new(), expired: 0, compacted: 0, has_inherited }
    }

    pub fn note_written(&mut self, bytes: u64) {
        self.written += bytes;
    }

    /// Returns whether a rewrite is worth its cost now.
    pub fn advance(&mut self, expiry: &Expiry, stored_bytes: u64) -> bool {
        let lately = self.written - std::mem::replace(&mut self.written_at_last_look, self.written);
        if lately > 0 {
            if self.samples.len() == SAMPLES_MAX {
                // Every second sample goes, and its bytes expire with the next.
                self.samples = self.samples.iter().copied().skip(1).step_by(2).collect();
            }
            self.samples.push_back((expiry.now, self.written));
        }
        while let Some((_, written)) = self.samples.pop_front_if(|(time, _)| *time < expiry.horizon) {
            self.expired = written;
        }

        let garbage = self.expired - self.compacted;
        lately < QUIET_BYTES_MAX && garbage >= GARBAGE_BYTES_MIN.max(stored_bytes / STORED_PER_GARBAGE_MAX)
    }

    pub fn is_any(&self) -> bool {
        self.has_inherited || self.expired > self.compacted
    }

    pub fn note_compaction(&mut self) {
        self.compacted = self.expired;
        self.has_inherited = false;
    }
}
