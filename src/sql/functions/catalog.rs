//! Functions that look things up in the catalog.

use super::call::Call;
use super::registry::Registry;
use crate::bind::stored::{view_query, with_extension_schemas};
use crate::system::access_lists::PRIVILEGES;
use crate::system::definitions;
use crate::system::keys::around;
use crate::system::names::{is_visible, object_id, role_id, schema_name};
use crate::system::pg_objects::{UTF8, comments};
use crate::system::pg_types::{check_definition, domain_checks};
use crate::system::relations::{self, IndexView};
use henge_base::{Oid, Result, SqlState, err};
use henge_catalog::{PUBLIC, Privilege, Relation};
use henge_value::{Base, DataType, TextContext, Value};

pub(super) fn register(registry: &mut Registry) {
    let mut stable = |signature, body| {
        registry.scalar(signature, body).stable().reads_catalog();
    };
    stable("pg_table_is_visible(oid) bool", |call| Ok(is_visible(call.context, oid(call)?).into()));
    stable("pg_get_indexdef(oid, int4?, bool?) text", |call| shown(call, index_definition(call)?));
    stable("pg_get_constraintdef(oid, bool?) text", |call| shown(call, constraint_definition(call)?));
    // Expressions are stored as SQL already.
    stable("pg_get_expr(text, oid, bool?) text", |call| {
        let text = call.text(0)?;
        shown(call, Value::text(if call.value(2).is_true() { definitions::unparenthesized(text) } else { text }))
    });
    stable("pg_get_viewdef(regclass, bool?) text", view_definition);
    stable("pg_get_viewdef(regclass, int4) text", view_definition);
    stable("pg_get_ruledef(oid, bool?) text", rule_definition);
    stable("pg_get_serial_sequence(text, text) text", serial_sequence);
    stable("pg_is_other_temp_schema(oid) bool", |call| {
        let (id, catalog) = (oid(call)?, &call.context.catalog);
        Ok((catalog.schema(id).is_some() && catalog.check_session(call.context.scope(), id).is_err()).into())
    });
    stable("pg_my_temp_schema() oid", |call| {
        let own = call.context.catalog.schema_in(call.context.scope(), henge_catalog::OWN_TEMPORARY_SCHEMA);
        Ok(own.map_or(0, |schema| schema.id).into())
    });
    stable("pg_get_userbyid(oid) name", |call| {
        let (id, catalog) = (oid(call)?, &call.context.catalog);
        Ok(catalog.role(id).map_or_else(|| format!("unknown (OID={id})"), |role| role.name.clone()).into())
    });
    stable("obj_description shobj_description(oid, name?) text", |call| comment(call, 0));
    stable("col_description(oid, int4) text", |call| comment(call, call.int(1)?));
    stable("to_regclass(text) regclass", find_object);
    stable("to_regtype(text) regtype", find_object);
    stable("to_regnamespace(text) regnamespace", find_object);
    stable("to_regrole(text) regrole", find_object);
    stable("to_regproc(text) regproc", find_object);
    stable("to_regprocedure(text) regprocedure", find_object);
    stable("to_regoper(text) regoper", find_object);
    stable("to_regoperator(text) regoperator", find_object);
    stable("to_regcollation(text) regcollation", find_object);
    stable("has_function_privilege(any, text) bool", has_privilege);
    stable("has_function_privilege(any, any, text) bool", has_privilege);
    stable(
        "has_table_privilege has_sequence_privilege has_schema_privilege has_database_privilege has_type_privilege(any, text) bool",
        has_privilege,
    );
    stable(
        "has_table_privilege has_sequence_privilege has_schema_privilege has_database_privilege has_type_privilege(any, any, text) bool",
        has_privilege,
    );
    stable("pg_has_role(any, text) bool", has_role);
    stable("pg_has_role(any, any, text) bool", has_role);
    stable("pg_type_is_visible(oid) bool", |call| {
        let (context, catalog) = (call.context, &call.context.catalog);
        let is_visible =
            |found: DataType| found.user_type().is_none_or(|(id, _)| catalog.is_type_visible(context.scope(), id));
        Ok(context.type_with_oid(oid(call)?).map(is_visible).into())
    });
    registry.scalar("oidvectortypes(oidvector) text", type_names).stable().reads_catalog();
    registry.scalar("format_type(oid, int4) text", format_type).takes_nulls().stable().reads_catalog();
    register_fixed(registry);
}

