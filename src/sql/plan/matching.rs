//! What a scan's conditions say about each part of a key.

use super::{KeyMatch, KeyRange};
use crate::functions::search::terms::served;
use crate::tree::{ColumnSet, Comparison, Expr, Op, implies};
use henge_catalog::OperatorClass;
use henge_value::{Base, DataType, Value};
use std::ops::Bound;

/// The conditions on one table.
pub struct Conditions {
    pub all: Vec<Expr>,
    /// The table's columns. A value to look up must not use them.
    pub columns: ColumnSet,
}

/// A use of one of the conditions.
pub struct Use {
    pub number: usize,
    /// Whether the rows found need no further check against it.
    pub is_exact: bool,
}

impl Conditions {
    fn is_known(&self, value: &Expr) -> bool {
        !value.uses_any(&self.columns) && !value.is_volatile()
    }

    fn first<T>(&self, is_exact: bool, read: impl Fn(&Expr) -> Option<T>) -> Option<(T, Use)> {
        self.all.iter().enumerate().find_map(|(number, condition)| Some((read(condition)?, Use { number, is_exact })))
    }

    /// The value with which `condition` compares `part` in the given way.
    fn compared(&self, condition: &Expr, part: &Expr, wanted: Comparison) -> Option<Expr> {
        let mut readings = condition.comparisons().into_iter();
        let found =
            readings.find(|(side, comparison, value)| *comparison == wanted && *side == part && self.is_known(value));
        found.map(|(_, _, value)| value.clone())
    }

    fn equal(&self, condition: &Expr, part: &Expr) -> Option<Expr> {
        match (&condition.op, &condition.arguments[..]) {
            _ if condition == part => Some(Expr::constant(true, DataType::BOOL)),
            (Op::Not, [negated]) if negated == part => Some(Expr::constant(false, DataType::BOOL)),
            (Op::And, terms) => terms.iter().find_map(|term| self.equal(term, part)),
            _ => self.compared(condition, part, Comparison::Equal),
        }
    }

    /// The single values that `part` may have.
    pub fn values_of(&self, part: &Expr) -> Option<(KeyMatch, Use)> {
        let is_null = |condition: &Expr| {
            (condition.op == Op::IsNull && condition.arguments[0] == *part).then_some(KeyMatch::Null)
        };
        let listed = |condition: &Expr| {
            let (value, array) = condition.as_membership()?;
            (value == part && self.is_known(array)).then(|| KeyMatch::OneOf(array.clone()))
        };
        // `a = 1 AND b = 2 OR a = 3` confines `a` to a list.
        let alternatives = |condition: &Expr| {
            let branches = (condition.op == Op::Or).then_some(&condition.arguments)?;
            let values = branches.iter().map(|branch| self.equal(branch, part)).collect::<Option<_>>()?;
            Some(KeyMatch::OneOf(Expr::new(Op::Array, values, part.data_type.array())))
        };
        self.first(true, |condition| self.equal(condition, part).map(KeyMatch::Equal))
            .or_else(|| self.first(true, is_null))
            .or_else(|| self.first(true, listed))
            .or_else(|| self.first(false, alternatives))
    }

    /// The elements that the `array` column must have.
    pub fn elements_of(&self, array: &Expr) -> Option<(KeyMatch, Use)> {
        self.first(false, |condition| {
            if let Some((value, of)) = condition.as_membership() {
                return (of == array && self.is_known(value)).then(|| KeyMatch::Equal(value.clone()));
            }
            let (Op::Function(operator), [left, right]) = (&condition.op, &condition.arguments[..]) else {
                return None;
            };
            match operator.name {
                "@>" if left == array && self.is_known(right) => Some(KeyMatch::AllOf(right.clone())),
                "<@" if right == array && self.is_known(left) => Some(KeyMatch::AllOf(left.clone())),
                "&&" if left == array && self.is_known(right) => Some(KeyMatch::OneOf(right.clone())),
                "&&" if right == array && self.is_known(left) => Some(KeyMatch::OneOf(left.clone())),
                _ => None,
            }
        })
    }

    /// A search that the terms of `whole` can narrow.
    pub fn terms_of(&self, whole: &Expr, class: OperatorClass) -> Option<(KeyMatch, Use)> {
        // The operators on text take a citext through a cast, and trigrams ignore case as it does.
        let is_citext = whole.data_type.base == Base::Citext;
        let is_whole = |side: &Expr| {
            side == whole
                || is_citext
                    && matches!(&side.op, Op::Cast(cast) if cast.to.base == Base::Text)
                    && side.arguments[0] == *whole
        };
        self.first(false, |condition| {
            let (name, [left, right]) = match (&condition.op, &condition.arguments[..]) {
                (Op::Function(operator), [left, right]) => (operator.name, [left, right]),
                (Op::Compare(Comparison::Equal), [left, right]) => ("=", [left, right]),
                _ => return None,
            };
            [(left, right, true), (right, left, false)].into_iter().find_map(|(side, operand, is_on_left)| {
                let operator = served(class, name, is_on_left).filter(|_| is_whole(side) && self.is_known(operand))?;
                Some(KeyMatch::Terms { class, operator, operand: operand.clone() })
            })
        })
    }

    pub fn range_of(&self, part: &Expr, uses: &mut Vec<Use>) -> KeyRange {
        let mut bound = |strict, loose| {
            let found = self.first(true, |condition| {
                let excluded = self.compared(condition, part, strict).map(Bound::Excluded);
                excluded.or_else(|| self.compared(condition, part, loose).map(Bound::Included))
            });
            found.map_or(Bound::Unbounded, |(bound, used)| {
                uses.push(used);
                bound
            })
        };
        let lower = bound(Comparison::Greater, Comparison::GreaterOrEqual);
        let upper = bound(Comparison::Less, Comparison::LessOrEqual);
        match (lower, upper, self.first(false, |condition| self.pattern(condition, part))) {
            (Bound::Unbounded, Bound::Unbounded, Some((pattern, used))) => {
                uses.push(used);
                KeyRange::Like(pattern)
            }
            (lower, upper, _) => KeyRange::Between(lower, upper),
        }
    }

    /// The pattern of `part LIKE pattern`, unless it is known to begin with a wildcard.
    fn pattern(&self, condition: &Expr, part: &Expr) -> Option<Expr> {
        let (Op::Function(operator), [value, pattern]) = (&condition.op, &condition.arguments[..]) else { return None };
        let is_open =
            pattern.any(&|part| matches!(part.as_constant(), Some(Value::Text(text)) if text.starts_with(['%', '_'])));
        let is_usable = operator.name == "~~" && value == part && part.data_type.category() == 'S';
        (is_usable && self.is_known(pattern) && !is_open).then(|| pattern.clone())
    }

    /// Whether every row that meets the conditions also meets `needed`.
    pub fn imply(&self, needed: &Expr) -> bool {
        implies(&self.all, needed)
    }
}

/// Whether `condition` cannot hold when an expression that passes `is_null` is NULL.
pub fn rejects_null(condition: &Expr, is_null: &impl Fn(&Expr) -> bool) -> bool {
    match &condition.op {
        Op::Compare(_) | Op::IsNotNull => condition.arguments.iter().any(is_null),
        Op::Function(function) => function.strict && condition.arguments.iter().any(is_null),
        _ => is_null(condition) || condition.as_membership().is_some_and(|(value, _)| is_null(value)),
    }
}
