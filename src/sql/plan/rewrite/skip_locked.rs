//! Marks the scans whose rows count only if they are locked with SKIP LOCKED.
//!
//! Such a scan asks for any rows that are free. Those that it takes are checked as locks, so its reads need not outlast
//! the statement. The same holds of a scan that is joined by primary key to the rows taken, as the target of
//! `UPDATE job ... WHERE id IN (SELECT id FROM job ... SKIP LOCKED)` is. Other scans of the table are reads like any others.

use crate::plan::{Join, JoinMethod, Operator, Plan, Program};
use crate::tree::{ColumnRef, ColumnSet, Comparison, Definition, Expr, JoinKind, LockMode, Op, RowLock, Step, Test};
use henge_catalog::{ColumnId, Table};

pub fn mark_scans(program: &mut Program) {
    let plans = || std::iter::once(&program.root).chain(program.subplans.values()).flat_map(Plan::descendants);
    let mut marked: ColumnSet =
        plans().filter_map(skipping_lock).flat_map(|lock| &lock.key).flat_map(Expr::columns).collect();
    if marked.is_empty() {
        return;
    }
    for plan in plans() {
        match &plan.operator {
            Operator::Join(Join { kind: JoinKind::Inner | JoinKind::Semi, method: JoinMethod::Hash(keys), .. }) => {
                let pairs = keys.iter().filter_map(|(left, right)| left.as_column().zip(right.as_column()));
                let (left, right) = (&plan.inputs[0], &plan.inputs[1]);
                let swapped = Vec::from_iter(pairs.clone().map(|(left, right)| (right, left)));
                marked.extend(joined_to_locks(left, right, &Vec::from_iter(pairs), program));
                marked.extend(joined_to_locks(right, left, &swapped, program));
            }
            Operator::Scan(scan) => marked.extend(scan.filter.iter().filter_map(|it| among_locks(plan, it, program))),
            Operator::Step(Step::Filter(conditions)) => {
                marked.extend(conditions.iter().filter_map(|it| among_locks(&plan.inputs[0], it, program)));
            }
            _ => {}
        }
    }

    let mut unvisited = Vec::from_iter(std::iter::once(&mut program.root).chain(program.subplans.values_mut()));
    while let Some(Plan { operator, inputs, columns, .. }) = unvisited.pop() {
        if let Operator::Scan(scan) = operator {
            scan.skips_locked = columns.iter().any(|column| marked.contains(column));
        }
        unvisited.extend(inputs);
    }
}

fn skipping_lock(plan: &Plan) -> Option<&RowLock> {
    match &plan.operator {
        Operator::Step(Step::Lock(lock)) if lock.mode == LockMode::SkipLocked => Some(lock),
        _ => None,
    }
}

/// Like [`joined_to_locks`], for a condition that the key is, or is among, what a subquery gives.
fn among_locks(scanned: &Plan, condition: &Expr, program: &Program) -> Option<ColumnRef> {
    let is_equality = matches!(
        condition.op,
        Op::Compare(Comparison::Equal)
            | Op::In { rows: false }
            | Op::Quantified { test: Test::Values(Comparison::Equal), all: false }
    );
    let ([value, Expr { op: Op::Subquery { id, .. }, .. }], true) = (&condition.arguments[..], is_equality) else {
        return None;
    };
    let subquery = program.subplans.get(id)?;
    joined_to_locks(scanned, subquery, &[(value.as_column()?, *subquery.columns.first()?)], program)
}

/// A column of `scanned`, if that is a scan whose whole key the `equal` columns tie to rows that `other` has locked.
fn joined_to_locks(
    scanned: &Plan,
    other: &Plan,
    equal: &[(ColumnRef, ColumnRef)],
    program: &Program,
) -> Option<ColumnRef> {
    let Operator::Scan(scan) = &scanned.operator else { return None };
    let table: &Table = &scan.table;
    let lock_of = |column: ColumnId| {
        let partners = equal.iter().filter(|(own, _)| *own == scanned.columns[table.position(column)]);
        let mut origins = partners.filter_map(|(_, partner)| locked_origin(other, *partner, program));
        origins.find(|(lock, part)| lock.table.id == table.id && *part == column).map(|(lock, _)| lock)
    };
    let locks: Vec<&RowLock> = table.declared_key().iter().map(|part| lock_of(part.column)).collect::<Option<_>>()?;
    locks.iter().all(|lock| std::ptr::eq(*lock, locks[0])).then(|| scanned.columns[0])
}

/// The SKIP LOCKED step, and the part of its table's key, of which a column is a plain copy.
fn locked_origin<'a>(
    mut plan: &'a Plan,
    mut column: ColumnRef,
    program: &'a Program,
) -> Option<(&'a RowLock, ColumnId)> {
    let copied = |definitions: &[Definition], column: ColumnRef| {
        definitions.iter().find(|(defined, _)| *defined == column).map_or(Some(column), |(_, expr)| expr.as_column())
    };
    loop {
        if let Some(lock) = skipping_lock(plan) {
            let part = lock.key.iter().position(|part| part.as_column() == Some(column))?;
            return Some((lock, lock.table.key[part].column));
        }
        match &plan.operator {
            Operator::Step(Step::Shared { id, columns, .. }) => {
                plan = program.subplans.get(id)?;
                column = *plan.columns.get(columns.iter().position(|shared| *shared == column)?)?;
                continue;
            }
            Operator::Step(Step::Project(items) | Step::Compute(items)) => column = copied(items, column)?,
            Operator::Step(Step::Aggregate(aggregation)) => column = copied(&aggregation.keys, column)?,
            Operator::Step(Step::Filter(_) | Step::Sort(_) | Step::Distinct(_) | Step::Limit { .. }) => {}
            _ => return None,
        }
        plan = &plan.inputs[0];
    }
}
