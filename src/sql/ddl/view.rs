//! Defining views, and what a change to the relations that they read does to them.
//!
//! A view is stored as text, which [`crate::bind::stored`] keeps true. What a view depends on is found by binding that
//! text, so the catalog need not list columns. A column that a view reads cannot be dropped or retyped, and a primary
//! key that its GROUP BY relies on cannot be dropped.

use super::Editor;
use super::sites::{Site, dependencies_of, sites, with_variables};
use super::view_options::set_option;
use crate::bind::Findings;
use crate::bind::stored::{columns_of, print, respell, spell_out, study, study_statement, unrestricted_scope};
use crate::functions::SessionContext;
use crate::parse::{CreateView, Identifier, ObjectKind, Select, statement_of};
use crate::plan::{self, Prepared};
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, Object, Relation, View, ViewColumn, ViewOptions};
use std::collections::BTreeSet;

pub fn plan_query(query: &Select, context: &SessionContext) -> Result<Prepared> {
    let prepared = plan::prepare(&statement_of(query), context, &[])?;
    match prepared.parameter_types[..] {
        [] => Ok(prepared),
        _ => Err(err!(UNDEFINED_PARAMETER, "there is no parameter $1")),
    }
}

/// A view's query, or the statements of a standard body.
fn queries_of(object: &mut Object) -> Vec<&mut String> {
    sites(object).into_iter().filter(|(site, _)| *site == Site::Query).map(|(_, text)| text).collect()
}

/// The constraints that stored SQL can rely on.
fn keys_of(catalog: &Catalog, table: Oid) -> Vec<(Oid, String)> {
    let all = catalog.table(table).into_iter().flat_map(|table| &table.constraints);
    all.filter(|it| it.index().is_some()).map(|it| (it.id, it.name.clone())).collect()
}

fn require_distinct(columns: &[ViewColumn]) -> Result<()> {
    let mut seen = BTreeSet::new();
    match columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(column) => Err(err!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", column.name)),
        None => Ok(()),
    }
}

impl Editor {
    /// The text to store for a view's query, its columns, and the relations that it names.
    pub fn view_definition(&self, declared: &CreateView) -> Result<(String, Vec<ViewColumn>, Vec<Oid>)> {
        // The client's own tree goes first, so that errors point into the text that it sent.
        let Findings { names, types, writes, .. } = Findings::of_query(&declared.query, &self.session())?;
        if writes {
            return Err(err!(FEATURE_NOT_SUPPORTED, "views must not contain data-modifying statements or FOR UPDATE"));
        }
        let columns =
            names.into_iter().zip(types).zip(crate::bind::output_collations(&declared.query, &self.session())?);
        let mut columns = Vec::from_iter(columns.map(|((name, data_type), collation)| ViewColumn {
            name,
            data_type,
            collation,
            comment: None,
        }));
        if declared.columns.len() > columns.len() {
            return Err(err!(SYNTAX_ERROR, "CREATE VIEW specifies more column names than columns"));
        }
        columns.iter_mut().zip(&declared.columns).for_each(|(column, given)| column.name.clone_from(&given.value));
        require_distinct(&columns)?;

        let (mut query, findings) = study(&print(declared.query.clone()), &self.session())?;
        let depends_on = self.pin_query(&mut query, &findings);
        Ok((print(query), columns, Vec::from_iter(depends_on)))
    }

    pub fn create_view(&mut self, declared: &CreateView) -> Result<()> {
        let mut options = ViewOptions::default();
        declared.parameters.iter().try_for_each(|parameter| set_option(&mut options, parameter))?;
        let (query, mut columns, depends_on) = self.view_definition(declared)?;
        let (schema, name) = self.place_view(&declared.name, &depends_on)?;
        let name = name.as_str();

        columns.iter().try_for_each(|column| self.require_usable(column.data_type))?;
        let view = match self.catalog.relation_named(schema, name).filter(|_| declared.or_replace) {
            Some(Relation::View(old)) => {
                self.check_replacement(old, &columns, &depends_on)?;
                columns.iter_mut().zip(&old.columns).for_each(|(new, old)| new.comment.clone_from(&old.comment));
                View { query, columns, depends_on, options, ..(**old).clone() }
            }
            Some(_) => return Err(super::editor::wrong_kind(name, ObjectKind::View)),
            None => {
                if !self.is_wanted(schema, name, declared.if_not_exists)? {
                    return Ok(());
                }
                let (id, name, owner) = (self.catalog.allocate_id(), name.to_owned(), self.role());
                View {
                    id,
                    schema,
                    name,
                    owner,
                    query,
                    columns,
                    depends_on,
                    options,
                    grants: Vec::new(),
                    comment: None,
                    triggers: Vec::new(),
                }
            }
        };
        self.put_view(view)
    }

