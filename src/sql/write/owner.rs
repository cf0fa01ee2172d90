//! In whose name a table's checks, defaults and index expressions run, when a statement reaches the table unasked.
//!
//! They may call the owner's functions, which must not get the privileges of a superuser who only maintains the table.
//! Those functions also find names by the caller's search path, so to run them as the owner could give the caller the
//! owner's privileges. Hence they run as whichever of the two can do less. They cannot change the role, and leave no
//! setting changed.

use crate::execute::Context;
use crate::routine::caller_of;
use henge_base::{Oid, Result};
use henge_catalog::{PUBLIC, Table};
use std::sync::Arc;

/// For a caller who holds privileges on the table, or on its family's root. One that lacks the owner's gains none.
pub fn as_owner_of(table: &Table, context: &Context) -> Context {
    let (catalog, caller) = (&context.session.catalog, context.session.role);
    restricted(if catalog.has_privileges_of(caller, table.owner) { table.owner } else { caller }, context)
}

/// For a schema change, which may reach a stranger's table through a type. Neither then lends the other a privilege.
pub fn for_rewrite_of(table: &Table, context: &Context) -> Context {
    let (catalog, caller) = (&context.session.catalog, context.session.role);
    let are_related = catalog.has_privileges_of(caller, table.owner) || catalog.has_privileges_of(table.owner, caller);
    if are_related { as_owner_of(table, context) } else { restricted(PUBLIC, context) }
}

/// As in PostgreSQL, a foreign key's action runs as the child's owner, since the caller needs no privilege on the child.
pub(super) fn for_action_on(child: &Table, context: &Context) -> Context {
    if context.session.role == child.owner { context.clone() } else { restricted(child.owner, context) }
}

/// For work on the whole cluster. A table of another database finds names there, with the settings of its owner.
pub(super) fn in_database_of(table: &Table, context: &Context) -> Result<Context> {
    let mut context = context.clone();
    if context.session.catalog.database_of(table.id) != Some(context.session.database) {
        let owners = caller_of(&context.session)?.context_of_owner(table.id, &context.session.catalog)?;
        let session = Arc::make_mut(&mut context.session);
        (session.database, session.search_path, session.zone) = (owners.database, owners.search_path, owners.zone);
        (session.settings, session.calls.caller) = (owners.settings, owners.calls.caller);
    }
    Ok(context)
}

fn restricted(role: Oid, context: &Context) -> Context {
    let mut context = context.clone();
    let session = Arc::make_mut(&mut context.session);
    session.calls.told_of_errors.get_or_insert(session.role);
    session.calls.keeps_settings = true;
    session.act_as(role);
    context
}
