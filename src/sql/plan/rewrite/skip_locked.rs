//! Marks the scans whose rows are locked with SKIP LOCKED.
//!
//! Such a scan asks for any rows that are free. Those that it takes are checked as locks, so its reads need not outlast
//! the statement. Other scans of the same table are reads like any others.

use crate::plan::{Operator, Plan, Program};
use crate::tree::{ColumnSet, Expr, LockMode, Step};

pub fn mark_scans(program: &mut Program) {
    for plan in std::iter::once(&mut program.root).chain(program.subplans.values_mut()) {
        let keys = plan.descendants().flat_map(|plan| match &plan.operator {
            Operator::Step(Step::Lock(lock)) if lock.mode == LockMode::SkipLocked => &lock.key[..],
            _ => &[],
        });
        let locked: ColumnSet = keys.flat_map(Expr::columns).collect();

        let mut unvisited = vec![plan];
        while let Some(Plan { operator, inputs, columns, .. }) = unvisited.pop() {
            if let Operator::Scan(scan) = operator {
                scan.skips_locked = columns.iter().any(|column| locked.contains(column));
            }
            unvisited.extend(inputs);
        }
    }
}
