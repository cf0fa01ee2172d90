//! The grammar of the statements that act on a session: transactions, settings, cursors and upkeep.

use super::SettingChange;
use super::statement::{Command, Discard, Movement, TableLock, TransactionModes};
use super::words::{Parsed, Words};
use henge_base::{Error, err};
use henge_catalog::Privilege;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub fn command(parser: &mut Parser) -> Parsed<Command> {
    let verb = parser.name()?;
    Ok(match verb.as_str() {
        "begin" => {
            parser.eat_any(&["work", "transaction"]);
            Command::Begin { modes: transaction_modes(parser)?, tag: "BEGIN" }
        }
        "start" => {
            parser.require("transaction")?;
            Command::Begin { modes: transaction_modes(parser)?, tag: "START TRANSACTION" }
        }
        "commit" | "end" | "rollback" | "abort" => end_transaction(parser, &verb)?,
        "savepoint" => Command::Savepoint(parser.name()?),
        "release" => Command::Release(savepoint_name(parser)?),
        "set" => set(parser)?,
        "reset" => Command::Reset(setting_or_all(parser)?),
        "show" => Command::Show(setting_or_all(parser)?),
        "prepare" => prepare(parser)?,
        "execute" => Command::Execute { name: parser.name()?, arguments: optional_list(parser, Parser::parse_expr)? },
        "deallocate" => {
            parser.eat("prepare");
            Command::Deallocate(name_or_all(parser)?)
        }
        "declare" => declare(parser)?,
        "fetch" | "move" => fetch(parser, verb == "move")?,
        "close" => Command::Close(name_or_all(parser)?),
        "discard" => Command::Discard(match parser.eat_any(&["all", "plans", "sequences", "temp", "temporary"]) {
            Some("all") => Discard::All,
            Some("plans") => Discard::Plans,
            Some("sequences") => Discard::Sequences,
            Some(_) => Discard::Temporary,
            None => return parser.unexpected("ALL, PLANS, SEQUENCES or TEMP"),
        }),
        "vacuum" => maintain(parser, "VACUUM")?,
        "analyze" | "analyse" => maintain(parser, "ANALYZE")?,
        "checkpoint" => Command::Maintain { tag: "CHECKPOINT", analyzes: false, tables: Vec::new(), index: None },
        "listen" => Command::Listen(parser.name()?),
        "unlisten" => Command::Unlisten((!parser.consume_token(&Token::Mul)).then(|| parser.name()).transpose()?),
        "notify" => {
            let channel = parser.name()?;
            let payload = parser.consume_token(&Token::Comma).then(|| parser.parse_literal_string()).transpose()?;
            Command::Notify { channel, payload: payload.unwrap_or_default() }
        }
        "lock" => Command::Lock(lock(parser)?),
        "do" => Command::Do(super::ddl::code_block(parser)?),
        "cluster" => cluster(parser)?,
        "load" | "security" | "import" => {
            return Err(Error::unsupported(verb.to_uppercase()).into());
        }
        _ => {
            parser.prev_token();
            return parser.unexpected("a statement");
        }
    })
}

/// Rows are stored in the order of their primary key, and stay so.
fn cluster(parser: &mut Parser) -> Parsed<Command> {
    if parser.peek_token_ref().token == Token::LParen {
        parser.parse_utility_options()?;
    }
    parser.eat("verbose");
    let mut table = (!parser.at_end()).then(|| parser.parse_object_name(false)).transpose()?;
    let mut index = None;
    if parser.eat("using") {
        index = Some(parser.parse_identifier()?.value);
    } else if parser.eat("on") {
        let first = table.replace(parser.parse_object_name(false)?);
        index = first.and_then(|name| Some((*super::name_parts(&name).last()?).to_owned()));
    }
    Ok(Command::Maintain {
        tag: "CLUSTER",
        analyzes: false,
        tables: Vec::from_iter(table.map(|table| (table, Vec::new()))),
        index,
    })
}

