//! Row locks and table fences in a leader's memory.
//!
//! They make writers queue rather than fail, and nothing more: losing one costs at worst a 40001.
//!
//! A key's existence is locked apart from its value, so that a parent can be updated while children are added to it.
//!
//! A program may lock a row only to see what its last holder wrote elsewhere. If that holder did not write the row, its
//! version tells nothing. So a leader remembers when it last released such a lock, and tells the next holder.

use crate::serve::Refusal;
use crate::table_locks::TableLocks;
use henge_base::{NodeId, Oid, ShardId, TxnId};
use henge_storage::{Key, KeyRange};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LockMode {
    /// No one else may write the key.
    Write,
    /// No one else may delete the key. Many may have it pinned at once.
    Pin,
    /// No one else may pin the key.
    Removal,
    /// It takes nothing, and only finds out who has the key's `Write` lock.
    ProbeWriter,
    /// Likewise, who has the key pinned.
    ProbePins,
}

/// So many releases are remembered at least, and twice as many at most.
const RELEASES_KEPT: usize = 1 << 15;

#[derive(Default)]
pub struct Locks {
    node: NodeId,
    by_key: BTreeMap<Key, Lock>,
    on_existence: BTreeMap<Key, SmallVec<[(TxnId, LockMode); 1]>>,
    by_txn: FxHashMap<TxnId, Interest>,
    fences: BTreeMap<Oid, TxnId>,
    tables: TableLocks,
    /// By the hash of its key and mode, when a pin was released, or a lock whose row may not have been written.
    /// The newer half is first.
    released: [FxHashMap<u64, Duration>; 2],
}

/// A lock on its way to a shard's next owner.
#[derive(Serialize, Deserialize)]
pub struct HeldLock {
    pub key: Key,
    pub holder: TxnId,
    pub mode: LockMode,
}

/// Some of a transaction's locks on keys.
#[derive(Serialize, Deserialize)]
pub enum WhichLocks {
    /// Those that were first asked for by this statement or a later one.
    FromStatement(u64),
    OnKeys(BTreeSet<(Key, LockMode)>),
}

struct Lock {
    holder: TxnId,
    queue: VecDeque<(TxnId, oneshot::Sender<()>)>,
}

/// The locks that a transaction holds or waits for.
struct Interest {
    since: Duration,
    locks: SmallVec<[Wanted; 2]>,
}

struct Wanted {
    key: Key,
    mode: LockMode,
    /// The number of the first statement that asked for it, or 0 if it came with its shard.
    statement: u64,
}

impl Locks {
    pub fn new(node: NodeId) -> Self {
        Self { node, ..Self::default() }
    }

    /// If another holds the lock, returns it and a signal of this transaction's turn.
    pub fn acquire(
        &mut self,
        txn: TxnId,
        statement: u64,
        key: &Key,
        may_wait: bool,
        now: Duration,
    ) -> Result<(), (TxnId, oneshot::Receiver<()>)> {
        let wanted = || Wanted { key: key.clone(), mode: LockMode::Write, statement };
        let Some(lock) = self.by_key.get_mut(key) else {
            self.by_key.insert(key.clone(), Lock { holder: txn, queue: VecDeque::new() });
            self.interest(txn, now).locks.push(wanted());
            return Ok(());
        };
        if lock.holder == txn {
            return Ok(());
        }
        let (holder, (signal, turn)) = (lock.holder, oneshot::channel());
        if let Some((_, earlier)) = lock.queue.iter_mut().find(|(waiter, _)| *waiter == txn) {
            *earlier = signal;
        } else if may_wait {
            lock.queue.push_back((txn, signal));
            self.interest(txn, now).locks.push(wanted());
        }
        Err((holder, turn))
    }

