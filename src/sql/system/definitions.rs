//! Catalog objects as SQL. Clients parse this text, so its wording is PostgreSQL's.

use super::names::{object_id, relation_name};
use super::options::{index_options, is_portable, with_clause};
use super::relations::IndexView;
use crate::context::SessionContext;
use crate::parse::scan::{Kind, Lexeme, Scanner};
use crate::parse::{find_type, parse_data_type};
use henge_catalog::{
    Action, Column, ColumnId, Constraint, ConstraintKind, ForeignKey, KeyCheck, KeyPart, KeySource, Table,
    quote_identifier,
};
use henge_value::{Base, DataType, quote_literal};
use std::sync::Arc;

fn lexemes(expression: &str) -> Vec<Lexeme<'_>> {
    Scanner::new(expression).collect()
}

/// The words of an expression, apart from the names of functions.
pub fn names_in(expression: &str) -> Vec<String> {
    let lexemes = lexemes(expression);
    let name = |(index, lexeme): (usize, &Lexeme)| match lexeme.kind {
        _ if lexemes.get(index + 1).is_some_and(|next| next.text == "(") => None,
        Kind::QuotedWord => Some(unquoted(lexeme.text)),
        Kind::Word => Some(lexeme.text.to_lowercase()),
        _ => None,
    };
    lexemes.iter().enumerate().filter_map(name).collect()
}

/// The content of a plain string or of a quoted name.
fn unquoted(text: &str) -> String {
    let quote = &text[..1];
    text[1..text.len() - 1].replace(&quote.repeat(2), quote)
}

/// An identity column's call of `nextval` is not a default to clients.
pub fn default_text(context: &SessionContext, column: &Column) -> Option<String> {
    let text = column.default.as_ref().filter(|_| column.identity.is_none())?;
    Some(expression_default(context, text, column.data_type))
}

/// A domain's check, with its column in the upper case of the keyword that it is.
pub fn with_domain_keyword(expression: &str) -> String {
    let mut text = expression.to_owned();
    for keyword in lexemes(expression).iter().filter(|it| it.kind == Kind::Word && it.text == "value") {
        text[keyword.offset..keyword.end()].make_ascii_uppercase();
    }
    text
}

/// The default of a column or domain of that type.
pub fn expression_default(context: &SessionContext, text: &str, data_type: DataType) -> String {
    match &lexemes(text)[..] {
        // An interval's fields say how its text is read.
        [Lexeme { kind: Kind::String, .. }] if data_type.base == Base::Interval => {
            format!("{text}::{}", context.cast_name(data_type))
        }
        [Lexeme { kind: Kind::String, .. }] => format!("{text}::{}", context.cast_name(data_type.without_typmod())),
        // The parser prints types in upper case and these keywords in lower; PostgreSQL does the opposite.
        [
            value @ Lexeme { kind: Kind::String, .. },
            Lexeme { text: "::", .. },
            name @ Lexeme { kind: Kind::Word | Kind::QuotedWord, .. },
            ..,
        ] => match parse_data_type(&text[name.offset..])
            .and_then(|it| find_type(&it, &context.catalog, context.scope()))
        {
            Ok(data_type) if text.matches("'::").count() == 1 => {
                format!("{}::{}", value.text, context.cast_name(data_type))
            }
            _ => text.to_owned(),
        },
        [Lexeme { kind: Kind::Word, .. }] if text.starts_with("current_") || text.starts_with("local") => {
            text.to_uppercase()
        }
        [Lexeme { text: "nextval", .. }, Lexeme { text: "(", .. }, name @ Lexeme { kind: Kind::String, .. }, ..]
            if text.find(')') == Some(text.len() - 1) =>
        {
            let name = unquoted(name.text);
            let sequence = object_id(context, Base::RegClass, &name).ok().and_then(|oid| relation_name(context, oid));
            format!("nextval({}::regclass)", quote_literal(&sequence.unwrap_or(name)))
        }
        _ => text.to_owned(),
    }
}

