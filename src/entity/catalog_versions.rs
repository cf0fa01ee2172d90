//! Versions of the catalog and the cluster's directory.
//!
//! Each replica group keeps a copy, as one entity group in a shard that never moves. A change rewrites
//! all the copies in one transaction, so checking a cached catalog version is a local, current read.

use crate::router::Retry;
use crate::schema_archive::ArchivedSchema;
use crate::serve::{Answer, GetHorizon, LoadCatalog, Operation, Refusal};
use crate::{Db, DecodeMetadata, Metadata};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::cluster::Directory;
use henge_base::{ClusterVersion, Gid, Oid, Result, SqlState, Timestamp, err};
use henge_replica::{Identity, Replica, catalog_group};
use henge_storage::codec::{decode, encode_tagged, is_tagged};
use henge_storage::reserved::{CATALOG_HEAD, CATALOG_OBJECTS};
use henge_storage::versions::{self, Version};
use henge_storage::{Bounds, Key, Span};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The replica group with which every cluster begins.
const FOUNDER: Gid = 1;

/// A replica reads the list of drops as of its mark of discarded history, and rewrites every file at least daily. So
/// a drop stays listed for long enough that the mark, in its steps, spends over a day there, however many drops follow.
const DROPS_LISTED_FOR_MIN: Duration = Duration::from_secs(2 * 24 * 3600);
const DROPS_LISTED_FOR_PART_OF_RETENTION: u32 = 8;
/// The latest stay listed whatever their age.
const DROPS_LISTED_MIN: usize = 1000;

pub struct CatalogSnapshot {
    pub version: Timestamp,
    pub directory: Directory,
    /// `None` until it is first raised. The cluster then works at the version with which its nodes began.
    pub cluster_version: Option<ClusterVersion>,
    pub metadata: Arc<dyn Metadata>,
    /// Storage ids that have left the catalog, and when.
    pub dropped: Vec<(Oid, Timestamp)>,
    objects: BTreeMap<Oid, Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    directory: Directory,
    dropped: Vec<(Oid, Timestamp)>,
    cluster_version: Option<ClusterVersion>,
}

impl Head {
    fn decode(stored: &[u8]) -> Result<Self> {
        if is_tagged(stored) {
            return decode(stored);
        }
        // Format 2 stored the first two fields, compactly.
        let (directory, dropped) = decode(stored)?;
        Ok(Self { directory, dropped, cluster_version: None })
    }
}

pub fn head_key(gid: Gid) -> Key {
    catalog_group(gid).key(CATALOG_HEAD, &[])
}

fn object_key(gid: Gid, object: Oid) -> Key {
    catalog_group(gid).key(CATALOG_OBJECTS, &object.to_be_bytes())
}

fn visit_versions(
    replica: &Replica,
    table: Oid,
    visit: impl FnMut(Key, Version, Timestamp) -> Result<()>,
) -> Result<()> {
    let group = catalog_group(replica.identity.gid);
    let shard = group.shard();
    versions::visit_all(&*replica.engine, &Span::Group { group, table, rest: Bounds::default() }.range_in(shard), visit)
}

/// Every version of every object in this replica's copy, with the time at which it was replaced.
pub(super) fn object_versions(replica: &Replica) -> Result<Vec<(Oid, Version, Timestamp)>> {
    let mut found = Vec::new();
    visit_versions(replica, CATALOG_OBJECTS, |key, version, replaced_at| {
        found.extend(key.rest().try_into().ok().map(|object| (Oid::from_be_bytes(object), version, replaced_at)));
        Ok(())
    })?;
    Ok(found)
}

/// From when on this replica's copy has had every change, as far as it remembers.
pub(super) fn member_since(replica: &Replica) -> Result<Timestamp> {
    let (mut first, mut rejoined) = (Timestamp::MAX, Timestamp::ZERO);
    visit_versions(replica, CATALOG_HEAD, |_, version, replaced_at| {
        let head = version.value.map(|head| Head::decode(&head)).transpose()?;
        if head.is_none_or(|head| head.directory.active().all(|gid| gid != replica.identity.gid)) {
            rejoined = rejoined.max(replaced_at);
        }
        first = first.min(version.written_at);
        Ok(())
    })?;
    Ok(first.max(rejoined))
}

