//! Order-preserving keys. This format is frozen: stored keys and the choice of shards depend on it.
//!
//! No encoding is a prefix of another, none begins with 0x00 or 0xff, and equal values encode alike. Descending
//! values are their ascending bytes inverted. NULL is the byte 0x01 or 0xfe, whatever the direction.
//!
//! | Value | Bytes |
//! |---|---|
//! | integer, bool, date, time, timestamp | `0x80 + n`, or `0x7f - n` if negative, then the low `n` bytes |
//! | float, uuid, interval | `MARK`, then 8 or 16 bytes in unsigned order |
//! | string, bytea | `MARK`, the bytes with 0x00 as 0x00 0xff, then 0x00 0x01 |
//! | a type of [`crate::types`] | its own key, as a bytea |
//! | numeric, enum | a class, then the exponent, digit pairs and 0x00, inverted if negative |
//! | array, record | `MARK`, the elements, 0x00, and for an array its dimensions |
//! | jsonb | its kind, then its scalar, or a count and its contents |

use crate::order::float_rank;
use crate::{Array, Base, DataType, Digits, Dimension, Interval, Json, Numeric, Value};
use henge_base::{Error, Result, err};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;

const NULL_FIRST: u8 = 0x01;
const NULL_LAST: u8 = 0xfe;
const MARK: u8 = 0x40;
const END: u8 = 0x00;

const NEGATIVE_INFINITY: u8 = 0x10;
const NEGATIVE: u8 = 0x11;
const ZERO: u8 = 0x12;
const POSITIVE: u8 = 0x13;
const INFINITY: u8 = 0x14;
const NOT_A_NUMBER: u8 = 0x15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyOrder {
    pub descending: bool,
    pub nulls_first: bool,
}

impl KeyOrder {
    pub const ASCENDING: Self = Self { descending: false, nulls_first: false };
    pub const DESCENDING: Self = Self { descending: true, nulls_first: true };

    #[inline]
    pub fn compare(self, left: &Value, right: &Value) -> Ordering {
        let reversed = if left.is_null() || right.is_null() { self.nulls_first } else { self.descending };
        if reversed { right.cmp(left) } else { left.cmp(right) }
    }
}

pub fn encode(value: &Value, order: KeyOrder, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(if order.nulls_first { NULL_FIRST } else { NULL_LAST }),
        _ => inverted_if(order.descending, out, |out| write(value, out)),
    }
}

/// Appends what the encodings of all strings that begin with `prefix` begin with, for LIKE.
pub fn encode_text_prefix(prefix: &str, order: KeyOrder, out: &mut Vec<u8>) {
    inverted_if(order.descending, out, |out| write_unterminated(prefix.as_bytes(), out));
}

