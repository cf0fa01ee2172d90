//! The node, its cluster's configuration, and the moving of shards: ahead of their implementation.
#![allow(unused_variables)]

use crate::entity::Db;
use crate::types::{Env, Gid, NodeId, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub site: String,
    /// How long old row versions and group history are kept.
    pub retention: Duration,
    pub cache_bytes: usize,
    /// Limits the copying of shards to this node.
    pub move_bytes_per_second: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaKind {
    Full,
    Witness,
    ReadOnly,
}

/// Lives in `types::cluster` once implemented, with `Config` and `ReplicaKind`; re-exported here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    pub site: String,
    pub kind: ReplicaKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub num: u64,
    pub shards: Vec<Gid>,
    pub system_shard: Gid,
    pub groups: BTreeMap<Gid, Vec<Member>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMember {
    pub address: String,
    pub kind: ReplicaKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reconfigure {
    Join(BTreeMap<Gid, Vec<NewMember>>),
    Leave(Vec<Gid>),
    Move {
        shard: u16,
        gid: Gid,
    },
    /// Adds, removes or (with both) replaces nodes. `remove` holds addresses.
    Members {
        gid: Gid,
        add: Vec<NewMember>,
        remove: Vec<String>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeStatus {
    /// `None` until `init`, `join` or a member change adopts the node.
    pub id: Option<NodeId>,
    pub gid: Option<Gid>,
    pub site: String,
    pub view: u64,
    pub roster: Vec<NodeId>,
    pub holds_lease: bool,
    /// Log records known to exist and not yet applied here.
    pub lag_records: u64,
    /// Shards served, by number (`ShardId::SYSTEM.0` for the system shard), with approximate bytes.
    pub shard_bytes: BTreeMap<u16, u64>,
    pub moves: Vec<MoveStatus>,
    /// Running totals by Prometheus-style name, such as `reads_local`, `reads_remote`, `commits_one_round`,
    /// `commits_two_phase`, `conflicts`, `messages_sent` (heartbeats apart), `heartbeats_sent`, `syncs`.
    pub counters: BTreeMap<String, u64>,
    /// Root storage id, encoded key values and recent writes.
    pub hottest_groups: Vec<(u32, Vec<u8>, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveStatus {
    pub shard: u16,
    pub from: Gid,
    pub to: Gid,
    pub bytes_copied: u64,
}

#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub config: Config,
    /// `None` for a node that did not answer.
    pub nodes: Vec<(Gid, Member, Option<NodeStatus>)>,
    /// Shards that are not yet served by their configured group.
    pub shards_moving: Vec<u16>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Node {}

impl Node {
    /// Opens or creates the store and starts the node's tasks. A locked, foreign, damaged or newer
    /// directory is refused in one line that says what to do.
    pub fn open(directory: &Path, env: Arc<dyn Env>, options: NodeOptions) -> Result<Node> {
        unimplemented!()
    }
    /// Handles a frame that a peer gave to `Env::send`. It does not wait for anything.
    pub fn receive(&self, frame: &[u8]) {
        unimplemented!()
    }
    /// Fails with 57P03 until the node belongs to a cluster.
    pub fn db(&self) -> Result<Db> {
        unimplemented!()
    }
    /// Waits until the node belongs to a cluster.
    pub async fn joined(&self) -> Db {
        unimplemented!()
    }
    /// Whether current reads and writes work here now.
    pub fn is_ready(&self) -> bool {
        unimplemented!()
    }
    pub fn status(&self) -> NodeStatus {
        unimplemented!()
    }
    /// Resolves with the reason if the node stops itself, as after a failed fsync. The process should exit.
    pub async fn failed(&self) -> crate::types::Error {
        unimplemented!()
    }
    /// Gives up leadership and leases, so that the others need not wait for them to lapse. Bounded.
    pub async fn hand_over(&self) {
        unimplemented!()
    }

    /// Makes the nodes into replica group 1 of a new cluster. This node must be the first of them, and is
    /// known to its peers by that address. Waits for the others, and returns once queries work.
    pub async fn init(&self, members: Vec<NewMember>, shard_count: u16) -> Result<()> {
        unimplemented!()
    }
    /// Takes effect at most once per `request`, and returns the configuration that it made.
    pub async fn reconfigure(&self, request: u128, change: Reconfigure) -> Result<Config> {
        unimplemented!()
    }
    /// The latest configuration, or a past one.
    pub async fn config(&self, num: Option<u64>) -> Result<Config> {
        unimplemented!()
    }
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        unimplemented!()
    }
    /// Compares every replica's checksum of every shard at one timestamp. Returns the differences found.
    pub async fn verify_replicas(&self) -> Result<Vec<String>> {
        unimplemented!()
    }
}
