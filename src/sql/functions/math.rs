//! Arithmetic operators and mathematical functions.

use super::call::{Call, Rows, column_of};
use super::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::{Base, Numeric, Value};

#[inline]
pub(super) fn checked_integer(value: Option<i64>, base: Base) -> Result<Value> {
    match value {
        Some(value) if base.integer_range().contains(&value) => Ok(Value::Int(value)),
        _ => Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", base.info().sql_name)),
    }
}

/// Refuses an infinity or a zero that the operands do not explain.
#[inline]
pub(super) fn checked_float(value: f64, may_be_infinite: bool, may_be_zero: bool) -> Result<Value> {
    if value.is_infinite() && !may_be_infinite {
        return Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow"));
    }
    if value == 0.0 && !may_be_zero {
        return Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow"));
    }
    Ok(Value::Float(value))
}

pub(super) fn division_by_zero() -> Error {
    err!(DIVISION_BY_ZERO, "division by zero")
}

fn divisor(value: i64) -> Result<i64> {
    if value == 0 { Err(division_by_zero()) } else { Ok(value) }
}

/// Declares an operation for each integer type. It gives `None` if it overflows 64 bits.
macro_rules! for_integers {
    ($registry:ident, $names:literal, |$left:ident, $right:ident| $result:expr) => {
        for_integers!($registry, $names, "int2", Int2, $left, $right, $result);
        for_integers!($registry, $names, "int4", Int4, $left, $right, $result);
        for_integers!($registry, $names, "int8", Int8, $left, $right, $result);
    };
    ($registry:ident, $names:literal, $type:literal, $base:ident, $left:ident, $right:ident, $result:expr) => {
        $registry.binary(concat!($names, "(", $type, ", ", $type, ") ", $type), |left, right| {
            let ($left, $right) = (left.as_int()?, right.as_int()?);
            checked_integer($result, Base::$base)
        });
    };
}

macro_rules! for_floats {
    ($registry:ident, $symbol:literal, $operation:ident) => {
        let wide = |left: &Value, right: &Value| $operation(left.as_float()?, right.as_float()?, |exact| exact);
        $registry.binary(concat!($symbol, "(float8, float8) float8"), wide);
        $registry.binary(concat!($symbol, "(float4, float8) float8"), wide);
        $registry.binary(concat!($symbol, "(float8, float4) float8"), wide);
        $registry.binary(concat!($symbol, "(float4, float4) float4"), |left, right| {
            $operation(left.as_float()?, right.as_float()?, |exact| (exact as f32).into())
        });
    };
}

pub(super) fn add_floats(left: f64, right: f64, round: impl Fn(f64) -> f64) -> Result<Value> {
    checked_float(round(left + right), left.is_infinite() || right.is_infinite(), true)
}

fn subtract_floats(left: f64, right: f64, round: impl Fn(f64) -> f64) -> Result<Value> {
    add_floats(left, -right, round)
}

fn multiply_floats(left: f64, right: f64, round: impl Fn(f64) -> f64) -> Result<Value> {
    checked_float(round(left * right), left.is_infinite() || right.is_infinite(), left == 0.0 || right == 0.0)
}

fn divide_floats(left: f64, right: f64, round: impl Fn(f64) -> f64) -> Result<Value> {
    if right == 0.0 && !left.is_nan() {
        return Err(division_by_zero());
    }
    checked_float(round(left / right), left.is_infinite(), left == 0.0 || right.is_infinite())
}

pub(super) fn register(registry: &mut Registry) {
    register_integers(registry);
    register_floats(registry);
    register_trigonometry(registry);
    super::degrees::register(registry);
    register_numerics(registry);
    let identities = ["+(int2) int2", "+(int4) int4", "+(int8) int8", "+(float4) float4", "+(float8) float8"];
    registry.scalars(&identities, |call| Ok(call.value(0).clone()));
    registry.scalar("+(numeric) numeric", |call| Ok(call.value(0).clone()));
    registry.set("generate_series(int4, int4, int4?) int4", integer_series);
    registry.set("generate_series(int8, int8, int8?) int8", integer_series);
    registry.set("generate_series(numeric, numeric, numeric?) numeric", numeric_series);
}

