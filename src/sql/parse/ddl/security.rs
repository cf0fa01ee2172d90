//! The grammar of policies, of default privileges, and of DROP and REASSIGN OWNED.

use super::grant::{COMMANDS, PrivilegeChange, privilege, privilege_change};
use crate::parse::words::{Parsed, Words};
use henge_base::Error;
use henge_catalog::{DefaultsFor, Privilege};
use sqlparser::ast::{Expr, Ident, ObjectName};
use sqlparser::parser::Parser;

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
        parser.cascades();
        SecurityDdl::DropPolicy { policy, if_exists }
    } else if parser.eat("alter default privileges") {
        default_privileges(parser)?
    } else if parser.eat("drop owned by") {
        SecurityDdl::DropOwned { roles: parser.identifiers()?, cascade: parser.cascades() }
    } else if parser.eat("reassign owned by") {
        let roles = parser.identifiers()?;
        parser.require("to")?;
        SecurityDdl::ReassignOwned { roles, heir: parser.parse_identifier()? }
    } else {
        return Ok(None);
    }))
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
    let roles = parser.eat("to").then(|| parser.identifiers()).transpose()?;
    let mut condition =
        |phrase| parser.eat(phrase).then(|| parser.enclosed(Parser::expression).map(Box::new)).transpose();
    Ok(PolicyClauses { roles, using: condition("using")?, check: condition("with check")? })
}

fn default_privileges(parser: &mut Parser) -> Parsed<SecurityDdl> {
    let (mut creators, mut schemas) = (Vec::new(), Vec::new());
    while let Some(phrase) = parser.eat_any(&["for role", "for user", "in schema"]) {
        let list = if phrase == "in schema" { &mut schemas } else { &mut creators };
        list.extend(parser.identifiers()?);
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
