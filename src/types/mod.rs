//! Vocabulary shared by every layer: values, errors, ids, timestamps and the environment.

pub mod cluster;
pub mod env;
pub mod error;
pub mod ids;
pub mod memory_pool;
pub mod rule;
pub mod sqlstate;
pub mod timestamp;
pub mod value;

pub use env::Env;
pub use error::{Error, Result};
pub use ids::{Gid, NodeId, Oid, ShardId, TxnId};
pub use memory_pool::MemoryPool;
pub use rule::Rule;
pub use sqlstate::SqlState;
pub use timestamp::Timestamp;
pub use value::{Base, DataType, Value};
