//! Writes the spec for a scan's [pushdown](super::pushdown_runner): as much of its filter, and of the work of the operator above
//! it, as gives the same result on any node.

use super::Row;
use super::frame::Frame;
use super::pushdown_runner::{JoinFilter, PushdownSpec, Reduction, SPEC_VERSION};
use crate::functions::Volatility;
use crate::plan::Scan;
use crate::tree::{AggregateCall, Aggregation, ColumnRef, Definition, Expr, Op, SortKey, Test};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::Result;
use henge_storage::bloom::Filter;
use henge_storage::codec::encode;
use henge_value::Base;
use std::collections::BTreeSet;

/// A spec goes with every request of a scan.
const SPEC_BYTES_MAX: usize = 256 << 10;
const EXPRESSION_DEPTH_MAX: usize = 24;
const EXPRESSION_PARTS_MAX: usize = 2000;
const FIRST_ROWS_MAX: usize = 2048;

/// Takes a group's key and its calls' partial aggregates.
pub type Merge<'a> = Box<dyn Fn(Row, Vec<Row>) -> Result<()> + Send + Sync + 'a>;

/// What the operator above a scan will make of its rows.
pub enum Purpose<'a> {
    Aggregate(&'a Aggregation, Merge<'a>),
    First(&'a [SortKey], usize),
    /// A hash join, which has no use for a row unless the filter may hold these values of it.
    Join(Vec<&'a Expr>, Filter),
}

pub struct Consumer<'a> {
    pub purpose: Purpose<'a>,
    /// The steps in between, from the top: how many of its input's columns each keeps, and those that it adds.
    pub steps: Vec<(usize, &'a [Definition])>,
}

impl Consumer<'_> {
    pub fn is_join(&self) -> bool {
        matches!(self.purpose, Purpose::Join(..))
    }

    /// Whether its result has the same rows in whatever order its input comes, ties in a sort aside.
    pub fn ignores_order(&self) -> bool {
        let is_divisible = |(_, call): &(_, AggregateCall)| {
            // A sum of floats is rounded at each step.
            let is_rounded = matches!(call.function.name, "sum" | "avg")
                && matches!(call.function.result.base, Base::Float4 | Base::Float8);
            !call.distinct && call.order.is_empty() && !is_rounded && call.function.start().partial().is_some()
        };
        match self.purpose {
            Purpose::Aggregate(aggregation, _) => aggregation.calls.iter().all(is_divisible),
            Purpose::First(..) => true,
            Purpose::Join(..) => false,
        }
    }
}

/// `None` if the replicas could do nothing for this scan.
pub async fn spec(scan: &Scan, consumer: Option<&Consumer<'_>>, frame: Frame<'_>) -> Option<Bytes> {
    // A volatile condition must see every row that it would have.
    if scan.filter.iter().any(Expr::is_volatile) {
        return None;
    }
    let (mut writer, mut filter) = (Writer { frame, columns: BTreeSet::new(), parts: 0 }, Vec::new());
    for condition in &scan.filter {
        filter.extend(writer.portable(condition, &[], 0).await);
    }
    let reduction = match consumer {
        // A summary cannot be corrected for the transaction's own writes.
        Some(consumer)
            if consumer.ignores_order() && filter.len() == scan.filter.len() && !frame.run.reader.has_writes() =>
        {
            writer.reduction(consumer).await
        }
        _ => None,
    };
    let join_filter = match consumer {
        Some(Consumer { purpose: Purpose::Join(keys, held), steps }) => {
            writer.all_portable(keys.clone(), steps).await.map(|keys| JoinFilter { keys, held: held.clone() })
        }
        _ => None,
    };
    if filter.is_empty() && join_filter.is_none() && reduction.is_none() {
        return None;
    }
    let context = frame.session();
    let spec = PushdownSpec {
        decoder: scan.decoder.only(&writer.columns),
        filter,
        join_filter,
        reduction,
        zone: context.zone.name().to_owned(),
        styles: context.styles,
        transaction_micros: context.transaction_micros,
    };
    Some(Bytes::from(encode(&(SPEC_VERSION, spec)))).filter(|bytes| bytes.len() <= SPEC_BYTES_MAX)
}

/// Expressions over a table's row in a form that any node can evaluate, if all have one.
pub async fn portable(exprs: Vec<&Expr>, frame: Frame<'_>) -> Option<Vec<Expr>> {
    Writer { frame, columns: BTreeSet::new(), parts: 0 }.all_portable(exprs, &[]).await
}

struct Writer<'a> {
    frame: Frame<'a>,
    /// The positions of the table's columns that the spec reads.
    columns: BTreeSet<usize>,
    parts: usize,
}

