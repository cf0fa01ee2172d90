//! `macaddr` and `macaddr8`.

use super::Datum;
use crate::binary::malformed;
use crate::text::invalid;
use crate::{Base, DataType, TextContext};
use henge_base::{Result, err};
use smallvec::SmallVec;

/// Six bytes or eight.
#[derive(Clone, Debug)]
pub struct MacAddress(pub SmallVec<[u8; 8]>);

impl MacAddress {
    /// The eight-byte form, in which `ff:fe` stands in the middle of a six-byte address.
    pub fn widened(&self) -> Self {
        let mut bytes = self.0.clone();
        if bytes.len() == 6 {
            bytes.insert_from_slice(3, &[0xff, 0xfe]);
        }
        Self(bytes)
    }

    pub fn narrowed(&self) -> Result<Self> {
        match self.0[..] {
            [a, b, c, 0xff, 0xfe, d, e, f] => Ok(Self([a, b, c, d, e, f][..].into())),
            _ => Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "macaddr8 data out of range to convert to macaddr")),
        }
    }
}

/// The bytes of groups of hexadecimal digits, which one kind of separator parts.
fn read_groups(text: &str, base: Base) -> Option<Vec<u8>> {
    let separator = text.chars().find(|each| ":-.".contains(*each)).unwrap_or(':');
    let groups: Vec<&str> = text.split(separator).collect();
    let all_have = |digits: usize| groups.iter().all(|group| group.len() == digits);
    let is_well_formed = match (base, groups.len()) {
        (Base::Macaddr8, _) => groups.iter().all(|group| !group.is_empty() && group.len().is_multiple_of(2)),
        (_, 6) => separator != '.' && groups.iter().all(|group| matches!(group.len(), 1 | 2)),
        (_, 3) => separator != ':' && all_have(4),
        (_, 2) => separator != '.' && all_have(6),
        _ => all_have(12),
    };
    let digits: String = groups.iter().map(|group| format!("{group:0>2}")).collect();
    hex::decode(digits).ok().filter(|_| is_well_formed)
}

impl Datum for MacAddress {
    fn base(&self) -> Base {
        if self.0.len() == 6 { Base::Macaddr } else { Base::Macaddr8 }
    }

    fn parse(text: &str, data_type: DataType, _: &dyn TextContext) -> Result<Self> {
        let bytes = read_groups(text.trim_ascii(), data_type.base);
        bytes.and_then(|bytes| Self::from_binary(&bytes, data_type).ok()).ok_or_else(|| invalid(text, data_type.base))
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        Vec::from_iter(self.0.iter().map(|byte| format!("{byte:02x}"))).join(":")
    }

    fn from_binary(bytes: &[u8], data_type: DataType) -> Result<Self> {
        match (data_type.base, bytes.len()) {
            (Base::Macaddr, 6) => Ok(Self(bytes.into())),
            (Base::Macaddr8, 6 | 8) => Ok(Self(bytes.into()).widened()),
            _ => Err(malformed()),
        }
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }
}
