//! The name of an entity group in a setting, such as `org (5)`.

use super::parse_fragment;
use henge_base::{Result, err};
use sqlparser::ast::{Expr, UnaryOperator, Value};
use sqlparser::parser::Parser;

/// The parts of the root's name, and the text of each value of the key.
pub fn parse_group_name(text: &str) -> Result<(Vec<String>, Vec<String>)> {
    let invalid = || {
        err!(INVALID_PARAMETER_VALUE, "\"{text}\" does not name an entity group")
            .with_hint("Write a root table and the constants of a key, as in org (5) or shop ('eu', 7).")
    };
    // The grammar gives one tree, so the root's name goes in front of the key as one more expression.
    let parsed = parse_fragment(text, |parser| {
        let parts = parser.parse_object_name(false)?.0;
        let mut all = vec![Expr::CompoundIdentifier(parts.iter().filter_map(|it| it.as_ident().cloned()).collect())];
        all.extend(parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?);
        Ok(all)
    });
    let parsed = parsed.map_err(|_| invalid())?;
    let [Expr::CompoundIdentifier(root), key @ ..] = &parsed[..] else { return Err(invalid()) };
    let key = key.iter().map(constant).collect::<Option<_>>().ok_or_else(invalid)?;
    Ok((root.iter().map(|part| part.value.clone()).collect(), key))
}

fn constant(expr: &Expr) -> Option<String> {
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some(format!("-{}", constant(expr)?)),
        Expr::Value(literal) => match &literal.value {
            Value::Number(..) | Value::Boolean(_) => Some(literal.value.to_string()),
            other => other.clone().into_string(),
        },
        _ => None,
    }
}
