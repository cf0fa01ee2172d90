//! Names of nodes, replica groups, shards, catalog objects and transactions.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A catalog object, or the storage of a table or index.
pub type Oid = u32;

/// A replica group, from 1 to [`GID_MAX`].
pub type Gid = u16;
pub const GID_MAX: Gid = 0x7ffe;

/// One data directory's number in its cluster, from 1 to [`NODE_ID_MAX`]. Never reused.
pub type NodeId = u16;
pub const NODE_ID_MAX: NodeId = 0x0fff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u16);

impl ShardId {
    pub const DATA_COUNT_MAX: u16 = 4096;

    /// Holds the controller's history, sequences and advisory locks. It moves like a data shard.
    pub const SYSTEM: Self = Self(0x7fff);

    /// Holds one replica group's copy of the catalog, and never moves.
    pub fn catalog_of(gid: Gid) -> Self {
        Self(0x8000 | gid)
    }

    pub fn catalog_owner(self) -> Option<Gid> {
        (self.0 > Self::SYSTEM.0).then_some(self.0 & Self::SYSTEM.0)
    }
}

/// Unique in a cluster: a timestamp from the clock of the node that runs the transaction.
/// Of two transactions that want one lock, the smaller id has priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TxnId(pub u64);

impl TxnId {
    /// The node that runs the transaction.
    pub fn node(self) -> NodeId {
        self.0 as NodeId & NODE_ID_MAX
    }
}

impl fmt::Display for TxnId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
