//! Who may do what: ownership, grants and role membership.

use crate::{Catalog, Object};
use henge_base::{Oid, Result, err};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The grantee that stands for every role.
pub const PUBLIC: Oid = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Privilege {
    Insert,
    Select,
    Update,
    Delete,
    Truncate,
    References,
    Trigger,
    Usage,
    Create,
    Temporary,
    Connect,
}

impl Privilege {
    /// Those that make sense for an object.
    pub fn all_for(object: &Object) -> &'static [Self] {
        use Privilege::*;
        match object {
            Object::Database(_) => &[Create, Temporary, Connect],
            Object::Schema(_) => &[Usage, Create],
            Object::Table(_) | Object::View(_) => &[Insert, Select, Update, Delete, Truncate, References, Trigger],
            Object::Sequence(_) => &[Select, Update, Usage],
            Object::Role(_) => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Oid,
    pub privilege: Privilege,
    /// WITH GRANT OPTION.
    pub grantable: bool,
    /// The holder of a grant option who made this grant. `None` stands for the owner.
    pub grantor: Option<Oid>,
}

impl Grant {
    pub fn plain(grantee: Oid, privilege: Privilege) -> Self {
        Self { grantee, privilege, grantable: false, grantor: None }
    }
}

impl Catalog {
    pub fn is_superuser(&self, role: Oid) -> bool {
        self.role(role).is_some_and(|role| role.superuser)
    }

    /// The role and those that it is a member of, directly or not.
    fn memberships(&self, role: Oid, inherited_only: bool) -> BTreeSet<Oid> {
        let mut found = BTreeSet::from([role]);
        let mut unvisited = vec![role];
        while let Some(next) = unvisited.pop() {
            if let Some(member) = self.role(next).filter(|member| member.inherit || !inherited_only) {
                unvisited.extend(member.member_of.keys().filter(|group| found.insert(**group)));
            }
        }
        found
    }

    /// Whether `role` is `group` or a member of it, superuser or not.
    pub fn is_member(&self, role: Oid, group: Oid) -> bool {
        self.memberships(role, false).contains(&group)
    }

    /// Whether `role` may `SET ROLE` to `other`, or give objects to it.
    pub fn may_become(&self, role: Oid, other: Oid) -> bool {
        self.is_superuser(role) || self.is_member(role, other)
    }

    pub fn has_privileges_of(&self, role: Oid, other: Oid) -> bool {
        role == other || self.is_superuser(role) || self.memberships(role, true).contains(&other)
    }

    pub fn owns(&self, role: Oid, object: Oid) -> bool {
        self.object(object).and_then(Object::access).is_some_and(|(owner, _)| self.has_privileges_of(role, owner))
    }

    /// An owner has every privilege. So has everyone on what is not in the catalog, such as a system table.
    pub fn has_privilege(&self, role: Oid, object: Oid, privilege: Privilege) -> bool {
        let Some((owner, grants)) = self.object(object).and_then(Object::access) else { return true };
        if role == owner || self.is_superuser(role) {
            return true;
        }
        let roles = self.memberships(role, true);
        let applies = |grantee| grantee == PUBLIC || roles.contains(&grantee);
        roles.contains(&owner) || grants.iter().any(|grant| grant.privilege == privilege && applies(grant.grantee))
    }

    pub fn check_privilege(&self, role: Oid, object: Oid, privilege: Privilege) -> Result<()> {
        match self.object(object) {
            Some(found) if !self.has_privilege(role, object, privilege) => {
                Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied for {} {}", found.noun(), found.name()))
            }
            _ => Ok(()),
        }
    }

    pub fn check_owner(&self, role: Oid, object: Oid) -> Result<()> {
        match self.object(object) {
            Some(found) if !self.owns(role, object) => {
                Err(err!(INSUFFICIENT_PRIVILEGE, "must be owner of {} {}", found.noun(), found.name()))
            }
            _ => Ok(()),
        }
    }
}
