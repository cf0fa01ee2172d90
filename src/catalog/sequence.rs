//! Sequences.
//!
//! A sequence's counter is a row in the system shard, changed by transactions of its own, so that a rollback never
//! takes a value back. A node reserves a block of values at a time and hands them out from memory. Blocks start at
//! one value and double while they are used up quickly: a quiet sequence counts 1, 2, 3 across the whole cluster,
//! and a busy one costs a commit per few thousand values. Where that commit crosses sites, a node that takes two
//! blocks in a row reserves ahead, however quiet it is. Values from one node always come in order.
//!
//! A leased replica of the system shard hears of every change to a counter before anyone sees it. So before each value
//! it can tell, with no message, that its block is still good. It drops the block after a `setval`. It also drops a
//! quiet one once another node has reserved a later block, so that values go on rising. Any other node looks at the
//! counter once a second, and where there are such nodes, `setval` waits that long.
//!
//! A node that cannot reach the system shard goes on with the values that it has reserved. It cannot tell an outage from
//! a partition, behind which a `setval` may run. So with several replica groups, `setval` also raises a count in the
//! catalog, which every group has a current copy of, and a block is good for as long as that count is what it was before
//! the counter was last read. A sequence with a large CACHE keeps a spare block for such times.
//!
//! RESTART gives a sequence a new counter, and deletes the old one's row. A statement that was planned earlier may
//! still come for that row. It must not take it for unused and count from the start again, so it is sent on to the
//! sequence's *successor*: its definition in the current catalog.

use crate::merge::HEADER_PART;
use crate::{Catalog, Sequence, TxnCatalog};
use henge_base::cluster::{Directory, ReplicaKind};
use henge_base::{Oid, Result, ShardId, SqlState, Timestamp, err};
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
/// A reservation that takes this long has crossed sites.
const SLOW: Duration = Duration::from_millis(40);
const VALUES_RESERVED_AHEAD: i64 = 32;
/// How long a node that cannot watch a counter goes on using its block without a look at it.
const TRUSTED: Duration = Duration::from_secs(1);
/// How long a node that has values in hand waits for the system shard, and how long it then does without.
const COUNTER_AWAITED_FOR: Duration = Duration::from_secs(1);
const COUNTER_DONE_WITHOUT_FOR: Duration = Duration::from_secs(10);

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
    /// The lesser of the last two reservations' durations, and the last one's.
    reserving_took: Duration,
    last_reserving_took: Duration,
    used_at: Duration,
    /// When the counter was last read, and a time through which that read saw every change.
    checked_at: Duration,
    checked_through: Timestamp,
    /// Whether another node has reserved a later block.
    is_overtaken: bool,
    /// With several replica groups, the catalog's count of `setval`s from before the counter was last read.
    setvals: Option<u64>,
    /// Until then, the system shard is taken to be out of reach.
    cut_off_until: Duration,
    /// The first value, the size and the last value of the block that is to follow.
    spare: Option<(i64, i64, i64)>,
    /// Set once the counter is found to be gone.
    successor: Option<Arc<Sequence>>,
}

/// What came of a transaction on a counter.
enum Outcome<T> {
    Done(T),
    Restarted(Arc<Sequence>),
}

impl Block {
    fn take_value(&mut self, increment: i64) -> i64 {
        let value = self.given.wrapping_add(increment);
        (self.given, self.remaining) = (value, self.remaining - 1);
        if let Some((first, count, end)) = self.spare.take_if(|_| self.remaining == 0) {
            (self.given, self.remaining, self.end) = (first.wrapping_sub(increment), count, end);
        }
        value
    }

    /// The counter without this block's unused values, if no block has been reserved after this one. Every value
    /// that any node has given is still at or before it, since this block's first was given at once.
    fn without_unused(&self, counter: Counter) -> Counter {
        if self.remaining > 0 && self.is_latest(counter) {
            Counter { last_value: self.given, ..counter }
        } else {
            counter
        }
    }

    fn is_latest(&self, counter: Counter) -> bool {
        counter == Counter { last_value: self.end, is_called: true, generation: self.generation }
    }

