//! A routine as one call sees it, with its polymorphic types settled.

use super::{Calls, Fragment};
use crate::bind::{Conflict, Names, Polymorphs, Scalar, Shape, Variables};
use crate::functions::{SessionContext, Volatility};
use crate::parse::Statement;
use henge_base::{Oid, Result};
use henge_catalog::{Routine, RoutineBody, RoutineKind, RoutineVolatility};
use henge_value::DataType;
use std::sync::Arc;

/// Bodies within bodies that take the places of calls.
const INLINING_DEPTH_MAX: u16 = 3;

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

    /// The body, if it is one expression of the inputs and the call adds nothing to that.
    pub fn as_expression(&self, context: &SessionContext) -> Option<Scalar> {
        let options = &self.routine.options;
        let is_plain = !options.security_definer && options.settings.is_empty() && !options.strict;
        if !is_plain
            || self.result.is_row()
            || self.result.data_type == DataType::VOID
            || context.calls.inlining >= INLINING_DEPTH_MAX
        {
            return None;
        }
        let [only] = &self.sql_statements().ok()?[..] else { return None };
        let Ok(Statement::Query(query)) = &only.statement else { return None };
        let calls = Calls {
            variables: Some(Arc::new(self.sql_variables())),
            inlining: context.calls.inlining + 1,
            ..context.calls.clone()
        };
        // If it fails to bind, the call reports that when it runs.
        Scalar::bind(query, &SessionContext { calls, ..context.clone() }).ok()?
    }
}
