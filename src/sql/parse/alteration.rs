//! The forms of ALTER, DROP, COMMENT, GRANT and REVOKE that sqlparser lacks.

use super::command::stored_setting;
use super::dialect::is_word;
use super::statement::*;
use super::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::ast::{self, AlterRoleOperation, Expr, Password, RoleOption, SequenceOptions};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

const KINDS: &[(&str, ObjectKind)] = &[
    ("database", ObjectKind::Database),
    ("schema", ObjectKind::Schema),
    ("table", ObjectKind::Table),
    ("queue", ObjectKind::Queue),
    ("sequence", ObjectKind::Sequence),
    ("view", ObjectKind::View),
    ("materialized view", ObjectKind::MaterializedView),
    ("index", ObjectKind::Index),
];

/// Reads one of those statements, or nothing.
pub fn alteration(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    for &(noun, kind) in KINDS {
        if parser.eat(&format!("drop {noun}")) {
            return drop_objects(parser, kind).map(Some);
        }
        if kind != ObjectKind::Table && parser.eat(&format!("alter {noun}")) {
            return alter_object(parser, kind, noun).map(Some);
        }
    }
    if parser.at("alter table") {
        return alter_table(parser);
    }
    if !parser.at("alter user mapping") && parser.eat_any(&["alter role", "alter user"]).is_some() {
        return alter_role(parser).map(Some);
    }
    if parser.eat("alter group") {
        return alter_group(parser).map(Some);
    }
    if parser.eat("comment on constraint") {
        let name = parser.parse_identifier()?;
        parser.require("on")?;
        let table = parser.parse_object_name(false)?;
        parser.require("is")?;
        let comment = (!parser.eat("null")).then(|| parser.parse_literal_string()).transpose()?;
        return Ok(Some(Ddl::CommentOnConstraint { table, name, comment }));
    }
    let names_object = |parser: &Parser| {
        let tokens = (0..).map(|ahead| &parser.peek_nth_token_ref(ahead).token);
        tokens.take_while(|token| **token != Token::EOF).any(|token| is_word(token, "on"))
    };
    if (parser.at("grant") || parser.at("revoke")) && !names_object(parser) {
        return membership(parser).map(Some);
    }
    Ok(None)
}

fn drop_objects(parser: &mut Parser, kind: ObjectKind) -> Parsed<Ddl> {
    // No drop holds off anyone, and none waits for a database's sessions to end.
    if kind == ObjectKind::Index {
        parser.eat("concurrently");
    }
    let if_exists = parser.eat("if exists");
    let names = parser.object_names()?;
    if kind == ObjectKind::Database && !parser.at_end() {
        parser.eat("with");
        parser.expect_token(&Token::LParen)?;
        parser.require("force")?;
        parser.expect_token(&Token::RParen)?;
    }
    let cascade = parser.eat_any(&["cascade", "restrict"]) == Some("cascade");
    Ok(Ddl::Drop { kind, names, if_exists, cascade })
}

fn alter_role(parser: &mut Parser) -> Parsed<Ddl> {
    let name = parser.parse_identifier()?;
    let database = parser.eat("in database").then(|| parser.parse_object_name(false)).transpose()?;
    if database.is_some() || parser.at("set") || parser.at("reset") {
        let operation = stored_setting(parser, database)?;
        return Ok(Ddl::Standard(Box::new(ast::Statement::AlterRole { name, operation })));
    }

    let operation = match parser.eat_any(&["rename to", "with"]) {
        Some("rename to") => AlterRoleOperation::RenameRole { role_name: parser.parse_identifier()? },
        _ => {
            let mut options = Vec::new();
            while !parser.at_end() {
                options.push(role_option(parser)?);
            }
            AlterRoleOperation::WithOptions { options }
        }
    };
    Ok(Ddl::Standard(Box::new(ast::Statement::AlterRole { name, operation })))
}

fn alter_group(parser: &mut Parser) -> Parsed<Ddl> {
    let (start, group) = (parser.index(), parser.parse_identifier()?);
    let Some(change) = parser.eat_any(&["add user", "drop user"]) else {
        parser.rewind_to(start);
        return alter_role(parser);
    };
    let members = parser.parse_comma_separated(Parser::parse_identifier)?;
    Ok(Ddl::Membership(Membership { grant: change == "add user", groups: vec![group], members, admin: false }))
}

