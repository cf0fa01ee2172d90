//! The order and method of joins.
//!
//! A tree of joins is flattened into members and conditions. A left, semi or anti join extends or tests each row on
//! its own, so its right side may come at any point after the members that it names. Members are then added one at a
//! time, cheapest first. Every method keeps the order of its left input, so one index can order a whole join.

use super::cost::{self, Estimate, HOLD_COST, ROW_COST, Want};
use super::matching::rejects_null;
use super::{Join, JoinMethod, Operator, Plan, Planner};
use crate::stack::with_stack;
use crate::tree::{ColumnRef, ColumnSet, Comparison, Expr, JoinKind, Node, NodeKind, Step};
use henge_base::Result;
use std::collections::BTreeMap;

/// With more members than this, only the cheapest is tried as the first.
const STARTS_MAX: usize = 5;
/// A member of at most this many steps is planned afresh for each place that it might take.
const REPLANNED_STEPS_MAX: usize = 6;

struct Member<'n> {
    node: &'n Node,
    kind: JoinKind,
    /// Its ON clause, unless it is an inner member, less what is in `local`.
    on: Vec<Expr>,
    /// The conditions on it alone.
    local: Vec<Expr>,
    columns: ColumnSet,
    /// The other members' columns that it uses inside.
    lateral: ColumnSet,
}

struct Region<'n> {
    members: Vec<Member<'n>>,
    /// The conditions that hold for every resulting row.
    conditions: Vec<Expr>,
    columns: ColumnSet,
}

/// A way to add one member.
struct Extension {
    join: Join,
    right: Plan,
    estimate: Estimate,
}

impl<'n> Region<'n> {
    fn flatten(&mut self, node: &'n Node) {
        match &node.kind {
            NodeKind::Join { kind: JoinKind::Inner, on } => {
                node.inputs.iter().for_each(|input| with_stack(|| self.flatten(input)));
                self.conditions.extend_from_slice(on);
            }
            NodeKind::Join { kind, on } if *kind != JoinKind::Full => {
                with_stack(|| self.flatten(&node.inputs[0]));
                self.add(&node.inputs[1], *kind, on.clone());
            }
            NodeKind::Step(Step::Filter(conditions)) if !conditions.iter().any(Expr::is_volatile) => {
                self.flatten(&node.inputs[0]);
                self.conditions.extend_from_slice(conditions);
            }
            _ => self.add(node, JoinKind::Inner, Vec::new()),
        }
    }

    fn add(&mut self, node: &'n Node, kind: JoinKind, on: Vec<Expr>) {
        let (columns, lateral) = (node.defined_columns(), &node.free_columns() & &self.columns);
        self.columns.extend(&columns);
        self.members.push(Member { node, kind, on, local: Vec::new(), columns, lateral });
    }

    /// A left join whose unmatched rows would all be dropped is an inner one.
    fn tighten_left_joins(&mut self) {
        for member in self.members.iter_mut().rev().filter(|member| member.kind == JoinKind::Left) {
            let is_own = |expr: &Expr| expr.as_column().is_some_and(|column| member.columns.contains(&column));
            if self.conditions.iter().any(|condition| rejects_null(condition, &is_own)) {
                member.kind = JoinKind::Inner;
                self.conditions.append(&mut member.on);
            }
        }
    }

    /// Given `a = $1`, turns `a = b` into `b = $1`, so that one entity group key prunes every table.
    fn spread_constants(&mut self) {
        let mut known: BTreeMap<ColumnRef, Expr> = BTreeMap::new();
        loop {
            for (side, comparison, value) in self.conditions.iter().flat_map(Expr::comparisons) {
                let is_constant = !value.uses_any(&self.columns) && !value.is_volatile() && !value.has_subquery();
                if let (Some(column), Comparison::Equal, true) = (side.as_column(), comparison, is_constant) {
                    known.entry(column).or_insert_with(|| value.clone());
                }
            }
            let mut rewrites = self.conditions.iter_mut().map(|condition| spread(condition, &known, &self.columns));
            if !rewrites.any(|is_changed| is_changed) {
                break;
            }
        }
        for member in &mut self.members {
            member.on.iter_mut().for_each(|condition| _ = spread(condition, &known, &member.columns));
        }
    }

    /// Hands each member the conditions that need no other. Returns those that must wait until the end.
    fn distribute(&mut self) -> Vec<Expr> {
        let last = self.conditions.extract_if(.., |condition| condition.is_volatile()).collect();
        for member in &mut self.members {
            let others = &self.columns - &member.columns;
            let source = if member.kind == JoinKind::Inner { &mut self.conditions } else { &mut member.on };
            member.local = source.extract_if(.., |each| !each.uses_any(&others) && !each.is_volatile()).collect();
        }
        last
    }
}