    /// Values that are asked for more often than this are worth a block. A client far from the other sites is slower.
    fn busy_interval(&self) -> Duration {
        BUSY.max(self.reserving_took * 3)
    }

    /// How many values the next block should have, given the counter as it is now.
    fn next_size(&self, counter: Counter, now: Duration) -> i64 {
        let is_busy = now < self.used_at + self.busy_interval() && self.remaining == 0;
        let was_brief = now < self.reserved_at + BUSY.max(self.reserving_took * 50);
        let is_far = self.reserving_took >= SLOW;
        let size = if is_busy && was_brief { self.size.saturating_mul(2) } else { self.size / 2 };
        match (is_far, self.is_latest(counter)) {
            (true, true) => size.max(VALUES_RESERVED_AHEAD),
            (_, false) if !is_busy => 1,
            _ => size,
        }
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

    /// `nextval`, for a statement of the transaction `caller`, which checks privileges here and below.
    pub async fn next(&self, sequence: &Sequence, caller: &Txn) -> Result<i64> {
        let mut successor = None;
        loop {
            match self.next_of_counter(successor.as_deref().unwrap_or(sequence), caller).await? {
                Outcome::Done(value) => return Ok(value),
                Outcome::Restarted(newer) => successor = Some(newer),
            }
        }
    }

    async fn next_of_counter(&self, sequence: &Sequence, caller: &Txn) -> Result<Outcome<i64>> {
        let block = self.block(sequence);
        let mut block = block.lock().await;
        if let Some(successor) = &block.successor {
            return Ok(Outcome::Restarted(successor.clone()));
        }

        let settings = Some([sequence.increment, sequence.min, sequence.max]);
        let now = self.db.env().monotonic();
        if block.remaining > 0 {
            self.check(&mut block, sequence).await?;
        }
        let would_fall_behind =
            block.is_overtaken && now >= block.used_at + block.busy_interval() && !is_stocked(sequence);
        if block.remaining > 0 && block.settings == settings && !would_fall_behind {
            let is_low = is_stocked(sequence) && block.remaining <= sequence.cache / 2 && block.spare.is_none();
            if is_low && block.setvals.is_some() && now >= block.cut_off_until {
                Box::pin(self.reserve_spare(&mut block, sequence, caller)).await;
            }
            block.used_at = now;
            return Ok(Outcome::Done(block.take_value(sequence.increment)));
        }

        // The old block may hand back its unused values. It is emptied first, so that it cannot give them too if
        // the commit's outcome is unknown.
        let (old, setvals) = (std::mem::take(&mut *block), self.known_setvals());
        let (given, count, counter) = match self.db.transact(|txn| reserve(txn, sequence, caller, &old, now)).await? {
            Outcome::Done(reserved) => reserved,
            Outcome::Restarted(successor) => {
                block.successor = Some(successor.clone());
                return Ok(Outcome::Restarted(successor));
            }
        };
        let (reserved_at, Counter { last_value: end, generation, .. }) = (self.db.env().monotonic(), counter);
        *block = Block {
            settings,
            generation,
            given,
            end,
            remaining: count - 1,
            size: count,
            reserved_at,
            // One slow commit, as in a failover, says nothing of the distance. Two in a row do.
            reserving_took: (reserved_at - now).min(old.last_reserving_took),
            last_reserving_took: reserved_at - now,
            used_at: reserved_at,
            checked_at: now,
            setvals,
            ..Block::default()
        };
        Ok(Outcome::Done(given))
    }

    /// The block in use hands nothing back, and so stays good whatever becomes of this.
    async fn reserve_spare(&self, block: &mut Block, sequence: &Sequence, caller: &Txn) {
        let (none, now) = (Block::default(), self.db.env().monotonic());
        let reserving = self.db.transact(|txn| reserve(txn, sequence, caller, &none, now));
        match tokio::time::timeout(COUNTER_AWAITED_FOR, reserving).await {
            Ok(Ok(Outcome::Done((first, count, counter)))) if counter.generation == block.generation => {
                block.spare = Some((first, count, counter.last_value));
            }
            _ => block.cut_off_until = now + COUNTER_DONE_WITHOUT_FOR,
        }
    }

    fn known_setvals(&self) -> Option<u64> {
        let known = self.db.known_catalog();
        has_several_groups(&known.directory).then(|| Catalog::of(known.metadata.clone()).header.setvals)
    }

    /// The counter, or `None` if that is out of reach and the block is known to be good all the same.
    async fn look_at_counter(&self, block: &mut Block, sequence: &Sequence) -> Result<Option<Counter>> {
        if let Some(setvals) = block.setvals {
            if self.db.env().monotonic() >= block.cut_off_until {
                match tokio::time::timeout(COUNTER_AWAITED_FOR, self.state(sequence)).await {
                    Ok(Err(error)) if error.code == SqlState::CANNOT_CONNECT_NOW => {}
                    Ok(result) => return result.map(Some),
                    Err(_) => {}
                }
                block.cut_off_until = self.db.env().monotonic() + COUNTER_DONE_WITHOUT_FOR;
            }
            if Catalog::of(self.db.current_catalog().await?.metadata.clone()).header.setvals == setvals {
                return Ok(None);
            }
        }
        self.state(sequence).await.map(Some)
    }

    /// Reads the counter, unless it cannot have changed, and notes what that means for the block.
    async fn check(&self, block: &mut Block, sequence: &Sequence) -> Result<()> {
        let now = self.db.env().monotonic();
        let (is_known, safe_time) = {
            let replica = self.db.replica().snapshot();
            let is_known = if replica.view().configuration.serves(ShardId::SYSTEM) && replica.horizon().is_some() {
                replica.last_heard(counter_key(sequence).group().as_bytes()) <= block.checked_through
            } else {
                now <= block.checked_at + TRUSTED && !self.does_every_node_watch()
            };
            (is_known, replica.safe_time())
        };
        if !is_known {
            let setvals = self.known_setvals();
            let Some(counter) = Box::pin(self.look_at_counter(block, sequence)).await? else {
                block.is_overtaken = false;
                return Ok(());
            };
            if counter.generation != block.generation {
                (block.remaining, block.spare) = (0, None);
            }
            (block.is_overtaken, block.setvals) = (!block.is_latest(counter), setvals);
            (block.checked_at, block.checked_through) = (now, safe_time);
        }
        Ok(())
    }

    /// Whether every node holds a lease on the system shard, when it is well.
    fn does_every_node_watch(&self) -> bool {
        let directory = &self.db.known_catalog().directory;
        let is_full = |gid| directory.members(gid).iter().all(|member| member.kind == ReplicaKind::Full);
        directory.all().count() == 1 && directory.active().all(is_full)
    }

    /// The state of each, without the values that this node holds unused. Those that other nodes hold count as given.
    pub async fn counters(&self, sequences: &[Arc<Sequence>]) -> Result<Vec<Counter>> {
        let read = |txn: Txn| async move {
            let mut counters = Vec::new();
            for sequence in sequences {
                counters.push(read_counter(&txn, sequence).await?);
            }
            Ok(counters)
        };
        let mut states = Vec::new();
        for (sequence, counter) in sequences.iter().zip(self.db.transact(read).await?) {
            states.push(self.block(sequence).lock().await.without_unused(counter));
        }
        Ok(states)
    }

    /// `setval`.
    pub async fn set(&self, sequence: &Sequence, last_value: i64, is_called: bool, caller: &Txn) -> Result<()> {
        let mut successor = None;
        loop {
            match self.set_counter(successor.as_deref().unwrap_or(sequence), last_value, is_called, caller).await? {
                Outcome::Done(()) => return Ok(()),
                Outcome::Restarted(newer) => successor = Some(newer),
            }
        }
    }

    async fn set_counter(
        &self,
        sequence: &Sequence,
        last_value: i64,
        is_called: bool,
        caller: &Txn,
    ) -> Result<Outcome<()>> {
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
            let old = match lock_counter(&txn, sequence, caller).await? {
                Outcome::Done(counter) => counter,
                Outcome::Restarted(successor) => return Ok(Outcome::Restarted(successor)),
            };
            txn.put(counter_key(sequence), encode(Counter { last_value, is_called, generation: old.generation + 1 }))?;
            let was_used = old.is_called || old.generation > 0;
            let is_counted = was_used && has_several_groups(&txn.directory());
            if is_counted {
                count_setval(txn).await?;
            }
            Ok(Outcome::Done((was_used, is_counted)))
        };
        let (may_have_blocks, is_counted) = match self.db.transact(write).await? {
            Outcome::Done(done) => done,
            Outcome::Restarted(successor) => return Ok(Outcome::Restarted(successor)),
        };

        drop(block);
        // A second group may have joined while that transaction ran.
        if may_have_blocks && !is_counted && has_several_groups(&self.db.current_catalog().await?.directory) {
            self.db.transact(count_setval).await?;
        }
        if may_have_blocks && !self.does_every_node_watch() {
            // A tenth longer, for clocks that run at different rates.
            tokio::time::sleep(TRUSTED + TRUSTED / 10).await;
        }
        Ok(Outcome::Done(()))
    }

