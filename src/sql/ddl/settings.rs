//! The settings with which the sessions of a role, or in a database, begin.

use super::Editor;
use super::editor::simple_name;
use crate::session::{SettingValues, join_setting_values};
use crate::tenant;
use henge_base::{Error, Result, err};
use henge_catalog::{Database, PUBLIC};
use sqlparser::ast::{AlterRoleOperation, Expr, Ident, ResetConfig, SetConfigValue};

const SETTINGS_MAX: usize = 100;

impl Editor {
    /// `role` is empty for ALTER DATABASE.
    pub fn change_setting(&mut self, role: &Ident, change: &AlterRoleOperation) -> Result<()> {
        let (AlterRoleOperation::Set { in_database, .. } | AlterRoleOperation::Reset { in_database, .. }) = change
        else {
            unreachable!("only SET and RESET change settings");
        };
        if self.change_binding(role, change)? {
            return Ok(());
        }
        let role = match role.value.as_str() {
            "" | "all" if role.quote_style.is_none() => None,
            _ if self.find_role(role)?.id == self.role() => Some(self.find_role(role)?),
            _ => Some(self.managed_role(role)?),
        };
        let Some(database) = in_database else {
            let Some(mut role) = role else {
                return Err(Error::unsupported("ALTER ROLE ALL").with_hint("Use ALTER DATABASE ... SET."));
            };
            self.apply_setting(change, &mut role.settings)?;
            self.catalog.put(role);
            return Ok(());
        };

        let id = self.database_id(simple_name(database)?)?;
        if role.is_none() {
            self.catalog.check_owner(self.role(), id)?;
        }
        let found = self.catalog.databases().find(|database| database.id == id).expect("its id was just found");
        let mut database = Database::clone(found);
        self.apply_setting(change, database.settings.entry(role.map_or(PUBLIC, |role| role.id)).or_default())?;
        database.settings.retain(|_, settings| !settings.is_empty());
        self.catalog.put(database);
        Ok(())
    }

    /// A role's value of `henge.entity_group` is no default that a session may change, so it is kept apart.
    /// Returns whether the change was of that setting.
    fn change_binding(&mut self, role: &Ident, change: &AlterRoleOperation) -> Result<bool> {
        let (name, value, in_database) = match change {
            AlterRoleOperation::Set { config_name, config_value, in_database } => {
                (config_name, config_value, in_database)
            }
            AlterRoleOperation::Reset { config_name: ResetConfig::ConfigName(name), in_database } => {
                (name, &SetConfigValue::Default, in_database)
            }
            _ => return Ok(false),
        };
        if !simple_name(name)?.eq_ignore_ascii_case(tenant::SETTING) {
            return Ok(false);
        }
        if role.quote_style.is_none() && matches!(role.value.as_str(), "" | "all") {
            return Err(Error::unsupported("giving every session an entity group").with_hint("Use ALTER ROLE ... SET."));
        }

        if in_database.is_some() {
            return Err(Error::unsupported("binding a role in one database").with_hint("Leave out IN DATABASE."));
        }

        let mut role = self.managed_role(role)?;
        role.entity_group = match value {
            SetConfigValue::Default => None,
            _ if role.superuser => {
                return Err(err!(INVALID_OBJECT_DEFINITION, "a superuser cannot be bound to a group"));
            }
            SetConfigValue::Value(Expr::Tuple(texts)) => {
                let text = join_setting_values(tenant::SETTING, &Vec::from_iter(texts.iter().map(Expr::to_string)))?;
                Some(tenant::resolve(&text, self.scope(), &self.catalog)?.into())
            }
            _ => return Err(Error::unsupported("binding a role to the current entity group")),
        };
        self.catalog.put(role);
        Ok(true)
    }

    fn apply_setting(&self, change: &AlterRoleOperation, settings: &mut Vec<(String, String)>) -> Result<()> {
        let (name, value) = match change {
            AlterRoleOperation::Set { config_name, config_value, .. } => (simple_name(config_name)?, config_value),
            AlterRoleOperation::Reset { config_name: ResetConfig::ConfigName(name), .. } => {
                (simple_name(name)?, &SetConfigValue::Default)
            }
            _ => {
                settings.clear();
                return Ok(());
            }
        };
        let text = match value {
            SetConfigValue::Value(Expr::Tuple(texts)) => {
                join_setting_values(name, &Vec::from_iter(texts.iter().map(Expr::to_string)))?
            }
            SetConfigValue::FromCurrent => (self.context.session.settings.get(name))
                .ok_or_else(|| err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\""))?,
            _ => {
                settings.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
                return Ok(());
            }
        };
        if name.starts_with("transaction_") && name != "transaction_timeout" {
            return Err(Error::unsupported(format!("giving every session a value of {name}"))
                .with_hint(format!("Set default_{name}.")));
        }

        // The value must be one that the role could set for itself.
        let mut trial = SettingValues::new(self.role(), 0, &self.catalog);
        trial.set(name, &text, &self.catalog)?;
        let name = trial.get(name).map_or(name, |(spelling, _)| spelling);
        if let Some((_, old)) = settings.iter_mut().find(|(other, _)| other == name) {
            *old = text;
        } else if settings.len() < SETTINGS_MAX {
            settings.push((name.to_owned(), text));
        } else {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a role or database may have {SETTINGS_MAX} settings"));
        }
        Ok(())
    }
}
