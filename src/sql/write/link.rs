//! A foreign key, resolved: how to find a child's parent, and a parent's children.

use super::RowPages;
use crate::execute::{Context, Row};
use henge_base::{Result, err};
use henge_catalog::rows::{self, Layout};
use henge_catalog::{Catalog, Constraint, ForeignKey, KeySource, Reference, Table};
use henge_storage::{Key, Span};
use henge_value::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Past this many parents, one scan of the child table beats a look into every shard for each.
const SCATTERED_LOOKUPS_MAX: usize = 16;

/// The values of a foreign key's columns, in the order that it declares them.
pub type Values = Vec<Value>;

pub struct Link {
    pub child: Arc<Table>,
    pub parent: Arc<Table>,
    pub constraint: Constraint,
    pub key: ForeignKey,
    pub child_positions: Vec<usize>,
    pub parent_positions: Vec<usize>,
    to_parent: Path,
    to_children: Path,
}

/// A table or index whose leading key parts are among a foreign key's columns.
struct Path {
    layout: Layout,
    /// For each of those parts, its place in the foreign key.
    prefix: Vec<usize>,
}

impl Path {
    /// The table's own, then those of its indexes that are complete and up to date.
    fn all(table: &Table, columns: &[u16]) -> impl Iterator<Item = Path> {
        let usable = table.public_indexes().filter(|index| !(index.eventual || index.is_repeated()));
        let indexes = usable.filter(|index| index.predicate.is_none()).map(|index| Layout::of_index(table, index));
        std::iter::once(Layout::of_table(table)).chain(indexes).map(|layout| {
            let place = |source: &KeySource| columns.iter().position(|column| *source == KeySource::Column(*column));
            Path { prefix: layout.parts.iter().map_while(|part| place(&part.source)).collect(), layout }
        })
    }

    fn values(&self, values: &[Value]) -> Values {
        self.prefix.iter().map(|place| values[*place].clone()).collect()
    }
}

pub fn pick(row: &[Value], positions: &[usize]) -> Values {
    positions.iter().map(|position| row[*position].clone()).collect()
}

impl Link {
    pub fn new(catalog: &Catalog, Reference { table: child, constraint, key }: Reference) -> Result<Arc<Self>> {
        let broken = || err!(INTERNAL_ERROR, "foreign key \"{}\" refers to no unique key", constraint.name);
        let parent = catalog.table(key.parent).ok_or_else(broken)?;
        let width = key.columns.len();
        let to_parent = Path::all(parent, &key.parent_columns)
            .find(|path| path.layout.unique && path.layout.parts.len() == width && path.prefix.len() == width);
        let to_children = Path::all(child, &key.columns).min_by_key(|path| std::cmp::Reverse(path.prefix.len()));
        Ok(Arc::new(Self {
            child_positions: key.columns.iter().map(|column| child.position(*column)).collect(),
            parent_positions: key.parent_columns.iter().map(|column| parent.position(*column)).collect(),
            to_parent: to_parent.ok_or_else(broken)?,
            to_children: to_children.ok_or_else(broken)?,
            child: child.clone(),
            parent: parent.clone(),
            constraint: constraint.clone(),
            key: key.clone(),
        }))
    }

    /// Those of `wanted` that no parent row has.
    pub async fn without_parent(&self, wanted: BTreeSet<Values>, context: &Context) -> Result<BTreeSet<Values>> {
        let (txn, path) = (&context.txn, &self.to_parent);
        txn.depend_on(self.parent.id);
        let mut missing = BTreeSet::new();
        let (mut keys, mut asked) = (Vec::new(), Vec::new());
        for values in wanted {
            if let Some(key) = path.layout.lookup_key(txn.db(), path.prefix.iter().map(|place| &values[*place])) {
                keys.push(key);
                asked.push(values);
            } else {
                missing.insert(values);
            }
        }
        let found = txn.exist(&keys).await?;
        missing.extend(asked.into_iter().zip(found).filter(|(_, found)| !found).map(|(values, _)| values));
        Ok(missing)
    }

    /// The child rows that refer to any of `parents`. It may stop once it has `enough`.
    pub async fn children(&self, parents: &BTreeSet<Values>, enough: usize, context: &Context) -> Result<Vec<Row>> {
        context.txn.depend_on(self.child.id);
        let mut children = Vec::new();
        for span in self.child_spans(parents, context) {
            let is_index = span.table() != self.child.storage;
            let mut pages = RowPages::of_span(&context.txn, &self.child, span)?;
            while let Some(page) = pages.next(context).await? {
                let rows = if is_index { self.rows_behind(&page, context).await? } else { page };
                children.extend(rows.into_iter().filter(|row| parents.contains(&pick(row, &self.child_positions))));
                if children.len() >= enough {
                    return Ok(children);
                }
            }
        }
        Ok(children)
    }

    fn child_spans(&self, parents: &BTreeSet<Values>, context: &Context) -> Vec<Span> {
        let path = &self.to_children;
        let prefixes: BTreeSet<Values> = parents.iter().map(|values| path.values(values)).collect();
        if path.prefix.len() < path.layout.group_len && prefixes.len() > SCATTERED_LOOKUPS_MAX {
            return vec![Layout::of_table(&self.child).everything()];
        }
        prefixes.iter().map(|prefix| path.layout.prefix_span(context.txn.db(), prefix)).collect()
    }

    async fn rows_behind(&self, entries: &[Row], context: &Context) -> Result<Vec<Row>> {
        let layout = Layout::of_table(&self.child);
        let keys: Vec<Key> =
            entries.iter().map(|entry| layout.row_key(context.txn.db(), entry)).collect::<Result<_>>()?;
        let stored = context.txn.get_many(&keys).await?;
        stored.iter().flatten().map(|stored| rows::decode_row(&self.child, stored)).collect()
    }
}