fn register_integers(registry: &mut Registry) {
    for_integers!(registry, "+", |left, right| left.checked_add(right));
    for_integers!(registry, "-", |left, right| left.checked_sub(right));
    for_integers!(registry, "*", |left, right| left.checked_mul(right));
    for_integers!(registry, "/", |left, right| left.checked_div(divisor(right)?));
    for_integers!(registry, "% mod", |left, right| Some(left.wrapping_rem(divisor(right)?)));
    for_integers!(registry, "&", |left, right| Some(left & right));
    for_integers!(registry, "|", |left, right| Some(left | right));
    for_integers!(registry, "#", |left, right| Some(left ^ right));
    for_integers!(registry, "gcd", |left, right| greatest_common_divisor(left, right).try_into().ok());
    for_integers!(registry, "lcm", |left, right| {
        let part = left.unsigned_abs() / greatest_common_divisor(left, right).max(1);
        part.checked_mul(right.unsigned_abs()).and_then(|multiple| multiple.try_into().ok())
    });
    registry.scalars(&["-(int2) int2", "-(int4) int4", "-(int8) int8"], |call| {
        checked_integer(call.int(0)?.checked_neg(), call.result.base)
    });
    registry.scalars(&["abs @(int2) int2", "abs @(int4) int4", "abs @(int8) int8"], |call| {
        checked_integer(call.int(0)?.checked_abs(), call.result.base)
    });
    registry.scalars(&["~(int2) int2", "~(int4) int4", "~(int8) int8"], |call| Ok((!call.int(0)?).into()));
    registry.scalars(&["<< >>(int2, int4) int2", "<< >>(int4, int4) int4", "<< >>(int8, int4) int8"], |call| {
        let bits = i64::from(call.result.length()) * 8;
        let (value, count) = (call.int(0)?, call.int(1)? & (bits.max(32) - 1));
        let shifted = if call.name == "<<" { value << count } else { value >> count };
        Ok((shifted << (64 - bits) >> (64 - bits)).into())
    });
    registry.scalar("factorial(int8) numeric", |call| match call.int(0)? {
        count @ 0..=10_000 => Ok((2..=count).try_fold(Numeric::ONE, |all, next| all.multiply(&next.into()))?.into()),
        count => Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "the factorial of {count} is out of range")),
    });
}

fn greatest_common_divisor(left: i64, right: i64) -> u64 {
    let (mut left, mut right) = (left.unsigned_abs(), right.unsigned_abs());
    while right != 0 {
        (left, right) = (right, left % right);
    }
    left
}

