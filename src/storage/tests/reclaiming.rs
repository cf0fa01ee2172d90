//! Room comes back on a node that no longer writes.

use crate::expiry::Expiry;
use crate::versions::{self, Version};
use crate::{Batch, Column, DiskEngine, DiskSizes, GroupKey, StorageEngine};
use henge_base::{ShardId, Timestamp};
use std::time::Duration;

fn is_empty(engine: &DiskEngine, column: Column) -> bool {
    let mut cursor = engine.cursor(column);
    cursor.seek(&[]);
    cursor.pair().unwrap().is_none()
}

#[test]
fn a_quiet_node_compacts_much_garbage_by_itself_and_a_little_when_hurried() {
    for (rows, is_hurried) in [(2000_u32, false), (5, true)] {
        let directory = tempfile::tempdir().unwrap();
        let engine = DiskEngine::open(directory.path(), DiskSizes::with_cache(1 << 20)).unwrap();
        let (mut batch, old) =
            (Batch::default(), Version { written_at: Timestamp(1), value: Some(vec![7; 100].into()) });
        for row in 0..rows {
            let key = GroupKey::in_shard(ShardId(0), 7, &row.to_be_bytes()).key(7, &[]);
            versions::write(&mut batch, &key, Timestamp(2), &None, &old);
        }
        engine.write(batch).unwrap();
        let is_clear = || is_empty(&engine, Column::Rows) && is_empty(&engine, Column::History);

        engine.expire(Expiry { now: Timestamp(3), ..Expiry::default() });
        assert!(!is_clear());
        engine.expire(Expiry { now: Timestamp(9), horizon: Timestamp(4), ..Expiry::default() });
        if is_hurried {
            assert!(!is_clear());
            engine.hurry();
        }
        let has_cleared = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            is_clear()
        });
        assert!(has_cleared, "{rows} rows");
    }
}

#[test]
fn a_seeker_finds_the_same_among_long_runs_of_deleted_keys() {
    let directory = tempfile::tempdir().unwrap();
    let engine = DiskEngine::open(directory.path(), DiskSizes::with_cache(1 << 20)).unwrap();
    let (mut batch, is_kept) = (Batch::default(), |number: &u32| number.is_multiple_of(100) || number % 1000 < 5);
    for number in 0..3000_u32 {
        match is_kept(&number) {
            true => batch.put(Column::History, &[&number.to_be_bytes()], &[&number.to_be_bytes()]),
            false => batch.delete(Column::History, &[&number.to_be_bytes()]),
        }
    }
    engine.write(batch).unwrap();

    let mut seeker = engine.seeker(Column::History);
    for (start, length) in (0..3000_u32).flat_map(|start| [(start, 1), (start, 60)]) {
        let expected =
            (start..3000.min(start + length)).find(is_kept).map(|number| number.to_be_bytes().to_vec().into());
        assert_eq!(seeker(&start.to_be_bytes(), &(start + length).to_be_bytes()).unwrap(), expected, "{start}");
    }
}
