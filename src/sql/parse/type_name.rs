//! What the name of a type stands for.

use super::{TypeName, name_parts, position};
use henge_base::{Error, Result, SqlState, err};
use henge_catalog::{Catalog, NameScope};
use henge_value::DataType;
use sqlparser::ast::{ArrayElemTypeDef, Ident, ObjectName};

/// A built-in type. [`find_type`] knows users' types too. `serial` and its kin are not types: DDL looks for them first.
pub fn resolve_type(parsed: &TypeName) -> Result<DataType> {
    match parsed {
        TypeName::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            Ok(resolve_type(element)?.array())
        }
        // The parser has a variant for each vendor's spelling, and prints each as it was written.
        other => DataType::parse(&other.to_string()),
    }
}

/// Any type, built in or a user's.
pub fn find_type(parsed: &TypeName, catalog: &Catalog, scope: NameScope<'_>) -> Result<DataType> {
    match parsed {
        TypeName::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            match find_type(element, catalog, scope)? {
                element if element.is_array && element.own_domain().is_some() => {
                    Err(Error::unsupported("an array of a domain over an array"))
                }
                element => Ok(element.array()),
            }
        }
        TypeName::Custom(name, modifiers) => {
            let (schema, last) = catalog.split_name(scope, &name_parts(name))?;
            let built_in =
                || resolve_type(&TypeName::Custom(ObjectName(name.0[name.0.len() - 1..].into()), modifiers.clone()));
            let missing = || err!(UNDEFINED_OBJECT, "type \"{}\" does not exist", name_parts(name).join("."));
            let is_extension_type = last.trim_start_matches('_') == "citext";
            let refusal = match schema {
                None | Some("pg_catalog") if !last.contains(char::is_uppercase) && !is_extension_type => {
                    match built_in() {
                        Err(error) if is_unknown_name(&error) => error,
                        outcome => return outcome,
                    }
                }
                Some("information_schema") => return standard_domain(last).ok_or_else(missing),
                _ => missing(),
            };

            // Stored text, which has no positions, was checked when it was defined.
            let is_stored = name.0[0].as_ident().is_some_and(|first| position(first.span) == 0);
            if let Some(schema) = schema.and_then(|schema| catalog.schema_in(scope, schema)).filter(|_| !is_stored) {
                catalog.check_usage(scope, schema)?;
            }
            match catalog.find_type(scope, schema, last) {
                Some(found) if modifiers.is_empty() => Ok(found),
                Some(_) => Err(err!(SYNTAX_ERROR, "type modifier is not allowed for type \"{last}\"")),
                // In PostgreSQL an extension's type lies in a user's schema, and dumps name it so.
                None if is_extension_type && catalog.extension(scope.database, "citext").is_some() => built_in(),
                None if is_extension_type => Err(refusal.with_hint("Run CREATE EXTENSION citext first.")),
                None => Err(refusal),
            }
        }
        // sqlparser knows other vendors' types, such as `string`, whose names are free for users.
        other => resolve_type(other)
            .or_else(|error| catalog.find_type(scope, None, &other.to_string().to_lowercase()).ok_or(error)),
    }
}

fn is_unknown_name(error: &Error) -> bool {
    [SqlState::UNDEFINED_OBJECT, SqlState::FEATURE_NOT_SUPPORTED].contains(&error.code)
}

/// The last part of a type's name, for a column that has no other.
pub fn own_type_name(parsed: &TypeName) -> Option<&Ident> {
    match parsed {
        TypeName::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            own_type_name(element)
        }
        TypeName::Custom(name, _) => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// The types over which `information_schema` defines its domains.
fn standard_domain(name: &str) -> Option<DataType> {
    match name {
        "cardinal_number" => Some(DataType::INT4),
        "character_data" | "yes_or_no" => Some(DataType::VARCHAR),
        "sql_identifier" => Some(DataType::NAME),
        "time_stamp" => Some(DataType::TIMESTAMPTZ),
        _ => None,
    }
}