pub fn role_option(parser: &mut Parser) -> Parsed<RoleOption> {
    for (word, option) in [
        ("login", RoleOption::Login as fn(bool) -> RoleOption),
        ("superuser", RoleOption::SuperUser),
        ("createdb", RoleOption::CreateDB),
        ("createrole", RoleOption::CreateRole),
        ("inherit", RoleOption::Inherit),
        ("replication", RoleOption::Replication),
        ("bypassrls", RoleOption::BypassRLS),
    ] {
        let is_on = parser.eat(word);
        if is_on || parser.eat(&format!("no{word}")) {
            return Ok(option(is_on));
        }
    }
    let text = |parser: &mut Parser| {
        parser.parse_literal_string().map(|text| Expr::value(ast::Value::SingleQuotedString(text)))
    };
    Ok(match parser.eat_any(&["password null", "password", "encrypted password", "valid until", "connection limit"]) {
        Some("password null") => RoleOption::Password(Password::NullPassword),
        Some("valid until") => RoleOption::ValidUntil(text(parser)?),
        Some("connection limit") => RoleOption::ConnectionLimit(parser.parse_number()?),
        Some(_) => RoleOption::Password(Password::Password(text(parser)?)),
        None => return parser.unexpected("a role option"),
    })
}

fn membership(parser: &mut Parser) -> Parsed<Ddl> {
    let grant = parser.eat_any(&["grant", "revoke"]) == Some("grant");
    let mut admin = !grant && parser.eat("admin option for");
    let groups = parser.parse_comma_separated(Parser::parse_identifier)?;
    parser.require(if grant { "to" } else { "from" })?;
    let members = parser.parse_comma_separated(Parser::parse_identifier)?;
    admin |= grant && parser.eat("with admin option");
    // A membership does not rest on whoever granted it, so neither of these changes anything.
    if parser.eat("granted by") {
        parser.parse_identifier()?;
    }
    parser.eat_any(&["cascade", "restrict"]);
    Ok(Ddl::Membership(Membership { grant, groups, members, admin }))
}

fn alter_object(parser: &mut Parser, kind: ObjectKind, noun: &str) -> Parsed<Ddl> {
    let if_exists = parser.eat("if exists");
    let name = parser.parse_object_name(false)?;
    if kind == ObjectKind::Database && (parser.at("set") || parser.at("reset")) && !parser.at("set tablespace") {
        // It means the same as ALTER ROLE ALL IN DATABASE. The empty name, which no role has, tells them apart.
        let operation = stored_setting(parser, Some(name))?;
        return Ok(Ddl::Standard(Box::new(ast::Statement::AlterRole { name: ast::Ident::new(""), operation })));
    }
    let change = match parser.eat_any(&["rename to", "owner to", "set schema"]) {
        Some("rename to") => ObjectChange::Rename(parser.parse_identifier()?),
        Some("owner to") => ObjectChange::Owner(parser.parse_owner()?),
        Some(_) => ObjectChange::Schema(parser.parse_identifier()?),
        None if parser.at_end() => return parser.unexpected("a change"),
        None if kind == ObjectKind::Sequence => {
            let (mut options, mut restart) = (Vec::new(), None);
            while !parser.at_end() {
                match parser.eat("restart") {
                    true => restart = Some(restart_value(parser)?),
                    false => options.push(sequence_option(parser)?),
                }
            }
            return Ok(Ddl::AlterSequence { name, if_exists, options, restart });
        }
        None => {
            return Err(Error::unsupported(format!("alter {noun} ... {}", parser.peek_token()).to_uppercase()).into());
        }
    };
    Ok(Ddl::AlterObject { kind, name, if_exists, change })
}

fn restart_value(parser: &mut Parser) -> Parsed<Option<Expr>> {
    let has_number = parser.eat("with") || !matches!(parser.peek_token_ref().token, Token::Word(_) | Token::EOF);
    Ok(has_number.then(|| parser.parse_number()).transpose()?)
}

