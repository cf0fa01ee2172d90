//! Bringing back a replica group that has lost its majority for good.
//!
//! 1. The survivor that is asked makes sure that the group is not working without it.
//! 2. It asks the other groups' nodes for their claims on shards, since it may have missed a move.
//! 3. It expels the lost nodes, and forces a view of the survivors with those claims (`henge_replica`). The group works
//!    again from here on, and its housekeeping settles the commits that were in doubt.
//! 4. Transactions mend the copies of the catalog, and take the lost nodes out of the directory. That needs every
//!    replica group, and others may be waiting for their own recovery. So the home keeps trying until it is done.

use crate::Node;
use crate::controller::archive_config;
use crate::membership::Place;
use crate::readdress::{announced_moves, apply_moves};
use futures::future::join_all;
use henge_base::cluster::{Member, ReplicaKind};
use henge_base::{Gid, Result, ShardId, Timestamp, err};
use henge_entity::{Db, Metadata, Txn};
use henge_paxos::{Holding, View};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const SETTLING_AWAITED_FOR: Duration = Duration::from_secs(20);
const POLL_EVERY: Duration = Duration::from_millis(50);

/// What a recovery does, or would do.
#[derive(Clone)]
pub struct Recovery {
    pub survivors: Vec<Member>,
    pub lost: Vec<Member>,
    /// The group's writes after this may be lost.
    pub newest: Timestamp,
    /// Whether the survivor had to receive every write in the last view that it knows of.
    pub was_on_roster: bool,
    /// Why the node that was asked does not serve, if it knows of a reason.
    pub complaint: Option<String>,
    pub commits_in_doubt: usize,
    pub holds_system_shard: bool,
    /// Shards that moved to the group, and that the survivors may have only part of.
    pub incomplete_shards: Vec<ShardId>,
    /// Groups of which no node answered, so that moves between them and this one cannot be checked.
    pub silent_groups: Vec<Gid>,
    /// The schema as this node has it, and as the cluster does. What was built in between lacks this group's rows.
    pub schemas: [Arc<dyn Metadata>; 2],
    /// Whether the lost nodes are out of the configuration, and the commits in doubt are settled.
    pub is_settled: bool,
}

/// The nodes that answered, and what they said.
type Survey = Vec<(Member, Place)>;

impl Node {
    /// Makes this node and the members that it can hear the only members of its group. Without `accepts_data_loss`,
    /// it only says what that would do.
    pub async fn recover(&self, gid: Gid, accepts_data_loss: bool) -> Result<Recovery> {
        let (db, _one_at_a_time) = (&self.db()?, self.0.recovering.lock().await);
        let (replica, me) = (db.replica(), db.replica().identity.id);
        if replica.identity.gid != gid {
            return Err(err!(INVALID_PARAMETER_VALUE, "this node is not of replica group {gid}")
                .with_hint("name a survivor of that group with --host"));
        }
        let has_majority = || {
            err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "replica group {gid} has a majority, and needs no recovery")
                .with_hint("replace a lost node with `henge admin replace`, which loses nothing")
        };
        let remains = replica.remains().await?.ok_or_else(has_majority)?;

        // Answers go to this address. Without them, every other node would seem lost.
        let (own, view, directory) = (replica.own_address(), replica.view(), db.known_catalog().directory.clone());
        if !self.is_reached_at(&own).await {
            let listed = directory.member(me).map_or(&own, |member| &member.address);
            return Err(err!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "this node is not at {own}, where the others answer it, so it cannot tell which of them are running"
            )
            .with_hint(format!(
                "run `henge admin readdress {listed}=NEW` here first; NEW must not be listed for another node"
            )));
        }

        let listed = directory.all().flat_map(|(_, members)| members).chain(view.configuration.everyone());
        let survey = self.survey(db, listed).await;
        let survives = |member: &Member| remains.survivors.iter().any(|survivor| survivor.id == member.id);
        for (member, place) in survey.iter().filter(|(member, place)| place.gid == gid && member.id != me) {
            if place.is_ready {
                return Err(has_majority());
            }
            let is_member = view.configuration.everyone().any(|other| other.id == member.id);
            if is_member && !survives(member) && !place.is_quarantined && place.kind != ReplicaKind::Witness {
                return Err(err!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "{} is running, and may hold writes that this node lacks",
                    member.address
                )
                .with_hint("run the command there, or stop that node to go on without it"));
            }
        }

        let is_unreached = |member: &&Member| {
            let is_running = replica.inspect(|state| state.hears_any_run_of(db.env().monotonic(), member.id));
            is_running && !survives(member) && survey.iter().all(|(other, _)| other.id != member.id)
        };
        if let Some(Member { id, address, .. }) = view.configuration.everyone().find(is_unreached) {
            return Err(err!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "node {id} is running, and may hold writes that this node lacks, but it does not answer at {address}"
            )
            .with_hint(
                "if a node has moved, run `henge admin readdress` first; or stop that one to go on without it",
            ));
        }

        let mut lost = BTreeMap::new();
        for member in directory.members(gid).iter().chain(view.configuration.everyone()) {
            lost.extend((!survives(member)).then(|| (member.id, member.clone())));
        }
        let claims = corrected_claims(gid, &view, &survey);
        let others = Vec::from_iter(directory.active().filter(|other| *other != gid));
        let has_answered = |other: &Gid| survey.iter().any(|(_, place)| place.gid == *other);
        let works = |other: &Gid| survey.iter().any(|(_, place)| place.gid == *other && place.is_ready);
        let where_it_is = |member: &Member| {
            let address = if member.id == me { Some(own.clone()) } else { db.address_of(member.id) };
            Member { address: address.unwrap_or_else(|| member.address.clone()), ..member.clone() }
        };
        let mut recovery = Recovery {
            schemas: db.metadata_here_and_at(others.iter().copied().filter(works).collect()).await?,
            survivors: remains.survivors.iter().map(where_it_is).collect(),
            lost: lost.values().cloned().collect(),
            newest: remains.newest,
            was_on_roster: remains.was_on_roster,
            complaint: self.complaint(),
            commits_in_doubt: remains.in_doubt,
            holds_system_shard: view.configuration.serves(ShardId::SYSTEM),
            incomplete_shards: claims.iter().filter(|(_, claim)| claim.released_to.is_none()).map(|it| it.0).collect(),
            silent_groups: others.iter().copied().filter(|other| !has_answered(other)).collect(),
            is_settled: false,
        };
        if !accepts_data_loss {
            return Ok(recovery);
        }

        tracing::warn!(gid, lost = ?Vec::from_iter(lost.keys()), "recovering without a majority, as an operator asked");
        replica.keep_out(lost.into_keys());
        replica.force_view(remains.survivors, claims).await?;
        if others.iter().all(works) {
            recovery.is_settled = tokio::time::timeout(SETTLING_AWAITED_FOR, settle(db)).await.is_ok();
        }
        Ok(recovery)
    }

    async fn survey(&self, db: &Db, members: impl Iterator<Item = &Member>) -> Survey {
        let members: BTreeMap<_, _> = members.map(|member| (member.id, member.clone())).collect();
        let ask = |member: Member| async move {
            let place = self.place_at(&db.address_of(member.id)?).await?.1;
            (place.id == member.id).then_some((member, place))
        };
        join_all(members.into_values().map(ask)).await.into_iter().flatten().collect()
    }
}

