//! CREATE DATABASE, and CREATE SCHEMA with what it holds.

use super::Ddl;
use crate::parse::restating::Draft;
use crate::parse::words::{Parsed, Words};
use crate::parse::{Statement, single_statement};
use henge_base::{Result, err};
use sqlparser::ast::Ident;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use std::ops::Range;

/// It has a name, an owner or both.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateSchema {
    pub name: Option<Ident>,
    pub owner: Option<Ident>,
    pub if_not_exists: bool,
    /// In the order in which they are to be made.
    pub elements: Vec<Ddl>,
}

/// What a schema may be created with, in the order in which PostgreSQL makes them.
const ELEMENTS: [&str; 6] = [
    "create sequence",
    "create table|unlogged|temp|temporary",
    "create view|or|recursive",
    "create index|unique",
    "create trigger|constraint",
    "grant",
];

/// Up to its first element.
pub fn create_schema(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if !parser.eat("create schema") {
        return Ok(None);
    }
    Ok(Some(Ddl::CreateSchema(CreateSchema {
        if_not_exists: parser.eat("if not exists"),
        name: (!parser.at("authorization")).then(|| parser.parse_identifier()).transpose()?,
        owner: parser.eat("authorization").then(|| parser.parse_identifier()).transpose()?,
        elements: Vec::new(),
    })))
}

/// Nothing stands between the elements, so they are found among the tokens, and each is parsed as a statement.
pub fn schema_with_elements(text: &str, draft: &Draft) -> Result<Ddl> {
    let definition = |range: Range<usize>| match single_statement(text, draft.0[range].to_vec())? {
        Statement::Ddl(ddl) => Ok(*ddl),
        _ => Err(err!(SYNTAX_ERROR, "syntax error")),
    };
    let element = |place: usize| {
        let rank = ELEMENTS.iter().position(|phrase| draft.has(place, phrase))?;
        (!draft.has(place - 1, "with")).then_some((rank, place))
    };
    let starts = Vec::from_iter(draft.outermost(3).filter_map(element));
    let mut ends = starts.iter().map(|(_, place)| *place).chain([draft.0.len()]);
    let Ddl::CreateSchema(mut schema) = definition(0..ends.next().unwrap_or_default())? else {
        return Err(err!(SYNTAX_ERROR, "syntax error"));
    };
    if schema.if_not_exists && !starts.is_empty() {
        return Err(err!(FEATURE_NOT_SUPPORTED, "CREATE SCHEMA IF NOT EXISTS cannot include schema elements"));
    }

    let mut pieces = Vec::from_iter(starts.iter().zip(ends).map(|((rank, start), end)| (*rank, *start..end)));
    pieces.sort_by_key(|(rank, _)| *rank);
    schema.elements = pieces.into_iter().map(|(_, range)| definition(range)).collect::<Result<_>>()?;
    Ok(Ddl::CreateSchema(schema))
}

pub fn create_database(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if !parser.eat("create database") {
        return Ok(None);
    }
    let (name, mut options) = (parser.parse_identifier()?, Vec::new());
    parser.eat("with");
    while !parser.at_end() {
        let option = if parser.eat("connection limit") { "connection limit".to_owned() } else { parser.name()? };
        let _ = parser.consume_token(&Token::Eq);
        let value = match parser.peek_token_ref().token {
            Token::Word(_) | Token::SingleQuotedString(_) => parser.parse_identifier()?.value,
            _ => parser.parse_number()?.to_string(),
        };
        options.push((option, value));
    }
    Ok(Some(Ddl::CreateDatabase { name, options }))
}
