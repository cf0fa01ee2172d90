//! The catalog.

use crate::types::{Oid, Result};
use bytes::Bytes;
use std::collections::BTreeSet;

/// Ids below this are for built-in objects and Henge's own tables.
pub const FIRST_USER_OID: Oid = 16384;

/// An immutable version of every database, schema, table, role and so on.
#[derive(Clone, Debug, Default)]
pub struct Catalog {}

impl Catalog {
    /// Builds a catalog from its stored objects. With none, it is that of a new cluster.
    pub fn load(objects: impl IntoIterator<Item = (Oid, Bytes)>) -> Result<Self> {
        let _ = objects;
        Ok(Self {})
    }

    /// What to store (`Some`) and delete (`None`) so that `base` loads as this catalog.
    pub fn changes_since(&self, base: &Self) -> Vec<(Oid, Option<Bytes>)> {
        let _ = base;
        Vec::new()
    }

    /// Whether work planned on that object in one catalog is still right in the other.
    pub fn same_object(&self, other: &Self, object: Oid) -> bool {
        let _ = (other, object);
        true
    }

    /// The `table` ids that keys may carry. Rows of an id that leaves this set are reclaimed.
    pub fn storage_ids(&self) -> BTreeSet<Oid> {
        BTreeSet::new()
    }
}
