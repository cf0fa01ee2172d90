//! Array operators and functions.

use super::call::{Call, Rows, check_length, column_of};
use super::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::{Array, Dimension, Value};
use rustc_hash::FxHashSet;

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("|| array_cat(array, array) array", concatenate).takes_nulls();
    registry
        .scalar("|| array_append(array, element) array", |call| insert(call.value(0), call.value(1), false))
        .takes_nulls();
    registry
        .scalar("|| array_prepend(element, array) array", |call| insert(call.value(1), call.value(0), true))
        .takes_nulls();
    registry.scalar("@>(array, array) bool", |call| Ok(found_in(call.array(0)?, call.array(1)?).all(|it| it).into()));
    registry.scalar("<@(array, array) bool", |call| Ok(found_in(call.array(1)?, call.array(0)?).all(|it| it).into()));
    registry.scalar("&&(array, array) bool", |call| Ok(found_in(call.array(0)?, call.array(1)?).any(|it| it).into()));
    registry.scalar("cardinality(array) int4", |call| Ok((call.array(0)?.elements.len() as i64).into()));
    registry.scalar("array_ndims(array) int4", |call| {
        Ok(Some(call.array(0)?.dimensions.len() as i64).filter(|count| *count > 0).into())
    });
    registry.scalar("array_dims(array) text", |call| {
        Ok(Some(call.array(0)?.bounds_text()).filter(|text| !text.is_empty()).into())
    });
    registry.scalar("array_length(array, int4) int4", |call| Ok(dimension(call)?.map(|found| found.length).into()));
    registry.scalar("array_lower(array, int4) int4", |call| Ok(dimension(call)?.map(|found| found.lower).into()));
    registry.scalar("array_upper(array, int4) int4", |call| Ok(dimension(call)?.map(Dimension::upper).into()));
    registry.scalar("array_position(array, element, int4?) int4", position).takes_nulls();
    registry.scalar("array_positions(array, element) int4[]", all_positions).takes_nulls();
    registry.scalar("array_remove(array, element) array", remove).takes_nulls();
    registry.scalar("array_replace(array, element, element) array", replace).takes_nulls();
    registry.scalar("array_fill(element, int4[], int4[]?) array", fill).takes_nulls();
    registry.scalar("array_to_string(array, text, text?) text", join).takes_nulls();
    registry.scalar("trim_array(array, int4) array", trim);
    registry.scalar("width_bucket(element, array) int4", width_bucket);
    registry.set("unnest(array) element", unnest).takes_nulls();
    registry.set("generate_subscripts(array, int4, bool?) int4", |call| {
        let subscripts = dimension(call)?.into_iter().flat_map(|found| i64::from(found.lower)..=found.upper());
        if call.value(2).is_true() {
            column_of(subscripts.rev().map(Value::Int))
        } else {
            column_of(subscripts.map(Value::Int))
        }
    });
}

fn dimension(call: &Call) -> Result<Option<Dimension>> {
    let (array, index) = (call.array(0)?, usize::try_from(call.int(1)? - 1));
    Ok(index.ok().and_then(|index| array.dimensions.get(index)).copied())
}

/// The lower bound and elements of an array of at most one dimension. NULL counts as empty.
fn list(value: &Value) -> Result<(i32, &[Value])> {
    let Value::Array(array) = value else { return Ok((1, &[])) };
    match array.dimensions[..] {
        [] => Ok((1, &[])),
        [only] => Ok((only.lower, &array.elements)),
        _ => Err(err!(DATA_EXCEPTION, "argument must be empty or one-dimensional array")),
    }
}

fn searched_list<'a>(call: &Call<'a>) -> Result<(i32, &'a [Value])> {
    list(call.value(0)).map_err(|_| Error::unsupported(format_args!("{} of a multidimensional array", call.name)))
}

/// The elements of an argument that must have one dimension at most, and no NULL.
fn full_list<'a>(value: &'a Value, what: &str) -> Result<&'a [Value]> {
    let (_, elements) =
        list(value).map_err(|_| err!(ARRAY_SUBSCRIPT_ERROR, "{what} must be a one-dimensional array"))?;
    if value.is_null() || elements.iter().any(Value::is_null) {
        return Err(err!(NULL_VALUE_NOT_ALLOWED, "{what} must not be null or contain nulls"));
    }
    Ok(elements)
}

fn width_bucket(call: &Call) -> Result<Value> {
    let thresholds = full_list(call.value(1), "thresholds")?;
    Ok((thresholds.partition_point(|threshold| threshold <= call.value(0)) as i64).into())
}

fn insert(array: &Value, element: &Value, at_front: bool) -> Result<Value> {
    let ((lower, elements), element) = (list(array)?, std::slice::from_ref(element));
    let elements = if at_front { [element, elements] } else { [elements, element] }.concat();
    Ok(Array::new(&[Dimension { length: elements.len() as u32, lower }], elements)?.into())
}

