//! Ballots, frontiers and views.

use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::{Gid, NodeId, ShardId, Timestamp};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ballot {
    pub round: u64,
    /// The candidate.
    pub node: NodeId,
}

/// How many of each proposer's records are covered. Counts run on across views.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frontier(SmallVec<[(NodeId, u64); 5]>);

impl Frontier {
    pub fn of(&self, proposer: NodeId) -> u64 {
        self.iter().find(|(node, _)| *node == proposer).map_or(0, |(_, count)| count)
    }

    pub fn raise(&mut self, proposer: NodeId, count: u64) {
        match self.0.binary_search_by_key(&proposer, |(node, _)| *node) {
            Ok(index) => self.0[index].1 = self.0[index].1.max(count),
            Err(index) if count > 0 => self.0.insert(index, (proposer, count)),
            Err(_) => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(proposer, count)| self.raise(proposer, count));
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(proposer, count)| self.of(proposer) >= count)
    }

    /// How many of `other`'s records this one lacks.
    pub fn lag_behind(&self, other: &Self) -> u64 {
        other.iter().map(|(proposer, count)| count.saturating_sub(self.of(proposer))).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, u64)> + '_ {
        self.0.iter().copied()
    }
}

/// A replica group's claim on a shard. Of all groups' claims, the one with the highest epoch counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holding {
    pub epoch: u64,
    /// Once set, the shard is frozen here, and only that group may take the next epoch.
    pub released_to: Option<Gid>,
    /// That group has taken it, so the rows here can go.
    pub is_handed_over: bool,
}

impl Holding {
    pub fn serving(epoch: u64) -> Self {
        Self { epoch, released_to: None, is_handed_over: false }
    }
}

/// What each view inherits from the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Configuration {
    pub members: Vec<Member>,
    /// In a joint view, the members before the change. Their majority is needed too.
    pub outgoing: Vec<Member>,
    pub shards: BTreeMap<ShardId, Holding>,
}

impl Configuration {
    pub fn everyone(&self) -> impl Iterator<Item = &Member> {
        let only_outgoing = self.outgoing.iter().filter(|old| self.members.iter().all(|new| new.id != old.id));
        self.members.iter().chain(only_outgoing)
    }

    pub fn everyone_ids(&self) -> Vec<NodeId> {
        self.everyone().map(|member| member.id).collect()
    }

    pub fn is_full_member(&self, node: NodeId) -> bool {
        self.members.iter().any(|member| member.id == node && member.kind == ReplicaKind::Full)
    }

    /// The highest value that a majority of every voting set has reached.
    pub fn agreed<T: Ord + Copy + Default>(&self, reached: impl Fn(NodeId) -> T) -> T {
        let of_majority = |set: &[Member]| {
            let mut values: SmallVec<[T; 5]> =
                set.iter().filter(|node| node.votes()).map(|node| reached(node.id)).collect();
            values.sort_unstable_by(|left, right| right.cmp(left));
            values.get(values.len() / 2).copied().unwrap_or_default()
        };
        let agreed = of_majority(&self.members);
        if self.outgoing.is_empty() { agreed } else { agreed.min(of_majority(&self.outgoing)) }
    }

    fn holdings_at(&mut self, shards: &[(ShardId, u64)]) -> impl Iterator<Item = &mut Holding> {
        let listed = self.shards.iter_mut().filter(|(shard, holding)| shards.contains(&(**shard, holding.epoch)));
        listed.map(|(_, holding)| holding)
    }

    pub fn serves(&self, shard: ShardId) -> bool {
        self.shards.get(&shard).is_some_and(|holding| holding.released_to.is_none())
    }

    pub fn served(&self) -> impl Iterator<Item = ShardId> + '_ {
        self.shards.iter().filter(|(_, holding)| holding.released_to.is_none()).map(|(shard, _)| *shard)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    pub ballot: Ballot,
    pub configuration: Configuration,
    /// The full replicas that propose and hold leases. The first is the *home*: it leads the groups that
    /// have nominated none of them.
    pub roster: Vec<NodeId>,
    /// The view since which the home has been the same node.
    pub home_since: Ballot,
    /// The records of earlier views that this one keeps.
    pub kept: Frontier,
    /// Every record of this view is later than this, and no earlier view made a promise above it.
    pub floor: Timestamp,
}

impl View {
    /// What a new replica group's members all begin with. It has no roster, and never starts.
    pub fn first(gid: Gid, directory: &Directory) -> Self {
        let assigned = directory.config.assignments().filter(|(_, owner)| *owner == gid).map(|(shard, _)| shard);
        let holding = Holding::serving(1);
        let shards = assigned.chain([ShardId::catalog_of(gid)]).map(|shard| (shard, holding)).collect();
        Self {
            configuration: Configuration { members: directory.members(gid).to_vec(), outgoing: Vec::new(), shards },
            ..Self::default()
        }
    }

    pub fn home(&self) -> Option<NodeId> {
        self.roster.first().copied()
    }

    pub fn leader_for(&self, nominee: NodeId) -> Option<NodeId> {
        if self.roster.contains(&nominee) { Some(nominee) } else { self.home() }
    }
}

/// A change of configuration that a candidate asks for. It lapses if its condition no longer holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ConfigChange {
    /// Holds only if the new view follows `started`, so that a joint view starts before it is left.
    Members { started: Ballot, members: Vec<Member>, outgoing: Vec<Member> },
    /// Freezes the shards that are still served at these epochs.
    Release { shards: Vec<(ShardId, u64)>, to: Gid },
    /// Notes that the shards released at these epochs have a later owner.
    HandedOver { shards: Vec<(ShardId, u64)> },
    /// Takes the shards at these epochs, if the home that copied them has been the home ever since.
    Acquire { shards: Vec<(ShardId, u64)>, home_since: Ballot, floor: Timestamp },
    /// Makes these survivors the only members, on their word alone, and corrects their claims on shards. It may lose
    /// visible records, so only an operator asks for it.
    Recover { members: Vec<Member>, shards: Vec<(ShardId, Holding)> },
}

impl ConfigChange {
    /// Changes `view`, which is so far a copy of the one before.
    pub(super) fn reconfigure(&self, view: &mut View) {
        let configuration = &mut view.configuration;
        match self {
            Self::Members { started, members, outgoing } if *started == view.ballot => {
                configuration.members.clone_from(members);
                configuration.outgoing.clone_from(outgoing);
            }
            Self::Release { shards, to } => {
                // A shard that is promised to one group is never promised to another.
                for holding in configuration.holdings_at(shards) {
                    holding.released_to.get_or_insert(*to);
                }
            }
            Self::HandedOver { shards } => {
                for holding in configuration.holdings_at(shards) {
                    holding.is_handed_over = true;
                }
            }
            Self::Acquire { shards, home_since, floor } if *home_since == view.home_since => {
                for &(shard, epoch) in shards {
                    if configuration.shards.get(&shard).is_none_or(|holding| holding.epoch < epoch) {
                        configuration.shards.insert(shard, Holding::serving(epoch));
                    }
                }
                view.floor = view.floor.max(*floor);
            }
            Self::Recover { members, shards } => {
                configuration.members.clone_from(members);
                configuration.outgoing.clear();
                for (shard, holding) in shards {
                    if configuration.shards.get(shard).is_none_or(|held| held.epoch <= holding.epoch) {
                        configuration.shards.insert(*shard, *holding);
                    }
                }
            }
            Self::Members { .. } | Self::Acquire { .. } => {}
        }
    }
}
