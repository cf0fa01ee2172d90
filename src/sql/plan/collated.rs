//! Searching an index that holds keys under a locale, where conditions test the texts themselves for equality.

use crate::tree::{Comparison, Expr, Op, Test};
use henge_base::Result;

/// The conditions on `key` that follow from those on the text behind it, since equal texts have equal keys.
pub fn implied_on_key(conditions: &[Expr], key: &Expr) -> Result<Vec<Expr>> {
    let Some((text, rule)) = key.as_key() else { return Ok(Vec::new()) };
    conditions.iter().filter_map(|condition| implied(condition, text, rule).transpose()).collect()
}

fn implied(condition: &Expr, text: &Expr, rule: &str) -> Result<Option<Expr>> {
    let keyed = |expr: &Expr| expr.clone().keyed(rule);
    let is_equality =
        |(side, comparison, _): &(&Expr, Comparison, &Expr)| *comparison == Comparison::Equal && *side == text;
    if let Some((.., value)) = condition.comparisons().into_iter().find(is_equality) {
        return Ok(Some(Expr::compare(Comparison::Equal, keyed(text)?, keyed(value)?)));
    }
    if let Some((_, array)) = condition.as_membership().filter(|(value, _)| *value == text) {
        let any = Op::Quantified { test: Test::Values(Comparison::Equal), all: false };
        return Ok(Some(Expr::predicate(any, vec![keyed(text)?, keyed(array)?])));
    }

    Ok(match (&condition.op, &condition.arguments[..]) {
        (Op::IsNull | Op::IsNotNull, [value]) if value == text && !text.data_type.base.is_record() => {
            Some(Expr::predicate(condition.op.clone(), vec![keyed(text)?]))
        }
        (Op::And, terms) => terms.iter().find_map(|term| implied(term, text, rule).transpose()).transpose()?,
        (Op::Or, branches) => {
            let branches: Result<Option<Vec<Expr>>> = branches.iter().map(|it| implied(it, text, rule)).collect();
            branches?.map(|branches| Expr::connect(Op::Or, branches))
        }
        _ => None,
    })
}

/// A test of keys for equality as the same test of their texts, which is what statistics know of.
pub fn on_texts(condition: &Expr) -> Option<Expr> {
    let is_equality = matches!(condition.op, Op::Compare(Comparison::Equal) | Op::IsNull | Op::IsNotNull);
    condition.arguments.first()?.as_key().filter(|_| is_equality || condition.as_membership().is_some())?;

    let mut on_texts = condition.clone();
    on_texts.replace(&mut |part| part.as_key().map(|(text, _)| text.clone()));
    Some(on_texts)
}