/// The storage that had left this replica's copy by `time`. The times in the list will not do: they are of the planning
/// of each drop, and it may have committed much later.
pub(super) fn tables_dropped_by(replica: &Replica, time: Timestamp) -> Result<BTreeSet<Oid>> {
    let head = versions::get(&*replica.engine, head_key(replica.identity.gid).as_bytes(), time)?.value;
    let head = head.map(|head| Head::decode(&head)).transpose()?;
    Ok(head.into_iter().flat_map(|head| head.dropped).map(|(storage, _)| storage).collect())
}

impl CatalogSnapshot {
    fn decode(
        replica: &Replica,
        decode_metadata: DecodeMetadata,
        (version, rows): <LoadCatalog as Operation>::Output,
    ) -> Result<Self> {
        let mut head =
            Head { directory: replica.identity.first_directory.clone(), dropped: Vec::new(), cluster_version: None };
        let mut objects = BTreeMap::new();
        for (key, value) in rows {
            match key.rest().try_into() {
                Ok(object) => drop(objects.insert(Oid::from_be_bytes(object), value)),
                Err(_) => head = Head::decode(&value)?,
            }
        }
        let metadata = decode_metadata(&objects)?;
        let Head { directory, dropped, cluster_version } = head;
        Ok(Self { version, directory, cluster_version, metadata, dropped, objects })
    }

    /// What this node's disk holds, which is better than nothing to route by. It fails if this release cannot work
    /// at the cluster's version.
    pub(super) fn on_disk(replica: &Replica, decode_metadata: DecodeMetadata) -> Result<Self> {
        let version = replica.inspect(|state| state.catalog_version());
        let rows = LoadCatalog::read(&*replica.engine, &catalog_group(replica.identity.gid).range(), version)?;
        let head = rows.1.iter().find(|(key, _)| key.table() == CATALOG_HEAD);
        if let Some(active) = head.map(|(_, head)| Head::decode(head)).transpose()?.and_then(|it| it.cluster_version) {
            let versions = replica.env.versions();
            if !versions.contains(active) {
                return Err(err!(
                    FEATURE_NOT_SUPPORTED,
                    "this node cannot start: {}",
                    versions.explain_mismatch(active)
                ));
            }
            replica.transport.note_version(active);
        }
        Self::decode(replica, decode_metadata, rows)
    }

    pub fn is_kept_by(&self, gid: Gid) -> bool {
        self.directory.active().any(|active| active == gid)
    }

    /// The writes that turn every copy of this catalog version into one with `metadata` and `directory`.
    pub(super) async fn writes_for(
        &self,
        db: &Db,
        metadata: &dyn Metadata,
        directory: &Directory,
        cluster_version: Option<ClusterVersion>,
    ) -> Result<Vec<(Key, Option<Bytes>)>> {
        let (remaining, now) = (metadata.storage_ids(), db.replica().next_timestamp());
        let mut dropped = self.dropped.clone();
        dropped.extend(self.metadata.storage_ids().difference(&remaining).map(|table| (*table, now)));
        let listed_for = DROPS_LISTED_FOR_MIN.max(db.replica().options.retention / DROPS_LISTED_FOR_PART_OF_RETENTION);
        let old = dropped.iter().take_while(|(_, dropped_at)| dropped_at.plus(listed_for) < now).count();
        dropped.drain(..old.min(dropped.len().saturating_sub(DROPS_LISTED_MIN)));
        let head = Bytes::from(encode_tagged(&Head { directory: directory.clone(), dropped, cluster_version }));

        let mut writes = Vec::new();
        for gid in directory.active().filter(|gid| !self.is_kept_by(*gid)) {
            // A group that joins again has an old copy.
            let (_, stale) = db.ask_group(gid, &LoadCatalog { at: None, version_min: Timestamp::ZERO }).await?;
            writes.extend(stale.into_iter().map(|(key, _)| (key, None)));
            writes.extend(self.objects.iter().map(|(object, value)| (object_key(gid, *object), Some(value.clone()))));
        }
        let changes = metadata.changes_since(&*self.metadata);
        for gid in self.directory.active().chain(directory.active()) {
            writes.extend(changes.iter().map(|(object, value)| (object_key(gid, *object), value.clone())));
            writes.push((head_key(gid), Some(head.clone())));
        }
        Ok(writes)
    }
}

