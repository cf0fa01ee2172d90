//! Aggregates. Counts, sums and extremes are here, since they are the ones that run over whole tables.

mod collect;
mod hypothetical;
mod statistics;
mod steps;

use super::SessionContext;
use super::math::{add_floats, checked_integer};
use super::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::{Base, Numeric, Value};

/// One group's state. DISTINCT, FILTER and ORDER BY are the caller's; skipping NULLs is not.
pub trait Accumulator: Send + Sync {
    fn add(&mut self, arguments: &[Value], context: &SessionContext) -> Result<()>;

    /// The result so far. More rows may follow, as in a window.
    fn finish(&self, context: &SessionContext) -> Result<Value>;

    /// Its state, for the `merge` of another of its kind. `None` if it cannot be computed in parts.
    fn partial(&self) -> Option<Vec<Value>> {
        None
    }

    fn merge(&mut self, _partial: &[Value]) -> Result<()> {
        Err(malformed_partial())
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self)
    }
}

fn malformed_partial() -> Error {
    err!(INTERNAL_ERROR, "a replica sent a partial aggregate of another kind")
}

pub(super) fn register(registry: &mut Registry) {
    collect::register(registry);
    hypothetical::register(registry);
    statistics::register(registry);
    steps::register(registry);
    registry.aggregate("count(any?) int8", |_| Box::new(Count(0)));
    for signature in ["sum(int2) int8", "sum(int4) int8"] {
        registry.aggregate(signature, |_| sum_integers(|sum, _| checked_integer(sum.try_into().ok(), Base::Int8)));
    }
    registry.aggregate("sum(int8) numeric", |_| sum_integers(|sum, _| Ok(Numeric::scaled(sum, 0).into())));
    for signature in ["avg(int2) numeric", "avg(int4) numeric", "avg(int8) numeric"] {
        registry.aggregate(signature, |_| sum_integers(|sum, count| mean(&Numeric::scaled(sum, 0).into(), count)));
    }
    for signature in ["sum(numeric) numeric", "sum(float8) float8", "sum(interval) interval"] {
        registry.aggregate(signature, |_| fold(add));
    }
    registry.aggregate("sum(float4) float4", |_| {
        fold(|sum, next| replace(add_floats(sum.as_float()?, next.as_float()?, |exact| (exact as f32).into())?, sum))
    });
    for signature in ["avg(numeric) numeric", "avg(float8) float8", "avg(interval) interval"] {
        registry.aggregate(signature, |_| Box::new(Fold { state: Value::Null, count: 0, step: add, finish: mean }));
    }
    for signature in ["min(element) element", "min(array) array", "min(text) text", "min(bpchar) bpchar"] {
        registry.aggregate(signature, |_| fold(keep_least));
    }
    for signature in ["max(element) element", "max(array) array", "max(text) text", "max(bpchar) bpchar"] {
        registry.aggregate(signature, |_| fold(keep_greatest));
    }
    // Without these, its implicit cast to text would be preferred.
    registry.aggregate("min(citext) citext", |_| fold(keep_least));
    registry.aggregate("max(citext) citext", |_| fold(keep_greatest));
    registry.aggregate("bool_and every(bool) bool", |_| fold(keep_least));
    registry.aggregate("bool_or(bool) bool", |_| fold(keep_greatest));
    macro_rules! bitwise {
        ($($name:literal $operator:tt),*) => {$(
            for signature in [concat!($name, "(int2) int2"), concat!($name, "(int4) int4"), concat!($name, "(int8) int8")] {
                registry.aggregate(signature, |_| {
                    fold(|bits, next| replace((bits.as_int()? $operator next.as_int()?).into(), bits))
                });
            }
        )*};
    }
    bitwise!("bit_and" &, "bit_or" |, "bit_xor" ^);
}

struct Count(i64);

