//! The share of rows, or of pairs of rows, that pass some conditions.

use super::assumptions::{Probe, Test, is_foreseeable};
use super::{DISTINCT_VALUES, Estimator, NULL_SHARE, Source};
use crate::plan::rewrite::implied_bounds;
use crate::stack::with_stack;
use crate::tree::{ColumnRef, ColumnSet, Comparison, Expr, Op, RowExpression};
use henge_value::Value;
use std::collections::BTreeMap;

// Guesses, for conditions that statistics say nothing of.
const OTHER_SHARE: f64 = 0.3;
const BETWEEN_SHARE: f64 = 0.02;
/// The operators that look for something within a value, which few rows are expected to have.
const SEARCHES: [&str; 13] = ["~~*", "@>", "<@", "&&", "?", "?|", "?&", "@@", "%", "<%", "%>", "<<%", "%>>"];
const PATTERN_SHARE: f64 = 0.02;

/// Conditions are seldom independent: a project belongs to one tenant. So the strongest counts in full, and each
/// further one with this much of the weight of the one before.
const FURTHER_WEIGHT: f64 = 0.7;

/// Functions that are quick on any short value, and so may be tried on a column's values while planning.
#[rustfmt::skip]
const QUICK_FUNCTIONS: [&str; 27] = [
    "~~", "~~*", "!~~", "!~~*", "@>", "<@", "&&", "?", "->", "->>", "#>>", "+", "-", "*", "/", "%", "lower", "upper",
    "left", "length", "substr", "substring", "starts_with", "extract", "date_part", "date_trunc",
    crate::collation::KEY_FUNCTION,
];
const TRIED_SIZE_MAX: usize = 40;
const TRIED_CONDITIONS_MAX: usize = 32;

/// What the conditions of a join come to.
pub struct JoinShares {
    /// Of all pairs, those that pass the equalities, and those that pass everything.
    pub by_keys: f64,
    pub by_all: f64,
    /// The most of the left rows that can have a match, judged by how many values each side has.
    pub coverage: f64,
}

fn combined(mut shares: Vec<f64>) -> f64 {
    shares.sort_by(f64::total_cmp);
    let weights = std::iter::successors(Some(1.0), |weight| Some(weight * FURTHER_WEIGHT));
    shares.into_iter().zip(weights).map(|(share, weight)| share.clamp(0.0, 1.0).powf(weight)).product()
}

