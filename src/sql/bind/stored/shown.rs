//! Stored SQL as a client must be shown it, if running it again in that session is to give the same object.

use super::printing::{identifier, print};
use super::{definition_of, study};
use crate::functions::SessionContext;
use crate::functions::extensions::Available;
use crate::parse::scan::{Kind, Scanner};
use henge_catalog::{BOOTSTRAP_ROLE, Object, quote_identifier};
use sqlparser::ast::{self, SelectItem, SetExpr};

/// Gives their schemas to the functions, types and operator classes of extensions that are off the search path.
pub fn with_extension_schemas(text: &str, context: &SessionContext) -> String {
    let extensions = context.catalog.extensions(context.database);
    if extensions.iter().all(|extension| context.extension_prefix(&extension.name).is_empty()) {
        return text.to_owned();
    }

    let (lexemes, mut shown) = (Vec::from_iter(Scanner::new(text)), text.to_owned());
    for (place, word) in lexemes.iter().enumerate().rev().filter(|(_, lexeme)| lexeme.kind == Kind::Word) {
        let before = place.checked_sub(1).map_or("", |earlier| lexemes[earlier].text);
        let after = lexemes.get(place + 1).map_or("", |next| next.text);
        let extension = match (before, word.text, after) {
            ("::", "citext", _) | ("AS", "citext", ")" | "[") => Some("citext"),
            ("." | "AS" | "REFERENCES", ..) => None,
            (_, "gin_trgm_ops", "," | ")") => Some("pg_trgm"),
            (_, name, "(") => Available::with_function(name).map(|found| found.name),
            _ => None,
        };
        shown.insert_str(word.offset, &extension.map(|name| context.extension_prefix(name)).unwrap_or_default());
    }
    shown
}

/// The query of a view or materialized view, with results that are named as its columns are.
pub fn view_query(object: &Object, context: &SessionContext) -> Option<String> {
    let (text, _) = definition_of(object)?;
    let columns = Vec::from_iter(context.catalog.attributes_of(object.id())?.into_iter().map(|(_, name, _)| name));
    let studied = study(text, &SessionContext { role: BOOTSTRAP_ROLE, ..context.clone() }).ok();
    let Some((mut query, findings)) = studied.filter(|(_, findings)| findings.names != columns) else {
        return Some(with_extension_schemas(text, context));
    };

    // A new name would change what ORDER BY, GROUP BY or DISTINCT ON means by the old one, or by the new.
    let is_plain = |select: &ast::Select| {
        let has_no_groups = matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
        has_no_groups && select.distinct.is_none() && select.projection.len() == findings.names.len()
    };
    let renamed = match &mut *query.body {
        SetExpr::Select(select) if query.order_by.is_none() && is_plain(select) => {
            let items = select.projection.iter().zip(&columns).map(|(item, name)| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(SelectItem::ExprWithAlias { expr: expr.clone(), alias: identifier(name) })
                }
                _ => None,
            });
            items.collect::<Option<_>>().map(|items| select.projection = items)
        }
        _ => None,
    };
    let list = Vec::from_iter(columns.iter().map(|name| identifier(name).to_string())).join(", ");
    let wrapped = || format!("SELECT {list} FROM ({text}) AS {} ({list})", quote_identifier(object.name()));
    Some(with_extension_schemas(&renamed.map_or_else(wrapped, |()| print(query)), context))
}
