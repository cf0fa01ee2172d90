//! Operators and functions on dates, times and intervals.

mod fields;
mod template;

pub(super) use template::{ordinal_suffix, read_strictly, roman, take_literal, take_word};

use super::call::{Call, Rows, column_of};
use super::math::{division_by_zero, zero_step};
use super::registry::Registry;
use henge_base::{Result, err};
use henge_value::datetime::{
    CalendarDate, DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH, checked_date, checked_timestamp, date_to_timestamp,
    from_unix_micros, is_finite, is_finite_date, out_of_range, timestamp_at, timestamp_to_date,
};
use henge_value::{Base, DataType, Interval, Value, Zone};

pub(super) fn register(registry: &mut Registry) {
    fields::register(registry);
    template::register(registry);
    register_clocks(registry);
    register_operators(registry);
    register_constructors(registry);
    register_functions(registry);
}

static UTC: Zone = Zone::UTC;

/// The zone on whose calendar a value is read: a plain timestamp is already local.
fn calendar<'a>(call: &Call<'a>, value: &Value) -> &'a Zone {
    if matches!(value, Value::TimestampTz(_)) { &call.context.zone } else { &UTC }
}

/// A date or timestamp as clocks in the session's zone show it.
fn local(call: &Call, index: usize) -> Result<i64> {
    match call.value(index) {
        Value::Date(date) => date_to_timestamp(*date),
        value => calendar(call, value).to_local(value.as_micros()?),
    }
}

/// A timestamp of the call's result type.
fn timestamp(call: &Call, micros: i64) -> Value {
    if call.result.base == Base::TimestampTz { Value::TimestampTz(micros) } else { Value::Timestamp(micros) }
}

fn local_now(call: &Call) -> Result<i64> {
    call.context.zone.to_local(from_unix_micros(call.context.transaction_micros))
}

fn register_clocks(registry: &mut Registry) {
    fn now(call: &Call) -> Result<Value> {
        let value = match call.result.base {
            Base::TimestampTz => Value::from_unix_micros(call.context.transaction_micros),
            Base::Timestamp => Value::Timestamp(local_now(call)?),
            Base::Date => Value::Date(timestamp_to_date(local_now(call)?)),
            _ => Value::Time(local_now(call)?.rem_euclid(DAY)),
        };
        let typmod = call.optional_int(0).unwrap_or(-1) as i32;
        value.fit(DataType { typmod, ..call.result }, true)
    }
    registry.scalar("now transaction_timestamp() timestamptz", now).stable();
    registry.scalar("current_timestamp(int4?) timestamptz", now).stable();
    registry.scalar("localtimestamp(int4?) timestamp", now).stable();
    registry.scalar("localtime(int4?) time", now).stable();
    registry.scalar("current_date() date", now).stable();
    registry
        .scalar("statement_timestamp() timestamptz", |call| Ok(Value::from_unix_micros(call.context.statement_micros)))
        .stable();
    registry
        .scalar("clock_timestamp() timestamptz", |call| Ok(Value::from_unix_micros(call.context.env.wall_micros())))
        .volatile();
    registry
        .scalar("timeofday() text", |call| {
            let to_char = super::resolve_function("to_char", &[DataType::TIMESTAMPTZ, DataType::TEXT])?;
            let now = Value::from_unix_micros(call.context.env.wall_micros());
            to_char.call(&[now, "Dy Mon DD HH24:MI:SS.US YYYY TZ".into()], call.context)
        })
        .volatile();
    for signature in ["timestamp(date, time) timestamp", "timestamptz(date, time) timestamptz"] {
        let on_date = |call: &Call| {
            let local = Interval::from_micros(call.micros(1)?).add_to(date_to_timestamp(call.date(0)?)?, &UTC)?;
            let zone = if call.name == "timestamp" { &UTC } else { &call.context.zone };
            Ok(timestamp(call, zone.to_instant(local)?))
        };
        registry.scalar(signature, on_date).stable();
    }
}

/// The operands of `+`, `-` or `*` with the one that passes the test last.
fn ordered<'a>(call: &Call<'a>, is_last: fn(&Value) -> bool) -> (&'a Value, &'a Value) {
    if is_last(call.value(1)) { (call.value(0), call.value(1)) } else { (call.value(1), call.value(0)) }
}

