//! How a session reads and prints values, among them the OIDs that are written as names.

use super::SessionContext;
use super::listing::{self, BuiltIn};
use crate::parse::{parse_routine_name, split_identifiers};
use crate::system;
use crate::system::pg_extensions::home_of;
use crate::system::pg_routines::routine;
use crate::system::routine_text::{routine_name, routine_title};
use henge_base::{Oid, Result, err};
use henge_catalog::{AggregateStep, RoutineBody, quote_identifier};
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
        match (kind, routine(self, oid)) {
            (Base::RegProc, Some(routine)) => Some(routine_name(routine, self)),
            (Base::RegProcedure, Some(routine)) => Some(routine_title(routine, self)),
            (Base::RegProc | Base::RegOper, _) => {
                listing::with_id(oid).map(|it| built_in_name(it, self)).or_else(|| step_name(oid, self))
            }
            (Base::RegProcedure | Base::RegOperator, _) => listing::with_id(oid).map(|it| {
                let mut types = parameter_names(it, self);
                if kind == Base::RegOperator && types.len() == 1 {
                    types.insert(0, "NONE".to_owned());
                }
                format!("{}({})", built_in_name(it, self), types.join(","))
            }),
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
                let own = crate::ddl::find_routine(&named, self).map(|routine| routine.id);
                own.or_else(|error| find_built_in(name, listing::functions(), self).first().copied().ok_or(error))
            }
            Base::RegOper | Base::RegOperator => match find_built_in(name, listing::operators(), self)[..] {
                [only] => Ok(only),
                [] => Err(err!(UNDEFINED_FUNCTION, "operator does not exist: {name}")),
                _ => Err(err!(AMBIGUOUS_FUNCTION, "more than one operator named {name}")),
            },
            _ => system::object_id(self, kind, name),
        }
    }
}

pub fn parameter_names(built_in: &BuiltIn, context: &SessionContext) -> Vec<String> {
    built_in.parameters.iter().filter_map(|oid| context.object_name(Base::RegType, *oid)).collect()
}

/// An aggregate's step may be a function such as `int4pl`, which stands for an operator and is known nowhere else.
fn step_name(oid: Oid, context: &SessionContext) -> Option<String> {
    let routines = (oid & system::DERIVED_OID_BIT != 0).then(|| context.catalog.routines())?;
    let aggregates =
        routines.filter_map(|it| if let RoutineBody::Aggregate(own) = &it.body { Some(own) } else { None });
    aggregates.flat_map(|it| it.finish.iter().chain([&it.transition])).find_map(|step| match step {
        AggregateStep::BuiltIn(name) if listing::id_of(name) == oid => Some(quote_identifier(name).into_owned()),
        _ => None,
    })
}

/// With its schema only if the search path would not find it.
fn built_in_name(built_in: &BuiltIn, context: &SessionContext) -> String {
    let is_function = built_in.name.starts_with(char::is_alphabetic);
    let name = if is_function && !built_in.name.contains('.') {
        quote_identifier(built_in.name)
    } else {
        built_in.name.into()
    };
    format!("{}{name}", built_in.extension.map(|it| context.extension_prefix(it)).unwrap_or_default())
}

/// The ids of those that have the name, and the types in parentheses if there are any.
fn find_built_in(text: &str, among: &[BuiltIn], context: &SessionContext) -> Vec<Oid> {
    let (name, list) = text.split_once('(').map_or((text, None), |(name, rest)| (name, Some(rest)));
    let types = list.map(|list| {
        let names = list.trim().trim_end_matches(')').split_terminator(',').map(str::trim);
        let names = names.filter(|name| !name.eq_ignore_ascii_case("none"));
        Vec::from_iter(names.map(|name| context.object_id(Base::RegType, name).unwrap_or(0)))
    });
    let mut parts = split_identifiers(name).unwrap_or_else(|_| name.trim().split('.').map(str::to_owned).collect());
    let name = parts.pop().unwrap_or_default();
    let schema =
        parts.pop().map(|schema| system::object_id(context, Base::RegNamespace, &quote_identifier(&schema)).ok());

    let named =
        among.iter().filter(|it| it.bare_name() == name && types.as_ref().is_none_or(|all| *all == it.parameters));
    let found = named.filter(|it| home_of(context, it).is_some_and(|home| schema.is_none_or(|it| it == Some(home))));
    found.map(|it| it.id).collect()
}
