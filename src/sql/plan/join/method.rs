//! The ways to join one more member to those before it, and what each would cost.

use super::region::{Member, Region};
use super::search::Sequence;
use crate::plan::cost::{self, Estimate, ROW_COST, ROWS_MAX};
use crate::plan::facts::{Facts, Want};
use crate::plan::{Operator, Plan, Planner};
use crate::tree::{Expr, JoinKind, NodeKind};
use henge_base::Result;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A member of at most this many steps over one table is planned afresh for each place, whatever has been spent.
const SIMPLE_STEPS_MAX: usize = 6;
/// An anti join, or a test of the NULLs that a left join adds, is taken to keep at least this share of the rows.
const UNMATCHED_SHARE_MIN: f64 = 0.1;

#[derive(Clone, Copy)]
pub enum Method {
    Loop,
    Lookup,
    Hash { holds_left: bool },
}

/// One way to add a member.
pub struct Extension {
    pub member: usize,
    pub method: Method,
    pub right: Rc<Plan>,
    /// The edges that the join tests, which are none if `right` does, and those tested after it.
    pub on: Vec<usize>,
    pub after: Vec<usize>,
    pub facts: Facts,
    /// Before and after the edges of `after`.
    pub joined: Estimate,
    pub estimate: Estimate,
}

/// A member to add, with the edges of its join and those that follow it.
pub struct Candidate {
    pub member: usize,
    pub on: Vec<usize>,
    pub after: Vec<usize>,
}

/// How a member is asked for its rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asked {
    All,
    FirstRow,
    /// As the whole region is.
    AsWanted,
}

/// Plans members on demand, and each way of asking only once.
pub struct Joiner<'j, 'p> {
    pub planner: &'j mut Planner<'p>,
    pub region: &'j Region<'j>,
    pub want: Want<'j>,
    pub plans: BTreeMap<(usize, Vec<usize>, Asked), Rc<Plan>>,
}

/// Estimates that are close say nothing, and then the sides stay as they were written.
pub fn is_clearly_smaller(left: Estimate, right: Estimate) -> bool {
    left.rows * 1.25 < right.rows
}

impl Joiner<'_, '_> {
    /// A member's plan, with its own conditions and those of `edges`.
    pub fn plan(&mut self, number: usize, edges: &[usize], asked: Asked) -> Result<Rc<Plan>> {
        let member = &self.region.members[number];
        let is_wanted = !self.want.order.is_empty() || self.want.rows.is_some();
        let shared = member.share(self.want).filter(|_| is_wanted);
        let (asked, want) = match (asked, shared) {
            _ if !self.may_plan_again(member) => (Asked::All, Want::ANY),
            (Asked::AsWanted, Some(want)) => (asked, want),
            (Asked::FirstRow, _) => (asked, Want::FIRST_ROW),
            _ => (Asked::All, Want::ANY),
        };
        let key = (number, edges.to_vec(), asked);
        if let Some(plan) = self.plans.get(&key) {
            return Ok(plan.clone());
        }

        let conditions = [member.local.clone(), self.region.conditions_of(edges)].concat();
        let plan = self.planner.plan(member.node, conditions, want)?;
        let plan = Rc::new(if asked == Asked::AsWanted { plan } else { plan.unordered() });
        self.plans.insert(key, plan.clone());
        Ok(plan)
    }

    /// A member may hold joins of its own, whose members are planned several times each, and so on down.
    fn may_plan_again(&self, member: &Member<'_>) -> bool {
        let mut steps = member.node.descendants().enumerate();
        self.planner.may_try_again() || steps.all(|(number, node)| number < SIMPLE_STEPS_MAX && node.inputs.len() <= 1)
    }

    /// Whether it may pay to run the member for each left row, with the conditions of the join inside it.
    fn takes_conditions(&self, member: &Member<'_>, on: &[&Expr]) -> bool {
        member.node.descendants().any(|node| matches!(node.kind, NodeKind::Table(_)))
            && self.may_plan_again(member)
            && !member.node.is_volatile()
            && !on.iter().any(|condition| condition.is_volatile())
    }

