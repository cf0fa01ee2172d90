//! Keeping erased tenants out of a restore from backups that were taken before they were erased.

use super::Record;
use super::delete::addressee;
use crate::context::SessionContext;
use crate::execute::{Context, Row};
use crate::write::Orphans;
use futures::future::BoxFuture;
use henge_base::{Oid, Result, err};
use henge_catalog::rows::{Layout, decode_row};
use henge_catalog::{Catalog, Table};
use henge_entity::Db;
use henge_storage::reserved::OUTBOX;
use henge_storage::{GroupKey, Key};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Judges the writes of a backup, in their order. Times are microseconds since 1970.
pub struct ErasedRows {
    db: Db,
    catalog: Arc<Catalog>,
    as_of: u64,
    /// For each group, when it was last erased.
    erased_at: BTreeMap<GroupKey, u64>,
    /// The tables of the erased groups' families, by their own storage ids and by those of their indexes.
    tables: BTreeMap<Oid, Arc<Table>>,
    /// By foreign key, the parent keys that were left out. Only one that is NOT VALID needs them, since it may have had
    /// orphans all along.
    left_out: Mutex<BTreeMap<Oid, BTreeSet<Row>>>,
}

impl ErasedRows {
    /// The records come oldest first, and `session` has the catalog of `as_of`.
    /// The whole backup that the restore begins with was taken at `since`.
    pub fn new(db: &Db, records: &[Record], since: u64, as_of: u64, session: &SessionContext) -> Result<Self> {
        let (catalog, mut erased_at, mut tables) = (&session.catalog, BTreeMap::new(), BTreeMap::new());
        for record in records.iter().filter(|record| record.erased_at.unix_micros() >= since) {
            let (name, at) = (&record.name, record.erased_at.unix_micros());
            let stray = record.tables.iter().filter_map(|id| catalog.table(*id));
            if let Some(table) = stray.filter(|_| at >= as_of).find(|table| !catalog.is_in_family(table.id, name.root))
            {
                let (group, table) = (name.describe(catalog), &table.name);
                return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "entity group {group} has been erased since then")
                    .with_detail(format!("Its rows of \"{table}\" cannot be left out, as that was not yet adopted."))
                    .with_hint("restore as of a moment after the adoption"));
            }
            if catalog.table(name.root).is_none() {
                continue;
            }

            match name.root_in(catalog).and_then(|root| name.group(db, root, session)) {
                Ok(group) => drop(erased_at.insert(group, at)),
                Err(error) if at >= as_of => return Err(error),
                // The root has been given another key since, by a rewrite that the erased rows had no part in.
                Err(_) => {}
            }
        }
        let roots = BTreeSet::from_iter(erased_at.keys().map(GroupKey::root));
        for table in catalog.tables().filter(|table| roots.contains(&catalog.keyed_as(table).group_root)) {
            tables.extend(table.storage_ids().map(|storage| (storage, table.clone())));
        }
        Ok(Self { db: db.clone(), catalog: catalog.clone(), as_of, erased_at, tables, left_out: Mutex::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.erased_at.is_empty()
    }

    /// Whether a write of this time to the group was erased afterwards.
    pub fn covers(&self, group: &GroupKey, at: u64) -> bool {
        self.erased_at.get(group).is_some_and(|erased_at| at <= *erased_at)
    }

    /// Whether the write stores something of a tenant that was erased afterwards.
    pub fn takes(&self, key: &Key, at: u64, stored: &[u8]) -> Result<bool> {
        if !self.is_erased(key, at, stored)? {
            return Ok(false);
        }
        let Some(table) = self.tables.get(&key.table()).filter(|it| it.storage == key.table()) else { return Ok(true) };
        for reference in self.catalog.references_to(table).filter(|it| !it.constraint.validated) {
            let row = decode_row(table, stored)?;
            let values = reference.key.parent_columns.iter().map(|column| row[table.position(*column)].clone());
            self.left_out.lock().entry(reference.constraint.id).or_default().insert(values.collect());
        }
        Ok(true)
    }

    fn is_erased(&self, key: &Key, at: u64, stored: &[u8]) -> Result<bool> {
        // Another tenant's row may have had an index entry there, while it referred to one of the group's rows.
        if self.covers(&key.group(), at) {
            return Ok(true);
        }
        let owner = match self.tables.get(&key.table()) {
            // An index entry holds its row's key, wherever the entry lies.
            Some(table) => {
                Some(Layout::of_table(self.catalog.keyed_as(table)).group_of(&self.db, &decode_row(table, stored)?))
            }
            None if key.table() == OUTBOX => addressee(&self.db, &self.catalog, stored)?,
            None => None,
        };
        Ok(owner.is_some_and(|group| self.covers(&group, at)))
    }

    /// Once the rows are loaded: those that refer to rows which were left out. There are none unless an erasure came
    /// after the restored moment, since an earlier one has seen to its own.
    pub fn orphans<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Vec<Orphans>>> {
        Box::pin(async move {
            let later = self.erased_at.iter().filter(|(_, erased_at)| **erased_at >= self.as_of);
            let roots = BTreeSet::from_iter(later.map(|(group, _)| group.root()));
            let parents =
                self.tables.iter().filter(|(id, table)| **id == table.storage && roots.contains(&table.group_root));

            let mut orphans = Vec::new();
            for reference in Vec::from_iter(parents.flat_map(|(_, parent)| self.catalog.references_to(parent))) {
                // A row is left out together with the one that its link refers to.
                if reference.table.placement.link != Some(reference.constraint.id) {
                    let constraint = reference.constraint;
                    let left_out = || self.left_out.lock().remove(&constraint.id).unwrap_or_default();
                    orphans.push(Orphans::find(reference, (!constraint.validated).then(left_out), context).await?);
                }
            }
            Ok(orphans)
        })
    }
}
