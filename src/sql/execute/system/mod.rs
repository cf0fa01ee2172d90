//! Reading system tables, and of each only the rows that the filters and joins above it can use.
//!
//! A *region* is a tree of filters and joins with system tables among its leaves. Before it runs, its leaves are worked
//! out one by one, the narrowest first. A leaf is narrowed by its own conditions, and by the values that leaves before
//! it have in the columns that it is joined on. The region then runs as planned, on those rows.
//!
//! Each step drops only rows that an equality above them would never match, so the result stays the same. It does not
//! depend on the order of the joins, of which the planner, having no statistics of these tables, knows little.

mod conditions;
mod region;

use super::batches::Output;
use super::frame::Frame;
use super::operators::{Demand, open};
use super::{Context, Row};
use crate::plan::explain::address;
use crate::plan::{Operator, Plan};
use crate::system::keys::{Key, KeyValue, Narrowing};
use crate::system::{PG_CATALOG, VirtualTable};
use crate::tree::{ColumnRef, Step};
use henge_base::{Oid, Result};
use parking_lot::Mutex;
use region::{Leaf, Region};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A leaf that is not a system table is run an extra time for its values, if it has no more rows than this.
const LIST_ROWS_MAX: usize = 10_000;

#[derive(Default)]
pub struct Regions {
    /// By address, the operators of the regions that are running, with the rows of leaves that have been worked out.
    running: Mutex<FxHashMap<usize, Option<Vec<Row>>>>,
    /// By OID, the tables that the statement has needed whole. A correlated subquery may need one for each outer row.
    whole: Mutex<FxHashMap<Oid, Arc<Vec<Row>>>>,
}

impl Regions {
    pub fn begins_at(&self, plan: &Plan) -> bool {
        matches!(plan.operator, Operator::Join(_) | Operator::Step(Step::Filter(_)))
            && !self.running.lock().contains_key(&address(plan))
            && plan.descendants().any(|plan| region::table_of(plan).is_some())
    }

    pub fn take_rows(&self, plan: &Plan) -> Option<Vec<Row>> {
        self.running.lock().get_mut(&address(plan))?.take()
    }
}

/// Ends a region however its operator ends, so that the next run of a correlated plan begins afresh.
struct Running<'a>(&'a Regions, &'a [&'a Plan]);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut running = self.0.running.lock();
        self.1.iter().for_each(|plan| _ = running.remove(&address(plan)));
    }
}

/// The values that columns must have for their rows to count.
type Known = BTreeMap<ColumnRef, BTreeSet<KeyValue>>;

fn restrict(known: &mut Known, column: ColumnRef, values: BTreeSet<KeyValue>) {
    known.entry(column).and_modify(|earlier| earlier.retain(|value| values.contains(value))).or_insert(values);
}

pub async fn run_region(
    regions: &Regions,
    plan: &Plan,
    frame: Frame<'_>,
    demand: Demand,
    output: &mut Output,
) -> Result<()> {
    let region = Region::of(plan);
    regions.running.lock().extend(region.operators.iter().map(|plan| (address(plan), None)));
    let _running = Running(regions, &region.operators);

    let mut known = Known::new();
    for condition in &region.conditions {
        if let Some((column, values)) = conditions::values_allowed(condition, frame).await {
            restrict(&mut known, region.origin(column), values);
        }
    }

    let mut waiting = Vec::from_iter(&region.leaves);
    while let Some((place, narrowing)) = choose(&region, &waiting, &known, frame) {
        let leaf = waiting.swap_remove(place);
        let Some(rows) = rows_of(leaf, &narrowing, &known, frame).await? else { continue };
        for (from, to) in &region.edges {
            let Some(position) = leaf.plan.columns.iter().position(|column| column == from) else { continue };
            let values = rows.iter().map(|row| &row[position]).filter(|value| !value.is_null());
            if let Some(values) = values.map(KeyValue::of).collect() {
                restrict(&mut known, *to, values);
            }
        }
        if leaf.table.is_some() {
            regions.running.lock().insert(address(leaf.plan), Some(rows));
        }
    }

    let mut rows = open(plan, frame, demand);
    while let Some(batch) = rows.next().await? {
        output.pass(batch, false).await;
    }
    Ok(())
}

