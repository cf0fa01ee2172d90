//! One node's copy of its replica group: it drives Paxos and the coordinator against the disk and the
//! network.
//!
//! All of their state sits behind one lock, in [`State`]. Whoever changes it ends with `Replica::process_ready`,
//! which writes the resulting steps as one unsynced batch and sends the resulting messages. One task
//! syncs, over and over while there is need, and whatever is proposed during a sync shares the next.
//! Readers go by a published [`Snapshot`], and take the lock only if they may have to wait.

mod activity;
mod addresses;
mod admission;
mod agreement;
mod barrier;
mod bundles;
mod catch_up;
mod clock;
mod counters;
mod driver;
mod export;
mod guard;
mod heartbeat;
mod inspect;
mod intents;
mod lineage;
mod log;
mod monitor;
mod pacing;
mod patience;
mod proposals;
mod recovery;
mod retention;
mod scrub;
mod snapshot;
mod store;
mod table_intents;
mod timekeeping;
mod transport;
mod upkeep;
mod waiters;
mod wire;

pub use activity::Epoch;
pub use barrier::Horizon;
pub use counters::{Counter, Counters};
pub use export::{CopyRequest, Followed, RemoteExport};
pub use henge_coordinator::{Doubts, Period};
pub use intents::{Claim, Intents};
pub use proposals::{Fate, Proposal};
pub use recovery::Remains;
pub use snapshot::{Removals, Snapshot};
pub use store::{LoadedGroups, catalog_group};
pub use timekeeping::{ClockStatus, TimeReport};
pub use transport::{Call, CallError, Transport};
pub use waiters::Interest;
pub use wire::{Identity, Incoming, Service, Unsupported};

use arc_swap::ArcSwap;
use futures::FutureExt;
use henge_base::cluster::ReplicaKind;
use henge_base::{Env, Error, NodeId, Result, Rule, Timestamp};
use henge_coordinator::lease::{Granter, Holder, LEASE_FOR_GRANTER};
use henge_coordinator::{SafeTime, UpToDate};
use henge_paxos::{Paxos, View};
use henge_storage::StorageEngine;
use henge_storage::payload::Payload;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;
use tokio::sync::{Notify, SetOnce, oneshot};

type Value = Arc<Payload>;

#[derive(Clone, Debug)]
pub struct ReplicaOptions {
    /// How long old row versions are kept.
    pub retention: Duration,
    /// How long a peer may be away and still catch up from the log.
    pub log_kept_for: Duration,
}

pub struct Replica {
    /// Its wall clock shows the cluster's time.
    pub env: Arc<dyn Env>,
    cluster_env: Arc<timekeeping::ClusterEnv>,
    pub engine: Arc<dyn StorageEngine>,
    pub transport: Arc<Transport>,
    pub identity: Arc<Identity>,
    pub options: ReplicaOptions,
    state: Mutex<State>,
    published: ArcSwap<snapshot::Published>,
    activity: activity::Activity,
    clock: clock::Clock,
    disk_wanted: Notify,
    fell_behind: Notify,
    failure: SetOnce<Error>,
    /// Rises before rows are removed wholesale, so that a read that overlapped can tell.
    wipes: AtomicU64,
    /// Rises with the mark of discarded history, for the same reason.
    expiries: AtomicU64,
    /// The size of the log when it was last measured, which is done outside the lock.
    log_bytes: AtomicU64,
    exports: export::Exports,
    reconfiguring: tokio::sync::Mutex<()>,
}

/// Its public methods are in `inspect`, `barrier` and `proposals`.
pub struct State {
    paxos: Paxos<Value>,
    store: store::Store,
    queue: proposals::Queue,
    holder: Holder,
    granter: Granter,
    up_to_date: UpToDate,
    safe_time: SafeTime,
    peers: heartbeat::Peers,
    admission: admission::Admission,
    patience: patience::Patience,
    monitor: monitor::Monitor,
    pacing: pacing::Pacing,
    progress: log::Progress,
    checkpoints: upkeep::Checkpoints,
    time: timekeeping::Timekeeping,
    retention: retention::Retention,
    /// How many of each proposer's records the driver has written to the log.
    logged: BTreeMap<NodeId, u64>,
    syncing_since: Option<Duration>,
    /// Those who wait for the next sync, other than the cores.
    sync_waiters: Vec<oneshot::Sender<()>>,
    /// The time that the roster was last asked to reach, and when.
    announcement_request: (Timestamp, Duration),
    waiters: Vec<waiters::Waiter>,
    /// A copy of what readers were last given.
    published: snapshot::Published,
    lock_usage: guard::Usage,
    has_failed: bool,
}

impl Replica {
    /// Gives an empty store its place in a cluster. The caller syncs.
    pub fn create(engine: &dyn StorageEngine, identity: &Identity, view: &View) -> Result<()> {
        log::create(engine, identity, view)
    }

