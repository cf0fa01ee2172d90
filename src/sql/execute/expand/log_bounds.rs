//! What the conditions on `henge.log` say of the positions and times that it need read.

use crate::execute::frame::Frame;
use crate::tree::{ColumnRef, Comparison, Expr, Op};
use henge_base::Timestamp;
use henge_value::Value;
use henge_value::datetime::UNIX_EPOCH;
use std::ops::RangeInclusive;

pub async fn positions(conditions: &[Expr], position: ColumnRef, frame: Frame<'_>) -> RangeInclusive<u64> {
    let (first, last) = bounds(conditions, position, frame).await;
    // An empty range would skip the read of the log, on which a serializable transaction depends.
    let first = first.max(1);
    first as u64..=last.max(first) as u64
}

/// `None` for any time.
pub async fn times(conditions: &[Expr], time: ColumnRef, frame: Frame<'_>) -> Option<RangeInclusive<Timestamp>> {
    let (first, last) = Some(bounds(conditions, time, frame).await).filter(|it| *it != (i64::MIN, i64::MAX))?;
    let latest = Timestamp::MAX.unix_micros() as i64;
    let at = |micros: i64| Timestamp::from_unix_micros(micros.saturating_sub(UNIX_EPOCH).clamp(1, latest - 1) as u64);
    // A timestamp is finer than a microsecond, so the range takes in the microseconds on either side.
    Some(at(first.saturating_sub(1))..=at(last.saturating_add(1)))
}

/// The least and greatest values that comparisons with fixed values let through. The filter still checks them all.
async fn bounds(conditions: &[Expr], column: ColumnRef, frame: Frame<'_>) -> (i64, i64) {
    let is_column = |expr: &Expr| matches!(expr.op, Op::Field(_, field) if field == column);
    let is_fixed = |expr: &Expr| !expr.is_volatile() && !expr.any(&|part| matches!(part.op, Op::Field(..)));
    let (mut first, mut last, mut unvisited) = (i64::MIN, i64::MAX, Vec::from_iter(conditions));
    while let Some(condition) = unvisited.pop() {
        if condition.op == Op::And {
            unvisited.extend(&condition.arguments);
        }
        let found = condition.comparisons().into_iter().find(|(left, _, right)| is_column(left) && is_fixed(right));
        let Some((_, comparison, bound)) = found else { continue };

        // If it fails, the filter says so when a row gets that far.
        let Ok(Value::Int(bound) | Value::TimestampTz(bound)) = frame.evaluate(bound, &[]).await else { continue };
        match comparison {
            Comparison::NotEqual => {}
            Comparison::Equal => (first, last) = (first.max(bound), last.min(bound)),
            Comparison::Less => last = last.min(bound.saturating_sub(1)),
            Comparison::LessOrEqual => last = last.min(bound),
            Comparison::Greater => first = first.max(bound.saturating_add(1)),
            Comparison::GreaterOrEqual => first = first.max(bound),
        }
    }
    (first, last)
}
