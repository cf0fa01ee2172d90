//! UPDATE and DELETE, and what they share with INSERT: the target, assignments, defaults and RETURNING.

use super::from::Source;
use super::query::mark_for_update;
use super::scalar::is_keyword;
use super::scope::{Clause, Relation};
use super::{Binder, Locate, Query, position_of_name, refuse};
use crate::parse::{self, name_parts};
use crate::tree::{Action, Assignment, ColumnRef, Expr, Node, Step, Write};
use crate::write::TableRules;
use henge_base::{Error, Result, err};
use henge_catalog::{Column, Identity, Privilege, Table};
use sqlparser::ast::{self, AssignmentTarget, Expr as Syntax, TableFactor};
use std::sync::Arc;

/// The rows that an UPDATE or DELETE has chosen.
struct Chosen {
    node: Node,
    table: Arc<Table>,
    name: String,
    old: Vec<Expr>,
}

impl Binder<'_> {
    pub(super) fn update(&mut self, update: &ast::Update) -> Result<Query> {
        #[rustfmt::skip]
        let ast::Update {
            update_token: _, optimizer_hints: _, table, on_cluster, assignments, from, selection, returning, output, or,
            order_by, limit, settings,
        } = update;
        refuse(&[
            (on_cluster.is_some() || settings.is_some(), "ON CLUSTER or SETTINGS"),
            (output.is_some(), "OUTPUT"),
            (or.is_some(), "UPDATE OR"),
            (!order_by.is_empty() || limit.is_some(), "ORDER BY or LIMIT in UPDATE"),
        ])?;
        let others = match from {
            None => &[][..],
            Some(ast::UpdateTableFromKind::AfterSet(others)) => others,
            Some(ast::UpdateTableFromKind::BeforeSet(_)) => return Err(Error::unsupported("FROM before SET")),
        };
        let mut chosen = self.choose(table, others, selection.as_ref(), Privilege::Update)?;
        let assignments = self.assignments(&chosen.table, assignments)?;
        let old = std::mem::take(&mut chosen.old);
        self.change(chosen, Action::Update { old, assignments }, returning.as_deref())
    }

    pub(super) fn delete(&mut self, delete: &ast::Delete) -> Result<Query> {
        #[rustfmt::skip]
        let ast::Delete {
            delete_token: _, optimizer_hints: _, tables, from, on_cluster, using, selection, returning, output,
            order_by, limit, settings,
        } = delete;
        refuse(&[
            (on_cluster.is_some() || settings.is_some(), "ON CLUSTER or SETTINGS"),
            (output.is_some(), "OUTPUT"),
            (!order_by.is_empty() || limit.is_some(), "ORDER BY or LIMIT in DELETE"),
        ])?;
        let (ast::FromTable::WithFromKeyword(targets) | ast::FromTable::WithoutKeyword(targets)) = from;
        let ([target], []) = (&targets[..], &tables[..]) else {
            return Err(Error::unsupported("DELETE from several tables"));
        };
        let mut chosen =
            self.choose(target, using.as_deref().unwrap_or_default(), selection.as_ref(), Privilege::Delete)?;
        let old = std::mem::take(&mut chosen.old);
        self.change(chosen, Action::Delete { old }, returning.as_deref())
    }

    fn choose(
        &mut self,
        target: &ast::TableWithJoins,
        others: &[ast::TableWithJoins],
        selection: Option<&Syntax>,
        privilege: Privilege,
    ) -> Result<Chosen> {
        let (TableFactor::Table { name, alias, args: None, sample: None, .. }, []) =
            (&target.relation, &target.joins[..])
        else {
            return Err(Error::unsupported("a target that is not one table"));
        };
        let table = self.target(name, privilege)?;
        let mut source: Source = self.table_source(&table, alias.as_ref())?;
        let Relation { name, witness, table: stored, .. } = source.scope.relations[0].clone();
        mark_for_update(&mut source.node, witness);
        let columns = stored.iter().flat_map(|(_, columns)| columns.iter());
        let old: Vec<Expr> =
            columns.zip(&table.columns).map(|(column, stored)| Expr::column(*column, stored.data_type)).collect();
        let mut node = self.sources(Some(source), others)?.filter(self.conditions(selection, Clause::Plain("WHERE"))?);
        if !others.is_empty() {
            // A row that joins with several others is changed once.
            node = node
                .then(Step::Distinct(table.key.iter().map(|part| old[table.position(part.column)].clone()).collect()));
        }
        Ok(Chosen { node, table, name, old })
    }

    fn change(&mut self, chosen: Chosen, action: Action, returning: Option<&[ast::SelectItem]>) -> Result<Query> {
        let (columns, written) = self.table_relation(&chosen.table, &chosen.name);
        let scope = &mut self.level().scope;
        let read = std::mem::replace(&mut scope.relations[0], written.clone());
        scope.attributes.splice(..written.attributes.len(), written.attributes);
        let query = self.write(chosen.node, &chosen.table, action, columns, returning)?;
        self.check_reading(&chosen.table, read.table.iter().flat_map(|(_, columns)| columns.iter()))?;
        Ok(query)
    }

    /// Adds the step that writes, and RETURNING, which sees the level's scope.
    pub(super) fn write(
        &mut self,
        node: Node,
        table: &Arc<Table>,
        action: Action,
        columns: Vec<ColumnRef>,
        returning: Option<&[ast::SelectItem]>,
    ) -> Result<Query> {
        let outputs =
            self.in_clause(Clause::Plain("RETURNING"), |binder| binder.outputs(returning.unwrap_or_default()))?;
        self.check_reading(table, &columns)?;
        let rules = TableRules::bind(table, self.context)?;
        let write = Write { table: table.clone(), rules, action, columns, returning: returning.is_some() };
        Ok(Query { node: node.then(Step::Write(Box::new(write))), outputs })
    }

    /// A statement that names its target's columns needs the right to read them.
    fn check_reading<'c>(&self, table: &Table, columns: impl IntoIterator<Item = &'c ColumnRef>) -> Result<()> {
        match columns.into_iter().any(|column| self.named_columns.contains(column)) {
            true => self.context.catalog.check_privilege(self.role, table.id, Privilege::Select),
            false => Ok(()),
        }
    }

    pub(super) fn target(&mut self, name: &ast::ObjectName, privilege: Privilege) -> Result<Arc<Table>> {
        let (parts, catalog, position) = (name_parts(name), &self.context.catalog, position_of_name(name));
        let (schema, last) = catalog.split_name(self.name_scope(), &parts)?;
        if self.find_virtual(schema, last).is_some() {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{last}\" is a system table").at(position));
        }
        if let Some(henge_catalog::Relation::View(_)) = catalog.find_relation(self.name_scope(), &parts)? {
            return Err(Error::unsupported("writing through a view").at(position));
        }
        let table = catalog.resolve_table(self.name_scope(), &parts).at(position)?;
        catalog.check_privilege(self.role, table.id, privilege)?;
        self.objects.insert(table.id);
        self.writes = true;
        Ok(table.clone())
    }

    /// A SET list.
    pub(super) fn assignments(&mut self, table: &Table, list: &[ast::Assignment]) -> Result<Vec<Assignment>> {
        let mut assignments: Vec<Assignment> = Vec::new();
        self.level().clause = Clause::Plain("UPDATE");
        for ast::Assignment { target, value } in list {
            let (names, values) = match target {
                AssignmentTarget::ColumnName(name) => (std::slice::from_ref(name), vec![self.value_or_default(value)?]),
                AssignmentTarget::Tuple(names) => (&names[..], self.row_of_values(value)?),
            };
            if names.len() != values.len() {
                return Err(err!(SYNTAX_ERROR, "number of columns does not match number of values"));
            }
            for (name, value) in names.iter().zip(values) {
                let position = target_column(table, name)?;
                let column = &table.columns[position];
                if assignments.iter().any(|(earlier, _)| *earlier == position) {
                    return Err(err!(SYNTAX_ERROR, "multiple assignments to same column \"{}\"", column.name));
                }
                let value = match value {
                    None => self.default_of(column)?,
                    Some(_) if column.generated.is_some() || column.identity == Some(Identity::Always) => {
                        return Err(err!(
                            GENERATED_ALWAYS,
                            "column \"{}\" can only be updated to DEFAULT",
                            column.name
                        ));
                    }
                    Some(value) => self.assign(value, column)?,
                };
                assignments.push((position, value));
            }
        }
        Ok(assignments)
    }

    /// `None` stands for DEFAULT.
    pub(super) fn value_or_default(&mut self, syntax: &Syntax) -> Result<Option<Expr>> {
        if is_keyword(syntax, "default") { Ok(None) } else { self.expression(syntax).map(Some) }
    }

    /// The right side of `(a, b) = ...`.
    fn row_of_values(&mut self, syntax: &Syntax) -> Result<Vec<Option<Expr>>> {
        let row = match syntax {
            Syntax::Tuple(items) => return items.iter().map(|item| self.value_or_default(item)).collect(),
            Syntax::Subquery(query) => self.row_subquery(query)?,
            other => self.expression(other)?,
        };
        Ok(self.expand_record(row)?.into_iter().map(|field| Some(field.expr)).collect())
    }

    pub(super) fn default_of(&mut self, column: &Column) -> Result<Expr> {
        let domain = column.data_type.own_domain().and_then(|id| self.context.catalog.domain(id));
        let Some(text) = column.default.as_ref().or(domain.and_then(|domain| domain.default.as_ref())) else {
            return Ok(Expr::null(column.data_type));
        };
        let syntax = parse::parse_expression(text)?;
        let value = self.in_isolation(|binder| binder.expression(&syntax))?;
        self.assign(value, column)
    }
}

pub fn target_column(table: &Table, name: &ast::ObjectName) -> Result<usize> {
    let column = name_parts(name).join(".");
    let missing = || err!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", table.name);
    table.position_of(&column).ok_or_else(missing).at(position_of_name(name))
}
