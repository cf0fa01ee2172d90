//! The parts of sqlparser's tree that later stages carry around without looking inside, and the few things that they
//! need to know about them. Through these, nothing after binding names sqlparser.

use sqlparser::ast;

/// SELECT, VALUES, INSERT, UPDATE, DELETE, MERGE or EXPLAIN.
pub type Query = ast::Statement;
/// SELECT or VALUES, as in a view.
pub type Select = ast::Query;
pub type Expression = ast::Expr;
pub type Identifier = ast::Ident;
/// A name that may have a schema. [`super::name_parts`] takes it apart.
pub type QualifiedName = ast::ObjectName;
pub type TypeName = ast::DataType;

/// Any of these, for whatever walks them all alike.
pub use ast::VisitMut as SyntaxTree;

pub fn statement_of(select: &Select) -> Query {
    ast::Statement::Query(Box::new(select.clone()))
}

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
