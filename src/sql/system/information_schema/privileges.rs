//! The standard's views of roles and grants. Those whose names begin with `role_` leave out grants to PUBLIC.

use super::routines::specific_name;
use super::{about, qualified, tables_and_views, yes_or_no};
use crate::context::SessionContext;
use crate::system::access_lists::{all_grants, keyword_of};
use crate::system::pg_security::column_grants;
use crate::system::relations::{self, role_name};
use crate::system::{Row, Tables, row};
use henge_base::Oid;
use henge_catalog::{Grant, Object, PUBLIC, Privilege};
use henge_value::Value;

const GRANT: &str = "grantor grantee privilege_type is_grantable";

pub fn declare(tables: &mut Tables) {
    let columns = format!("{GRANT} table_* with_hierarchy");
    tables.fill("table_privileges", &columns, on_tables);
    tables.fill("role_table_grants", &columns, |context| to_roles(context, on_tables(context)));
    let columns = format!("{GRANT} table_* column_name");
    tables.fill("column_privileges", &columns, on_columns);
    tables.fill("role_column_grants", &columns, |context| to_roles(context, on_columns(context)));
    let columns = format!("{GRANT} specific_* routine_*");
    tables.fill("routine_privileges", &columns, on_routines);
    tables.fill("role_routine_grants", &columns, |context| to_roles(context, on_routines(context)));
    let columns = format!("{GRANT} udt_*");
    tables.fill("udt_privileges", &columns, on_composite_types);
    tables.fill("role_udt_grants", &columns, |context| to_roles(context, on_composite_types(context)));
    let columns = format!("{GRANT} object_* object_type");
    tables.fill("usage_privileges", &columns, of_usage);
    tables.fill("role_usage_grants", &columns, |context| to_roles(context, of_usage(context)));

    tables.fill("enabled_roles", "role_name", |context| {
        let enabled = context.catalog.roles().filter(|role| context.catalog.has_privileges_of(context.role, role.id));
        enabled.map(|role| row![&role.name]).collect()
    });
    tables.fill("applicable_roles", "grantee role_name is_grantable", |context| memberships(context, false));
    tables.fill("administrable_role_authorizations", "grantee role_name is_grantable", |it| memberships(it, true));
}

fn memberships(context: &SessionContext, needs_admin: bool) -> Vec<Row> {
    let members = context.catalog.roles().filter(|role| context.catalog.has_privileges_of(context.role, role.id));
    let all = members.flat_map(|member| member.member_of.iter().map(move |(group, admin)| (member, *group, *admin)));
    let listed = all.filter(|(.., admin)| *admin || !needs_admin);
    listed.map(|(member, group, admin)| row![&member.name, role_name(context, group), yes_or_no(admin)]).collect()
}

/// Without the grants to PUBLIC that none of the session's roles made.
fn to_roles(context: &SessionContext, mut rows: Vec<Row>) -> Vec<Row> {
    let is_enabled = |name: &Value| {
        let role = name.as_str().ok().and_then(|name| context.catalog.role_named(name));
        role.is_some_and(|role| context.catalog.has_privileges_of(context.role, role.id))
    };
    rows.retain(|grant| grant[..2].iter().any(is_enabled));
    rows
}

/// `None` unless the role is a party to the grant.
fn grant_row(context: &SessionContext, object: Oid, grant: Grant, rest: Row) -> Option<Row> {
    let (grantor, is_public) = (grant.grantor.unwrap_or(PUBLIC), grant.grantee == PUBLIC);
    let is_party = [grantor, grant.grantee].iter().any(|role| context.catalog.has_privileges_of(context.role, *role));

    let grantee = if is_public { "PUBLIC" } else { role_name(context, grant.grantee) };
    let owner = context.catalog.object(object)?.access()?.0;
    let may_grant = yes_or_no(grant.grantable || grant.grantee == owner);
    (is_public || is_party)
        .then(|| [row![role_name(context, grantor), grantee, keyword_of(grant.privilege), may_grant], rest].concat())
}

/// A row for each grant on an object for which `rest` gives the other values.
fn per_grant(context: &SessionContext, rest: impl Fn(&Object, Grant) -> Option<Row>) -> Vec<Row> {
    let grants =
        relations::objects(context).flat_map(|object| all_grants(object).into_iter().map(move |it| (object, it)));
    grants.filter_map(|(object, grant)| grant_row(context, object.id(), grant, rest(object, grant)?)).collect()
}

fn on_tables(context: &SessionContext) -> Vec<Row> {
    per_grant(context, |object, grant| {
        let is_listed =
            matches!(object, Object::View(_)) || matches!(object, Object::Table(it) if it.materialized.is_none());
        let with_hierarchy = yes_or_no(grant.privilege == Privilege::Select);
        is_listed.then(|| qualified(context, object.parent(), object.name(), row![with_hierarchy]))
    })
}

fn on_routines(context: &SessionContext) -> Vec<Row> {
    per_grant(context, |object, _| {
        let Object::Routine(it) = object else { return None };
        Some([specific_name(it, context), qualified(context, it.schema, &it.name, Vec::new())].concat())
    })
}

fn on_composite_types(context: &SessionContext) -> Vec<Row> {
    let mut rows = per_grant(context, |object, _| match object {
        Object::UserType(it) if it.is_composite() => Some(qualified(context, it.schema, &it.name, Vec::new())),
        _ => None,
    });
    rows.iter_mut().for_each(|grant| grant[2] = "TYPE USAGE".into());
    rows
}

fn of_usage(context: &SessionContext) -> Vec<Row> {
    per_grant(context, |object, grant| {
        let kind = match object {
            Object::Sequence(_) if grant.privilege == Privilege::Usage => "SEQUENCE",
            Object::UserType(it) if it.as_domain().is_some() => "DOMAIN",
            _ => return None,
        };
        Some(qualified(context, object.parent(), object.name(), row![kind]))
    })
}

/// A grant on a whole relation is listed for each of its columns.
fn on_columns(context: &SessionContext) -> Vec<Row> {
    let mut rows = Vec::new();
    for relation in tables_and_views(context) {
        let mut whole = context.catalog.object(relation.id()).map(all_grants).unwrap_or_default();
        whole.retain(|grant| Privilege::OF_COLUMNS.contains(&grant.privilege));
        for column in relations::attributes(relation) {
            let mut own = column_grants(context, relation.id(), column.number);
            own.retain(|grant| !whole.contains(&Grant { column: None, ..*grant }));
            let row =
                |grant: &Grant| grant_row(context, relation.id(), *grant, about(context, relation, row![column.name]));
            rows.extend(whole.iter().chain(&own).filter_map(row));
        }
    }
    rows
}
