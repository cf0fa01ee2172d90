//! One version of the catalog and the cluster's directory, and the rows in which it is stored.
//!
//! A copy has a head, a row for each object, and a row for each recent drop. A change writes the head and only the rows
//! that differ, and a snapshot shares all the rest with the one that it was made from.

use crate::serve::{CatalogRows, LoadCatalog};
use crate::{Db, DecodeMetadata, Metadata};
use bytes::Bytes;
use henge_base::cluster::Directory;
use henge_base::{ClusterVersion, Gid, Oid, Result, Timestamp, err};
use henge_replica::{Identity, Replica, catalog_group};
use henge_storage::codec::{decode, encode, encode_tagged, is_tagged};
use henge_storage::reserved::{CATALOG_DROPS, CATALOG_HEAD, CATALOG_OBJECTS};
use henge_storage::versions::{self, Scanner};
use henge_storage::{Bounds, Key, Span};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

/// A replica reads the list of drops as of its mark of discarded history, and rewrites every file at least daily. So
/// a drop stays listed for long enough that the mark, in its steps, spends over a day there, however many drops follow.
const DROPS_LISTED_FOR_MIN: Duration = Duration::from_secs(2 * 24 * 3600);
const DROPS_LISTED_FOR_PART_OF_RETENTION: u32 = 8;
/// The latest stay listed whatever their age.
const DROPS_LISTED_MIN: usize = 1000;
/// A change takes this many more old drops off the list than it adds.
const DROPS_UNLISTED_AT_ONCE: usize = 16;
/// A head lists no more ids than this. After a larger change, nodes compare all the rows.
const CHANGES_LISTED_MAX: usize = 20_000;

#[derive(Clone)]
pub struct CatalogSnapshot {
    pub version: Timestamp,
    pub directory: Directory,
    /// `None` until it is first raised. The cluster then works at the version with which its nodes began.
    pub cluster_version: Option<ClusterVersion>,
    pub metadata: Arc<dyn Metadata>,
    /// Storage ids that have left the catalog, and when.
    pub dropped: OrdMap<Oid, Timestamp>,
    drops_by_age: OrdSet<(Timestamp, Oid)>,
    /// Whether some of the drops are in the head. The next change gives them rows.
    has_drops_in_head: bool,
    objects: OrdMap<Oid, Bytes>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    pub directory: Directory,
    /// Format 2 kept the drops here.
    dropped: Vec<(Oid, Timestamp)>,
    cluster_version: Option<ClusterVersion>,
    /// The ids of all the objects and drops whose rows this version wrote, if they are known.
    #[serde(default)]
    pub changed: Option<Vec<Oid>>,
}

impl Head {
    pub fn decode(stored: &[u8]) -> Result<Self> {
        if is_tagged(stored) {
            return decode(stored);
        }
        // Format 2 stored the first two fields, compactly.
        let (directory, dropped) = decode(stored)?;
        Ok(Self { directory, dropped, cluster_version: None, changed: None })
    }

    fn among(loaded: &CatalogRows, replica: &Replica) -> Result<Self> {
        let stored =
            loaded.rows.iter().find(|(key, _)| key.table() == CATALOG_HEAD).and_then(|(_, head)| head.as_ref());
        stored.map(|head| Self::decode(head)).unwrap_or_else(|| {
            let directory = replica.identity.first_directory.clone();
            Ok(Self { directory, dropped: Vec::new(), cluster_version: None, changed: None })
        })
    }
}

pub fn head_key(gid: Gid) -> Key {
    catalog_group(gid).key(CATALOG_HEAD, &[])
}

pub fn object_key(gid: Gid, object: Oid) -> Key {
    catalog_group(gid).key(CATALOG_OBJECTS, &object.to_be_bytes())
}

pub fn drop_key(gid: Gid, storage: Oid) -> Key {
    catalog_group(gid).key(CATALOG_DROPS, &storage.to_be_bytes())
}

fn id_in(key: &Key) -> Option<Oid> {
    key.rest().try_into().ok().map(Oid::from_be_bytes)
}