/// Those whose answers do not depend on the catalog.
fn register_fixed(registry: &mut Registry) {
    registry.scalar("pg_tablespace_location(oid) text", |_| Ok(Value::text("")));
    registry.scalar("pg_encoding_to_char(int4) name", |call| Ok(if call.int(0)? == UTF8 { "UTF8" } else { "" }.into()));
    registry
        .scalar("pg_collation_is_visible(oid) bool", |call| {
            let (catalog, scope) = (&call.context.catalog, call.context.scope());
            let Some(asked) = crate::collation::with_id(catalog, scope.database, call.int(0)? as Oid) else {
                return Ok(Value::Null);
            };
            Ok(crate::collation::find_bare(&asked.name, catalog, scope)
                .is_some_and(|found| found.id == asked.id)
                .into())
        })
        .stable()
        .reads_catalog();
    // PostgreSQL answers these with NULL for an OID that names nothing, and Henge has no such objects.
    registry.scalar(
        "pg_get_statisticsobjdef pg_get_statisticsobjdef_columns pg_get_partkeydef pg_get_partition_constraintdef(oid) text",
        |_| Ok(Value::Null),
    );
    registry.scalar("pg_relation_is_publishable(regclass) bool", |_| Ok(false.into()));
    registry.set("pg_partition_ancestors(regclass) (relid regclass)", |_| Ok(Box::new(std::iter::empty())));
    registry.hosted("pg_relation_size pg_table_size pg_indexes_size pg_total_relation_size(regclass) int8");
    registry.hosted("pg_database_size(any) int8");
}

fn oid(call: &Call) -> Result<Oid> {
    Ok(call.int(0)? as Oid)
}

fn shown(call: &Call, sql: Value) -> Result<Value> {
    Ok(if sql.is_null() { sql } else { with_extension_schemas(sql.as_str()?, call.context).into() })
}

fn format_type(call: &Call) -> Result<Value> {
    Ok(call.optional_int(0).map(|oid| type_name(call, oid, call.optional_int(1))).into())
}

fn type_names(call: &Call) -> Result<Value> {
    let names = call.array(0)?.elements.iter().map(|oid| Ok(type_name(call, oid.as_int()?, None)));
    Ok(names.collect::<Result<Vec<_>>>()?.join(", ").into())
}

fn type_name(call: &Call, oid: i64, typmod: Option<i64>) -> String {
    match (call.context.type_with_oid(oid as Oid), typmod) {
        (Some(data_type), Some(..0)) => call.context.cast_name(data_type),
        (Some(data_type), typmod) => {
            call.context.type_name(DataType { typmod: typmod.unwrap_or(-1) as i32, ..data_type })
        }
        (None, _) if oid == 0 => "-".to_owned(),
        (None, _) => call.context.object_name(Base::RegType, oid as Oid).unwrap_or_else(|| "???".to_owned()),
    }
}

/// With a column's number, only that column.
fn index_definition(call: &Call) -> Result<Value> {
    let Some(Relation::Index(table, id)) = relations::relation(call.context, oid(call)?) else {
        return Ok(Value::Null);
    };
    let index = IndexView::of(table, id);
    Ok(Value::from(match call.optional_int(1).unwrap_or(0) {
        0 => definitions::index_definition(call.context, &index, call.value(2).is_true()),
        number => {
            let stored = index.storing().iter().map(|column| definitions::column_list(table, &[*column]));
            let mut columns = index.keys.iter().map(|part| definitions::key_source(table, part)).chain(stored);
            columns.nth((number - 1) as usize).unwrap_or_default()
        }
    }))
}

fn constraint_definition(call: &Call) -> Result<Value> {
    let (id, pretty) = (oid(call)?, call.value(1).is_true());
    let context = &around(id, call.context);
    if let Some((_, check)) = domain_checks(context).find(|(_, check)| check.id == id) {
        return Ok(check_definition(check, pretty).into());
    }
    let found = relations::constraints(context).find(|(_, constraint)| constraint.id == id);
    Ok(found.map(|(table, constraint)| definitions::constraint_definition(context, table, constraint, pretty)).into())
}

fn view_definition(call: &Call) -> Result<Value> {
    let view = relations::relation(call.context, oid(call)?).and_then(|it| call.context.catalog.object(it.id()));
    let query = view.and_then(|view| view_query(view, call.context));
    Ok(query.map(|query| format!(" {query};")).into())
}

/// The only rules are those that stand for views, and each has its view's id.
fn rule_definition(call: &Call) -> Result<Value> {
    let (Some(view), Value::Text(query)) = (call.context.catalog.object(oid(call)?), view_definition(call)?) else {
        return Ok(Value::Null);
    };
    let name = call.context.catalog.qualified_name(view.parent(), view.name());
    Ok(format!("CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {name} DO INSTEAD {query}").into())
}

fn serial_sequence(call: &Call) -> Result<Value> {
    let (catalog, name) = (&call.context.catalog, call.text(1)?);
    let Some(table) = catalog.table(object_id(call.context, Base::RegClass, call.text(0)?)?) else {
        return Ok(Value::Null);
    };
    let missing = || err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name);
    let column = table.columns[table.position_of(name).ok_or_else(missing)?].id;
    let sequence = catalog.sequences_of(table.id).find(|sequence| sequence.owned_by == Some((table.id, column)));
    Ok(sequence.map(|sequence| catalog.qualified_name(sequence.schema, &sequence.name)).into())
}