fn concatenate(call: &Call) -> Result<Value> {
    let (left, right) = match (call.value(0), call.value(1)) {
        (Value::Array(left), Value::Array(right)) if !left.elements.is_empty() && !right.elements.is_empty() => {
            (left, right)
        }
        (Value::Array(left), other @ Value::Array(_)) if left.elements.is_empty() => return Ok(other.clone()),
        (Value::Null, only) | (only, _) => return Ok(only.clone()),
    };
    let (outer, inner) = if left.dimensions.len() >= right.dimensions.len() { (left, right) } else { (right, left) };
    let mut dimensions = outer.dimensions.clone();
    dimensions[0].length += match &outer.dimensions[1..] {
        slice if slice == &inner.dimensions[..] => 1,
        slice if slice == &inner.dimensions[1..] => inner.dimensions[0].length,
        _ => return Err(err!(ARRAY_SUBSCRIPT_ERROR, "cannot concatenate incompatible arrays")),
    };
    Ok(Array::new(&dimensions, [&left.elements[..], &right.elements].concat())?.into())
}

/// Whether each of the wanted elements is in the array. NULL never is.
fn found_in<'a>(array: &'a Array, wanted: &'a Array) -> impl Iterator<Item = bool> + 'a {
    const SEARCHES_WITHOUT_INDEX: usize = 8;
    let index = (wanted.elements.len() > SEARCHES_WITHOUT_INDEX).then(|| FxHashSet::from_iter(&array.elements));
    wanted.elements.iter().map(move |element| {
        !element.is_null()
            && index.as_ref().map_or_else(|| array.elements.contains(element), |all| all.contains(element))
    })
}

fn positions<'a>(call: &Call<'a>) -> Result<impl Iterator<Item = i64> + 'a> {
    let ((lower, elements), wanted) = (searched_list(call)?, call.value(1));
    Ok((i64::from(lower)..).zip(elements).filter(move |(_, element)| *element == wanted).map(|(at, _)| at))
}

fn position(call: &Call) -> Result<Value> {
    if !list(call.value(0)).is_ok_and(|(_, all)| all.is_empty()) && call.arguments.get(2).is_some_and(Value::is_null) {
        return Err(err!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null"));
    }
    Ok(positions(call)?.find(|at| Some(*at) >= call.optional_int(2)).into())
}

fn all_positions(call: &Call) -> Result<Value> {
    Ok(if call.value(0).is_null() { Value::Null } else { Value::array(positions(call)?.map(Value::Int)) })
}

fn remove(call: &Call) -> Result<Value> {
    let (lower, elements) = searched_list(call)?;
    let kept = elements.iter().filter(|element| *element != call.value(1)).cloned().collect();
    Ok((!call.value(0).is_null()).then(|| Array::counted_from(lower, kept)).into())
}

fn replace(call: &Call) -> Result<Value> {
    let Value::Array(array) = call.value(0) else { return Ok(Value::Null) };
    let elements = array.elements.iter().map(|element| if element == call.value(1) { call.value(2) } else { element });
    Ok(Array::new(&array.dimensions, elements.cloned().collect())?.into())
}

fn fill(call: &Call) -> Result<Value> {
    let lengths = full_list(call.value(1), "dimensions")?;
    let lowers = call.arguments.get(2).map(|lowers| full_list(lowers, "lower bounds")).transpose()?;
    if lowers.is_some_and(|lowers| lowers.len() != lengths.len()) {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "there must be as many lower bounds as dimensions"));
    }
    let lowers = lowers.unwrap_or_default();
    let bounds = lengths.iter().zip(lowers.iter().chain(std::iter::repeat(&Value::Int(1))));
    let dimensions = bounds.map(|bounds| match bounds {
        (&Value::Int(length @ 0..), &Value::Int(lower)) => Ok(Dimension { length: length as u32, lower: lower as i32 }),
        _ => Err(err!(PROGRAM_LIMIT_EXCEEDED, "array dimensions cannot be negative")),
    });
    let dimensions = dimensions.collect::<Result<Vec<_>>>()?;
    Array::check_size(Array::element_count(&dimensions))?;
    Ok(Array::new(&dimensions, vec![call.value(0).clone(); Array::element_count(&dimensions)])?.into())
}

fn join(call: &Call) -> Result<Value> {
    let (Value::Array(array), Some(separator)) = (call.value(0), call.optional_text(1)) else { return Ok(Value::Null) };
    let element_type = call.types[0].element().unwrap_or(call.result);
    let elements = array.elements.iter().map(|element| if element.is_null() { call.value(2) } else { element });
    let mut joined = String::new();
    for (index, element) in elements.filter(|element| !element.is_null()).enumerate() {
        joined.extend([if index == 0 { "" } else { separator }, &element.to_text(element_type, call.context)]);
        check_length(joined.len())?;
    }
    Ok(joined.into())
}

fn trim(call: &Call) -> Result<Value> {
    let (array, count) = (call.array(0)?, call.int(1)?);
    let first = array.dimensions.first().copied().unwrap_or(Dimension { length: 0, lower: 1 });
    if !(0..=first.length.into()).contains(&count) {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "number of elements to trim must be between 0 and {}", first.length));
    }
    Ok(array.slice(&[(None, Some(first.upper() - count))]).into())
}

/// Shorter arrays are padded with NULLs.
fn unnest(call: &Call) -> Result<Rows> {
    fn elements(value: &Value) -> &[Value] {
        if let Value::Array(array) = value { &array.elements } else { &[] }
    }
    let arrays = call.arguments.to_vec();
    let length = arrays.iter().map(|array| elements(array).len()).max().unwrap_or(0);
    let row = move |index| Ok(arrays.iter().map(|array| elements(array).get(index).cloned().into()).collect());
    Ok(Box::new((0..length).map(row)))
}
