//! Changing the addresses of nodes.
//!
//! The directory can change only while the nodes reach each other, and any number of them may have moved. So the node
//! that is asked checks who answers at each new address, and tells every node directly. The cluster works again from
//! then on, and an ordinary configuration makes the change known to those that were down.

use crate::Node;
use crate::membership::MembershipRequest;
use futures::future::join_all;
use henge_base::cluster::{Config, Directory, Member};
use henge_base::{NodeId, Result, err};
use henge_entity::Db;
use henge_replica::Service;
use henge_storage::codec::encode_tagged;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const ECHO_TRIES: u32 = 10;
const ECHO_AWAITED_FOR: Duration = Duration::from_millis(100);

/// New addresses by old.
pub type Moves = BTreeMap<String, String>;

pub(super) fn check_moves(moves: &Moves, config: &Config) -> Result<()> {
    let members = || config.groups.values().flatten();
    if moves.is_empty() {
        return Err(err!(INVALID_PARAMETER_VALUE, "no address was given"));
    }
    if let Some(old) = moves.keys().find(|old| members().all(|member| member.address != **old)) {
        return Err(err!(UNDEFINED_OBJECT, "no node has the address {old} now; `henge admin status` lists them"));
    }

    let mut seen = BTreeSet::new();
    let mut afterwards = members().map(|member| moves.get(&member.address).unwrap_or(&member.address));
    match afterwards.find(|address| !seen.insert(*address)) {
        Some(address) => Err(err!(DUPLICATE_OBJECT, "two nodes would have the address {address}")),
        None => Ok(()),
    }
}

pub(super) fn apply_moves(moves: &Moves, config: &mut Config) {
    for member in config.groups.values_mut().flatten() {
        if let Some(new) = moves.get(&member.address) {
            member.address.clone_from(new);
        }
    }
}

/// Makes this node use the directory's addresses, where it has been told others for an earlier configuration, or its
/// view has yet to follow.
pub(super) fn follow_directory(db: &Db, directory: &Directory) {
    let replica = db.replica();
    let differs = |member: &&Member| {
        let in_use =
            if member.id == replica.identity.id { Some(replica.own_address()) } else { db.address_of(member.id) };
        in_use.is_some_and(|address| address != member.address)
    };
    let moved = directory.config.groups.values().flatten().filter(differs);
    replica
        .note_addresses(directory.config.num, Vec::from_iter(moved.map(|member| (member.id, member.address.clone()))));
}

/// Those that were announced when there was no majority to make them. A configuration without them would undo them.
pub(super) fn announced_moves(db: &Db, config: &Config) -> Moves {
    let moved = |member: &Member| {
        let new = db.replica().address_noted_after(config.num, member.id).filter(|new| *new != member.address)?;
        Some((member.address.clone(), new))
    };
    config.groups.values().flatten().filter_map(moved).collect()
}

/// Leaves out the moves that an earlier command has made, unless there are no others.
fn unmade(moves: &Moves, config: &Config) -> Moves {
    let is_listed = |address: &String| config.groups.values().flatten().any(|member| member.address == *address);
    let mut unmade = moves.clone();
    unmade.retain(|old, new| is_listed(old) || !is_listed(new));
    if unmade.is_empty() { moves.clone() } else { unmade }
}

impl Node {
    /// Announces the moves, and returns those that the next configuration must make.
    pub(super) async fn prepare_moves(&self, db: &Db, moves: &Moves) -> Result<Moves> {
        let known = db.known_catalog();
        let unmade_as_known = unmade(moves, &known.directory.config);
        self.announce_moves(db, &unmade_as_known).await?;
        let config = &match db.current_catalog().await {
            Ok(catalog) => catalog.directory.config.clone(),
            Err(error) => {
                check_moves(&unmade_as_known, &known.directory.config)?;
                return Err(error.with_hint(
                    "The nodes that answer now use the new addresses. Name any others that have moved, start those \
                     that are down, or run `henge admin recover`",
                ));
            }
        };
        let mut all = announced_moves(db, config);
        all.extend(unmade(moves, config));
        Ok(all)
    }

    /// Does nothing about moves that this node's directory rules out. The controller then says why.
    async fn announce_moves(&self, db: &Db, moves: &Moves) -> Result<()> {
        let (replica, directory) = (db.replica(), &db.known_catalog().directory);
        if check_moves(moves, &directory.config).is_err() {
            return Ok(());
        }
        let members = directory.config.groups.values().flatten();
        let moved = Vec::from_iter(members.filter_map(|member| Some((member, moves.get(&member.address)?))));
        let (me, config_num, former_address) = (replica.identity.id, directory.config.num + 1, replica.own_address());

        // Answers come to this node's own address, so that must be right before anyone else is asked.
        let own_move = moved.iter().find(|(member, _)| member.id == me);
        if let Some((_, new)) = own_move {
            if !self.is_reached_at(new).await {
                return Err(err!(CONNECTION_FAILURE, "this node cannot be reached at {new}; check its --listen"));
            }
            replica.note_addresses(config_num, [(me, new.to_string())]);
        }
        for (member, new) in &moved {
            if let Err(error) = self.check_move(member, new).await {
                replica.note_addresses(config_num, own_move.map(|_| (me, former_address)));
                return Err(error);
            }
        }

        let addresses: Vec<(NodeId, String)> = moved.iter().map(|(member, new)| (member.id, new.to_string())).collect();
        replica.note_addresses(config_num, addresses.clone());
        let request = &MembershipRequest::Moved { cluster: replica.identity.cluster, config_num, addresses };
        let others = directory.active().flat_map(|gid| directory.members(gid)).filter(|member| member.id != me);
        let tell =
            |address: String| async move { self.0.transport.call::<()>(&address, Service::Membership, request).await };
        join_all(others.filter_map(|member| db.address_of(member.id)).map(tell)).await;
        Ok(())
    }

    async fn check_move(&self, Member { id, address: old, .. }: &Member, new: &str) -> Result<()> {
        let (at_old, at_new) = futures::join!(self.place_at(old), self.place_at(new));
        if let Some((_, other)) = at_new.as_ref().filter(|(_, place)| place.id != *id) {
            return Err(err!(
                INVALID_PARAMETER_VALUE,
                "{old} was node {id}, and the one at {new} is node {}",
                other.id
            )
            .with_hint("`henge admin status` lists the nodes' old addresses"));
        }
        let Some((token, _)) = at_new else {
            return Err(err!(CONNECTION_FAILURE, "node {id}, which was at {old}, does not answer at {new}").with_hint(
                "start it there on its own data directory, and name all the nodes that have moved at once",
            ));
        };
        match at_old.is_some_and(|(other, place)| place.id == *id && other != token) {
            true => Err(err!(OBJECT_IN_USE, "two copies of node {id} are running, at {old} and {new}; stop one")),
            false => Ok(()),
        }
    }

    /// Whether what is sent to `address` comes to this very process. No answer is needed, so it works wherever the
    /// node believes itself to be.
    pub(super) async fn is_reached_at(&self, address: &str) -> bool {
        let transport = &self.0.transport;
        let nonce = transport.env.random();
        self.0.awaited_echoes.lock().insert(nonce);
        for _ in 0..ECHO_TRIES * transport.stretch() {
            transport.tell(address, Service::Membership, encode_tagged(&MembershipRequest::Echo(nonce)));
            tokio::time::sleep(ECHO_AWAITED_FOR).await;
            if !self.0.awaited_echoes.lock().contains(&nonce) {
                return true;
            }
        }
        !self.0.awaited_echoes.lock().remove(&nonce)
    }
}