fn add_interval(call: &Call) -> Result<Value> {
    let (start, interval) = ordered(call, |value| matches!(value, Value::Interval(_)));
    let interval = if call.name == "-" { interval.as_interval()?.negate()? } else { interval.as_interval()? };
    Ok(match start {
        Value::Interval(start) => start.plus(interval)?.into(),
        Value::Time(time) => Value::Time((time + interval.micros % DAY).rem_euclid(DAY)),
        Value::Date(date) => Value::Timestamp(interval.add_to(date_to_timestamp(*date)?, &UTC)?),
        _ => timestamp(call, interval.add_to(start.as_micros()?, calendar(call, start))?),
    })
}

fn register_operators(registry: &mut Registry) {
    let additions = [
        "+ -(interval, interval) interval",
        "+ -(timestamp, interval) timestamp",
        "+(interval, timestamp) timestamp",
        "+ -(date, interval) timestamp",
        "+(interval, date) timestamp",
        "+ -(time, interval) time",
        "+(interval, time) time",
    ];
    registry.scalars(&additions, add_interval);
    registry.scalar("+ -(timestamptz, interval) timestamptz", add_interval).stable();
    registry.scalar("+(interval, timestamptz) timestamptz", add_interval).stable();
    registry.scalars(&["+ -(date, int4) date", "+(int4, date) date"], |call| {
        let (date, days) = ordered(call, |value| matches!(value, Value::Int(_)));
        let (date, days) = (date.as_date()?, if call.name == "-" { -days.as_int()? } else { days.as_int()? });
        Ok(Value::Date(if is_finite_date(date) { checked_date(i64::from(date) + days)? } else { date }))
    });
    registry.scalars(&["+(date, time) timestamp", "+(time, date) timestamp"], |call| {
        let (date, time) = ordered(call, |value| matches!(value, Value::Time(_)));
        Ok(Value::Timestamp(
            Interval::from_micros(time.as_micros()?).add_to(date_to_timestamp(date.as_date()?)?, &UTC)?,
        ))
    });
    registry.scalar("-(date, date) int4", |call| match (call.date(0)?, call.date(1)?) {
        (left, right) if is_finite_date(left) && is_finite_date(right) => {
            Ok((i64::from(left) - i64::from(right)).into())
        }
        _ => Err(err!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite dates")),
    });
    registry
        .scalar("-(time, time) interval", |call| Ok(Interval::from_micros(call.micros(0)? - call.micros(1)?).into()));
    registry.scalars(&["-(timestamp, timestamp) interval", "-(timestamptz, timestamptz) interval"], |call| {
        Ok(Interval::from_span(i128::from(finite(call.micros(0)?)?) - i128::from(finite(call.micros(1)?)?))?.into())
    });
    registry.scalar("-(interval) interval", |call| Ok(call.interval(0)?.negate()?.into()));
    registry.scalars(&["*(interval, float8) interval", "*(float8, interval) interval"], |call| {
        let (interval, factor) = ordered(call, |value| matches!(value, Value::Float(_)));
        let factor = factor.as_float()?;
        Ok(interval.as_interval()?.scale(|part| part * factor)?.into())
    });
    registry.scalar("/(interval, float8) interval", |call| match call.float(1)? {
        0.0 => Err(division_by_zero()),
        divisor => Ok(call.interval(0)?.scale(|part| part / divisor)?.into()),
    });
}

fn finite(timestamp: i64) -> Result<i64> {
    if is_finite(timestamp) {
        Ok(timestamp)
    } else {
        Err(err!(DATETIME_FIELD_OVERFLOW, "timestamp must be finite here"))
    }
}

/// From the first three arguments. Year -1 is 1 BC.
fn make_days(call: &Call) -> Result<i64> {
    let (year, month, day) = (call.int(0)?, call.int(1)?, call.int(2)?);
    let date = CalendarDate::new(year + i64::from(year < 0), month, day).filter(|_| year != 0);
    date.map(CalendarDate::days)
        .ok_or_else(|| err!(DATETIME_FIELD_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}"))
}

fn make_time(call: &Call, first: usize) -> Result<i64> {
    let (hour, minute, second) = (call.int(first)?, call.int(first + 1)?, call.float(first + 2)?);
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let micros = is_valid.then(|| hour * HOUR + minute * MINUTE + (second * 1e6).round() as i64);
    micros
        .filter(|micros| *micros <= DAY)
        .ok_or_else(|| err!(DATETIME_FIELD_OVERFLOW, "time field value out of range: {hour}:{minute:02}:{second:02}"))
}

fn seconds_to_micros(seconds: f64, type_name: &str) -> Result<i128> {
    if seconds.abs() < 1e18 { Ok((seconds * 1e6).round_ties_even() as i128) } else { Err(out_of_range(type_name)) }
}

fn register_constructors(registry: &mut Registry) {
    fn make_timestamp(call: &Call) -> Result<i64> {
        timestamp_at(make_days(call)?, make_time(call, 3)?)
    }
    registry.scalar("make_date(int4, int4, int4) date", |call| Ok(Value::Date(checked_date(make_days(call)?)?)));
    registry.scalar("make_time(int4, int4, float8) time", |call| make_time(call, 0).map(Value::Time));
    registry.scalar("make_timestamp(int4, int4, int4, int4, int4, float8) timestamp", |call| {
        make_timestamp(call).map(Value::Timestamp)
    });
    registry
        .scalar("make_timestamptz(int4, int4, int4, int4, int4, float8, text?) timestamptz", |call| {
            let local = make_timestamp(call)?;
            let named = call.optional_text(6).map(Zone::find_or_offset).transpose()?;
            named.as_ref().unwrap_or(&call.context.zone).to_instant(local).map(Value::TimestampTz)
        })
        .stable();
    registry.scalar("make_interval(int4?, int4?, int4?, int4?, int4?, int4?, float8?) interval", |call| {
        let [years, months, weeks, days, hours, minutes] =
            std::array::from_fn(|index| i128::from(call.optional_int(index).unwrap_or(0)));
        let seconds = seconds_to_micros(call.arguments.get(6).map_or(Ok(0.0), Value::as_float)?, "interval")?;
        Ok(Interval::new(years * 12 + months, weeks * 7 + days, (hours * 60 + minutes) * 60_000_000 + seconds)?.into())
    });
    registry.scalar("to_timestamp(float8) timestamptz", |call| match call.float(0)? {
        seconds if seconds.is_infinite() => Ok(Value::TimestampTz(seconds as i64)),
        seconds => checked_timestamp(seconds_to_micros(seconds + (UNIX_EPOCH / SECOND) as f64, "timestamp")?)
            .map(Value::TimestampTz),
    });
}

fn register_functions(registry: &mut Registry) {
    registry.scalars(&["timezone(text, timestamptz) timestamp", "timezone(interval, timestamptz) timestamp"], |call| {
        zone_of(call.value(0))?.to_local(call.micros(1)?).map(Value::Timestamp)
    });
    registry.scalars(&["timezone(text, timestamp) timestamptz", "timezone(interval, timestamp) timestamptz"], |call| {
        zone_of(call.value(0))?.to_instant(call.micros(1)?).map(Value::TimestampTz)
    });
    registry.scalar("age(timestamp, timestamp) interval", |call| age(local(call, 0)?, local(call, 1)?));
    registry.scalar("age(timestamptz, timestamptz) interval", |call| age(local(call, 0)?, local(call, 1)?)).stable();
    for signature in ["age(timestamp) interval", "age(timestamptz) interval"] {
        registry.scalar(signature, |call| age(local_now(call)?.div_euclid(DAY) * DAY, local(call, 0)?)).stable();
    }
    registry.scalars(&["isfinite(date) bool", "isfinite(timestamp) bool", "isfinite(timestamptz) bool"], |call| {
        Ok(is_finite(local(call, 0)?).into())
    });
    registry.scalar("isfinite(interval) bool", |_| Ok(true.into()));
    registry.scalar("justify_hours justify_days justify_interval(interval) interval", justify);
    let bins = [
        "date_bin(interval, timestamp, timestamp) timestamp",
        "date_bin(interval, timestamptz, timestamptz) timestamptz",
    ];
    registry.scalars(&bins, date_bin);
    for signature in [
        "overlaps(element, element, element, element) bool",
        "overlaps(time, interval, time, interval) bool",
        "overlaps(time, interval, time, time) bool",
        "overlaps(time, time, time, interval) bool",
        "overlaps(timestamp, interval, timestamp, interval) bool",
        "overlaps(timestamp, interval, timestamp, timestamp) bool",
        "overlaps(timestamp, timestamp, timestamp, interval) bool",
        "overlaps(timestamptz, interval, timestamptz, timestamptz) bool",
        "overlaps(timestamptz, timestamptz, timestamptz, interval) bool",
        "overlaps(timestamptz, interval, timestamptz, interval) bool",
    ] {
        registry.scalar(signature, overlaps).takes_nulls().stable();
    }
    registry.set("generate_series(timestamp, timestamp, interval) timestamp", series);
    registry.set("generate_series(timestamptz, timestamptz, interval) timestamptz", series).stable();
}

pub(super) fn zone_of(value: &Value) -> Result<Zone> {
    match value {
        Value::Interval(offset) if offset.months != 0 || offset.days != 0 => {
            Err(err!(INVALID_PARAMETER_VALUE, "interval time zone \"{offset}\" must not include months or days"))
        }
        Value::Interval(offset) if offset.span().abs() <= DAY.into() => Ok(Zone::fixed(offset.span() as i64 / SECOND)),
        Value::Interval(offset) => {
            Err(err!(INVALID_PARAMETER_VALUE, "interval time zone \"{offset}\" is out of range"))
        }
        _ => Zone::find(value.as_str()?),
    }
}

/// Subtracts field by field, borrowing days from the earlier date's month.
fn age(end: i64, start: i64) -> Result<Value> {
    let (later, earlier) = (finite(end)?.max(finite(start)?), end.min(start));
    let [to, from] = [later, earlier].map(|timestamp| CalendarDate::from_days(timestamp.div_euclid(DAY)));
    let time = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
    let days = to.day - from.day - i64::from(time < 0);
    let months = (to.year - from.year) * 12 + to.month - from.month - i64::from(days < 0);
    let days = if days < 0 { days + from.days_in_month() } else { days };
    let age = Interval::new(months.into(), days.into(), time.rem_euclid(DAY).into())?;
    Ok(if end < start { age.negate()? } else { age }.into())
}

fn justify(call: &Call) -> Result<Value> {
    let (interval, day) = (call.interval(0)?, i128::from(DAY));
    let (months, days, micros) = interval.parts();
    let (span, time, calendar_days) = (interval.span(), days * day + micros, months * 30 + days);
    let (months, days, micros) = match call.name {
        "justify_hours" => (months, time / day, time % day),
        "justify_days" => (calendar_days / 30, calendar_days % 30, micros),
        _ => (span / day / 30, span / day % 30, span % day),
    };
    Ok(Interval::new(months, days, micros)?.into())
}

fn date_bin(call: &Call) -> Result<Value> {
    let (stride, source, origin) = (call.interval(0)?, call.micros(1)?, finite(call.micros(2)?)?);
    if stride.months != 0 {
        return Err(err!(
            FEATURE_NOT_SUPPORTED,
            "timestamps cannot be binned into intervals containing months or years"
        ));
    }
    if stride.span() <= 0 {
        return Err(err!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero"));
    }
    if is_finite(source) && source.checked_sub(origin).is_none() {
        return Err(out_of_range("interval"));
    }
    let excess = (i128::from(source) - i128::from(origin)).rem_euclid(stride.span());
    Ok(timestamp(call, if is_finite(source) { checked_timestamp(i128::from(source) - excess)? } else { source }))
}

fn overlaps(call: &Call) -> Result<Value> {
    // NULL sorts last, so a period with one known end starts there.
    let period = |first: usize| -> Result<[Value; 2]> {
        let mut ends = [call.value(first).clone(), call.value(first + 1).clone()];
        ends[1] = match &ends {
            [start @ Value::Timestamp(at), Value::Interval(length)] => {
                Value::Timestamp(length.add_to(*at, calendar(call, start))?)
            }
            [Value::TimestampTz(at), Value::Interval(length)] => {
                Value::TimestampTz(length.add_to(*at, &call.context.zone)?)
            }
            [Value::Time(at), Value::Interval(length)] => Value::Time((at + length.micros % DAY).rem_euclid(DAY)),
            [Value::Null, Value::Interval(_)] => Value::Null,
            [_, end] => end.clone(),
        };
        ends.sort();
        Ok(ends)
    };
    let mut periods = [period(0)?, period(2)?];
    periods.sort();
    let [[start, end], [later_start, later_end]] = periods;
    let is_open = end.is_null() || later_end.is_null();
    Ok(match later_start {
        Value::Null => Value::Null,
        _ if later_start != start && !end.is_null() && later_start < end => true.into(),
        _ if is_open => Value::Null,
        _ => (later_start == start).into(),
    })
}

fn series(call: &Call) -> Result<Rows> {
    let (start, stop, step) = (finite(call.micros(0)?)?, call.micros(1)?, call.interval(2)?);
    if step.span() == 0 {
        return Err(zero_step());
    }
    let (zone, ascends) = (calendar(call, call.value(0)).clone(), step.span() > 0);
    let wrap = if call.result.base == Base::TimestampTz { Value::TimestampTz } else { Value::Timestamp };
    let values = std::iter::successors(Some(start), move |value| step.add_to(*value, &zone).ok());
    column_of(values.take_while(move |value| if ascends { *value <= stop } else { *value >= stop }).map(wrap))
}
