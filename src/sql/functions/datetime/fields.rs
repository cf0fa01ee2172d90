//! `extract`, `date_part` and `date_trunc`.

use super::{UTC, local, timestamp};
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::datetime::{
    CalendarDate, DAY, HOUR, JULIAN_DAY_OF_EPOCH, MINUTE, SECOND, UNIX_EPOCH, day_of_week, is_finite, timestamp_at,
};
use henge_value::types::TimeTz;
use henge_value::{Interval, Numeric, Value, Zone};

pub(super) fn register(registry: &mut Registry) {
    macro_rules! for_types {
        ($($type:literal),*) => {$(
            registry.scalar(concat!("extract(text, ", $type, ") numeric"), |call| Ok(extract(call)?.into()));
            registry.scalar(concat!("date_part(text, ", $type, ") float8"), date_part);
        )*};
    }
    for_types!("date", "time", "timetz", "timestamp", "interval");
    registry.scalar("extract(text, timestamptz) numeric", |call| Ok(extract(call)?.into())).stable();
    registry.scalar("date_part(text, timestamptz) float8", date_part).stable();
    registry.scalar("date_trunc(text, timestamp) timestamp", |call| truncate(call, &UTC));
    registry.scalar("date_trunc(text, timestamptz) timestamptz", |call| truncate(call, &call.context.zone)).stable();
    registry
        .scalar("date_trunc(text, timestamptz, text) timestamptz", |call| truncate(call, &Zone::find(call.text(2)?)?));
    registry.scalar("date_trunc(text, interval) interval", truncate_interval);
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    /// A unit of that many microseconds, below a day.
    Clock(i64),
    Day,
    Week,
    /// A unit of that many months.
    Months(i64),
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
    Offset,
    OffsetHour,
    OffsetMinute,
}

const YEAR: i64 = 12;
const DECADE: i64 = 10 * YEAR;

fn field(call: &Call) -> Result<Field> {
    let name = call.text(0)?.to_ascii_lowercase();
    Ok(match name.strip_suffix('s').filter(|singular| singular.len() > 1).unwrap_or(&name) {
        "microsecond" | "microsecon" | "usecond" | "usec" | "us" => Field::Clock(1),
        "millisecond" | "millisecon" | "msecond" | "msec" | "ms" => Field::Clock(1000),
        "second" | "sec" | "s" => Field::Clock(SECOND),
        "minute" | "min" | "m" => Field::Clock(MINUTE),
        "hour" | "hr" | "h" => Field::Clock(HOUR),
        "day" | "d" => Field::Day,
        "week" | "w" => Field::Week,
        "month" | "mon" => Field::Months(1),
        "quarter" | "qtr" => Field::Months(3),
        "year" | "yr" | "y" => Field::Months(YEAR),
        "decade" | "dec" => Field::Months(DECADE),
        "century" | "centurie" | "cent" | "c" => Field::Months(100 * YEAR),
        "millennium" | "millennia" | "mil" => Field::Months(1000 * YEAR),
        "dow" => Field::DayOfWeek,
        "isodow" => Field::IsoDayOfWeek,
        "doy" => Field::DayOfYear,
        "isoyear" => Field::IsoYear,
        "julian" | "j" => Field::Julian,
        "epoch" => Field::Epoch,
        "timezone" => Field::Offset,
        "timezone_hour" | "timezone_h" => Field::OffsetHour,
        "timezone_minute" | "timezone_m" => Field::OffsetMinute,
        _ => return Err(err!(INVALID_PARAMETER_VALUE, "unit \"{name}\" not recognized for type {}", call.types[1])),
    })
}

fn unsupported(call: &Call) -> Error {
    err!(FEATURE_NOT_SUPPORTED, "unit \"{}\" not supported for type {}", call.printed(0), call.types[1])
}

fn date_part(call: &Call) -> Result<Value> {
    Ok(extract(call)?.map(|number| number.to_f64()).into())
}

fn clock_field(micros: i64, unit: i64) -> Numeric {
    match unit {
        HOUR => (micros / HOUR).into(),
        MINUTE => (micros % HOUR / MINUTE).into(),
        _ => Numeric::scaled((micros % MINUTE).into(), unit.ilog10() as u16),
    }
}