    /// Takes a pin or a removal, or returns who is in the way. There is no queue: the loser asks again.
    pub fn acquire_existence(
        &mut self,
        txn: TxnId,
        statement: u64,
        key: &Key,
        mode: LockMode,
        now: Duration,
    ) -> Result<(), TxnId> {
        match mode {
            LockMode::ProbeWriter => return self.holder(key).filter(|holder| *holder != txn).map_or(Ok(()), Err),
            LockMode::ProbePins => return self.other_pinner(txn, key).map_or(Ok(()), Err),
            _ => {}
        }
        let holds = self.on_existence.entry(key.clone()).or_default();
        if let Some((holder, _)) = holds.iter().find(|(holder, held)| *holder != txn && *held != mode) {
            return Err(*holder);
        }
        if !holds.contains(&(txn, mode)) {
            holds.push((txn, mode));
            self.interest(txn, now).locks.push(Wanted { key: key.clone(), mode, statement });
        }
        Ok(())
    }

    /// Whether `txn` may delete `key` now, given that it may write it.
    pub fn admit_deletion(&self, txn: TxnId, key: &Key) -> Result<(), Refusal> {
        let blocked = |holder| Err(Refusal::Blocked { node: self.node, holder, key: None });
        self.other_pinner(txn, key).map_or(Ok(()), blocked)
    }

    fn other_pinner(&self, txn: TxnId, key: &Key) -> Option<TxnId> {
        let mut holds = self.on_existence.get(key)?.iter();
        holds.find(|(holder, mode)| *holder != txn && *mode == LockMode::Pin).map(|(holder, _)| *holder)
    }

    fn interest(&mut self, txn: TxnId, now: Duration) -> &mut Interest {
        self.by_txn.entry(txn).or_insert_with(|| Interest { since: now, locks: SmallVec::new() })
    }

    pub fn release(&mut self, txn: TxnId, now: Duration) {
        self.release_all(txn, false, now);
    }

    /// For a transaction whose commit writes every row that it has locked.
    pub fn release_written(&mut self, txn: TxnId, now: Duration) {
        self.release_all(txn, true, now);
    }

    fn release_all(&mut self, txn: TxnId, are_written: bool, now: Duration) {
        let Some(interest) = self.by_txn.remove(&txn) else { return };
        self.fences.retain(|_, holder| *holder != txn);
        self.tables.release(txn);
        interest.locks.into_iter().for_each(|lock| self.release_one(txn, lock, are_written, now));
    }

    pub fn release_some(&mut self, txn: TxnId, which: &WhichLocks, now: Duration) {
        let Some(interest) = self.by_txn.get_mut(&txn) else { return };
        let all = std::mem::take(&mut interest.locks);
        let (going, staying) = all.into_iter().partition(|lock| match which {
            WhichLocks::FromStatement(first) => lock.statement >= *first,
            WhichLocks::OnKeys(keys) => keys.contains(&(lock.key.clone(), lock.mode)),
        });
        interest.locks = staying;
        going.into_iter().for_each(|lock| self.release_one(txn, lock, false, now));
    }

    fn release_one(&mut self, txn: TxnId, Wanted { key, mode, .. }: Wanted, is_written: bool, now: Duration) {
        if mode != LockMode::Write {
            if mode == LockMode::Pin {
                self.note_release(&key, mode, now);
            }
            let Some(holds) = self.on_existence.get_mut(&key) else { return };
            holds.retain(|hold| *hold != (txn, mode));
            if holds.is_empty() {
                self.on_existence.remove(&key);
            }
            return;
        }

        let Some(lock) = self.by_key.get_mut(&key) else { return };
        if lock.holder != txn {
            return lock.queue.retain(|(waiter, _)| *waiter != txn);
        } else if let Some((next, signal)) = lock.queue.pop_front() {
            lock.holder = next;
            // A waiter that is between two requests finds out with its next.
            signal.send(()).ok();
        } else {
            self.by_key.remove(&key);
        }
        if !is_written {
            self.note_release(&key, mode, now);
        }
    }

