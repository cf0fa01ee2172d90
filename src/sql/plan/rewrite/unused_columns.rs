//! Takes out of each scan's rows the columns that it does not decode, so that no operator copies or holds them.
//!
//! Most operators find their input's columns by name, and [`place`](crate::plan::place) gives them the new positions
//! afterwards. Set operations, writes, locks and the root of a plan take whole rows instead, so their inputs stay as
//! they are down to the next step that makes rows of its own.

use crate::plan::{Operator, Plan, Program};
use crate::stack::with_stack;
use crate::tree::{ColumnSet, Expr, Step};

pub fn remove(program: &mut Program) {
    for plan in std::iter::once(&mut program.root).chain(program.subplans.values_mut()) {
        let named = plan.descendants().flat_map(|plan| plan.operator.expressions()).flat_map(Expr::columns).collect();
        remove_below(plan, &named, false);
    }
}

/// Returns the columns that the plan's rows have lost, which are none unless it `may_lose` some.
fn remove_below(plan: &mut Plan, named: &ColumnSet, may_lose: bool) -> ColumnSet {
    let (inputs_may_lose, passes_columns_on) = match &mut plan.operator {
        Operator::Scan(scan) if may_lose => {
            let decoded: Vec<usize> = scan.decoder.positions().collect();
            let is_needed = |position: &usize| decoded.contains(position) || named.contains(&plan.columns[*position]);
            let (kept, lost): (Vec<usize>, Vec<usize>) = (0..plan.columns.len()).partition(is_needed);
            let lost: ColumnSet = lost.into_iter().map(|position| plan.columns[position]).collect();
            scan.decoder.pack(&kept);
            plan.columns.retain(|column| !lost.contains(column));
            return lost;
        }
        Operator::Step(Step::Project(_) | Step::Aggregate(_)) => (true, false),
        Operator::Join(_)
        | Operator::Step(
            Step::Filter(_)
            | Step::Compute(_)
            | Step::Expand { .. }
            | Step::Window(_)
            | Step::Sort(_)
            | Step::Distinct(_)
            | Step::Limit { .. },
        ) => (may_lose, true),
        _ => (false, false),
    };

    let mut lost = ColumnSet::new();
    for input in &mut plan.inputs {
        lost.extend(with_stack(|| remove_below(input, named, inputs_may_lose)));
    }
    if !passes_columns_on {
        return ColumnSet::new();
    }
    plan.columns.retain(|column| !lost.contains(column));
    lost
}
