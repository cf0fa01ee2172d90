//! What a GIN index holds of a value, and which of those terms a search needs.
//!
//! The index only narrows a search: every row that it leads to is tested against the condition itself. So a term may
//! stand for several things, as a hash or a shortened word does, but a row that matches must have the terms asked for.
//! Indexes hold these terms, so they can never change.

use crate::functions::SessionContext;
use crate::functions::extensions::trigram;
use henge_base::Result;
use henge_catalog::OperatorClass;
use henge_value::types::Citext;
use henge_value::types::search::{Operator, Query, TsQuery, TsVector};
use henge_value::{Json, KeyOrder, Value, key};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const WORD_BYTES_MAX: usize = 128;
/// What the hash of a top-level key, and that of a path to a scalar, begin from.
const KEY_SEED: u64 = 1;
const PATH_SEED: u64 = 2;

#[derive(Clone, Debug)]
pub struct Probe {
    pub term: Value,
    /// Whether any term that begins with this one will do.
    pub is_prefix: bool,
}

/// A row that matches has at least one term of each list. With no lists, the index is of no help.
pub type Requirements = Vec<Vec<Probe>>;

/// There may be repeats.
pub fn terms_of(class: OperatorClass, value: &Value) -> Result<Vec<Value>> {
    if value.is_null() {
        return Ok(Vec::new());
    }
    Ok(match class {
        OperatorClass::Array => value.as_array()?.elements.iter().filter(|it| !it.is_null()).cloned().collect(),
        OperatorClass::TsVector => value.as_datum::<TsVector>()?.lexemes().iter().map(|it| word(&it.word)).collect(),
        OperatorClass::Trigram => trigram::distinct(text_of(value)?).into_iter().map(trigram::as_value).collect(),
        OperatorClass::JsonbPath => paths(value.as_jsonb()?),
        OperatorClass::Jsonb => [paths(value.as_jsonb()?), keys(value.as_jsonb()?)].concat(),
    })
}

/// The operator that says the same with the indexed value on its left, if the class serves it.
pub fn served(class: OperatorClass, operator: &'static str, is_on_left: bool) -> Option<&'static str> {
    let operator = match (operator, is_on_left) {
        (_, true) | ("@@" | "&&" | "%" | "=", _) => operator,
        ("<@", _) => "@>",
        ("<%", _) => "%>",
        ("<<%", _) => "%>>",
        _ => return None,
    };
    let operators: &[&str] = match class {
        OperatorClass::Array => &["@>", "&&"],
        OperatorClass::TsVector => &["@@"],
        OperatorClass::Trigram => &["~~", "~~*", "=", "%", "%>", "%>>"],
        OperatorClass::JsonbPath => &["@>"],
        OperatorClass::Jsonb => &["@>", "?", "?|", "?&"],
    };
    operators.contains(&operator).then_some(operator)
}

/// For an operator that `served` has given, and its right operand.
pub fn requirements(
    class: OperatorClass,
    operator: &str,
    operand: &Value,
    context: &SessionContext,
) -> Result<Requirements> {
    let probe = |term| Probe { term, is_prefix: false };
    let all = |terms: Vec<Value>| Vec::from_iter(terms.into_iter().map(|term| vec![probe(term)]));
    let any = |terms: Vec<Value>| vec![Vec::from_iter(terms.into_iter().map(probe))];
    let listed_keys = || -> Result<Vec<Value>> {
        Ok(operand.as_array()?.elements.iter().filter_map(|it| it.as_str().ok()).map(top_key).collect())
    };
    Ok(match (class, operator) {
        _ if operand.is_null() => any(Vec::new()),
        (OperatorClass::Array, "&&") => any(terms_of(class, operand)?),
        (OperatorClass::Array, _) => all(terms_of(class, operand)?),
        (OperatorClass::TsVector, _) => {
            operand.as_datum::<TsQuery>()?.0.as_ref().map_or(any(Vec::new()), required_words)
        }
        (OperatorClass::Trigram, "~~" | "~~*") => all(trigram::of_pattern(text_of(operand)?)),
        (OperatorClass::Trigram, "=") => all(terms_of(class, operand)?),
        (OperatorClass::Trigram, _) => {
            trigram::shared_with_similar(text_of(operand)?, trigram::threshold(operator, context)?)
                .map_or(Vec::new(), any)
        }
        (_, "?") => all(vec![top_key(operand.as_str()?)]),
        (_, "?|") => any(listed_keys()?),
        (_, "?&") => all(listed_keys()?),
        _ => all(paths(operand.as_jsonb()?)),
    })
}

fn text_of(value: &Value) -> Result<&str> {
    if let Value::Boxed(_) = value { Ok(&value.as_datum::<Citext>()?.0) } else { value.as_str() }
}

fn word(word: &str) -> Value {
    word[..word.floor_char_boundary(WORD_BYTES_MAX)].into()
}

fn required_words(query: &Query) -> Requirements {
    crate::stack::with_stack(|| match query {
        // A prefix that is near the limit might be cut at another character than the words that begin with it.
        Query::Term(term) if term.is_prefix => {
            vec![vec![Probe {
                term: term.word[..term.word.floor_char_boundary(WORD_BYTES_MAX / 2)].into(),
                is_prefix: true,
            }]]
        }
        Query::Term(term) => vec![vec![Probe { term: word(&term.word), is_prefix: false }]],
        Query::Not { .. } => Vec::new(),
        Query::Join { operator, left, right, .. } => {
            let (mut left, mut right) = (required_words(left), required_words(right));
            if *operator != Operator::Or {
                left.append(&mut right);
                return left;
            }
            let shortest = |lists: Requirements| lists.into_iter().min_by_key(Vec::len);
            Vec::from_iter(shortest(left).zip(shortest(right)).map(|(left, right)| [left, right].concat()))
        }
    })
}

fn top_key(name: &str) -> Value {
    Value::Int(xxh3_64_with_seed(name.as_bytes(), KEY_SEED) as i64)
}

/// What `?` finds: an object's keys, or the strings in an array.
fn keys(json: &Json) -> Vec<Value> {
    let string = |item: &Json| if let Json::String(text) = item { Some(top_key(text)) } else { None };
    match json {
        Json::Object(members) => members.iter().map(|(name, _)| top_key(name)).collect(),
        Json::Array(items) => items.iter().filter_map(string).collect(),
        scalar => Vec::from_iter(string(scalar)),
    }
}

/// A hash of each scalar, with the keys that lead to it. Arrays add nothing, since containment ignores their order.
fn paths(json: &Json) -> Vec<Value> {
    let (mut terms, mut unvisited) = (Vec::new(), vec![(json, PATH_SEED)]);
    while let Some((next, hash)) = unvisited.pop() {
        match next {
            Json::Array(items) => unvisited.extend(items.iter().map(|item| (item, hash))),
            Json::Object(members) => {
                unvisited.extend(members.iter().map(|(name, it)| (it, xxh3_64_with_seed(name.as_bytes(), hash))));
            }
            scalar => {
                let mut bytes = Vec::new();
                key::encode(&scalar.clone().into(), KeyOrder::ASCENDING, &mut bytes);
                terms.push(Value::Int(xxh3_64_with_seed(&bytes, hash) as i64));
            }
        }
    }
    terms
}