    fn note_release(&mut self, key: &Key, mode: LockMode, now: Duration) {
        if self.released[0].len() == RELEASES_KEPT {
            self.released.swap(0, 1);
            self.released[0].clear();
        }
        self.released[0].insert(FxBuildHasher.hash_one((key, mode)), now);
    }

    /// When the last such lock on these keys was released, if that is remembered.
    pub fn last_release(&self, keys: &[Key], mode: LockMode) -> Option<Duration> {
        let of_key =
            |key| self.released.iter().find_map(|half| half.get(&FxBuildHasher.hash_one((key, mode))).copied());
        keys.iter().filter_map(of_key).max()
    }

    /// For a request of `txn`, which is then listed among those that have something to release.
    pub fn tables_for(&mut self, txn: TxnId, now: Duration) -> &mut TableLocks {
        self.interest(txn, now);
        &mut self.tables
    }

    pub fn held_in(&self, shard: ShardId) -> impl Iterator<Item = HeldLock> {
        let range = KeyRange::whole_shard(shard);
        let held = |key: &Key, holder, mode| HeldLock { key: key.clone(), holder, mode };
        let rows = self.by_key.range::<[u8], _>(range.bounds());
        let others = self.on_existence.range::<[u8], _>(range.bounds());
        rows.map(move |(key, lock)| held(key, lock.holder, LockMode::Write)).chain(
            others.flat_map(move |(key, holds)| holds.iter().map(move |(holder, mode)| held(key, *holder, *mode))),
        )
    }

    /// Whoever has the key here has had it since before its shard went away, and is passed over.
    pub fn inherit(&mut self, HeldLock { key, holder, mode }: &HeldLock, now: Duration) {
        if *mode == LockMode::Write {
            self.by_key.insert(key.clone(), Lock { holder: *holder, queue: VecDeque::new() });
        } else {
            self.on_existence.entry(key.clone()).or_default().push((*holder, *mode));
        }
        self.interest(*holder, now).locks.push(Wanted { key: key.clone(), mode: *mode, statement: 0 });
    }

    pub fn holder(&self, key: &Key) -> Option<TxnId> {
        self.by_key.get(key).map(|lock| lock.holder)
    }

    /// Whether `txn` may write `key` now.
    pub fn admit(&self, txn: TxnId, key: &Key) -> Result<(), Refusal> {
        match (self.fences.get(&key.table()), self.holder(key)) {
            // Those who hold the rows' locks are waiting for the fence, so waiting for them would never end.
            (Some(holder), _) if *holder == txn => Ok(()),
            (Some(&holder), _) => Err(Refusal::Blocked { node: self.node, holder, key: None }),
            (None, Some(holder)) if holder != txn => {
                Err(Refusal::Blocked { node: self.node, holder, key: Some(key.clone()) })
            }
            (None, _) => Ok(()),
        }
    }

    pub fn fence(&mut self, txn: TxnId, tables: &[Oid], now: Duration) -> Result<(), Refusal> {
        if let Some(&holder) = tables.iter().filter_map(|table| self.fences.get(table)).find(|holder| **holder != txn) {
            return Err(Refusal::Blocked { node: self.node, holder, key: None });
        }
        self.interest(txn, now);
        self.fences.extend(tables.iter().map(|table| (*table, txn)));
        Ok(())
    }

    pub fn others_hold_any(&self, range: &KeyRange, txn: TxnId) -> bool {
        self.by_key.range::<[u8], _>(range.bounds()).any(|(_, lock)| lock.holder != txn || !lock.queue.is_empty())
            || self.on_existence.range::<[u8], _>(range.bounds()).flat_map(|(_, holds)| holds).any(|hold| hold.0 != txn)
    }

    /// The transactions that have had locks here since before `time`.
    pub fn older_than(&self, time: Duration) -> Vec<TxnId> {
        self.by_txn.iter().filter(|(_, interest)| interest.since < time).map(|(txn, _)| *txn).collect()
    }
}
