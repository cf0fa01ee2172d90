//! What a routine might do, judged by the words in its body and in the bodies that those name.
//!
//! A transaction must know before a statement whether that writes, and most functions that are VOLATILE, as they are
//! by default, do not. The judgement errs only towards "might", which costs some speed and changes no result.

use super::fragment::words_of;
use crate::parse::scan::Scanner;
use crate::tree::Expr;
use henge_base::Oid;
use henge_catalog::{Catalog, Object, Routine, RoutineBody, RoutineVolatility, View};
use std::collections::BTreeSet;
use std::sync::Arc;

/// One that takes a lock counts too, since only a writer's read time can move past that.
const WRITING_WORDS: &str = "insert update delete merge execute create alter drop truncate grant revoke comment refresh \
    reassign lock share do notify pg_notify setval pg_advisory_lock pg_advisory_lock_shared pg_advisory_xact_lock \
    pg_advisory_xact_lock_shared pg_try_advisory_lock pg_try_advisory_lock_shared pg_try_advisory_xact_lock \
    pg_try_advisory_xact_lock_shared";
const READING_WORDS: &str = "from table execute call";
const IDENTITY_WORDS: &str = "current_user current_role session_user user current_setting pg_has_role";

/// Whether a statement that uses these objects might write through the routines among them.
pub fn may_write(objects: &[Oid], catalog: &Catalog) -> bool {
    let routines = objects.iter().copied().filter(|id| catalog.routine(*id).is_some());
    reaches(routines.collect(), catalog, |words, routine| {
        routine.options.volatility == RoutineVolatility::Volatile && has_any(words, WRITING_WORDS)
    })
}

/// Whether a call of one of these procedures, or this code of a DO, might end its transaction.
pub fn may_commit(procedures: &[Oid], code: &str, catalog: &Catalog) -> bool {
    let (words, ends) = (words_of(code), |words: &BTreeSet<String>| has_any(words, "commit rollback"));
    let named = words.iter().flat_map(|word| catalog.all_routines_named(word)).map(|named| named.id);
    ends(&words)
        || reaches(named.chain(procedures.iter().copied()).collect(), catalog, |words, routine| {
            routine.kind == henge_catalog::RoutineKind::Procedure && ends(words)
        })
}

/// Whether one of those routines might see what the statement has written so far, or write itself.
pub fn sees_writes(objects: &[Oid], catalog: &Catalog) -> bool {
    let mut routines = objects.iter().filter_map(|id| catalog.routine(*id));
    routines
        .any(|routine| routine.options.volatility == RoutineVolatility::Volatile && uses_tables(routine.id, catalog))
}

/// Whether one of them might change a setting.
pub fn may_set(objects: &[Oid], catalog: &Catalog) -> bool {
    let routines = objects.iter().copied().filter(|id| catalog.routine(*id).is_some());
    reaches(routines.collect(), catalog, |words, _| has_any(words, "set_config set reset"))
}

pub fn called_by(expr: &Expr) -> Vec<Oid> {
    let mut called = Vec::new();
    expr.visit(&mut |part| called.extend(part.op.routine().map(|callee| callee.routine.id)));
    called
}

/// Whether the routine might read or write a table.
pub fn uses_tables(routine: Oid, catalog: &Catalog) -> bool {
    reaches(vec![routine], catalog, |words, _| has_any(words, READING_WORDS) || has_any(words, WRITING_WORDS))
}

/// Whether the routine, and all that it might call, was in `catalog` as it is in the present one.
pub fn is_as_now(routine: Oid, catalog: &Catalog) -> bool {
    let differs = |_: &BTreeSet<String>, now: &Routine| catalog.routine(now.id).is_none_or(|then| **then != *now);
    std::ptr::eq(catalog, catalog.present()) || !reaches(vec![routine], catalog.present(), differs)
}

