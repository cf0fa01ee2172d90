//! JSON operators and functions. Reading works alike on `json` text and `jsonb` trees, through [`Node`].

mod build;
mod edit;
mod path;
mod populate;

pub use build::to_jsonb;
pub(super) use build::{members_text, to_json};
pub use populate::from_json;

use super::call::{Call, Rows, column_of};
use super::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::{Base, Json, Outline, Value};
use rustc_hash::FxHashSet;

pub(super) fn register(registry: &mut Registry) {
    build::register(registry);
    edit::register(registry);
    path::register(registry);
    populate::register(registry);
    macro_rules! for_types {
        ($($type:literal),*) => {$(
            let steps = [
                concat!("->(", $type, ", text) ", $type),
                concat!("->(", $type, ", int4) ", $type),
                concat!("->>(", $type, ", text) text"),
                concat!("->>(", $type, ", int4) text"),
            ];
            registry.scalars(&steps, step);
            let paths = [concat!("#>(", $type, ", text[]) ", $type), concat!("#>>(", $type, ", text[]) text")];
            registry.scalars(&paths, |call| follow(call, &call.array(1)?.elements));
            let paths = [
                concat!($type, "_extract_path(", $type, ", text...) ", $type),
                concat!($type, "_extract_path_text(", $type, ", text...) text"),
            ];
            registry.scalars(&paths, |call| follow(call, &call.arguments[1..]));
            registry.scalar(concat!($type, "_typeof(", $type, ") text"), |call| Ok(Node::of(call)?.kind().into()));
            registry.scalar(concat!($type, "_array_length(", $type, ") int4"), |call| {
                Ok((Node::of(call)?.items()?.ok_or_else(|| needs(call, "an array"))?.len() as i64).into())
            });
            registry.set(concat!($type, "_array_elements(", $type, ") (value ", $type, ")"), elements);
            registry.set(concat!($type, "_array_elements_text(", $type, ") (value text)"), elements);
            registry.set(concat!($type, "_each(", $type, ") (key text, value ", $type, ")"), each);
            registry.set(concat!($type, "_each_text(", $type, ") (key text, value text)"), each);
            registry.set(concat!($type, "_object_keys(", $type, ") text"), |call| {
                column_of(Vec::from_iter(members(call)?.into_iter().map(|(key, _)| key)))
            });
        )*};
    }
    for_types!("json", "jsonb");
    registry.scalar("@> jsonb_contains(jsonb, jsonb) bool", |call| Ok(contains(call.jsonb(0)?, call.jsonb(1)?).into()));
    registry
        .scalar("<@ jsonb_contained(jsonb, jsonb) bool", |call| Ok(contains(call.jsonb(1)?, call.jsonb(0)?).into()));
    registry.scalar("? jsonb_exists(jsonb, text) bool", |call| Ok(has_key(call.jsonb(0)?, call.text(1)?).into()));
    registry.scalar("?| jsonb_exists_any(jsonb, text[]) bool", |call| Ok(keys_found(call)?.any(|it| it).into()));
    registry.scalar("?& jsonb_exists_all(jsonb, text[]) bool", |call| Ok(keys_found(call)?.all(|it| it).into()));
}

