//! Small changes to a relation.

use super::constraint::find_constraint;
use super::editor::{Editor, find_column};
use crate::parse::{Adjustment, Parameter};
use henge_base::{Oid, Result, err};
use henge_catalog::ConstraintKind;

impl Editor {
    pub fn adjust(&mut self, id: Oid, change: &Adjustment) -> Result<()> {
        match change {
            Adjustment::Tuning { column: None, index: None } => {}
            Adjustment::Tuning { column, index } => {
                let table = self.table(id)?;
                column.iter().try_for_each(|column| find_column(&table, column).map(drop))?;
                if let Some(index) = index.as_ref().filter(|it| table.index_names().all(|(_, own)| own != it.value)) {
                    return Err(err!(
                        UNDEFINED_OBJECT,
                        "index \"{}\" for table \"{}\" does not exist",
                        index.value,
                        table.name
                    ));
                }
            }
            Adjustment::Parameters(options) => options.iter().try_for_each(Parameter::require_tuning)?,
            Adjustment::DropExpression { column, if_exists } => {
                let mut table = self.table(id)?;
                let position = find_column(&table, column)?;
                if table.columns[position].generated.take().is_none() {
                    let subject = format!("column \"{}\" of relation \"{}\"", column.value, table.name);
                    let error = err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not a stored generated column");
                    return self.excuse(*if_exists, error);
                }
                self.put_table(table);
            }
            Adjustment::ConstraintTiming { name, timing } => {
                let mut table = self.table(id)?;
                let found = find_constraint(&mut table, name)?;
                if !matches!(found.kind, ConstraintKind::ForeignKey(_)) {
                    return Err(err!(
                        WRONG_OBJECT_TYPE,
                        "constraint \"{}\" is not a foreign key constraint",
                        found.name
                    ));
                } else if self.context.pending.deferred_checks().iter().any(|check| check.child == id) {
                    return Err(err!(
                        OBJECT_IN_USE,
                        "cannot change table \"{}\" because it has pending trigger events",
                        table.name
                    ));
                }
                (found.deferrable, found.initially_deferred) = (timing.deferrable, timing.initially_deferred);
                self.put_table(table);
            }
        }
        Ok(())
    }
}
