//! PostgreSQL's binary forms.

use crate::array::DIMENSIONS_MAX;
use crate::text::{char_byte, char_value};
use crate::types::record;
use crate::{Array, Base, DataType, Digits, Dimension, Interval, Numeric, TextContext, Value, checked_utf8, datetime};
use bytes::{Buf, BufMut, TryGetError};
use henge_base::{Error, Oid, Result, err};

const JSONB_VERSION: u8 = 1;
const NUMERIC_NEGATIVE: u16 = 0x4000;
const NUMERIC_NAN: u16 = 0xc000;
const NUMERIC_INFINITY: u16 = 0xd000;
const NUMERIC_NEGATIVE_INFINITY: u16 = 0xf000;

pub(crate) fn malformed() -> Error {
    err!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}

pub(crate) fn cut_short(_: TryGetError) -> Error {
    malformed()
}

impl Value {
    pub fn from_binary(mut bytes: &[u8], data_type: DataType, context: &dyn TextContext) -> Result<Value> {
        let value = read(&mut bytes, data_type, context)?;
        if bytes.is_empty() { value.fit(data_type, false) } else { Err(malformed()) }
    }

    /// Appends the binary form, without its length. NULL appends nothing.
    pub fn to_binary(&self, data_type: DataType, context: &dyn TextContext, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.push(u8::from(*value)),
            Self::Int(value) => out.put_int(*value, data_type.base.info().length.clamp(2, 8) as usize),
            Self::Float(value) if data_type.base == Base::Float4 => out.put_f32(*value as f32),
            Self::Float(value) => out.put_f64(*value),
            Self::Numeric(number) => write_numeric(number, out),
            Self::Text(text) if data_type.base == Base::Char => out.push(char_byte(text)),
            Self::Text(text) => {
                out.put_slice(text.as_bytes());
                out.put_bytes(b' ', data_type.padding_for(text));
            }
            Self::Bytes(bytes) => out.put_slice(bytes),
            Self::Uuid(value) => out.put_slice(value.as_bytes()),
            Self::Date(days) => out.put_i32(*days),
            Self::Time(micros) | Self::Timestamp(micros) | Self::TimestampTz(micros) => out.put_i64(*micros),
            Self::Interval(interval) => {
                out.put_i64(interval.micros);
                out.put_i32(interval.days);
                out.put_i32(interval.months);
            }
            Self::Jsonb(json) => {
                out.push(JSONB_VERSION);
                out.put_slice(json.to_string().as_bytes());
            }
            Self::Array(array) => write_array(array, data_type.element().unwrap_or(data_type), context, out),
            Self::Record(record) => record::write_binary(record, context, out),
            Self::Enum(_) | Self::Padded(_) => out.put_slice(self.to_text(data_type, context).as_bytes()),
            Self::Boxed(boxed) => boxed.datum().write_binary(data_type, out),
        }
    }
}

fn read(input: &mut &[u8], data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    if let Some(element_type) = data_type.element() {
        return read_array(input, element_type, context).map(Value::from);
    }
    if let Some(module) = data_type.base.input() {
        return (module.from_binary)(std::mem::take(input), data_type);
    }
    let timestamp = |micros: i64| match datetime::is_finite(micros) {
        true => datetime::checked_timestamp(micros.into()),
        false => Ok(micros),
    };
    Ok(match data_type.base {
        Base::Bool => (input.try_get_u8().map_err(cut_short)? != 0).into(),
        Base::Int2 => input.try_get_i16().map_err(cut_short)?.into(),
        Base::Int4 => input.try_get_i32().map_err(cut_short)?.into(),
        Base::Int8 => input.try_get_i64().map_err(cut_short)?.into(),
        base if base.is_oid() => input.try_get_u32().map_err(cut_short)?.into(),
        Base::Float4 => Value::Float(input.try_get_f32().map_err(cut_short)?.into()),
        Base::Float8 => input.try_get_f64().map_err(cut_short)?.into(),
        Base::Numeric => read_numeric(input)?.into(),
        Base::Bytea => std::mem::take(input).into(),
        Base::Uuid => uuid::Uuid::from_u128(input.try_get_u128().map_err(cut_short)?).into(),
        Base::Date => match input.try_get_i32().map_err(cut_short)? {
            days if datetime::is_finite_date(days) => Value::Date(datetime::checked_date(days.into())?),
            infinite => Value::Date(infinite),
        },
        Base::Time => match input.try_get_i64().map_err(cut_short)? {
            micros @ 0..=datetime::DAY => Value::Time(micros),
            _ => return Err(datetime::out_of_range("time")),
        },
        Base::Timestamp => Value::Timestamp(timestamp(input.try_get_i64().map_err(cut_short)?)?),
        Base::TimestampTz => Value::TimestampTz(timestamp(input.try_get_i64().map_err(cut_short)?)?),
        Base::Interval => Interval {
            micros: input.try_get_i64().map_err(cut_short)?,
            days: input.try_get_i32().map_err(cut_short)?,
            months: input.try_get_i32().map_err(cut_short)?,
        }
        .into(),
        Base::Record | Base::Composite(_) => record::read_binary(input, data_type, context)?,
        Base::Char => char_value(input.try_get_u8().map_err(cut_short)?),
        Base::Jsonb if input.try_get_u8().map_err(cut_short)? != JSONB_VERSION => return Err(malformed()),
        _ => Value::parse_text(checked_utf8(std::mem::take(input))?, data_type, context)?,
    })
}

