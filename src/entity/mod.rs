//! Entity groups: transactions over keys, and the tables, indexes and queues built on them.
//!
//! [`Db`] begins a [`Txn`], which sends operations (`serve`) through the `router` to whichever replica
//! or leader can answer them, most often this very node. Megastore is serializable within one group
//! only; here a transaction is serializable wherever it reaches, and merely faster if it stays in one.

mod bequest;
pub mod catalog;
mod db;
mod edition;
mod hot_groups;
mod housekeeping;
mod in_memory;
mod locks;
pub mod queue;
mod router;
pub mod rows;
pub mod sequence;
pub mod serve;
mod txn;

pub use crate::storage::journal::{Change, LogEntry};
pub use db::Db;
pub use txn::{
    Cursor, LockWait, READS_MAX, Reach, ReadMode, Savepoint, Scan, Txn, TxnOptions, WRITE_BYTES_MAX, WRITES_MAX,
};
