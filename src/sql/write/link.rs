//! A foreign key, resolved: how to find a child's parent, and a parent's children.

use super::children::Children;
use crate::collation;
use crate::execute::Context;
use crate::tree::{KeyPath, Link};
use henge_base::{Result, err};
use henge_catalog::rows::Layout;
use henge_catalog::{Catalog, ForeignKey, KeyPart, KeySource, Reference, Table};
use henge_storage::{Key, Span};
use henge_value::{Base, DataType, Value};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

/// Past this many parents, one scan of the child table beats a look into every shard for each.
const SCATTERED_LOOKUPS_MAX: usize = 16;

/// The values of a foreign key's columns, in the order that it declares them.
pub type Values = Vec<Value>;

impl KeyPath {
    /// The table's own, then those of its indexes that are complete and up to date.
    fn all(table: &Table, columns: &[u16]) -> impl Iterator<Item = KeyPath> {
        let usable = table.public_indexes().filter(|index| !(index.eventual || index.is_repeated()));
        let usable = usable.filter(|index| collation::is_current(index));
        let indexes = usable.filter(|index| index.predicate.is_none()).map(|index| Layout::of_index(table, index));
        std::iter::once(Layout::of_table(table)).chain(indexes).map(|layout| {
            let place = |source: &KeySource| columns.iter().position(|column| *source == KeySource::Column(*column));
            KeyPath { prefix: layout.parts.iter().map_while(|part| place(&part.source)).collect(), layout }
        })
    }

    /// The key of the row or entry with these values of the foreign key. `None` if none can have them.
    pub fn lookup_key(&self, db: &henge_entity::Db, values: &[Value]) -> Option<Key> {
        let leading = self.prefix.iter().map(|place| &values[*place]);
        match self.layout.parts.iter().any(|part| part.collation_rule.is_some()) {
            true => self.layout.lookup_key(db, &collation::index_keys(&self.layout.parts, leading)),
            false => self.layout.lookup_key(db, leading),
        }
    }

    /// For each column of the foreign key, the nondeterministic rule by which this path finds its values, if any.
    pub fn loose_rules(&self) -> Vec<Option<String>> {
        let mut rules = vec![None; self.prefix.len()];
        for (part, place) in self.layout.parts.iter().zip(&self.prefix) {
            rules[*place] = loose_rule(part).cloned();
        }
        rules
    }

    fn values(&self, values: &[Value]) -> Values {
        self.prefix.iter().map(|place| values[*place].clone()).collect()
    }
}

/// The part's rule, if texts that differ may be equal under it.
fn loose_rule(part: &KeyPart) -> Option<&String> {
    part.collation_rule.as_ref().filter(|rule| !collation::is_deterministic(rule))
}

pub fn pick(row: &[Value], positions: &[usize]) -> Values {
    positions.iter().map(|position| row[*position].clone()).collect()
}

/// The unique key that a foreign key refers to. Of several, it is one that holds texts equal as the columns do.
pub fn path_to_parent(parent: &Table, key: &ForeignKey) -> Option<KeyPath> {
    let width = key.columns.len();
    KeyPath::all(parent, &key.parent_columns)
        .filter(|path| path.layout.unique && path.layout.parts.len() == width && path.prefix.len() == width)
        .filter(|path| path.layout.parts.iter().all(|part| part.collation.is_none() || loose_rule(part).is_none()))
        .min_by_key(|path| std::cmp::Reverse(path.layout.parts.iter().filter_map(loose_rule).count()))
}

impl Link {
    pub fn new(catalog: &Catalog, Reference { table: child, constraint, key }: Reference) -> Result<Arc<Self>> {
        let broken = || err!(INTERNAL_ERROR, "foreign key \"{}\" refers to no unique key", constraint.name);
        let parent = catalog.table(key.parent).ok_or_else(broken)?;
        let to_parent = path_to_parent(parent, key);
        if to_parent.is_none() {
            parent.indexes.iter().try_for_each(collation::require_current)?;
        }
        let to_parent = to_parent.ok_or_else(broken)?;

        // An entity group is found by the very bytes of its key, so a child must spell that as its root does.
        let group_key = if child.root == Some(parent.id) { &child.key[..child.group_key_len] } else { &[] };
        let ignores_blanks = |(own, its): (&u16, &u16)| {
            parent.column(*its).data_type.scalar() == Some(Base::Bpchar)
                && child.column(*own).data_type.base != Base::Bpchar
                && group_key.iter().all(|part| part.column != *own)
        };
        let ignores_blanks: Vec<bool> = key.columns.iter().zip(&key.parent_columns).map(ignores_blanks).collect();

        let loose_rules = to_parent.loose_rules();
        let to_children = KeyPath::all(child, &key.columns).map(|mut path| {
            let is_unlike = |(part, place): (&KeyPart, &usize)| loose_rule(part) != loose_rules[*place].as_ref();
            let unlike = path.layout.parts.iter().zip(&path.prefix).position(is_unlike);
            path.prefix.truncate(unlike.unwrap_or(usize::MAX));

            // A column whose blanks are ignored is searched over a range, so it is the last part of a key that helps.
            let ranged = path.prefix.iter().position(|place| ignores_blanks[*place]);
            let is_by_bytes = |part: usize| path.layout.parts[part].collation_rule.is_none();
            path.prefix.truncate(ranged.map_or(usize::MAX, |part| part + usize::from(is_by_bytes(part))));
            path
        });
        let to_children = to_children.min_by_key(|path| std::cmp::Reverse(path.prefix.len()));

        Ok(Arc::new(Self {
            child_positions: key.columns.iter().map(|column| child.position(*column)).collect(),
            parent_positions: key.parent_columns.iter().map(|column| parent.position(*column)).collect(),
            to_parent,
            to_children: to_children.ok_or_else(broken)?,
            ignores_blanks,
            loose_rules,
            group_position: child.tracked(constraint.id).map(|tracked| child.position(tracked.group_column)),
            child: child.clone(),
            parent: parent.clone(),
            constraint: constraint.clone(),
            key: key.clone(),
        }))
    }

