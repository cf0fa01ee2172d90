//! Views, and keeping stored SQL true as the relations that it names change.
//!
//! A view is stored as text, yet must go on meaning what it meant. When a relation that it reads is renamed, the text
//! gets the new name, with the old one as an alias. When the relation's columns change in a way that the text could
//! notice, the relation is replaced by a subquery that shows the old columns under their old names.

use super::Editor;
use super::drop::describe;
use super::options::table_parameters;
use super::stored_sql::{identifier, print, respell_sequences};
use crate::functions;
use crate::parse::walk::{Part, WalkEvent, walk};
use crate::parse::{ObjectKind, name_parts, parse_expression, parse_query};
use crate::plan::{self, Prepared};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, NameScope, Object, Relation, View, ViewColumn};
use henge_value::DataType;
use sqlparser::ast::{self, Expr, Ident, Query, SelectItem, SetExpr, TableAlias, TableFactor};
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

/// The alias of the relation within such a subquery, by which the subquery is known again.
const ADAPTED: &str = "henge_adapted";

pub fn plan_query(query: &Query, context: &functions::SessionContext) -> Result<Prepared> {
    let prepared = plan::prepare(&ast::Statement::Query(Box::new(query.clone())), context, &[])?;
    match prepared.parameter_types[..] {
        [] => Ok(prepared),
        _ => Err(err!(UNDEFINED_PARAMETER, "there is no parameter $1")),
    }
}

/// For the names in an object's stored SQL, which are qualified, and were checked when it was defined.
pub fn unrestricted_scope(catalog: &Catalog, object: Oid) -> NameScope<'static> {
    NameScope { database: catalog.database_of(object).unwrap_or_default(), role: BOOTSTRAP_ROLE, search_path: &[] }
}

/// A relation's columns, each with something that identifies it across a rename.
fn columns_of(relation: Relation<'_>) -> Vec<(usize, &str)> {
    match relation {
        Relation::Table(table) => table.visible_columns().iter().map(|it| (it.id.into(), it.name.as_str())).collect(),
        Relation::View(view) => view.columns.iter().map(|column| column.name.as_str()).enumerate().collect(),
        Relation::Sequence(_) | Relation::Index(..) => Vec::new(),
    }
}

fn alias(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: identifier(name), columns: Vec::new(), at: None }
}

/// Finds the relations that a query names in `known`, and makes it name them as they are in `wanted`.
struct Respeller<'a> {
    known: &'a Catalog,
    scope: NameScope<'a>,
    wanted: &'a Catalog,
    /// The query as it was.
    text: String,
    /// The names of the common table expressions of each enclosing query.
    shadows: Vec<Vec<String>>,
    found: BTreeSet<Oid>,
    /// The relation that was visited last.
    latest: Option<(Relation<'a>, Relation<'a>)>,
}

impl<'a> Respeller<'a> {
    /// Returns the ids of the relations, sequences included.
    fn run(query: &mut Query, known: &'a Catalog, scope: NameScope<'a>, wanted: &'a Catalog) -> Result<Vec<Oid>> {
        let found = respell_sequences(query, known, scope, wanted)?.into_iter().collect();
        let mut respeller =
            Self { known, scope, wanted, text: query.to_string(), shadows: Vec::new(), found, latest: None };
        let mut outcome = Ok(());
        walk(query, |step| {
            outcome = respeller.visit(step);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        outcome.map(|()| respeller.found.into_iter().collect())
    }

    fn visit(&mut self, step: WalkEvent) -> Result<()> {
        match step {
            WalkEvent::Enter(Part::Query(query)) => {
                let tables = query.with.iter().flat_map(|with| &with.cte_tables);
                self.shadows.push(tables.map(|table| table.alias.name.value.clone()).collect());
            }
            WalkEvent::Leave(Part::Query(_)) => drop(self.shadows.pop()),
            WalkEvent::Leave(Part::Table(factor)) => self.respell(factor)?,
            _ => {}
        }
        Ok(())
    }

    fn respell(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias: own_alias, args: None, .. } = factor else {
            return self.readapt(factor);
        };
        let parts = name_parts(name);
        if matches!(parts[..], [name] if self.shadows.iter().flatten().any(|shadow| shadow == name)) {
            return Ok(());
        }
        let Some(old) = self.known.find_relation(self.scope, &parts)? else { return Ok(()) };
        let Some(new) = self.wanted.relation(old.id()) else { return Ok(()) };
        self.found.insert(old.id());
        self.latest = Some((old, new));
        *name = vec![identifier(self.wanted.schema_name(new.schema())), identifier(new.name())].into();
        if old.name() != new.name() {
            own_alias.get_or_insert_with(|| alias(old.name()));
        }
        if own_alias.as_ref().is_none_or(|own| own.name.value != ADAPTED) && self.could_notice(old, new) {
            let alias = Some(own_alias.take().unwrap_or_else(|| alias(old.name())));
            let shown = columns_of(old).into_iter().map(|(_, name)| (name.to_owned(), name.to_owned()));
            *factor =
                TableFactor::Derived { lateral: false, subquery: self.adapter(shown.collect())?, alias, sample: None };
        }
        Ok(())
    }

    /// Errs towards yes: an adapter is never wrong, only ugly.
    fn could_notice(&self, old: Relation, new: Relation) -> bool {
        let (old, new): (BTreeSet<_>, BTreeSet<_>) =
            (columns_of(old).into_iter().collect(), columns_of(new).into_iter().collect());
        let text = self.text.replace("(*)", "");
        let is_open = text.contains('*') || text.contains("NATURAL");
        old.symmetric_difference(&new).any(|(_, name)| is_open || text.contains(&identifier(name).to_string()))
    }

    /// Brings an adapter from an earlier change up to date.
    fn readapt(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Derived { subquery, .. } = factor else { return Ok(()) };
        let SetExpr::Select(select) = &*subquery.body else { return Ok(()) };
        if !matches!(&select.from[..], [ast::TableWithJoins { relation: TableFactor::Table { alias: Some(alias), .. }, .. }]
            if alias.name.value == ADAPTED)
        {
            return Ok(());
        }
        let shown = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { expr: Expr::Identifier(column), alias } => {
                Some((column.value.clone(), alias.value.clone()))
            }
            _ => None,
        });
        *subquery = self.adapter(shown.collect())?;
        Ok(())
    }

    /// Selects from the latest relation. Each pair is a column's old name, and the name to show it under.
    fn adapter(&self, shown: Vec<(String, String)>) -> Result<Box<Query>> {
        let (old, new) = self.latest.ok_or_else(|| err!(INTERNAL_ERROR, "a view's subquery reads no relation"))?;
        let (old_columns, new_columns) = (columns_of(old), columns_of(new));
        let item = |(column, shown): &(String, String)| {
            let (id, _) = old_columns.iter().find(|(_, name)| name == column)?;
            let (_, name) = new_columns.iter().find(|(other, _)| other == id)?;
            Some(format!("{} AS {}", Ident::with_quote('"', *name), identifier(shown)))
        };
        let items: Vec<String> = shown.iter().filter_map(item).collect();
        let source = self.wanted.qualified_name(new.schema(), new.name());
        parse_query(&format!("SELECT {} FROM {source} AS {ADAPTED}", items.join(", ")))
    }
}

