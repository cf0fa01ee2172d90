//! The tables of `pg_catalog` that describe routines and triggers.

use super::access_lists::access_list;
use super::pg_extensions::home_of;
use super::routine_text::{default_text, language_of, standard_body_text};
use super::{Row, Tables, relations, row};
use crate::context::SessionContext;
use crate::functions::Volatility;
use crate::functions::listing::{self, BuiltIn};
use henge_base::Oid;
use henge_catalog::{
    AggregateStep, BOOTSTRAP_ROLE, Object, ParameterMode, Routine, RoutineBody, RoutineParameter, RoutineVolatility,
    Trigger, TriggerEvent, TriggerState, TriggerTiming,
};
use henge_value::{Array, Value};
use std::sync::Arc;

pub const PG_PROC: Oid = 1255;
pub const PG_TRIGGER: Oid = 2620;

const LANGUAGES: [(Oid, &str); 3] = [(12, "internal"), (14, "sql"), (13_000, "plpgsql")];

const PROC: &str = "oid proname pronamespace proowner prolang prokind procost prorows provariadic prosecdef \
    proleakproof proisstrict proretset provolatile proparallel pronargs pronargdefaults prorettype proargtypes \
    proallargtypes proargmodes proargnames proargdefaults prosrc prosqlbody proconfig proacl";
const BUILT_IN_PROC: &str = "oid proname pronamespace proowner prolang prokind procost prorows provariadic \
    proisstrict proretset provolatile proparallel pronargs prorettype proargtypes prosrc proallargtypes proargmodes \
    proargnames";
const TRIGGER: &str = "oid tgrelid tgname tgfoid tgtype tgenabled tgconstraint tgdeferrable tginitdeferred tgnargs \
    tgattr tgargs tgqual tgoldtable tgnewtable";

/// An OID that a client supplies finds nothing in another database.
pub fn routine(context: &SessionContext, id: Oid) -> Option<&Arc<Routine>> {
    context.catalog.routine(id).filter(|_| context.catalog.database_of(id) == Some(context.database))
}

/// Those of the current database.
pub fn routines(context: &SessionContext) -> impl Iterator<Item = &Arc<Routine>> {
    relations::objects(context).filter_map(|object| context.catalog.routine(object.id()))
}

pub fn triggers(context: &SessionContext) -> impl Iterator<Item = (&Object, &Trigger)> {
    relations::objects(context).flat_map(|object| object.triggers().iter().map(move |trigger| (object, trigger)))
}

pub(super) fn declare(tables: &mut Tables) {
    tables.fill_built_in("pg_proc", BUILT_IN_PROC, |context| {
        listing::functions()
            .iter()
            .filter(|it| it.extension.is_none())
            .filter_map(|it| built_in_row(it, context))
            .collect()
    });
    tables.fill("pg_proc", BUILT_IN_PROC, |context| {
        listing::functions()
            .iter()
            .filter(|it| it.extension.is_some())
            .filter_map(|it| built_in_row(it, context))
            .collect()
    });
    tables.fill("pg_proc", PROC, |context| routines(context).map(|routine| routine_row(routine, context)).collect());
    tables.fill("pg_trigger", TRIGGER, |context| triggers(context).map(trigger_row).collect());
    tables.fill_built_in("pg_aggregate", "aggfnoid aggtranstype", |_| {
        listing::functions().iter().filter(|it| it.kind == "a").map(|it| row![it.id, listing::INTERNAL]).collect()
    });
    tables.fill("pg_aggregate", "aggfnoid aggtransfn aggfinalfn aggtranstype agginitval", |context| {
        let step_id = |step: &AggregateStep| match step {
            AggregateStep::Routine(id) => *id,
            AggregateStep::BuiltIn(name) => listing::id_of(name),
        };
        Vec::from_iter(routines(context).filter_map(|routine| {
            let RoutineBody::Aggregate(it) = &routine.body else { return None };
            let finish = it.finish.as_ref().map_or(0, step_id);
            Some(row![routine.id, step_id(&it.transition), finish, it.state.oid(), it.initial.as_ref()])
        }))
    });
    tables.fill("pg_language", "oid lanname lanispl lanpltrusted", |_| {
        LANGUAGES.into_iter().map(|(id, name)| row![id, name, name == "plpgsql", name != "internal"]).collect()
    });
}

/// `None` for one of an extension that is not installed.
fn built_in_row(it: &BuiltIn, context: &SessionContext) -> Option<Row> {
    let types = || it.parameters.iter().map(|oid| Value::from(*oid));
    let own = row![
        it.id,
        it.bare_name(),
        home_of(context, it)?,
        BOOTSTRAP_ROLE,
        LANGUAGES[0].0,
        it.kind,
        1.0,
        if it.returns_set { 1000.0 } else { 0.0 },
        it.parameters.last().filter(|_| it.is_variadic).copied().unwrap_or(0),
        it.strict,
        it.returns_set,
        match it.volatility {
            Volatility::Immutable | Volatility::Styled => "i",
            Volatility::Stable => "s",
            Volatility::Volatile => "v",
        },
        "s",
        it.parameters.len() as i64,
        it.result(),
        vector(types()),
        it.bare_name(),
    ];

    // Several results are OUT parameters.
    let list = |input: &dyn Fn(Value) -> Value, output: &dyn Fn(&(&str, Oid)) -> Value| {
        (it.results.len() > 1).then(|| Value::array(types().map(input).chain(it.results.iter().map(output))))
    };
    let all_types = list(&|oid| oid, &|result| result.1.into());
    let (modes, names) = (list(&|_| "i".into(), &|_| "o".into()), list(&|_| "".into(), &|result| result.0.into()));
    Some([own, row![all_types, modes, names]].concat())
}

