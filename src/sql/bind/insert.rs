//! INSERT, and its ON CONFLICT clause.

use super::modify::target_column;
use super::query::{Tail, values_rows};
use super::scope::{Clause, Relation, Scope};
use super::{Binder, Locate, Query, position_of, position_of_name, refuse};
use crate::parse::name_parts;
use crate::tree::{Action, ColumnRef, Expr, Node, OnConflict, RowExpression, Step, implies};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{ConstraintKind, Identity, Index, KeySource, Privilege, Table};
use sqlparser::ast::{self, ConflictTarget, InsertOverriding, OnConflictAction, SetExpr};
use std::collections::BTreeSet;

/// Makes whole rows of a table from the values that an INSERT gives.
struct RowMaker<'t> {
    table: &'t Table,
    /// The positions that the values go to.
    targets: Vec<usize>,
    /// Whether the statement listed them, so that each needs a value.
    is_listed: bool,
    overriding: Option<&'t InsertOverriding>,
    defaults: Vec<Option<Expr>>,
}

impl RowMaker<'_> {
    /// `None` among the values stands for DEFAULT.
    fn row(&mut self, binder: &mut Binder<'_>, values: Vec<Option<Expr>>) -> Result<Vec<Expr>> {
        if let Some(extra) = values.get(self.targets.len()) {
            let position = extra.as_ref().map_or(0, |extra| extra.position);
            return Err(err!(SYNTAX_ERROR, "INSERT has more expressions than target columns").at(position));
        }
        if self.is_listed && values.len() < self.targets.len() {
            return Err(err!(SYNTAX_ERROR, "INSERT has more target columns than expressions"));
        }
        let mut given = vec![None; self.table.columns.len()];
        self.targets.iter().zip(values).for_each(|(position, value)| given[*position] = value);
        let mut row = Vec::with_capacity(given.len());
        for ((value, column), default) in given.into_iter().zip(&self.table.columns).zip(&mut self.defaults) {
            let is_ignored = column.identity.is_some() && self.overriding == Some(&InsertOverriding::User);
            let is_reserved = column.identity == Some(Identity::Always) && self.overriding.is_none();
            row.push(match (value.filter(|_| !is_ignored), &*default) {
                (Some(_), _) if is_reserved || column.generated.is_some() => {
                    let error =
                        err!(GENERATED_ALWAYS, "cannot insert a non-DEFAULT value into column \"{}\"", column.name);
                    return Err(if is_reserved {
                        error.with_hint("Use OVERRIDING SYSTEM VALUE to override.")
                    } else {
                        error
                    });
                }
                (Some(value), _) => binder.assign(value, column)?,
                (None, Some(default)) => default.clone(),
                (None, None) => default.insert(binder.default_of(column)?).clone(),
            });
        }
        Ok(row)
    }
}

