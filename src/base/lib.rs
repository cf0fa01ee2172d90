//! Vocabulary shared by every layer: errors, ids, timestamps, the environment and the cluster's configuration.

pub mod cluster;
pub mod env;
mod error;
pub mod ids;
pub mod memory_pool;
mod rule;
pub mod scratch;
mod timestamp;
mod version;

pub use env::Env;
pub use error::{Error, RAISED_BY_USER, Result};
pub use henge_sqlstate::SqlState;
pub use ids::{Gid, NodeId, Oid, ShardId, TxnId};
pub use memory_pool::MemoryPool;
pub use rule::Rule;
pub use timestamp::Timestamp;
pub use version::{ClusterVersion, VersionRange};
