//! Aggregates that keep their input: lists, documents, percentiles and the mode.

use super::Accumulator;
use crate::functions::call::{bounded, check_length};
use crate::functions::registry::Registry;
use crate::functions::{SessionContext, json};
use henge_base::{Result, err};
use henge_value::{Array, DataType, Json, Value};

pub(super) fn register(registry: &mut Registry) {
    registry
        .aggregate("array_agg(element) array", |types| collect(types, |all, _| Ok(Value::array(all.values.clone()))));
    registry.aggregate("array_agg(array) array", |types| {
        collect(types, |all, _| Ok(Array::accumulate(&all.values)?.into()))
    });
    registry.aggregate("string_agg(text, text) text", |types| collect(types, join));
    registry.aggregate("string_agg(bytea, bytea) bytea", |types| collect(types, join));
    registry.aggregate("json_agg(any) json", |types| collect(types, json_array));
    registry
        .aggregate("jsonb_agg(any) jsonb", |types| collect(types, |all, context| parsed(json_array(all, context)?)));
    registry.aggregate("json_object_agg(any, any) json", |types| collect(types, json_object));
    registry.aggregate("jsonb_object_agg(any, any) jsonb", |types| {
        collect(types, |all, context| parsed(json_object(all, context)?))
    });
    for signature in [
        "percentile_cont(float8, float8) float8",
        "percentile_cont(float8[], float8) float8[]",
        "percentile_cont(float8, interval) interval",
        "percentile_cont(float8[], interval) interval[]",
    ] {
        registry.aggregate(signature, |types| collect(types, |all, _| percentiles(all, interpolated)));
    }
    for signature in ["percentile_disc(float8, element) element", "percentile_disc(float8[], element) array"] {
        registry.aggregate(signature, |types| collect(types, |all, _| percentiles(all, discrete)));
    }
    registry.aggregate("mode(element) element", |types| collect(types, mode));
}

type Finish = fn(&Collected, &SessionContext) -> Result<Value>;

struct Collected {
    types: Vec<DataType>,
    /// Every row's arguments, end to end.
    values: Vec<Value>,
    bytes: usize,
    finish: Finish,
}

fn collect(types: &[DataType], finish: Finish) -> Box<dyn Accumulator> {
    Box::new(Collected { types: types.to_vec(), values: Vec::new(), bytes: size_of::<Collected>(), finish })
}

impl Accumulator for Collected {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        self.bytes += arguments.iter().map(Value::memory_bytes).sum::<usize>();
        self.values.extend_from_slice(arguments);
        Ok(())
    }

    fn finish(&self, context: &SessionContext) -> Result<Value> {
        if self.values.is_empty() { Ok(Value::Null) } else { (self.finish)(self, context).and_then(bounded) }
    }

    fn memory_bytes(&self) -> usize {
        self.bytes
    }
}

fn join(all: &Collected, _: &SessionContext) -> Result<Value> {
    let rows = all.values.chunks_exact(2).filter(|row| !row[0].is_null());
    let mut pieces = rows.flat_map(|row| [&row[1], &row[0]]).skip(1).filter(|piece| !piece.is_null()).peekable();
    Ok(match pieces.peek() {
        None => Value::Null,
        Some(Value::Text(_)) => pieces.map(Value::as_str).collect::<Result<String>>()?.into(),
        Some(_) => pieces.map(Value::as_bytes).collect::<Result<Vec<_>>>()?.concat().into(),
    })
}

fn json_array(all: &Collected, context: &SessionContext) -> Result<Value> {
    let is_nested = matches!(all.values[0], Value::Array(_) | Value::Record(_));
    let items: Vec<_> = all.values.iter().map(|value| json::to_json(value, all.types[0], context)).collect();
    check_length(items.iter().map(String::len).sum())?;
    Ok(format!("[{}]", items.join(if is_nested { ", \n " } else { ", " })).into())
}

fn json_object(all: &Collected, context: &SessionContext) -> Result<Value> {
    Ok(format!("{{ {} }}", json::members_text(all.values.iter().zip(all.types.iter().cycle()), context)?).into())
}

fn parsed(text: Value) -> Result<Value> {
    Ok(Json::parse(text.as_str()?)?.into())
}

fn percentiles(all: &Collected, pick: fn(&[&Value], f64) -> Result<Value>) -> Result<Value> {
    let sorted: Vec<_> = all.values.iter().skip(1).step_by(2).filter(|value| !value.is_null()).collect();
    let one = |fraction: &Value| match fraction.as_float()? {
        fraction @ 0.0..=1.0 => pick(&sorted, fraction),
        other => Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {other} is not between 0 and 1")),
    };
    match &all.values[0] {
        wanted if wanted.is_null() || sorted.is_empty() => Ok(Value::Null),
        Value::Array(fractions) => fractions.try_map(one).map(Value::from),
        fraction => one(fraction),
    }
}

fn discrete(sorted: &[&Value], fraction: f64) -> Result<Value> {
    Ok(sorted[((fraction * sorted.len() as f64).ceil() as usize).max(1) - 1].clone())
}

fn interpolated(sorted: &[&Value], fraction: f64) -> Result<Value> {
    let place = fraction * (sorted.len() - 1) as f64;
    Ok(match (sorted[place as usize], sorted[place.ceil() as usize]) {
        (below, above) if below == above => below.clone(),
        (Value::Interval(below), Value::Interval(above)) => {
            below.plus(above.plus(below.negate()?)?.scale(|part| part * place.fract())?)?.into()
        }
        (below, above) => (below.as_float()? + (above.as_float()? - below.as_float()?) * place.fract()).into(),
    })
}

/// The first of the most frequent values.
fn mode(all: &Collected, _: &SessionContext) -> Result<Value> {
    let runs = all.values.chunk_by(|left, right| left == right).filter(|run| !run[0].is_null());
    Ok(runs.rev().max_by_key(|run| run.len()).map(|run| run[0].clone()).into())
}
