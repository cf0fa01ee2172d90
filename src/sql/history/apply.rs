//! Writes the differences that an undo has found.

use crate::execute::{Context, Row};
use crate::write::{TableRules, TableWriter};
use henge_base::Result;
use henge_catalog::rows::encode_row;
use henge_catalog::{Privilege, Table};
use std::sync::Arc;

/// What must change in one table.
pub struct Difference {
    pub table: Arc<Table>,
    deletes: Vec<Row>,
    updates: Vec<(Row, Row)>,
    inserts: Vec<Row>,
}

/// Equal values are not enough, since 1.0 and 1.00 are equal.
pub fn is_same_row(table: &Table, left: Option<&Row>, right: Option<&Row>) -> bool {
    left.map(|row| encode_row(table, row)) == right.map(|row| encode_row(table, row))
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

    fn check_privileges(&self, context: &Context) -> Result<()> {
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
