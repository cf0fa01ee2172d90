//! `regconfig`: the name of one of the built-in ways to make a `tsvector` of a text.

use crate::binary::malformed;
use crate::types::Datum;
use crate::{Base, DataType, TextContext};
use henge_base::{Oid, Result, err};

/// Rows hold the OIDs, which follow from this order, so new ones go at the end.
const NAMES: [&str; 16] = [
    "simple",
    "english",
    "danish",
    "dutch",
    "finnish",
    "french",
    "german",
    "hungarian",
    "italian",
    "norwegian",
    "portuguese",
    "romanian",
    "russian",
    "spanish",
    "swedish",
    "turkish",
];
const SIMPLE_OID: Oid = 3748;
const FIRST_LANGUAGE_OID: Oid = 13_100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Configuration(usize);

impl Configuration {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..NAMES.len()).map(Self)
    }

    pub fn named(text: &str) -> Result<Self> {
        let folded = text.trim().replace('"', "").to_ascii_lowercase();
        let name = folded.strip_prefix("pg_catalog.").unwrap_or(&folded);
        let found = Self::all().find(|each| each.name() == name || name.parse() == Ok(each.oid()));
        found.ok_or_else(|| err!(UNDEFINED_OBJECT, "text search configuration \"{text}\" does not exist"))
    }

    pub fn name(self) -> &'static str {
        NAMES[self.0]
    }

    pub fn oid(self) -> Oid {
        if self.0 == 0 { SIMPLE_OID } else { FIRST_LANGUAGE_OID + self.0 as Oid }
    }
}

impl Datum for Configuration {
    fn base(&self) -> Base {
        Base::RegConfig
    }

    fn parse(text: &str, _: DataType, _: &dyn TextContext) -> Result<Self> {
        Self::named(text)
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        self.name().to_owned()
    }

    fn from_binary(bytes: &[u8], _: DataType) -> Result<Self> {
        Self::all().find(|each| each.oid().to_be_bytes() == bytes).ok_or_else(malformed)
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        self.write_key(out);
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        out.extend(self.oid().to_be_bytes());
    }
}
