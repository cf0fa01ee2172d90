//! SQL text to [`Statement`]s.
//!
//! sqlparser reads queries, expressions and types. Around it, this module has the grammars of all other statements, and
//! limits on size and depth.
//!
//! Unquoted identifiers are folded to lower case before parsing, so `Ident::value` is always the real
//! name, and every kind of string constant arrives as `SingleQuotedString`. A span's column counts
//! characters from the start of the whole text: see [`position`].

mod arguments;
mod command;
mod copy;
mod ddl;
mod depth;
mod dialect;
mod explain;
mod folding;
mod group_name;
mod lacking;
mod query_forms;
mod restating;
pub mod scan;
mod statement;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod tokens;
mod type_name;
mod undo;
pub mod walk;
mod words;

pub use arguments::{parse_flag, split_identifiers};
pub use command::ISOLATION_LEVELS;
pub use ddl::*;
pub use dialect::ALL_FIELDS;
pub use explain::{ExplainFormat, ExplainOptions, unwrap_explain};
pub use folding::{
    ROW_SOURCES, ask_for_row_sources, assignment_target, conflict_element, current_of, split_overriding,
    split_row_sources,
};
pub use group_name::parse_group_name;
pub use query_forms::{
    Exclusion, GROUP_BY_DISTINCT, ROWS_FROM, Traversal, traversal, window_parts, with_clauses_restored,
};
pub use scan::redact;
pub use statement::*;
pub use syntax::*;
pub use template::{Template, template};
pub use tokens::{lexeme_value, take_escaped_byte};
pub use type_name::{find_type, own_type_name, resolve_type};

use crate::yielding::{LONG_TEXT_BYTES, run_blocking};
use dialect::HengeDialect;
use henge_base::{Error, Result, err};
use sqlparser::ast::{self, VisitMut};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use words::{Failure, Parsed, Words};

/// No expression or set operation in a parsed statement nests deeper than this.
pub const DEPTH_MAX: usize = 200;
/// The longest query text, and the most tokens in it.
pub const TEXT_BYTES_MAX: usize = 64 << 20;
pub const TOKENS_MAX: usize = 1_000_000;
/// The tree of each takes several kilobytes, however few its tokens, and that of a SELECT the most.
pub const STATEMENTS_MAX: usize = 125_000;
pub const SELECTS_MAX: usize = 50_000;
/// Longer names are cut, as in PostgreSQL.
pub const NAME_BYTES_MAX: usize = 63;

const CLIENT_TEXT: HengeDialect = HengeDialect { reads_stored_text: false };
const STORED_TEXT: HengeDialect = HengeDialect { reads_stored_text: true };

/// Parses statements separated by semicolons.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(err!(PROGRAM_LIMIT_EXCEEDED, "query is longer than {} MiB", TEXT_BYTES_MAX >> 20));
    }
    run_blocking(text.len() > LONG_TEXT_BYTES, || {
        let mut script = tokens::Tokens::new(text);
        let mut statements = Vec::new();
        while let Some(tokens) = script.next_statement()? {
            let draft = restating::Draft(tokens);
            statements.push(match draft.has(0, "create schema") {
                true => Statement::Ddl(Box::new(ddl::schema_with_elements(text, &draft)?)),
                false => single_statement(text, draft.0)?,
            });
        }
        Ok(statements)
    })
}

fn single_statement(text: &str, tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    parse_tokens(text, restating::restate(tokens)?, &CLIENT_TEXT, statement, limit_statement)
}

/// Parses a stored default, check or index expression.
pub fn parse_expression(text: &str) -> Result<ast::Expr> {
    parse_fragment(text, |parser| Ok(parser.parse_expr()?))
}

/// Parses a stored view body.
pub fn parse_query(text: &str) -> Result<Box<ast::Query>> {
    parse_fragment(text, |parser| Ok(parser.parse_query()?))
}

/// Parses that, or a statement of a routine's standard body.
pub fn parse_statement(text: &str) -> Result<Box<ast::Statement>> {
    parse_fragment(text, |parser| Ok(Box::new(parser.parse_statement()?)))
}

/// As [`parse_expression`], with positions in `text`. DDL uses them to edit it.
pub fn locate_expression(text: &str) -> Result<ast::Expr> {
    parse_tokens(text, fragment_tokens(text)?, &STORED_TEXT, |parser| Ok(parser.parse_expr()?), depth::limit)
}

/// As [`parse_query`], with positions in `text`.
pub fn locate_query(text: &str) -> Result<Box<ast::Query>> {
    parse_tokens(text, fragment_tokens(text)?, &STORED_TEXT, |parser| Ok(parser.parse_query()?), depth::limit)
}

/// As [`parse_statement`], with positions in `text`.
pub fn locate_statement(text: &str) -> Result<Box<ast::Statement>> {
    let grammar = |parser: &mut Parser| Ok(Box::new(parser.parse_statement()?));
    parse_tokens(text, fragment_tokens(text)?, &STORED_TEXT, grammar, depth::limit)
}

pub fn parse_data_type(text: &str) -> Result<ast::DataType> {
    parse_fragment(text, |parser| Ok(parser.parse_data_type()?))
}

/// Parses a routine's name, perhaps with the types of its parameters.
pub fn parse_routine_name(text: &str) -> Result<RoutineName> {
    parse_tokens(text, fragment_tokens(text)?, &CLIENT_TEXT, |parser| ddl::routine_name(parser, None), |_| Ok(()))
}

