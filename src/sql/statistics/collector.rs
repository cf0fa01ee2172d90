//! Keeps a node's statistics fresh without being asked.
//!
//! Sessions report the rows that they have written, and the planner reports tables that it knows nothing of. Once a
//! second the collector loads what other nodes have stored, and samples the tables that are due. A table that has grown
//! or shrunk by half is due at once, so sampling during a load costs a constant share of the load. One that has merely
//! changed must also have rested for many times as long as its last sample took.

use super::store::begin_reading;
use super::{Statistics, sample};
use henge_base::{Oid, Result, ShardId};
use henge_catalog::{Catalog, TxnCatalog};
use henge_entity::{Db, ReadMode};
use henge_storage::reserved::STATISTICS;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 60;
/// A node outside the store's replica group needs a request to look at it, and so does that less often.
const TICKS_PER_REMOTE_LOAD: u64 = 10;
/// Statistics are stale after so many changes, plus this share of the rows.
const CHANGES_MIN: f64 = 50.0;
const CHANGED_SHARE: f64 = 0.1;
/// A table that a plan lacked statistics for may be about to be filled.
const WANTED_TICKS: u32 = 5;
/// While a table is being written, it rests for this many times the length of its last sample, and at least so long.
const REST_FACTOR: u32 = 100;
const REST_MIN: Duration = Duration::from_secs(10);
/// Once the writing has stopped, the rest is shorter by this factor.
const QUIET_FACTOR: u32 = 10;
/// A smaller table is so cheap to sample that each node does it for itself, which spares the cluster a commit.
const STORED_ROWS_MIN: f64 = 1000.0;

/// Writes to one table.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    /// Rows inserted, updated or deleted.
    pub rows: u64,
    /// Rows inserted, less those deleted.
    pub growth: i64,
}

impl std::ops::AddAssign for Changes {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.growth += other.growth;
    }
}

/// What this node has seen of a table since it last sampled it.
#[derive(Default)]
pub(super) struct Activity {
    changes: Changes,
    changed_this_tick: bool,
    /// For how many ticks a plan has lacked its statistics.
    wanted_for: Option<u32>,
    rested: Duration,
    last_sample_took: Duration,
}

impl Activity {
    /// Counts one tick, and says whether the table is due. `rows` is what its statistics say, if it has any.
    fn tick(&mut self, rows: Option<f64>) -> bool {
        self.rested += TICK;
        self.wanted_for = self.wanted_for.filter(|_| rows.is_none()).map(|ticks| ticks + 1);
        let mut rest = REST_MIN.max(self.last_sample_took * REST_FACTOR);
        if !std::mem::take(&mut self.changed_this_tick) {
            rest /= QUIET_FACTOR;
        }

        let rows = rows.unwrap_or(0.0);
        let is_resized = self.changes.growth.abs() as f64 >= CHANGES_MIN + rows / 2.0;
        let is_stale = self.changes.rows as f64 >= CHANGES_MIN + rows * CHANGED_SHARE;
        is_resized || (is_stale && self.rested >= rest) || self.wanted_for >= Some(WANTED_TICKS)
    }
}

impl Statistics {
    /// From now on the node samples no table unasked, and only loads what ANALYZE has stored.
    pub fn stop_sampling(&self) {
        self.is_manual.store(true, SeqCst);
    }

    /// Call it once the transaction has ended, since a sample cannot see its writes before.
    pub(crate) fn note_changes(&self, table: Oid, changes: Changes) {
        let mut all = self.activity.lock();
        let activity = all.entry(table).or_default();
        activity.changes += changes;
        activity.changed_this_tick = true;
    }

    /// For a table without statistics, whose plan would have gained by them.
    pub(crate) fn note_wanted(&self, table: Oid) {
        self.activity.lock().entry(table).or_default().wanted_for.get_or_insert(0);
    }

    /// Samples a table as it is now committed. With `is_asked`, the result is stored however small the table is.
    pub(crate) async fn analyze(&self, db: &Db, table: Oid, is_asked: bool) -> Result<()> {
        let started = db.env().monotonic();
        let before = self.activity.lock().insert(table, Activity::default()).unwrap_or_default();
        let outcome = self.sample_and_keep(db, table, is_asked).await;

        let mut all = self.activity.lock();
        let activity = all.entry(table).or_default();
        (activity.rested, activity.last_sample_took) = (Duration::ZERO, db.env().monotonic() - started);
        if outcome.is_err() {
            // It is tried again after a rest.
            activity.changes.rows += before.changes.rows;
        }
        outcome
    }

    async fn sample_and_keep(&self, db: &Db, table: Oid, is_asked: bool) -> Result<()> {
        let txn = begin_reading(db, ReadMode::Current).await?;
        let Some(table) = txn.catalog().table(table).cloned() else { return Ok(()) };
        let statistics = sample::sample(&txn, &table).await?;
        drop(txn);

        if is_asked || statistics.rows >= STORED_ROWS_MIN || self.stored_version(table.storage).is_some() {
            return self.save(db, table.storage, statistics).await;
        }
        self.hold(table.storage, statistics, None);
        Ok(())
    }

    fn lacks_any(&self) -> bool {
        self.activity.lock().values().any(|activity| activity.wanted_for.is_some())
    }

    fn tables_due(&self, catalog: &Catalog) -> Vec<Oid> {
        let mut due = Vec::new();
        self.activity.lock().retain(|id, activity| {
            let Some(table) = catalog.table(*id) else { return false };
            due.extend(activity.tick(self.of(table.storage).map(|known| known.rows)).then_some(*id));
            true
        });
        due
    }
}

/// Runs for as long as the node does.
pub async fn run(db: Db, statistics: Arc<Statistics>) {
    let report = |outcome: Result<()>| {
        if let Err(error) = outcome {
            tracing::debug!(%error, "cannot bring statistics up to date yet");
        }
    };
    for ticks in 1_u64.. {
        tokio::time::sleep(TICK).await;
        let is_its_turn = (ticks + u64::from(db.replica().identity.id)).is_multiple_of(TICKS_PER_REMOTE_LOAD);
        if ticks == 1 || is_its_turn || db.holds(db.group(STATISTICS, &[]).shard()) || statistics.lacks_any() {
            report(statistics.load(&db, ReadMode::Snapshot).await);
        }
        if ticks.is_multiple_of(TICKS_PER_SWEEP) {
            report(statistics.sweep(&db).await);
        }

        let due = statistics.tables_due(&Catalog::cached(&db));
        if !statistics.is_manual.load(SeqCst) {
            let shards = super::shard_count(&db);
            let remote = (0..shards).filter(|shard| !db.holds(ShardId(*shard))).count();
            statistics.set_remote_share(remote as f64 / f64::from(shards));
            for table in due {
                report(statistics.analyze(&db, table, false).await);
            }
        }
    }
}
