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
    /// The counter and settings that it was reserved under.
    origin: Option<(u64, [i64; 3])>,
    generation: u64,
    next: i64,
    remaining: i64,
    size: i64,
    reserved_at: Duration,
    checked_at: Duration,
}

/// One node's blocks. Cheap to clone.
#[derive(Clone)]
pub struct Sequences {
    db: Db,
    blocks: Arc<parking_lot::Mutex<BTreeMap<Oid, Arc<tokio::sync::Mutex<Block>>>>>,
}

impl Sequences {
    pub fn new(db: Db) -> Self {
        Self { db, blocks: Arc::default() }
    }

    fn block(&self, sequence: &Sequence) -> Arc<tokio::sync::Mutex<Block>> {
        self.blocks.lock().entry(sequence.id).or_default().clone()
    }

    /// `nextval`. The caller checks privileges, here and below.
    pub async fn next(&self, sequence: &Sequence) -> Result<i64> {
        let block = self.block(sequence);
        let mut block = block.lock().await;
        let origin = Some((sequence.counter, [sequence.increment, sequence.min, sequence.max]));
        let now = self.db.env().monotonic();
        if block.origin != origin {
            *block = Block { origin, ..Block::default() };
        }
        if block.remaining > 0 && now > block.checked_at + TRUSTED {
            if self.state(sequence).await?.generation != block.generation {
                block.remaining = 0;
            }
            block.checked_at = now;
        }
        if block.remaining == 0 {
            let is_busy = now < block.reserved_at + BUSY;
            let size = if is_busy { block.size * 2 } else { block.size / 2 }.max(sequence.cache).min(BLOCK_VALUES_MAX);
            let (next, remaining, generation) = self.db.transact(|txn| reserve(txn, sequence, size)).await?;
            let now = self.db.env().monotonic();
            *block = Block { origin, generation, next, remaining, size, reserved_at: now, checked_at: now };
        }
        let value = block.next;
        block.next = value.wrapping_add(sequence.increment);
        block.remaining -= 1;
        Ok(value)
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

/// Takes up to `size` values. Returns the first, their number and the counter's generation.
async fn reserve(txn: Txn, sequence: &Sequence, size: i64) -> Result<(i64, i64, u64)> {
    let key = counter_key(sequence);
    let counter = decode(sequence, txn.get_for_update(&key).await?.as_deref())?;
    let (first, count) = next_block(sequence, counter, size)?;
    let last_value = first.wrapping_add((count - 1).wrapping_mul(sequence.increment));
    txn.put(key, encode(Counter { last_value, is_called: true, ..counter }))?;
    Ok((first, count, counter.generation))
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
