//! Making a `tsvector`, and the functions that edit one.

use super::language::words;
use super::{configuration, vector};
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Error, Result, SqlState, err};
use henge_value::types::search::{Lexeme, Position, TsVector};
use henge_value::{Base, Json, Outline, Value};
use rustc_hash::FxHashSet;

const ZERO_LENGTH_CHARACTER_STRING: SqlState = SqlState(*b"2200F");

pub fn register(registry: &mut Registry) {
    registry.scalars(
        &[
            "to_tsvector(regconfig, text) tsvector",
            "to_tsvector(regconfig, json) tsvector",
            "to_tsvector(regconfig, jsonb) tsvector",
            "json_to_tsvector(regconfig, json, jsonb) tsvector",
            "jsonb_to_tsvector(regconfig, jsonb, jsonb) tsvector",
        ],
        to_tsvector,
    );
    for signature in [
        "to_tsvector(text) tsvector",
        "to_tsvector(json) tsvector",
        "to_tsvector(jsonb) tsvector",
        "json_to_tsvector(json, jsonb) tsvector",
        "jsonb_to_tsvector(jsonb, jsonb) tsvector",
    ] {
        registry.scalar(signature, to_tsvector).stable();
    }

    registry.scalar("|| tsvector_concat(tsvector, tsvector) tsvector", concatenate);
    registry.scalar("length(tsvector) int4", |call| Ok((lexemes(call)?.len() as i64).into()));
    registry.scalar("strip(tsvector) tsvector", |call| boxed(lexemes(call)?.iter().map(|it| bare(&it.word))));
    registry.scalar("setweight(tsvector, \"char\", text[]?) tsvector", set_weight);
    registry.scalars(&["ts_delete(tsvector, text) tsvector", "ts_delete(tsvector, text[]) tsvector"], |call| {
        let unwanted = word_set(call.value(1));
        boxed(lexemes(call)?.iter().filter(|lexeme| !unwanted.contains(lexeme.word.as_str())).cloned())
    });
    registry.scalar("ts_filter(tsvector, \"char\"[]) tsvector", |call| {
        let wanted: Vec<u8> = call.array(1)?.elements.iter().map(weight).collect::<Result<_>>()?;
        let mut kept = lexemes(call)?.to_vec();
        kept.iter_mut().for_each(|lexeme| lexeme.positions.retain(|position| wanted.contains(&position.weight)));
        boxed(kept.into_iter().filter(|lexeme| !lexeme.positions.is_empty()))
    });
    registry.scalar("tsvector_to_array(tsvector) text[]", |call| {
        Ok(Value::array(lexemes(call)?.iter().map(|lexeme| Value::from(&lexeme.word))))
    });
    registry.scalar("array_to_tsvector(text[]) tsvector", |call| {
        let lexemes = call.array(0)?.elements.iter().map(|word| match word.as_str() {
            Ok("") => Err(Error::new(ZERO_LENGTH_CHARACTER_STRING, "lexeme array may not contain empty strings")),
            Ok(word) => Ok(bare(word)),
            Err(_) => Err(err!(NULL_VALUE_NOT_ALLOWED, "lexeme array may not contain nulls")),
        });
        boxed(lexemes.collect::<Result<Vec<_>>>()?)
    });
    registry.set("unnest(tsvector) (lexeme text, positions int2[], weights text[])", |call| {
        let rows = lexemes(call)?.iter().map(|Lexeme { word, positions }| {
            let list = |item: fn(&Position) -> Value| {
                (!positions.is_empty()).then(|| Value::array(positions.iter().map(item)))
            };
            let weights = list(|it| Position::weight_name(it.weight).to_string().into());
            Ok(vec![word.into(), list(|it| i64::from(it.place).into()).into(), weights.into()])
        });
        Ok(Box::new(Vec::from_iter(rows).into_iter()))
    });
}

fn lexemes<'a>(call: &Call<'a>) -> Result<&'a [Lexeme]> {
    Ok(vector(call, 0)?.lexemes())
}

fn bare(word: &str) -> Lexeme {
    Lexeme { word: word.to_owned(), positions: Vec::new() }
}

fn boxed(lexemes: impl IntoIterator<Item = Lexeme>) -> Result<Value> {
    TsVector::new(lexemes.into_iter().collect()).map(Value::boxed)
}

