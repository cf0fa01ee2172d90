//! One process's part in a cluster, from an empty directory onwards.

use crate::mover::Mover;
use crate::questions::Answerer;
use futures::FutureExt;
use henge_base::{Env, Error, Result, err};
use henge_entity::{Db, DecodeMetadata, serve};
use henge_replica::{Incoming, Replica, ReplicaOptions, Service, Transport};
use henge_storage::codec::{decode, encode};
use henge_storage::{CachedEngine, DiskEngine, DiskSizes, StorageEngine};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::Notify;

const LOG_KEPT_FOR: Duration = Duration::from_secs(15 * 60);
/// RocksDB's blocks get one part in so many of the cache, and whole entity groups the rest.
const BLOCK_CACHE_SHARE: usize = 4;

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub site: String,
    /// How long old row versions and group history are kept.
    pub retention: Duration,
    pub cache_bytes: usize,
    /// Limits the copying of shards to this node.
    pub move_bytes_per_second: Option<u64>,
    pub decode_metadata: DecodeMetadata,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Node(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub engine: Arc<dyn StorageEngine>,
    pub transport: Arc<Transport>,
    pub options: NodeOptions,
    log_kept_for: Duration,
    /// Tells this process apart from others, whatever address it is reached by.
    pub token: u64,
    pub adopting: tokio::sync::Mutex<()>,
    /// Held throughout a join, since this node can route a GID to only one set of newcomers.
    pub introducing: tokio::sync::Mutex<()>,
    pub recovering: tokio::sync::Mutex<()>,
    /// What this process has sent to an address that may be its own, and not yet received.
    pub awaited_echoes: Mutex<BTreeSet<u64>>,
    pub address_complaint: Mutex<Option<String>>,
    pub misses_system_shard: AtomicBool,
    pub mover: OnceLock<Arc<Mover>>,
    pub answerer: OnceLock<Answerer>,
    has_joined: Notify,
}

impl Node {
    /// Opens or creates the store and starts the node's tasks. A locked, foreign, damaged or newer
    /// directory is refused in one line that says what to do.
    pub fn open(directory: &Path, env: Arc<dyn Env>, options: NodeOptions) -> Result<Self> {
        let engine =
            Arc::new(DiskEngine::open(directory, DiskSizes::with_cache(options.cache_bytes / BLOCK_CACHE_SHARE))?);
        let log_kept_for = LOG_KEPT_FOR.min(options.retention);
        Self::with_engine(engine, env, options, log_kept_for)
    }

    pub fn with_engine(
        engine: Arc<dyn StorageEngine>,
        env: Arc<dyn Env>,
        options: NodeOptions,
        log_kept_for: Duration,
    ) -> Result<Self> {
        let node = Self(Arc::new(Shared {
            engine: Arc::new(CachedEngine::new(engine, options.cache_bytes - options.cache_bytes / BLOCK_CACHE_SHARE)),
            token: env.random(),
            transport: Arc::new(Transport::new(env)),
            options,
            log_kept_for,
            adopting: tokio::sync::Mutex::default(),
            introducing: tokio::sync::Mutex::default(),
            recovering: tokio::sync::Mutex::default(),
            awaited_echoes: Mutex::default(),
            address_complaint: Mutex::default(),
            misses_system_shard: AtomicBool::new(false),
            mover: OnceLock::new(),
            answerer: OnceLock::new(),
            has_joined: Notify::new(),
        }));
        node.start_if_adopted()?;
        Ok(node)
    }

    pub(super) fn start_if_adopted(&self) -> Result<()> {
        let Shared { engine, transport, options, log_kept_for, .. } = &*self.0;
        let replica_options = ReplicaOptions { retention: options.retention, log_kept_for: *log_kept_for };
        if let Some(replica) = Replica::open(engine.clone(), transport.clone(), replica_options)? {
            let mover = Mover::start(
                Db::start(replica, &options.site, options.decode_metadata)?,
                options.move_bytes_per_second,
            );
            transport.env.spawn(self.clone().keep_version_current(mover.db.clone()).boxed());
            transport.env.spawn(self.clone().watch_addresses(mover.db.clone()).boxed());
            self.0.mover.get_or_init(|| mover);
            self.0.has_joined.notify_waiters();
        }
        Ok(())
    }

    /// Handles a frame that a peer gave to `Env::send`. It does not wait for anything.
    pub fn receive(&self, frame: &[u8]) {
        let transport = &self.0.transport;
        match (transport.receive(frame), self.0.mover.get()) {
            (Some(Incoming::Group { from, address, frame }), Some(mover)) => {
                mover.db.replica().receive(from, address, frame)
            }
            (Some(Incoming::Call(call)), mover) => match (call.service, mover) {
                (Service::Membership, _) => {
                    transport.answer(call, |bytes| decode(bytes), |request| self.clone().serve_membership(request))
                }
                (Service::Entity, Some(mover)) => {
                    transport.answer(call, serve::Request::decode, |request| request.serve(mover.db.server().clone()))
                }
                (Service::Shard, Some(mover)) => transport.answer(
                    call,
                    |bytes| decode(bytes),
                    |request| self.clone().serve_shard(mover.clone(), request),
                ),
                (Service::Copy, Some(mover)) => {
                    transport.answer(
                        call,
                        |bytes| decode(bytes),
                        |request| mover.db.replica().clone().serve_copy(request).map(|response| encode(&response)),
                    );
                }
                (_, None) => {}
            },
            _ => {}
        }
    }

    /// Fails with 57P03 until the node belongs to a cluster.
    pub fn db(&self) -> Result<Db> {
        let not_yet =
            || err!(CANNOT_CONNECT_NOW, "this node belongs to no cluster yet; run `henge init` or `henge admin join`");
        self.0.mover.get().map(|mover| mover.db.clone()).ok_or_else(not_yet)
    }

    /// Waits until the node belongs to a cluster.
    pub async fn joined(&self) -> Db {
        loop {
            let has_joined = self.0.has_joined.notified();
            match self.db() {
                Ok(db) => return db,
                Err(_) => has_joined.await,
            }
        }
    }

    /// Whether current reads and writes work here now: on the node's own lease or, if it is of a kind
    /// that holds none and has caught up, through its peers.
    pub fn is_ready(&self) -> bool {
        self.db().is_ok_and(|db| db.replica().is_ready())
    }

    /// Resolves with the reason if the node stops itself, as after a failed fsync. The process should exit.
    pub async fn failed(&self) -> Error {
        self.joined().await.replica().failed().await
    }

    /// Gives up leadership and leases, so that the others need not wait for them to lapse. Bounded.
    pub async fn hand_over(&self) {
        if let Ok(db) = self.db() {
            db.replica().hand_over().await;
        }
    }
}
