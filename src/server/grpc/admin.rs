//! The administration service, and its messages' conversions.

use super::errors::reply;
use super::proto::reconfigure_request::{Change, ChangeMembers};
use super::proto::restore_request;
use super::{Reply, Service, Stream, credentials, forward, missing, proto, query, request_id_bytes, stream};
use crate::{backup, verify};
use henge_base::{Result, err};
use henge_catalog::{Catalog, quote_identifier};
use henge_shard::{ClusterStatus, Config, Member, NewMember, NodeStatus, Reconfigure, Recovery, ReplicaKind};
use tonic::{Request, Response, Streaming};

const DEFAULT_SHARD_COUNT: u16 = 64;

impl Service {
    async fn admit<T>(&self, call: Request<T>) -> Result<T> {
        self.0.check_administrator(&credentials(&call)?).await?;
        Ok(call.into_inner())
    }
}

impl proto::admin_server::Admin for Service {
    type BackupStream = Stream<proto::BackupPart>;

    forward! {
        init(proto::InitRequest) -> proto::Config;
        reconfigure(proto::ReconfigureRequest) -> proto::Config;
        recover(proto::RecoverRequest) -> proto::RecoverResponse;
        get_config(proto::GetConfigRequest) -> proto::Config;
        get_status(proto::GetStatusRequest) -> proto::ClusterStatus;
        verify(proto::VerifyRequest) -> proto::VerifyResponse;
        backup(proto::BackupRequest) -> Stream<proto::BackupPart>;
        restore(Streaming<proto::RestoreRequest>) -> proto::RestoreResponse;
    }
}

impl Service {
    fn init(&self, call: Request<proto::InitRequest>) -> Reply<'_, proto::Config> {
        Box::pin(reply(async move {
            let request = self.admit(call).await?;
            let shard_count = if request.shard_count == 0 { DEFAULT_SHARD_COUNT } else { narrow(request.shard_count)? };
            let (node, members) = (self.0.node.clone(), new_members(request.members)?);
            // It goes on even if the caller leaves, so that no node is left half adopted.
            let initializing = tokio::spawn(async move { node.init(members, shard_count).await });
            initializing.await.map_err(|error| err!(INTERNAL_ERROR, "{error}"))??;
            let _ = self.0.engine.clone().wait_for(Option::is_some).await;
            Ok(Response::new(config_message(self.0.node.config(None).await?)))
        }))
    }

    fn reconfigure(&self, call: Request<proto::ReconfigureRequest>) -> Reply<'_, proto::Config> {
        Box::pin(reply(async move {
            let request = self.admit(call).await?;
            let id = u128::from_be_bytes(request_id_bytes(&request.request_id)?);
            let change = reconfiguration(request.change.ok_or_else(|| missing("change"))?)?;
            Ok(Response::new(config_message(self.0.node.reconfigure(id, change).await?)))
        }))
    }

    fn recover(&self, call: Request<proto::RecoverRequest>) -> Reply<'_, proto::RecoverResponse> {
        Box::pin(reply(async move {
            let request = self.admit(call).await?;
            let (node, gid) = (self.0.node.clone(), narrow(request.gid)?);
            // It goes on even if the caller leaves, so that the group is not left with its members expelled and no view.
            let recovering = tokio::spawn(async move { node.recover(gid, request.accept_data_loss).await });
            let recovery = recovering.await.map_err(|error| err!(INTERNAL_ERROR, "{error}"))??;
            Ok(Response::new(recovery_message(recovery)))
        }))
    }

    fn get_config(&self, call: Request<proto::GetConfigRequest>) -> Reply<'_, proto::Config> {
        Box::pin(reply(async move {
            let request = self.admit(call).await?;
            Ok(Response::new(config_message(self.0.node.config(request.num).await?)))
        }))
    }

    fn get_status(&self, call: Request<proto::GetStatusRequest>) -> Reply<'_, proto::ClusterStatus> {
        Box::pin(reply(async move {
            self.admit(call).await?;
            Ok(Response::new(cluster_message(self.0.node.cluster_status().await?)))
        }))
    }

    fn verify(&self, call: Request<proto::VerifyRequest>) -> Reply<'_, proto::VerifyResponse> {
        Box::pin(reply(async move {
            let credentials = credentials(&call)?;
            let database = self.admit(call).await?.database;
            let session = query::connect(&self.0, &credentials, &database, &[]).await?;
            let problems = verify::now(&self.0.node, &self.0.engine()?, &session).await?;
            Ok(proto::VerifyResponse { problems }.into())
        }))
    }

    fn backup(&self, call: Request<proto::BackupRequest>) -> Reply<'_, Stream<proto::BackupPart>> {
        Box::pin(reply(async move {
            let (previous, engine) = (self.admit(call).await?.previous, self.0.engine()?);
            Ok(stream(|sender| async move { Ok(backup::take(engine.db(), previous, sender).await?) }))
        }))
    }

    fn restore(&self, call: Request<Streaming<proto::RestoreRequest>>) -> Reply<'_, proto::RestoreResponse> {
        Box::pin(reply(async move {
            let credentials = credentials(&call)?;
            let mut requests = self.admit(call).await?;
            let Some(restore_request::Kind::Plan(plan)) = requests.message().await?.and_then(|request| request.kind)
            else {
                return Err(missing("plan").into());
            };
            let session = query::connect(&self.0, &credentials, &plan.database, &[]).await?;
            Ok(proto::RestoreResponse { count: backup::restore(&self.0.engine()?, &session, plan, requests).await? }
                .into())
        }))
    }
}

