//! The catalog as the metadata that entity groups store and version.

use crate::{Catalog, Table};
use bytes::Bytes;
use henge_base::{Oid, Result};
use henge_entity::{Db, Metadata, Txn};
use henge_value::row;
use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const ONLY_CATALOGS: &str = "a node that runs SQL decodes its metadata with Catalog::decode_metadata";

impl Catalog {
    /// The [`henge_entity::DecodeMetadata`] of every node that runs SQL.
    pub fn decode_metadata(objects: &BTreeMap<Oid, Bytes>) -> Result<Arc<dyn Metadata>> {
        Ok(Arc::new(Self::load(objects.clone())?))
    }

    /// The newest catalog that this node has seen, without waiting. It may be stale.
    pub fn cached(db: &Db) -> Arc<Self> {
        Catalog::of(db.cached_metadata())
    }

    pub fn of(metadata: Arc<dyn Metadata>) -> Arc<Self> {
        (metadata as Arc<dyn Any + Send + Sync>).downcast().expect(ONLY_CATALOGS)
    }
}

fn borrowed(metadata: &dyn Metadata) -> &Catalog {
    (metadata as &dyn Any).downcast_ref().expect(ONLY_CATALOGS)
}

/// The table without its grants and comments.
fn without_remarks(table: &Table) -> Table {
    let mut table = Table { grants: Vec::new(), comment: None, key_comment: None, ..table.clone() };
    table.columns.iter_mut().for_each(|column| column.comment = None);
    table
}

impl Metadata for Catalog {
    fn changes_since(&self, base: &dyn Metadata) -> Vec<(Oid, Option<Bytes>)> {
        Catalog::changes_since(self, borrowed(base))
    }

    fn same_object(&self, other: &dyn Metadata, object: Oid) -> bool {
        Catalog::same_object(self, borrowed(other), object)
    }

    fn same_references_to(&self, other: &dyn Metadata, object: Oid) -> bool {
        Catalog::same_references_to(self, borrowed(other), object)
    }

    fn work_survives_in(&self, other: &dyn Metadata, object: Oid) -> bool {
        let (other, Some(old)) = (borrowed(other), self.table(object)) else { return true };
        let is_alike = |new: &Arc<Table>| Arc::ptr_eq(old, new) || without_remarks(old) == without_remarks(new);
        other.table(object).is_some_and(is_alike) && Catalog::same_references_to(self, other, object)
    }

    fn broken_in(&self, other: &dyn Metadata) -> Vec<Oid> {
        // Only a table that differs can be, and those that it refers to, or used to.
        let mut suspects = BTreeSet::new();
        for (one, another) in [(self, borrowed(other)), (borrowed(other), self)] {
            for table in one.touched_since(another).into_iter().filter_map(|id| one.table(id)) {
                suspects.insert(table.id);
                suspects.extend(table.foreign_keys().map(|(_, key)| key.parent));
            }
        }
        // No other session writes a temporary table.
        suspects
            .into_iter()
            .filter(|table| !self.is_temporary(*table) && !self.work_survives_in(other, *table))
            .collect()
    }

    fn rows_agree(&self, columns: &[u8], left: &[u8], right: &[u8]) -> bool {
        row::agree_in(columns, left, right).unwrap_or(false)
    }

    fn storage_dropped_since(&self, base: &dyn Metadata) -> BTreeSet<Oid> {
        Catalog::storage_dropped_since(self, borrowed(base))
    }

    fn with_changes(&self, changes: &[(Oid, Option<Bytes>)]) -> Result<Arc<dyn Metadata>> {
        Ok(Arc::new(Catalog::with_changes(self, changes.iter().cloned())?))
    }

    fn parts_changed_since(&self, base: &dyn Metadata) -> BTreeSet<Oid> {
        Catalog::parts_changed_since(self, borrowed(base))
    }

    fn same_within(&self, other: &dyn Metadata, part: Oid) -> bool {
        Catalog::parts_changed_since(self, borrowed(other)).is_disjoint(&[part, crate::SHARED_PART].into())
    }

    fn rebased(&self, base: &dyn Metadata, newer: &dyn Metadata) -> Option<Arc<dyn Metadata>> {
        Some(Arc::new(Catalog::rebased(self, borrowed(base), borrowed(newer))?))
    }
}

/// A transaction's metadata, read and written as a catalog.
pub trait TxnCatalog {
    /// Includes this transaction's own DDL.
    fn catalog(&self) -> Arc<Catalog>;

    /// Replaces the private catalog, which is published at commit. See `Txn::set_metadata`.
    fn set_catalog(&self, catalog: Catalog);
}

impl TxnCatalog for Txn {
    fn catalog(&self) -> Arc<Catalog> {
        Catalog::of(self.metadata())
    }

    fn set_catalog(&self, catalog: Catalog) {
        self.set_metadata(Arc::new(catalog));
    }
}
