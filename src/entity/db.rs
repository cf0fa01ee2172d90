//! A node's handle on the whole cluster's data: the client's side of every operation.

use crate::progress::Trackers;
use crate::router::{Retry, Routes};
use crate::serve::{Refusal, ShardServer};
use crate::{DecodeMetadata, Metadata, Txn, TxnOptions};
use futures::FutureExt;
use henge_base::memory_pool::Share;
use henge_base::{Env, MemoryPool, NodeId, Oid, Result, ShardId, TxnId};
use henge_replica::Replica;
use henge_storage::GroupKey;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const DISTANT_ROUND_TRIP_MIN: Duration = Duration::from_millis(15);

/// Up to this size a transaction locks only its rows, and every replica holds its prepared writes in memory.
const SPILL_BYTES: usize = 64 << 20;

/// Begins transactions, and routes their operations to the [`ShardServer`] of this node or another. Cheap to clone.
#[derive(Clone)]
pub struct Db(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    server: Arc<ShardServer>,
    routes: Mutex<Routes>,
    pub decode_metadata: DecodeMetadata,
    /// Finished two-phase commits, by primary group, whose decisions can go.
    pub finished: Mutex<Vec<(GroupKey, TxnId)>>,
    /// The least time that each other node has taken to grant a lock.
    round_trips: Mutex<FxHashMap<NodeId, Duration>>,
    memory_pool: OnceLock<MemoryPool>,
    spill_bytes: AtomicUsize,
    pub trackers: Trackers,
    shard_count: u16,
}

impl Db {
    pub fn start(replica: Arc<Replica>, site: &str, decode_metadata: DecodeMetadata) -> Result<Self> {
        let db = Self(Arc::new(Shared {
            shard_count: replica.identity.first_directory.config.shards.len() as u16,
            server: Arc::new(ShardServer::new(replica, site, decode_metadata)?),
            routes: Mutex::default(),
            decode_metadata,
            finished: Mutex::default(),
            round_trips: Mutex::default(),
            memory_pool: OnceLock::new(),
            spill_bytes: AtomicUsize::new(SPILL_BYTES),
            trackers: Trackers::default(),
        }));
        db.env().spawn(db.clone().keep_recovering().boxed());
        db.env().spawn(db.clone().keep_house().boxed());
        db.env().spawn(db.clone().keep_reclaiming().boxed());
        db.env().spawn(db.clone().keep_traffic_recent().boxed());
        Ok(db)
    }

    /// What answers the operations that are sent to this node.
    pub fn server(&self) -> &Arc<ShardServer> {
        &self.0.server
    }

    pub fn replica(&self) -> &Arc<Replica> {
        &self.0.server.replica
    }

    pub fn env(&self) -> &Arc<dyn Env> {
        self.0.server.env()
    }

    pub(crate) fn routes(&self) -> MutexGuard<'_, Routes> {
        self.0.routes.lock()
    }

    /// Bounds the memory of all the transactions that have a limit of their own. Only the first call counts.
    pub fn limit_memory(&self, bytes_max: usize) {
        self.0.memory_pool.get_or_init(|| MemoryPool::new(bytes_max));
    }

    /// Makes this node's transactions spill at another size, so that small tests can take the path of large ones.
    #[cfg(feature = "testing")]
    pub fn spill_above(&self, bytes: usize) {
        self.0.spill_bytes.store(bytes, Relaxed);
    }

    pub(crate) fn spill_bytes(&self) -> usize {
        self.0.spill_bytes.load(Relaxed)
    }

    /// The group of root storage `root` whose key columns encode to `values`.
    pub fn group(&self, root: Oid, values: &[u8]) -> GroupKey {
        GroupKey::hashed(self.0.shard_count, root, values)
    }

    pub(crate) fn data_shards(&self) -> impl Iterator<Item = ShardId> + Clone + use<> {
        (0..self.0.shard_count).map(ShardId)
    }

    pub fn is_data_shard(&self, shard: ShardId) -> bool {
        shard.0 < self.0.shard_count
    }

    /// Only the quickest answer counts, so that a node which is merely busy never seems far away.
    pub(crate) fn note_round_trip(&self, node: NodeId, taken: Duration) {
        if node != self.server().origin.node {
            self.0.round_trips.lock().entry(node).and_modify(|least| *least = taken.min(*least)).or_insert(taken);
        }
    }

    /// Whether a round trip to the node is worth some risk of a conflict to avoid.
    pub(crate) fn is_distant(&self, node: NodeId) -> bool {
        self.0.round_trips.lock().get(&node).is_some_and(|least| *least >= DISTANT_ROUND_TRIP_MIN)
    }

    pub(crate) fn has_distant_peers(&self) -> bool {
        self.0.round_trips.lock().values().any(|least| *least >= DISTANT_ROUND_TRIP_MIN)
    }

    /// Unique in the cluster, and rising on this node.
    pub fn unique_timestamp(&self) -> u64 {
        self.replica().next_timestamp().0
    }

    /// Makes `share` stand for `bytes` of the memory that this node's sessions have together.
    #[inline]
    pub fn hold_memory(&self, share: &mut Share, bytes: usize) -> Result<()> {
        self.0.memory_pool.get().map_or(Ok(()), |pool| pool.resize(share, bytes))
    }

    pub fn begin(&self, options: TxnOptions) -> Txn {
        Txn::new(self.clone(), self.replica().next_txn_id(), options)
    }

    /// Runs `work` in a transaction and commits it, running it again after conflicts.
    pub async fn transact<T, F>(&self, mut work: impl FnMut(Txn) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut first_attempt, mut retry) = (None, Retry::default());
        loop {
            let txn = self.begin(TxnOptions { autocommit: true, first_attempt, ..TxnOptions::default() });
            first_attempt.get_or_insert(txn.id());
            txn.begin_statement().await?;
            let result = match work(txn.clone()).await {
                Ok(output) => txn.commit().await.map(|()| output),
                Err(error) => txn.abandon().await.and(Err(error)),
            };
            match result {
                Err(error) if error.is_conflict() => retry.after(self, Refusal::Yield).await?,
                result => return result,
            }
        }
    }

    /// The newest metadata that this node has seen, without waiting. It may be stale.
    pub fn cached_metadata(&self) -> Arc<dyn Metadata> {
        self.server().cached_metadata()
    }

    /// True on one node of each replica group, nearly always: the one that should do background work.
    pub fn is_housekeeper(&self) -> bool {
        let me = self.replica().identity.id;
        self.replica().inspect(|state| state.is_leased(self.env().monotonic()) && state.view().home() == Some(me))
    }
}
