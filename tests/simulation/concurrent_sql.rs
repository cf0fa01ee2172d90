//! Random concurrent SQL (`tests/random_sql`) in simulated clusters.
//!
//! `HENGE_SEEDS=100..200` chooses the seeds of `any_seed_has_a_serial_order`.

mod aborts;
#[path = "../random_sql/mod.rs"]
mod random_sql;

use crate::faults;
use crate::run::{CALM, Run, climate_of, simulate, some_kinds};
use crate::world::{Climate, millis, sleep};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use henge_base::Rule;
use henge_shard::ReplicaKind::Full;
use henge_sql::{Client, Reply, Session};
use parking_lot::Mutex;
use random_sql::statement::{Feature, Kind, SCHEMA};
use random_sql::{Connection, Generator, History, Mix, Transaction, run_transaction};
use std::sync::Arc;

const CLIENTS: usize = 5;

struct Lines(Vec<String>);

#[async_trait]
impl Client for Lines {
    fn send(&mut self, reply: Reply<'_>) {
        let Reply::Rows { columns, rows, context, .. } = reply else { return };
        for row in rows {
            let texts = row.iter().zip(columns).map(|(value, column)| match value.is_null() {
                true => "NULL".to_owned(),
                false => value.to_text(column.data_type, context),
            });
            self.0.push(Vec::from_iter(texts).join(" "));
        }
    }

    async fn flush(&mut self) -> henge_base::Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> henge_base::Result<Option<Bytes>> {
        Ok(None)
    }
}

impl Connection for Session {
    async fn run(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let mut lines = Lines(Vec::new());
        self.run_script(sql, &mut lines).await.map(|()| lines.0).map_err(|error| error.code.to_string())
    }
}

struct Workload {
    run: Arc<Run>,
    generator: Mutex<Generator>,
    history: Arc<History>,
}

impl Workload {
    async fn start(run: &Arc<Run>, generator: Generator) -> Self {
        sleep(100).await;
        run.sql(0, SCHEMA.into(), None).await.unwrap().unwrap();
        Self { run: run.clone(), generator: Mutex::new(generator), history: Arc::default() }
    }

    /// Whether it is known to have committed. `None` if the node is down or dies.
    async fn transact(&self, machine: usize, transaction: Transaction) -> Option<bool> {
        let (engine, history) = (self.run.world.process(machine)?.engine()?, self.history.clone());
        let run = |_| async move {
            let mut session = engine.connect("henge", "henge", &[]).await.ok()?;
            Some(run_transaction(&mut session, &transaction, &history).await)
        };
        self.run.world.on(machine, run).await?
    }

    /// Most transactions go to one node, since only there do lone statements meet each other's queued writes.
    async fn run_clients(&self, transactions_each: usize) {
        let world = &self.run.world;
        let favourite = world.pick(world.machines());
        let client = async |_| {
            for _ in (0..transactions_each).take_while(|_| !self.history.is_full()) {
                let machine = if world.chance(0.6) { favourite } else { world.pick(world.machines()) };
                let transaction = self.generator.lock().transaction();
                if self.transact(machine, transaction).await.is_none() {
                    sleep(100).await;
                }
            }
        };
        join_all((0..CLIENTS).map(client)).await;
    }

    /// Audits the tables, and fails the run unless the whole history has a serial order. Returns its size.
    async fn check(&self) -> [usize; 3] {
        let world = &self.run.world;
        faults::mend(world);
        while self.transact(world.pick(world.machines()), Transaction::audit()).await != Some(true) {
            sleep(200).await;
        }
        let summary = self.history.check().inspect_err(|failure| world.fail(failure)).unwrap_or_default();
        [summary.answers, summary.commits, summary.in_doubt]
    }
}

