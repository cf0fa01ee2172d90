//! The numbered configurations, and the requests that make the next one.

use crate::Node;
use crate::balance::rebalance;
use crate::membership::{Candidate, NewMember, Place, check_kinds, check_new_group};
use crate::readdress::{Moves, apply_moves, check_moves};
use crate::tolerance::{check_sites, failures_survived};
use crate::upgrade::check_can_follow;
use henge_base::cluster::{Config, Directory, Member};
use henge_base::ids::{GID_MAX, NODE_ID_MAX};
use henge_base::{Error, Gid, NodeId, Oid, Result, ShardId, VersionRange, err};
use henge_entity::{Db, Txn};
use henge_paxos::View;
use henge_replica::Identity;
use henge_storage::codec::{decode, encode_tagged};
use henge_storage::reserved::{CONFIG_REQUESTS, CONFIGS};
use henge_storage::{GroupKey, Key};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

const MEMBERS_MAX: usize = 16;
const NEW_NODES_AWAITED_FOR: Duration = Duration::from_secs(1);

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
        /// Allows a change after which the group survives fewer failures.
        force: bool,
    },
    Readdress(Moves),
}

/// Nodes that have been adopted for a request, by replica group.
type Adopted = BTreeMap<Gid, Vec<Member>>;

/// The versions at which each of them can work, by address.
type Versions = Vec<(String, VersionRange)>;

fn controller_key(table: Oid, rest: &[u8]) -> Key {
    GroupKey::in_shard(ShardId::SYSTEM, CONFIGS, &[]).key(table, rest)
}

fn config_key(num: u64) -> Key {
    controller_key(CONFIGS, &num.to_be_bytes())
}

/// Keeps a configuration that is about to be replaced.
pub(super) fn archive_config(txn: &Txn, config: &Config) -> Result<()> {
    txn.put(config_key(config.num), encode_tagged(config).into())
}

async fn stored_config(txn: &Txn, key: &Key) -> Result<Option<Config>> {
    txn.get(key).await?.map(|config| decode(&config)).transpose()
}

impl Reconfigure {
    /// Refuses what is impossible whatever the new nodes turn out to be.
    fn check(&self, config: &Config) -> Result<()> {
        let members_of = |gid: &Gid| {
            let unknown = || err!(UNDEFINED_OBJECT, "there is no replica group {gid}; `henge admin config` lists them");
            config.groups.get(gid).ok_or_else(unknown)
        };
        match self {
            Self::Join(groups) if groups.is_empty() => Err(err!(INVALID_PARAMETER_VALUE, "no replica group was given")),
            Self::Join(groups) => groups.iter().try_for_each(|(gid, members)| match gid {
                _ if config.groups.contains_key(gid) => {
                    Err(err!(DUPLICATE_OBJECT, "replica group {gid} has already joined"))
                }
                1..=GID_MAX => check_new_group(members),
                _ => Err(err!(INVALID_PARAMETER_VALUE, "a replica group's number must be from 1 to {GID_MAX}")),
            }),
            Self::Leave(gids) => {
                gids.iter().try_for_each(|gid| members_of(gid).map(drop))?;
                if config.groups.keys().all(|gid| gids.contains(gid)) {
                    return Err(err!(OBJECT_IN_USE, "the last replica group cannot leave; join another first"));
                }
                Ok(())
            }
            Self::Move { shard, .. } if usize::from(*shard) >= config.shards.len() => Err(err!(
                UNDEFINED_OBJECT,
                "there is no shard {shard}; they are numbered from 0 to {}",
                config.shards.len() - 1
            )),
            Self::Move { gid, .. } => members_of(gid).map(drop),
            Self::Readdress(moves) => check_moves(moves, config),
            Self::Members { gid, add, remove, force } => {
                let members = members_of(gid)?;
                if let Some(address) =
                    remove.iter().find(|address| members.iter().all(|member| member.address != **address))
                {
                    return Err(err!(
                        UNDEFINED_OBJECT,
                        "{address} is not in replica group {gid}; `henge admin status` lists its nodes"
                    ));
                }
                let staying = members.iter().filter(|member| !remove.contains(&member.address));
                if let Some(member) = staying.clone().find(|member| add.iter().any(|new| new.address == member.address))
                {
                    return Err(err!(
                        DUPLICATE_OBJECT,
                        "{} is already in replica group {gid}; to rebuild it, replace it",
                        member.address
                    ));
                }
                if staying.clone().count() + add.len() > MEMBERS_MAX {
                    return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a replica group can have at most {MEMBERS_MAX} nodes"));
                }
                let kinds = staying.map(|member| member.kind).chain(add.iter().map(|member| member.kind));
                check_kinds(kinds.clone())?;

                let (before, after) = (failures_survived(members.iter().map(|it| it.kind)), failures_survived(kinds));
                if after < before && !force {
                    return Err(err!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "that would lower the failures that replica group {gid} survives from {before} to {after}; \
                         use `henge admin replace`, or add --force"
                    ));
                }
                Ok(())
            }
        }
    }

    fn apply(&self, directory: &mut Directory, adopted: &Adopted) {
        let Directory { config, draining, retired, .. } = directory;
        config.num += 1;
        match self {
            Self::Join(_) => {
                config.groups.extend(adopted.clone());
                draining.retain(|gid, _| !adopted.contains_key(gid));
                retired.retain(|gid, _| !adopted.contains_key(gid));
                rebalance(config);
            }
            Self::Leave(gids) => {
                draining.extend(gids.iter().filter_map(|gid| config.groups.remove_entry(gid)));
                rebalance(config);
            }
            Self::Move { shard, gid } => config.shards[usize::from(*shard)] = *gid,
            Self::Readdress(moves) => apply_moves(moves, config),
            Self::Members { gid, remove, .. } => {
                let members = config.groups.entry(*gid).or_default();
                members.retain(|member| !remove.contains(&member.address));
                members.extend(adopted.values().flatten().cloned());
            }
        }
    }
}

