//! Who is in a cluster, and which replica group should serve each shard.

use crate::{Gid, NodeId, ShardId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReplicaKind {
    Full,
    /// Votes and keeps the log, but holds no rows and no coordinator.
    Witness,
    /// Holds rows, but does not vote and never delays a write.
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    pub site: String,
    pub kind: ReplicaKind,
}

impl Member {
    pub fn votes(&self) -> bool {
        self.kind != ReplicaKind::ReadOnly
    }
}

/// One of the controller's numbered configurations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub num: u64,
    pub shards: Vec<Gid>,
    pub system_shard: Gid,
    pub groups: BTreeMap<Gid, Vec<Member>>,
}

impl Config {
    pub fn owner(&self, shard: ShardId) -> Gid {
        let data_owner = self.shards.get(usize::from(shard.0)).copied();
        shard.catalog_owner().or(data_owner).unwrap_or(self.system_shard)
    }

    /// Every shard that can move, with the group that should serve it.
    pub fn assignments(&self) -> impl Iterator<Item = (ShardId, Gid)> + '_ {
        (0..).map(ShardId).zip(self.shards.iter().copied()).chain([(ShardId::SYSTEM, self.system_shard)])
    }
}

/// The latest configuration, and the groups that have left it. Every copy of the catalog holds one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub config: Config,
    /// Groups that may still serve shards, and so still keep their catalog current.
    pub draining: BTreeMap<Gid, Vec<Member>>,
    /// Groups that hold nothing, and may be switched off.
    pub retired: BTreeMap<Gid, Vec<Member>>,
    pub last_node: NodeId,
}

impl Directory {
    /// That of a new cluster, whose members are numbered from 1.
    pub fn first(members: Vec<Member>, shard_count: u16) -> Self {
        let last_node = members.len() as NodeId;
        let config =
            Config { num: 1, shards: vec![1; shard_count.into()], system_shard: 1, groups: [(1, members)].into() };
        Self { config, last_node, ..Self::default() }
    }

    /// The groups that keep a current copy of the catalog.
    pub fn active(&self) -> impl Iterator<Item = Gid> + '_ {
        self.config.groups.keys().chain(self.draining.keys()).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (Gid, &[Member])> {
        let groups = self.config.groups.iter().chain(&self.draining).chain(&self.retired);
        groups.map(|(gid, members)| (*gid, members.as_slice()))
    }

    pub fn members(&self, gid: Gid) -> &[Member] {
        self.all().find(|(other, _)| *other == gid).map_or(&[], |(_, members)| members)
    }

    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.all().flat_map(|(_, members)| members).find(|member| member.id == node)
    }
}
