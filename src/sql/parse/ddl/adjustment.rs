//! Small changes to a relation, and statements about what Henge has no need of.

use super::column::skip_storage;
use super::constraint::{Timing, timing};
use super::storage::{Parameter, parameters};
use super::{Ddl, ObjectKind};
use crate::parse::command::signed_integer;
use crate::parse::lacking::ABSENT_KINDS;
use crate::parse::words::{Parsed, Words};
use henge_base::err;
use sqlparser::ast::Ident;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub enum Adjustment {
    /// Says how PostgreSQL should store, sample or replicate the relation, which changes no result.
    /// What it names must exist all the same.
    Tuning {
        column: Option<Ident>,
        index: Option<Ident>,
    },
    /// The storage parameters of an index or a materialized view.
    Parameters(Vec<Parameter>),
    DropExpression {
        column: Ident,
        if_exists: bool,
    },
    ConstraintTiming {
        name: Ident,
        timing: Timing,
    },
}

const NOTHING_NAMED: Adjustment = Adjustment::Tuning { column: None, index: None };

pub fn needless_statement(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    let (statement, notice) = match parser.eat_any(&["create statistics", "alter statistics", "drop statistics"]) {
        Some(statement) => (statement.to_owned(), "Henge keeps no extended statistics, skipping".to_owned()),
        None => match ABSENT_KINDS.iter().find(|kind| parser.at(&format!("drop {kind} if exists"))) {
            Some(kind) => (format!("drop {kind}"), format!("no such {kind} exists, skipping")),
            None => return Ok(None),
        },
    };
    while !parser.at_end() {
        parser.advance_token();
    }
    Ok(Some(Ddl::Needless { tag: statement.to_uppercase(), notice }))
}

/// Of anything but a table, where it is one action among others.
pub fn adjustment(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    let kinds = [
        ("alter index", ObjectKind::Index),
        ("alter sequence", ObjectKind::Sequence),
        ("alter materialized view", ObjectKind::MaterializedView),
    ];
    let Some(kind) = parser.choice(&kinds) else { return Ok(None) };
    let (if_exists, name) = (parser.eat("if exists"), parser.relation_name()?);
    Ok(change(parser, kind)?.map(|change| Ddl::Adjust { kind, name, if_exists, change }))
}

/// Reads an adjustment, or nothing.
pub fn change(parser: &mut Parser, kind: ObjectKind) -> Parsed<Option<Adjustment>> {
    let start = parser.index();
    let plain = [
        "set without cluster",
        "set without oids",
        "set tablespace pg_default",
        "set access method heap",
        "replica identity default",
        "replica identity full",
        "replica identity nothing",
    ];
    let change = if parser.eat_any(&plain).is_some()
        || kind == ObjectKind::Sequence && parser.eat_any(&["set logged", "set unlogged"]).is_some()
    {
        Some(NOTHING_NAMED)
    } else if parser.eat_any(&["cluster on", "replica identity using index"]).is_some() {
        Some(Adjustment::Tuning { column: None, index: Some(parser.parse_identifier()?) })
    } else if kind != ObjectKind::Table && eat_verb_of_list(parser) {
        Some(Adjustment::Parameters(parameters(parser)?))
    } else if parser.eat("alter constraint") {
        Some(Adjustment::ConstraintTiming { name: parser.parse_identifier()?, timing: timing(parser)? })
    } else if parser.eat_any(&["alter column", "alter"]).is_some() {
        column_change(parser, kind)?
    } else {
        None
    };
    if change.is_none() {
        parser.rewind_to(start);
    }
    Ok(change)
}

/// Reads SET or RESET, if a list follows.
fn eat_verb_of_list(parser: &mut Parser) -> bool {
    parser.peek_nth_token_ref(1).token == Token::LParen && parser.eat_any(&["set", "reset"]).is_some()
}

fn column_change(parser: &mut Parser, kind: ObjectKind) -> Parsed<Option<Adjustment>> {
    // An index's columns go by their numbers.
    let column = match kind {
        ObjectKind::Index => signed_integer(parser).map(|_| None)?,
        _ => Some(parser.parse_identifier()?),
    };
    if parser.eat("drop expression") {
        return Ok(column.map(|column| Adjustment::DropExpression { column, if_exists: parser.eat("if exists") }));
    } else if parser.eat("set statistics") {
        if signed_integer(parser)? < -1 {
            return Err(err!(INVALID_PARAMETER_VALUE, "statistics target is too low").into());
        }
    } else if eat_verb_of_list(parser) {
        if let Some(unknown) = parameters(parser)?.iter().find(|it| !it.name.starts_with("n_distinct")) {
            return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{}\"", unknown.name).into());
        }
    } else if !(parser.eat("set") && skip_storage(parser)?) {
        return Ok(None);
    }
    Ok(Some(Adjustment::Tuning { column, index: None }))
}
