//! What a replica does for another's scan: it drops the rows that fail the filter or can have no partner in a hash
//! join, and may reduce the rest to partial aggregates or to the first few in some order.
//!
//! A row on which an expression fails is let through, so that the error is raised only if the query gets that far.

use super::Row;
use super::batches::row_bytes;
use super::evaluate::{Evaluator, Memo};
use super::revision::Reviser;
use super::sort::compare;
use crate::functions::{Accumulator, Aggregate, NoSettings, SessionContext};
use crate::tree::{Expr, Op, SortKey};
use crate::write::ChildFilter;
use crate::yielding::Turn;
use bytes::Bytes;
use henge_base::{Error, Result, err};
use henge_catalog::Catalog;
use henge_catalog::rows::RowDecoder;
use henge_entity::serve::{Pushdown, ShardServer};
use henge_storage::bloom::{Filter, KeyHash};
use henge_storage::codec::{decode_compact, encode};
use henge_value::key::{self, KeyOrder};
use henge_value::{Value, Zone};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Raise it with any change to these types, to `Expr`, or to the meaning of a partial aggregate.
pub const SPEC_VERSION: u8 = 3;
const SUMMARY_BYTES_MAX: usize = 1 << 20;
const ACCUMULATOR_BYTES: usize = 64;
/// A join filter that has let so many rows in a row through is not worth testing for the rest of a request.
const FUTILE_TESTS_MAX: usize = 64;

/// Its expressions use only constants and the table's columns.
#[derive(Serialize, Deserialize)]
pub struct PushdownSpec {
    pub decoder: RowDecoder,
    pub filter: Vec<Expr>,
    pub join_filter: Option<JoinFilter>,
    pub reduction: Option<Reduction>,
    pub zone: String,
    pub styles: henge_value::Styles,
    pub transaction_micros: u64,
}

/// The keys in a join's hash table, and how to find a row's key.
#[derive(Serialize, Deserialize)]
pub struct JoinFilter {
    pub keys: Vec<Expr>,
    pub held: Filter,
}

/// Equal values have one encoding, on every node. `buffer` is only room to work in.
pub fn join_key_hash(values: &[Value], buffer: &mut Vec<u8>) -> KeyHash {
    buffer.clear();
    values.iter().for_each(|value| key::encode(value, KeyOrder::ASCENDING, buffer));
    KeyHash::of(buffer)
}

