//! INSERT.

use super::query::{Tail, values_rows};
use super::scope::{Clause, Scope};
use super::target::Target;
use super::{Binder, Locate, Query, position_of_name, refuse};
use crate::parse;
use crate::tree::{Action, CheckedRow, ColumnRef, Expr, Node, Step, Write};
use crate::write::TableRules;
use henge_base::{Error, Result, err};
use henge_catalog::{Identity, Privilege};
use henge_value::DataType;
use sqlparser::ast::{self, AccessExpr, InsertOverriding, SetExpr};

/// Makes whole rows of a table from the values that an INSERT gives.
pub struct RowMaker<'t> {
    target: &'t Target,
    /// The target's columns that the values are for, each with the path to a part of it, if it has one.
    targets: Vec<(usize, Vec<AccessExpr>)>,
    /// The positions in the table's row of those that have been given values so far.
    positions: Vec<usize>,
    /// Whether the statement listed them, so that each needs a value.
    is_listed: bool,
    overriding: Option<&'t InsertOverriding>,
    defaults: Vec<Option<Expr>>,
}

impl<'t> RowMaker<'t> {
    pub fn new(
        target: &'t Target,
        columns: &[ast::ObjectName],
        overriding: Option<&'t InsertOverriding>,
    ) -> Result<Self> {
        let mut targets: Vec<(usize, Vec<AccessExpr>)> = Vec::new();
        for name in columns {
            let (column, path) = parse::assignment_target(name)?;
            let place = target.find_column(&column)?;
            if targets.iter().any(|(earlier, its_path)| *earlier == place && (path.is_empty() || its_path.is_empty())) {
                let error = err!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", column.value);
                return Err(error.at(position_of_name(name)));
            }
            targets.push((place, path));
        }

        let is_listed = !targets.is_empty();
        if !is_listed {
            targets.extend((0..target.width()).map(|place| (place, Vec::new())));
        }
        let defaults = vec![None; target.table.columns.len()];
        Ok(Self { target, targets, positions: Vec::new(), is_listed, overriding, defaults })
    }

    /// The row for one list of VALUES.
    pub fn row_of_list(&mut self, binder: &mut Binder<'_>, list: &[ast::Expr]) -> Result<Vec<Expr>> {
        let mut values = Vec::new();
        for value in list {
            match binder.starred(value)? {
                Some(fields) => values.extend(fields.into_iter().map(|field| Some(field.expr))),
                None => values.push(binder.value_or_default(value)?),
            }
        }
        self.row(binder, values)
    }

    /// Only the columns that are given values need the privilege, and need to be writable.
    fn find_positions(&mut self, binder: &mut Binder<'_>, count: usize) -> Result<()> {
        for (place, path) in self.targets.iter().take(count).skip(self.positions.len()) {
            let position = binder.written_column(self.target, *place, Privilege::Insert)?;
            if path.is_empty() && self.positions.contains(&position) {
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

        let mut given: Vec<Option<Expr>> = vec![None; self.target.table.columns.len()];
        for ((position, (_, path)), value) in self.positions.iter().zip(&self.targets).zip(values) {
            given[*position] = if path.is_empty() {
                value
            } else {
                let whole =
                    given[*position].take().unwrap_or(Expr::null(self.target.table.columns[*position].data_type));
                Some(binder.with_part(whole, path, value)?)
            };
        }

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
        let mut maker = RowMaker::new(&target, &insert.columns, insert.overriding.as_ref())?;
        let excluded = self.target_row(&target, "excluded")?;
        self.collations.of_target.extend(&excluded.columns);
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
        let updates = conflict.as_ref().is_some_and(|conflict| !conflict.assignments.is_empty());
        let was_updated = updates.then(|| self.new_column(alias, "xmax"));
        let xmax = was_updated.map_or(Expr::constant(0, DataType::XID), |column| Expr::column(column, DataType::XID));
        self.level().scope.relations[0].xmax = Some(xmax);
        let outputs = self.returning(&row, insert.returning.as_deref())?;

        // As in PostgreSQL, DO UPDATE holds the rows to the policies for SELECT, whether or not it names a column.
        let (stored, reads) = (target.stored(&row), self.reads_target(&target, &[&row, &excluded])? || updates);
        let mut checks = self.row_checks(stored, CheckedRow::Proposed, Privilege::Insert, reads)?;
        if updates {
            checks.extend(self.row_checks(stored, CheckedRow::Conflicting, Privilege::Update, reads)?);
            checks.extend(self.row_checks(stored, CheckedRow::Updated, Privilege::Update, reads)?);
        }
        checks.extend(self.view_checks(&target, &row));

        let (rules, returning) = (TableRules::bind(&target.table, self.context)?, insert.returning.is_some());
        let action = Action::Insert(conflict);
        let columns = row.columns.into_iter().chain(was_updated).collect();
        let write = Write { table: target.table, rules, action, columns, returning, checks };
        Ok(Query { node: node.then(Step::Write(Box::new(write))), outputs })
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
        // A lone row may call set-returning functions.
        self.level().clause = if values.rows.len() == 1 { Clause::Output } else { Clause::Plain("VALUES") };
        self.in_query(source, |binder| {
            let mut rows: Vec<_> =
                values_rows(values)?.map(|list| maker.row_of_list(binder, list)).collect::<Result<_>>()?;
            let level = binder.level();
            if !level.aggregates.is_empty() || !level.groupings.is_empty() {
                return Err(err!(GROUPING_ERROR, "aggregate functions are not allowed in VALUES"));
            } else if !level.windows.is_empty() {
                return Err(err!(WINDOWING_ERROR, "window functions are not allowed in VALUES"));
            } else if level.set_calls.is_empty() {
                return Ok(Node::leaf(Step::Values { rows, columns }));
            }
            let items = columns.into_iter().zip(rows.remove(0)).collect();
            Ok(super::select::expand(Node::unit(), std::mem::take(&mut level.set_calls)).then(Step::Project(items)))
        })
    }
}
