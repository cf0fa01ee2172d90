//! The row writer's part in firing triggers.

use super::TableWriter;
use crate::execute::Row;
use crate::trigger::Firing;
use henge_base::{Result, err};
use henge_catalog::{TriggerEvent, TxnCatalog};
use henge_entity::Txn;
use henge_value::Value;

impl TableWriter {
    /// Has the table's triggers fire for what this writer does, and fires the BEFORE STATEMENT ones now.
    /// The statement gives values to the columns at the positions `assigned`.
    pub async fn begin_firing(
        &mut self,
        events: &[TriggerEvent],
        assigned: Vec<usize>,
        earlier: Vec<Firing>,
    ) -> Result<()> {
        let (rules, table) = (&self.rules, &self.rules.table);
        // A queue's INSERT triggers are its handlers, and fire when a message arrives.
        if !(rules.triggers.is_empty() || table.is_queue() && events == [TriggerEvent::Insert]) {
            let assigned = rules.with_generated(&assigned);
            self.firing = Box::pin(Firing::begin(&rules.triggers, events, assigned, earlier, &self.context)).await?;
        }
        Ok(())
    }

    /// Takes the triggers of the statement's `earlier` writers that did any of the same to this table.
    pub fn take_firings(&self, earlier: &mut [Self], events: &[TriggerEvent]) -> Vec<Firing> {
        let is_own = |firing: &mut Firing| firing.is_for(self.rules.table.id, events);
        earlier.iter_mut().filter_map(|writer| writer.firing.take_if(is_own)).collect()
    }

    pub fn has_before_row(&self) -> bool {
        self.firing.as_ref().is_some_and(|firing| firing.has_before_row())
    }

    pub fn is_row_by_row(&self) -> bool {
        self.rules.checks_see_writes || self.firing.as_ref().is_some_and(|firing| firing.is_row_by_row())
    }

    /// Fires the BEFORE ROW triggers, which may change `new`. Returns whether the change is to be made.
    pub async fn before_row(&self, old: Option<&Row>, new: Option<&mut Row>) -> Result<bool> {
        match self.firing.as_ref().filter(|firing| firing.has_before_row()) {
            Some(firing) => {
                // A cascade may have reached another tenant's row, which no trigger may see.
                crate::tenant::check_changes(&self.rules.table, std::iter::once((old, None)), &self.context)?;
                Box::pin(firing.before_row(old, new)).await
            }
            None => Ok(true),
        }
    }

    pub(super) async fn after_row(&mut self, old: Option<&Row>, new: Option<&Row>) -> Result<()> {
        match &mut self.firing {
            Some(firing) => Box::pin(firing.after_row(old, new)).await,
            None => Ok(()),
        }
    }

    /// Fails if a function or trigger has changed a row since `reader` saw it. Writing over that change would lose
    /// it, and leave its index entries behind.
    pub fn require_unchanged(&self, row: &[Value], reader: &Txn) -> Result<()> {
        let txn = &self.context.txn;
        if self.rules.is_view
            || !reader.is_frozen()
            || !self.context.pending.has_nested_writes()
            || !txn.has_written_since(reader, &self.rules.layout.row_key(txn.db(), row)?)?
        {
            return Ok(());
        }
        let cause = "an operation triggered by the current command";
        Err(err!(TRIGGERED_DATA_CHANGE_VIOLATION, "tuple to be updated or deleted was already modified by {cause}")
            .with_hint(
                "Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.",
            ))
    }

    /// Fails if a function or trigger has redefined the table, since the rows were written as it was before.
    pub fn require_same_table(&self) -> Result<()> {
        let (txn, table) = (&self.context.txn, &self.rules.table);
        let may_differ = !self.rules.is_view && self.context.pending.has_nested_writes() && txn.has_private_metadata();
        if may_differ && txn.catalog().table(table.id) != Some(table) {
            return Err(err!(
                OBJECT_IN_USE,
                "cannot change table \"{}\" because it is being used by active queries in this session",
                table.name
            ));
        }
        Ok(())
    }
}
