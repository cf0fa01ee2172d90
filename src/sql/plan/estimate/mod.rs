//! How many rows there will be. Nothing here bears on results, only on the choice among plans.
//!
//! The [`Estimator`] traces each column of a statement to the statistics of the stored column that it comes from. For
//! a table without statistics it guesses from the keys. [`selectivity`] turns conditions into shares of rows, and
//! [`assumptions`] records what those shares rested on, so that a cached plan can tell when it no longer suits.
//!
//! A plan's shape can be seen, and so can its speed. If a table's rows are hidden from the role, its common values and
//! histograms are therefore left unread, and the plan does not depend on whether some value occurs.

pub mod assumptions;
mod selectivity;

use super::cost::Estimate;
use crate::functions::SessionContext;
use crate::stack::with_stack;
use crate::statistics::{self, ColumnStatistics, TableStatistics};
use crate::tree::{ColumnRef, Expr, Node, NodeKind, Op, Step, TableRead};
use assumptions::{Assumptions, Known, Probe};
use henge_base::Oid;
use henge_catalog::{Column, ConstraintKind, KeySource, Table};
use henge_value::{DataType, Value};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

// Guesses, for want of statistics.
const ROOT_TABLE_ROWS: f64 = 10_000.0;
const CHILD_TABLE_ROWS: f64 = 100_000.0;
/// The rows of one table in one entity group, or with one value in an index.
pub const GROUP_ROWS: f64 = 20.0;
/// A list, function or working table of unknown length.
pub const LIST_ROWS: f64 = 10.0;
const DISTINCT_VALUES: f64 = 200.0;
const NULL_SHARE: f64 = 0.05;

/// What is known of a stored column.
#[derive(Clone)]
struct Source {
    /// Tells apart the tables of a statement, even two readings of one.
    relation: ColumnRef,
    table_rows: f64,
    distinct: f64,
    null_share: f64,
    values: Option<Arc<ColumnStatistics>>,
}

/// What a subquery gives and costs.
#[derive(Clone, Copy)]
pub struct SubqueryEstimate {
    pub rows: f64,
    pub call_cost: f64,
    /// The most that any number of calls cost together.
    pub cost_max: f64,
}

pub struct Estimator<'a> {
    known: Known<'a>,
    remote_share: f64,
    /// By table id: its storage id, and its statistics.
    tables: BTreeMap<Oid, (Oid, Option<Arc<TableStatistics>>)>,
    columns: BTreeMap<ColumnRef, Source>,
    pub subqueries: BTreeMap<usize, SubqueryEstimate>,
    probes: RefCell<Vec<Probe>>,
    /// The conditions that have been tried on a column's values, which is slow.
    tried: RefCell<Vec<(Expr, Option<f64>)>>,
    epoch: u64,
}

impl<'a> Estimator<'a> {
    /// `parameters` is empty if their values are not known.
    pub fn new(context: &'a SessionContext, parameters: &'a [Value]) -> Self {
        Self {
            known: Known { context, parameters },
            epoch: context.statistics.epoch(),
            remote_share: context.statistics.remote_share(),
            tables: BTreeMap::new(),
            columns: BTreeMap::new(),
            subqueries: BTreeMap::new(),
            probes: RefCell::default(),
            tried: RefCell::default(),
        }
    }

    /// Traces the columns of a tree to their sources.
    pub fn learn(&mut self, node: &Node, is_hidden: bool) {
        let is_hidden = is_hidden || matches!(node.kind, NodeKind::Barrier);
        with_stack(|| node.inputs.iter().for_each(|input| self.learn(input, is_hidden)));

        let definitions = match &node.kind {
            NodeKind::Table(read) => return self.learn_table(read, is_hidden),
            NodeKind::Step(Step::Compute(items) | Step::Project(items)) => items,
            NodeKind::Step(Step::Aggregate(aggregation)) => &aggregation.keys,
            _ => return,
        };
        for (column, expr) in definitions {
            if let Some(source) = self.source(expr).cloned() {
                self.columns.insert(*column, source);
            }
        }
    }

    fn learn_table(&mut self, read: &TableRead, is_hidden: bool) {
        let (context, table) = (self.known.context, &read.table);
        self.tables.entry(table.id).or_insert_with(|| (table.storage, context.statistics.of(table.storage)));
        let (statistics, table_rows) = (self.statistics(table).cloned(), self.table_rows(table));
        let shows_values = !is_hidden && statistics::are_visible(context, table);

        for (column, stored) in read.columns.iter().zip(&table.columns) {
            let known = statistics.as_ref().and_then(|statistics| statistics.column(stored));
            let source = Source {
                relation: read.columns[0],
                table_rows,
                distinct: known.map_or_else(|| guess_distinct(table, stored, table_rows), |it| it.distinct).max(1.0),
                null_share: known.map_or(if stored.not_null { 0.0 } else { NULL_SHARE }, |it| it.null_share),
                values: known.filter(|_| shows_values).cloned(),
            };
            self.columns.insert(*column, source);
        }
    }

    fn source(&self, expr: &Expr) -> Option<&Source> {
        self.columns.get(&expr.as_column()?)
    }

    /// A table that was empty when it was sampled says nothing of what it will hold.
    pub fn statistics(&self, table: &Table) -> Option<&Arc<TableStatistics>> {
        self.tables.get(&table.id)?.1.as_ref().filter(|statistics| statistics.rows > 0.0)
    }

