//! The functions behind assignments to subscripts. Each gives a copy of a value with one part replaced.

use super::Volatility;
use super::call::{Call, Function};
use super::registry::{Body, ScalarBody};
use henge_base::{Error, Result, err};
use henge_value::{Array, DataType, Dimension, Json, Value};
use std::sync::Arc;

const JSON_PADDING_MAX: usize = 1 << 20;

impl Function {
    /// Its arguments are the array, the new element and the subscripts.
    pub fn set_element(arguments: Vec<DataType>) -> Self {
        Self::unnamed("set element", arguments, |call| {
            let mut array = call.value(0).clone();
            let subscripts = call.arguments[2..].iter().map(subscript).collect::<Result<Vec<_>>>()?;
            set_element(&mut array, &subscripts, call.value(1).clone()).map(|()| array)
        })
    }

    /// Its arguments are the array, the new elements and the two bounds of each dimension. False is an omitted bound.
    pub fn set_slice(arguments: Vec<DataType>) -> Self {
        Self::unnamed("set slice", arguments, set_slice)
    }

    /// Its arguments are the document, the new value and the steps, each an integer or a text.
    pub fn set_member(arguments: Vec<DataType>) -> Self {
        Self::unnamed("set member", arguments, |call| with_member(call.value(0), &call.arguments[2..], call.value(1)))
    }

    /// A part of the key of the row that a cursor is on. Its arguments are the cursor, the table and the part's place.
    pub fn current_key(result: DataType) -> Self {
        let arguments = vec![DataType::TEXT, DataType::OID, DataType::INT4];
        let (volatility, body) = (Volatility::Stable, Body::Hosted);
        Self { name: "current of", arguments, result, volatility, strict: false, hosted: true, body, routine: None }
    }

    /// `nextval` for an identity column. Whoever may write the column needs no privilege on its sequence.
    pub fn next_identity() -> Self {
        let (arguments, result) = (vec![DataType::REGCLASS], DataType::INT8);
        let (volatility, body) = (Volatility::Volatile, Body::Hosted);
        Self { name: "next identity", arguments, result, volatility, strict: true, hosted: true, body, routine: None }
    }

    /// One that SQL cannot call by name.
    fn unnamed(name: &'static str, arguments: Vec<DataType>, body: ScalarBody) -> Self {
        let (result, volatility, body) = (arguments[0], Volatility::Immutable, Body::Scalar(body));
        Self { name, arguments, result, volatility, strict: false, hosted: false, body, routine: None }
    }
}

fn subscript(value: &Value) -> Result<i64> {
    value.as_int().map_err(|_| err!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null"))
}

fn bad_subscripts(problem: &str) -> Error {
    err!(ARRAY_SUBSCRIPT_ERROR, "{problem}")
}

/// Makes the array hold the subscripts from the first to the last of each pair. A new array takes those as its bounds,
/// and one of one dimension grows, with NULLs.
fn make_room<'a>(whole: &'a mut Value, bounds: &[(i64, i64)]) -> Result<&'a mut Array> {
    if !matches!(whole, Value::Array(array) if !array.elements.is_empty()) {
        let dimension = |(lower, upper): &(i64, i64)| {
            Array::check_size((upper - lower + 1) as usize)?;
            Ok(Dimension { lower: *lower as i32, length: (upper - lower + 1) as u32 })
        };
        let dimensions = bounds.iter().map(dimension).collect::<Result<Vec<_>>>()?;
        Array::check_size(Array::element_count(&dimensions))?;
        *whole = Array::new(&dimensions, vec![Value::Null; Array::element_count(&dimensions)])?.into();
    }
    let Value::Array(array) = whole else { return Err(err!(INTERNAL_ERROR, "an array was just made")) };
    let array = Arc::make_mut(array);
    if bounds.len() != array.dimensions.len() {
        return Err(bad_subscripts("wrong number of array subscripts"));
    }

    if let ([(lower, upper)], [dimension]) = (bounds, &mut array.dimensions[..]) {
        let (first, last) = (i64::from(dimension.lower).min(*lower), dimension.upper().max(*upper));
        let length = (last - first + 1) as usize;
        Array::check_size(length)?;
        if last >= i32::MAX.into() {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "array upper bound is too large: {last}"));
        }
        array.elements.splice(..0, std::iter::repeat_n(Value::Null, (i64::from(dimension.lower) - first) as usize));
        array.elements.resize(length, Value::Null);
        *dimension = Dimension { lower: first as i32, length: length as u32 };
    }
    let is_within =
        |((lower, upper), own): (&(i64, i64), &Dimension)| *lower >= own.lower.into() && *upper <= own.upper();
    if !bounds.iter().zip(&array.dimensions).all(is_within) {
        return Err(bad_subscripts("array subscript out of range"));
    }
    Ok(array)
}

