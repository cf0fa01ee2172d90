//! The names that PostgreSQL gives to output columns that have no alias.

use crate::parse::{own_type_name, resolve_type};
use sqlparser::ast::{self, AccessExpr, Expr as Syntax};

pub const ANONYMOUS: &str = "?column?";

pub fn output_name(syntax: &Syntax) -> String {
    own_name(syntax).or_else(|| fallback_name(syntax)).unwrap_or_else(|| ANONYMOUS.to_owned())
}

pub fn trim_function(side: &Option<ast::TrimWhereField>) -> &'static str {
    match side {
        Some(ast::TrimWhereField::Leading) => "ltrim",
        Some(ast::TrimWhereField::Trailing) => "rtrim",
        Some(ast::TrimWhereField::Both) | None => "btrim",
    }
}

/// The name of a column or function, which shows through casts.
fn own_name(syntax: &Syntax) -> Option<String> {
    let name = match syntax {
        Syntax::Identifier(name) => &name.value,
        Syntax::CompoundIdentifier(parts) => &parts.last()?.value,
        Syntax::Function(call) => &call.name.0.last()?.as_ident()?.value,
        Syntax::Nested(inner) | Syntax::Cast { expr: inner, .. } | Syntax::Collate { expr: inner, .. } => {
            return own_name(inner);
        }
        Syntax::Case { else_result, .. } => return own_name(else_result.as_deref()?),
        Syntax::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            return own_name(field.unwrap_or(root));
        }
        Syntax::Subquery(query) => return Some(first_output_name(&query.body)),
        Syntax::Exists { negated: false, .. } => "exists",
        Syntax::Array(_) => "array",
        Syntax::Tuple(_) => "row",
        Syntax::Extract { .. } => "extract",
        Syntax::AtTimeZone { .. } => "timezone",
        Syntax::Ceil { .. } => "ceil",
        Syntax::Floor { .. } => "floor",
        Syntax::Position { .. } => "position",
        Syntax::Overlay { .. } => "overlay",
        Syntax::Substring { shorthand: true, .. } => "substr",
        Syntax::Substring { .. } => "substring",
        Syntax::Trim { trim_where, .. } => trim_function(trim_where),
        _ => return None,
    };
    Some(name.to_owned())
}

fn fallback_name(syntax: &Syntax) -> Option<String> {
    let name = match syntax {
        Syntax::Nested(inner) | Syntax::Collate { expr: inner, .. } => return fallback_name(inner),
        Syntax::Cast { data_type, .. } | Syntax::TypedString(ast::TypedString { data_type, .. }) => {
            match (resolve_type(data_type), own_type_name(data_type)) {
                (Ok(built_in), name) if name.is_none_or(|name| !name.value.contains(char::is_uppercase)) => {
                    built_in.base.info().name
                }
                (_, name) => &name?.value,
            }
        }
        Syntax::Case { .. } => "case",
        Syntax::Interval(_) => "interval",
        _ => return None,
    };
    Some(name.to_owned())
}

fn first_output_name(body: &ast::SetExpr) -> String {
    match body {
        ast::SetExpr::Select(select) => match select.projection.first() {
            Some(ast::SelectItem::UnnamedExpr(expr)) => output_name(expr),
            Some(ast::SelectItem::ExprWithAlias { alias, .. }) => alias.value.clone(),
            _ => ANONYMOUS.to_owned(),
        },
        ast::SetExpr::Query(query) => first_output_name(&query.body),
        ast::SetExpr::SetOperation { left, .. } => first_output_name(left),
        _ => "column1".to_owned(),
    }
}
