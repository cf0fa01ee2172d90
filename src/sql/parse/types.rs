//! The statements about users' types and domains, and the resolution of types' names.

use super::dialect::is_word;
use super::statement::ObjectChange;
use super::words::{Parsed, Words};
use super::{CLIENT_TEXT, TypeName, name_parts, position, resolve_type};
use henge_base::{Error, Result, SqlState, err};
use henge_catalog::{Catalog, NameScope};
use henge_value::DataType;
use sqlparser::ast::{self, ArrayElemTypeDef, Expr, Ident, ObjectName};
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
    /// A GRANT or REVOKE, which has the types as its tables.
    Privileges(Box<ast::Statement>),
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

impl TypeStatement {
    pub(super) fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let changes = match &mut self.action {
            TypeAction::CreateDomain(.., changes) | TypeAction::Alter(_, changes) => &mut changes[..],
            _ => &mut [],
        };
        changes.iter_mut().filter_map(|change| match change {
            TypeChange::Default(Some(expression)) | TypeChange::AddCheck { expression, .. } => Some(&mut **expression),
            _ => None,
        })
    }
}

/// Reads one of those statements, or nothing.
pub(super) fn type_statement(parser: &mut Parser) -> Parsed<Option<TypeStatement>> {
    let start = parser.index();
    if parser.eat("comment on constraint") {
        let name = parser.name()?;
        if parser.eat("on domain") && !parser.at("is") {
            let (domain, text) = (parser.parse_object_name(false)?, comment(parser)?);
            let action = TypeAction::Alter(domain, vec![TypeChange::CommentOnCheck(name, text)]);
            return Ok(Some(TypeStatement { is_domain: true, action }));
        }
    } else if parser.at("grant") || parser.at("revoke") {
        return privileges(parser);
    } else if let Some(verb) = parser.eat_any(&["create", "alter", "drop", "comment on"])
        && let Some(noun) = parser.eat_any(&["type", "domain"])
    {
        let is_domain = noun == "domain";
        return Ok(Some(TypeStatement { is_domain, action: action(parser, verb, is_domain)? }));
    }
    parser.rewind_to(start);
    Ok(None)
}

fn action(parser: &mut Parser, verb: &str, is_domain: bool) -> Parsed<TypeAction> {
    if verb == "drop" {
        let (if_exists, names) = (parser.eat("if exists"), parser.object_names()?);
        return Ok(TypeAction::Drop { names, if_exists, cascade: behaviour(parser) });
    }
    let name = parser.parse_object_name(false)?;
    Ok(match verb {
        "comment on" => TypeAction::Alter(name, vec![TypeChange::Comment(comment(parser)?)]),
        "alter" => TypeAction::Alter(name, changes(parser, is_domain)?),
        _ if is_domain => {
            parser.eat("as");
            let mut base = attribute_type(parser)?;
            let clauses = domain_clauses(parser, &mut base)?;
            TypeAction::CreateDomain(name, base, clauses)
        }
        _ if parser.eat("as enum") => TypeAction::CreateEnum(name, list(parser, label)?),
        _ if parser.at("as range") => return Err(Error::unsupported("CREATE TYPE ... AS RANGE").into()),
        _ if parser.eat("as") => TypeAction::CreateComposite(name, list(parser, attribute)?),
        _ => return Err(Error::unsupported("a base or shell type").into()),
    })
}

/// In parentheses, and perhaps empty.
fn list<T>(parser: &mut Parser, item: fn(&mut Parser) -> Parsed<T>) -> Parsed<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = Vec::new();
    while !parser.consume_token(&Token::RParen) {
        if !items.is_empty() {
            parser.expect_token(&Token::Comma)?;
        }
        items.push(item(parser)?);
    }
    Ok(items)
}

fn label(parser: &mut Parser) -> Parsed<String> {
    match parser.peek_token_ref().token {
        Token::SingleQuotedString(_) => Ok(parser.parse_literal_string()?),
        _ => parser.unexpected("a string"),
    }
}

