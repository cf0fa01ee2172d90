//! Roles, their memberships, and the settings with which their sessions begin.

use super::grant::names_objects;
use crate::parse::command::{signed_integer, stored_setting};
use crate::parse::dialect::is_word;
use crate::parse::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::ast::Ident;
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub enum RoleDdl {
    /// Of two options of a kind, the later one counts.
    Create {
        name: Ident,
        options: Vec<RoleOption>,
        memberships: Vec<Membership>,
    },
    Alter {
        name: Ident,
        options: Vec<RoleOption>,
    },
    Rename {
        old: Ident,
        new: Ident,
    },
    Drop {
        names: Vec<Ident>,
        if_exists: bool,
    },
    Membership(Membership),
    Setting(StoredSetting),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RoleOption {
    Login(bool),
    Superuser(bool),
    CreateDatabase(bool),
    CreateRole(bool),
    Inherit(bool),
    BypassRowSecurity(bool),
    Password(Option<String>),
    ValidUntil(String),
}

/// `GRANT groups TO members`, or its REVOKE. With `admin`, a REVOKE takes only the admin option.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub grant: bool,
    pub groups: Vec<Ident>,
    pub members: Vec<Ident>,
    pub admin: bool,
}

/// SET or RESET in ALTER ROLE or ALTER DATABASE.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredSetting {
    /// `None` means all, here and below.
    pub role: Option<Ident>,
    pub database: Option<Ident>,
    pub change: SettingChange,
    pub tag: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SettingChange {
    Set { name: String, values: Vec<String> },
    SetFromCurrent(String),
    Reset(String),
    ResetAll,
}

type Flag = fn(bool) -> RoleOption;

const FLAGS: [(&str, Flag); 6] = [
    ("login", RoleOption::Login),
    ("superuser", RoleOption::Superuser),
    ("createdb", RoleOption::CreateDatabase),
    ("createrole", RoleOption::CreateRole),
    ("inherit", RoleOption::Inherit),
    ("bypassrls", RoleOption::BypassRowSecurity),
];

pub fn role_statement(parser: &mut Parser) -> Parsed<Option<RoleDdl>> {
    if parser.eat("alter database") {
        return database_setting(parser);
    } else if (parser.at("grant") || parser.at("revoke")) && !names_objects(parser) {
        return membership(parser).map(Some);
    }
    let (Some(verb), Some(noun)) =
        (parser.eat_any(&["create", "alter", "drop"]), parser.eat_any(&["role", "user", "group"]))
    else {
        return Ok(None);
    };
    Ok(Some(match verb {
        "create" => create(parser, noun == "user")?,
        "alter" => alter(parser, noun == "group")?,
        _ => RoleDdl::Drop { if_exists: parser.eat("if exists"), names: parser.identifiers()? },
    }))
}

fn create(parser: &mut Parser, is_user: bool) -> Parsed<RoleDdl> {
    let name = parser.parse_identifier()?;
    let (mut options, mut memberships) = (vec![RoleOption::Login(is_user)], Vec::new());
    parser.eat("with");
    while !parser.at_end() {
        let Some(phrase) = parser.eat_any(&["in role", "in group", "role", "user", "admin"]) else {
            options.extend(option(parser)?);
            continue;
        };
        let (itself, others) = (vec![name.clone()], parser.identifiers()?);
        let (groups, members) = if phrase.starts_with("in ") { (others, itself) } else { (itself, others) };
        memberships.push(Membership { grant: true, groups, members, admin: phrase == "admin" });
    }
    Ok(RoleDdl::Create { name, options, memberships })
}

fn alter(parser: &mut Parser, is_group: bool) -> Parsed<RoleDdl> {
    let (is_all, name) = (parser.at("all"), parser.parse_identifier()?);
    let database = parser.eat("in database").then(|| parser.parse_identifier()).transpose()?;
    if database.is_some() || parser.at("set") || parser.at("reset") {
        let (role, change) = ((!is_all).then_some(name), stored_setting(parser)?);
        return Ok(RoleDdl::Setting(StoredSetting { role, database, change, tag: "ALTER ROLE" }));
    } else if is_group && let Some(change) = parser.eat_any(&["add user", "drop user"]) {
        let (grant, members) = (change == "add user", parser.identifiers()?);
        return Ok(RoleDdl::Membership(Membership { grant, groups: vec![name], members, admin: false }));
    } else if parser.eat("rename to") {
        return Ok(RoleDdl::Rename { old: name, new: parser.parse_identifier()? });
    }

    parser.eat("with");
    let mut options = Vec::new();
    while !parser.at_end() {
        options.extend(option(parser)?);
    }
    Ok(RoleDdl::Alter { name, options })
}

/// It means the same as ALTER ROLE ALL IN DATABASE.
fn database_setting(parser: &mut Parser) -> Parsed<Option<RoleDdl>> {
    let word = |ahead, word| is_word(&parser.peek_nth_token_ref(ahead).token, word);
    if !(word(1, "reset") || word(1, "set") && !word(2, "tablespace")) {
        return Ok(None);
    }
    let (database, change) = (Some(parser.parse_identifier()?), stored_setting(parser)?);
    Ok(Some(RoleDdl::Setting(StoredSetting { role: None, database, change, tag: "ALTER DATABASE" })))
}

/// `None` for one that asks for what is true of every role.
fn option(parser: &mut Parser) -> Parsed<Option<RoleOption>> {
    for (word, option) in FLAGS {
        let is_on = parser.eat(word);
        if is_on || parser.eat(&format!("no{word}")) {
            return Ok(Some(option(is_on)));
        }
    }
    parser.refuse_any("", &["replication"])?;
    let phrases =
        ["password null", "password", "encrypted password", "valid until", "connection limit", "noreplication"];
    Ok(match parser.eat_any(&phrases) {
        Some("password null") => Some(RoleOption::Password(None)),
        Some("valid until") => Some(RoleOption::ValidUntil(parser.parse_literal_string()?)),
        Some("connection limit") if signed_integer(parser)? != -1 => {
            return Err(Error::unsupported("CONNECTION LIMIT").into());
        }
        Some("connection limit" | "noreplication") => None,
        Some(_) => Some(RoleOption::Password(Some(parser.parse_literal_string()?))),
        None => return parser.unexpected("a role option"),
    })
}

fn membership(parser: &mut Parser) -> Parsed<RoleDdl> {
    let grant = parser.eat_any(&["grant", "revoke"]) == Some("grant");
    let mut admin = !grant && parser.eat("admin option for");
    let groups = parser.identifiers()?;
    parser.require(if grant { "to" } else { "from" })?;
    let members = parser.identifiers()?;
    admin |= grant && parser.eat("with admin option");
    // A membership does not rest on whoever granted it, so neither of these changes anything.
    if parser.eat("granted by") {
        parser.parse_identifier()?;
    }
    parser.cascades();
    Ok(RoleDdl::Membership(Membership { grant, groups, members, admin }))
}
