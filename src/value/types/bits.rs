//! `bit` and `bit varying`.

use super::Datum;
use crate::binary::malformed;
use crate::{Base, DataType, TextContext, Value};
use henge_base::{Error, Result, SqlState, err};

/// The first bit is the highest of the first byte. The bits that fill the last byte are zero.
#[derive(Clone, Debug, Default)]
pub struct Bits {
    length: usize,
    bytes: Vec<u8>,
}

impl Bits {
    /// `string_data_length_mismatch`, which only bit strings raise.
    pub const LENGTH_MISMATCH: SqlState = SqlState(*b"22026");

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn iter(&self) -> impl Iterator<Item = bool> + Clone + '_ {
        (0..self.length).map(|index| self.bytes[index / 8] & (0x80 >> (index % 8)) != 0)
    }

    /// Cut short, or filled with zeros on the right.
    pub fn resized(&self, length: usize) -> Self {
        self.iter().chain(std::iter::repeat(false)).take(length).collect()
    }
}

impl FromIterator<bool> for Bits {
    fn from_iter<I: IntoIterator<Item = bool>>(all: I) -> Self {
        let mut bits = Self::default();
        for bit in all {
            if bits.length.is_multiple_of(8) {
                bits.bytes.push(0);
            }
            bits.bytes[bits.length / 8] |= u8::from(bit) << (7 - bits.length % 8);
            bits.length += 1;
        }
        bits
    }
}

impl Datum for Bits {
    fn base(&self) -> Base {
        Base::Varbit
    }

    fn parse(text: &str, _: DataType, _: &dyn TextContext) -> Result<Self> {
        let (digits, width, notation) = match text.strip_prefix(['x', 'X']) {
            Some(digits) => (digits, 4, "hexadecimal"),
            None => (text.strip_prefix(['b', 'B']).unwrap_or(text), 1, "binary"),
        };
        if let Some(stray) = digits.chars().find(|digit| !digit.is_digit(1 << width)) {
            return Err(err!(INVALID_TEXT_REPRESENTATION, "\"{stray}\" is not a valid {notation} digit"));
        }
        let values = digits.chars().filter_map(|digit| digit.to_digit(1 << width));
        Ok(values.flat_map(|value| (0..width).rev().map(move |place| value >> place & 1 == 1)).collect())
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        self.iter().map(|bit| if bit { '1' } else { '0' }).collect()
    }

    fn from_binary(bytes: &[u8], _: DataType) -> Result<Self> {
        let (length, bytes) = bytes.split_first_chunk().ok_or_else(malformed)?;
        let length = u32::from_be_bytes(*length) as usize;
        if bytes.len() != length.div_ceil(8) {
            return Err(malformed());
        }
        let mut bytes = bytes.to_vec();
        if let Some(last) = bytes.last_mut() {
            *last &= 0xff << (length.next_multiple_of(8) - length);
        }
        Ok(Self { length, bytes })
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend((self.length as u32).to_be_bytes());
        out.extend(&self.bytes);
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        crate::key::write_bytes(&self.bytes, out);
        out.extend((self.length as u32).to_be_bytes());
    }

    fn fit(&self, data_type: DataType, explicit: bool) -> Result<Option<Value>> {
        let Ok(limit) = usize::try_from(data_type.typmod) else { return Ok(None) };
        let (length, is_varying) = (self.length, data_type.base == Base::Varbit);
        if length == limit || (is_varying && length < limit) {
            Ok(None)
        } else if explicit {
            Ok(Some(Value::boxed(self.resized(limit))))
        } else if is_varying {
            Err(err!(STRING_DATA_RIGHT_TRUNCATION, "bit string too long for type bit varying({limit})"))
        } else {
            Err(Error::new(
                Self::LENGTH_MISMATCH,
                format!("bit string length {length} does not match type bit({limit})"),
            ))
        }
    }
}
