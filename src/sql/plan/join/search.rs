//! The search for the cheapest order of a region's members, by dynamic programming.
//!
//! Round N knows the best ways to join each set of N members, and extends each by one more. It keeps two for a set: the
//! cheapest in all, and the one that soonest gives the first rows in the order wanted. A hash join may hold either side,
//! so the members joined so far need not be the ones that stream.
//!
//! Up to about eight members, every set is kept and the result is the best that the estimates allow. With more, each
//! round keeps only its most promising sets, so that the work grows with the square of the members at most.

use super::method::{Asked, Candidate, Extension, Joiner};
use super::region::{Members, Region};
use crate::plan::cost::{Estimate, HOLD_COST};
use crate::plan::facts::{Facts, Want};
use crate::plan::{Plan, Planner};
use crate::tree::{JoinKind, Step};
use henge_base::Result;
use std::collections::BTreeMap;
use std::rc::Rc;

const SETS_KEPT_MAX: usize = 70;
/// The sets kept, times the square of the members, stay below this.
const WORK_MAX: usize = 4500;
/// A member that no condition ties to the others is joined early only if one side has at most so many rows.
const CROSSED_ROWS_MAX: f64 = 2.0;

/// Some members, in the order in which to join them.
#[derive(Clone)]
pub struct Sequence {
    members: Members,
    pub first: Rc<Plan>,
    pub extensions: Vec<Rc<Extension>>,
    pub facts: Facts,
    pub estimate: Estimate,
}

/// The best sequences of one length.
#[derive(Default)]
struct Round {
    cheapest: BTreeMap<Members, Rc<Sequence>>,
    soonest: BTreeMap<Members, Rc<Sequence>>,
}

impl Round {
    fn offer(&mut self, sequence: Sequence, want: Want<'_>) {
        let sequence = Rc::new(sequence);
        let keep_in = |kept: &mut BTreeMap<Members, Rc<Sequence>>, rows: Option<f64>| {
            // Rounding must not choose between plans that cost the same.
            let cost = sequence.estimate.cost_of_first(rows) * (1.0 + 1e-9);
            if kept.get(&sequence.members).is_none_or(|best| cost < best.estimate.cost_of_first(rows)) {
                kept.insert(sequence.members.clone(), sequence.clone());
            }
        };
        keep_in(&mut self.cheapest, None);
        if sequence.facts.satisfy(want) && (want.rows.is_some() || !want.order.is_empty()) {
            keep_in(&mut self.soonest, want.rows);
        }
    }

    /// At most `count` of each kind. Rows count against a sequence, since every later join must handle them.
    fn into_best(self, count: usize) -> Vec<Rc<Sequence>> {
        let mut all: Vec<Rc<Sequence>> = Vec::new();
        for kept in [self.cheapest, self.soonest] {
            let mut kept: Vec<_> = kept.into_values().collect();
            if kept.len() > count {
                let rank = |sequence: &Sequence| sequence.estimate.cost + sequence.estimate.rows * HOLD_COST;
                kept.sort_by(|left, right| rank(left).total_cmp(&rank(right)));
                kept.truncate(count);
            }
            kept.retain(|sequence| !all.iter().any(|earlier| Rc::ptr_eq(earlier, sequence)));
            all.extend(kept);
        }
        all
    }
}

pub fn best_sequence(planner: &mut Planner<'_>, region: &Region<'_>, want: Want<'_>) -> Result<Sequence> {
    let count = region.members.len();
    let sets_kept = if planner.may_try_again() { (WORK_MAX / (count * count)).clamp(1, SETS_KEPT_MAX) } else { 1 };
    let mut joiner = Joiner { planner, region, want, plans: BTreeMap::new() };

    let mut round = Round::default();
    for number in 0..count {
        for first in joiner.starts(number)? {
            let (facts, estimate) = (first.facts, first.estimate);
            round.offer(Sequence { members: [number].into(), first, extensions: Vec::new(), facts, estimate }, want);
        }
    }

    for _ in 1..count {
        let mut rows_of_sets = BTreeMap::new();
        for left in std::mem::take(&mut round).into_best(sets_kept) {
            for candidate in joiner.candidates(&left)? {
                let mut members = left.members.clone();
                members.insert(candidate.member);
                joiner.planner.effort += 1;
                for extension in
                    joiner.extensions(&left, &candidate, rows_of_sets.entry(members.clone()).or_default())?
                {
                    let (facts, estimate, mut extensions) =
                        (extension.facts, extension.estimate, left.extensions.clone());
                    extensions.push(Rc::new(extension));
                    let first = left.first.clone();
                    round.offer(Sequence { members: members.clone(), first, extensions, facts, estimate }, want);
                }
            }
        }
    }

    let score = |sequence: &Sequence| sequence.estimate.score(sequence.facts, want);
    let best = round.into_best(1).into_iter().min_by(|left, right| score(left).total_cmp(&score(right)));
    Ok(Rc::unwrap_or_clone(best.expect("the members can always be joined as they were written")))
}

impl Joiner<'_, '_> {
    /// The plans with which a member can come first.
    fn starts(&mut self, number: usize) -> Result<Vec<Rc<Plan>>> {
        let (member, want) = (&self.region.members[number], self.want);
        if let Some(keys) = self.region.semi_join_keys(number) {
            let all = Plan::clone(&*self.plan(number, &[], Asked::All)?);
            return Ok(vec![Rc::new(if all.facts.is_single {
                all
            } else {
                self.planner.then(all, Step::Distinct(keys))
            })]);
        }
        if member.kind != JoinKind::Inner || !member.lateral.is_empty() {
            return Ok(Vec::new());
        }

        let all = self.plan(number, &[], Asked::All)?;
        let mut starts = vec![all.clone(), self.plan(number, &[], Asked::AsWanted)?];

        // Sorted before the joins, only the first rows need joining. The keys then meet rows that the joins would have
        // dropped, so they must be bare columns, which cannot fail.
        let is_plain = want.order.iter().all(|key| key.expr.as_column().is_some());
        if want.rows.is_some() && is_plain && member.share(want).is_some() && !all.facts.satisfy(want) {
            let mut sorted = self.planner.sorted(Plan::clone(&all), want.order, None);
            sorted.facts.is_ordered = true;
            starts.push(Rc::new(sorted));
        }
        Ok(starts)
    }

    /// The members that may come next. Cross products wait for as long as there is anything else to do.
    fn candidates(&mut self, left: &Sequence) -> Result<Vec<Candidate>> {
        let (mut tied, mut crossed) = (Vec::new(), Vec::new());
        for (number, member) in self.region.members.iter().enumerate() {
            if left.members.contains(&number) {
                continue;
            }
            let Some((on, after)) = self.region.edges_for(number, &left.members) else { continue };
            let is_tied = !on.is_empty() || !member.lateral.is_empty() || member.kind != JoinKind::Inner;
            let fewer_rows = left.estimate.rows.min(self.plan(number, &[], Asked::All)?.estimate.rows);
            let list = if is_tied || fewer_rows <= CROSSED_ROWS_MAX { &mut tied } else { &mut crossed };
            list.push(Candidate { member: number, on, after });
        }
        Ok(if tied.is_empty() { crossed } else { tied })
    }
}
