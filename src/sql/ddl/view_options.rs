//! The options of views, and ALTER VIEW.

use super::Editor;
use super::editor::wrong_kind;
use crate::bind::writable_columns;
use crate::parse::{ObjectKind, Parameter, QualifiedName, ViewChange};
use henge_base::{Oid, Result, SqlState, err};
use henge_catalog::{CheckOption, View, ViewOptions};
use std::sync::Arc;

pub fn set_option(options: &mut ViewOptions, parameter: &Parameter) -> Result<()> {
    match parameter.name.as_str() {
        "security_barrier" => options.barrier = Some(parameter.as_bool()?),
        "security_invoker" => options.invoker = Some(parameter.as_bool()?),
        "check_option" => {
            options.check =
                Some([CheckOption::Local, CheckOption::Cascaded][parameter.choose(&["local", "cascaded"])?]);
        }
        name => return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\"")),
    }
    Ok(())
}

impl Editor {
    pub fn alter_view(&mut self, name: &QualifiedName, if_exists: bool, change: &ViewChange) -> Result<()> {
        let Some((id, kind)) = self.owned_relation(name, if_exists)? else { return Ok(()) };
        match (kind, change) {
            (ObjectKind::View, _) => self.change_view(id, change),
            (ObjectKind::MaterializedView, ViewChange::RenameColumn { old, new }) => self.rename_column(id, old, new),
            (ObjectKind::MaterializedView, ViewChange::Set(options)) => {
                options.iter().try_for_each(Parameter::require_tuning)
            }
            (ObjectKind::MaterializedView, ViewChange::Reset(_)) => Ok(()),
            _ => Err(wrong_kind(&name.to_string(), ObjectKind::View)),
        }
    }

    pub fn change_view(&mut self, id: Oid, change: &ViewChange) -> Result<()> {
        let Some(mut view) = self.catalog.view(id).map(|view| (**view).clone()) else { return Ok(()) };
        match change {
            ViewChange::RenameColumn { old, new } => return self.rename_view_column(id, old, new),
            ViewChange::Set(options) => {
                options.iter().try_for_each(|option| set_option(&mut view.options, option))?;
            }
            ViewChange::Reset(names) => names.iter().for_each(|name| match name.as_str() {
                "security_barrier" => view.options.barrier = None,
                "security_invoker" => view.options.invoker = None,
                "check_option" => view.options.check = None,
                // As in PostgreSQL, any name can be reset.
                _ => {}
            }),
        }
        self.put_view(view)
    }

    /// Stores a view, unless it has a check option that nothing could be written under.
    pub fn put_view(&mut self, view: View) -> Result<()> {
        self.catalog.put(view.clone());
        if view.options.check.is_none() {
            return Ok(());
        }
        match writable_columns(&Arc::new(view), &self.session()) {
            Ok(columns) if columns.contains(&true) => Ok(()),
            Err(error) if error.code != SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => Err(error),
            _ => {
                Err(err!(FEATURE_NOT_SUPPORTED, "WITH CHECK OPTION is supported only on automatically updatable views"))
            }
        }
    }
}
