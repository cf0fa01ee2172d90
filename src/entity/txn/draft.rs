//! A transaction's private changes to the metadata, beside those of others.
//!
//! 1. A statement locks the *part* of the metadata that it means to edit, and is allotted ids for new objects.
//! 2. Its result is a *draft*, which remembers the published metadata that it was made from.
//! 3. When the transaction meets a newer catalog version, the draft is *rebased* on that. It is a conflict if they
//!    changed the same part, which the locks make rare, but like all locks do not rule out.
//! 4. The commit locks the catalog's head, rebases for the last time, and is refused if the head changes after that.
//!
//! So changes to different parts wait for each other only while one commits.

use super::{LockWait, State, Txn, restartable};
use crate::Metadata;
use crate::catalog_snapshot::{CatalogSnapshot, head_key};
use crate::router::Retry;
use crate::serve::{Allot, Allotment, Refusal, ResizeAllotment};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Gid, NodeId, Oid, Result, ShardId, Timestamp};
use henge_replica::catalog_group;
use henge_storage::Key;
use henge_storage::reserved::CATALOG_LOCKS;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Enough for most statements. What is left over goes back, unless another has been given ids meanwhile.
const IDS_ALLOTTED_MIN: Oid = 32;

#[derive(Clone)]
pub(super) struct Draft {
    pub metadata: Arc<dyn Metadata>,
    pub base: Arc<dyn Metadata>,
    /// The part that its statements have read, whether or not they changed it.
    pub part: Option<Oid>,
}

/// What the latest lock of the metadata has prepared.
#[derive(Default)]
pub(super) struct Editing {
    base: Option<Arc<dyn Metadata>>,
    part: Option<Oid>,
    allotment: Option<(NodeId, Allotment)>,
    /// The most that a statement has turned out to need.
    ids_wanted: Oid,
    has_unlisted_writes: bool,
}

impl Draft {
    /// `None` if it conflicts with what `catalog` has that its base had not.
    pub fn rebased(&self, catalog: &CatalogSnapshot) -> Option<Self> {
        let base = catalog.metadata.clone();
        if Arc::ptr_eq(&self.base, &base) {
            return Some(self.clone());
        }
        if self.part.is_some_and(|part| base.parts_changed_since(&*self.base).contains(&part)) {
            return None;
        }
        Some(Self { metadata: self.metadata.rebased(&*self.base, &*base)?, base, part: self.part })
    }
}

impl State {
    /// A draft is behind the transaction's catalog if that moved on during its statement, or since its savepoint.
    pub(super) fn settle_draft(&mut self) {
        match self.work.metadata.as_ref().map(|draft| draft.rebased(&self.catalog)) {
            Some(None) => self.work.is_misplanned = true,
            Some(rebased) => self.work.metadata = rebased,
            None => {}
        }
    }

    /// Every change rewrites every copy, so any one would do for the locks, as long as all choose the same.
    fn first_keeper(&self) -> Gid {
        self.catalog.directory.active().min().expect("a cluster has a replica group")
    }
}

impl Txn {
    /// Includes this transaction's own changes.
    pub fn metadata(&self) -> Arc<dyn Metadata> {
        let state = &mut *self.state();
        state.settle_draft();
        state.work.metadata.as_ref().map_or(&state.catalog.metadata, |draft| &draft.metadata).clone()
    }

    /// The newest that this node has seen, with this transaction's own changes unless they conflict.
    pub fn newest_metadata(&self) -> Arc<dyn Metadata> {
        let newest = self.db().known_catalog();
        let own = self.state().work.metadata.as_ref().and_then(|draft| draft.rebased(&newest));
        own.map_or_else(|| newest.metadata.clone(), |draft| draft.metadata)
    }

    /// Replaces the private metadata, which is published at commit. It must have been made from what `metadata` gave
    /// just after the latest `lock_metadata`, `edit_metadata_unlocked` or `lock_catalog`.
    pub fn set_metadata(&self, metadata: Arc<dyn Metadata>) {
        let state = &mut *self.state();
        let base = state.editing.base.clone().expect("the metadata is locked before it is edited");
        state.work.metadata = Some(Draft { metadata, base, part: state.editing.part });
        state.settle_draft();
    }

    /// Whether `metadata` holds changes that only this transaction sees.
    pub fn has_private_metadata(&self) -> bool {
        self.state().work.metadata.is_some()
    }

