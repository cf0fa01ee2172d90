//! The standard's views of constraints.

use super::{about, is_accessible, qualified, yes_or_no};
use crate::context::SessionContext;
use crate::system::definitions::{action_names, constraint_names, with_domain_keyword};
use crate::system::pg_types::{domain_checks, full_name};
use crate::system::relations::{self, constrained_columns, referenced_index};
use crate::system::{Row, Tables, row};
use henge_catalog::{ColumnId, Constraint, ConstraintKind, Relation, Table};
use std::sync::Arc;

pub fn declare(tables: &mut Tables) {
    let columns = "constraint_* table_* constraint_type is_deferrable initially_deferred nulls_distinct";
    tables.fill("table_constraints", columns, |context| {
        per_constraint(context, |table, it| {
            let unique =
                it.index().and_then(|index| table.index(index)).filter(|_| constraint_names(table, it).0 == "u");
            let nulls = unique.map(|index| yes_or_no(!index.nulls_not_distinct));
            let rest =
                row![constraint_names(table, it).1, yes_or_no(it.deferrable), yes_or_no(it.initially_deferred), nulls];
            Some(vec![about(context, Relation::Table(table), rest)])
        })
    });
    let columns = "constraint_* table_* column_name ordinal_position position_in_unique_constraint";
    tables.fill("key_column_usage", columns, |context| {
        per_constraint(context, |table, it| key_usage(context, table, it))
    });
    tables.fill("constraint_column_usage", "constraint_* table_* column_name", |context| {
        per_constraint(context, |table, constraint| {
            let (used, columns) = used_by(context, table, constraint)?;
            Some(columns.iter().map(|it| about(context, Relation::Table(used), row![&used.column(*it).name])).collect())
        })
    });
    tables.fill("constraint_table_usage", "constraint_* table_*", |context| {
        per_constraint(context, |table, it| {
            let used = used_by(context, table, it).filter(|_| !matches!(it.kind, ConstraintKind::Check { .. }))?.0;
            Some(vec![about(context, Relation::Table(used), Vec::new())])
        })
    });
    let columns = "constraint_* unique_constraint_* match_option update_rule delete_rule";
    tables.fill("referential_constraints", columns, |context| {
        per_constraint(context, |_, constraint| {
            let ConstraintKind::ForeignKey(key) = &constraint.kind else { return None };
            let parent = context.catalog.table(key.parent)?;
            let index = Relation::Index(parent, referenced_index(parent, &key.parent_columns)?.id);
            let (on_update, on_delete) = (action_names(key.on_update).1, action_names(key.on_delete).1);
            Some(vec![about(context, index, row![if key.match_full { "FULL" } else { "NONE" }, on_update, on_delete])])
        })
    });

    tables.fill("check_constraints", "constraint_* check_clause", |context| {
        let mut rows = per_constraint(context, |_, constraint| match &constraint.kind {
            ConstraintKind::Check { expression } => Some(vec![row![format!("(({expression}))")]]),
            _ => None,
        });
        rows.extend(domain_checks(context).map(|(domain, check)| {
            let clause = format!("(({}))", with_domain_keyword(&check.expression));
            qualified(context, domain.schema, &check.name, row![clause])
        }));
        rows
    });
    tables.fill("domain_constraints", "constraint_* domain_*", |context| {
        let checks = domain_checks(context);
        checks
            .map(|(it, check)| qualified(context, it.schema, &check.name, full_name(context, it.data_type())))
            .collect()
    });
}

/// Puts each constraint's name before the rows that `rows` gives for it.
fn per_constraint(context: &SessionContext, rows: impl Fn(&Arc<Table>, &Constraint) -> Option<Vec<Row>>) -> Vec<Row> {
    // The standard has no exclusion constraints.
    let constraints = relations::constraints(context)
        .filter(|(table, it)| is_accessible(context, table.id) && constraint_names(table, it).0 != "x");
    Vec::from_iter(constraints.flat_map(|(table, constraint)| {
        let own = rows(table, constraint).into_iter().flatten();
        own.map(|rest| qualified(context, table.schema, &constraint.name, rest))
    }))
}

/// For a foreign key, the columns that it refers to.
fn used_by<'a>(
    context: &'a SessionContext,
    table: &'a Arc<Table>,
    constraint: &Constraint,
) -> Option<(&'a Arc<Table>, Vec<ColumnId>)> {
    match &constraint.kind {
        ConstraintKind::ForeignKey(key) => Some((context.catalog.table(key.parent)?, key.parent_columns.clone())),
        _ => Some((table, constrained_columns(table, constraint))),
    }
}

fn key_usage(context: &SessionContext, table: &Arc<Table>, constraint: &Constraint) -> Option<Vec<Row>> {
    let referenced: Vec<Option<i64>> = match &constraint.kind {
        ConstraintKind::PrimaryKey { .. } | ConstraintKind::Unique { .. } => Vec::new(),
        ConstraintKind::ForeignKey(key) => {
            let unique = referenced_index(context.catalog.table(key.parent)?, &key.parent_columns)?.key_columns();
            let place = |column| Some(unique.iter().position(|it| it == column)? as i64 + 1);
            key.parent_columns.iter().map(place).collect()
        }
        _ => return None,
    };
    Some(Vec::from_iter(constrained_columns(table, constraint).iter().enumerate().map(|(index, column)| {
        let rest = row![&table.column(*column).name, index as i64 + 1, referenced.get(index).copied().flatten()];
        about(context, Relation::Table(table), rest)
    })))
}
