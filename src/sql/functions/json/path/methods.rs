//! The methods of a path's items, such as `.size()`.

use super::evaluate::{Evaluator, Scope};
use super::times::Time;
use super::{ARRAY_NOT_FOUND, Halt, INVALID_DATETIME, Item, NOT_NUMERIC, OBJECT_NOT_FOUND, Outcome, Reader, mismatch};
use crate::functions::datetime::read_strictly;
use henge_value::{DataType, Json, Numeric, Utc, Value};

/// As many as a cast from `float8` to `numeric` keeps.
const DOUBLE_DIGITS: usize = 15;

fn as_double(text: &str) -> Outcome<f64> {
    let double = Value::parse_text(text, DataType::FLOAT8, &Utc).and_then(|value| value.as_float());
    double.ok().filter(|double| double.is_finite()).ok_or_else(|| {
        mismatch(NOT_NUMERIC, "argument of jsonpath item method .double() is not a valid double precision number")
    })
}

impl Evaluator<'_> {
    pub fn date_time(&self, item: Item, template: Option<&str>, next: Reader) -> Outcome {
        let Item::Json(Json::String(text)) = item else {
            return Err(mismatch(INVALID_DATETIME, "jsonpath item method .datetime() can only be applied to a string"));
        };
        let standard = template.map(|template| read_strictly(text, template)).transpose().map_err(Halt::Mismatch)?;
        let unknown = || mismatch(INVALID_DATETIME, format!("datetime format is not recognized: \"{text}\""));
        next(Item::Time(&Time::parse(standard.as_deref().unwrap_or(text)).ok_or_else(unknown)?))
    }

    pub fn method(&self, name: &str, item: Item, scope: Scope, next: Reader) -> Outcome {
        let only_for = |kind: &str| format!("jsonpath item method .{name}() can only be applied to {kind}");
        let result = match (name, item) {
            ("type", Item::Json(json)) => Json::String(json.kind().into()),
            ("type", Item::Time(time)) => Json::String(time.data_type.to_string().into()),
            ("size", _) if self.is_lax || item.elements().is_some() => {
                Json::Number((item.elements().map_or(1, <[Json]>::len) as i64).into())
            }
            ("size", _) => return scope.misfit(ARRAY_NOT_FOUND, || only_for("an array")),

            ("abs", Item::Json(Json::Number(number))) => Json::Number(number.abs()),
            ("floor", Item::Json(Json::Number(number))) => Json::Number(number.floor()?),
            ("ceiling", Item::Json(Json::Number(number))) => Json::Number(number.ceiling()?),
            ("double", Item::Json(Json::Number(number))) => as_double(&number.to_string()).map(|_| item.to_json())?,
            ("double", Item::Json(Json::String(text))) => {
                Json::Number(Numeric::from_float(as_double(text)?, DOUBLE_DIGITS)?)
            }

            ("datetime", _) => return self.date_time(item, None, next),
            ("keyvalue", Item::Json(object @ Json::Object(members))) => {
                self.objects.set(self.objects.get() + 1);
                self.work.add(object.memory_bytes() / 16)?;
                let id = Json::Number(if std::ptr::eq(object, self.root) { 0 } else { self.objects.get() }.into());
                return members.iter().try_for_each(|(key, value)| {
                    let pair = [("id", id.clone()), ("key", Json::String(key.clone())), ("value", value.clone())];
                    next(Item::Json(&Json::object(pair.map(|(name, part)| (name.into(), part)).into())))
                });
            }
            ("keyvalue", _) => return Err(mismatch(OBJECT_NOT_FOUND, only_for("an object"))),
            _ => return Err(mismatch(NOT_NUMERIC, only_for("a numeric value"))),
        };
        next(Item::Json(&result))
    }
}
