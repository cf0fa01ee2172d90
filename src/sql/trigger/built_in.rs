//! The trigger functions that come with PostgreSQL. They are in no catalog, and a trigger names one by its fixed id.

use super::{Change, condition_context};
use crate::bind::Scalar;
use crate::bind::stored::identifier;
use crate::execute::{self, Context};
use crate::functions::SessionContext;
use crate::tree::{Expr, is_identical};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{ColumnId, Trigger, TriggerEvent, TriggerTiming};
use henge_value::{DataType, Value, quote_literal};

const SUPPRESS_REDUNDANT: Oid = 1291;
const TSVECTOR_BY_NAME: Oid = 3752;
const TSVECTOR_BY_COLUMN: Oid = 3753;
/// It exists only where the extension of the same name is installed.
pub const MODDATETIME: (Oid, &str) = (13_091, "moddatetime");

pub const BUILT_IN_FUNCTIONS: [(Oid, &str); 4] = [
    MODDATETIME,
    (SUPPRESS_REDUNDANT, "suppress_redundant_updates_trigger"),
    (TSVECTOR_BY_NAME, "tsvector_update_trigger"),
    (TSVECTOR_BY_COLUMN, "tsvector_update_trigger_column"),
];

pub enum BuiltIn {
    SuppressRedundant,
    /// Gives the field at `place` a `value` made from NEW, unless it has `sources` and an update assigns to none.
    Fill {
        place: usize,
        value: Expr,
        sources: Vec<ColumnId>,
    },
}

impl BuiltIn {
    pub fn bind(trigger: &Trigger, relation: Oid, context: &SessionContext) -> Result<Self> {
        let (suppresses, stamps) = (trigger.function == SUPPRESS_REDUNDANT, trigger.function == MODDATETIME.0);
        let is_for_inserts = !suppresses && !stamps;
        let is_fit =
            |event: &TriggerEvent| *event == TriggerEvent::Update || *event == TriggerEvent::Insert && is_for_inserts;
        if trigger.timing != TriggerTiming::Before || !trigger.for_each_row || !trigger.events.iter().all(is_fit) {
            let events = if is_for_inserts { "INSERT or UPDATE" } else { "UPDATE" };
            return Err(err!(
                TRIGGER_PROTOCOL_VIOLATED,
                "trigger \"{}\" must fire for each row, before {events}",
                trigger.name
            ));
        } else if suppresses {
            return Ok(Self::SuppressRedundant);
        }

        let columns = context.catalog.attributes_of(relation).unwrap_or_default();
        let find = |name: &String, fits: fn(DataType) -> bool, kind: &str| match columns
            .iter()
            .position(|(_, own, _)| own == name)
        {
            None => Err(err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist")),
            Some(place) if fits(columns[place].2) => Ok(place),
            Some(_) => Err(err!(DATATYPE_MISMATCH, "column \"{name}\" is not of {kind} type")),
        };
        if stamps {
            let [target] = &trigger.arguments[..] else {
                return Err(err!(INVALID_PARAMETER_VALUE, "the argument must be one timestamp column"));
            };
            let place = find(
                target,
                |own| own.same_as(DataType::TIMESTAMP) || own.same_as(DataType::TIMESTAMPTZ),
                "timestamp",
            )?;
            let now = format!("pg_catalog.now()::{}", context.cast_name(columns[place].2));
            return Ok(Self::Fill { place, value: Scalar::value(&now, context)?, sources: Vec::new() });
        }

        let [target, configuration, texts @ ..] = &trigger.arguments[..] else { return Err(wrong_arguments()) };
        let place = find(target, |own| own.same_as(DataType::TSVECTOR), "tsvector")?;
        let source = |name| find(name, |own| own.category() == 'S', "a character").map(|place| columns[place].0);
        let sources: Vec<ColumnId> = texts.iter().map(source).collect::<Result<_>>()?;
        if sources.is_empty() {
            return Err(wrong_arguments());
        }

        let field = |name: &String| format!("new.{}", identifier(name));
        let configuration = match trigger.function {
            TSVECTOR_BY_NAME => format!("{}::regconfig", quote_literal(configuration)),
            _ => find(configuration, |own| own.same_as(DataType::REGCONFIG), "regconfig")
                .map(|_| field(configuration))?,
        };
        let text = format!(
            "to_tsvector({configuration}, concat_ws(' ', {}))",
            Vec::from_iter(texts.iter().map(field)).join(", ")
        );
        Ok(Self::Fill { place, value: Scalar::value(&text, &condition_context(relation, context))?, sources })
    }

    /// Returns the row to write, or NULL for none. An update gives values to the `assigned` columns.
    pub async fn call(
        &self,
        Change { event, old, new }: Change,
        assigned: &[ColumnId],
        context: &Context,
    ) -> Result<Value> {
        match self {
            Self::SuppressRedundant => Ok(if is_identical(&old, &new) { Value::Null } else { new }),
            Self::Fill { sources, .. }
                if event == TriggerEvent::Update
                    && !sources.is_empty()
                    && !sources.iter().any(|it| assigned.contains(it)) =>
            {
                Ok(new)
            }
            Self::Fill { place, value, .. } => {
                let (row, filling) =
                    (new.as_record()?, execute::evaluate_alone(value, std::slice::from_ref(&new), context).await?);
                if filling.is_null() {
                    return Err(err!(NULL_VALUE_NOT_ALLOWED, "the configuration column must not be null"));
                }
                let mut values = row.values.to_vec();
                values[*place] = filling;
                Ok(Value::record(row.fields.clone(), values))
            }
        }
    }
}

fn wrong_arguments() -> Error {
    err!(INVALID_PARAMETER_VALUE, "the arguments must be a tsvector column, a configuration, and columns of text")
}