    pub fn has_any_statistics(&self) -> bool {
        self.tables.values().any(|(_, statistics)| statistics.is_some())
    }

    pub fn table_rows(&self, table: &Table) -> f64 {
        let guess = if table.root.is_some() { CHILD_TABLE_ROWS } else { ROOT_TABLE_ROWS };
        self.statistics(table).map_or(guess, |statistics| statistics.rows.max(1.0))
    }

    pub fn remote_share(&self) -> f64 {
        self.remote_share
    }

    /// How many values an expression takes. One of several columns is taken to be as varied as the most varied.
    fn distinct(&self, expr: &Expr) -> Option<f64> {
        if expr.data_type == DataType::BOOL && expr.as_column().is_none() {
            return Some(2.0);
        }
        let mut most = 1.0_f64;
        for column in expr.columns() {
            most = most.max(self.columns.get(&column)?.distinct);
        }
        Some(most)
    }

    /// How many groups `rows` rows form by these keys.
    pub fn groups<'e>(&self, keys: impl IntoIterator<Item = &'e Expr>, rows: f64) -> f64 {
        // The columns of one table have no more combinations than it has rows.
        let (mut by_relation, mut combinations) = (BTreeMap::new(), 1.0);
        for key in keys {
            match self.source(key) {
                Some(source) => {
                    let product = by_relation.entry(source.relation).or_insert(1.0);
                    *product = source.table_rows.min(*product * source.distinct);
                }
                None => combinations *= self.distinct(key).unwrap_or(DISTINCT_VALUES),
            }
        }
        (combinations * by_relation.values().product::<f64>()).min(rows).max(1.0)
    }

    /// The value of a LIMIT or OFFSET, or the length of an array.
    pub fn count(&self, expr: &Expr) -> f64 {
        match expr.op {
            Op::Array => expr.arguments.len() as f64,
            Op::Subquery { id, .. } if expr.data_type.is_array => {
                self.subqueries.get(&id).map_or(LIST_ROWS, |it| it.rows)
            }
            _ => self.measure(Probe::count(expr)).unwrap_or(LIST_ROWS),
        }
    }

    /// How many rows a set-returning function gives for each call.
    pub fn set_rows(&self, name: &str, arguments: &[Expr]) -> f64 {
        match (name, arguments) {
            ("unnest", [array]) => self.count(array),
            ("generate_series", [first, last]) => match (first.as_constant(), last.as_constant()) {
                (Some(Value::Int(first)), Some(Value::Int(last))) => *last as f64 - *first as f64 + 1.0,
                _ => LIST_ROWS,
            },
            _ => LIST_ROWS,
        }
    }

    /// What the correlated subqueries in these expressions cost for so many rows.
    pub fn subquery_cost<'e>(&self, all: impl IntoIterator<Item = &'e Expr>, rows: f64) -> f64 {
        let mut cost = 0.0;
        for expr in all.into_iter().filter(|_| !self.subqueries.is_empty()) {
            expr.visit(&mut |part| {
                if let (Op::Subquery { id, .. }, false) = (&part.op, part.arguments.is_empty()) {
                    cost += self.subqueries.get(id).map_or(0.0, |it| it.cost_max.min(rows * it.call_cost));
                }
            });
        }
        cost
    }

    pub fn shared(&self, id: usize) -> Option<Estimate> {
        self.subqueries.get(&id).map(|it| Estimate { rows: it.rows, cost: it.call_cost, startup: it.call_cost })
    }

    /// Measures, and remembers to do so again if the result may differ from one run to the next.
    fn measure(&self, probe: Probe) -> Option<f64> {
        const PROBES_MAX: usize = 32;
        let (measured, mut probes) = (probe.measure(self.known), self.probes.borrow_mut());
        if probes.len() < PROBES_MAX && probe.may_vary() && !probes.contains(&probe) {
            probes.push(probe);
        }
        measured
    }

    /// Also asks for the statistics that were lacking.
    pub fn into_assumptions(self) -> Assumptions {
        for (table, _) in self.tables.iter().filter(|(_, (_, statistics))| statistics.is_none()) {
            self.known.context.statistics.note_wanted(*table);
        }
        Assumptions::new(self.epoch, self.remote_share, self.tables.into_values().collect(), self.probes.into_inner())
    }
}

/// A key has a value for each row, and a column that leads an index or refers to another table one for every few.
fn guess_distinct(table: &Table, column: &Column, rows: f64) -> f64 {
    let indexes = table.indexes.iter().filter(|index| index.keys[0].source == KeySource::Column(column.id));
    let mut is_unique = indexes.clone().map(|index| index.unique && index.keys.len() == 1);
    let is_reference = table.constraints.iter().any(|constraint| match &constraint.kind {
        ConstraintKind::ForeignKey(key) => key.columns[0] == column.id,
        _ => false,
    });
    let leads_key = table.key[0].column == column.id;

    if column.data_type == DataType::BOOL {
        2.0
    } else if leads_key && table.key.len() == 1 || is_unique.any(|is_unique| is_unique) {
        rows
    } else if leads_key || is_reference || indexes.count() > 0 {
        rows / GROUP_ROWS
    } else {
        DISTINCT_VALUES.min(rows)
    }
}
