//! What is certain of a plan's rows. Results rest on these, so no estimate ever goes into them.

use crate::tree::{Expr, SortKey, Step};
use henge_value::Value;

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// There is at most one row.
    pub is_single: bool,
    /// The rows come in the order that was wanted of the plan.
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
    pub const FIRST_ROW: Self = Self { order: &[], rows: Some(1.0) };
}

impl Facts {
    pub fn satisfy(self, want: Want<'_>) -> bool {
        want.order.is_empty() || self.is_single || self.is_ordered
    }

    /// For a step of one input. Whoever adds a sort knows whether its order is the one wanted.
    pub fn after(self, step: &Step) -> Self {
        match step {
            Step::Expand { .. } => Self { is_single: false, ..self },
            Step::Aggregate(all) => Self { is_single: all.keys.is_empty() && all.sets.is_none(), is_ordered: false },
            Step::Limit { count, ties, .. } => {
                let is_one = count.as_ref().and_then(Expr::as_constant) == Some(&Value::Int(1));
                Self { is_single: self.is_single || is_one && ties.is_empty(), is_ordered: false }
            }
            _ => self,
        }
    }

    /// For a join that runs `inner` for each of these rows in turn.
    pub fn looped(self, inner: Self, keeps_inner_columns: bool) -> Self {
        Self {
            is_single: self.is_single && (inner.is_single || !keeps_inner_columns),
            is_ordered: if self.is_single { inner.is_ordered } else { self.is_ordered },
        }
    }

    /// For a hash join of which these are the left rows. They keep their order only if they are not the ones held.
    pub fn hashed(self, are_held: bool) -> Self {
        Self { is_single: false, is_ordered: self.is_ordered && !self.is_single && !are_held }
    }
}
