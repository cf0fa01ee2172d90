//! Pages of the journal: bounded in bytes, and together whole.

use super::{ROOT, write};
use crate::journal::{self, LogEntry};
use crate::payload::{Author, Write};
use crate::{Batch, GroupKey, MemoryEngine, StorageEngine};
use bytes::Bytes;
use henge_base::{ShardId, Timestamp, TxnId};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const PAGE_BYTES: usize = 5000;
const END: Timestamp = Timestamp(200);

fn group(shard: u16) -> GroupKey {
    GroupKey::in_shard(ShardId(shard), ROOT, &[1])
}

/// Each time has a transaction over some of four shards. Returns the time and shard of every entry.
fn fill(engine: &MemoryEngine) -> Vec<(u64, u16)> {
    let (mut random, mut written) = (SmallRng::seed_from_u64(1), Vec::new());
    for (at, shard) in (1..=END.0 + 10).flat_map(|at| (0..4).map(move |shard| (at, shard))) {
        if random.random_bool(0.6) {
            continue;
        }
        let (key, value) = (group(shard).key(ROOT, &[]), Some(Bytes::from(vec![0; 1 << random.random_range(0..13)])));
        write(engine, &key, at, value.clone());
        let (mut batch, txn) = (Batch::default(), TxnId(at));
        let author = Author { txn, attempt: txn, priority: txn, role: 0, spans_groups: true };
        let writes = [Write { key, new: value, old: Default::default() }];
        journal::append(&mut batch, &group(shard), at, Timestamp(at), &author, &writes);
        engine.write(batch).unwrap();
        written.push((at, shard));
    }
    written
}

fn take(page: &[LogEntry], seen: &mut Vec<(u64, u16)>) {
    let last = page.last().map(|entry| entry.committed_at);
    let before_the_last = page.iter().filter(|entry| Some(entry.committed_at) < last);
    assert!(before_the_last.map(LogEntry::bytes).sum::<usize>() < PAGE_BYTES);
    seen.extend(page.iter().map(|entry| (entry.committed_at.0, entry.group.shard().0)));
}

#[test]
fn pages_of_shards_end_soon_after_they_are_full_and_miss_nothing() {
    let engine = MemoryEngine::default();
    let mut expected = fill(&engine);
    expected.retain(|(at, shard)| *at <= END.0 && *shard != 1);
    let (mut after, mut seen) = (journal::LogPlace::after(Timestamp::ZERO), Vec::new());
    while after.complete_through() < END {
        let page;
        (page, after) =
            journal::of_shards(&engine, &[3, 0, 2].map(ShardId), crate::key::ANY_TABLE, &after, END, PAGE_BYTES)
                .unwrap();
        take(&page, &mut seen);
    }
    assert_eq!(seen, expected);
}

#[test]
fn pages_of_a_group_do_the_same() {
    let engine = MemoryEngine::default();
    let mut expected = fill(&engine);
    expected.retain(|(at, shard)| *at <= END.0 && *shard == 1);
    let (mut after, mut seen) = (Some(0), Vec::new());
    while let Some(position) = after {
        let page = journal::of_group(&engine, &group(1), position, Timestamp::ZERO..=END, 256, PAGE_BYTES).unwrap();
        take(&page, &mut seen);
        after = page.last().map(|entry| entry.position);
    }
    assert_eq!(seen, expected);
}
