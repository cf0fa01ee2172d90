//! The standard's views of routines and triggers.

use super::columns::standard_name;
use super::{qualified, yes_or_no};
use crate::context::SessionContext;
use crate::system::pg_routines::{routines, source, triggers};
use crate::system::pg_types::full_name;
use crate::system::relations::database_name;
use crate::system::routine_text::{default_text, language_of, trigger_function_name};
use crate::system::{Row, Tables, row};
use henge_catalog::{DeclaredType, Object, Privilege, Routine, RoutineKind, RoutineVolatility, Trigger, TriggerEvent};
use henge_value::{Value, quote_literal};
use std::sync::Arc;

const ROUTINES: &str = "specific_* routine_* data_type type_udt_* dtd_identifier routine_type routine_body \
    routine_definition external_language is_deterministic is_null_call security_type";
const PARAMETERS: &str =
    "specific_* data_type udt_* ordinal_position dtd_identifier parameter_mode parameter_name parameter_default";
const TRIGGER: &str = "trigger_* event_object_catalog event_object_schema event_object_table";
const TRIGGER_FACTS: &str = "event_manipulation action_order action_condition action_statement action_orientation \
    action_timing action_reference_old_table action_reference_new_table";

pub fn declare(tables: &mut Tables) {
    tables.fill("routines", ROUTINES, |context| usable_routines(context).map(|it| routine_row(it, context)).collect());
    tables.fill("parameters", PARAMETERS, |context| {
        let all = usable_routines(context)
            .flat_map(|routine| (1_i64..).zip(&routine.parameters).map(move |each| (routine, each)));
        Vec::from_iter(all.map(|(routine, (number, parameter))| {
            let mode = match (parameter.is_input(), parameter.is_output()) {
                (true, true) => "INOUT",
                (true, false) => "IN",
                (false, _) => "OUT",
            };
            let name = Some(&parameter.name).filter(|name| !name.is_empty());
            let facts = row![number, number.to_string(), mode, name, default_text(parameter, context)];
            [specific_name(routine, context), type_names(parameter.data_type, context), facts].concat()
        }))
    });

    tables.fill("triggers", &format!("{TRIGGER} {TRIGGER_FACTS}"), |context| {
        let mut rows = Vec::new();
        for (relation, trigger) in shown_triggers(context) {
            let events = trigger.events.iter().filter(|event| **event != TriggerEvent::Truncate);
            rows.extend(events.map(|event| trigger_row(relation, trigger, *event, context)));
        }
        rows
    });
    tables.fill("triggered_update_columns", &format!("{TRIGGER} event_object_column"), |context| {
        let mut rows = Vec::new();
        for (relation, trigger) in shown_triggers(context) {
            let columns = context.catalog.attributes_of(relation.id()).into_iter().flatten();
            let named = columns.filter(|(number, ..)| trigger.columns.contains(number));
            rows.extend(named.map(|(_, name, _)| about_trigger(relation, trigger, row![name], context)));
        }
        rows
    });
}

pub fn usable_routines(context: &SessionContext) -> impl Iterator<Item = &Arc<Routine>> {
    routines(context).filter(|routine| context.catalog.has_privilege(context.role, routine.id, Privilege::Execute))
}

fn shown_triggers(context: &SessionContext) -> impl Iterator<Item = (&Object, &Trigger)> {
    triggers(context).filter(|(on, _)| context.catalog.has_privilege(context.role, on.id(), Privilege::Trigger))
}

pub fn specific_name(routine: &Routine, context: &SessionContext) -> Row {
    qualified(context, routine.schema, &format!("{}_{}", routine.name, routine.id), Vec::new())
}

/// The standard's name for a type, and then PostgreSQL's full one.
fn type_names(declared: DeclaredType, context: &SessionContext) -> Row {
    match declared {
        DeclaredType::Exact(it) if it.own_domain().is_some() => [row!["USER-DEFINED"], full_name(context, it)].concat(),
        DeclaredType::Exact(it) => [row![standard_name(it)], full_name(context, it)].concat(),
        other => row![other.to_string(), database_name(context), "pg_catalog", other.to_string()],
    }
}

fn routine_row(routine: &Routine, context: &SessionContext) -> Row {
    let (options, language) = (&routine.options, language_of(routine));
    let is_procedure = routine.kind == RoutineKind::Procedure;
    let result =
        if is_procedure { vec![Value::Null; 5] } else { [type_names(routine.result, context), row!["0"]].concat() };
    let facts = row![
        (routine.kind != RoutineKind::Aggregate).then(|| routine.kind.noun().to_uppercase()),
        if language == "sql" { "SQL" } else { "EXTERNAL" },
        context.catalog.owns(context.role, routine.id).then(|| source(routine)),
        language.to_uppercase(),
        yes_or_no(options.volatility == RoutineVolatility::Immutable),
        (!is_procedure).then(|| yes_or_no(options.strict)),
        if options.security_definer { "DEFINER" } else { "INVOKER" },
    ];
    [specific_name(routine, context), qualified(context, routine.schema, &routine.name, result), facts].concat()
}

fn about_trigger(relation: &Object, trigger: &Trigger, rest: Row, context: &SessionContext) -> Row {
    qualified(context, relation.parent(), &trigger.name, qualified(context, relation.parent(), relation.name(), rest))
}

fn trigger_row(relation: &Object, trigger: &Trigger, event: TriggerEvent, context: &SessionContext) -> Row {
    let is_peer = |other: &&Trigger| {
        (other.timing, other.for_each_row) == (trigger.timing, trigger.for_each_row) && other.events.contains(&event)
    };
    let order = relation.triggers().iter().filter(is_peer).take_while(|other| other.id != trigger.id).count() + 1;
    let function = trigger_function_name(trigger, context);
    let arguments = Vec::from_iter(trigger.arguments.iter().map(|argument| quote_literal(argument))).join(", ");
    let facts = row![
        event.keyword(),
        order as i64,
        trigger.condition.as_ref().map(|text| format!("({text})")),
        format!("EXECUTE FUNCTION {function}({arguments})"),
        if trigger.for_each_row { "ROW" } else { "STATEMENT" },
        trigger.timing.keyword(),
        trigger.old_table.as_ref(),
        trigger.new_table.as_ref(),
    ];
    about_trigger(relation, trigger, facts, context)
}
