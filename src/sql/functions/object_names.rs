//! How a session reads and prints values, among them the OIDs that are written as names.

use super::{SessionContext, function_names, is_aggregate};
use crate::parse::{parse_routine_name, split_identifiers};
use crate::system;
use crate::system::pg_routines::routines;
use crate::system::routine_text::{routine_name, routine_title};
use henge_base::{Oid, Result, err};
use henge_catalog::quote_identifier;
use henge_value::{Base, TextContext, UserTypes, Zone, datetime};

impl TextContext for SessionContext {
    fn zone(&self) -> &Zone {
        &self.zone
    }

    fn styles(&self) -> henge_value::Styles {
        self.styles
    }

    fn now(&self) -> Option<i64> {
        Some(datetime::from_unix_micros(self.transaction_micros))
    }

    fn types(&self) -> Option<&dyn UserTypes> {
        Some(&*self.catalog)
    }

    fn object_name(&self, kind: Base, oid: Oid) -> Option<String> {
        match kind {
            Base::RegProc | Base::RegProcedure => match routines(self).find(|routine| routine.id == oid) {
                Some(routine) if kind == Base::RegProc => Some(routine_name(routine, self)),
                Some(routine) => Some(routine_title(routine, self)),
                None => function_name(oid),
            },
            _ => system::object_name(self, kind, oid),
        }
    }

    fn object_id(&self, kind: Base, name: &str) -> Result<Oid> {
        match kind {
            Base::RegProc | Base::RegProcedure => {
                let named = parse_routine_name(name)?;
                if named.parameters.is_some() != (kind == Base::RegProcedure) {
                    return Err(err!(
                        INVALID_TEXT_REPRESENTATION,
                        "a regprocedure has the types of its arguments, and a regproc has none"
                    ));
                }
                let built_in = find_function(name.split('(').next().unwrap_or(name));
                crate::ddl::find_routine(&named, self)
                    .map(|routine| routine.id)
                    .or_else(|error| built_in.map_err(|_| error))
            }
            _ => system::object_id(self, kind, name),
        }
    }
}

/// Built-in functions have no stored ids. One made from the name is the same in every release.
fn function_id(name: &str) -> Oid {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as Oid | 1 << 31
}

fn function_name(oid: Oid) -> Option<String> {
    let name = function_names().into_iter().find(|name| function_id(name) == oid)?;
    Some(quote_identifier(name).into_owned())
}

fn find_function(text: &str) -> Result<Oid> {
    let parts = split_identifiers(text)?;
    match &Vec::from_iter(parts.iter().map(String::as_str))[..] {
        [name] | ["pg_catalog", name] if function_names().contains(name) => Ok(function_id(name)),
        _ => Err(err!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist")),
    }
}

/// The id and name of each, and whether it is an aggregate.
pub fn built_in_functions() -> Vec<(Oid, &'static str, bool)> {
    let names = function_names().into_iter().filter(|name| name.starts_with(char::is_alphabetic));
    names.map(|name| (function_id(name), name, is_aggregate(name))).collect()
}
