//! What a change to a routine does to the stored SQL that calls it.
//!
//! Stored text names a user's function with its schema. Which overload that means is found by binding the text, both
//! before a statement and after it. The body of a function is not such text: it finds what it names when it runs.

use super::Editor;
use super::drop::describe;
use crate::bind::stored::{print, rename_calls, respell_call_schemas};
use crate::bind::{Conflict, Findings, Names, Shape, Variables};
use crate::functions::SessionContext;
use crate::parse::{Identifier, locate_expression, locate_query, parse_expression, parse_query};
use crate::routine::{Calls, may_call};
use crate::trigger::condition_context;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{
    BOOTSTRAP_ROLE, Catalog, ColumnId, ConstraintKind, KeySource, Object, Policy, Routine, TypeDefinition,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The part of an object that a stored text belongs to.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Default(ColumnId),
    Generated(ColumnId),
    Check(Oid),
    Index(Oid),
    Trigger(Oid),
    Policy(Oid),
    /// A view's query, or a default of a domain or a parameter.
    Whole,
}

pub fn sites(object: &mut Object) -> Vec<(Site, &mut String)> {
    let mut found: Vec<(Site, &mut String)> = Vec::new();
    let triggers = match object {
        Object::Table(table) => {
            let table = Arc::make_mut(table);
            for column in &mut table.columns {
                found.extend(column.default.as_mut().map(|text| (Site::Default(column.id), text)));
                found.extend(column.generated.as_mut().map(|text| (Site::Generated(column.id), text)));
            }
            for constraint in &mut table.constraints {
                if let ConstraintKind::Check { expression } = &mut constraint.kind {
                    found.push((Site::Check(constraint.id), expression));
                }
            }
            for index in &mut table.indexes {
                let keys = index.keys.iter_mut().filter_map(|key| {
                    if let KeySource::Expression(text) = &mut key.source { Some(text) } else { None }
                });
                found.extend(keys.chain(&mut index.predicate).map(|text| (Site::Index(index.id), text)));
            }
            for Policy { id, using, check, .. } in &mut table.row_security.policies {
                found.extend(using.iter_mut().chain(check).map(|text| (Site::Policy(*id), text)));
            }
            found.extend(table.materialized.as_mut().map(|view| (Site::Whole, &mut view.query)));
            &mut table.triggers[..]
        }
        Object::View(view) => {
            let view = Arc::make_mut(view);
            found.push((Site::Whole, &mut view.query));
            &mut view.triggers[..]
        }
        Object::UserType(user_type) => {
            if let TypeDefinition::Domain(domain) = &mut Arc::make_mut(user_type).definition {
                found.extend(domain.default.as_mut().map(|text| (Site::Whole, text)));
                found.extend(domain.checks.iter_mut().map(|check| (Site::Check(check.id), &mut check.expression)));
            }
            &mut []
        }
        Object::Routine(routine) => {
            let defaults = Arc::make_mut(routine).parameters.iter_mut().filter_map(|it| it.default.as_mut());
            found.extend(defaults.map(|text| (Site::Whole, text)));
            &mut []
        }
        _ => &mut [],
    };
    found.extend(triggers.iter_mut().filter_map(|it| Some((Site::Trigger(it.id), it.condition.as_mut()?))));
    found
}

/// Spares the parsing of most texts.
fn may_name(text: &str, routines: &[&Arc<Routine>]) -> bool {
    routines.iter().any(|routine| text.contains(&routine.name.replace('"', "\"\"")))
}

/// Binds a stored text. Returns what was found, and the position from which the text's own are counted.
pub fn study_site(text: &str, site: Site, object: Oid, session: &SessionContext) -> Result<(Findings, u32)> {
    let catalog = &*session.catalog;
    let (database, search_path) = (catalog.database_of(object).unwrap_or_default(), Arc::default());
    let mut context = SessionContext { role: BOOTSTRAP_ROLE, database, search_path, ..session.clone() };
    if let Some(domain) = catalog.domain(object) {
        let mut names = Names::new(Conflict::UseVariable);
        names.add(None, "value", 0);
        let variables = Some(Arc::new(Variables { names, shapes: vec![Shape::of(domain.base, &context)] }));
        context.calls = Calls { variables, ..context.calls };
    }

    let table = catalog.table(object).map(|it| &**it);
    let findings = match (site, table) {
        (Site::Policy(_), Some(table)) => {
            // A policy is studied as the end of a query.
            let query = super::policy::as_query(text, table, catalog);
            let start = (query.chars().count() - text.chars().count()) as u32;
            return Ok((Findings::of_query(&*locate_query(&query)?, &context)?, start));
        }
        (Site::Whole, _) if catalog.relation(object).is_some() => Findings::of_query(&*locate_query(text)?, &context)?,
        (Site::Trigger(_), _) => {
            Findings::of_expression(&locate_expression(text)?, None, None, &condition_context(object, &context))?
        }
        _ => Findings::of_expression(&locate_expression(text)?, table, None, &context)?,
    };
    Ok((findings, 0))
}

