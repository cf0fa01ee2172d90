//! Arithmetic on `money`, and its casts.

use crate::functions::Coercion;
use crate::functions::aggregate::fold;
use crate::functions::call::Call;
use crate::functions::math::division_by_zero;
use crate::functions::registry::Registry;
use henge_base::{Result, err};
use henge_value::types::Money;
use henge_value::{Base, Numeric, Value};

pub fn register(registry: &mut Registry) {
    for from in [Base::Int4, Base::Int8] {
        registry.cast(from, Base::Money, Coercion::Assignment, |value, _, _| money(value.as_int()?.checked_mul(100)));
    }
    registry.cast(Base::Numeric, Base::Money, Coercion::Assignment, |value, _, _| {
        money(value.as_numeric()?.multiply(&100.into())?.round(0)?.to_i64())
    });
    registry.cast(Base::Money, Base::Numeric, Coercion::Assignment, |value, _, _| {
        Ok(Numeric::scaled(cents(value)?.into(), 2).into())
    });

    registry.binary("+(money, money) money", |left, right| money(cents(left)?.checked_add(cents(right)?)));
    registry.binary("-(money, money) money", |left, right| money(cents(left)?.checked_sub(cents(right)?)));
    registry.binary("/(money, money) float8", |left, right| match cents(right)? {
        0 => Err(division_by_zero()),
        divisor => Ok((cents(left)? as f64 / divisor as f64).into()),
    });
    registry.scalars(
        &["* /(money, int2) money", "* /(money, int4) money", "* /(money, int8) money", "* /(money, float8) money"],
        |call| scale(call, 0, 1),
    );
    registry.scalars(
        &["*(int2, money) money", "*(int4, money) money", "*(int8, money) money", "*(float8, money) money"],
        |call| scale(call, 1, 0),
    );
    registry.aggregate("sum(money) money", |_| {
        fold(|sum, next| money(cents(sum)?.checked_add(cents(next)?)).map(|new| *sum = new))
    });
    registry.scalar("cash_words(money) text", |call| Ok(in_words(cents(call.value(0))?).into()));
}

fn cents(value: &Value) -> Result<i64> {
    Ok(value.as_datum::<Money>()?.0)
}

fn money(cents: Option<i64>) -> Result<Value> {
    cents.map(|cents| Value::boxed(Money(cents))).ok_or_else(|| err!(NUMERIC_VALUE_OUT_OF_RANGE, "money out of range"))
}

/// Division by an integer drops what is less than a cent. With a float, the result is rounded.
fn scale(call: &Call, amount_index: usize, factor_index: usize) -> Result<Value> {
    let (amount, divides) = (cents(call.value(amount_index))?, call.name == "/");
    match call.value(factor_index) {
        Value::Int(0) | Value::Float(0.0) if divides => Err(division_by_zero()),
        Value::Int(factor) => money(if divides { amount.checked_div(*factor) } else { amount.checked_mul(*factor) }),
        factor => {
            let exact = if divides { amount as f64 / factor.as_float()? } else { amount as f64 * factor.as_float()? };
            let rounded = exact.round_ties_even();
            money((i64::MIN as f64..i64::MAX as f64).contains(&rounded).then_some(rounded as i64))
        }
    }
}

fn below_thousand(number: u64) -> String {
    const SMALL: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
        sixteen seventeen eighteen nineteen";
    const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
    match (number, number % 100) {
        (..20, _) => SMALL.split(' ').nth(number as usize).unwrap_or_default().to_owned(),
        (..100, _) if number.is_multiple_of(10) => TENS[number as usize / 10 - 2].to_owned(),
        (..100, _) => format!("{} {}", TENS[number as usize / 10 - 2], below_thousand(number % 10)),
        (_, 0) => format!("{} hundred", below_thousand(number / 100)),
        (_, rest @ ..20) => format!("{} hundred and {}", below_thousand(number / 100), below_thousand(rest)),
        (_, rest) => format!("{} hundred {}", below_thousand(number / 100), below_thousand(rest)),
    }
}

fn in_words(amount: i64) -> String {
    let (dollars, cents) = (amount.unsigned_abs() / 100, amount.unsigned_abs() % 100);
    let mut words = Vec::from_iter((amount < 0).then(|| "minus".to_owned()));
    for (power, name) in ["", " thousand", " million", " billion", " trillion", " quadrillion"].iter().enumerate().rev()
    {
        let group = dollars / 1000_u64.pow(power as u32) % 1000;
        words.extend((group != 0 || (dollars, power) == (0, 0)).then(|| below_thousand(group) + name));
    }

    let plural = |count: u64| if count == 1 { "" } else { "s" };
    let mut text =
        format!("{} dollar{} and {} cent{}", words.join(" "), plural(dollars), below_thousand(cents), plural(cents));
    text[..1].make_ascii_uppercase();
    text
}