/// The storage that had left this replica's copy by `time`. The times in the list will not do: they are of the planning
/// of each drop, and it may have committed much later.
pub(super) fn tables_dropped_by(replica: &Replica, time: Timestamp) -> Result<BTreeSet<Oid>> {
    let head = versions::get(&*replica.engine, head_key(replica.identity.gid).as_bytes(), time)?.value;
    let head = head.map(|head| Head::decode(&head)).transpose()?;
    let mut dropped: BTreeSet<Oid> = head.into_iter().flat_map(|head| head.dropped).map(|(id, _)| id).collect();

    let group = catalog_group(replica.identity.gid);
    let range =
        Span::Group { group: group.clone(), table: CATALOG_DROPS, rest: Bounds::default() }.range_in(group.shard());
    Scanner::new(&*replica.engine, time).scan(&range, false, |key, _, value| {
        dropped.extend(value.and_then(|_| id_in(&Key::from_bytes(key))));
        ControlFlow::Continue(())
    })?;
    Ok(dropped)
}

impl CatalogSnapshot {
    /// What this node's disk holds, which is better than nothing to route by. It fails if this release cannot work
    /// at the cluster's version.
    pub(super) fn on_disk(replica: &Replica, decode_metadata: DecodeMetadata) -> Result<Self> {
        let loaded = CatalogRows::whole(replica, replica.inspect(|state| state.catalog_version()))?;
        let head = Head::among(&loaded, replica)?;
        if let Some(active) = head.cluster_version {
            let versions = replica.env.versions();
            if !versions.contains(active) {
                let mismatch = versions.explain_mismatch(active);
                return Err(err!(FEATURE_NOT_SUPPORTED, "this node cannot start: {mismatch}"));
            }
            replica.transport.note_version(active);
        }

        let unchanged = Self {
            version: Timestamp::ZERO,
            directory: head.directory.clone(),
            cluster_version: None,
            metadata: decode_metadata(&BTreeMap::new())?,
            dropped: OrdMap::new(),
            drops_by_age: OrdSet::new(),
            has_drops_in_head: false,
            objects: OrdMap::new(),
        };
        unchanged.with_head_and_rows(head, loaded, decode_metadata)
    }

    /// The version that a [`LoadCatalog`] has given, whose `base` was this one.
    pub(super) fn with_rows(&self, db: &Db, loaded: CatalogRows) -> Result<Self> {
        self.with_head_and_rows(Head::among(&loaded, db.replica())?, loaded, db.0.decode_metadata)
    }

    fn with_head_and_rows(&self, head: Head, loaded: CatalogRows, decode_metadata: DecodeMetadata) -> Result<Self> {
        let Head { directory, dropped, cluster_version, .. } = head;
        let (version, has_drops_in_head) = (loaded.version, !dropped.is_empty());
        let mut next = Self { version, directory, cluster_version, has_drops_in_head, ..self.clone() };
        let mut objects = BTreeMap::new();
        if loaded.is_whole {
            objects.extend(self.objects.keys().map(|id| (*id, None)));
            (next.dropped, next.drops_by_age) = Default::default();
        }

        for (key, value) in loaded.rows {
            match (key.table(), id_in(&key)) {
                (CATALOG_OBJECTS, Some(id)) => drop(objects.insert(id, value)),
                (CATALOG_DROPS, Some(id)) => next.set_drop(id, value.map(|time| decode(&time)).transpose()?),
                _ => {}
            }
        }
        dropped.into_iter().for_each(|(id, time)| next.set_drop(id, Some(time)));
        next.set_objects(objects, decode_metadata)?;
        Ok(next)
    }

    /// A version of which only the objects are known.
    pub(super) fn with_objects(&self, db: &Db, version: Timestamp, objects: BTreeMap<Oid, Bytes>) -> Result<Self> {
        let mut past = Self { version, ..self.clone() };
        let absent = self.objects.keys().map(|id| (*id, None));
        let mut all = BTreeMap::from_iter(absent);
        all.extend(objects.into_iter().map(|(id, stored)| (id, Some(stored))));
        past.set_objects(all, db.0.decode_metadata)?;
        Ok(past)
    }

    fn set_drop(&mut self, id: Oid, time: Option<Timestamp>) {
        if let Some(earlier) = self.dropped.remove(&id) {
            self.drops_by_age.remove(&(earlier, id));
        }
        self.dropped.extend(time.map(|time| (id, time)));
        self.drops_by_age.extend(time.map(|time| (time, id)));
    }

