//! The `WITH (name = value)` lists of tables, indexes and views, and the clauses about storage that stand beside them.

use crate::parse::command::constant;
use crate::parse::name_parts;
use crate::parse::words::{Parsed, Words};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// One with no value has `true`.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub value: String,
}

/// In parentheses.
pub fn parameters(parser: &mut Parser) -> Parsed<Vec<Parameter>> {
    parser.enclosed_list(|parser| {
        let name = name_parts(&parser.parse_object_name(false)?).join(".");
        let value = match parser.consume_token(&Token::Eq) {
            false => "true".to_owned(),
            true if parser.peek_nth_token_ref(1).token == Token::Period => parser.parse_object_name(false)?.to_string(),
            true => constant(parser)?,
        };
        Ok(Parameter { name, value })
    })
}

/// The list that follows WITH, if that comes next.
pub fn with_parameters(parser: &mut Parser) -> Parsed<Vec<Parameter>> {
    if parser.eat("with") { parameters(parser) } else { Ok(Vec::new()) }
}

/// The list that follows RESET.
pub fn parameter_names(parser: &mut Parser) -> Parsed<Vec<String>> {
    parser.enclosed_list(|parser| Ok(name_parts(&parser.parse_object_name(false)?).join(".")))
}

/// Any other is left unread, and so refused by name.
pub fn skip_default_tablespace(parser: &mut Parser) -> bool {
    parser.eat("tablespace pg_default")
}
