//! The grammar of entity groups, indexes, queues and undo, and the DDL that sqlparser lacks.

use super::alteration::{alteration, role_option, sequence_option};
use super::lacking;
use super::security::security;
use super::statement::*;
use super::table_elements::borrowing_table;
use super::view::{view_clauses, view_statement};
use super::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::ast::{self, ArrayElemTypeDef, ColumnDef, ColumnOption, ColumnOptionDef, DataType, RoleOption};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub fn definition(parser: &mut Parser) -> Parsed<Ddl> {
    if let Some(ddl) = super::adjustment::adjustment(parser)? {
        return Ok(ddl);
    }
    if let Some(ddl) = super::routine::routine_statement(parser)? {
        return Ok(Ddl::Routine(Box::new(ddl)));
    }
    if let Some(statement) = super::collation::collation_statement(parser)? {
        return Ok(Ddl::Collation(statement));
    }
    if let Some(statement) = super::extensions::extension_statement(parser)? {
        return Ok(Ddl::Extension(statement));
    }
    if let Some(statement) = super::types::type_statement(parser)? {
        return Ok(Ddl::Type(Box::new(statement)));
    }
    if let Some(ddl) = parser.at("create").then(|| create(parser)).transpose()?.flatten() {
        return Ok(ddl);
    }
    if let Some(statement) = security(parser)? {
        return Ok(Ddl::Security(statement));
    }
    if let Some(statement) = view_statement(parser)? {
        return Ok(Ddl::View(statement));
    }
    if let Some(ddl) = alteration(parser)? {
        return Ok(ddl);
    }
    if let Some(statement) = lacking::STATEMENTS.iter().find(|statement| parser.at(statement)) {
        return Err(Error::unsupported(statement.to_uppercase()).into());
    }
    if let Some((table, borrowed)) = borrowing_table(parser)? {
        return table_clauses(parser, table, borrowed);
    }
    Ok(match parser.parse_statement()? {
        ast::Statement::CreateTable(table) => table_clauses(parser, table, BorrowedColumns::default())?,
        ast::Statement::CreateView(view) => view_clauses(parser, view),
        statement => Ddl::Standard(Box::new(statement)),
    })
}

/// Reads the CREATE statements that sqlparser would misread, and leaves the rest.
fn create(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    for (phrase, unique, scope) in [
        ("create index", false, None),
        ("create unique index", true, None),
        ("create local index", false, Some(IndexScope::Local)),
        ("create global index", false, Some(IndexScope::Global)),
        ("create unique local index", true, Some(IndexScope::Local)),
        ("create unique global index", true, Some(IndexScope::Global)),
        ("create local unique index", true, Some(IndexScope::Local)),
        ("create global unique index", true, Some(IndexScope::Global)),
    ] {
        if parser.eat(phrase) {
            return Ok(Some(Ddl::CreateIndex { index: Box::new(index(parser, unique)?), scope }));
        }
    }
    if parser.eat("create queue") {
        return queue(parser).map(Some);
    }
    if parser.eat("create database") {
        return database(parser).map(Some);
    }
    if parser.eat("create sequence") {
        let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
        let mut sequence_options = Vec::new();
        while !parser.at_end() {
            sequence_options.push(sequence_option(parser)?);
        }
        let statement = ast::Statement::CreateSequence { temporary: false, if_not_exists, name, sequence_options };
        return Ok(Some(Ddl::Standard(Box::new(statement))));
    }
    if !parser.at("create user mapping")
        && let Some(phrase) = parser.eat_any(&["create role", "create user", "create group"])
    {
        return role(parser, phrase == "create user").map(Some);
    }
    Ok(None)
}

fn index(parser: &mut Parser, unique: bool) -> Parsed<ast::CreateIndex> {
    let mut index = parser.parse_create_index(unique)?;
    if parser.eat("storing") {
        index.include.extend(parser.column_list()?);
        if parser.eat("with") {
            index.with.extend(parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?);
        }
        if index.predicate.is_none() && parser.eat("where") {
            index.predicate = Some(parser.parse_expr()?);
        }
    }
    Ok(index)
}

fn role(parser: &mut Parser, is_user: bool) -> Parsed<Ddl> {
    let name = parser.parse_identifier()?;
    let (mut options, mut memberships) = (vec![RoleOption::Login(is_user)], Vec::new());
    parser.eat("with");
    while !parser.at_end() {
        let Some(phrase) = parser.eat_any(&["in role", "in group", "role", "user", "admin"]) else {
            options.push(role_option(parser)?);
            continue;
        };
        let (itself, others) = (vec![name.clone()], parser.parse_comma_separated(Parser::parse_identifier)?);
        let (groups, members) = if phrase.starts_with("in ") { (others, itself) } else { (itself, others) };
        memberships.push(Membership { grant: true, groups, members, admin: phrase == "admin" });
    }
    Ok(Ddl::CreateRole { name, options, memberships })
}