/// Parses a possibly qualified, possibly quoted name, as in `nextval('public."Seq"')`.
pub fn parse_name(text: &str) -> Result<Vec<String>> {
    let name = parse_fragment(text, |parser| Ok(parser.parse_object_name(false)?));
    let name = name.map_err(|_| err!(INVALID_NAME, "invalid name syntax"))?;
    Ok(name_parts(&name).into_iter().map(str::to_owned).collect())
}

/// Where a span begins, for `Error::with_position`. It is 0, which clients never see, if unknown.
pub fn position(span: Span) -> u32 {
    span.start.column as u32
}

/// The parts of a qualified name.
pub fn name_parts(name: &ast::ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| part.as_ident()).map(|ident| ident.value.as_str()).collect()
}

/// The tree has no positions, as they would point into text that the client never sent.
fn parse_fragment<T: VisitMut>(text: &str, grammar: fn(&mut Parser) -> Parsed<T>) -> Result<T> {
    let mut tokens = fragment_tokens(text)?;
    tokens.iter_mut().for_each(|token| token.span = Span::empty());
    parse_tokens(text, tokens, &STORED_TEXT, grammar, depth::limit)
}

fn fragment_tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut script = tokens::Tokens::new(text);
    let tokens = script.next_statement()?.unwrap_or_default();
    match script.next_statement()? {
        Some(_) => Err(tokens::near("syntax error", ";")),
        None => Ok(tokens),
    }
}

fn parse_tokens<T>(
    text: &str,
    tokens: Vec<TokenWithSpan>,
    dialect: &HengeDialect,
    grammar: fn(&mut Parser) -> Parsed<T>,
    limit_depth: fn(&mut T) -> Result<()>,
) -> Result<T> {
    const STACK_BYTES_PER_TOKEN: usize = 256;
    let count = tokens.len();
    let run = || {
        depth::limit_dimensions(&tokens)?;
        let parser = Parser::new(dialect).with_recursion_limit(DEPTH_MAX);
        let mut parser = parser.with_tokens_with_locations(dialect::respell(folding::fold_clauses(tokens)));
        match grammar(&mut parser)
            .and_then(|tree| if parser.at_end() { Ok(tree) } else { parser.unexpected("the end") })
        {
            Ok(mut tree) if count > DEPTH_MAX => limit_depth(&mut tree).map(|()| tree),
            Ok(tree) => Ok(tree),
            Err(Failure::Refused(error)) => Err(error),
            Err(Failure::Syntax(error)) => Err(syntax_error(text, error, &parser.into_tokens())),
        }
    };
    // A refused tree is dropped recursively, and may be as deep as it has tokens.
    if count > DEPTH_MAX { stacker::grow((4 << 20) + count * STACK_BYTES_PER_TOKEN, run) } else { run() }
}

fn statement(parser: &mut Parser) -> Parsed<Statement> {
    let verb = match &parser.peek_token_ref().token {
        Token::Word(word) if word.quote_style.is_none() => word.value.as_str(),
        _ => "select",
    };
    Ok(match verb {
        "select" | "insert" | "update" | "delete" | "with" | "values" | "merge" => {
            Statement::Query(parser.plannable()?)
        }
        "explain" => Statement::Query(Box::new(parser.parse_statement()?)),
        "create" | "alter" | "drop" | "truncate" | "comment" | "grant" | "revoke" | "refresh" | "reassign"
        | "reindex" => Statement::Ddl(Box::new(ddl::definition(parser)?)),
        "call" => Statement::Query(Box::new(parser.parse_statement()?)),
        "copy" => Statement::Copy(Box::new(copy::copy(parser)?)),
        "restore" | "revert" | "erase" => Statement::Undo(Box::new(undo::undo(parser)?)),
        _ => Statement::Command(command::command(parser)?),
    })
}

fn limit_statement(statement: &mut Statement) -> Result<()> {
    match statement {
        Statement::Query(query) | Statement::Command(Command::Declare { query, .. }) => depth::limit(query),
        Statement::Command(Command::Prepare { types, query, .. }) => depth::limit(types).and(depth::limit(query)),
        Statement::Command(Command::Execute { arguments, .. }) => depth::limit(arguments),
        Statement::Command(_) => Ok(()),
        Statement::Copy(copy) => match &mut copy.target {
            CopyTarget::OutOf(query) => depth::limit(query),
            CopyTarget::Into { filter, .. } => depth::limit(filter),
            CopyTarget::OutOfRelation { .. } => Ok(()),
        },
        // Their grammars have seen to it.
        Statement::Undo(_) | Statement::Ddl(_) => Ok(()),
    }
}

/// Words sqlparser's complaint as PostgreSQL would. Its only record of the place is in its text.
fn syntax_error(text: &str, error: ParserError, tokens: &[TokenWithSpan]) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return depth::too_deep();
    };
    let column = message.rsplit_once(", Column: ").and_then(|(_, column)| column.parse::<u64>().ok());
    let stopped_at = tokens.iter().position(|token| Some(token.span.start.column) == column);
    if let Some(refusal) = stopped_at.and_then(|index| lacking::clause(tokens, index)) {
        return refusal;
    }
    let Some(TokenWithSpan { span, .. }) = stopped_at.map(|index| &tokens[index]) else {
        let end = tokens.last().map_or(0, |token| token.span.end.column as u32);
        return match message.contains("found: EOF") {
            true => err!(SYNTAX_ERROR, "syntax error at end of input").with_position(end),
            false => err!(SYNTAX_ERROR, "syntax error: {message}"),
        };
    };
    let length = span.end.column - span.start.column;
    let offending: String = text.chars().skip(span.start.column as usize - 1).take(length as usize).collect();
    tokens::near("syntax error", &offending).with_position(position(*span))
}
