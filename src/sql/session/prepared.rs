//! Parsed statements and their cached plans.

use super::shape::Shape;
use crate::bind::ROW_FILTER_SETTINGS;
use crate::copy;
use crate::functions::SessionContext;
use crate::parse::{self, Command, CopyTarget, Ddl, Query, Statement};
use crate::plan::{self, EventualIndexes, Prepared, ResultColumn, Signature};
use crate::yielding::{LONG_TEXT_BYTES, run_blocking};
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, Lookups};
use henge_value::{DataType, Value, Zone};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

const VARIANTS_MAX: usize = 12;

/// What sets apart the plans of one statement.
type Occasion = (Signature, EventualIndexes);

pub type Columns = Option<Arc<[ResultColumn]>>;

/// A statement whose parameter and result types a client has been told, and which must keep them.
pub struct PreparedStatement {
    /// `None` for an empty text.
    pub(super) parsed: Option<Arc<Parsed>>,
    pub parameter_types: Vec<DataType>,
    /// `None` if it returns no rows.
    pub columns: Columns,
}

pub struct Parsed {
    /// The whole script that it came from.
    pub text: Arc<str>,
    pub statement: Statement,
    pub declared: Vec<Option<DataType>>,
    /// What its calls are counted under, if they are.
    pub(super) shape: OnceLock<Shape>,
    plan: Mutex<Option<Arc<CachedPlan>>>,
}

/// A plan, and all that it depends on.
pub struct CachedPlan {
    /// Made without the values of parameters, and so for this `signature`.
    pub prepared: Arc<Prepared>,
    signature: Signature,
    pub columns: Columns,
    /// Made when first needed, and the oldest dropped first.
    variants: Mutex<VecDeque<(Occasion, Arc<Prepared>)>>,
    declared: Vec<Option<DataType>>,
    basis: Mutex<Basis>,
    role: Oid,
    search_path: Arc<[String]>,
    /// The root of the group that the session was confined to.
    confined_under: Option<Oid>,
    zone: Zone,
    styles: henge_value::Styles,
    /// The values of [`ROW_FILTER_SETTINGS`], if one of its tables has row security.
    row_filter_settings: Option<RowFilterSettings>,
}

type RowFilterSettings = [Option<String>; ROW_FILTER_SETTINGS.len()];

fn row_filter_settings(context: &SessionContext) -> RowFilterSettings {
    ROW_FILTER_SETTINGS.map(|name| context.settings.get(name))
}

/// All that planning looked up in the catalog, and the latest catalog that was seen to give the same answers.
struct Basis {
    lookups: Lookups,
    catalog: Weak<Catalog>,
}

impl Basis {
    fn holds_in(&mut self, catalog: &Arc<Catalog>) -> bool {
        if self.catalog.as_ptr() != Arc::as_ptr(catalog) {
            if !catalog.agrees_with(&self.lookups) {
                return false;
            }
            self.catalog = Arc::downgrade(catalog);
        }
        true
    }
}

/// Runs `plan`, and notes what it rests on.
fn with_basis(
    context: &SessionContext,
    plan: impl FnOnce(&SessionContext) -> Result<Prepared>,
) -> Result<(Arc<Prepared>, Basis)> {
    let (prepared, lookups) = context.catalog.recording(|catalog| plan(&SessionContext { catalog, ..context.clone() }));
    Ok((Arc::new(prepared?), Basis { lookups, catalog: Arc::downgrade(&context.catalog) }))
}

impl CachedPlan {
    fn new(
        context: &SessionContext,
        declared: &[Option<DataType>],
        prepare: impl FnOnce(&SessionContext) -> Result<Prepared>,
    ) -> Result<Arc<Self>> {
        let (prepared, basis) = with_basis(context, prepare)?;
        let signature = prepared.assumptions.as_ref().map(|it| it.signature(context, &[])).unwrap_or_default();
        let mut tables = prepared.objects.iter().filter_map(|id| context.catalog.present().table(*id));
        Ok(Arc::new(Self {
            row_filter_settings: tables.any(|table| table.row_security.enabled).then(|| row_filter_settings(context)),
            columns: prepared.columns.as_deref().map(Arc::from),
            prepared,
            variants: Mutex::default(),
            signature,
            declared: declared.to_vec(),
            basis: Mutex::new(basis),
            role: context.role,
            confined_under: context.confined_under(),
            search_path: context.search_path.clone(),
            zone: context.zone.clone(),
            styles: context.styles,
        }))
    }

    fn suits(&self, context: &SessionContext) -> bool {
        self.role == context.role
            && self.confined_under == context.confined_under()
            && self.basis.lock().holds_in(&context.catalog)
            && self.row_filter_settings.as_ref().is_none_or(|then| *then == row_filter_settings(context))
            && context.has_search_path(&self.search_path)
            && self.zone.name() == context.zone.name()
            && self.styles == context.styles
            && self.prepared.assumptions.as_ref().is_none_or(|it| it.hold(&context.statistics))
    }
}

