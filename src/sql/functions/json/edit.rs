//! Functions that give a changed copy of a document.

use super::{array_offset, is_scalar};
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Result, err};
use henge_value::{Json, Value};

pub(super) fn register(registry: &mut Registry) {
    registry
        .scalar("||(jsonb, jsonb) jsonb", |call| checked(concatenate(call.jsonb(0)?.clone(), call.jsonb(1)?.clone())));
    registry.scalar("- jsonb_delete(jsonb, text) jsonb", |call| remove_keys(call, &call.arguments[1..]));
    registry.scalar("- jsonb_delete(jsonb, text[]) jsonb", |call| remove_keys(call, &call.array(1)?.elements));
    registry.scalar("- jsonb_delete(jsonb, int4) jsonb", |call| match call.jsonb(0)? {
        Json::Object(_) => Err(err!(INVALID_PARAMETER_VALUE, "cannot delete from object using integer index")),
        _ => edit(call, &[call.int(1)?.to_string().into()], Edit::Delete),
    });
    registry
        .scalar("#- jsonb_delete_path(jsonb, text[]) jsonb", |call| edit(call, &call.array(1)?.elements, Edit::Delete));
    registry.scalar("jsonb_set(jsonb, text[], jsonb, bool?) jsonb", |call| {
        let creates = call.arguments.get(3).is_none_or(Value::is_true);
        edit(call, &call.array(1)?.elements, Edit::Set { new: call.jsonb(2)?.clone(), creates })
    });
    registry.scalar("jsonb_set_lax(jsonb, text[], jsonb, bool?, text?) jsonb", set_lax).takes_nulls();
    registry.scalar("jsonb_insert(jsonb, text[], jsonb, bool?) jsonb", |call| {
        let after = call.value(3).is_true();
        edit(call, &call.array(1)?.elements, Edit::Insert { new: call.jsonb(2)?.clone(), after })
    });
    registry.scalar("jsonb_strip_nulls(jsonb) jsonb", |call| Ok(without_nulls(call.jsonb(0)?).into()));
    registry.scalar("json_strip_nulls(json) json", |call| Ok(text_without_nulls(call.text(0)?)?.into()));
    registry.scalar("jsonb_pretty(jsonb) text", |call| Ok(pretty(call.jsonb(0)?, "\n").into()));
}

