//! What a condition says of the ids or names that a column can have.

use crate::execute::frame::Frame;
use crate::system::keys::KeyValue;
use crate::tree::{ColumnRef, Comparison, Expr, Op};
use henge_value::{Base, Value};
use std::collections::BTreeSet;

/// Whether it is a name, or else an id. Two of these are equal only if their `KeyValue`s are.
fn is_name(expr: &Expr) -> Option<bool> {
    match expr.data_type.scalar()? {
        Base::Name | Base::Text | Base::Varchar if expr.data_type.typmod < 0 => Some(true),
        base if base == Base::Oid || base.is_integer() || base.is_object_name() => Some(false),
        _ => None,
    }
}

/// The column that an id or a name comes from, through any casts that leave it as it is.
pub fn column_in(expr: &Expr) -> Option<ColumnRef> {
    let kind = is_name(expr)?;
    match (&expr.op, &expr.arguments[..]) {
        (Op::Field(_, column), _) => Some(*column),
        // A cast to `name` cuts a long text short.
        (Op::Cast(_), [inner]) if is_name(inner) == Some(kind) && expr.data_type.base != Base::Name => column_in(inner),
        _ => None,
    }
}

pub fn requires_visible(condition: &Expr, column: ColumnRef) -> bool {
    matches!(&condition.op, Op::Function(function) if matches!(function.name, "pg_table_is_visible" | "pg_type_is_visible"))
        && condition.arguments.first().and_then(column_in) == Some(column)
}

/// `None` also if it fails. The filter then says so, when a row gets that far.
async fn fixed_value(expr: &Expr, frame: Frame<'_>) -> Option<Value> {
    if expr.any(&|part| matches!(part.op, Op::Field(..))) {
        return None;
    }
    frame.evaluate(expr, &[]).await.ok()
}

/// The column that the condition confines to a few values, and those.
pub async fn values_allowed(condition: &Expr, frame: Frame<'_>) -> Option<(ColumnRef, BTreeSet<KeyValue>)> {
    let alternatives = if condition.op == Op::Or { &condition.arguments[..] } else { std::slice::from_ref(condition) };
    let (mut only_column, mut allowed) = (None, BTreeSet::new());
    for alternative in alternatives {
        let (column, values) = values_of_test(alternative, frame).await?;
        if *only_column.get_or_insert(column) != column {
            return None;
        }
        for value in values.iter().filter(|value| !value.is_null()) {
            allowed.insert(KeyValue::of(value)?);
        }
    }
    Some((only_column?, allowed))
}

async fn values_of_test(test: &Expr, frame: Frame<'_>) -> Option<(ColumnRef, Vec<Value>)> {
    let [left, right] = &test.arguments[..] else { return None };
    let is_mirrored = test.op == Op::Compare(Comparison::Equal) && column_in(left).is_none();
    let (subject, other) = if is_mirrored { (right, left) } else { (left, right) };
    let (column, value) = (column_in(subject)?, fixed_value(other, frame).await?);

    let values = match (&test.op, &value) {
        (Op::Compare(Comparison::Equal), _) => vec![value],
        (Op::Function(function), _) => vec![Value::text(only_match(function.name, value.as_str().ok()?)?)],
        (_, Value::Array(array)) if test.as_membership().is_some() => array.elements.clone(),
        _ => return None,
    };
    Some((column, values))
}

/// The one text that a pattern matches, as in psql's `^(name)$`, or in a LIKE with no wildcard.
fn only_match(operator: &str, pattern: &str) -> Option<String> {
    let (body, special) = match operator {
        "~" => (pattern.strip_prefix("^(")?.strip_suffix(")$")?, ".[]{}()*+?|^$"),
        "~~" => (pattern, "%_"),
        _ => return None,
    };
    let (mut text, mut characters) = (String::new(), body.chars());
    while let Some(next) = characters.next() {
        text.push(match next {
            '\\' => characters.next().filter(char::is_ascii_punctuation)?,
            _ if special.contains(next) => return None,
            _ => next,
        });
    }
    Some(text)
}