/// Of one word, or an array of them.
fn word_set(value: &Value) -> FxHashSet<&str> {
    let words = value.as_array().map_or(std::slice::from_ref(value), |array| &array.elements);
    words.iter().filter_map(|word| word.as_str().ok()).collect()
}

fn weight(name: &Value) -> Result<u8> {
    let name = name.as_str().map_err(|_| err!(NULL_VALUE_NOT_ALLOWED, "weight array may not contain nulls"))?;
    let weight = name.chars().next().and_then(Position::weight_named);
    weight.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "unrecognized weight: \"{name}\""))
}

fn set_weight(call: &Call) -> Result<Value> {
    let (weight, only) = (weight(call.value(1))?, call.arguments.get(2).map(word_set));
    let mut all = lexemes(call)?.to_vec();
    for lexeme in all.iter_mut().filter(|it| only.as_ref().is_none_or(|only| only.contains(it.word.as_str()))) {
        lexeme.positions.iter_mut().for_each(|position| position.weight = weight);
    }
    boxed(all)
}

/// The second document's places follow the first one's.
fn concatenate(call: &Call) -> Result<Value> {
    let (first, mut second) = (lexemes(call)?, vector(call, 1)?.lexemes().to_vec());
    let end = first.iter().filter_map(|lexeme| lexeme.positions.last()).map(|it| usize::from(it.place)).max();
    for position in second.iter_mut().flat_map(|lexeme| &mut lexeme.positions) {
        position.place = Position::at(end.unwrap_or(0) + usize::from(position.place)).place;
    }
    boxed(first.iter().cloned().chain(second))
}

/// A place is left empty between the texts of a JSON document, so that no phrase spans two of them.
pub fn to_tsvector(call: &Call) -> Result<Value> {
    let (configuration, first) = configuration(call)?;
    let mut texts = Vec::new();
    match call.types[first].base {
        Base::Json | Base::Jsonb => {
            json_texts(&call.printed(first), &wanted_kinds(call.arguments.get(first + 1))?, &mut texts)?
        }
        _ => texts.push(call.text(first)?.to_owned()),
    }

    let (mut lexemes, mut place) = (Vec::new(), 0);
    for text in &texts {
        let before = lexemes.len();
        for word in words(configuration, text) {
            place += 1;
            lexemes.extend(word.map(|word| Lexeme { word, positions: vec![Position::at(place)] }));
        }
        place += usize::from(lexemes.len() > before);
    }
    boxed(lexemes)
}

fn wanted_kinds(filter: Option<&Value>) -> Result<Vec<&'static str>> {
    const KINDS: [&str; 4] = ["string", "numeric", "boolean", "key"];
    let flags = match filter.map(Value::as_jsonb).transpose()? {
        None => return Ok(vec!["string"]),
        Some(Json::Array(flags)) => flags,
        Some(flag) => std::slice::from_ref(flag),
    };
    let mut kinds = Vec::new();
    for flag in flags {
        let is = |name: &&str| matches!(flag, Json::String(text) if text.eq_ignore_ascii_case(name));
        match KINDS.into_iter().find(is) {
            Some(kind) => kinds.push(kind),
            None if is(&"all") => kinds.extend(KINDS),
            None => return Err(err!(INVALID_PARAMETER_VALUE, "wrong flag in flag array: {flag}")),
        }
    }
    Ok(kinds)
}

/// In the order in which they are written.
fn json_texts(json: &str, kinds: &[&str], texts: &mut Vec<String>) -> Result<()> {
    // That bounds the depth, and so how often any part of the text is read.
    Json::parse(json)?;
    let mut unvisited = vec![(None, json)];
    while let Some((key, next)) = unvisited.pop() {
        texts.extend(key.filter(|_| kinds.contains(&"key")));
        match Outline::of(next)? {
            Outline::Object(members) => unvisited.extend(members.into_iter().rev().map(|(key, it)| (Some(key), it))),
            Outline::Array(items) => unvisited.extend(items.into_iter().rev().map(|item| (None, item))),
            Outline::Scalar(Json::String(text)) if kinds.contains(&"string") => texts.push(text.into()),
            Outline::Scalar(Json::Number(_)) if kinds.contains(&"numeric") => texts.push(next.to_owned()),
            Outline::Scalar(Json::Bool(_)) if kinds.contains(&"boolean") => texts.push(next.to_owned()),
            Outline::Scalar(_) => {}
        }
    }
    Ok(())
}