fn result_columns(prepared: Prepared) -> Vec<ViewColumn> {
    let settled = |data_type| if data_type == DataType::UNKNOWN { DataType::TEXT } else { data_type };
    prepared
        .columns
        .into_iter()
        .flatten()
        .map(|it| ViewColumn { name: it.name, data_type: settled(it.data_type) })
        .collect()
}

fn require_distinct(columns: &[ViewColumn]) -> Result<()> {
    let mut seen = BTreeSet::new();
    match columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(column) => Err(err!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", column.name)),
        None => Ok(()),
    }
}

impl Editor {
    pub fn create_view(&mut self, declared: &ast::CreateView) -> Result<()> {
        refuse_other_clauses(declared)?;
        let (schema, name) = self.place_for(&declared.name)?;
        let prepared = plan_query(&declared.query, &self.session())?;
        if prepared.writes {
            return Err(err!(FEATURE_NOT_SUPPORTED, "views must not contain data-modifying statements or FOR UPDATE"));
        }
        let mut columns = result_columns(prepared);
        if declared.columns.len() > columns.len() {
            return Err(err!(SYNTAX_ERROR, "CREATE VIEW specifies more column names than columns"));
        }
        columns.iter_mut().zip(&declared.columns).for_each(|(column, given)| column.name.clone_from(&given.name.value));
        require_distinct(&columns)?;
        let mut query = declared.query.clone();
        let depends_on = Respeller::run(&mut query, &self.catalog, self.scope(), &self.catalog)?;
        let query = print(query);
        let view = match self.catalog.relation_named(schema, name).filter(|_| declared.or_replace) {
            Some(Relation::View(old)) => {
                self.check_replacement(old, &columns, &depends_on)?;
                View { query, columns, depends_on, ..(**old).clone() }
            }
            Some(_) => return Err(super::editor::wrong_kind(name, ObjectKind::View)),
            None => {
                if !self.is_wanted(schema, name, declared.if_not_exists)? {
                    return Ok(());
                }
                let (id, name, owner) = (self.catalog.allocate_id(), name.to_owned(), self.role());
                View { id, schema, name, owner, query, columns, depends_on, grants: Vec::new(), comment: None }
            }
        };
        self.catalog.put(view);
        Ok(())
    }

    fn check_replacement(&self, old: &View, columns: &[ViewColumn], depends_on: &[Oid]) -> Result<()> {
        self.catalog.check_owner(self.role(), old.id)?;
        if columns.len() < old.columns.len() {
            return Err(err!(INVALID_TABLE_DEFINITION, "cannot drop columns from view"));
        }
        if let Some((before, after)) = old.columns.iter().zip(columns).find(|(before, after)| before != after) {
            let ViewColumn { name, data_type } = before;
            let change = match *name == after.name {
                true => format!("data type of view column \"{name}\" from {data_type} to {}", after.data_type),
                false => format!("name of view column \"{name}\" to \"{}\"", after.name),
            };
            return Err(err!(INVALID_TABLE_DEFINITION, "cannot change {change}"));
        }
        let (mut unvisited, mut seen) = (depends_on.to_vec(), BTreeSet::new());
        while let Some(id) = unvisited.pop() {
            if id == old.id {
                return Err(err!(INVALID_OBJECT_DEFINITION, "infinite recursion detected in view \"{}\"", old.name));
            }
            unvisited.extend(self.catalog.view(id).filter(|_| seen.insert(id)).iter().flat_map(|it| &it.depends_on));
        }
        Ok(())
    }

