//! Estimates. They need only rank plans: a key beats a range, a range beats a scan, and one entity group beats all.
//! The unit of cost is reading one row in a scan.

use crate::tree::{Comparison, Expr, Op, SortKey};

pub const ROOT_TABLE_ROWS: f64 = 10_000.0;
pub const CHILD_TABLE_ROWS: f64 = 100_000.0;
/// The rows of one table in one entity group, or with one value in an index.
pub const GROUP_ROWS: f64 = 20.0;
/// A list, function or working table of unknown length.
pub const LIST_ROWS: f64 = 10.0;

pub const GET_COST: f64 = 3.0;
pub const OPEN_GROUP_COST: f64 = 5.0;
/// A scan that is not confined to one group opens every shard.
pub const OPEN_TABLE_COST: f64 = 200.0;
/// For each row that is sorted, or put in a hash table.
pub const HOLD_COST: f64 = 2.0;
/// For each row that is merely handled.
pub const ROW_COST: f64 = 0.2;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub rows: f64,
    pub cost: f64,
    /// The part of the cost that comes before the first row.
    pub startup: f64,
    /// Certain, unlike the figures: there is at most one row.
    pub is_single: bool,
    /// Also certain: the rows come in the order that was wanted.
    pub is_ordered: bool,
}

/// What the steps above would like of a plan.
#[derive(Clone, Copy)]
pub struct Want<'a> {
    pub order: &'a [SortKey],
    /// They will probably stop after so many.
    pub rows: Option<f64>,
}

impl Want<'_> {
    pub const ANY: Self = Self { order: &[], rows: None };
}

impl Estimate {
    pub fn satisfies(&self, want: Want<'_>) -> bool {
        want.order.is_empty() || self.is_single || self.is_ordered
    }

    /// The cost of getting what is wanted, with a sort if need be.
    pub fn score(&self, want: Want<'_>) -> f64 {
        if !self.satisfies(want) {
            return self.cost + self.rows * HOLD_COST;
        }
        let share = want.rows.map_or(1.0, |rows| (rows / self.rows.max(1.0)).min(1.0));
        self.startup + (self.cost - self.startup) * share
    }
}

/// The share of rows that pass all the conditions.
pub fn selectivity(conditions: &[Expr]) -> f64 {
    let share = |condition: &Expr| match condition.op {
        Op::Compare(Comparison::Equal) => 0.005,
        Op::Compare(Comparison::NotEqual) | Op::IsNotNull | Op::Not => 0.9,
        _ if condition.as_membership().is_some() => 0.02,
        _ => 0.3,
    };
    conditions.iter().map(share).product()
}