fn inverted_if(inverts: bool, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    if inverts {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn write(value: &Value, out: &mut Vec<u8>) {
    let mut fixed = |bytes: &[u8]| out.extend([MARK].iter().chain(bytes));
    match value {
        Value::Null => out.push(NULL_LAST),
        Value::Bool(value) => write_integer(i64::from(*value), out),
        Value::Int(value) | Value::Time(value) | Value::Timestamp(value) | Value::TimestampTz(value) => {
            write_integer(*value, out)
        }
        Value::Date(days) => write_integer(i64::from(*days), out),
        Value::Float(value) => fixed(&float_rank(*value).to_be_bytes()),
        Value::Uuid(value) => fixed(value.as_bytes()),
        Value::Interval(interval) => fixed(&(interval.span() ^ i128::MIN).to_be_bytes()),
        Value::Numeric(number) | Value::Enum(number) => write_numeric(number, out),
        Value::Padded(text) => write_bytes(text.trim_end_matches(' ').as_bytes(), out),
        Value::Boxed(boxed) => write_bytes(boxed.key(), out),
        Value::Text(text) => write_bytes(text.as_bytes(), out),
        Value::Bytes(bytes) => write_bytes(bytes, out),
        Value::Jsonb(json) => write_json(json, out),
        Value::Record(record) => write_list(&record.values, out),
        Value::Array(array) => {
            write_list(&array.elements, out);
            for dimension in &array.dimensions {
                write_integer(dimension.length.into(), out);
                write_integer(dimension.lower.into(), out);
            }
            out.push(END);
        }
    }
}

pub(crate) fn write_integer(value: i64, out: &mut Vec<u8>) {
    let length = 8 - (if value < 0 { !value } else { value }).leading_zeros() as u8 / 8;
    out.push(if value < 0 { 0x7f - length } else { 0x80 + length });
    out.extend_from_slice(&value.to_be_bytes()[usize::from(8 - length)..]);
}

fn write_unterminated(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(MARK);
    for (index, run) in bytes.split(|byte| *byte == 0).enumerate() {
        out.extend_from_slice(if index == 0 { &[] } else { &[0x00, 0xff] });
        out.extend_from_slice(run);
    }
}

pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_unterminated(bytes, out);
    out.extend_from_slice(&[0x00, 0x01]);
}

fn write_list(values: &[Value], out: &mut Vec<u8>) {
    out.push(MARK);
    values.iter().for_each(|value| write(value, out));
    out.push(END);
}

fn write_numeric(number: &Numeric, out: &mut Vec<u8>) {
    match number {
        Numeric::NegativeInfinity => out.push(NEGATIVE_INFINITY),
        Numeric::Infinity => out.push(INFINITY),
        Numeric::NaN => out.push(NOT_A_NUMBER),
        _ if number.is_zero() => out.push(ZERO),
        Numeric::Small { .. } | Numeric::Big { .. } => {
            let Digits { negative, digits, exponent } = number.digits();
            out.push(if negative { NEGATIVE } else { POSITIVE });
            inverted_if(negative, out, |out| {
                write_integer(exponent, out);
                let pairs = digits.as_bytes().chunks(2);
                out.extend(pairs.map(|pair| (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |low| low - b'0') + 1));
                out.push(END);
            });
        }
    }
}

fn write_json(json: &Json, out: &mut Vec<u8>) {
    out.push(MARK + json.kind_rank());
    match json {
        Json::Null => {}
        Json::String(text) => write_bytes(text.as_bytes(), out),
        Json::Number(number) => write_numeric(number, out),
        Json::Bool(value) => out.push(u8::from(*value)),
        Json::Array(items) => {
            write_integer(items.len() as i64, out);
            items.iter().for_each(|item| write_json(item, out));
        }
        Json::Object(members) => {
            write_integer(members.len() as i64, out);
            for (key, value) in members {
                write_bytes(key.as_bytes(), out);
                write_json(value, out);
            }
        }
    }
}

/// Reads one value and advances `input` past it. The result equals the value that was encoded, but may be
/// written differently (1 for 1.00). This is for showing keys to people, and refuses the types whose keys
/// do not give their values back.
pub fn decode(input: &mut &[u8], data_type: DataType, order: KeyOrder) -> Result<Value> {
    let mut decoder = Decoder { rest: input, mask: if order.descending { 0xff } else { 0 } };
    let value = decoder.value(data_type)?;
    *input = decoder.rest;
    Ok(value)
}

struct Decoder<'a> {
    rest: &'a [u8],
    mask: u8,
}

fn corrupt() -> Error {
    err!(DATA_CORRUPTED, "a stored key is malformed")
}

