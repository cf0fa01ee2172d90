//! Which entity groups the scans of adopted tables stay in.
//!
//! Such a scan is seldom given its group's key. It is given the key of a row instead, and stays in the group of that
//! row. If that key comes from a row which another scan has found, the scan *follows* the other, and adds no group.
//!
//! That holds for certain along links. Any other reference within a family is taken to stay in its tenant, as nearly
//! all do. One that does not costs the statement a second group as it runs, and changes no result.

use crate::plan::{KeyMatch, Operator, Plan, Scan};
use crate::tree::{ColumnRef, Comparison, Expr};
use henge_base::Oid;
use henge_catalog::{Catalog, ColumnId, Table};
use std::collections::BTreeMap;

/// The row, by some of its columns, in whose group a scan stays.
struct Anchor<'p> {
    table: Oid,
    columns: Vec<ColumnId>,
    values: Vec<&'p Expr>,
}

pub enum Place<'p> {
    Follows,
    /// A root and the key of one of its groups, or another table and the key of one of its rows.
    At(Oid, Vec<&'p Expr>),
}

pub struct Places<'p> {
    catalog: &'p Catalog,
    /// The root of the group that the session is confined to.
    confined_under: Option<Oid>,
    /// The scan that each column comes from, and what it is there.
    origins: BTreeMap<ColumnRef, (&'p Scan, ColumnId)>,
}

impl<'p> Places<'p> {
    pub fn new(plans: impl Iterator<Item = &'p Plan>, catalog: &'p Catalog, confined_under: Option<Oid>) -> Self {
        let mut origins = BTreeMap::new();
        for plan in plans {
            let Operator::Scan(scan) = &plan.operator else { continue };
            let columns = plan.columns.iter().zip(&scan.table.columns);
            origins.extend(columns.map(|(column, stored)| (*column, (&**scan, stored.id))));
        }
        Self { catalog, confined_under, origins }
    }

    /// `None` if adoption says nothing of the scan.
    pub fn of(&self, plan: &'p Plan, scan: &'p Scan) -> Option<Place<'p>> {
        let (table, anchor) = (&scan.table, self.anchor(scan)?);
        let root = self.catalog.root_of(table);
        if self.confined_under == Some(root.id) {
            return Some(Place::At(root.group_root, Vec::new()));
        }
        if self.is_reached_from_family(&anchor, table) {
            return Some(Place::Follows);
        }
        if anchor.table == root.id {
            return None;
        }

        // A condition on the group key names the group outright, as other scans of the statement may too.
        let value_of = |column: ColumnId| {
            let own = plan.columns[table.position(column)];
            let mut comparisons = scan.filter.iter().flat_map(Expr::comparisons);
            let is_it = |(left, test, _): &(&Expr, _, _)| *test == Comparison::Equal && left.as_column() == Some(own);
            comparisons.find(is_it).map(|(.., value)| value).filter(|value| value.columns().is_empty())
        };
        let named = table.key[..table.group_key_len].iter().map(|part| value_of(part.column)).collect::<Option<_>>();
        Some(named.map_or(Place::At(anchor.table, anchor.values), |key| Place::At(root.group_root, key)))
    }

    fn anchor(&self, scan: &'p Scan) -> Option<Anchor<'p>> {
        let (table, layout) = (&scan.table, &scan.layout);
        let values = |count: usize| -> Option<Vec<&'p Expr>> {
            let equal = |part: &'p KeyMatch| part.value().filter(|_| matches!(part, KeyMatch::Equal(_)));
            scan.prefix.get(..count)?.iter().map(equal).collect()
        };
        let index = table.indexes.iter().find(|index| index.storage == layout.storage);
        if let Some(route) = index.and_then(|index| table.route(index)) {
            let key = table.foreign_key(route.constraint)?;
            return Some(Anchor { table: key.parent, columns: key.parent_columns.clone(), values: values(1)? });
        }
        if table.locator().is_some_and(|locator| locator.storage == layout.storage) {
            let columns = table.declared_key_columns();
            return Some(Anchor { table: table.id, values: values(columns.len())?, columns });
        }
        let root = self.catalog.root_of(table);
        let columns = root.key_columns()[..root.group_key_len].to_vec();
        let values = values(layout.group_len).filter(|_| layout.root == root.group_root)?;
        Some(Anchor { table: root.id, columns, values })
    }

    /// Whether the values are those of another row of the family, which is the anchor or refers to it.
    fn is_reached_from_family(&self, anchor: &Anchor<'_>, table: &Table) -> bool {
        let origins = anchor.values.iter().map(|value| self.origins.get(&value.as_column()?));
        let Some(origins) = origins.collect::<Option<Vec<_>>>() else { return false };
        let Some((source, _)) = origins.first() else { return false };
        let (from, columns) = (&source.table, Vec::from_iter(origins.iter().map(|(_, column)| *column)));
        if from.group_root != table.group_root || !origins.iter().all(|(other, _)| std::ptr::eq(*other, *source)) {
            return false;
        }

        let is_anchor = from.id == anchor.table && columns == anchor.columns;
        let refers = from.foreign_keys().any(|(_, key)| {
            let pairs = || key.columns.iter().zip(&key.parent_columns);
            key.parent == anchor.table && columns.iter().zip(&anchor.columns).all(|pair| pairs().any(|it| it == pair))
        });
        (from.is_adopted() || table.is_adopted()) && (is_anchor || refers)
    }
}
