//! JSON: parsed `jsonb` documents, and one level at a time of `json` text.

use crate::{Numeric, Text};
use henge_base::{Error, Result, err};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use std::cmp::Ordering;
use std::fmt;

/// Bounds the recursion of everything that walks a document.
pub const JSON_DEPTH_MAX: usize = 128;
/// A parsed value takes some 80 bytes, where its text may take two.
const JSON_VALUES_MAX: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Json {
    Null,
    String(Text),
    Number(Numeric),
    Bool(bool),
    Array(Vec<Json>),
    /// Sorted by the keys' lengths and then their bytes, without repeats.
    Object(Vec<(Text, Json)>),
}

/// The outermost level of a JSON text. What it contains stays as it was written.
pub enum Outline<'a> {
    Object(Vec<(String, &'a str)>),
    Array(Vec<&'a str>),
    Scalar(Json),
}

fn invalid(error: serde_json::Error) -> Error {
    err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").with_detail(error.to_string())
}

fn too_deep() -> Error {
    err!(STATEMENT_TOO_COMPLEX, "JSON may be nested at most {JSON_DEPTH_MAX} levels deep")
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a str)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((key, value.get()));
        }
        Ok(members)
    }
}

impl<'a> Outline<'a> {
    /// Checks the syntax, and trims the blanks around the text.
    pub fn validate(text: &str) -> Result<&str> {
        Ok(serde_json::from_str::<&RawValue>(text).map_err(invalid)?.get())
    }

    /// The text must be valid.
    pub fn of(text: &'a str) -> Result<Self> {
        let text = text.trim_ascii();
        Ok(match text.bytes().next() {
            Some(b'{') => {
                Self::Object(serde_json::Deserializer::from_str(text).deserialize_map(Members).map_err(invalid)?)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
                Self::Array(items.into_iter().map(RawValue::get).collect())
            }
            Some(b'"') => Self::Scalar(Json::String(without_nul(serde_json::from_str(text).map_err(invalid)?)?)),
            Some(b'n') => Self::Scalar(Json::Null),
            Some(first @ (b't' | b'f')) => Self::Scalar(Json::Bool(first == b't')),
            _ => Self::Scalar(Json::Number(text.parse()?)),
        })
    }
}

fn without_nul(text: String) -> Result<Text> {
    if text.contains('\0') {
        let error = err!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence");
        return Err(error.with_detail("\\u0000 cannot be converted to text."));
    }
    Ok(text.into())
}

fn key_order(left: &str, right: &str) -> Ordering {
    (left.len(), left).cmp(&(right.len(), right))
}

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_valid(Outline::validate(text)?, JSON_DEPTH_MAX, &mut 0)
    }

    fn parse_valid(text: &str, depth_left: usize, values: &mut usize) -> Result<Self> {
        let outline = Outline::of(text)?;
        *values += match &outline {
            Outline::Scalar(_) => 0,
            Outline::Array(items) => items.len(),
            Outline::Object(members) => members.len(),
        };
        if *values > JSON_VALUES_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a jsonb document may hold at most {JSON_VALUES_MAX} values"));
        }
        let mut inner = |text| Self::parse_valid(text, depth_left.checked_sub(1).ok_or_else(too_deep)?, values);
        Ok(match outline {
            Outline::Scalar(scalar) => scalar,
            Outline::Array(items) => Self::Array(items.into_iter().map(inner).collect::<Result<_>>()?),
            Outline::Object(members) => {
                let members = members.into_iter().map(|(key, value)| Ok((without_nul(key)?, inner(value)?)));
                Self::object(members.collect::<Result<_>>()?)
            }
        })
    }

    /// Of members with one key, the last wins.
    pub fn object(mut members: Vec<(Text, Json)>) -> Self {
        members.reverse();
        members.sort_by(|left, right| key_order(&left.0, &right.0));
        members.dedup_by(|later, earlier| later.0 == earlier.0);
        Self::Object(members)
    }

    pub fn member(&self, key: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        Some(&members[members.binary_search_by(|member| key_order(&member.0, key)).ok()?].1)
    }

    fn depth(&self) -> usize {
        match self {
            Self::Array(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Object(members) => 1 + members.iter().map(|member| member.1.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// For documents built from others.
    pub fn check_depth(&self) -> Result<()> {
        if self.depth() > JSON_DEPTH_MAX { Err(too_deep()) } else { Ok(()) }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::String(text) => text.len(),
                Self::Number(number) => number.heap_bytes(),
                Self::Array(items) => items.iter().map(Self::memory_bytes).sum(),
                Self::Object(members) => members.iter().map(|(key, value)| key.len() + value.memory_bytes()).sum(),
                Self::Null | Self::Bool(_) => 0,
            }
    }

    /// What `jsonb_typeof` calls it.
    pub fn kind(&self) -> &'static str {
        ["null", "string", "number", "boolean", "array", "object"][usize::from(self.kind_rank())]
    }

    pub(super) fn kind_rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::String(_) => 1,
            Self::Number(_) => 2,
            Self::Bool(_) => 3,
            Self::Array(_) => 4,
            Self::Object(_) => 5,
        }
    }

    /// A string as JSON spells it.
    pub fn quote(text: &str) -> String {
        serde_json::Value::from(text).to_string()
    }
}

impl Ord for Json {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::String(left), Self::String(right)) => left.cmp(right),
            (Self::Number(left), Self::Number(right)) => left.cmp(right),
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::Array(left), Self::Array(right)) => (left.len(), left).cmp(&(right.len(), right)),
            (Self::Object(left), Self::Object(right)) => (left.len(), left).cmp(&(right.len(), right)),
            _ => self.kind_rank().cmp(&other.kind_rank()),
        }
    }
}

impl PartialOrd for Json {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |index| if index == 0 { "" } else { ", " };
        match self {
            Self::Null => formatter.write_str("null"),
            Self::String(text) => formatter.write_str(&Self::quote(text)),
            Self::Number(number) => number.fmt(formatter),
            Self::Bool(value) => value.fmt(formatter),
            Self::Array(items) => {
                formatter.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(formatter, "{}{item}", separator(index))?;
                }
                formatter.write_str("]")
            }
            Self::Object(members) => {
                formatter.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(formatter, "{}{}: {value}", separator(index), Self::quote(key))?;
                }
                formatter.write_str("}")
            }
        }
    }
}