    fn check_replacement(&self, old: &View, columns: &[ViewColumn], depends_on: &[Oid]) -> Result<()> {
        self.catalog.check_owner(self.role(), old.id)?;
        if columns.len() < old.columns.len() {
            return Err(err!(INVALID_TABLE_DEFINITION, "cannot drop columns from view"));
        }
        // A view of format 2 records no collation for the system tables' columns, which are in byte order.
        let collation = |column: &ViewColumn| column.collation.filter(|id| *id != crate::collation::BYTES);
        let differs = |(before, after): &(&ViewColumn, &ViewColumn)| {
            (&before.name, before.data_type, collation(before)) != (&after.name, after.data_type, collation(after))
        };
        if let Some((before, after)) = old.columns.iter().zip(columns).find(differs) {
            let ViewColumn { name, data_type, .. } = before;
            let change = match *name == after.name {
                true if *data_type == after.data_type => format!("collation of view column \"{name}\""),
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

    pub fn rename_view_column(&mut self, id: Oid, old: &Identifier, new: &Identifier) -> Result<()> {
        self.edit_view_column(id, old, |column| column.name.clone_from(&new.value))
    }

    pub fn edit_view_column(&mut self, id: Oid, name: &Identifier, change: impl FnOnce(&mut ViewColumn)) -> Result<()> {
        let Some(mut view) = self.catalog.view(id).map(|view| (**view).clone()) else { return Ok(()) };
        let column = view.columns.iter_mut().find(|column| column.name == name.value);
        change(column.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{}\" does not exist", name.value))?);
        require_distinct(&view.columns)?;
        self.catalog.put(view);
        Ok(())
    }

    /// Whether SQL that names the relation might no longer mean the same.
    pub fn looks_different(&self, id: Oid) -> bool {
        let outline = |catalog: &Catalog| {
            let relation = catalog.relation(id)?;
            let types: Vec<_> = catalog
                .table(id)
                .iter()
                .flat_map(|it| it.visible_columns())
                .map(|it| (it.data_type, it.collation))
                .collect();
            Some((
                catalog.qualified_name(relation.schema(), relation.name()),
                format!("{:?}", columns_of(relation)),
                types,
                keys_of(catalog, id),
            ))
        };
        outline(&self.before).zip(outline(&self.catalog)).is_some_and(|(before, now)| before != now)
    }

    /// Brings views and standard bodies up to date with what the statement changed, and refuses what would break one.
    pub fn update_queries(&mut self) -> Result<()> {
        let mut stale = Vec::new();
        for id in self.users_of_changes() {
            if let Some((old, new)) = self.before.object(id).zip(self.catalog.object(id))
                && dependencies_of(new).into_iter().any(|id| self.looks_different(id))
                && queries_of(&mut old.clone()) == queries_of(&mut new.clone())
            {
                stale.push(new.clone());
            }
        }
        let earlier =
            SessionContext { role: BOOTSTRAP_ROLE, catalog: self.before.clone(), ..(*self.context.session).clone() };

        let mut updated = Vec::new();
        for mut object in stale {
            let (id, earlier) = (object.id(), with_variables(object.id(), &earlier)?);
            for text in queries_of(&mut object) {
                // A text that is broken already has no meaning to keep.
                let Ok((mut query, findings)) = study_statement(text, &earlier) else { continue };
                // That changes nothing, unless it is a view from a catalog of format 2.
                spell_out(&mut query, &findings, &self.before);
                let (mut query, findings) = study_statement(&print(query), &earlier)?;

                respell(&mut query, &findings, &self.before, unrestricted_scope(&self.before, id), &self.catalog);
                *text = print(query);
                updated.push((id, text.clone(), findings));
            }
            if self.catalog.object(id) != Some(&object) {
                self.catalog.put(object);
            }
        }

        for (id, _, findings) in &updated {
            self.require_dependencies(*id, findings)?;
        }
        let context = SessionContext { role: BOOTSTRAP_ROLE, ..self.session() };
        let mut kept = updated.iter().filter(|(id, ..)| self.catalog.object(*id).is_some());
        kept.try_for_each(|(id, text, findings)| {
            require_same_meaning(text, &self.catalog.title(*id), findings, &with_variables(*id, &context)?)
        })
    }

    /// Refuses the statement if it took away something that a view or routine needs, or drops that under CASCADE.
    fn require_dependencies(&mut self, id: Oid, findings: &Findings) -> Result<()> {
        let usage = match self.catalog.object(id) {
            None => return Ok(()),
            Some(Object::Routine(_)) => "by a function or procedure",
            Some(_) => "by a view or rule",
        };
        let dependent = self.catalog.title(id);
        let Some(subject) = self.lost_dependency(findings, &dependent, usage)? else { return Ok(()) };
        self.require_cascade(self.drops_broken_views, &subject, &dependent)?;
        self.remove_object(id)
    }

    /// Names a column or key that stored SQL needs, and that the statement took away. A new type is refused outright.
    pub fn lost_dependency(&self, findings: &Findings, dependent: &str, usage: &str) -> Result<Option<String>> {
        let mut lost = None;
        for (id, number) in &findings.columns {
            let Some((old, new)) = self.before.table(*id).zip(self.catalog.table(*id)) else { continue };
            let column = old.column(*number as u16);
            match new.columns.iter().find(|kept| kept.id == column.id) {
                None => lost = Some(format!("column {} of table {}", column.name, old.name)),
                Some(kept) if (kept.data_type, kept.collation) != (column.data_type, column.collation) => {
                    return Err(err!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used {usage}")
                        .with_detail(format!("{dependent} depends on column \"{}\"", column.name)));
                }
                Some(_) => {}
            }
        }
        for (table, constraint) in findings.constraints(&self.before) {
            let name_in = |catalog| keys_of(catalog, table).into_iter().find(|(id, _)| *id == constraint);
            if let (Some((_, name)), None) = (name_in(&self.before), name_in(&self.catalog)) {
                lost.get_or_insert(format!("constraint {name} on {}", self.before.title(table)));
            }
        }
        Ok(lost)
    }
}

/// A `*` over columns that cannot all be named stays in the text, and there a new column would be noticed.
pub fn require_same_meaning(text: &str, title: &str, earlier: &Findings, context: &SessionContext) -> Result<()> {
    match study_statement(text, context) {
        Ok((_, now)) if now.agrees_with(earlier) => Ok(()),
        _ => Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "this would change the meaning of {title}")
            .with_hint("Drop it, and define it again afterwards.")),
    }
}