pub(super) fn comment(parser: &mut Parser) -> Parsed<Option<String>> {
    parser.require("is")?;
    Ok((!parser.eat("null")).then(|| label(parser)).transpose()?.filter(|text| !text.is_empty()))
}

pub(super) fn behaviour(parser: &mut Parser) -> bool {
    parser.eat_any(&["cascade", "restrict"]) == Some("cascade")
}

fn attribute_type(parser: &mut Parser) -> Parsed<AttributeType> {
    let name = parser.parse_data_type()?;
    Ok(AttributeType { name, collation: parser.eat("collate").then(|| parser.parse_object_name(false)).transpose()? })
}

fn attribute(parser: &mut Parser) -> Parsed<AttributeDefinition> {
    Ok((parser.name()?, attribute_type(parser)?))
}

fn renaming(parser: &mut Parser, name: fn(&mut Parser) -> Parsed<String>) -> Parsed<(String, String)> {
    let old = name(parser)?;
    parser.require("to")?;
    Ok((old, name(parser)?))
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
    Ok(match parser.eat_any(&["not null", "null", "default", "check"]) {
        Some("not null") => TypeChange::NotNull(true),
        Some("null") => TypeChange::NotNull(false),
        Some("default") => TypeChange::Default(Some(Box::new(default_value(parser)?))),
        Some(_) => {
            let expression = Box::new(parser.parse_parenthesized(Parser::parse_expr)?);
            TypeChange::AddCheck { name, expression, validated: !parser.eat("not valid") }
        }
        None => return parser.unexpected("NOT NULL, DEFAULT or CHECK"),
    })
}

/// It stops before a NOT NULL, which sqlparser would take for an operator.
fn default_value(parser: &mut Parser) -> Parsed<Expr> {
    let value = parser.parse_expr()?;
    let last = |back: usize| &parser.token_at(parser.index().saturating_sub(back)).token;
    let took_clause = is_word(last(1), "null") && is_word(last(2), "not") && !is_word(last(3), "is");
    match value {
        Expr::IsNotNull(operand) if took_clause => {
            parser.rewind_to(parser.index() - 2);
            Ok(*operand)
        }
        value => Ok(value),
    }
}

fn changes(parser: &mut Parser, is_domain: bool) -> Parsed<Vec<TypeChange>> {
    let only = match parser.eat_any(&["rename to", "owner to", "set schema"]) {
        Some("rename to") => TypeChange::Object(ObjectChange::Rename(parser.parse_identifier()?)),
        Some("owner to") => TypeChange::Object(ObjectChange::Owner(parser.parse_owner()?)),
        Some(_) => TypeChange::Object(ObjectChange::Schema(parser.parse_identifier()?)),
        None if is_domain => domain_change(parser)?,
        None if parser.eat("add value") => {
            let (if_not_exists, new) = (parser.eat("if not exists"), label(parser)?);
            let side = parser.eat_any(&["before", "after"]);
            let beside = side.map(|side| label(parser).map(|other| (other, side == "after"))).transpose()?;
            TypeChange::AddValue { label: new, if_not_exists, beside }
        }
        None if parser.eat("rename value") => {
            renaming(parser, label).map(|(old, new)| TypeChange::RenameValue(old, new))?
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
                Some(_) => renaming(parser, |it| it.name()).map(|(old, new)| TypeChange::RenameAttribute(old, new))?,
                None => return parser.unexpected("a change"),
            },
        );
        // It concerns typed tables, of which there are none.
        behaviour(parser);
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
        Some("set default") => TypeChange::Default(Some(Box::new(parser.parse_expr()?))),
        Some("drop default") => TypeChange::Default(None),
        Some("drop constraint") => {
            let change = TypeChange::DropCheck { if_exists: parser.eat("if exists"), name: parser.name()? };
            behaviour(parser);
            change
        }
        Some("rename constraint") => {
            renaming(parser, |it| it.name()).map(|(old, new)| TypeChange::RenameCheck(old, new))?
        }
        Some("validate constraint") => TypeChange::ValidateCheck(parser.name()?),
        Some(phrase) => TypeChange::NotNull(phrase == "set not null"),
        None => parser.require("add").and_then(|()| constraint(parser))?,
    })
}

