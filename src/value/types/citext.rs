//! `citext`: text that keeps its case, and ignores it in comparisons.

use super::Datum;
use crate::{Base, DataType, Text, TextContext, checked_utf8};
use henge_base::Result;

#[derive(Clone, Debug)]
pub struct Citext(pub Text);

impl Citext {
    /// What `lower` makes of a character.
    pub fn fold(character: char) -> char {
        character.to_lowercase().next().unwrap_or(character)
    }
}

impl Datum for Citext {
    fn base(&self) -> Base {
        Base::Citext
    }

    fn parse(text: &str, data_type: DataType, _: &dyn TextContext) -> Result<Self> {
        Self::from_binary(text.as_bytes(), data_type)
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        self.0.to_string()
    }

    fn from_binary(bytes: &[u8], _: DataType) -> Result<Self> {
        Ok(Self(checked_utf8(bytes)?.into()))
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend(self.0.as_bytes());
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        out.extend(self.0.chars().map(Self::fold).collect::<String>().as_bytes());
    }
}
