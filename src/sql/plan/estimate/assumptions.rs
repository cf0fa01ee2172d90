//! What a plan's estimates rested on, so that a cached plan is used only where it suits.
//!
//! A [`Probe`] is an estimate that depends on parameters or on the time, such as the share of rows with `tenant = $1`.
//! Before each run, a statement's probes are measured again and rounded to a power of four. The result is the run's
//! [`Signature`], and a session keeps a plan for each signature that it meets. So a large tenant and a small one get
//! plans of their own, and all the small ones share theirs.

use crate::functions::{SessionContext, Volatility};
use crate::statistics::{ColumnStatistics, Statistics, TableStatistics};
use crate::tree::{Comparison, Expr, Op, RowExpression};
use henge_base::Oid;
use henge_value::Value;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A range beyond the histogram is not taken to be empty, since that is where new rows tend to go.
const RANGE_SHARE_MIN: f64 = 1e-4;
/// Of a longer list, so many items stand for all.
const ITEMS_MEASURED_MAX: usize = 64;

pub type Signature = SmallVec<[i8; 8]>;

/// The values that are fixed before a statement runs.
#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    pub context: &'a SessionContext,
    pub parameters: &'a [Value],
}

impl<'a> Known<'a> {
    /// `None` if it cannot be known yet, or fails.
    fn value(self, expr: &'a Expr) -> Option<Cow<'a, Value>> {
        match &expr.op {
            Op::Constant(value) => Some(Cow::Borrowed(value)),
            Op::Parameter(number) => self.parameters.get(*number).map(Cow::Borrowed),
            _ if is_foreseeable(expr) => {
                let mut filled = expr.clone();
                filled.replace(&mut |part| match part.op {
                    Op::Parameter(number) => Some(Expr::constant(self.parameters.get(number)?.clone(), part.data_type)),
                    _ => None,
                });
                RowExpression::new(filled).evaluate(&[], self.context).ok().map(Cow::Owned)
            }
            _ => None,
        }
    }
}

/// Whether an expression can be evaluated ahead of the statement, with no effect.
pub(super) fn is_foreseeable(expr: &Expr) -> bool {
    !expr.any(&|part| matches!(part.op, Op::Column(_) | Op::Subquery { .. })) && !expr.is_volatile()
}

pub(super) struct Probe {
    pub column: Option<Arc<ColumnStatistics>>,
    pub test: Test,
}

/// All but `Count` measure the share of a column's rows that pass.
#[derive(PartialEq)]
pub(super) enum Test {
    Equal(Expr),
    OneOf(Expr),
    Range(Vec<(Comparison, Expr)>),
    /// Beginning as a LIKE pattern does.
    Prefix(Expr),
    /// A number, or the length of an array.
    Count(Expr),
}

impl PartialEq for Probe {
    fn eq(&self, other: &Self) -> bool {
        self.column.as_ref().map(Arc::as_ptr) == other.column.as_ref().map(Arc::as_ptr) && self.test == other.test
    }
}

impl Probe {
    pub fn count(expr: &Expr) -> Self {
        Self { column: None, test: Test::Count(expr.clone()) }
    }

    pub fn may_vary(&self) -> bool {
        let varies = |expr: &Expr| is_foreseeable(expr) && expr.volatility() != Volatility::Immutable;
        match &self.test {
            Test::Equal(expr) | Test::OneOf(expr) | Test::Prefix(expr) | Test::Count(expr) => varies(expr),
            Test::Range(bounds) => bounds.iter().any(|(_, expr)| varies(expr)),
        }
    }

    pub fn measure(&self, known: Known<'_>) -> Option<f64> {
        match (&self.test, self.column.as_deref()) {
            (Test::Count(expr), _) => match &*known.value(expr)? {
                Value::Int(count) => Some((*count as f64).max(0.0)),
                Value::Array(array) => Some(array.elements.len() as f64),
                _ => None,
            },
            (_, None) => None,
            (Test::Equal(expr), Some(column)) => Some(column.share_equal(known.value(expr)?.as_ref())),
            (Test::OneOf(expr), Some(column)) => {
                let array = known.value(expr)?;
                let items = &array.as_array().ok()?.elements;
                let measured = &items[..items.len().min(ITEMS_MEASURED_MAX)];
                let share: f64 = measured.iter().map(|item| column.share_equal(item)).sum();
                Some((share * items.len() as f64 / measured.len().max(1) as f64).min(1.0))
            }
            (Test::Range(bounds), Some(column)) => range_share(column, bounds, known),
            (Test::Prefix(expr), Some(column)) => {
                let pattern = known.value(expr)?;
                let prefix = pattern.as_str().ok()?.split(['%', '_', '\\']).next()?;
                let (first, last) = (Value::text(prefix), Value::from(format!("{prefix}{}", char::MAX)));
                Some((column.share_below(&last, true) - column.share_below(&first, false)).max(RANGE_SHARE_MIN))
            }
        }
    }
}

fn range_share(column: &ColumnStatistics, bounds: &[(Comparison, Expr)], known: Known<'_>) -> Option<f64> {
    let (mut start, mut end) = (0.0_f64, 1.0 - column.null_share);
    for (comparison, expr) in bounds {
        let value = known.value(expr)?;
        match comparison {
            _ if value.is_null() => return Some(0.0),
            Comparison::Greater => start = start.max(column.share_below(&value, true)),
            Comparison::GreaterOrEqual => start = start.max(column.share_below(&value, false)),
            _ => end = end.min(column.share_below(&value, *comparison == Comparison::LessOrEqual)),
        }
    }
    Some((end - start).max(RANGE_SHARE_MIN))
}

pub struct Assumptions {
    /// The latest epoch of the node's statistics at which the rest was found to hold.
    epoch: AtomicU64,
    remote_share: f64,
    /// By storage id.
    tables: Vec<(Oid, Option<Arc<TableStatistics>>)>,
    probes: Vec<Probe>,
}

impl Assumptions {
    pub(super) fn new(
        epoch: u64,
        remote_share: f64,
        tables: Vec<(Oid, Option<Arc<TableStatistics>>)>,
        probes: Vec<Probe>,
    ) -> Self {
        Self { epoch: epoch.into(), remote_share, tables, probes }
    }

    /// Whether these are still the statistics of the plan's tables.
    pub fn hold(&self, statistics: &Statistics) -> bool {
        let epoch = statistics.epoch();
        if self.epoch.load(Relaxed) == epoch {
            return true;
        }
        let is_same = |(storage, assumed): &(Oid, Option<Arc<TableStatistics>>)| {
            statistics.of(*storage).as_ref().map(Arc::as_ptr) == assumed.as_ref().map(Arc::as_ptr)
        };
        let holds = self.remote_share == statistics.remote_share() && self.tables.iter().all(is_same);
        if holds {
            self.epoch.store(epoch, Relaxed);
        }
        holds
    }

    pub fn signature(&self, context: &SessionContext, parameters: &[Value]) -> Signature {
        let round = |measured: f64| (measured.max(1e-9).log2() / 2.0).floor() as i8;
        self.probes.iter().map(|probe| probe.measure(Known { context, parameters }).map_or(i8::MAX, round)).collect()
    }
}