impl Node {
    /// The latest configuration, or a past one.
    pub async fn config(&self, num: Option<u64>) -> Result<Config> {
        let db = self.db()?;
        let latest = db.current_catalog().await?.directory.config.clone();
        let Some(num) = num.filter(|num| *num != latest.num) else { return Ok(latest) };
        let found = db.transact(|txn| async move { stored_config(&txn, &config_key(num)).await }).await?;
        found
            .ok_or_else(|| err!(UNDEFINED_OBJECT, "there is no configuration {num}; they run from 1 to {}", latest.num))
    }

    /// Takes effect at most once per `request`, and returns the configuration that it made.
    pub async fn reconfigure(&self, request: u128, mut change: Reconfigure) -> Result<Config> {
        let (db, request_key) = (self.db()?, &controller_key(CONFIG_REQUESTS, &request.to_be_bytes()));
        let _one_join_at_a_time =
            if matches!(change, Reconfigure::Join(_)) { Some(self.0.introducing.lock().await) } else { None };
        if let Reconfigure::Readdress(moves) = &mut change {
            *moves = self.prepare_moves(&db, moves).await?;
        }
        let directory = db.current_catalog().await?.directory.clone();
        if let Some(config) = db.transact(|txn| async move { stored_config(&txn, request_key).await }).await? {
            return Ok(config);
        }
        change.check(&directory.config)?;
        if let Reconfigure::Members { gid, add, remove, force: true } = &change {
            self.require_running_majority(*gid, directory.members(*gid), remove, add).await?;
        }
        let (adopted, versions) = &self.adopt_for(&db, &change, &directory).await?;
        let change = &change;
        let commit = |txn: Txn| async move {
            txn.lock_catalog().await?;
            if let Some(config) = stored_config(&txn, request_key).await? {
                return Ok(config);
            }
            let mut directory = txn.directory();
            change.check(&directory.config)?;
            adopted.iter().try_for_each(|(gid, members)| check_same_if_leaving(&directory, *gid, members))?;
            if let Some(active) = txn.cluster_version() {
                versions.iter().try_for_each(|(address, versions)| check_can_follow(address, *versions, active))?;
            }
            // The first configuration is stored only here.
            archive_config(&txn, &directory.config)?;
            change.apply(&mut directory, adopted);
            txn.put(request_key.clone(), encode_tagged(&directory.config).into())?;
            txn.set_directory(directory.clone());
            Ok(directory.config)
        };
        let result = db.transact(commit).await;
        db.current_catalog().await.ok();
        adopted.keys().for_each(|gid| db.forget_introduction(*gid));
        result
    }