/// Rewrites `unknown = known` where `unknown` is among `targets`. Returns whether it did.
fn spread(condition: &mut Expr, known: &BTreeMap<ColumnRef, Expr>, targets: &ColumnSet) -> bool {
    let replacement = condition.comparisons().into_iter().find_map(|(side, comparison, other)| {
        let (column, value) = (side.as_column()?, known.get(&other.as_column()?)?);
        let is_new = targets.contains(&column) && known.get(&column).is_none_or(|own| own == value);
        (comparison == Comparison::Equal && is_new && *value != *other)
            .then(|| Expr::compare(comparison, side.clone(), value.clone()))
    });
    replacement.map(|replacement| *condition = replacement).is_some()
}

impl Member<'_> {
    fn is_replanned(&self) -> bool {
        let kinds: Vec<&NodeKind> =
            self.node.descendants().take(REPLANNED_STEPS_MAX + 1).map(|node| &node.kind).collect();
        let leaves = self.node.descendants().take(REPLANNED_STEPS_MAX).filter(|node| node.inputs.is_empty()).count();
        kinds.len() <= REPLANNED_STEPS_MAX
            && leaves == 1
            && matches!(kinds.last(), Some(NodeKind::Table(_)))
            && !self.node.is_volatile()
    }

    /// What of `want` it can be asked for, if it comes first or after a single row.
    fn share<'w>(&self, want: Want<'w>) -> Option<Want<'w>> {
        let is_own = want.order.iter().all(|key| key.expr.columns().is_subset(&self.columns));
        (is_own && matches!(self.kind, JoinKind::Inner | JoinKind::Left)).then_some(want)
    }
}

impl Planner<'_> {
    pub(super) fn joins(&mut self, node: &Node, conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let mut region = Region { members: Vec::new(), conditions: Vec::new(), columns: ColumnSet::new() };
        region.flatten(node);
        region.conditions.extend(conditions);
        region.tighten_left_joins();
        region.spread_constants();
        let last = region.distribute();
        let mut alone = Vec::new();
        for member in &region.members {
            let wanted = member.share(want).filter(|_| !member.is_replanned());
            alone.push(self.member_plan(member, &[], wanted)?);
        }
        let can_start = |member: &Member<'_>| member.kind == JoinKind::Inner && member.lateral.is_empty();
        let mut starts = Vec::new();
        for (number, member) in region.members.iter().enumerate().filter(|(_, member)| can_start(member)) {
            let first = if member.is_replanned() {
                self.member_plan(member, &[], member.share(want))?
            } else {
                alone[number].clone()
            };
            starts.push((number, first));
        }
        starts.sort_by(|(_, left), (_, right)| left.estimate.cost.total_cmp(&right.estimate.cost));
        starts.truncate(if region.members.len() > STARTS_MAX { 1 } else { STARTS_MAX });
        let plans = starts.into_iter().map(|(number, first)| self.join_from(&region, &alone, number, first, want));
        let plans: Vec<Plan> = plans.collect::<Result<_>>()?;
        let best =
            plans.into_iter().min_by(|left, right| left.estimate.score(want).total_cmp(&right.estimate.score(want)));
        Ok(best.expect("the leftmost member can always start").filter(last))
    }

    fn member_plan(&mut self, member: &Member<'_>, more: &[Expr], want: Option<Want<'_>>) -> Result<Plan> {
        let plan = self.plan(member.node, [&member.local, more].concat(), want.unwrap_or(Want::ANY))?;
        Ok(if want.is_some() { plan } else { plan.unordered() })
    }

    fn join_from(
        &mut self,
        region: &Region<'_>,
        alone: &[Plan],
        first: usize,
        mut plan: Plan,
        want: Want<'_>,
    ) -> Result<Plan> {
        let mut waiting: Vec<usize> = (0..region.members.len()).filter(|number| *number != first).collect();
        let mut absent = &region.columns - &region.members[first].columns;
        let mut conditions = region.conditions.clone();
        loop {
            let mut best: Option<(usize, Extension)> = None;
            for (place, number) in waiting.iter().enumerate() {
                let member = &region.members[*number];
                let still_absent = &absent - &member.columns;
                if !member.lateral.is_disjoint(&absent) || member.on.iter().any(|each| each.uses_any(&still_absent)) {
                    continue;
                }
                let on = match member.kind {
                    JoinKind::Inner => {
                        conditions.iter().filter(|each| !each.uses_any(&still_absent)).cloned().collect()
                    }
                    _ => member.on.clone(),
                };
                let extension = self.extension(&plan, member, &alone[*number], on, want)?;
                let rank = |extension: &Extension| extension.estimate.cost + extension.estimate.rows * HOLD_COST;
                if best.as_ref().is_none_or(|(_, best)| rank(&extension) < rank(best)) {
                    best = Some((place, extension));
                }
            }
            let Some((place, Extension { join, right, estimate })) = best else { return Ok(plan) };
            let member = &region.members[waiting.remove(place)];
            absent = &absent - &member.columns;
            let ready = conditions.extract_if(.., |each| !each.uses_any(&absent)).collect();
            plan = Plan::join(plan, join, right, estimate);
            if member.kind != JoinKind::Inner {
                plan = plan.filter(ready);
            }
        }
    }

    /// The cheaper of hashing `member` and looking up its rows for each row of `left`.
    fn extension(
        &mut self,
        left: &Plan,
        member: &Member<'_>,
        alone: &Plan,
        on: Vec<Expr>,
        want: Want<'_>,
    ) -> Result<Extension> {
        let (kind, outer) = (member.kind, left.estimate);
        let must_loop = outer.is_single || !member.lateral.is_empty();
        let (right, on_each) = match member.is_replanned() && !on.iter().any(Expr::is_volatile) {
            true => (self.member_plan(member, &on, member.share(want).filter(|_| outer.is_single))?, Vec::new()),
            false if must_loop => (alone.clone(), on.clone()),
            false => return Ok(hash_join(left, kind, alone.clone(), on, None)),
        };
        let inner = right.estimate;
        let rows = joined_rows(kind, outer.rows, outer.rows * inner.rows * cost::selectivity(&on_each));
        let estimate = Estimate {
            rows,
            cost: outer.cost + outer.rows * inner.cost,
            startup: outer.startup + inner.startup,
            is_single: outer.is_single && (inner.is_single || !kind.keeps_right_columns()),
            is_ordered: if outer.is_single { inner.is_ordered } else { outer.is_ordered },
        };
        let mut looped = Extension { join: Join { kind, method: JoinMethod::Loop, on: on_each }, right, estimate };
        if let (Operator::Scan(scan), false) = (&mut looped.right.operator, outer.is_single)
            && scan.is_single()
        {
            looped.join.method = JoinMethod::Lookup;
            looped.join.on.append(&mut scan.filter);
        }
        if must_loop {
            return Ok(looped);
        }
        let hashed = hash_join(left, kind, alone.clone(), on, Some(rows));
        Ok(if hashed.estimate.score(want) < looped.estimate.score(want) { hashed } else { looped })
    }

    pub(super) fn full_join(&mut self, node: &Node, on: &[Expr]) -> Result<Plan> {
        let left = self.plan(&node.inputs[0], Vec::new(), Want::ANY)?;
        let right = self.plan(&node.inputs[1], Vec::new(), Want::ANY)?;
        let Extension { join, right, estimate } = hash_join(&left, JoinKind::Full, right, on.to_vec(), None);
        Ok(Plan::join(left, join, right, estimate).unordered())
    }
}