/// The claims that the group must take on, because another group knows of a later move than `view` does.
fn corrected_claims(gid: Gid, view: &View, survey: &Survey) -> Vec<(ShardId, Holding)> {
    // Of two reports of one epoch, the one from further along in a move is the later.
    let mut latest = BTreeMap::<ShardId, (Gid, Holding)>::new();
    let progress = |claim: &Holding| (claim.epoch, claim.released_to.is_some(), claim.is_handed_over);
    for (_, place) in survey.iter().filter(|(_, place)| place.gid != gid) {
        for (shard, claim) in &place.holdings {
            if latest.get(shard).is_none_or(|(_, known)| progress(known) < progress(claim)) {
                latest.insert(*shard, (place.gid, *claim));
            }
        }
    }

    let correct = |(shard, (holder, claim)): (ShardId, (Gid, Holding))| match view.configuration.shards.get(&shard) {
        Some(own) if own.epoch >= claim.epoch => None,
        // The lost majority took the shard, and the giver has deleted it. What the survivors have is all that is left.
        _ if claim.released_to == Some(gid) && claim.is_handed_over => Some((shard, Holding::serving(claim.epoch + 1))),
        Some(own) if !own.is_handed_over => {
            Some((shard, Holding { released_to: own.released_to.or(Some(holder)), is_handed_over: true, ..*own }))
        }
        _ => None,
    };
    latest.into_iter().filter_map(correct).collect()
}

async fn settle(db: &Db) {
    let replica = db.replica();
    let in_doubt: Vec<_> = replica.inspect(|state| state.intents().attempts().collect());
    while let Err(error) = drop_lost_members(db).await {
        tracing::debug!(%error, "cannot take the lost nodes out of the directory yet");
        tokio::time::sleep(POLL_EVERY).await;
    }
    while replica.inspect(|state| state.intents().attempts().any(|attempt| in_doubt.contains(&attempt))) {
        tokio::time::sleep(POLL_EVERY).await;
    }
}

/// Makes the directory list the members of this group's view, and no others.
pub(super) async fn drop_lost_members(db: &Db) -> Result<()> {
    let gid = db.replica().identity.gid;
    db.load_newest_catalog().await?;

    // This goes first and alone, since a group commits no other row while its copy is behind the transaction's.
    let repair = |txn: Txn| async move {
        txn.lock_catalog().await?;
        txn.set_directory(txn.directory());
        txn.repair_catalog_copies().await
    };
    db.transact(repair).await?;

    let rewrite = |txn: Txn| async move {
        txn.lock_catalog().await?;
        let (view, mut directory) = (db.replica().view(), txn.directory());
        let listed = directory.members(gid).to_vec();

        // A survivor may have been promoted, and a newcomer that is still catching up is listed as what it is to become.
        let as_listed = |member: &Member| match listed.iter().find(|other| other.id == member.id) {
            Some(other) if member.kind != ReplicaKind::Full => other.clone(),
            Some(other) => Member { kind: ReplicaKind::Full, ..other.clone() },
            None => member.clone(),
        };
        let members = Vec::from_iter(view.configuration.members.iter().map(as_listed));
        let is_lost = |id: &_| members.iter().all(|member| member.id != *id);
        let lost = Vec::from_iter(listed.iter().map(|member| member.id).filter(is_lost));
        if members != listed {
            archive_config(&txn, &directory.config)?;
            let entry = directory.config.groups.get_mut(&gid).or(directory.draining.get_mut(&gid));
            entry.into_iter().for_each(|entry| entry.clone_from(&members));
            apply_moves(&announced_moves(db, &directory.config), &mut directory.config);
            directory.config.num += 1;
            txn.set_directory(directory);
        }
        Ok(lost)
    };

    // The newest directory may list members that joined after the survivors fell behind.
    db.replica().keep_out(db.transact(rewrite).await?);
    db.current_catalog().await.map(drop)
}