/// Whether a view's rows might depend on the role or the settings of the session that reads it.
pub fn may_ask_who_reads(view: &View, catalog: &Catalog) -> bool {
    let asks = |id: &Oid| match catalog.view(*id) {
        Some(inner) => may_ask_who_reads(inner, catalog),
        None => reaches(vec![*id], catalog, |words, _| has_any(words, IDENTITY_WORDS)),
    };
    has_any(&words_of(&view.query), IDENTITY_WORDS) || view.depends_on.iter().any(asks)
}

/// These routines, and those that they are likely to call. A bare name in a body depends on the caller's search path. It
/// is looked for in the body's own schema, those that the routine mentions, and those that pass `is_searched`.
pub fn likely_callees(mut unvisited: Vec<Oid>, catalog: &Catalog, is_searched: impl Fn(Oid) -> bool) -> BTreeSet<Oid> {
    let mut found = BTreeSet::new();
    while let Some(id) = unvisited.pop() {
        let Some(routine) = catalog.routine(id).filter(|_| found.insert(id)) else { continue };
        let paths = routine.options.settings.iter().filter(|(name, _)| name == "search_path");
        let mut schemas = BTreeSet::from_iter(paths.flat_map(|(_, text)| words_of(text)));
        schemas.extend(texts_of(routine).flat_map(|text| words_before(".", text)));
        let may_be_meant = |named: &&Arc<Routine>| {
            are_in_one_database(id, named.id, catalog)
                && (named.schema == routine.schema
                    || schemas.contains(catalog.schema_name(named.schema))
                    || is_searched(named.schema))
        };
        for name in texts_of(routine).flat_map(|text| words_before("(", text)) {
            unvisited.extend(catalog.all_routines_named(&name).filter(may_be_meant).map(|named| named.id));
        }
    }
    found
}

fn words_before(mark: &str, text: &str) -> Vec<String> {
    let pairs = Scanner::new(text).zip(Scanner::new(text).skip(1));
    pairs.filter(|(_, next)| next.text == mark).flat_map(|(word, _)| words_of(word.text)).collect()
}

fn are_in_one_database(one: Oid, other: Oid, catalog: &Catalog) -> bool {
    catalog.database_of(one) == catalog.database_of(other)
}

/// Its body, and its parameters' defaults.
fn texts_of(routine: &Routine) -> impl Iterator<Item = &String> {
    let body = match &routine.body {
        RoutineBody::PlPgSql(text) | RoutineBody::Sql(text) => std::slice::from_ref(text),
        RoutineBody::Standard { statements, .. } => statements,
        RoutineBody::Aggregate(_) => &[],
    };
    body.iter().chain(routine.parameters.iter().flat_map(|parameter| &parameter.default))
}

fn has_any(words: &BTreeSet<String>, wanted: &str) -> bool {
    wanted.split(' ').any(|word| words.contains(word))
}

fn reaches(mut unvisited: Vec<Oid>, catalog: &Catalog, test: impl Fn(&BTreeSet<String>, &Routine) -> bool) -> bool {
    let mut seen = BTreeSet::new();
    while let Some(id) = unvisited.pop() {
        let routine = match catalog.object(id).filter(|_| seen.insert(id)) {
            Some(Object::Routine(routine)) => routine,
            Some(Object::View(view)) => {
                unvisited.extend(&view.depends_on);
                continue;
            }
            _ => continue,
        };
        if matches!(routine.body, RoutineBody::Aggregate(_)) {
            continue;
        }
        let words = texts_of(routine).flat_map(|text| words_of(text)).collect();
        if test(&words, routine) {
            return true;
        }
        let routines = words.iter().flat_map(|word| catalog.all_routines_named(word)).map(|named| named.id);
        let views = words.iter().flat_map(|word| catalog.all_views_named(word)).map(|view| view.id);
        unvisited.extend(routines.chain(views).filter(|named| are_in_one_database(id, *named, catalog)));
    }
    false
}
