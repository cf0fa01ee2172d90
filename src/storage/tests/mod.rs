//! The engines against a model of versioned rows.

mod damage;
mod equivalence;
mod frozen;
mod log_pages;
mod power_cuts;
mod reclaiming;
mod simulated_disk;

use crate::expiry::Expiry;
use crate::versions::{self, Scanner};
use crate::{
    Batch, Bounds, CachedEngine, Column, DiskEngine, DiskSizes, GroupKey, Key, MemoryEngine, Span, StorageEngine,
};
use bytes::Bytes;
use henge_base::{ShardId, Timestamp};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

const SHARD: ShardId = ShardId(3);
const ROOT: u32 = 7;

fn open(directory: &Path) -> henge_base::Result<DiskEngine> {
    DiskEngine::open(directory, DiskSizes::with_cache(1 << 20))
}

fn write(engine: &dyn StorageEngine, key: &Key, at: u64, value: Option<Bytes>) {
    let mut batch = Batch::default();
    versions::write(&mut batch, key, Timestamp(at), &value, &versions::newest(engine, key.as_bytes()).unwrap());
    engine.write(batch).unwrap();
}

fn scan_in_pages(engine: &dyn StorageEngine, span: &Span, at: u64, reverse: bool) -> Vec<(Key, Bytes)> {
    let (mut rows, mut unread) = (Vec::new(), Some(span.range_in(SHARD)));
    while let Some(range) = unread {
        let visit = |key: &[u8], _, value: Option<&[u8]>| {
            rows.extend(value.map(|value| (Key::from_bytes(key), Bytes::copy_from_slice(value))));
            if rows.len() % 5 == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let group = if let Span::Group { group, .. } = span { Some(group) } else { None };
        unread = Scanner::within(engine, group, Timestamp(at)).scan(&range, reverse, visit).unwrap();
    }
    rows
}

fn agrees_with_a_model(engine: &dyn StorageEngine) {
    let mut random = SmallRng::seed_from_u64(1);
    let group = |byte: u8| GroupKey::in_shard(SHARD, ROOT, &[byte]);
    let some_byte = |random: &mut SmallRng| [0, 1, 2, 0xfe, 0xff][random.random_range(0..5)];
    let mut states = vec![BTreeMap::new()];
    for at in 1..600 {
        let key = group(some_byte(&mut random)).key(random.random_range(7..10), &[random.random_range(0..12) * 23]);
        let value = random.random_bool(0.7).then(|| Bytes::from(vec![at as u8; at as usize % 3]));
        write(engine, &key, at, value.clone());
        let mut state = states.last().unwrap().clone();
        state.insert(key, value);
        states.push(state);
    }
    for horizon in [0, 400] {
        engine.expire(Expiry { horizon: Timestamp(horizon), ..Expiry::default() });
        for _ in 0..200 {
            let (at, table, reverse) = (random.random_range(horizon..600), random.random_range(7..10), random.random());
            let bounds = Bounds {
                start: vec![some_byte(&mut random)],
                end: random.random_bool(0.5).then(|| vec![some_byte(&mut random)]),
            };
            let span = match random.random() {
                true => Span::Table { root: ROOT, table, groups: bounds },
                false => Span::Group { group: group(some_byte(&mut random)), table, rest: bounds },
            };
            let (range, state) = (span.range_in(SHARD), &states[at as usize]);
            let within = state.iter().filter(|(key, _)| range.spans(key.as_bytes()) && key.table() == table);
            let mut expected: Vec<_> = within.filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect();
            if reverse {
                expected.reverse();
            }
            assert_eq!(scan_in_pages(engine, &span, at, reverse), expected, "{span:?} at {at}");
            let chosen = group(some_byte(&mut random));
            let keys: Vec<_> = states[599]
                .keys()
                .filter(|key| key.group() == chosen && random.random_bool(0.4))
                .rev()
                .cloned()
                .collect();
            let found = versions::get_nearby(engine, keys.iter(), Timestamp(at))
                .unwrap()
                .into_iter()
                .map(|version| version.value);
            assert!(found.eq(keys.iter().map(|key| state.get(key).cloned().flatten())));
            for (key, value) in state.iter().take(20) {
                assert_eq!(versions::get(engine, key.as_bytes(), Timestamp(at)).unwrap().value, *value);
            }
        }
    }
}

#[test]
fn reads_of_any_time_match_a_model_in_memory() {
    agrees_with_a_model(&MemoryEngine::default());
}

#[test]
fn reads_of_any_time_match_a_model_on_disk() {
    let directory = tempfile::tempdir().unwrap();
    agrees_with_a_model(&open(directory.path()).unwrap());
}

#[test]
fn reads_of_any_time_match_a_model_through_the_cache() {
    agrees_with_a_model(&CachedEngine::new(Arc::new(MemoryEngine::default()), 1 << 20));
}

#[test]
fn expiry_bounds_the_versions_of_a_row_and_reclaims_dropped_tables() {
    let directory = tempfile::tempdir().unwrap();
    let engine = open(directory.path()).unwrap();
    let [kept, dropped] = [8, 9].map(|table| GroupKey::in_shard(SHARD, ROOT, &[1]).key(table, &[]));
    (1..=100).for_each(|at| [&kept, &dropped].into_iter().for_each(|key| write(&engine, key, at, Some(Bytes::new()))));
    let count = |column| {
        let mut cursor = engine.cursor(column);
        cursor.seek(&[]);
        std::iter::from_fn(|| cursor.pair().unwrap().is_some().then(|| cursor.next())).count()
    };
    assert_eq!((count(Column::Rows), count(Column::History)), (2, 198));
    engine.expire(Expiry { now: Timestamp(100), horizon: Timestamp(91), dropped: [9].into() });
    engine.compact();
    assert_eq!((count(Column::Rows), count(Column::History)), (1, 10));
}

#[test]
fn a_crash_of_the_engine_in_memory_keeps_what_was_synced_and_a_prefix_of_the_rest() {
    let engine = MemoryEngine::default();
    let keys = [1, 2, 3].map(|byte| GroupKey::in_shard(SHARD, ROOT, &[byte]).key(ROOT, &[]));
    keys.iter().for_each(|key| write(&engine, key, 1, Some(Bytes::new())));
    engine.sync_through(1);
    let survivors = |spared| {
        keys.clone().map(|key| engine.after_crash(spared).get(Column::Rows, key.as_bytes()).unwrap().is_some())
    };
    assert_eq!([survivors(0), survivors(1)], [[true, false, false], [true, true, false]]);
}

/// Stored keys depend on these values for ever.
#[test]
fn the_shard_hash_and_key_layout_are_frozen() {
    assert_eq!([&b""[..], b"a"].map(|values| GroupKey::hashed(64, 1, values).shard().0), [0xc2 % 64, 0x1f]);
    let key = GroupKey::in_shard(SHARD, ROOT, b"g").key(9, b"r");
    assert_eq!(key.as_bytes(), b"\0\x03\0\0\0\x07g\0\0\0\x09r\0\x07");
    assert_eq!((key.group().values(), key.table(), key.rest()), (&b"g"[..], 9, &b"r"[..]));
}
