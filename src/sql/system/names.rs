//! Between OIDs and names, for `regclass` and its kin.

use super::pg_types::pseudo_types;
use super::relations::{self, schemas};
use super::{DESCRIBED_SCHEMAS, all_tables, find_table};
use crate::context::SessionContext;
use crate::functions::extensions::unaccent;
use crate::parse::{find_type, parse_data_type, split_identifiers};
use henge_base::{Oid, Result, err};
use henge_catalog::quote_identifier;
use henge_value::{Base, DataType, Value};

/// Whether a relation's bare name finds it. `None` if there is no such relation.
pub fn is_visible(context: &SessionContext, oid: Oid) -> Option<bool> {
    let Some(relation) = relations::relation(context, oid) else {
        if context.catalog.user_type(oid).is_some_and(|found| found.is_composite()) {
            return Some(context.catalog.is_type_visible(context.scope(), oid));
        }
        return all_tables().iter().find(|table| table.oid == oid).map(|table| table.schema == "pg_catalog");
    };
    Some(relation_id(context, &[relation.name()]).is_ok_and(|found| found == oid))
}

/// With its schema only if the search path would not find it.
pub fn relation_name(context: &SessionContext, oid: Oid) -> Option<String> {
    let (schema, name) = match relations::relation(context, oid) {
        Some(relation) => (context.catalog.schema_name(relation.schema()), relation.name()),
        None => all_tables().iter().find(|table| table.oid == oid).map(|table| (table.schema, table.name))?,
    };
    let name = quote_identifier(name);
    Some(if is_visible(context, oid)? { name.into_owned() } else { format!("{}.{name}", quote_identifier(schema)) })
}

fn relation_id(context: &SessionContext, parts: &[&str]) -> Result<Oid> {
    let (schema, name) = context.catalog.split_name(context.scope(), parts)?;
    match find_table(schema.unwrap_or("pg_catalog"), name) {
        Some(table) => Ok(table.oid),
        None => Ok(context.catalog.resolve_relation(context.scope(), parts)?.id()),
    }
}

pub fn all_schemas(context: &SessionContext) -> impl Iterator<Item = (Oid, &str)> {
    schemas(context).map(|schema| (schema.id, schema.name.as_str())).chain(DESCRIBED_SCHEMAS)
}

pub fn schema_name(context: &SessionContext, oid: Oid) -> Option<&str> {
    let own = context.catalog.schema(oid).filter(|schema| schema.database == context.database);
    own.map(|schema| schema.name.as_str()).or(DESCRIBED_SCHEMAS.iter().find(|it| it.0 == oid).map(|it| it.1))
}

pub fn object_name(context: &SessionContext, kind: Base, oid: Oid) -> Option<String> {
    let name = match kind {
        Base::RegClass => return relation_name(context, oid),
        Base::RegType => {
            let pseudo =
                || pseudo_types().find(|(_, own)| *own == oid).map(|(name, _)| quote_identifier(name).into_owned());
            return context.type_with_oid(oid).map(|found| context.type_name(found)).or_else(pseudo);
        }
        Base::RegDictionary if oid == unaccent::DICTIONARY => {
            return Some(context.extension_prefix("unaccent") + "unaccent");
        }
        Base::RegNamespace => schema_name(context, oid)?,
        Base::RegRole => &context.catalog.role(oid)?.name,
        _ => {
            let found = listed(context, kind)?.into_iter().find(|row| row[0] == Value::from(oid))?;
            return Some(quote_identifier(found[1].as_str().ok()?).into_owned());
        }
    };
    Some(quote_identifier(name).into_owned())
}

pub fn object_id(context: &SessionContext, kind: Base, text: &str) -> Result<Oid> {
    if kind == Base::RegType {
        return type_id(context, text);
    }
    let parts = split_identifiers(text)?;
    match (kind, &Vec::from_iter(parts.iter().map(String::as_str))[..]) {
        (Base::RegClass, parts) => relation_id(context, parts),
        (Base::RegNamespace, [name]) => {
            let described = DESCRIBED_SCHEMAS.iter().find(|(_, other)| other == name).map(|(id, _)| *id);
            let found = context.catalog.schema_named(context.database, name).map(|schema| schema.id).or(described);
            found.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
        }
        (Base::RegRole, [name]) => role_id(context, name),
        (Base::RegDictionary, ["unaccent"] | [_, "unaccent"])
            if context.catalog.extension(context.database, "unaccent").is_some() =>
        {
            Ok(unaccent::DICTIONARY)
        }
        (_, [name] | [_, name]) if listed(context, kind).is_some() => {
            let found = listed(context, kind).into_iter().flatten().find(|row| row[1].as_str() == Ok(name));
            let noun = if kind == Base::RegCollation { "collation" } else { "text search dictionary" };
            Ok(found.ok_or_else(|| err!(UNDEFINED_OBJECT, "{noun} \"{name}\" does not exist"))?[0].as_int()? as Oid)
        }
        _ => Err(err!(INVALID_NAME, "invalid name syntax")),
    }
}

fn type_id(context: &SessionContext, text: &str) -> Result<Oid> {
    let parts = split_identifiers(text).unwrap_or_default();
    if let [name] | ["pg_catalog", name] = Vec::from_iter(parts.iter().map(String::as_str))[..]
        && let Some((_, oid)) = pseudo_types().find(|(own, _)| *own == name)
    {
        return Ok(oid);
    }
    let found = parse_data_type(text).map(|name| find_type(&name, &context.catalog, context.scope()));
    found.unwrap_or_else(|_| DataType::parse(text)).map(DataType::oid)
}

/// The rows of the system table that lists objects of this kind. Each begins with an OID and a name.
fn listed(context: &SessionContext, kind: Base) -> Option<Vec<super::Row>> {
    let name = match kind {
        Base::RegCollation => "pg_collation",
        Base::RegDictionary => "pg_ts_dict",
        _ => return None,
    };
    find_table("pg_catalog", name)?.rows(context, true).ok()
}

pub fn role_id(context: &SessionContext, name: &str) -> Result<Oid> {
    let role = context.catalog.role_named(name);
    role.map(|role| role.id).ok_or_else(|| err!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
}
