//! Keeps trees shallow, so that the later stages can recurse over them.
//!
//! sqlparser builds `a OR b OR c ...` as a chain as deep as it is long. Programs do send thousands of
//! terms, so long chains of associative operators are rebuilt as balanced trees; the rest is bounded.

use super::DEPTH_MAX;
use super::walk::{Part, WalkEvent, walk};
use henge_base::{Error, Result, err};
use sqlparser::ast::{BinaryOperator, Expr, SetExpr, SetOperator, Value, Values, VisitMut};
use sqlparser::tokenizer::{Token, TokenWithSpan};
use std::mem::replace;
use std::ops::ControlFlow;

/// Shorter chains keep their shape, which shows in stored expressions and decides a UNION's types.
const CHAIN_KEPT_MAX: usize = 32;
const DIMENSIONS_MAX: usize = 32;

pub fn too_deep() -> Error {
    err!(STATEMENT_TOO_COMPLEX, "statement is nested more than {DEPTH_MAX} levels deep")
}

pub fn limit(tree: &mut impl VisitMut) -> Result<()> {
    let (mut entered, mut depth) = (Vec::new(), 0);
    let is_too_deep = walk(tree, |step| {
        let levels = match step {
            WalkEvent::Relation(_) => return ControlFlow::Continue(()),
            WalkEvent::Leave(_) => {
                depth -= entered.pop().unwrap_or(0);
                return ControlFlow::Continue(());
            }
            WalkEvent::Enter(Part::Expr(expr)) => {
                balance_expression(expr);
                1
            }
            WalkEvent::Enter(Part::Query(query)) => {
                balance_union(&mut query.body);
                set_depth(&query.body)
            }
            WalkEvent::Enter(Part::Table(_)) => 1,
            WalkEvent::Enter(Part::Statement(_)) => 0,
        };
        entered.push(levels);
        depth += levels;
        if depth > DEPTH_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    if is_too_deep { Err(too_deep()) } else { Ok(()) }
}

/// `int[][]...` nests too, where no visitor looks.
pub fn limit_dimensions(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut dimensions = 0;
    for token in tokens {
        match &token.token {
            Token::RBracket | Token::Number(..) => {}
            token if *token == Token::LBracket || super::dialect::is_word(token, "array") => dimensions += 1,
            _ => dimensions = 0,
        }
        if dimensions > DIMENSIONS_MAX {
            return Err(too_deep());
        }
    }
    Ok(())
}

fn set_depth(body: &SetExpr) -> usize {
    let mut deepest = 0;
    let mut pending = vec![(body, 1)];
    while let Some((body, depth)) = pending.pop() {
        deepest = deepest.max(depth);
        if let SetExpr::SetOperation { left, right, .. } = body {
            pending.extend([(&**left, depth + 1), (&**right, depth + 1)]);
        }
    }
    deepest
}

fn balance_expression(expr: &mut Expr) {
    let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else { return };
    let chained = op.clone();
    balance(
        expr,
        || Expr::value(Value::Null),
        |expr| match expr {
            Expr::BinaryOp { left, op, right } if *op == chained => Some((left, right)),
            _ => None,
        },
        |left, right| Expr::BinaryOp { left, op: chained.clone(), right },
    );
}

fn balance_union(body: &mut SetExpr) {
    let SetExpr::SetOperation { op: op @ SetOperator::Union, set_quantifier, .. } = body else { return };
    let chained = (*op, *set_quantifier);
    balance(
        body,
        || SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() }),
        |body| match body {
            SetExpr::SetOperation { left, op, set_quantifier, right } if (*op, *set_quantifier) == chained => {
                Some((left, right))
            }
            _ => None,
        },
        |left, right| SetExpr::SetOperation { left, op: chained.0, set_quantifier: chained.1, right },
    );
}

/// Rebuilds the left-leaning chain at `root`, if it is long, keeping its terms in order.
fn balance<T>(
    root: &mut T,
    blank: impl Fn() -> T,
    operands: impl Fn(&mut T) -> Option<(&mut Box<T>, &mut Box<T>)>,
    join: impl Fn(Box<T>, Box<T>) -> T,
) {
    let is_long = (0..CHAIN_KEPT_MAX).try_fold(&mut *root, |link, _| operands(link).map(|(left, _)| &mut **left));
    if is_long.is_none() {
        return;
    }
    let mut terms = Vec::new();
    let mut link = replace(root, blank());
    while let Some((left, right)) = operands(&mut link) {
        terms.push(replace(&mut **right, blank()));
        link = replace(&mut **left, blank());
    }
    terms.push(link);
    terms.reverse();
    while terms.len() > 1 {
        let mut unpaired = std::mem::take(&mut terms).into_iter();
        while let Some(left) = unpaired.next() {
            terms.push(match unpaired.next() {
                Some(right) => join(Box::new(left), Box::new(right)),
                None => left,
            });
        }
    }
    *root = terms.swap_remove(0);
}
