//! Tenants are erased while others write, nodes fail and shards move.
//!
//! In the end, each tenant is either whole or gone. Of one that is gone, no member's disk holds a byte outside its log
//! once the erasure has finished, nor in its log once the node has scrubbed. The others have every acknowledged write.
//!
//! `HENGE_SEEDS=100..200` chooses the seeds.

use crate::faults;
use crate::large::with_tiny_buffers;
use crate::run::{Run, climate_of, simulate, some_kinds};
use crate::world::{Climate, sleep};
use futures::future::join_all;
use henge_base::SqlState;
use henge_storage::{Column, StorageEngine};
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

const SCHEMA: &str = "
    CREATE TABLE org (id int PRIMARY KEY, name text UNIQUE);
    CREATE TABLE project (id int PRIMARY KEY, org int NOT NULL REFERENCES org, name text UNIQUE);
    CREATE TABLE task (id int PRIMARY KEY, project int NOT NULL REFERENCES project, title text);
    CREATE TABLE favourite (id int PRIMARY KEY, task int REFERENCES task ON DELETE SET NULL);
    CREATE INDEX ON task (project);
    CREATE INDEX ON task (title);
    INSERT INTO org SELECT n, 'tenant' || n || '#' FROM generate_series(1, 4) n;
    INSERT INTO project SELECT id, id, name || 'project' FROM org;
    INSERT INTO task SELECT id, id, name || 'task' FROM org;
    INSERT INTO favourite SELECT id, id FROM org";
const TENANTS: [usize; 4] = [1, 2, 3, 4];
const ERASED: [usize; 2] = [1, 2];
const WAIT_MAX: Duration = Duration::from_secs(200);

/// All the text of a tenant's rows begins with this.
fn mark(tenant: usize) -> String {
    format!("tenant{tenant}#")
}

#[derive(Default)]
struct Load {
    is_over: Cell<bool>,
    /// By tenant, the tasks whose insertion was acknowledged.
    inserted: RefCell<[Vec<usize>; TENANTS.len() + 1]>,
}

impl Run {
    /// At any node. `None` if the outcome is unknown.
    async fn sql_at_any_node(&self, text: String) -> Option<Result<Vec<String>, SqlState>> {
        let machine = self.world.pick(self.world.machines());
        self.world.process(machine)?.engine()?;
        let answer = self.sql(machine, text, None).await?.map_err(|error| error.code);
        assert_ne!(answer, Err(SqlState::INTERNAL_ERROR));
        Some(answer).filter(|answer| *answer != Err(SqlState::STATEMENT_COMPLETION_UNKNOWN))
    }

    async fn sql_in_the_end(&self, text: &str) -> Vec<String> {
        loop {
            match self.sql_at_any_node(text.to_owned()).await {
                Some(Ok(rows)) => return rows,
                _ => sleep(200).await,
            }
        }
    }

    /// Each new value is made from one that it has read, so a write on a stale read would bring the tenant back.
    /// Text that a statement brings with it could rightly outlast an erasure, in an attempt that was aborted later.
    async fn keep_writing(&self, tenant: usize, load: &Load) {
        for number in (1..60).take_while(|_| !load.is_over.get()) {
            let id = 1000 * tenant + number;
            let level = self.world.one_of(&["SERIALIZABLE", "READ COMMITTED"]);
            let insert = format!("INSERT INTO task SELECT {id}, id, name || {id} FROM project WHERE org = {tenant}");
            let rename = format!("UPDATE project SET name = left(name, 8) || {id} WHERE org = {tenant}");
            let script = match self.world.chance(0.5) {
                true => insert,
                false => format!("BEGIN ISOLATION LEVEL {level}; {rename}; SELECT pg_sleep(0.05); {insert}; COMMIT"),
            };
            if let Some(Ok(_)) = self.sql_at_any_node(script).await {
                load.inserted.borrow_mut()[tenant].push(id);
            }
            sleep(self.world.pick(0..400)).await;
        }
    }

    /// Once the statement has returned, no replica that is in touch shows the tenant's past.
    async fn erase(&self, tenant: usize, is_calm: bool) {
        let before = self.sql_in_the_end("SELECT now()").await.remove(0);
        sleep(self.world.pick(500..3000)).await;
        let recorded = format!("SELECT count(*) FROM henge.erasures WHERE group_key = '{tenant}'");
        loop {
            if let Some(Ok(_)) = self.sql_at_any_node(format!("ERASE ENTITY GROUP org ({tenant})")).await {
                break;
            }
            // If its node died after the deletion, the others must finish the work.
            if self.sql_in_the_end(&recorded).await != ["0"] {
                return;
            }
            sleep(200).await;
        }
        let past =
            format!("SET henge.read_at = '{before}'; SELECT title FROM task WHERE title LIKE '{}%'", mark(tenant));
        for machine in self.world.machines().filter(|_| is_calm) {
            let shown = self.sql(machine, past.clone(), None).await.unwrap();
            assert_eq!(shown.unwrap_or_default(), Vec::<String>::new(), "at m{machine}");
        }
    }

