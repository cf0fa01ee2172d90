//! The SQL text that the catalog keeps for defaults, checks and index expressions, and keeping it true when the
//! things that it names are renamed.

use super::Editor;
use crate::bind::RowExpression;
use crate::functions::Volatility;
use crate::parse::parse_expression;
use crate::parse::walk::any_expression;
use henge_base::{Result, err};
use henge_catalog::{ConstraintKind, Index, KeySource, Table, quote_identifier};
use henge_value::DataType;
use sqlparser::ast::{self, Expr, Ident, UnaryOperator, VisitMut};
use std::fmt::Display;

pub fn identifier(name: &str) -> Ident {
    // sqlparser gives a meaning to some words, such as `exists`, that PostgreSQL does not reserve.
    let is_plain = quote_identifier(name) == name && matches!(parse_expression(name), Ok(Expr::Identifier(_)));
    if is_plain { Ident::new(name) } else { Ident::with_quote('"', name) }
}

pub fn each_expression(tree: &mut impl VisitMut, mut change: impl FnMut(&mut Expr)) {
    any_expression(tree, |expression| {
        change(expression);
        false
    });
}

/// Text that parses back to the same tree, which sqlparser's printing alone does not promise.
pub fn print(mut tree: impl VisitMut + Display) -> String {
    each_expression(&mut tree, |expression| match expression {
        // It takes these quotes for ones that are escaped already.
        Expr::Value(constant) => match &constant.value {
            ast::Value::SingleQuotedString(text) if text.contains("''") || text.contains("\\'") => {
                constant.value = ast::Value::EscapedStringLiteral(text.clone());
            }
            _ => {}
        },
        Expr::UnaryOp { op, expr: operand } if needs_parentheses(*op, operand) => {
            **operand = Expr::Nested(operand.clone());
        }
        _ => {}
    });
    crate::parse::with_clauses_restored(tree.to_string())
}

fn needs_parentheses(op: UnaryOperator, operand: &Expr) -> bool {
    match operand {
        // Two minus signs would begin a comment.
        Expr::UnaryOp { .. } => true,
        // In stored text, a prefix operator takes only the term that follows it.
        Expr::BinaryOp { .. } => op != UnaryOperator::Not,
        _ => false,
    }
}

/// Drops the table's name from column references, so that the text outlives it.
fn unqualified(expression: &Expr) -> Expr {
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

/// The expressions of a table that may name its columns.
fn row_expressions(table: &mut Table) -> impl Iterator<Item = &mut String> {
    let generated = table.columns.iter_mut().filter_map(|column| column.generated.as_mut());
    let checks = table.constraints.iter_mut().filter_map(|constraint| match &mut constraint.kind {
        ConstraintKind::Check { expression } => Some(expression),
        _ => None,
    });
    generated.chain(checks).chain(index_expressions(&mut table.indexes))
}

pub fn index_expressions(indexes: &mut [Index]) -> impl Iterator<Item = &mut String> {
    indexes.iter_mut().flat_map(|index| {
        let keys = index.keys.iter_mut().filter_map(|part| match &mut part.source {
            KeySource::Expression(text) => Some(text),
            _ => None,
        });
        keys.chain(index.predicate.as_mut())
    })
}

pub fn rename_in_expressions(table: &mut Table, old: &str, new: &str) -> Result<()> {
    for text in row_expressions(table) {
        let mut expression = parse_expression(text)?;
        each_expression(&mut expression, |part| {
            if matches!(part, Expr::Identifier(name) if name.value == old) {
                *part = Expr::Identifier(identifier(new));
            }
        });
        *text = print(expression);
    }
    Ok(())
}

/// Whether a stored expression reads the column.
pub fn mentions(text: &str, column: &str) -> bool {
    let is_column = |part: &mut Expr| matches!(part, Expr::Identifier(name) if name.value == column);
    parse_expression(text).is_ok_and(|mut expression| any_expression(&mut expression, is_column))
}

impl Editor {
    /// Checks an expression over a table's row, and returns its text to store.
    pub fn row_expression(
        &self,
        expression: &Expr,
        table: &Table,
        data_type: Option<DataType>,
    ) -> Result<(String, RowExpression)> {
        RowExpression::bind(expression, Some(table), data_type, &self.session())?;
        let given = RowExpression::bind(expression, Some(table), None, &self.session())?.data_type;
        if data_type == Some(DataType::BOOL) && !given.same_as(DataType::BOOL) && given.category() != 'S' {
            return Err(err!(DATATYPE_MISMATCH, "argument must be type boolean, not type {given}"));
        }

        let text = self.pinned(&print(unqualified(expression)), Some(table), data_type)?;
        let bound = RowExpression::parse(&text, Some(table), data_type, &self.session())?;
        Ok((text, bound))
    }

    /// The same for an expression whose results are stored, and so must never change. `place` names it in errors.
    pub fn immutable_expression(
        &self,
        expression: &Expr,
        table: &Table,
        data_type: Option<DataType>,
        place: &str,
    ) -> Result<(String, RowExpression)> {
        let (text, bound) = self.row_expression(expression, table, data_type)?;
        if bound.volatility > Volatility::Styled {
            return Err(err!(INVALID_OBJECT_DEFINITION, "functions in {place} must be marked IMMUTABLE"));
        }
        Ok((text, bound))
    }

    /// Checks a default, and returns its text to store. A plain NULL is the same as none, unless it overrides a domain's.
    pub fn default_expression(&self, expression: &Expr, data_type: DataType) -> Result<Option<String>> {
        let is_null = matches!(expression, Expr::Value(constant) if constant.value == ast::Value::Null);
        if is_null && data_type.own_domain().is_none() {
            return Ok(None);
        }
        RowExpression::bind(expression, None, Some(data_type), &self.session())?;
        self.pinned(&print(expression.clone()), None, Some(data_type)).map(Some)
    }

    /// Checks again the expressions that read a column whose type has changed, as if they were defined now.
    pub fn redefine_expressions(&self, table: &mut Table, column: &str) -> Result<()> {
        let retyped = table.clone();
        for text in row_expressions(table).filter(|text| mentions(text, column)) {
            *text = self.pinned(text, Some(&retyped), None)?;
        }
        for text in index_expressions(&mut table.indexes).filter(|text| mentions(text, column)) {
            self.immutable_expression(&parse_expression(text)?, &retyped, None, "index expression")?;
        }
        Ok(())
    }
}