/// Reads SET SCHEMA, RESET, a key with options or a change of identity. For any other ALTER TABLE, it goes back to the start.
fn alter_table(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    let start = parser.index();
    parser.require("alter table")?;
    let if_exists = parser.eat("if exists");
    parser.eat("only");
    let table = parser.parse_object_name(false)?;
    if parser.eat("set schema") {
        let change = ObjectChange::Schema(parser.parse_identifier()?);
        return Ok(Some(Ddl::AlterObject { kind: ObjectKind::Table, name: table, if_exists, change }));
    }
    if parser.eat("reset") {
        parser.expect_token(&Token::LParen)?;
        let names = parser.object_names()?.iter().map(|name| super::name_parts(name).join(".")).collect();
        parser.expect_token(&Token::RParen)?;
        let change = ObjectChange::ResetOptions(names);
        return Ok(Some(Ddl::AlterObject { kind: ObjectKind::Table, name: table, if_exists, change }));
    }
    if parser.eat_any(&["alter column", "alter"]).is_some() {
        let column = parser.parse_identifier()?;
        if let Some(change) = identity_change(parser)? {
            return Ok(Some(Ddl::AlterIdentity { table, if_exists, column, change }));
        }
    }
    if !if_exists && let Some((key, options)) = key_with_options(parser)? {
        return Ok(Some(Ddl::AddKey { table, key: Box::new(key), options }));
    }
    parser.rewind_to(start);
    Ok(None)
}

/// Reads ADD with a primary key or unique constraint, if that has a WITH list.
fn key_with_options(parser: &mut Parser) -> Parsed<Option<(ast::TableConstraint, Vec<Expr>)>> {
    let Ok(Some(mut key)) = (if parser.eat("add") { parser.parse_optional_table_constraint() } else { Ok(None) })
    else {
        return Ok(None);
    };
    let characteristics = match &mut key {
        ast::TableConstraint::PrimaryKey(declared) if parser.eat("with") => &mut declared.characteristics,
        ast::TableConstraint::Unique(declared) if parser.eat("with") => &mut declared.characteristics,
        _ => return Ok(None),
    };
    let options = parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?;
    let deferrable = parser.eat("deferrable").then_some(true);
    let initially = parser.eat("initially deferred").then_some(ast::DeferrableInitial::Deferred);
    *characteristics = deferrable.map(|_| ast::ConstraintCharacteristics { deferrable, initially, enforced: None });
    Ok(Some((key, options)))
}

fn identity_change(parser: &mut Parser) -> Parsed<Option<IdentityChange>> {
    fn is_always(parser: &mut Parser) -> Parsed<bool> {
        if parser.eat("always") { Ok(true) } else { parser.require("by default").map(|()| false) }
    }
    let mut options = Vec::new();
    if parser.eat("drop identity") {
        return Ok(Some(IdentityChange::Drop { if_exists: parser.eat("if exists") }));
    }
    if parser.eat("add generated") {
        let (always, mut sequence) = (is_always(parser)?, None);
        parser.require("as identity")?;
        let has_options = parser.consume_token(&Token::LParen);
        while has_options && !parser.consume_token(&Token::RParen) {
            match parser.eat("sequence name") {
                true => sequence = Some(parser.parse_object_name(false)?),
                false => options.push(sequence_option(parser)?),
            }
        }
        return Ok(Some(IdentityChange::Add { always, sequence, options }));
    }
    let settings = ["generated", "increment", "start", "minvalue", "maxvalue", "no", "cycle", "cache"];
    if !parser.at("restart") && !settings.iter().any(|word| parser.at(&format!("set {word}"))) {
        return Ok(None);
    }
    let (mut always, mut restart) = (None, None);
    while !parser.at_end() {
        match parser.eat_any(&["restart", "set generated", "set"]) {
            Some("restart") => restart = Some(restart_value(parser)?),
            Some("set generated") => always = Some(is_always(parser)?),
            Some(_) => options.push(sequence_option(parser)?),
            None => return parser.unexpected("SET or RESTART"),
        }
    }
    Ok(Some(IdentityChange::Set { always, options, restart }))
}

/// Gives what sqlparser gives in CREATE SEQUENCE, where `Cycle(true)` means NO CYCLE.
pub fn sequence_option(parser: &mut Parser) -> Parsed<SequenceOptions> {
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
