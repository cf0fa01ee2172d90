//! The statements about collations, and REINDEX.

use super::dialect::is_word;
use super::statement::ObjectChange;
use super::tokens::word;
use super::types::{behaviour, comment};
use super::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::ast::{self, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

#[derive(Clone, Debug, PartialEq)]
pub enum CollationDdl {
    Create {
        name: ObjectName,
        if_not_exists: bool,
        definition: CollationDefinition,
    },
    Alter(ObjectName, ObjectChange),
    RefreshVersion(ObjectName),
    Comment(ObjectName, Option<String>),
    Drop {
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    /// With the word that says what is named: `index`, `table`, `schema`, `database` or `system`.
    Reindex(&'static str, ObjectName),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CollationDefinition {
    From(ObjectName),
    Options(Vec<(String, String)>),
}

/// Reads one of those statements, or nothing.
pub(super) fn collation_statement(parser: &mut Parser) -> Parsed<Option<CollationDdl>> {
    let phrases = ["create collation", "alter collation", "drop collation", "comment on collation", "reindex"];
    let Some(phrase) = parser.eat_any(&phrases) else { return Ok(None) };
    Ok(Some(match phrase {
        "create collation" => {
            let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
            CollationDdl::Create { name, if_not_exists, definition: definition(parser)? }
        }
        "alter collation" => alteration(parser)?,
        "drop collation" => {
            let (if_exists, names) = (parser.eat("if exists"), parser.object_names()?);
            CollationDdl::Drop { names, if_exists, cascade: behaviour(parser) }
        }
        "reindex" => reindex(parser)?,
        _ => CollationDdl::Comment(parser.parse_object_name(false)?, comment(parser)?),
    }))
}

fn definition(parser: &mut Parser) -> Parsed<CollationDefinition> {
    if parser.eat("from") {
        return Ok(CollationDefinition::From(parser.parse_object_name(false)?));
    }
    let option = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value;
        let value = match (parser.consume_token(&Token::Eq), &parser.peek_token_ref().token) {
            (false, _) => "true".to_owned(),
            (true, Token::Number(..)) => parser.next_token().to_string(),
            (true, _) => parser.parse_identifier()?.value,
        };
        Ok((name, value))
    };
    Ok(CollationDefinition::Options(parser.parse_parenthesized(|parser| parser.parse_comma_separated(option))?))
}

fn alteration(parser: &mut Parser) -> Parsed<CollationDdl> {
    let name = parser.parse_object_name(false)?;
    let change = match parser.eat_any(&["rename to", "owner to", "set schema", "refresh version"]) {
        Some("rename to") => ObjectChange::Rename(parser.parse_identifier()?),
        Some("owner to") => ObjectChange::Owner(parser.parse_owner()?),
        Some("set schema") => ObjectChange::Schema(parser.parse_identifier()?),
        Some(_) => return Ok(CollationDdl::RefreshVersion(name)),
        None => return parser.unexpected("RENAME TO, OWNER TO, SET SCHEMA or REFRESH VERSION"),
    };
    Ok(CollationDdl::Alter(name, change))
}

fn reindex(parser: &mut Parser) -> Parsed<CollationDdl> {
    if parser.consume_token(&Token::LParen) && !(parser.eat("verbose") && parser.consume_token(&Token::RParen)) {
        return Err(Error::unsupported("an option of REINDEX other than VERBOSE").into());
    }
    let Some(kind) = parser.eat_any(&["index", "table", "schema", "database", "system"]) else {
        return parser.unexpected("INDEX, TABLE, SCHEMA or DATABASE");
    };
    if parser.eat("concurrently") {
        return Err(Error::unsupported("REINDEX CONCURRENTLY").into());
    }
    Ok(CollationDdl::Reindex(kind, parser.parse_object_name(false)?))
}

/// No name has this character, so a call of this name is one that `retyping` made.
const COLLATED_TYPE: &str = "\0collated";

/// sqlparser expects no COLLATE in `ALTER COLUMN ... TYPE type COLLATE name`. So the clause at `index` is respelled as
/// a USING that begins with a call, which [`split_retyping`] takes off again.
pub fn retyping(tokens: &[TokenWithSpan], index: usize) -> Option<(usize, Vec<Token>)> {
    const TYPE_TOKENS_MAX: usize = 16;
    let at = |offset: usize| tokens.get(index + offset).map_or(&Token::EOF, |token| &token.token);
    let earlier = tokens[..index].iter().rev().take(TYPE_TOKENS_MAX).map(|it| &it.token);
    let mut clause =
        earlier.take_while(|token| ["using", "add", "default", "check"].iter().all(|it| !is_word(token, it)));
    let follows_type = clause.any(|token| is_word(token, "type")) && clause.any(|token| is_word(token, "alter"));
    if !follows_type || !is_word(&tokens[0].token, "alter") || !is_word(&tokens[1].token, "table") {
        return None;
    }

    let name_end = if *at(2) == Token::Period { 4 } else { 2 };
    let mut respelled = vec![word("using"), Token::make_word(COLLATED_TYPE, Some('"')), Token::LParen, word("null")];
    respelled.extend((0..name_end).map(|offset| at(offset).clone()));

    // The user's own USING, which ends at the next action, becomes a second argument.
    let (mut length, mut depth) = (name_end, 0);
    if is_word(at(name_end), "using") {
        respelled.push(Token::Comma);
        length += 1;
        while *at(length) != Token::EOF && (depth > 0 || *at(length) != Token::Comma) {
            depth += i32::from(matches!(at(length), Token::LParen | Token::LBracket));
            depth -= i32::from(matches!(at(length), Token::RParen | Token::RBracket));
            respelled.push(at(length).clone());
            length += 1;
        }
    }
    respelled.push(Token::RParen);
    Some((length, respelled))
}

/// The COLLATE and USING clauses of `ALTER COLUMN ... TYPE`.
pub fn split_retyping(using: Option<&ast::Expr>) -> (Option<&ObjectName>, Option<&ast::Expr>) {
    let Some(ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })) = using else {
        return (None, using);
    };
    let mut arguments = list.args.iter().filter_map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    match arguments.next() {
        Some(ast::Expr::Collate { collation, .. }) if super::name_parts(name) == [COLLATED_TYPE] => {
            (Some(collation), arguments.next())
        }
        _ => (None, using),
    }
}
