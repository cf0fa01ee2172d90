//! `jsonpath`: SQL's language for finding and testing the parts of a JSON document.

mod parse;
mod print;
mod tokens;

use super::Datum;
use crate::binary::malformed;
use crate::{Base, DataType, Json, TextContext, checked_utf8};
use henge_base::Result;

#[derive(Clone, Debug)]
pub struct JsonPath {
    /// In lax mode, arrays are unwrapped or supplied as needed, and missing parts are no error.
    pub is_strict: bool,
    pub root: Path,
}

/// An expression that gives a sequence of items.
#[derive(Clone, Debug)]
pub enum Path {
    /// `$`.
    Root,
    /// `@`, the item that a filter is testing.
    Current,
    /// The last subscript of the innermost array being subscripted.
    Last,
    Variable(String),
    Literal(Json),
    /// Each step is applied to every item that the one before gave.
    Steps(Box<Path>, Vec<Step>),
    /// `+` or `-`.
    Sign(char, Box<Path>),
    /// One of `+-*/%`.
    Arithmetic(char, Box<Path>, Box<Path>),
    /// It gives true, false or null.
    Test(Box<Predicate>),
}

#[derive(Clone, Debug)]
pub enum Step {
    Member(String),
    AllMembers,
    AllElements,
    /// Single subscripts, and ranges `from to last`.
    Elements(Vec<(Path, Option<Path>)>),
    /// `.**`, between two levels. `u32::MAX` is `last`.
    Descendants(u32, u32),
    Filter(Predicate),
    /// One of [`METHODS`].
    Method(&'static str),
    /// `.datetime("template")`.
    DateTime(String),
}

pub const METHODS: [&str; 8] = ["abs", "ceiling", "datetime", "double", "floor", "keyvalue", "size", "type"];

#[derive(Clone, Debug)]
pub enum Predicate {
    /// One of `==`, `!=`, `<`, `<=`, `>` and `>=`.
    Compare(&'static str, Path, Path),
    And(Box<Predicate>, Box<Predicate>),
    Or(Box<Predicate>, Box<Predicate>),
    Not(Box<Predicate>),
    IsUnknown(Box<Predicate>),
    Exists(Path),
    StartsWith(Path, Path),
    /// The flags are among `ismq`, in that order.
    LikeRegex {
        text: Path,
        pattern: String,
        flags: String,
    },
}

/// The first byte of the binary form, which is otherwise the text.
const VERSION: u8 = 1;

impl Datum for JsonPath {
    fn base(&self) -> Base {
        Base::JsonPath
    }

    fn parse(text: &str, _: DataType, _: &dyn TextContext) -> Result<Self> {
        parse::parse(text)
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        self.to_string()
    }

    fn from_binary(bytes: &[u8], _: DataType) -> Result<Self> {
        parse::parse(checked_utf8(bytes.strip_prefix(&[VERSION]).ok_or_else(malformed)?)?)
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.push(VERSION);
        self.write_key(out);
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        out.extend(self.to_string().bytes());
    }
}
