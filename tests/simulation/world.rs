//! Machines, their clocks and disks, and the network between them, all driven by one seed.

use crate::disk::Disk;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use henge_base::env::Lane;
use henge_base::scratch::{DISK_RESERVE_BYTES, MemoryFile, ScratchFile, disk_full};
use henge_base::{Env, Rule, VersionRange};
use henge_entity::Db;
use henge_shard::{Node, NodeOptions};
use henge_sql::{Engine, EngineOptions};
use henge_storage::MemoryEngine;
use parking_lot::{Mutex, MutexGuard};
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// More would only pile up on a node that is cut off.
pub const WRITERS_PER_NODE: u32 = 3;

const EPOCH_MICROS: u64 = 1_800_000_000_000_000;

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn sleep(milliseconds: u64) {
    tokio::time::sleep(millis(milliseconds)).await;
}

pub fn address(machine: usize) -> String {
    format!("m{machine}")
}

pub fn machine_at(address: &str) -> usize {
    address[1..].parse().unwrap()
}

/// What stays the same throughout a run.
#[derive(Clone, Copy, Debug)]
pub struct Climate {
    pub latency_ms: u64,
    pub sync_ms_max: u64,
    /// What each machine begins with.
    pub retention: Duration,
    pub log_kept_for: Duration,
    pub omitted: Option<Rule>,
    /// The size at which transactions spill, if not the usual one. Machines take these in turn.
    pub spill_bytes: [Option<usize>; 3],
}

#[derive(Default)]
pub struct Network {
    /// From, to.
    pub cut: BTreeSet<(usize, usize)>,
    /// Links on which only heartbeats get through.
    pub clogged: BTreeSet<(usize, usize)>,
    /// The chance of each of loss, repetition and a long delay.
    pub mishap_rate: f64,
    pub added_latency_ms: u64,
    /// What each lane of each link can carry, if that is limited.
    pub bytes_per_ms: Option<u64>,
    /// When each will have carried all that it was given.
    pub busy_until: BTreeMap<(usize, usize, u8), Duration>,
    /// If set, it collects every frame.
    pub tap: Option<Vec<Bytes>>,
}

pub struct Machine {
    pub disk: MemoryEngine,
    pub process: Option<Arc<Process>>,
    pub wall_offset_micros: i64,
    /// From its next start on.
    pub retention: Duration,
    pub is_disk_stalled: bool,
    pub added_sync_ms: u64,
    pub fails_next_sync: bool,
    pub free_disk_bytes: u64,
    /// Those of the release that it runs when it next starts.
    pub versions: VersionRange,
    clock_rate: f64,
}

pub struct State {
    pub random: SmallRng,
    pub network: Network,
    pub machines: Vec<Machine>,
    /// A hash of every frame and when it was sent.
    pub trace: u64,
    pub failure: Option<String>,
    /// Set it when the only disks that held some writes are gone, so that their positions may be used again.
    pub has_lost_writes: bool,
    /// Set it if the run erases entity groups, which takes keys out of log entries and lets positions begin again.
    pub rewrites_logs: bool,
    skipped: Duration,
}

pub struct World {
    pub climate: Climate,
    began: Instant,
    state: Mutex<State>,
}

pub struct Process {
    pub world: Arc<World>,
    pub machine: usize,
    pub writers: Arc<Semaphore>,
    life: Mutex<Life>,
}

#[derive(Default)]
struct Life {
    node: Option<Node>,
    engine: Option<Engine>,
    is_dead: bool,
    is_paused: bool,
    sleepers: Vec<Waker>,
}

impl World {
    pub fn new(seed: u64, climate: Climate) -> Arc<Self> {
        let random = SmallRng::seed_from_u64(seed);
        let state = State {
            random,
            network: Network::default(),
            machines: Vec::new(),
            trace: 0,
            failure: None,
            has_lost_writes: false,
            rewrites_logs: false,
            skipped: Duration::ZERO,
        };
        Arc::new(Self { climate, began: Instant::now(), state: Mutex::new(state) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// True time, which no node can see.
    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// What a wall clock that is right shows.
    pub fn true_micros(&self) -> u64 {
        EPOCH_MICROS + (self.now() + self.state().skipped).as_micros() as u64
    }

    /// Lets time pass in an instant, as if every machine had been suspended: clocks count it, and timers do not.
    pub fn skip(&self, span: Duration) {
        self.state().skipped += span;
    }

    pub fn pick<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.state().random.random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.state().random.random_bool(probability)
    }

    pub fn one_of<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.pick(0..choices.len())].clone()
    }

