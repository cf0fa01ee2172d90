//! The tables of `pg_catalog` and `information_schema` that describe routines and triggers.

use super::definitions::access_list;
use super::routine_text::{default_text, language_of, routine_name, standard_body_text, type_text};
use super::{PG_CATALOG, Row, Tables, relations, row};
use crate::context::SessionContext;
use crate::functions::built_in_functions;
use henge_base::Oid;
use henge_catalog::{
    AggregateStep, BOOTSTRAP_ROLE, DeclaredType, Object, ParameterMode, Privilege, Routine, RoutineBody, RoutineKind,
    RoutineParameter, RoutineVolatility, Trigger, TriggerEvent, TriggerState, TriggerTiming,
};
use henge_value::{Array, Value, quote_literal};
use std::sync::Arc;

pub const PG_PROC: Oid = 1255;
pub const PG_TRIGGER: Oid = 2620;

const LANGUAGES: [(Oid, &str); 3] = [(12, "internal"), (14, "sql"), (13_000, "plpgsql")];

const PROC: &str = "oid oid, proname name, pronamespace oid, proowner oid, prolang oid, prokind char, procost float4, \
    prorows float4, provariadic oid, prosupport regproc=0, prosecdef bool, proleakproof bool, proisstrict bool, \
    proretset bool, provolatile char, proparallel char, pronargs int2, pronargdefaults int2, prorettype oid, \
    proargtypes oidvector, proallargtypes oid[], proargmodes \"char\"[], proargnames text[], proargdefaults text, \
    protrftypes oid[]=, prosrc text, probin text=, prosqlbody text, proconfig text[], proacl text[]";
const PROC_COMPUTED_COLUMNS: usize = 27;
const TRIGGER: &str = "oid oid, tgrelid oid, tgparentid oid=0, tgname name, tgfoid oid, tgtype int2, tgenabled char, \
    tgisinternal bool=f, tgconstrrelid oid=0, tgconstrindid oid=0, tgconstraint oid, tgdeferrable bool, \
    tginitdeferred bool, tgnargs int2, tgattr int2vector, tgargs bytea, tgqual text, tgoldtable name, tgnewtable name";
const AGGREGATE: &str = "aggfnoid regproc, aggkind char=n, aggnumdirectargs int2=0, aggtransfn regproc, \
    aggfinalfn regproc, aggcombinefn regproc=0, aggfinalextra bool=f, aggsortop oid=0, aggtranstype oid, agginitval text";
const LANGUAGE: &str = "oid oid, lanname name, lanowner oid=10, lanispl bool, lanpltrusted bool, lanplcallfoid oid=0, \
    laninline oid=0, lanvalidator oid=0, lanacl text[]=";

const ROUTINES: &str = "specific_catalog name, specific_schema name, specific_name name, routine_catalog name, \
    routine_schema name, routine_name name, routine_type text, data_type text, type_udt_name name, routine_body text, \
    routine_definition text, external_language text, is_deterministic text, is_null_call text, security_type text";
const PARAMETERS: &str = "specific_catalog name, specific_schema name, specific_name name, ordinal_position int4, \
    parameter_mode text, parameter_name name, data_type text, udt_name name, parameter_default text";
const TRIGGERS: &str = "trigger_catalog name, trigger_schema name, trigger_name name, event_manipulation text, \
    event_object_catalog name, event_object_schema name, event_object_table name, action_order int4, \
    action_condition text, action_statement text, action_orientation text, action_timing text, \
    action_reference_old_table name, action_reference_new_table name";

/// Those of the current database.
pub fn routines(context: &SessionContext) -> impl Iterator<Item = &Arc<Routine>> {
    relations::objects(context).filter_map(|object| context.catalog.routine(object.id()))
}

pub fn triggers(context: &SessionContext) -> impl Iterator<Item = (&Object, &Trigger)> {
    relations::objects(context).flat_map(|object| object.triggers().iter().map(move |trigger| (object, trigger)))
}

pub(super) fn declare(tables: &mut Tables) {
    tables.add_fixed(PG_PROC, "pg_proc", PROC, |context| {
        let built_in = built_in_functions().into_iter().map(|(id, name, is_aggregate)| {
            let mut row =
                row![id, name, PG_CATALOG, BOOTSTRAP_ROLE, LANGUAGES[0].0, if is_aggregate { "a" } else { "f" }];
            row.resize(PROC_COMPUTED_COLUMNS, Value::Null);
            row
        });
        built_in.chain(routines(context).map(|routine| routine_row(routine, context))).collect()
    });
    tables.add_fixed(PG_TRIGGER, "pg_trigger", TRIGGER, |context| triggers(context).map(trigger_row).collect());
    tables.add_fixed(2600, "pg_aggregate", AGGREGATE, |context| {
        let step_id = |step: &AggregateStep| match step {
            AggregateStep::Routine(id) => *id,
            AggregateStep::BuiltIn(name) => {
                built_in_functions().iter().find(|(_, own, _)| own == name).map_or(0, |it| it.0)
            }
        };
        Vec::from_iter(routines(context).filter_map(|routine| {
            let RoutineBody::Aggregate(it) = &routine.body else { return None };
            Some(row![
                routine.id,
                step_id(&it.transition),
                it.finish.as_ref().map_or(0, step_id),
                it.state.oid(),
                it.initial.as_ref()
            ])
        }))
    });
    tables.add_fixed(2612, "pg_language", LANGUAGE, |_| {
        LANGUAGES.into_iter().map(|(id, name)| row![id, name, name == "plpgsql", name != "internal"]).collect()
    });
}

