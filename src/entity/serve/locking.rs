//! Taking and releasing locks at a leader, and asking a lock holder's node about it.

use super::commit::claims_on;
use super::leader::visible;
use super::prefetch::Prefetch;
use super::{Answer, Halt, Operation, Refusal, ShardServer};
use crate::locks::{HeldLock, LockMode, WhichLocks};
use crate::table_locks::TablePart;
use henge_base::{Oid, ShardId, Timestamp, TxnId};
use henge_replica::State;
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

/// The most that one node hands over in one move of shards.
const LOCKS_LISTED_MAX: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub struct Lock {
    pub txn: TxnId,
    /// The number of its statement that asks.
    pub statement: u64,
    pub keys: Vec<Key>,
    pub mode: LockMode,
    pub may_wait: bool,
    /// Whether the versions may be ones that are still queued.
    pub speculative: bool,
    /// The time of the transaction's other reads. The next writer of these keys will be later.
    pub read_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Locked {
    pub versions: Vec<Version>,
    pub catalog_version: Timestamp,
    /// The leader's. Nothing more can commit at or below it.
    pub safe_time: Timestamp,
    /// How long ago one of the locks was let go by a holder that may not have written its row. For a removal, one of
    /// the pins.
    pub free_for: Option<Duration>,
}

impl Operation for Lock {
    type Output = Locked;

    async fn serve(&self, server: &ShardServer) -> Answer<Locked> {
        let groups: Vec<_> = self.keys.iter().map(Key::group).collect();
        if self.mode != LockMode::Write {
            return Box::pin(self.lock_existence(server, &groups)).await;
        }
        let mut taken = 0;
        loop {
            let step = |state: &mut State, stored: &Prefetch| {
                server.require_leader(state, &groups)?;
                let (mut locks, now) = (server.locks.lock(), server.env().monotonic());
                for key in &self.keys[taken..] {
                    if let Err(blocked) = locks.acquire(self.txn, self.statement, key, self.may_wait, now) {
                        return Ok(Err(blocked));
                    }
                    taken += 1;
                }
                let free_for = locks.last_release(&self.keys, LockMode::Write).map(|then| now.saturating_sub(then));
                drop(locks);
                self.read(state, stored).map(|locked| Ok(Locked { free_for, ..locked }))
            };
            let (holder, turn) =
                match server.when_possible_with(Prefetch::default().with_locks(&self.keys), step).await? {
                    Ok(locked) => return self.allowing_for_purges(server, locked),
                    Err(blocked) => blocked,
                };
            if !matches!(tokio::time::timeout(Self::WAIT_SLICE, turn).await, Ok(Ok(()))) {
                let key = &self.keys[taken];
                let holder = server.locks.lock().holder(key).unwrap_or(holder);
                return Err(Refusal::Blocked { node: server.origin.node, holder, key: Some(key.clone()) });
            }
        }
    }
}

impl Lock {
    /// After this long, the waiter looks for a deadlock or a dead holder. It keeps its place in the queue.
    pub const WAIT_SLICE: Duration = Duration::from_millis(100);

    async fn lock_existence(&self, server: &ShardServer, groups: &[GroupKey]) -> Answer<Locked> {
        let step = |state: &mut State, stored: &Prefetch| {
            server.require_leader(state, groups)?;
            let (mut locks, now) = (server.locks.lock(), server.env().monotonic());
            for key in &self.keys {
                let blocked = |holder| Refusal::Blocked { node: server.origin.node, holder, key: None };
                locks.acquire_existence(self.txn, self.statement, key, self.mode, now).map_err(blocked)?;
            }
            let unpinned_at = locks.last_release(&self.keys, LockMode::Pin).filter(|_| self.mode == LockMode::Removal);
            drop(locks);

            // A one-round commit lets go of its pins when it is queued, and a remover must see its children.
            let locked =
                Locked { free_for: unpinned_at.map(|then| now.saturating_sub(then)), ..self.read(state, stored)? };
            Ok((locked, unpinned_at.map(|_| server.replica.after_queue(state))))
        };
        let (locked, queue) = server.when_possible_with(Prefetch::default().with_locks(&self.keys), step).await?;
        if let Some(queue) = queue {
            visible(queue).await?;
        }
        Ok(locked)
    }

    fn read(&self, state: &mut State, stored: &Prefetch) -> Result<Locked, Halt> {
        let catalog_version = state.horizon().ok_or(Halt::Wait(Refusal::Busy))?.catalog_version;
        state.observe(self.read_at);
        let read = |(place, key)| {
            // Only a deletion in flight matters to a pin or a removal, and the value does not.
            let matters = |deletes: bool| deletes || self.mode == LockMode::Write;
            let is_queued = || state.queued_version(key).is_some_and(|queued| matters(queued.value.is_none()));
            if claims_on(state, key).any(|claim| matters(claim.deletes)) || (!self.speculative && is_queued()) {
                return Err(Halt::Wait(Refusal::Busy));
            }
            Ok(stored.replaced(state, place))
        };
        let versions = self.keys.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        Ok(Locked { versions, catalog_version, safe_time: state.safe_time(), free_for: None })
    }
}

impl ShardServer {
    pub fn release_locks(&self, txn: TxnId) {
        self.locks.lock().release(txn, self.env().monotonic());
    }
}

#[derive(Serialize, Deserialize)]
pub struct Release(pub TxnId);

impl Operation for Release {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        server.release_locks(self.0);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReleaseSome {
    pub txn: TxnId,
    pub which: WhichLocks,
}

impl Operation for ReleaseSome {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        server.locks.lock().release_some(self.txn, &self.which, server.env().monotonic());
        Ok(())
    }
}

/// Asks the node that runs a transaction whether that has deleted a key, and not yet ended.
#[derive(Serialize, Deserialize)]
pub struct HasDeleted {
    pub txn: TxnId,
    pub key: Key,
}

impl Operation for HasDeleted {
    type Output = bool;

    async fn serve(&self, server: &ShardServer) -> Answer<bool> {
        let deleter = server.deleters.lock().get(&self.txn).cloned();
        Ok(deleter.is_some_and(|deleter| deleter.has_deleted(&self.key)))
    }
}

/// Holds off other transactions' commits to some tables at this node.
#[derive(Serialize, Deserialize)]
pub struct Fence {
    pub txn: TxnId,
    pub tables: Vec<Oid>,
}

impl Operation for Fence {
    /// A time at or after every write that got through.
    type Output = Timestamp;

    async fn serve(&self, server: &ShardServer) -> Answer<Timestamp> {
        server.replica.inspect(|state| {
            server.locks.lock().fence(self.txn, &self.tables, server.env().monotonic())?;
            Ok(state.clock())
        })
    }
}

/// Keeps this node's READ COMMITTED writers off some tables, once those that use them have ended.
#[derive(Serialize, Deserialize)]
pub struct Exclude {
    pub txn: TxnId,
    pub parts: BTreeSet<TablePart>,
}

impl Operation for Exclude {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        let now = server.env().monotonic();
        let answer = server.locks.lock().tables_for(self.txn, now).exclude(self.txn, &self.parts, now);
        answer.map_err(|holder| Refusal::Blocked { node: server.origin.node, holder, key: None })
    }
}