    /// Decodes only those that differ.
    fn set_objects(&mut self, objects: BTreeMap<Oid, Option<Bytes>>, decode_metadata: DecodeMetadata) -> Result<()> {
        let was_empty = self.objects.is_empty();
        let changes = Vec::from_iter(objects.into_iter().filter(|(id, new)| self.objects.get(id) != new.as_ref()));
        for (id, new) in &changes {
            match new {
                Some(stored) => self.objects.insert(*id, stored.clone()),
                None => self.objects.remove(id),
            };
        }

        if changes.is_empty() {
            return Ok(());
        }
        // No objects at all stand for the metadata of a new cluster, which is not empty.
        self.metadata = match was_empty || self.objects.is_empty() {
            true => decode_metadata(&self.objects.iter().map(|(id, stored)| (*id, stored.clone())).collect())?,
            false => self.metadata.with_changes(&changes)?,
        };
        Ok(())
    }

    /// Whether the node is a member of its replica group.
    pub(crate) fn lists(&self, node: &Identity) -> bool {
        self.directory.members(node.gid).iter().any(|member| member.id == node.id)
    }

    pub fn is_kept_by(&self, gid: Gid) -> bool {
        self.directory.active().any(|active| active == gid)
    }

    /// The drops to list (`Some`) and to take off the list (`None`) in a change to `metadata`.
    fn drops_for(&self, replica: &Replica, metadata: &dyn Metadata) -> BTreeMap<Oid, Option<Timestamp>> {
        let (new, now) = (metadata.storage_dropped_since(&*self.metadata), replica.next_timestamp());
        let mut drops = BTreeMap::new();
        if self.has_drops_in_head {
            drops.extend(self.dropped.iter().map(|(id, time)| (*id, Some(*time))));
        }

        let listed_for = DROPS_LISTED_FOR_MIN.max(replica.options.retention / DROPS_LISTED_FOR_PART_OF_RETENTION);
        let old = self.drops_by_age.iter().take_while(|(dropped_at, _)| dropped_at.plus(listed_for) < now);
        let count_max = (new.len() + DROPS_UNLISTED_AT_ONCE).min(self.dropped.len().saturating_sub(DROPS_LISTED_MIN));
        drops.extend(old.take(count_max).map(|(_, id)| (*id, None)));
        drops.extend(new.into_iter().map(|id| (id, Some(now))));
        drops
    }

    /// The writes that turn every copy of this catalog version into one with `metadata` and `directory`.
    /// `is_all` says that the transaction writes nothing else to them.
    pub(super) async fn writes_for(
        &self,
        db: &Db,
        metadata: &dyn Metadata,
        directory: &Directory,
        cluster_version: Option<ClusterVersion>,
        is_all: bool,
    ) -> Result<Vec<(Key, Option<Bytes>)>> {
        let stored_time = |time: &Timestamp| Bytes::from(encode(time));
        let mut writes = Vec::new();
        for gid in directory.active().filter(|gid| !self.is_kept_by(*gid)) {
            // A group that joins again has an old copy.
            let stale = db.ask_group(gid, &LoadCatalog { at: None, version_min: Timestamp::ZERO, base: None }).await?;
            writes.extend(stale.rows.into_iter().map(|(key, _)| (key, None)));
            writes.extend(self.objects.iter().map(|(object, value)| (object_key(gid, *object), Some(value.clone()))));
            writes.extend(self.dropped.iter().map(|(id, time)| (drop_key(gid, *id), Some(stored_time(time)))));
        }

        // Those rows are not among the changes, so a join lists none.
        let (changes, drops) = (metadata.changes_since(&*self.metadata), self.drops_for(db.replica(), metadata));
        let ids = Vec::from_iter(changes.iter().map(|(id, _)| *id).chain(drops.keys().copied()));
        let has_join = directory.active().any(|gid| !self.is_kept_by(gid));
        let changed = Some(ids).filter(|ids| is_all && !has_join && ids.len() <= CHANGES_LISTED_MAX);
        let head = Head { directory: directory.clone(), dropped: Vec::new(), cluster_version, changed };
        let head = Bytes::from(encode_tagged(&head));

        for gid in BTreeSet::from_iter(self.directory.active().chain(directory.active())) {
            writes.extend(changes.iter().map(|(object, value)| (object_key(gid, *object), value.clone())));
            writes.extend(drops.iter().map(|(id, time)| (drop_key(gid, *id), time.as_ref().map(stored_time))));
            writes.push((head_key(gid), Some(head.clone())));
        }
        Ok(writes)
    }
}