fn database(parser: &mut Parser) -> Parsed<Ddl> {
    let name = parser.parse_identifier()?;
    let mut options = Vec::new();
    parser.eat("with");
    while !parser.at_end() {
        let option = if parser.eat("connection limit") { "connection limit".to_owned() } else { parser.name()? };
        let _ = parser.consume_token(&Token::Eq);
        let value = match parser.peek_token_ref().token {
            Token::Word(_) | Token::SingleQuotedString(_) => parser.parse_identifier()?.value,
            _ => parser.parse_number()?.to_string(),
        };
        options.push((option, value));
    }
    Ok(Ddl::CreateDatabase { name, options })
}

fn queue(parser: &mut Parser) -> Parsed<Ddl> {
    let if_not_exists = parser.eat("if not exists");
    let name = parser.parse_object_name(false)?;
    let (columns, constraints) = parser.parse_columns()?;
    if !constraints.is_empty() {
        return Err(Error::unsupported("a table constraint on a queue").into());
    }
    parser.require("entity group key")?;
    Ok(Ddl::CreateQueue { name, if_not_exists, columns, key: group_key(parser)? })
}

fn table_clauses(parser: &mut Parser, mut table: ast::CreateTable, borrowed: BorrowedColumns) -> Parsed<Ddl> {
    if table.columns.is_empty() && parser.consume_token(&Token::LBrace) {
        while !parser.consume_token(&Token::RBrace) {
            table.columns.push(property(parser)?);
        }
    }
    let mut grouping = Grouping::default();
    while !parser.at_end() {
        let _ = parser.consume_token(&Token::Comma);
        if parser.at("primary key") {
            table.constraints.extend(parser.parse_optional_table_constraint()?);
        } else if !grouping.root && parser.eat("entity group root") {
            grouping.root = true;
        } else if grouping.in_table.is_none() && parser.eat("in table") {
            grouping.in_table = Some(parser.parse_object_name(false)?);
        } else if grouping.key.is_none() && parser.eat("entity group key") {
            grouping.key = Some(group_key(parser)?);
        } else if parser.eat("on delete cascade") {
            grouping.cascade = true;
        } else {
            return parser.unexpected("ENTITY GROUP ROOT, IN TABLE or ENTITY GROUP KEY");
        }
    }
    Ok(Ddl::CreateTable { table: Box::new(table), grouping, borrowed })
}

fn group_key(parser: &mut Parser) -> Parsed<GroupKeyClause> {
    let columns = parser.column_list()?;
    parser.require("references")?;
    let root = parser.parse_object_name(false)?;
    let action = parser.eat_any(&["on delete cascade", "on delete restrict", "on delete no action"]);
    Ok(GroupKeyClause { columns, root, cascade: action == Some("on delete cascade") })
}

/// A column as the Megastore paper spells it: `required int64 user_id;`.
fn property(parser: &mut Parser) -> Parsed<ColumnDef> {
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
        None => parser.parse_data_type()?,
    };
    if label == "repeated" {
        data_type = DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(data_type), None));
    }
    let name = parser.parse_identifier()?;
    // psql ends a statement at a semicolon even within braces, so a comma will do.
    if !parser.consume_token(&Token::Comma) && parser.peek_token_ref().token != Token::RBrace {
        parser.expect_token(&Token::SemiColon)?;
    }
    let not_null = (label == "required").then_some(ColumnOptionDef { name: None, option: ColumnOption::NotNull });
    Ok(ColumnDef { name, data_type, options: not_null.into_iter().collect() })
}

pub fn undo(parser: &mut Parser) -> Parsed<Undo> {
    if parser.eat("revert") {
        parser.require("transaction")?;
        return Ok(Undo::Revert { transaction: parser.parse_expr()? });
    }
    let erases = parser.eat_any(&["erase", "restore"]) == Some("erase");
    parser.require("entity group")?;
    let root = parser.parse_object_name(false)?;
    let key = parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?;
    if erases {
        return Ok(Undo::Erase { root, key });
    }
    let to = match parser.eat_any(&["to position", "to timestamp"]) {
        Some("to position") => RestorePoint::Position(parser.parse_expr()?),
        Some(_) => RestorePoint::Timestamp(parser.parse_expr()?),
        None => return parser.unexpected("TO POSITION or TO TIMESTAMP"),
    };
    Ok(Undo::Restore { root, key, to })
}
