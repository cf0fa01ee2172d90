//! SQL text to [`Statement`]s.
//!
//! Unquoted identifiers are folded to lower case before parsing, so `Ident::value` is always the real
//! name. Every span's column counts characters from the start of the whole text: see [`position`].

mod statement;

pub use statement::*;

use crate::types::Result;
use sqlparser::ast;
use sqlparser::tokenizer::Span;

/// No expression or set operation in a parsed statement nests deeper than this.
pub const DEPTH_MAX: usize = 200;

/// Parses statements separated by semicolons.
pub fn parse(_text: &str) -> Result<Vec<Statement>> {
    unimplemented!()
}

/// Parses a stored default, check or index expression.
pub fn parse_expression(_text: &str) -> Result<ast::Expr> {
    unimplemented!()
}

/// Parses a stored view body.
pub fn parse_query(_text: &str) -> Result<Box<ast::Query>> {
    unimplemented!()
}

pub fn parse_data_type(_text: &str) -> Result<ast::DataType> {
    unimplemented!()
}

/// Parses a possibly qualified, possibly quoted name, as in `nextval('public."Seq"')`.
pub fn parse_name(_text: &str) -> Result<Vec<String>> {
    unimplemented!()
}

/// Where a span begins, for `Error::with_position`. It is 0, which clients never see, if unknown.
pub fn position(span: Span) -> u32 {
    span.start.column as u32
}

/// The parts of a qualified name.
pub fn name_parts(name: &ast::ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| part.as_ident()).map(|ident| ident.value.as_str()).collect()
}