    /// Starts the replica's tasks, or returns `None` if the store belongs to no cluster yet.
    pub fn open(
        engine: Arc<dyn StorageEngine>,
        transport: Arc<Transport>,
        options: ReplicaOptions,
    ) -> Result<Option<Arc<Self>>> {
        let Some(identity) = log::identity(&*engine)?.map(Arc::new) else { return Ok(None) };
        let cluster_env = Arc::new(timekeeping::ClusterEnv::new(transport.env.clone()));
        let env: Arc<dyn Env> = cluster_env.clone();
        let (saved, progress, ceilings) = log::load(&*engine)?;
        let retention = retention::Retention {
            discarded: log::load_discarded(&*engine, &saved, &progress)?,
            uptime: log::meta(&*engine, log::UPTIME)?.unwrap_or_default(),
            counted_to: env.monotonic(),
        };

        let admission = admission::Admission::open(&*engine, &saved.applied, env.random())?;
        transport.set_quarantined(admission.quarantine.is_some());
        let (moved, mut peers) = (addresses::load(&*engine)?, heartbeat::Peers::new(env.monotonic()));
        moved.iter().for_each(|(node, (_, address))| peers.change_address(*node, address));
        *transport.moved.write() = moved;

        // The clock resumes above whatever this node may have announced, let expire, or named an attempt by.
        let mut paxos = Paxos::new(identity.id, saved, env.omitted_rule());
        paxos.observe(ceilings.get(&identity.id).copied().unwrap_or_default().max(progress.safe_time));
        paxos.observe(log::meta(&*engine, log::RESERVED)?.unwrap_or_default());
        let may_have_granted = paxos.promised().round > 0 && Rule::RestartAssumesGrants.is_kept(env.omitted_rule());
        let longest_grant = LEASE_FOR_GRANTER * log::meta::<u32>(&*engine, log::LEASE_STRETCH)?.unwrap_or(1);
        let forgotten_until = if may_have_granted { env.monotonic() + longest_grant } else { Duration::ZERO };

        let published = snapshot::Published::closed(paxos.view().clone());
        let clock = clock::Clock::default();
        clock.observe(paxos.clock());
        let state = State {
            logged: paxos.held().iter().collect(),
            paxos,
            store: store::Store::open(engine.clone(), &identity, progress.is_copying)?,
            queue: proposals::Queue::default(),
            holder: Holder::default(),
            granter: Granter::resume(ceilings, forgotten_until),
            up_to_date: UpToDate::default(),
            safe_time: SafeTime::resume(progress.safe_time),
            peers,
            admission,
            patience: patience::Patience::default(),
            monitor: monitor::Monitor::default(),
            pacing: pacing::Pacing::default(),
            progress,
            checkpoints: upkeep::Checkpoints::default(),
            time: timekeeping::Timekeeping::resume(log::meta(&*engine, log::DOUBTS)?.unwrap_or_default()),
            retention,
            syncing_since: None,
            sync_waiters: Vec::new(),
            announcement_request: Default::default(),
            waiters: Vec::new(),
            published: published.clone(),
            lock_usage: guard::Usage::default(),
            has_failed: false,
        };
        transport.identify(identity.clone());
        let replica = Arc::new(Self {
            env,
            cluster_env,
            engine,
            transport,
            identity,
            options,
            state: Mutex::new(state),
            published: ArcSwap::from_pointee(published),
            activity: activity::Activity::new(),
            clock,
            disk_wanted: Notify::new(),
            fell_behind: Notify::new(),
            failure: SetOnce::new(),
            wipes: AtomicU64::new(0),
            expiries: AtomicU64::new(0),
            log_bytes: AtomicU64::new(0),
            exports: export::Exports::default(),
            reconfiguring: tokio::sync::Mutex::default(),
        });
        replica.env.spawn_blocking(replica.clone().keep_syncing().boxed());
        replica.env.spawn_urgent(replica.clone().keep_ticking().boxed());
        replica.env.spawn(replica.clone().keep_catching_up().boxed());
        Ok(Some(replica))
    }

    pub fn view(&self) -> Arc<View> {
        self.snapshot().view().clone()
    }

    pub fn obeys(&self, rule: Rule) -> bool {
        rule.is_kept(self.env.omitted_rule())
    }

    fn holds_rows(&self) -> bool {
        self.identity.kind != ReplicaKind::Witness
    }

    /// Stops the replica for good: after a disk error or a failed assertion, nothing that it says can be trusted.
    fn fail(&self, state: &mut State, error: Error) {
        tracing::error!(%error, "this node has stopped voting");
        state.has_failed = true;
        state.queue = proposals::Queue::default();
        state.sync_waiters.clear();
        // The first error is the cause of the others.
        let _ = self.failure.set(error);
        self.publish(state);
        state.wake_all();
    }

    /// For errors met while reading the disk outside the lock.
    pub fn report_damage(&self, error: &Error) {
        self.fail(&mut self.lock(), error.clone());
    }

    pub async fn failed(&self) -> Error {
        self.failure.wait().await.clone()
    }
}
