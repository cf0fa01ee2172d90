//! Who may do what: ownership, grants and role membership.
//!
//! Every answer fails closed. What is not in the catalog, such as a dropped table or column, is for superusers alone,
//! and a role that is not in it may do nothing.

use crate::{Catalog, Column, ColumnId, Object, Relation};
use henge_base::{Error, Oid, Result, err};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The grantee that stands for every role.
pub const PUBLIC: Oid = 0;
/// No role has this id. A grant to it records that the object's owner, whoever that is, has given the privilege up.
const RENOUNCED: Oid = Oid::MAX;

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
    /// On a root table. It is no part of ALL, and not even the owner has it without a grant.
    Erase,
    Execute,
}

impl Privilege {
    /// Those that can be granted on single columns.
    pub const OF_COLUMNS: &[Self] = &[Self::Insert, Self::Select, Self::Update, Self::References];

    /// Those that make sense for an object.
    pub fn all_for(object: &Object) -> &'static [Self] {
        use Privilege::*;
        match object {
            Object::Database(_) => &[Create, Temporary, Connect],
            Object::Schema(_) => DefaultsFor::Schemas.privileges(),
            Object::Table(_) | Object::View(_) => DefaultsFor::Tables.privileges(),
            Object::Sequence(_) => DefaultsFor::Sequences.privileges(),
            Object::UserType(_) => &[Usage],
            Object::Routine(_) => &[Execute],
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
    /// The one column that it is for. Those of a view are numbered by their places, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<ColumnId>,
}

/// The grants that objects of one kind begin with, when one role makes them in a database or in one of its schemas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DefaultPrivileges {
    pub id: Oid,
    pub creator: Oid,
    pub schema: Option<Oid>,
    pub kind: DefaultsFor,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DefaultsFor {
    /// Views and queues too.
    Tables,
    Sequences,
    Schemas,
    Routines,
}

impl DefaultsFor {
    pub fn of(object: &Object) -> Option<Self> {
        match object {
            Object::Table(_) | Object::View(_) => Some(Self::Tables),
            Object::Sequence(_) => Some(Self::Sequences),
            Object::Schema(_) => Some(Self::Schemas),
            Object::Routine(_) => Some(Self::Routines),
            _ => None,
        }
    }

    pub fn privileges(self) -> &'static [Privilege] {
        use Privilege::*;
        match self {
            Self::Tables => &[Insert, Select, Update, Delete, Truncate, References, Trigger],
            Self::Sequences => &[Select, Update, Usage],
            Self::Schemas => &[Usage, Create],
            Self::Routines => &[Execute],
        }
    }

    /// The defaults of a schema, or of a whole database, until they are altered.
    pub fn initial_grants(self, schema: Option<Oid>) -> Vec<Grant> {
        if self == Self::Routines && schema.is_none() { crate::Routine::default_grants() } else { Vec::new() }
    }
}

impl Grant {
    pub fn plain(grantee: Oid, privilege: Privilege) -> Self {
        Self { grantee, privilege, grantable: false, grantor: None, column: None }
    }

    pub fn covers(&self, column: ColumnId) -> bool {
        self.column.is_none_or(|own| own == column)
    }

    /// The entry that takes a privilege from the owner, who otherwise has them all.
    pub fn renunciation(privilege: Privilege) -> Self {
        Self::plain(RENOUNCED, privilege)
    }

    pub fn is_renunciation(&self) -> bool {
        self.grantee == RENOUNCED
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
        self.present()
            .object(object)
            .and_then(Object::access)
            .is_some_and(|(owner, _)| self.has_privileges_of(role, owner))
    }

    pub fn has_privilege(&self, role: Oid, object: Oid, privilege: Privilege) -> bool {
        self.holds(role, object, privilege, |grant| grant.column.is_none())
    }

    /// On the whole relation, or on that column of it.
    pub fn has_column_privilege(&self, role: Oid, relation: Oid, column: ColumnId, privilege: Privilege) -> bool {
        self.holds(role, relation, privilege, |grant| grant.covers(column))
    }

    pub fn has_any_column_privilege(&self, role: Oid, relation: Oid, privilege: Privilege) -> bool {
        self.holds(role, relation, privilege, |_| true)
    }

    /// Whether the role has the privilege as a superuser, as the owner, or by a grant that `counts`.
    fn holds(&self, role: Oid, object: Oid, privilege: Privilege, counts: impl Fn(&Grant) -> bool) -> bool {
        self.present().is_granted(role, object, privilege, counts) && self.lets_through(role, object)
    }

