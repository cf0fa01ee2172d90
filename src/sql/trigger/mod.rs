//! Triggers.
//!
//! A trigger runs on the node that runs its statement, as part of that statement. What it writes goes into the
//! transaction like any other write, so the log holds row changes only, and nothing runs when an entry is applied.
//!
//! A statement fires its BEFORE STATEMENT triggers, then for each row the BEFORE ROW ones and the write. Once all rows
//! are written and foreign keys have had their say come the AFTER ROW triggers, the AFTER STATEMENT ones, and those of
//! the tables that cascades changed. A deferred trigger waits among the transaction's pending work. Triggers of one
//! kind fire in the order of their names.

mod firing;
mod handler;

pub use firing::{Deferral, Firing};
pub use handler::handle_message;

use crate::bind::{Conflict, Names, Scalar, Shape, Variables};
use crate::execute::{self, Context, Row};
use crate::functions::SessionContext;
use crate::routine::{self, Callee, Calls, Locals};
use crate::stack::Deep;
use crate::tree::Expr;
use henge_base::{Oid, Result, err};
use henge_catalog::{Object, Trigger, TriggerEvent, TriggerTiming};
use henge_value::{Array, Base, DataType, Value};
use std::sync::Arc;

/// A trigger that is ready to fire.
pub struct BoundTrigger {
    pub trigger: Trigger,
    relation: Oid,
    /// Its result has the shape of the relation's rows.
    callee: Callee,
    /// Its parameters are NEW and OLD.
    condition: Option<Expr>,
    /// Whether its function might read or write a table, and so notice which rows have been written.
    uses_tables: bool,
    relation_name: Value,
    schema_name: Value,
}

/// A row before and after a change, as records. One that does not exist is NULL.
#[derive(Clone)]
pub struct Change {
    event: TriggerEvent,
    old: Value,
    new: Value,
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
        let routine = catalog.routine(trigger.function);
        let routine = routine.ok_or_else(|| err!(INTERNAL_ERROR, "trigger \"{}\" has no function", trigger.name))?;
        let callee = Callee {
            routine: routine.clone(),
            parameters: Vec::new(),
            outputs: Vec::new(),
            result: Shape::of(DataType::of(Base::Composite(relation.id())), context),
            trigger: Some((trigger.id, trigger.old_table.iter().chain(&trigger.new_table).cloned().collect())),
        };
        let condition =
            trigger.condition.as_ref().map(|text| Scalar::condition(text, &condition_context(relation.id(), context)));
        Ok(Self {
            trigger: trigger.clone(),
            relation: relation.id(),
            callee,
            uses_tables: routine::uses_tables(routine.id, catalog)
                || condition.iter().flatten().any(Expr::calls_routine),
            condition: condition.transpose()?,
            relation_name: relation.name().into(),
            schema_name: catalog.schema_name(relation.parent()).into(),
        })
    }

    pub fn uses_tables_between_rows(&self) -> bool {
        self.uses_tables && self.trigger.for_each_row && self.trigger.timing != TriggerTiming::After
    }

    /// The visible columns of a row, as a record.
    fn record(&self, row: Option<&Row>) -> Value {
        let fields = self.callee.result.fields.clone().unwrap_or_default();
        row.map_or(Value::Null, |row| Value::record(fields.clone(), row[..fields.len()].to_vec()))
    }

    async fn is_wanted(&self, change: &Change, context: &Context) -> Result<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        Ok(execute::evaluate_alone(condition, &[change.new.clone(), change.old.clone()], context).await?.is_true())
    }

    /// Calls the function, and returns what that does. `tables` are the old and new rows of the whole statement.
    fn fire<'a>(&'a self, change: Change, tables: &'a [Value; 2], context: &'a Context) -> Deep<'a, Result<Value>> {
        let (trigger, row) = (&self.trigger, &self.callee.result);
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
            Ok(routine::call_with(&self.callee, locals, context, &context.txn).await?.pop().unwrap_or_default())
        })
    }
}
