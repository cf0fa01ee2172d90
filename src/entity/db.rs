//! A node's handle on the whole cluster's data.

use super::catalog::Catalog;
use super::edition::Edition;
use super::hot_groups::HotGroups;
use super::locks::Locks;
use super::router::{Retry, Routes};
use super::serve::{Origin, Refusal, SieveMaker, TxnStatus};
use super::{Txn, TxnOptions};
use crate::replica::Replica;
use crate::storage::GroupKey;
use crate::types::memory_pool::Share;
use crate::types::{Env, MemoryPool, Oid, Result, ShardId, TxnId};
use futures::FutureExt;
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
    pub(super) edition: RwLock<Arc<Edition>>,
    /// The version of that edition, if it gives this node's GID to a group that this node is not in; otherwise 0.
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
    pub sieve_maker: OnceLock<SieveMaker>,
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
    pub fn start(replica: Arc<Replica>, site: &str) -> Result<Self> {
        let db = Self(Arc::new(Shared {
            origin: Origin { node: replica.identity.id, site: site.into() },
            edition: RwLock::new(Arc::new(Edition::on_disk(&replica)?)),
            disowned_at: AtomicU64::default(),
            routes: Mutex::default(),
            locks: Mutex::new(Locks::new(replica.identity.id)),
            running: Mutex::default(),
            finished: Mutex::default(),
            hot_groups: Mutex::default(),
            sieve_maker: OnceLock::new(),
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

    /// The newest catalog that this node has seen, without waiting. It may be stale.
    pub fn cached_catalog(&self) -> Arc<Catalog> {
        self.edition.read().catalog.clone()
    }

    /// True on one node of each replica group, nearly always: the one that should do background work.
    pub fn is_housekeeper(&self) -> bool {
        let state = self.replica.lock();
        state.is_leased(self.env().monotonic()) && state.paxos.view().home() == Some(self.replica.identity.id)
    }
}
