//! A routine as one call sees it, with its polymorphic types settled.

use super::sql_body::is_whole_result;
use super::{Calls, Fragment};
use crate::bind::{Conflict, Names, Polymorphs, Scalar, Shape, Variables, bind, output_collations};
use crate::functions::{SessionContext, Volatility};
use crate::parse::{Query, Select, Statement};
use crate::tree::Fields;
use henge_base::{Oid, Result};
use henge_catalog::{Routine, RoutineBody, RoutineKind, RoutineVolatility};
use henge_value::DataType;
use std::sync::Arc;

/// Bodies within bodies that take the places of calls.
pub const INLINING_DEPTH_MAX: u16 = 3;

/// What a trigger's function is told, in the order of the slots.
pub const TRIGGER_VARIABLES: [&str; 12] = [
    "new",
    "old",
    "tg_name",
    "tg_when",
    "tg_level",
    "tg_op",
    "tg_relid",
    "tg_relname",
    "tg_table_name",
    "tg_table_schema",
    "tg_nargs",
    "tg_argv",
];

#[derive(Clone, Debug)]
pub struct Callee {
    pub routine: Arc<Routine>,
    pub parameters: Vec<Shape>,
    /// The places of the OUT, INOUT and TABLE parameters.
    pub outputs: Vec<usize>,
    /// That of one row, if it returns a set.
    pub result: Shape,
    /// The id of the trigger that calls it, and the names of its transition tables.
    pub trigger: Option<(Oid, Vec<String>)>,
}

/// A body that can take the place of its call in FROM.
pub struct BodyQuery {
    pub query: Box<Select>,
    /// Whether its one column is the result. If not, its columns are the result's fields.
    pub is_whole: bool,
}

impl Callee {
    pub fn new(routine: Arc<Routine>, polymorphs: &Polymorphs, context: &SessionContext) -> Result<Self> {
        let shape = |declared| polymorphs.resolve(declared).map(|data_type| Shape::of(data_type, context));
        let parameters: Vec<Shape> = routine.parameters.iter().map(|it| shape(it.data_type)).collect::<Result<_>>()?;
        let outputs = Vec::from_iter((0..parameters.len()).filter(|place| routine.parameters[*place].is_output()));
        // An aggregate's result is what its steps give.
        let result = if routine.kind == RoutineKind::Aggregate {
            Shape::plain(DataType::UNKNOWN)
        } else {
            shape(routine.result)?
        };

        let mut callee = Self { routine, parameters, outputs, result, trigger: None };
        if callee.returns_outputs_as_row() {
            let fields = (1..).zip(&callee.outputs).map(|(number, place)| {
                let name = &callee.routine.parameters[*place].name;
                (
                    if name.is_empty() { format!("column{number}") } else { name.clone() },
                    callee.parameters[*place].data_type,
                )
            });
            callee.result.fields = Some(fields.collect());
        }
        Ok(callee)
    }

    pub fn returns_outputs_as_row(&self) -> bool {
        self.outputs.len() > usize::from(self.routine.kind == RoutineKind::Function)
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Shape> {
        self.parameters.iter().zip(&self.routine.parameters).filter(|(_, it)| it.is_input()).map(|(shape, _)| shape)
    }

    pub fn volatility(&self) -> Volatility {
        match self.routine.options.volatility {
            RoutineVolatility::Immutable => Volatility::Immutable,
            RoutineVolatility::Stable => Volatility::Stable,
            RoutineVolatility::Volatile => Volatility::Volatile,
        }
    }

    /// How an error's context names it.
    pub fn title(&self, context: &SessionContext) -> String {
        match self.routine.id {
            0 => self.routine.name.clone(),
            _ => crate::system::routine_text::routine_title(&self.routine, context),
        }
    }

    /// Those of a body in SQL, which are the inputs.
    pub fn sql_variables(&self) -> Variables {
        let (mut names, label) = (Names::new(Conflict::UseColumn), Some(self.routine.name.as_str()));
        for (slot, parameter) in self.routine.inputs().enumerate() {
            names.add(label, &parameter.name, slot);
            names.add(label, &format!("${}", slot + 1), slot);
        }
        Variables { names, shapes: self.inputs().cloned().collect() }
    }

    pub(super) fn sql_statements(&self) -> Result<Vec<Fragment>> {
        let names = self.sql_variables().names;
        match &self.routine.body {
            RoutineBody::Sql(text) => Fragment::script(text, &names),
            RoutineBody::Standard { statements, .. } => {
                statements.iter().map(|text| Fragment::stored(text, names.clone())).collect()
            }
            RoutineBody::PlPgSql(_) | RoutineBody::Aggregate(_) => Ok(Vec::new()),
        }
    }

    /// Its body, if that is one query and the call adds nothing to it, and the context in which to bind that.
    fn lone_query(&self, context: &SessionContext) -> Option<(Query, SessionContext)> {
        let options = &self.routine.options;
        let is_plain = !options.security_definer && options.settings.is_empty();
        if !is_plain || self.result.data_type == DataType::VOID || context.calls.inlining >= INLINING_DEPTH_MAX {
            return None;
        }
        let [only] = <[Fragment; 1]>::try_from(self.sql_statements().ok()?).ok()?;
        let Ok(Statement::Query(query)) = only.statement else { return None };
        let calls = Calls {
            variables: Some(Arc::new(self.sql_variables())),
            inlining: context.calls.inlining + 1,
            ..context.calls.clone()
        };
        Some((*query, SessionContext { calls, ..context.clone() }))
    }

    /// The body of a set-returning function, if it is one query that only reads, and gives just what a call would.
    pub fn as_query(&self, context: &SessionContext) -> Option<BodyQuery> {
        let Self { routine, result, .. } = self;
        if !routine.returns_set || routine.options.strict || self.volatility() == Volatility::Volatile {
            return None;
        }
        let (statement, mut context) = self.lone_query(context)?;
        context.calls.inlining = INLINING_DEPTH_MAX;
        let bound = bind(&statement, &context, &[]).ok().filter(|bound| !bound.writes)?;
        let columns: Fields = bound.outputs?.into_iter().map(|column| (column.name, column.data_type)).collect();
        let is_whole = is_whole_result(Some(&columns), self).ok()?;
        let query = crate::parse::into_select(statement)?;

        // A call's rows have the fields and the collations of its declared type, whatever they were made from.
        let is_other_row =
            is_whole && result.is_row() && (result.data_type == DataType::RECORD || columns[0].1 != result.data_type);
        let has_collation = output_collations(&query, &context).ok()?.iter().any(Option::is_some);
        let has_own_rules = result.is_row() && result.data_type.domain.is_some();
        (!is_other_row && !has_collation && !has_own_rules).then_some(BodyQuery { query, is_whole })
    }

    /// The body, if it is one expression of the inputs.
    pub fn as_expression(&self, context: &SessionContext) -> Option<Scalar> {
        let (query, context) = self.lone_query(context).filter(|_| !self.result.is_row())?;
        // If it fails to bind, the call reports that when it runs.
        Scalar::bind(&query, &context).ok()?
    }
}
