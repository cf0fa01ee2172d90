//! Names the PostgreSQL syntax that Henge lacks, so that it is not reported as the user's mistake.

use super::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// The kinds of object that cannot be created. Of two that begin alike, the longer comes first.
pub const ABSENT_KINDS: &[&str] = &[
    "access method",
    "cast",
    "conversion",
    "default conversion",
    "event trigger",
    "foreign data wrapper",
    "foreign table",
    "language",
    "large object",
    "operator class",
    "operator family",
    "operator",
    "procedural language",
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
    "trusted language",
    "user mapping",
];

/// Other statements that are lacking as a whole.
const STATEMENTS: &[&str] = &["alter system", "comment on policy", "comment on statistics"];

/// Refuses the statement that comes next, if it is one of those, or is about an absent kind.
pub fn refuse_statement(parser: &mut Parser) -> Parsed<()> {
    let start = parser.index();
    let verb = parser.eat_any(&["create or replace", "create", "alter", "drop", "comment on"]);
    let about_absent = verb.zip(ABSENT_KINDS.iter().find(|kind| parser.at(kind)));
    parser.rewind_to(start);
    match about_absent {
        Some((verb, kind)) => Err(Error::unsupported(format!("{verb} {kind}").to_uppercase()).into()),
        None => parser.refuse_any("", STATEMENTS),
    }
}

/// A statement's first words, the tokens at which its parsing stops, and the name for them. `_` is any token, and `|`
/// parts alternatives.
const CLAUSES: &[(&str, &str, &str)] = &[
    ("", "xmlelement|xmlpi|xmlparse|xmlserialize ( _ _", "XML"),
    ("create table|unlogged", "of _", "a typed table"),
    ("alter table", "of _", "a typed table"),
    ("create", "inherits (", "INHERITS"),
    ("create", "partition by|of _", "table partitioning"),
    ("create", "as execute _", "CREATE TABLE AS EXECUTE"),
    ("create table|unlogged|materialized", "using _", "a table access method"),
    ("create|alter", "tablespace _", "TABLESPACE"),
];

fn begins_with(tokens: &[TokenWithSpan], pattern: &str) -> bool {
    let is = |token: &Token, expected: &str| match token {
        _ if expected == "_" => true,
        Token::Word(word) => word.quote_style.is_none() && word.value == expected,
        Token::LParen | Token::RParen | Token::LBracket | Token::Comma => token.to_string() == expected,
        _ => false,
    };
    let matches = |(index, choices): (usize, &str)| {
        tokens.get(index).is_some_and(|found| choices.split('|').any(|expected| is(&found.token, expected)))
    };
    pattern.split_whitespace().enumerate().all(matches)
}

/// Asked only once parsing has failed, at the token `stopped_at`, so it never refuses what Henge can run.
pub fn clause(tokens: &[TokenWithSpan], stopped_at: usize) -> Option<Error> {
    let (.., name) = CLAUSES.iter().find(|(statement, clause, _)| {
        let mut starts = stopped_at.saturating_sub(clause.matches(' ').count())..=stopped_at;
        begins_with(tokens, statement) && starts.any(|start| begins_with(&tokens[start..], clause))
    })?;
    Some(Error::unsupported(name).with_position(super::position(tokens[stopped_at].span)))
}