fn register_floats(registry: &mut Registry) {
    for_floats!(registry, "+", add_floats);
    for_floats!(registry, "-", subtract_floats);
    for_floats!(registry, "*", multiply_floats);
    for_floats!(registry, "/", divide_floats);
    registry.scalars(&["-(float4) float4", "-(float8) float8"], |call| Ok((-call.float(0)?).into()));
    registry.scalars(&["abs @(float4) float4", "abs @(float8) float8"], |call| Ok(call.float(0)?.abs().into()));
    registry.scalar("round dround(float8) float8", |call| Ok(call.float(0)?.round_ties_even().into()));
    registry.scalar("trunc dtrunc(float8) float8", |call| Ok(call.float(0)?.trunc().into()));
    registry.scalar("floor(float8) float8", |call| Ok(call.float(0)?.floor().into()));
    registry.scalar("ceil ceiling(float8) float8", |call| Ok(call.float(0)?.ceil().into()));
    registry.scalar("sign(float8) float8", |call| {
        Ok(call.float(0)?.partial_cmp(&0.0).map_or(0.0, |order| f64::from(order as i8)).into())
    });
    registry.scalar("cbrt ||/(float8) float8", |call| Ok(call.float(0)?.cbrt().into()));
    registry.scalar("sqrt |/(float8) float8", |call| match call.float(0)? {
        ..0.0 => Err(err!(INVALID_ARGUMENT_FOR_POWER, "cannot take square root of a negative number")),
        value => Ok(value.sqrt().into()),
    });
    registry.scalar("exp dexp(float8) float8", |call| {
        call.float(0).and_then(|value| checked_float(value.exp(), value.is_infinite(), value.is_infinite()))
    });
    registry.scalar("ln log log10(float8) float8", |call| match call.float(0)? {
        ..0.0 => Err(err!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of a negative number")),
        0.0 => Err(err!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of zero")),
        value => Ok(if call.name == "ln" { value.ln() } else { value.log10() }.into()),
    });
    registry.scalar("^ power pow(float8, float8) float8", |call| {
        let (base, exponent) = (call.float(0)?, call.float(1)?);
        if (base == 0.0 && exponent < 0.0) || (base < 0.0 && exponent.fract().abs() > 0.0) {
            return Err(err!(INVALID_ARGUMENT_FOR_POWER, "{base} raised to the power {exponent} is undefined"));
        }
        let is_infinite = base.is_infinite() || exponent.is_infinite();
        checked_float(base.powf(exponent), is_infinite, is_infinite || base == 0.0)
    });
    registry
        .scalar("random() float8", |call| {
            let bits = call.context.settings.seeded_random().unwrap_or_else(|| call.context.env.random());
            Ok(((bits >> 11) as f64 / (1_u64 << 53) as f64).into())
        })
        .volatile();
    registry
        .scalar("setseed(float8) void", |call| match call.float(0)? {
            seed @ -1.0..=1.0 => {
                call.context.settings.set_seed(seed.to_bits());
                Ok("".into())
            }
            seed => Err(err!(INVALID_PARAMETER_VALUE, "setseed parameter {seed} is out of allowed range [-1,1]")),
        })
        .volatile();
    registry.scalar("width_bucket(float8, float8, float8, int4) int4", |call| {
        let exact = |index| call.float(index)?.to_string().parse::<Numeric>();
        width_bucket(&exact(0)?, &exact(1)?, &exact(2)?, call.int(3)?)
    });
}

fn register_trigonometry(registry: &mut Registry) {
    fn apply(call: &Call, function: fn(f64) -> f64) -> Result<Value> {
        match (call.float(0)?, function(call.float(0)?)) {
            (input, output) if output.is_nan() && !input.is_nan() => {
                Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range"))
            }
            (_, output) => Ok(output.into()),
        }
    }
    macro_rules! methods {
        ($($method:ident)*) => {$(
            registry.scalar(concat!(stringify!($method), "(float8) float8"), |call| apply(call, f64::$method));
        )*};
    }
    methods!(sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh);
    registry.scalar("cot(float8) float8", |call| apply(call, |angle| angle.tan().recip()));
    registry.scalar("degrees(float8) float8", |call| apply(call, f64::to_degrees));
    registry.scalar("radians(float8) float8", |call| apply(call, f64::to_radians));
    registry.scalar("atan2(float8, float8) float8", |call| Ok(call.float(0)?.atan2(call.float(1)?).into()));
    registry.scalar("pi() float8", |_| Ok(std::f64::consts::PI.into()));
}

fn register_numerics(registry: &mut Registry) {
    macro_rules! binary_methods {
        ($($names:literal $method:ident),*) => {$(
            registry.binary(concat!($names, "(numeric, numeric) numeric"), |left, right| {
                left.as_numeric()?.$method(right.as_numeric()?).map(Value::Numeric)
            });
        )*};
    }
    macro_rules! unary_methods {
        ($($names:literal $method:ident),*) => {$(
            registry.scalar(concat!($names, "(numeric) numeric"), |call| call.numeric(0)?.$method().map(Value::Numeric));
        )*};
    }
    binary_methods!("+" add, "-" subtract, "*" multiply, "/" divide, "div numeric_div_trunc" divide_whole, "% mod" remainder,
        "^ power pow" power);
    unary_methods!("floor" floor, "ceil ceiling" ceiling, "sqrt" square_root, "exp" exp, "ln" ln);
    registry.scalar("-(numeric) numeric", |call| Ok(call.numeric(0)?.negate().into()));
    registry.scalar("abs @(numeric) numeric", |call| Ok(call.numeric(0)?.abs().into()));
    registry.scalar("sign(numeric) numeric", |call| match call.numeric(0)? {
        Numeric::NaN => Ok(Numeric::NaN.into()),
        number => Ok(Numeric::from(number.cmp(&Numeric::ZERO) as i64).into()),
    });
    registry.scalar("round(numeric, int4?) numeric", |call| {
        Ok(call.numeric(0)?.round(call.optional_int(1).unwrap_or(0))?.into())
    });
    registry.scalar("trunc(numeric, int4?) numeric", |call| {
        Ok(call.numeric(0)?.truncate(call.optional_int(1).unwrap_or(0))?.into())
    });
    registry.scalar("log log10(numeric) numeric", |call| Ok(call.numeric(0)?.logarithm(&10.into())?.into()));
    registry.scalar("log(numeric, numeric) numeric", |call| Ok(call.numeric(1)?.logarithm(call.numeric(0)?)?.into()));
    registry.scalar("gcd lcm(numeric, numeric) numeric", common_divisor_or_multiple);
    registry.scalar("trim_scale(numeric) numeric", |call| Ok(call.numeric(0)?.trim_scale().into()));
    registry.scalar("scale min_scale(numeric) int4", |call| {
        let number = if call.name == "scale" { call.numeric(0)?.clone() } else { call.numeric(0)?.trim_scale() };
        Ok(number.is_finite().then(|| number.scale()).into())
    });
    registry.scalar("width_bucket(numeric, numeric, numeric, int4) int4", |call| {
        width_bucket(call.numeric(0)?, call.numeric(1)?, call.numeric(2)?, call.int(3)?)
    });
}

fn common_divisor_or_multiple(call: &Call) -> Result<Value> {
    let (first, second) = (call.numeric(0)?.abs(), call.numeric(1)?.abs());
    if !first.is_finite() || !second.is_finite() {
        return Ok(Numeric::NaN.into());
    }
    let (work, mut divisor, mut rest) = (super::work::Work::default(), first.clone(), second.clone());
    while !rest.is_zero() {
        work.add(100 + Value::from(rest.clone()).memory_bytes())?;
        (divisor, rest) = (rest.clone(), divisor.remainder(&rest)?);
    }

    let is_divisor = call.name == "gcd" || divisor.is_zero();
    let result = if is_divisor { divisor } else { first.divide_whole(&divisor)?.multiply(&second)? };
    Ok(result.round(first.scale().max(second.scale()))?.into())
}

fn width_bucket(value: &Numeric, from: &Numeric, to: &Numeric, count: i64) -> Result<Value> {
    let width = to.subtract(from)?;
    if count <= 0 || width.is_zero() || !width.is_finite() || value.is_nan() {
        return Err(err!(
            INVALID_ARGUMENT_FOR_WIDTH_BUCKET,
            "width_bucket needs distinct, finite bounds and a positive count"
        ));
    }
    let offset = value.subtract(from)?;
    if !offset.is_zero() && offset.is_negative() != width.is_negative() {
        return Ok(0.into());
    }
    let before = offset.multiply(&count.into())?.divide_whole(&width)?.to_i64().map_or(count, |all| all.min(count));
    checked_integer(Some(before + 1), Base::Int4)
}

pub(super) fn zero_step() -> Error {
    err!(INVALID_PARAMETER_VALUE, "step size cannot equal zero")
}

fn integer_series(call: &Call) -> Result<Rows> {
    let (start, stop, step) = (call.int(0)?, call.int(1)?, call.optional_int(2).unwrap_or(1));
    if step == 0 {
        return Err(zero_step());
    }
    let values = std::iter::successors(Some(start), move |value| value.checked_add(step));
    column_of(values.take_while(move |value| if step > 0 { *value <= stop } else { *value >= stop }).map(Value::Int))
}

fn numeric_series(call: &Call) -> Result<Rows> {
    let step = call.arguments.get(2).map_or(Ok(&Numeric::ONE), Value::as_numeric)?.clone();
    let (start, stop, descends) = (call.numeric(0)?.clone(), call.numeric(1)?.clone(), step.is_negative());
    if step.is_zero() {
        return Err(zero_step());
    }
    if !(start.is_finite() && stop.is_finite() && step.is_finite()) {
        return Err(err!(INVALID_PARAMETER_VALUE, "the bounds and step of a series must be finite"));
    }
    let values = std::iter::successors(Some(start), move |value| value.add(&step).ok());
    column_of(values.take_while(move |value| if descends { *value >= stop } else { *value <= stop }).map(Value::from))
}
