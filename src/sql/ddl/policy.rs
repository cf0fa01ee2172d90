//! CREATE, ALTER and DROP POLICY, and what a change to the relations that a policy reads does to it.
//!
//! A condition is stored as text. It is studied as the WHERE of a query over its table, so all that keeps the text of a
//! view true serves here too. Only the columns of its own table are renamed in place, as they have no FROM to alias.

use super::Editor;
use super::editor::require_plain;
use super::view::require_same_meaning;
use crate::bind::stored::{condition_of, identifier, print, rename_own_columns, respell, study, unrestricted_scope};
use crate::functions::SessionContext;
use crate::parse::{PolicyClauses, PolicyName, name_parts};
use henge_base::{Oid, Result, SqlState, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, PUBLIC, Policy, Privilege, Table};
use std::collections::BTreeSet;

pub(super) fn as_query(condition: &str, table: &Table, catalog: &Catalog) -> String {
    let (schema, name) = (identifier(catalog.schema_name(table.schema)), identifier(&table.name));
    format!("SELECT 1 FROM {schema}.{name} WHERE {condition}")
}

fn place_of(table: &Table, name: &str) -> Result<usize> {
    let place = table.row_security.policies.iter().position(|policy| policy.name == name);
    place.ok_or_else(|| err!(UNDEFINED_OBJECT, "policy \"{name}\" for table \"{}\" does not exist", table.name))
}

impl Editor {
    pub fn create_policy(
        &mut self,
        named: &PolicyName,
        permissive: bool,
        command: Option<Privilege>,
        clauses: &PolicyClauses,
    ) -> Result<()> {
        let table = self.owned_table(&named.table)?;
        require_plain(&table)?;
        let (id, name) = (self.catalog.allocate_id(), named.name.clone());
        let (roles, depends_on) = (vec![PUBLIC], Vec::new());
        let mut policy = Policy { id, name, command, permissive, roles, using: None, check: None, depends_on };
        self.apply_clauses(&mut policy, &table, clauses)?;
        self.add_policy(table, policy)
    }

    pub fn alter_policy(&mut self, named: &PolicyName, clauses: &PolicyClauses) -> Result<()> {
        let (table, mut policy) = self.take_policy(named)?;
        self.apply_clauses(&mut policy, &table, clauses)?;
        self.add_policy(table, policy)
    }

    pub fn rename_policy(&mut self, named: &PolicyName, new_name: &str) -> Result<()> {
        let (table, policy) = self.take_policy(named)?;
        self.add_policy(table, Policy { name: new_name.to_owned(), ..policy })
    }

    pub fn drop_policy(&mut self, named: &PolicyName, if_exists: bool) -> Result<()> {
        match self.take_policy(named) {
            Ok((table, _)) => self.put_table(table),
            Err(error) => {
                let missing = [SqlState::UNDEFINED_OBJECT, SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME];
                self.excuse(if_exists && missing.contains(&error.code), error)?;
            }
        }
        Ok(())
    }

    /// A policy, and a copy of its table without it.
    fn take_policy(&self, named: &PolicyName) -> Result<(Table, Policy)> {
        let mut table = (**self.catalog.resolve_table(self.scope(), &name_parts(&named.table))?).clone();
        let policy = table.row_security.policies.remove(place_of(&table, &named.name)?);
        self.catalog.check_owner(self.role(), table.id)?;
        Ok((table, policy))
    }

    fn add_policy(&mut self, mut table: Table, policy: Policy) -> Result<()> {
        table.require_writable()?;
        let Err(place) = table.row_security.policies.binary_search_by(|other| other.name.cmp(&policy.name)) else {
            return Err(err!(
                DUPLICATE_OBJECT,
                "policy \"{}\" for table \"{}\" already exists",
                policy.name,
                table.name
            ));
        };
        table.row_security.policies.insert(place, policy);
        self.put_table(table);
        Ok(())
    }

    fn apply_clauses(&self, policy: &mut Policy, table: &Table, clauses: &PolicyClauses) -> Result<()> {
        match policy.command {
            Some(Privilege::Select | Privilege::Delete) if clauses.check.is_some() => {
                return Err(err!(SYNTAX_ERROR, "WITH CHECK cannot be applied to SELECT or DELETE"));
            }
            Some(Privilege::Insert) if clauses.using.is_some() => {
                return Err(err!(SYNTAX_ERROR, "only WITH CHECK expression allowed for INSERT"));
            }
            _ => {}
        }
        if let Some(names) = &clauses.roles {
            let roles: BTreeSet<Oid> = names.iter().map(|name| self.role_or_public(name)).collect::<Result<_>>()?;
            policy.roles = if roles.contains(&PUBLIC) { vec![PUBLIC] } else { roles.into_iter().collect() };
        }

        let mut depends_on = BTreeSet::new();
        for (stored, given) in [(&mut policy.using, &clauses.using), (&mut policy.check, &clauses.check)] {
            let Some(text) = given.clone().map(print).or(stored.take()) else { continue };
            let (mut query, mut findings) = study(&as_query(&text, table, &self.catalog), &self.session())?;
            // The first is the table itself, in the FROM that is no part of the condition.
            findings.relations.pop_first();
            depends_on.extend(self.pin_query(&mut query, &findings));
            *stored = Some(print(condition_of(*query)?));
        }
        policy.depends_on = depends_on.into_iter().collect();
        Ok(())
    }

    /// Brings the text of policies up to date with what the statement changed, and refuses what would break one.
    pub fn update_policies(&mut self) -> Result<()> {
        let before = self.before.clone();
        let users = self.users_of_changes().into_iter().filter_map(|id| before.table(id));
        for old in users.filter(|table| !table.row_security.policies.is_empty()) {
            let Ok(mut table) = self.table(old.id) else { continue };
            let mut kept = Vec::new();
            for policy in &table.row_security.policies {
                let has_changed = |id: &Oid| self.catalog.object(*id).is_none() || self.looks_different(*id);
                match policy.depends_on.iter().chain([&old.id]).any(has_changed) {
                    true => kept.extend(self.updated_policy(policy.clone(), old, &table)?),
                    false => kept.push(policy.clone()),
                }
            }
            if kept != table.row_security.policies {
                table.row_security.policies = kept;
                self.put_table(table);
            }
        }
        Ok(())
    }

    /// `None` if the policy goes with something that it needs.
    fn updated_policy(&mut self, mut policy: Policy, old: &Table, new: &Table) -> Result<Option<Policy>> {
        let dependent = format!("policy {} on table {}", policy.name, old.name);
        let now = SessionContext { role: BOOTSTRAP_ROLE, ..self.session() };
        let earlier = SessionContext { catalog: self.before.clone(), ..now.clone() };
        let gone = policy.depends_on.iter().find(|id| self.catalog.object(**id).is_none());
        let mut lost = gone.map(|id| self.before.title(*id));

        for text in policy.using.iter_mut().chain(&mut policy.check) {
            let (mut query, findings) = study(&as_query(text, old, &self.before), &earlier)?;
            lost = lost.or(self.lost_dependency(&findings, &dependent, "in a policy definition")?);
            if let Some(subject) = &lost {
                return self.require_cascade(self.drops_broken_views, subject, &dependent).map(|()| None);
            }

            respell(&mut query, &findings, &self.before, unrestricted_scope(&self.before, old.id), &self.catalog);
            let mut condition = condition_of(*query)?;
            rename_own_columns(&mut condition, &findings, old, new);
            *text = print(condition);
            require_same_meaning(&as_query(text, new, &self.catalog), &dependent, &findings, &now)?;
        }
        Ok(Some(policy))
    }
}
