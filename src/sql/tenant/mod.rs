//! Sessions that are confined to one entity group, and what a role may learn about groups as a whole.
//!
//! A statement's group is fixed when it begins, in [`SessionContext::entity_group`]. It comes from a role's binding, or
//! else from the setting `henge.entity_group`. The *family* is the group's root with all the tables in its groups.
//!
//! - The binder puts a condition on every scan of a family's table (`bind/group_filter.rs`), and logs and feeds apply
//!   the same conditions. These call for the group's key as they run, so one plan serves all tenants.
//! - The row writer refuses a row of another group, whatever led to it: a statement, a cascade, COPY or an undo.
//! - Whatever tells of a table as a whole asks [`SessionContext::reads_all`], and whatever takes a group by its name asks
//!   [`SessionContext::check_group`]. Schema changes are refused.
//! - A routine may confine its own statements, but never takes them out of its caller's group (`routine/runner.rs`).
//! - Rows that were read earlier, as a cursor's are, go only to a statement of the same group.

mod functions;
mod usage;

pub(crate) use functions::{ENCODED_KEY, KEY_VALUE, register};
pub(crate) use usage::entity_groups;

use crate::context::SessionContext;
use crate::execute::{Context, Row};
use crate::parse::parse_group_name;
use crate::routine;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::rows::{Layout, WAITING_GROUP};
use henge_catalog::{Catalog, GroupName, NameScope, Table};
use henge_storage::GroupKey;
use std::collections::BTreeSet;
use std::sync::Arc;

pub const SETTING: &str = "henge.entity_group";

/// The group that a value of the setting names. A time without a zone is in UTC.
pub(crate) fn resolve(text: &str, scope: NameScope, catalog: &Catalog) -> Result<GroupName> {
    let (parts, key) = parse_group_name(text)?;
    let root = catalog.resolve_table(scope, &Vec::from_iter(parts.iter().map(String::as_str)))?;
    catalog.check_group_key(root, key.len())?;
    let values = GroupName { root: root.id, key }.values(root, catalog)?;
    Ok(GroupName::new(root, &values, catalog))
}

/// Whether the relation is of the root's family, or may have been made from rows of one that is.
pub(crate) fn draws_on_family(relation: Oid, root: Oid, catalog: &Catalog) -> bool {
    let (mut unvisited, mut seen) = (vec![relation], BTreeSet::new());
    while let Some(id) = unvisited.pop() {
        // Which tables a function reads is known only as it runs.
        let may_read_any = id != relation && catalog.routine(id).is_some() && routine::uses_tables(id, catalog);
        if may_read_any || catalog.is_in_family(id, root) || catalog.present().is_in_family(id, root) {
            return true;
        }
        let of_view = catalog.view(id).map(|view| &view.depends_on);
        let sources = of_view.or_else(|| catalog.table(id)?.materialized.as_ref().map(|view| &view.depends_on));
        unvisited.extend(sources.into_iter().flatten().filter(|source| seen.insert(**source)));
    }
    false
}

impl SessionContext {
    /// Whether the relation holds rows of other groups than the session's, or was made from such rows. Away from its
    /// root's database, any might.
    pub fn is_confined_in(&self, relation: Oid) -> bool {
        let is_hidden = |own: &Arc<GroupName>| {
            !self.is_at_home(own, self.catalog.present()) || draws_on_family(relation, own.root, &self.catalog)
        };
        self.entity_group.as_ref().is_some_and(is_hidden)
    }

    /// Whether the group's root is in the session's database.
    fn is_at_home(&self, own: &GroupName, catalog: &Catalog) -> bool {
        catalog.database_of(own.root) == Some(self.database)
    }