/// Each seed draws its own statements, shape of cluster and faults, and whether an operator is at work.
fn mixed_run(seed: u64, climate: Climate) -> Result<[usize; 3], String> {
    let mut size = [0; 3];
    let checked = &mut size;
    simulate(seed, climate, |run| async move {
        let world = &run.world;
        run.init(some_kinds(world), 6).await;
        let workload = Workload::start(&run, Generator::at_both_levels(seed, Mix::of_seed(seed))).await;
        if seed.is_multiple_of(4) {
            run.spawn_client(run.clone().keep_reconfiguring(2));
        }

        let faults: Vec<_> = (0..world.pick(2..10)).map(|_| world.one_of(faults::ALL)).collect();
        let calm_ms_max = world.one_of(&[1000, 3000, 10_000]);
        // A fault must run to its end, or a node could be left half stopped.
        let (finished, has_finished) = tokio::sync::oneshot::channel::<()>();
        let clients = async {
            workload.run_clients(60).await;
            drop(finished);
        };
        let torment = async {
            let mut has_finished = std::pin::pin!(has_finished);
            while tokio::time::timeout(millis(world.pick(0..calm_ms_max)), &mut has_finished).await.is_err() {
                faults::torment(world, &faults, 2).await;
                faults::mend(world);
            }
        };
        tokio::join!(biased; clients, torment);
        *checked = workload.check().await;
    })?;
    Ok(size)
}

#[test]
fn any_seed_has_a_serial_order() {
    check_seeds(climate_of);
}

/// Time passes only when every task waits, so a commit that tries again without a pause never ends.
#[test]
fn a_schema_change_waits_for_a_leader_that_differs_from_its_catalog() {
    mixed_run(2372, climate_of(2372)).unwrap();
}

#[test]
fn transactions_that_spill_have_a_serial_order() {
    check_seeds(|seed| crate::large::with_tiny_buffers(climate_of(seed)));
}

fn check_seeds(climate_of: fn(u64) -> Climate) {
    let (seeds, mut totals, mut failures) = (crate::seeds(0..2), [0; 3], 0);
    for seed in seeds.clone() {
        match mixed_run(seed, climate_of(seed)) {
            Ok(size) => totals.iter_mut().zip(size).for_each(|(total, count)| *total += count),
            Err(failure) => {
                println!("{failure}");
                failures += 1;
            }
        }
    }
    let [answers, commits, in_doubt] = totals;
    println!("seeds {seeds:?}: {answers} answers, {commits} commits, {in_doubt} in doubt, {failures} failures");
    assert_eq!(failures, 0);
    assert!(commits > 0);
}

/// Without the rule, the mix must soon give a history that has no serial order. With it, the same seed must pass.
fn is_found_missing(rule: Rule, mix: &Mix) {
    let calm_run = |seed, omitted| {
        simulate(seed, Climate { omitted, ..CALM }, |run| async move {
            run.init(&[Full; 3], 2).await;
            let workload = Workload::start(&run, Generator::new(seed, mix.clone())).await;
            workload.run_clients(25).await;
            workload.check().await;
        })
    };
    let caught = (0..30).find_map(|seed| Some((seed, calm_run(seed, Some(rule)).err()?)));
    let (seed, failure) = caught.unwrap_or_else(|| panic!("nothing went wrong without {rule:?}"));
    println!("without {rule:?}: {failure:.90}");
    assert!(failure.contains("no serial order"), "{failure}");
    calm_run(seed, None).unwrap();
}

#[test]
fn it_finds_reads_that_disagree_with_locks() {
    use Kind::*;
    let kinds = vec![UpsertRoot, InsertChild, SetGroup, SetGroup, CountIfEqual, CountOrFail, LockGroup];
    is_found_missing(Rule::ReadsAgreeWithLocks, &Mix { kinds, features: vec![Feature::ValueIndex], roots: 1 });
}

#[test]
fn it_finds_cascades_planned_on_an_old_schema() {
    use Kind::*;
    let rows = [UpsertRoot, InsertChild, DeleteRoot, ReadNote].repeat(2);
    let kinds = [rows, vec![ReadByValue, AddFeature, DropFeature, TruncateChildren]].concat();
    is_found_missing(Rule::LateDependenciesAreCompared, &Mix { kinds, features: vec![Feature::ValueIndex], roots: 2 });
}