fn lock(parser: &mut Parser) -> Parsed<TableLock> {
    parser.eat("table");
    parser.eat("only");
    let tables = parser.object_names()?;
    let weak = ["access share", "row share", "row exclusive", "share update exclusive"];
    let strong = ["share row exclusive", "share", "exclusive", "access exclusive"];
    let mut mode = "access exclusive";
    if parser.eat("in") {
        let Some(given) = parser.eat_any(&weak).or_else(|| parser.eat_any(&strong)) else {
            return parser.unexpected("a lock mode");
        };
        mode = given;
        parser.require("mode")?;
    }

    let privileges: &[Privilege] = match mode {
        "access share" => &[Privilege::Select],
        "row exclusive" => &[Privilege::Insert, Privilege::Update, Privilege::Delete, Privilege::Truncate],
        _ => &[Privilege::Update, Privilege::Delete, Privilege::Truncate],
    };
    Ok(TableLock { tables, excludes_writers: strong.contains(&mode), privileges, nowait: parser.eat("nowait") })
}

fn optional_list<'a, T>(
    parser: &mut Parser<'a>,
    item: fn(&mut Parser<'a>) -> Result<T, sqlparser::parser::ParserError>,
) -> Parsed<Vec<T>> {
    if parser.peek_token_ref().token != Token::LParen {
        return Ok(Vec::new());
    }
    parser.enclosed_list(|parser| Ok(item(parser)?))
}

fn name_or_all(parser: &mut Parser) -> Parsed<Option<String>> {
    (!parser.eat("all")).then(|| parser.name()).transpose()
}

fn savepoint_name(parser: &mut Parser) -> Parsed<String> {
    if parser.peek_nth_token_ref(1).token != Token::EOF {
        parser.require("savepoint")?;
    }
    parser.name()
}

fn end_transaction(parser: &mut Parser, verb: &str) -> Parsed<Command> {
    if parser.at("prepared") {
        return Err(Error::unsupported("a prepared transaction").into());
    }
    parser.eat_any(&["work", "transaction"]);
    if verb == "rollback" && parser.eat("to") {
        return Ok(Command::RollbackTo(savepoint_name(parser)?));
    }
    let chain = parser.eat_any(&["and chain", "and no chain"]) == Some("and chain");
    Ok(if matches!(verb, "commit" | "end") { Command::Commit { chain } } else { Command::Rollback { chain } })
}

pub const ISOLATION_LEVELS: &[&str] = &["serializable", "repeatable read", "read committed", "read uncommitted"];

fn transaction_modes(parser: &mut Parser) -> Parsed<TransactionModes> {
    let mut modes = TransactionModes::default();
    while !parser.at_end() {
        if parser.eat("isolation level") {
            let Some(level) = parser.eat_any(ISOLATION_LEVELS) else { return parser.unexpected("an isolation level") };
            modes.isolation = Some(level);
        } else if let Some(access) = parser.eat_any(&["read only", "read write"]) {
            modes.read_only = Some(access == "read only");
        } else if let Some(deferral) = parser.eat_any(&["deferrable", "not deferrable"]) {
            modes.deferrable = Some(deferral == "deferrable");
        } else {
            return parser.unexpected("a transaction mode");
        }
        let _ = parser.consume_token(&Token::Comma);
    }
    Ok(modes)
}

/// Settings that have a phrase as well as a name.
const SETTING_PHRASES: [(&str, &str); 3] = [
    ("time zone", "timezone"),
    ("transaction isolation level", "transaction_isolation"),
    ("session authorization", "session_authorization"),
];

fn setting_or_all(parser: &mut Parser) -> Parsed<Option<String>> {
    if let Some((_, name)) = SETTING_PHRASES.into_iter().find(|(phrase, _)| parser.eat(phrase)) {
        return Ok(Some(name.to_owned()));
    }
    (!parser.eat("all")).then(|| setting_name(parser)).transpose()
}

fn setting_name(parser: &mut Parser) -> Parsed<String> {
    let mut name = parser.name()?;
    while parser.consume_token(&Token::Period) {
        name.push('.');
        name.push_str(&parser.name()?);
    }
    Ok(name.to_ascii_lowercase())
}

