//! The cache, the backlog and the redo log together, against a plain ordered map.

use crate::versions::{self, Scanner};
use crate::{
    Batch, CachedEngine, Column, Cursor, DiskEngine, DiskSizes, GroupKey, Key, KeyRange, MemoryEngine, StorageEngine,
};
use henge_base::{ShardId, Timestamp};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const COLUMNS: [Column; 4] = [Column::Rows, Column::Rows, Column::Groups, Column::Log];

/// So small that backlogs move, log files are discarded and pages are evicted all the time.
fn open_tiny(directory: &Path) -> CachedEngine {
    let sizes = DiskSizes { block_cache_bytes: 1 << 20, backlog_bytes: 8 << 10, redo_file_bytes: 200 << 10 };
    CachedEngine::new(Arc::new(DiskEngine::open(directory, sizes).unwrap()), 48 << 10)
}

fn key(group: u8, row: u8) -> Key {
    // Some keys are too long to be held inline.
    GroupKey::in_shard(ShardId(u16::from(group % 3)), 7, &[group]).key(8, &vec![row; 1 + usize::from(row % 2) * 60])
}

fn some_key(random: &mut SmallRng) -> Key {
    key(random.random_range(0..24), random.random_range(0..12))
}

fn some_batch(seed: u64) -> Batch {
    let (mut random, mut batch) = (SmallRng::seed_from_u64(seed), Batch::default());
    let group = random.random_range(0..24);
    for _ in 0..random.random_range(1..8) {
        let column = COLUMNS[random.random_range(0..COLUMNS.len())];
        let key = if random.random() { key(group, random.random_range(0..12)) } else { some_key(&mut random) };
        match random.random_range(0..400) {
            0 => batch.delete_range(column, key.group().as_bytes(), &key.group().range().end),
            1..80 => batch.delete(column, &[key.as_bytes()]),
            80..84 => batch.put(column, &[key.as_bytes()], &[&[seed as u8; 9000]]),
            size => batch.put(column, &[key.as_bytes()], &[&vec![seed as u8; size % 50 * 8]]),
        }
    }
    batch
}

fn pairs(mut cursor: Box<dyn Cursor + '_>, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut pairs = Vec::new();
    cursor.seek(prefix);
    while let Some((key, value)) = cursor.pair().unwrap().filter(|(key, _)| key.starts_with(prefix)) {
        pairs.push((key.to_vec(), value.to_vec()));
        cursor.next();
    }
    pairs
}

/// What a cursor shows of the keys with `prefix` as it seeks and steps at random.
fn walk(mut cursor: Box<dyn Cursor + '_>, prefix: &[u8], seed: u64) -> Vec<Option<(Vec<u8>, Vec<u8>)>> {
    let (mut random, mut seen) = (SmallRng::seed_from_u64(seed), vec![None]);
    for _ in 0..60 {
        let is_on_a_row = seen.last().is_some_and(Option::is_some);
        let target = [prefix, &some_key(&mut random).as_bytes()[prefix.len()..]].concat();
        match random.random_range(0..if is_on_a_row { 12 } else { 2 }) {
            0 => cursor.seek(&target),
            1 => cursor.seek_before(&target),
            2..7 => cursor.next(),
            _ => cursor.previous(),
        }
        let pair = cursor.pair().unwrap().filter(|(key, _)| key.starts_with(prefix));
        seen.push(pair.map(|(key, value)| (key.to_vec(), value.to_vec())));
    }
    seen
}

fn contents(engine: &dyn StorageEngine) -> [Vec<(Vec<u8>, Vec<u8>)>; 4] {
    COLUMNS.map(|column| pairs(engine.cursor(column), &[]))
}

