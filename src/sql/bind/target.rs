//! The relation that INSERT, UPDATE or DELETE names: a table, or a stack of simple views over one.
//!
//! A write through a view is a write to its table. Each column of the view is an expression over the table's row, and
//! can be written if that is a bare column. The view's WHERE limits the rows that are changed and, WITH CHECK OPTION,
//! what they may become. The writer needs its privileges on the view, and the view's owner on what lies beneath.
//! The stack ends early at a view with an INSTEAD OF trigger, which then takes the place of the table.

use super::relation::rename;
use super::row_filter::TableRow;
use super::scope::{Attribute, Clause, Relation, Scope};
use super::{Binder, Locate, position_of_name};
use crate::functions::SessionContext;
use crate::parse::{self, name_parts};
use crate::tree::{CheckedRow, ColumnRef, Definition, Expr, Node, RowCheck};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, CheckOption, ColumnId, Privilege, Table, View};
use sqlparser::ast::{self, GroupByExpr, SetExpr, TableFactor};
use std::rc::Rc;
use std::sync::Arc;

pub struct Target {
    pub table: Arc<Table>,
    /// Whose privileges and policies count on the table.
    pub role: Oid,
    /// The outermost first.
    views: Vec<Layer>,
}

/// A view that is written through.
struct Layer {
    view: Arc<View>,
    /// The role that uses the view, and the one in whose name the view uses the relation beneath.
    user: Oid,
    definer: Oid,
    select: Box<ast::Select>,
    alias: Option<ast::TableAlias>,
    /// For each column, the place of the one beneath that it shows, if it is not computed.
    sources: Vec<Option<usize>>,
    /// The places of the columns beneath that its query names.
    reads: Vec<usize>,
}

/// A row of the target.
pub struct TargetRow {
    /// One for each of the table's columns.
    pub columns: Vec<ColumnRef>,
    /// What the statement's text sees.
    pub relation: Relation,
    /// If that is a view, the value of each of its columns, in terms of `columns`.
    definitions: Vec<Definition>,
    /// The terms of each view's WHERE, the innermost view first.
    conditions: Vec<Vec<Expr>>,
}

impl Target {
    pub fn name(&self) -> &str {
        self.views.first().map_or(&self.table.name, |layer| &layer.view.name)
    }

    pub fn is_view(&self) -> bool {
        !self.views.is_empty()
    }

    /// The number of its columns.
    pub fn width(&self) -> usize {
        self.views.first().map_or(self.table.visible_columns().len(), |layer| layer.sources.len())
    }

    /// The place of a column among the target's own.
    pub fn place_of(&self, column: &str) -> Option<usize> {
        match self.views.first() {
            Some(layer) => layer.view.columns.iter().position(|own| own.name == column),
            None => self.table.position_of(column),
        }
    }

    pub fn find_column(&self, name: &ast::Ident) -> Result<usize> {
        let column = &name.value;
        let missing = || err!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", self.name());
        self.place_of(column).ok_or_else(missing).at(super::position_of(name.span))
    }

    /// The position in the table's row of one of the target's columns, unless it is computed.
    pub fn position(&self, place: usize) -> Option<usize> {
        self.views.iter().try_fold(place, |place, layer| layer.sources[place])
    }

    pub fn stored<'r>(&'r self, row: &'r TargetRow) -> TableRow<'r> {
        TableRow { table: &self.table, columns: &row.columns, role: self.role }
    }

    /// For the relation at `depth` in the stack: the role that uses it, its id, and the number of a column.
    fn column_at(&self, depth: usize, place: usize) -> (Oid, Oid, ColumnId) {
        match self.views.get(depth) {
            Some(layer) => (layer.user, layer.view.id, place as ColumnId + 1),
            None => (self.role, self.table.id, self.table.columns[place].id),
        }
    }
}

impl TargetRow {
    /// Rewrites an expression over the target's columns as one over the table's.
    pub fn translate(&self, expr: &mut Expr) {
        if !self.definitions.is_empty() {
            substitute(expr, &self.definitions);
        }
    }
}

fn substitute(expr: &mut Expr, definitions: &[Definition]) {
    expr.replace(&mut |part| {
        let column = part.as_column()?;
        definitions.iter().find(|(defined, _)| *defined == column).map(|(_, value)| value.clone())
    });
}

/// Which of a view's columns can be written, or why nothing can be written through it.
pub fn writable_columns(view: &Arc<View>, context: &SessionContext) -> Result<Vec<bool>> {
    let mut binder = Binder { role: BOOTSTRAP_ROLE, is_for_ddl: true, ..Binder::new(context, &[]) };
    let target = binder.resolve_target(henge_catalog::Relation::View(view), Privilege::Update)?;
    Ok((0..target.width()).map(|place| target.position(place).is_some()).collect())
}