impl Editor {
    /// The users' routines that a text calls in `catalog`, by position.
    fn calls_in(&self, text: &str, site: Site, object: Oid, catalog: &Catalog) -> Result<BTreeMap<u32, Oid>> {
        let session = SessionContext { catalog: Arc::new(catalog.clone()), ..self.session() };
        let (findings, start) = study_site(text, site, object, &session)?;
        let calls = findings.routines.into_iter();
        Ok(calls.filter_map(|(position, (id, ..))| Some((position.checked_sub(start)?, id))).collect())
    }

    /// Drops all that calls a routine which was in `earlier`, and is gone.
    pub fn remove_users_of_routines(&mut self, earlier: &Catalog, cascade: bool) -> Result<()> {
        let touched = self.catalog.touched_since(earlier).into_iter().filter_map(|id| earlier.routine(id));
        let gone = Vec::from_iter(touched.filter(|routine| self.catalog.routine(routine.id).is_none()));
        for object in earlier.users_of(gone.iter().map(|routine| routine.id), earlier) {
            let is_gone = |id: &Oid| gone.iter().any(|routine| routine.id == *id);
            let mut uses = Vec::from_iter(object.triggers().iter().map(|it| (Site::Trigger(it.id), it.function)));
            for (site, text) in sites(&mut object.clone()).into_iter().filter(|(_, text)| may_name(text, &gone)) {
                uses.extend(
                    self.calls_in(text, site, object.id(), earlier)
                        .unwrap_or_default()
                        .into_values()
                        .map(|id| (site, id)),
                );
            }
            for (site, routine) in uses.into_iter().filter(|(_, id)| is_gone(id)) {
                let subject = earlier.object(routine).map(describe).unwrap_or_default();
                self.remove_site(object.id(), site, &subject, cascade)?;
            }
        }
        Ok(())
    }

    fn remove_site(&mut self, id: Oid, site: Site, subject: &str, cascade: bool) -> Result<()> {
        // An earlier step may have removed it.
        let Some(mut object) = self.catalog.object(id).cloned() else { return Ok(()) };
        let trigger = object.triggers().iter().find(|it| site == Site::Trigger(it.id)).map(|it| it.name.clone());
        if trigger.is_none() && !sites(&mut object).iter().any(|(own, _)| *own == site) {
            return Ok(());
        }

        let whole = describe(&object);
        let part = match (site, &object) {
            (Site::Trigger(_), _) => format!("trigger {} on {whole}", trigger.unwrap_or_default()),
            (Site::Default(column), Object::Table(table)) => {
                format!("default value for column {} of {whole}", table.column(column).name)
            }
            (Site::Generated(column), Object::Table(table)) => {
                format!("column {} of {whole}", table.column(column).name)
            }
            (Site::Index(index), _) => format!("index {}", self.catalog.index(index).map_or("", |index| &index.name)),
            (Site::Policy(_), _) => format!("a policy on {whole}"),
            (Site::Check(_), _) => format!("a constraint on {whole}"),
            _ => whole,
        };
        self.require_cascade(cascade, subject, &part)?;

        match (site, &mut object) {
            (Site::Index(index), _) => return self.remove_index(id, index, true),
            (Site::Check(check), Object::Table(_)) => return self.remove_constraint(id, check, true),
            (Site::Generated(column), Object::Table(table)) => {
                return self.drop_column(id, &Identifier::new(&table.column(column).name), true, true);
            }
            (Site::Default(column), Object::Table(table)) => {
                let position = table.position(column);
                Arc::make_mut(table).columns[position].default = None;
            }
            (Site::Check(check), Object::UserType(user_type)) => {
                if let TypeDefinition::Domain(domain) = &mut Arc::make_mut(user_type).definition {
                    domain.checks.retain(|own| own.id != check);
                }
            }
            (Site::Policy(policy), Object::Table(table)) => {
                Arc::make_mut(table).row_security.policies.retain(|own| own.id != policy);
            }
            (Site::Trigger(trigger), _) => {
                object.triggers_mut().into_iter().for_each(|all| all.retain(|own| own.id != trigger))
            }
            _ => return self.remove_object(id),
        }
        self.catalog.put(object);
        Ok(())
    }

