//! Planning: from a bound statement to the operators that will run it.
//!
//! The passes are:
//!
//! 1. [`rewrite`] inlines WITH queries, turns subqueries into joins, factors ORs and drops what nothing needs.
//! 2. [`steps`] walks down with the conditions and the order wanted. It has [`join`] order the joins, [`access`] and
//!    [`union`] pick indexes, and [`first_rows`] cut short what a LIMIT, `min` or `max` would not use.
//! 3. [`reach`] finds how many entity groups the plan touches, and [`place`] turns columns into row positions.
//!
//! Choices are made by [`cost`], from the rows that [`estimate`] expects. Those draw on statistics and on the values of
//! parameters, but only to choose: every plan is right for all data and all parameters. What results do rest on, order
//! and uniqueness, is kept apart in [`facts`].

mod access;
mod build;
mod collated;
mod cost;
mod estimate;
pub mod explain;
mod facts;
mod first_rows;
mod join;
mod matching;
mod operator;
mod place;
mod reach;
mod rewrite;
mod steps;
mod streaming;
mod subplans;
mod union;

pub use crate::bind::ResultColumn;
pub use estimate::assumptions::{Assumptions, Signature};
pub use operator::*;

use crate::bind::{self, Bound};
use crate::functions::{self, SessionContext, Volatility};
use crate::parse::{self, Query};
use crate::tree::{ColumnSet, Expr, Node, NodeKind, Op, Step, Subquery};
use estimate::Estimator;
use explain::Explanation;
use facts::Want;
use henge_base::{Oid, Result};
use henge_entity::Reach;
use henge_value::{DataType, Value};
use std::collections::{BTreeMap, BTreeSet};

/// Once it has planned so many steps and joins, the planner stops trying alternatives that multiply its work.
const EFFORT_MAX: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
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
    /// Whether a routine that it calls might.
    pub may_write: bool,
    /// Whether it is a CALL that might end its transaction.
    pub may_commit: bool,
    /// Whether one might notice in what order rows are computed and written.
    pub is_stepwise: bool,
    /// Whether [`crate::execute::run_single`] can run it.
    pub is_single_row: bool,
    /// Whether it reads the catalog as data, which `objects` says nothing of.
    pub reads_catalog: bool,
    /// Whether [`EventualIndexes::Use`] might give a better plan.
    pub has_avoided_index: bool,
    pub command: Command,
    /// `None` if no other statistics or parameters would lead to another plan.
    pub(crate) assumptions: Option<Assumptions>,
    pub(crate) program: Program,
    /// The relation and name of each column.
    labels: Vec<(String, String)>,
    pub(crate) explanation: Option<Explanation>,
}

/// What the executor runs.
pub struct Program {
    pub root: Plan,
    pub subplans: BTreeMap<usize, Plan>,
    /// By the id of the subquery that each stands in for.
    pub keyed: BTreeMap<usize, KeyedSubquery>,
    /// The WITH queries that may hand their rows straight to their reader.
    pub streamed: BTreeSet<usize>,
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
    prepare_with(statement, context, declared, &[], EventualIndexes::Avoid)
}