impl Parsed {
    pub fn new(text: Arc<str>, statement: Statement, declared: &[Option<DataType>]) -> Arc<Self> {
        Arc::new(Self { text, statement, declared: declared.to_vec(), shape: OnceLock::new(), plan: Mutex::new(None) })
    }

    /// The part that the planner takes.
    pub fn query(&self) -> Option<&Query> {
        match &self.statement {
            Statement::Query(query) | Statement::Command(Command::Declare { query, .. }) => Some(query),
            Statement::Copy(copy) => match &copy.target {
                CopyTarget::OutOf(query) => Some(query),
                CopyTarget::Into { .. } | CopyTarget::OutOfRelation { .. } => None,
            },
            _ => None,
        }
    }

    /// The query of a CREATE TABLE AS.
    pub fn table_source(&self) -> Option<Query> {
        let Statement::Ddl(definition) = &self.statement else { return None };
        let Ddl::CreateTable(table) = &**definition else { return None };
        table.source.as_ref().map(|source| parse::statement_of(&source.query))
    }

    /// The name of the query's verb, if that shows that it writes. Only its plan knows for certain.
    pub fn writing_verb(&self) -> Option<&'static str> {
        parse::writing_verb(self.query()?)
    }

    /// The cached plan if it still suits, or else a new one.
    pub fn plan(&self, context: &SessionContext) -> Result<Arc<CachedPlan>> {
        if let Some(plan) = self.plan.lock().as_ref().filter(|plan| plan.suits(context)) {
            return Ok(plan.clone());
        }
        let plan = self.plan_with(context, &self.declared)?;
        *self.plan.lock() = Some(plan.clone());
        Ok(plan)
    }

    fn plan_with(&self, context: &SessionContext, declared: &[Option<DataType>]) -> Result<Arc<CachedPlan>> {
        if let Statement::Copy(statement) = &self.statement
            && let CopyTarget::OutOfRelation { relation, columns } = &statement.target
        {
            return CachedPlan::new(context, declared, |context| {
                plan::prepare(&copy::relation_query(relation, columns, context)?, context, declared)
            });
        }
        let query = self.query().ok_or_else(|| err!(INTERNAL_ERROR, "the statement has no plan"))?;
        let prepare = |context: &SessionContext| plan::prepare(query, context, declared);
        run_blocking(self.text.len() > LONG_TEXT_BYTES, || CachedPlan::new(context, declared, prepare))
    }

    /// The variant of `plan` that suits these parameters, and a transaction that perhaps `cannot_write`.
    pub fn variant(
        &self,
        plan: &CachedPlan,
        context: &SessionContext,
        parameters: &[Value],
        cannot_write: bool,
    ) -> Result<Arc<Prepared>> {
        let uses_eventual = cannot_write && plan.prepared.has_avoided_index;
        let signature =
            plan.prepared.assumptions.as_ref().map(|it| it.signature(context, parameters)).unwrap_or_default();
        let Some(query) = self.query().filter(|_| uses_eventual || signature != plan.signature) else {
            return Ok(plan.prepared.clone());
        };
        let occasion = (signature, if uses_eventual { EventualIndexes::Use } else { EventualIndexes::Avoid });
        if let Some((_, prepared)) = plan.variants.lock().iter().find(|(known, _)| *known == occasion) {
            return Ok(prepared.clone());
        }

        let prepare =
            |context: &SessionContext| plan::prepare_with(query, context, &plan.declared, parameters, occasion.1);
        let (prepared, its_basis) = run_blocking(self.text.len() > LONG_TEXT_BYTES, || with_basis(context, prepare))?;
        {
            let mut basis = plan.basis.lock();
            basis.lookups.add(its_basis.lookups);
            basis.catalog = its_basis.catalog;
        }
        let mut variants = plan.variants.lock();
        variants.truncate(VARIANTS_MAX - 1);
        variants.push_front((occasion, prepared.clone()));
        Ok(prepared)
    }

    /// A plan with the types that the client was promised, if it was promised any.
    pub fn plan_as(&self, context: &SessionContext, promised: Option<&PreparedStatement>) -> Result<Arc<CachedPlan>> {
        let mut plan = self.plan(context)?;
        let Some(promised) = promised else {
            return match plan.prepared.parameter_types.len() {
                0 => Ok(plan),
                count => Err(err!(UNDEFINED_PARAMETER, "there is no parameter ${count}")),
            };
        };
        if plan.prepared.parameter_types != promised.parameter_types {
            plan = self.plan_with(context, &promised.parameter_types.iter().copied().map(Some).collect::<Vec<_>>())?;
        }
        if let (Some(old), Some(new)) = (&promised.columns, &plan.columns)
            && !Arc::ptr_eq(old, new)
            && !old.iter().map(|column| column.data_type).eq(new.iter().map(|column| column.data_type))
        {
            // Drivers know this routine's name, and prepare the statement again.
            let changed = err!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
            return Err(changed.with_routine("RevalidateCachedQuery"));
        }
        Ok(plan)
    }
}
