//! The functions by which statements order text under a locale. The binder writes their calls.

use super::registry::Registry;
use super::{Accumulator, SessionContext};
use crate::collation::{self, key};
use henge_base::{Result, err};
use henge_value::{Text, Value};
use std::cmp::Ordering;

pub fn register(registry: &mut Registry) {
    registry.scalars(&["henge.collation_key(text, text) bytea", "henge.collation_key(text[], text) bytea[]"], |call| {
        match call.text(1)? {
            "" => Err(err!(INVALID_PARAMETER_VALUE, "byte order needs no key")),
            rule => Ok(key(call.value(0), rule)),
        }
    });
    registry
        .scalar("henge.collated_extreme(bool, text, text...) text", |call| {
            let (is_greatest, rule) = (call.value(0).is_true(), call.optional_text(1).unwrap_or_default());
            let values = call.arguments[2..].iter().filter(|value| !value.is_null());
            let by_key = |value: &&Value| key(value, rule);
            Ok(if is_greatest { values.max_by_key(by_key) } else { values.min_by_key(by_key) }.cloned().into())
        })
        .takes_nulls();

    // The binder replaces the calls of these two.
    registry.scalar("henge.collate(text, oid) text", |call| Ok(call.value(0).clone()));
    registry.scalar("pg_collation_for(any) text", |_| Ok(Value::Null)).stable();
    registry
        .scalar("pg_collation_actual_version(oid) text", |call| {
            let found = collation::with_id(&call.context.catalog, call.context.database, call.int(0)? as u32);
            Ok(found.and_then(|found| found.locale.as_ref()).map(|_| Text::new(collation::VERSION)).into())
        })
        .stable()
        .reads_catalog();

    for signature in ["henge.min_by(element, bytea) element", "henge.min_by(array, bytea) array"] {
        registry.aggregate(signature, |_| Box::new(ExtremeByKey::new(Ordering::Less)));
    }
    for signature in ["henge.max_by(element, bytea) element", "henge.max_by(array, bytea) array"] {
        registry.aggregate(signature, |_| Box::new(ExtremeByKey::new(Ordering::Greater)));
    }
}

struct ExtremeByKey {
    wanted: Ordering,
    value: Value,
    key: Value,
}

impl ExtremeByKey {
    fn new(wanted: Ordering) -> Self {
        Self { wanted, value: Value::Null, key: Value::Null }
    }
}

impl Accumulator for ExtremeByKey {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        self.merge(arguments)
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        Ok(self.value.clone())
    }

    fn partial(&self) -> Option<Vec<Value>> {
        Some(vec![self.value.clone(), self.key.clone()])
    }

    fn merge(&mut self, partial: &[Value]) -> Result<()> {
        let [value, key] = partial else { return Err(err!(INTERNAL_ERROR, "an extreme needs a value and a key")) };
        if !key.is_null() && (self.key.is_null() || key.cmp(&self.key) == self.wanted) {
            (self.value, self.key) = (value.clone(), key.clone());
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.value.memory_bytes() + self.key.memory_bytes()
    }
}