/// The plan is the best for these `parameters`, if any are given, and right for all others too.
pub fn prepare_with(
    statement: &Query,
    context: &SessionContext,
    declared: &[Option<DataType>],
    parameters: &[Value],
    eventual_indexes: EventualIndexes,
) -> Result<Prepared> {
    let (statement, explain) = parse::unwrap_explain(statement)?;
    let started = context.env.monotonic();
    let Bound { root, outputs, subqueries, effects, labels, parameter_types, objects, writes } =
        bind::bind(statement, context, declared)?;
    let roots = || std::iter::once(&root).chain(subqueries.iter().map(|query| &query.root));
    // At READ COMMITTED a plain query is a transaction apart, whose id would not be the one in the log.
    let asks_for_id = roots().any(|root| calls(root, &["txid_current", "pg_current_xact_id"]));
    let may_write = asks_for_id || crate::routine::may_write(&objects, &context.catalog);
    let may_commit =
        explain.is_none() && parse::is_call(statement) && crate::routine::may_commit(&objects, "", &context.catalog);
    let sees_writes = crate::routine::sees_writes(&objects, &context.catalog);
    let is_stepwise = sees_writes
        || roots().any(|root| calls(root, &["set_config"]))
        || roots().any(|root| limits_effects(root, &subqueries))
        || crate::routine::may_set(&objects, &context.catalog);
    let (only_reads, reads_catalog) =
        (!writes && !may_write && !roots().any(sets_sequence), roots().any(reads_catalog));
    let calls_routine = objects.iter().any(|id| context.catalog.routine(*id).is_some())
        || root.descendants().flat_map(Node::expressions).any(|it| it.any(&|part| part.op.routine().is_some()));
    let is_plain = explain.is_none() && !sees_writes && !reads_catalog && !calls_routine;
    let hides_rows = roots().flat_map(Node::descendants).any(|node| matches!(node.kind, NodeKind::Barrier));
    let eventual_indexes = if only_reads { eventual_indexes } else { EventualIndexes::Avoid };
    let mut planner = Planner {
        context,
        estimator: Estimator::new(context, parameters),
        subqueries,
        labels,
        subplans: BTreeMap::new(),
        keyed: BTreeMap::new(),
        effort: 0,
        has_weighed_plans: false,
        used: ColumnSet::new(),
        depth: 0,
        eventual_indexes,
        has_avoided_index: false,
    };

    let mut program = planner.program(root, effects)?;
    let command = program.root.command();
    let (scans, whole) = reach::of(&program, context);
    program.scan_reach = scans;
    place::program(&mut program, &planner.subqueries)?;
    program.streamed = streaming::streamed_queries(&program, &planner.subqueries);

    let has_statistics = planner.estimator.has_any_statistics();
    let may_differ = planner.has_weighed_plans || explain.is_some();
    let mut prepared = Prepared {
        parameter_types,
        columns: outputs,
        objects,
        reach: whole,
        writes,
        may_write,
        may_commit,
        is_stepwise,
        is_single_row: is_plain && program.subplans.is_empty() && program.root.is_chain_over_one_row(),
        reads_catalog,
        has_avoided_index: only_reads && planner.has_avoided_index,
        command,
        program,
        assumptions: may_differ.then(|| planner.estimator.into_assumptions()),
        labels: planner.labels,
        explanation: None,
    };
    if let Some(options) = explain {
        prepared.columns = Some(vec![explain::column(options)]);
        prepared.may_write &= options.analyze;
        (prepared.command, prepared.writes) = (Command::Explain, writes && options.analyze);
        prepared.explanation = Some(Explanation {
            options,
            shows_figures: !hides_rows && prepared.objects.iter().all(|object| context.reads_all(*object)),
            has_statistics,
            planning_time: context.env.monotonic() - started,
            catalog: context.catalog.clone(),
        });
    }
    Ok(prepared)
}

/// `setval` is the one way for a query to store a value that it has read.
fn sets_sequence(root: &Node) -> bool {
    calls(root, &["setval"])
}

/// Whether a LIMIT must stop, at the last row wanted, a call that takes an advisory lock, draws on a sequence or the like.
fn limits_effects(root: &Node, subqueries: &[Subquery]) -> bool {
    let has_effect =
        |part: &Expr| matches!(&part.op, Op::Function(it) if it.hosted && it.volatility == Volatility::Volatile);
    let is_limit = |node: &&Node| matches!(node.kind, NodeKind::Step(Step::Limit { .. }));
    let (mut unvisited, mut seen) = (Vec::from_iter(root.descendants().filter(is_limit)), BTreeSet::new());
    while let Some(limited) = unvisited.pop() {
        for node in limited.descendants() {
            if node.expressions().into_iter().any(|expr| expr.any(&has_effect)) {
                return true;
            } else if let NodeKind::Step(Step::Shared { id, .. }) = node.kind {
                unvisited.extend(seen.insert(id).then(|| &subqueries[id].root));
            }
        }
    }
    false
}