    pub fn fail(&self, reason: impl std::fmt::Display) {
        let now = self.now();
        self.state().failure.get_or_insert_with(|| format!("at {now:?}: {reason}"));
    }

    pub fn note(&self, event: std::fmt::Arguments) {
        tracing::info!(at = ?self.now(), "{event}");
    }

    pub fn machines(&self) -> std::ops::Range<usize> {
        0..self.state().machines.len()
    }

    pub fn add_machine(self: &Arc<Self>) -> usize {
        let (clock_rate, wall_offset_micros) = (self.pick(0.96..1.04), self.pick(-200_000..200_000));
        let disk = MemoryEngine::default();
        let machine = Machine {
            disk,
            process: None,
            wall_offset_micros,
            retention: self.climate.retention,
            is_disk_stalled: false,
            added_sync_ms: 0,
            fails_next_sync: false,
            free_disk_bytes: u64::MAX,
            versions: VersionRange::OF_THIS_RELEASE,
            clock_rate,
        };
        self.state().machines.push(machine);
        let machine = self.machines().end - 1;
        self.start(machine);
        machine
    }

    pub fn start(self: &Arc<Self>, machine: usize) {
        self.try_start(machine).unwrap();
    }

    pub fn try_start(self: &Arc<Self>, machine: usize) -> henge_base::Result<()> {
        if self.process(machine).is_some() {
            return Ok(());
        }
        let process = Arc::new(Process {
            world: self.clone(),
            machine,
            writers: Arc::new(Semaphore::new(WRITERS_PER_NODE as usize)),
            life: Mutex::default(),
        });
        let disk = Arc::new(Disk { memory: self.state().machines[machine].disk.clone(), world: self.clone(), machine });
        self.state().machines[machine].process = Some(process.clone());
        let site = format!("site{}", machine % 3);
        // Some nodes evict all the time, and some never.
        let cache_bytes = [4 << 10, 1 << 20, 32 << 10][machine % 3];
        let options = NodeOptions {
            site,
            retention: self.state().machines[machine].retention,
            cache_bytes,
            move_bytes_per_second: None,
            decode_metadata: henge_catalog::Catalog::decode_metadata,
        };
        let node = Node::with_engine(disk, Arc::new(SimulatedEnv(process.clone())), options, self.climate.log_kept_for)
            .inspect_err(|_| self.crash(machine))?;
        process.life.lock().node = Some(node.clone());
        let world = self.clone();
        let this = process.clone();
        process.spawn(async move {
            let db = node.joined().await;
            world.climate.spill_bytes[machine % 3].into_iter().for_each(|bytes| db.spill_above(bytes));
            let engine = Engine::start(db, EngineOptions::default());
            this.life.lock().engine = Some(engine);
            let error = node.failed().await;
            if error.message != crate::disk::INJECTED_FAILURE {
                world.fail(format!("m{machine} stopped itself: {error}"));
            }
            world.crash(machine);
        });
        Ok(())
    }

    /// A power cut: some or all unsynced writes are lost.
    pub fn crash(&self, machine: usize) {
        let survivors = if self.chance(0.6) { 0 } else { self.pick(0..20) };
        let Some(process) = self.state().machines[machine].process.take() else { return };
        let life = std::mem::replace(&mut *process.life.lock(), Life { is_dead: true, ..Life::default() });
        life.sleepers.into_iter().for_each(Waker::wake);
        let machine = &mut self.state().machines[machine];
        machine.disk = machine.disk.after_crash(survivors);
        machine.is_disk_stalled = false;
    }

    pub fn set_paused(&self, machine: usize, is_paused: bool) {
        if let Some(process) = self.process(machine) {
            let life = &mut *process.life.lock();
            life.is_paused = is_paused;
            life.sleepers.drain(..).for_each(Waker::wake);
        }
    }

    /// Cuts every link between `side` and the other machines.
    pub fn partition(&self, side: &[usize]) {
        let others = self.machines().filter(|machine| !side.contains(machine));
        let links = others.flat_map(|other| side.iter().flat_map(move |&inside| [(inside, other), (other, inside)]));
        self.state().network.cut = links.collect();
    }

    pub fn process(&self, machine: usize) -> Option<Arc<Process>> {
        self.state().machines.get(machine)?.process.clone()
    }

    pub fn node(&self, machine: usize) -> Option<Node> {
        self.process(machine)?.node()
    }

    pub fn db(&self, machine: usize) -> Option<Db> {
        self.node(machine)?.db().ok()
    }

