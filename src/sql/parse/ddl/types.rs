//! The statements about users' types and domains.

use super::column::default_clause;
use super::object::{ObjectChange, object_change};
use crate::parse::TypeName;
use crate::parse::words::{Parsed, Words};
use henge_base::{Error, err};
use sqlparser::ast::{Expr, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub struct TypeStatement {
    /// Whether it says DOMAIN, and so is not for any other type.
    pub is_domain: bool,
    pub action: TypeAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TypeAction {
    CreateEnum(ObjectName, Vec<String>),
    CreateComposite(ObjectName, Vec<AttributeDefinition>),
    /// The changes are those that its clauses make to a bare domain.
    CreateDomain(ObjectName, AttributeType, Vec<TypeChange>),
    Alter(ObjectName, Vec<TypeChange>),
    Drop {
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttributeType {
    pub name: TypeName,
    pub collation: Option<ObjectName>,
}

pub type AttributeDefinition = (String, AttributeType);

#[derive(Clone, Debug, PartialEq)]
pub enum TypeChange {
    Object(ObjectChange),
    Comment(Option<String>),
    /// `beside` is a label, and whether the new one goes after it.
    AddValue {
        label: String,
        if_not_exists: bool,
        beside: Option<(String, bool)>,
    },
    RenameValue(String, String),
    AddAttribute(AttributeDefinition),
    DropAttribute {
        name: String,
        if_exists: bool,
    },
    RetypeAttribute(AttributeDefinition),
    RenameAttribute(String, String),
    Default(Option<Box<Expr>>),
    NotNull(bool),
    AddCheck {
        name: Option<String>,
        expression: Box<Expr>,
        validated: bool,
    },
    DropCheck {
        name: String,
        if_exists: bool,
    },
    RenameCheck(String, String),
    ValidateCheck(String),
    CommentOnCheck(String, Option<String>),
}

pub fn type_statement(parser: &mut Parser) -> Parsed<Option<TypeStatement>> {
    if parser.eat("comment on constraint") {
        let name = parser.name()?;
        if parser.eat("on domain") && !parser.at("is") {
            let (domain, text) = (parser.parse_object_name(false)?, parser.comment()?);
            let action = TypeAction::Alter(domain, vec![TypeChange::CommentOnCheck(name, text)]);
            return Ok(Some(TypeStatement { is_domain: true, action }));
        }
    } else if let Some(verb) = parser.eat_any(&["create", "alter", "drop", "comment on"])
        && let Some(noun) = parser.eat_any(&["type", "domain"])
    {
        let is_domain = noun == "domain";
        return Ok(Some(TypeStatement { is_domain, action: action(parser, verb, is_domain)? }));
    }
    Ok(None)
}

fn action(parser: &mut Parser, verb: &str, is_domain: bool) -> Parsed<TypeAction> {
    if verb == "drop" {
        let (if_exists, names) = (parser.eat("if exists"), parser.object_names()?);
        return Ok(TypeAction::Drop { names, if_exists, cascade: parser.cascades() });
    }
    let name = parser.parse_object_name(false)?;
    Ok(match verb {
        "comment on" => TypeAction::Alter(name, vec![TypeChange::Comment(parser.comment()?)]),
        "alter" => TypeAction::Alter(name, changes(parser, is_domain)?),
        _ if is_domain => {
            parser.eat("as");
            let mut base = attribute_type(parser)?;
            let clauses = domain_clauses(parser, &mut base)?;
            TypeAction::CreateDomain(name, base, clauses)
        }
        _ if parser.eat("as enum") => TypeAction::CreateEnum(name, parser.enclosed_or_empty(Parser::string)?),
        _ if parser.at("as range") => return Err(Error::unsupported("CREATE TYPE ... AS RANGE").into()),
        _ if parser.eat("as") => TypeAction::CreateComposite(name, parser.enclosed_or_empty(attribute)?),
        _ => return Err(Error::unsupported("a base or shell type").into()),
    })
}

fn attribute_type(parser: &mut Parser) -> Parsed<AttributeType> {
    let name = parser.data_type()?;
    Ok(AttributeType { name, collation: parser.eat("collate").then(|| parser.parse_object_name(false)).transpose()? })
}

fn attribute(parser: &mut Parser) -> Parsed<AttributeDefinition> {
    Ok((parser.name()?, attribute_type(parser)?))
}

fn domain_clauses(parser: &mut Parser, base: &mut AttributeType) -> Parsed<Vec<TypeChange>> {
    let mut clauses = Vec::new();
    while !parser.at_end() {
        if parser.eat("collate") {
            base.collation = Some(parser.parse_object_name(false)?);
            continue;
        }
        let clause = constraint(parser)?;
        let conflict = clauses.iter().find_map(|earlier| match (earlier, &clause) {
            (TypeChange::Default(_), TypeChange::Default(_)) => Some("multiple default expressions"),
            (TypeChange::NotNull(old), TypeChange::NotNull(new)) if old != new => {
                Some("conflicting NULL/NOT NULL constraints")
            }
            _ => None,
        });
        if let Some(conflict) = conflict {
            return Err(err!(SYNTAX_ERROR, "{conflict}").into());
        }
        clauses.push(clause);
    }
    Ok(clauses)
}

fn constraint(parser: &mut Parser) -> Parsed<TypeChange> {
    let name = parser.eat("constraint").then(|| parser.name()).transpose()?;
    if let Some(value) = default_clause(parser)? {
        return Ok(TypeChange::Default(Some(Box::new(value))));
    }
    Ok(match parser.eat_any(&["not null", "null", "check"]) {
        Some("not null") => TypeChange::NotNull(true),
        Some("null") => TypeChange::NotNull(false),
        Some(_) => {
            let expression = Box::new(parser.enclosed(Parser::expression)?);
            TypeChange::AddCheck { name, expression, validated: !parser.eat("not valid") }
        }
        None => return parser.unexpected("NOT NULL, DEFAULT or CHECK"),
    })
}

fn changes(parser: &mut Parser, is_domain: bool) -> Parsed<Vec<TypeChange>> {
    let only = match object_change(parser)? {
        Some(change) => TypeChange::Object(change),
        None if is_domain => domain_change(parser)?,
        None if parser.eat("add value") => {
            let (if_not_exists, new) = (parser.eat("if not exists"), parser.string()?);
            let side = parser.eat_any(&["before", "after"]);
            let beside = side.map(|side| parser.string().map(|other| (other, side == "after"))).transpose()?;
            TypeChange::AddValue { label: new, if_not_exists, beside }
        }
        None if parser.eat("rename value") => {
            parser.renaming(Parser::string).map(|(old, new)| TypeChange::RenameValue(old, new))?
        }
        None => return attribute_changes(parser),
    };
    Ok(vec![only])
}

fn attribute_changes(parser: &mut Parser) -> Parsed<Vec<TypeChange>> {
    let mut changes = Vec::new();
    while changes.is_empty() || parser.consume_token(&Token::Comma) {
        changes.push(
            match parser.eat_any(&["add attribute", "drop attribute", "alter attribute", "rename attribute"]) {
                Some("add attribute") => TypeChange::AddAttribute(attribute(parser)?),
                Some("drop attribute") => {
                    TypeChange::DropAttribute { if_exists: parser.eat("if exists"), name: parser.name()? }
                }
                Some("alter attribute") => {
                    let name = parser.name()?;
                    parser.eat("set data");
                    parser.require("type")?;
                    TypeChange::RetypeAttribute((name, attribute_type(parser)?))
                }
                Some(_) => parser.renaming(Parser::name).map(|(old, new)| TypeChange::RenameAttribute(old, new))?,
                None => return parser.unexpected("a change"),
            },
        );
        // It concerns typed tables, of which there are none.
        parser.cascades();
    }
    Ok(changes)
}

fn domain_change(parser: &mut Parser) -> Parsed<TypeChange> {
    let phrases = [
        "set default",
        "drop default",
        "set not null",
        "drop not null",
        "drop constraint",
        "rename constraint",
        "validate constraint",
    ];
    Ok(match parser.eat_any(&phrases) {
        Some("set default") => TypeChange::Default(Some(Box::new(parser.expression()?))),
        Some("drop default") => TypeChange::Default(None),
        Some("drop constraint") => {
            let change = TypeChange::DropCheck { if_exists: parser.eat("if exists"), name: parser.name()? };
            parser.cascades();
            change
        }
        Some("rename constraint") => {
            parser.renaming(Parser::name).map(|(old, new)| TypeChange::RenameCheck(old, new))?
        }
        Some("validate constraint") => TypeChange::ValidateCheck(parser.name()?),
        Some(phrase) => TypeChange::NotNull(phrase == "set not null"),
        None => parser.require("add").and_then(|()| constraint(parser))?,
    })
}