fn set(parser: &mut Parser) -> Parsed<Command> {
    if parser.eat("session characteristics as transaction") {
        return Ok(Command::SetSessionCharacteristics(transaction_modes(parser)?));
    }
    let is_assignment = |parser: &Parser| {
        let second = &parser.peek_nth_token_ref(1).token;
        matches!(second, Token::Eq | Token::Period) || super::dialect::is_word(second, "to")
    };
    let has_scope = !is_assignment(parser) && !parser.at("session authorization");
    let local = has_scope && parser.eat_any(&["local", "session"]) == Some("local");
    let name = if is_assignment(parser) {
        let name = setting_name(parser)?;
        if !parser.consume_token(&Token::Eq) {
            parser.require("to")?;
        }
        name
    } else if parser.eat("transaction snapshot") {
        // An exported snapshot is a moment to read at.
        let values = vec![parser.parse_literal_string()?];
        return Ok(Command::Set { name: "henge.read_at".to_owned(), values, local: true });
    } else if parser.eat("transaction") {
        return Ok(Command::SetTransaction(transaction_modes(parser)?));
    } else if parser.eat("constraints") {
        let names = if parser.eat("all") { Vec::new() } else { parser.object_names()? };
        let Some(timing) = parser.eat_any(&["deferred", "immediate"]) else {
            return parser.unexpected("DEFERRED or IMMEDIATE");
        };
        return Ok(Command::SetConstraints { names, deferred: timing == "deferred" });
    } else {
        let short_forms = [("schema", "search_path"), ("names", "client_encoding"), ("role", "role")];
        match SETTING_PHRASES.into_iter().chain(short_forms).find(|(phrase, _)| parser.eat(phrase)) {
            Some((_, name)) => name.to_owned(),
            None => return parser.name().and_then(|_| parser.unexpected("TO or =")),
        }
    };
    let mut values = Vec::new();
    if name == "timezone" && parser.eat("interval") {
        let offset = constant(parser)?;
        let is_hours = parser.eat_any(&["hour to minute", "hour"]).is_some() && !offset.contains(':');
        values.push(format!("INTERVAL '{offset}{}'", if is_hours { " hours" } else { "" }));
    } else if !(parser.eat("default") || name == "timezone" && parser.eat("local")) {
        values.push(constant(parser)?);
        while parser.consume_token(&Token::Comma) {
            values.push(constant(parser)?);
        }
    }
    Ok(Command::Set { name, values, local })
}

/// The SET or RESET that ends ALTER ROLE or ALTER DATABASE. A value is a tuple of identifiers, which hold the texts.
pub fn stored_setting(parser: &mut Parser) -> Parsed<SettingChange> {
    if parser.eat("reset") {
        return Ok(setting_or_all(parser)?.map_or(SettingChange::ResetAll, SettingChange::Reset));
    }
    parser.require("set")?;

    let mut after_name = 1;
    while parser.peek_nth_token_ref(after_name).token == Token::Period {
        after_name += 2;
    }
    if super::dialect::is_word(&parser.peek_nth_token_ref(after_name).token, "from") {
        let name = setting_name(parser)?;
        return parser.require("from current").map(|()| SettingChange::SetFromCurrent(name));
    }
    let Command::Set { name, values, local: false } = set(parser)? else { return parser.unexpected("a setting") };
    Ok(if values.is_empty() { SettingChange::Reset(name) } else { SettingChange::Set { name, values } })
}

/// A word, string or signed number, as text.
pub fn constant(parser: &mut Parser) -> Parsed<String> {
    let negative = parser.consume_token(&Token::Minus);
    let signed = negative || parser.consume_token(&Token::Plus);
    let text = match &parser.peek_token_ref().token {
        Token::Number(digits, _) if negative => format!("-{digits}"),
        Token::Number(digits, _) => digits.clone(),
        Token::SingleQuotedString(text) if !signed => text.clone(),
        Token::Word(word) if !signed => word.value.clone(),
        _ => return parser.unexpected("a value"),
    };
    parser.advance_token();
    Ok(text)
}

