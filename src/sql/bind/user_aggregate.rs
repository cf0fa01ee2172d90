//! Calls of the aggregates that users define.

use super::Binder;
use super::arguments::Arguments;
use super::overload::{Given, Match, Polymorphs};
use super::routine::Resolved;
use crate::functions::{Aggregate, Coercion, Function, SessionContext};
use crate::routine::UserAggregate;
use crate::tree::{ColumnRef, Expr, Op, RowExpression};
use henge_base::{Result, err};
use henge_catalog::{AggregateDefinition, AggregateStep, Routine, RoutineBody, RoutineKind};
use henge_value::{DataType, Value};
use sqlparser::ast;
use std::sync::Arc;

type AggregateCall = (Aggregate, Vec<Expr>);

impl Binder<'_> {
    /// The aggregate and its arguments. It gives the arguments back if the call is one of a built-in aggregate.
    pub(super) fn user_aggregate(
        &mut self,
        name: &ast::ObjectName,
        routines: &[Arc<Routine>],
        values: Vec<Expr>,
    ) -> Result<Result<AggregateCall, Vec<Expr>>> {
        let Resolved { callee, inputs } =
            match self.resolve(name, routines, Arguments::positional(values), RoutineKind::Aggregate)? {
                Ok(resolved) => resolved,
                Err(arguments) => return Ok(Err(arguments.values)),
            };
        let RoutineBody::Aggregate(definition) = &callee.routine.body else {
            return Err(err!(INTERNAL_ERROR, "an aggregate has another kind of body"));
        };
        let types = Vec::from_iter(callee.parameters.iter().map(|shape| shape.data_type));
        let polymorphs =
            Polymorphs::settle(callee.routine.signature().into_iter().zip(types.iter().copied())).unwrap_or_default();
        let (steps, result) = self.aggregate_steps(definition, polymorphs.resolve(definition.state)?, &types)?;
        Ok(Ok((
            Aggregate::of_routine(UserAggregate { routine: Some(callee.routine.clone()), ..steps }, types, result),
            inputs,
        )))
    }

    /// With the type of its result.
    fn aggregate_steps(
        &mut self,
        definition: &AggregateDefinition,
        state: DataType,
        inputs: &[DataType],
    ) -> Result<(UserAggregate, DataType)> {
        let (transition, is_strict) = self.aggregate_step(&definition.transition, &[&[state], inputs].concat())?;
        if !transition.data_type.same_as(state) {
            return Err(err!(DATATYPE_MISMATCH, "return type of transition function is not {state}"));
        }
        if is_strict && definition.initial.is_none() && !inputs.first().is_some_and(|first| first.same_as(state)) {
            let rule = "when transition function is strict and transition type is not compatible with input type";
            return Err(err!(INVALID_FUNCTION_DEFINITION, "must not omit initial value {rule}"));
        }
        let finish =
            definition.finish.as_ref().map(|step| self.aggregate_step(step, &[state])).transpose()?.map(|it| it.0);
        let initial =
            definition.initial.as_ref().map(|text| Value::parse_text(text, state, self.context)).transpose()?;
        let result = finish.as_ref().map_or(state, |finish| finish.data_type);
        Ok((UserAggregate { routine: None, initial, transition, is_strict, finish }, result))
    }

    /// A call over a row of these types, and whether its function is strict.
    fn aggregate_step(&mut self, step: &AggregateStep, types: &[DataType]) -> Result<(RowExpression, bool)> {
        let row = Vec::from_iter(types.iter().enumerate().map(|(place, it)| Expr::column(ColumnRef(place), *it)));
        let call = match step {
            AggregateStep::BuiltIn(name) => {
                // The functions that these stand for are strict.
                let call = self.function(name, row)?;
                if matches!(call.op, Op::Extreme(_) | Op::Compare(_)) {
                    return Ok((RowExpression::new(self.collated(call)?), true));
                }
                call
            }
            AggregateStep::Routine(id) => {
                let given = Given { types: types.to_vec(), names: &[], is_variadic: true };
                let chosen = self.context.catalog.routine(*id).and_then(|routine| Match::arrange(routine, &given));
                let chosen =
                    chosen.ok_or_else(|| err!(UNDEFINED_FUNCTION, "an aggregate's function does not fit it"))?;
                let Resolved { callee, inputs } = self.pass_arguments(chosen, row)?;
                self.objects.insert(*id);
                let result = callee.result.data_type;
                Expr::new(Op::Function(Function::of_routine(callee)), inputs, result)
            }
        };
        let is_strict = matches!(&call.op, Op::Function(function) if function.strict);
        let result = call.data_type.without_typmod();
        Ok((RowExpression::new(self.coerce(call, result, Coercion::Implicit)?), is_strict))
    }
}

/// Checks the definition of an aggregate whose types are fixed, and returns the type of its result.
pub fn aggregate_result(
    definition: &AggregateDefinition,
    state: DataType,
    inputs: &[DataType],
    context: &SessionContext,
) -> Result<DataType> {
    Binder::new(context, &[]).aggregate_steps(definition, state, inputs).map(|(_, result)| result)
}
