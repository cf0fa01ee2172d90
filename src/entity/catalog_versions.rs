//! Versions of the catalog and the cluster's directory.
//!
//! Each replica group keeps a copy, as one entity group in a shard that never moves. A change rewrites
//! all the copies in one transaction, so checking a cached catalog version is a local, current read.

use crate::Db;
use crate::catalog_snapshot::{CatalogSnapshot, Head};
use crate::router::Retry;
use crate::schema_archive::ArchivedSchema;
use crate::serve::{Answer, CatalogRows, GetHorizon, LoadCatalog, Operation, Refusal};
use futures::future::BoxFuture;
use henge_base::cluster::Directory;
use henge_base::{Gid, Oid, Result, SqlState, Timestamp, err};
use henge_replica::{Replica, catalog_group};
use henge_storage::reserved::{CATALOG_HEAD, CATALOG_OBJECTS};
use henge_storage::versions::{self, Version};
use henge_storage::{Bounds, Key, Span};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The replica group with which every cluster begins.
const FOUNDER: Gid = 1;

/// What spares a node from loading a version twice.
#[derive(Default)]
pub(crate) struct CatalogLoads {
    /// The version that was last asked for, of which group, and the turn that those who want just that take.
    wanted: (Timestamp, Gid),
    turn: Arc<tokio::sync::Mutex<()>>,
    /// The earlier version that was last loaded. The next is most often the same, or close to it.
    past: Option<Arc<CatalogSnapshot>>,
}

impl CatalogLoads {
    fn turn_for(&mut self, version: Timestamp, gid: Gid) -> Arc<tokio::sync::Mutex<()>> {
        if self.wanted != (version, gid) {
            (self.wanted, self.turn) = ((version, gid), Arc::default());
        }
        self.turn.clone()
    }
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

impl Db {
    /// The newest catalog version that this node has seen. It may be stale.
    pub fn known_catalog(&self) -> Arc<CatalogSnapshot> {
        self.server().catalog.load_full()
    }

    pub fn known_catalog_version(&self) -> Timestamp {
        self.server().catalog.load().version
    }

    /// Whether this node can tell by itself that the newest version it has seen is this one, and is in force.
    pub(super) fn is_catalog_in_force(&self, version: Timestamp) -> bool {
        let (known, replica) = (self.server().catalog.load(), self.replica());
        known.version == version
            && replica.snapshot().horizon().is_some_and(|horizon| horizon.catalog_version == version)
            && known.is_kept_by(replica.identity.gid)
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
            if self.is_catalog_in_force(known.version) {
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
            let turn = self.server().catalog_loads.lock().turn_for(version, gid);
            let (turn, base) = (turn.lock().await, self.known_catalog());
            if base.version >= version {
                return Ok(base);
            }

            match self.ask_group(gid, &LoadCatalog { at: None, version_min: version, base: Some(base.version) }).await {
                Ok(rows) if rows.version > self.known_catalog().version => {
                    let (loaded, _one_at_a_time) = (base.with_rows(self, rows)?, self.server().catalog_loads.lock());
                    if loaded.version > self.known_catalog_version() {
                        let me = &self.replica().identity;
                        let is_disowned = !loaded.lists(me) && loaded.is_kept_by(me.gid);
                        self.server().disowned_at.store(if is_disowned { loaded.version.0 } else { 0 }, Relaxed);
                        if let Some(active) = loaded.cluster_version {
                            self.replica().transport.note_version(active);
                        }
                        self.server().catalog.store(Arc::new(loaded));
                    }
                }
                Ok(_) => {}
                Err(refusal) => {
                    drop(turn);
                    retry.after(self, refusal).await?;
                }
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
        let distance = |catalog: &Arc<CatalogSnapshot>| catalog.version.0.abs_diff(time.0);
        let past = self.server().catalog_loads.lock().past.clone();
        let base = past.filter(|past| distance(past) < distance(&known)).unwrap_or_else(|| known.clone());
        let load = LoadCatalog { at: Some(time), version_min: Timestamp::ZERO, base: Some(base.version) };
        let if_member = |gid, rows: CatalogRows, is_founder: bool| -> Result<_> {
            let catalog = match [&known, &base].into_iter().find(|catalog| catalog.version == rows.version) {
                Some(catalog) => catalog.clone(),
                None => {
                    let loaded = Arc::new(base.with_rows(self, rows)?);
                    self.server().catalog_loads.lock().past = Some(loaded.clone());
                    loaded
                }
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
            return Ok(Arc::new(known.with_objects(self, version, objects)?));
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
