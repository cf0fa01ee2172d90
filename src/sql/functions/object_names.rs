//! How a session reads and prints values, among them the OIDs that are written as names.

use super::{SessionContext, function_names, is_aggregate};
use crate::parse::split_identifiers;
use crate::system::{self, Row};
use henge_base::{Oid, Result, err};
use henge_catalog::quote_identifier;
use henge_value::{Base, TextContext, UserTypes, Zone, datetime};

impl TextContext for SessionContext {
    fn zone(&self) -> &Zone {
        &self.zone
    }

    fn has_iso_intervals(&self) -> bool {
        self.settings.get("IntervalStyle").is_some_and(|style| style == "iso_8601")
    }

    fn now(&self) -> Option<i64> {
        Some(datetime::from_unix_micros(self.transaction_micros))
    }

    fn types(&self) -> Option<&dyn UserTypes> {
        Some(&*self.catalog)
    }

    fn object_name(&self, kind: Base, oid: Oid) -> Option<String> {
        match kind {
            Base::RegProc => function_name(oid),
            _ => system::object_name(self, kind, oid),
        }
    }

    fn object_id(&self, kind: Base, name: &str) -> Result<Oid> {
        match kind {
            Base::RegProc => find_function(name),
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

/// The rows of `pg_proc`.
pub fn describe_functions() -> Vec<Row> {
    let names = function_names().into_iter().filter(|name| name.starts_with(char::is_alphabetic));
    names.map(|name| system::procedure_row(function_id(name), name, is_aggregate(name))).collect()
}
