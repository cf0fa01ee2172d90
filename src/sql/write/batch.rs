//! The keys that a batch of row changes removes and adds.

use super::errors::Duplicate;
use super::index::Entry;
use super::{IndexRules, ROW_BYTES_MAX, TableRules};
use crate::execute::Context;
use crate::tree::is_identical;
use bytes::Bytes;
use henge_base::{Error, Result, err};
use henge_catalog::{HIDDEN_NUMBER, IndexState, KeyPart, queue, rows};
use henge_storage::Key;
use henge_value::Value;
use rustc_hash::FxHashSet;

/// Removals go to the transaction at once. Additions wait for `apply`, so that within a batch one row may take the
/// key that another gives up.
pub struct Batch<'a> {
    rules: &'a TableRules,
    context: &'a Context,
    /// Keys that must be free, and beside each what to store there.
    claimed_keys: Vec<Key>,
    claims: Vec<Claim<'a>>,
    /// Entries whose keys hold their rows': each with its index and its row's key.
    additions: Vec<(&'a IndexRules, Key, Key, Bytes)>,
    /// Entries of unique indexes that are still being built.
    unsure_removals: Vec<(&'a IndexRules, Key, &'a [Value])>,
}

struct Claim<'a> {
    value: Bytes,
    claimant: Claimant<'a>,
}

enum Claimant<'a> {
    Row(&'a [Value]),
    Entry(&'a IndexRules, Vec<Value>),
}

/// A row with its key.
type Keyed<'a> = (Key, &'a [Value]);

pub fn encode_within_limit(rules: &TableRules, row: &[Value]) -> Result<Bytes> {
    let stored = rows::encode_row(&rules.table, row);
    if stored.len() > ROW_BYTES_MAX {
        return Err(err!(
            PROGRAM_LIMIT_EXCEEDED,
            "row is too big: size {}, maximum size {ROW_BYTES_MAX}",
            stored.len()
        ));
    }
    Ok(stored)
}

impl<'a> Batch<'a> {
    pub fn new(rules: &'a TableRules, context: &'a Context) -> Self {
        Self {
            rules,
            context,
            claimed_keys: Vec::new(),
            claims: Vec::new(),
            additions: Vec::new(),
            unsure_removals: Vec::new(),
        }
    }

    /// An insert, an update or a delete.
    pub fn change(&mut self, old: Option<&'a [Value]>, new: Option<&'a [Value]>) -> Result<()> {
        let (rules, txn) = (self.rules, &self.context.txn);
        let keyed = |row: &'a [Value]| rules.layout.row_key(txn.db(), row).map(|key| (key, row));
        let old = old.map(keyed).transpose()?;
        let keeps_key = matches!((&old, new), (Some((_, old)), Some(new))
            if rules.layout.positions().iter().flatten().all(|position| old[*position] == new[*position]));
        let new = match (&old, new) {
            (Some((key, _)), Some(row)) if keeps_key => Some((key.clone(), row)),
            _ => new.map(keyed).transpose()?,
        };
        if let Some((key, _)) = old.as_ref().or(new.as_ref()) {
            self.context.pending.note_write(key);
        }
        if let Some((key, _)) = old.as_ref().filter(|_| !keeps_key) {
            txn.delete(key.clone())?;
        }
        if let Some((key, row)) = &new {
            let value = encode_within_limit(rules, row)?;
            if keeps_key {
                txn.put(key.clone(), value)?;
            } else if rules.table.columns.last().is_some_and(|column| column.id == HIDDEN_NUMBER) {
                // A hidden key is new by construction, so it needs neither a probe nor a lock.
                txn.write_unlocked(key.clone(), Some(value))?;
            } else {
                self.claim(key.clone(), value, Claimant::Row(row));
            }
        }
        for index in &rules.indexes {
            let is_untouched = matches!((&old, &new), (Some((_, old)), Some((_, new)))
                if index.inputs.iter().all(|position| is_identical(&old[*position], &new[*position])));
            if !is_untouched {
                self.change_entries(index, old.as_ref(), new.as_ref())?;
            }
        }
        Ok(())
    }

    fn claim(&mut self, key: Key, value: Bytes, claimant: Claimant<'a>) {
        self.claimed_keys.push(key);
        self.claims.push(Claim { value, claimant });
    }