    /// Runs `work` inside a machine's process. `None` if the process is or becomes dead.
    pub async fn on<T: Send + 'static, F>(&self, machine: usize, work: impl FnOnce(Node) -> F) -> Option<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (process, (done, result)) = (self.process(machine)?, tokio::sync::oneshot::channel());
        process.spawn(work(process.node()?).map(|output| drop(done.send(output))));
        unless_dead(&process, result).await
    }
}

async fn unless_dead<T>(process: &Process, mut result: tokio::sync::oneshot::Receiver<T>) -> Option<T> {
    while !process.life.lock().is_dead {
        if let Ok(output) = tokio::time::timeout(millis(50), &mut result).await {
            return output.ok();
        }
    }
    None
}

impl Process {
    fn node(&self) -> Option<Node> {
        self.life.lock().node.clone()
    }

    pub fn engine(&self) -> Option<Engine> {
        self.life.lock().engine.clone()
    }

    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let (process, mut task) = (self.clone(), AssertUnwindSafe(task.boxed()).catch_unwind());
        tokio::spawn(poll_fn(move |context| {
            {
                let life = &mut *process.life.lock();
                if life.is_dead {
                    return Poll::Ready(());
                }
                if life.is_paused {
                    life.sleepers.push(context.waker().clone());
                    return Poll::Pending;
                }
            }
            task.poll_unpin(context).map(|result| {
                if let Err(panic) = result {
                    let message =
                        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                    process.world.fail(format!("m{} panicked: {}", process.machine, message.unwrap_or("")));
                }
            })
        }));
    }
}

struct SimulatedEnv(Arc<Process>);

impl Env for SimulatedEnv {
    fn monotonic(&self) -> Duration {
        let (now, state) = (self.0.world.now(), self.0.world.state());
        now.mul_f64(state.machines[self.0.machine].clock_rate) + state.skipped
    }

    fn wall_micros(&self) -> u64 {
        let offset = self.0.world.state().machines[self.0.machine].wall_offset_micros;
        self.0.world.true_micros().saturating_add_signed(offset)
    }

    fn versions(&self) -> VersionRange {
        self.0.world.state().machines[self.0.machine].versions
    }

    fn random(&self) -> u64 {
        self.0.world.state().random.random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn send(&self, address: &str, lane: Lane, frame: Bytes) {
        let (world, link) = (&self.0.world, (self.0.machine, machine_at(address)));
        let Some(receiver) = world.process(link.1).filter(|_| !self.0.life.lock().is_dead) else { return };
        let (latency, mishap_rate) = (world.climate.latency_ms, {
            let state = &mut *world.state();
            state.trace = xxh3_64_with_seed(&frame, state.trace ^ world.now().as_micros() as u64);
            state.network.tap.iter_mut().for_each(|frames| frames.push(frame.clone()));
            state.network.mishap_rate
        });
        let added_ms = {
            let network = &mut world.state().network;
            let queued = network.bytes_per_ms.map_or(Duration::ZERO, |rate| {
                let busy_until = network.busy_until.entry((link.0, link.1, lane as u8)).or_default();
                *busy_until = world.now().max(*busy_until) + Duration::from_micros(frame.len() as u64 * 1000 / rate);
                busy_until.saturating_sub(world.now())
            });
            network.added_latency_ms + queued.as_millis() as u64
        };
        let copies = 1 + usize::from(world.chance(mishap_rate)) - usize::from(world.chance(mishap_rate));
        for _ in 0..copies {
            let delay = if world.chance(mishap_rate) {
                world.pick(latency..3000)
            } else {
                world.pick(latency..=latency * 3 / 2)
            };
            let (frame, process) = (frame.clone(), receiver.clone());
            receiver.spawn(async move {
                sleep(delay + added_ms).await;
                let is_lost = {
                    let network = &process.world.state().network;
                    network.cut.contains(&link) || (lane != Lane::Heartbeat && network.clogged.contains(&link))
                };
                if let Some(node) = process.node().filter(|_| !is_lost) {
                    node.receive(&frame);
                }
            });
        }
    }

    fn scratch_file(&self) -> henge_base::Result<Arc<dyn ScratchFile>> {
        if self.free_disk_bytes() < DISK_RESERVE_BYTES {
            return Err(disk_full("for a scratch file"));
        }
        Ok(Arc::new(MemoryFile::default()))
    }

    fn free_disk_bytes(&self) -> u64 {
        self.0.world.state().machines[self.0.machine].free_disk_bytes
    }

    fn omitted_rule(&self) -> Option<Rule> {
        self.0.world.climate.omitted
    }
}
