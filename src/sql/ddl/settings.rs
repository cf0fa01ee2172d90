//! The settings with which the sessions of a role, or in a database, begin.

use super::Editor;
use crate::parse::{SettingChange, StoredSetting};
use crate::session::{SettingValues, join_setting_values};
use crate::tenant;
use henge_base::{Error, Result, err};
use henge_catalog::{Database, PUBLIC};

const SETTINGS_MAX: usize = 100;

impl Editor {
    pub fn change_setting(&mut self, setting: &StoredSetting) -> Result<()> {
        let StoredSetting { role, database, change, .. } = setting;
        if let SettingChange::Set { name, .. } | SettingChange::SetFromCurrent(name) | SettingChange::Reset(name) =
            change
            && name.eq_ignore_ascii_case(tenant::SETTING)
        {
            return self.change_binding(setting);
        }
        let role = match role {
            None => None,
            Some(name) if self.find_role(name)?.id == self.role() => Some(self.find_role(name)?),
            Some(name) => Some(self.managed_role(name)?),
        };
        let Some(database) = database else {
            let Some(mut role) = role else {
                return Err(Error::unsupported("ALTER ROLE ALL").with_hint("Use ALTER DATABASE ... SET."));
            };
            self.apply_setting(change, &mut role.settings)?;
            self.catalog.put(role);
            return Ok(());
        };

        let id = self.database_id(&database.value)?;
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
    fn change_binding(&mut self, StoredSetting { role, database, change, .. }: &StoredSetting) -> Result<()> {
        let Some(role) = role else {
            return Err(Error::unsupported("giving every session an entity group").with_hint("Use ALTER ROLE ... SET."));
        };
        if database.is_some() {
            return Err(Error::unsupported("binding a role in one database").with_hint("Leave out IN DATABASE."));
        }

        let mut role = self.managed_role(role)?;
        role.entity_group = match change {
            SettingChange::Reset(_) | SettingChange::ResetAll => None,
            _ if role.superuser => {
                return Err(err!(INVALID_OBJECT_DEFINITION, "a superuser cannot be bound to a group"));
            }
            SettingChange::Set { values, .. } => {
                let text = join_setting_values(tenant::SETTING, values)?;
                Some(tenant::resolve(&text, self.scope(), &self.catalog)?.into())
            }
            SettingChange::SetFromCurrent(_) => {
                return Err(Error::unsupported("binding a role to the current entity group"));
            }
        };
        self.catalog.put(role);
        Ok(())
    }

    fn apply_setting(&self, change: &SettingChange, settings: &mut Vec<(String, String)>) -> Result<()> {
        let (name, text) = match change {
            SettingChange::Set { name, values } => (name.as_str(), join_setting_values(name, values)?),
            SettingChange::SetFromCurrent(name) => {
                let unknown = || err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"");
                (name.as_str(), self.context.session.settings.get(name).ok_or_else(unknown)?)
            }
            SettingChange::Reset(name) => {
                settings.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
                return Ok(());
            }
            SettingChange::ResetAll => {
                settings.clear();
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
