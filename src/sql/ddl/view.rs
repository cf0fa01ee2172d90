//! Defining views, and what a change to the relations that they read does to them.
//!
//! A view is stored as text, which [`super::view_text`] keeps true. What a view depends on is found by binding that
//! text, so the catalog need not list columns. A column that a view reads cannot be dropped or retyped, and a primary
//! key that its GROUP BY relies on cannot be dropped.

use super::Editor;
use super::drop::describe;
use super::literals::{pin_literals, respell_relations};
use super::options::table_parameters;
use super::stored_sql::print;
use super::view_text::{columns_of, respell, spell_out};
use crate::bind::Findings;
use crate::functions::SessionContext;
use crate::parse::{ObjectKind, locate_query};
use crate::plan::{self, Prepared};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, NameScope, Object, Relation, View, ViewColumn};
use henge_value::DataType;
use sqlparser::ast::{self, Ident, Query};
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn plan_query(query: &Query, context: &SessionContext) -> Result<Prepared> {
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

/// Parses a view's text, and binds it to learn what it means.
fn study(text: &str, context: &SessionContext) -> Result<(Box<Query>, Findings)> {
    let query = locate_query(text)?;
    let findings = Findings::of_query(&query, context)?;
    Ok((query, findings))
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

fn primary_key_id(catalog: &Catalog, table: Oid) -> Option<Oid> {
    Some(catalog.table(table)?.primary_key()?.id)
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

        let (mut query, findings) = study(&print(declared.query.clone()), &self.session())?;
        pin_literals(&mut query, &findings);
        spell_out(&mut query, &findings, &self.catalog);
        let mut depends_on: BTreeSet<Oid> = findings.relations.into_values().collect();
        depends_on.extend(respell_relations(&mut query, &self.catalog, self.scope(), &self.catalog));
        let (query, depends_on) = (print(query), Vec::from_iter(depends_on));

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
                primary_key_id(catalog, id),
            ))
        };
        outline(&self.before).zip(outline(&self.catalog)).is_some_and(|(before, now)| before != now)
    }

    /// Brings the text of views up to date with what the statement changed, and refuses what would break one.
    pub fn update_views(&mut self) -> Result<()> {
        let is_stale = |view: &&Arc<View>| {
            self.before.view(view.id).is_some_and(|old| old.query == view.query)
                && view.depends_on.iter().any(|id| self.looks_different(*id))
        };
        let stale: Vec<View> = self.catalog.views().filter(is_stale).map(|view| (**view).clone()).collect();
        let earlier =
            SessionContext { role: BOOTSTRAP_ROLE, catalog: self.before.clone(), ..(*self.context.session).clone() };

        let mut updated = Vec::new();
        for mut view in stale {
            // A view that is broken already has no meaning to keep.
            let Ok((mut query, findings)) = study(&view.query, &earlier) else { continue };
            // That changes nothing, unless the view comes from a catalog of format 2.
            spell_out(&mut query, &findings, &self.before);
            let (mut query, findings) = study(&print(query), &earlier)?;

            respell(&mut query, &findings, &self.before, unrestricted_scope(&self.before, view.id), &self.catalog);
            view.query = print(query);
            self.catalog.put(view.clone());
            updated.push((view, findings));
        }

        for (view, findings) in &updated {
            self.require_dependencies(view, findings)?;
        }
        let context = SessionContext { role: BOOTSTRAP_ROLE, ..self.session() };
        let mut kept = updated.iter().filter(|(view, _)| self.catalog.view(view.id).is_some());
        kept.try_for_each(|(view, findings)| require_same_meaning(view, findings, &context))
    }

    /// Refuses the statement if it took away something that the view needs, or drops the view under CASCADE.
    fn require_dependencies(&mut self, view: &View, findings: &Findings) -> Result<()> {
        if self.catalog.view(view.id).is_none() {
            return Ok(());
        }
        let dependent = describe(&Object::from(view.clone()));

        let mut lost = None;
        for (id, number) in &findings.columns {
            let Some((old, new)) = self.before.table(*id).zip(self.catalog.table(*id)) else { continue };
            let column = old.column(*number as u16);
            match new.columns.iter().find(|kept| kept.id == column.id) {
                None => lost = Some(format!("column {} of table {}", column.name, old.name)),
                Some(kept) if kept.data_type != column.data_type => {
                    return Err(err!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a view or rule")
                        .with_detail(format!("{dependent} depends on column \"{}\"", column.name)));
                }
                Some(_) => {}
            }
        }
        for table in findings.grouped_by_key.iter().filter_map(|id| self.before.table(*id)) {
            if let Some(key) = table.primary_key().filter(|key| Some(key.id) != primary_key_id(&self.catalog, table.id))
            {
                lost.get_or_insert(format!("constraint {} on table {}", key.name, table.name));
            }
        }

        let Some(subject) = lost else { return Ok(()) };
        self.require_cascade(self.drops_broken_views, &subject, &dependent)?;
        self.remove_object(view.id)
    }
}

/// A `*` over columns that cannot all be named stays in the text, and there a new column would be noticed.
fn require_same_meaning(view: &View, earlier: &Findings, context: &SessionContext) -> Result<()> {
    match study(&view.query, context) {
        Ok((_, now)) if now.columns == earlier.columns && now.types == earlier.types => Ok(()),
        _ => Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "this would change the meaning of view {}", view.name)
            .with_hint("Drop the view, and define it again afterwards.")),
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
