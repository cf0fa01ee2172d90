//! Spares a node the parsing and planning of texts that come again and again.

use super::prepared::Parsed;
use super::shape::shapes;
use crate::parse::{self, Statement};
use henge_base::{Oid, Result};
use henge_value::DataType;
use parking_lot::Mutex;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

const STATEMENTS_MAX: usize = 1024;
const TEXT_BYTES_MAX: usize = 16 << 10;
const TOTAL_BYTES_MAX: usize = 1 << 20;
const SIGHTINGS: usize = 4096;

pub struct StatementCache(Mutex<Entries>);

struct Entries {
    by_hash: Cache<u64, Entry, ByText, FxBuildHasher>,
    /// Hashes seen once. Texts with constants in them seldom come back, and are not worth an eviction.
    sightings: FxHashMap<usize, u64>,
}

struct Entry {
    database: Oid,
    parsed: Arc<Parsed>,
}

/// A short text counts as its share of the cache, so that one limit bounds both the bytes and the statements.
#[derive(Clone)]
struct ByText;

impl quick_cache::Weighter<u64, Entry> for ByText {
    fn weight(&self, _: &u64, entry: &Entry) -> u64 {
        entry.parsed.text.len().max(TOTAL_BYTES_MAX / STATEMENTS_MAX) as u64
    }
}

impl Default for StatementCache {
    fn default() -> Self {
        let by_hash =
            Cache::with(STATEMENTS_MAX, TOTAL_BYTES_MAX as u64, ByText, FxBuildHasher, DefaultLifecycle::default());
        Self(Mutex::new(Entries { by_hash, sightings: FxHashMap::default() }))
    }
}

impl StatementCache {
    pub fn parse(
        &self,
        text: &str,
        declared: &[Option<DataType>],
        database: Oid,
        user: Oid,
    ) -> Result<SmallVec<[Arc<Parsed>; 1]>> {
        let seed = declared.iter().fold(u64::from(database) << 32 | u64::from(user), |seed, data_type| {
            seed.wrapping_mul(31).wrapping_add(data_type.map_or(0, DataType::oid).into())
        });
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), seed);
        let seen_before = {
            let mut entries = self.0.lock();
            match entries.by_hash.get(&hash) {
                Some(it) if it.database == database && *it.parsed.text == *text && it.parsed.declared == declared => {
                    return Ok(smallvec![it.parsed.clone()]);
                }
                _ => entries.sightings.insert(hash as usize % SIGHTINGS, hash) == Some(hash),
            }
        };

        let statements = parse::parse(text)?;
        let text = Arc::<str>::from(text);
        let script: SmallVec<[_; 1]> =
            statements.into_iter().map(|it| Parsed::new(text.clone(), it, declared)).collect();
        for (parsed, shape) in script.iter().zip(shapes(&text, script.len())) {
            parsed.shape.get_or_init(|| shape);
        }
        if let [parsed] = &script[..]
            && seen_before
            && is_cacheable(parsed)
        {
            self.0.lock().by_hash.insert(hash, Entry { database, parsed: Arc::clone(parsed) });
        }
        Ok(script)
    }
}

/// Constants such as `'now'` are read when a statement is planned, so their plans must not be shared.
fn is_cacheable(parsed: &Parsed) -> bool {
    let names_a_moment = || {
        let text = parsed.text.to_ascii_lowercase();
        let mut constants = text.split(['\'', '$']).skip(1).map(str::trim_start);
        constants.any(|it| ["now", "today", "tomorrow", "yesterday"].iter().any(|word| it.starts_with(word)))
    };
    matches!(parsed.statement, Statement::Query(_) | Statement::Command(_))
        && parsed.text.len() <= TEXT_BYTES_MAX
        && !names_a_moment()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_in_use_outlives_a_flood_of_others() {
        let cache = StatementCache::default();
        let parse = |text: &str| cache.parse(text, &[], 1, 1).unwrap().remove(0);
        parse("SELECT 0");
        let cached = parse("SELECT 0");
        for number in 1..3 * STATEMENTS_MAX {
            parse(&format!("SELECT {number}"));
            parse(&format!("SELECT {number}"));
            assert!(Arc::ptr_eq(&parse("SELECT 0"), &cached), "dropped after {number} others");
        }
        assert!((STATEMENTS_MAX / 2..=STATEMENTS_MAX).contains(&cache.0.lock().by_hash.len()));
    }
}
