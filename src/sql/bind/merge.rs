//! MERGE: the source is joined to the target, and each joined row takes the first WHEN clause that fits it.

use super::from::Source;
use super::insert::RowMaker;
use super::query::values_rows;
use super::scope::{Clause, Scope};
use super::target::{Target, rename_relation};
use super::{Binder, Query, refuse};
use crate::parse::{self, name_parts};
use crate::tree::{
    Action, CheckedRow, Expr, JoinKind, Merge, MergeAction, MergeClause, Node, NodeKind, Step, TableRead, Write,
};
use crate::write::TableRules;
use henge_base::{Error, Result, err};
use henge_catalog::{Privilege, Relation, TableKind};
use sqlparser::ast::{self, MergeClauseKind, MergeInsertKind, MergeUpdateKind, TableFactor};
use std::collections::BTreeSet;

fn privilege_for(clause: &ast::MergeClause) -> Option<Privilege> {
    match clause.action {
        ast::MergeAction::Insert(_) => Some(Privilege::Insert),
        ast::MergeAction::Update(_) => Some(Privilege::Update),
        ast::MergeAction::Delete { .. } => Some(Privilege::Delete),
        ast::MergeAction::DoNothing { .. } => None,
    }
}

fn check_form(merge: &ast::Merge) -> Result<()> {
    if !merge.into || merge.clauses.is_empty() || merge.output.is_some() {
        return Err(err!(SYNTAX_ERROR, "syntax error: MERGE needs INTO and a WHEN clause, and returns no rows"));
    }
    for (place, clause) in merge.clauses.iter().enumerate() {
        let is_known = matches!(clause.clause_kind, MergeClauseKind::Matched | MergeClauseKind::NotMatched);
        refuse(&[(!is_known, "WHEN NOT MATCHED BY")])?;
        if clause.predicate.is_none()
            && merge.clauses[place + 1..].iter().any(|it| it.clause_kind == clause.clause_kind)
        {
            return Err(err!(SYNTAX_ERROR, "unreachable WHEN clause specified after unconditional WHEN clause"));
        }
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn merge_statement(&mut self, merge: &ast::Merge) -> Result<Query> {
        check_form(merge)?;
        refuse(&[(self.is_in_cte(), "MERGE in a WITH query")])?;
        let TableFactor::Table { name, alias, args: None, sample: None, .. } = &merge.table else {
            return Err(Error::unsupported("a target that is not one table"));
        };
        let commands = BTreeSet::from_iter(merge.clauses.iter().filter_map(privilege_for));
        let target = self.merge_target(name, &commands)?;
        let (table, name) = (&target.table, alias.as_ref().map_or(target.name(), |alias| &alias.name.value));

        let mut row = self.target_row(&target, name)?;
        if let Some(alias) = alias {
            rename_relation(&mut row.relation, alias)?;
        }
        let Source { node: source, scope: source_scope } = self.source(&merge.source, &Scope::default())?;
        let mut both = Scope::of(row.relation.clone());
        both.extend(source_scope.clone())?;
        self.level().scope = both;
        let on = self.conditions(Some(&merge.on), Clause::Plain("JOIN/ON"))?;

        let mut clauses = Vec::new();
        for clause in &merge.clauses {
            clauses.push(match clause.clause_kind {
                MergeClauseKind::Matched => self.merge_clause(clause, &target)?,
                _ => self.in_scope(source_scope.clone(), |binder| binder.merge_clause(clause, &target))?,
            });
        }
        self.reads_target(&target, &[&row])?;

        // A row that the role cannot see is no match. One that it sees and may not change is an error.
        let read =
            TableRead { table: table.clone(), alias: name.into(), columns: row.columns.clone(), for_update: true };
        let scan = Node { kind: NodeKind::Table(read), inputs: Vec::new() };
        let scan = self.filter_rows(scan, target.stored(&row), &[Privilege::Select])?;
        let (written, mut checks) = (self.target_row(&target, name)?, Vec::new());
        for command in commands {
            let stages: &[CheckedRow] = match command {
                Privilege::Insert => &[CheckedRow::Proposed],
                Privilege::Update => &[CheckedRow::Matched(command), CheckedRow::Updated],
                _ => &[CheckedRow::Matched(command)],
            };
            for stage in stages {
                checks.extend(self.row_checks(
                    target.stored(&written),
                    *stage,
                    command,
                    *stage == CheckedRow::Updated,
                )?);
            }
        }

        let old =
            Vec::from_iter(row.columns.iter().zip(&table.columns).map(|(id, it)| Expr::column(*id, it.data_type)));
        let kind = if clauses.iter().all(|clause| clause.when_matched) { JoinKind::Inner } else { JoinKind::Left };
        let action = Action::Merge(Merge { old, clauses });
        let rules = TableRules::bind(table, self.context)?;
        let write = Write { table: table.clone(), rules, action, columns: written.columns, returning: false, checks };
        Ok(Query { node: source.join(kind, scan, on).then(Step::Write(Box::new(write))), outputs: Vec::new() })
    }

    fn merge_target(&mut self, name: &ast::ObjectName, commands: &BTreeSet<Privilege>) -> Result<Target> {
        let is_other_kind = match self.context.catalog.find_relation(self.scope_for(name), &name_parts(name))? {
            Some(Relation::Table(table)) => table.kind != TableKind::Plain || table.materialized.is_some(),
            found => matches!(found, Some(Relation::View(_))),
        };
        refuse(&[(is_other_kind, "MERGE into a view or a queue")])?;

        let target = self.target(name, commands.first().copied().unwrap_or(Privilege::Select))?;
        commands.iter().try_for_each(|command| self.check_target(&target, *command))?;
        Ok(target)
    }

    fn merge_clause(&mut self, clause: &ast::MergeClause, target: &Target) -> Result<MergeClause> {
        let conditions = self.conditions(clause.predicate.as_ref(), Clause::Plain("MERGE WHEN conditions"))?;
        let action = match &clause.action {
            ast::MergeAction::DoNothing { .. } => MergeAction::Nothing,
            ast::MergeAction::Delete { .. } => MergeAction::Delete,
            ast::MergeAction::Update(ast::MergeUpdateExpr {
                kind: MergeUpdateKind::Set(list),
                update_predicate: None,
                delete_predicate: None,
                ..
            }) => MergeAction::Update(self.assignments(target, list)?),
            ast::MergeAction::Insert(ast::MergeInsertExpr {
                columns,
                kind: MergeInsertKind::Values(values),
                insert_predicate: None,
                ..
            }) if values.rows.len() == 1 => {
                let (columns, overriding) = parse::split_overriding(columns);
                let mut maker = RowMaker::new(target, columns, overriding.as_ref())?;
                self.level().clause = Clause::Plain("VALUES");
                MergeAction::Insert(maker.row_of_list(self, values_rows(values)?.next().map_or(&[], Vec::as_slice))?)
            }
            other => return Err(err!(SYNTAX_ERROR, "syntax error in the MERGE action \"{other}\"")),
        };
        Ok(MergeClause { when_matched: clause.clause_kind == MergeClauseKind::Matched, conditions, action })
    }
}