fn verb(privilege: Privilege) -> &'static str {
    match privilege {
        Privilege::Insert => "insert into",
        Privilege::Delete => "delete from",
        _ => "update",
    }
}

fn not_updatable(view: &View, privilege: Privilege, which: &str) -> Error {
    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot {} view \"{}\"", verb(privilege), view.name)
        .with_detail(format!("Views {which} are not automatically updatable."))
}

const NOT_ONE_RELATION: &str = "that do not select from a single table or view";

/// A view's SELECT, if each of its rows may stand for one row beneath. The error says which views cannot.
fn simple_select(query: ast::Query) -> Result<Box<ast::Select>, &'static str> {
    if query.with.is_some() {
        return Err("containing WITH");
    } else if query.limit_clause.is_some() || query.fetch.is_some() {
        return Err("containing LIMIT or OFFSET");
    }
    let select = match *query.body {
        SetExpr::Select(select) => select,
        SetExpr::Query(inner) => return simple_select(*inner),
        SetExpr::SetOperation { .. } => return Err("containing UNION, INTERSECT, or EXCEPT"),
        _ => return Err(NOT_ONE_RELATION),
    };
    if select.distinct.as_ref().is_some_and(|distinct| *distinct != ast::Distinct::All) {
        Err("containing DISTINCT")
    } else if !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty()) {
        Err("containing GROUP BY")
    } else if select.having.is_some() {
        Err("containing HAVING")
    } else {
        Ok(select)
    }
}

