//! Sequences.
//!
//! A sequence's counter is a row in the system shard, changed by transactions of its own, so that a rollback never
//! takes a value back. A node reserves a block of values at a time and hands them out from memory. Blocks start at
//! one value and double while they are used up quickly: a quiet sequence counts 1, 2, 3 across the whole cluster,
//! and a busy one costs a commit per few thousand values. Values from one node always come in order.

use crate::Sequence;
use henge_base::{Oid, Result, ShardId, err};
use henge_entity::{Db, Txn};
use henge_storage::reserved::SEQUENCES;
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const FORMAT_VERSION: u8 = 1;
const BLOCK_VALUES_MAX: i64 = 8192;
/// Dropping the block of an older counter can only leave a gap.
const COUNTERS_KEPT: usize = 8;
/// A block used up within this time is followed by a larger one.
const BUSY: Duration = Duration::from_millis(100);
/// How long a node may go on using its block after `setval` on another node.
const TRUSTED: Duration = Duration::from_secs(1);

/// A sequence's durable state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub last_value: i64,
    /// If not, `last_value` is the next value.
    pub is_called: bool,
    /// Counts the calls of `setval`, each of which voids every block.
    generation: u64,
}

#[derive(Default)]
struct Block {
    /// The increment and limits that it was reserved under.
    settings: Option<[i64; 3]>,
    generation: u64,
    /// The last value that it gave, and the last that it holds.
    given: i64,
    end: i64,
    remaining: i64,
    size: i64,
    reserved_at: Duration,
    checked_at: Duration,
}

impl Block {
    /// The counter without this block's unused values, if no block has been reserved after this one. Every value
    /// that any node has given is still at or before it, since this block's first was given at once.
    fn without_unused(&self, counter: Counter) -> Counter {
        let is_latest = counter == Counter { last_value: self.end, is_called: true, generation: self.generation };
        if self.remaining > 0 && is_latest { Counter { last_value: self.given, ..counter } } else { counter }
    }
}

type SharedBlock = Arc<tokio::sync::Mutex<Block>>;

/// One node's blocks. Cheap to clone.
#[derive(Clone)]
pub struct Sequences {
    db: Db,
    /// For each sequence, by counter. RESTART makes a new counter, and a rollback brings the old one back.
    blocks: Arc<parking_lot::Mutex<BTreeMap<Oid, BTreeMap<u64, SharedBlock>>>>,
}

impl Sequences {
    pub fn new(db: Db) -> Self {
        Self { db, blocks: Arc::default() }
    }

    fn block(&self, sequence: &Sequence) -> SharedBlock {
        let mut blocks = self.blocks.lock();
        let by_counter = blocks.entry(sequence.id).or_default();
        if by_counter.len() >= COUNTERS_KEPT && !by_counter.contains_key(&sequence.counter) {
            by_counter.pop_first();
        }
        by_counter.entry(sequence.counter).or_default().clone()
    }

    /// `nextval`. The caller checks privileges, here and below.
    pub async fn next(&self, sequence: &Sequence) -> Result<i64> {
        let block = self.block(sequence);
        let mut block = block.lock().await;
        let settings = Some([sequence.increment, sequence.min, sequence.max]);
        let now = self.db.env().monotonic();
        if block.remaining > 0 && now > block.checked_at + TRUSTED {
            if self.state(sequence).await?.generation != block.generation {
                block.remaining = 0;
            }
            block.checked_at = now;
        }
        if block.remaining > 0 && block.settings == settings {
            block.given = block.given.wrapping_add(sequence.increment);
            block.remaining -= 1;
            return Ok(block.given);
        }

        // The old block may hand back its unused values. It is emptied first, so that it cannot give them too if
        // the commit's outcome is unknown.
        let old = std::mem::take(&mut *block);
        let is_busy = now < old.reserved_at + BUSY && old.settings == settings;
        let size = if is_busy { old.size * 2 } else { old.size / 2 }.max(sequence.cache).min(BLOCK_VALUES_MAX);
        let (given, count, counter) = self.db.transact(|txn| reserve(txn, sequence, &old, size)).await?;
        let (now, Counter { last_value: end, generation, .. }) = (self.db.env().monotonic(), counter);
        *block =
            Block { settings, generation, given, end, remaining: count - 1, size, reserved_at: now, checked_at: now };
        Ok(given)
    }

