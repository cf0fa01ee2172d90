//! Small changes to a relation that sqlparser lacks, and statements about what Henge has no need of.

use super::command::signed_integer;
use super::statement::{Ddl, ObjectKind};
use super::words::{Parsed, Words};
use henge_base::{Error, err};
use sqlparser::ast::{ConstraintCharacteristics, Ident, ObjectName, SqlOption};
use sqlparser::keywords::Keyword;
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
    Parameters(Vec<SqlOption>),
    DropExpression {
        column: Ident,
        if_exists: bool,
    },
    ConstraintTiming {
        name: Ident,
        timing: Option<ConstraintCharacteristics>,
    },
}

const NOTHING_NAMED: Adjustment = Adjustment::Tuning { column: None, index: None };

/// The kinds of object that cannot be created, so that DROP IF EXISTS has nothing to do.
const ABSENT_KINDS: &[&str] = &[
    "access method",
    "cast",
    "conversion",
    "event trigger",
    "foreign data wrapper",
    "foreign table",
    "language",
    "operator class",
    "operator family",
    "operator",
    "publication",
    "rule",
    "server",
    "subscription",
    "tablespace",
    "text search configuration",
    "text search dictionary",
    "text search parser",
    "text search template",
    "transform",
    "user mapping",
];

/// Reads one of those statements, or nothing.
pub fn adjustment(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if let Some(kind) = ABSENT_KINDS.iter().find(|kind| parser.at(&format!("drop {kind} if exists"))) {
        return Ok(Some(needless(parser, format!("drop {kind}"), format!("no such {kind} exists, skipping"))));
    }
    if let Some(statement) = parser.eat_any(&["create statistics", "alter statistics", "drop statistics"]) {
        return Ok(Some(needless(
            parser,
            statement.to_owned(),
            "Henge keeps no extended statistics, skipping".to_owned(),
        )));
    }

    let start = parser.index();
    let kind = match parser.eat_any(&["alter table", "alter index", "alter sequence", "alter materialized view"]) {
        Some("alter table") => ObjectKind::Table,
        Some("alter index") => ObjectKind::Index,
        Some("alter sequence") => ObjectKind::Sequence,
        Some(_) => ObjectKind::MaterializedView,
        None => return Ok(None),
    };
    let if_exists = parser.eat("if exists");
    parser.eat("only");
    let name: ObjectName = parser.parse_object_name(false)?;
    let change = change(parser, kind)?;
    if change.is_none() {
        parser.rewind_to(start);
    }
    Ok(change.map(|change| Ddl::Adjust { kind, name, if_exists, change }))
}

fn needless(parser: &mut Parser, statement: String, notice: String) -> Ddl {
    while !parser.at_end() {
        parser.advance_token();
    }
    Ddl::Needless { tag: statement.to_uppercase(), notice }
}

fn change(parser: &mut Parser, kind: ObjectKind) -> Parsed<Option<Adjustment>> {
    let is_table = kind == ObjectKind::Table;
    let plain = [
        "set without cluster",
        "set without oids",
        "set tablespace pg_default",
        "set access method heap",
        "replica identity default",
        "replica identity full",
        "replica identity nothing",
    ];
    if parser.eat_any(&plain).is_some()
        || kind == ObjectKind::Sequence && parser.eat_any(&["set logged", "set unlogged"]).is_some()
    {
        return Ok(Some(NOTHING_NAMED));
    } else if parser.eat_any(&["cluster on", "replica identity using index"]).is_some() {
        return Ok(Some(Adjustment::Tuning { column: None, index: Some(parser.parse_identifier()?) }));
    } else if !is_table && parser.peek_nth_token_ref(1).token == Token::LParen && parser.at("set") {
        return Ok(Some(Adjustment::Parameters(parser.parse_options(Keyword::SET)?)));
    } else if !is_table && parser.at("reset") {
        return Ok(Some(Adjustment::Parameters(parser.parse_options(Keyword::RESET)?)));
    } else if parser.eat("alter constraint") {
        let (name, timing) = (parser.parse_identifier()?, parser.parse_constraint_characteristics()?);
        return Ok(Some(Adjustment::ConstraintTiming { name, timing }));
    } else if parser.eat_any(&["alter column", "alter"]).is_none() {
        return Ok(None);
    }

    // An index's columns go by their numbers.
    let column = if kind == ObjectKind::Index {
        signed_integer(parser).map(|_| None)?
    } else {
        Some(parser.parse_identifier()?)
    };
    if parser.eat("set statistics") {
        if signed_integer(parser)? < -1 {
            return Err(err!(INVALID_PARAMETER_VALUE, "statistics target is too low").into());
        }
    } else if parser.eat("set storage") {
        require_choice(parser, &["plain", "external", "extended", "main"])?;
    } else if parser.eat("set compression") {
        require_choice(parser, &["pglz", "lz4", "default"])?;
    } else if parser.peek_nth_token_ref(1).token == Token::LParen && (parser.at("set") || parser.at("reset")) {
        parser.advance_token();
        parser.expect_token(&Token::LParen)?;
        for option in parser.parse_comma_separated(Parser::parse_sql_option)? {
            if !option.to_string().starts_with("n_distinct") {
                return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{option}\"").into());
            }
        }
        parser.expect_token(&Token::RParen)?;
    } else {
        let column = column.filter(|_| parser.eat("drop expression"));
        return Ok(column.map(|column| Adjustment::DropExpression { column, if_exists: parser.eat("if exists") }));
    }
    Ok(Some(Adjustment::Tuning { column, index: None }))
}

fn require_choice(parser: &mut Parser, choices: &[&'static str]) -> Result<(), Error> {
    let invalid = || err!(INVALID_PARAMETER_VALUE, "the value must be one of {}", choices.join(", "));
    parser.eat_any(choices).map(drop).ok_or_else(invalid)
}