impl Db {
    /// The newest catalog version that this node has seen. It may be stale.
    pub fn known_catalog(&self) -> Arc<CatalogSnapshot> {
        self.server().catalog.read().clone()
    }

    /// The directory that a commit has prepared in this node's copy, and may already have applied in the others.
    pub(super) fn prepared_directory(&self) -> Option<Directory> {
        self.replica().inspect(|state| {
            let head = state.intents().on_key(state.catalog_head())?.intent.new_row(state.catalog_head())?;
            Head::decode(head).ok().map(|head| head.directory)
        })
    }

    /// The catalog version in force. On a leased replica that has it already, this sends no message.
    pub fn current_catalog(&self) -> BoxFuture<'_, Result<Arc<CatalogSnapshot>>> {
        Box::pin(async move {
            let known = self.known_catalog();
            let horizon = self.replica().snapshot().horizon();
            if horizon.is_some_and(|horizon| horizon.catalog_version == known.version)
                && known.is_kept_by(self.replica().identity.gid)
            {
                return Ok(known);
            }
            Box::pin(self.refresh_catalog()).await
        })
    }

    async fn refresh_catalog(&self) -> Result<Arc<CatalogSnapshot>> {
        loop {
            let (gid, (horizon, _)) = self.ask_catalog_holder(&GetHorizon).await?;
            let catalog = self.catalog_from(gid, horizon.catalog_version).await?;
            // The last thing that a retired group's copy says is that it has retired.
            if catalog.is_kept_by(gid) {
                return Ok(catalog);
            }
        }
    }

    /// Asks any group that keeps the catalog: this node's own if it does.
    pub(super) async fn ask_catalog_holder<Op: Operation>(&self, operation: &Op) -> Answer<(Gid, Op::Output)> {
        let (mine, mut retry) = (self.replica().identity.gid, Retry::default());
        loop {
            let known = self.known_catalog();
            let mut holders: Vec<_> = known.directory.active().collect();
            holders.sort_by_key(|gid| *gid != mine);
            let mut refusal = Refusal::NotReady;
            for gid in holders {
                match self.ask_group(gid, operation).await {
                    Ok(output) => return Ok((gid, output)),
                    Err(Refusal::NotReady) => continue,
                    Err(other) => refusal = other,
                }
                break;
            }
            // A witness, or a node that slept through its group's join, may know only of groups that are gone.
            if !known.is_kept_by(mine)
                && let Ok((horizon, _)) = self.ask_group(mine, &GetHorizon).await
            {
                self.catalog_from(mine, horizon.catalog_version).await?;
            }
            retry.after(self, refusal).await?;
        }
    }

    /// A catalog version at least as new as `version`, which group `gid` has.
    pub(super) async fn catalog_from(&self, gid: Gid, version: Timestamp) -> Result<Arc<CatalogSnapshot>> {
        let mut retry = Retry::default();
        loop {
            let known = self.known_catalog();
            if known.version >= version {
                return Ok(known);
            }
            match self.ask_group(gid, &LoadCatalog { at: None, version_min: version }).await {
                Ok(rows) if rows.0 > self.known_catalog().version => {
                    let (loaded, mut known) = (
                        CatalogSnapshot::decode(self.replica(), self.0.decode_metadata, rows)?,
                        self.server().catalog.write(),
                    );
                    if loaded.version > known.version {
                        let Identity { gid, id, .. } = *self.replica().identity;
                        let is_unlisted = loaded.directory.members(gid).iter().all(|member| member.id != id);
                        let is_disowned = is_unlisted && loaded.is_kept_by(gid);
                        self.server().disowned_at.store(if is_disowned { loaded.version.0 } else { 0 }, Relaxed);
                        if let Some(active) = loaded.cluster_version {
                            self.replica().transport.note_version(active);
                        }
                        *known = Arc::new(loaded);
                    }
                }
                Ok(_) => {}
                Err(refusal) => retry.after(self, refusal).await?,
            }
        }
    }

    /// The catalog version that was in force at `time`.
    ///
    /// A replica group's copy has a history only for the time in which the group was a member. So this looks in turn
    /// at the newest version known here, the copies of today's groups, and the archives that retired groups left.
    pub(super) async fn catalog_at(&self, time: Timestamp) -> Result<Arc<CatalogSnapshot>> {
        // The known version is the answer if it was there by `time`, and this replica has seen that none followed.
        let known = self.known_catalog();
        let is_known = self.replica().inspect(|state| {
            // A witness, and a node that is copying a store, have a safe time and no catalog to go with it.
            let has_copy = self.replica().has_rows_of(state, state.catalog_group().shard());
            let is_latest = has_copy && state.catalog_version() == known.version;
            is_latest && known.version <= time && time <= state.snapshot_time()
        });
        if is_known && known.is_kept_by(self.replica().identity.gid) {
            return Ok(known);
        }

        // A copy that was empty at `time` belongs to a group that had not joined yet, unless that group founded the
        // cluster: then nothing had changed the catalog so far.
        let load = LoadCatalog { at: Some(time), version_min: Timestamp::ZERO };
        let if_member = |gid, rows: <LoadCatalog as Operation>::Output, is_founder: bool| -> Result<_> {
            let catalog = if rows.0 == known.version {
                known.clone()
            } else {
                CatalogSnapshot::decode(self.replica(), self.0.decode_metadata, rows)?.into()
            };
            let was_member = if catalog.version == Timestamp::ZERO { is_founder } else { catalog.is_kept_by(gid) };
            Ok(was_member.then_some(catalog))
        };
        let (holder, rows) = self.ask_catalog_holder(&load).await?;
        let is_only_group_ever = holder == FOUNDER && known.directory.all().count() == 1;
        if let Some(catalog) = if_member(holder, rows, is_only_group_ever)? {
            return Ok(catalog);
        }

        // A group that does not answer may be the one that knows, so "too long ago" would then be a guess.
        let mut failure = err!(SNAPSHOT_TOO_OLD, "that moment is too long ago: its schema is no longer kept");
        let mut consider = |gid, answer, is_founder| match answer {
            Ok(rows) => if_member(gid, rows, is_founder),
            Err(Refusal::Failed(error)) if error.code == SqlState::SNAPSHOT_TOO_OLD => Ok(None),
            Err(_) => {
                failure = err!(CANNOT_CONNECT_NOW, "no replica group that knows the schema of that time answers");
                Ok(None)
            }
        };
        for gid in known.directory.active().filter(|gid| *gid != holder) {
            if let Some(catalog) = consider(gid, self.ask_group(gid, &load).await, false)? {
                return Ok(catalog);
            }
        }

        let archived = ArchivedSchema::at(self, time).await?;
        if let Some((version, objects)) = archived.schema {
            return Ok(Arc::new(CatalogSnapshot {
                version,
                directory: known.directory.clone(),
                cluster_version: known.cluster_version,
                metadata: (self.0.decode_metadata)(&objects)?,
                dropped: Vec::new(),
                objects,
            }));
        }

        // What is left is the time before the first change. Only the founder can vouch for it, and once the founder
        // has retired, its number may belong to other nodes.
        if !archived.has_first_group_retired
            && let Some(catalog) = consider(FOUNDER, self.ask_group(FOUNDER, &load).await, true)?
        {
            return Ok(catalog);
        }
        Err(failure)
    }
}