    /// Checks every new node before any is touched.
    async fn adopt_for(&self, db: &Db, change: &Reconfigure, directory: &Directory) -> Result<(Adopted, Versions)> {
        let (wanted, is_join) = match change {
            Reconfigure::Join(groups) => (groups.clone(), true),
            Reconfigure::Members { gid, add, .. } if !add.is_empty() => ([(*gid, add.clone())].into(), false),
            _ => return Ok(Default::default()),
        };
        let everyone: Vec<_> = wanted.values().flatten().cloned().collect();
        let mut met = self.meet(&everyone, NEW_NODES_AWAITED_FOR).await?.into_iter();
        let groups: Vec<(Gid, Vec<_>)> =
            wanted.iter().map(|(gid, members)| (*gid, met.by_ref().take(members.len()).collect())).collect();
        let mut versions = Versions::new();
        for Candidate { wanted, introduction } in groups.iter().flat_map(|(_, candidates)| candidates) {
            check_can_follow(&wanted.address, introduction.versions, self.0.transport.active_version())?;
            versions.push((wanted.address.clone(), introduction.versions));
        }
        for (gid, candidates) in &groups {
            check_candidates(db.replica().identity.cluster, *gid, candidates, is_join, directory)?;
            if let Reconfigure::Members { remove, force: false, .. } = change {
                check_sites(*gid, directory.members(*gid), remove, candidates)?;
            }
            let me = &db.replica().identity;
            let is_me = |other: &Candidate| other.introduction.place.as_ref().is_some_and(|place| place.id == me.id);
            // It would take what is meant for the newcomers as meant for itself.
            if is_join && *gid == me.gid && !candidates.iter().any(is_me) {
                return Err(err!(
                    OBJECT_IN_USE,
                    "this node is of an earlier replica group {gid}; send the request to a node of another group"
                ));
            }
        }

        let mut next_id = reserve_ids(db, everyone.len()).await?;
        let mut adopted = Adopted::new();
        for (gid, candidates) in groups {
            // A join that was cut short has given some of them their numbers, and told them the others'.
            let known =
                candidates.iter().find_map(|candidate| candidate.introduction.place.as_ref()).filter(|_| is_join);
            let member = |candidate: &Candidate| {
                let listed = known
                    .and_then(|place| place.members.iter().find(|member| member.address == candidate.wanted.address));
                let id = candidate.introduction.place.as_ref().map(|place| place.id).or(listed.map(|member| member.id));
                next_id += 1;
                candidate.as_member(id.unwrap_or(next_id - 1))
            };
            let members: Vec<_> = candidates.iter().map(member).collect();
            let (mut first_directory, mut view) = (directory.clone(), View::default());
            if is_join {
                first_directory.retired.insert(gid, members.clone());
                view = View::first(gid, &first_directory);
            }
            for (candidate, member) in
                candidates.iter().zip(&members).filter(|(candidate, _)| candidate.introduction.place.is_none())
            {
                self.adopt(
                    candidate,
                    Identity::new(db.replica().identity.cluster, gid, member, first_directory.clone()),
                    &view,
                )
                .await?;
            }
            if is_join {
                self.await_readiness(&members).await?;
                db.introduce(gid, members.clone());
            }
            adopted.insert(gid, members);
        }
        Ok((adopted, versions))
    }
}

fn still_leaving(gid: Gid) -> Error {
    err!(OBJECT_IN_USE, "replica group {gid} is still leaving; wait for that, or join it again with its own nodes")
}

/// Nodes that had the GID earlier know nothing of the shards that the leaving ones still hold.
fn check_same_if_leaving(directory: &Directory, gid: Gid, joining: &[Member]) -> Result<()> {
    let is_joining = |member: &Member| joining.iter().any(|other| other.id == member.id);
    let is_same = directory.draining.get(&gid).is_none_or(|leaving| leaving.iter().any(is_joining));
    if is_same { Ok(()) } else { Err(still_leaving(gid)) }
}

/// Each must be empty, or have been adopted for this very place before.
fn check_candidates(
    cluster: u64,
    gid: Gid,
    candidates: &[Candidate],
    is_join: bool,
    directory: &Directory,
) -> Result<()> {
    let is_whole_group = |place: &Place| {
        let is_listed = |member: &Member| {
            candidates.iter().any(|other| other.wanted.address == member.address && other.wanted.kind == member.kind)
        };
        // Once it has voted, an empty node in its midst can only be one that lost its disk.
        let is_intact = !place.has_voted || candidates.iter().all(|other| other.introduction.place.is_some());
        place.members.len() == candidates.len() && place.members.iter().all(is_listed) && is_intact
    };
    for Candidate { wanted: NewMember { address, kind }, introduction } in candidates {
        match &introduction.place {
            Some(place) if place.cluster != cluster => {
                return Err(err!(
                    OBJECT_IN_USE,
                    "{address} belongs to another cluster; start it on an empty data directory"
                ));
            }
            Some(place)
                if place.gid != gid
                    || place.kind != *kind
                    || !(if is_join { is_whole_group(place) } else { place.members.is_empty() }) =>
            {
                return Err(has_a_place(address, place, directory));
            }
            None if directory.draining.contains_key(&gid) => return Err(still_leaving(gid)),
            _ => {}
        }
    }
    Ok(())
}

/// Only a directory that the cluster no longer counts on may be emptied.
fn has_a_place(address: &str, place: &Place, directory: &Directory) -> Error {
    let Place { id, gid, .. } = place;
    let listed = directory.members(*gid).iter().find(|member| member.id == *id && !place.is_quarantined);
    let advice = match listed.map(|member| &member.address) {
        None => "start it on an empty data directory".to_owned(),
        Some(known) if known == address => format!("it is node {id}, and runs on its own data"),
        Some(known) => format!("it is node {id}, so if that has moved, run `henge admin readdress {known}={address}`"),
    };
    err!(OBJECT_IN_USE, "{address} has a place in replica group {gid} already; {advice}")
}

/// Returns the first of `count` node ids that no one else will get.
async fn reserve_ids(db: &Db, count: usize) -> Result<NodeId> {
    let reserve = |txn: Txn| async move {
        txn.lock_catalog().await?;
        let mut directory = txn.directory();
        let first = directory.last_node + 1;
        let last = NodeId::try_from(usize::from(directory.last_node) + count).ok().filter(|last| *last <= NODE_ID_MAX);
        directory.last_node = last.ok_or_else(|| {
            err!(PROGRAM_LIMIT_EXCEEDED, "a cluster can take in at most {NODE_ID_MAX} nodes in its life")
        })?;
        txn.set_directory(directory);
        Ok(first)
    };
    db.transact(reserve).await
}
