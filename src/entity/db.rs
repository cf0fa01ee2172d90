//! A node's handle on the whole cluster's data.

use crate::catalog_versions::CatalogSnapshot;
use crate::hot_groups::HotGroups;
use crate::locks::Locks;
use crate::router::{Retry, Routes};
use crate::serve::{Origin, PushdownFactory, Refusal, TxnStatus};
use crate::{DecodeMetadata, Metadata, Txn, TxnOptions};
use futures::FutureExt;
use henge_base::memory_pool::Share;
use henge_base::{Env, MemoryPool, Oid, Result, ShardId, TxnId};
use henge_replica::Replica;
use henge_storage::GroupKey;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

/// Cheap to clone.
#[derive(Clone)]
pub struct Db(Arc<Shared>);

pub struct Shared {
    pub replica: Arc<Replica>,
    pub(super) origin: Origin,
    pub(super) catalog: RwLock<Arc<CatalogSnapshot>>,
    pub(super) decode_metadata: DecodeMetadata,
    /// That version, if it gives this node's GID to a group that this node is not in; otherwise 0.
    pub(super) disowned_at: AtomicU64,
    pub routes: Mutex<Routes>,
    /// Taken inside the replica's lock, never around it.
    pub(super) locks: Mutex<Locks>,
    /// This node's transactions that hold locks, and its commit attempts that hold intents.
    pub(super) running: Mutex<FxHashMap<TxnId, TxnStatus>>,
    /// Finished two-phase commits, by primary group, whose decisions can go.
    pub(super) finished: Mutex<Vec<(GroupKey, TxnId)>>,
    pub hot_groups: Mutex<HotGroups>,
    /// Set by the layer that knows SQL.
    pub pushdown_factory: OnceLock<PushdownFactory>,
    /// Set by the layer that has sessions.
    pub memory_pool: OnceLock<MemoryPool>,
    shard_count: u16,
}

impl std::ops::Deref for Db {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Db {
    pub fn start(replica: Arc<Replica>, site: &str, decode_metadata: DecodeMetadata) -> Result<Self> {
        let db = Self(Arc::new(Shared {
            origin: Origin { node: replica.identity.id, site: site.into() },
            catalog: RwLock::new(Arc::new(CatalogSnapshot::on_disk(&replica, decode_metadata)?)),
            decode_metadata,
            disowned_at: AtomicU64::default(),
            routes: Mutex::default(),
            locks: Mutex::new(Locks::new(replica.identity.id)),
            running: Mutex::default(),
            finished: Mutex::default(),
            hot_groups: Mutex::default(),
            pushdown_factory: OnceLock::new(),
            memory_pool: OnceLock::new(),
            shard_count: replica.identity.first_directory.config.shards.len() as u16,
            replica,
        }));
        db.env().spawn(db.clone().keep_recovering().boxed());
        db.env().spawn(db.clone().keep_house().boxed());
        Ok(db)
    }

    pub fn env(&self) -> &Arc<dyn Env> {
        &self.replica.env
    }

    /// The group of root storage `root` whose key columns encode to `values`.
    pub fn group(&self, root: Oid, values: &[u8]) -> GroupKey {
        GroupKey::hashed(self.shard_count, root, values)
    }

    pub fn data_shards(&self) -> impl Iterator<Item = ShardId> + Clone + use<> {
        (0..self.shard_count).map(ShardId)
    }

    /// Unique in the cluster, and rising on this node.
    pub fn unique_timestamp(&self) -> u64 {
        self.replica.next_timestamp().0
    }

    /// Makes `share` stand for `bytes` of the memory that this node's sessions have together.
    #[inline]
    pub fn hold_memory(&self, share: &mut Share, bytes: usize) -> Result<()> {
        self.memory_pool.get().map_or(Ok(()), |pool| pool.resize(share, bytes))
    }

    pub fn begin(&self, options: TxnOptions) -> Txn {
        Txn::new(self.clone(), TxnId(self.unique_timestamp()), options)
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
        self.catalog.read().metadata.clone()
    }

    /// True on one node of each replica group, nearly always: the one that should do background work.
    pub fn is_housekeeper(&self) -> bool {
        let state = self.replica.lock();
        state.is_leased(self.env().monotonic()) && state.paxos.view().home() == Some(self.replica.identity.id)
    }
}