fn offset_of(array: &Array, subscripts: impl Iterator<Item = i64>) -> usize {
    let step = |offset, (at, own): (i64, &Dimension)| offset * i64::from(own.length) + at - i64::from(own.lower);
    subscripts.zip(&array.dimensions).fold(0, step) as usize
}

pub fn set_element(whole: &mut Value, subscripts: &[i64], element: Value) -> Result<()> {
    let array = make_room(whole, &Vec::from_iter(subscripts.iter().map(|at| (*at, *at))))?;
    let offset = offset_of(array, subscripts.iter().copied());
    array.elements[offset] = element;
    Ok(())
}

fn set_slice(call: &Call) -> Result<Value> {
    let mut whole = call.value(0).clone();
    let own = if whole.is_null() { Vec::new() } else { call.array(0)?.dimensions.to_vec() };
    let mut bounds = Vec::new();
    for (number, pair) in call.arguments[2..].chunks(2).enumerate() {
        let bound = |given: &Value, end: fn(Dimension) -> i64| match (given, own.get(number)) {
            (Value::Bool(_), Some(dimension)) => Ok(end(*dimension)),
            (Value::Bool(_), None) => Err(bad_subscripts("array slice subscript must provide both boundaries")),
            _ => subscript(given),
        };
        bounds.push((bound(&pair[0], |it| it.lower.into())?, bound(&pair[1], Dimension::upper)?));
    }
    if call.value(1).is_null() {
        return Ok(whole);
    } else if bounds.iter().any(|(lower, upper)| lower > upper) {
        return Err(bad_subscripts("upper bound cannot be less than lower bound"));
    }

    // The dimensions that have no subscript are taken whole.
    bounds.extend(own.iter().skip(bounds.len()).map(|it| (it.lower.into(), it.upper())));
    let (array, source) = (make_room(&mut whole, &bounds)?, &call.array(1)?.elements);
    let count: i64 = bounds.iter().map(|(lower, upper)| upper - lower + 1).product();
    let source = source.get(..count as usize).ok_or_else(|| bad_subscripts("source array too small"))?;
    for (number, element) in (0..).zip(source) {
        let mut stride = count;
        let subscripts = bounds.iter().map(|(lower, upper)| {
            stride /= upper - lower + 1;
            lower + number / stride % (upper - lower + 1)
        });
        let offset = offset_of(array, subscripts);
        array.elements[offset] = element.clone();
    }
    Ok(whole)
}

/// A `jsonb` document with a new value at the end of a path, whose steps are integers or texts.
pub fn with_member(document: &Value, path: &[Value], new: &Value) -> Result<Value> {
    let json = |value: &Value| if let Value::Jsonb(json) = value { Some(Json::clone(json)) } else { None };
    let document = set_member(json(document), path, json(new).unwrap_or(Json::Null), true)?;
    document.check_depth().map(|()| document.into())
}

/// What is missing on the way is made: an array for a step that is a number, and otherwise an object.
fn set_member(document: Option<Json>, path: &[Value], new: Json, is_outermost: bool) -> Result<Json> {
    let Some((step, rest)) = path.split_first() else { return Ok(new) };
    let key = match step {
        Value::Null => return Err(err!(NULL_VALUE_NOT_ALLOWED, "jsonb subscript in assignment must not be null")),
        Value::Int(number) => number.to_string(),
        other => other.as_str()?.to_owned(),
    };
    let index = key.parse::<i32>().ok();
    let makes_array = if is_outermost { matches!(step, Value::Int(_)) } else { index.is_some() };

    match document.unwrap_or_else(|| if makes_array { Json::Array(Vec::new()) } else { Json::object(Vec::new()) }) {
        Json::Object(mut members) => {
            let old = members.iter().position(|(own, _)| *own == key).map(|place| members.remove(place).1);
            members.push((key.into(), set_member(old, rest, new, false)?));
            Ok(Json::object(members))
        }
        Json::Array(mut items) => {
            let index =
                index.ok_or_else(|| err!(INVALID_TEXT_REPRESENTATION, "path element is not an integer: \"{key}\""))?;
            let place = if index < 0 { items.len().checked_add_signed(index as isize) } else { Some(index as usize) };
            let place = place.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "path element is out of range: {index}"))?;
            if place > items.len() + JSON_PADDING_MAX {
                return Err(err!(PROGRAM_LIMIT_EXCEEDED, "an assignment may add {JSON_PADDING_MAX} nulls to an array"));
            }
            let old = items.get_mut(place).map(|item| std::mem::replace(item, Json::Null));
            items.resize(items.len().max(place + 1), Json::Null);
            items[place] = set_member(old, rest, new, false)?;
            Ok(Json::Array(items))
        }
        _ => Err(err!(INVALID_PARAMETER_VALUE, "cannot replace existing key")
            .with_detail("The path assumes key is a composite object, but it is a scalar value.")),
    }
}
