//! INSERT, UPDATE, DELETE, MERGE and row locks. The table's writer sees to constraints and indexes.

mod merge;

use super::Row;
use super::batches::{Batches, Output};
use super::evaluate::Memo;
use super::frame::{Frame, Reservation};
use super::operators::Demand;
use crate::tree::{Action, Assignment, CheckedRow, Expr, LockMode, OnConflict, RowLock, Write};
use crate::write::TableWriter;
use crate::write::stash::keys_held_max;
use henge_base::{Result, SqlState, err};
use henge_catalog::TriggerEvent;
use henge_catalog::rows::Layout;
use henge_entity::{LockWait, Parent};
use henge_storage::Key;
use henge_value::Value;
use rustc_hash::FxHashSet;
use std::sync::atomic::Ordering::Relaxed;

pub async fn write(write: &Write, mut input: Batches<'_>, frame: Frame<'_>, output: &mut Output) -> Result<()> {
    let mut writer = Writer::new(write, frame);
    if !write.rules.triggers.is_empty() {
        let (events, assigned) = events_of(&write.action);
        let earlier = writer.table_writer.take_firings(&mut frame.run.writers.lock(), &events);
        writer.table_writer.begin_firing(&events, assigned, earlier).await?;
    }
    let is_row_by_row = frame.run.is_stepwise || writer.table_writer.is_row_by_row();

    let mut waiting = Vec::new().into_iter();
    loop {
        let mut batch = match waiting.next() {
            Some(row) => vec![row],
            None => match input.next().await? {
                Some(batch) => batch,
                None => break,
            },
        };
        if is_row_by_row && batch.len() > 1 {
            waiting = batch.split_off(1).into_iter();
        }
        output.push_all(writer.take(batch).await?).await;
        if frame.run.is_stepwise {
            output.step().await;
        }
    }
    frame.run.writers.lock().push(writer.table_writer);
    Ok(())
}

/// The same for one input row at most, and a table without triggers.
pub async fn single(write: &Write, row: Option<Row>, frame: Frame<'_>) -> Result<Option<Row>> {
    let Some(row) = row else { return Ok(None) };
    let mut writer = Writer::new(write, frame);
    let returned = writer.take(vec![row]).await?.pop();
    writer.table_writer.require_same_table()?;
    if writer.table_writer.has_work_left() {
        frame.run.writers.lock().push(writer.table_writer);
    }
    Ok(returned)
}

/// What the statement does, for its triggers, and the positions that it assigns to.
fn events_of(action: &Action) -> (Vec<TriggerEvent>, Vec<usize>) {
    let positions = |assignments: &[Assignment]| assignments.iter().map(|(position, _)| *position).collect();
    match action {
        Action::Insert(Some(OnConflict { assignments, .. })) if !assignments.is_empty() => {
            (vec![TriggerEvent::Insert, TriggerEvent::Update], positions(assignments))
        }
        Action::Insert(_) => (vec![TriggerEvent::Insert], Vec::new()),
        Action::Update { assignments, .. } => (vec![TriggerEvent::Update], positions(assignments)),
        Action::Delete { .. } => (vec![TriggerEvent::Delete], Vec::new()),
        Action::Merge(merge) => merge::events_of(merge),
    }
}

struct Writer<'a> {
    write: &'a Write,
    frame: Frame<'a>,
    table_writer: TableWriter,
    /// The rows that ON CONFLICT DO UPDATE has inserted or updated, or that MERGE has updated or deleted.
    affected: FxHashSet<Key>,
    memory: Reservation<'a>,
}

impl<'a> Writer<'a> {
    fn new(write: &'a Write, frame: Frame<'a>) -> Self {
        let table_writer = TableWriter::new(&write.rules, frame.run.context);
        Self { write, frame, table_writer, affected: FxHashSet::default(), memory: frame.run.reserve() }
    }

    /// Writes what a batch of input rows calls for, and returns the rows for RETURNING.
    async fn take(&mut self, mut batch: Vec<Row>) -> Result<Vec<Row>> {
        let (write, run) = (self.write, self.frame.run);
        run.pace(8 * batch.len()).await?;
        // Each leaves in `batch` the input rows that led to a write, and gives the rows written.
        let written = match &write.action {
            Action::Insert(None) => self.insert(&mut batch).await?,
            Action::Insert(Some(conflict)) => Box::pin(self.upsert(conflict, &mut batch)).await?,
            Action::Update { old, assignments } => self.update(old, assignments, &mut batch).await?,
            Action::Delete { old } => self.delete(old, &mut batch).await?,
            Action::Merge(merge) => Box::pin(self.merge(merge, std::mem::take(&mut batch))).await?,
        };
        run.rows_written.fetch_add(written.len() as u64, Relaxed);
        batch.truncate(if write.returning { written.len() } else { 0 });
        batch.iter_mut().zip(written).for_each(|(row, written)| row.extend(written));
        Ok(batch)
    }