pub fn column_list(table: &Table, columns: &[ColumnId]) -> String {
    Vec::from_iter(columns.iter().map(|column| quote_identifier(&table.column(*column).name))).join(", ")
}

pub fn key_source(table: &Table, part: &KeyPart) -> String {
    match &part.source {
        KeySource::Column(column) | KeySource::Elements(column) => column_list(table, &[*column]),
        KeySource::Expression(text) => match lexemes(text)[..] {
            [
                Lexeme { kind: Kind::Word | Kind::QuotedWord, .. },
                Lexeme { text: "(", .. },
                ..,
                Lexeme { text: ")", .. },
            ] if text.matches('(').count() == 1 && !text.starts_with("NOT ") => text.clone(),
            _ => format!("({text})"),
        },
    }
}

pub fn key_list(catalog: &henge_catalog::Catalog, table: &Table, parts: &[KeyPart]) -> String {
    let order = |part: &KeyPart| match (part.descending, part.nulls_first) {
        (false, false) => "",
        (false, true) => " NULLS FIRST",
        (true, true) => " DESC",
        (true, false) => " DESC NULLS LAST",
    };
    let class = |part: &KeyPart| {
        let gin = part.terms.filter(|it| !it.is_default()).map(|it| it.name());
        let name = gin.or(super::pg_operators::pattern_class(part).map(|(_, name)| name));
        name.map(|name| format!(" {name}")).unwrap_or_default()
    };
    Vec::from_iter(parts.iter().map(|part| {
        key_source(table, part) + &super::pg_collations::clause(catalog, table, part) + &class(part) + order(part)
    }))
    .join(", ")
}

fn clause(applies: bool, text: &str) -> &str {
    if applies { text } else { "" }
}

fn include_clause(index: &IndexView) -> String {
    let columns = column_list(index.table, index.storing());
    if columns.is_empty() { columns } else { format!(" INCLUDE ({columns})") }
}

fn nulls_clause(index: &IndexView) -> &'static str {
    clause(index.index.is_some_and(|index| index.nulls_not_distinct), " NULLS NOT DISTINCT")
}

fn parenthesized(expression: &str, pretty: bool) -> String {
    if pretty { expression.to_owned() } else { format!("({expression})") }
}

/// The expression without the parentheses that enclose all of it, unless they are a subquery's own.
pub fn unparenthesized(expression: &str) -> &str {
    let Some(inner) = expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) else { return expression };
    let depth = Scanner::new(inner).try_fold(0_usize, |depth, lexeme| match lexeme.text {
        "(" => Some(depth + 1),
        ")" => depth.checked_sub(1),
        _ => Some(depth),
    });
    if depth == Some(0) && !inner.starts_with("SELECT ") && !inner.starts_with("WITH ") {
        unparenthesized(inner)
    } else {
        expression
    }
}

/// The keys of a repeated index as far as PostgreSQL's GIN can have them: in no order, and plain values only with
/// the extension for those.
fn gin_keys(context: &SessionContext, index: &IndexView) -> Vec<KeyPart> {
    let takes_plain = context.catalog.extension(context.database, "btree_gin").is_some();
    let kept = index.keys.iter().filter(|part| takes_plain || part.is_repeated());
    kept.map(|part| KeyPart { descending: false, nulls_first: false, ..part.clone() }).collect()
}

pub fn index_definition(context: &SessionContext, index: &IndexView, pretty: bool) -> String {
    let table = index.table;
    let qualified = || context.catalog.qualified_name(table.schema, &table.name);
    let predicate = index.index.and_then(|index| index.predicate.as_ref());
    let is_plain_gin = index.is_repeated() && is_portable(context);
    format!(
        "CREATE {}INDEX {} ON {} USING {} ({}){}{}{}{}",
        clause(index.is_unique(), "UNIQUE "),
        quote_identifier(index.name),
        relation_name(context, table.id).filter(|_| pretty).unwrap_or_else(qualified),
        if index.is_repeated() { "gin" } else { index.exclusion().map_or("btree", |(method, _)| method) },
        if is_plain_gin {
            key_list(&context.catalog, table, &gin_keys(context, index))
        } else {
            key_list(&context.catalog, table, &index.keys)
        },
        if is_plain_gin { String::new() } else { include_clause(index) },
        nulls_clause(index),
        with_clause(&index_options(context, index)),
        predicate.map(|text| format!(" WHERE {}", parenthesized(text, pretty))).unwrap_or_default(),
    )
}

