//! Roles, their passwords and their memberships.

use super::Editor;
use super::drop::describe;
use crate::parse::{Identifier, Membership, RoleDdl, RoleOption};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{BOOTSTRAP_ROLE, Database, Object, PUBLIC, Role, ScramVerifier};
use henge_value::{DataType, Value, datetime};

fn denied(action: &str) -> Error {
    err!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}")
}

impl Editor {
    /// Returns the command tag.
    pub fn role_statement(&mut self, statement: &RoleDdl) -> Result<&'static str> {
        let (outcome, tag) = match statement {
            RoleDdl::Create { name, options, memberships } => {
                (self.create_role(name, options, memberships), "CREATE ROLE")
            }
            RoleDdl::Alter { name, options } => (self.alter_role(name, options), "ALTER ROLE"),
            RoleDdl::Rename { old, new } => (self.rename_role(old, new), "ALTER ROLE"),
            RoleDdl::Drop { names, if_exists } => (self.drop_roles(names, *if_exists), "DROP ROLE"),
            RoleDdl::Membership(change) if change.grant => (self.change_membership(change), "GRANT ROLE"),
            RoleDdl::Membership(change) => (self.change_membership(change), "REVOKE ROLE"),
            RoleDdl::Setting(setting) => (self.change_setting(setting), setting.tag),
        };
        outcome.map(|()| tag)
    }

    /// By name, or as CURRENT_USER and the like.
    pub fn find_role(&self, name: &Identifier) -> Result<Role> {
        let role = match name.value.as_str() {
            "current_user" | "current_role" if name.quote_style.is_none() => self.catalog.role(self.role()),
            "session_user" if name.quote_style.is_none() => self.catalog.role(self.context.session.session_role),
            name => self.catalog.role_named(name),
        };
        role.map(|role| (**role).clone())
            .ok_or_else(|| err!(UNDEFINED_OBJECT, "role \"{}\" does not exist", name.value))
    }

    pub fn role_or_public(&self, name: &Identifier) -> Result<Oid> {
        if name.value == "public" { Ok(PUBLIC) } else { Ok(self.find_role(name)?.id) }
    }

    /// A role that may be made the owner of something.
    pub fn role_to_become(&self, name: &Identifier) -> Result<Oid> {
        let role = self.find_role(name)?;
        match self.catalog.may_become(self.role(), role.id) {
            true => Ok(role.id),
            false => Err(err!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{}\"", role.name)),
        }
    }

    /// CREATEROLE reaches every role but those through which a superuser, or one with BYPASSRLS, can be reached.
    fn may_manage(&self, role: &Role) -> bool {
        let is_special = |role: &Role| role.superuser || role.bypass_row_security;
        let is_privileged = is_special(role)
            || self.catalog.roles().any(|other| is_special(other) && self.catalog.is_member(role.id, other.id));
        self.catalog.role(self.role()).is_some_and(|me| me.superuser || me.create_role && !is_privileged)
    }

    pub fn managed_role(&self, name: &Identifier) -> Result<Role> {
        Some(self.find_role(name)?).filter(|role| self.may_manage(role)).ok_or_else(|| denied("change role"))
    }

    fn require_free_role(&self, name: &str) -> Result<()> {
        if name.starts_with("pg_") || ["public", "none", "current_user", "current_role", "session_user"].contains(&name)
        {
            return Err(err!(RESERVED_NAME, "role name \"{name}\" is reserved"));
        }
        match self.catalog.role_named(name) {
            Some(_) => Err(err!(DUPLICATE_OBJECT, "role \"{name}\" already exists")),
            None => Ok(()),
        }
    }

    fn create_role(&mut self, name: &Identifier, options: &[RoleOption], memberships: &[Membership]) -> Result<()> {
        let mut role = Role::new(self.catalog.allocate_id(), &name.value);
        options.iter().try_for_each(|option| self.set_option(&mut role, option))?;
        if !self.may_manage(&role) {
            return Err(denied("create role"));
        }
        self.require_free_role(&role.name)?;
        self.catalog.put(role);
        memberships.iter().try_for_each(|membership| self.change_membership(membership))
    }

    fn set_option(&self, role: &mut Role, option: &RoleOption) -> Result<()> {
        match option {
            RoleOption::Login(allowed) => role.login = *allowed,
            RoleOption::Inherit(inherits) => role.inherit = *inherits,
            RoleOption::Superuser(allowed) => role.superuser = *allowed,
            RoleOption::CreateDatabase(allowed) => role.create_database = *allowed,
            RoleOption::CreateRole(allowed) => role.create_role = *allowed,
            RoleOption::BypassRowSecurity(allowed) => role.bypass_row_security = *allowed,
            RoleOption::Password(text) => role.password = self.verifier(text.as_deref().unwrap_or_default())?,
            RoleOption::ValidUntil(moment) => {
                let moment = Value::parse_text(moment, DataType::TIMESTAMPTZ, &*self.context.session)?;
                let micros = Some(moment.as_micros()?).filter(|micros| *micros != i64::MAX);
                role.valid_until = micros.map(|micros| micros.saturating_sub(datetime::from_unix_micros(0)));
            }
        }
        Ok(())
    }

    fn verifier(&self, password: &str) -> Result<Option<ScramVerifier>> {
        if password.strip_prefix("md5").is_some_and(|hash| hash.len() == 32 && hex::decode(hash).is_ok()) {
            return Err(Error::unsupported("an MD5 password"));
        }
        let env = &self.context.session.env;
        let salt = [env.random().to_be_bytes(), env.random().to_be_bytes()].concat();
        Ok((!password.is_empty())
            .then(|| ScramVerifier::parse(password).unwrap_or_else(|| ScramVerifier::new(password, &salt))))
    }

    fn rename_role(&mut self, old: &Identifier, new: &Identifier) -> Result<()> {
        let role = self.find_role(old)?;
        if role.id == self.context.session.session_role {
            return Err(err!(FEATURE_NOT_SUPPORTED, "session user cannot be renamed"));
        }
        self.require_free_role(&new.value)?;
        if !self.may_manage(&role) {
            return Err(denied("alter role"));
        }
        self.catalog.put(Role { name: new.value.clone(), ..role });
        Ok(())
    }

    fn alter_role(&mut self, name: &Identifier, options: &[RoleOption]) -> Result<()> {
        let mut role = self.find_role(name)?;
        let is_own_password = role.id == self.role() && matches!(options, [RoleOption::Password(_)]);
        let was_manageable = self.may_manage(&role);
        options.iter().try_for_each(|option| self.set_option(&mut role, option))?;
        let is_allowed = is_own_password || was_manageable && self.may_manage(&role);
        if !is_allowed || role.id == BOOTSTRAP_ROLE && !role.superuser {
            return Err(denied("alter role"));
        }
        self.catalog.put(role);
        Ok(())
    }

    fn change_membership(&mut self, change: &Membership) -> Result<()> {
        for (group, member) in change.groups.iter().flat_map(|group| change.members.iter().map(move |it| (group, it))) {
            let (group, mut member) = (self.find_role(group)?, self.find_role(member)?);
            let is_admin = |role: &Role| {
                role.member_of.get(&group.id) == Some(&true) && self.catalog.is_member(self.role(), role.id)
            };
            if !self.may_manage(&group) && (group.superuser || !self.catalog.roles().any(|role| is_admin(role))) {
                return Err(err!(INSUFFICIENT_PRIVILEGE, "must have admin option on role \"{}\"", group.name));
            }
            if change.grant && self.catalog.is_member(group.id, member.id) {
                return Err(err!(
                    INVALID_GRANT_OPERATION,
                    "role \"{}\" is a member of role \"{}\"",
                    group.name,
                    member.name
                ));
            }
            match (change.grant, change.admin) {
                (true, admin) => *member.member_of.entry(group.id).or_default() |= admin,
                (false, true) => drop(member.member_of.entry(group.id).and_modify(|admin| *admin = false)),
                (false, false) => drop(member.member_of.remove(&group.id)),
            }
            self.catalog.put(member);
        }
        Ok(())
    }

    fn drop_roles(&mut self, names: &[Identifier], if_exists: bool) -> Result<()> {
        for name in names {
            match self.managed_role(&Identifier::with_quote('"', &name.value)) {
                Ok(role) => self.drop_role(&role)?,
                Err(error) => self.excuse(if_exists && error.code == SqlState::UNDEFINED_OBJECT, error)?,
            }
        }
        Ok(())
    }

    fn drop_role(&mut self, role: &Role) -> Result<()> {
        if [self.role(), self.context.session.session_role].contains(&role.id) {
            return Err(err!(OBJECT_IN_USE, "current user cannot be dropped"));
        }
        let tie = |object: &Object| match object.access()? {
            (owner, _) if owner == role.id => Some(format!("owner of {}", describe(object))),
            (_, grants) => {
                let is_involved = grants.iter().any(|it| it.grantee == role.id || it.grantor == Some(role.id));
                is_involved.then(|| format!("privileges for {}", describe(object)))
            }
        };
        let near = self.catalog.mentioning(role.id);
        let mut ties: Vec<String> = near.iter().copied().filter_map(tie).collect();
        for table in near.iter().filter_map(|object| self.catalog.table(object.id())) {
            let policies = table.row_security.policies.iter().filter(|policy| policy.roles.contains(&role.id));
            ties.extend(policies.map(|policy| format!("target of policy {} on table {}", policy.name, table.name)));
        }
        for database in near.iter().filter_map(|object| self.catalog.database(object.id())) {
            let owned = database.collations.iter().filter(|collation| collation.owner == role.id);
            ties.extend(owned.map(|collation| format!("owner of collation {}", collation.name)));
            let mut defaults = database.default_privileges.iter();
            if defaults.any(|it| it.creator == role.id || it.grants.iter().any(|grant| grant.grantee == role.id)) {
                ties.push(format!("default privileges in database {}", database.name));
            }
        }
        if role.id == BOOTSTRAP_ROLE || !ties.is_empty() {
            return Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "role \"{}\" cannot be dropped because some objects depend on it",
                role.name
            )
            .with_detail(ties.join("\n")));
        }
        let catalog = self.catalog.clone();
        let near = Vec::from_iter(catalog.mentioning(role.id).into_iter().map(Object::id));
        for member in
            near.iter().filter_map(|id| catalog.role(*id)).filter(|other| other.member_of.contains_key(&role.id))
        {
            let mut member = (**member).clone();
            member.member_of.remove(&role.id);
            self.catalog.put(member);
        }
        for database in near
            .iter()
            .filter_map(|id| catalog.database(*id))
            .filter(|database| database.settings.contains_key(&role.id))
        {
            let mut database = Database::clone(database);
            database.settings.remove(&role.id);
            self.catalog.put(database);
        }
        self.catalog.remove(role.id);
        Ok(())
    }
}
