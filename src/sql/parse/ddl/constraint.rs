//! The constraints of tables. One that is written beside a column arrives as the table constraint that it is short for.

use super::index::{IndexKey, index_key, index_method};
use super::storage::{Parameter, skip_default_tablespace, with_parameters};
use crate::parse::dialect::is_word;
use crate::parse::words::{Parsed, Words};
use henge_base::{Error, err};
use henge_catalog::Action;
use sqlparser::ast::{Expr, Ident, ObjectName};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, PartialEq)]
pub struct ConstraintDefinition {
    pub name: Option<Ident>,
    pub rule: ConstraintRule,
    pub timing: Timing,
    /// False for NOT VALID.
    pub validated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConstraintRule {
    Check(Box<Expr>),
    Key(KeyDefinition),
    /// `USING INDEX index`
    KeyOnIndex {
        is_primary: bool,
        index: Ident,
    },
    Exclusion(ExclusionDefinition),
    ForeignKey(ForeignKeyDefinition),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub deferrable: bool,
    pub initially_deferred: bool,
}

/// A primary key or a unique constraint.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyDefinition {
    pub is_primary: bool,
    pub columns: Vec<IndexKey>,
    pub include: Vec<Ident>,
    pub nulls_not_distinct: bool,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExclusionDefinition {
    pub method: String,
    /// Each with the symbol of its operator.
    pub elements: Vec<(IndexKey, String)>,
    pub include: Vec<Ident>,
    pub parameters: Vec<Parameter>,
    pub predicate: Option<Box<Expr>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKeyDefinition {
    pub columns: Vec<Ident>,
    pub parent: ObjectName,
    /// None means the parent's primary key.
    pub parent_columns: Vec<Ident>,
    pub match_full: bool,
    pub on_update: Action,
    pub on_delete: Action,
    /// The columns of `ON DELETE SET NULL (a, b)`.
    pub set_on_delete: Vec<Ident>,
}

impl ConstraintDefinition {
    pub fn unnamed(rule: ConstraintRule) -> Self {
        Self { name: None, rule, timing: Timing::default(), validated: true }
    }

    pub fn is_primary_key(&self) -> bool {
        matches!(
            self.rule,
            ConstraintRule::Key(KeyDefinition { is_primary: true, .. })
                | ConstraintRule::KeyOnIndex { is_primary: true, .. }
        )
    }
}

impl ForeignKeyDefinition {
    /// One that says nothing more.
    pub fn new(columns: Vec<Ident>, parent: ObjectName) -> Self {
        Self {
            columns,
            parent,
            parent_columns: Vec::new(),
            match_full: false,
            on_update: Action::NoAction,
            on_delete: Action::NoAction,
            set_on_delete: Vec::new(),
        }
    }
}

/// Whether a table constraint comes next, and not a column. Of these words only EXCLUDE may be a column's name.
pub fn at_table_constraint(parser: &Parser) -> bool {
    let next = &parser.peek_nth_token_ref(1).token;
    ["constraint", "check", "unique", "primary key", "foreign key"].iter().any(|phrase| parser.at(phrase))
        || parser.at("exclude") && (*next == Token::LParen || is_word(next, "using"))
}

pub fn constraint_name(parser: &mut Parser) -> Parsed<Option<Ident>> {
    Ok(parser.eat("constraint").then(|| parser.parse_identifier()).transpose()?)
}

pub fn table_constraint(parser: &mut Parser) -> Parsed<ConstraintDefinition> {
    let name = constraint_name(parser)?;
    let (rule, noun) = match parser.eat_any(&["check", "unique", "primary key", "foreign key", "exclude"]) {
        Some("check") => (check(parser)?, "CHECK"),
        Some("unique") => (key(parser, false, None)?, "UNIQUE"),
        Some("primary key") => (key(parser, true, None)?, "PRIMARY KEY"),
        Some("exclude") => (exclusion(parser)?, "EXCLUDE"),
        Some(_) => {
            let columns = parser.column_list()?;
            parser.require("references")?;
            (foreign_key(parser, columns)?, "FOREIGN KEY")
        }
        None => return parser.unexpected("a constraint"),
    };

    let said = attributes(parser, &[&TIMINGS[..], &["not valid", "no inherit"]].concat())?;
    let (timing, validated) = (timing_of(&said)?, !said.contains(&"not valid"));
    let is_check = matches!(rule, ConstraintRule::Check(_));
    let misplaced = match () {
        () if is_check && timing.deferrable => "DEFERRABLE",
        () if !is_check && said.contains(&"no inherit") => "NO INHERIT",
        () if !is_check && !validated && !matches!(rule, ConstraintRule::ForeignKey(_)) => "NOT VALID",
        () => return Ok(ConstraintDefinition { name, rule, timing, validated }),
    };
    Err(err!(FEATURE_NOT_SUPPORTED, "{noun} constraints cannot be marked {misplaced}").into())
}

/// What follows a column's type and perhaps a constraint's name, if it is short for a table constraint.
pub fn column_constraint(parser: &mut Parser, column: &Ident) -> Parsed<Option<ConstraintDefinition>> {
    let rule = match parser.eat_any(&["check", "unique", "primary key", "references"]) {
        None => return Ok(None),
        Some("check") => {
            let rule = check(parser)?;
            attributes(parser, &["no inherit"])?;
            return Ok(Some(ConstraintDefinition::unnamed(rule)));
        }
        Some("references") => foreign_key(parser, vec![column.clone()])?,
        Some(phrase) => key(parser, phrase == "primary key", Some(column))?,
    };
    Ok(Some(ConstraintDefinition { timing: timing(parser)?, ..ConstraintDefinition::unnamed(rule) }))
}

const TIMINGS: [&str; 4] = ["deferrable", "not deferrable", "initially deferred", "initially immediate"];

/// Those of `allowed` that come next, in any order.
fn attributes(parser: &mut Parser, allowed: &[&'static str]) -> Parsed<Vec<&'static str>> {
    let said = Vec::from_iter(std::iter::from_fn(|| parser.eat_any(allowed)));
    parser.refuse_any("", &["not enforced"])?;
    Ok(said)
}

pub fn timing(parser: &mut Parser) -> Parsed<Timing> {
    timing_of(&attributes(parser, &TIMINGS)?)
}

fn timing_of(said: &[&str]) -> Parsed<Timing> {
    let [deferrable, not_deferrable, initially_deferred, initially_immediate] = TIMINGS.map(|it| said.contains(&it));
    if not_deferrable && initially_deferred {
        Err(err!(SYNTAX_ERROR, "constraint declared INITIALLY DEFERRED must be DEFERRABLE").into())
    } else if deferrable && not_deferrable || initially_deferred && initially_immediate {
        Err(err!(SYNTAX_ERROR, "conflicting constraint properties").into())
    } else {
        Ok(Timing { deferrable: deferrable || initially_deferred, initially_deferred })
    }
}

fn check(parser: &mut Parser) -> Parsed<ConstraintRule> {
    Ok(ConstraintRule::Check(Box::new(parser.enclosed(Parser::expression)?)))
}

/// `column` is the one that it is written beside.
fn key(parser: &mut Parser, is_primary: bool, column: Option<&Ident>) -> Parsed<ConstraintRule> {
    if column.is_none() && parser.eat("using index") {
        return Ok(ConstraintRule::KeyOnIndex { is_primary, index: parser.parse_identifier()? });
    }
    let nulls_not_distinct =
        !is_primary && parser.eat_any(&["nulls distinct", "nulls not distinct"]) == Some("nulls not distinct");
    let columns = match column {
        Some(column) => vec![IndexKey::of_column(column.clone())],
        None => parser.enclosed_list(index_key)?,
    };
    let (include, parameters) = index_clauses(parser)?;
    Ok(ConstraintRule::Key(KeyDefinition { is_primary, columns, include, nulls_not_distinct, parameters }))
}

/// INCLUDE and WITH.
fn index_clauses(parser: &mut Parser) -> Parsed<(Vec<Ident>, Vec<Parameter>)> {
    let include = parser.eat("include").then(|| parser.column_list()).transpose()?;
    let parameters = with_parameters(parser)?;
    if parser.eat("using index") && !skip_default_tablespace(parser) {
        return parser.unexpected("TABLESPACE");
    }
    Ok((include.unwrap_or_default(), parameters))
}

fn exclusion(parser: &mut Parser) -> Parsed<ConstraintRule> {
    let method = index_method(parser)?;
    let elements = parser.enclosed_list(|parser| {
        let key = index_key(parser)?;
        parser.require("with")?;
        Ok((key, operator(parser)?))
    })?;
    let (include, parameters) = index_clauses(parser)?;
    let predicate = parser.eat("where").then(|| parser.enclosed(Parser::expression)).transpose()?.map(Box::new);
    Ok(ConstraintRule::Exclusion(ExclusionDefinition { method, elements, include, parameters, predicate }))
}

/// The symbol alone, since no operator is a user's.
fn operator(parser: &mut Parser) -> Parsed<String> {
    if parser.eat("operator") {
        return parser.enclosed(symbol);
    }
    symbol(parser)
}

fn symbol(parser: &mut Parser) -> Parsed<String> {
    while parser.peek_nth_token_ref(1).token == Token::Period {
        parser.name()?;
        parser.advance_token();
    }
    match parser.peek_token_ref().token {
        Token::Word(_) | Token::Comma | Token::LParen | Token::RParen | Token::EOF => parser.unexpected("an operator"),
        _ => Ok(parser.next_token().to_string().replace("!=", "<>")),
    }
}

/// What follows REFERENCES.
fn foreign_key(parser: &mut Parser, columns: Vec<Ident>) -> Parsed<ConstraintRule> {
    let mut key = ForeignKeyDefinition::new(columns, parser.parse_object_name(false)?);
    key.parent_columns = parser.optional_column_list()?;
    parser.refuse_any("", &["match partial"])?;
    key.match_full = parser.eat_any(&["match full", "match simple"]) == Some("match full");

    let mut unsaid = vec!["on update", "on delete"];
    while let Some(event) = parser.eat_any(&unsaid) {
        unsaid.retain(|other| *other != event);
        let action = action(parser)?;
        let sets = matches!(action, Action::SetNull | Action::SetDefault);
        let columns = if sets { parser.optional_column_list()? } else { Vec::new() };
        match event {
            "on delete" => (key.on_delete, key.set_on_delete) = (action, columns),
            _ if columns.is_empty() => key.on_update = action,
            _ => return Err(Error::unsupported("a column list in an ON UPDATE action").into()),
        }
    }
    Ok(ConstraintRule::ForeignKey(key))
}

fn action(parser: &mut Parser) -> Parsed<Action> {
    let actions = [
        ("no action", Action::NoAction),
        ("restrict", Action::Restrict),
        ("cascade", Action::Cascade),
        ("set null", Action::SetNull),
        ("set default", Action::SetDefault),
    ];
    parser.choice(&actions).map_or_else(|| parser.unexpected("an action"), Ok)
}
