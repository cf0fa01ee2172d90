//! DDL that is several statements in one: ALTER TABLE with several actions, and CREATE SCHEMA with its contents.

use super::restating::{Draft, restate};
use super::statement::{Ddl, Statement};
use super::{CLIENT_TEXT, limit_statement, parse_tokens, statement};
use henge_base::{Result, err};
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// What a schema may be created with, in the order in which PostgreSQL makes them.
const SCHEMA_ELEMENTS: [&str; 6] = [
    "create sequence",
    "create table|unlogged|temp|temporary",
    "create view|or|recursive",
    "create index|unique",
    "create trigger|constraint",
    "grant",
];

pub fn any_statement(text: &str, tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let draft = Draft(tokens);
    let parts = if draft.has(0, "alter table") {
        actions(text, &draft)?
    } else if draft.has(0, "create schema") {
        schema_elements(text, &draft)?
    } else {
        None
    };
    parts.map_or_else(|| single(text, draft.0), |parts| Ok(Statement::Ddl(Box::new(Ddl::Several(parts)))))
}

fn single(text: &str, tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    parse_tokens(text, restate(tokens)?, &CLIENT_TEXT, statement, limit_statement)
}

fn definition(text: &str, tokens: Vec<TokenWithSpan>) -> Result<Ddl> {
    match single(text, tokens)? {
        Statement::Ddl(ddl) => Ok(*ddl),
        _ => Err(err!(SYNTAX_ERROR, "syntax error")),
    }
}

/// Each action as a statement of its own, unless sqlparser can read them all together.
fn actions(text: &str, draft: &Draft) -> Result<Option<Vec<Ddl>>> {
    let first = draft.after_name(draft.skip(draft.skip(2, "if exists"), "only"));
    let commas = Vec::from_iter(draft.outermost(first).filter(|place| *draft.at(*place) == Token::Comma));
    if commas.is_empty() {
        return Ok(None);
    }

    let starts = [first].into_iter().chain(commas.iter().map(|comma| comma + 1));
    let ends = commas.iter().copied().chain([draft.0.len()]);
    let parts =
        starts.zip(ends).map(|(start, end)| definition(text, [&draft.0[..first], &draft.0[start..end]].concat()));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    Ok((!parts.iter().all(|part| matches!(part, Ddl::Standard(_)))).then_some(parts))
}

fn schema_elements(text: &str, draft: &Draft) -> Result<Option<Vec<Ddl>>> {
    let element = |place: usize| {
        let rank = SCHEMA_ELEMENTS.iter().position(|phrase| draft.has(place, phrase))?;
        (!draft.has(place - 1, "with")).then_some((rank, place))
    };
    let starts = Vec::from_iter(draft.outermost(3).filter_map(element));
    let Some((_, first)) = starts.first() else { return Ok(None) };
    if draft.has(2, "if not exists") {
        return Err(err!(FEATURE_NOT_SUPPORTED, "CREATE SCHEMA IF NOT EXISTS cannot include schema elements"));
    }

    let ends = starts.iter().skip(1).map(|(_, place)| *place).chain([draft.0.len()]);
    let mut pieces = Vec::from_iter(starts.iter().zip(ends).map(|((rank, start), end)| (*rank, *start..end)));
    pieces.sort_by_key(|(rank, _)| *rank);
    let ranges = std::iter::once(0..*first).chain(pieces.into_iter().map(|(_, range)| range));
    ranges.map(|range| definition(text, draft.0[range].to_vec())).collect::<Result<_>>().map(Some)
}
