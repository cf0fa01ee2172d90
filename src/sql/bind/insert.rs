//! INSERT, and its ON CONFLICT clause.

use super::query::{Tail, values_rows};
use super::scope::{Clause, Relation, Scope};
use super::target::{Target, TargetRow};
use super::{Binder, Locate, Query, position_of, position_of_name, refuse};
use crate::parse::name_parts;
use crate::tree::{Action, CheckedRow, ColumnRef, Expr, Node, OnConflict, RowExpression, Step, Write, implies};
use crate::write::TableRules;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{ConstraintKind, Identity, Index, KeySource, Privilege};
use sqlparser::ast::{self, ConflictTarget, InsertOverriding, OnConflictAction, SetExpr};
use std::collections::BTreeSet;

/// Makes whole rows of a table from the values that an INSERT gives.
struct RowMaker<'t> {
    target: &'t Target,
    /// The target's columns that the values are for.
    targets: Vec<usize>,
    /// The positions in the table's row of those that have been given values so far.
    positions: Vec<usize>,
    /// Whether the statement listed them, so that each needs a value.
    is_listed: bool,
    overriding: Option<&'t InsertOverriding>,
    defaults: Vec<Option<Expr>>,
}

impl RowMaker<'_> {
    /// Only the columns that are given values need the privilege, and need to be writable.
    fn find_positions(&mut self, binder: &Binder<'_>, count: usize) -> Result<()> {
        for place in self.targets.iter().take(count).skip(self.positions.len()) {
            let position = binder.written_column(self.target, *place, Privilege::Insert)?;
            if self.positions.contains(&position) {
                let column = &self.target.table.columns[position].name;
                return Err(err!(SYNTAX_ERROR, "multiple assignments to same column \"{column}\""));
            }
            self.positions.push(position);
        }
        Ok(())
    }

    /// `None` among the values stands for DEFAULT.
    fn row(&mut self, binder: &mut Binder<'_>, values: Vec<Option<Expr>>) -> Result<Vec<Expr>> {
        if let Some(extra) = values.get(self.targets.len()) {
            let position = extra.as_ref().map_or(0, |extra| extra.position);
            return Err(err!(SYNTAX_ERROR, "INSERT has more expressions than target columns").at(position));
        }
        if self.is_listed && values.len() < self.targets.len() {
            return Err(err!(SYNTAX_ERROR, "INSERT has more target columns than expressions"));
        }
        self.find_positions(binder, values.len())?;

        let mut given = vec![None; self.target.table.columns.len()];
        self.positions.iter().zip(values).for_each(|(position, value)| given[*position] = value);
        let mut row = Vec::with_capacity(given.len());
        for ((value, column), default) in given.into_iter().zip(&self.target.table.columns).zip(&mut self.defaults) {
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
        let target = self.target(name, Privilege::Insert)?;
        let mut targets = Vec::new();
        for name in &insert.columns {
            let position = target.find_column(name)?;
            if targets.contains(&position) {
                return Err(
                    err!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once").at(position_of_name(name))
                );
            }
            targets.push(position);
        }
        let is_listed = !targets.is_empty();
        if !is_listed {
            targets.extend(0..target.width());
        }
        let (overriding, defaults) = (insert.overriding.as_ref(), vec![None; target.table.columns.len()]);
        let mut maker = RowMaker { target: &target, targets, positions: Vec::new(), is_listed, overriding, defaults };
        let excluded = self.target_row(&target, "excluded")?;
        let node = self.proposed_rows(insert.source.as_deref(), &mut maker, excluded.columns.clone())?;

        let alias = insert.table_alias.as_ref().map_or(target.name(), |alias| &alias.alias.value);
        let row = self.target_row(&target, alias)?;
        self.level().scope = Scope::of(row.relation.clone());
        let conflict = match &insert.on {
            None => None,
            Some(ast::OnInsert::OnConflict(clause)) => Some(self.on_conflict(&target, &row, clause, &excluded)?),
            Some(_) => return Err(Error::unsupported("ON DUPLICATE KEY UPDATE")),
        };
        if let Some(conflict) = &conflict
            && matches!(&insert.on, Some(ast::OnInsert::OnConflict(clause)) if clause.conflict_target.is_some())
        {
            self.name_arbiter_columns(&target, &row, &conflict.arbiters);
        }
        let outputs = self.returning(&row, insert.returning.as_deref())?;

        // As in PostgreSQL, DO UPDATE holds the rows to the policies for SELECT, whether or not it names a column.
        let updates = conflict.as_ref().is_some_and(|conflict| !conflict.assignments.is_empty());
        let (stored, reads) = (target.stored(&row), self.reads_target(&target, &[&row, &excluded])? || updates);
        let mut checks = self.row_checks(stored, CheckedRow::Proposed, Privilege::Insert, reads)?;
        if updates {
            checks.extend(self.row_checks(stored, CheckedRow::Conflicting, Privilege::Update, reads)?);
            checks.extend(self.row_checks(stored, CheckedRow::Updated, Privilege::Update, reads)?);
        }
        checks.extend(self.view_checks(&target, &row));

        let (rules, returning) = (TableRules::bind(&target.table, self.context)?, insert.returning.is_some());
        let action = Action::Insert(conflict);
        let write = Write { table: target.table, rules, action, columns: row.columns, returning, checks };
        Ok(Query { node: node.then(Step::Write(Box::new(write))), outputs })
    }

    /// As in PostgreSQL, to name a key in ON CONFLICT is to read its columns.
    fn name_arbiter_columns(&mut self, target: &Target, row: &TargetRow, arbiters: &[Oid]) {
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
                let mut values = Vec::new();
                for value in row.iter() {
                    let fields = match value {
                        ast::Expr::QualifiedWildcard(name, _) => binder.variable_fields(name)?,
                        other => binder.all_fields(other)?,
                    };
                    match fields {
                        Some(fields) => values.extend(fields.into_iter().map(|field| Some(field.expr))),
                        None => values.push(binder.value_or_default(value)?),
                    }
                }
                rows.push(maker.row(binder, values)?);
            }
            Ok(Node::leaf(Step::Values { rows, columns }))
        })
    }

    fn on_conflict(
        &mut self,
        target: &Target,
        row: &TargetRow,
        clause: &ast::OnConflict,
        excluded: &TargetRow,
    ) -> Result<OnConflict> {
        refuse(&[(self.context.catalog.view(target.table.id).is_some(), "ON CONFLICT on a view")])?;
        let ast::OnConflict { conflict_target, action } = clause;
        let arbiters = conflict_target.as_ref().map_or(Ok(Vec::new()), |named| self.arbiters(target, row, named))?;
        let OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection }) = action else {
            return Ok(OnConflict { arbiters, assignments: Vec::new(), filter: None });
        };
        if arbiters.is_empty() {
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

    /// The unique indexes that an ON CONFLICT target describes.
    fn arbiters(&mut self, written: &Target, row: &TargetRow, target: &ConflictTarget) -> Result<Vec<Oid>> {
        let table = &*written.table;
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
            let position = written.place_of(&column.value).and_then(|place| written.position(place));
            named.insert(table.columns[position.ok_or_else(missing)?].id);
        }
        let mut promised = self.conditions(predicate.as_ref(), Clause::Plain("index predicates"))?;
        promised.iter_mut().for_each(|term| row.translate(term));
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
            if needed.transpose()?.is_none_or(|needed| implies(&promised, &needed.over(&row.columns))) {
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