fn prepare(parser: &mut Parser) -> Parsed<Command> {
    if parser.at("transaction") && matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_)) {
        return Err(Error::unsupported("a prepared transaction").into());
    }
    let name = parser.name()?;
    let types = optional_list(parser, Parser::parse_data_type)?;
    parser.require("as")?;
    Ok(Command::Prepare { name, types, query: parser.plannable()? })
}

fn declare(parser: &mut Parser) -> Parsed<Command> {
    let name = parser.name()?;
    let (mut binary, mut scroll) = (false, None);
    while let Some(option) = parser.eat_any(&["binary", "insensitive", "asensitive", "no scroll", "scroll"]) {
        binary |= option == "binary";
        if option.ends_with("scroll")
            && scroll.replace(option == "scroll").is_some_and(|earlier| Some(earlier) != scroll)
        {
            return Err(err!(INVALID_CURSOR_DEFINITION, "cannot specify both SCROLL and NO SCROLL").into());
        }
    }
    parser.require("cursor")?;
    let hold = parser.eat_any(&["with hold", "without hold"]) == Some("with hold");
    parser.require("for")?;
    let mut query = parser.plannable()?;
    if matches!(&*query, sqlparser::ast::Statement::Query(query) if !query.locks.is_empty())
        && (hold || scroll == Some(true))
    {
        return Err(Error::unsupported("FOR UPDATE in a cursor that is SCROLL or WITH HOLD").into());
    }
    super::ask_for_row_sources(&mut query);
    Ok(Command::Declare { name, hold, binary, scroll, query })
}

fn fetch(parser: &mut Parser, skip: bool) -> Parsed<Command> {
    let is_name = |parser: &Parser| parser.peek_nth_token_ref(1).token == Token::EOF;
    let mut movement = Movement::Forward(1);
    if !is_name(parser) {
        let directions = ["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"];
        movement = match parser.eat_any(&directions) {
            Some("next") => Movement::Forward(1),
            Some("prior") => Movement::Backward(1),
            Some("first") => Movement::Absolute(1),
            Some("last") => Movement::Absolute(-1),
            Some("absolute") => Movement::Absolute(signed_integer(parser)?),
            Some("relative") => Movement::Relative(signed_integer(parser)?),
            Some("backward") => Movement::Backward(row_count(parser)?),
            _ => Movement::Forward(row_count(parser)?),
        };
        parser.eat_any(&["from", "in"]);
    }
    Ok(Command::Fetch { cursor: parser.name()?, movement, skip })
}

fn row_count(parser: &mut Parser) -> Parsed<i64> {
    match parser.peek_token_ref().token {
        Token::Word(_) => Ok(if parser.eat("all") { i64::MAX } else { 1 }),
        _ => signed_integer(parser),
    }
}

pub fn signed_integer(parser: &mut Parser) -> Parsed<i64> {
    let text = constant(parser)?;
    text.parse().map_err(|_| super::tokens::near("syntax error", &text).into())
}

/// Apart from ANALYZE, the options only tune work that Henge does not need, so they are read and dropped.
fn maintain(parser: &mut Parser, tag: &'static str) -> Parsed<Command> {
    let mut analyzes = tag == "ANALYZE";
    if parser.peek_token_ref().token == Token::LParen {
        for option in parser.parse_utility_options()? {
            let is_off = option.arg.is_some_and(|given| ["false", "off", "0"].contains(&given.to_string().as_str()));
            analyzes |= option.name.value.starts_with("analy") && !is_off;
        }
    }
    while let Some(option) = parser.eat_any(&["full", "freeze", "verbose", "analyze", "analyse"]) {
        analyzes |= option.starts_with("analy");
    }
    let mut tables = Vec::new();
    while !parser.at_end() && (tables.is_empty() || parser.consume_token(&Token::Comma)) {
        let (table, columns) = (parser.parse_object_name(false)?, optional_list(parser, Parser::parse_identifier)?);
        tables.push((table, columns.into_iter().map(|column| column.value).collect()));
    }
    Ok(Command::Maintain { tag, analyzes, tables, index: None })
}
