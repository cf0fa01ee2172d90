//! One statement's writes to one table.

use super::TableRules;
use super::batch::{Batch, encode_within_limit};
use super::foreign_keys::PendingChecks;
use super::link::pick;
use crate::execute::{Context, Row};
use crate::statistics::collector::Changes;
use crate::tenant::check_changes;
use crate::tree::{OnConflict, is_identical};
use crate::trigger::Firing;
use henge_base::{Oid, Result, err};
use henge_catalog::{HIDDEN_NUMBER, IndexState, rows};
use henge_entity::{LockWait, Parent};
use henge_value::Value;
use std::sync::Arc;

/// Rows are whole and already cast to their columns' types.
pub struct TableWriter {
    pub(super) rules: Arc<TableRules>,
    pub(super) context: Context,
    /// The triggers that it fires, if it has been told to.
    pub(super) firing: Option<Firing>,
    pub(super) pending_checks: PendingChecks,
    has_vacated: bool,
}

impl TableWriter {
    pub fn new(rules: &Arc<TableRules>, context: &Context) -> Self {
        context.txn.depend_on(rules.table.id);
        Self {
            rules: rules.clone(),
            context: context.clone(),
            firing: None,
            pending_checks: PendingChecks::default(),
            has_vacated: false,
        }
    }

    /// Fills in the rows' generated columns, and their hidden keys where those are NULL. On a queue, it sends them.
    pub async fn insert(&mut self, rows: &mut [Row]) -> Result<()> {
        if self.rules.is_view {
            return Ok(());
        }
        for row in rows.iter_mut() {
            self.rules.require_valid(row, &self.context).await?;
        }
        if self.rules.table.is_queue() {
            return rows.iter().try_for_each(|row| self.send(row));
        }
        self.store(rows).await?;
        for row in rows.iter() {
            self.after_row(None, Some(row)).await?;
        }
        Ok(())
    }

    /// Inserts rows that are known to pass NOT NULL and CHECK. On a queue, they are messages already delivered.
    pub async fn store(&mut self, rows: &mut [Row]) -> Result<()> {
        let Self { rules, context, pending_checks, .. } = self;
        if rules.table.columns.last().is_some_and(|column| column.id == HIDDEN_NUMBER) {
            rows::assign_hidden_keys(context.txn.db(), rows);
        }
        for link in rules.parents.iter().filter(|link| link.group_position.is_some()) {
            Box::pin(pending_checks.track(link, &rules.layout, rows.iter_mut().collect(), context)).await?;
        }

        check_changes(&rules.table, rows.iter().map(|row| (None, Some(row))), context)?;
        if rules.table.empties_at_commit {
            context.pending.end_at_commit(rules.table.id);
        }
        let mut batch = Batch::new(rules, context);
        rows.iter().try_for_each(|row| batch.change(None, Some(row)))?;
        batch.apply().await?;
        if rules.has_key_checks() {
            Box::pin(pending_checks.keys.note(rules, rows.iter().map(|row| (None, row)).collect(), context)).await?;
        }
        context.host.note_changes(rules.table.id, Changes { rows: rows.len() as u64, growth: rows.len() as i64 });

        for link in rules.parents.iter().filter(|link| link.group_position.is_none()) {
            pending_checks.require_parents(link, rows.iter().collect(), context).await?;
        }
        for link in rules.children.iter().filter(|link| link.group_position.is_some() && link.constraint.deferrable) {
            for row in rows.iter().filter(|row| context.pending.awaits(link, &pick(row, &link.parent_positions))) {
                pending_checks.left_behind(link, row, link.waiting_group(context));
            }
        }
        pending_checks.spill_if_full(context)
    }

    fn send(&self, row: &[Value]) -> Result<()> {
        let destination = self.rules.layout.row_key(self.context.txn.db(), row)?.group();
        self.context.session.check_group(&destination)?;
        self.context.pending.send(self.rules.table.id, destination, encode_within_limit(&self.rules, row)?)
    }

