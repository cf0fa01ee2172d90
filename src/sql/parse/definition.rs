//! The grammar of entity groups, indexes, queues and undo, and the DDL that sqlparser lacks.

use super::statement::*;
use super::words::{Parsed, Words};
use crate::types::Error;
use sqlparser::ast::{
    self, ArrayElemTypeDef, ColumnDef, ColumnOption, ColumnOptionDef, DataType, RoleKeyword, SequenceOptions,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub fn definition(parser: &mut Parser) -> Parsed<Ddl> {
    if let Some(ddl) = parser.at("create").then(|| create(parser)).transpose()?.flatten() {
        return Ok(ddl);
    }
    if parser.eat("drop queue") {
        let if_exists = parser.eat("if exists");
        let names = parser.object_names()?;
        let cascade = parser.eat_any(&["cascade", "restrict"]) == Some("cascade");
        return Ok(Ddl::DropQueue { names, if_exists, cascade });
    }
    for (phrase, kind) in [
        ("alter database", ObjectKind::Database),
        ("alter schema", ObjectKind::Schema),
        ("alter sequence", ObjectKind::Sequence),
        ("alter view", ObjectKind::View),
        ("alter index", ObjectKind::Index),
    ] {
        if parser.eat(phrase) {
            return alter_object(parser, kind, phrase);
        }
    }
    for lacking in UNSUPPORTED {
        if parser.at(lacking) {
            return Err(Error::unsupported(lacking.to_uppercase()).into());
        }
    }
    Ok(match parser.parse_statement()? {
        ast::Statement::CreateTable(table) => table_clauses(parser, table)?,
        statement => Ddl::Standard(Box::new(statement)),
    })
}

/// PostgreSQL's statements that would otherwise be reported as syntax errors.
const UNSUPPORTED: &[&str] = &[
    "alter domain",
    "alter extension",
    "alter system",
    "create cast",
    "create event trigger",
    "create publication",
    "create statistics",
    "create subscription",
    "create tablespace",
    "drop owned",
];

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
    if !parser.at("create user mapping") && parser.eat("create user") {
        let mut role = parser.parse_create_role(RoleKeyword::Role)?;
        role.login.get_or_insert(true);
        return Ok(Some(Ddl::Standard(Box::new(ast::Statement::CreateRole(role)))));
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

fn table_clauses(parser: &mut Parser, mut table: ast::CreateTable) -> Parsed<Ddl> {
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
        } else {
            return parser.unexpected("ENTITY GROUP ROOT, IN TABLE or ENTITY GROUP KEY");
        }
    }
    Ok(Ddl::CreateTable { table: Box::new(table), grouping })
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

fn alter_object(parser: &mut Parser, kind: ObjectKind, phrase: &str) -> Parsed<Ddl> {
    let if_exists = parser.eat("if exists");
    let name = parser.parse_object_name(false)?;
    let change = match parser.eat_any(&["rename to", "owner to", "set schema"]) {
        Some("rename to") => ObjectChange::Rename(parser.parse_identifier()?),
        Some("owner to") => ObjectChange::Owner(parser.parse_owner()?),
        Some(_) => ObjectChange::Schema(parser.parse_identifier()?),
        None if parser.at_end() => return parser.unexpected("a change"),
        None if kind == ObjectKind::Sequence => {
            let (mut options, mut restart) = (Vec::new(), None);
            while !parser.at_end() {
                if parser.eat("restart") {
                    let has_number =
                        parser.eat("with") || !matches!(parser.peek_token().token, Token::Word(_) | Token::EOF);
                    restart = Some(has_number.then(|| parser.parse_number()).transpose()?);
                } else {
                    options.push(sequence_option(parser)?);
                }
            }
            return Ok(Ddl::AlterSequence { name, if_exists, options, restart });
        }
        None => return Err(Error::unsupported(format!("{phrase} ... {}", parser.peek_token()).to_uppercase()).into()),
    };
    Ok(Ddl::AlterObject { kind, name, if_exists, change })
}

/// Gives what sqlparser gives in CREATE SEQUENCE, where `Cycle(true)` means NO CYCLE.
fn sequence_option(parser: &mut Parser) -> Parsed<SequenceOptions> {
    Ok(if parser.eat_any(&["increment by", "increment"]).is_some() {
        SequenceOptions::IncrementBy(parser.parse_number()?, true)
    } else if parser.eat_any(&["start with", "start"]).is_some() {
        SequenceOptions::StartWith(parser.parse_number()?, true)
    } else if let Some(phrase) = parser.eat_any(&["minvalue", "no minvalue"]) {
        SequenceOptions::MinValue((phrase == "minvalue").then(|| parser.parse_number()).transpose()?)
    } else if let Some(phrase) = parser.eat_any(&["maxvalue", "no maxvalue"]) {
        SequenceOptions::MaxValue((phrase == "maxvalue").then(|| parser.parse_number()).transpose()?)
    } else if let Some(phrase) = parser.eat_any(&["cycle", "no cycle"]) {
        SequenceOptions::Cycle(phrase == "no cycle")
    } else if let Some(phrase) = parser.eat_any(&["owned by none", "owned by"]) {
        SequenceOptions::OwnedBy((phrase == "owned by").then(|| parser.parse_object_name(false)).transpose()?)
    } else if parser.eat("cache") {
        SequenceOptions::Cache(parser.parse_number()?)
    } else if parser.eat("as") {
        SequenceOptions::DataType(parser.parse_data_type()?)
    } else {
        return parser.unexpected("a sequence option");
    })
}

pub fn undo(parser: &mut Parser) -> Parsed<Undo> {
    if parser.eat("revert") {
        parser.require("transaction")?;
        return Ok(Undo::Revert { transaction: parser.parse_expr()? });
    }
    parser.require("restore entity group")?;
    let root = parser.parse_object_name(false)?;
    let key = parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?;
    let to = match parser.eat_any(&["to position", "to timestamp"]) {
        Some("to position") => RestorePoint::Position(parser.parse_expr()?),
        Some(_) => RestorePoint::Timestamp(parser.parse_expr()?),
        None => return parser.unexpected("TO POSITION or TO TIMESTAMP"),
    };
    Ok(Undo::Restore { root, key, to })
}