fn vector(numbers: impl Iterator<Item = Value>) -> Array {
    Array::counted_from(0, numbers.collect())
}

fn source(routine: &Routine) -> &str {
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
        standard_body_text(routine),
        (!options.settings.is_empty()).then(|| Value::array(settings)),
        if routine.grants == Routine::default_grants() { Value::Null } else { access_list(context, routine.id) },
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

pub(super) fn declare_standard(tables: &mut Tables) {
    tables.add("routines", ROUTINES, |context| {
        usable_routines(context).map(|routine| standard_routine(routine, context)).collect()
    });
    tables.add("parameters", PARAMETERS, |context| {
        let all = usable_routines(context)
            .flat_map(|routine| (1_i64..).zip(&routine.parameters).map(move |each| (routine, each)));
        Vec::from_iter(all.map(|(routine, (number, parameter))| {
            let mode = if !parameter.is_input() {
                "OUT"
            } else if parameter.is_output() {
                "INOUT"
            } else {
                "IN"
            };
            let (data_type, own_name) = standard_type(parameter.data_type, context);
            let name = Some(&parameter.name).filter(|name| !name.is_empty());
            [
                specific_name(routine, context),
                row![number, mode, name, data_type, own_name, default_text(parameter, context)],
            ]
            .concat()
        }))
    });
    tables.add("triggers", TRIGGERS, |context| {
        let shown = triggers(context)
            .filter(|(relation, _)| context.catalog.has_privilege(context.role, relation.id(), Privilege::Trigger));
        let events =
            shown.flat_map(|(relation, trigger)| trigger.events.iter().map(move |event| (relation, trigger, *event)));
        events
            .filter(|(.., event)| *event != TriggerEvent::Truncate)
            .map(|each| standard_trigger(each, context))
            .collect()
    });
}

fn usable_routines(context: &SessionContext) -> impl Iterator<Item = &Arc<Routine>> {
    routines(context).filter(|routine| context.catalog.has_privilege(context.role, routine.id, Privilege::Execute))
}

/// A database, a schema and a name.
fn standard_name(schema: Oid, name: &str, context: &SessionContext) -> Row {
    row![context.catalog.database(context.database).map(|it| &it.name), context.catalog.schema_name(schema), name]
}

fn specific_name(routine: &Routine, context: &SessionContext) -> Row {
    standard_name(routine.schema, &format!("{}_{}", routine.name, routine.id), context)
}

/// The standard's name for a type, and PostgreSQL's.
fn standard_type(declared: DeclaredType, context: &SessionContext) -> (String, String) {
    let DeclaredType::Exact(data_type) = declared else { return (declared.to_string(), declared.to_string()) };
    let user_type = data_type.user_type().and_then(|(id, _)| context.catalog.object(id));
    let own_name = format!(
        "{}{}",
        if data_type.is_array { "_" } else { "" },
        user_type.map_or(data_type.base.info().name, Object::name)
    );
    match user_type {
        _ if data_type.is_array => ("ARRAY".to_owned(), own_name),
        Some(_) => ("USER-DEFINED".to_owned(), own_name),
        None => (type_text(declared, context), own_name),
    }
}

fn standard_routine(routine: &Routine, context: &SessionContext) -> Row {
    let (options, language) = (&routine.options, language_of(routine));
    let (answer, is_procedure) =
        (|is_so: bool| if is_so { "YES" } else { "NO" }, routine.kind == RoutineKind::Procedure);
    let (data_type, own_name) = (!is_procedure).then(|| standard_type(routine.result, context)).unzip();
    let facts = row![
        (routine.kind != RoutineKind::Aggregate).then(|| routine.kind.noun().to_uppercase()),
        data_type,
        own_name,
        if language == "sql" { "SQL" } else { "EXTERNAL" },
        context.catalog.owns(context.role, routine.id).then(|| source(routine)),
        language.to_uppercase(),
        answer(options.volatility == RoutineVolatility::Immutable),
        (!is_procedure).then(|| answer(options.strict)),
        if options.security_definer { "DEFINER" } else { "INVOKER" },
    ];
    [specific_name(routine, context), standard_name(routine.schema, &routine.name, context), facts].concat()
}

fn standard_trigger((relation, trigger, event): (&Object, &Trigger, TriggerEvent), context: &SessionContext) -> Row {
    let is_peer = |other: &&Trigger| {
        (other.timing, other.for_each_row) == (trigger.timing, trigger.for_each_row) && other.events.contains(&event)
    };
    let order = relation.triggers().iter().filter(is_peer).take_while(|other| other.id != trigger.id).count() + 1;
    let function = context.catalog.routine(trigger.function).map(|it| routine_name(it, context)).unwrap_or_default();
    let arguments = Vec::from_iter(trigger.arguments.iter().map(|argument| quote_literal(argument))).join(", ");
    let facts = row![
        order as i64,
        trigger.condition.as_ref().map(|text| format!("({text})")),
        format!("EXECUTE FUNCTION {function}({arguments})"),
        if trigger.for_each_row { "ROW" } else { "STATEMENT" },
        trigger.timing.keyword(),
        trigger.old_table.as_ref(),
        trigger.new_table.as_ref(),
    ];
    let names = [trigger.name.as_str(), relation.name()].map(|name| standard_name(relation.parent(), name, context));
    [&names[0][..], &[Value::from(event.keyword())], &names[1], &facts].concat()
}