fn comment(call: &Call, column: i64) -> Result<Value> {
    let id = oid(call)?;
    // An id is unique across the system tables, but one that is asked for under the wrong table is not found.
    let class = call.optional_text(1).map(|name| crate::system::find_table("pg_catalog", name).map(|table| table.oid));
    let context = around(id, call.context);
    Ok(comments(&context)
        .filter(|found| class.flatten().is_none_or(|class| class == found.class))
        .find(|found| found.object == id && i64::from(found.column) == column)
        .map(|it| it.text)
        .into())
}

fn find_object(call: &Call) -> Result<Value> {
    match call.context.object_id(call.result.base, call.text(0)?) {
        Err(error) if error.code != SqlState::INSUFFICIENT_PRIVILEGE => Ok(Value::Null),
        found => found.map(Value::from),
    }
}

fn role_argument(call: &Call, index: usize) -> Result<Oid> {
    match call.value(index) {
        Value::Int(id) => Ok(*id as Oid),
        _ if call.printed(index) == "public" => Ok(PUBLIC),
        _ => role_id(call.context, &call.printed(index)),
    }
}

/// The role that is asked about, and the index of the argument after it.
fn subject(call: &Call) -> Result<(Oid, usize)> {
    Ok(if call.arguments.len() == 3 { (role_argument(call, 0)?, 1) } else { (call.context.role, 0) })
}

fn has_role(call: &Call) -> Result<Value> {
    let ((role, index), catalog) = (subject(call)?, &call.context.catalog);
    let other = role_argument(call, index)?;
    match call.text(index + 1)?.to_uppercase().as_str() {
        "MEMBER" => Ok(catalog.may_become(role, other).into()),
        "USAGE" => Ok(catalog.has_privileges_of(role, other).into()),
        word => Err(err!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{word}\"")),
    }
}

/// Whether any of the listed privileges is held, or NULL for an OID that names no such object.
fn has_privilege(call: &Call) -> Result<Value> {
    let ((role, index), catalog) = (subject(call)?, &call.context.catalog);
    let name = call.printed(index);
    let object = match (call.value(index), call.name) {
        (Value::Int(id), _) => *id as Oid,
        (_, "has_database_privilege") => {
            let missing = || err!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist");
            catalog.database_named(&name).ok_or_else(missing)?.id
        }
        (_, "has_function_privilege") => call.context.object_id(Base::RegProcedure, &name)?,
        (_, "has_schema_privilege") => {
            object_id(call.context, Base::RegNamespace, &henge_catalog::quote_identifier(&name))?
        }
        (_, "has_type_privilege") => object_id(call.context, Base::RegType, &name)?,
        _ => object_id(call.context, Base::RegClass, &name)?,
    };
    let (exists, open_to_all) = match call.name {
        "has_type_privilege" => (call.context.type_with_oid(object).is_some(), Some(Privilege::Usage)),
        "has_database_privilege" => (catalog.database(object).is_some(), None),
        "has_function_privilege" => {
            (call.context.object_name(Base::RegProc, object).is_some(), Some(Privilege::Execute))
        }
        "has_schema_privilege" => (schema_name(call.context, object).is_some(), Some(Privilege::Usage)),
        _ => (is_visible(call.context, object).is_some(), Some(Privilege::Select)),
    };
    // The system's own schemas and tables are not in the catalog. Everyone may read them, and no more.
    let (object, has_grants) = match call.name {
        "has_type_privilege" => {
            catalog.user_type(DataType::split_user_oid(object).0).map_or((object, false), |it| (it.id, true))
        }
        _ => (object, catalog.database_of(object).is_some()),
    };
    let open_to_all = open_to_all.filter(|_| !has_grants);

    let letters = match call.name {
        "has_database_privilege" => "CTc",
        "has_function_privilege" => "X",
        "has_schema_privilege" => "UC",
        "has_type_privilege" => "U",
        "has_sequence_privilege" if exists && catalog.sequence(object).is_none() => {
            let name = catalog.relation(object).map_or(&*name, |relation| relation.name());
            return Err(err!(WRONG_OBJECT_TYPE, "\"{name}\" is not a sequence"));
        }
        "has_sequence_privilege" => "rwU",
        _ => "arwdDxtE",
    };

    let mut is_held = false;
    for word in call.text(index + 1)?.to_uppercase().split(',').map(str::trim) {
        let (keyword, needs_option) = word.strip_suffix(" WITH GRANT OPTION").map_or((word, false), |it| (it, true));
        let mut fitting = PRIVILEGES.iter().filter(|known| letters.contains(known.1));
        let known = fitting.find(|known| known.2 == keyword || (keyword, known.1) == ("TEMP", 'T'));
        let privilege =
            known.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{word}\""))?.0;
        let mut grants = catalog.object(object).and_then(|object| object.access()).into_iter().flat_map(|it| it.1);
        let may_grant = catalog.owns(role, object)
            || grants.any(|it| {
                it.privilege == privilege
                    && it.column.is_none()
                    && it.grantable
                    && catalog.has_privileges_of(role, it.grantee)
            });
        let may_use = open_to_all == Some(privilege) || catalog.has_privilege(role, object, privilege);
        is_held |= if needs_option { may_grant } else { may_use };
    }
    Ok(exists.then_some(is_held).into())
}
