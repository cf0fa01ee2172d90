//! Routines and triggers as SQL. Clients parse this text, so its wording is PostgreSQL's.

use super::definitions::{expression_default, unparenthesized};
use super::names::relation_name;
use crate::bind::stored::with_extension_schemas;
use crate::context::SessionContext;
use crate::parse::scan::{Kind, Scanner};
use henge_catalog::{
    DeclaredType, Object, ParameterMode, Routine, RoutineBody, RoutineKind, RoutineParameter, RoutineVolatility,
    Trigger, TriggerEvent, quote_identifier,
};
use henge_value::quote_literal;

pub fn type_text(declared: DeclaredType, context: &SessionContext) -> String {
    if let DeclaredType::Exact(data_type) = declared { context.type_name(data_type) } else { declared.to_string() }
}

/// Whether its bare name finds it.
pub fn is_routine_visible(routine: &Routine, context: &SessionContext) -> bool {
    let mut named = context
        .catalog
        .search_schemas(context.scope())
        .flat_map(|it| context.catalog.routines_named(it.id, &routine.name));
    named.find(|other| other.signature() == routine.signature()).is_some_and(|first| first.id == routine.id)
}

/// With its schema only if the search path would not find it.
pub fn routine_name(routine: &Routine, context: &SessionContext) -> String {
    match is_routine_visible(routine, context) {
        true => quote_identifier(&routine.name).into_owned(),
        false => context.catalog.qualified_name(routine.schema, &routine.name),
    }
}

pub fn trigger_function_name(trigger: &Trigger, context: &SessionContext) -> String {
    let own = context.catalog.routine(trigger.function).map(|function| routine_name(function, context));
    own.or_else(|| crate::trigger::built_in_name(trigger.function).map(String::from)).unwrap_or_default()
}

/// Its name, and the types of its inputs.
pub fn routine_title(routine: &Routine, context: &SessionContext) -> String {
    let types = Vec::from_iter(routine.inputs().map(|input| type_text(input.data_type, context)));
    format!("{}({})", routine_name(routine, context), types.join(","))
}

/// The text of a parameter's default. A string has its type after it.
pub fn default_text(parameter: &RoutineParameter, context: &SessionContext) -> Option<String> {
    let text = parameter.default.as_ref()?;
    let is_untyped =
        matches!(&Vec::from_iter(Scanner::new(text))[..], [only] if only.kind == Kind::String || only.text == "NULL");
    Some(match parameter.data_type {
        DeclaredType::Exact(exact) if is_untyped => format!("{text}::{}", context.cast_name(exact)),
        DeclaredType::Exact(exact) => with_extension_schemas(&expression_default(context, text, exact), context),
        _ => with_extension_schemas(text, context),
    })
}

fn parameter_text(
    parameter: &RoutineParameter,
    routine: &Routine,
    with_default: bool,
    context: &SessionContext,
) -> String {
    let mode = match parameter.mode {
        ParameterMode::In if routine.kind == RoutineKind::Procedure => "IN ",
        ParameterMode::In | ParameterMode::Table => "",
        ParameterMode::Out => "OUT ",
        ParameterMode::InOut => "INOUT ",
        ParameterMode::Variadic => "VARIADIC ",
    };
    let name =
        if parameter.name.is_empty() { String::new() } else { format!("{} ", quote_identifier(&parameter.name)) };
    let default = default_text(parameter, context).filter(|_| with_default).map(|text| format!(" DEFAULT {text}"));
    format!("{mode}{name}{}{}", type_text(parameter.data_type, context), default.unwrap_or_default())
}

pub fn arguments_text(routine: &Routine, with_defaults: bool, context: &SessionContext) -> String {
    let listed = routine.parameters.iter().filter(|parameter| parameter.mode != ParameterMode::Table);
    Vec::from_iter(listed.map(|parameter| parameter_text(parameter, routine, with_defaults, context))).join(", ")
}

/// What follows RETURNS. A procedure has none.
pub fn result_text(routine: &Routine, context: &SessionContext) -> Option<String> {
    let columns = routine.parameters.iter().filter(|parameter| parameter.mode == ParameterMode::Table);
    let columns = Vec::from_iter(columns.map(|column| parameter_text(column, routine, false, context)));
    (routine.kind != RoutineKind::Procedure).then(|| match columns.is_empty() {
        true => format!("{}{}", if routine.returns_set { "SETOF " } else { "" }, type_text(routine.result, context)),
        false => format!("TABLE({})", columns.join(", ")),
    })
}

pub fn language_of(routine: &Routine) -> &'static str {
    match routine.body {
        RoutineBody::PlPgSql(_) => "plpgsql",
        RoutineBody::Sql(_) | RoutineBody::Standard { .. } => "sql",
        RoutineBody::Aggregate(_) => "internal",
    }
}

