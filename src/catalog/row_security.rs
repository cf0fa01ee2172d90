//! Row security: the policies that decide which of a table's rows a role may see and write.
//!
//! Queries, logs and feeds apply the policies, row by row. Every other path to a table's rows asks
//! [`Catalog::may_read`], which says no to a role that policies bind. As with grants, it is the policies of the present that count.

use crate::{Catalog, PUBLIC, Privilege};
use henge_base::Oid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowSecurity {
    pub enabled: bool,
    /// Whether it binds the table's owner too.
    pub forced: bool,
    /// In the order of their names.
    pub policies: Vec<Policy>,
}

impl RowSecurity {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

/// Its conditions are SQL text, in which relations are named with their schemas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub id: Oid,
    pub name: String,
    /// The kind of statement that it is for. `None` means all.
    pub command: Option<Privilege>,
    /// A row must pass one of the permissive policies, and all of the others.
    pub permissive: bool,
    pub roles: Vec<Oid>,
    /// For rows that exist, and for new ones if there is no `check`.
    pub using: Option<String>,
    pub check: Option<String>,
    /// The relations that its conditions name.
    pub depends_on: Vec<Oid>,
}

impl Catalog {
    /// Whether policies decide which of the table's rows the role may use.
    pub fn is_bound_by_policies(&self, role: Oid, table: Oid) -> bool {
        let Some(table) = self.present().table(table).filter(|table| table.row_security.enabled) else { return false };
        let bypasses = self.role(role).is_some_and(|role| role.superuser || role.bypass_row_security);
        !bypasses && (table.row_security.forced || !self.owns(role, table.id))
    }

    /// The table's policies that are for the role and the kind of statement.
    pub fn policies_for(&self, role: Oid, table: Oid, command: Privilege) -> Vec<&Policy> {
        let is_for_role = |named: &Oid| *named == PUBLIC || self.has_privileges_of(role, *named);
        let policies = self.present().table(table).into_iter().flat_map(|table| &table.row_security.policies);
        policies.filter(|it| it.command.is_none_or(|own| own == command) && it.roles.iter().any(is_for_role)).collect()
    }
}
