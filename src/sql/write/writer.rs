//! One statement's writes to one table.

use super::TableRules;
use super::batch::{Batch, encode_within_limit, is_identical};
use super::foreign_keys::PendingChecks;
use crate::execute::{Context, Row};
use henge_base::{Oid, Result, err};
use henge_catalog::{HIDDEN_NUMBER, IndexState, rows};
use henge_entity::LockWait;
use henge_value::Value;
use std::sync::Arc;

/// Rows are whole and already cast to their columns' types.
pub struct TableWriter {
    rules: Arc<TableRules>,
    context: Context,
    pub(super) pending_checks: PendingChecks,
}

impl TableWriter {
    pub fn new(rules: &Arc<TableRules>, context: &Context) -> Self {
        context.txn.depend_on(rules.table.id);
        Self { rules: rules.clone(), context: context.clone(), pending_checks: PendingChecks::default() }
    }

    /// Fills in the rows' generated columns, and their hidden keys where those are NULL. On a queue, it sends them.
    pub async fn insert(&mut self, rows: &mut [Row]) -> Result<()> {
        for row in rows.iter_mut() {
            self.rules.complete(row, &self.context.session)?;
        }
        if self.rules.table.is_queue() {
            return rows.iter().try_for_each(|row| self.send(row));
        }
        self.store(rows).await
    }

    /// Inserts rows that are known to pass NOT NULL and CHECK. On a queue, they are messages already delivered.
    pub async fn store(&mut self, rows: &mut [Row]) -> Result<()> {
        let Self { rules, context, pending_checks } = self;
        if rules.table.columns.last().is_some_and(|column| column.id == HIDDEN_NUMBER) {
            rows::assign_hidden_keys(context.txn.db(), rows);
        }
        let mut batch = Batch::new(rules, context);
        rows.iter().try_for_each(|row| batch.change(None, Some(row)))?;
        batch.apply().await?;
        for link in &rules.parents {
            pending_checks.require_parents(link, rows.iter().collect(), context).await?;
        }
        Ok(())
    }

    fn send(&self, row: &[Value]) -> Result<()> {
        let destination = self.rules.layout.row_key(self.context.txn.db(), row)?.group();
        self.context.pending.send(self.rules.table.id, destination, encode_within_limit(&self.rules, row)?)
    }

    /// Each pair is a row as it was read, and as it shall be.
    pub async fn update(&mut self, changes: &mut [(Row, Row)]) -> Result<()> {
        let Self { rules, context, pending_checks } = self;
        if rules.table.is_queue() {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot update the messages of queue \"{}\"", rules.table.name));
        }
        for (_, new) in changes.iter_mut() {
            rules.complete(new, &context.session)?;
        }
        let mut batch = Batch::new(rules, context);
        changes.iter().try_for_each(|(old, new)| batch.change(Some(old), Some(new)))?;
        batch.apply().await?;
        let changed_in = |positions: &[usize]| -> Vec<&(Row, Row)> {
            changes.iter().filter(|(old, new)| positions.iter().any(|place| old[*place] != new[*place])).collect()
        };
        for link in &rules.parents {
            let moved = changed_in(&link.child_positions).into_iter().map(|(_, new)| new);
            pending_checks.require_parents(link, moved.collect(), context).await?;
        }
        for link in &rules.children {
            // A key that changes only its form, as from 1.5 to 1.50, still sets off the foreign key's action.
            for (old, new) in changes.iter() {
                if link.parent_positions.iter().any(|place| !is_identical(&old[*place], &new[*place])) {
                    pending_checks.parent_gone(link, old, Some(new));
                }
            }
        }
        Ok(())
    }

    pub async fn delete(&mut self, rows: &[Row]) -> Result<()> {
        let Self { rules, context, pending_checks } = self;
        let mut batch = Batch::new(rules, context);
        rows.iter().try_for_each(|row| batch.change(Some(row), None))?;
        batch.apply().await?;
        for link in &rules.children {
            rows.iter().for_each(|row| pending_checks.parent_gone(link, row, None));
        }
        Ok(())
    }

    /// For ON CONFLICT: locks and returns the row that is in the way of this one in one of the `arbiters`, which are
    /// ids of unique indexes or of the primary key's. No arbiters means all.
    pub async fn find_conflict(&mut self, row: &mut Row, arbiters: &[Oid]) -> Result<Option<Row>> {
        let (rules, Context { txn, session, .. }) = (&*self.rules, &self.context);
        rules.complete(row, session)?;
        let arbitrates = |index: Oid| arbiters.is_empty() || arbiters.contains(&index);
        let primary_index = rules.table.primary_key().and(rules.table.index_names().next());
        if primary_index.is_some_and(|(index, _)| arbitrates(index))
            && let Some(stored) = txn.get_for_update(&rules.layout.row_key(txn.db(), row)?).await?
        {
            return rows::decode_row(&rules.table, &stored).map(Some);
        }
        for index in &rules.indexes {
            if !(index.index.unique && index.index.state == IndexState::Public && arbitrates(index.index.id)) {
                continue;
            }
            for entry in index.entries(txn.db(), row, session)?.into_iter().filter(|entry| entry.exclusive) {
                let Some(stored) = txn.get(&entry.key).await? else { continue };
                let key = rules.layout.row_key(txn.db(), &rows::decode_row(&rules.table, &stored)?)?;
                let stored = txn.get(&key).await?;
                txn.lock(&[key], LockWait::Wait).await?;
                return stored.map(|stored| rows::decode_row(&rules.table, &stored)).transpose();
            }
        }
        Ok(None)
    }

    /// Runs foreign keys' actions and checks. Call it once all of the statement's writers have written.
    pub async fn finish(self) -> Result<()> {
        if self.pending_checks.is_empty() {
            return Ok(());
        }
        Box::pin(self.pending_checks.run(&self.context)).await
    }
}