pub(crate) fn read_with_length(input: &mut &[u8], data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    match input.try_get_i32().map_err(cut_short)? {
        -1 => Ok(Value::Null),
        length => Value::from_binary(input.split_off(..length as usize).ok_or_else(malformed)?, data_type, context),
    }
}

impl DataType {
    /// Whether an element or field of this type may come marked with that OID.
    pub(crate) fn accepts_binary_of(self, oid: Oid) -> bool {
        let is_alike = |sent: Self| sent.category() == 'S' && self.category() == 'S';
        oid == self.oid() || oid == self.without_domain().oid() || Self::from_oid(oid).is_some_and(is_alike)
    }
}

pub(crate) fn write_with_length(value: &Value, data_type: DataType, context: &dyn TextContext, out: &mut Vec<u8>) {
    out.put_i32(-1);
    if !value.is_null() {
        let start = out.len();
        value.to_binary(data_type, context, out);
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

fn write_array(array: &Array, element_type: DataType, context: &dyn TextContext, out: &mut Vec<u8>) {
    out.put_u32(array.dimensions.len() as u32);
    out.put_u32(array.elements.iter().any(Value::is_null).into());
    out.put_u32(element_type.oid());
    for dimension in &array.dimensions {
        out.put_u32(dimension.length);
        out.put_i32(dimension.lower);
    }
    array.elements.iter().for_each(|element| write_with_length(element, element_type, context, out));
}

fn read_array(input: &mut &[u8], element_type: DataType, context: &dyn TextContext) -> Result<Array> {
    let (dimension_count, _has_nulls, oid) = (
        input.try_get_u32().map_err(cut_short)?,
        input.try_get_u32().map_err(cut_short)?,
        input.try_get_u32().map_err(cut_short)?,
    );
    if dimension_count as usize > DIMENSIONS_MAX {
        return Err(malformed());
    }
    if !element_type.accepts_binary_of(oid) {
        return Err(err!(DATATYPE_MISMATCH, "binary data has array element type {oid} instead of {element_type}"));
    }
    let dimensions = (0..dimension_count).map(|_| {
        Ok(Dimension {
            length: input.try_get_u32().map_err(cut_short)?,
            lower: input.try_get_i32().map_err(cut_short)?,
        })
    });
    let dimensions = dimensions.collect::<Result<Vec<_>>>()?;
    Array::check_size(Array::element_count(&dimensions))?;
    let elements = (0..Array::element_count(&dimensions)).map(|_| read_with_length(input, element_type, context));
    Array::new(&dimensions, elements.collect::<Result<_>>()?)
}

/// Digits go in groups of four, aligned on the decimal point.
fn write_numeric(number: &Numeric, out: &mut Vec<u8>) {
    let Digits { negative, digits, exponent } = number.digits();
    let padding = "0".repeat((-exponent).rem_euclid(4) as usize);
    let aligned = if digits.is_empty() { digits } else { padding + &digits };
    out.put_u16(aligned.len().div_ceil(4) as u16);
    out.put_i16(if aligned.is_empty() { 0 } else { (exponent - 1).div_euclid(4) as i16 });
    out.put_u16(match number {
        Numeric::NaN => NUMERIC_NAN,
        Numeric::Infinity => NUMERIC_INFINITY,
        Numeric::NegativeInfinity => NUMERIC_NEGATIVE_INFINITY,
        _ => u16::from(negative) * NUMERIC_NEGATIVE,
    });
    out.put_u16(number.scale() as u16);
    for group in aligned.as_bytes().chunks(4) {
        out.put_u16(group.iter().chain(b"000").take(4).fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0')));
    }
}

fn read_numeric(input: &mut &[u8]) -> Result<Numeric> {
    let (count, weight) = (input.try_get_u16().map_err(cut_short)?, i64::from(input.try_get_i16().map_err(cut_short)?));
    let (sign, scale) = (input.try_get_u16().map_err(cut_short)?, input.try_get_u16().map_err(cut_short)?);
    let groups = (0..count).map(|_| match input.try_get_u16().map_err(cut_short)? {
        group @ 0..10_000 => Ok(format!("{group:04}")),
        _ => Err(malformed()),
    });
    let digits = Digits { negative: sign != 0, digits: groups.collect::<Result<_>>()?, exponent: (weight + 1) * 4 };
    match sign {
        0 | NUMERIC_NEGATIVE => Numeric::from_digits(&digits)?.truncate(scale.into()),
        NUMERIC_NAN => Ok(Numeric::NaN),
        NUMERIC_INFINITY => Ok(Numeric::Infinity),
        NUMERIC_NEGATIVE_INFINITY => Ok(Numeric::NegativeInfinity),
        _ => Err(malformed()),
    }
}
