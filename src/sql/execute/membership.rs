//! IN, ANY and ALL, where a NULL on either side may leave the answer unknown.

use super::evaluate::fields;
use crate::functions::SessionContext;
use crate::tree::{Comparison, Test};
use crate::yielding::{MANY_ITEMS, run_blocking};
use henge_base::Result;
use henge_value::Value;

pub fn quantify(value: &Value, test: &Test, array: &Value, all: bool, context: &SessionContext) -> Result<Value> {
    let Value::Array(array) = array else { return Ok(Value::Null) };
    let mut result = Value::Bool(all);
    for element in &array.elements {
        let truth = match test {
            Test::Values(comparison) => {
                (!value.is_null() && !element.is_null()).then(|| comparison.holds(value.cmp(element)))
            }
            Test::Rows(comparison) => compare_rows(fields(value), *comparison, fields(element)),
            Test::Function(function) => match function.call2(value, element, context)? {
                Value::Bool(truth) => Some(truth),
                _ => None,
            },
        };
        match truth {
            Some(truth) if truth != all => return Ok(Value::Bool(truth)),
            Some(_) => {}
            None => result = Value::Null,
        }
    }
    Ok(result)
}

fn compare_rows(left: &[Value], comparison: Comparison, right: &[Value]) -> Option<bool> {
    let mut is_unknown = false;
    for (left, right) in left.iter().zip(right) {
        if left.is_null() || right.is_null() {
            // A later pair can still show that the rows differ, but not which is the greater.
            matches!(comparison, Comparison::Equal | Comparison::NotEqual).then_some(())?;
            is_unknown = true;
        } else if left != right {
            return Some(comparison.holds(left.cmp(right)));
        }
    }
    (!is_unknown).then(|| comparison.holds(std::cmp::Ordering::Equal))
}

pub fn has_null(value: &Value) -> bool {
    fields(value).iter().any(Value::is_null)
}

/// The form of a set that `contains` searches.
pub fn sorted(mut elements: Vec<Value>) -> Value {
    let order = |left: &Value, right: &Value| has_null(left).cmp(&has_null(right)).then_with(|| left.cmp(right));
    run_blocking(elements.len() > MANY_ITEMS, || elements.sort_unstable_by(order));
    elements.dedup();
    Value::array(elements)
}

/// A subquery's set that is too large for memory is on disk, and the subquery's id stands for it.
pub fn is_stored(set: &Value) -> bool {
    matches!(set, Value::Int(_))
}

pub fn equals(value: &Value, element: &Value, rows: bool) -> Option<bool> {
    match rows {
        true => compare_rows(fields(value), Comparison::Equal, fields(element)),
        false => (!value.is_null() && !element.is_null()).then(|| value == element),
    }
}

pub fn contains(set: &Value, value: &Value, rows: bool) -> Value {
    let Value::Array(set) = set else { return Value::Null };
    let (whole, with_nulls) = set.elements.split_at(set.elements.partition_point(|element| !has_null(element)));
    if whole.binary_search(value).is_ok() {
        return Value::Bool(true);
    }
    for element in if has_null(value) { &set.elements } else { with_nulls } {
        match equals(value, element, rows) {
            Some(true) => return Value::Bool(true),
            Some(false) => {}
            None => return Value::Null,
        }
    }
    Value::Bool(false)
}
