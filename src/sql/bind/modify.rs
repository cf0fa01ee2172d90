//! UPDATE and DELETE, and what they share with INSERT: the target, assignments, defaults and RETURNING.

use super::from::Source;
use super::row_filter::wrap_scan;
use super::scalar::is_keyword;
use super::scope::{Attribute, Clause, Scope};
use super::target::{Target, TargetRow, rename_relation};
use super::{Binder, Query, refuse};
use crate::functions::Function;
use crate::parse;
use crate::tree::{Action, Assignment, CheckedRow, Expr, Node, NodeKind, Op, Step, TableRead, Write};
use crate::write::TableRules;
use henge_base::{Error, Result, err};
use henge_catalog::{Column, Identity, Privilege};
use sqlparser::ast::{self, AssignmentTarget, Expr as Syntax, TableFactor};

/// The rows that an UPDATE or DELETE has chosen.
struct Chosen {
    node: Node,
    target: Target,
    /// A row as it is read, and the values of its table's columns.
    row: TargetRow,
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
        let assignments = self.assignments(&chosen.target, assignments)?;
        let old = std::mem::take(&mut chosen.old);
        self.change(chosen, Privilege::Update, Action::Update { old, assignments }, returning.as_deref())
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
        self.change(chosen, Privilege::Delete, Action::Delete { old }, returning.as_deref())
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
        let target = self.target(name, privilege)?;
        let (table, name) = (&target.table, alias.as_ref().map_or(target.name(), |alias| &alias.name.value));
        let mut row = self.target_row(&target, name)?;
        if let Some(alias) = alias {
            rename_relation(&mut row.relation, alias)?;
        }

        let columns = row.columns.iter().zip(&table.columns);
        let old = Vec::from_iter(columns.map(|(column, stored)| Expr::column(*column, stored.data_type)));
        let read =
            TableRead { table: table.clone(), alias: name.into(), columns: row.columns.clone(), for_update: true };
        let scan = Node { kind: NodeKind::Table(read), inputs: Vec::new() };
        let source = Source { node: scan, scope: Scope::of(row.relation.clone()) };

        let node = self.sources(Some(source), others)?;
        let mut node = node.filter(match selection.map(parse::current_of).transpose()?.flatten() {
            Some(cursor) => self.at_cursor(&cursor, &target, &old)?,
            None => self.where_conditions(selection)?,
        });
        if !others.is_empty() && self.context.catalog.view(table.id).is_none() {
            // A row that joins with several others is changed once.
            node = node
                .then(Step::Distinct(table.key.iter().map(|part| old[table.position(part.column)].clone()).collect()));
        }
        Ok(Chosen { node, target, row, old })
    }

    fn change(
        &mut self,
        chosen: Chosen,
        command: Privilege,
        action: Action,
        returning: Option<&[ast::SelectItem]>,
    ) -> Result<Query> {
        let Chosen { mut node, target, row: old, .. } = chosen;
        let new = self.target_row(&target, &old.relation.name)?;
        let scope = &mut self.level().scope;
        scope.relations[0] = new.relation.clone();
        scope.attributes.splice(..new.relation.attributes.len(), new.relation.attributes.clone());
        let outputs = self.returning(&new, returning)?;

        // Only now is it known whether the statement reads its target, and so is held to the policies for SELECT too.
        let reads = self.reads_target(&target, &[&old, &new])?;
        let commands = if reads { &[command, Privilege::Select][..] } else { &[command] };
        wrap_scan(&mut node, old.columns[0], |scan| {
            let visible = match self.context.catalog.view(target.table.id) {
                Some(view) => self.rows_for_triggers(view, target.role, &old.columns)?,
                None => self.filter_rows(scan, target.stored(&old), commands)?,
            };
            Ok(self.through_views(visible, &target, &old))
        })?;

        let mut checks = Vec::new();
        if command == Privilege::Update {
            checks.extend(self.row_checks(target.stored(&new), CheckedRow::Updated, command, reads)?);
            checks.extend(self.view_checks(&target, &new));
        }
        let (rules, returning) = (TableRules::bind(&target.table, self.context)?, returning.is_some());
        let write = Write { table: target.table, rules, action, columns: new.columns, returning, checks };
        Ok(Query { node: node.then(Step::Write(Box::new(write))), outputs })
    }

    /// RETURNING, which sees the level's scope, with the `written` row in it.
    pub(super) fn returning(
        &mut self,
        written: &TargetRow,
        items: Option<&[ast::SelectItem]>,
    ) -> Result<Vec<Attribute>> {
        let mut outputs =
            self.in_clause(Clause::Plain("RETURNING"), |binder| binder.outputs(items.unwrap_or_default()))?;
        outputs.iter_mut().for_each(|output| written.translate(&mut output.expr));
        Ok(outputs)
    }

    /// A SET list.
    pub(super) fn assignments(&mut self, written: &Target, list: &[ast::Assignment]) -> Result<Vec<Assignment>> {
        let (mut assignments, mut in_parts): (Vec<Assignment>, _) = (Vec::new(), Vec::new());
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
                let (own_name, fields) = parse::assignment_target(name)?;
                let position = self.written_column(written, written.find_column(&own_name)?, Privilege::Update)?;
                let column = &written.table.columns[position];
                let earlier = assignments.iter().position(|(earlier, _)| *earlier == position);
                if earlier.is_some() && (fields.is_empty() || !in_parts.contains(&position)) {
                    return Err(err!(SYNTAX_ERROR, "multiple assignments to same column \"{}\"", column.name));
                }
                let value = match value {
                    None if fields.is_empty() => self.default_of(column)?,
                    Some(_) if column.generated.is_some() || column.identity == Some(Identity::Always) => {
                        return Err(err!(
                            GENERATED_ALWAYS,
                            "column \"{}\" can only be updated to DEFAULT",
                            column.name
                        ));
                    }
                    Some(value) if fields.is_empty() => self.assign(value, column)?,
                    value => {
                        in_parts.push(position);
                        let table = self.level().scope.relations[0].name.clone();
                        let whole = match earlier {
                            Some(place) => assignments.remove(place).1,
                            None => self.attribute(&[ast::Ident::new(table), own_name])?.expr,
                        };
                        self.with_part(whole, &fields, value)?
                    }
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
            other => self.expression(other)?.into_common(),
        };
        Ok(self.expand_record(row)?.into_iter().map(|field| Some(field.expr)).collect())
    }

    pub(super) fn default_of(&mut self, column: &Column) -> Result<Expr> {
        let domain = column.data_type.own_domain().and_then(|id| self.context.catalog.domain(id));
        let Some(text) = column.default.as_ref().or(domain.and_then(|domain| domain.default.as_ref())) else {
            return Ok(Expr::null(column.data_type));
        };
        let syntax = parse::parse_expression(text)?;
        let mut value = self.in_isolation(|binder| binder.expression(&syntax))?;
        if let (Some(_), Op::Function(nextval)) = (column.identity, &mut value.op) {
            *nextval = Function::next_identity();
        }
        self.assign(value, column)
    }
}
