//! CREATE INDEX, and the keys of indexes and constraints.

use super::Ddl;
use super::storage::{Parameter, parameters, skip_default_tablespace};
use crate::parse::name_parts;
use crate::parse::words::{Parsed, Words};
use henge_base::err;
use sqlparser::ast::{Expr, Ident, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub struct CreateIndex {
    pub name: Option<Ident>,
    pub if_not_exists: bool,
    pub unique: bool,
    pub scope: Option<IndexScope>,
    pub concurrently: bool,
    pub table: ObjectName,
    pub method: String,
    pub keys: Vec<IndexKey>,
    /// The columns of INCLUDE and of STORING.
    pub include: Vec<Ident>,
    pub nulls_not_distinct: bool,
    pub parameters: Vec<Parameter>,
    pub predicate: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexScope {
    Local,
    Global,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexKey {
    pub value: IndexedValue,
    pub collation: Option<ObjectName>,
    pub operator_class: Option<ObjectName>,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IndexedValue {
    Column(Ident),
    Expression(Box<Expr>),
}

impl IndexKey {
    fn of(value: IndexedValue) -> Self {
        Self { value, collation: None, operator_class: None, descending: false, nulls_first: None }
    }

    pub(super) fn of_column(name: Ident) -> Self {
        Self::of(IndexedValue::Column(name))
    }

    /// The column, if the key is one, in its own collation.
    pub fn plain_column(&self) -> Option<&Ident> {
        match (&self.value, &self.collation) {
            (IndexedValue::Column(name), None) => Some(name),
            _ => None,
        }
    }

    pub fn label(&self) -> &str {
        match &self.value {
            IndexedValue::Column(name) => &name.value,
            IndexedValue::Expression(expression) => key_label(expression),
        }
    }
}

/// What a key contributes to a name that is chosen for its index.
pub fn key_label(expression: &Expr) -> &str {
    match expression {
        Expr::Identifier(name) => &name.value,
        Expr::Function(call) => name_parts(&call.name).pop().unwrap_or("expr"),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => key_label(inner),
        _ => "expr",
    }
}

pub fn create_index(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if !parser.eat("create") {
        return Ok(None);
    }
    let (mut unique, scope) = (parser.eat("unique"), parser.eat_any(&["local", "global"]));
    unique = unique || parser.eat("unique");
    if !parser.eat("index") {
        return Ok(None);
    }

    let (concurrently, if_not_exists) = (parser.eat("concurrently"), parser.eat("if not exists"));
    let name = (if_not_exists || !parser.at("on")).then(|| parser.parse_identifier()).transpose()?;
    parser.require("on")?;
    let mut index = CreateIndex {
        name,
        if_not_exists,
        unique,
        scope: scope.map(|word| if word == "local" { IndexScope::Local } else { IndexScope::Global }),
        concurrently,
        table: parser.relation_name()?,
        method: index_method(parser)?,
        keys: parser.enclosed_list(index_key)?,
        include: Vec::new(),
        nulls_not_distinct: false,
        parameters: Vec::new(),
        predicate: None,
    };

    loop {
        if parser.eat_any(&["include", "storing"]).is_some() {
            index.include.extend(parser.column_list()?);
        } else if let Some(phrase) = parser.eat_any(&["nulls distinct", "nulls not distinct"]) {
            index.nulls_not_distinct = phrase == "nulls not distinct";
        } else if parser.eat("with") {
            index.parameters.extend(parameters(parser)?);
        } else if index.predicate.is_none() && parser.eat("where") {
            index.predicate = Some(parser.expression()?);
        } else if !skip_default_tablespace(parser) {
            return Ok(Some(Ddl::CreateIndex(Box::new(index))));
        }
    }
}

pub fn index_method(parser: &mut Parser) -> Parsed<String> {
    if parser.eat("using") { parser.name() } else { Ok("btree".to_owned()) }
}

pub fn index_key(parser: &mut Parser) -> Parsed<IndexKey> {
    let (mut expression, mut collation) = (parser.expression()?, None);
    let value = loop {
        expression = match expression {
            Expr::Nested(inner) => *inner,
            Expr::Collate { expr, collation: name } if collation.is_none() => {
                collation = Some(name);
                *expr
            }
            Expr::Identifier(name) => break IndexedValue::Column(name),
            other => break IndexedValue::Expression(Box::new(other)),
        };
    };

    let has_class = matches!(parser.peek_token_ref().token, Token::Word(_))
        && !["asc", "desc", "nulls", "with"].iter().any(|word| parser.at(word));
    Ok(IndexKey {
        collation,
        operator_class: has_class.then(|| operator_class(parser)).transpose()?,
        descending: parser.eat_any(&["asc", "desc"]) == Some("desc"),
        nulls_first: parser.eat_any(&["nulls first", "nulls last"]).map(|phrase| phrase == "nulls first"),
        ..IndexKey::of(value)
    })
}

/// The one parameter that a class of Henge's takes in PostgreSQL sets the size of its signatures there.
fn operator_class(parser: &mut Parser) -> Parsed<ObjectName> {
    let name = parser.parse_object_name(false)?;
    if parser.peek_token_ref().token == Token::LParen
        && let Some(unknown) = parameters(parser)?.iter().find(|parameter| parameter.name != "siglen")
    {
        return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{}\"", unknown.name).into());
    }
    Ok(name)
}
