//! Bringing copies of the catalog back in line, after a replica group was recovered from a survivor that lagged.
//!
//! A change writes only what it changes to each copy, so a copy that has lost one would lack it for good.

use crate::catalog_snapshot::CatalogSnapshot;
use crate::serve::{CatalogRows, LoadCatalog};
use crate::{Db, Metadata, Txn};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Gid, Result, Timestamp};
use henge_replica::catalog_group;
use henge_storage::Key;
use std::collections::BTreeMap;
use std::sync::Arc;

struct CatalogCopy {
    gid: Gid,
    version: Timestamp,
    /// Under the keys that they have in this node's group, so that copies can be compared.
    rows: BTreeMap<Key, Bytes>,
}

fn key_in(gid: Gid, key: &Key) -> Key {
    catalog_group(gid).key(key.table(), key.rest())
}

impl Db {
    /// Every group's copy, the best last. Of equal versions, this node's own group's counts least.
    async fn catalog_copies(&self) -> Result<Vec<CatalogCopy>> {
        let (own, known) = (self.replica().identity.gid, self.known_catalog());
        let mut copies = Vec::new();
        for gid in known.directory.active() {
            let load = LoadCatalog { at: None, version_min: Timestamp::ZERO, base: None };
            let CatalogRows { version, rows, .. } = self.ask_group(gid, &load).await?;
            let rows = rows.into_iter().filter_map(|(key, value)| Some((key_in(own, &key), value?))).collect();
            copies.push(CatalogCopy { gid, version, rows });
        }
        copies.sort_by_key(|copy| (copy.version, copy.gid != own));
        Ok(copies)
    }

    /// The metadata in this replica's own copy, and the newest that the `working` groups have. It needs no majority here.
    pub fn metadata_here_and_at(&self, working: Vec<Gid>) -> BoxFuture<'_, Result<[Arc<dyn Metadata>; 2]>> {
        Box::pin(async move {
            let own = CatalogSnapshot::on_disk(self.replica(), self.0.decode_metadata)?;
            let mut newest = own.clone();
            for gid in working {
                let load = LoadCatalog { at: None, version_min: Timestamp::ZERO, base: None };
                let rows = self.ask_group(gid, &load).await.ok().filter(|rows| rows.version > newest.version);
                newest = rows.map_or(Ok(newest), |rows| own.with_rows(self, rows))?;
            }
            Ok([own.metadata, newest.metadata])
        })
    }

    /// Loads the newest catalog that any replica group has. It needs them all.
    pub fn load_newest_catalog(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if let Some(best) = self.catalog_copies().await?.pop() {
                self.catalog_from(best.gid, best.version).await?;
            }
            Ok(())
        })
    }
}

impl Txn {
    /// Makes every copy of the catalog equal to the newest. Needs `lock_catalog` and `set_directory`.
    pub fn repair_catalog_copies(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let mut copies = self.db().catalog_copies().await?;
            let Some(best) = copies.pop() else { return Ok(()) };
            self.note_unlisted_writes();
            for copy in copies {
                for (key, value) in best.rows.iter().filter(|(key, value)| copy.rows.get(*key) != Some(*value)) {
                    self.write_unlocked(key_in(copy.gid, key), Some(value.clone()))?;
                }
                for key in copy.rows.keys().filter(|key| !best.rows.contains_key(*key)) {
                    self.write_unlocked(key_in(copy.gid, key), None)?;
                }
            }
            Ok(())
        })
    }
}
