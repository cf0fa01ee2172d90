//! Functions that describe users' routines and triggers.

use super::call::Call;
use super::registry::Registry;
use crate::system::pg_routines::{routines, triggers};
use crate::system::routine_text::{
    arguments_text, default_text, is_routine_visible, result_text, routine_definition, standard_body_text,
    trigger_definition,
};
use henge_base::{Result, err};
use henge_catalog::{Routine, RoutineKind};
use henge_value::Value;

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
        Ok(find(call)?.map(|it| arguments_text(it, true, call.context)).into())
    });
    stable("pg_get_function_identity_arguments(oid) text", |call| {
        Ok(find(call)?.map(|it| arguments_text(it, false, call.context)).into())
    });
    stable("pg_get_function_result(oid) text", |call| {
        Ok(find(call)?.and_then(|it| result_text(it, call.context)).into())
    });
    stable("pg_get_function_sqlbody(oid) text", |call| Ok(find(call)?.and_then(standard_body_text).into()));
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
        let found = triggers(call.context).find(|(_, trigger)| i64::from(trigger.id) == id);
        Ok(Value::from(found.map(|(relation, trigger)| trigger_definition(relation, trigger, is_pretty, call.context))))
    });
}

fn find<'a>(call: &Call<'a>) -> Result<Option<&'a Routine>> {
    let id = call.int(0)?;
    Ok(routines(call.context).find(|routine| i64::from(routine.id) == id).map(|routine| &**routine))
}