    /// The stored counter, which is at or beyond every value handed out.
    pub async fn state(&self, sequence: &Sequence) -> Result<Counter> {
        self.db.transact(|txn| async move { read_counter(&txn, sequence).await }).await
    }
}

/// Whether its CACHE asks for larger blocks than any other sequence gets. A node then keeps its block however quiet it is.
fn is_stocked(sequence: &Sequence) -> bool {
    sequence.cache > BLOCK_VALUES_MAX
}

/// Groups that have left count too, so once this is true it stays so.
fn has_several_groups(directory: &Directory) -> bool {
    directory.all().count() > 1
}

async fn count_setval(txn: Txn) -> Result<()> {
    txn.lock_metadata(HEADER_PART).await?;
    let mut catalog = Catalog::clone(&txn.catalog());
    Arc::make_mut(&mut catalog.header).setvals += 1;
    txn.set_catalog(catalog);
    Ok(())
}

/// The stored form of a counter that has given no value.
pub fn unused_counter(sequence: &Sequence) -> bytes::Bytes {
    encode(Counter { last_value: sequence.first, is_called: false, generation: 0 })
}

/// Where the counter is stored. Without a row there, the sequence is unused.
pub fn counter_key(sequence: &Sequence) -> Key {
    GroupKey::in_shard(ShardId::SYSTEM, SEQUENCES, &sequence.counter.to_be_bytes()).key(SEQUENCES, &[])
}