impl Estimator<'_> {
    pub fn share<'e>(&self, conditions: impl IntoIterator<Item = &'e Expr>) -> f64 {
        // The bounds on one column are one range, and not two conditions.
        let (mut ranges, mut shares) = (BTreeMap::<ColumnRef, Vec<_>>::new(), Vec::new());
        for written in conditions {
            let implied = implied_bounds(written);
            for condition in if implied.is_empty() { std::slice::from_ref(written) } else { &implied } {
                match as_bound(condition) {
                    Some((column, comparison, value)) => {
                        ranges.entry(column).or_default().push((comparison, value.clone()))
                    }
                    None => shares.push(with_stack(|| self.share_of(condition))),
                }
            }
        }
        shares.extend(ranges.into_iter().map(|(column, bounds)| self.range_share(column, bounds)));
        combined(shares)
    }

    fn share_of(&self, condition: &Expr) -> f64 {
        if let Some(on_texts) = crate::plan::collated::on_texts(condition) {
            return self.share_of(&on_texts);
        }
        if let Some((value, array)) = condition.as_membership() {
            let guess = || (self.count(array) * self.mean_share(value)).min(1.0);
            let measured = self.probe(value, || Test::OneOf(array.clone()));
            return measured.or_else(|| self.tried_on_values(condition)).unwrap_or_else(guess);
        }
        match (&condition.op, &condition.arguments[..]) {
            (Op::Constant(value), _) => f64::from(u8::from(value.is_true())),
            (Op::And, terms) => self.share(terms),
            (Op::Or, terms) => 1.0 - terms.iter().map(|term| 1.0 - self.share([term])).product::<f64>(),
            (Op::Not, [negated]) => (1.0 - self.share([negated])).max(0.01),
            (Op::IsNull, [value]) => self.source(value).map_or(NULL_SHARE, |source| source.null_share),
            (Op::IsNotNull, [value]) => 1.0 - self.source(value).map_or(NULL_SHARE, |source| source.null_share),
            (Op::Compare(Comparison::Equal), [left, right]) => self.equal_share(condition, left, right),
            (Op::Compare(Comparison::NotEqual) | Op::IsDistinct, [left, right]) => {
                let equality = Expr::compare(Comparison::Equal, left.clone(), right.clone());
                (1.0 - self.equal_share(&equality, left, right)).max(0.001)
            }
            (Op::Function(function), [value, pattern]) if function.name == "~~" => {
                let is_open = matches!(pattern.as_constant(), Some(Value::Text(text)) if text.starts_with(['%', '_']));
                let measured = if is_open { None } else { self.probe(value, || Test::Prefix(pattern.clone())) };
                measured.or_else(|| self.tried_on_values(condition)).unwrap_or(PATTERN_SHARE)
            }
            (Op::Function(function), _) if SEARCHES.contains(&function.name) => {
                self.tried_on_values(condition).unwrap_or(PATTERN_SHARE)
            }
            // A condition that uses no row is there to let them all through, most of the time.
            _ if is_foreseeable(condition) => 1.0,
            _ => self.tried_on_values(condition).unwrap_or(OTHER_SHARE),
        }
    }

    /// The share of rows in which an expression has some one value.
    fn mean_share(&self, expr: &Expr) -> f64 {
        let present = 1.0 - self.source(expr).map_or(0.0, |source| source.null_share);
        present / self.distinct(expr).unwrap_or(DISTINCT_VALUES)
    }

    fn equal_share(&self, condition: &Expr, left: &Expr, right: &Expr) -> f64 {
        let (side, value) = match (left.columns().is_empty(), right.columns().is_empty()) {
            (true, true) => return 1.0,
            (false, true) => (left, right),
            (true, false) => (right, left),
            (false, false) => {
                let most = [left, right].into_iter().filter_map(|side| self.distinct(side)).reduce(f64::max);
                return 1.0 / most.unwrap_or(DISTINCT_VALUES);
            }
        };
        match self.source(side) {
            Some(source) => {
                let measured = self.probe(side, || Test::Equal(value.clone()));
                measured.unwrap_or_else(|| self.mean_share(side)).max(0.5 / source.table_rows)
            }
            None => self.tried_on_values(condition).unwrap_or(self.mean_share(side).max(1.0 / DISTINCT_VALUES)),
        }
    }

    fn range_share(&self, column: ColumnRef, bounds: Vec<(Comparison, Expr)>) -> f64 {
        let is_lower = |(comparison, _): &(Comparison, Expr)| comparison.holds(std::cmp::Ordering::Greater);
        let is_closed = bounds.iter().any(is_lower) && !bounds.iter().all(is_lower);
        let values = self.columns.get(&column).and_then(|source| source.values.clone());
        let measured =
            values.and_then(|values| self.measure(Probe { column: Some(values), test: Test::Range(bounds) }));
        measured.unwrap_or(if is_closed { BETWEEN_SHARE } else { OTHER_SHARE })
    }

    fn probe(&self, column: &Expr, test: impl FnOnce() -> Test) -> Option<f64> {
        let values = self.source(column)?.values.clone()?;
        self.measure(Probe { column: Some(values), test: test() })
    }

    /// Evaluates a condition on one column, such as `title ILIKE '%bug%'`, for each of the values that are known.
    fn tried_on_values(&self, condition: &Expr) -> Option<f64> {
        let is_unfit = |part: &Expr| match &part.op {
            Op::Function(function) => !QUICK_FUNCTIONS.contains(&function.name),
            Op::Quantified { test, .. } => matches!(test, crate::tree::Test::Function(_)),
            Op::Constant(value) => value.memory_bytes() > 1024,
            Op::Parameter(_) | Op::Subquery { .. } => true,
            _ => false,
        };
        let columns = condition.columns();
        let values = self.columns.get(columns.first().filter(|_| columns.len() == 1)?)?.values.as_ref()?;
        let mut tried = self.tried.borrow_mut();
        if let Some((_, share)) = tried.iter().find(|(earlier, _)| earlier == condition) {
            return *share;
        }
        if tried.len() == TRIED_CONDITIONS_MAX || condition.size() > TRIED_SIZE_MAX || condition.any(&is_unfit) {
            return None;
        }

        let mut on_value = condition.clone();
        on_value.replace(&mut |part| part.as_column().map(|_| Expr::column(ColumnRef(0), part.data_type)));
        let on_value = RowExpression::new(on_value);
        let share = values.share_passing(|value| {
            on_value.evaluate(std::slice::from_ref(value), self.known.context).is_ok_and(|result| result.is_true())
        });
        tried.push((condition.clone(), share));
        share
    }

    /// For a join whose right side has these columns, and so many rows.
    pub fn join_shares(&self, conditions: &[&Expr], right: &ColumnSet, right_rows: f64) -> JoinShares {
        let (mut keys, mut others) = (Vec::new(), Vec::new());
        for condition in conditions {
            match condition.as_join_key(right) {
                Some(key) => keys.push(key),
                None => others.push(*condition),
            }
        }

        // Each key's values on the side that has fewer are taken to occur on the other. A computed column, of which
        // nothing is known, is taken to be unique.
        let (mut product, mut strongest, mut coverage) = (1.0, 1.0_f64, 1.0_f64);
        for (left, right) in &keys {
            let right_values = self.distinct(right).unwrap_or(right_rows);
            let left_values = self.distinct(left).unwrap_or(right_values);
            product *= left_values.max(right_values);
            strongest = strongest.max(left_values).max(right_values);
            coverage = coverage.min(right_values / left_values);
        }

        // Several columns of one table have no more combinations than it has rows.
        let rows_behind = |sides: Vec<&Expr>| {
            let sources: Vec<&Source> = sides.into_iter().map(|side| self.source(side)).collect::<Option<_>>()?;
            let first = sources.first()?;
            sources.iter().all(|source| source.relation == first.relation).then_some(first.table_rows)
        };
        let (lefts, rights) = keys.into_iter().unzip();
        let combinations = [rows_behind(lefts), rows_behind(rights)].into_iter().flatten().fold(product, f64::min);
        let by_keys = 1.0 / combinations.max(strongest);
        JoinShares { by_keys, by_all: by_keys * self.share(others), coverage }
    }
}

/// The parts of `column < value` or the like, if the value uses no column.
fn as_bound(condition: &Expr) -> Option<(ColumnRef, Comparison, &Expr)> {
    condition.comparisons().into_iter().find_map(|(side, comparison, value)| {
        let is_ordering = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        (is_ordering && value.columns().is_empty()).then_some((side.as_column()?, comparison, value))
    })
}
