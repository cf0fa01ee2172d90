//! The catalog that a transaction plans on, and its private changes to it.

use super::{LockWait, Txn, restartable};
use crate::Metadata;
use crate::catalog_versions::{CatalogSnapshot, head_key};
use crate::serve::Refusal;
use henge_base::cluster::Directory;
use henge_base::{ClusterVersion, Gid, Oid, Result, Timestamp};
use std::sync::Arc;

impl Txn {
    /// Includes this transaction's own changes.
    pub fn metadata(&self) -> Arc<dyn Metadata> {
        let state = self.state();
        state.work.metadata.as_ref().unwrap_or(&state.catalog.metadata).clone()
    }

    /// When the catalog, or the cluster's configuration, last changed.
    pub fn catalog_version(&self) -> Timestamp {
        self.state().catalog.version
    }

    /// Every statement names the catalog objects it uses; the transaction fails if one changes under it.
    pub fn depend_on(&self, object: Oid) {
        let dependencies = &mut self.state().dependencies;
        if !dependencies.contains(&object) {
            dependencies.push(object);
        }
    }

    /// Before DDL: waits for other DDL transactions, and makes `metadata` the newest.
    pub async fn lock_catalog(&self) -> Result<()> {
        loop {
            // Every change rewrites every head, so any one would do, as long as all choose the same.
            let first_head = || self.state().catalog.directory.active().min().map(head_key);
            let head = first_head();
            self.lock(head.as_slice(), LockWait::Wait).await?;
            if head == first_head() {
                return Ok(());
            }
        }
    }

    /// Replaces the private metadata, which is published at commit. Needs `lock_catalog`.
    pub fn set_metadata(&self, metadata: Arc<dyn Metadata>) {
        self.state().work.metadata = Some(metadata);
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
        let is_unchanged = |object: &Oid| state.catalog.metadata.same_object(&*catalog.metadata, *object);
        if state.changes_catalog() || !state.dependencies.iter().all(is_unchanged) {
            return Err(restartable(Refusal::StaleCatalog));
        }
        state.catalog = catalog;
        Ok(())
    }
}
