//! What the planner knows of the data: each table's size, and how the values of each column are spread.
//!
//! [`sample`] makes a table's statistics from a random sample of its rows. [`store`] keeps them in an entity group of
//! their own, outside the catalog, so that new ones are no schema change. Each node holds a copy of them all in a
//! [`Statistics`], which its [`collector`] keeps fresh. They only ever choose among plans that give the same rows, so
//! nothing here needs to be current, or even right.
//!
//! Statistics belong to a table's storage id. TRUNCATE and rewrites take a new id, and so leave the old ones behind.

pub(crate) mod collector;
pub(crate) mod sample;
pub(crate) mod store;
mod table;

pub use table::{ColumnStatistics, TableStatistics};

use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::Table;
use henge_entity::Db;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// A node's copy of the statistics of all tables.
#[derive(Default)]
pub struct Statistics {
    /// By storage id.
    tables: RwLock<BTreeMap<Oid, Held>>,
    /// Rises with each change that may call for other plans.
    epoch: AtomicU64,
    /// The bits of a float: the share of the shards that this node holds no replica of.
    remote_share: AtomicU64,
    /// The version of the store that was last read.
    store_version: AtomicU64,
    is_manual: AtomicBool,
    /// By table id.
    activity: Mutex<BTreeMap<Oid, collector::Activity>>,
}

struct Held {
    statistics: Arc<TableStatistics>,
    /// That of the stored record, or `None` if only this node has them.
    version: Option<u64>,
}

impl Statistics {
    pub fn of(&self, storage: Oid) -> Option<Arc<TableStatistics>> {
        self.tables.read().get(&storage).map(|held| held.statistics.clone())
    }

    /// Has this node plan with these, until newer ones are stored.
    pub fn assume(&self, storage: Oid, statistics: TableStatistics) {
        let version = self.stored_version(storage);
        self.hold(storage, statistics, version);
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    /// The chance that reading an entity group takes a request to another replica group.
    pub fn remote_share(&self) -> f64 {
        f64::from_bits(self.remote_share.load(SeqCst))
    }

    pub fn set_remote_share(&self, share: f64) {
        if self.remote_share.swap(share.to_bits(), SeqCst) != share.to_bits() {
            self.epoch.fetch_add(1, SeqCst);
        }
    }

    fn stored_version(&self, storage: Oid) -> Option<u64> {
        self.tables.read().get(&storage)?.version
    }

    /// Keeps the newer of these and those that it has.
    fn hold(&self, storage: Oid, statistics: TableStatistics, version: Option<u64>) {
        let mut tables = self.tables.write();
        if tables.get(&storage).is_none_or(|held| held.version <= version) {
            tables.insert(storage, Held { statistics: Arc::new(statistics), version });
            self.epoch.fetch_add(1, SeqCst);
        }
    }
}

fn shard_count(db: &Db) -> u16 {
    db.replica().identity.first_directory.config.shards.len() as u16
}

/// Whether the session may learn what a table's statistics tell, which is something of every row and column.
pub(crate) fn are_visible(context: &SessionContext, table: &Table) -> bool {
    context.reads_all(table.id)
}
