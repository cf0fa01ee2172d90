//! The grammar of functions, procedures and aggregates.

use super::object::{ObjectChange, object_change};
use super::trigger::{TriggerDdl, trigger_statement};
use crate::parse::command::constant;
use crate::parse::words::{Parsed, Words};
use crate::parse::{depth, name_parts, parse_query};
use henge_base::{Error, err};
use henge_catalog::{ParameterMode, RoutineKind, RoutineVolatility};
use sqlparser::ast::{self, Expr, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub enum RoutineDdl {
    Create(CreateRoutine),
    CreateAggregate {
        or_replace: bool,
        name: ObjectName,
        parameters: Vec<ParameterSyntax>,
        options: Vec<(String, AggregateOption)>,
    },
    Alter(RoutineName, Vec<RoutineOption>),
    Change(RoutineName, ObjectChange),
    Drop {
        names: Vec<RoutineName>,
        if_exists: bool,
        cascade: bool,
    },
    Comment(RoutineName, Option<String>),
    Trigger(TriggerDdl),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateRoutine {
    pub or_replace: bool,
    pub kind: RoutineKind,
    pub name: ObjectName,
    pub parameters: Vec<ParameterSyntax>,
    pub result: Option<TypeSyntax>,
    pub returns_set: bool,
    pub options: Vec<RoutineOption>,
    /// The statements of BEGIN ATOMIC, or the query that RETURN stands for, and whether it is that.
    pub standard_body: Option<(Vec<ast::Statement>, bool)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParameterSyntax {
    pub name: String,
    pub mode: ParameterMode,
    pub data_type: TypeSyntax,
    pub default: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TypeSyntax {
    Named(ast::DataType),
    /// `table.column%TYPE`
    OfColumn(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RoutineOption {
    Language(String),
    Body(String),
    Volatility(RoutineVolatility),
    Strict(bool),
    SecurityDefiner(bool),
    Leakproof(bool),
    Parallel(String),
    Cost(String),
    Rows(String),
    /// No values means FROM CURRENT.
    Set(String, Vec<String>),
    /// `None` means ALL.
    Reset(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum AggregateOption {
    Function(ObjectName),
    Type(TypeSyntax),
    Text(String),
}

/// A routine that exists.
#[derive(Clone, Debug, PartialEq)]
pub struct RoutineName {
    /// `None` stands for the word ROUTINE.
    pub kind: Option<RoutineKind>,
    pub name: ObjectName,
    pub parameters: Option<Vec<ParameterSyntax>>,
}

pub const ROUTINE_KINDS: [(&str, Option<RoutineKind>); 4] = [
    ("function", Some(RoutineKind::Function)),
    ("procedure", Some(RoutineKind::Procedure)),
    ("aggregate", Some(RoutineKind::Aggregate)),
    ("routine", None),
];

/// Reads a statement about routines or triggers.
pub fn routine_statement(parser: &mut Parser) -> Parsed<Option<RoutineDdl>> {
    let Some(verb) = parser.eat_any(&["create or replace", "create", "alter", "drop", "comment on"]) else {
        return Ok(None);
    };
    Ok(match parser.choice(&ROUTINE_KINDS) {
        Some(kind) => Some(about_routine(parser, verb, kind)?),
        None => trigger_statement(parser, verb)?.map(RoutineDdl::Trigger),
    })
}

fn about_routine(parser: &mut Parser, verb: &str, kind: Option<RoutineKind>) -> Parsed<RoutineDdl> {
    let or_replace = verb == "create or replace";
    Ok(match (verb, kind) {
        ("drop", _) => {
            let (if_exists, names) = (parser.eat("if exists"), parser.list(|parser| routine_name(parser, kind))?);
            RoutineDdl::Drop { names, if_exists, cascade: parser.cascades() }
        }
        ("comment on", _) => RoutineDdl::Comment(routine_name(parser, kind)?, parser.comment()?),
        ("alter", _) => {
            let name = routine_name(parser, kind)?;
            match object_change(parser)? {
                Some(change) => RoutineDdl::Change(name, change),
                None => {
                    let options = options(parser)?;
                    parser.eat("restrict");
                    RoutineDdl::Alter(name, options)
                }
            }
        }
        (_, Some(RoutineKind::Aggregate)) => aggregate(parser, or_replace)?,
        (_, Some(kind)) => RoutineDdl::Create(create(parser, kind, or_replace)?),
        (_, None) => return parser.unexpected("FUNCTION or PROCEDURE"),
    })
}

/// A list, perhaps empty, in parentheses.
pub fn enclosed<T>(parser: &mut Parser, item: impl FnMut(&mut Parser) -> Parsed<T>) -> Parsed<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let is_empty = parser.consume_token(&Token::Mul) || parser.peek_token_ref().token == Token::RParen;
    let items = if is_empty { Vec::new() } else { parser.list(item)? };
    if parser.at("order by") {
        return Err(Error::unsupported("defining an ordered-set aggregate").into());
    }
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}

pub fn routine_name(parser: &mut Parser, kind: Option<RoutineKind>) -> Parsed<RoutineName> {
    let name = parser.parse_object_name(false)?;
    let parameters =
        (parser.peek_token_ref().token == Token::LParen).then(|| enclosed(parser, parameter)).transpose()?;
    Ok(RoutineName { kind, name, parameters })
}

fn data_type(parser: &mut Parser) -> Parsed<TypeSyntax> {
    let start = parser.index();
    if let Ok(name) = parser.parse_object_name(false)
        && parser.consume_token(&Token::Mod)
    {
        return parser
            .require("type")
            .map(|()| TypeSyntax::OfColumn(name_parts(&name).into_iter().map(str::to_owned).collect()));
    }
    parser.rewind_to(start);
    Ok(TypeSyntax::Named(parser.data_type()?))
}

fn mode(parser: &mut Parser) -> Option<ParameterMode> {
    Some(match parser.eat_any(&["in out", "inout", "in", "out", "variadic"])? {
        "in" => ParameterMode::In,
        "out" => ParameterMode::Out,
        "variadic" => ParameterMode::Variadic,
        _ => ParameterMode::InOut,
    })
}

fn parameter(parser: &mut Parser) -> Parsed<ParameterSyntax> {
    let (mut given_mode, mut name, start) = (mode(parser), String::new(), parser.index());
    let is_at_end = |parser: &Parser| {
        matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen | Token::Eq)
            || parser.at("default")
            || parser.at("order by")
    };
    // It has a name only if it is more than a type.
    let data_type = match data_type(parser) {
        Ok(alone) if is_at_end(parser) => alone,
        _ => {
            parser.rewind_to(start);
            name = parser.name()?;
            given_mode = given_mode.or_else(|| mode(parser));
            data_type(parser)?
        }
    };
    let default =
        (parser.eat("default") || parser.consume_token(&Token::Eq)).then(|| parser.expression()).transpose()?;
    Ok(ParameterSyntax { name, mode: given_mode.unwrap_or(ParameterMode::In), data_type, default })
}

fn create(parser: &mut Parser, kind: RoutineKind, or_replace: bool) -> Parsed<CreateRoutine> {
    let (name, mut parameters) = (parser.parse_object_name(false)?, enclosed(parser, parameter)?);
    let (mut result, mut returns_set) = (None, false);
    if kind == RoutineKind::Function && parser.eat("returns table") {
        returns_set = true;
        parameters.extend(enclosed(parser, |parser| {
            Ok(ParameterSyntax {
                name: parser.name()?,
                mode: ParameterMode::Table,
                data_type: data_type(parser)?,
                default: None,
            })
        })?);
    } else if kind == RoutineKind::Function && !parser.at("returns null on") && parser.eat("returns") {
        returns_set = parser.eat("setof");
        result = Some(data_type(parser)?);
    }

    let options = options(parser)?;
    let mut standard_body = None;
    if parser.eat("begin atomic") {
        standard_body = Some((Vec::new(), false));
        while let Some((statements, _)) = standard_body.as_mut().filter(|_| !parser.eat("end")) {
            if !parser.consume_token(&Token::SemiColon) {
                statements.push(standard_statement(parser)?);
                parser.expect_token(&Token::SemiColon)?;
            }
        }
    } else if parser.at("return") {
        standard_body = Some((vec![standard_statement(parser)?], true));
    }
    Ok(CreateRoutine { or_replace, kind, name, parameters, result, returns_set, options, standard_body })
}

fn standard_statement(parser: &mut Parser) -> Parsed<ast::Statement> {
    if !parser.eat("return") {
        let mut statement = *parser.plannable()?;
        return Ok(depth::limit(&mut statement).map(|()| statement)?);
    }
    let value = parser.expression()?;
    let mut query = parse_query("SELECT 1")?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        select.projection = vec![ast::SelectItem::UnnamedExpr(value)];
    }
    Ok(ast::Statement::Query(query))
}

fn options(parser: &mut Parser) -> Parsed<Vec<RoutineOption>> {
    use RoutineOption::*;
    let fixed = [
        ("immutable", Volatility(RoutineVolatility::Immutable)),
        ("stable", Volatility(RoutineVolatility::Stable)),
        ("volatile", Volatility(RoutineVolatility::Volatile)),
        ("strict", Strict(true)),
        ("returns null on null input", Strict(true)),
        ("called on null input", Strict(false)),
        ("security definer", SecurityDefiner(true)),
        ("security invoker", SecurityDefiner(false)),
        ("leakproof", Leakproof(true)),
        ("not leakproof", Leakproof(false)),
        ("reset all", Reset(None)),
    ];
    let mut options: Vec<RoutineOption> = Vec::new();
    loop {
        parser.eat("external");
        let option = match parser.choice(&fixed) {
            Some(option) => option,
            None => match parser.eat_any(&[
                "language",
                "as",
                "parallel",
                "cost",
                "rows",
                "set",
                "reset",
                "window",
                "support",
                "transform",
            ]) {
                None => return Ok(options),
                Some("language") => Language(constant(parser)?.to_lowercase()),
                Some("as") => Body(parser.list(constant)?.remove(0)),
                Some("parallel") => Parallel(parser.name()?),
                Some("cost") => Cost(constant(parser)?),
                Some("rows") => Rows(constant(parser)?),
                Some("set") => setting(parser)?,
                Some("reset") => Reset(Some(name_parts(&parser.parse_object_name(false)?).join(".").to_lowercase())),
                Some(other) => {
                    return Err(Error::unsupported(format_args!("a function with {}", other.to_uppercase())).into());
                }
            },
        };
        let repeats = |earlier: &RoutineOption| std::mem::discriminant(earlier) == std::mem::discriminant(&option);
        if !matches!(option, Set(..) | Reset(_)) && options.iter().any(repeats) {
            return Err(err!(SYNTAX_ERROR, "conflicting or redundant options").into());
        }
        options.push(option);
    }
}

fn setting(parser: &mut Parser) -> Parsed<RoutineOption> {
    if parser.eat("time zone") {
        return Ok(RoutineOption::Set("timezone".to_owned(), vec![constant(parser)?]));
    }
    let name = name_parts(&parser.parse_object_name(false)?).join(".").to_lowercase();
    if parser.eat("from current") {
        return Ok(RoutineOption::Set(name, Vec::new()));
    } else if !parser.consume_token(&Token::Eq) {
        parser.require("to")?;
    }
    Ok(if parser.eat("default") {
        RoutineOption::Reset(Some(name))
    } else {
        RoutineOption::Set(name, parser.list(constant)?)
    })
}

fn aggregate(parser: &mut Parser, or_replace: bool) -> Parsed<RoutineDdl> {
    let name = parser.parse_object_name(false)?;
    // The old form has one list, in which BASETYPE gives the parameter.
    let is_old = parser.peek_nth_token_ref(2).token == Token::Eq;
    let mut parameters = if is_old { Vec::new() } else { enclosed(parser, parameter)? };
    let mut options = enclosed(parser, |parser| {
        let key = parser.name()?.to_lowercase().trim_end_matches('1').to_owned();
        let value = match parser.consume_token(&Token::Eq) {
            false => AggregateOption::Text(String::new()),
            true if key == "sortop" => {
                // It is an operator, perhaps within `OPERATOR(..)`, and nothing here has a use for it.
                let is_enclosed = parser.eat("operator");
                while !matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen | Token::EOF) {
                    parser.advance_token();
                }
                if is_enclosed {
                    parser.expect_token(&Token::RParen)?;
                }
                AggregateOption::Text(String::new())
            }
            true if key.ends_with("func") => AggregateOption::Function(parser.parse_object_name(false)?),
            true if key.ends_with("type") && matches!(parser.peek_token_ref().token, Token::Word(_)) => {
                AggregateOption::Type(data_type(parser)?)
            }
            true => AggregateOption::Text(constant(parser)?),
        };
        Ok((key, value))
    })?;
    if let Some((_, AggregateOption::Type(data_type))) = options.extract_if(.., |(key, _)| key == "basetype").next() {
        parameters.push(ParameterSyntax { name: String::new(), mode: ParameterMode::In, data_type, default: None });
    }
    Ok(RoutineDdl::CreateAggregate { or_replace, name, parameters, options })
}

/// What follows DO: its code, with its language before or after.
pub fn code_block(parser: &mut Parser) -> Parsed<String> {
    let language = |parser: &mut Parser| parser.eat("language").then(|| constant(parser)).transpose();
    let (before, code, after) = (language(parser)?, parser.parse_literal_string()?, language(parser)?);
    match before.or(after).filter(|name| !name.eq_ignore_ascii_case("plpgsql")) {
        Some(name) => Err(Error::unsupported(format_args!("DO in language \"{name}\"")).into()),
        None => Ok(code),
    }
}