impl Decoder<'_> {
    fn byte(&mut self) -> Result<u8> {
        Ok(self.rest.split_off_first().ok_or_else(corrupt)? ^ self.mask)
    }

    fn skip(&mut self, wanted: u8) -> bool {
        self.rest.strip_prefix(&[wanted ^ self.mask]).map(|rest| self.rest = rest).is_some()
    }

    /// Shifts `length` bytes into `start`.
    fn unsigned(&mut self, length: u8, start: u128) -> Result<u128> {
        (0..length).try_fold(start, |sum, _| Ok(sum << 8 | u128::from(self.byte()?)))
    }

    fn integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let value = match self.byte()? {
            tag @ 0x80..=0x88 => self.unsigned(tag - 0x80, 0)?,
            tag @ 0x77..=0x7f => self.unsigned(0x7f - tag, u128::MAX)?,
            _ => return Err(corrupt()),
        };
        T::try_from(value as i64).map_err(|_| corrupt())
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            match self.byte()? {
                0 if self.byte()? != 0xff => return Ok(bytes),
                byte => bytes.push(byte),
            }
        }
    }

    fn numeric(&mut self) -> Result<Numeric> {
        let negative = match self.byte()? {
            NEGATIVE_INFINITY => return Ok(Numeric::NegativeInfinity),
            ZERO => return Ok(Numeric::ZERO),
            INFINITY => return Ok(Numeric::Infinity),
            NOT_A_NUMBER => return Ok(Numeric::NaN),
            class => class == NEGATIVE,
        };
        let mut magnitude = Self { rest: self.rest, mask: if negative { !self.mask } else { self.mask } };
        let (exponent, mut digits) = (magnitude.integer()?, String::new());
        while let Some(pair) = magnitude.byte()?.checked_sub(1) {
            digits += &format!("{pair:02}");
        }
        self.rest = magnitude.rest;
        Numeric::from_digits(&Digits { negative, digits: digits.trim_end_matches('0').to_owned(), exponent })
    }

    fn array(&mut self, element_type: DataType) -> Result<Array> {
        let (mut elements, mut dimensions) = (Vec::new(), Vec::new());
        while !self.skip(END) {
            elements.push(self.value(element_type)?);
        }
        while !self.skip(END) {
            dimensions.push(Dimension { length: self.integer()?, lower: self.integer()? });
        }
        Array::new(&dimensions, elements)
    }

    fn value(&mut self, data_type: DataType) -> Result<Value> {
        if self.skip(NULL_FIRST) || self.skip(NULL_LAST) {
            return Ok(Value::Null);
        }
        self.skip(MARK);
        if let Some(element_type) = data_type.element() {
            return self.array(element_type).map(Value::from);
        }
        Ok(match data_type.base {
            Base::Bool => Value::Bool(self.integer::<u8>()? != 0),
            Base::Int2 | Base::Int4 | Base::Int8 => Value::Int(self.integer()?),
            base if base.is_oid() => Value::Int(self.integer()?),
            Base::Date => Value::Date(self.integer()?),
            Base::Time => Value::Time(self.integer()?),
            Base::Timestamp => Value::Timestamp(self.integer()?),
            Base::TimestampTz => Value::TimestampTz(self.integer()?),
            Base::Float4 | Base::Float8 => {
                let rank = self.unsigned(8, 0)? as u64;
                f64::from_bits(if rank >> 63 == 1 { rank ^ 1 << 63 } else { !rank }).into()
            }
            Base::Uuid => uuid::Uuid::from_u128(self.unsigned(16, 0)?).into(),
            Base::Interval => Interval::from_span(self.unsigned(16, 0)? as i128 ^ i128::MIN)?.into(),
            Base::Numeric => self.numeric()?.into(),
            Base::Bytea => self.bytes()?.into(),
            Base::Citext => Value::from_binary(&self.bytes()?, data_type, &crate::Utc)?,
            Base::Enum(_) => Value::Enum(self.numeric()?),
            Base::Text
            | Base::Varchar
            | Base::Bpchar
            | Base::Name
            | Base::Char
            | Base::Json
            | Base::AclItem
            | Base::NodeTree
            | Base::Unknown
            | Base::Void => String::from_utf8(self.bytes()?).map_err(|_| corrupt())?.into(),
            _ => return Err(Error::unsupported(format_args!("showing a {data_type} key"))),
        })
    }
}
