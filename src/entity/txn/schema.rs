//! The catalog that a transaction plans on.
//!
//! A leader commits only what was planned on the catalog version in force. A transaction that meets a newer version
//! *adopts* it, provided that none of the objects it has used (its *dependencies*) differs there.
//!
//! That may happen in the middle of a statement, which goes on with the plan that it has, and may reach further objects
//! afterwards, as a cascade reaches a child table. Each of those is compared with the version that the statement was
//! planned on. If it differs, the statement's work is marked, and can neither end the statement nor commit.

use super::{State, Txn, restartable};
use crate::catalog_snapshot::CatalogSnapshot;
use crate::serve::Refusal;
use henge_base::cluster::Directory;
use henge_base::{ClusterVersion, Gid, Oid, Result, Rule, Timestamp};
use std::sync::Arc;

impl Txn {
    /// When the catalog, or the cluster's configuration, last changed.
    pub fn catalog_version(&self) -> Timestamp {
        self.state().catalog.version
    }

    /// Every statement names the catalog objects it uses; the transaction fails if one changes under it.
    pub fn depend_on(&self, object: Oid) {
        let state = &mut *self.state();
        if state.dependencies.contains(&object) {
            return;
        }
        state.dependencies.push(object);
        if let Some(planned_on) = &state.planned_on
            && self.db().replica().obeys(Rule::LateDependenciesAreCompared)
        {
            state.work.is_misplanned |= !self.is_unchanged(object, planned_on, &state.catalog);
        }
    }

    /// For a result that rests on no object in particular, such as the news that a name is unknown.
    pub fn depend_on_whole_part(&self, part: Oid) {
        self.state().whole_parts.insert(part);
    }

    /// Fails, to have the statement restarted, if it has used an object as it no longer is. Whatever else the
    /// statement gave, even an error, is then void.
    pub fn check_plan(&self) -> Result<()> {
        if self.state().work.is_misplanned { Err(restartable(Refusal::StaleCatalog)) } else { Ok(()) }
    }

    /// Notes that the work from here on is planned on what `metadata` gives now.
    pub(super) fn plan_afresh(&self) {
        self.state().planned_on = None;
    }

    pub fn directory(&self) -> Directory {
        let state = self.state();
        state.directory.as_ref().unwrap_or(&state.catalog.directory).clone()
    }

    /// Needs `lock_catalog`.
    pub fn set_directory(&self, directory: Directory) {
        self.state().directory = Some(directory);
    }

    /// `None` until it is first raised.
    pub fn cluster_version(&self) -> Option<ClusterVersion> {
        let state = self.state();
        state.cluster_version.or(state.catalog.cluster_version)
    }

    /// Needs `lock_catalog`.
    pub fn set_cluster_version(&self, version: ClusterVersion) {
        assert!(self.cluster_version() <= Some(version), "the cluster's version never falls");
        self.state().cluster_version = Some(version);
    }

    /// Follows the catalog to `version`, which a replica of group `source` has reported.
    pub(super) async fn catch_up_with_catalog(&self, version: Timestamp, source: impl FnOnce() -> Gid) -> Result<()> {
        if version <= self.state().catalog.version {
            return Ok(());
        }
        self.adopt(Box::pin(self.db().catalog_from(source(), version)).await?)
    }

    /// Goes on with a newer catalog version, if it differs in nothing that the transaction has used.
    pub(super) fn adopt(&self, catalog: Arc<CatalogSnapshot>) -> Result<()> {
        let state = &mut *self.state();
        if catalog.version <= state.catalog.version {
            return Ok(());
        }
        let stale = || restartable(Refusal::StaleCatalog);
        let changes_cluster = state.directory.is_some() || state.cluster_version.is_some();
        if changes_cluster || !self.uses_nothing_changed(state, &catalog) {
            return Err(stale());
        }
        if let Some(draft) = &mut state.work.metadata {
            *draft = draft.rebased(&catalog).ok_or_else(stale)?;
        }
        let replaced = std::mem::replace(&mut state.catalog, catalog);
        state.planned_on.get_or_insert(replaced);
        Ok(())
    }

    /// Takes on the dependencies of another transaction, if this one's catalog agrees with that one's about them.
    pub(super) fn inherit_dependencies(&self, other: &Txn) -> Result<()> {
        let catalog = self.state().catalog.clone();
        let (dependencies, whole_parts) = {
            let other = other.state();
            if other.catalog.version != catalog.version && !self.uses_nothing_changed(&other, &catalog) {
                return Err(Refusal::StaleCatalog.into());
            }
            (other.dependencies.clone(), other.whole_parts.clone())
        };

        self.plan_afresh();
        dependencies.into_iter().for_each(|object| self.depend_on(object));
        self.state().whole_parts.extend(whole_parts);
        Ok(())
    }

    /// Whether all that a transaction in `state` has used of its catalog is the same in `other`.
    pub(super) fn uses_nothing_changed(&self, state: &State, other: &CatalogSnapshot) -> bool {
        state.whole_parts.iter().all(|part| other.metadata.same_within(&*state.catalog.metadata, *part))
            && state.dependencies.iter().all(|object| self.is_unchanged(*object, &state.catalog, other))
            && state
                .kept
                .objects
                .iter()
                .all(|object| state.catalog.metadata.work_survives_in(&*other.metadata, *object))
    }

    fn is_unchanged(&self, object: Oid, old: &CatalogSnapshot, new: &CatalogSnapshot) -> bool {
        let (old, new) = (&*old.metadata, &*new.metadata);
        let compares_references = self.db().replica().obeys(Rule::ReferencesAreCompared);
        old.same_object(new, object) && (!compares_references || old.same_references_to(new, object))
    }
}