impl<'a> Binder<'a> {
    pub(super) fn target(&mut self, name: &ast::ObjectName, privilege: Privilege) -> Result<Target> {
        let (parts, catalog, position) = (name_parts(name), &self.context.catalog, position_of_name(name));
        let (schema, last) = catalog.split_name(self.name_scope(), &parts)?;
        if self.find_virtual(schema, last).is_some() {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{last}\" is a system table").at(position));
        }
        let relation = match catalog.find_relation(self.scope_for(name), &parts)? {
            Some(view @ henge_catalog::Relation::View(_)) => view,
            _ => henge_catalog::Relation::Table(catalog.resolve_table(self.scope_for(name), &parts).at(position)?),
        };
        self.note(|findings| findings.targets.extend([(position, relation.id())]));

        let target = match relation {
            // How a view is written is settled when a stored statement runs. A dump defines it before any trigger.
            henge_catalog::Relation::View(view) if self.findings.is_some() && !view.columns.is_empty() => {
                Target { table: Arc::new(view.as_table()), role: self.user(), views: Vec::new() }
            }
            _ => self.resolve_target(relation, privilege)?,
        };
        target.table.require_writable()?;
        self.check_target(&target, privilege)?;
        self.objects.insert(target.table.id);
        self.objects.extend(target.views.iter().map(|layer| layer.view.id));
        self.writes = true;
        Ok(target)
    }

    /// Each role must hold the privilege on some column, at least, of the relation that it uses.
    pub(super) fn check_target(&self, target: &Target, privilege: Privilege) -> Result<()> {
        let views = target.views.iter().map(|layer| (layer.user, layer.view.id));
        let mut uses = views.chain([(target.role, target.table.id)]);
        uses.try_for_each(|(role, id)| self.context.catalog.check_any_column(role, id, privilege))
    }

    fn resolve_target(&mut self, mut relation: henge_catalog::Relation<'a>, privilege: Privilege) -> Result<Target> {
        let (mut views, mut role) = (Vec::new(), self.user());
        while let henge_catalog::Relation::View(view) = relation {
            self.count_relation()?;
            if view.has_trigger_instead_of(privilege) && !self.is_for_ddl {
                return Ok(Target { table: Arc::new(view.as_table()), role, views });
            }

            let (layer, beneath) = self.layer(view, role, privilege)?;
            (role, relation) = (layer.definer, beneath);
            views.push(layer);
        }
        let henge_catalog::Relation::Table(table) = relation else {
            return Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is not a table", relation.name()));
        };
        Ok(Target { table: table.clone(), role, views })
    }

    /// Studies a view that `user` writes through. Returns the relation beneath it too.
    fn layer(
        &mut self,
        view: &Arc<View>,
        user: Oid,
        privilege: Privilege,
    ) -> Result<(Layer, henge_catalog::Relation<'a>)> {
        let refusal = |which| not_updatable(view, privilege, which);
        let select = simple_select(*parse::parse_query(&view.query)?).map_err(refusal)?;
        let [ast::TableWithJoins { relation: TableFactor::Table { name, alias, args: None, .. }, joins }] =
            &select.from[..]
        else {
            return Err(refusal(NOT_ONE_RELATION));
        };

        let beneath = self.context.catalog.find_relation(self.scope_for(name), &name_parts(name)).ok().flatten();
        let beneath = beneath.filter(|found| joins.is_empty() && view.depends_on.contains(&found.id()));
        let (beneath, row) = match beneath {
            Some(found @ henge_catalog::Relation::View(inner)) => (found, self.view_relation(inner, &inner.name)),
            Some(found @ henge_catalog::Relation::Table(table)) if table.materialized.is_none() => {
                (found, self.table_relation(table, &table.name).1)
            }
            _ => return Err(refusal(NOT_ONE_RELATION)),
        };

        let (definer, alias) = (self.definer(view), alias.clone());
        let mut layer =
            Layer { view: view.clone(), user, definer, select, alias, sources: Vec::new(), reads: Vec::new() };
        let columns = Vec::from_iter(row.attributes.iter().filter_map(|attribute| attribute.expr.as_column()));
        let (outputs, _) = self.bind_layer(&layer, row, privilege)?;
        let place_of = |output: &Expr| columns.iter().position(|column| Some(*column) == output.as_column());
        layer.sources = outputs.iter().map(place_of).collect();
        layer.reads = (0..columns.len()).filter(|place| self.named_columns.contains(&columns[*place])).collect();

        if privilege != Privilege::Delete && !self.is_for_ddl && layer.sources.iter().all(Option::is_none) {
            return Err(refusal("that have no updatable columns"));
        }
        Ok((layer, beneath))
    }

    /// A view's columns and the terms of its WHERE, for one row of the relation beneath it.
    fn bind_layer(&mut self, layer: &Layer, mut row: Relation, privilege: Privilege) -> Result<(Vec<Expr>, Vec<Expr>)> {
        if let Some(alias) = &layer.alias {
            rename_relation(&mut row, alias)?;
        }
        let user = std::mem::replace(&mut self.role, layer.definer);
        let bound = self.in_isolation(|binder| {
            binder.level().scope = Scope::of(row);
            binder.define_windows(&layer.select.named_window)?;
            let outputs = binder.in_clause(Clause::Output, |binder| binder.outputs(&layer.select.projection))?;
            let level = binder.level();
            if !level.aggregates.is_empty() || !level.windows.is_empty() || !level.set_calls.is_empty() {
                let which = "that return aggregate, window or set-returning functions";
                return Err(not_updatable(&layer.view, privilege, which));
            }

            let mut outputs = Vec::from_iter(outputs.into_iter().take(layer.view.columns.len()).map(|it| it.expr));
            outputs.iter_mut().for_each(|output| binder.default_type(output));
            Ok((outputs, binder.conditions(layer.select.selection.as_ref(), Clause::Plain("WHERE"))?))
        });
        self.role = user;
        bound
    }

    /// Makes a column for each of a view's.
    fn view_relation(&mut self, view: &View, name: &str) -> Relation {
        let mut attributes = Vec::new();
        for (number, column) in (1..).zip(&view.columns) {
            let expr = Expr::column(self.new_column(name, &column.name), column.data_type);
            attributes.push(Rc::new(Attribute { name: column.name.clone(), expr, origin: Some((view.id, number)) }));
        }
        let schema = Some(self.context.catalog.schema_name(view.schema).to_owned());
        Relation::plain(name, schema, attributes, self.new_column(name, "*"))
    }

    /// Makes the columns of a row of the target, which the statement calls `name`.
    pub(super) fn target_row(&mut self, target: &Target, name: &str) -> Result<TargetRow> {
        let name_at = |depth: usize, own| if depth == 0 { name } else { own };
        let (columns, relation) = self.table_relation(&target.table, name_at(target.views.len(), &target.table.name));
        let mut row = TargetRow { columns, relation, definitions: Vec::new(), conditions: Vec::new() };

        for (depth, layer) in target.views.iter().enumerate().rev() {
            let own = self.view_relation(&layer.view, name_at(depth, &layer.view.name));
            let beneath = std::mem::replace(&mut row.relation, own);
            let (mut outputs, mut conditions) = self.bind_layer(layer, beneath, Privilege::Update)?;
            for expr in outputs.iter_mut().chain(&mut conditions) {
                row.translate(expr);
                *expr = super::check_depth(self.copy(expr)?)?;
            }

            let own_columns = row.relation.attributes.iter().filter_map(|attribute| attribute.expr.as_column());
            row.definitions = own_columns.zip(outputs).collect();
            row.conditions.push(conditions);
        }
        Ok(row)
    }

    /// Leaves of a scan of the table the rows that the views show, and adds the views' columns that the text names.
    pub(super) fn through_views(&self, mut node: Node, target: &Target, row: &TargetRow) -> Node {
        for (layer, conditions) in target.views.iter().rev().zip(&row.conditions) {
            node = node.filter(conditions.clone());
            if self.needs_barrier(&layer.view) {
                node = node.behind_barrier();
            }
        }
        let named = row.definitions.iter().filter(|(column, _)| self.named_columns.contains(column));
        node.compute(named.cloned().collect())
    }

    /// The rows of a view that has INSTEAD OF triggers, in the columns of the table that stands for it.
    pub(super) fn rows_for_triggers(&mut self, view: &View, user: Oid, columns: &[ColumnRef]) -> Result<Node> {
        let outer = std::mem::replace(&mut self.role, user);
        let source = self.view_source(view, None);
        self.role = outer;
        let super::from::Source { node, scope } = source?;
        let values = scope.attributes.iter().map(|attribute| attribute.expr.clone());
        Ok(node.compute(columns.iter().copied().zip(values).collect()))
    }

    /// Checks the right to give a value to the column at `place`, and returns its position in the table's row.
    pub(super) fn written_column(&mut self, target: &Target, mut place: usize, privilege: Privilege) -> Result<usize> {
        for depth in 0..=target.views.len() {
            let (role, relation, column) = target.column_at(depth, place);
            self.context.catalog.check_column(role, relation, column, privilege)?;
            self.note(|findings| findings.columns.extend([(relation, column as i16)]));

            let Some(Layer { view, sources, .. }) = target.views.get(depth) else { break };
            place = sources[place].ok_or_else(|| {
                let (verb, column) = (verb(privilege), &view.columns[place].name);
                err!(FEATURE_NOT_SUPPORTED, "cannot {verb} column \"{column}\" of view \"{}\"", view.name)
                    .with_detail("View columns that are not columns of their base relation are not updatable.")
            })?;
        }
        Ok(place)
    }

    /// Whether the statement names columns of these rows of its target. If so, it needs the right to read them.
    pub(super) fn reads_target(&self, target: &Target, rows: &[&TargetRow]) -> Result<bool> {
        let is_named = |attribute: &Rc<Attribute>| attribute.expr.uses_any(&self.named_columns);
        let named = rows.iter().flat_map(|row| row.relation.attributes.iter().enumerate());
        let named = Vec::from_iter(named.filter(|(_, attribute)| is_named(attribute)).map(|(place, _)| place));
        if named.is_empty() {
            return Ok(false);
        }

        let places_by_depth = [&named].into_iter().chain(target.views.iter().map(|layer| &layer.reads));
        for (depth, places) in places_by_depth.enumerate() {
            for place in places {
                let (role, relation, column) = target.column_at(depth, *place);
                self.context.catalog.check_column(role, relation, column, Privilege::Select)?;
            }
        }
        Ok(true)
    }

    /// What WITH CHECK OPTION asks of a row that has been written, the innermost view first.
    pub(super) fn view_checks(&self, target: &Target, row: &TargetRow) -> Vec<RowCheck> {
        let (mut checks, mut is_cascaded) = (Vec::new(), false);
        for (layer, conditions) in target.views.iter().zip(row.conditions.iter().rev()) {
            let option = self.view_options(&layer.view).check;
            for condition in conditions.iter().rev().filter(|_| is_cascaded || option.is_some()) {
                let error =
                    err!(WITH_CHECK_OPTION_VIOLATION, "new row violates check option for view \"{}\"", layer.view.name);
                checks.push(RowCheck { stage: CheckedRow::Written, condition: condition.clone(), error });
            }
            is_cascaded |= option == Some(CheckOption::Cascaded);
        }
        checks.reverse();
        checks
    }
}

/// Gives a table or view the names of its alias.
pub fn rename_relation(relation: &mut Relation, alias: &ast::TableAlias) -> Result<()> {
    let mut attributes = Vec::from_iter(relation.attributes.iter().map(|each| Attribute::clone(each)));
    relation.own_names = super::relation::own_names(&attributes, Some(alias));
    rename(&mut attributes, alias)?;
    relation.name.clone_from(&alias.name.value);
    (relation.schema, relation.attributes) = (None, attributes.into_iter().map(Rc::new).collect());
    Ok(())
}
