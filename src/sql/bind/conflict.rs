//! The ON CONFLICT clause of INSERT.

use super::scope::{Clause, Relation, Scope};
use super::target::{Target, TargetRow};
use super::{Binder, position_of_name, refuse};
use crate::parse::{self, name_parts};
use crate::tree::{Expr, OnConflict, RowExpression, implies};
use henge_base::{Oid, Result, err};
use henge_catalog::{ColumnId, ConstraintKind, Index, KeyCheck, KeySource, Privilege};
use sqlparser::ast::{self, ConflictTarget, OnConflictAction};
use std::collections::BTreeSet;

impl Binder<'_> {
    /// As in PostgreSQL, to name a key in ON CONFLICT is to read its columns.
    pub(super) fn name_arbiter_columns(&mut self, target: &Target, row: &TargetRow, arbiters: &[Oid]) {
        let (table, mut columns) = (&target.table, BTreeSet::new());
        for arbiter in arbiters {
            match table.indexes.iter().find(|index| index.id == *arbiter) {
                Some(index) => columns.extend(key_columns(index).unwrap_or_default()),
                None => columns.extend(table.declared_key_columns()),
            }
        }
        for (place, attribute) in row.relation.attributes.iter().enumerate() {
            if target.position(place).is_some_and(|position| columns.contains(&table.columns[position].id)) {
                self.named_columns.extend(attribute.expr.as_column());
            }
        }
    }

    pub(super) fn on_conflict(
        &mut self,
        target: &Target,
        row: &TargetRow,
        clause: &ast::OnConflict,
        excluded: &TargetRow,
    ) -> Result<OnConflict> {
        let is_view = self.context.catalog.view(target.table.id).is_some();
        refuse(&[(is_view && !self.is_for_ddl, "ON CONFLICT on a view")])?;
        let ast::OnConflict { conflict_target, action } = clause;
        let arbiters = conflict_target.as_ref().map_or(Ok(Vec::new()), |named| self.arbiters(target, row, named))?;
        for constraint in target.table.constraints.iter().filter(|it| target.table.key_check(it).is_some()) {
            let arbitrates =
                conflict_target.is_none() || constraint.index().is_some_and(|index| arbiters.contains(&index));
            if arbitrates && constraint.deferrable {
                return Err(err!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "ON CONFLICT does not support deferrable unique constraints/exclusion constraints as arbiters"
                ));
            } else if arbitrates && !arbiters.is_empty() && matches!(action, OnConflictAction::DoUpdate(_)) {
                return Err(err!(WRONG_OBJECT_TYPE, "ON CONFLICT DO UPDATE not supported with exclusion constraints"));
            }
        }
        let OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection }) = action else {
            return Ok(OnConflict { arbiters, assignments: Vec::new(), filter: None });
        };
        if conflict_target.is_none() {
            return Err(err!(
                SYNTAX_ERROR,
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            ));
        }
        self.check_target(target, Privilege::Update)?;
        let mut scope = self.level().scope.clone();
        scope.extend(Scope::of(Relation { schema: None, ..excluded.relation.clone() }))?;
        self.in_scope(scope, |binder| {
            let mut assignments = binder.assignments(target, assignments)?;
            let mut filter = selection.as_ref().map(|selection| binder.boolean(selection, "WHERE")).transpose()?;
            for expr in assignments.iter_mut().map(|(_, value)| value).chain(&mut filter) {
                row.translate(expr);
                excluded.translate(expr);
            }
            Ok(OnConflict { arbiters, assignments, filter })
        })
    }

    /// The unique indexes that an ON CONFLICT target describes. A stored statement that names none needs none until it
    /// runs, since a dump defines it before any index.
    fn arbiters(&mut self, written: &Target, row: &TargetRow, target: &ConflictTarget) -> Result<Vec<Oid>> {
        let table = &*written.table;
        let (columns, predicate) = match target {
            ConflictTarget::Columns { columns, predicate } => (columns, predicate),
            ConflictTarget::OnConstraint(name) => {
                let (position, name) = (position_of_name(name), name_parts(name).join("."));
                let found = table.constraint_named(&name);
                self.note(|findings| findings.arbiters.extend(found.map(|it| (position, (table.id, it.id)))));
                return match found.map(|constraint| &constraint.kind) {
                    Some(ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index }) => Ok(vec![*index]),
                    Some(_) => Err(err!(WRONG_OBJECT_TYPE, "constraint in ON CONFLICT clause has no associated index")),
                    None => {
                        Err(err!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", table.name))
                    }
                };
            }
        };
        let mut named = Vec::new();
        for element in columns {
            let syntax = parse::conflict_element(element)?;
            let mut key = self.in_clause(Clause::Plain("index expressions"), |binder| binder.expression(&syntax))?;
            row.translate(&mut key);
            named.push(key);
        }
        refuse(&[(named.iter().any(Expr::has_subquery), "a subquery in an index expression")])?;
        let is_named =
            |keys: &[Expr]| keys.iter().all(|key| named.contains(key)) && named.iter().all(|key| keys.contains(key));
        let column = |id: ColumnId| Expr::column(row.columns[table.position(id)], table.column(id).data_type);

        let mut promised = self.conditions(predicate.as_ref(), Clause::Plain("index predicates"))?;
        promised.iter_mut().for_each(|term| row.translate(term));
        refuse(&[(promised.iter().any(Expr::has_subquery), "a subquery in an index predicate")])?;

        let mut arbiters = Vec::new();
        if let Some(ConstraintKind::PrimaryKey { index }) = table.primary_key().map(|constraint| &constraint.kind)
            && is_named(&Vec::from_iter(table.declared_key_columns().into_iter().map(column)))
        {
            arbiters.push(*index);
        }
        for index in table
            .public_indexes()
            .filter(|index| index.unique || matches!(index.check, Some(KeyCheck::Unique | KeyCheck::PrimaryKey)))
        {
            let keys = index.keys.iter().map(|part| match &part.source {
                KeySource::Column(id) | KeySource::Elements(id) => Ok(column(*id)),
                KeySource::Expression(text) => {
                    RowExpression::parse(text, Some(table), None, self.context).map(|it| it.over(&row.columns))
                }
            });
            if !is_named(&keys.collect::<Result<Vec<_>>>()?) {
                continue;
            }
            let needed =
                index.predicate.as_ref().map(|text| RowExpression::parse(text, Some(table), None, self.context));
            if needed.transpose()?.is_none_or(|needed| implies(&promised, &needed.over(&row.columns))) {
                arbiters.push(index.id);
            }
        }
        if arbiters.is_empty() && !self.is_for_ddl {
            let wanted = "matching the ON CONFLICT specification";
            return Err(err!(INVALID_COLUMN_REFERENCE, "there is no unique or exclusion constraint {wanted}"));
        }
        Ok(arbiters)
    }
}

/// Unless the index has an expression among them.
fn key_columns(index: &Index) -> Option<BTreeSet<u16>> {
    let column = |source: &KeySource| match source {
        KeySource::Column(column) | KeySource::Elements(column) => Some(*column),
        KeySource::Expression(_) => None,
    };
    index.keys.iter().map(|part| column(&part.source)).collect()
}