impl Accumulator for Count {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        self.0 += i64::from(!arguments.first().is_some_and(Value::is_null));
        Ok(())
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        Ok(self.0.into())
    }

    fn partial(&self) -> Option<Vec<Value>> {
        Some(vec![self.0.into()])
    }

    fn merge(&mut self, partial: &[Value]) -> Result<()> {
        let [Value::Int(count)] = partial else { return Err(malformed_partial()) };
        self.0 += count;
        Ok(())
    }
}

struct IntegerSum {
    sum: i128,
    count: i64,
    finish: fn(i128, i64) -> Result<Value>,
}

fn sum_integers(finish: fn(i128, i64) -> Result<Value>) -> Box<dyn Accumulator> {
    Box::new(IntegerSum { sum: 0, count: 0, finish })
}

impl Accumulator for IntegerSum {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        if let [Value::Int(value)] = arguments {
            self.sum += i128::from(*value);
            self.count += 1;
        }
        Ok(())
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        if self.count == 0 { Ok(Value::Null) } else { (self.finish)(self.sum, self.count) }
    }

    fn partial(&self) -> Option<Vec<Value>> {
        Some([(self.sum >> 64) as i64, self.sum as i64, self.count].map(Value::Int).into())
    }

    fn merge(&mut self, partial: &[Value]) -> Result<()> {
        let [Value::Int(high), Value::Int(low), Value::Int(count)] = *partial else { return Err(malformed_partial()) };
        self.sum += i128::from(high) << 64 | i128::from(low as u64);
        self.count += count;
        Ok(())
    }
}

type Transition = fn(&mut Value, &Value) -> Result<()>;

/// Starts from the first value that is not NULL, and folds the others into it.
struct Fold {
    state: Value,
    count: i64,
    step: Transition,
    finish: fn(&Value, i64) -> Result<Value>,
}

pub(super) fn fold(step: Transition) -> Box<dyn Accumulator> {
    Box::new(Fold { state: Value::Null, count: 0, step, finish: |state, _| Ok(state.clone()) })
}

impl Fold {
    fn take_in(&mut self, next: &Value, count: i64) -> Result<()> {
        if next.is_null() {
            return Ok(());
        }
        self.count += count;
        if self.count == count { replace(next.clone(), &mut self.state) } else { (self.step)(&mut self.state, next) }
    }
}

impl Accumulator for Fold {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        arguments.first().map_or(Ok(()), |next| self.take_in(next, 1))
    }

    fn partial(&self) -> Option<Vec<Value>> {
        Some(vec![self.state.clone(), self.count.into()])
    }

    fn merge(&mut self, partial: &[Value]) -> Result<()> {
        let [state, Value::Int(count)] = partial else { return Err(malformed_partial()) };
        self.take_in(state, *count)
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        if self.count == 0 { Ok(Value::Null) } else { (self.finish)(&self.state, self.count) }
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.state.memory_bytes()
    }
}

fn replace(new: Value, state: &mut Value) -> Result<()> {
    *state = new;
    Ok(())
}

fn keep_least(least: &mut Value, next: &Value) -> Result<()> {
    if next <= least { replace(next.clone(), least) } else { Ok(()) }
}

fn keep_greatest(greatest: &mut Value, next: &Value) -> Result<()> {
    if next >= greatest { replace(next.clone(), greatest) } else { Ok(()) }
}

fn add(sum: &mut Value, next: &Value) -> Result<()> {
    match sum {
        Value::Numeric(sum) => *sum = sum.add(next.as_numeric()?)?,
        Value::Interval(sum) => *sum = sum.plus(next.as_interval()?)?,
        _ => *sum = add_floats(sum.as_float()?, next.as_float()?, |exact| exact)?,
    }
    Ok(())
}

fn mean(sum: &Value, count: i64) -> Result<Value> {
    Ok(match sum {
        Value::Numeric(sum) => sum.divide(&count.into())?.into(),
        Value::Interval(sum) => sum.scale(|part| part / count as f64)?.into(),
        _ => (sum.as_float()? / count as f64).into(),
    })
}
