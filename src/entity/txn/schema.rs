//! The catalog that a transaction plans on, and its private changes to it.

use super::{LockWait, Txn, restartable};
use crate::entity::catalog::Catalog;
use crate::entity::edition::{Edition, head_key};
use crate::entity::serve::Refusal;
use crate::types::cluster::Directory;
use crate::types::{Gid, Oid, Result, Timestamp};
use std::sync::Arc;

impl Txn {
    /// Includes this transaction's own DDL. `Arc::ptr_eq` tells whether a cached plan is still good.
    pub fn catalog(&self) -> Arc<Catalog> {
        let state = self.state();
        state.work.catalog.as_ref().unwrap_or(&state.edition.catalog).clone()
    }

    /// When the catalog, or the cluster's configuration, last changed.
    pub fn catalog_version(&self) -> Timestamp {
        self.state().edition.version
    }

    /// Every statement names the catalog objects it uses; the transaction fails if one changes under it.
    pub fn depend_on(&self, object: Oid) {
        let dependencies = &mut self.state().dependencies;
        if !dependencies.contains(&object) {
            dependencies.push(object);
        }
    }

    /// Before DDL: waits for other DDL transactions, and makes `catalog` the newest.
    pub async fn lock_catalog(&self) -> Result<()> {
        loop {
            // Every change rewrites every head, so any one would do, as long as all choose the same.
            let first_head = || self.state().edition.directory.active().min().map(head_key);
            let head = first_head();
            self.lock(head.as_slice(), LockWait::Wait).await?;
            if head == first_head() {
                return Ok(());
            }
        }
    }

    /// Replaces the private catalog, which is published at commit. Needs `lock_catalog`.
    pub fn set_catalog(&self, catalog: Catalog) {
        self.state().work.catalog = Some(Arc::new(catalog));
    }

    pub fn directory(&self) -> Directory {
        let state = self.state();
        state.directory.as_ref().unwrap_or(&state.edition.directory).clone()
    }

    /// Needs `lock_catalog`.
    pub fn set_directory(&self, directory: Directory) {
        self.state().directory = Some(directory);
    }

    /// Follows the catalog to `version`, which a replica of group `source` has reported.
    pub(super) async fn catch_up_with_catalog(&self, version: Timestamp, source: impl FnOnce() -> Gid) -> Result<()> {
        if version <= self.state().edition.version {
            return Ok(());
        }
        self.adopt(Box::pin(self.db().edition_from(source(), version)).await?)
    }

    /// Goes on with a newer edition, if it differs in nothing that the transaction has used.
    pub(super) fn adopt(&self, edition: Arc<Edition>) -> Result<()> {
        let state = &mut *self.state();
        if edition.version <= state.edition.version {
            return Ok(());
        }
        let is_unchanged = |object: &Oid| state.edition.catalog.same_object(&edition.catalog, *object);
        if state.changes_edition() || !state.dependencies.iter().all(is_unchanged) {
            return Err(restartable(Refusal::StaleCatalog));
        }
        state.edition = edition;
        Ok(())
    }
}
