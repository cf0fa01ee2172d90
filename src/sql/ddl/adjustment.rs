//! Small changes to a relation, and statements that are made of several.

use super::constraint::{find_constraint, timing};
use super::editor::{Editor, find_column, wrong_kind};
use super::options::Parameter;
use crate::parse::{Adjustment, Ddl, ObjectKind};
use henge_base::{Result, err};
use henge_catalog::ConstraintKind;
use sqlparser::ast::ObjectName;
use std::sync::Arc;

impl Editor {
    pub fn adjust(&mut self, kind: ObjectKind, name: &ObjectName, if_exists: bool, change: &Adjustment) -> Result<()> {
        let Some((id, found)) = self.owned_relation(name, if_exists)? else { return Ok(()) };
        if found != kind && kind != ObjectKind::Table {
            return Err(wrong_kind(&name.to_string(), kind));
        }

        match change {
            Adjustment::Tuning { column: None, index: None } => {}
            Adjustment::Tuning { column, index } => {
                let table = self.owned_table(name)?;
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
            Adjustment::Parameters(options) => {
                options.iter().try_for_each(|option| Parameter::of_table(option)?.require_tuning())?;
            }
            Adjustment::DropExpression { column, if_exists } => {
                let mut table = self.owned_table(name)?;
                let position = find_column(&table, column)?;
                if table.columns[position].generated.take().is_none() {
                    let subject = format!("column \"{}\" of relation \"{}\"", column.value, table.name);
                    let error = err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not a stored generated column");
                    return self.excuse(*if_exists, error);
                }
                self.put_table(table);
            }
            Adjustment::ConstraintTiming { name: constraint, timing: declared } => {
                let mut table = self.owned_table(name)?;
                let found = find_constraint(&mut table, constraint)?;
                if !matches!(found.kind, ConstraintKind::ForeignKey(_)) {
                    return Err(err!(
                        WRONG_OBJECT_TYPE,
                        "constraint \"{}\" is not a foreign key constraint",
                        found.name
                    ));
                } else if self.context.pending.deferred_checks().iter().any(|check| check.child == id) {
                    return Err(err!(
                        OBJECT_IN_USE,
                        "cannot change table \"{name}\" because it has pending trigger events"
                    ));
                }
                (found.deferrable, found.initially_deferred) = timing(declared)?;
                self.put_table(table);
            }
        }
        Ok(())
    }

    /// Returns the first one's command tag. If that makes a schema, the others work within it, as its owner.
    pub fn edit_several(&mut self, parts: &[Ddl]) -> Result<String> {
        let (first, rest) = parts.split_first().ok_or_else(|| err!(INTERNAL_ERROR, "a statement has no parts"))?;
        let (tag, outer) = (super::edit(self, first)?, self.context.session.clone());
        let mut made = self.catalog.touched_since(&self.before).into_iter().filter_map(|id| self.catalog.schema(id));
        if let Some(schema) = made.next_back().filter(|_| tag == "CREATE SCHEMA").cloned() {
            let session = Arc::make_mut(&mut self.context.session);
            session.search_path = [schema.name.clone()].into_iter().chain(outer.search_path.iter().cloned()).collect();
            session.role = schema.owner;
        }

        for part in rest {
            if matches!(part, Ddl::CreateTable { table, .. } if table.query.is_some())
                || super::transaction_rule(part).is_some()
            {
                return Err(err!(SYNTAX_ERROR, "this form of CREATE cannot be part of CREATE SCHEMA"));
            }
            super::edit(self, part)?;
        }
        let mut made =
            self.catalog.touched_since(&self.before).into_iter().filter(|id| self.before.object(*id).is_none());
        if tag == "CREATE SCHEMA" && made.any(|id| self.catalog.is_temporary(id)) {
            return Err(err!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema"));
        }
        self.context.session = outer;
        Ok(tag)
    }
}
