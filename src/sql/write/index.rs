//! A row's entries in one index, and filling a new index.

use super::errors::Duplicate;
use crate::collation;
use crate::execute::Row;
use crate::functions::SessionContext;
use crate::functions::search::terms::terms_of;
use crate::tree::{IndexRules, PartSource, RowExpression};
use bytes::Bytes;
use henge_base::Result;
use henge_catalog::rows::{self, Layout};
use henge_catalog::{Index, KeySource, OperatorClass, Table};
use henge_entity::{Db, Txn};
use henge_storage::Key;
use henge_value::{DataType, Value, row};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) struct Entry {
    pub key: Key,
    /// Whether no other row may have this key.
    pub exclusive: bool,
    /// A value for each part of the layout.
    pub values: Vec<Value>,
}

impl IndexRules {
    pub fn bind(table: &Arc<Table>, index: &Index, context: &SessionContext) -> Result<Self> {
        let layout = Layout::of_index(table, index);
        let bind = |text: &str, data_type| RowExpression::parse(text, Some(table), data_type, context);
        let predicate = index.predicate.as_deref().map(|text| bind(text, Some(DataType::BOOL))).transpose()?;
        let positions = rows::entry_columns(table, index);
        let mut inputs: BTreeSet<usize> =
            positions.iter().chain(layout.positions().iter().flatten()).copied().collect();
        inputs.extend(predicate.iter().flat_map(|predicate| &predicate.columns));
        inputs.extend(table.route(index).map(|route| table.position(route.group_column)));
        let mut sources = Vec::new();
        for part in &layout.parts {
            sources.push(match &part.source {
                KeySource::Column(column) => PartSource::Column(table.position(*column)),
                KeySource::Elements(column) => PartSource::Elements(table.position(*column)),
                KeySource::Expression(text) => {
                    let expression = bind(text, None)?;
                    inputs.extend(&expression.columns);
                    PartSource::Expression(expression)
                }
            });
        }
        Ok(Self {
            table: table.clone(),
            index: index.clone(),
            layout,
            sources,
            predicate,
            stored: positions.into_iter().map(|position| (table.columns[position].id, position)).collect(),
            inputs: inputs.into_iter().collect(),
        })
    }

    /// In key order. There is one, unless the index is partial or repeated.
    pub(super) fn entries(&self, db: &Db, row: &[Value], context: &SessionContext) -> Result<SmallVec<[Entry; 1]>> {
        let evaluate = |expression: &RowExpression| {
            let value = expression.evaluate_for_storage(row, context);
            value.map_err(|error| super::errors::from_expression(error, &self.table, context))
        };
        collation::require_current(&self.index)?;
        let mut entries = SmallVec::new();
        if let Some(predicate) = &self.predicate
            && !evaluate(predicate)?.is_true()
        {
            return Ok(entries);
        }
        let mut repeated = Vec::new();
        let mut values = Vec::with_capacity(self.sources.len());
        for (source, part) in self.sources.iter().zip(&self.layout.parts) {
            let mut value = match source {
                PartSource::Column(position) | PartSource::Elements(position) => row[*position].clone(),
                PartSource::Expression(expression) => evaluate(expression)?,
            };
            if part.is_repeated() {
                let whole = std::mem::take(&mut value);
                repeated.push((values.len(), terms_of(part.terms.unwrap_or(OperatorClass::Array), &whole)?));
            }
            values.push(value);
        }

        let entry = |values: Vec<Value>| -> Result<Entry> {
            let keys =
                self.index.collation_version.as_ref().map(|_| collation::index_keys(&self.layout.parts, &values));
            let (key, exclusive) = self.layout.entry_key(db, keys.as_ref().unwrap_or(&values), row)?;
            Ok(Entry { key, exclusive, values })
        };
        if repeated.is_empty() {
            entries.push(entry(values)?);
            return Ok(entries);
        }
        for (part, term) in
            repeated.into_iter().flat_map(|(part, terms)| terms.into_iter().map(move |term| (part, term)))
        {
            let mut values = values.clone();
            values[part] = term;
            entries.push(entry(values)?);
        }
        entries.sort_by(|left, right| left.key.cmp(&right.key));
        entries.dedup_by(|left, right| left.key == right.key);
        Ok(entries)
    }

    pub fn entry_keys(&self, db: &Db, row: &[Value], context: &SessionContext) -> Result<Vec<Key>> {
        Ok(self.entries(db, row, context)?.into_iter().map(|entry| entry.key).collect())
    }

    /// What each of the row's entries stores.
    pub(super) fn value(&self, row: &[Value]) -> Bytes {
        Bytes::copy_from_slice(&row::encode(self.stored.iter().map(|(id, position)| (*id, &row[*position]))))
    }

    /// Whether a stored entry points at this row.
    pub(super) fn points_at(&self, entry: &[u8], row: &[Value]) -> Result<bool> {
        let owner = rows::decode_row(&self.table, entry)?;
        let mut positions = self.table.key.iter().map(|part| self.table.position(part.column));
        Ok(positions.all(|position| owner[position] == row[position]))
    }

    pub(super) fn duplicate<'a>(&'a self, values: &'a [Value]) -> Duplicate<'a> {
        Duplicate { table: &self.table, name: &self.index.name, parts: &self.layout.parts, values }
    }

    /// Writes the entries of existing rows. Writers may already have added some of them.
    pub async fn fill(&self, txn: &Txn, rows: &[Row], context: &SessionContext) -> Result<()> {
        if let Some(keeping_up) = txn.keep_up_with_spills() {
            keeping_up.await?;
        }
        let mut exclusive = Vec::new();
        for row in rows {
            let value = self.value(row);
            for entry in self.entries(txn.db(), row, context)? {
                if entry.exclusive {
                    exclusive.push((entry, row, value.clone()));
                } else {
                    txn.write_unlocked(entry.key, Some(value.clone()))?;
                }
            }
        }
        let keys: Vec<Key> = exclusive.iter().map(|(entry, ..)| entry.key.clone()).collect();
        let mut claimed = FxHashSet::default();
        for ((entry, row, value), existing) in exclusive.into_iter().zip(txn.get_many(&keys).await?) {
            let is_mine = existing.map_or(Ok(true), |stored| self.points_at(&stored, row))?;
            if !is_mine || !claimed.insert(entry.key.clone()) {
                return Err(self.duplicate(&entry.values).on_build(context));
            }
            txn.write_unlocked(entry.key, Some(value))?;
        }
        Ok(())
    }
}