fn vector(numbers: impl Iterator<Item = Value>) -> Array {
    Array::counted_from(0, numbers.collect())
}

pub fn source(routine: &Routine) -> &str {
    match &routine.body {
        RoutineBody::PlPgSql(text) | RoutineBody::Sql(text) => text,
        RoutineBody::Standard { .. } => "",
        RoutineBody::Aggregate(_) => "aggregate_dummy",
    }
}

fn routine_row(routine: &Routine, context: &SessionContext) -> Row {
    let (options, parameters) = (&routine.options, &routine.parameters);
    let number =
        |given: &Option<String>, usual: f64| given.as_ref().and_then(|text| text.parse().ok()).unwrap_or(usual);
    let list = |is_shown: bool, item: &dyn Fn(&RoutineParameter) -> Value| {
        is_shown.then(|| Value::array(parameters.iter().map(item)))
    };
    let has_modes = parameters.iter().any(|parameter| parameter.mode != ParameterMode::In);
    let mode = |parameter: &RoutineParameter| match parameter.mode {
        ParameterMode::In => "i",
        ParameterMode::Out => "o",
        ParameterMode::InOut => "b",
        ParameterMode::Variadic => "v",
        ParameterMode::Table => "t",
    };
    let variadic =
        parameters.iter().find(|it| it.mode == ParameterMode::Variadic).and_then(|it| it.data_type.fixed()?.element());
    let defaults = Vec::from_iter(parameters.iter().filter_map(|parameter| default_text(parameter, context)));
    let settings = options.settings.iter().map(|(name, text)| format!("{name}={text}").into());

    row![
        routine.id,
        &routine.name,
        routine.schema,
        routine.owner,
        LANGUAGES.iter().find(|(_, name)| *name == language_of(routine)).map(|(id, _)| *id),
        &routine.kind.noun()[..1],
        number(&options.cost, 100.0),
        number(&options.rows, if routine.returns_set { 1000.0 } else { 0.0 }),
        variadic.map_or(0, |element| element.oid()),
        options.security_definer,
        options.leakproof,
        options.strict,
        routine.returns_set,
        match options.volatility {
            RoutineVolatility::Immutable => "i",
            RoutineVolatility::Stable => "s",
            RoutineVolatility::Volatile => "v",
        },
        options.parallel.as_ref().map_or("u", |word| &word[..1]),
        routine.inputs().count() as i64,
        defaults.len() as i64,
        routine.result.oid(),
        vector(routine.inputs().map(|input| input.data_type.oid().into())),
        list(has_modes, &|parameter| parameter.data_type.oid().into()),
        list(has_modes, &|parameter| mode(parameter).into()),
        list(parameters.iter().any(|parameter| !parameter.name.is_empty()), &|parameter| Value::from(&parameter.name)),
        (!defaults.is_empty()).then(|| defaults.join(", ")),
        source(routine),
        standard_body_text(routine, context),
        (!options.settings.is_empty()).then(|| Value::array(settings)),
        access_list(context, routine.id),
    ]
}

fn trigger_row((relation, trigger): (&Object, &Trigger)) -> Row {
    let event_bit = |event: &TriggerEvent| match event {
        TriggerEvent::Insert => 4,
        TriggerEvent::Delete => 8,
        TriggerEvent::Update => 16,
        TriggerEvent::Truncate => 32,
    };
    let timing_bit = match trigger.timing {
        TriggerTiming::After => 0,
        TriggerTiming::Before => 2,
        TriggerTiming::InsteadOf => 64,
    };
    row![
        trigger.id,
        relation.id(),
        &trigger.name,
        trigger.function,
        i64::from(trigger.for_each_row) + timing_bit + trigger.events.iter().map(event_bit).sum::<i64>(),
        match trigger.state {
            TriggerState::Enabled => "O",
            TriggerState::Disabled => "D",
            TriggerState::Replica => "R",
            TriggerState::Always => "A",
        },
        if trigger.is_constraint { trigger.id } else { 0 },
        trigger.deferrable,
        trigger.initially_deferred,
        trigger.arguments.len() as i64,
        vector(trigger.columns.iter().map(|column| i64::from(*column).into())),
        Vec::from_iter(trigger.arguments.iter().flat_map(|argument| argument.bytes().chain([0]))),
        trigger.condition.as_ref(),
        trigger.old_table.as_ref(),
        trigger.new_table.as_ref(),
    ]
}
