//! Operators and functions on bit strings.

use crate::functions::Coercion;
use crate::functions::aggregate::fold;
use crate::functions::call::{Call, check_length};
use crate::functions::registry::Registry;
use crate::functions::string::{overlay_range, substring_range};
use henge_base::{Error, Result, err};
use henge_value::types::Bits;
use henge_value::{Base, Value};
use std::iter::repeat_n;

pub fn register(registry: &mut Registry) {
    register_casts(registry);
    register_operators(registry);

    registry.scalar("length bit_length(bit) int4", |call| Ok((bits(call, 0)?.length() as i64).into()));
    registry.scalar("octet_length(bit) int4", |call| Ok((bits(call, 0)?.length().div_ceil(8) as i64).into()));
    registry.scalar("bit_count(bit) int8", |call| Ok((bits(call, 0)?.iter().filter(|bit| *bit).count() as i64).into()));
    registry.scalar("position(bit, bit) int4", |call| {
        let [within, wanted] = [0, 1].map(|index| call.printed(index));
        Ok(within.find(&*wanted).filter(|_| !within.is_empty()).map_or(0, |offset| offset as i64 + 1).into())
    });
    registry.scalar("substring(bit, int4, int4?) bit", |call| {
        let range = substring_range(call.int(1)?, call.optional_int(2))?;
        string(bits(call, 0)?.iter().take(range.end as usize).skip(range.start as usize))
    });
    registry.scalar("overlay(bit, bit, int4, int4?) bit", |call| {
        let (whole, inserted) = (bits(call, 0)?.iter(), bits(call, 1)?);
        let range = overlay_range(call, inserted.length() as i64)?;
        string(whole.clone().take(range.start as usize).chain(inserted.iter()).chain(whole.skip(range.end as usize)))
    });
    registry
        .scalar("get_bit(bit, int4) int4", |call| Ok(bits(call, 0)?.iter().nth(index(call)?).map(i64::from).into()));
    registry.scalar("set_bit(bit, int4, int4) bit", |call| {
        let (index, new @ (0 | 1)) = (index(call)?, call.int(2)?) else {
            return Err(err!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"));
        };
        string(bits(call, 0)?.iter().enumerate().map(|(place, old)| if place == index { new == 1 } else { old }))
    });
}

fn register_casts(registry: &mut Registry) {
    registry.cast(Base::Bit, Base::Varbit, Coercion::Implicit, |value, _, _| Ok(value.clone()));
    registry.cast(Base::Varbit, Base::Bit, Coercion::Implicit, |value, _, _| Ok(value.clone()));
    for integer in [Base::Int4, Base::Int8] {
        // It takes the low bits, and repeats the sign to fill a longer string.
        registry.cast(integer, Base::Bit, Coercion::Explicit, |value, to, _| {
            let number = value.as_int()?;
            string((0..to.typmod.max(1)).rev().map(|place| number >> place.min(63) & 1 == 1))
        });
        registry.cast(Base::Bit, integer, Coercion::Explicit, |value, to, _| {
            let bits = value.as_datum::<Bits>()?;
            if bits.length() > 8 * to.length() as usize {
                return Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "{to} out of range"));
            }
            let number = bits.iter().fold(0, |sum, bit| sum << 1 | i64::from(bit));
            Ok(if to.base == Base::Int4 { (number as i32).into() } else { number.into() })
        });
    }
}

fn register_operators(registry: &mut Registry) {
    registry.scalar("||(varbit, varbit) varbit", |call| {
        let (left, right) = (bits(call, 0)?, bits(call, 1)?);
        check_length(left.length() + right.length())?;
        string(left.iter().chain(right.iter()))
    });
    registry.scalar("~(bit) bit", |call| string(bits(call, 0)?.iter().map(|bit| !bit)));
    registry.scalar("& | #(bit, bit) bit", |call| combine(call.name, call.value(0), call.value(1)));
    registry.scalar("<< >>(bit, int4) bit", |call| {
        let (bits, count) = (bits(call, 0)?, call.int(1)?);
        let (length, distance) = (bits.length(), bits.length().min(count.unsigned_abs() as usize));
        match (call.name == "<<") == (count > 0) {
            true => string(bits.iter().skip(distance).chain(repeat_n(false, distance))),
            false => string(repeat_n(false, distance).chain(bits.iter()).take(length)),
        }
    });
    registry.aggregate("bit_and(bit) bit", |_| fold(|all, next| combine("&", all, next).map(|new| *all = new)));
    registry.aggregate("bit_or(bit) bit", |_| fold(|all, next| combine("|", all, next).map(|new| *all = new)));
    registry.aggregate("bit_xor(bit) bit", |_| fold(|all, next| combine("#", all, next).map(|new| *all = new)));
}

fn bits<'a>(call: &Call<'a>, index: usize) -> Result<&'a Bits> {
    call.value(index).as_datum()
}

fn string(bits: impl Iterator<Item = bool>) -> Result<Value> {
    Ok(Value::boxed(bits.collect::<Bits>()))
}

fn index(call: &Call) -> Result<usize> {
    let (index, last) = (call.int(1)?, bits(call, 0)?.length() as i64 - 1);
    if !(0..=last).contains(&index) {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "bit index {index} out of valid range (0..{last})"));
    }
    Ok(index as usize)
}

fn combine(symbol: &str, left: &Value, right: &Value) -> Result<Value> {
    type Operation = fn((bool, bool)) -> bool;
    let (verb, operation): (_, Operation) = match symbol {
        "&" => ("AND", |(left, right)| left & right),
        "|" => ("OR", |(left, right)| left | right),
        _ => ("XOR", |(left, right)| left ^ right),
    };
    let (left, right) = (left.as_datum::<Bits>()?, right.as_datum::<Bits>()?);
    if left.length() != right.length() {
        return Err(Error::new(Bits::LENGTH_MISMATCH, format!("cannot {verb} bit strings of different sizes")));
    }
    string(left.iter().zip(right.iter()).map(operation))
}