fn calls(root: &Node, names: &[&str]) -> bool {
    let is_call = |part: &Expr| matches!(&part.op, Op::Function(function) if names.contains(&function.name));
    root.descendants().flat_map(Node::expressions).any(|expr| expr.any(&is_call))
}

fn reads_catalog(root: &Node) -> bool {
    let looks_up = |part: &Expr| match &part.op {
        Op::Function(function) => functions::reads_catalog(function.name),
        Op::Cast(cast) => cast.from.base.is_object_name() || cast.to.base.is_object_name(),
        _ => false,
    };
    // To draw from a sequence by its name, as a serial column does, shows nothing of the catalog.
    let draws = |part: &Expr| match (&part.op, &part.arguments[..]) {
        (Op::Function(function), [name @ Expr { op: Op::Cast(_), arguments, .. }, ..]) => {
            matches!(function.name, "nextval" | "next identity" | "currval" | "setval")
                && looks_up(name)
                && arguments[0].as_constant().is_some()
        }
        _ => false,
    };
    let (mut lookups, mut harmless) = (0, 0);
    for expr in root.descendants().flat_map(Node::expressions) {
        expr.visit(&mut |part| {
            lookups += usize::from(looks_up(part));
            harmless += usize::from(draws(part));
        });
    }
    lookups > harmless || root.descendants().any(|node| matches!(node.kind, NodeKind::Step(Step::Virtual { .. })))
}

struct Planner<'a> {
    context: &'a SessionContext,
    estimator: Estimator<'a>,
    subqueries: Vec<Subquery>,
    /// The relation and name of each column.
    labels: Vec<(String, String)>,
    subplans: BTreeMap<usize, Plan>,
    keyed: BTreeMap<usize, KeyedSubquery>,
    effort: usize,
    /// Whether any choice rested on estimates.
    has_weighed_plans: bool,
    /// The columns that scans must decode.
    used: ColumnSet,
    depth: usize,
    eventual_indexes: EventualIndexes,
    has_avoided_index: bool,
}

impl Planner<'_> {
    fn may_try_again(&self) -> bool {
        self.effort < EFFORT_MAX
    }

    fn plan_query(&mut self, mut root: Node, is_correlated: bool, want: Want<'_>) -> Result<Plan> {
        self.rewrite(&mut root, is_correlated, &mut rewrite::Merged::new(), 0);
        self.prune(&mut root, &mut ColumnSet::new());
        self.estimator.learn(&root, false);
        self.plan_subqueries_of(&root)?;
        self.plan(&root, Vec::new(), want)
    }

    fn program(&mut self, root: Node, effects: Vec<usize>) -> Result<Program> {
        let root = self.plan_query(root, false, Want::ANY)?;
        effects.iter().try_for_each(|id| self.plan_subquery(*id, None))?;
        let (changes_data, called) = (root.command() != Command::Select || !effects.is_empty(), root.subqueries());
        let (subplans, keyed, streamed) = Default::default();
        let mut program = Program {
            root,
            subplans,
            keyed,
            streamed,
            effects,
            changes_data,
            once_slots: 0,
            scan_reach: Reach::OneGroup,
        };
        self.take_subplans([&called[..], &program.effects].concat(), &mut program.subplans);

        // A plan for all keys may never run, so it must not take a statement out of its one entity group.
        self.keyed.retain(|id, _| program.subplans.contains_key(id));
        if !self.keyed.is_empty() {
            let (before, _) = reach::of(&program, self.context);
            let needed: Vec<usize> = program.subplans.keys().copied().collect();
            let for_all_keys = self.keyed.values().map(|keyed| keyed.subplan).collect();
            self.take_subplans(for_all_keys, &mut program.subplans);
            if reach::of(&program, self.context).0 == before {
                program.keyed = std::mem::take(&mut self.keyed);
            } else {
                program.subplans.retain(|id, _| needed.contains(id));
            }
        }
        Ok(program)
    }
}