#[derive(Clone, Copy)]
enum Node<'a> {
    Text(&'a str),
    Tree(&'a Json),
}

/// The place in an array of an index that counts from the end if it is negative.
fn array_offset(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok().filter(|offset| *offset < length)
}

impl<'a> Node<'a> {
    /// The first argument.
    fn of(call: &Call<'a>) -> Result<Self> {
        call.optional_text(0).map_or_else(|| call.jsonb(0).map(Self::Tree), |text| Ok(Self::Text(text.trim_ascii())))
    }

    fn kind(self) -> &'static str {
        match self {
            Self::Tree(json) => json.kind(),
            Self::Text(text) => match text.bytes().next() {
                Some(b'{') => "object",
                Some(b'[') => "array",
                Some(b'"') => "string",
                Some(b'n') => "null",
                Some(b't' | b'f') => "boolean",
                _ => "number",
            },
        }
    }

    fn items(self) -> Result<Option<Vec<Self>>> {
        Ok(match self {
            Self::Tree(Json::Array(items)) => Some(items.iter().map(Self::Tree).collect()),
            Self::Tree(_) => None,
            Self::Text(text) => match Outline::of(text)? {
                Outline::Array(items) => Some(items.into_iter().map(Self::Text).collect()),
                _ => None,
            },
        })
    }

    fn members(self) -> Result<Option<Vec<(Value, Self)>>> {
        Ok(match self {
            Self::Tree(Json::Object(members)) => {
                Some(members.iter().map(|(key, value)| (key.clone().into(), Self::Tree(value))).collect())
            }
            Self::Tree(_) => None,
            Self::Text(text) => match Outline::of(text)? {
                Outline::Object(all) => Some(all.into_iter().map(|(key, it)| (key.into(), Self::Text(it))).collect()),
                _ => None,
            },
        })
    }

    /// An object's member by its key, or an array's item by its number.
    fn child(self, step: &Value) -> Result<Option<Self>> {
        Ok(match (self, step) {
            (_, Value::Int(index)) => self.items()?.and_then(|all| Some(all[array_offset(*index, all.len())?])),
            (Self::Tree(json), Value::Text(key)) => json.member(key).map(Self::Tree),
            _ => self.members()?.into_iter().flatten().rfind(|(key, _)| key == step).map(|(_, value)| value),
        })
    }

    /// As a value of that type. As text, a string loses its quotes and JSON's null is SQL's.
    fn to_value(self, base: Base) -> Result<Value> {
        Ok(match (self, base) {
            (Self::Tree(json), Base::Jsonb) => json.clone().into(),
            (Self::Tree(Json::String(text)), _) => text.clone().into(),
            (Self::Tree(Json::Null), _) | (Self::Text("null"), Base::Text) => Value::Null,
            (Self::Tree(json), _) => json.to_string().into(),
            (Self::Text(text), Base::Text) if text.starts_with('"') => {
                Node::Tree(&Json::parse(text)?).to_value(base)?
            }
            (Self::Text(text), _) => text.into(),
        })
    }
}

fn needs(call: &Call, kind: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "{} can only be called on {kind}", call.name)
}

fn step(call: &Call) -> Result<Value> {
    Node::of(call)?.child(call.value(1))?.map_or(Ok(Value::Null), |node| node.to_value(call.result.base))
}

fn follow(call: &Call, path: &[Value]) -> Result<Value> {
    let mut node = Node::of(call)?;
    for step in path {
        let index = step.as_str().ok().filter(|_| node.kind() == "array").and_then(|step| step.parse::<i32>().ok());
        let Some(child) = node.child(&index.map_or_else(|| step.clone(), Value::from))? else { return Ok(Value::Null) };
        node = child;
    }
    node.to_value(call.result.base)
}

fn elements(call: &Call) -> Result<Rows> {
    let items = Node::of(call)?.items()?.ok_or_else(|| needs(call, "an array"))?;
    column_of(items.into_iter().map(|item| item.to_value(call.result.base)).collect::<Result<Vec<_>>>()?)
}

fn members<'a>(call: &Call<'a>) -> Result<Vec<(Value, Node<'a>)>> {
    Node::of(call)?.members()?.ok_or_else(|| needs(call, "an object"))
}

fn each(call: &Call) -> Result<Rows> {
    let base = if call.name.ends_with("_text") { Base::Text } else { call.types[0].base };
    let rows = members(call)?.into_iter().map(|(key, value)| Ok(vec![key, value.to_value(base)?]));
    Ok(Box::new(Vec::from_iter(rows).into_iter()))
}

fn is_scalar(json: &Json) -> bool {
    !matches!(json, Json::Array(_) | Json::Object(_))
}

/// Only at the top does an array contain a bare scalar.
fn contains(whole: &Json, part: &Json) -> bool {
    match whole {
        Json::Array(items) if is_scalar(part) => items.contains(part),
        _ => contains_alike(whole, part),
    }
}

fn contains_alike(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (Json::Object(_), Json::Object(wanted)) => {
            wanted.iter().all(|(key, part)| whole.member(key).is_some_and(|member| contains_alike(member, part)))
        }
        (Json::Array(items), Json::Array(wanted)) => {
            let scalars: FxHashSet<_> = items.iter().filter(|item| is_scalar(item)).collect();
            let is_inside = |part| items.iter().any(|item| contains_alike(item, part));
            wanted.iter().all(|part| if is_scalar(part) { scalars.contains(part) } else { is_inside(part) })
        }
        _ => whole == part,
    }
}

fn has_key(json: &Json, key: &str) -> bool {
    json.member(key).is_some() || contains(json, &Json::String(key.into()))
}

fn keys_found<'a>(call: &Call<'a>) -> Result<impl Iterator<Item = bool> + 'a> {
    let json = call.jsonb(0)?;
    Ok(call.array(1)?.elements.iter().filter_map(move |key| Some(has_key(json, key.as_str().ok()?))))
}