/// The locks that this node has granted in shards that it no longer serves.
#[derive(Serialize, Deserialize)]
pub struct ListLocks(pub Vec<ShardId>);

impl Operation for ListLocks {
    type Output = Vec<HeldLock>;

    async fn serve(&self, server: &ShardServer) -> Answer<Vec<HeldLock>> {
        let locks = server.locks.lock();
        Ok(self.0.iter().flat_map(|shard| locks.held_in(*shard)).take(LOCKS_LISTED_MAX).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub struct InheritLocks(pub Vec<HeldLock>);

impl Operation for InheritLocks {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        let (mut locks, now) = (server.locks.lock(), server.env().monotonic());
        self.0.iter().for_each(|lock| locks.inherit(lock, now));
        Ok(())
    }
}

/// Asks the node that runs a transaction, or a commit attempt, how it is doing.
#[derive(Serialize, Deserialize)]
pub struct Status(pub TxnId);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TxnStatus {
    Gone,
    Running,
    WaitingFor(TxnId),
    /// It is in no queue, and would learn only from its next try that the other has let go.
    PollingFor(TxnId),
}

impl Operation for Status {
    type Output = TxnStatus;

    async fn serve(&self, server: &ShardServer) -> Answer<TxnStatus> {
        Ok(server.running.lock().get(&self.0).copied().unwrap_or(TxnStatus::Gone))
    }
}
