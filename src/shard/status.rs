//! What operators can see of nodes and the cluster.

use crate::mover::ShardRequest;
use crate::{Node, Verification};
use futures::future::join_all;
use henge_base::cluster::{Config, Member};
use henge_base::{Gid, NodeId, Result, ShardId};
use henge_replica::{ClockStatus, Service};
use henge_storage::{Column, KeyRange};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

const HOTTEST_GROUPS_SHOWN: usize = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    /// `None` until `init`, `join` or a member change adopts the node.
    pub id: Option<NodeId>,
    pub gid: Option<Gid>,
    pub site: String,
    /// The cluster's version as this node knows it.
    pub cluster_version: u8,
    pub view: u64,
    pub roster: Vec<NodeId>,
    /// The members of its view, unless they are changing.
    pub members: Option<Vec<Member>>,
    pub holds_lease: bool,
    /// Log records known to exist and not yet applied here.
    pub lag_records: u64,
    pub clock: ClockStatus,
    /// How many times their usual length its time-outs are.
    pub timeout_stretch: u32,
    pub is_quarantined: bool,
    /// What keeps it from serving, if an operator must act on it.
    pub complaint: Option<String>,
    pub verification: Option<Verification>,
    /// Shards served, by number (`ShardId::SYSTEM.0` for the system shard), with approximate bytes.
    pub shard_bytes: BTreeMap<u16, u64>,
    pub moves: Vec<MoveStatus>,
    pub large_transactions: Vec<LargeTransaction>,
    /// Running totals by Prometheus-style name. `messages_sent` leaves out heartbeats.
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

/// See [`henge_entity::Progress`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LargeTransaction {
    pub stage: String,
    pub seconds: u64,
    pub writes: u64,
    pub writes_done: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub config: Config,
    /// `None` for a node that did not answer.
    pub nodes: Vec<(Gid, Member, Option<NodeStatus>)>,
    /// Shards that are not yet served by their configured group.
    pub shards_moving: Vec<u16>,
    /// Groups that are still leaving, or changing their members.
    pub groups_changing: Vec<Gid>,
}

impl ClusterStatus {
    /// Whether the latest configuration is in full effect, so that whatever it dropped may be stopped.
    pub fn is_settled(&self) -> bool {
        self.shards_moving.is_empty() && self.groups_changing.is_empty()
    }
}

impl Node {
    pub fn status(&self) -> NodeStatus {
        let (site, counters) = (self.0.options.site.clone(), self.0.transport.counters.by_name());
        let Some(mover) = self.0.mover.get() else { return NodeStatus { site, counters, ..NodeStatus::default() } };
        let (replica, now) = (mover.db.replica(), mover.db.env().monotonic());
        let (view, holds_lease, lag_records) =
            replica.inspect(|state| (state.view().clone(), state.is_leased(now), state.lag(now)));
        let size = |shard: ShardId| {
            let range = KeyRange::whole_shard(shard);
            (shard.0, replica.engine.size(Column::Rows, &range.start, &range.end))
        };
        let hottest = mover.db.server().hottest_groups(HOTTEST_GROUPS_SHOWN);
        let large_transactions = mover.db.large_transactions().into_iter().map(|progress| LargeTransaction {
            stage: progress.stage.name().into(),
            seconds: now.saturating_sub(progress.since).as_secs(),
            writes: progress.writes,
            writes_done: progress.writes_done,
            bytes: progress.bytes,
        });
        NodeStatus {
            id: Some(replica.identity.id),
            gid: Some(replica.identity.gid),
            site,
            cluster_version: self.0.transport.active_version().0,
            view: view.ballot.round,
            roster: view.roster.clone(),
            members: view.configuration.outgoing.is_empty().then(|| view.configuration.members.clone()),
            holds_lease,
            lag_records,
            clock: replica.clock_status(),
            timeout_stretch: self.0.transport.stretch(),
            is_quarantined: replica.inspect(|state| state.quarantine().is_some()),
            complaint: self.complaint(),
            verification: self.last_verification(),
            shard_bytes: view
                .configuration
                .served()
                .filter(|shard| shard.catalog_owner().is_none())
                .map(size)
                .collect(),
            moves: mover.moves.lock().clone(),
            large_transactions: large_transactions.collect(),
            counters,
            hottest_groups: hottest
                .into_iter()
                .map(|(group, writes)| (group.root(), group.values().to_vec(), writes))
                .collect(),
        }
    }

    /// Works on a node that is cut off, which is when it is needed most.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let db = &self.db()?;
        tokio::time::timeout(Duration::from_secs(1), db.current_catalog()).await.ok();
        let directory = &db.known_catalog().directory;
        let members =
            directory.active().flat_map(|gid| directory.members(gid).iter().map(move |member| (gid, member.clone())));
        let ask = |(gid, member): (Gid, Member)| async move {
            let status = match member.id == db.replica().identity.id {
                true => Some(self.status()),
                false => self.0.transport.call(&member.address, Service::Shard, &ShardRequest::Status).await.ok(),
            };
            let status = status.filter(|status: &NodeStatus| status.id == Some(member.id));
            (gid, member, status)
        };
        let nodes = join_all(members.map(ask)).await;

        let leased = |gid: Gid| {
            let statuses =
                nodes.iter().filter(move |(other, ..)| *other == gid).filter_map(|(_, _, status)| status.as_ref());
            statuses.filter(|status| status.holds_lease)
        };
        let is_served = |shard: ShardId, gid| leased(gid).any(|status| status.shard_bytes.contains_key(&shard.0));
        let has_its_members =
            |gid: &Gid| leased(*gid).any(|status| status.members.as_ref() == directory.config.groups.get(gid));
        Ok(ClusterStatus {
            config: directory.config.clone(),
            shards_moving: directory
                .config
                .assignments()
                .filter(|(shard, gid)| !is_served(*shard, *gid))
                .map(|(shard, _)| shard.0)
                .collect(),
            groups_changing: directory
                .active()
                .filter(|gid| directory.draining.contains_key(gid) || !has_its_members(gid))
                .collect(),
            nodes,
        })
    }
}