    /// For each sequence that has been used, a value at or beyond all that it has given. It is the last one given
    /// if this node reserved the latest block.
    pub async fn last_values(&self, sequences: &[Arc<Sequence>]) -> Result<Vec<Option<i64>>> {
        let read = |txn: Txn| async move {
            let mut counters = Vec::new();
            for sequence in sequences {
                counters.push(read_counter(&txn, sequence).await?);
            }
            Ok(counters)
        };
        let mut last_values = Vec::new();
        for (sequence, counter) in sequences.iter().zip(self.db.transact(read).await?) {
            let counter = self.block(sequence).lock().await.without_unused(counter);
            last_values.push(counter.is_called.then_some(counter.last_value));
        }
        Ok(last_values)
    }

    /// `setval`.
    pub async fn set(&self, sequence: &Sequence, last_value: i64, is_called: bool) -> Result<()> {
        let Sequence { name, min, max, .. } = sequence;
        if !(min..=max).contains(&&last_value) {
            return Err(err!(
                NUMERIC_VALUE_OUT_OF_RANGE,
                "setval: value {last_value} is out of bounds for sequence \"{name}\" ({min}..{max})"
            ));
        }
        let block = self.block(sequence);
        let mut block = block.lock().await;
        *block = Block::default();
        let write = |txn: Txn| async move {
            let key = counter_key(sequence);
            let generation = decode(sequence, txn.get_for_update(&key).await?.as_deref())?.generation + 1;
            txn.put(key, encode(Counter { last_value, is_called, generation }))
        };
        self.db.transact(write).await
    }

    /// The stored counter, which is at or beyond every value handed out.
    pub async fn state(&self, sequence: &Sequence) -> Result<Counter> {
        self.db.transact(|txn| async move { read_counter(&txn, sequence).await }).await
    }
}

/// Where the counter is stored. Without a row there, the sequence is unused.
pub fn counter_key(sequence: &Sequence) -> Key {
    GroupKey::in_shard(ShardId::SYSTEM, SEQUENCES, &sequence.counter.to_be_bytes()).key(SEQUENCES, &[])
}

pub async fn read_counter(txn: &Txn, sequence: &Sequence) -> Result<Counter> {
    decode(sequence, txn.get(&counter_key(sequence)).await?.as_deref())
}

/// Takes up to `size` values. Returns the first, their number and the counter after them.
async fn reserve(txn: Txn, sequence: &Sequence, old: &Block, size: i64) -> Result<(i64, i64, Counter)> {
    let key = counter_key(sequence);
    let counter = old.without_unused(decode(sequence, txn.get_for_update(&key).await?.as_deref())?);
    let (first, count) = next_block(sequence, counter, size)?;
    let last_value = first.wrapping_add((count - 1).wrapping_mul(sequence.increment));
    let counter = Counter { last_value, is_called: true, ..counter };
    txn.put(key, encode(counter))?;
    Ok((first, count, counter))
}

fn next_block(sequence: &Sequence, counter: Counter, size: i64) -> Result<(i64, i64)> {
    let increment = i128::from(sequence.increment);
    let (start, limit, word) =
        if increment > 0 { (sequence.min, sequence.max, "maximum") } else { (sequence.max, sequence.min, "minimum") };
    let mut first = i128::from(counter.last_value) + if counter.is_called { increment } else { 0 };
    if !(i128::from(sequence.min)..=i128::from(sequence.max)).contains(&first) {
        if !sequence.cycle {
            let name = &sequence.name;
            return Err(err!(
                SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
                "nextval: reached {word} value of sequence \"{name}\" ({limit})"
            ));
        }
        first = i128::from(start);
    }
    let available = (i128::from(limit) - first) / increment + 1;
    Ok((first as i64, available.min(i128::from(size)) as i64))
}

fn encode(counter: Counter) -> bytes::Bytes {
    postcard::to_stdvec(&(FORMAT_VERSION, counter)).expect("a counter is plain data").into()
}

fn decode(sequence: &Sequence, stored: Option<&[u8]>) -> Result<Counter> {
    match stored.map(postcard::from_bytes) {
        None => Ok(Counter { last_value: sequence.first, is_called: false, generation: 0 }),
        Some(Ok((FORMAT_VERSION, counter))) => Ok(counter),
        Some(_) => Err(err!(DATA_CORRUPTED, "the counter of sequence \"{}\" is unreadable", sequence.name)),
    }
}
