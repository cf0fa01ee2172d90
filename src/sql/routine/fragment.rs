//! A statement or expression in a routine's body, and the plans that it has had.

use super::{Calls, Locals};
use crate::bind::{Names, ROW_FILTER_SETTINGS, Scalar, Shape, Variables};
use crate::functions::SessionContext;
use crate::parse::scan::{Kind, Scanner};
use crate::parse::{self, Query, Statement, lexeme_value};
use crate::plan::{self, Prepared};
use crate::tree::{Fields, Op};
use henge_base::{Oid, Result, SqlState, err};
use henge_catalog::Catalog;
use henge_value::Zone;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

/// Each role and search path that a statement runs under needs a plan.
const PLANS_MAX: usize = 8;

pub struct Fragment {
    /// What Henge lacks is refused only if it is reached.
    pub(super) statement: Result<Statement>,
    pub(super) names: Names,
    /// The variables that it may use.
    slots: Vec<usize>,
    /// The newest last.
    plans: Mutex<Vec<Arc<Planned>>>,
}

/// A plan, and all that it depends on.
pub(super) struct Planned {
    pub form: Form,
    /// `None` if it returns no rows.
    pub columns: Option<Fields>,
    catalog: Weak<Catalog>,
    role: Oid,
    confined_under: Option<Oid>,
    search_path: Arc<[String]>,
    zone: Zone,
    styles: henge_value::Styles,
    /// One for each of the fragment's `slots`.
    shapes: Vec<Shape>,
    /// The values of `ROW_FILTER_SETTINGS`, if one of its tables has row security.
    filter_settings: Option<FilterSettings>,
}

type FilterSettings = [Option<String>; ROW_FILTER_SETTINGS.len()];

fn filter_settings(session: &SessionContext) -> FilterSettings {
    ROW_FILTER_SETTINGS.map(|name| session.settings.get(name))
}

impl Planned {
    /// Whether the tables have changed so much that another plan may be better.
    fn is_outdated(&self, session: &SessionContext) -> bool {
        matches!(&self.form, Form::Query(prepared) if prepared.assumptions.as_ref().is_some_and(|it| !it.hold(&session.statistics)))
    }
}

pub(super) enum Form {
    Scalar { scalar: Scalar, may_wait: bool },
    Query(Arc<Prepared>),
}

/// The names and other words of a text.
pub(super) fn words_of(text: &str) -> BTreeSet<String> {
    let words = Scanner::new(text).filter(|it| matches!(it.kind, Kind::Word | Kind::QuotedWord | Kind::Parameter));
    words.filter_map(|word| lexeme_value(word).ok()).collect()
}

impl Fragment {
    fn of(statement: Result<Statement>, names: Names, words: &BTreeSet<String>) -> Self {
        Self { statement, slots: names.slots_among(words), names, plans: Mutex::default() }
    }

    /// One statement. It fails now only for bad syntax.
    pub fn new(text: &str, names: Names) -> Result<Self> {
        let only = |mut all: Vec<Statement>| {
            all.pop().filter(|_| all.is_empty()).ok_or_else(|| err!(SYNTAX_ERROR, "syntax error"))
        };
        match parse::parse(text).and_then(only) {
            Err(mut error) if error.code != SqlState::FEATURE_NOT_SUPPORTED => {
                error.position = None;
                Err(error)
            }
            statement => Ok(Self::of(statement, names, &words_of(text))),
        }
    }

    /// Makes it the query of a cursor, which WHERE CURRENT OF may name.
    pub fn for_cursor(mut self) -> Self {
        if let Ok(Statement::Query(query)) = &mut self.statement {
            parse::ask_for_row_sources(query);
        }
        self
    }

    /// Keeps a query from locking or computing the rows that will not be taken.
    pub fn stop_at_first_row(&mut self) {
        if let Ok(Statement::Query(query)) = &mut self.statement {
            parse::limit_to_one_row(query);
        }
    }

    /// A statement of a standard body.
    pub(super) fn stored(text: &str, names: Names) -> Result<Self> {
        Ok(Self::of(Ok(Statement::Query(parse::parse_statement(text)?)), names, &words_of(text)))
    }

    /// Any number of statements.
    pub fn script(text: &str, names: &Names) -> Result<Vec<Self>> {
        let words = words_of(text);
        Ok(parse::parse(text)?.into_iter().map(|statement| Self::of(Ok(statement), names.clone(), &words)).collect())
    }

    /// With `as_scalar`, a bare expression gets no plan.
    pub(super) fn plan(
        &self,
        query: &Query,
        locals: &Locals,
        session: &SessionContext,
        as_scalar: bool,
    ) -> Result<Arc<Planned>> {
        let shapes = || self.slots.iter().map(|slot| &locals.shapes[*slot]);
        let is_current = |plan: &Planned| plan.catalog.as_ptr() == Arc::as_ptr(&session.catalog);
        let suits = |plan: &&Arc<Planned>| {
            is_current(plan)
                && plan.role == session.role
                && plan.confined_under == session.confined_under()
                && session.has_search_path(&plan.search_path)
                && plan.zone.name() == session.zone.name()
                && plan.styles == session.styles
                && plan.shapes.iter().eq(shapes())
                && !plan.is_outdated(session)
                && plan.filter_settings.as_ref().is_none_or(|then| *then == filter_settings(session))
        };
        if let Some(known) = self.plans.lock().iter().rfind(suits) {
            return Ok(known.clone());
        }

        let variables = Some(Arc::new(Variables { names: self.names.clone(), shapes: locals.shapes.clone() }));
        let context = SessionContext { calls: Calls { variables, ..session.calls.clone() }, ..session.clone() };
        let (form, columns) = match as_scalar.then(|| Scalar::bind(query, &context)).transpose()?.flatten() {
            Some(scalar) => {
                let may_wait = scalar.expr.any(&|part| matches!(&part.op, Op::Function(function) if function.hosted));
                (Form::Scalar { scalar, may_wait }, None)
            }
            None => {
                let prepared = plan::prepare(query, &context, &[])?;
                let columns =
                    prepared.columns.as_ref().map(|all| all.iter().map(|it| (it.name.clone(), it.data_type)).collect());
                (Form::Query(Arc::new(prepared)), columns)
            }
        };
        let is_secured =
            |id: &Oid| session.catalog.present().table(*id).is_some_and(|table| table.row_security.enabled);
        let is_filtered = matches!(&form, Form::Query(prepared) if prepared.objects.iter().any(is_secured));
        let plan = Arc::new(Planned {
            filter_settings: is_filtered.then(|| filter_settings(session)),
            form,
            columns,
            catalog: Arc::downgrade(&session.catalog),
            role: session.role,
            confined_under: session.confined_under(),
            search_path: session.search_path.clone(),
            zone: session.zone.clone(),
            styles: session.styles,
            shapes: shapes().cloned().collect(),
        });

        let mut plans = self.plans.lock();
        plans.retain(|old| is_current(old) && !old.is_outdated(session));
        if plans.len() >= PLANS_MAX {
            plans.remove(0);
        }
        plans.push(plan.clone());
        Ok(plan)
    }
}
