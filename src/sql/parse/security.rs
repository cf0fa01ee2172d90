//! The grammar of policies, of privileges on columns, of default privileges, and of DROP and REASSIGN OWNED.

use super::dialect::is_word;
use super::words::{Parsed, Words};
use henge_base::Error;
use henge_catalog::{DefaultsFor, Privilege};
use sqlparser::ast::{Expr, Ident, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub enum SecurityDdl {
    /// No `command` means ALL.
    CreatePolicy {
        policy: PolicyName,
        permissive: bool,
        command: Option<Privilege>,
        clauses: PolicyClauses,
    },
    AlterPolicy {
        policy: PolicyName,
        clauses: PolicyClauses,
    },
    RenamePolicy {
        policy: PolicyName,
        new_name: String,
    },
    DropPolicy {
        policy: PolicyName,
        if_exists: bool,
    },
    /// A GRANT or REVOKE that names columns.
    ColumnPrivileges {
        relations: Vec<ObjectName>,
        change: PrivilegeChange,
    },
    DefaultPrivileges {
        creators: Vec<Ident>,
        schemas: Vec<Ident>,
        kind: DefaultsFor,
        change: PrivilegeChange,
    },
    DropOwned {
        roles: Vec<Ident>,
        cascade: bool,
    },
    ReassignOwned {
        roles: Vec<Ident>,
        heir: Ident,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyName {
    pub name: String,
    pub table: ObjectName,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyClauses {
    pub roles: Option<Vec<Ident>>,
    pub using: Option<Box<Expr>>,
    pub check: Option<Box<Expr>>,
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
    pub cascade: bool,
}

const PRIVILEGES: [(&str, Privilege); 11] = [
    ("select", Privilege::Select),
    ("insert", Privilege::Insert),
    ("update", Privilege::Update),
    ("delete", Privilege::Delete),
    ("truncate", Privilege::Truncate),
    ("references", Privilege::References),
    ("trigger", Privilege::Trigger),
    ("usage", Privilege::Usage),
    ("create", Privilege::Create),
    ("erase", Privilege::Erase),
    ("execute", Privilege::Execute),
];
/// Those that a policy can be for.
const COMMANDS: &[(&str, Privilege)] = PRIVILEGES.split_at(4).0;

/// Reads one of those statements, or nothing.
pub fn security(parser: &mut Parser) -> Parsed<Option<SecurityDdl>> {
    Ok(Some(if parser.eat("create policy") {
        create_policy(parser)?
    } else if parser.eat("alter policy") {
        let policy = policy_name(parser)?;
        match parser.eat("rename to") {
            true => SecurityDdl::RenamePolicy { policy, new_name: parser.name()? },
            false => SecurityDdl::AlterPolicy { policy, clauses: policy_clauses(parser)? },
        }
    } else if parser.eat("drop policy") {
        let (if_exists, policy) = (parser.eat("if exists"), policy_name(parser)?);
        // Nothing depends on a policy.
        cascades(parser);
        SecurityDdl::DropPolicy { policy, if_exists }
    } else if parser.eat("alter default privileges") {
        default_privileges(parser)?
    } else if parser.eat("drop owned by") {
        SecurityDdl::DropOwned { roles: identifiers(parser)?, cascade: cascades(parser) }
    } else if parser.eat("reassign owned by") {
        let roles = identifiers(parser)?;
        parser.require("to")?;
        SecurityDdl::ReassignOwned { roles, heir: parser.parse_identifier()? }
    } else if (parser.at("grant") || parser.at("revoke")) && needs_own_grammar(parser) {
        let (relations, change) = privilege_change(parser, |parser| {
            parser.eat("table");
            parser.object_names()
        })?;
        SecurityDdl::ColumnPrivileges { relations, change }
    } else {
        return Ok(None);
    }))
}

fn identifiers(parser: &mut Parser) -> Parsed<Vec<Ident>> {
    let mut names = Vec::new();
    while names.is_empty() || parser.consume_token(&Token::Comma) {
        names.push(parser.parse_identifier()?);
    }
    Ok(names)
}

fn cascades(parser: &mut Parser) -> bool {
    parser.eat_any(&["cascade", "restrict"]) == Some("cascade")
}

/// Whether a GRANT or REVOKE names columns or ERASE, which sqlparser does not take.
fn needs_own_grammar(parser: &Parser) -> bool {
    let tokens = (0..).map(|ahead| &parser.peek_nth_token_ref(ahead).token);
    let tokens = Vec::from_iter(tokens.take_while(|token| **token != Token::EOF));
    let privileges = tokens.iter().position(|token| is_word(token, "on")).map_or(&[][..], |end| &tokens[..end]);
    privileges.iter().any(|token| **token == Token::LParen || is_word(token, "erase"))
}

/// One of `choices`, or `None` for ALL.
fn privilege(parser: &mut Parser, choices: &[(&str, Privilege)]) -> Parsed<Option<Privilege>> {
    if let Some((_, privilege)) = choices.iter().find(|(word, _)| parser.eat(word)) {
        return Ok(Some(*privilege));
    }
    parser.require("all").map(|()| None)
}

fn policy_name(parser: &mut Parser) -> Parsed<PolicyName> {
    let name = parser.name()?;
    parser.require("on")?;
    Ok(PolicyName { name, table: parser.parse_object_name(false)? })
}

fn create_policy(parser: &mut Parser) -> Parsed<SecurityDdl> {
    let policy = policy_name(parser)?;
    let permissive = parser.eat_any(&["as permissive", "as restrictive"]) != Some("as restrictive");
    let command = if parser.eat("for") { privilege(parser, COMMANDS)? } else { None };
    Ok(SecurityDdl::CreatePolicy { policy, permissive, command, clauses: policy_clauses(parser)? })
}

fn policy_clauses(parser: &mut Parser) -> Parsed<PolicyClauses> {
    let roles = parser.eat("to").then(|| identifiers(parser)).transpose()?;
    let mut condition =
        |phrase| parser.eat(phrase).then(|| parser.parse_parenthesized(Parser::parse_expr).map(Box::new)).transpose();
    Ok(PolicyClauses { roles, using: condition("using")?, check: condition("with check")? })
}

fn default_privileges(parser: &mut Parser) -> Parsed<SecurityDdl> {
    let (mut creators, mut schemas) = (Vec::new(), Vec::new());
    while let Some(phrase) = parser.eat_any(&["for role", "for user", "in schema"]) {
        let list = if phrase == "in schema" { &mut schemas } else { &mut creators };
        list.extend(identifiers(parser)?);
    }

    let (kind, change) = privilege_change(parser, |parser| {
        match parser.eat_any(&["tables", "sequences", "schemas", "functions", "routines"]) {
            Some("tables") => Ok(DefaultsFor::Tables),
            Some("sequences") => Ok(DefaultsFor::Sequences),
            Some("schemas") => Ok(DefaultsFor::Schemas),
            Some(_) => Ok(DefaultsFor::Routines),
            None if parser.at("types") => {
                Err(Error::unsupported(format_args!("a default privilege on {}", parser.peek_token())).into())
            }
            None => parser.unexpected("TABLES, SEQUENCES, FUNCTIONS or SCHEMAS"),
        }
    })?;
    Ok(SecurityDdl::DefaultPrivileges { creators, schemas, kind, change })
}

/// `objects` reads what follows ON.
fn privilege_change<T>(parser: &mut Parser, objects: fn(&mut Parser) -> Parsed<T>) -> Parsed<(T, PrivilegeChange)> {
    let grant = parser.eat("grant");
    if !grant {
        parser.require("revoke")?;
    }
    let mut option = !grant && parser.eat("grant option for");

    let mut privileges = Vec::new();
    while privileges.is_empty() || parser.consume_token(&Token::Comma) {
        let privilege = if parser.eat("all privileges") { None } else { privilege(parser, &PRIVILEGES)? };
        let has_columns = parser.peek_token_ref().token == Token::LParen;
        privileges.push((privilege, if has_columns { parser.column_list()? } else { Vec::new() }));
    }

    parser.require("on")?;
    let objects = objects(parser)?;

    parser.require(if grant { "to" } else { "from" })?;
    parser.eat("group");
    let grantees = identifiers(parser)?;
    option |= grant && parser.eat("with grant option");
    let cascade = !grant && cascades(parser);
    Ok((objects, PrivilegeChange { grant, privileges, grantees, option, cascade }))
}
