//! The serving side of a node: what it keeps in order to answer operations, from its own transactions or others'.
//!
//! It has no routes and sends no requests, so serving an operation never waits for another node's server.

use super::read_locks::ReadLocks;
use super::{Allotment, Origin, PushdownFactory, TxnStatus};
use crate::catalog_snapshot::CatalogSnapshot;
use crate::catalog_versions::CatalogLoads;
use crate::hot_groups::HotGroups;
use crate::locks::Locks;
use crate::traffic::Traffic;
use crate::txn::Deleter;
use crate::{DecodeMetadata, Metadata};
use arc_swap::ArcSwap;
use henge_base::{Env, Result, TxnId};
use henge_replica::{Replica, State};
use henge_storage::GroupKey;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub struct ShardServer {
    pub(crate) replica: Arc<Replica>,
    pub(crate) origin: Origin,
    /// The newest catalog that this node has loaded. It is replaced under the lock of `catalog_loads`.
    pub(crate) catalog: ArcSwap<CatalogSnapshot>,
    /// Its version, if it gives this node's GID to a replica group that this node is not in; otherwise 0.
    pub(crate) disowned_at: AtomicU64,
    /// The round of the view that a member of this node's group last showed it, in a search for a shard.
    pub(crate) round_reported: AtomicU64,
    pub(crate) catalog_loads: Mutex<CatalogLoads>,
    /// The last ids that this node has given out.
    pub(super) latest_allotment: Mutex<Option<Allotment>>,
    /// Taken inside the replica's lock, never around it.
    pub(crate) locks: Mutex<Locks>,
    /// Likewise.
    pub(crate) read_locks: Mutex<ReadLocks>,
    /// What to say of this node's transactions that hold locks, and of its commit attempts that hold intents.
    pub(crate) running: Mutex<FxHashMap<TxnId, TxnStatus>>,
    /// No transaction's state is locked inside it.
    pub(crate) deleters: Mutex<FxHashMap<TxnId, Deleter>>,
    pub(crate) hot_groups: Mutex<HotGroups>,
    pub(crate) traffic: Traffic,
    /// Held while a purge is served.
    pub(super) purging: tokio::sync::Mutex<()>,
    pub(super) pushdown_factory: OnceLock<PushdownFactory>,
}

impl ShardServer {
    pub(crate) fn new(replica: Arc<Replica>, site: &str, decode_metadata: DecodeMetadata) -> Result<Self> {
        Ok(Self {
            origin: Origin { node: replica.identity.id, site: site.into() },
            catalog: ArcSwap::from_pointee(CatalogSnapshot::on_disk(&replica, decode_metadata)?),
            disowned_at: AtomicU64::default(),
            round_reported: AtomicU64::default(),
            locks: Mutex::new(Locks::new(replica.identity.id)),
            read_locks: Mutex::default(),
            running: Mutex::default(),
            deleters: Mutex::default(),
            catalog_loads: Mutex::default(),
            latest_allotment: Mutex::default(),
            hot_groups: Mutex::default(),
            traffic: Traffic::default(),
            purging: tokio::sync::Mutex::default(),
            pushdown_factory: OnceLock::new(),
            replica,
        })
    }

    pub fn env(&self) -> &Arc<dyn Env> {
        &self.replica.env
    }

    /// The newest metadata that this node has seen, without waiting. It may be stale.
    pub fn cached_metadata(&self) -> Arc<dyn Metadata> {
        self.catalog.load().metadata.clone()
    }

    /// Lets the layer that knows SQL run beside the rows. Until it is called, scans send all that they read.
    pub fn run_pushdowns_with(&self, factory: PushdownFactory) {
        self.pushdown_factory.get_or_init(|| factory);
    }

    /// The most written of the groups that this node leads, with their recent writes.
    pub fn hottest_groups(&self, count: usize) -> Vec<(GroupKey, u64)> {
        self.hot_groups.lock().hottest(count)
    }

    /// Whether this node's GID has gone to other nodes, after its group left or its join was cut short. It then only
    /// forwards. A member that is being removed is unlisted too, but its own copy has heard of the change.
    pub(crate) fn is_superseded(&self, state: &State) -> bool {
        self.disowned_at.load(Relaxed) > state.catalog_version().0 && !state.intents().any_in(state.catalog_group())
    }
}
