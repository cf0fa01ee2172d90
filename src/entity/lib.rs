//! Entity groups, as a transactional key-value store that knows no SQL.
//!
//! [`Db`] begins a [`Txn`], which sends operations through the `router` to the [`serve::ShardServer`] of whichever
//! replica or leader can answer them, most often this very node.
//!
//! Megastore is serializable within one group only. Here a transaction is serializable wherever it reaches, and merely
//! faster if it stays in one.
//!
//! The methods that other crates await return boxed futures. An `async fn` would be compiled again, with all the routing
//! and serving beneath it, in each crate that calls it.

mod catalog_repair;
mod catalog_snapshot;
mod catalog_versions;
mod db;
mod hot_groups;
mod housekeeping;
#[cfg(feature = "testing")]
mod in_memory;
mod loading;
mod lock_transfer;
mod locks;
mod metadata;
mod moments;
mod progress;
mod purge;
mod reclaim;
mod router;
mod schema_archive;
pub mod serve;
mod table_locks;
mod traffic;
mod txn;
mod usage;

pub use db::Db;
pub use henge_storage::journal::{Change, LogEntry, LogPlace};
pub use metadata::{DecodeMetadata, Metadata};
pub use progress::{Progress, Stage};
pub use purge::{StoredVersions, VersionPage};
pub use serve::Allotment;
pub use txn::{ChangesAt, Cursor, LockWait, Parent, Reach, ReadMode, Savepoint, Scan, Txn, TxnOptions};
pub use usage::Activity;