/// `jsonb_set`, with a last argument that says what a NULL for the new value means.
fn set_lax(call: &Call) -> Result<Value> {
    if [0, 1, 3].iter().any(|index| call.arguments.get(*index).is_some_and(Value::is_null)) {
        return Ok(Value::Null);
    }
    let (path, creates) = (&call.array(1)?.elements, call.arguments.get(3).is_none_or(Value::is_true));
    let treatment = if call.arguments.len() > 4 { call.optional_text(4) } else { Some("use_json_null") };
    match (call.value(2), treatment) {
        (Value::Jsonb(new), Some(_)) => edit(call, path, Edit::Set { new: Json::clone(new), creates }),
        (_, Some("use_json_null")) => edit(call, path, Edit::Set { new: Json::Null, creates }),
        (_, Some("delete_key")) => edit(call, path, Edit::Delete),
        (_, Some("return_target")) => Ok(call.value(0).clone()),
        (_, Some("raise_exception")) => Err(err!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null")),
        _ => Err(err!(
            INVALID_PARAMETER_VALUE,
            "null_value_treatment must be \"delete_key\", \"return_target\", \"use_json_null\", or \"raise_exception\""
        )),
    }
}

fn checked(json: Json) -> Result<Value> {
    json.check_depth().map(|()| json.into())
}

fn concatenate(left: Json, right: Json) -> Json {
    let items = |json| if let Json::Array(items) = json { items } else { vec![json] };
    match (left, right) {
        (Json::Object(left), Json::Object(right)) => Json::object(left.into_iter().chain(right).collect()),
        (left, right) => Json::Array(items(left).into_iter().chain(items(right)).collect()),
    }
}

fn remove_keys(call: &Call, keys: &[Value]) -> Result<Value> {
    let keys: rustc_hash::FxHashSet<&str> = keys.iter().filter_map(|key| key.as_str().ok()).collect();
    let mut json = call.jsonb(0)?.clone();
    match &mut json {
        Json::Object(members) => members.retain(|(key, _)| !keys.contains(key.as_str())),
        Json::Array(items) => items.retain(|item| !matches!(item, Json::String(text) if keys.contains(text.as_str()))),
        _ => return Err(err!(INVALID_PARAMETER_VALUE, "cannot delete from scalar")),
    }
    Ok(json.into())
}

enum Edit {
    Delete,
    Set { new: Json, creates: bool },
    Insert { new: Json, after: bool },
}

fn edit(call: &Call, path: &[Value], edit: Edit) -> Result<Value> {
    let mut json = call.jsonb(0)?.clone();
    if is_scalar(&json) {
        return Err(err!(INVALID_PARAMETER_VALUE, "cannot change a path in a scalar"));
    }
    edit_at(&mut json, path, edit)?;
    checked(json)
}

/// Changes nothing if a step before the last is missing.
fn edit_at(json: &mut Json, path: &[Value], edit: Edit) -> Result<()> {
    let Some((step, rest)) = path.split_first() else { return Ok(()) };
    let Value::Text(step) = step else { return Err(err!(NULL_VALUE_NOT_ALLOWED, "a path element is null")) };
    match json {
        Json::Object(members) => match (members.iter().position(|(key, _)| key == step), edit) {
            (Some(at), edit) if !rest.is_empty() => return edit_at(&mut members[at].1, rest, edit),
            (Some(at), Edit::Delete) => drop(members.remove(at)),
            (Some(at), Edit::Set { new, .. }) => members[at].1 = new,
            (Some(_), Edit::Insert { .. }) => return Err(err!(INVALID_PARAMETER_VALUE, "cannot replace existing key")),
            (None, Edit::Set { new, creates: true } | Edit::Insert { new, .. }) if rest.is_empty() => {
                members.push((step.clone(), new));
                *json = Json::object(std::mem::take(members));
            }
            (None, _) => {}
        },
        Json::Array(items) => {
            let not_a_number = |_| err!(INVALID_TEXT_REPRESENTATION, "path element is not an integer: \"{step}\"");
            let index = step.parse::<i32>().map_err(not_a_number)?;
            match (array_offset(index.into(), items.len()), edit) {
                (Some(at), edit) if !rest.is_empty() => return edit_at(&mut items[at], rest, edit),
                (Some(at), Edit::Delete) => drop(items.remove(at)),
                (Some(at), Edit::Set { new, .. }) => items[at] = new,
                (Some(at), Edit::Insert { new, after }) => items.insert(at + usize::from(after), new),
                (None, Edit::Set { new, creates: true } | Edit::Insert { new, .. }) if rest.is_empty() => {
                    items.insert(if index < 0 { 0 } else { items.len() }, new);
                }
                (None, _) => {}
            }
        }
        _ => {}
    }
    Ok(())
}

fn without_nulls(json: &Json) -> Json {
    match json {
        Json::Array(items) => Json::Array(items.iter().map(without_nulls).collect()),
        Json::Object(members) => {
            let kept = members.iter().filter(|(_, value)| *value != Json::Null);
            Json::Object(kept.map(|(key, value)| (key.clone(), without_nulls(value))).collect())
        }
        scalar => scalar.clone(),
    }
}

fn text_without_nulls(text: &str) -> Result<String> {
    use henge_value::Outline;
    fn strip(text: &str) -> Result<String> {
        Ok(match Outline::of(text)? {
            Outline::Scalar(_) => text.trim_ascii().to_owned(),
            Outline::Array(items) => {
                format!("[{}]", items.into_iter().map(strip).collect::<Result<Vec<_>>>()?.join(","))
            }
            Outline::Object(members) => {
                let kept = members.iter().filter(|(_, value)| *value != "null");
                let kept = kept.map(|(key, value)| Ok(format!("{}:{}", Json::quote(key), strip(value)?)));
                format!("{{{}}}", kept.collect::<Result<Vec<_>>>()?.join(","))
            }
        })
    }
    // Parsing refuses a text that is too deep to recurse over.
    Json::parse(text).and_then(|_| strip(text))
}

/// `margin` is the line break and indentation of the closing bracket.
fn pretty(json: &Json, margin: &str) -> String {
    let inner = format!("{margin}    ");
    let (open, lines, close): (_, Vec<_>, _) = match json {
        Json::Array(items) => ('[', items.iter().map(|item| format!("{inner}{}", pretty(item, &inner))).collect(), ']'),
        Json::Object(members) => {
            let lines = members.iter().map(|(key, it)| format!("{inner}{}: {}", Json::quote(key), pretty(it, &inner)));
            ('{', lines.collect(), '}')
        }
        scalar => return scalar.to_string(),
    };
    format!("{open}{}{margin}{close}", lines.join(","))
}