#[tokio::test]
async fn reads_match_a_map_and_a_restart_keeps_what_was_synced_and_a_prefix_of_the_rest() {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(1));
    let (mut engine, mut model) = (open_tiny(directory.path()), MemoryEngine::default());
    for step in 0..6000 {
        engine.write(some_batch(step)).unwrap();
        model.write(some_batch(step)).unwrap();
        let (key, column) = (some_key(&mut random), COLUMNS[random.random_range(0..COLUMNS.len())]);
        let group = key.group();
        match random.random_range(0..1000) {
            0..3 => {
                let unsynced_max = model.written();
                drop(engine);
                engine = open_tiny(directory.path());
                let found = contents(&engine);
                let mut prefixes = (0..=unsynced_max).map(|survivors| model.after_crash(survivors));
                model = prefixes.find(|prefix| contents(prefix) == found).expect("a prefix of the writes survives");
            }
            3..100 => futures::try_join!(engine.sync(), model.sync()).map(drop).unwrap(),
            100..110 => assert!(contents(&engine) == contents(&model), "step {step}"),
            110..300 => {
                let rows = |engine: &dyn StorageEngine| pairs(engine.rows_of(group.as_bytes()), group.as_bytes());
                assert!(rows(&engine) == rows(&model), "step {step}");
            }
            300..600 => {
                let shard = group.shard();
                let wander = |engine: &dyn StorageEngine| match step % 2 {
                    0 => walk(engine.rows_of(group.as_bytes()), group.as_bytes(), step),
                    _ => walk(engine.rows_in(shard), &shard.0.to_be_bytes(), step),
                };
                assert!(wander(&engine) == wander(&model), "step {step}");
            }
            _ => assert_eq!(engine.get(column, key.as_bytes()), model.get(column, key.as_bytes()), "step {step}"),
        }
    }
    let log_files = std::fs::read_dir(directory.path().join("redo")).unwrap().count();
    assert!(log_files < 8, "{log_files} log files are kept");
}

#[test]
fn a_read_never_misses_a_finished_write_while_pages_are_loaded_and_evicted() {
    const GROUPS: u64 = 40;
    let directory = tempfile::tempdir().unwrap();
    let (engine, finished) = (open_tiny(directory.path()), AtomicU64::new(0));
    let row_of = |number: u64| key((number % GROUPS) as u8, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in 1..=20_000_u64 {
                let mut batch = Batch::default();
                batch.put(Column::Rows, &[row_of(number).as_bytes()], &[&number.to_be_bytes(), &[0; 2000]]);
                engine.write(batch).unwrap();
                finished.store(number, SeqCst);
            }
        });
        while let latest @ ..20_000 = finished.load(SeqCst) {
            for number in latest.saturating_sub(GROUPS) + 1..=latest {
                let found = engine.get(Column::Rows, row_of(number).as_bytes()).unwrap().unwrap();
                assert!(u64::from_be_bytes(*found.first_chunk().unwrap()) >= number);
            }
        }
    });
}

#[test]
fn a_miss_finds_the_backlogs_rows_without_moving_it() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Arc::new(DiskEngine::open(directory.path(), DiskSizes::with_cache(1 << 20)).unwrap());
    let write = |row, value: Option<&[u8]>| {
        let mut batch = Batch::default();
        match value {
            Some(value) => batch.put(Column::Rows, &[key(0, row).as_bytes()], &[value]),
            None => batch.delete(Column::Rows, &[key(0, row).as_bytes()]),
        }
        disk.write(batch).unwrap();
    };
    (0..3).for_each(|row| write(row, Some(b"old")));
    disk.compact();
    [(1, Some(&b"new"[..])), (2, None), (3, Some(b"new"))].into_iter().for_each(|(row, value)| write(row, value));

    let engine = CachedEngine::new(disk.clone(), 1 << 20);
    let found = [0, 1, 2, 3].map(|row| engine.get(Column::Rows, key(0, row).as_bytes()).unwrap());
    assert_eq!(found, [Some("old".into()), Some("new".into()), None, Some("new".into())]);
    let shard = KeyRange::whole_shard(ShardId(0));
    assert_eq!(disk.lagging_rows(&shard.start, &shard.end).1.operations().count(), 3);
}

#[test]
fn a_scan_of_the_past_is_whole_while_its_rows_are_replaced() {
    let engine = CachedEngine::new(Arc::new(MemoryEngine::default()), 1 << 20);
    let keys = Vec::from_iter((0..100).map(|group| key(group, 0)).filter(|key| key.shard() == ShardId(0)));
    let write = |key: &Key, at: u8| {
        let (mut batch, old) = (Batch::default(), versions::newest(&engine, key.as_bytes()).unwrap());
        versions::write(&mut batch, key, Timestamp(at.into()), &Some(vec![at; 2000].into()), &old);
        engine.write(batch).unwrap();
    };
    keys.iter().for_each(|key| write(key, 1));

    // The history is first needed at the first row, before the others' old versions are in it.
    write(&keys[0], 2);
    let mut found = Vec::new();
    let visit = |_: &[u8], _, value: Option<&[u8]>| {
        if found.is_empty() {
            keys[1..].iter().for_each(|key| write(key, 2));
        }
        found.push(value.map(|value| value[0]));
        ControlFlow::Continue(())
    };
    Scanner::new(&engine, Timestamp(1)).scan(&KeyRange::whole_shard(ShardId(0)), false, visit).unwrap();
    assert_eq!(found, vec![Some(1); keys.len()]);
}
