//! Functions that describe users' routines and triggers.

use super::call::Call;
use super::registry::Registry;
use super::{listing, parameter_names};
use crate::system::keys::around;
use crate::system::pg_routines::{routine, triggers};
use crate::system::routine_text::{
    arguments_text, default_text, is_routine_visible, result_text, routine_definition, standard_body_text,
    trigger_definition,
};
use henge_base::{Oid, Result, err};
use henge_catalog::{Routine, RoutineKind};
use henge_value::{Base, TextContext, Value};

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("pg_trigger_depth() int4", |call| Ok(i64::from(call.context.calls.trigger_depth).into())).stable();
    let mut stable = |signature, body| {
        registry.scalar(signature, body).stable().reads_catalog();
    };
    stable("pg_get_functiondef(oid) text", |call| match find(call)? {
        Some(found) if found.kind == RoutineKind::Aggregate => {
            Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", found.name))
        }
        found => Ok(found.map(|it| routine_definition(it, call.context)).into()),
    });
    stable("pg_get_function_arguments(oid) text", |call| {
        Ok(find(call)?.map(|it| arguments_text(it, true, call.context)).or(built_in_arguments(call)?).into())
    });
    stable("pg_get_function_identity_arguments(oid) text", |call| {
        Ok(find(call)?.map(|it| arguments_text(it, false, call.context)).or(built_in_arguments(call)?).into())
    });
    stable("pg_get_function_result(oid) text", |call| {
        let built_in = listing::with_id(call.int(0)? as Oid).and_then(|it| {
            let name = call.context.object_name(Base::RegType, it.result())?;
            Some(if it.returns_set { format!("SETOF {name}") } else { name })
        });
        Ok(find(call)?.and_then(|it| result_text(it, call.context)).or(built_in).into())
    });
    stable("pg_get_function_sqlbody(oid) text", |call| {
        Ok(find(call)?.and_then(|it| standard_body_text(it, call.context)).into())
    });
    stable("pg_get_function_arg_default(oid, int4) text", |call| {
        let place = usize::try_from(call.int(1)? - 1).ok();
        Ok(find(call)?.zip(place).and_then(|(it, place)| default_text(it.parameters.get(place)?, call.context)).into())
    });
    // One that is not a user's is built in.
    stable("pg_function_is_visible(oid) bool", |call| {
        Ok(find(call)?.is_none_or(|it| is_routine_visible(it, call.context)).into())
    });
    stable("pg_get_triggerdef(oid, bool?) text", |call| {
        let (id, is_pretty) = (call.int(0)?, call.value(1).is_true());
        let context = around(id as Oid, call.context);
        let found = triggers(&context).find(|(_, trigger)| i64::from(trigger.id) == id);
        Ok(Value::from(found.map(|(relation, trigger)| trigger_definition(relation, trigger, is_pretty, call.context))))
    });
}

fn find<'a>(call: &Call<'a>) -> Result<Option<&'a Routine>> {
    Ok(routine(call.context, call.int(0)? as Oid).map(|routine| &**routine))
}

fn built_in_arguments(call: &Call) -> Result<Option<String>> {
    Ok(listing::with_id(call.int(0)? as Oid).map(|it| parameter_names(it, call.context).join(", ")))
}
