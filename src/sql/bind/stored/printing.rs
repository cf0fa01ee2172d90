//! Writing a tree as text that can be stored.

use crate::parse::parse_expression;
use crate::parse::walk::any_expression;
use henge_catalog::quote_identifier;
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
