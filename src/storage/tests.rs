//! Both engines against a model of versioned rows, and RocksDB against damage to its directory.

use super::expiry::Expiry;
use super::versions::{self, Scanner};
use super::{Batch, Bounds, Column, Engine, GroupKey, Key, MemoryEngine, RocksEngine, Span};
use crate::types::{ShardId, SqlState, Timestamp};
use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

const SHARD: ShardId = ShardId(3);
const ROOT: u32 = 7;

fn open(directory: &Path) -> crate::types::Result<RocksEngine> {
    RocksEngine::open(directory, 1 << 20)
}

fn write(engine: &dyn Engine, key: &Key, at: u64, value: Option<Bytes>) {
    let mut batch = Batch::default();
    versions::write(&mut batch, key, Timestamp(at), &value, &versions::newest(engine, key.as_bytes()).unwrap());
    engine.write(batch).unwrap();
}

fn scan_in_pages(engine: &dyn Engine, span: &Span, at: u64, reverse: bool) -> Vec<(Key, Bytes)> {
    let (mut rows, mut unread) = (Vec::new(), Some(span.range_in(SHARD)));
    while let Some(range) = unread {
        let visit = |key: &[u8], _, value: Option<&[u8]>| {
            rows.extend(value.map(|value| (Key::from_bytes(key.to_vec().into()), Bytes::copy_from_slice(value))));
            if rows.len() % 5 == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        unread = Scanner::new(engine, Timestamp(at)).scan(&range, reverse, visit).unwrap();
    }
    rows
}

fn agrees_with_a_model(engine: &dyn Engine) {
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
            let keys: Vec<_> = states[599].keys().filter(|_| random.random_bool(0.2)).rev().cloned().collect();
            let found =
                versions::get_nearby(engine, &keys, Timestamp(at)).unwrap().into_iter().map(|version| version.value);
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
fn reads_of_any_time_match_a_model_in_rocksdb() {
    let directory = tempfile::tempdir().unwrap();
    agrees_with_a_model(&open(directory.path()).unwrap());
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
fn a_crash_keeps_what_was_synced_and_a_prefix_of_the_rest() {
    let engine = MemoryEngine::default();
    let keys = [1, 2, 3].map(|byte| GroupKey::in_shard(SHARD, ROOT, &[byte]).key(ROOT, &[]));
    keys.iter().for_each(|key| write(&engine, key, 1, Some(Bytes::new())));
    engine.sync_through(1);
    let survivors = |spared| {
        keys.clone().map(|key| engine.after_crash(spared).get(Column::Rows, key.as_bytes()).unwrap().is_some())
    };
    assert_eq!([survivors(0), survivors(1)], [[true, false, false], [true, true, false]]);
}

/// A directory with 200 synced rows, which are in its write-ahead log or else in a table file.
async fn written_directory(flushed: bool) -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let engine = open(directory.path()).unwrap();
    for byte in 0..200 {
        write(&engine, &GroupKey::in_shard(SHARD, ROOT, &[byte]).key(ROOT, &[]), 1, Some(vec![byte; 50].into()));
    }
    engine.sync().await.unwrap();
    if flushed {
        engine.compact();
    }
    drop(engine);
    let files = fs::read_dir(directory.path().join("store")).unwrap().map(|entry| entry.unwrap().path());
    let file =
        files.filter(|path| path.extension() == Some(if flushed { "sst" } else { "log" }.as_ref())).max().unwrap();
    (directory, file)
}

fn count_rows(directory: &Path) -> crate::types::Result<usize> {
    let (engine, mut rows) = (open(directory)?, 0);
    let range = Span::Table { root: ROOT, table: ROOT, groups: Bounds::default() }.range_in(SHARD);
    Scanner::new(&engine, Timestamp::MAX).scan(&range, false, |_, _, _| {
        rows += 1;
        ControlFlow::Continue(())
    })?;
    Ok(rows)
}

#[tokio::test]
async fn a_log_or_table_file_that_is_shortened_damaged_or_gone_is_detected() {
    let damages: [fn(&Path, Vec<u8>); 3] = [
        |file, bytes| fs::write(file, &bytes[..bytes.len() / 2]).unwrap(),
        |file, bytes| fs::write(file, [&bytes[..500], &[!bytes[500]], &bytes[501..]].concat()).unwrap(),
        |file, _| fs::remove_file(file).unwrap(),
    ];
    for flushed in [false, true] {
        let (directory, _) = written_directory(flushed).await;
        // Twice, since recovery must be repeatable.
        assert_eq!([count_rows(directory.path()), count_rows(directory.path())], [Ok(200), Ok(200)]);
        for damage in damages {
            let (directory, file) = written_directory(flushed).await;
            damage(&file, fs::read(&file).unwrap());
            for _ in 0..2 {
                assert_eq!(count_rows(directory.path()).unwrap_err().code, SqlState::DATA_CORRUPTED, "{file:?}");
            }
        }
    }
}

#[test]
fn a_locked_foreign_or_newer_directory_is_refused() {
    let refusal = |directory: &Path| open(directory).err().unwrap().message.clone();
    let directory = tempfile::tempdir().unwrap();
    let engine = open(directory.path()).unwrap();
    assert!(refusal(directory.path()).contains("locked"));
    drop(engine);
    fs::write(directory.path().join("HENGE"), "henge format 2\n").unwrap();
    assert!(refusal(directory.path()).contains("newer release"));
    fs::remove_file(directory.path().join("HENGE")).unwrap();
    assert!(refusal(directory.path()).contains("not a Henge node's"));
}

/// Stored keys depend on these values for ever.
#[test]
fn the_shard_hash_and_key_layout_are_frozen() {
    assert_eq!([&b""[..], b"a"].map(|values| GroupKey::hashed(64, 1, values).shard().0), [0xc2 % 64, 0x1f]);
    let key = GroupKey::in_shard(SHARD, ROOT, b"g").key(9, b"r");
    assert_eq!(key.as_bytes(), b"\0\x03\0\0\0\x07g\0\0\0\x09r\0\x07");
    assert_eq!((key.group().values(), key.table(), key.rest()), (&b"g"[..], 9, &b"r"[..]));
}
