//! The catalog's stored form: one record per object, each a version byte and then JSON.

use crate::{Catalog, FIRST_USER_OID, Object};
use bytes::Bytes;
use henge_base::{Oid, Result, err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const FORMAT_VERSION: u8 = 1;
const HEADER_ID: Oid = 0;

/// What the catalog knows beside its objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub next_id: Oid,
    /// Group roots that were dropped or replaced while a queue existed. Their outboxes may not be empty.
    pub retired_roots: BTreeSet<Oid>,
}

impl Default for Header {
    fn default() -> Self {
        Self { next_id: FIRST_USER_OID, retired_roots: BTreeSet::new() }
    }
}

fn encode(record: &impl Serialize) -> Bytes {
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
        let mut catalog = Self::empty();
        for (id, bytes) in objects {
            match id {
                HEADER_ID => catalog.header = decode(id, &bytes)?,
                _ => catalog.link(decode::<Object>(id, &bytes)?),
            }
        }
        Ok(if catalog.objects.is_empty() { Self::default() } else { catalog })
    }

    /// What to store (`Some`) and delete (`None`) so that `base` loads as this catalog.
    pub fn changes_since(&self, base: &Self) -> Vec<(Oid, Option<Bytes>)> {
        // A new cluster's objects are not stored until something changes.
        let base_is_stored = base.header != Header::default();
        let mut changes = Vec::new();
        if self.header != base.header {
            changes.push((HEADER_ID, Some(encode(&self.header))));
        }
        for (id, object) in &self.objects {
            if !base_is_stored || base.objects.get(id) != Some(object) {
                changes.push((*id, Some(encode(object))));
            }
        }
        changes.extend(base.objects.keys().filter(|id| !self.objects.contains_key(id)).map(|id| (*id, None)));
        changes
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
        assert_eq!((&loaded.objects, &loaded.header), (&edited.objects, &edited.header));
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