fn refuse_other_dialects(insert: &ast::Insert) -> Result<()> {
    #[rustfmt::skip]
    let ast::Insert {
        insert_token: _, optimizer_hints: _, table: _, table_alias: _, columns: _, source: _, overriding: _, on: _,
        returning: _, or, ignore, into, by_name, overwrite, assignments, partitioned, after_columns, has_table_keyword,
        output, replace_into, priority, insert_alias, settings, format_clause, multi_table_insert_type,
        multi_table_into_clauses: _, multi_table_when_clauses: _, multi_table_else_clause: _,
    } = insert;
    refuse(&[
        (or.is_some() || *ignore || *replace_into || *overwrite || priority.is_some(), "this INSERT modifier"),
        (!*into || *has_table_keyword, "INSERT without a plain INTO"),
        (*by_name, "BY NAME"),
        (!assignments.is_empty(), "INSERT SET"),
        (partitioned.is_some() || !after_columns.is_empty(), "PARTITION"),
        (output.is_some(), "OUTPUT"),
        (insert_alias.is_some(), "an alias after VALUES"),
        (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
        (multi_table_insert_type.is_some(), "INSERT into several tables"),
    ])
}

impl Binder<'_> {
    pub(super) fn insert(&mut self, insert: &ast::Insert) -> Result<Query> {
        refuse_other_dialects(insert)?;
        let ast::TableObject::TableName(name) = &insert.table else {
            return Err(Error::unsupported("a target that is not one table"));
        };
        let table = self.target(name, Privilege::Insert)?;
        let mut targets = Vec::new();
        for name in &insert.columns {
            let position = target_column(&table, name)?;
            if targets.contains(&position) {
                return Err(
                    err!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once").at(position_of_name(name))
                );
            }
            targets.push(position);
        }
        let is_listed = !targets.is_empty();
        if !is_listed {
            targets.extend(0..table.visible_columns().len());
        }
        let (overriding, defaults) = (insert.overriding.as_ref(), vec![None; table.columns.len()]);
        let mut maker = RowMaker { table: &table, targets, is_listed, overriding, defaults };
        let (proposed, excluded) = self.table_relation(&table, "excluded");
        let node = self.proposed_rows(insert.source.as_deref(), &mut maker, proposed)?;

        let alias = insert.table_alias.as_ref().map_or(&table.name, |alias| &alias.alias.value);
        let (columns, relation) = self.table_relation(&table, alias);
        self.level().scope = Scope::of(relation);
        let conflict = match &insert.on {
            None => None,
            Some(ast::OnInsert::OnConflict(clause)) => Some(self.on_conflict(&table, &columns, clause, excluded)?),
            Some(_) => return Err(Error::unsupported("ON DUPLICATE KEY UPDATE")),
        };
        self.write(node, &table, Action::Insert(conflict), columns, insert.returning.as_deref())
    }

    fn proposed_rows(
        &mut self,
        source: Option<&ast::Query>,
        maker: &mut RowMaker<'_>,
        columns: Vec<ColumnRef>,
    ) -> Result<Node> {
        let Some(source) = source else {
            return Ok(Node::leaf(Step::Values { rows: vec![maker.row(self, Vec::new())?], columns }));
        };
        let (SetExpr::Values(values), true) = (&*source.body, Tail::of(source)?.is_empty()) else {
            let Query { node, outputs } = self.query(source)?;
            let row = maker.row(self, outputs.into_iter().map(|output| Some(output.expr)).collect())?;
            return Ok(node.then(Step::Project(columns.into_iter().zip(row).collect())));
        };
        // Each value takes its column's type directly, whatever the other rows hold.
        self.level().clause = Clause::Plain("VALUES");
        self.in_query(source, |binder| {
            let mut rows = Vec::new();
            for row in values_rows(values)? {
                let values = row.iter().map(|value| binder.value_or_default(value)).collect::<Result<_>>()?;
                rows.push(maker.row(binder, values)?);
            }
            Ok(Node::leaf(Step::Values { rows, columns }))
        })
    }

    fn on_conflict(
        &mut self,
        table: &Table,
        columns: &[ColumnRef],
        clause: &ast::OnConflict,
        excluded: Relation,
    ) -> Result<OnConflict> {
        let ast::OnConflict { conflict_target, action } = clause;
        let arbiters =
            conflict_target.as_ref().map_or(Ok(Vec::new()), |target| self.arbiters(table, columns, target))?;
        let OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection }) = action else {
            return Ok(OnConflict { arbiters, assignments: Vec::new(), filter: None });
        };
        if arbiters.is_empty() {
            return Err(err!(
                SYNTAX_ERROR,
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            ));
        }
        self.context.catalog.check_privilege(self.role, table.id, Privilege::Update)?;
        let mut scope = self.level().scope.clone();
        scope.extend(Scope::of(Relation { schema: None, ..excluded }))?;
        self.in_scope(scope, |binder| {
            let assignments = binder.assignments(table, assignments)?;
            let filter = selection.as_ref().map(|selection| binder.boolean(selection, "WHERE")).transpose()?;
            Ok(OnConflict { arbiters, assignments, filter })
        })
    }

    /// The unique indexes that an ON CONFLICT target describes. `row` has the table's columns.
    fn arbiters(&mut self, table: &Table, row: &[ColumnRef], target: &ConflictTarget) -> Result<Vec<Oid>> {
        let (columns, predicate) = match target {
            ConflictTarget::Columns { columns, predicate } => (columns, predicate),
            ConflictTarget::OnConstraint(name) => {
                let name = name_parts(name).join(".");
                return match table.constraint_named(&name).map(|constraint| &constraint.kind) {
                    Some(ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index }) => Ok(vec![*index]),
                    Some(_) => Err(err!(WRONG_OBJECT_TYPE, "constraint in ON CONFLICT clause has no associated index")),
                    None => {
                        Err(err!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", table.name))
                    }
                };
            }
        };
        let mut named = BTreeSet::new();
        for column in columns {
            let missing =
                || err!(UNDEFINED_COLUMN, "column \"{}\" does not exist", column.value).at(position_of(column.span));
            named.insert(table.columns[table.position_of(&column.value).ok_or_else(missing)?].id);
        }
        let promised = self.conditions(predicate.as_ref(), Clause::Plain("index predicates"))?;
        refuse(&[(promised.iter().any(Expr::has_subquery), "a subquery in an index predicate")])?;

        let mut arbiters = Vec::new();
        if let Some(ConstraintKind::PrimaryKey { index }) = table.primary_key().map(|constraint| &constraint.kind)
            && named == table.declared_key_columns().into_iter().collect()
        {
            arbiters.push(*index);
        }
        for index in table.public_indexes().filter(|index| index.unique && key_columns(index).as_ref() == Some(&named))
        {
            let needed =
                index.predicate.as_ref().map(|text| RowExpression::parse(text, Some(table), None, self.context));
            if needed.transpose()?.is_none_or(|needed| implies(&promised, &needed.over(row))) {
                arbiters.push(index.id);
            }
        }
        if arbiters.is_empty() {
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
