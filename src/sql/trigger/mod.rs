//! Triggers.
//!
//! A trigger runs on the node that runs its statement, as part of that statement. What it writes goes into the
//! transaction like any other write, so the log holds row changes only, and nothing runs when an entry is applied.
//!
//! A statement fires its BEFORE STATEMENT triggers, then for each row the BEFORE ROW ones and the write. Once all rows
//! are written and foreign keys have had their say come the AFTER ROW triggers, the AFTER STATEMENT ones, and those of
//! the tables that cascades changed. A deferred trigger waits among the transaction's pending work. Triggers of one
//! kind fire in the order of their names. PostgreSQL keeps foreign keys with triggers of its own, so an AFTER ROW trigger
//! whose name sorts before theirs fires before foreign keys act.

mod built_in;
mod firing;
mod handler;

pub use built_in::{BUILT_IN_FUNCTIONS, MODDATETIME};
pub use firing::{Deferral, Firing};
pub use handler::handle_message;

use crate::bind::{Conflict, Names, Scalar, Shape, Variables};
use crate::execute::{self, Context, Row};
use crate::functions::SessionContext;
use crate::routine::{self, Callee, Calls, Locals};
use crate::stack::Deep;
use crate::tree::Expr;
use built_in::BuiltIn;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{ColumnId, Object, Trigger, TriggerEvent, TriggerTiming};
use henge_value::{Array, Base, DataType, Value};
use std::sync::Arc;

/// A trigger that is ready to fire.
pub struct BoundTrigger {
    pub trigger: Trigger,
    relation: Oid,
    row: Shape,
    function: TriggerFunction,
    /// Its parameters are NEW and OLD.
    condition: Option<Expr>,
    /// Whether its function might read or write a table, and so notice which rows have been written.
    uses_tables: bool,
    relation_name: Value,
    schema_name: Value,
}

enum TriggerFunction {
    Routine(Callee),
    /// Arguments that do not fit the table are an error only when it fires.
    BuiltIn(Result<BuiltIn>),
}

pub fn built_in_name(function: Oid) -> Option<&'static str> {
    BUILT_IN_FUNCTIONS.iter().find(|(id, _)| *id == function).map(|(_, name)| *name)
}

/// A row before and after a change, as records. One that does not exist is NULL.
#[derive(Clone)]
pub struct Change {
    event: TriggerEvent,
    old: Value,
    new: Value,
}

impl Change {
    fn memory_bytes(&self) -> usize {
        self.old.memory_bytes() + self.new.memory_bytes()
    }
}

/// The context in which to bind the WHEN of one of the relation's triggers.
pub fn condition_context(relation: Oid, context: &SessionContext) -> SessionContext {
    let mut names = Names::new(Conflict::UseVariable);
    names.add(None, "new", 0);
    names.add(None, "old", 1);
    let shapes = vec![Shape::of(DataType::of(Base::Composite(relation)), context); 2];
    let calls = Calls { variables: Some(Arc::new(Variables { names, shapes })), ..context.calls.clone() };
    SessionContext { calls, ..context.clone() }
}

impl BoundTrigger {
    /// All those of a table or view.
    pub fn bind_all(relation: Oid, context: &SessionContext) -> Result<Vec<Arc<Self>>> {
        let Some(object) = context.catalog.object(relation) else { return Ok(Vec::new()) };
        object.triggers().iter().map(|trigger| Self::bind(trigger, object, context).map(Arc::new)).collect()
    }

