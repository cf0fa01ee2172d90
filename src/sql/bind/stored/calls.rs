//! The calls of users' functions in stored SQL, which names each with its schema.

use super::printing::identifier;
use crate::bind::Findings;
use crate::parse::walk::{Part, WalkEvent, walk};
use crate::parse::{name_parts, position};
use henge_base::Oid;
use henge_catalog::Catalog;
use sqlparser::ast::{Expr, Ident, ObjectName, TableFactor, VisitMut};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

/// Calls `change` with the name of every function in a tree.
fn each_call(tree: &mut impl VisitMut, change: &mut dyn FnMut(&mut ObjectName)) {
    walk(tree, |event| {
        match event {
            WalkEvent::Enter(Part::Expr(Expr::Function(call))) => change(&mut call.name),
            WalkEvent::Enter(Part::Table(
                TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. },
            )) => change(name),
            _ => {}
        }
        ControlFlow::Continue(())
    });
}

pub fn position_of(name: &ObjectName) -> u32 {
    name.0.first().and_then(|part| part.as_ident()).map_or(0, |first| position(first.span))
}

fn full_name(schema: &str, name: &str) -> ObjectName {
    Vec::<Ident>::from([identifier(schema), identifier(name)]).into()
}

/// Gives each call that binding found to be of a user's function its schema.
pub fn qualify_calls(tree: &mut impl VisitMut, findings: &Findings) {
    each_call(tree, &mut |name| {
        if let Some((_, schema, own)) = findings.routines.get(&position_of(name)) {
            *name = full_name(schema, own);
        }
    });
}

/// Gives the schemas in calls the names that they have in `wanted`.
pub fn respell_call_schemas(tree: &mut impl VisitMut, known: &Catalog, database: Oid, wanted: &Catalog) {
    each_call(tree, &mut |name| {
        if let [schema, own] = name_parts(name)[..]
            && let Some(now) = known.schema_named(database, schema).and_then(|then| wanted.schema(then.id))
            && now.name != schema
        {
            *name = full_name(&now.name, own);
        }
    });
}

/// Gives the `called` routines the names that they have now.
pub fn rename_calls(tree: &mut impl VisitMut, called: &BTreeMap<u32, Oid>, now: &Catalog) {
    each_call(tree, &mut |name| {
        if let Some(routine) = called.get(&position_of(name)).and_then(|id| now.routine(*id)) {
            *name = full_name(now.schema_name(routine.schema), &routine.name);
        }
    });
}
