//! Planning: from a bound statement to the operators that will run it.
//!
//! A plan never depends on parameter values or on the data, so a session can keep it until the catalog changes. The
//! passes are: [`rewrite`] (inline WITH queries, turn EXISTS into joins, drop unused columns); [`steps`], which walks
//! down with the conditions and the order wanted, and has [`join`] order the joins and [`access`] pick an index for
//! each table; [`reach`] (how many entity groups); and [`place`], which turns columns into row positions.
//!
//! There are no statistics. Estimates come from the shape of keys alone: see [`cost`].

mod access;
mod cost;
pub mod explain;
mod join;
mod matching;
mod operator;
mod place;
mod reach;
mod render;
mod rewrite;
mod steps;

pub use crate::bind::ResultColumn;
pub use operator::*;

use crate::bind::{self, Bound};
use crate::functions::{self, SessionContext};
use crate::parse::{self, Query};
use crate::tree::{ColumnSet, Expr, Node, NodeKind, Op, Step, Subquery};
use cost::Want;
use explain::Explanation;
use henge_base::{Oid, Result};
use henge_entity::Reach;
use henge_value::DataType;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Select,
    Insert,
    Update,
    Delete,
    Explain,
}

/// Whether a query may read indexes that lag behind their tables. A statement that writes never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventualIndexes {
    Avoid,
    /// For a transaction that cannot go on to write.
    Use,
}

/// A statement that is ready to run, any number of times.
pub struct Prepared {
    pub parameter_types: Vec<DataType>,
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<ResultColumn>>,
    /// The tables and views that it uses.
    pub objects: Vec<Oid>,
    /// Whether all that it reads and writes is known to lie in one entity group.
    pub reach: Reach,
    /// Whether it changes or locks rows.
    pub writes: bool,
    /// Whether it reads the catalog as data, which `objects` says nothing of.
    pub reads_catalog: bool,
    /// Whether [`EventualIndexes::Use`] might give a better plan.
    pub has_avoided_index: bool,
    pub command: Command,
    pub(crate) program: Program,
    pub(crate) explanation: Option<Explanation>,
}

/// What the executor runs.
pub struct Program {
    pub root: Plan,
    pub subplans: BTreeMap<usize, Plan>,
    /// The subplans that change data.
    pub effects: Vec<usize>,
    /// Whether the root or one of the effects does.
    pub changes_data: bool,
    /// How many values `Op::Once` keeps.
    pub once_slots: usize,
    /// The reach of its scans alone.
    pub scan_reach: Reach,
}

/// Binds and plans a query, INSERT, UPDATE or DELETE, or an EXPLAIN of one.
pub fn prepare(statement: &Query, context: &SessionContext, declared: &[Option<DataType>]) -> Result<Prepared> {
    prepare_with(statement, context, declared, EventualIndexes::Avoid)
}

pub fn prepare_with(
    statement: &Query,
    context: &SessionContext,
    declared: &[Option<DataType>],
    eventual_indexes: EventualIndexes,
) -> Result<Prepared> {
    let (statement, analyze) = parse::unwrap_explain(statement)?;
    let Bound { root, outputs, subqueries, effects, labels, parameter_types, objects, writes } =
        bind::bind(statement, context, declared)?;
    let roots = || std::iter::once(&root).chain(subqueries.iter().map(|query| &query.root));
    let (only_reads, reads_catalog) = (!writes && !roots().any(sets_sequence), roots().any(reads_catalog));
    let eventual_indexes = if only_reads { eventual_indexes } else { EventualIndexes::Avoid };
    let mut planner =
        Planner { context, subqueries, used: ColumnSet::new(), depth: 0, eventual_indexes, has_avoided_index: false };
    let root = planner.plan_query(root, false)?;
    let subplans = planner.plan_subqueries(&root, &effects)?;
    let command = root.command();
    let changes_data = command != Command::Select || !effects.is_empty();
    let mut program = Program { root, subplans, effects, changes_data, once_slots: 0, scan_reach: Reach::OneGroup };
    let (scans, whole) = reach::of(&program, &context.catalog);
    program.scan_reach = scans;
    place::program(&mut program, &planner.subqueries)?;

    let mut prepared = Prepared {
        parameter_types,
        columns: outputs,
        objects,
        reach: whole,
        writes,
        reads_catalog,
        has_avoided_index: only_reads && planner.has_avoided_index,
        command,
        program,
        explanation: None,
    };
    if let Some(analyze) = analyze {
        prepared.columns =
            Some(vec![ResultColumn { name: "QUERY PLAN".into(), data_type: DataType::TEXT, origin: None }]);
        (prepared.command, prepared.writes) = (Command::Explain, writes && analyze);
        prepared.explanation = Some(Explanation { analyze, labels });
    }
    Ok(prepared)
}

/// `setval` is the one way for a query to store a value that it has read.
fn sets_sequence(root: &Node) -> bool {
    let is_setval = |part: &Expr| matches!(&part.op, Op::Function(function) if function.name == "setval");
    root.descendants().flat_map(Node::expressions).any(|expr| expr.any(&is_setval))
}

fn reads_catalog(root: &Node) -> bool {
    let looks_up = |part: &Expr| match &part.op {
        Op::Function(function) => functions::reads_catalog(function.name),
        Op::Cast(cast) => cast.from.base.is_object_name() || cast.to.base.is_object_name(),
        _ => false,
    };
    root.descendants().any(|node| matches!(node.kind, NodeKind::Step(Step::Virtual { .. })))
        || root.descendants().flat_map(Node::expressions).any(|expr| expr.any(&looks_up))
}

struct Planner<'a> {
    context: &'a SessionContext,
    subqueries: Vec<Subquery>,
    /// The columns that scans must decode.
    used: ColumnSet,
    depth: usize,
    eventual_indexes: EventualIndexes,
    has_avoided_index: bool,
}

impl Planner<'_> {
    fn plan_query(&mut self, mut root: Node, is_correlated: bool) -> Result<Plan> {
        self.rewrite(&mut root, is_correlated, 0);
        self.prune(&mut root, &mut ColumnSet::new());
        self.plan(&root, Vec::new(), Want::ANY)
    }

    /// Plans the subqueries that rewriting has left in use.
    fn plan_subqueries(&mut self, root: &Plan, effects: &[usize]) -> Result<BTreeMap<usize, Plan>> {
        let mut subplans = BTreeMap::new();
        let mut unplanned = [&root.subqueries(), effects].concat();
        while let Some(id) = unplanned.pop() {
            if subplans.contains_key(&id) {
                continue;
            }
            let Subquery { root, parameters, .. } = &mut self.subqueries[id];
            let (root, is_correlated) = (std::mem::replace(root, Node::unit()), !parameters.is_empty());
            let plan = self.plan_query(root, is_correlated)?;
            unplanned.extend(plan.subqueries());
            subplans.insert(id, plan);
        }
        Ok(subplans)
    }
}
