//! Taking empty nodes into a cluster. An empty disk never does so by itself: a node that has lost its
//! disk has forgotten its promises, and may only return under a new id.

use crate::Node;
use crate::upgrade::first_version;
use futures::future::try_join_all;
use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::{Gid, NodeId, Result, ShardId, VersionRange, err};
use henge_paxos::{Holding, View};
use henge_replica::{Identity, Replica, Service};
use henge_storage::codec::encode_tagged;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const STARTING_NODES_AWAITED_FOR: Duration = Duration::from_secs(20);
const FIRST_VIEW_AWAITED_FOR: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMember {
    pub address: String,
    pub kind: ReplicaKind,
}

#[derive(Serialize, Deserialize)]
pub(super) enum MembershipRequest {
    Identify,
    /// Only the process with this token obeys, so that a replaced disk is never adopted unawares.
    Adopt {
        token: u64,
        identity: Box<Identity>,
        view: Box<View>,
    },
    /// From a process that wants to know whether an address leads back to it.
    Echo(u64),
    /// These nodes have new addresses, which this configuration is to hold.
    Moved {
        cluster: u64,
        config_num: u64,
        addresses: Vec<(NodeId, String)>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Introduction {
    token: u64,
    pub site: String,
    pub versions: VersionRange,
    pub place: Option<Place>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub cluster: u64,
    pub gid: Gid,
    pub id: NodeId,
    pub kind: ReplicaKind,
    /// Those of its installed view.
    pub members: Vec<Member>,
    pub has_voted: bool,
    pub is_ready: bool,
    #[serde(default)]
    pub is_quarantined: bool,
    /// The claims on shards of its installed view.
    #[serde(default)]
    pub holdings: BTreeMap<ShardId, Holding>,
}

/// A node that is wanted in a cluster, and what it said of itself.
pub(super) struct Candidate {
    pub wanted: NewMember,
    pub introduction: Introduction,
}

impl Candidate {
    pub fn as_member(&self, id: NodeId) -> Member {
        Member {
            id,
            address: self.wanted.address.clone(),
            site: self.introduction.site.clone(),
            kind: self.wanted.kind,
        }
    }
}

pub(super) fn check_new_group(members: &[NewMember]) -> Result<()> {
    let voters = members.iter().filter(|member| member.kind != ReplicaKind::ReadOnly).count();
    if ![1, 3, 5].contains(&voters) {
        return Err(err!(INVALID_PARAMETER_VALUE, "a replica group needs 1, 3 or 5 voting nodes, not {voters}"));
    }
    check_kinds(members.iter().map(|member| member.kind))
}

/// Any majority must be able to find the rows, so witnesses stay a minority.
pub(super) fn check_kinds(kinds: impl Iterator<Item = ReplicaKind> + Clone) -> Result<()> {
    let count = |wanted| kinds.clone().filter(|kind| *kind == wanted).count();
    if count(ReplicaKind::Full) <= count(ReplicaKind::Witness) {
        return Err(err!(
            INVALID_PARAMETER_VALUE,
            "a replica group needs a full replica, and more of them than witnesses"
        ));
    }
    Ok(())
}

impl Node {
    pub(super) async fn serve_membership(self, request: MembershipRequest) -> Vec<u8> {
        match request {
            MembershipRequest::Identify => encode_tagged(&self.introduction()),
            MembershipRequest::Adopt { token, identity, view } => {
                encode_tagged(&self.be_adopted(token, &identity, &view).await)
            }
            MembershipRequest::Echo(nonce) => encode_tagged(&self.0.awaited_echoes.lock().remove(&nonce)),
            MembershipRequest::Moved { cluster, config_num, addresses } => {
                if let Some(db) = self.db().ok().filter(|db| db.replica().identity.cluster == cluster) {
                    db.replica().note_addresses(config_num, addresses);
                }
                encode_tagged(&())
            }
        }
    }

    fn introduction(&self) -> Introduction {
        let place = self.db().ok().map(|db| {
            let Identity { cluster, gid, id, kind, .. } = *db.replica().identity;
            let has_voted = db.replica().inspect(|state| state.has_voted());
            Place {
                cluster,
                gid,
                id,
                kind,
                has_voted,
                members: db.replica().view().configuration.members.clone(),
                is_ready: self.is_ready(),
                is_quarantined: db.replica().inspect(|state| state.quarantine().is_some()),
                holdings: db.replica().view().configuration.shards.clone(),
            }
        });
        Introduction {
            token: self.0.token,
            site: self.0.options.site.clone(),
            versions: self.0.transport.env.versions(),
            place,
        }
    }

    async fn be_adopted(&self, token: u64, identity: &Identity, view: &View) -> Result<()> {
        let _one_at_a_time = self.0.adopting.lock().await;
        let address = &identity.address;
        match self.db() {
            Ok(db) if *db.replica().identity == *identity => Ok(()),
            Ok(_) => Err(err!(OBJECT_IN_USE, "{address} has just been taken into a cluster by another request")),
            Err(_) if token != self.0.token => Err(err!(CONNECTION_FAILURE, "{address} has just restarted; try again")),
            Err(_) => {
                Replica::create(&*self.0.engine, identity, view)?;
                self.0.engine.sync().await?;
                self.start_if_adopted()
            }
        }
    }

    pub(crate) async fn identify(&self, address: &str, patience: Duration) -> Result<Introduction> {
        let (transport, began) = (&self.0.transport, self.0.transport.env.monotonic());
        loop {
            // A short try finds a node that is still starting as soon as it is up.
            let waited = transport.env.monotonic() - began;
            let call = transport.call(address, Service::Membership, &MembershipRequest::Identify);
            match tokio::time::timeout(Duration::from_millis(250) * transport.stretch() + waited / 4, call).await {
                Ok(Ok(introduction)) => return Ok(introduction),
                _ if waited < patience => {}
                _ => {
                    return Err(err!(
                        CONNECTION_FAILURE,
                        "cannot reach a node at {address}; start it with `henge start --listen {address}`"
                    ));
                }
            }
        }
    }

    /// The token and place of the process at `address`, if it answers and is of this node's cluster.
    pub(super) async fn place_at(&self, address: &str) -> Option<(u64, Place)> {
        let cluster = self.db().ok()?.replica().identity.cluster;
        let Introduction { token, place, .. } =
            self.0.transport.call(address, Service::Membership, &MembershipRequest::Identify).await.ok()?;
        Some((token, place.filter(|place| place.cluster == cluster)?))
    }

    pub(super) async fn meet(&self, wanted: &[NewMember], patience: Duration) -> Result<Vec<Candidate>> {
        let introductions = try_join_all(wanted.iter().map(|member| self.identify(&member.address, patience))).await;
        // Answers are sent to the address that the cluster has for this node.
        if let (Err(_), Ok(db)) = (&introductions, self.db())
            && let own = db.replica().own_address()
            && !self.is_reached_at(&own).await
        {
            return Err(err!(
                CONNECTION_FAILURE,
                "the cluster knows this node at {own}, where answers do not reach it"
            )
            .with_hint(format!("run `henge admin readdress {own}=NEW` first")));
        }
        let introductions = introductions?;
        let mut tokens = BTreeSet::new();
        if let Some(repeated) = introductions.iter().position(|introduction| !tokens.insert(introduction.token)) {
            return Err(err!(INVALID_PARAMETER_VALUE, "the node at {} is listed twice", wanted[repeated].address));
        }
        Ok(wanted
            .iter()
            .cloned()
            .zip(introductions)
            .map(|(wanted, introduction)| Candidate { wanted, introduction })
            .collect())
    }

    pub(super) async fn adopt(&self, candidate: &Candidate, identity: Identity, view: &View) -> Result<()> {
        let (token, address) = (candidate.introduction.token, &candidate.wanted.address);
        if token == self.0.token {
            return self.be_adopted(token, &identity, view).await;
        }
        let request = MembershipRequest::Adopt { token, identity: Box::new(identity), view: Box::new(view.clone()) };
        for _ in 0..3 {
            if let Ok(result) = self.0.transport.call(address, Service::Membership, &request).await {
                return result;
            }
        }
        Err(err!(
            CONNECTION_FAILURE,
            "lost contact with the node at {address}; check that it is running, and try again"
        ))
    }

    /// Makes the nodes into replica group 1 of a new cluster. This node must be the first of them, and is
    /// known to its peers by that address. Waits for the others, and returns once queries work.
    pub async fn init(&self, members: Vec<NewMember>, shard_count: u16) -> Result<()> {
        check_new_group(&members)?;
        if !(1..=ShardId::DATA_COUNT_MAX).contains(&shard_count) {
            return Err(err!(
                INVALID_PARAMETER_VALUE,
                "the number of shards must be from 1 to {}",
                ShardId::DATA_COUNT_MAX
            ));
        }
        let taken = |address: &str| {
            err!(
                OBJECT_IN_USE,
                "{address} already belongs to a cluster; query it with `henge sql`, or grow it with `henge admin join`"
            )
        };
        // An `init` that was cut short, before the nodes elected anyone, may be run again.
        let earlier =
            self.db().ok().map(|db| (db.replica().identity.clone(), db.replica().inspect(|state| state.has_voted())));
        if earlier.as_ref().is_some_and(|(_, has_voted)| *has_voted) {
            return Err(taken(&members[0].address));
        }
        self.0.transport.assume_address(&members[0].address);
        let candidates = self.meet(&members, STARTING_NODES_AWAITED_FOR).await?;
        let version = first_version(&candidates)?;
        self.0.transport.note_version(version);
        let numbered: Vec<_> = candidates.iter().zip(1..).map(|(candidate, id)| candidate.as_member(id)).collect();
        let directory = Directory::first(numbered.clone(), shard_count);
        let resumed = earlier.filter(|(identity, _)| identity.first_directory == directory);
        let cluster = resumed.map_or_else(|| self.0.transport.env.random().max(1), |(identity, _)| identity.cluster);
        let is_taken = |candidate: &&Candidate| {
            candidate.introduction.place.as_ref().is_some_and(|place| place.cluster != cluster)
        };
        if let Some(candidate) = candidates.iter().find(is_taken) {
            return Err(taken(&candidate.wanted.address));
        }

        let view = View::first(1, &directory);
        for (candidate, member) in candidates.iter().zip(&numbered) {
            self.adopt(candidate, Identity::new(cluster, 1, member, directory.clone()), &view).await?;
        }
        self.await_readiness(&numbered).await
    }

    pub(super) async fn await_readiness(&self, members: &[Member]) -> Result<()> {
        let began = self.0.transport.env.monotonic();
        for Member { address, .. } in members {
            while !self.identify(address, STARTING_NODES_AWAITED_FOR).await?.place.is_some_and(|place| place.is_ready) {
                if self.0.transport.env.monotonic() > began + FIRST_VIEW_AWAITED_FOR {
                    return Err(err!(
                        CONNECTION_FAILURE,
                        "{address} cannot reach the other nodes; check that each can reach every address given"
                    ));
                }
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
        Ok(())
    }
}