    fn bind(trigger: &Trigger, relation: &Object, context: &SessionContext) -> Result<Self> {
        let catalog = &context.catalog;
        let row = Shape::of(DataType::of(Base::Composite(relation.id())), context);
        let function = match catalog.routine(trigger.function) {
            Some(routine) => TriggerFunction::Routine(Callee {
                routine: routine.clone(),
                parameters: Vec::new(),
                outputs: Vec::new(),
                result: row.clone(),
                trigger: Some((trigger.id, trigger.old_table.iter().chain(&trigger.new_table).cloned().collect())),
            }),
            None if built_in_name(trigger.function).is_some() => {
                TriggerFunction::BuiltIn(BuiltIn::bind(trigger, relation.id(), context))
            }
            None => return Err(err!(INTERNAL_ERROR, "trigger \"{}\" has no function", trigger.name)),
        };
        let condition =
            trigger.condition.as_ref().map(|text| Scalar::condition(text, &condition_context(relation.id(), context)));
        Ok(Self {
            trigger: trigger.clone(),
            relation: relation.id(),
            row,
            function,
            uses_tables: routine::uses_tables(trigger.function, catalog)
                || condition.iter().flatten().any(Expr::calls_routine),
            condition: condition.transpose()?,
            relation_name: relation.name().into(),
            schema_name: catalog.schema_name(relation.parent()).into(),
        })
    }

    pub fn uses_tables_between_rows(&self) -> bool {
        // The WHEN of an AFTER trigger is tested as each row is written.
        let runs_between =
            self.trigger.timing != TriggerTiming::After || self.condition.iter().any(Expr::calls_routine);
        self.uses_tables && self.trigger.for_each_row && runs_between
    }

    /// The visible columns of a row, as a record.
    fn record(&self, row: Option<&Row>) -> Value {
        let fields = self.row.fields.clone().unwrap_or_default();
        row.map_or(Value::Null, |row| Value::record(fields.clone(), row[..fields.len()].to_vec()))
    }

    async fn is_wanted(&self, change: &Change, context: &Context) -> Result<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        Ok(execute::evaluate_alone(condition, &[change.new.clone(), change.old.clone()], context).await?.is_true())
    }

    /// Calls the function, and returns what that does. `tables` are the old and new rows of the whole statement.
    fn fire<'a>(
        &'a self,
        change: Change,
        tables: &'a [Value; 2],
        assigned: &'a [ColumnId],
        context: &'a Context,
    ) -> Deep<'a, Result<Value>> {
        let (trigger, row) = (&self.trigger, &self.row);
        let callee = match &self.function {
            TriggerFunction::Routine(callee) => callee,
            TriggerFunction::BuiltIn(bound) => {
                return Deep::new(async move {
                    bound.as_ref().map_err(Error::clone)?.call(change, assigned, context).await
                });
            }
        };
        let arguments = Array::counted_from(0, trigger.arguments.iter().map(Value::from).collect());
        let mut locals = Locals::default();
        locals.push(false.into(), Shape::plain(DataType::BOOL));
        locals.push(change.new, row.clone());
        locals.push(change.old, row.clone());
        let facts: [(Value, DataType); routine::TRIGGER_VARIABLES.len() - 2] = [
            (Value::from(&trigger.name), DataType::NAME),
            (trigger.timing.keyword().into(), DataType::TEXT),
            (if trigger.for_each_row { "ROW" } else { "STATEMENT" }.into(), DataType::TEXT),
            (change.event.keyword().into(), DataType::TEXT),
            (self.relation.into(), DataType::OID),
            (self.relation_name.clone(), DataType::NAME),
            (self.relation_name.clone(), DataType::NAME),
            (self.schema_name.clone(), DataType::NAME),
            (Value::Int(trigger.arguments.len() as i64), DataType::INT4),
            ((!trigger.arguments.is_empty()).then_some(arguments).into(), DataType::TEXT.array()),
        ];
        facts.into_iter().for_each(|(value, data_type)| locals.push(value, Shape::plain(data_type)));
        for (_, rows) in [&trigger.old_table, &trigger.new_table].iter().zip(tables).filter(|(name, _)| name.is_some())
        {
            locals.push(rows.clone(), Shape { data_type: row.data_type.array(), ..row.clone() });
        }

        Deep::new(async move {
            Ok(routine::call_with(callee, locals, context, &context.txn).await?.pop().unwrap_or_default())
        })
    }
}
