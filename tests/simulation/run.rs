//! One simulated run: a cluster under load, a script of things that happen to it, and then the checks.

use crate::bank::Bank;
use crate::faults;
use crate::history::Ending;
use crate::invariants::{Agreed, leftovers};
use crate::lists::{LISTS, Lists, Step};
use crate::world::{Climate, WRITERS_PER_NODE, World, millis, sleep};
use futures::FutureExt;
use henge_shard::ReplicaKind::{self, Full, ReadOnly, Witness};
use parking_lot::Mutex;
use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const SETTLES_WITHIN: Duration = Duration::from_secs(60);
const RUN_ENDS_WITHIN: Duration = Duration::from_secs(900);

pub struct Run {
    pub world: Arc<World>,
    pub lists: Lists,
    pub bank: Bank,
    is_ending: AtomicBool,
    clients: Mutex<Vec<tokio::task::JoinHandle<()>>>,
}

#[derive(Debug)]
pub struct Report {
    pub trace: u64,
    pub commits: usize,
    pub large_commits: u64,
}

pub const CALM: Climate = Climate {
    latency_ms: 2,
    sync_ms_max: 3,
    retention: Duration::from_secs(3600),
    log_kept_for: Duration::from_secs(600),
    omitted: None,
    spill_bytes: [None; 3],
};

pub fn climate_of(seed: u64) -> Climate {
    let choice = |salt: u8, options: &[u64]| {
        options[xxhash_rust::xxh3::xxh3_64_with_seed(&[salt], seed) as usize % options.len()]
    };
    Climate {
        latency_ms: choice(0, &[2, 5, 25]),
        sync_ms_max: choice(1, &[2, 10, 60]),
        retention: Duration::from_secs(choice(2, &[5, 3600, 3600])),
        log_kept_for: Duration::from_secs(choice(3, &[1, 600])),
        omitted: None,
        spill_bytes: [None; 3],
    }
}

pub fn some_kinds(world: &World) -> &'static [ReplicaKind] {
    let shapes: [&[_]; 6] =
        [&[Full; 3], &[Full; 3], &[Full; 3], &[Full; 5], &[Full, Full, Witness], &[Full, Full, Full, ReadOnly]];
    world.one_of(&shapes)
}

/// Runs `script` in a fresh world, mends everything, demands progress, and checks what happened.
pub fn simulate<F: Future<Output = ()>>(
    seed: u64,
    climate: Climate,
    script: impl FnOnce(Arc<Run>) -> F,
) -> Result<Report, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, climate);
        let run = Arc::new(Run {
            world: world.clone(),
            lists: Lists::default(),
            bank: Bank::default(),
            is_ending: AtomicBool::new(false),
            clients: Mutex::default(),
        });
        let whole = AssertUnwindSafe(script(run.clone()).then(|()| run.finish())).catch_unwind();
        let result = tokio::select! {
            biased;
            failure = watch(&world) => Err(failure),
            result = whole => result.unwrap_or_else(|panic| Err(format!("the script panicked: {}", message_of(&*panic)))),
        };
        let failure = world.state().failure.clone();
        world.machines().for_each(|machine| world.crash(machine));
        failure.map_or(result, Err).map_err(|reason| format!("seed {seed}: {reason}"))
    })
}

pub fn message_of(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
}

async fn watch(world: &World) -> String {
    let mut agreed = Agreed::default();
    for tick in 0u64.. {
        sleep(20).await;
        let checked =
            agreed.check_owners(world).and_then(|()| if tick % 100 == 0 { agreed.check_logs(world) } else { Ok(()) });
        checked.unwrap_or_else(|reason| world.fail(reason));
        if world.now() > RUN_ENDS_WITHIN || world.state().failure.is_some() {
            break;
        }
    }
    "the run never ended".into()
}

impl Run {
    pub async fn init(&self, kinds: &[ReplicaKind], shard_count: u16) {
        let members = self.new_members(kinds);
        self.world.on(0, |node| async move { node.init(members, shard_count).await }).await.unwrap().unwrap();
    }

    /// Summed over the processes that are alive.
    pub fn counter(&self, name: &str) -> u64 {
        self.world
            .machines()
            .filter_map(|machine| self.world.node(machine))
            .map(|node| node.status().counters[name])
            .sum()
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending.load(Relaxed)
    }

    /// The run waits for it before the last checks.
    pub fn spawn_client(&self, client: impl Future<Output = ()> + Send + 'static) {
        self.clients.lock().push(tokio::spawn(client));
    }