#[test]
fn it_finds_updates_that_miss_a_second_foreign_key() {
    use Kind::*;
    let kinds = vec![UpsertRoot, InsertChild, SetCode, SetCode, SetPeer, SetPeer, AddFeature, DropFeature];
    is_found_missing(Rule::ReferencesAreCompared, &Mix { kinds, features: vec![Feature::PeerKey], roots: 1 });
}

/// Each statement starts at the leader just after a write of the root and its child is queued. It locks the new
/// root, and must not judge it by the old child.
#[test]
fn a_lone_statement_never_sees_half_of_a_queued_write() {
    let script = |run: Arc<Run>| async move {
        run.init(&[Full; 3], 1).await;
        let sql = async |text: &str| run.sql(0, text.into(), None).await.unwrap().map_err(|error| error.code);
        sleep(100).await;
        sql(SCHEMA).await.unwrap();
        sql("INSERT INTO root VALUES (1, 0, 0); INSERT INTO child VALUES (1, 1, 0)").await.unwrap();

        let write =
            "WITH c AS (UPDATE child SET v = v + 1 WHERE id = 1 AND k = 1) UPDATE root SET v = v + 1 WHERE id = 1";
        let is_whole = "r.v = (SELECT v FROM child c WHERE c.id = r.id)";
        let mut torn = Vec::new();
        for statement in [
            format!("UPDATE root r SET n = 1 WHERE id = 1 AND {is_whole} RETURNING n"),
            format!("UPDATE root r SET n = 1 / ({is_whole})::int WHERE id = 1 RETURNING n"),
            format!("SELECT ({is_whole})::int FROM root r WHERE id = 1 FOR UPDATE"),
            "WITH kept AS (INSERT INTO root AS r VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1 \
                 WHERE r.v = (SELECT v FROM child WHERE id = 1) RETURNING n) SELECT count(*) FROM kept"
                .to_owned(),
        ] {
            let (written, seen) = tokio::join!(biased; sql(write), sql(&statement));
            written.unwrap();
            torn.push(seen != Ok(vec!["1".to_owned()]));
        }
        assert_eq!(torn, [run.world.climate.omitted.is_some(); 4]);
    };
    for omitted in [None, Some(Rule::ReadsAgreeWithLocks)] {
        simulate(0, Climate { omitted, ..CALM }, script).unwrap();
    }
}

#[test]
fn moves_between_tenants_have_a_serial_order() {
    use Kind::*;
    let rows = [UpsertRoot, UpsertTask, UpsertTask, UpsertStep, UpsertStep, ReadStep, ReadStepsOfTask].repeat(2);
    let kinds = [rows, vec![DeleteTask, DeleteRoot, ReadSteps, AddFeature, DropFeature, DropFeature]].concat();
    let mix = Mix { kinds, features: vec![Feature::Released], roots: 3 };
    for seed in crate::seeds(0..2) {
        let mix = mix.clone();
        let script = |run: Arc<Run>| async move {
            run.init(&[Full; 3], 4).await;
            let workload = Workload::start(&run, Generator::at_both_levels(seed, mix)).await;
            workload.run_clients(25).await;
            let [_, commits, _] = workload.check().await;
            assert!(commits > 0);
        };
        simulate(seed, CALM, script).unwrap();
    }
}

/// A site other than the home comes to lead its tenant's group, and the run of the locator that its ids fall in.
#[test]
fn a_tenant_inserts_rising_ids_in_one_round() {
    let script = |run: Arc<Run>| async move {
        run.init(&[Full; 3], 4).await;
        sleep(100).await;
        run.sql(0, SCHEMA.into(), None).await.unwrap().unwrap();
        let sql = async |text: String| run.sql(2, text, None).await.unwrap().unwrap();
        sql("INSERT INTO root VALUES (1)".into()).await;
        sql("INSERT INTO task VALUES (1, 1)".into()).await;

        let mut two_phase_before = 0;
        for id in 1..=50 {
            if id == 11 {
                two_phase_before = run.counter("commits_two_phase");
            }
            sql(format!("INSERT INTO step VALUES ({id}, 1, 0)")).await;
        }
        assert_eq!(run.counter("commits_two_phase"), two_phase_before);
    };
    simulate(1, CALM, script).unwrap();
}
