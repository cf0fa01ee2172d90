//! Writes the differences that an undo has found.

use crate::execute::{Context, Row};
use crate::write::{TableRules, TableWriter};
use henge_base::Result;
use henge_catalog::{Privilege, Table, is_group_column};
use henge_value::{Value, row};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What must change in one table.
pub struct Difference {
    pub table: Arc<Table>,
    deletes: Vec<Row>,
    updates: Vec<(Row, Row)>,
    inserts: Vec<Row>,
}

/// Equal values are not enough, since 1.0 and 1.00 are equal. Where a row's parents are is no part of the row.
pub fn is_same_row(table: &Table, left: Option<&Row>, right: Option<&Row>) -> bool {
    let encode = |row: &Row| {
        row::encode(table.columns.iter().map(|column| column.id).zip(row).filter(|(id, _)| !is_group_column(*id)))
    };
    left.map(encode) == right.map(encode)
}

impl Difference {
    pub fn new(table: &Arc<Table>) -> Self {
        Self { table: table.clone(), deletes: Vec::new(), updates: Vec::new(), inserts: Vec::new() }
    }

    /// One key's row as it is, and as it shall be.
    pub fn add(&mut self, current: Option<Row>, wanted: Option<Row>) {
        if is_same_row(&self.table, current.as_ref(), wanted.as_ref()) {
            return;
        }
        match (current, wanted) {
            (Some(current), Some(wanted)) => self.updates.push((current, wanted)),
            (current, wanted) => {
                self.deletes.extend(current);
                self.inserts.extend(wanted);
            }
        }
    }

    pub fn row_count(&self) -> usize {
        self.deletes.len() + self.updates.len() + self.inserts.len()
    }

    /// An adopted row that leaves one group for another is updated. Deleting it would set off cascades.
    fn join_moves(&mut self) {
        let positions = Vec::from_iter(self.table.declared_key().iter().map(|part| self.table.position(part.column)));
        let key = |row: &Row| -> Vec<Value> { positions.iter().map(|position| row[*position].clone()).collect() };
        let mut leaving: BTreeMap<_, _> = self.deletes.drain(..).map(|row| (key(&row), row)).collect();
        for arriving in std::mem::take(&mut self.inserts) {
            match leaving.remove(&key(&arriving)) {
                Some(current) => self.updates.push((current, arriving)),
                None => self.inserts.push(arriving),
            }
        }
        self.deletes.extend(leaving.into_values());
    }

    fn check_privileges(&self, context: &Context) -> Result<()> {
        self.table.require_writable()?;
        let (session, counts) = (&context.session, [self.deletes.len(), self.updates.len(), self.inserts.len()]);
        let needed = [Privilege::Delete, Privilege::Update, Privilege::Insert].into_iter().zip(counts);
        needed
            .filter(|(_, count)| *count > 0)
            .try_for_each(|(privilege, _)| session.catalog.check_privilege(session.role, self.table.id, privilege))
    }
}

/// Writes them as one statement, so that foreign keys are judged only once every table has changed.
pub async fn apply(mut differences: Vec<Difference>, context: &Context) -> Result<u64> {
    differences.retain(|difference| difference.row_count() > 0);
    differences.iter_mut().filter(|difference| difference.table.is_adopted()).for_each(Difference::join_moves);
    differences.iter().try_for_each(|difference| difference.check_privileges(context))?;
    let mut writers = Vec::new();
    for difference in &mut differences {
        let mut writer = TableWriter::new(&TableRules::bind(&difference.table, &context.session)?, context);
        // In this order, each step frees the unique values that the next may need.
        writer.delete(&difference.deletes).await?;
        writer.update(&mut difference.updates).await?;
        writer.insert(&mut difference.inserts).await?;
        writers.push(writer);
    }
    for writer in writers {
        writer.finish().await?;
    }
    Ok(differences.iter().map(|difference| difference.row_count() as u64).sum())
}