/// The next leaf to work out. A list that is of use to no other is left until its rows are asked for.
fn choose(region: &Region, waiting: &[&Leaf], known: &Known, frame: Frame<'_>) -> Option<(usize, Narrowing)> {
    let is_waiting = |column: &ColumnRef| waiting.iter().any(|leaf| leaf.plan.columns.contains(column));
    let candidates = waiting.iter().enumerate().filter_map(|(place, leaf)| {
        let is_of_use = region.edges.iter().any(|(from, to)| leaf.plan.columns.contains(from) && is_waiting(to));
        let narrowing = narrowing_of(leaf, known, frame);
        let turn = match leaf.table.filter(|table| table.has_keys()) {
            None if is_of_use => 0,
            Some(_) if narrowing.rank().is_some() => 1,
            // There are fewer schemas than anything in them.
            Some(table) if is_of_use => 2 + u8::from(table.name != "pg_namespace"),
            // Its rows are kept for the statement, which spares working them out again.
            None if leaf.table.is_some_and(|table| !table.is_hosted()) => 4,
            Some(_) => 4,
            _ => return None,
        };
        Some(((turn, narrowing.rank(), leaf.conditions.is_empty()), place, narrowing))
    });
    candidates.min_by_key(|(order, ..)| *order).map(|(_, place, narrowing)| (place, narrowing))
}

fn narrowing_of(leaf: &Leaf, known: &Known, frame: Frame<'_>) -> Narrowing {
    let (mut narrowing, session) = (Narrowing::default(), frame.session());
    for (position, column) in leaf.plan.columns.iter().enumerate() {
        let Some(key) = leaf.table.and_then(|table| table.key(position)) else { continue };
        if let Some(values) = known.get(column) {
            narrowing.add(key, values.clone());
        }
        if key == Key::Id && leaf.conditions.iter().any(|it| conditions::requires_visible(it, *column)) {
            let schemas = session.catalog.relation_schemas(session.scope());
            narrowing.add(Key::Schema, schemas.map(|schema| schema.id).chain([PG_CATALOG]).map(KeyValue::Id).collect());
        }
    }
    narrowing
}

/// An error in a condition or a list is left for the region itself to meet, if it gets that far.
async fn rows_of(leaf: &Leaf<'_>, narrowing: &Narrowing, known: &Known, frame: Frame<'_>) -> Result<Option<Vec<Row>>> {
    let Some(table) = leaf.table else { return Ok(list_rows(leaf.plan, frame).await) };
    let context = Context { session: Arc::new(narrowing.apply(frame.session())), ..frame.run.context.clone() };
    let limits = Vec::from_iter(leaf.plan.columns.iter().enumerate().filter_map(|(at, it)| Some((at, known.get(it)?))));
    let is_allowed = |row: &Row| {
        limits.iter().all(|(at, allowed)| KeyValue::of(&row[*at]).is_none_or(|value| allowed.contains(&value)))
    };

    let with_built_ins = narrowing.allows_built_ins();
    let is_whole = with_built_ins && !table.is_hosted() && !context.session.catalog.is_narrowed();
    let cache = frame.run.regions.as_ref().filter(|_| is_whole).map(|regions| &regions.whole);
    let cached = cache.and_then(|cache| cache.lock().get(&table.oid).cloned());
    let rows = match cached {
        Some(rows) => rows,
        None => Arc::new(rows_with(table, &context, with_built_ins).await?),
    };
    cache.into_iter().for_each(|cache| _ = cache.lock().insert(table.oid, rows.clone()));

    let mut kept = Vec::new();
    frame.run.pace(rows.len()).await?;
    for row in rows.iter().filter(|row| is_allowed(row)) {
        let mut is_wanted = true;
        for condition in &leaf.conditions {
            is_wanted = is_wanted && frame.evaluate(condition, row).await.map_or(true, |value| value.is_true());
        }
        kept.extend(is_wanted.then(|| row.clone()));
    }
    Ok(Some(kept))
}

async fn list_rows(plan: &Plan, frame: Frame<'_>) -> Option<Vec<Row>> {
    let (mut batches, mut rows) = (open(plan, frame, Demand::All), Vec::new());
    while let Some(batch) = batches.next().await.ok()? {
        rows.extend(batch);
        if rows.len() > LIST_ROWS_MAX {
            return None;
        }
    }
    Some(rows)
}

pub async fn table_rows(table: &VirtualTable, context: &Context) -> Result<Vec<Row>> {
    rows_with(table, context, true).await
}

async fn rows_with(table: &VirtualTable, context: &Context, with_built_ins: bool) -> Result<Vec<Row>> {
    if !table.is_hosted() {
        return table.rows(&context.session, with_built_ins);
    }
    Ok(table.complete(context.host.rows(&format!("{}.{}", table.schema, table.name), &[], context).await?))
}

pub async fn give(rows: Vec<Row>, output: &mut Output) -> Result<()> {
    output.push_all(rows).await;
    Ok(())
}
