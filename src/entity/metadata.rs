//! The metadata that transactions plan on, which this layer stores and versions without understanding it.
//!
//! To this layer it is a set of objects, each an id and some bytes. The layer above decodes each once, into
//! a [`Metadata`], and answers the few questions that commits and clean-up have about them.

use bytes::Bytes;
use henge_base::{Oid, Result};
use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Decodes one version of the stored objects. With none, it gives the metadata of a new cluster.
pub type DecodeMetadata = fn(&BTreeMap<Oid, Bytes>) -> Result<Arc<dyn Metadata>>;

/// One immutable version. The `other` and `base` that its methods get come from the same [`DecodeMetadata`].
pub trait Metadata: Any + Send + Sync {
    /// What to store (`Some`) and delete (`None`) so that the objects of `base` decode as this version.
    fn changes_since(&self, base: &dyn Metadata) -> Vec<(Oid, Option<Bytes>)>;

    /// Whether the object itself is the same in the other version.
    fn same_object(&self, other: &dyn Metadata, object: Oid) -> bool;

    /// Whether the same holds of the rules that other objects lay on its writers. If both do, work planned on the
    /// object in one version is still right in the other.
    fn same_references_to(&self, other: &dyn Metadata, object: Oid) -> bool;

    /// Whether writes that were made under this version's object may still be committed under the other's. Unlike the two
    /// above, it ignores what matters only while a statement runs, such as privileges.
    fn work_survives_in(&self, other: &dyn Metadata, object: Oid) -> bool;

    /// All the objects of which that is false.
    fn broken_in(&self, other: &dyn Metadata) -> Vec<Oid>;

    /// Whether two stored rows are alike in the columns of a [`Footprint`](crate::serve::Footprint). Any version gives the
    /// same answer, and quickly.
    fn rows_agree(&self, columns: &[u8], left: &[u8], right: &[u8]) -> bool;

    /// The `table` ids that keys may no longer carry. Their rows are reclaimed.
    fn storage_dropped_since(&self, base: &dyn Metadata) -> BTreeSet<Oid>;

    /// The version in which these objects are stored (`Some`) or deleted (`None`). It decodes no others.
    fn with_changes(&self, changes: &[(Oid, Option<Bytes>)]) -> Result<Arc<dyn Metadata>>;

    /// The objects are divided into parts, which different transactions may edit at once.
    fn parts_changed_since(&self, base: &dyn Metadata) -> BTreeSet<Oid>;

    /// Whether work within the part would go the same way in the other version.
    fn same_within(&self, other: &dyn Metadata, part: Oid) -> bool;

    /// `newer` with the changes that made this version out of `base`, unless they conflict with its own.
    fn rebased(&self, base: &dyn Metadata, newer: &dyn Metadata) -> Option<Arc<dyn Metadata>>;
}