    /// The root of a session's group. A role is bound in one database, and in any other it can use no table.
    pub(crate) fn own_root<'c>(&self, own: &GroupName, catalog: &'c Catalog) -> Result<&'c Table> {
        match own.root_in(catalog)? {
            root if self.is_at_home(own, catalog) => Ok(root),
            _ => Err(self.confined("cannot use the tables of another database")),
        }
    }

    /// Whether the session may be handed rows that were read earlier, in a statement that had this group.
    pub fn may_take_rows_of(&self, group: &Option<Arc<GroupName>>) -> bool {
        self.entity_group.is_none() || self.entity_group == *group
    }

    /// The same for a cursor's rows.
    pub(crate) fn check_cursor_of(&self, group: &Option<Arc<GroupName>>) -> Result<()> {
        if self.may_take_rows_of(group) {
            Ok(())
        } else {
            Err(self.confined("cannot use a cursor that was opened earlier"))
        }
    }

    /// The root of the session's group. A plan holds only while that is the same.
    pub(crate) fn confined_under(&self) -> Option<Oid> {
        self.entity_group.as_ref().map(|own| own.root)
    }

    /// Whether a query of the session's could read every row and column of the relation.
    pub fn reads_all(&self, relation: Oid) -> bool {
        self.catalog.may_read(self.role, relation) && !self.is_confined_in(relation)
    }

    /// Fails if the group is another of the session's family.
    pub fn check_group(&self, group: &GroupKey) -> Result<()> {
        Confinement::of(self)?.map_or(Ok(()), |confinement| confinement.check(group))
    }

    /// Fails for any group but the session's own, if it has one.
    pub(crate) fn require_own_group(&self, group: &GroupKey) -> Result<()> {
        match Confinement::of(self)? {
            Some(own) if group.root() != own.root.group_root => Err(own.refusal()),
            _ => self.check_group(group),
        }
    }

    /// For what a confined session may not do at all.
    pub fn require_unconfined(&self, action: &str) -> Result<()> {
        self.entity_group.as_ref().map_or(Ok(()), |_| Err(self.confined(&format!("cannot {action}"))))
    }

    pub(crate) fn confined(&self, message: &str) -> Error {
        let own = self.entity_group.as_ref().map(|own| own.describe(self.catalog.present())).unwrap_or_default();
        err!(INSUFFICIENT_PRIVILEGE, "{message} in a session for one entity group")
            .with_detail(format!("The session is confined to {own}."))
    }
}

/// The session's group, in the form that keys have.
struct Confinement<'a> {
    session: &'a SessionContext,
    root: &'a Table,
    encoded: Vec<u8>,
}

impl<'a> Confinement<'a> {
    fn of(session: &'a SessionContext) -> Result<Option<Self>> {
        let Some(own) = &session.entity_group else { return Ok(None) };
        let root = session.own_root(own, &session.catalog)?;
        Ok(Some(Self { session, root, encoded: own.encoded(root, session)? }))
    }

    /// A row that waits for its parent is judged again when that arrives.
    fn check_encoded(&self, encoded: &[u8]) -> Result<()> {
        if encoded == self.encoded || encoded == WAITING_GROUP { Ok(()) } else { Err(self.refusal()) }
    }

    fn refusal(&self) -> Error {
        self.session.confined(&format!("cannot use another entity group of \"{}\"", self.root.name))
    }

    fn check(&self, group: &GroupKey) -> Result<()> {
        if group.root() == self.root.group_root { self.check_encoded(group.values()) } else { Ok(()) }
    }
}

/// Fails unless a row's old and new versions are both in the session's group, and no new reference leads out of it.
pub(crate) fn check_changes<'r>(
    table: &Table,
    changes: impl Iterator<Item = (Option<&'r Row>, Option<&'r Row>)>,
    context: &Context,
) -> Result<()> {
    let catalog = &context.session.catalog;
    let Some(own) = Confinement::of(&context.session)?.filter(|own| catalog.is_in_family(table.id, own.root.id)) else {
        return Ok(());
    };
    let layout = Layout::of_table(catalog.keyed_as(table));
    let references = Vec::from_iter(table.placement.tracked.iter().map(|key| table.position(key.group_column)));
    for (old, new) in changes {
        old.into_iter().chain(new).try_for_each(|row| own.check(&layout.group_of(context.txn.db(), row)))?;
        for position in &references {
            let changed = new.map(|new| &new[*position]).filter(|to| old.is_none_or(|old| old[*position] != **to));
            if let Some(group) = changed.filter(|group| !group.is_null()) {
                own.check_encoded(group.as_bytes()?)?;
            }
        }
    }
    Ok(())
}
