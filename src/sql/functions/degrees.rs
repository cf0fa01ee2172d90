//! Trigonometry in degrees.
//!
//! Results are exact at the angles where they can be, such as 30, 45 and 60. So each function is reduced to the first
//! quadrant, and there is measured against its own value at the nearest such angle.

use super::call::Call;
use super::registry::Registry;
use henge_base::{Result, err};
use henge_value::Value;

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("sind cosd tand cotd(float8) float8", of_angle);
    registry.scalar("asind acosd(float8) float8", |call| {
        let value = call.float(0)?;
        if value.abs() > 1.0 {
            return Err(out_of_range());
        }
        Ok(Value::Float(match (call.name, value < 0.0) {
            ("asind", _) => arcsine(value.abs()).copysign(value),
            (_, true) => 90.0 + arcsine(-value),
            (_, false) => arccosine(value),
        }))
    });
    registry.scalar("atand(float8) float8", |call| Ok((call.float(0)?.atan() / 1_f64.atan() * 45.0).into()));
    registry.scalar("atan2d(float8, float8) float8", |call| {
        Ok((call.float(0)?.atan2(call.float(1)?) / 1_f64.atan() * 45.0).into())
    });
}

fn out_of_range() -> henge_base::Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range")
}

fn of_angle(call: &Call) -> Result<Value> {
    let given = call.float(0)?;
    if given.is_infinite() {
        return Err(out_of_range());
    }

    let (mut angle, mut sine_sign, mut cosine_sign) =
        ((given % 360.0).abs(), if given < 0.0 { -1.0 } else { 1.0 }, 1.0);
    if angle > 180.0 {
        (angle, sine_sign) = (360.0 - angle, -sine_sign);
    }
    if angle > 90.0 {
        (angle, cosine_sign) = (180.0 - angle, -1.0);
    }

    // Adding zero turns a negative zero into a plain one.
    Ok(Value::Float(match call.name {
        "sind" => sine_sign * sine(angle),
        "cosd" => cosine_sign * cosine(angle),
        "tand" => sine_sign * cosine_sign * (sine(angle) / cosine(angle) / (sine(45.0) / cosine(45.0))) + 0.0,
        _ => sine_sign * cosine_sign * (cosine(angle) / sine(angle) / (cosine(45.0) / sine(45.0))) + 0.0,
    }))
}

fn sine(angle: f64) -> f64 {
    if angle <= 30.0 { angle.to_radians().sin() / 30_f64.to_radians().sin() / 2.0 } else { cosine(90.0 - angle) }
}

fn cosine(angle: f64) -> f64 {
    let fall = |angle: f64| 1.0 - angle.to_radians().cos();
    if angle > 60.0 { sine(90.0 - angle) } else { 1.0 - fall(angle) / fall(60.0) / 2.0 }
}

fn arcsine(value: f64) -> f64 {
    if value <= 0.5 { value.asin() / 0.5_f64.asin() * 30.0 } else { 90.0 - value.acos() / 0.5_f64.acos() * 60.0 }
}

fn arccosine(value: f64) -> f64 {
    if value <= 0.5 { 90.0 - arcsine(value) } else { value.acos() / 0.5_f64.acos() * 60.0 }
}
