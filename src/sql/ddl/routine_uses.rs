//! What a change to a routine does to the stored SQL that calls it.
//!
//! Stored text names a user's function with its schema. Which overload that means is found by binding the text, both
//! before a statement and after it. A quoted body is not such text: it finds what it names when it runs.

use super::Editor;
use super::drop::describe;
use super::sites::{Site, sites, study_site};
use crate::bind::stored::{print, rename_calls, respell_call_schemas};
use crate::functions::SessionContext;
use crate::routine::{caller_of, likely_callees};
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, Object, Routine, Table};
use std::cell::LazyCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Spares the parsing of most texts.
fn may_name(text: &str, routines: &[&Arc<Routine>]) -> bool {
    routines.iter().any(|routine| text.contains(&routine.name.replace('"', "\"\"")))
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

    /// Has the tables rewritten whose indexes would go wrong: those that call a routine which now does something else,
    /// and those that call, by a name in some body, a routine which has only now got that name.
    pub fn reindex_for_routines(&mut self) {
        let (before, now) = (self.before.clone(), self.catalog.clone());
        let behaviour =
            |it: &Routine| (it.body.clone(), it.parameters.clone(), it.options.strict, it.options.settings.clone());
        let is_redefined = |id: &Oid| {
            before.routine(*id).zip(now.routine(*id)).is_some_and(|(old, new)| behaviour(old) != behaviour(new))
        };
        let has_new_name = |id: &Oid| {
            let name_in = |catalog: &Catalog| catalog.routine(*id).map(|it| (it.schema, it.name.clone()));
            name_in(&now).is_some() && name_in(&now) != name_in(&before)
        };
        let changed = now.touched_since(&before).into_iter().filter(|id| is_redefined(id) || has_new_name(id));
        let changed = Vec::from_iter(changed);
        let Some(database) = changed.first().map(|id| now.database_of(*id)) else { return };

        for old in before.tables_indexed_by_calls().filter(|table| before.database_of(table.id) == database) {
            let Some(table) = now.table(old.id) else { continue };
            let (called, session) = (self.called_by_indexes(old), self.session());
            let owners = LazyCell::new(|| caller_of(&session).and_then(|it| it.context_of_owner(old.id, &before)));
            let is_searched = |schema: Oid| {
                schema == old.schema
                    || now.schema_name(schema) == "public"
                    || owners.as_ref().is_ok_and(|it| now.search_schemas(it.scope()).any(|it| it.id == schema))
            };
            let reached = likely_callees(called.clone(), &now, is_searched);
            let earlier = LazyCell::new(|| likely_callees(called, &before, is_searched));
            if changed.iter().any(|id| reached.contains(id) && (is_redefined(id) || !earlier.contains(id))) {
                self.rewrite_for_indexes(table);
            }
        }
    }

    /// The routines that the table's indexes named before this statement.
    pub fn called_by_indexes(&self, table: &Arc<Table>) -> Vec<Oid> {
        let mut object = Object::Table(table.clone());
        let of_indexes = sites(&mut object).into_iter().filter(|(site, _)| matches!(site, Site::Index(_)));
        let calls = of_indexes.flat_map(|(site, text)| self.calls_in(text, site, table.id, &self.before));
        calls.flat_map(BTreeMap::into_values).collect()
    }

    pub fn rewrite_for_indexes(&mut self, table: &Table) {
        if let Entry::Vacant(conversions) = self.conversions.entry(table.id) {
            conversions.insert(BTreeMap::new());
            self.catalog.put(table.clone());
            self.notice(format!("rebuilding the indexes of table {}", table.name));
        }
    }

    /// Brings stored SQL up to date with the names of routines, and refuses a change that would alter what it calls.
    pub fn follow_routines(&mut self) -> Result<()> {
        let (before, now) = (self.before.clone(), self.catalog.clone());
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
                if may_name(text, &moved) {
                    let mut tree = site.parse(text)?;
                    respell_call_schemas(&mut tree, &before, now.database_of(id).unwrap_or_default(), &now);
                    *text = print(tree);
                } else if may_name(text, &named)
                    && let Ok(called) = self.calls_in(text, site, id, &before)
                {
                    let mut tree = site.locate(text)?;
                    rename_calls(&mut tree, &called, &now);
                    *text = print(tree);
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
}