    async fn insert(&mut self, batch: &mut Vec<Row>) -> Result<Vec<Row>> {
        if self.table_writer.has_before_row() {
            for mut row in std::mem::take(batch) {
                if self.table_writer.before_row(None, Some(&mut row)).await? {
                    batch.push(row);
                }
            }
        }
        let is_checked = !self.write.checks.is_empty();
        let mut rows = if self.write.returning || is_checked { batch.clone() } else { std::mem::take(batch) };
        self.check(CheckedRow::Proposed, batch.iter().zip(&rows)).await?;
        self.table_writer.insert(&mut rows).await?;
        self.check(CheckedRow::Written, batch.iter().zip(&rows)).await?;
        Ok(rows)
    }

    /// Applies the conditions of policies and views to pairs of an input row and a row of the table.
    async fn check<'r>(&self, stage: CheckedRow, rows: impl IntoIterator<Item = (&'r Row, &'r Row)>) -> Result<()> {
        let checks = self.write.checks.iter().filter(move |check| check.stage == stage);
        if checks.clone().next().is_none() {
            return Ok(());
        }
        for (input, row) in rows {
            let both = [&input[..], row].concat();
            for check in checks.clone() {
                if !self.frame.evaluate(&check.condition, &both).await?.is_true() {
                    return Err(check.error.clone());
                }
            }
        }
        Ok(())
    }

    /// The rows to update or delete. One that another part of the statement has changed is left alone.
    async fn old_rows(&mut self, old: &[Expr], batch: &mut Vec<Row>) -> Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(batch.len());
        for input in std::mem::take(batch) {
            let row = self.frame.evaluate_all(old.iter(), &input).await?;
            if let Some(changed) = &self.frame.run.changed
                && !self.write.rules.is_view
                && !changed.lock().insert(self.key(&row)?)
            {
                continue;
            }
            rows.push(row);
            batch.push(input);
        }
        Ok(rows)
    }

    fn key(&self, row: &[Value]) -> Result<Key> {
        Layout::of_table(&self.write.table).row_key(self.frame.run.reader.db(), row)
    }

    async fn assigned(&self, old: &Row, assignments: &[Assignment], input: &[Value]) -> Result<Row> {
        let (mut new, mut memo) = (old.clone(), Memo::default());
        for (position, value) in assignments {
            new[*position] = self.frame.evaluate_with(value, input, &mut memo).await?;
        }
        Ok(new)
    }

    async fn update(&mut self, old: &[Expr], assignments: &[Assignment], batch: &mut Vec<Row>) -> Result<Vec<Row>> {
        let mut changes = Vec::with_capacity(batch.len());
        let rows = self.old_rows(old, batch).await?;
        for (old, input) in rows.into_iter().zip(std::mem::take(batch)) {
            let mut new = self.assigned(&old, assignments, &input).await?;
            if self.table_writer.before_row(Some(&old), Some(&mut new)).await? {
                self.table_writer.require_unchanged(&old, self.frame.run.reader)?;
                self.check(CheckedRow::Updated, [(&input, &new)]).await?;
                changes.push((old, new));
                batch.push(input);
            }
        }
        self.table_writer.update(&mut changes).await?;
        let rows = Vec::from_iter(changes.into_iter().map(|(_, new)| new));
        self.check(CheckedRow::Written, batch.iter().zip(&rows)).await?;
        Ok(rows)
    }

    async fn delete(&mut self, old: &[Expr], batch: &mut Vec<Row>) -> Result<Vec<Row>> {
        let (chosen, mut rows) = (self.old_rows(old, batch).await?, Vec::new());
        for (row, input) in chosen.into_iter().zip(std::mem::take(batch)) {
            if self.table_writer.before_row(Some(&row), None).await? {
                self.table_writer.require_unchanged(&row, self.frame.run.reader)?;
                rows.push(row);
                batch.push(input);
            }
        }
        self.table_writer.delete(&rows).await?;
        Ok(rows)
    }

    fn note_affected(&mut self, key: Key) -> Result<()> {
        if self.affected.len() <= keys_held_max(self.frame.run.context) {
            self.memory.add(2 * size_of::<Key>() + key.as_bytes().len())?;
            self.affected.insert(key);
        }
        Ok(())
    }

    /// Past the keys that it holds, it counts any row that the statement has changed, even through a trigger.
    fn has_affected(&self, key: &Key) -> Result<bool> {
        let run = self.frame.run;
        let has_more = self.affected.len() > keys_held_max(run.context);
        Ok(self.affected.contains(key) || (has_more && run.context.txn.has_written_since(run.reader, key)?))
    }

    /// One row at a time, since each may conflict with the one before.
    async fn upsert(&mut self, conflict: &OnConflict, batch: &mut Vec<Row>) -> Result<Vec<Row>> {
        let mut written = Vec::new();
        for mut proposed in std::mem::take(batch) {
            if !self.table_writer.before_row(None, Some(&mut proposed)).await? {
                continue;
            }
            self.check(CheckedRow::Proposed, [(&proposed, &proposed)]).await?;
            let existing = self.table_writer.find_conflict(&mut proposed, conflict).await?;
            let is_update = existing.is_some();
            let mut row = match existing {
                None => {
                    let mut row = proposed.clone();
                    self.table_writer.insert(std::slice::from_mut(&mut row)).await?;
                    row
                }
                Some(_) if conflict.assignments.is_empty() => continue,
                Some(existing) if self.has_affected(&self.key(&existing)?)? => {
                    return Err(err!(
                        CARDINALITY_VIOLATION,
                        "ON CONFLICT DO UPDATE command cannot affect row a second time"
                    )
                    .with_hint(
                        "Ensure that no rows proposed within the same command have duplicate constrained values.",
                    ));
                }
                Some(existing) => {
                    // This goes first, since the statement's own WHERE must not meet a row that a policy hides.
                    self.check(CheckedRow::Conflicting, [(&proposed, &existing)]).await?;
                    let (both, found_in) = ([&proposed[..], &existing].concat(), self.frame.run.context.txn.frozen());
                    if !self.frame.passes(conflict.filter.as_slice(), &both).await? {
                        // It is locked all the same, which a lone statement otherwise leaves to its commit.
                        let (txn, key) = (&self.frame.run.context.txn, self.key(&existing)?);
                        txn.lock(std::slice::from_ref(&key), LockWait::Wait).await?;
                        txn.rely_on_lock(key);
                        continue;
                    }
                    self.check(CheckedRow::Overwritten, [(&proposed, &existing)]).await?;
                    let mut new = self.assigned(&existing, &conflict.assignments, &both).await?;
                    if !self.table_writer.before_row(Some(&existing), Some(&mut new)).await? {
                        continue;
                    }
                    self.table_writer.require_unchanged(&existing, &found_in)?;
                    self.check(CheckedRow::Updated, [(&proposed, &new)]).await?;
                    let mut change = (existing, new);
                    self.table_writer.update(std::slice::from_mut(&mut change)).await?;
                    change.1
                }
            };
            self.check(CheckedRow::Written, [(&proposed, &row)]).await?;
            if !conflict.assignments.is_empty() {
                let key = self.key(&row)?;
                self.frame.run.changed.as_ref().map(|changed| changed.lock().insert(key.clone()));
                self.note_affected(key)?;
                row.push(Value::Int(is_update.into()));
            }
            written.push(row);
            batch.push(proposed);
        }
        Ok(written)
    }
}

