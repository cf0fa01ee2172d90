//! Finds the WITH queries whose rows need not be kept.
//!
//! One that is volatile or MATERIALIZED must run at most once. If a single step reads it, and that step runs at most
//! once, the rows can go straight to it. A LIMIT then stops the query early, along with its side effects.

use super::{JoinMethod, Operator, Plan, Program};
use crate::tree::{Step, Subquery};
use std::collections::{BTreeMap, BTreeSet};

pub fn streamed_queries(program: &Program, subqueries: &[Subquery]) -> BTreeSet<usize> {
    let subplans = program.subplans.iter().map(|(id, plan)| (plan, subqueries[*id].parameters.is_empty()));
    let mut unvisited: Vec<(&Plan, bool)> = subplans.chain([(&program.root, true)]).collect();
    let mut is_read_once = BTreeMap::from_iter(program.effects.iter().map(|id| (*id, false)));
    while let Some((plan, runs_once)) = unvisited.pop() {
        let repeats_second_input = match &plan.operator {
            Operator::Join(join) => !matches!(join.method, JoinMethod::Hash(_)),
            Operator::Step(step) => matches!(step, Step::Recursive { .. }),
            Operator::Scan(_) => false,
        };
        if let Operator::Step(Step::Shared { id, arguments, .. }) = &plan.operator {
            is_read_once.entry(*id).and_modify(|once| *once = false).or_insert(runs_once && arguments.is_empty());
        }
        let inputs = plan.inputs.iter().enumerate();
        unvisited.extend(inputs.map(|(place, input)| (input, runs_once && !(place == 1 && repeats_second_input))));
    }
    is_read_once.into_iter().filter_map(|(id, once)| once.then_some(id)).collect()
}
