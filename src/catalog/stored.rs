//! The catalog's stored form: one record per object, each a version byte and then JSON.

use crate::object_set::Entry;
use crate::{Catalog, FIRST_USER_OID, Object};
use bytes::Bytes;
use henge_base::{Oid, Result, err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

const FORMAT_VERSION: u8 = 1;
const HEADER_ID: Oid = 0;

/// What the catalog knows beside its objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub next_id: Oid,
    /// Group roots that were dropped or replaced and whose outboxes and counters may not have been swept yet.
    pub retired_roots: BTreeSet<Oid>,
    /// Whether there has been a queue or an eventual index. It is set at the next edit.
    #[serde(default)]
    pub has_had_senders: bool,
    /// All the ids from `allotted_from` on came from this allotter.
    #[serde(default)]
    pub allotter: u64,
    #[serde(default)]
    pub allotted_from: Oid,
    /// How often `setval` has voided reserved values while the cluster had several replica groups.
    #[serde(default)]
    pub setvals: u64,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            next_id: FIRST_USER_OID,
            retired_roots: BTreeSet::new(),
            has_had_senders: false,
            allotter: 0,
            allotted_from: 0,
            setvals: 0,
        }
    }
}

pub(super) fn encode(record: &impl Serialize) -> Bytes {
    let mut bytes = vec![FORMAT_VERSION];
    serde_json::to_writer(&mut bytes, record).expect("catalog objects are plain data");
    bytes.into()
}

fn decode<T: DeserializeOwned>(id: Oid, bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, json)) => serde_json::from_slice(json)
            .map_err(|cause| err!(DATA_CORRUPTED, "catalog object {id} is damaged: {cause}")),
        _ => Err(err!(DATA_CORRUPTED, "catalog object {id} was written by a newer version of Henge")),
    }
}

impl Catalog {
    /// Builds a catalog from its stored objects. With none, it is that of a new cluster.
    pub fn load(objects: impl IntoIterator<Item = (Oid, Bytes)>) -> Result<Self> {
        let catalog = Self::empty().with_changes(objects.into_iter().map(|(id, stored)| (id, Some(stored))))?;
        Ok(if catalog.objects().next().is_none() { Self::default() } else { catalog })
    }

    /// The catalog in which these objects are stored (`Some`) or deleted (`None`).
    pub fn with_changes(&self, changes: impl IntoIterator<Item = (Oid, Option<Bytes>)>) -> Result<Self> {
        let (mut catalog, mut entries) = (self.clone(), Vec::new());
        for (id, stored) in changes {
            match (id, stored) {
                (HEADER_ID, Some(stored)) => catalog.header = Arc::new(decode(id, &stored)?),
                (HEADER_ID, None) => catalog.header = Arc::default(),
                (_, Some(stored)) => {
                    let object: Object = decode(id, &stored)?;
                    entries.push((object.id(), Some(Entry::new(object, &stored))));
                }
                (_, None) => entries.push((id, None)),
            }
        }
        catalog.objects.replace(entries);
        Ok(catalog)
    }

    /// What to store (`Some`) and delete (`None`) so that `base` loads as this catalog.
    pub fn changes_since(&self, base: &Self) -> Vec<(Oid, Option<Bytes>)> {
        let mut ids = BTreeSet::from_iter(self.changed_since(base));
        // A new cluster's objects are not stored until something changes.
        if *base.header == Header::default() {
            ids.extend(self.objects().map(Object::id));
        }
        let header = (self.header != base.header).then(|| (HEADER_ID, Some(encode(&*self.header))));
        header.into_iter().chain(ids.into_iter().map(|id| (id, self.object(id).map(encode)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{BOOTSTRAP_DATABASE, BOOTSTRAP_SCHEMA, Role};
    use super::*;
    use std::collections::BTreeMap;

    fn publish(store: &mut BTreeMap<Oid, Bytes>, edit: impl FnOnce(&mut Catalog)) -> Catalog {
        let base = Catalog::load(store.clone()).unwrap();
        let mut edited = base.clone();
        edit(&mut edited);
        for (id, change) in edited.changes_since(&base) {
            match change {
                Some(bytes) => store.insert(id, bytes),
                None => store.remove(&id),
            };
        }
        let loaded = Catalog::load(store.clone()).unwrap();
        assert!(loaded.objects().eq(edited.objects()) && loaded.header == edited.header);
        loaded
    }

    #[test]
    fn changes_reload_as_the_edited_catalog() {
        let mut store = BTreeMap::new();
        let loaded = publish(&mut store, |catalog| catalog.remove(BOOTSTRAP_SCHEMA));
        assert!(loaded.schema_named(BOOTSTRAP_DATABASE, "public").is_none());
        publish(&mut store, |catalog| {
            let id = catalog.allocate_id();
            catalog.put(Role::new(id, "reader"));
        });
        let loaded = publish(&mut store, |catalog| catalog.remove(FIRST_USER_OID));
        assert!(loaded.role_named("reader").is_none());
        assert_eq!(loaded.next_id(), FIRST_USER_OID + 1);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = Catalog::load([(7, Bytes::from_static(b"\x02{}"))]).unwrap_err();
        assert!(error.message.contains("newer version"));
    }
}