pub fn standard_body_text(routine: &Routine, context: &SessionContext) -> Option<String> {
    let RoutineBody::Standard { statements, is_return } = &routine.body else { return None };
    let statements = Vec::from_iter(statements.iter().map(|it| with_extension_schemas(it, context)));
    Some(match is_return {
        true => statements.concat().replacen("SELECT", "RETURN", 1),
        false => format!("BEGIN ATOMIC\n{}END", String::from_iter(statements.iter().map(|it| format!(" {it};\n")))),
    })
}

/// The CREATE OR REPLACE that would make it.
pub fn routine_definition(routine: &Routine, context: &SessionContext) -> String {
    let (noun, options) = (routine.kind.noun(), &routine.options);
    let name = context.catalog.qualified_name(routine.schema, &routine.name);
    let mut lines =
        vec![format!("CREATE OR REPLACE {} {name}({})", noun.to_uppercase(), arguments_text(routine, true, context))];
    lines.extend(result_text(routine, context).map(|result| format!(" RETURNS {result}")));
    lines.push(format!(" LANGUAGE {}", language_of(routine)));

    let flag = |is_on: bool, words: &str| is_on.then(|| format!(" {words}"));
    let attributes = [
        flag(options.volatility == RoutineVolatility::Immutable, "IMMUTABLE"),
        flag(options.volatility == RoutineVolatility::Stable, "STABLE"),
        options.parallel.as_ref().map(|word| format!(" PARALLEL {}", word.to_uppercase())),
        flag(options.strict, "STRICT"),
        flag(options.security_definer, "SECURITY DEFINER"),
        flag(options.leakproof, "LEAKPROOF"),
        options.cost.as_ref().map(|cost| format!(" COST {cost}")),
        options.rows.as_ref().map(|rows| format!(" ROWS {rows}")),
    ];
    lines.extend(Some(String::from_iter(attributes.into_iter().flatten())).filter(|line| !line.is_empty()));
    for (name, text) in &options.settings {
        let values = if name == "search_path" {
            text.split(", ").map(|it| it.trim_matches('"')).collect()
        } else {
            vec![text.as_str()]
        };
        lines.push(format!(
            " SET {} TO {}",
            quote_identifier(name),
            Vec::from_iter(values.into_iter().map(quote_literal)).join(", ")
        ));
    }

    if let RoutineBody::PlPgSql(text) | RoutineBody::Sql(text) = &routine.body {
        let mut quote = format!("${noun}");
        while text.contains(&quote) {
            quote.push('x');
        }
        lines.push(format!("AS {quote}${text}{quote}$"));
    }
    lines.extend(standard_body_text(routine, context));
    lines.join("\n") + "\n"
}

pub fn trigger_definition(relation: &Object, trigger: &Trigger, is_pretty: bool, context: &SessionContext) -> String {
    let catalog = &context.catalog;
    let attributes = catalog.attributes_of(relation.id()).unwrap_or_default();
    let columns = trigger.columns.iter().filter_map(|id| attributes.iter().find(|(own, ..)| own == id));
    let columns = Vec::from_iter(columns.map(|(_, name, _)| quote_identifier(name))).join(", ");
    let events = trigger.events.iter().map(|event| match event {
        TriggerEvent::Update if !columns.is_empty() => format!("UPDATE OF {columns}"),
        other => other.keyword().to_owned(),
    });
    let table = relation_name(context, relation.id()).filter(|_| is_pretty);
    let table = table.unwrap_or_else(|| catalog.qualified_name(relation.parent(), relation.name()));

    let noun = if trigger.is_constraint { "CONSTRAINT TRIGGER" } else { "TRIGGER" };
    let (name, timing, events) =
        (quote_identifier(&trigger.name), trigger.timing.keyword(), Vec::from_iter(events).join(" OR "));
    let mut parts = vec![format!("CREATE {noun} {name} {timing} {events} ON {table}")];
    if trigger.is_constraint {
        parts.push(if trigger.deferrable { "DEFERRABLE" } else { "NOT DEFERRABLE" }.to_owned());
        parts.push(format!("INITIALLY {}", if trigger.initially_deferred { "DEFERRED" } else { "IMMEDIATE" }));
    }
    parts.extend(trigger.old_table.as_ref().or(trigger.new_table.as_ref()).map(|_| "REFERENCING".to_owned()));
    for (age, table) in [("OLD", &trigger.old_table), ("NEW", &trigger.new_table)] {
        parts.extend(table.as_ref().map(|table| format!("{age} TABLE AS {}", quote_identifier(table))));
    }
    parts.push(format!("FOR EACH {}", if trigger.for_each_row { "ROW" } else { "STATEMENT" }));
    parts.extend(
        trigger
            .condition
            .as_deref()
            .map(unparenthesized)
            .map(|text| if is_pretty { format!("WHEN ({text})") } else { format!("WHEN (({text}))") }),
    );

    let function = trigger_function_name(trigger, context);
    let arguments = Vec::from_iter(trigger.arguments.iter().map(|argument| quote_literal(argument)));
    parts.push(format!("EXECUTE FUNCTION {function}({})", arguments.join(", ")));
    with_extension_schemas(&parts.join(" "), context)
}