pub async fn read_counter(txn: &Txn, sequence: &Sequence) -> Result<Counter> {
    decode(sequence, txn.get(&counter_key(sequence)).await?.as_deref())
}

async fn lock_counter(txn: &Txn, sequence: &Sequence, caller: &Txn) -> Result<Outcome<Counter>> {
    let stored = txn.get_for_update(&counter_key(sequence)).await?;

    // A caller that has run DDL may have counters that no one else knows. It also keeps out the DDL of others.
    if stored.is_none() && !caller.has_private_metadata() {
        match txn.catalog().sequence(sequence.id) {
            Some(current) if current.counter == sequence.counter => {}
            Some(current) => return Ok(Outcome::Restarted(current.clone())),
            None => return Err(err!(UNDEFINED_TABLE, "sequence \"{}\" has been dropped", sequence.name)),
        }
    }
    decode(sequence, stored.as_deref()).map(Outcome::Done)
}

/// Takes the block that follows `old`. Returns its first value, its size and the counter after them.
async fn reserve(
    txn: Txn,
    sequence: &Sequence,
    caller: &Txn,
    old: &Block,
    now: Duration,
) -> Result<Outcome<(i64, i64, Counter)>> {
    let counter = match lock_counter(&txn, sequence, caller).await? {
        Outcome::Done(counter) => counter,
        Outcome::Restarted(successor) => return Ok(Outcome::Restarted(successor)),
    };
    let size = old.next_size(counter, now).min(BLOCK_VALUES_MAX).max(sequence.cache).max(1);
    let (first, count) = next_block(sequence, old.without_unused(counter), size)?;
    let last_value = first.wrapping_add((count - 1).wrapping_mul(sequence.increment));
    let counter = Counter { last_value, is_called: true, ..counter };
    txn.put(counter_key(sequence), encode(counter))?;
    Ok(Outcome::Done((first, count, counter)))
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
