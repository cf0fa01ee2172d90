//! The options of sequences and of identity columns.

use super::Ddl;
use crate::parse::words::{Parsed, Words};
use henge_base::err;
use sqlparser::ast::{DataType, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// `None` stands for NO MINVALUE, NO MAXVALUE, a bare RESTART and OWNED BY NONE.
#[derive(Clone, Debug, PartialEq)]
pub enum SequenceOption {
    Type(DataType),
    Increment(i64),
    Min(Option<i64>),
    Max(Option<i64>),
    Start(i64),
    Restart(Option<i64>),
    Cache(i64),
    Cycle(bool),
    OwnedBy(Option<ObjectName>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct IdentityDefinition {
    pub always: bool,
    pub sequence: Option<ObjectName>,
    pub options: Vec<SequenceOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IdentityChange {
    Add(IdentityDefinition),
    Set { always: Option<bool>, options: Vec<SequenceOption> },
    Drop { if_exists: bool },
}

pub fn create_sequence(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if parser.eat_any(&["create sequence", "create unlogged sequence"]).is_none() {
        return Ok(None);
    }
    let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
    Ok(Some(Ddl::CreateSequence { name, if_not_exists, options: sequence_options(parser)? }))
}

/// Up to the end of the statement.
pub fn sequence_options(parser: &mut Parser) -> Parsed<Vec<SequenceOption>> {
    let mut options = Vec::new();
    while !parser.at_end() {
        add_option(parser, &mut options)?;
    }
    Ok(options)
}

fn add_option(parser: &mut Parser, options: &mut Vec<SequenceOption>) -> Parsed<()> {
    let option = option(parser)?;
    if options.iter().any(|earlier| std::mem::discriminant(earlier) == std::mem::discriminant(&option)) {
        return Err(err!(SYNTAX_ERROR, "conflicting or redundant options").into());
    }
    options.push(option);
    Ok(())
}

fn option(parser: &mut Parser) -> Parsed<SequenceOption> {
    use SequenceOption::*;
    let bare = [
        ("no minvalue", Min(None)),
        ("no maxvalue", Max(None)),
        ("cycle", Cycle(true)),
        ("no cycle", Cycle(false)),
        ("owned by none", OwnedBy(None)),
    ];
    let numbered = [
        ("increment by", Increment as fn(i64) -> SequenceOption),
        ("increment", Increment),
        ("start with", Start),
        ("start", Start),
        ("restart with", |number| Restart(Some(number))),
        ("minvalue", |number| Min(Some(number))),
        ("maxvalue", |number| Max(Some(number))),
        ("cache", Cache),
    ];
    if let Some(option) = parser.choice(&bare) {
        Ok(option)
    } else if let Some(option) = parser.choice(&numbered) {
        integer(parser).map(option)
    } else if parser.eat("restart") {
        let has_number = matches!(parser.peek_token_ref().token, Token::Number(..) | Token::Minus | Token::Plus);
        has_number.then(|| integer(parser)).transpose().map(Restart)
    } else if parser.eat("owned by") {
        Ok(OwnedBy(Some(parser.parse_object_name(false)?)))
    } else if parser.eat("as") {
        Ok(Type(parser.data_type()?))
    } else {
        parser.unexpected("a sequence option")
    }
}

fn integer(parser: &mut Parser) -> Parsed<i64> {
    let text = parser.parse_number()?.to_string();
    text.parse()
        .map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type bigint").into())
}

/// What follows GENERATED.
pub fn is_always(parser: &mut Parser) -> Parsed<bool> {
    if parser.eat("always") { Ok(true) } else { parser.require("by default").map(|()| false) }
}

/// From AS IDENTITY on.
pub fn identity(parser: &mut Parser, always: bool) -> Parsed<IdentityDefinition> {
    parser.require("as identity")?;
    let (mut sequence, mut options) = (None, Vec::new());
    let has_options = parser.consume_token(&Token::LParen);
    while has_options && !parser.consume_token(&Token::RParen) {
        match parser.eat("sequence name") {
            true => sequence = Some(parser.parse_object_name(false)?),
            false => add_option(parser, &mut options)?,
        }
    }
    Ok(IdentityDefinition { always, sequence, options })
}

/// What follows the column's name in ALTER TABLE, once it is known to be no other change.
pub fn identity_change(parser: &mut Parser) -> Parsed<IdentityChange> {
    if parser.eat("drop identity") {
        return Ok(IdentityChange::Drop { if_exists: parser.eat("if exists") });
    } else if parser.eat("add generated") {
        let always = is_always(parser)?;
        return identity(parser, always).map(IdentityChange::Add);
    }

    let (mut always, mut options) = (None, Vec::new());
    loop {
        if parser.eat("set generated") {
            always = Some(is_always(parser)?);
        } else if parser.at("restart") || parser.eat("set") {
            add_option(parser, &mut options)?;
        } else if always.is_none() && options.is_empty() {
            return parser.unexpected("a change of the column");
        } else {
            return Ok(IdentityChange::Set { always, options });
        }
    }
}