    fn is_granted(&self, role: Oid, object: Oid, privilege: Privilege, counts: impl Fn(&Grant) -> bool) -> bool {
        match self.role(role) {
            Some(found) if found.superuser => return true,
            None if role != PUBLIC => return false,
            _ => {}
        }
        let Some((owner, grants)) = self.holder_of_grants(object).and_then(Object::access) else { return false };

        let owner_has_it = privilege != Privilege::Erase && !grants.contains(&Grant::renunciation(privilege));
        if role == owner && owner_has_it {
            return true;
        }
        let roles = self.memberships(role, true);
        let applies = |grantee| grantee == PUBLIC || roles.contains(&grantee);
        (owner_has_it && roles.contains(&owner))
            || grants.iter().any(|grant| grant.privilege == privilege && counts(grant) && applies(grant.grantee))
    }

    /// The object itself, or for an index its table.
    fn holder_of_grants(&self, id: Oid) -> Option<&Object> {
        match self.relation(id) {
            Some(Relation::Index(table, _)) => self.object(table.id),
            _ => self.object(id),
        }
    }

    pub fn check_privilege(&self, role: Oid, object: Oid, privilege: Privilege) -> Result<()> {
        self.outdated(object, privilege).map_or(Ok(()), Err)?;
        if self.has_privilege(role, object, privilege) { Ok(()) } else { Err(self.denial(object)) }
    }

    /// The first check of a statement that goes on to check each column that it uses.
    pub fn check_any_column(&self, role: Oid, relation: Oid, privilege: Privilege) -> Result<()> {
        self.outdated(relation, privilege).map_or(Ok(()), Err)?;
        if self.has_any_column_privilege(role, relation, privilege) { Ok(()) } else { Err(self.denial(relation)) }
    }

    pub fn check_column(&self, role: Oid, relation: Oid, column: ColumnId, privilege: Privilege) -> Result<()> {
        if self.has_column_privilege(role, relation, column, privilege) { Ok(()) } else { Err(self.denial(relation)) }
    }

    pub fn check_owner(&self, role: Oid, object: Oid) -> Result<()> {
        match self.owns(role, object) || self.is_superuser(role) {
            true => Ok(()),
            false => Err(err!(INSUFFICIENT_PRIVILEGE, "must be owner of {}", self.title(object))),
        }
    }

    /// Whether a query of the role's could read every row and column of the relation, which takes its schema's USAGE
    /// too. Every path that reaches rows other than by their table's name must ask this.
    pub fn may_read(&self, role: Oid, relation: Oid) -> bool {
        self.lacks_for_reading(role, relation).is_none()
    }

    pub fn check_reading(&self, role: Oid, relation: Oid) -> Result<()> {
        self.outdated(relation, Privilege::Select).map_or(Ok(()), Err)?;
        self.lacks_for_reading(role, relation).map_or(Ok(()), |object| Err(self.denial(object)))
    }

    /// The object whose privileges keep the role from reading the relation.
    fn lacks_for_reading(&self, role: Oid, relation: Oid) -> Option<Oid> {
        // A plan depends on the types and extensions that it uses too, and those have no rows to hide.
        if self.user_type(relation).is_some() || self.routine(relation).is_some() || self.database(relation).is_some() {
            return None;
        }
        let schema = self.relation(relation).map(Relation::schema);
        let closed_schema = schema.filter(|schema| !self.has_privilege(role, *schema, Privilege::Usage));
        let reads_all =
            self.has_privilege(role, relation, Privilege::Select) && !self.is_bound_by_policies(role, relation);
        closed_schema.or((!reads_all).then_some(relation))
    }

    /// Tells which columns of an earlier version of a table the role may see, if it may read the table at all.
    pub fn shown_columns(&self, role: Oid, table: Oid) -> impl Fn(&Column) -> bool {
        let is_superuser = self.is_superuser(role);
        let kept = self.present().table(table).map_or(&[][..], |table| &table.columns);
        move |column| is_superuser || column.is_hidden() || kept.binary_search_by_key(&column.id, |it| it.id).is_ok()
    }

    pub fn denial(&self, object: Oid) -> Error {
        err!(INSUFFICIENT_PRIVILEGE, "permission denied for {}", self.title(object))
    }

    /// Its kind and name, for messages.
    pub fn title(&self, object: Oid) -> String {
        match self.holder_of_grants(object) {
            Some(found) => format!("{} {}", found.noun(), found.name()),
            None => "an object that no longer exists".to_owned(),
        }
    }
}
