//! Keeping adopted rows in the entity groups of the rows that they refer to.
//!
//! Between statements, the hidden column of every tracked foreign key holds the group of the row referred to, or the
//! waiting group if a deferred constraint lets that row be missing. Queries rely on this to find the entries of routed
//! indexes. A child's side is seen to when the child is written. When a parent moves, goes or arrives late, the writer
//! notes where its children were left, and they are refiled as the statement ends. Refiling is an update, so it moves
//! the children's own children in turn.
//!
//! A child reads where its parent is, and a parent that moves reads the range of its children. The commit checks both
//! reads, so a move and a new child that miss each other cannot both commit. At READ COMMITTED the first read is a pin,
//! and the second a guard.

use super::children::Children;
use super::link::{Values, path_to_parent};
use crate::execute::Context;
use crate::tree::{KeyPath, Link};
use henge_base::{Oid, Result, err};
use henge_catalog::rows::{Layout, WAITING_GROUP, locate};
use henge_catalog::{Table, TxnCatalog};
use henge_entity::Txn;
use henge_storage::{GroupKey, Span, key::Bounds};
use henge_value::Value;
use std::collections::{BTreeMap, BTreeSet};

/// For parent keys, the groups under which children that refer to them may be filed.
pub type Whereabouts = BTreeMap<Values, BTreeSet<GroupKey>>;

async fn find_groups(
    txn: &Txn,
    parent: &Table,
    path: &KeyPath,
    wanted: impl Iterator<Item = &Values>,
    near: Option<&GroupKey>,
) -> Result<BTreeMap<Values, GroupKey>> {
    txn.depend_on(parent.id);
    let key_of = |values: &Values| path.lookup_key(txn.db(), values);
    let (asked, keys): (Vec<&Values>, Vec<_>) = wanted.filter_map(|values| Some((values, key_of(values)?))).unzip();
    let groups = locate::groups(txn, parent, &keys, near).await?;
    Ok(asked.into_iter().zip(groups).filter_map(|(values, group)| Some((values.clone(), group?))).collect())
}

/// The group that holds a routed index's entries for one value of its leading column.
pub async fn routed_group(txn: &Txn, table: &Table, index: Oid, value: &Value) -> Result<GroupKey> {
    let catalog = txn.catalog();
    let lost = || err!(INTERNAL_ERROR, "an index of \"{}\" has lost the foreign key that routes it", table.name);
    let route = table.indexes.iter().find(|found| found.storage == index).and_then(|index| table.route(index));
    let key = route.and_then(|route| table.foreign_key(route.constraint)).ok_or_else(lost)?;
    let parent = catalog.table(key.parent).ok_or_else(lost)?;
    let path = path_to_parent(parent, key).ok_or_else(lost)?;

    let wanted = [vec![value.clone()]];
    let found = find_groups(txn, parent, &path, wanted.iter(), None).await?;
    Ok(found.into_values().next().unwrap_or_else(|| txn.db().group(table.group_root, WAITING_GROUP)))
}

impl Link {
    pub(super) fn waiting_group(&self, context: &Context) -> GroupKey {
        context.txn.db().group(self.child.group_root, WAITING_GROUP)
    }

    /// Where the children of parents that are missing wait.
    pub(super) fn all_waiting<'a>(&self, keys: impl Iterator<Item = &'a Values>, context: &Context) -> Whereabouts {
        keys.map(|key| (key.clone(), BTreeSet::from([self.waiting_group(context)]))).collect()
    }

    /// The groups of those parents that exist.
    pub(super) async fn parent_groups(
        &self,
        wanted: impl Iterator<Item = &Values>,
        near: Option<&GroupKey>,
        context: &Context,
    ) -> Result<BTreeMap<Values, GroupKey>> {
        find_groups(&context.txn, &self.parent, &self.to_parent, wanted, near).await
    }

    /// The children of parents that may have left the groups where their children are.
    pub(super) fn children_left<'a>(
        &'a self,
        parents: &'a BTreeSet<Values>,
        whereabouts: &Whereabouts,
        context: &Context,
    ) -> Result<Children<'a>> {
        let (child, db) = (&self.child, context.txn.db());
        let places =
            || parents.iter().flat_map(|key| whereabouts.get(key).into_iter().flatten().map(move |at| (key, at)));
        let routed = child.complete_indexes().find(|index| {
            index.predicate.is_none()
                && !index.is_repeated()
                && child.route(index).is_some_and(|route| route.constraint == self.constraint.id)
        });
        let is_tracked_link = self.group_position.is_some() && child.placement.link == Some(self.constraint.id);
        let spans: Vec<Span> = if let Some(index) = routed {
            let layout = Layout::of_index(child, index);
            places().map(|(key, group)| layout.route_span(&layout.prefix_span(db, key), group.clone())).collect()
        } else if is_tracked_link && self.to_children.prefix.is_empty() {
            let groups: BTreeSet<&GroupKey> = places().map(|(_, group)| group).collect();
            let whole =
                |group: &GroupKey| Span::Group { group: group.clone(), table: child.storage, rest: Bounds::default() };
            groups.into_iter().map(whole).collect()
        } else {
            return self.children(parents, context);
        };

        Children::in_spans(self, parents, spans.into_iter().map(|span| (span, Vec::new())).collect(), context)
    }
}
