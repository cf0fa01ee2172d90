//! What operators can see of nodes and the cluster, and the comparison of replicas.

use crate::Node;
use crate::mover::ShardRequest;
use futures::future::join_all;
use henge_base::cluster::{Config, Member, ReplicaKind};
use henge_base::{Gid, NodeId, Result, ShardId, Timestamp};
use henge_entity::serve::{Checksum, GetView, Refusal};
use henge_entity::{Db, TxnOptions};
use henge_replica::{ClockStatus, Service};
use henge_storage::{Column, KeyRange};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const HOTTEST_GROUPS_SHOWN: usize = 10;
const CHECKSUM_TRIES: usize = 20;
/// Gives a replica that has missed a message the time to fetch it.
const CHECKSUM_RETRY_AFTER: Duration = Duration::from_millis(25);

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
    /// Shards served, by number (`ShardId::SYSTEM.0` for the system shard), with approximate bytes.
    pub shard_bytes: BTreeMap<u16, u64>,
    pub moves: Vec<MoveStatus>,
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
            shard_bytes: view
                .configuration
                .served()
                .filter(|shard| shard.catalog_owner().is_none())
                .map(size)
                .collect(),
            moves: mover.moves.lock().clone(),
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

    /// Compares every replica's checksum of every shard at one timestamp. Returns the differences found.
    pub async fn verify_replicas(&self) -> Result<Vec<String>> {
        let db = self.db()?;
        let txn = db.begin(TxnOptions { read_only: true, ..TxnOptions::default() });
        txn.begin_statement().await?;
        let (at, mut problems) = (txn.read_timestamp().await?, Vec::new());
        for gid in txn.directory().active() {
            let view = db.ask_group(gid, &GetView).await?;
            let mut members = view.configuration.members.clone();
            members.retain(|member| member.kind != ReplicaKind::Witness);
            for shard in view.configuration.served() {
                let sums = join_all(members.iter().map(|member| checksum(&db, member.id, shard, at))).await;
                let mut answered = members.iter().zip(&sums).map(|(member, sum)| (&member.address, sum));
                for (address, _) in answered.clone().filter(|(_, sum)| sum.is_none()) {
                    problems.push(format!(
                        "{address} did not give a checksum of shard {}: it is down or behind, or the shard is moving",
                        shard.0
                    ));
                }
                if let Some((first, sum)) = answered.by_ref().find(|(_, sum)| sum.is_some()) {
                    let differing = answered.filter(|(_, other)| other.is_some() && *other != sum);
                    problems.extend(
                        differing
                            .map(|(address, _)| format!("shard {} differs between {first} and {address}", shard.0)),
                    );
                }
                // One complaint about a silent node is enough.
                members.retain(|member| !db.suspects(member.id));
            }
        }
        Ok(problems)
    }
}

/// One checksum for each stretch of the shard.
async fn checksum(db: &Db, node: NodeId, shard: ShardId, at: Timestamp) -> Option<Vec<u64>> {
    let dropped: BTreeSet<_> = db.known_catalog().dropped.iter().map(|(table, _)| *table).collect();
    let mut request = Checksum { range: KeyRange::whole_shard(shard), at, dropped };
    let (mut sums, mut tries) = (Vec::new(), 0);
    loop {
        match db.ask_node(node, &request).await {
            Ok((sum, None)) => return Some([sums, vec![sum]].concat()),
            Ok((sum, Some(rest))) => {
                sums.push(sum);
                request.range = rest;
            }
            Err(Refusal::Busy | Refusal::NotReady) if tries < CHECKSUM_TRIES => {
                tries += 1;
                tokio::time::sleep(CHECKSUM_RETRY_AFTER).await;
            }
            Err(_) => return None,
        }
        tokio::task::yield_now().await;
    }
}
