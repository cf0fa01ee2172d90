//! Whether a statement stays in one entity group, whatever its parameters. It is a forecast, for EXPLAIN and for the
//! choice of a read time: a transaction that goes further finds out as it does so.

mod adopted;

use super::{KeyMatch, Operator, Plan, Program, Scan};
use crate::context::SessionContext;
use crate::tree::{Action, Assignment, ColumnRef, Expr, Step, Write};
use adopted::{Place, Places};
use henge_base::Oid;
use henge_catalog::{Catalog, ColumnId, Index, KeySource, Reference, Table};
use henge_entity::Reach;
use std::collections::BTreeMap;

/// An entity group: its root, and the expressions of its key. `None` stands for any number of groups.
type Group<'p> = Option<(Oid, Vec<&'p Expr>)>;

/// The reach of the statement's scans, and that of all it does.
pub fn of(program: &Program, context: &SessionContext) -> (Reach, Reach) {
    let catalog = &*context.catalog;
    let plans = || std::iter::once(&program.root).chain(program.subplans.values()).flat_map(Plan::descendants);
    let places = Places::new(plans(), catalog, context.confined_under());
    let (mut pinned, mut read, mut written) = (BTreeMap::new(), Vec::new(), Vec::new());
    for plan in plans() {
        match &plan.operator {
            Operator::Scan(scan) => {
                for (position, part) in scan.layout.positions().iter().zip(&scan.prefix) {
                    if let (Some(position), KeyMatch::Equal(value), false) = (position, part, scan.is_repeated) {
                        pinned.insert(plan.columns[*position], value);
                    }
                }
                match places.of(plan, scan) {
                    Some(Place::Follows) => {}
                    Some(Place::At(table, key)) => read.push(Some((table, key))),
                    None => read.push(scanned_group(scan)),
                }
            }
            Operator::Step(Step::Write(write)) => written.extend(written_groups(write, &plan.inputs[0], catalog)),
            _ => {}
        }
    }

    // What one branch of a union has pinned does not hold for the rows of another.
    for union in plans().filter(|plan| matches!(plan.operator, Operator::Step(Step::Append(_)))) {
        pinned.retain(|column, _| !union.columns.contains(column));
    }
    let scans = common(&read, &pinned);
    read.append(&mut written);
    (scans, common(&read, &pinned))
}

fn common(groups: &[Group<'_>], pinned: &BTreeMap<ColumnRef, &Expr>) -> Reach {
    let key_of = |group: &Group<'_>| {
        let (root, key) = group.as_ref()?;
        Some((*root, key.iter().map(|value| constant(value, pinned)).collect::<Option<Vec<Expr>>>()?))
    };
    let first = groups.first().map(key_of);
    match groups.iter().map(key_of).all(|group| group.is_some() && Some(&group) == first.as_ref()) {
        true => Reach::OneGroup,
        false => Reach::ManyGroups,
    }
}

/// Follows columns that scans have pinned, to an expression that is the same throughout the statement.
fn constant<'p>(mut value: &'p Expr, pinned: &BTreeMap<ColumnRef, &'p Expr>) -> Option<Expr> {
    for _ in 0..pinned.len() {
        value = value.as_column().and_then(|column| pinned.get(&column)).unwrap_or(&value);
    }
    (value.columns().is_empty() && !value.is_volatile()).then(|| value.clone())
}

fn scanned_group(scan: &Scan) -> Group<'_> {
    let is_elsewhere = scan.layout.is_routed()
        || scan.layout.has_runs()
        || scan.fetch.as_ref().is_some_and(|fetch| fetch.layout.root != scan.layout.root);
    let key = scan.prefix.get(..scan.layout.group_len).filter(|_| !is_elsewhere)?;
    let values = key.iter().map(|part| part.value().filter(|_| matches!(part, KeyMatch::Equal(_))));
    Some((scan.layout.root, values.collect::<Option<_>>()?))
}

/// The groups that a write touches, beyond those of the rows that it has read.
fn written_groups<'p>(write: &'p Write, input: &'p Plan, catalog: &Catalog) -> Vec<Group<'p>> {
    let table = &write.table;
    let assignments: Option<&[Assignment]> = match &write.action {
        Action::Update { assignments, .. } => Some(assignments),
        Action::Insert(_) | Action::Delete { .. } => None,
        Action::Merge(_) => return vec![None],
    };
    let changes = |column: &ColumnId| {
        assignments.is_none_or(|all| all.iter().any(|(position, _)| table.columns[*position].id == *column))
    };
    let leaves = |reference: Reference<'_>, columns: &[ColumnId]| {
        columns.iter().any(changes) && !is_within_group(reference, catalog)
    };
    let group_key = &table.key[..table.group_key_len];
    let link = table.link().into_iter().flat_map(|link| &link.columns);
    let moves = assignments.is_some() && group_key.iter().map(|part| &part.column).chain(link).any(changes);
    let checks_parents = !matches!(write.action, Action::Delete { .. })
        && table.references().any(|each| leaves(each, &each.key.columns));
    let checks_children = !matches!(write.action, Action::Insert(_))
        && catalog.references_to(table).any(|each| leaves(each, &each.key.parent_columns));
    let is_global = |index: &&Index| !index.local && !index.eventual;
    if moves
        || checks_parents
        || checks_children
        || table.indexes.iter().filter(is_global).any(|index| is_affected(index, table, changes))
    {
        return vec![None];
    }
    let rows: Vec<Vec<&Expr>> = match (&write.action, &input.operator) {
        (Action::Insert(_), Operator::Step(Step::Values { rows, .. })) => {
            rows.iter().map(|row| row.iter().collect()).collect()
        }
        (Action::Insert(_), Operator::Step(project)) => vec![project.expressions()],
        _ => Vec::new(),
    };
    let group = |row: &Vec<&'p Expr>| group_key.iter().map(|part| row[table.position(part.column)]).collect();
    rows.iter().map(|row| Some((table.group_root, group(row)))).collect()
}

fn is_affected(index: &Index, table: &Table, changes: impl Fn(&ColumnId) -> bool) -> bool {
    let is_key_changed = index.keys.iter().any(|part| match &part.source {
        KeySource::Column(column) | KeySource::Elements(column) => changes(column),
        KeySource::Expression(_) => true,
    });
    is_key_changed || index.predicate.is_some() || index.storing.iter().chain(&table.key_columns()).any(changes)
}

/// Whether a foreign key joins rows of the same entity group.
fn is_within_group(Reference { table, key, constraint }: Reference<'_>, catalog: &Catalog) -> bool {
    if table.tracked(constraint.id).is_some() {
        return true;
    }
    catalog.table(key.parent).is_some_and(|parent| {
        let mut group_keys = table.key.iter().zip(&parent.key).take(table.group_key_len);
        let is_paired = |own, theirs| key.columns.iter().zip(&key.parent_columns).any(|pair| pair == (&own, &theirs));
        parent.group_root == table.group_root && group_keys.all(|(own, theirs)| is_paired(own.column, theirs.column))
    })
}
