//! The parts of sqlparser's tree that later stages carry around without looking inside, and the few things that they
//! need to know about them. Through these, nothing after binding names sqlparser.

use sqlparser::ast;
use std::fmt;
use std::ops::ControlFlow;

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

/// What one of the catalog's texts parses to.
pub enum Stored {
    Expression(Box<Expression>),
    Query(Box<Query>),
}

impl SyntaxTree for Stored {
    fn visit<V: ast::VisitorMut>(&mut self, visitor: &mut V) -> ControlFlow<V::Break> {
        match self {
            Self::Expression(expression) => expression.visit(visitor),
            Self::Query(query) => query.visit(visitor),
        }
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expression(expression) => expression.fmt(formatter),
            Self::Query(query) => query.fmt(formatter),
        }
    }
}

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

/// `None` for an INSERT, UPDATE, DELETE or the like.
pub fn into_select(query: Query) -> Option<Box<Select>> {
    if let ast::Statement::Query(select) = query { Some(select) } else { None }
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

/// Gives a SELECT a LIMIT of 1, or lowers to that the one that it has.
pub fn limit_to_one_row(query: &mut Query) {
    let ast::Statement::Query(query) = query else { return };
    let ast::Query { body, limit_clause, fetch: None, .. } = &mut **query else { return };
    if !matches!(**body, ast::SetExpr::Select(_) | ast::SetExpr::SetOperation { .. }) {
        return;
    }
    let unlimited = || ast::LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
    let ast::LimitClause::LimitOffset { limit, .. } = limit_clause.get_or_insert_with(unlimited) else { return };

    let one = Expression::value(ast::Value::Number("1".into(), false));
    *limit = Some(match (limit.take().filter(|own| *own != one), super::parse_expression("least(1::int8)")) {
        (Some(own), Ok(Expression::Function(mut least))) => {
            if let ast::FunctionArguments::List(list) = &mut least.args {
                list.args.push(ast::FunctionArg::Unnamed(own.into()));
            }
            Expression::Function(least)
        }
        _ => one,
    });
}