    /// Has the tables rewritten whose indexes call a routine that now does something else, or those would go wrong.
    pub fn reindex_for_routines(&mut self) {
        let is_redefined = |new: &&Arc<Routine>| {
            let behaviour =
                |it: &Routine| (it.body.clone(), it.parameters.clone(), it.options.strict, it.options.settings.clone());
            self.before.routine(new.id).is_some_and(|old| !Arc::ptr_eq(old, new) && behaviour(old) != behaviour(new))
        };
        let touched = self.catalog.touched_since(&self.before).into_iter().filter_map(|id| self.catalog.routine(id));
        for routine in Vec::from_iter(touched.filter(is_redefined).map(|routine| routine.id)) {
            for table in self.before.clone().tables_indexed_by_calls() {
                let calls_it = |(site, text): &(Site, &mut String)| {
                    matches!(site, Site::Index(_)) && may_call(text, routine, &self.catalog)
                };
                if sites(&mut Object::Table(table.clone())).iter().any(calls_it) {
                    self.conversions.entry(table.id).or_default();
                    self.catalog.put((**table).clone());
                    self.notice(format!("rebuilding the indexes of table {}", table.name));
                }
            }
        }
    }

    /// Brings stored SQL up to date with the names of routines, and refuses a change that would alter what it calls.
    pub fn follow_routines(&mut self) -> Result<()> {
        let (before, now) = (self.before.clone(), self.catalog.clone());
        self.require_same_names_in_standard_bodies()?;
        let is_new_name = |new: &&Arc<Routine>| match before.routine(new.id) {
            Some(old) => (old.schema, &old.name) != (new.schema, &new.name) || old.parameters != new.parameters,
            None => now.routines_named(new.schema, &new.name).count() > 1,
        };
        let has_moved =
            |new: &&Arc<Routine>| self.has_renamed && before.schema_name(new.schema) != now.schema_name(new.schema);
        let affected = now.affected_since(&before);
        let routines = || affected.iter().filter_map(|id| now.routine(*id));
        let (named, moved) =
            (Vec::from_iter(routines().filter(is_new_name)), Vec::from_iter(routines().filter(has_moved)));
        let named = Vec::from_iter(named.iter().flat_map(|new| before.routine(new.id).into_iter().chain([*new])));
        if named.is_empty() && moved.is_empty() {
            return Ok(());
        }

        // A call may bear the name that one of them had, or the name under which it now joins others.
        let ids = || named.iter().chain(&moved).map(|routine| routine.id);
        let users = [&*before, &now].into_iter().flat_map(|named_in| now.users_of(ids(), named_in));
        let users = BTreeSet::from_iter(users.map(Object::id).filter(|id| before.object(*id).is_some()));
        for original in users.into_iter().filter_map(|id| now.object(id)) {
            let (mut object, id) = (original.clone(), original.id());
            for (site, text) in sites(&mut object) {
                let is_query = site == Site::Whole && now.relation(id).is_some();
                if may_name(text, &moved) {
                    let database = now.database_of(id).unwrap_or_default();
                    *text = match is_query {
                        true => parse_query(text).map(|mut tree| {
                            (respell_call_schemas(&mut tree, &before, database, &now), print(tree)).1
                        })?,
                        false => parse_expression(text).map(|mut tree| {
                            (respell_call_schemas(&mut tree, &before, database, &now), print(tree)).1
                        })?,
                    };
                } else if may_name(text, &named)
                    && let Ok(called) = self.calls_in(text, site, id, &before)
                {
                    *text = rename_calls(text, is_query, &called, &now)?;
                    if !self.calls_in(text, site, id, &now).is_ok_and(|new| new.values().eq(called.values())) {
                        return Err(err!(
                            DEPENDENT_OBJECTS_STILL_EXIST,
                            "this would change which function {} calls",
                            describe(original)
                        )
                        .with_hint("Cast the arguments there to the types of the function that it is to call."));
                    }
                }
            }
            if object != *original {
                self.catalog.put(object);
            }
        }
        Ok(())
    }

    /// A standard body finds by name the objects that it was defined with, so they must keep their names.
    fn require_same_names_in_standard_bodies(&self) -> Result<()> {
        let name =
            |catalog: &Catalog, id: Oid| catalog.object(id).map(|it| catalog.qualified_name(it.parent(), it.name()));
        let users = self.users_of_changes().into_iter().filter_map(|id| self.catalog.routine(id));
        for routine in users.filter(|it| it.kind != henge_catalog::RoutineKind::Aggregate) {
            if let Some(id) = routine.depends_on.iter().find(|id| name(&self.before, **id) != name(&self.catalog, **id))
            {
                let subject = self.before.object(*id).map(describe).unwrap_or_default();
                return Err(Error::unsupported(format_args!(
                    "renaming {subject}, which the body of {} uses,",
                    routine.name
                ))
                .with_hint("Drop that routine, and define it again afterwards."));
            }
        }
        Ok(())
    }
}