/// `None` for the fields that infinity lacks.
fn extract(call: &Call) -> Result<Option<Numeric>> {
    let number = match (field(call)?, call.value(1)) {
        (field, Value::Interval(interval)) => interval_field(*interval, field),
        (Field::Clock(unit), Value::Time(time)) => Some(clock_field(*time, unit)),
        (Field::Epoch, Value::Time(time)) => Some(Numeric::scaled((*time).into(), 6)),
        (_, Value::Time(_)) => None,
        (field, time @ Value::Boxed(_)) => zoned_time_field(*time.as_datum()?, field),
        (Field::Clock(_), Value::Date(_)) if call.name == "extract" => None,
        (field, _) if !is_finite(local(call, 1)?) => {
            let grows = matches!(field, Field::Months(YEAR..) | Field::IsoYear | Field::Julian | Field::Epoch);
            let infinity = if local(call, 1)? < 0 { Numeric::NegativeInfinity } else { Numeric::Infinity };
            return Ok(grows.then_some(infinity));
        }
        (Field::Epoch, Value::Date(_)) => Some((local(call, 1)? / SECOND - UNIX_EPOCH / SECOND).into()),
        (Field::Epoch, value) => Some(Numeric::scaled(i128::from(value.as_micros()?) - i128::from(UNIX_EPOCH), 6)),
        (Field::Julian, Value::Date(date)) => Some((i64::from(*date) + JULIAN_DAY_OF_EPOCH).into()),
        (Field::Julian, _) => {
            Some(Numeric::from(local(call, 1)?).divide(&DAY.into())?.add(&JULIAN_DAY_OF_EPOCH.into())?)
        }
        (field @ (Field::Offset | Field::OffsetHour | Field::OffsetMinute), Value::TimestampTz(instant)) => {
            let seconds = call.context.zone.offset_seconds(*instant);
            let unit = if field == Field::OffsetHour { HOUR } else { MINUTE };
            Some(if field == Field::Offset { seconds.into() } else { clock_field(seconds * SECOND, unit) })
        }
        (Field::Clock(unit), _) => Some(clock_field(local(call, 1)?.rem_euclid(DAY), unit)),
        (field, _) => calendar_field(local(call, 1)?.div_euclid(DAY), field).map(Numeric::from),
    };
    number.map(Some).ok_or_else(|| unsupported(call))
}

fn zoned_time_field(time: TimeTz, field: Field) -> Option<Numeric> {
    Some(match field {
        Field::Clock(unit) => clock_field(time.micros, unit),
        Field::Epoch => Numeric::scaled(time.utc_micros().into(), 6),
        Field::Offset => time.seconds_east.into(),
        Field::OffsetHour => clock_field(time.seconds_east * SECOND, HOUR),
        Field::OffsetMinute => clock_field(time.seconds_east * SECOND, MINUTE),
        _ => return None,
    })
}

fn calendar_field(days: i64, field: Field) -> Option<i64> {
    let date = CalendarDate::from_days(days);
    // No year, century or millennium is numbered 0.
    let counted = |year: i64, years_each: i64| (year - 1).div_euclid(years_each) + i64::from(year > 0);
    Some(match field {
        Field::Day => date.day,
        Field::Week => date.iso_week().1,
        Field::Months(DECADE) => date.year.div_euclid(10),
        Field::Months(months @ YEAR..) => counted(date.year, months / YEAR),
        Field::Months(months) => (date.month - 1) / months + 1,
        Field::DayOfWeek => day_of_week(days),
        Field::IsoDayOfWeek => day_of_week(days - 1) + 1,
        Field::DayOfYear => date.day_of_year(),
        Field::IsoYear => counted(date.iso_week().0, 1),
        _ => return None,
    })
}

fn interval_field(interval: Interval, field: Field) -> Option<Numeric> {
    let months = i64::from(interval.months);
    Some(match field {
        Field::Clock(unit) => clock_field(interval.micros, unit),
        Field::Day => i64::from(interval.days).into(),
        Field::Months(1) => (months % YEAR).into(),
        Field::Months(3) => (months % YEAR / 3 + 1).into(),
        Field::Months(unit) => (months / unit).into(),
        Field::Epoch => {
            // A year is 365.25 days, which is 5.25 more than twelve months of 30.
            Numeric::scaled(interval.span() + i128::from(months / YEAR) * i128::from(DAY * 21 / 4), 6)
        }
        _ => return None,
    })
}

fn truncate(call: &Call, zone: &Zone) -> Result<Value> {
    let (field, instant) = (field(call)?, call.micros(1)?);
    if !is_finite(instant) {
        return Ok(call.value(1).clone());
    }
    let local = zone.to_local(instant)?;
    let days = local.div_euclid(DAY);
    let first_day = match field {
        Field::Clock(unit) => return Ok(timestamp(call, instant - local.rem_euclid(unit))),
        Field::Day => days,
        Field::Week => days - day_of_week(days - 1),
        Field::Months(unit) => {
            let date = CalendarDate::from_days(days);
            let origin = if unit > DECADE { YEAR } else { 0 };
            let excess = (date.year * YEAR + date.month - 1 - origin).rem_euclid(unit);
            CalendarDate { day: 1, ..date }.plus_months(-excess).days()
        }
        _ => return Err(unsupported(call)),
    };
    Ok(timestamp(call, zone.to_instant(timestamp_at(first_day, 0)?)?))
}

fn truncate_interval(call: &Call) -> Result<Value> {
    let interval = call.interval(1)?;
    Ok(Value::from(match field(call)? {
        Field::Clock(unit) => Interval { micros: interval.micros / unit * unit, ..interval },
        Field::Day => Interval { micros: 0, ..interval },
        Field::Months(unit) => Interval { months: interval.months / unit as i32 * unit as i32, days: 0, micros: 0 },
        _ => return Err(unsupported(call)),
    }))
}