impl Writer<'_> {
    async fn reduction(&mut self, Consumer { purpose, steps }: &Consumer<'_>) -> Option<Reduction> {
        match *purpose {
            Purpose::First(keys, count) => {
                let exprs = self.all_portable(keys.iter().map(|key| &key.expr).collect(), steps).await?;
                let order = exprs.into_iter().zip(keys).map(|(expr, key)| SortKey { expr, order: key.order }).collect();
                (1..=FIRST_ROWS_MAX).contains(&count).then_some(Reduction::First { order, count })
            }
            Purpose::Aggregate(Aggregation { keys, calls: wanted, sets: None }, _) => {
                let mut calls = Vec::new();
                for (_, call) in wanted {
                    let arguments = self.all_portable(call.arguments.iter().collect(), steps).await?;
                    let filter = self.all_portable(call.filter.iter().collect(), steps).await?.pop();
                    calls.push((call.function.clone(), arguments, filter));
                }
                let keys = self.all_portable(keys.iter().map(|(_, key)| key).collect(), steps).await?;
                Some(Reduction::Groups { keys, calls })
            }
            Purpose::Aggregate(..) | Purpose::Join(..) => None,
        }
    }

    async fn all_portable(&mut self, exprs: Vec<&Expr>, steps: &[(usize, &[Definition])]) -> Option<Vec<Expr>> {
        let mut portable = Vec::new();
        for expr in exprs {
            portable.push(self.portable(expr, steps, 0).await?);
        }
        Some(portable)
    }

    /// The expression in terms of the table's columns, with constants for all that is the same for every row.
    fn portable<'a>(
        &'a mut self,
        expr: &'a Expr,
        steps: &'a [(usize, &'a [Definition])],
        depth: usize,
    ) -> BoxFuture<'a, Option<Expr>> {
        Box::pin(async move {
            self.parts += 1;
            if depth > EXPRESSION_DEPTH_MAX || self.parts > EXPRESSION_PARTS_MAX {
                return None;
            }
            match expr.op {
                Op::Field(place, _) => {
                    for (number, (kept, added)) in steps.iter().enumerate() {
                        if let Some(added_place) = place.checked_sub(*kept) {
                            return self.portable(&added[added_place].1, &steps[number + 1..], depth + 1).await;
                        }
                    }
                    self.columns.insert(place);
                    Some(Expr::new(Op::Field(place, ColumnRef(0)), Vec::new(), expr.data_type))
                }
                Op::Constant(_) | Op::Parameter(_) | Op::Outer(..) | Op::Once(_) if !expr.is_volatile() => {
                    // If it fails, it will again when a row needs it.
                    Some(Expr::constant(self.frame.evaluate(expr, &[]).await.ok()?, expr.data_type))
                }
                _ if is_alike_everywhere(expr) => {
                    let mut arguments = Vec::new();
                    for argument in &expr.arguments {
                        arguments.push(self.portable(argument, steps, depth + 1).await?);
                    }
                    let has_stored_set = matches!(expr.op, Op::In { .. })
                        && arguments[1].as_constant().is_some_and(super::membership::is_stored);
                    (!has_stored_set).then(|| Expr::new(expr.op.clone(), arguments, expr.data_type))
                }
                _ => None,
            }
        })
    }
}

/// Whether the outermost operation depends on nothing but its arguments, the time zone and the transaction's time.
fn is_alike_everywhere(expr: &Expr) -> bool {
    let volatility = match &expr.op {
        Op::Function(function) | Op::Quantified { test: Test::Function(function), .. } if !function.hosted => {
            function.volatility
        }
        // A replica may have another catalog.
        Op::Cast(cast) if cast.needs_catalog() => return false,
        Op::Cast(cast) => cast.volatility,
        Op::Function(_) | Op::Quantified { test: Test::Function(_), .. } | Op::Subquery { .. } | Op::Once(_) => {
            return false;
        }
        _ => Volatility::Immutable,
    };
    let is_printed_by_session = |base: Base| {
        base.is_object_name() || matches!(base, Base::Record | Base::Composite(_) | Base::Enum(_) | Base::Interval)
    };
    let result = expr.data_type.base;
    let may_print = result.is_string() || matches!(result, Base::Json | Base::Jsonb);
    let mut arguments = expr.arguments.iter().map(|argument| argument.data_type.base);
    if may_print && arguments.clone().any(is_printed_by_session) {
        return false;
    }
    // Functions that read the catalog take or give its ids.
    let is_about_time = arguments.clone().chain([result]).any(|base| base == Base::TimestampTz);
    let is_about_catalog = result.is_oid() || arguments.any(Base::is_oid);
    volatility == Volatility::Immutable || (volatility == Volatility::Stable && is_about_time && !is_about_catalog)
}
