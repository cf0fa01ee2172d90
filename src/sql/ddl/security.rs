//! Default privileges, and the statements that act on all that a role owns.

use super::Editor;
use super::grant::{add_grant, remove_grant};
use crate::parse::{Identifier, PrivilegeChange, SecurityDdl};
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, DefaultPrivileges, DefaultsFor, Grant, Object, Privilege};
use std::sync::Arc;

impl Editor {
    /// Returns the command tag.
    pub fn change_security(&mut self, statement: &SecurityDdl) -> Result<&'static str> {
        let (outcome, tag) = match statement {
            SecurityDdl::CreatePolicy { policy, permissive, command, clauses } => {
                (self.create_policy(policy, *permissive, *command, clauses), "CREATE POLICY")
            }
            SecurityDdl::AlterPolicy { policy, clauses } => (self.alter_policy(policy, clauses), "ALTER POLICY"),
            SecurityDdl::RenamePolicy { policy, new_name } => (self.rename_policy(policy, new_name), "ALTER POLICY"),
            SecurityDdl::DropPolicy { policy, if_exists } => (self.drop_policy(policy, *if_exists), "DROP POLICY"),
            SecurityDdl::DefaultPrivileges { creators, schemas, kind, change } => {
                (self.alter_default_privileges(creators, schemas, *kind, change), "ALTER DEFAULT PRIVILEGES")
            }
            SecurityDdl::DropOwned { roles, cascade } => (self.drop_owned(roles, *cascade), "DROP OWNED"),
            SecurityDdl::ReassignOwned { roles, heir } => (self.reassign_owned(roles, heir), "REASSIGN OWNED"),
        };
        outcome.map(|()| tag)
    }

    fn default_privileges(&self) -> Vec<DefaultPrivileges> {
        let database = self.catalog.database(self.scope().database);
        database.map(|database| database.default_privileges.clone()).unwrap_or_default()
    }

    /// Keeps those that still say something.
    fn put_default_privileges(&mut self, mut all: Vec<DefaultPrivileges>) {
        all.retain(|it| {
            it.grants != it.kind.initial_grants(it.schema)
                && it.schema.is_none_or(|id| self.catalog.schema(id).is_some())
        });
        if all != self.default_privileges() {
            self.edit(self.scope().database, |object| {
                if let Object::Database(database) = object {
                    Arc::make_mut(database).default_privileges = all;
                }
            });
        }
    }

    fn alter_default_privileges(
        &mut self,
        creators: &[Identifier],
        schemas: &[Identifier],
        kind: DefaultsFor,
        change: &PrivilegeChange,
    ) -> Result<()> {
        if kind == DefaultsFor::Schemas && !schemas.is_empty() {
            let message = "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS";
            return Err(err!(INVALID_GRANT_OPERATION, "{message}"));
        }
        self.require_own_name(&change.grantor)?;
        let mut creators = creators.iter().map(|name| self.role_to_become(name)).collect::<Result<Vec<_>>>()?;
        creators.extend(creators.is_empty().then(|| self.role()));
        let mut schemas = schemas.iter().map(|it| self.schema_id(&it.value).map(Some)).collect::<Result<Vec<_>>>()?;
        schemas.extend(schemas.is_empty().then_some(None));
        let changed = self.default_grants(kind, change)?;

        let mut all = self.default_privileges();
        for (creator, schema) in creators.iter().flat_map(|creator| schemas.iter().map(move |it| (*creator, *it))) {
            let place = all.iter().position(|it| (it.creator, it.schema, it.kind) == (creator, schema, kind));
            let mut entry = match place {
                Some(place) => all.remove(place),
                None => DefaultPrivileges {
                    id: self.catalog.allocate_id(),
                    creator,
                    schema,
                    kind,
                    grants: kind.initial_grants(schema),
                },
            };
            for grant in &changed {
                match change.grant {
                    true => add_grant(creator, &mut entry.grants, *grant, change.option)?,
                    false => remove_grant(creator, &mut entry.grants, *grant, change.option, change.cascade)?,
                }
            }
            // A schema's defaults can only add to the database's.
            entry.grants.retain(|grant| schema.is_none() || !grant.is_renunciation());
            all.push(entry);
        }
        self.put_default_privileges(all);
        Ok(())
    }

    fn default_grants(&self, kind: DefaultsFor, change: &PrivilegeChange) -> Result<Vec<Grant>> {
        let mut grants = Vec::new();
        for (privilege, columns) in &change.privileges {
            if !columns.is_empty() {
                return Err(err!(INVALID_GRANT_OPERATION, "default privileges cannot be set for columns"));
            }
            for privilege in super::grant::chosen(*privilege, kind.privileges(), "these objects")? {
                for grantee in &change.grantees {
                    grants.push(Grant::plain(self.role_or_public(grantee)?, privilege));
                }
            }
        }
        Ok(grants)
    }

    /// Ends a statement: gives the objects that it made their default privileges, and forgets the grants on the columns
    /// and the defaults for the schemas that it dropped.
    pub fn update_grants(&mut self) {
        let defaults = self.default_privileges();
        let touched = self.catalog.touched_since(&self.before);
        let made = touched.iter().filter(|id| self.before.object(**id).is_none());
        let made = made.filter_map(|id| self.catalog.object(*id).cloned());
        for mut object in Vec::from_iter(made.filter(|_| !defaults.is_empty())) {
            let (kind, schema) = (DefaultsFor::of(&object), object.parent());
            let Some((owner, grants)) = object.access_mut() else { continue };
            let applies = |it: &&DefaultPrivileges| {
                it.creator == *owner && Some(it.kind) == kind && it.schema.is_none_or(|own| own == schema)
            };
            // The defaults of the whole database take the place of those that are built in.
            if kind == Some(DefaultsFor::Routines)
                && defaults.iter().filter(applies).any(|entry| entry.schema.is_none())
            {
                grants.clear();
            }
            for grant in defaults.iter().filter(applies).flat_map(|entry| &entry.grants) {
                match grants.iter_mut().find(|held| (held.grantee, held.privilege) == (grant.grantee, grant.privilege))
                {
                    Some(held) => held.grantable |= grant.grantable,
                    None => grants.push(*grant),
                }
            }
            self.catalog.put(object);
        }
        self.put_default_privileges(defaults);

        let now = self.catalog.clone();
        for table in touched.iter().filter_map(|id| now.table(*id)) {
            let stands = |grant: &Grant| grant.column.is_none_or(|id| table.columns.iter().any(|it| it.id == id));
            if !table.grants.iter().all(stands) {
                self.edit(table.id, |object| object.access_mut().into_iter().for_each(|it| it.1.retain(stands)));
            }
        }
    }

    /// The roles, whose privileges the statement's role must have.
    fn roles_to_act_for(&self, names: &[Identifier], verb: &str) -> Result<Vec<Oid>> {
        let find = |name| match self.find_role(name)?.id {
            role if self.catalog.has_privileges_of(self.role(), role) => Ok(role),
            _ => Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to {verb} objects")),
        };
        names.iter().map(find).collect()
    }

    /// The objects of this database, and all databases, that one of the roles owns.
    fn owned_by(&self, roles: &[Oid]) -> Result<Vec<Oid>> {
        if roles.contains(&BOOTSTRAP_ROLE) {
            let message = "cannot take its objects from the cluster's first role, because the system needs them";
            return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "{message}"));
        }
        let is_owned = |object: &&Object| object.access().is_some_and(|(owner, _)| roles.contains(&owner));
        Ok(self.objects_naming(roles).filter(is_owned).map(Object::id).collect())
    }

    /// Oldest first, the objects of this database, and all databases, that may name one of the roles.
    fn objects_naming(&self, roles: &[Oid]) -> impl Iterator<Item = &Object> {
        let is_here = |object: &Object| self.catalog.database_of(object.id()) == Some(self.scope().database);
        let mut near = Vec::from_iter(roles.iter().flat_map(|role| self.catalog.mentioning(*role)));
        near.sort_by_key(|object| object.id());
        near.dedup_by_key(|object| object.id());
        near.into_iter().filter(move |object| matches!(object, Object::Database(_)) || is_here(object))
    }

    fn reassign_owned(&mut self, names: &[Identifier], heir: &Identifier) -> Result<()> {
        let roles = self.roles_to_act_for(names, "reassign")?;
        let heir = self.roles_to_act_for(std::slice::from_ref(heir), "reassign")?[0];
        for id in self.owned_by(&roles)? {
            if let Some(relation) = self.catalog.relation(id).filter(|_| !self.catalog.is_superuser(self.role()))
                && !roles.iter().any(|role| self.catalog.owns(*role, relation.schema()))
            {
                self.catalog.check_privilege(heir, relation.schema(), Privilege::Create)?;
            }
            self.edit(id, |object| object.access_mut().into_iter().for_each(|(owner, _)| *owner = heir));
        }
        self.reassign_collations(&roles, heir);
        Ok(())
    }

    fn drop_owned(&mut self, names: &[Identifier], cascade: bool) -> Result<()> {
        let roles = self.roles_to_act_for(names, "drop")?;
        let mut doomed = self.owned_by(&roles)?;
        doomed.retain(|id| self.catalog.database(*id).is_none());
        self.drops_broken_views = cascade;
        self.remove_all(doomed, cascade)?;
        self.remove_collations_of(&roles, cascade)?;

        // As in PostgreSQL, a grant or a policy stays unless the statement's role could have taken it away singly.
        let mine = self.objects_naming(&roles).filter(|object| self.catalog.owns(self.role(), object.id()));
        for mut object in Vec::from_iter(mine.cloned()) {
            if let Some((_, grants)) = object.access_mut() {
                grants.retain(|grant| !roles.contains(&grant.grantee));
                super::grant::remove_unsupported(grants);
            }
            if let Object::Table(table) = &mut object {
                let policies = &mut Arc::make_mut(table).row_security.policies;
                policies.iter_mut().for_each(|policy| policy.roles.retain(|role| !roles.contains(role)));
                policies.retain(|policy| !policy.roles.is_empty());
            }
            if self.catalog.object(object.id()) != Some(&object) {
                self.catalog.put(object);
            }
        }

        let mut defaults = self.default_privileges();
        defaults.retain(|entry| !roles.contains(&entry.creator));
        defaults.iter_mut().for_each(|entry| entry.grants.retain(|grant| !roles.contains(&grant.grantee)));
        self.put_default_privileges(defaults);
        Ok(())
    }
}
