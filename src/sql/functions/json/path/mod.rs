//! The functions and operators that run a `jsonpath` over a document.

mod evaluate;
mod methods;
mod predicates;
mod times;

use crate::functions::call::{Call, check_length, column_of};
use crate::functions::registry::Registry;
use crate::functions::work::Work;
use evaluate::{Evaluator, Scope};
use henge_base::{Error, Result, SqlState, err};
use henge_value::types::json_path::{JsonPath, Path};
use henge_value::{Json, Value};
use std::cell::Cell;

const INVALID_DATETIME: SqlState = SqlState(*b"22031");
const INVALID_SUBSCRIPT: SqlState = SqlState(*b"22033");
const NOT_NUMERIC: SqlState = SqlState(*b"22036");
const NOT_SINGLE: SqlState = SqlState(*b"22038");
const ARRAY_NOT_FOUND: SqlState = SqlState(*b"22039");
const MEMBER_NOT_FOUND: SqlState = SqlState(*b"2203A");
const NUMBER_NOT_FOUND: SqlState = SqlState(*b"2203B");
const OBJECT_NOT_FOUND: SqlState = SqlState(*b"2203C");

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("@?(jsonb, jsonpath) bool", exists);
    registry.scalar("@@(jsonb, jsonpath) bool", is_match);
    // Those that end in `_tz` may use the session's zone to compare times.
    macro_rules! with_and_without_zone {
        ($($kind:ident $name:literal $result:literal $body:expr;)*) => {$(
            registry.$kind(concat!("jsonb_path_", $name, "(jsonb, jsonpath, jsonb?, bool?) ", $result), $body);
            registry.$kind(concat!("jsonb_path_", $name, "_tz(jsonb, jsonpath, jsonb?, bool?) ", $result), $body).stable();
        )*};
    }
    with_and_without_zone! {
        scalar "exists" "bool" exists;
        scalar "match" "bool" is_match;
        scalar "query_first" "jsonb" |call| Ok(items(call)?.into_iter().next().into());
        scalar "query_array" "jsonb" |call| {
            let array = Json::Array(items(call)?);
            array.check_depth().map(|()| array.into())
        };
        set "query" "jsonb" |call| column_of(items(call)?.into_iter().map(Value::from));
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Json(&'a Json),
    Time(&'a times::Time),
}

impl<'a> Item<'a> {
    fn to_json(self) -> Json {
        match self {
            Self::Json(json) => json.clone(),
            Self::Time(time) => Json::String(time.text.as_str().into()),
        }
    }

    fn elements(self) -> Option<&'a [Json]> {
        if let Self::Json(Json::Array(elements)) = self { Some(elements) } else { None }
    }
}

/// Why a path stops before its end.
enum Halt {
    /// Its reader has seen enough.
    Enough,
    /// The document is not as the path expects. That makes a predicate unknown, and is no error to a silent call.
    Mismatch(Error),
    Failure(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

fn mismatch(code: SqlState, message: impl Into<String>) -> Halt {
    Halt::Mismatch(Error::new(code, message.into()))
}

type Outcome<T = ()> = Result<T, Halt>;

/// Takes a path's items, one by one.
type Reader<'a> = &'a mut dyn FnMut(Item<'_>) -> Outcome;

fn is_operator(call: &Call) -> bool {
    call.name.starts_with('@')
}

fn is_silent(call: &Call) -> bool {
    is_operator(call) || call.value(3).is_true()
}

/// `None` if a mismatch was passed over in silence.
fn run<T>(call: &Call, task: impl FnOnce(&Evaluator, &Path, Scope) -> Outcome<T>) -> Result<Option<T>> {
    let (path, root) = (call.value(1).as_datum::<JsonPath>()?, call.jsonb(0)?);
    let none = Json::Object(Vec::new());
    let variables = if call.arguments.len() > 2 { call.jsonb(2)? } else { &none };
    if !matches!(variables, Json::Object(_)) {
        return Err(err!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object"));
    }

    let evaluator = Evaluator {
        root,
        variables: (!is_operator(call)).then_some(variables),
        is_lax: !path.is_strict,
        uses_zone: call.name.ends_with("_tz"),
        context: call.context,
        objects: Cell::new(0),
        work: Work::default(),
    };
    let scope = Scope { current: Item::Json(root), last: 0, forgives: evaluator.is_lax };
    match task(&evaluator, &path.root, scope) {
        Ok(result) => Ok(Some(result)),
        Err(Halt::Enough) => Ok(None),
        Err(Halt::Mismatch(_)) if is_silent(call) => Ok(None),
        Err(Halt::Mismatch(error) | Halt::Failure(error)) => Err(error),
    }
}

fn items(call: &Call) -> Result<Vec<Json>> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    let reader: Reader = &mut |item| {
        let json = item.to_json();
        bytes += json.memory_bytes();
        items.push(json);
        Ok(check_length(bytes / 4)?)
    };
    run(call, |evaluator, path, scope| evaluator.path(path, scope, reader))?;
    Ok(items)
}

fn exists(call: &Call) -> Result<Value> {
    Ok(run(call, |evaluator, path, scope| evaluator.exists(path, scope))?.into())
}

fn is_match(call: &Call) -> Result<Value> {
    match items(call)?[..] {
        [Json::Bool(truth)] => Ok(truth.into()),
        [Json::Null] => Ok(Value::Null),
        _ if is_silent(call) => Ok(Value::Null),
        _ => Err(Error::new(NOT_SINGLE, "single boolean result is expected")),
    }
}
