//! Proofs that one condition follows from others, which decide whether a partial index may be used.
//!
//! Both sides are first restated as ANDs and ORs of simple facts. NOT is pushed inwards, lists become ORs, and
//! `flag = true` becomes `flag`, so spelling does not matter. A fact holds only where its expression is true, never
//! where it is NULL. The proof is sound and incomplete: "no" means only that none was found.

use super::{Comparison, Expr, Op};
use henge_value::{DataType, Value};

/// The search can take time exponential in the nesting of ANDs and ORs, so it gives up after this many steps.
const STEPS_MAX: usize = 100_000;

/// Whether every row that meets all of `given` also meets `needed`.
pub fn implies(given: &[Expr], needed: &Expr) -> bool {
    if given.contains(needed) {
        return true;
    }
    let facts = Fact::All(given.iter().map(|condition| Fact::of(condition, true)).collect());
    let mut steps_left = STEPS_MAX;
    facts.implies(&Fact::of(needed, true), &mut steps_left)
}

#[derive(PartialEq)]
enum Fact<'e> {
    All(Vec<Fact<'e>>),
    Any(Vec<Fact<'e>>),
    /// A comparison with a constant that is not NULL.
    Bounded(&'e Expr, Comparison, &'e Value),
    Compared(&'e Expr, Comparison, &'e Expr),
    Null(&'e Expr),
    NotNull(&'e Expr),
    /// Any other condition, and whether it is true or false.
    Is(&'e Expr, bool),
}

impl<'e> Fact<'e> {
    /// The fact that `condition` has the value `truth`.
    fn of(condition: &'e Expr, truth: bool) -> Self {
        let each = |terms: &'e [Expr]| terms.iter().map(|term| Self::of(term, truth)).collect();
        match (&condition.op, &condition.arguments[..]) {
            (Op::Not, [inner]) => Self::of(inner, !truth),
            (Op::And, terms) if truth => Self::All(each(terms)),
            (Op::Or, terms) if !truth => Self::All(each(terms)),
            (Op::And | Op::Or, terms) => Self::Any(each(terms)),
            // A record may be neither NULL nor NOT NULL.
            (Op::IsNull | Op::IsNotNull, [value]) if value.data_type != DataType::RECORD => {
                if truth == (condition.op == Op::IsNull) { Self::Null(value) } else { Self::NotNull(value) }
            }
            (Op::Compare(comparison), [left, right]) => {
                Self::comparison(left, if truth { *comparison } else { comparison.negated() }, right)
            }
            _ => Self::membership(condition, truth).unwrap_or(Self::Is(condition, truth)),
        }
    }

    fn comparison(left: &'e Expr, comparison: Comparison, right: &'e Expr) -> Self {
        match (left.as_constant(), right.as_constant()) {
            (_, Some(value)) => Self::bounded(left, comparison, value),
            (Some(value), None) => Self::bounded(right, comparison.mirrored(), value),
            (None, None) => Self::Compared(left, comparison, right),
        }
    }

    fn bounded(side: &'e Expr, comparison: Comparison, value: &'e Value) -> Self {
        match (comparison, value) {
            // It never holds, like an OR of no terms.
            (_, Value::Null) => Self::Any(Vec::new()),
            (Comparison::Equal, Value::Bool(truth)) => Self::of(side, *truth),
            (Comparison::NotEqual, Value::Bool(truth)) => Self::of(side, !truth),
            _ => Self::Bounded(side, comparison, value),
        }
    }

    /// For `value IN (list)`, if the list is spelled out.
    fn membership(condition: &'e Expr, truth: bool) -> Option<Self> {
        let (value, list) = condition.as_membership()?;
        let comparison = if truth { Comparison::Equal } else { Comparison::NotEqual };
        let terms = match &list.op {
            Op::Array => list.arguments.iter().map(|item| Self::comparison(value, comparison, item)).collect(),
            Op::Constant(Value::Array(array)) => {
                array.elements.iter().map(|item| Self::bounded(value, comparison, item)).collect()
            }
            _ => return None,
        };
        Some(if truth { Self::Any(terms) } else { Self::All(terms) })
    }

    fn implies(&self, needed: &Self, steps_left: &mut usize) -> bool {
        if *steps_left == 0 {
            return false;
        }
        *steps_left -= 1;

        match (self, needed) {
            (_, Self::All(terms)) => terms.iter().all(|term| self.implies(term, steps_left)),
            (Self::Any(cases), _) => cases.iter().all(|case| case.implies(needed, steps_left)),
            (Self::All(facts), Self::Any(choices)) => {
                facts.iter().any(|fact| fact.implies(needed, steps_left))
                    || choices.iter().any(|choice| self.implies(choice, steps_left))
            }
            (Self::All(facts), _) => facts.iter().any(|fact| fact.implies(needed, steps_left)),
            (_, Self::Any(choices)) => choices.iter().any(|choice| self.implies(choice, steps_left)),
            _ => self == needed || self.simply_implies(needed),
        }
    }

    /// For two facts that differ, and are neither ANDs nor ORs.
    fn simply_implies(&self, needed: &Self) -> bool {
        match (self, needed) {
            (Self::Bounded(side, given, value), Self::Bounded(other, wanted, limit)) => {
                side == other && bound_implies((*given, value), (*wanted, limit))
            }
            (Self::Compared(left, given, right), Self::Compared(other_left, wanted, other_right)) => {
                (left, given.mirrored(), right) == (other_right, *wanted, other_left)
            }
            (Self::Compared(left, _, right), Self::NotNull(value)) => {
                is_null_with(left, value) || is_null_with(right, value)
            }
            (Self::Is(condition, true), Self::NotNull(value)) => {
                is_null_with(condition.as_membership().map_or(condition, |(member, _)| member), value)
            }
            (Self::Bounded(known, ..) | Self::NotNull(known) | Self::Is(known, _), Self::NotNull(value)) => {
                is_null_with(known, value)
            }
            _ => false,
        }
    }
}

/// Whether `expr` is NULL whenever `value` is.
fn is_null_with(expr: &Expr, value: &Expr) -> bool {
    let is_strict = match &expr.op {
        Op::Function(function) => function.strict,
        Op::Cast(_) => true,
        _ => false,
    };
    expr == value || is_strict && expr.arguments.iter().any(|argument| is_null_with(argument, value))
}

/// For comparisons of one expression with two constants, as `x > 5` implies `x > 0`.
fn bound_implies((given, value): (Comparison, &Value), (wanted, limit): (Comparison, &Value)) -> bool {
    use Comparison::*;
    let ordering = value.cmp(limit);
    match (given, wanted) {
        (Equal, _) | (GreaterOrEqual, Greater | GreaterOrEqual) | (LessOrEqual, Less | LessOrEqual) => {
            wanted.holds(ordering)
        }
        (Greater, Greater | GreaterOrEqual | NotEqual) => ordering.is_ge(),
        (Less, Less | LessOrEqual | NotEqual) => ordering.is_le(),
        (GreaterOrEqual, NotEqual) => ordering.is_gt(),
        (LessOrEqual, NotEqual) => ordering.is_lt(),
        _ => false,
    }
}
