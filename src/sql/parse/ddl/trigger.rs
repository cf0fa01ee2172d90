//! The grammar of triggers.

use super::constraint::{Timing, timing as constraint_timing};
use super::routine::enclosed;
use crate::parse::command::constant;
use crate::parse::words::{Parsed, Words};
use henge_base::err;
use henge_catalog::{Trigger, TriggerEvent, TriggerState, TriggerTiming};
use sqlparser::ast::{Expr, Ident, ObjectName};
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub struct TriggerDdl {
    pub name: String,
    pub relation: ObjectName,
    pub action: TriggerAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TriggerAction {
    Create(Box<CreateTrigger>),
    Drop { if_exists: bool },
    Rename(String),
    Comment(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateTrigger {
    pub or_replace: bool,
    /// All that needs no catalog.
    pub outline: Trigger,
    pub function: ObjectName,
    pub columns: Vec<Ident>,
    pub condition: Option<Expr>,
}

/// What follows `verb`, if that is about a trigger.
pub fn trigger_statement(parser: &mut Parser, verb: &str) -> Parsed<Option<TriggerDdl>> {
    let Some(noun) = parser.eat_any(&["trigger", "constraint trigger"]) else { return Ok(None) };
    if verb.starts_with("create") {
        return create(parser, verb != "create", noun != "trigger").map(Some);
    }
    let (if_exists, name) = (verb == "drop" && parser.eat("if exists"), parser.name()?);
    parser.require("on")?;
    let relation = parser.parse_object_name(false)?;
    let action = match verb {
        "drop" => {
            parser.cascades();
            TriggerAction::Drop { if_exists }
        }
        "alter" => TriggerAction::Rename(parser.require("rename to").and_then(|()| parser.name())?),
        _ => TriggerAction::Comment(parser.comment()?),
    };
    Ok(Some(TriggerDdl { name, relation, action }))
}

fn create(parser: &mut Parser, or_replace: bool, is_constraint: bool) -> Parsed<TriggerDdl> {
    let name = parser.name()?;
    let timing = match parser.eat_any(&["after", "before", "instead of"]) {
        Some("after") => TriggerTiming::After,
        Some("before") if !is_constraint => TriggerTiming::Before,
        Some(_) if !is_constraint => TriggerTiming::InsteadOf,
        _ => return parser.unexpected("BEFORE, AFTER or INSTEAD OF"),
    };
    let (events, columns) = events(parser)?;
    parser.require("on")?;
    let relation = parser.parse_object_name(false)?;

    if is_constraint && parser.eat("from") {
        parser.parse_object_name(false)?;
    }
    let Timing { deferrable, initially_deferred } =
        if is_constraint { constraint_timing(parser)? } else { Timing::default() };

    let (mut old_table, mut new_table) = (None, None);
    let is_referencing = !is_constraint && parser.eat("referencing");
    while is_referencing && let Some(words) = parser.eat_any(&["old table", "new table"]) {
        parser.eat("as");
        let table = if words == "old table" { &mut old_table } else { &mut new_table };
        if table.replace(parser.name()?).is_some() {
            return Err(
                err!(INVALID_OBJECT_DEFINITION, "{} cannot be specified multiple times", words.to_uppercase()).into()
            );
        }
    }

    let level = parser.eat_any(&["for each row", "for row", "for each statement", "for statement"]);
    let for_each_row = level.is_some_and(|words| words.ends_with("row"));
    if is_constraint && !for_each_row {
        return parser.unexpected("FOR EACH ROW");
    }
    let condition = parser.eat("when").then(|| parser.enclosed(Parser::expression)).transpose()?;
    if parser.eat_any(&["execute function", "execute procedure"]).is_none() {
        return parser.unexpected("EXECUTE FUNCTION");
    }
    let (function, arguments) = (parser.parse_object_name(false)?, enclosed(parser, constant)?);

    let outline = Trigger {
        id: 0,
        name: name.clone(),
        function: 0,
        arguments,
        timing,
        events,
        columns: Vec::new(),
        for_each_row,
        condition: None,
        old_table,
        new_table,
        is_constraint,
        deferrable,
        initially_deferred,
        state: TriggerState::Enabled,
        comment: None,
    };
    let action = TriggerAction::Create(Box::new(CreateTrigger { or_replace, outline, function, columns, condition }));
    Ok(TriggerDdl { name, relation, action })
}

/// With the columns of UPDATE OF.
fn events(parser: &mut Parser) -> Parsed<(Vec<TriggerEvent>, Vec<Ident>)> {
    let (mut events, mut columns) = (Vec::new(), Vec::new());
    while events.is_empty() || parser.eat("or") {
        let all = [TriggerEvent::Insert, TriggerEvent::Delete, TriggerEvent::Update, TriggerEvent::Truncate];
        let Some(event) = all.into_iter().find(|event| parser.eat(&event.keyword().to_lowercase())) else {
            return parser.unexpected("INSERT, UPDATE, DELETE or TRUNCATE");
        };
        if events.contains(&event) {
            return Err(err!(SYNTAX_ERROR, "duplicate trigger events specified").into());
        } else if event == TriggerEvent::Update && parser.eat("of") {
            columns = parser.identifiers()?;
        }
        events.push(event);
    }
    events.sort();
    Ok((events, columns))
}
