//! Restates conditions so that joins and indexes can use them.

use crate::tree::{ColumnSet, Comparison, Expr, Op};
use henge_value::{Base, DataType};

/// The terms of a branch are compared with those of all others, so a longer first branch is left alone.
const FACTORED_TERMS_MAX: usize = 64;

fn terms_of(branch: &Expr) -> &[Expr] {
    if branch.op == Op::And { &branch.arguments } else { std::slice::from_ref(branch) }
}

/// Splits ANDs, and turns `a AND b OR a AND c` into `a` and `b OR c`.
pub fn factored(conditions: Vec<Expr>) -> Vec<Expr> {
    let mut all = Vec::new();
    for condition in conditions.into_iter().flat_map(|condition| condition.split(&Op::And)) {
        let common = common_terms(&condition);
        if common.is_empty() {
            all.push(condition);
            continue;
        }

        // A branch with nothing left holds whenever the common terms do.
        let rest_of = |branch: &Expr| {
            let rest: Vec<Expr> = terms_of(branch).iter().filter(|term| !common.contains(term)).cloned().collect();
            (!rest.is_empty()).then(|| Expr::connect(Op::And, rest))
        };
        let rests: Option<Vec<Expr>> = condition.arguments.iter().map(rest_of).collect();
        all.extend(common);
        all.extend(rests.map(|rests| Expr::connect(Op::Or, rests)));
    }
    all
}

fn common_terms(condition: &Expr) -> Vec<Expr> {
    let (Op::Or, [first, others @ ..]) = (&condition.op, &condition.arguments[..]) else { return Vec::new() };
    if terms_of(first).len() > FACTORED_TERMS_MAX || condition.is_volatile() {
        return Vec::new();
    }
    let is_common = |term: &&Expr| others.iter().all(|branch| terms_of(branch).contains(term));
    terms_of(first).iter().filter(is_common).cloned().collect()
}

/// What an OR over several tables says without the `others`' columns, if each of its branches says something.
/// From `a.x = 1 AND b.y = 2 OR a.x = 3 AND b.y = 4` follows `a.x = 1 OR a.x = 3`.
pub fn implied_by_branches(condition: &Expr, own: &ColumnSet, others: &ColumnSet) -> Option<Expr> {
    let is_own = |term: &&Expr| term.uses_any(own) && !term.uses_any(others) && !term.has_subquery();
    let own_part = |branch: &Expr| {
        let terms: Vec<Expr> = terms_of(branch).iter().filter(is_own).cloned().collect();
        (!terms.is_empty()).then(|| Expr::connect(Op::And, terms))
    };
    let branches = (condition.op == Op::Or && !condition.is_volatile()).then_some(&condition.arguments)?;
    Some(Expr::connect(Op::Or, branches.iter().map(own_part).collect::<Option<_>>()?))
}

/// The comparisons of a bare column that follow from one of that column under a widening cast, as in
/// `timestamp_column > now()`. They may let through a little more, so the condition itself must still be tested.
pub fn implied_bounds(condition: &Expr) -> Vec<Expr> {
    for (side, comparison, value) in condition.comparisons() {
        let (Op::Cast(cast), [column]) = (&side.op, &side.arguments[..]) else { continue };
        let is_widening = match (cast.from.scalar(), cast.to.scalar()) {
            (Some(Base::Date), Some(Base::Timestamp)) => true,
            (Some(Base::Date | Base::Timestamp), Some(Base::TimestampTz)) => true,
            (Some(from), Some(Base::Numeric)) => from.is_integer(),
            _ => false,
        };
        // A modifier would round the column's values.
        if !is_widening || cast.to.typmod >= 0 || column.as_column().is_none() || value.is_volatile() {
            continue;
        }

        let narrow = if cast.from.base.is_integer() { DataType::INT8 } else { cast.from.without_typmod() };
        let bound = |comparison: Comparison| {
            let op = Op::Narrow { is_upper: comparison == Comparison::LessOrEqual };
            Expr::compare(comparison, column.clone(), Expr::new(op, vec![value.clone()], narrow))
        };
        return match comparison {
            Comparison::NotEqual => Vec::new(),
            Comparison::Less | Comparison::LessOrEqual => vec![bound(Comparison::LessOrEqual)],
            Comparison::Greater | Comparison::GreaterOrEqual => vec![bound(Comparison::GreaterOrEqual)],
            // When clocks change, two local times can name one instant.
            Comparison::Equal if cast.to.base == Base::TimestampTz => {
                vec![bound(Comparison::GreaterOrEqual), bound(Comparison::LessOrEqual)]
            }
            Comparison::Equal => vec![bound(Comparison::Equal)],
        };
    }
    Vec::new()
}