    pub fn rename_view_column(&mut self, id: Oid, old: &Ident, new: &Ident) -> Result<()> {
        let Some(mut view) = self.catalog.view(id).map(|view| (**view).clone()) else { return Ok(()) };
        let column = view.columns.iter_mut().find(|column| column.name == old.value);
        column.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{}\" does not exist", old.value))?.name =
            new.value.clone();
        require_distinct(&view.columns)?;
        self.catalog.put(view);
        Ok(())
    }

    /// Whether SQL that names the relation might no longer mean the same.
    fn looks_different(&self, id: Oid) -> bool {
        let outline = |catalog: &Catalog| {
            let relation = catalog.relation(id)?;
            let types: Vec<_> =
                catalog.table(id).iter().flat_map(|it| it.visible_columns()).map(|it| it.data_type).collect();
            Some((
                catalog.qualified_name(relation.schema(), relation.name()),
                format!("{:?}", columns_of(relation)),
                types,
            ))
        };
        outline(&self.before).zip(outline(&self.catalog)).is_some_and(|(before, now)| before != now)
    }

    /// Brings the text of views and defaults up to date with what the statement changed.
    pub fn follow_renames(&mut self) -> Result<()> {
        let (before, now) = (self.before.clone(), self.catalog.clone());
        let is_renamed = |id: Oid| now.schema(id).is_some_and(|it| it.name != before.schema_name(id));
        let sequences = before.sequences().filter(|it| is_renamed(it.schema) || !before.same_object(&now, it.id));
        if sequences.into_iter().any(|sequence| self.looks_different(sequence.id)) {
            for mut table in now.tables().map(|table| (**table).clone()) {
                for default in table.columns.iter_mut().filter_map(|column| column.default.as_mut()) {
                    let mut expression = parse_expression(default)?;
                    respell_sequences(&mut expression, &before, unrestricted_scope(&now, table.id), &now)?;
                    *default = print(expression);
                }
                self.catalog.put(table);
            }
        }
        let is_stale = |view: &&Arc<View>| {
            before.view(view.id).is_some_and(|old| old.query == view.query)
                && view.depends_on.iter().any(|id| self.looks_different(*id))
        };
        let mut stale: Vec<View> = now.views().filter(is_stale).map(|view| (**view).clone()).collect();
        for view in &mut stale {
            let mut query = parse_query(&view.query)?;
            Respeller::run(&mut query, &before, unrestricted_scope(&now, view.id), &now)?;
            view.query = print(query);
            self.catalog.put(view.clone());
        }
        stale.iter().try_for_each(|view| self.require_unbroken(view))
    }

    /// A view that used a column which was dropped or retyped no longer gives its columns.
    fn require_unbroken(&mut self, view: &View) -> Result<()> {
        let context = functions::SessionContext { role: BOOTSTRAP_ROLE, ..self.session() };
        let types = |columns: &[ViewColumn]| columns.iter().map(|column| column.data_type).collect::<Vec<_>>();
        let results = plan_query(&*parse_query(&view.query)?, &context).map(result_columns);
        if self.catalog.view(view.id).is_none() || results.is_ok_and(|found| types(&found) == types(&view.columns)) {
            return Ok(());
        }
        let dependent = describe(&Object::from(view.clone()));
        let dropped = view.depends_on.iter().find_map(|id| {
            let (old, new) = self.before.table(*id).zip(self.catalog.table(*id))?;
            let column = old.visible_columns().iter().find(|it| new.columns.iter().all(|kept| kept.id != it.id))?;
            Some(format!("column {} of table {}", column.name, old.name))
        });
        let Some(subject) = dropped else {
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a view or rule")
                .with_detail(format!("{dependent} depends on it")));
        };
        self.require_cascade(self.drops_broken_views, &subject, &dependent)?;
        self.remove_object(view.id)
    }
}

fn refuse_other_clauses(declared: &ast::CreateView) -> Result<()> {
    if let Some(option) = table_parameters(&declared.options)?.first() {
        return Err(Error::unsupported(format_args!("the view option {}", option.name)));
    }
    let is_foreign = declared.or_alter
        || declared.secure
        || declared.with_no_schema_binding
        || declared.copy_grants
        || !declared.cluster_by.is_empty()
        || declared.comment.is_some()
        || declared.to.is_some()
        || declared.params.is_some();
    Err(Error::unsupported(match () {
        () if declared.materialized => "CREATE MATERIALIZED VIEW",
        () if declared.temporary => "CREATE TEMPORARY VIEW",
        () if is_foreign => "this form of CREATE VIEW",
        () => return Ok(()),
    }))
}
