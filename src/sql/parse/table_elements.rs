//! The lists of CREATE TABLE that sqlparser lacks: those with LIKE among the columns, and bare names before AS.

use super::dialect::is_word;
use super::statement::{BorrowedColumns, LikeOption, TableLike};
use super::words::{Parsed, Words};
use sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use sqlparser::ast::{CreateTable, CreateTableOptions, OnCommit, WithData};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

const LIKE_OPTIONS: [(&str, LikeOption); 6] = [
    ("comments", LikeOption::Comments),
    ("constraints", LikeOption::Constraints),
    ("defaults", LikeOption::Defaults),
    ("generated", LikeOption::Generated),
    ("identity", LikeOption::Identity),
    ("indexes", LikeOption::Indexes),
];

/// Reads such a statement up to its entity-group clauses. Any other statement is left unread.
pub fn borrowing_table(parser: &mut Parser) -> Parsed<Option<(CreateTable, BorrowedColumns)>> {
    let start = parser.index();
    let Some(phrase) = parser.eat_any(&["create table", "create unlogged table"]) else { return Ok(None) };
    let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
    let mut table = CreateTableBuilder::new(name).if_not_exists(if_not_exists).build();
    table.unlogged = phrase == "create unlogged table";

    let mut borrowed = BorrowedColumns::default();
    let token = |ahead| &parser.peek_nth_token_ref(ahead).token;
    if matches!((token(0), token(1), token(2)), (Token::LParen, Token::Word(_), Token::Comma | Token::RParen)) {
        borrowed.names = parser.column_list()?;
        storage_parameters(parser, &mut table)?;
        source_query(parser, &mut table)?;
    } else if list_has_like(parser) {
        borrowed.likes = elements(parser, &mut table)?;
        storage_parameters(parser, &mut table)?;
    } else {
        parser.rewind_to(start);
        return Ok(None);
    }
    Ok(Some((table, borrowed)))
}

/// Whether a list in parentheses comes next, and one of its elements begins with LIKE.
fn list_has_like(parser: &Parser) -> bool {
    let (mut depth, mut ahead) = (0, 0);
    loop {
        let token = &parser.peek_nth_token_ref(ahead).token;
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        if depth <= 0 || *token == Token::EOF {
            return false;
        }
        ahead += 1;
        let begins_element = depth == 1 && matches!(token, Token::LParen | Token::Comma);
        if begins_element && is_word(&parser.peek_nth_token_ref(ahead).token, "like") {
            return true;
        }
    }
}

fn elements(parser: &mut Parser, table: &mut CreateTable) -> Parsed<Vec<TableLike>> {
    let mut likes = Vec::new();
    parser.expect_token(&Token::LParen)?;
    loop {
        if parser.eat("like") {
            let model = parser.parse_object_name(false)?;
            likes.push(TableLike { model, place: table.columns.len(), included: like_options(parser)? });
        } else if let Some(constraint) = parser.parse_optional_table_constraint()? {
            table.constraints.push(constraint);
        } else {
            table.columns.push(parser.parse_column_def()?);
        }
        if !parser.consume_token(&Token::Comma) {
            parser.expect_token(&Token::RParen)?;
            return Ok(likes);
        }
    }
}

/// Of two mentions of an option, the later one counts.
fn like_options(parser: &mut Parser) -> Parsed<Vec<LikeOption>> {
    let mut included = Vec::new();
    while let Some(verb) = parser.eat_any(&["including", "excluding"]) {
        let named = if parser.eat("all") {
            LIKE_OPTIONS.map(|(_, option)| option).to_vec()
        } else if let Some((_, option)) = LIKE_OPTIONS.into_iter().find(|(word, _)| parser.eat(word)) {
            vec![option]
        } else if parser.eat_any(&["compression", "statistics", "storage"]).is_some() {
            // No table has any of these to copy.
            Vec::new()
        } else {
            return parser.unexpected("an option of LIKE");
        };
        included.retain(|option| !named.contains(option));
        if verb == "including" {
            included.extend(named);
        }
    }
    Ok(included)
}

fn storage_parameters(parser: &mut Parser, table: &mut CreateTable) -> Parsed<()> {
    if parser.at("with") {
        table.table_options = CreateTableOptions::With(parser.parse_options(Keyword::WITH)?);
    }
    if parser.eat("on commit") {
        table.on_commit = Some(match parser.eat_any(&["drop", "delete rows", "preserve rows"]) {
            Some("drop") => OnCommit::Drop,
            Some("delete rows") => OnCommit::DeleteRows,
            Some(_) => OnCommit::PreserveRows,
            None => return parser.unexpected("DROP, DELETE ROWS or PRESERVE ROWS"),
        });
    }
    Ok(())
}

fn source_query(parser: &mut Parser, table: &mut CreateTable) -> Parsed<()> {
    parser.require("as")?;
    table.query = Some(parser.parse_query()?);
    let phrase = parser.eat_any(&["with data", "with no data"]);
    table.with_data = phrase.map(|phrase| WithData { data: phrase == "with data", statistics: None });
    Ok(())
}