    /// Before a change to the directory, or to all the metadata: holds off the commit of any other change, and makes the
    /// transaction's catalog the newest. The caller must read it anew.
    pub fn lock_catalog(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            loop {
                let keeper = self.state().first_keeper();
                self.lock(&[head_key(keeper)], LockWait::Wait).await?;
                if keeper == self.state().first_keeper() {
                    return self.begin_edit(None);
                }
            }
        })
    }

    /// Before DDL: waits for others who edit this part, and makes `metadata` the newest. The caller must read it anew.
    pub fn lock_metadata(&self, part: Oid) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if let Some((shard, version)) = self.take_part(part).await? {
                self.rise_to_catalog(shard, version).await?;
            }
            self.begin_edit(Some(part))
        })
    }

    /// In place of `lock_metadata`, for an edit whose parts are not known yet. The caller must `lock_part` each.
    pub fn edit_metadata_unlocked(&self) -> Result<()> {
        let part = self.state().work.metadata.as_ref().and_then(|draft| draft.part);
        self.begin_edit(part)
    }

    /// The parts in which its own metadata differs from the published.
    pub fn parts_changed(&self) -> BTreeSet<Oid> {
        let draft = self.state().work.metadata.clone();
        draft.map(|draft| draft.metadata.parts_changed_since(&*draft.base)).unwrap_or_default()
    }

    fn begin_edit(&self, part: Option<Oid>) -> Result<()> {
        {
            let state = &mut *self.state();
            state.settle_draft();
            (state.editing.base, state.editing.part) = (Some(state.catalog.metadata.clone()), part);
        }
        self.plan_afresh();
        self.check_plan()
    }

    /// For a further part that a statement turns out to have changed. If the holder changes it, the statement restarts.
    /// Otherwise the transaction keeps its time, at which its reads are sure to hold.
    pub fn lock_part(&self, part: Oid) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let Some((shard, version)) = self.take_part(part).await? else { return Ok(()) };
            let own = self.state().catalog.clone();
            let owner = self.db().owners()(shard);
            let newest = self.db().catalog_from(owner, version).await?;
            match newest.metadata.parts_changed_since(&*own.metadata).contains(&part) {
                true => self.rise_to_catalog(shard, version).await,
                false => Ok(()),
            }
        })
    }

    /// Returns the catalog's version where the lock is, with that shard, if it is newer than the transaction's.
    async fn take_part(&self, part: Oid) -> Result<Option<(ShardId, Timestamp)>> {
        let key = catalog_group(self.state().first_keeper()).key(CATALOG_LOCKS, &part.to_be_bytes());
        let (shard, version) = (key.shard(), self.lock_one(key).await?.catalog_version);
        Ok((version > self.catalog_version()).then_some((shard, version)))
    }

    async fn rise_to_catalog(&self, shard: ShardId, version: Timestamp) -> Result<()> {
        self.state().time.raise_floor(version);
        if self.state().time.is_set() {
            return self.advance(&[shard]).await;
        }
        self.catch_up_with_catalog(version, || self.db().owners()(shard)).await?;
        self.rise_to_floor().await
    }

    /// Before a commit is planned. The read time stays where it is, since the commit checks the reads anyway.
    pub(super) async fn lock_head_for_draft(&self) -> Result<()> {
        let (mut retry, mut has_tried) = (Retry::default(), false);
        while self.has_private_metadata() {
            let keeper = self.state().first_keeper();
            if self.state().has_locked(&head_key(keeper)) {
                break;
            }
            // A local leader answers without yielding, and it needs time to come level with the catalog.
            if std::mem::replace(&mut has_tried, true) {
                retry.after(self.db(), Refusal::NotReady).await?;
            }
            let mut locked = self.lock_one(head_key(keeper)).await?;
            self.db().replica().observe(locked.catalog_version);
            self.catch_up_with_catalog(locked.catalog_version, || keeper).await?;

            // The version that is noted must be the one that the writes will be worked out from.
            let state = &mut *self.state();
            let head = locked.versions.pop().filter(|head| head.written_at == state.catalog.version);
            if keeper == state.first_keeper() {
                state.locked.extend(head.map(|head| (head_key(keeper), head)));
            }
        }
        self.state().settle_draft();
        Ok(())
    }

    /// For a transaction that writes to a copy of the catalog by itself. Nodes will then read all the rows.
    pub(crate) fn note_unlisted_writes(&self) {
        self.state().editing.has_unlisted_writes = true;
    }

    pub(super) async fn catalog_writes(&self, base: &CatalogSnapshot) -> Result<Vec<(Key, Option<Bytes>)>> {
        let is_all = !self.state().editing.has_unlisted_writes;
        base.writes_for(self.db(), &*self.metadata(), &self.directory(), self.cluster_version(), is_all).await
    }

    /// Ids from `start_min` on for the running statement. It may use more, if `keep_ids` then agrees.
    pub fn allot_ids(&self, start_min: Oid) -> BoxFuture<'_, Result<Allotment>> {
        Box::pin(async move {
            let request = Allot { start_min, count: self.state().editing.ids_wanted.max(IDS_ALLOTTED_MIN) };
            let mut retry = Retry::default();
            loop {
                let group = catalog_group(self.state().first_keeper());
                let leader = self.db().leaders(vec![group]).await?[0];
                match self.db().ask_node(leader, &request).await {
                    Ok(allotment) => return Ok(self.state().editing.allotment.insert((leader, allotment)).1.clone()),
                    Err(Refusal::Unknown) => retry.after(self.db(), Refusal::NotReady).await?,
                    Err(refusal) => retry.after(self.db(), refusal).await?,
                }
            }
        })
    }

    /// Says that the statement has used its ids below `end`. If they were too few, it restarts with enough.
    pub fn keep_ids(&self, end: Oid) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let Some((node, allotment)) = self.state().editing.allotment.take() else { return Ok(()) };
            let (ids, end) = (allotment.ids.clone(), end.max(allotment.ids.start));
            let is_resized = self.db().ask_node(node, &ResizeAllotment { allotment, end }).await.unwrap_or(false);
            if is_resized || end <= ids.end {
                return Ok(());
            }
            self.state().editing.ids_wanted = end - ids.start;
            Err(restartable(Refusal::StaleCatalog))
        })
    }
}