    /// Each pair is a row as it was read, and as it shall be.
    pub async fn update(&mut self, changes: &mut [(Row, Row)]) -> Result<()> {
        let Self { rules, context, .. } = self;
        if rules.is_view {
            return Ok(());
        } else if rules.table.is_queue() {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot update the messages of queue \"{}\"", rules.table.name));
        }
        // This goes first, since the error of a CHECK quotes the row.
        check_changes(&rules.table, changes.iter().map(|(old, _)| (Some(old), None)), context)?;
        for (_, new) in changes.iter_mut() {
            rules.require_valid(new, context).await?;
        }
        self.replace(changes).await?;
        for (old, new) in changes.iter() {
            self.after_row(Some(old), Some(new)).await?;
        }
        Ok(())
    }

    /// Updates rows whose new values are known to pass NOT NULL and CHECK.
    pub(super) async fn replace(&mut self, changes: &mut [(Row, Row)]) -> Result<()> {
        let Self { rules, context, pending_checks, has_vacated, .. } = self;
        for link in &rules.parents {
            let Some(group) = link.group_position else { continue };
            let is_changed = |(old, new): &&mut (Row, Row)| {
                link.child_positions.iter().chain([&group]).any(|place| old[*place] != new[*place])
            };
            let moved: Vec<&mut Row> = changes.iter_mut().filter(is_changed).map(|(_, new)| new).collect();
            if !moved.is_empty() {
                Box::pin(pending_checks.track(link, &rules.layout, moved, context)).await?;
            }
        }

        check_changes(&rules.table, changes.iter().map(|(old, new)| (Some(old), Some(new))), context)?;
        let mut batch = Batch::new(rules, context);
        changes.iter().try_for_each(|(old, new)| batch.change((!*has_vacated).then_some(old), Some(new)))?;
        batch.apply().await?;
        if rules.has_key_checks() {
            Box::pin(pending_checks.keys.note(
                rules,
                changes.iter().map(|(old, new)| (Some(old), new)).collect(),
                context,
            ))
            .await?;
        }
        context.host.note_changes(rules.table.id, Changes { rows: changes.len() as u64, growth: 0 });
        let changed_in = |positions: &[usize]| -> Vec<&(Row, Row)> {
            changes.iter().filter(|(old, new)| positions.iter().any(|place| old[*place] != new[*place])).collect()
        };
        for link in rules.parents.iter().filter(|link| link.group_position.is_none()) {
            let moved = changed_in(&link.child_positions).into_iter().map(|(_, new)| new);
            pending_checks.require_parents(link, moved.collect(), context).await?;
        }
        for link in &rules.children {
            // A key that changes only its form, as from 1.5 to 1.50, still sets off the foreign key's action.
            for (old, new) in changes.iter() {
                let is_rekeyed = link.parent_positions.iter().any(|place| !is_identical(&old[*place], &new[*place]));
                if is_rekeyed {
                    pending_checks.parent_gone(link, old, Some(new));
                }
                if link.group_position.is_none() {
                    continue;
                }
                let group_of = |row| rules.layout.group_of(context.txn.db(), row);
                if is_rekeyed || group_of(old) != group_of(new) {
                    pending_checks.left_behind(link, old, group_of(old));
                }
                if is_rekeyed {
                    pending_checks.left_behind(link, new, link.waiting_group(context));
                }
            }
        }
        pending_checks.spill_if_full(context)
    }

    /// For an update in several batches, in which one row may take a key that a later one gives up. Call this for every
    /// batch first, and then `update`. In between, the rows are absent.
    pub async fn vacate(&mut self, changes: &[(Row, Row)]) -> Result<()> {
        self.has_vacated = true;
        let mut batch = Batch::new(&self.rules, &self.context);
        changes.iter().try_for_each(|(old, _)| batch.change(Some(old), None))?;
        batch.apply().await
    }

    pub async fn delete(&mut self, rows: &[Row]) -> Result<()> {
        if self.rules.is_view {
            return Ok(());
        }
        check_changes(&self.rules.table, rows.iter().map(|row| (Some(row), None)), &self.context)?;
        if !self.rules.children.is_empty() && self.context.txn.claims_removals() {
            Box::pin(self.lock_as_parents(rows)).await?;
        }
        for row in rows {
            self.after_row(Some(row), None).await?;
        }

        let Self { rules, context, pending_checks, .. } = self;
        let mut batch = Batch::new(rules, context);
        rows.iter().try_for_each(|row| batch.change(Some(row), None))?;
        batch.apply().await?;
        context.host.note_changes(rules.table.id, Changes { rows: rows.len() as u64, growth: -(rows.len() as i64) });
        for link in &rules.children {
            rows.iter().for_each(|row| pending_checks.parent_gone(link, row, None));
            for row in rows.iter().filter(|_| link.group_position.is_some()) {
                pending_checks.left_behind(link, row, rules.layout.group_of(context.txn.db(), row));
            }
        }
        pending_checks.spill_if_full(context)
    }

    /// This goes before a row's deletion, so that the wait for the writers of new children need not hold the row.
    async fn lock_as_parents(&self, rows: &[Row]) -> Result<()> {
        let (rules, txn) = (&self.rules, &self.context.txn);
        let parent = |row: &Row| {
            let keys = rules.children.iter().map(|link| (link, pick(row, &link.parent_positions)));
            let keys = keys.filter(|(_, values)| !values.iter().any(Value::is_null));
            let referred = keys.filter_map(|(link, values)| link.to_parent.lookup_key(txn.db(), &values)).collect();
            Ok(Parent { row: rules.layout.row_key(txn.db(), row)?, referred })
        };
        txn.lock_for_deletion(rows.iter().map(parent).collect::<Result<_>>()?).await
    }

    /// For ON CONFLICT: returns the row that is in the way of this one in one of the clause's arbiters, or in any
    /// unique index if it has none. DO UPDATE locks that row.
    pub async fn find_conflict(&mut self, row: &mut Row, clause: &OnConflict) -> Result<Option<Row>> {
        // A serializable transaction could not commit if a rival changed the row, and so locks it too.
        let (arbiters, locks) = (&clause.arbiters, !clause.assignments.is_empty() || !self.context.txn.forgets_reads());
        let (rules, Context { txn, session, .. }) = (&*self.rules, &self.context);
        rules.require_valid(row, &self.context).await?;
        let arbitrates = |index: Oid| arbiters.is_empty() || arbiters.contains(&index);
        let primary_index = rules.table.primary_key().and(rules.table.index_names().next());
        // An adopted table's primary key is among its indexes.
        if primary_index.is_some_and(|(index, _)| arbitrates(index) && !rules.table.is_adopted()) {
            let key = rules.layout.row_key(txn.db(), row)?;
            // An absent key is locked in any case, so that rivals for it queue.
            let mut stored = if locks { None } else { txn.get(&key).await? };
            match stored {
                Some(_) => txn.await_deleter(&key).await?,
                None => stored = txn.get_for_update(&key).await?,
            }
            if let Some(stored) = stored {
                return rows::decode_row(&rules.table, &stored).map(Some);
            }
        }
        for index in rules.indexes.iter().filter(|it| it.index.check.is_some() && arbitrates(it.index.id)) {
            // Such an arbiter is only for DO NOTHING, which has no use for the row in the way.
            if Box::pin(super::key_checks::is_excluded(index, row, &self.context)).await? {
                return Ok(Some(row.clone()));
            }
        }
        for index in &rules.indexes {
            if !(index.index.unique && index.index.state == IndexState::Public && arbitrates(index.index.id)) {
                continue;
            }
            for entry in index.entries(txn.db(), row, session)?.into_iter().filter(|entry| entry.exclusive) {
                let Some(stored) = txn.get(&entry.key).await? else { continue };
                let key = rules.layout.row_key(txn.db(), &rows::decode_row(&rules.table, &stored)?)?;
                let stored = txn.get(&key).await?;
                match locks {
                    true => txn.lock(&[key], LockWait::Wait).await?,
                    false => txn.await_deleter(&entry.key).await?,
                }
                return stored.map(|stored| rows::decode_row(&rules.table, &stored)).transpose();
            }
        }
        Ok(None)
    }

    /// Ends a rewrite, once every table is filled. It refiles rows that came before their parents, and checks nothing.
    pub async fn finish_rewrite(mut self) -> Result<()> {
        self.pending_checks.forget_missing();
        self.finish().await
    }

    /// Runs foreign keys' actions and checks, and then the AFTER triggers.
    pub async fn finish(self) -> Result<()> {
        Self::finish_all(vec![self]).await
    }

    /// The same for all of a statement's writers. An action joins the firing of any that did the same to its table,
    /// unless that writer ended before the one that caused the action. PostgreSQL has fired those triggers by then.
    pub async fn finish_all(mut writers: Vec<Self>) -> Result<()> {
        let mut open = Vec::from_iter(writers.iter_mut().filter_map(|writer| writer.firing.take()));
        let mut closed = Vec::new();
        for writer in writers {
            // The writers' own firings are in their order, and one that an action has joined has gone to the end.
            let is_own = |firing: &Firing| firing.is_direct_on(writer.rules.table.id);
            if !writer.pending_checks.is_empty() {
                if let Some(own) = open.first_mut().filter(|firing| is_own(firing)) {
                    Box::pin(own.fire_before_keys()).await?;
                }
                open = Box::pin(writer.pending_checks.run(open, &writer.context)).await?;
            }
            if open.first().is_some_and(is_own) {
                closed.push(open.remove(0));
            }
        }
        for firing in closed.into_iter().chain(open) {
            Box::pin(firing.finish()).await?;
        }
        Ok(())
    }

    /// Whether [`Self::finish`] has anything to do.
    pub fn has_work_left(&self) -> bool {
        self.firing.is_some() || !self.pending_checks.is_empty()
    }
}