    /// Every method that is worth considering. All give the same rows, so `rows` is set only by the first that asks.
    pub fn extensions(
        &mut self,
        left: &Sequence,
        candidate: &Candidate,
        rows: &mut Option<f64>,
    ) -> Result<Vec<Extension>> {
        let (region, outer) = (self.region, left.estimate);
        let member = &region.members[candidate.member];
        let (kind, alone) = (member.kind, self.plan(candidate.member, &[], Asked::All)?);
        let on: Vec<&Expr> = candidate.on.iter().map(|edge| &region.edges[*edge].condition).collect();
        let (pairs, joined_rows, kept_rows) = self.rows(outer.rows, alone.estimate.rows, candidate, &on);
        let kept_rows = *rows.get_or_insert(kept_rows);
        let joined_rows = if candidate.after.is_empty() { kept_rows } else { joined_rows };

        let mut ways = Vec::new();
        let mut offer = |method, right: &Rc<Plan>, on: &[usize], facts, joined: Estimate| {
            let estimate = joined.streamed(kept_rows, joined.rows * ROW_COST * candidate.after.len() as f64);
            let (member, right, on, after) = (candidate.member, right.clone(), on.to_vec(), candidate.after.clone());
            ways.push(Extension { member, method, right, on, after, facts, joined, estimate });
        };

        let must_loop = left.facts.is_single || !member.lateral.is_empty();
        let takes_conditions = self.takes_conditions(member, &on);
        if must_loop || takes_conditions {
            let (asked, first) = match kind.keeps_right_columns() {
                true => (if left.facts.is_single { Asked::AsWanted } else { Asked::All }, None),
                false => (Asked::FirstRow, Some(1.0)),
            };
            let (inside, outside) = candidate.on.split_at(if takes_conditions { candidate.on.len() } else { 0 });
            let right = self.plan(candidate.member, inside, asked)?;
            let facts = left.facts.looped(right.facts, kind.keeps_right_columns());

            // A loop that reads the whole member each time is ruinous if the left rows are more than was thought.
            let is_narrowed = right.estimate.cost < 0.9 * alone.estimate.cost;
            match &right.operator {
                Operator::Scan(scan) if scan.is_single() && !left.facts.is_single => {
                    let remote_share = self.planner.estimator.remote_share();
                    let estimate = cost::looked_up(outer, scan.fetch.is_some(), remote_share, joined_rows);
                    offer(Method::Lookup, &right, outside, facts, estimate);
                }
                _ if must_loop || is_narrowed => {
                    offer(
                        Method::Loop,
                        &right,
                        outside,
                        facts,
                        cost::looped(outer, right.estimate, first, joined_rows),
                    );
                }
                _ => {}
            }
        }

        if !must_loop {
            let subqueries = self.planner.estimator.subquery_cost(on.iter().copied(), pairs);
            let hashed =
                |probing, held| cost::hashed(probing, held, pairs, joined_rows).streamed(joined_rows, subqueries);
            let estimate = hashed(outer, alone.estimate);
            offer(Method::Hash { holds_left: false }, &alone, &candidate.on, left.facts.hashed(false), estimate);

            if is_clearly_smaller(outer, alone.estimate) {
                let mut estimate = hashed(alone.estimate, outer);
                if !kind.keeps_right_columns() {
                    // Its rows come only at the end.
                    estimate.startup = estimate.cost;
                }
                offer(Method::Hash { holds_left: true }, &alone, &candidate.on, left.facts.hashed(true), estimate);
            }
        }
        Ok(ways)
    }

    /// The pairs that a hash join would try, the rows of the join, and those left after the edges that follow it.
    fn rows(&self, left: f64, right: f64, candidate: &Candidate, on: &[&Expr]) -> (f64, f64, f64) {
        let (estimator, edges) = (&self.planner.estimator, &self.region.edges);
        let member = &self.region.members[candidate.member];
        let shares = estimator.join_shares(on, &member.columns, right);
        let implied = candidate.on.iter().flat_map(|edge| &edges[*edge].implied);
        let counted: f64 = implied.map(|condition| estimator.share([condition]).max(1e-9)).product();

        let matches = right * (shares.by_all / counted).min(shares.by_keys);
        let matched = matches.min(shares.coverage);
        let each = match member.kind {
            JoinKind::Inner => matches,
            JoinKind::Left | JoinKind::Full => matches.max(1.0),
            JoinKind::Semi => matched,
            JoinKind::Anti => (1.0 - matched).max(UNMATCHED_SHARE_MIN),
        };
        let kept = estimator.share(candidate.after.iter().map(|edge| &edges[*edge].condition)).max(UNMATCHED_SHARE_MIN);
        let bounded = |rows: f64| rows.clamp(1.0, ROWS_MAX);
        (bounded(left * right * shares.by_keys), bounded(left * each), bounded(left * each * kept))
    }
}
