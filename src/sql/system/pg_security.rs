//! The tables of `pg_catalog` that describe policies, default privileges and materialized views.

use super::access_lists::{PRIVILEGES, access_text};
use super::relations::{self, role_name};
use super::{Row, Tables, row};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{ColumnId, DefaultPrivileges, DefaultsFor, Grant, Object, PUBLIC, Policy, Privilege, Table};
use henge_value::Value;

pub fn declare(tables: &mut Tables) {
    tables.fill("pg_policy", "*", |context| {
        Vec::from_iter(policies(context).map(|(table, it)| {
            let roles = Value::array(it.roles.iter().map(|role| Value::from(*role)));
            let letter = command(it).map_or('*', |known| known.1).to_string();
            row![it.id, &it.name, table.id, letter, it.permissive, roles, shown(&it.using), shown(&it.check)]
        }))
    });
    tables.fill("pg_policies", "*", |context| policies(context).map(|it| named_policy(context, it)).collect());
    tables.fill("pg_default_acl", "*", |context| {
        let all = context.catalog.database(context.database).into_iter().flat_map(|it| &it.default_privileges);
        all.map(|entry| default_privileges(context, entry)).collect()
    });
    tables.fill("pg_matviews", "schemaname matviewname matviewowner hasindexes ispopulated definition", |context| {
        Vec::from_iter(relations::tables(context).filter_map(|table| {
            let (schema, owner) = (context.catalog.schema_name(table.schema), role_name(context, table.owner));
            let view = table.materialized.as_ref()?;
            Some(row![
                schema,
                &table.name,
                owner,
                !table.indexes.is_empty(),
                view.populated,
                format!(" {};", crate::bind::stored::view_query(context.catalog.object(table.id)?, context)?)
            ])
        }))
    });
}

fn policies(context: &SessionContext) -> impl Iterator<Item = (&Table, &Policy)> {
    relations::tables(context).flat_map(|table| table.row_security.policies.iter().map(move |it| (&**table, it)))
}

fn command(policy: &Policy) -> Option<(Privilege, char, &'static str)> {
    PRIVILEGES.into_iter().find(|known| Some(known.0) == policy.command)
}

/// PostgreSQL puts parentheses around all but a single word.
fn shown(condition: &Option<String>) -> Option<String> {
    let bare = condition.as_deref().map(super::definitions::unparenthesized);
    bare.map(|text| if text.contains(' ') { format!("({text})") } else { text.to_owned() })
}

fn named_policy(context: &SessionContext, (table, policy): (&Table, &Policy)) -> Row {
    let name = |role: &Oid| if *role == PUBLIC { "public" } else { role_name(context, *role) };
    let mut roles = Vec::from_iter(policy.roles.iter().map(name));
    roles.sort_unstable();
    row![
        context.catalog.schema_name(table.schema),
        &table.name,
        &policy.name,
        if policy.permissive { "PERMISSIVE" } else { "RESTRICTIVE" },
        Value::array(roles.into_iter().map(Value::from)),
        command(policy).map_or("ALL", |known| known.2),
        shown(&policy.using),
        shown(&policy.check),
    ]
}

fn default_privileges(context: &SessionContext, entry: &DefaultPrivileges) -> Row {
    // Those of a whole database stand in for the owner's own privileges too.
    let is_own =
        |privilege: &&Privilege| entry.schema.is_none() && !entry.grants.contains(&Grant::renunciation(**privilege));
    let own = entry.kind.privileges().iter().filter(is_own).map(|privilege| Grant::plain(entry.creator, *privilege));
    let grants = own.chain(entry.grants.iter().copied().filter(|grant| !grant.is_renunciation()));
    let grants = Vec::from_iter(grants.map(|grant| Grant { grantor: Some(entry.creator), ..grant }));

    let kind = match entry.kind {
        DefaultsFor::Tables => "r",
        DefaultsFor::Sequences => "S",
        DefaultsFor::Schemas => "n",
        DefaultsFor::Routines => "f",
    };
    row![entry.id, entry.creator, entry.schema.unwrap_or(0), kind, access_text(context, &grants)]
}

/// The grants on one column alone, each with its grantor filled in.
pub fn column_grants(context: &SessionContext, relation: Oid, column: ColumnId) -> Vec<Grant> {
    let Some((owner, grants)) = context.catalog.object(relation).and_then(Object::access) else { return Vec::new() };
    let own = grants.iter().filter(|grant| grant.column == Some(column));
    own.map(|grant| Grant { grantor: grant.grantor.or(Some(owner)), ..*grant }).collect()
}