#[derive(Serialize, Deserialize)]
pub enum Reduction {
    /// Each call has its arguments, and its FILTER if any.
    Groups {
        keys: Vec<Expr>,
        calls: Vec<(Aggregate, Vec<Expr>, Option<Expr>)>,
    },
    First {
        order: Vec<SortKey>,
        count: usize,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// How many rows passed the filter and are not sent as they are.
    pub rows_reduced: u64,
    /// Each key, with every call's partial aggregate.
    pub groups: Vec<(Row, Vec<Row>)>,
    /// As stored.
    pub first_rows: Vec<Bytes>,
}

struct PushdownRunner {
    spec: PushdownSpec,
    context: SessionContext,
    /// For the columns that the filter tests, and for the others.
    decoders: (RowDecoder, RowDecoder),
    row: Row,
    /// The row's keys, and for each call its arguments unless FILTER rejects it.
    key: Row,
    arguments: Vec<(bool, Row)>,
    encoded_key: Vec<u8>,
    futile_tests: usize,
    groups: FxHashMap<Row, usize>,
    accumulators: Vec<Box<dyn Accumulator>>,
    /// Candidates by their sort keys. The first `count` are in order once `is_sorted`.
    first_rows: Vec<(Row, Bytes)>,
    is_sorted: bool,
    rows_reduced: u64,
    summary_bytes: usize,
    turn: Turn,
    failure: Option<Error>,
}

pub fn make_pushdown(server: &ShardServer, spec: &[u8]) -> Option<Box<dyn Pushdown>> {
    if let Some(filter) = ChildFilter::of_spec(spec) {
        return Some(Box::new(filter));
    } else if let Some(reviser) = Reviser::of_spec(server, spec) {
        return Some(Box::new(reviser));
    }
    let spec: PushdownSpec = decode_compact(spec.strip_prefix(&[SPEC_VERSION])?).ok()?;
    let context = context_at_replica(server, &spec.zone, spec.styles, spec.transaction_micros)?;
    let join_keys = spec.join_filter.iter().flat_map(|join_filter| &join_filter.keys);
    Some(Box::new(PushdownRunner {
        row: vec![Value::Null; spec.decoder.width()],
        decoders: split(&spec.decoder, spec.filter.iter().chain(join_keys)),
        spec,
        context,
        key: Row::new(),
        arguments: Vec::new(),
        encoded_key: Vec::new(),
        futile_tests: 0,
        groups: FxHashMap::default(),
        accumulators: Vec::new(),
        first_rows: Vec::new(),
        is_sorted: false,
        rows_reduced: 0,
        summary_bytes: 0,
        turn: Turn::begin(),
        failure: None,
    }))
}

/// All that portable expressions may use of a session.
pub fn context_at_replica(
    server: &ShardServer,
    zone: &str,
    styles: henge_value::Styles,
    transaction_micros: u64,
) -> Option<SessionContext> {
    Some(SessionContext {
        calls: Default::default(),
        zone: Zone::parse(zone).ok()?,
        styles,
        transaction_micros,
        statement_micros: transaction_micros,
        role: 0,
        session_role: 0,
        database: 0,
        search_path: Arc::default(),
        backend_pid: 0,
        entity_group: None,
        settings: Arc::new(NoSettings),
        catalog: Catalog::of(server.cached_metadata()),
        statistics: Arc::default(),
        env: server.env().clone(),
    })
}

/// Decoders for the columns that `filter` tests, and for the others.
pub fn split<'a>(decoder: &RowDecoder, filter: impl IntoIterator<Item = &'a Expr>) -> (RowDecoder, RowDecoder) {
    let mut tested = BTreeSet::new();
    for condition in filter {
        condition.visit(&mut |part| {
            if let Op::Field(place, _) = part.op {
                tested.insert(place);
            }
        });
    }
    let others = (0..decoder.width()).filter(|position| !tested.contains(position)).collect();
    (decoder.only(&tested), decoder.only(&others))
}

impl PushdownRunner {
    /// Whether the row passes the filter. If so, leaves in `key` and `arguments` what the reduction needs of it.
    fn evaluate(&mut self, stored: &[u8]) -> Option<bool> {
        let Self { spec, context, decoders: (tested, others), row, key, arguments, encoded_key, futile_tests, .. } =
            self;
        let join_filter = spec.join_filter.as_ref().filter(|_| *futile_tests < FUTILE_TESTS_MAX);
        if spec.filter.is_empty() && join_filter.is_none() && spec.reduction.is_none() {
            return Some(true);
        }
        tested.decode_into(stored, row).ok()?;
        let mut evaluator =
            Evaluator { context, parameters: &[], once: &[], outer: &[], row, memo: &mut Memo::default() };
        for condition in &spec.filter {
            if !evaluator.holds(condition).ok()? {
                return Some(false);
            }
        }
        if let Some(JoinFilter { keys, held }) = join_filter {
            key.clear();
            for expr in keys {
                key.push(evaluator.value(expr).ok()?);
            }
            let may_match = held.may_hold(join_key_hash(key, encoded_key));
            *futile_tests = if may_match { *futile_tests + 1 } else { 0 };
            return Some(may_match);
        }

        if spec.reduction.is_some() {
            others.decode_into(stored, row).ok()?;
        }
        let mut evaluator =
            Evaluator { context, parameters: &[], once: &[], outer: &[], row, memo: &mut Memo::default() };
        key.clear();
        match &spec.reduction {
            None => {}
            Some(Reduction::First { order, .. }) => {
                for part in order {
                    key.push(evaluator.value(&part.expr).ok()?);
                }
            }
            Some(Reduction::Groups { keys, calls }) => {
                for expr in keys {
                    key.push(evaluator.value(expr).ok()?);
                }
                arguments.resize(calls.len(), Default::default());
                for ((_, exprs, filter), (is_wanted, values)) in calls.iter().zip(arguments) {
                    *is_wanted = filter.as_ref().map_or(Some(true), |it| Some(evaluator.value(it).ok()?.is_true()))?;
                    values.clear();
                    for expr in exprs.iter().filter(|_| *is_wanted) {
                        values.push(evaluator.value(expr).ok()?);
                    }
                }
            }
        }
        Some(true)
    }

