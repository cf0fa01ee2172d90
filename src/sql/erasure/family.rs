//! Every place in which a tenant's rows may still be stored, found from all the catalogs that are still kept.
//!
//! Adoption, TRUNCATE and other rewrites leave a table's earlier rows under other storage ids, for reads of the past.
//! Dropped tables and indexes stay as well. Each is described by the last catalog that had it.

use super::reader;
use henge_base::{Oid, Result, SqlState, Timestamp};
use henge_catalog::{Catalog, ColumnId, Index, Table, TxnCatalog};
use henge_entity::{ReadMode, Txn};
use std::sync::Arc;

/// A table that has been in the root's groups, or that keeps undeliverable messages for them.
pub struct Member {
    pub id: Oid,
    /// The table that its rows hang from, and the pairs of its own and that table's columns. The root has none.
    pub link: Option<Link>,
    pub storages: Vec<Storage>,
}

pub struct Link {
    pub parent: Oid,
    pub columns: Vec<ColumnId>,
    pub parent_columns: Vec<ColumnId>,
}

pub struct Storage {
    pub table: Arc<Table>,
    /// Each index that it has had, with the table and the catalog of that time.
    pub indexes: Vec<(Index, Arc<Table>, Arc<Catalog>)>,
}

/// Newest first.
pub async fn kept_catalogs(now: &Txn) -> Result<Vec<Arc<Catalog>>> {
    let (mut catalogs, mut version) = (vec![now.catalog()], now.catalog_version());
    while version > Timestamp::ZERO {
        let earlier = match reader(now.db(), ReadMode::At(version.just_before())).await {
            Err(error) if error.code == SqlState::SNAPSHOT_TOO_OLD => break,
            earlier => earlier?,
        };
        version = earlier.catalog_version();
        catalogs.push(earlier.catalog());
    }
    Ok(catalogs)
}

/// Each comes after the table that it hangs from.
pub fn members(root: Oid, catalogs: &[Arc<Catalog>]) -> Vec<Member> {
    let mut members: Vec<Member> = Vec::new();
    for catalog in catalogs {
        let Some(root) = catalog.table(root).filter(|root| root.root.is_none()) else { continue };
        for table in catalog.family_of(root) {
            if members.iter().all(|known| known.id != table.id) {
                let link = (table.id != root.id).then(|| link_of(table, root, catalog));
                members.push(Member { id: table.id, link, storages: storages_of(table.id, catalogs) });
            }
        }
    }
    members
}

fn link_of(table: &Table, root: &Table, catalog: &Catalog) -> Link {
    if let Some(key) = table.link() {
        return Link { parent: key.parent, columns: key.columns.clone(), parent_columns: key.parent_columns.clone() };
    }
    let keyed = catalog.keyed_as(table);
    let columns = keyed.key[..keyed.group_key_len].iter().map(|part| table.columns[keyed.position(part.column)].id);
    let parent_columns = root.key_columns()[..root.group_key_len].to_vec();
    Link { parent: root.id, columns: columns.collect(), parent_columns }
}

fn storages_of(id: Oid, catalogs: &[Arc<Catalog>]) -> Vec<Storage> {
    let mut storages: Vec<Storage> = Vec::new();
    for (table, catalog) in catalogs.iter().filter_map(|catalog| Some((catalog.table(id)?, catalog))) {
        if storages.last().is_none_or(|newer| newer.table.storage != table.storage) {
            storages.push(Storage { table: table.clone(), indexes: Vec::new() });
        }
        let indexes = &mut storages.last_mut().expect("one has just been made").indexes;
        for index in &table.indexes {
            if indexes.iter().all(|(known, ..)| known.storage != index.storage) {
                indexes.push((index.clone(), table.clone(), catalog.clone()));
            }
        }
    }
    storages
}