fn joined_rows(kind: JoinKind, left: f64, pairs: f64) -> f64 {
    match kind {
        JoinKind::Inner => pairs.clamp(1.0, 1e30),
        JoinKind::Left | JoinKind::Full => pairs.max(left).min(1e30),
        JoinKind::Semi | JoinKind::Anti => (left / 2.0).max(1.0),
    }
}

fn hash_join(left: &Plan, kind: JoinKind, right: Plan, mut on: Vec<Expr>, rows: Option<f64>) -> Extension {
    let sides: [ColumnSet; 2] = [left, &right].map(|plan| plan.columns.iter().copied().collect());
    let is_only = |expr: &Expr, side: usize| expr.uses_any(&sides[side]) && !expr.uses_any(&sides[1 - side]);
    let mut keys = Vec::new();
    on.retain(|condition| {
        let mut readings = condition.comparisons().into_iter().filter(|_| !condition.is_volatile());
        let key = readings
            .find(|(one, comparison, other)| *comparison == Comparison::Equal && is_only(one, 0) && is_only(other, 1));
        key.map(|(one, _, other)| keys.push((one.clone(), other.clone()))).is_none()
    });
    let (outer, inner) = (left.estimate, right.estimate);
    let pairs = if keys.is_empty() { outer.rows * inner.rows } else { outer.rows.max(inner.rows) };
    let build = inner.cost + inner.rows * HOLD_COST;
    let estimate = Estimate {
        rows: rows.unwrap_or(joined_rows(kind, outer.rows, pairs * cost::selectivity(&on))),
        cost: outer.cost + build + pairs * ROW_COST,
        startup: outer.startup + build,
        is_single: false,
        is_ordered: outer.is_ordered && !outer.is_single,
    };
    Extension { join: Join { kind, method: JoinMethod::Hash(keys), on }, right, estimate }
}

impl Plan {
    pub(super) fn join(left: Plan, join: Join, right: Plan, estimate: Estimate) -> Self {
        let added = if join.kind.keeps_right_columns() { &right.columns[..] } else { &[] };
        let columns = [&left.columns, added].concat();
        Self { operator: Operator::Join(join), inputs: vec![left, right], columns, estimate }
    }
}