    fn reduce(&mut self, stored: &[u8]) -> Result<()> {
        self.rows_reduced += 1;
        match &self.spec.reduction {
            None => {}
            Some(Reduction::Groups { calls, .. }) => {
                let only_group = (self.key.is_empty() && !self.groups.is_empty()).then_some(0);
                let first = only_group.or_else(|| self.groups.get(&self.key).copied()).unwrap_or_else(|| {
                    self.summary_bytes += row_bytes(&self.key) + calls.len() * ACCUMULATOR_BYTES;
                    self.summary_bytes += self.arguments.iter().map(|(_, values)| row_bytes(values)).sum::<usize>();
                    self.groups.insert(self.key.clone(), self.accumulators.len());
                    self.accumulators.extend(calls.iter().map(|(function, ..)| function.start()));
                    self.accumulators.len() - calls.len()
                });
                for (accumulator, (is_wanted, values)) in self.accumulators[first..].iter_mut().zip(&self.arguments) {
                    if *is_wanted {
                        accumulator.add(values, &self.context)?;
                    }
                }
            }
            Some(Reduction::First { order, count }) => {
                let last = self.first_rows.get(count - 1).filter(|_| self.is_sorted);
                if last.is_none_or(|(last, _)| compare(order, &self.key, last).is_lt()) {
                    self.summary_bytes += stored.len();
                    self.first_rows.push((self.key.clone(), Bytes::copy_from_slice(stored)));
                }
                if self.first_rows.len() >= 2 * count {
                    self.drop_late_rows();
                }
            }
        }
        Ok(())
    }

    fn drop_late_rows(&mut self) {
        if let Some(Reduction::First { order, count }) = &self.spec.reduction {
            self.first_rows.sort_by(|(left, _), (right, _)| compare(order, left, right));
            self.first_rows.truncate(*count);
            self.summary_bytes = self.first_rows.iter().map(|(_, row)| row.len()).sum();
            self.is_sorted = true;
        }
    }

    fn apply(&mut self, stored: &[u8]) -> Result<bool> {
        match self.evaluate(stored) {
            Some(true) if self.spec.reduction.is_some() => self.reduce(stored).map(|()| false),
            passes => Ok(passes.unwrap_or(true)),
        }
    }
}

impl Pushdown for PushdownRunner {
    fn lets_through(&mut self, stored: &[u8]) -> bool {
        // A fault in one query's function must not stop a node that only holds its rows.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.apply(stored)));
        outcome.unwrap_or_else(|_| Err(err!(INTERNAL_ERROR, "a replica could not evaluate the query"))).unwrap_or_else(
            |error| {
                self.failure = Some(error);
                false
            },
        )
    }

    fn is_full(&self) -> bool {
        self.summary_bytes >= SUMMARY_BYTES_MAX || self.failure.is_some() || self.turn.is_over()
    }

    fn summary(mut self: Box<Self>) -> Result<Bytes> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.rows_reduced == 0 {
            return Ok(Bytes::new());
        }
        self.drop_late_rows();
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_unstable_by_key(|(_, first)| *first);
        let calls = self.arguments.len();
        let partials =
            |first: usize| self.accumulators[first..first + calls].iter().flat_map(|it| it.partial()).collect();
        let first_rows: Vec<_> = self.first_rows.into_iter().map(|(_, row)| row).collect();
        let summary = Summary {
            rows_reduced: self.rows_reduced - first_rows.len() as u64,
            groups: groups.into_iter().map(|(key, first)| (key, partials(first))).collect(),
            first_rows,
        };
        Ok(encode(&summary).into())
    }
}
