//! The tables of `pg_catalog` that describe roles and their settings.

use super::{Row, Tables, row};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::Role;
use henge_value::Value;
use henge_value::datetime::UNIX_EPOCH;

const ROLE: &str = "oid rolname rolsuper rolinherit rolcreaterole rolcreatedb rolcanlogin rolvaliduntil rolbypassrls";
const USER: &str = "usesysid usename usecreatedb usesuper usebypassrls valuntil useconfig";

pub fn declare(tables: &mut Tables) {
    tables.fill("pg_roles", &format!("{ROLE} rolconfig"), |context| {
        context.catalog.roles().map(|it| [role(it), row![own_settings(context, it)]].concat()).collect()
    });
    tables.fill("pg_authid", &format!("{ROLE} rolpassword"), |context| {
        context.catalog.roles().map(|it| [role(it), password(it)].concat()).collect()
    });
    tables.fill("pg_user", USER, |context| {
        context.catalog.roles().filter(|it| it.login).map(|it| user(context, it)).collect()
    });
    tables.fill("pg_shadow", &format!("{USER} passwd"), |context| {
        context.catalog.roles().filter(|it| it.login).map(|it| [user(context, it), password(it)].concat()).collect()
    });
    tables.fill("pg_group", "groname grosysid grolist", |context| {
        Vec::from_iter(context.catalog.roles().filter(|it| !it.login).map(|group| {
            let members = context.catalog.roles().filter(|role| role.member_of.contains_key(&group.id));
            row![&group.name, group.id, Value::array(members.map(|member| Value::from(member.id)))]
        }))
    });
    tables.fill("pg_auth_members", "roleid member admin_option", |context| {
        let roles = context.catalog.roles();
        roles.flat_map(|role| role.member_of.iter().map(|(group, admin)| row![*group, role.id, *admin])).collect()
    });
    tables.fill("pg_db_role_setting", "setdatabase setrole setconfig", |context| {
        let everywhere: Oid = 0;
        let roles = context.catalog.roles().filter_map(|role| Some((role.id, own_settings(context, role)?)));
        let mut rows: Vec<Row> = roles.map(|(role, list)| row![everywhere, role, list]).collect();
        for database in context.catalog.databases() {
            rows.extend(database.settings.iter().map(|(role, list)| row![database.id, *role, setting_list(list)]));
        }
        rows
    });
}

fn role(it: &Role) -> Row {
    let rights = row![it.superuser, it.inherit, it.create_role, it.create_database, it.login];
    [row![it.id, &it.name], rights, row![expiry(it), it.superuser || it.bypass_row_security]].concat()
}

fn user(context: &SessionContext, it: &Role) -> Row {
    let bypasses = it.superuser || it.bypass_row_security;
    row![it.id, &it.name, it.create_database, it.superuser, bypasses, expiry(it), own_settings(context, it)]
}

fn password(role: &Role) -> Row {
    row![role.password.as_ref().map(|verifier| verifier.to_text())]
}

/// Those of every database, with the entity group that the role is bound to.
fn own_settings(context: &SessionContext, role: &Role) -> Option<Value> {
    let binding =
        role.entity_group.as_ref().map(|it| (crate::tenant::SETTING.to_owned(), it.describe(&context.catalog)));
    setting_list(&Vec::from_iter(role.settings.iter().cloned().chain(binding)))
}

fn setting_list(settings: &[(String, String)]) -> Option<Value> {
    (!settings.is_empty()).then(|| Value::array(settings.iter().map(|(name, text)| format!("{name}={text}").into())))
}

fn expiry(role: &Role) -> Option<Value> {
    role.valid_until
        .map(|micros| Value::TimestampTz(if micros == i64::MAX { micros } else { micros.saturating_add(UNIX_EPOCH) }))
}
