//! Which entity group a session is confined to.
//!
//! The first of these decides: the binding of the role that logged in, the group that a gRPC call has named, the binding
//! of a role that the session has taken, and the setting. Bindings are looked up anew for each statement.

use super::{Settings, Values};
use crate::tenant::{self, SETTING};
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, GroupName, NameScope};
use std::sync::Arc;

/// What the setting has been set to.
#[derive(Clone, Default)]
pub struct GroupChoice {
    pub group: Option<Arc<GroupName>>,
    text: String,
    /// Whether no statement may change it.
    is_pinned: bool,
}

impl Values {
    /// The group that the session cannot leave by the setting.
    fn fixed_group<'a>(&'a self, catalog: &'a Catalog) -> Option<&'a Arc<GroupName>> {
        let pinned = self.group_choice.group.as_ref().filter(|_| self.group_choice.is_pinned);
        let mut taken = [self.session_role, self.role].into_iter().filter(|role| *role != self.login_role);
        let binding_of = |role: Oid| catalog.binding_of(role);
        binding_of(self.login_role).or(pinned).or_else(|| taken.find_map(binding_of))
    }

    /// The group that a statement is confined to.
    pub fn entity_group(&self, catalog: &Catalog) -> Option<Arc<GroupName>> {
        self.fixed_group(catalog).or(self.group_choice.group.as_ref()).cloned()
    }

    /// Returns the text to show.
    pub(super) fn choose_group(&mut self, text: String, catalog: &Catalog) -> Result<String> {
        let scope = NameScope { database: self.database, role: self.role, search_path: &self.search_path };
        let group = (!text.is_empty()).then(|| tenant::resolve(&text, scope, catalog).map(Arc::new)).transpose()?;
        match self.fixed_group(catalog) {
            None => self.group_choice = GroupChoice { group, text, is_pinned: false },
            Some(fixed) if group.as_ref() == Some(fixed) => {}
            Some(fixed) => {
                let name = fixed.describe(catalog);
                return Err(err!(INSUFFICIENT_PRIVILEGE, "the session is bound to entity group {name}"));
            }
        }
        Ok(self.group_text(catalog))
    }

    fn group_text(&self, catalog: &Catalog) -> String {
        self.fixed_group(catalog).map_or_else(|| self.group_choice.text.clone(), |fixed| fixed.describe(catalog))
    }

    /// Has SHOW agree with the session's roles.
    pub(super) fn show_group(&mut self, catalog: &Catalog) {
        match self.group_text(catalog) {
            text if text.is_empty() => drop(self.texts.remove(SETTING)),
            text => drop(self.texts.insert(SETTING.to_owned(), text)),
        }
    }

    /// A text that sets the setting as it is now. For the entity group, it does so under any search path.
    pub fn restoring_text(&self, name: &str, catalog: &Catalog) -> String {
        match self.entity_group(catalog).filter(|_| name.eq_ignore_ascii_case(SETTING)) {
            Some(group) => group.describe(catalog),
            None => self.text(name).to_owned(),
        }
    }
}

impl Settings {
    pub(super) fn reset_group(&mut self, local: bool, catalog: &Catalog) -> Result<()> {
        let initial = self.initial.group_choice.clone();
        self.change(local, |values| {
            values.group_choice = initial.clone();
            values.show_group(catalog);
            Ok(())
        })
    }

    /// For a session that has run no statement yet: confines it to a group for good.
    pub fn pin_group(&mut self, text: &str, catalog: &Catalog) -> Result<()> {
        let mut values = Values::clone(&self.initial);
        let scope = NameScope { database: values.database, role: values.role, search_path: &values.search_path };
        let group = Some(Arc::new(tenant::resolve(text, scope, catalog)?));
        values.set(SETTING, text, catalog)?;
        values.group_choice = GroupChoice { group, text: text.to_owned(), is_pinned: true };
        *self = Self::new(values);
        Ok(())
    }
}
