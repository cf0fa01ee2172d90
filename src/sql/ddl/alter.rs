//! ALTER TABLE.

use super::Editor;
use super::constraint::find_constraint;
use super::editor::require_plain;
use crate::parse::{AlterTable, ColumnChange, ObjectKind, TableAction, ViewChange};
use henge_base::{Error, Oid, Result};
use henge_catalog::Table;

impl Editor {
    pub fn alter_table(&mut self, AlterTable { name, if_exists, actions }: &AlterTable) -> Result<()> {
        let Some((id, kind)) = self.owned_relation(name, *if_exists)? else { return Ok(()) };
        for action in actions {
            // As in PostgreSQL, some actions work on other relations too, and pg_dump uses them so.
            match (kind, view_change(action)) {
                (ObjectKind::View, Some(change)) => self.change_view(id, &change)?,
                (ObjectKind::View, None) if changes_default(action) => {
                    return Err(Error::unsupported("a default for a view's column"));
                }
                _ => self.apply(id, action)?,
            }
        }
        Ok(())
    }

    fn apply(&mut self, id: Oid, action: &TableAction) -> Result<()> {
        if redefines(action) {
            let table = self.table(id)?;
            require_plain(&table)?;
            if !matches!(action, TableAction::RenameColumn { .. } | TableAction::ResetOptions(_)) {
                table.require_writable()?;
            }
            // The action works on the table as it was declared. It is placed again afterwards.
            self.catalog.put(table.without_placement());
        }

        match action {
            TableAction::AddColumn { definition, if_not_exists } => self.add_column(id, definition, *if_not_exists),
            TableAction::DropColumn { name, if_exists, cascade } => self.drop_column(id, name, *if_exists, *cascade),
            TableAction::RenameColumn { old, new } => self.rename_column(id, old, new),
            TableAction::AlterColumn { name, change } => self.alter_column(id, name, change),
            TableAction::AlterIdentity { column, change } => self.alter_identity(id, column, change),
            TableAction::AddConstraint(constraint) => self.add_constraint_with_options(id, constraint),
            TableAction::DropConstraint { name, if_exists, cascade } => {
                self.drop_constraint(id, name, *if_exists, *cascade)
            }
            TableAction::RenameConstraint { old, new } => self.rename_constraint(id, old, new),
            TableAction::ValidateConstraint(name) => {
                let mut table = self.table(id)?;
                find_constraint(&mut table, name)?.validated = true;
                self.put_table(table);
                Ok(())
            }
            TableAction::SetOptions(options) => options.iter().try_for_each(|option| self.set_table_option(id, option)),
            TableAction::ResetOptions(names) => self.reset_options(id, names),
            TableAction::SetUnlogged(wanted) => self.edit_table(id, |table| table.unlogged = *wanted),
            TableAction::EnableRowSecurity(wanted) => self.edit_table(id, |table| table.row_security.enabled = *wanted),
            TableAction::ForceRowSecurity(wanted) => self.edit_table(id, |table| table.row_security.forced = *wanted),
            TableAction::SetTriggerState { trigger, state } => self.set_trigger_state(id, trigger.as_ref(), *state),
            TableAction::Object(change) => self.change_object(id, change),
            TableAction::Adjust(change) => self.adjust(id, change),
        }
    }

    fn edit_table(&mut self, id: Oid, change: impl FnOnce(&mut Table)) -> Result<()> {
        let mut table = self.table(id)?;
        change(&mut table);
        self.put_table(table);
        Ok(())
    }
}

/// Whether the action may bear on the table's keys and its entity groups.
fn redefines(action: &TableAction) -> bool {
    use TableAction::*;
    !matches!(action, Object(_) | Adjust(_) | AlterIdentity { .. } | SetTriggerState { .. })
}

fn changes_default(action: &TableAction) -> bool {
    matches!(action, TableAction::AlterColumn { change: ColumnChange::Default(_), .. })
}

fn view_change(action: &TableAction) -> Option<ViewChange> {
    match action {
        TableAction::RenameColumn { old, new } => Some(ViewChange::RenameColumn { old: old.clone(), new: new.clone() }),
        TableAction::SetOptions(options) => Some(ViewChange::Set(options.clone())),
        TableAction::ResetOptions(names) => Some(ViewChange::Reset(names.clone())),
        _ => None,
    }
}