fn narrow(number: u32) -> Result<u16> {
    number.try_into().map_err(|_| err!(INVALID_PARAMETER_VALUE, "{number} is too large for a shard or replica group"))
}

fn new_members(members: Vec<proto::NewMember>) -> Result<Vec<NewMember>> {
    let convert = |member: proto::NewMember| {
        let kind = match proto::ReplicaKind::try_from(member.kind) {
            Ok(proto::ReplicaKind::Full) => ReplicaKind::Full,
            Ok(proto::ReplicaKind::Witness) => ReplicaKind::Witness,
            Ok(proto::ReplicaKind::ReadOnly) => ReplicaKind::ReadOnly,
            Err(_) => return Err(err!(INVALID_PARAMETER_VALUE, "there is no replica kind {}", member.kind)),
        };
        Ok(NewMember { address: member.address, kind })
    };
    members.into_iter().map(convert).collect()
}

fn reconfiguration(change: Change) -> Result<Reconfigure> {
    Ok(match change {
        Change::Join(join) => {
            let groups = join.groups.into_iter().map(|(gid, group)| Ok((narrow(gid)?, new_members(group.members)?)));
            Reconfigure::Join(groups.collect::<Result<_>>()?)
        }
        Change::Leave(leave) => Reconfigure::Leave(leave.gids.into_iter().map(narrow).collect::<Result<_>>()?),
        Change::Move(change) => Reconfigure::Move { shard: narrow(change.shard)?, gid: narrow(change.gid)? },
        Change::Members(ChangeMembers { gid, add, remove, force }) => {
            Reconfigure::Members { gid: narrow(gid)?, add: new_members(add)?, remove, force }
        }
        Change::Readdress(change) => Reconfigure::Readdress(change.addresses.into_iter().collect()),
    })
}

fn member_message(member: Member) -> proto::Member {
    let kind = match member.kind {
        ReplicaKind::Full => proto::ReplicaKind::Full,
        ReplicaKind::Witness => proto::ReplicaKind::Witness,
        ReplicaKind::ReadOnly => proto::ReplicaKind::ReadOnly,
    };
    proto::Member { id: member.id.into(), address: member.address, site: member.site, kind: kind.into() }
}

fn recovery_message(recovery: Recovery) -> proto::RecoverResponse {
    let [known, newest] = recovery.schemas.map(Catalog::of);
    let (mut rewritten_tables, mut incomplete_indexes) = (Vec::new(), Vec::new());
    for (old, new) in known.tables().filter_map(|old| Some((old, newest.table(old.id)?))) {
        let database = newest.database_of(new.id).and_then(|id| newest.database(id)).map_or("", |it| &it.name);
        let full_name =
            |name: &str| format!("{}.{}", quote_identifier(database), newest.qualified_name(new.schema, name));
        if old.storage == new.storage {
            let built = new.indexes.iter().filter(|index| old.storage_ids().all(|id| id != index.storage));
            incomplete_indexes.extend(built.map(|index| full_name(&index.name)));
        } else {
            rewritten_tables.push(full_name(&new.name));
        }
    }
    proto::RecoverResponse {
        rewritten_tables,
        incomplete_indexes,
        complaint: recovery.complaint.unwrap_or_default(),
        survivors: recovery.survivors.into_iter().map(member_message).collect(),
        lost: recovery.lost.into_iter().map(member_message).collect(),
        newest_write: recovery.newest.unix_micros(),
        was_on_roster: recovery.was_on_roster,
        commits_in_doubt: recovery.commits_in_doubt as u64,
        holds_system_shard: recovery.holds_system_shard,
        incomplete_shards: recovery.incomplete_shards.into_iter().map(|shard| shard.0.into()).collect(),
        silent_groups: recovery.silent_groups.into_iter().map(Into::into).collect(),
        settled: recovery.is_settled,
    }
}

fn config_message(config: Config) -> proto::Config {
    let group = |members: Vec<Member>| proto::Group { members: members.into_iter().map(member_message).collect() };
    proto::Config {
        num: config.num,
        shards: config.shards.into_iter().map(Into::into).collect(),
        system_shard: config.system_shard.into(),
        groups: config.groups.into_iter().map(|(gid, members)| (gid.into(), group(members))).collect(),
    }
}

pub fn cluster_message(cluster: ClusterStatus) -> proto::ClusterStatus {
    let nodes = cluster.nodes.into_iter().map(|(gid, member, status)| proto::NodeStatus {
        gid: gid.into(),
        member: Some(member_message(member)),
        ..status.map(node_message).unwrap_or_default()
    });
    proto::ClusterStatus {
        config: Some(config_message(cluster.config)),
        nodes: nodes.collect(),
        shards_moving: cluster.shards_moving.into_iter().map(Into::into).collect(),
        groups_changing: cluster.groups_changing.into_iter().map(Into::into).collect(),
    }
}

fn node_message(status: NodeStatus) -> proto::NodeStatus {
    let moves = status.moves.into_iter().map(|moving| proto::ShardMove {
        shard: moving.shard.into(),
        from_gid: moving.from.into(),
        to_gid: moving.to.into(),
        bytes_copied: moving.bytes_copied,
    });
    proto::NodeStatus {
        reachable: true,
        view: status.view,
        roster: status.roster.into_iter().map(Into::into).collect(),
        holds_lease: status.holds_lease,
        lag_records: status.lag_records,
        shard_bytes: status.shard_bytes.into_iter().map(|(shard, bytes)| (shard.into(), bytes)).collect(),
        moves: moves.collect(),
        counters: status.counters,
        quarantined: status.is_quarantined,
        complaint: status.complaint.unwrap_or_default(),
        ..proto::NodeStatus::default()
    }
}
