//! `pg_stat_statements`: what the statements of each [shape](super::shape) have cost.
//!
//! Each node counts those that succeed in its own sessions, in memory. A reader asks every node for its counts and adds
//! them up, so counting sends no message and writes nothing. No constant is kept, in a text or in a plan.

use super::prepared::Parsed;
use super::shape::Shape;
use super::{Engine, Session};
use crate::context::SessionContext;
use crate::execute::Row;
use crate::parse::{Command, Statement};
use crate::plan::{Prepared, explain};
use futures::future::BoxFuture;
use henge_base::Oid;
use henge_entity::Reach;
use henge_storage::codec::{decode_compact, encode};
use henge_value::Value;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

/// Sessions that run different statements seldom wait for one another.
const PARTITIONS: usize = 16;
/// A partition that is full forgets the quarter of its shapes that have taken the least time.
const SHAPES_PER_PARTITION: usize = 256;

/// What the running statement has done so far.
#[derive(Default)]
pub(super) struct Usage {
    pub plan: Option<Arc<Prepared>>,
    pub rows: u64,
    pub retries: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StatementKey {
    /// The role that logged in.
    pub user: Oid,
    pub database: Oid,
    pub shape: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StatementTotals {
    pub key: StatementKey,
    pub text: String,
    /// That of the slowest call. It is empty if the statement has none.
    pub plan: String,
    pub calls: u64,
    pub rows: u64,
    pub retries: u64,
    /// The calls whose plans were not confined to one entity group.
    pub cross_group_calls: u64,
    pub total_ms: f64,
    squared_ms: f64,
    min_ms: f64,
    max_ms: f64,
}

impl StatementTotals {
    fn absorb(&mut self, other: Self) {
        if other.max_ms > self.max_ms {
            self.plan = other.plan;
        }
        self.calls += other.calls;
        self.rows += other.rows;
        self.retries += other.retries;
        self.cross_group_calls += other.cross_group_calls;
        self.total_ms += other.total_ms;
        self.squared_ms += other.squared_ms;
        self.min_ms = self.min_ms.min(other.min_ms);
        self.max_ms = self.max_ms.max(other.max_ms);
    }

    /// In the order of the system table's columns.
    fn into_row(self) -> Row {
        let (calls, count) = (self.calls as f64, |count: u64| Value::Int(count as i64));
        let mean_ms = self.total_ms / calls;
        vec![
            self.key.user.into(),
            self.key.database.into(),
            true.into(),
            Value::Int(self.key.shape.cast_signed()),
            self.text.into(),
            count(self.calls),
            self.total_ms.into(),
            self.min_ms.into(),
            self.max_ms.into(),
            mean_ms.into(),
            (self.squared_ms / calls - mean_ms * mean_ms).max(0.0).sqrt().into(),
            count(self.rows),
            count(self.retries),
            (self.cross_group_calls as f64 / calls).into(),
            Some(self.plan).filter(|plan| !plan.is_empty()).into(),
        ]
    }
}

/// What one node asks of the others.
#[derive(Serialize, Deserialize)]
enum Question {
    Totals,
    Reset,
}

/// Puts a question to the [`StatementLog`] of each other node, and returns the answers that come.
pub type AskOtherNodes = Box<dyn Fn(Vec<u8>) -> BoxFuture<'static, Vec<Vec<u8>>> + Send + Sync>;

/// One node's counts.
#[derive(Default)]
pub struct StatementLog([Mutex<FxHashMap<StatementKey, StatementTotals>>; PARTITIONS]);

impl StatementLog {
    fn count(&self, user: Oid, database: Oid, shape: &Shape, usage: &Usage, elapsed: Duration) {
        let (key, ms) = (StatementKey { user, database, shape: shape.id }, elapsed.as_secs_f64() * 1e3);
        let crosses_groups = |plan: &Prepared| plan.reach == Reach::ManyGroups && !plan.objects.is_empty();
        let call = StatementTotals {
            key,
            calls: 1,
            rows: usage.rows,
            retries: usage.retries,
            cross_group_calls: usage.plan.as_deref().is_some_and(crosses_groups).into(),
            total_ms: ms,
            squared_ms: ms * ms,
            min_ms: ms,
            max_ms: ms,
            ..StatementTotals::default()
        };
        let partition = &self.0[(shape.id ^ u64::from(user)) as usize % PARTITIONS];
        if let Some(totals) = partition.lock().get_mut(&key).filter(|totals| ms <= totals.max_ms) {
            return totals.absorb(call);
        }

        // Few calls are the first or the slowest yet. Their plans are written out with no lock held.
        let plan = usage.plan.as_deref().map(explain::without_constants).unwrap_or_default();
        let call = StatementTotals { text: String::from(&*shape.text), plan, ..call };
        let mut partition = partition.lock();
        if let Some(totals) = partition.get_mut(&key) {
            return totals.absorb(call);
        }
        if partition.len() >= SHAPES_PER_PARTITION {
            let mut costs: Vec<_> = partition.values().map(|totals| (totals.total_ms, totals.key)).collect();
            costs.sort_unstable_by(|(left, _), (right, _)| left.total_cmp(right));
            for (_, cheap) in &costs[..SHAPES_PER_PARTITION / 4] {
                partition.remove(cheap);
            }
        }
        partition.insert(key, call);
    }

    /// Answers a node, which may be this one.
    pub fn answer(&self, question: &[u8]) -> Vec<u8> {
        let mut all: Vec<StatementTotals> = Vec::new();
        match decode_compact::<Question>(question) {
            Ok(Question::Totals) => self.0.iter().for_each(|part| all.extend(part.lock().values().cloned())),
            Ok(Question::Reset) => self.0.iter().for_each(|part| part.lock().clear()),
            Err(error) => tracing::debug!(%error, "cannot read a question about statements"),
        }
        encode(&all)
    }
}

impl Session {
    /// Counts a statement that has just succeeded. An EXECUTE counts under the text of its PREPARE.
    pub(super) fn count_usage(&self, parsed: &Parsed, usage: &Usage) {
        let named = |name: &str| self.statements.get(name).and_then(|statement| statement.parsed.as_deref());
        let counted = match &parsed.statement {
            Statement::Command(Command::Prepare { name, .. }) => {
                if let (Some(named), Some(shape)) = (named(name), parsed.shape.get()) {
                    named.shape.get_or_init(|| shape.clone());
                }
                return;
            }
            Statement::Command(Command::Execute { name, .. }) => named(name).unwrap_or(parsed),
            _ => parsed,
        };
        if let Some(shape) = counted.shape.get() {
            let (handle, elapsed) = (&self.handle, self.finished - self.started);
            handle.engine.0.statement_log.count(handle.user.id, handle.database.id, shape, usage, elapsed);
        }
    }
}

impl Engine {
    pub fn statement_log(&self) -> Arc<StatementLog> {
        self.0.statement_log.clone()
    }

    pub fn reach_other_nodes_with(&self, ask: AskOtherNodes) {
        self.0.ask_other_nodes.get_or_init(|| ask);
    }

    async fn ask_nodes(&self, question: Question) -> Vec<Vec<u8>> {
        let question = encode(&question);
        let mut answers = vec![self.0.statement_log.answer(&question)];
        if let Some(ask) = self.0.ask_other_nodes.get() {
            answers.extend(ask(question).await);
        }
        answers
    }

    /// The totals of all nodes that answer, the costliest first.
    pub fn costliest_statements(&self) -> BoxFuture<'_, Vec<StatementTotals>> {
        Box::pin(async move {
            let mut merged = BTreeMap::<StatementKey, StatementTotals>::new();
            for answer in self.ask_nodes(Question::Totals).await {
                for totals in decode_compact::<Vec<StatementTotals>>(&answer).unwrap_or_default() {
                    match merged.entry(totals.key) {
                        Entry::Vacant(place) => _ = place.insert(totals),
                        Entry::Occupied(known) => known.into_mut().absorb(totals),
                    }
                }
            }
            let mut all: Vec<_> = merged.into_values().collect();
            all.sort_by(|left, right| right.total_ms.total_cmp(&left.total_ms));
            all
        })
    }

    /// Those of the roles whose privileges the asker has.
    pub(super) async fn statement_rows(&self, asker: &SessionContext) -> Vec<Row> {
        let mut all = self.costliest_statements().await;
        // The counts are of all the tenants that a role serves.
        all.retain(|totals| {
            asker.entity_group.is_none() && asker.catalog.has_privileges_of(asker.role, totals.key.user)
        });
        all.into_iter().map(StatementTotals::into_row).collect()
    }

    pub(super) async fn reset_statements(&self) {
        self.ask_nodes(Question::Reset).await;
    }
}
