//! Running totals of a node's statements.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub const LATENCY_BUCKETS: usize = 28;

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub statements: u64,
    pub errors: u64,
    /// Autocommit statements that were run again after a conflict.
    pub retries: u64,
    /// Those open now.
    pub sessions: usize,
    pub transactions: usize,
    pub latency_micros_sum: u64,
    /// Bucket `i` counts the statements that took up to 2^i microseconds and fit no earlier one.
    /// The last has no upper bound.
    pub latency_buckets: [u64; LATENCY_BUCKETS],
}

#[derive(Default)]
pub struct Counters {
    errors: AtomicU64,
    retries: AtomicU64,
    latency_micros_sum: AtomicU64,
    latency_buckets: [AtomicU64; LATENCY_BUCKETS],
}

impl Counters {
    pub fn count_statement(&self, latency: Duration) {
        let micros = latency.as_micros() as u64;
        let bucket = micros.next_power_of_two().ilog2() as usize;
        self.latency_buckets[bucket.min(LATENCY_BUCKETS - 1)].fetch_add(1, Relaxed);
        self.latency_micros_sum.fetch_add(micros, Relaxed);
    }

    pub fn count_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    pub fn totals(&self, sessions: usize, transactions: usize) -> Totals {
        let latency_buckets = self.latency_buckets.each_ref().map(|bucket| bucket.load(Relaxed));
        Totals {
            statements: latency_buckets.iter().sum(),
            errors: self.errors.load(Relaxed),
            retries: self.retries.load(Relaxed),
            sessions,
            transactions,
            latency_micros_sum: self.latency_micros_sum.load(Relaxed),
            latency_buckets,
        }
    }
}
