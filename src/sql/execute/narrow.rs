//! `Op::Narrow`: brings a value down to the type of a column that it is compared with, so that it can bound an index.
//!
//! A bound may be too wide, but never too tight, and finding it never fails.

use henge_value::datetime::{self, DAY};
use henge_value::{Base, DataType, Value, Zone};

/// No change of a zone's clocks has been longer than a day.
const CLOCK_CHANGE_MAX: i64 = DAY + DAY / 12;

pub fn narrow(value: &Value, to: DataType, is_upper: bool, zone: &Zone) -> Value {
    let local = match value {
        // No integer lies strictly between a number and its rounding. NaN is above all numbers.
        Value::Numeric(number) => {
            return Value::Int(number.to_i64().unwrap_or(if number.to_f64() < 0.0 { i64::MIN } else { i64::MAX }));
        }
        Value::Timestamp(local) => *local,
        Value::TimestampTz(instant) => local_bound(*instant, is_upper, zone),
        _ => return Value::Null,
    };
    if to.base == Base::Date { Value::Date(datetime::timestamp_to_date(local)) } else { Value::Timestamp(local) }
}

/// The latest local time that names `instant` or an earlier one, or the earliest that names it or a later one.
///
/// Near a change of the clocks, local times are out of order. Each is then read with the offset from before the change
/// or the one from after it, so the bound takes whichever of those is the wider.
fn local_bound(instant: i64, is_upper: bool, zone: &Zone) -> i64 {
    if !datetime::is_finite(instant) {
        return instant;
    }
    let with_offset_at = |distance: i64| zone.to_local(instant.checked_add(distance)?).ok()?.checked_sub(distance);
    let candidates = [-CLOCK_CHANGE_MAX, 0, CLOCK_CHANGE_MAX].map(with_offset_at).into_iter();
    if is_upper {
        candidates.map(|local| local.unwrap_or(i64::MAX)).fold(i64::MIN, i64::max)
    } else {
        candidates.map(|local| local.unwrap_or(i64::MIN)).fold(i64::MAX, i64::min)
    }
}
