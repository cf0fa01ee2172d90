//! The statements about collations, and REINDEX.

use super::object::{ObjectChange, object_change};
use crate::parse::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::ast::ObjectName;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub enum CollationDdl {
    Create {
        name: ObjectName,
        if_not_exists: bool,
        definition: CollationDefinition,
    },
    Alter(ObjectName, ObjectChange),
    RefreshVersion(ObjectName),
    Comment(ObjectName, Option<String>),
    Drop {
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    /// With the word that says what is named: `index`, `table`, `schema`, `database` or `system`.
    Reindex(&'static str, ObjectName),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CollationDefinition {
    From(ObjectName),
    Options(Vec<(String, String)>),
}

pub fn collation_statement(parser: &mut Parser) -> Parsed<Option<CollationDdl>> {
    let phrases = ["create collation", "alter collation", "drop collation", "comment on collation", "reindex"];
    let Some(phrase) = parser.eat_any(&phrases) else { return Ok(None) };
    Ok(Some(match phrase {
        "create collation" => {
            let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
            CollationDdl::Create { name, if_not_exists, definition: definition(parser)? }
        }
        "alter collation" => alteration(parser)?,
        "drop collation" => {
            let (if_exists, names) = (parser.eat("if exists"), parser.object_names()?);
            CollationDdl::Drop { names, if_exists, cascade: parser.cascades() }
        }
        "reindex" => reindex(parser)?,
        _ => CollationDdl::Comment(parser.parse_object_name(false)?, parser.comment()?),
    }))
}

fn definition(parser: &mut Parser) -> Parsed<CollationDefinition> {
    if parser.eat("from") {
        return Ok(CollationDefinition::From(parser.parse_object_name(false)?));
    }
    let option = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value;
        let value = match (parser.consume_token(&Token::Eq), &parser.peek_token_ref().token) {
            (false, _) => "true".to_owned(),
            (true, Token::Number(..)) => parser.next_token().to_string(),
            (true, _) => parser.parse_identifier()?.value,
        };
        Ok((name, value))
    };
    Ok(CollationDefinition::Options(parser.parse_parenthesized(|parser| parser.parse_comma_separated(option))?))
}

fn alteration(parser: &mut Parser) -> Parsed<CollationDdl> {
    let name = parser.parse_object_name(false)?;
    match object_change(parser)? {
        Some(change) => Ok(CollationDdl::Alter(name, change)),
        None => parser.require("refresh version").map(|()| CollationDdl::RefreshVersion(name)),
    }
}

fn reindex(parser: &mut Parser) -> Parsed<CollationDdl> {
    if parser.consume_token(&Token::LParen) && !(parser.eat("verbose") && parser.consume_token(&Token::RParen)) {
        return Err(Error::unsupported("an option of REINDEX other than VERBOSE").into());
    }
    let Some(kind) = parser.eat_any(&["index", "table", "schema", "database", "system"]) else {
        return parser.unexpected("INDEX, TABLE, SCHEMA or DATABASE");
    };
    if parser.eat("concurrently") {
        return Err(Error::unsupported("REINDEX CONCURRENTLY").into());
    }
    Ok(CollationDdl::Reindex(kind, parser.parse_object_name(false)?))
}
