//! The definition of a column, in SQL's spelling and in that of the Megastore paper.

use super::constraint::{ConstraintDefinition, column_constraint, constraint_name};
use super::sequence::{IdentityDefinition, identity, is_always};
use crate::parse::depth;
use crate::parse::words::{Parsed, Words};
use henge_base::err;
use sqlparser::ast::{ArrayElemTypeDef, ColumnOption, DataType, Expr, Ident, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub data_type: DataType,
    pub collation: Option<ObjectName>,
    pub clauses: Vec<ColumnClause>,
    pub constraints: Vec<ConstraintDefinition>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnClause {
    Null,
    NotNull,
    Default(Box<Expr>),
    Generated(Box<Expr>),
    Identity(IdentityDefinition),
}

impl ColumnDefinition {
    fn new(name: Ident, data_type: DataType) -> Self {
        Self { name, data_type, collation: None, clauses: Vec::new(), constraints: Vec::new() }
    }
}

pub fn column_definition(parser: &mut Parser) -> Parsed<ColumnDefinition> {
    let mut column = ColumnDefinition::new(parser.parse_identifier()?, parser.data_type()?);
    skip_storage(parser)?;
    loop {
        if parser.eat("collate") {
            if column.collation.replace(parser.parse_object_name(false)?).is_some() {
                return Err(err!(SYNTAX_ERROR, "multiple COLLATE clauses not allowed").into());
            }
            continue;
        }

        // As in PostgreSQL, any clause may have a name, and only a constraint keeps it.
        let name = constraint_name(parser)?;
        if let Some(constraint) = column_constraint(parser, &column.name)? {
            column.constraints.push(ConstraintDefinition { name, ..constraint });
        } else if let Some(clause) = clause(parser)? {
            column.clauses.push(clause);
        } else if name.is_some() {
            return parser.unexpected("a constraint");
        } else {
            return Ok(column);
        }
    }
}

/// Reads STORAGE and COMPRESSION, and returns whether there was either.
pub fn skip_storage(parser: &mut Parser) -> Parsed<bool> {
    let start = parser.index();
    for (word, choices) in
        [("storage", &["plain", "external", "extended", "main"][..]), ("compression", &["pglz", "lz4", "default"])]
    {
        if parser.eat(word) && parser.eat_any(choices).is_none() {
            return Err(err!(INVALID_PARAMETER_VALUE, "the value must be one of {}", choices.join(", ")).into());
        }
    }
    Ok(parser.index() > start)
}

fn clause(parser: &mut Parser) -> Parsed<Option<ColumnClause>> {
    if let Some(value) = default_clause(parser)? {
        return Ok(Some(ColumnClause::Default(Box::new(value))));
    }
    Ok(match parser.eat_any(&["not null", "null", "generated"]) {
        Some("not null") => Some(ColumnClause::NotNull),
        Some("null") => Some(ColumnClause::Null),
        Some(_) => Some(generated(parser)?),
        None => None,
    })
}

/// DEFAULT and its value, which sqlparser ends before a NOT NULL or a COLLATE only when it reads the whole clause.
pub fn default_clause(parser: &mut Parser) -> Parsed<Option<Expr>> {
    match parser.at("default").then(|| parser.parse_optional_column_option()).transpose()?.flatten() {
        Some(ColumnOption::Default(mut value)) => Ok(depth::limit(&mut value).map(|()| Some(value))?),
        _ => Ok(None),
    }
}

fn generated(parser: &mut Parser) -> Parsed<ColumnClause> {
    let always = is_always(parser)?;
    if !always || parser.at("as identity") {
        return identity(parser, always).map(ColumnClause::Identity);
    }
    parser.require("as")?;
    let expression = parser.enclosed(Parser::expression)?;
    parser.refuse_any("a generated column that is ", &["virtual"])?;
    parser.require("stored").map(|()| ColumnClause::Generated(Box::new(expression)))
}

/// A column as the paper spells it: `required int64 user_id;`. `required` is NOT NULL, and `repeated` is an array.
pub fn property(parser: &mut Parser) -> Parsed<ColumnDefinition> {
    let Some(label) = parser.eat_any(&["required", "optional", "repeated"]) else {
        return parser.unexpected("REQUIRED, OPTIONAL or REPEATED");
    };
    let mut data_type = match parser.eat_any(&["int32", "int64", "uint32", "string", "bytes", "float", "double"]) {
        Some("int32") => DataType::Integer(None),
        Some("int64" | "uint32") => DataType::BigInt(None),
        Some("string") => DataType::Text,
        Some("bytes") => DataType::Bytea,
        Some("float") => DataType::Real,
        Some(_) => DataType::DoublePrecision,
        None => parser.data_type()?,
    };
    if label == "repeated" {
        data_type = DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(data_type), None));
    }

    let mut column = ColumnDefinition::new(parser.parse_identifier()?, data_type);
    column.clauses.extend((label == "required").then_some(ColumnClause::NotNull));
    // psql ends a statement at a semicolon even within braces, so a comma will do.
    if !parser.consume_token(&Token::Comma) && parser.peek_token_ref().token != Token::RBrace {
        parser.expect_token(&Token::SemiColon)?;
    }
    Ok(column)
}