    fn change_entries(&mut self, index: &'a IndexRules, old: Option<&Keyed<'a>>, new: Option<&Keyed>) -> Result<()> {
        let Context { txn, session, .. } = self.context;
        let entries = |row: Option<&Keyed>| row.map(|(_, row)| index.entries(txn.db(), row, session)).transpose();
        let (before, after) = (entries(old)?.unwrap_or_default(), entries(new)?.unwrap_or_default());
        // Until its backfill has passed, a unique index's entry may be missing, or belong to a duplicate of the row.
        let is_unsure = index.index.unique && index.index.state == IndexState::Building;
        let keeps =
            |entries: &[Entry], key: &Key| !is_unsure && entries.binary_search_by(|entry| entry.key.cmp(key)).is_ok();
        if let Some((row_key, row)) = old {
            for entry in before.iter().filter(|entry| !keeps(&after, &entry.key)) {
                match entry.exclusive {
                    true if is_unsure => self.unsure_removals.push((index, entry.key.clone(), row)),
                    true => txn.delete(entry.key.clone())?,
                    false => self.write_entry(index, row_key, entry.key.clone(), None)?,
                }
            }
        }
        let Some((row_key, row)) = new else { return Ok(()) };
        let value = index.value(row);
        let is_same_value = old.is_some_and(|(_, old)| index.value(old) == value);
        for entry in after {
            rows::locate::remember(txn, &index.table, &entry.key, row_key);
            let is_kept = keeps(&before, &entry.key);
            match entry.exclusive {
                _ if is_kept && is_same_value => {}
                true if is_kept => txn.put(entry.key, value.clone())?,
                true => self.claim(entry.key, value.clone(), Claimant::Entry(index, entry.values)),
                false => self.additions.push((index, row_key.clone(), entry.key, value.clone())),
            }
        }
        Ok(())
    }

    /// An entry whose key holds its row's, and which the row's lock therefore covers.
    fn write_entry(&self, index: &IndexRules, row_key: &Key, key: Key, value: Option<Bytes>) -> Result<()> {
        if !index.index.eventual {
            return self.context.txn.write_unlocked(key, value);
        }
        let group = row_key.group();
        queue::send_entry(&self.context.txn, &group, index.index.id, &key, value)?;
        self.context.pending.note_outbox(group);
        Ok(())
    }

    /// Makes the additions, unless a claimed key is taken.
    pub async fn apply(mut self) -> Result<()> {
        let (txn, table) = (&self.context.txn, &self.rules.table);
        if self.context.session.calls.rebuilding.as_ref().is_some_and(|it| it.tables.contains(&table.id)) {
            return Err(err!(OBJECT_IN_USE, "cannot write to table \"{}\" while it is being altered", table.name));
        }
        if let Some(keeping_up) = txn.keep_up_with_spills() {
            keeping_up.await?;
        }
        for (index, row_key, key, value) in std::mem::take(&mut self.additions) {
            self.write_entry(index, &row_key, key, Some(value))?;
        }
        for (index, key, row) in &self.unsure_removals {
            if txn.get(key).await?.map_or(Ok(false), |entry| index.points_at(&entry, row))? {
                txn.delete(key.clone())?;
            }
        }
        if self.claims.is_empty() {
            return Ok(());
        }
        let taken = txn.are_taken(&self.claimed_keys).await?;
        let mut seen = FxHashSet::default();
        for ((key, claim), is_taken) in self.claimed_keys.iter().zip(&self.claims).zip(taken) {
            if is_taken || (self.claims.len() > 1 && !seen.insert(key)) {
                if is_taken {
                    txn.await_deleter(key).await?;
                }
                return Err(self.duplicate(&claim.claimant));
            }
        }
        self.claimed_keys.into_iter().zip(self.claims).try_for_each(|(key, claim)| txn.put(key, claim.value))
    }

    fn duplicate(&self, claimant: &Claimant) -> Error {
        let table = &self.rules.table;
        match claimant {
            Claimant::Entry(index, values) => index.duplicate(values).on_write(&self.context.session),
            Claimant::Row(row) => {
                let key = table.declared_key();
                let parts: Vec<_> = key.iter().map(|part| KeyPart::of_key_column(table, part)).collect();
                let values: Vec<_> = key.iter().map(|part| row[table.position(part.column)].clone()).collect();
                let name = table.primary_key().map_or("", |constraint| &constraint.name);
                Duplicate { table, name, parts: &parts, values: &values }.on_write(&self.context.session)
            }
        }
    }
}
