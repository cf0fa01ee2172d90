//! Writes the differences that an undo has found. Those that are too many for memory wait in a scratch file.

use crate::execute::{Context, Row};
use crate::write::stash::{Pile, Stash};
use crate::write::{TableRules, TableWriter, Undoing, as_owner_of, pause};
use henge_base::Result;
use henge_catalog::{Privilege, Table, is_group_column};
use henge_value::{Value, row};
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

/// Rows that leave and arrive are matched in this many parts, one at a time.
const PARTS_FOR_MOVES: u64 = 256;

/// What must change in one table.
pub struct Difference {
    pub table: Arc<Table>,
    deletes: Pile<Row>,
    updates: Pile<(Row, Row)>,
    inserts: Pile<Row>,
}

fn bytes_of(row: &Row) -> usize {
    row.iter().map(Value::memory_bytes).sum()
}

/// Equal values are not enough, since 1.0 and 1.00 are equal. Where a row's parents are is no part of the row, and
/// neither is a generated column, which any write computes with today's functions.
pub fn is_same_row(table: &Table, left: Option<&Row>, right: Option<&Row>) -> bool {
    let encode = |row: &Row| {
        let own = table.columns.iter().zip(row).filter(|(it, _)| !is_group_column(it.id) && it.generated.is_none());
        row::encode(own.map(|(column, value)| (column.id, value)))
    };
    left.map(encode) == right.map(encode)
}

impl Difference {
    pub fn new(table: &Arc<Table>) -> Self {
        Self { table: table.clone(), deletes: Pile::default(), updates: Pile::default(), inserts: Pile::default() }
    }

    /// One key's row as it is, and as it shall be.
    pub fn add(&mut self, current: Option<Row>, wanted: Option<Row>, context: &Context) -> Result<()> {
        if is_same_row(&self.table, current.as_ref(), wanted.as_ref()) {
            return Ok(());
        }
        self.push(current, wanted, context)
    }

    fn push(&mut self, current: Option<Row>, wanted: Option<Row>, context: &Context) -> Result<()> {
        let bytes = current.iter().chain(&wanted).map(bytes_of).sum();
        match (current, wanted) {
            (Some(current), Some(wanted)) => self.updates.push((current, wanted), bytes, context),
            (Some(current), None) => self.deletes.push(current, bytes, context),
            (None, Some(wanted)) => self.inserts.push(wanted, bytes, context),
            (None, None) => Ok(()),
        }
    }

    pub fn row_count(&self) -> usize {
        self.deletes.count + self.updates.count + self.inserts.count
    }

    /// An adopted row that leaves one group for another is updated. Deleting it would set off cascades.
    async fn join_moves(&mut self, context: &Context) -> Result<()> {
        let positions = Vec::from_iter(self.table.declared_key().iter().map(|part| self.table.position(part.column)));
        let key = |row: &Row| -> Vec<Value> { positions.iter().map(|position| row[*position].clone()).collect() };
        let fits = !self.deletes.has_spilled() && !self.inserts.has_spilled();
        let part_of = |row: &Row| if fits { 0 } else { FxBuildHasher.hash_one(key(row)) % PARTS_FOR_MOVES };

        // For each part, the rows that leave and those that arrive.
        let mut parts = BTreeMap::<u64, [Vec<Stash<Vec<Row>>>; 2]>::new();
        for (side, pile) in [&mut self.deletes, &mut self.inserts].map(std::mem::take).into_iter().enumerate() {
            for batch in pile.batches() {
                pause(context).await?;
                let mut by_part = BTreeMap::<u64, Vec<Row>>::new();
                batch?.into_iter().for_each(|row| by_part.entry(part_of(&row)).or_default().push(row));
                for (part, rows) in by_part {
                    let rows = if fits { Stash::Held(rows) } else { Stash::spill(&rows, context)? };
                    parts.entry(part).or_default()[side].push(rows);
                }
            }
        }

        for [leaving, arriving] in parts.into_values() {
            pause(context).await?;
            let mut by_key = BTreeMap::new();
            for rows in leaving {
                by_key.extend(rows.take()?.into_iter().map(|row| (key(&row), row)));
            }
            for rows in arriving {
                rows.take()?
                    .into_iter()
                    .try_for_each(|row| self.push(by_key.remove(&key(&row)), Some(row), context))?;
            }
            by_key.into_values().try_for_each(|row| self.push(Some(row), None, context))?;
        }
        Ok(())
    }

    fn check_privileges(&self, context: &Context) -> Result<()> {
        self.table.require_writable()?;
        let (session, counts) = (&context.session, [self.deletes.count, self.updates.count, self.inserts.count]);
        let needed = [Privilege::Delete, Privilege::Update, Privilege::Insert].into_iter().zip(counts);
        needed
            .filter(|(_, count)| *count > 0)
            .try_for_each(|(privilege, _)| session.catalog.check_privilege(session.role, self.table.id, privilege))
    }

    /// In this order, each step frees the unique values that the next may need.
    async fn write(self, context: &Context) -> Result<TableWriter> {
        let mut writer =
            TableWriter::new(&TableRules::bind(&self.table, &context.session)?, &as_owner_of(&self.table, context));
        for rows in self.deletes.batches() {
            pause(context).await?;
            writer.delete(&rows?).await?;
        }
        if self.updates.has_spilled() {
            for changes in self.updates.clone().batches() {
                pause(context).await?;
                writer.vacate(&changes?).await?;
            }
        }
        for changes in self.updates.batches() {
            pause(context).await?;
            writer.update(&mut changes?).await?;
        }
        for rows in self.inserts.batches() {
            pause(context).await?;
            writer.insert(&mut rows?).await?;
        }
        Ok(writer)
    }
}

/// Writes them as one statement, so that foreign keys are judged only once every table has changed.
/// If they are those `of_one_transaction`, a table that both loses and gains rows may have had its keys changed.
pub async fn apply(mut differences: Vec<Difference>, of_one_transaction: bool, context: &Context) -> Result<u64> {
    differences.retain(|difference| difference.row_count() > 0);
    for difference in &mut differences {
        if difference.table.is_adopted() && difference.deletes.count > 0 && difference.inserts.count > 0 {
            difference.join_moves(context).await?;
        }
        difference.check_privileges(context)?;
    }

    let row_count = differences.iter().map(|difference| difference.row_count() as u64).sum();
    let (before, mut writers) = (context.txn.frozen(), Vec::new());
    for difference in differences {
        let may_have_rekeyed = of_one_transaction && difference.deletes.count > 0 && difference.inserts.count > 0;
        writers.push((difference.write(context).await?, may_have_rekeyed));
    }
    let after = context.txn.frozen();
    for (writer, may_have_rekeyed) in writers {
        writer.finish_undo(Undoing { before: before.clone(), after: after.clone(), may_have_rekeyed }).await?;
    }
    Ok(row_count)
}