    /// The types of each child column and of the parent column that it refers to.
    pub fn column_types(&self) -> impl Iterator<Item = (DataType, DataType)> {
        let positions = self.child_positions.iter().zip(&self.parent_positions);
        positions.map(|(own, its)| (self.child.columns[*own].data_type, self.parent.columns[*its].data_type))
    }

    /// Whether a parent's key must be cast to be stored in a child.
    pub fn converts_keys(&self) -> bool {
        self.column_types().any(|(child, parent)| child != parent)
    }

    /// The key of the parent that a child row refers to.
    pub fn referenced_key(&self, child: &[Value]) -> Values {
        let value = |(position, ignores_blanks): (&usize, &bool)| match &child[*position] {
            Value::Text(text) if *ignores_blanks => Value::text(text.trim_end_matches(' ')),
            other => other.clone(),
        };
        self.child_positions.iter().zip(&self.ignores_blanks).map(value).collect()
    }

    pub(super) fn is_loose(&self) -> bool {
        self.loose_rules.iter().any(Option::is_some)
    }

    /// A form of a key that is the same for all that refer to one parent.
    pub(super) fn canonical(&self, mut key: Values) -> Values {
        for (value, rule) in key.iter_mut().zip(&self.loose_rules) {
            if let Some(rule) = rule {
                *value = collation::key(value, rule);
            }
        }
        key
    }

    /// The same map, to be searched with canonical keys.
    pub(super) fn by_canonical_key<'a>(&self, map: &'a BTreeMap<Values, Values>) -> Cow<'a, BTreeMap<Values, Values>> {
        match self.is_loose() {
            true => Cow::Owned(map.iter().map(|(key, value)| (self.canonical(key.clone()), value.clone())).collect()),
            false => Cow::Borrowed(map),
        }
    }

    /// The quick check for a lone child, which builds no sets. False says nothing.
    pub(super) async fn finds_parent_of(&self, child: &[Value], context: &Context) -> Result<bool> {
        let values = self.referenced_key(child);
        if self.parent.is_adopted() || values.iter().any(Value::is_null) {
            return Ok(false);
        }
        let Some(key) = self.to_parent.lookup_key(context.txn.db(), &values) else { return Ok(false) };
        context.txn.depend_on(self.parent.id);
        Ok(context.txn.exist(std::slice::from_ref(&key)).await?[0])
    }

    /// Those of `wanted` that no parent row has.
    pub async fn without_parent(&self, wanted: BTreeSet<Values>, context: &Context) -> Result<BTreeSet<Values>> {
        let (txn, path) = (&context.txn, &self.to_parent);
        if self.parent.is_adopted() {
            let found = self.parent_groups(wanted.iter(), None, context).await?;
            return Ok(wanted.into_iter().filter(|values| !found.contains_key(values)).collect());
        }
        txn.depend_on(self.parent.id);
        let mut missing = BTreeSet::new();
        let (mut keys, mut asked) = (Vec::new(), Vec::new());
        for values in wanted {
            if let Some(key) = path.lookup_key(txn.db(), &values) {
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

    /// The child rows that refer to any of `parents`.
    pub(super) fn children<'a>(&'a self, parents: &'a BTreeSet<Values>, context: &Context) -> Result<Children<'a>> {
        Children::in_spans(self, parents, self.child_spans(parents, context)?, context)
    }

    /// Where to look for children, and the canonical leading key values that each span is searched for.
    fn child_spans(&self, parents: &BTreeSet<Values>, context: &Context) -> Result<Vec<(Span, Values)>> {
        let (path, db) = (&self.to_children, context.txn.db());
        let prefixes = parents.iter().map(|values| (path.values(&self.canonical(values.clone())), values));
        let prefixes: BTreeMap<Values, &Values> = prefixes.collect();
        let is_ranged = path.prefix.last().is_some_and(|place| self.ignores_blanks[*place]);
        let exact_parts = path.prefix.len() - usize::from(is_ranged);
        if exact_parts < path.layout.group_len && prefixes.len() > SCATTERED_LOOKUPS_MAX {
            return Ok(vec![(Layout::of_table(&self.child).everything(), Vec::new())]);
        }

        let mut spans = Vec::with_capacity(prefixes.len());
        for (prefix, values) in prefixes {
            let keys = collation::index_keys(&path.layout.parts, path.prefix.iter().map(|place| &values[*place]));
            let span = match keys.split_at(exact_parts) {
                (exact, [text]) => {
                    // `!` is the character after the blank.
                    let end = Value::from(format!("{}!", text.as_str()?));
                    path.layout.span(db, exact, Bound::Included(text), Bound::Excluded(&end))
                }
                _ => path.layout.prefix_span(db, &keys),
            };
            spans.push((span, prefix));
        }
        Ok(spans)
    }
}