/// Without the word after ON, it is a statement that sqlparser reads.
fn privileges(parser: &mut Parser) -> Parsed<Option<TypeStatement>> {
    let ahead = (0..).map(|ahead| parser.peek_nth_token_ref(ahead).clone());
    let mut tokens = Vec::from_iter(ahead.take_while(|found| found.token != Token::EOF));
    let is_any = |token: &Token, words: [&str; 2]| words.iter().any(|word| is_word(token, word));
    let names_types = |three: &[sqlparser::tokenizer::TokenWithSpan]| {
        let is_name = matches!(three[2].token, Token::Word(_)) && !is_any(&three[2].token, ["to", "from"]);
        is_word(&three[0].token, "on") && is_any(&three[1].token, ["type", "domain"]) && is_name
    };
    let Some(on) = tokens.windows(3).position(names_types) else { return Ok(None) };

    let is_domain = is_word(&tokens.remove(on + 1).token, "domain");
    let mut plain = Parser::new(&CLIENT_TEXT).with_tokens_with_locations(tokens);
    let action = TypeAction::Privileges(Box::new(plain.parse_statement()?));
    (0..=plain.index()).for_each(|_| parser.advance_token());
    Ok(Some(TypeStatement { is_domain, action }))
}

/// Any type, built in or a user's.
pub fn find_type(parsed: &TypeName, catalog: &Catalog, scope: NameScope<'_>) -> Result<DataType> {
    match parsed {
        TypeName::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            match find_type(element, catalog, scope)? {
                element if element.is_array && element.own_domain().is_some() => {
                    Err(Error::unsupported("an array of a domain over an array"))
                }
                element => Ok(element.array()),
            }
        }
        TypeName::Custom(name, modifiers) => {
            let (schema, last) = catalog.split_name(scope, &name_parts(name))?;
            let built_in =
                || resolve_type(&TypeName::Custom(ObjectName(name.0[name.0.len() - 1..].into()), modifiers.clone()));
            let missing = || err!(UNDEFINED_OBJECT, "type \"{}\" does not exist", name_parts(name).join("."));
            let is_extension_type = last.trim_start_matches('_') == "citext";
            let refusal = match schema {
                None | Some("pg_catalog") if !last.contains(char::is_uppercase) && !is_extension_type => {
                    match built_in() {
                        Err(error) if is_unknown_name(&error) => error,
                        outcome => return outcome,
                    }
                }
                _ => missing(),
            };

            // Stored text, which has no positions, was checked when it was defined.
            let is_stored = name.0[0].as_ident().is_some_and(|first| position(first.span) == 0);
            if let Some(schema) = schema.and_then(|schema| catalog.schema_in(scope, schema)).filter(|_| !is_stored) {
                catalog.check_usage(scope, schema)?;
            }
            match catalog.find_type(scope, schema, last) {
                Some(found) if modifiers.is_empty() => Ok(found),
                Some(_) => Err(err!(SYNTAX_ERROR, "type modifier is not allowed for type \"{last}\"")),
                // In PostgreSQL an extension's type lies in a user's schema, and dumps name it so.
                None if is_extension_type && catalog.extension(scope.database, "citext").is_some() => built_in(),
                None if is_extension_type => Err(refusal.with_hint("Run CREATE EXTENSION citext first.")),
                None => Err(refusal),
            }
        }
        // sqlparser knows other vendors' types, such as `string`, whose names are free for users.
        other => resolve_type(other)
            .or_else(|error| catalog.find_type(scope, None, &other.to_string().to_lowercase()).ok_or(error)),
    }
}

fn is_unknown_name(error: &Error) -> bool {
    [SqlState::UNDEFINED_OBJECT, SqlState::FEATURE_NOT_SUPPORTED].contains(&error.code)
}

/// The last part of a type's name, for a column that has no other.
pub fn own_type_name(parsed: &TypeName) -> Option<&Ident> {
    match parsed {
        TypeName::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            own_type_name(element)
        }
        TypeName::Custom(name, _) => name.0.last()?.as_ident(),
        _ => None,
    }
}