/// FOR UPDATE. Under a LIMIT it locks row by row, and so only the rows that are returned.
pub async fn lock(
    lock: &RowLock,
    mut input: Batches<'_>,
    frame: Frame<'_>,
    demand: Demand,
    output: &mut Output,
) -> Result<()> {
    let (txn, layout) = (&frame.run.context.txn, Layout::of_table(&lock.table));
    let wait = if lock.mode == LockMode::Wait { LockWait::Wait } else { LockWait::NoWait };
    let is_one_by_one = demand.rows().is_some() || lock.mode == LockMode::SkipLocked;
    while let Some(batch) = input.next().await? {
        for rows in batch.chunks(if is_one_by_one { 1 } else { batch.len() }) {
            let mut parents = Vec::with_capacity(rows.len());
            for row in rows {
                let mut referred = Vec::new();
                for (path, values) in lock.referred.iter().filter(|_| txn.forgets_reads()) {
                    let values = frame.evaluate_all(values.iter(), row).await?;
                    referred.extend(path.lookup_key(txn.db(), &values).filter(|_| !values.iter().any(Value::is_null)));
                }
                let key = layout.lookup_key(txn.db(), &frame.evaluate_all(lock.key.iter(), row).await?);
                parents.extend(key.map(|row| Parent { row, referred }));
            }
            match txn.lock_parents(parents, wait).await {
                Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE && lock.mode == LockMode::SkipLocked => {
                    continue;
                }
                outcome => outcome?,
            }
            output.push_all(rows.to_vec()).await;
        }
    }
    Ok(())
}