/// Its letter in `pg_constraint`, and its words.
pub fn action_names(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::NoAction => ("a", "NO ACTION"),
        Action::Restrict => ("r", "RESTRICT"),
        Action::Cascade => ("c", "CASCADE"),
        Action::SetNull => ("n", "SET NULL"),
        Action::SetDefault => ("d", "SET DEFAULT"),
    }
}

/// Its letter in `pg_constraint`, and its words.
pub fn constraint_names(table: &Table, constraint: &Constraint) -> (&'static str, &'static str) {
    match (&constraint.kind, table.key_check(constraint)) {
        (ConstraintKind::PrimaryKey { .. }, _) | (_, Some(KeyCheck::PrimaryKey)) => ("p", "PRIMARY KEY"),
        (_, Some(KeyCheck::Exclusion { .. })) => ("x", "EXCLUDE"),
        (ConstraintKind::Unique { .. }, _) => ("u", "UNIQUE"),
        (ConstraintKind::Check { .. }, _) => ("c", "CHECK"),
        (ConstraintKind::ForeignKey(_), _) => ("f", "FOREIGN KEY"),
    }
}

fn foreign_key_body(context: &SessionContext, table: &Table, key: &ForeignKey) -> Option<String> {
    let on = |event: &str, action: Action| match action {
        Action::NoAction => String::new(),
        _ => format!(" ON {event} {}", action_names(action).1),
    };
    Some(format!(
        " ({}) REFERENCES {}({}){}{}{}{}",
        column_list(table, &key.columns),
        relation_name(context, key.parent)?,
        column_list(context.catalog.table(key.parent)?, &key.parent_columns),
        clause(key.match_full, " MATCH FULL"),
        on("UPDATE", key.on_update),
        on("DELETE", key.on_delete),
        clause(!key.set_on_delete.is_empty(), &format!(" ({})", column_list(table, &key.set_on_delete))),
    ))
}

fn exclusion_body(catalog: &henge_catalog::Catalog, index: &IndexView, pretty: bool) -> Option<String> {
    let (method, operators) = index.exclusion()?;
    let key = |part| key_source(index.table, part) + &super::pg_collations::clause(catalog, index.table, part);
    let parts = index.keys.iter().zip(operators).map(|(part, it)| format!("{} WITH {it}", key(part)));
    let predicate = index.index?.predicate.as_ref().map(|text| format!(" WHERE ({})", parenthesized(text, pretty)));
    let (parts, include) = (Vec::from_iter(parts).join(", "), include_clause(index));
    Some(format!(" USING {method} ({parts}){include}{}", predicate.unwrap_or_default()))
}

pub fn constraint_definition(
    context: &SessionContext,
    table: &Arc<Table>,
    constraint: &Constraint,
    pretty: bool,
) -> String {
    let body = match &constraint.kind {
        ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index } => {
            let index = IndexView::of(table, *index);
            let columns = column_list(table, &Vec::from_iter(index.key_columns().into_iter().filter(|it| *it != 0)));
            let of_key = || format!("{} ({columns}){}", nulls_clause(&index), include_clause(&index));
            exclusion_body(&context.catalog, &index, pretty).unwrap_or_else(of_key)
        }
        ConstraintKind::Check { expression } => format!(" ({})", parenthesized(expression, pretty)),
        ConstraintKind::ForeignKey(key) => foreign_key_body(context, table, key).unwrap_or_default(),
    };
    let deferral =
        [clause(constraint.deferrable, " DEFERRABLE"), clause(constraint.initially_deferred, " INITIALLY DEFERRED")];
    [constraint_names(table, constraint).1, &body, &deferral.concat(), clause(!constraint.validated, " NOT VALID")]
        .concat()
}
