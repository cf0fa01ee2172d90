//! ALTER TABLE.

use super::Editor;
use super::constraint::find_constraint;
use super::editor::{require_plain, simple_name, wrong_kind};
use super::options::Parameter;
use crate::parse::{ObjectKind, ViewChange};
use henge_base::{Error, Oid, Result};
use henge_catalog::{Table, TriggerState};
use sqlparser::ast::{AlterTable, AlterTableOperation as Operation, DropBehavior, Ident, RenameTableNameKind};

impl Editor {
    pub fn alter_table(&mut self, statement: &AlterTable) -> Result<()> {
        let AlterTable { name, if_exists, operations, location: None, on_cluster: None, table_type: None, .. } =
            statement
        else {
            return Err(Error::unsupported("this form of ALTER TABLE"));
        };
        let Some((id, kind)) = self.owned_relation(name, *if_exists)? else { return Ok(()) };
        for operation in operations {
            // These two work on any relation, and pg_dump uses them so.
            match operation {
                Operation::OwnerTo { new_owner } => self.give_away(id, new_owner)?,
                Operation::RenameTable { table_name: RenameTableNameKind::To(new) } => {
                    self.rename(id, simple_name(new)?)?
                }
                Operation::RenameColumn { old_column_name: old, new_column_name: new } if kind == ObjectKind::View => {
                    self.rename_view_column(id, old, new)?;
                }
                Operation::SetOptionsParens { options } if kind == ObjectKind::View => {
                    self.change_view(id, &ViewChange::Set(options.clone()))?;
                }
                _ => {
                    let table =
                        self.catalog.table(id).ok_or_else(|| wrong_kind(&name.to_string(), ObjectKind::Table))?;
                    if let Some((name, state)) = trigger_state(operation) {
                        self.set_trigger_state(id, name, state)?;
                        continue;
                    }
                    require_plain(table)?;
                    if !matches!(operation, Operation::RenameColumn { .. }) {
                        table.require_writable()?;
                    }
                    // The operations work on the table as it was declared. It is placed again afterwards.
                    self.catalog.put(Table::clone(table).without_placement());
                    self.apply(id, operation)?;
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, id: Oid, operation: &Operation) -> Result<()> {
        let cascades = |behavior: &Option<DropBehavior>| *behavior == Some(DropBehavior::Cascade);
        match operation {
            Operation::AddColumn { if_not_exists, column_def, column_position: None, .. } => {
                self.add_column(id, column_def, *if_not_exists)
            }
            Operation::DropColumn { column_names, if_exists, drop_behavior, .. } => {
                column_names.iter().try_for_each(|name| self.drop_column(id, name, *if_exists, cascades(drop_behavior)))
            }
            Operation::RenameColumn { old_column_name, new_column_name } => {
                self.rename_column(id, old_column_name, new_column_name)
            }
            Operation::AlterColumn { column_name, op } => self.alter_column(id, column_name, op),
            Operation::AddConstraint { constraint, not_valid } => self.add_constraint(id, constraint, !not_valid),
            Operation::DropConstraint { if_exists, name, drop_behavior } => {
                self.drop_constraint(id, name, *if_exists, cascades(drop_behavior))
            }
            Operation::RenameConstraint { old_name, new_name } => self.rename_constraint(id, old_name, new_name),
            Operation::ValidateConstraint { name } => {
                let mut table = self.table(id)?;
                find_constraint(&mut table, name)?.validated = true;
                self.put_table(table);
                Ok(())
            }
            Operation::SetOptionsParens { options } => {
                options.iter().try_for_each(|option| self.set_table_option(id, &Parameter::of_table(option)?))
            }
            Operation::SetLogged | Operation::SetUnlogged => {
                self.put_table(Table { unlogged: *operation == Operation::SetUnlogged, ..self.table(id)? });
                Ok(())
            }
            Operation::EnableRowLevelSecurity | Operation::DisableRowLevelSecurity => {
                let mut table = self.table(id)?;
                table.row_security.enabled = *operation == Operation::EnableRowLevelSecurity;
                self.put_table(table);
                Ok(())
            }
            Operation::ForceRowLevelSecurity | Operation::NoForceRowLevelSecurity => {
                let mut table = self.table(id)?;
                table.row_security.forced = *operation == Operation::ForceRowLevelSecurity;
                self.put_table(table);
                Ok(())
            }
            other => Err(Error::unsupported(format_args!("ALTER TABLE ... {}", super::leading_keywords(other)))),
        }
    }
}

/// The trigger that an operation enables or disables.
fn trigger_state(operation: &Operation) -> Option<(&Ident, TriggerState)> {
    Some(match operation {
        Operation::EnableTrigger { name } => (name, TriggerState::Enabled),
        Operation::DisableTrigger { name } => (name, TriggerState::Disabled),
        Operation::EnableReplicaTrigger { name } => (name, TriggerState::Replica),
        Operation::EnableAlwaysTrigger { name } => (name, TriggerState::Always),
        _ => return None,
    })
}
