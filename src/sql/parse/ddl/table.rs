//! CREATE TABLE and CREATE QUEUE, with the clauses that place them in entity groups.

use super::Ddl;
use super::column::{ColumnDefinition, column_definition, property};
use super::constraint::{ConstraintDefinition, at_table_constraint, table_constraint};
use super::storage::{Parameter, skip_default_tablespace, with_parameters};
use super::view::with_data;
use crate::parse::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::ast::{Ident, ObjectName, Query};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// The paper's spelling arrives as the standard one, with its trailing PRIMARY KEY among the constraints.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateTable {
    pub name: ObjectName,
    pub if_not_exists: bool,
    pub unlogged: bool,
    pub columns: Vec<ColumnDefinition>,
    pub likes: Vec<TableLike>,
    pub constraints: Vec<ConstraintDefinition>,
    pub parameters: Vec<Parameter>,
    pub on_commit: Option<OnCommit>,
    /// With one, it has no columns or likes.
    pub source: Option<TableSource>,
    pub grouping: Grouping,
}

/// `AS query`
#[derive(Clone, Debug, PartialEq)]
pub struct TableSource {
    pub query: Box<Query>,
    /// The names that its leading columns are to have.
    pub names: Vec<Ident>,
    pub with_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnCommit {
    PreserveRows,
    DeleteRows,
    Drop,
}

/// `LIKE model [INCLUDING ...]`
#[derive(Clone, Debug, PartialEq)]
pub struct TableLike {
    pub model: ObjectName,
    /// How many column definitions come before it.
    pub place: usize,
    pub included: Vec<LikeOption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LikeOption {
    Comments,
    Constraints,
    Defaults,
    Generated,
    Identity,
    Indexes,
}

/// The entity-group clauses of CREATE TABLE.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grouping {
    pub root: bool,
    pub in_table: Option<ObjectName>,
    pub key: Option<GroupKeyClause>,
    /// ON DELETE CASCADE as a clause of its own.
    pub cascade: bool,
}

/// `ENTITY GROUP KEY (columns) REFERENCES root [ON DELETE CASCADE]`
#[derive(Clone, Debug, PartialEq)]
pub struct GroupKeyClause {
    pub columns: Vec<Ident>,
    pub root: ObjectName,
    pub cascade: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateQueue {
    pub name: ObjectName,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    pub key: GroupKeyClause,
}

const LIKE_OPTIONS: [(&str, LikeOption); 6] = [
    ("comments", LikeOption::Comments),
    ("constraints", LikeOption::Constraints),
    ("defaults", LikeOption::Defaults),
    ("generated", LikeOption::Generated),
    ("identity", LikeOption::Identity),
    ("indexes", LikeOption::Indexes),
];

const ON_COMMIT: [(&str, OnCommit); 3] = [
    ("on commit preserve rows", OnCommit::PreserveRows),
    ("on commit delete rows", OnCommit::DeleteRows),
    ("on commit drop", OnCommit::Drop),
];

pub fn create_table(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    let Some(phrase) = parser.eat_any(&["create table", "create unlogged table"]) else { return Ok(None) };
    let mut table = CreateTable {
        if_not_exists: parser.eat("if not exists"),
        name: parser.parse_object_name(false)?,
        unlogged: phrase == "create unlogged table",
        columns: Vec::new(),
        likes: Vec::new(),
        constraints: Vec::new(),
        parameters: Vec::new(),
        on_commit: None,
        source: None,
        grouping: Grouping::default(),
    };

    let names = body(parser, &mut table)?;
    parser.eat("using heap");
    if !parser.eat("without oids") {
        table.parameters = with_parameters(parser)?;
    }
    table.on_commit = parser.choice(&ON_COMMIT);
    skip_default_tablespace(parser);
    if let Some(names) = names {
        parser.require("as")?;
        table.source = Some(TableSource { query: parser.query()?, names, with_data: with_data(parser) });
    }
    grouping(parser, &mut table)?;
    Ok(Some(Ddl::CreateTable(Box::new(table))))
}

/// Reads what follows the table's name. If that defines no columns, a query must, and it returns any names for them.
fn body(parser: &mut Parser, table: &mut CreateTable) -> Parsed<Option<Vec<Ident>>> {
    let token = |ahead| &parser.peek_nth_token_ref(ahead).token;
    match (token(0), token(1), token(2)) {
        (Token::LParen, Token::Word(_), Token::Comma | Token::RParen) => return parser.column_list().map(Some),
        (Token::LParen, ..) => drop(parser.enclosed_or_empty(|parser| element(parser, table))?),
        (Token::LBrace, ..) => {
            parser.advance_token();
            while !parser.consume_token(&Token::RBrace) {
                table.columns.push(property(parser)?);
            }
        }
        _ => return Ok(Some(Vec::new())),
    }
    Ok(None)
}

fn element(parser: &mut Parser, table: &mut CreateTable) -> Parsed<()> {
    if parser.eat("like") {
        let model = parser.parse_object_name(false)?;
        table.likes.push(TableLike { model, place: table.columns.len(), included: like_options(parser)? });
    } else if at_table_constraint(parser) {
        // A new table has no rows that NOT VALID could excuse.
        table.constraints.push(ConstraintDefinition { validated: true, ..table_constraint(parser)? });
    } else {
        table.columns.push(column_definition(parser)?);
    }
    Ok(())
}

/// Of two mentions of an option, the later one counts.
fn like_options(parser: &mut Parser) -> Parsed<Vec<LikeOption>> {
    let mut included = Vec::new();
    while let Some(verb) = parser.eat_any(&["including", "excluding"]) {
        let named = if parser.eat("all") {
            LIKE_OPTIONS.map(|(_, option)| option).to_vec()
        } else if let Some(option) = parser.choice(&LIKE_OPTIONS) {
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

fn grouping(parser: &mut Parser, CreateTable { grouping, constraints, .. }: &mut CreateTable) -> Parsed<()> {
    while !parser.at_end() {
        let _ = parser.consume_token(&Token::Comma);
        if parser.at("primary key") {
            constraints.push(table_constraint(parser)?);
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
    Ok(())
}

fn group_key(parser: &mut Parser) -> Parsed<GroupKeyClause> {
    let columns = parser.column_list()?;
    parser.require("references")?;
    let root = parser.parse_object_name(false)?;
    let action = parser.eat_any(&["on delete cascade", "on delete restrict", "on delete no action"]);
    Ok(GroupKeyClause { columns, root, cascade: action == Some("on delete cascade") })
}

pub fn create_queue(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if !parser.eat("create queue") {
        return Ok(None);
    }
    let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
    let columns = parser.enclosed_or_empty(|parser| match at_table_constraint(parser) {
        true => Err(Error::unsupported("a table constraint on a queue").into()),
        false => column_definition(parser),
    })?;
    parser.require("entity group key")?;
    Ok(Some(Ddl::CreateQueue(Box::new(CreateQueue { name, if_not_exists, columns, key: group_key(parser)? }))))
}
