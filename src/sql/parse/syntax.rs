//! The parts of sqlparser's tree that later stages carry around without looking inside, and the few things that they
//! need to know about them. Through these, nothing after binding names sqlparser.

use henge_base::Result;
use henge_value::DataType;
use sqlparser::ast::{self, ArrayElemTypeDef};

/// SELECT, VALUES, INSERT, UPDATE, DELETE, MERGE or EXPLAIN.
pub type Query = ast::Statement;
pub type Expression = ast::Expr;
pub type Identifier = ast::Ident;
/// A name that may have a schema. [`super::name_parts`] takes it apart.
pub type QualifiedName = ast::ObjectName;
pub type TypeName = ast::DataType;

/// Whether it is a SELECT or VALUES, perhaps after a WITH clause.
pub fn is_select(query: &Query) -> bool {
    matches!(query, ast::Statement::Query(_))
}

pub fn is_call(query: &Query) -> bool {
    matches!(query, ast::Statement::Call(_))
}

/// The statement's verb, if that shows that it writes.
pub fn writing_verb(query: &Query) -> Option<&'static str> {
    match query {
        ast::Statement::Insert(_) => Some("INSERT"),
        ast::Statement::Update(_) => Some("UPDATE"),
        ast::Statement::Delete(_) => Some("DELETE"),
        ast::Statement::Merge(_) => Some("MERGE"),
        _ => None,
    }
}

/// A built-in type. [`super::find_type`] knows users' types too. `serial` and its kin are not types: DDL looks for them first.
pub fn resolve_type(parsed: &TypeName) -> Result<DataType> {
    match parsed {
        ast::DataType::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            Ok(resolve_type(element)?.array())
        }
        // The parser has a variant for each vendor's spelling, and prints each as it was written.
        other => DataType::parse(&other.to_string()),
    }
}
