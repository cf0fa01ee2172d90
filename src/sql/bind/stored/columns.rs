//! The references to a row's columns in checks, index expressions, policies and the conditions of triggers.

use super::printing::{each_expression, identifier, print};
use crate::bind::Findings;
use crate::parse::walk::any_expression;
use crate::parse::{TypeName, parse_expression, position};
use henge_base::{Result, err};
use henge_catalog::{ColumnId, Table};
use sqlparser::ast::{self, Expr, Query, SetExpr};

pub fn column_reference(name: &str) -> Expr {
    Expr::Identifier(identifier(name))
}

fn is_column(expression: &Expr, column: &str) -> bool {
    matches!(expression, Expr::Identifier(name) if name.value == column)
}

pub fn is_null(expression: &Expr) -> bool {
    matches!(expression, Expr::Value(constant) if constant.value == ast::Value::Null)
}

pub fn is_string(expression: &Expr) -> bool {
    matches!(expression, Expr::Value(constant) if matches!(constant.value, ast::Value::SingleQuotedString(_)))
}

/// The type to which the expression casts the column, if it does nothing else.
pub fn cast_of_column<'a>(expression: &'a Expr, column: &str) -> Option<&'a TypeName> {
    match expression {
        Expr::Cast { expr, data_type, .. } if is_column(expr, column) => Some(data_type),
        _ => None,
    }
}

/// Drops the table's name from column references, so that the text outlives it.
pub fn unqualified(expression: &Expr) -> Expr {
    let mut expression = expression.clone();
    each_expression(&mut expression, |part| {
        if let Expr::CompoundIdentifier(names) = part
            && let Some(column) = names.pop()
        {
            *part = Expr::Identifier(column);
        }
    });
    while let Expr::Nested(inner) = expression {
        expression = *inner;
    }
    expression
}

/// Whether a stored expression reads the column.
pub fn mentions(text: &str, column: &str) -> bool {
    parse_expression(text).is_ok_and(|mut expression| any_expression(&mut expression, |part| is_column(part, column)))
}

pub fn rename_column(text: &str, old: &str, new: &str) -> Result<String> {
    let mut expression = parse_expression(text)?;
    each_expression(&mut expression, |part| {
        if is_column(part, old) {
            *part = column_reference(new);
        }
    });
    Ok(print(expression))
}

/// A trigger's condition, with the names that the fields of OLD and NEW have in `new`, and the columns that it reads.
pub fn rename_row_fields(text: &str, old: &Table, new: &Table) -> Result<(String, Vec<ColumnId>)> {
    let (mut condition, mut read) = (parse_expression(text)?, Vec::new());
    each_expression(&mut condition, |part| {
        if let Expr::CompoundIdentifier(parts) = part
            && let Some(column) = old.position_of(&parts[1].value).map(|position| old.columns[position].id)
        {
            read.push(column);
            if let Some(kept) = new.columns.iter().find(|kept| kept.id == column) {
                parts[1] = identifier(&kept.name);
            }
        }
    });
    Ok((print(condition), read))
}

/// The WHERE of the query as which a policy is studied.
pub fn condition_of(query: Query) -> Result<Expr> {
    let condition = if let SetExpr::Select(select) = *query.body { select.selection } else { None };
    condition.ok_or_else(|| err!(INTERNAL_ERROR, "a policy has lost its condition"))
}

/// Gives the references to a policy's own row the names that its table and columns have now.
pub fn rename_own_columns(condition: &mut Expr, findings: &Findings, old: &Table, new: &Table) {
    // The table is the first that the query binds, so its columns are numbered by their positions.
    let renamed = |at| {
        let column = old.visible_columns().get(findings.references.get(&at)?.0)?;
        Some((&column.name, &new.columns.iter().find(|kept| kept.id == column.id)?.name))
    };
    let has_subquery = findings.relations.len() > 1;
    each_expression(condition, |part| {
        let parts = match part {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => &parts[..],
            _ => return,
        };
        let Some((before, now)) = renamed(position(parts[0].span)) else {
            if matches!(parts, [whole_row] if whole_row.value == old.name)
                && !findings.references.contains_key(&position(parts[0].span))
            {
                *part = Expr::Identifier(identifier(&new.name));
            }
            return;
        };
        // Within a subquery, a bare name might come to mean one of that query's columns.
        if parts.len() > 1 || has_subquery {
            *part = Expr::CompoundIdentifier(vec![identifier(&new.name), identifier(now)]);
        } else if before != now {
            *part = Expr::Identifier(identifier(now));
        }
    });
}
