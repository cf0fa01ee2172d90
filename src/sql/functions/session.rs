//! Functions about the session and the server, and the declarations of those that the executor's host runs.

mod privileges;

use super::call::Call;
use super::registry::Registry;
use henge_base::{Oid, Result, err};
use henge_catalog::{NameScope, SYSTEM_SCHEMAS};
use henge_value::Value;

pub(super) fn register(registry: &mut Registry) {
    register_hosted(registry);
    privileges::register(registry);
    registry.scalar("current_user current_role user() name", |call| role_name(call, call.context.role)).stable();
    registry.scalar("session_user() name", |call| role_name(call, call.context.session_role)).stable();
    registry.scalar("current_database current_catalog() name", current_database).stable();
    registry.scalar("current_schema() name", |call| Ok(schemas(call).first().copied().into())).stable();
    registry.scalar("current_schemas(bool) name[]", current_schemas).stable();
    registry.scalar("current_setting(text, bool?) text", current_setting).stable();
    registry.scalar("version() text", version).stable();
    registry.scalar("pg_backend_pid() int4", |call| Ok(call.context.backend_pid.into())).stable();
    registry.scalar("pg_is_in_recovery() bool", |_| Ok(false.into()));
    registry.scalar("pg_client_encoding getdatabaseencoding() name", |_| Ok("UTF8".into()));
    registry.scalar("pg_typeof(any) regtype", |call| Ok(call.types[0].oid().into())).takes_nulls();
    registry.scalar("num_nulls num_nonnulls(any...) int4", count_nulls).takes_nulls();
    registry.scalar("gen_random_uuid uuid_generate_v4() uuid", random_uuid).volatile();
    registry.scalars(&["pg_size_pretty(int8) text", "pg_size_pretty(numeric) text"], pretty_size);
}

fn register_hosted(registry: &mut Registry) {
    for signature in [
        "nextval currval(regclass) int8",
        "lastval txid_current pg_current_xact_id() int8",
        "setval(regclass, int8, bool?) int8",
        "pg_sleep(float8) void",
        "current_query() text",
        "inet_client_addr inet_server_addr() inet",
        "inet_client_port inet_server_port() int4",
        "pg_listening_channels() (pg_listening_channels text)",
        "pg_cancel_backend pg_terminate_backend(int4) bool",
        "pg_advisory_unlock_all pg_stat_statements_reset() void",
        "pg_advisory_lock pg_advisory_lock_shared pg_advisory_xact_lock pg_advisory_xact_lock_shared(int8) void",
        "pg_advisory_lock pg_advisory_lock_shared pg_advisory_xact_lock pg_advisory_xact_lock_shared(int4, int4) void",
        "pg_try_advisory_lock pg_try_advisory_lock_shared pg_advisory_unlock pg_advisory_unlock_shared(int8) bool",
        "pg_try_advisory_lock pg_try_advisory_lock_shared pg_advisory_unlock pg_advisory_unlock_shared(int4, int4) bool",
        "pg_try_advisory_xact_lock pg_try_advisory_xact_lock_shared(int8) bool",
        "pg_try_advisory_xact_lock pg_try_advisory_xact_lock_shared(int4, int4) bool",
        "henge.verify_indexes() (problem text)",
        "henge.plan_entity_group(regclass) (schema_name name, table_name name, action text, group_key text, \
         path text, reason text)",
        "henge.position(regclass, any...) int8",
        "henge.log(regclass, any...) (position int8, committed_at timestamptz, transaction_id int8, role name, \
         table_name text, operation text, key jsonb, old jsonb, new jsonb)",
    ] {
        registry.hosted(signature);
    }
    registry.hosted("set_config(text, text, bool) text").takes_nulls();
    registry.hosted("pg_notify(text, text) void").takes_nulls();
}

fn role_name(call: &Call, role: Oid) -> Result<Value> {
    Ok(call.context.catalog.role(role).map(|role| &role.name).into())
}

fn current_database(call: &Call) -> Result<Value> {
    Ok(call.context.catalog.database(call.context.database).map(|database| &database.name).into())
}

/// Those of the search path that exist and that the role may use, the system's among them.
fn schemas<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let (context, mut found) = (call.context, Vec::new());
    for entry in context.search_path.iter() {
        let scope = NameScope { search_path: std::slice::from_ref(entry), ..context.scope() };
        let name = match SYSTEM_SCHEMAS.contains(&entry.as_str()) {
            true => Some(entry.as_str()),
            false => context.catalog.search_schemas(scope).next().map(|schema| schema.name.as_str()),
        };
        let new_name = name.filter(|name| !found.contains(name));
        found.extend(new_name);
    }
    found
}

fn current_schemas(call: &Call) -> Result<Value> {
    let mut names = schemas(call);
    if call.bool(0)? && !names.contains(&"pg_catalog") {
        names.insert(0, "pg_catalog");
    }
    Ok(Value::array(names.into_iter().map(Value::from)))
}

fn current_setting(call: &Call) -> Result<Value> {
    let name = call.text(0)?;
    match call.context.settings.get(&name.to_lowercase()) {
        None if !call.value(1).is_true() => {
            Err(err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\""))
        }
        value => Ok(value.into()),
    }
}

/// Clients read the first two words to learn which dialect to speak.
fn version(call: &Call) -> Result<Value> {
    let dialect = call.context.settings.get("server_version").unwrap_or_default();
    let number = dialect.split(' ').next().unwrap_or_default();
    Ok(format!("PostgreSQL {number} (Henge {}) on {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH).into())
}

fn count_nulls(call: &Call) -> Result<Value> {
    let counted = call.arguments.iter().filter(|value| value.is_null() == (call.name == "num_nulls"));
    Ok((counted.count() as i64).into())
}

fn random_uuid(call: &Call) -> Result<Value> {
    let bits = u128::from(call.context.env.random()) << 64 | u128::from(call.context.env.random());
    Ok(uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid().into())
}

fn pretty_size(call: &Call) -> Result<Value> {
    let mut size = call.printed(0).parse().unwrap_or(f64::NAN);
    for unit in ["bytes", "kB", "MB", "GB", "TB"] {
        if size.abs().round() < 10_240.0 {
            return Ok(format!("{} {unit}", size.round()).into());
        }
        size /= 1024.0;
    }
    Ok(format!("{} PB", size.round()).into())
}
