//! GRANT and REVOKE of privileges on objects.

use super::Ddl;
use super::routine::{ROUTINE_KINDS, RoutineName, routine_name};
use crate::parse::dialect::is_word;
use crate::parse::words::{Parsed, Words};
use henge_catalog::{Privilege, RoutineKind};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub struct PrivilegeStatement {
    pub objects: GrantedObjects,
    pub change: PrivilegeChange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GrantedObjects {
    /// Tables, views, queues or sequences.
    Relations(Vec<ObjectName>),
    Sequences(Vec<ObjectName>),
    Schemas(Vec<Ident>),
    Databases(Vec<Ident>),
    Types {
        names: Vec<ObjectName>,
        are_domains: bool,
    },
    Routines(Vec<RoutineName>),
    TablesIn(Vec<Ident>),
    SequencesIn(Vec<Ident>),
    /// No `kind` means any.
    RoutinesIn {
        schemas: Vec<Ident>,
        kind: Option<RoutineKind>,
    },
}

/// A GRANT or REVOKE, apart from its objects.
#[derive(Clone, Debug, PartialEq)]
pub struct PrivilegeChange {
    pub grant: bool,
    /// Each with the columns that it is for, if it names any. `None` means ALL.
    pub privileges: Vec<(Option<Privilege>, Vec<Ident>)>,
    pub grantees: Vec<Ident>,
    /// WITH GRANT OPTION, or GRANT OPTION FOR.
    pub option: bool,
    pub grantor: Option<Ident>,
    pub cascade: bool,
}

const PRIVILEGES: [(&str, Privilege); 14] = [
    ("select", Privilege::Select),
    ("insert", Privilege::Insert),
    ("update", Privilege::Update),
    ("delete", Privilege::Delete),
    ("truncate", Privilege::Truncate),
    ("references", Privilege::References),
    ("trigger", Privilege::Trigger),
    ("usage", Privilege::Usage),
    ("create", Privilege::Create),
    ("connect", Privilege::Connect),
    ("temporary", Privilege::Temporary),
    ("temp", Privilege::Temporary),
    ("erase", Privilege::Erase),
    ("execute", Privilege::Execute),
];
/// Those that a policy can be for.
pub const COMMANDS: &[(&str, Privilege)] = PRIVILEGES.split_at(4).0;

/// Whether the rest of a GRANT or REVOKE has ON, and so is not about membership.
pub fn names_objects(parser: &Parser) -> bool {
    let tokens = (0..).map(|ahead| &parser.token_at(parser.index() + ahead).token);
    tokens.take_while(|token| **token != Token::EOF).any(|token| is_word(token, "on"))
}

pub fn privilege_statement(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if !parser.at("grant") && !parser.at("revoke") {
        return Ok(None);
    }
    let (objects, change) = privilege_change(parser, objects)?;
    Ok(Some(Ddl::Privileges(PrivilegeStatement { objects, change })))
}

/// `objects` reads what follows ON.
pub fn privilege_change<T>(parser: &mut Parser, objects: fn(&mut Parser) -> Parsed<T>) -> Parsed<(T, PrivilegeChange)> {
    let grant = parser.eat("grant");
    if !grant {
        parser.require("revoke")?;
    }
    let mut option = !grant && parser.eat("grant option for");
    let privileges = parser.list(|parser| {
        parser.refuse_any("the privilege ", &["set", "alter system", "maintain"])?;
        let privilege = if parser.eat("all privileges") { None } else { privilege(parser, &PRIVILEGES)? };
        Ok((privilege, parser.optional_column_list()?))
    })?;
    parser.require("on")?;
    let objects = objects(parser)?;

    parser.require(if grant { "to" } else { "from" })?;
    let grantees = parser.list(|parser| {
        parser.eat("group");
        Ok(parser.parse_identifier()?)
    })?;
    option |= grant && parser.eat("with grant option");
    let grantor = parser.eat("granted by").then(|| parser.parse_identifier()).transpose()?;
    let cascade = !grant && parser.cascades();
    Ok((objects, PrivilegeChange { grant, privileges, grantees, option, grantor, cascade }))
}

/// One of `choices`, or `None` for ALL.
pub fn privilege(parser: &mut Parser, choices: &[(&str, Privilege)]) -> Parsed<Option<Privilege>> {
    parser.choice(choices).map_or_else(|| parser.require("all").map(|()| None), |privilege| Ok(Some(privilege)))
}

fn objects(parser: &mut Parser) -> Parsed<GrantedObjects> {
    if parser.eat("all tables in schema") {
        return parser.identifiers().map(GrantedObjects::TablesIn);
    } else if parser.eat("all sequences in schema") {
        return parser.identifiers().map(GrantedObjects::SequencesIn);
    } else if let Some((_, kind)) = ROUTINE_KINDS.iter().find(|(noun, _)| parser.eat(&format!("all {noun}s in schema")))
    {
        return Ok(GrantedObjects::RoutinesIn { schemas: parser.identifiers()?, kind: *kind });
    }

    // A word that no name follows is a table's name, even if it is `schema` or `type`.
    let next = &parser.peek_nth_token_ref(1).token;
    if !matches!(next, Token::Word(_)) || is_word(next, "to") || is_word(next, "from") {
        return parser.object_names().map(GrantedObjects::Relations);
    } else if let Some(kind) = parser.choice(&ROUTINE_KINDS) {
        return parser.list(|parser| routine_name(parser, kind)).map(GrantedObjects::Routines);
    }
    let lacking = ["language", "tablespace", "foreign data wrapper", "foreign server", "large object"];
    parser.refuse_any("a privilege on ", &lacking)?;
    Ok(match parser.eat_any(&["table", "sequence", "schema", "database", "type", "domain"]) {
        Some("table") | None => GrantedObjects::Relations(parser.object_names()?),
        Some("sequence") => GrantedObjects::Sequences(parser.object_names()?),
        Some("schema") => GrantedObjects::Schemas(parser.identifiers()?),
        Some("database") => GrantedObjects::Databases(parser.identifiers()?),
        Some(noun) => GrantedObjects::Types { names: parser.object_names()?, are_domains: noun == "domain" },
    })
}
