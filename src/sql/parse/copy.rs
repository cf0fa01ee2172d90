//! The grammar of COPY, with both of its option syntaxes.

use super::statement::{Copy, CopyTarget, OptionValue};
use super::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub fn copy(parser: &mut Parser) -> Parsed<Copy> {
    parser.require("copy")?;
    let mut target = if parser.consume_token(&Token::LParen) {
        let query = parser.plannable()?;
        parser.expect_token(&Token::RParen)?;
        parser.require("to")?;
        CopyTarget::OutOf(query)
    } else {
        let table = parser.parse_object_name(false)?;
        let columns = if parser.peek_token_ref().token == Token::LParen { parser.column_list()? } else { Vec::new() };
        match parser.eat_any(&["from", "to"]) {
            Some("from") => CopyTarget::Into { table, columns, filter: None },
            Some(_) => CopyTarget::OutOfRelation { relation: table, columns },
            None => return parser.unexpected("FROM or TO"),
        }
    };
    if parser.at("program") || matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
        let hint = "Use \\copy, which reads and writes files on the client.";
        return Err(Error::unsupported("COPY with a file or program on the server").with_hint(hint).into());
    }
    if parser.eat_any(&["stdin", "stdout"]).is_none() {
        return parser.unexpected("STDIN or STDOUT");
    }
    parser.eat("with");
    let options = if parser.consume_token(&Token::LParen) { options(parser)? } else { legacy_options(parser)? };
    if let CopyTarget::Into { filter, .. } = &mut target
        && parser.eat("where")
    {
        *filter = Some(Box::new(parser.parse_expr()?));
    }
    Ok(Copy { target, options })
}

fn options(parser: &mut Parser) -> Parsed<Vec<(String, OptionValue)>> {
    let mut options = Vec::new();
    loop {
        let name = parser.name()?;
        let value = match parser.peek_token_ref().token {
            Token::Comma | Token::RParen => OptionValue::Absent,
            Token::LParen => OptionValue::Columns(parser.column_list()?.into_iter().map(|name| name.value).collect()),
            Token::Mul => columns(parser)?,
            _ => OptionValue::Text(super::command::constant(parser)?),
        };
        options.push((name, value));
        if !parser.consume_token(&Token::Comma) {
            parser.expect_token(&Token::RParen)?;
            return Ok(options);
        }
    }
}

fn legacy_options(parser: &mut Parser) -> Parsed<Vec<(String, OptionValue)>> {
    let mut options = Vec::new();
    loop {
        let (name, value) = if let Some(format) = parser.eat_any(&["binary", "csv"]) {
            ("format", OptionValue::Text(format.to_owned()))
        } else if let Some(flag) = parser.eat_any(&["header", "freeze"]) {
            (flag, OptionValue::Absent)
        } else if let Some(name) = parser.eat_any(&["delimiter", "null", "quote", "escape", "encoding"]) {
            parser.eat("as");
            (name, OptionValue::Text(super::command::constant(parser)?))
        } else if let Some(name) = parser.eat_any(&["force quote", "force not null", "force null"]) {
            (name, columns(parser)?)
        } else {
            return Ok(options);
        };
        options.push((name.replace(' ', "_"), value));
    }
}

fn columns(parser: &mut Parser) -> Parsed<OptionValue> {
    if parser.consume_token(&Token::Mul) {
        return Ok(OptionValue::AllColumns);
    }
    Ok(OptionValue::Columns(parser.parse_comma_separated(|parser| Ok(parser.parse_identifier()?.value))?))
}
