//! The statements that read alike for databases, schemas and relations: DROP, COMMENT, TRUNCATE and the plain ALTERs.

use super::Ddl;
use super::sequence::sequence_options;
use crate::parse::words::{Parsed, Words};
use henge_base::{Error, err};
use sqlparser::ast::{Ident, ObjectName, ObjectNamePart};
use sqlparser::parser::Parser;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Database,
    Schema,
    Table,
    Queue,
    Sequence,
    View,
    MaterializedView,
    Index,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ObjectChange {
    Rename(Ident),
    Owner(Ident),
    Schema(Ident),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CommentSubject {
    Object(ObjectKind, ObjectName),
    Column { relation: ObjectName, name: Ident },
    Constraint { table: ObjectName, name: Ident },
    Role(Ident),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Truncate {
    pub tables: Vec<ObjectName>,
    pub restarts_identity: bool,
    pub cascade: bool,
}

impl ObjectKind {
    const ALL: [Self; 8] = [
        Self::Database,
        Self::Schema,
        Self::Table,
        Self::Queue,
        Self::Sequence,
        Self::View,
        Self::MaterializedView,
        Self::Index,
    ];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Table => "table",
            Self::Queue => "queue",
            Self::Sequence => "sequence",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Index => "index",
        }
    }
}

pub fn object_statement(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    let Some(verb) = parser.eat_any(&["drop", "alter", "comment on", "truncate"]) else { return Ok(None) };
    if verb == "truncate" {
        return truncate(parser).map(Some);
    }
    match (verb, ObjectKind::ALL.into_iter().find(|kind| parser.eat(kind.noun()))) {
        ("comment on", kind) => comment(parser, kind).map(Some),
        ("drop", Some(kind)) => drop_objects(parser, kind).map(Some),
        (_, Some(kind)) => alter_object(parser, kind).map(Some),
        (_, None) => Ok(None),
    }
}

/// Reads RENAME TO, OWNER TO or SET SCHEMA, or nothing.
pub fn object_change(parser: &mut Parser) -> Parsed<Option<ObjectChange>> {
    let changes = [
        ("rename to", ObjectChange::Rename as fn(Ident) -> ObjectChange),
        ("owner to", ObjectChange::Owner),
        ("set schema", ObjectChange::Schema),
    ];
    Ok(parser.choice(&changes).map(|change| parser.parse_identifier().map(change)).transpose()?)
}

fn drop_objects(parser: &mut Parser, kind: ObjectKind) -> Parsed<Ddl> {
    // No drop holds off anyone, and none waits for a database's sessions to end.
    if kind == ObjectKind::Index {
        parser.eat("concurrently");
    }
    let (if_exists, names) = (parser.eat("if exists"), parser.object_names()?);
    if kind == ObjectKind::Database && !parser.at_end() {
        parser.eat("with");
        parser.enclosed(|parser| parser.require("force"))?;
    }
    Ok(Ddl::Drop { kind, names, if_exists, cascade: parser.cascades() })
}

fn alter_object(parser: &mut Parser, kind: ObjectKind) -> Parsed<Ddl> {
    let (if_exists, name) = (parser.eat("if exists"), parser.parse_object_name(false)?);
    match object_change(parser)? {
        Some(change) => Ok(Ddl::AlterObject { kind, name, if_exists, change }),
        None if parser.at_end() => parser.unexpected("a change"),
        None if kind == ObjectKind::Sequence => {
            Ok(Ddl::AlterSequence { name, if_exists, options: sequence_options(parser)? })
        }
        None => {
            Err(Error::unsupported(format!("alter {} ... {}", kind.noun(), parser.peek_token()).to_uppercase()).into())
        }
    }
}

fn comment(parser: &mut Parser, kind: Option<ObjectKind>) -> Parsed<Ddl> {
    let subject = if let Some(kind) = kind {
        CommentSubject::Object(kind, parser.parse_object_name(false)?)
    } else if parser.eat("role") {
        CommentSubject::Role(parser.parse_identifier()?)
    } else if parser.eat("constraint") {
        let name = parser.parse_identifier()?;
        parser.require("on")?;
        CommentSubject::Constraint { table: parser.parse_object_name(false)?, name }
    } else {
        parser.require("column")?;
        let mut relation = parser.parse_object_name(false)?;
        match relation.0.pop() {
            Some(ObjectNamePart::Identifier(name)) if !relation.0.is_empty() => {
                CommentSubject::Column { relation, name }
            }
            _ => return Err(err!(SYNTAX_ERROR, "column name must be qualified").into()),
        }
    };
    Ok(Ddl::Comment(subject, parser.comment()?))
}

fn truncate(parser: &mut Parser) -> Parsed<Ddl> {
    parser.eat("table");
    Ok(Ddl::Truncate(Truncate {
        tables: parser.list(Parser::relation_name)?,
        restarts_identity: parser.eat_any(&["restart identity", "continue identity"]) == Some("restart identity"),
        cascade: parser.cascades(),
    }))
}