    /// Where the disks of the cluster's members hold the text.
    fn traces(&self, text: &str) -> Vec<String> {
        let mut found = Vec::new();
        for machine in self.members() {
            let disk = self.world.state().machines[machine].disk.clone();
            for column in Column::ALL {
                let mut cursor = disk.cursor(column);
                cursor.seek(&[]);
                while let Some((key, value)) = cursor.pair().unwrap() {
                    if [key, value].iter().any(|bytes| bytes.windows(text.len()).any(|part| part == text.as_bytes())) {
                        found.push(format!(
                            "m{machine} {column:?} {} {:.200}",
                            key.escape_ascii(),
                            value.escape_ascii().to_string()
                        ));
                    }
                    cursor.next();
                }
            }
        }
        found
    }

    async fn until_scrubbed(&self) {
        let began = self.world.now();
        while self.sql_in_the_end("SELECT bool_and(finished) FROM henge.erasures").await != ["t"] {
            assert!(self.world.now() < began + WAIT_MAX, "an erasure never finishes");
            sleep(500).await;
        }
        // The time of the last erasure is read from a snapshot, which lags, and stays below any intent.
        self.settle().await.unwrap();
        sleep(1000).await;
        let scrubbed = |machine| self.world.db(machine).unwrap().replica().scrubbed_through().unwrap();
        let last = self
            .world
            .on(self.members()[0], |node| async move { henge_sql::erasure::finished_through(&node.db()?).await });
        let last = last.await.unwrap().unwrap();
        while let Some(machine) = self.members().into_iter().find(|machine| scrubbed(*machine) < last) {
            assert!(self.world.now() < began + WAIT_MAX, "m{machine} never scrubs");
            sleep(500).await;
        }
    }
}

async fn erase_under_load(run: Arc<Run>, seed: u64) {
    let (world, load) = (&run.world, Load::default());
    world.state().rewrites_logs = true;
    run.init(some_kinds(world), 6).await;
    sleep(100).await;
    run.sql_in_the_end(SCHEMA).await;
    run.sql_in_the_end("ALTER TABLE org SET (entity_group_adopt = true)").await;
    assert!(!run.traces(&mark(ERASED[0])).is_empty());

    let (has_faults, has_moves) = (!seed.is_multiple_of(3), seed % 2 == 1);
    let faults: Vec<_> = (0..world.pick(2..8)).map(|_| world.one_of(faults::ALL)).collect();
    let torment = async {
        while has_faults && !load.is_over.get() {
            faults::torment(world, &faults, 2).await;
            faults::mend(world);
            sleep(world.pick(0..4000)).await;
        }
    };
    let moves = async {
        if has_moves {
            let join = henge_shard::Reconfigure::Join([(2, run.new_members(&some_kinds(world)[..3]))].into());
            sleep(world.pick(0..3000)).await;
            while !matches!(run.try_reconfigure(1, &join).await, Some(Ok(_))) {
                sleep(500).await;
            }
        }
    };
    let erasures = async {
        join_all(ERASED.map(|tenant| run.erase(tenant, !has_faults && !has_moves))).await;
        load.is_over.set(true);
    };
    tokio::join!(biased; torment, moves, erasures, join_all(TENANTS.map(|tenant| run.keep_writing(tenant, &load))));

    faults::mend(world);
    run.settle().await.unwrap();
    run.until_scrubbed().await;
    for tenant in TENANTS {
        let tasks = run.sql_in_the_end(&format!("SELECT id FROM task WHERE project = {tenant}")).await;
        if ERASED.contains(&tenant) {
            assert_eq!((tasks, run.traces(&mark(tenant))), (Vec::new(), Vec::new()), "tenant {tenant}");
        } else {
            let is_there = |id: &usize| tasks.contains(&id.to_string());
            assert!(load.inserted.borrow()[tenant].iter().chain([&tenant]).all(is_there), "tenant {tenant}");
        }
    }
    assert_eq!(run.sql_in_the_end("SELECT count(task) FROM favourite").await, ["2"]);
    assert_eq!(run.sql_in_the_end("SELECT count(*) FROM henge.verify_indexes()").await, ["0"]);
}

fn erase_in_each(seeds: Range<u64>, climate_of: impl Fn(u64) -> Climate) {
    let mut failures = Vec::new();
    for seed in crate::seeds(seeds) {
        // Nothing expires by itself, but the log is trimmed.
        let climate =
            Climate { retention: Duration::from_secs(3600), log_kept_for: Duration::from_secs(5), ..climate_of(seed) };
        failures.extend(simulate(seed, climate, |run| erase_under_load(run, seed)).err());
    }
    assert!(failures.is_empty(), "{:.6000}", failures.join("\n"));
}

#[test]
fn an_erased_tenant_leaves_every_disk() {
    erase_in_each(0..3, climate_of);
}

/// The erasures and the other writes then take the path of large commits, whose chunks hold rows too.
#[test]
fn an_erased_tenant_leaves_every_disk_with_tiny_buffers() {
    erase_in_each(0..1, |seed| with_tiny_buffers(climate_of(seed)));
}
