//! A node's disk: keys, row versions, and the changes that log records carry.
//!
//! [`StorageEngine`] is an ordered map with atomic batches and an explicit sync. All batches go through one
//! write-ahead log, so a crash keeps a prefix of them: whatever was written before a surviving batch
//! survives too. The layers above rely on that instead of syncing each step. `docs/storage.md` gives
//! every layout.

mod backlog;
mod batch;
pub mod bloom;
mod cache;
pub mod codec;
mod deleted;
mod disk;
mod engine;
mod errors;
pub mod expiry;
mod files;
pub mod journal;
pub mod key;
pub mod large;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod packed;
mod patch;
pub mod payload;
pub mod purge;
mod reclaim;
mod redo;
pub mod reserved;
mod rocks;
mod run;
mod skipper;
#[cfg(test)]
mod tests;
pub mod versions;
mod watermark;
mod write_path;

pub use batch::Batch;
pub use cache::CachedEngine;
pub use deleted::DeletedRanges;
pub use disk::DiskEngine;
pub use engine::{Column, Cursor, Export, Pair, Seeker, StorageEngine};
pub use key::{Bounds, GroupKey, Key, KeyRange, Span};
#[cfg(any(test, feature = "testing"))]
pub use memory::MemoryEngine;
pub use run::{Run, RunBuilder};
pub use write_path::DiskSizes;
