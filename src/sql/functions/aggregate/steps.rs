//! The transition and final functions of PostgreSQL's own aggregates, which users' aggregates may be built of.

use crate::functions::call::Call;
use crate::functions::math::checked_integer;
use crate::functions::registry::Registry;
use henge_base::{Result, err};
use henge_value::{Base, Numeric, Value};

pub(super) fn register(registry: &mut Registry) {
    registry.scalars(&["int4inc(int4) int4", "int8inc(int8) int8", "int8inc_any(int8, any) int8"], |call| {
        checked_integer(call.int(0)?.checked_add(1), call.result.base)
    });
    registry.scalars(&["int8dec(int8) int8", "int8dec_any(int8, any) int8"], |call| {
        checked_integer(call.int(0)?.checked_sub(1), Base::Int8)
    });
    registry.scalar("numeric_inc(numeric) numeric", |call| Ok(call.numeric(0)?.add(&Numeric::ONE)?.into()));
    registry.scalar("booland_statefunc(bool, bool) bool", |call| Ok((call.bool(0)? && call.bool(1)?).into()));
    registry.scalar("boolor_statefunc(bool, bool) bool", |call| Ok((call.bool(0)? || call.bool(1)?).into()));
    for signature in ["int2_sum(int8, int2) int8", "int4_sum(int8, int4) int8"] {
        let add = |call: &Call| match (call.optional_int(0), call.optional_int(1)) {
            (Some(sum), Some(next)) => checked_integer(sum.checked_add(next), Base::Int8),
            (sum, next) => Ok(sum.or(next).into()),
        };
        registry.scalar(signature, add).takes_nulls();
    }

    // The state is a count and a sum.
    registry.scalars(&["int2_avg_accum(int8[], int2) int8[]", "int4_avg_accum(int8[], int4) int8[]"], |call| {
        let [count, sum] = state(call)?;
        let added = [count.as_int()?.checked_add(1), sum.as_int()?.checked_add(call.int(1)?)];
        Ok(Value::array([checked_integer(added[0], Base::Int8)?, checked_integer(added[1], Base::Int8)?]))
    });
    registry.scalar("int8_avg(int8[]) numeric", |call| match state(call)? {
        [Value::Int(0), _] => Ok(Value::Null),
        [count, sum] => Ok(Numeric::from(sum.as_int()?).divide(&count.as_int()?.into())?.into()),
    });

    // The state is a count, a sum, and the sum of the squares of the deviations from the mean.
    registry.scalars(&["float4_accum(float8[], float4) float8[]", "float8_accum(float8[], float8) float8[]"], |call| {
        let ([count, sum, squares], next) = (state(call)?, call.float(1)?);
        let (count, sum) = (count.as_float()? + 1.0, sum.as_float()? + next);
        let gain = if count > 1.0 { (next * count - sum).powi(2) / (count * (count - 1.0)) } else { 0.0 };
        Ok(Value::array([count, sum, squares.as_float()? + gain].map(Value::Float)))
    });
    registry.scalar("float8_avg(float8[]) float8", |call| {
        let [count, sum, _] = state(call)?;
        Ok((count.as_float()? != 0.0).then_some(sum.as_float()? / count.as_float()?).into())
    });
}

fn state<'a, const LENGTH: usize>(call: &Call<'a>) -> Result<&'a [Value; LENGTH]> {
    let elements = <&[Value; LENGTH]>::try_from(&call.array(0)?.elements[..]).ok();
    let whole = elements.filter(|elements| !elements.iter().any(Value::is_null));
    whole.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "{} expects an array of {LENGTH} numbers", call.name))
}
