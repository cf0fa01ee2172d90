//! Adopted tables: those whose entity group does not follow from their primary key.
//!
//! One foreign key of such a table is its *link*, and each row is in the group of the row that the link refers to.
//! The stored key, `Table::key`, is the group key and then the primary key. If the link refers straight to the root's
//! primary key, its columns are the group key. Otherwise a hidden column holds the group's encoded key.
//!
//! The primary key is then no longer the stored key, so it gets entries like any unique index. That index is the
//! *locator*: it keeps keys unique across groups, and leads from a primary key to the group.
//!
//! A foreign key to a table of the same groups is *tracked*: a hidden column holds the group of the row referred to.
//! An index that leads with such a key is *routed*, which means that each entry lies in that group. So all the entries
//! for one value are in one place, and that place is the row's own group unless the reference crosses tenants.

use crate::{Catalog, ColumnId, Constraint, ConstraintKind, ForeignKey, Index, KeyColumn, KeySource, Table};
use henge_base::Oid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The hidden column of a tracked link. Those of other tracked keys have the ids after it.
pub const HIDDEN_GROUP: ColumnId = 60000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// On a root: whether it takes in every table that reaches it through NOT NULL foreign keys.
    pub adopts: bool,
    /// On an adopted table: the constraint that is its link.
    pub link: Option<Oid>,
    /// The link comes first, if it is among them.
    pub tracked: Vec<TrackedKey>,
}

impl Placement {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The place that a table from a dump will take once its keys have been added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    /// The name of the foreign key that will be its link.
    pub link: String,
    /// Its [`Table::key_count`] when it has them all.
    pub keys: usize,
    pub is_declared: bool,
    /// Set if it will be a queue, to the name of the table for its undeliverable messages.
    pub undeliverable: Option<String>,
    /// Unique indexes that cannot be local before then.
    pub local_indexes: Vec<Oid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrackedKey {
    pub constraint: Oid,
    /// The hidden column. Its value means nothing while the foreign key holds a NULL.
    pub group_column: ColumnId,
    /// The foreign key's only column, if an index that leads with it can be routed.
    pub leading: Option<ColumnId>,
}

pub fn is_group_column(column: ColumnId) -> bool {
    (HIDDEN_GROUP..crate::HIDDEN_BATCH).contains(&column)
}

impl Table {
    pub fn is_adopted(&self) -> bool {
        self.placement.link.is_some() && self.root.is_some()
    }

    /// The index that stands for an adopted table's primary key. It has the id that the constraint gives its index.
    pub fn locator(&self) -> Option<&Index> {
        let first = self.indexes.first().filter(|_| self.is_adopted())?;
        (self.primary_key()?.index() == Some(first.id)).then_some(first)
    }

    /// The primary key as it was declared, or the hidden one. It is `key` without what adoption has put in front.
    pub fn declared_key(&self) -> Vec<KeyColumn> {
        let Some(locator) = self.locator() else {
            return self.key[if self.is_adopted() { self.group_key_len } else { 0 }..].to_vec();
        };
        let parts = locator.keys.iter().filter_map(|part| match part.source {
            KeySource::Column(column) => Some(KeyColumn { column, descending: part.descending }),
            KeySource::Elements(_) | KeySource::Expression(_) => None,
        });
        parts.collect()
    }

    pub fn declared_key_columns(&self) -> Vec<ColumnId> {
        self.declared_key().iter().map(|part| part.column).collect()
    }

    pub fn foreign_keys(&self) -> impl Iterator<Item = (&Constraint, &ForeignKey)> {
        self.constraints.iter().filter_map(|constraint| match &constraint.kind {
            ConstraintKind::ForeignKey(key) => Some((constraint, key)),
            _ => None,
        })
    }

    /// How many primary and foreign keys it has.
    pub fn key_count(&self) -> usize {
        self.foreign_keys().count() + usize::from(self.primary_key().is_some())
    }

    pub fn foreign_key(&self, constraint: Oid) -> Option<&ForeignKey> {
        self.foreign_keys().find(|(found, _)| found.id == constraint).map(|(_, key)| key)
    }

    pub fn link(&self) -> Option<&ForeignKey> {
        self.foreign_key(self.placement.link?)
    }

    pub fn tracked(&self, constraint: Oid) -> Option<&TrackedKey> {
        self.placement.tracked.iter().find(|tracked| tracked.constraint == constraint)
    }

    /// The tracked key by which the index is routed if it is local.
    pub fn possible_route(&self, index: &Index) -> Option<&TrackedKey> {
        let KeySource::Column(first) = index.keys.first()?.source else { return None };
        self.placement
            .tracked
            .iter()
            .find(|tracked| !index.unique && index.check.is_none() && tracked.leading == Some(first))
    }

    pub fn route(&self, index: &Index) -> Option<&TrackedKey> {
        self.possible_route(index).filter(|_| index.local)
    }

    /// Whether each row's entries lie in that row's own entity group.
    pub fn keeps_beside_rows(&self, index: &Index) -> bool {
        index.local && self.route(index).is_none()
    }

    /// The table as its DDL defines it, as a root of its own. It remembers only which key was its link.
    pub fn without_placement(mut self) -> Self {
        if !self.is_adopted() {
            return self;
        }
        self.key = self.declared_key();
        self.group_key_len = if self.locator().is_some() { self.key.len() } else { 1 };
        if self.locator().is_some() {
            self.indexes.remove(0);
        }
        self.columns.retain(|column| !is_group_column(column.id));
        self.placement.tracked.clear();
        self.root = None;
        self
    }
}

impl Catalog {
    /// The child tables and queues in a root's entity groups, at any depth. Each comes after the table it hangs from.
    pub fn children_of(&self, root: &Table) -> Vec<&Arc<Table>> {
        let mut children: Vec<&Arc<Table>> = Vec::new();
        let mut unvisited: Vec<(Oid, &BTreeSet<Oid>)> = vec![(root.id, &root.referenced_by)];
        while let Some((parent, referrers)) = unvisited.pop() {
            for table in referrers.iter().filter_map(|id| self.table(*id)) {
                if table.root == Some(root.id) && table.link().map_or(root.id, |link| link.parent) == parent {
                    children.push(table);
                    unvisited.push((table.id, &table.referenced_by));
                }
            }
        }
        children
    }
}