    /// Clients pick a node for each request. Readers give up quickly, so that some are always asking
    /// nodes that are cut off.
    pub fn start_load(self: &Arc<Self>, writers: usize, readers: usize) {
        for client in 0..writers + readers {
            let (run, is_writer) = (self.clone(), client < writers);
            self.spawn_client(async move {
                while !run.is_ending() {
                    let (world, again) = (&run.world, run.clone());
                    let machine = world.pick(world.machines());
                    let slot = world
                        .process(machine)
                        .filter(|_| is_writer)
                        .map(|process| process.writers.clone().try_acquire_owned());
                    let request = world.on(machine, |node| async move {
                        let Ok(db) = node.db() else { return };
                        match slot {
                            Some(Ok(_slot)) => again.lists.write_something(&again.world, &db).await,
                            _ => drop(
                                tokio::time::timeout(millis(2000), again.lists.read_something(&again.world, &db)).await,
                            ),
                        }
                    });
                    // A request that is left behind goes on, and is recorded, on its node.
                    tokio::time::timeout(millis(if is_writer { 150 } else { 40 }), request).await.ok();
                    sleep(world.pick(1..40)).await;
                }
            });
        }
    }

    pub async fn transact(self: &Arc<Self>, machine: usize, steps: &[Step]) -> Ending {
        let (run, steps) = (self.clone(), steps.to_vec());
        let ending =
            self.world.on(machine, |node| async move { run.lists.run(&node.db().unwrap(), &steps, true).await });
        ending.await.unwrap_or(Ending::Unknown)
    }

    /// Those that belong to a group that is in use.
    pub fn members(&self) -> Vec<usize> {
        let dbs: Vec<_> =
            self.world.machines().filter_map(|machine| Some((machine, self.world.db(machine)?))).collect();
        let catalog = dbs.iter().map(|(_, db)| db.known_catalog()).max_by_key(|catalog| catalog.version).unwrap();
        let is_member = |id| catalog.directory.config.groups.values().flatten().any(|member| member.id == id);
        dbs.iter().filter(|(_, db)| is_member(db.replica().identity.id)).map(|(machine, _)| *machine).collect()
    }

    async fn unsettled(&self) -> Option<String> {
        let members = self.members();
        if let Some(machine) = members.iter().find(|machine| !self.world.node(**machine).unwrap().is_ready()) {
            return Some(format!("m{machine} is not ready: {:?}", self.world.node(*machine).unwrap().status()));
        }
        let status = self.world.on(members[0], |node| async move { node.cluster_status().await }).await?.unwrap();
        let moving =
            || format!("shards {:?} and groups {:?} are still changing", status.shards_moving, status.groups_changing);
        (!status.is_settled()).then(moving).or_else(|| leftovers(&self.world))
    }

    pub async fn settle(&self) -> Result<(), String> {
        let began = self.world.now();
        while let Some(reason) = self.unsettled().await {
            if self.world.now() > began + SETTLES_WITHIN {
                return Err(format!("no progress: {reason}"));
            }
            sleep(200).await;
        }
        Ok(())
    }

    async fn finish(self: &Arc<Self>) -> Result<Report, String> {
        faults::mend(&self.world);
        self.is_ending.store(true, Relaxed);
        let clients = std::mem::take(&mut *self.clients.lock());
        futures::future::try_join_all(clients).await.map_err(|error| format!("a client failed: {error}"))?;
        self.settle().await?;
        for process in self.world.machines().filter_map(|machine| self.world.process(machine)) {
            let drained = tokio::time::timeout(SETTLES_WITHIN, process.writers.acquire_many(WRITERS_PER_NODE)).await;
            drop(drained.map_err(|_| format!("no progress: a write on m{} never ends", process.machine))?);
        }
        // For messages in queues to arrive.
        sleep(3000).await;
        self.settle().await?;

        let members = self.members();
        for &machine in &members {
            let steps = [Step::LockAndAppend(machine % LISTS), Step::Append((machine + 5) % LISTS)];
            if self.transact(machine, &steps).await != Ending::Committed {
                return Err(format!("no progress: m{machine} cannot commit"));
            }
        }
        let run = self.clone();
        let checks = self.world.on(members[0], |node| async move {
            run.lists.check(&node.db().unwrap()).await?;
            let differences = node.verify_replicas().await.map_err(|error| error.to_string())?;
            differences.into_iter().next().map_or(Ok(()), Err)
        });
        checks.await.ok_or("the checks died")??;
        self.check_bank(members[0]).await?;
        let large_commits = self.counter("commits_large");
        Ok(Report { trace: self.world.state().trace, commits: self.lists.commits(), large_commits })
    }
}
