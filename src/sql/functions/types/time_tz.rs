//! Operators and functions on times with zones. `extract` has them among the other times.

use crate::functions::call::Call;
use crate::functions::datetime::zone_of;
use crate::functions::registry::Registry;
use crate::functions::{Coercion, SessionContext};
use henge_base::Result;
use henge_value::datetime::{DAY, SECOND, checked_timestamp, date_to_timestamp, from_unix_micros, is_finite};
use henge_value::types::TimeTz;
use henge_value::{Base, DataType, Interval, Value};

pub fn register(registry: &mut Registry) {
    registry.cast(Base::TimeTz, Base::Time, Coercion::Assignment, |value, _, _| {
        Ok(Value::Time(value.as_datum::<TimeTz>()?.micros))
    });
    registry.cast(Base::Time, Base::TimeTz, Coercion::Implicit, |value, _, context| {
        let (zone, micros) = (&context.zone, value.as_micros()?);
        let local = zone.to_local(now(context))?.div_euclid(DAY) * DAY + micros;
        TimeTz::new(micros, (local - zone.to_instant(local)?) / SECOND).map(Value::boxed)
    });
    registry.cast(Base::TimestampTz, Base::TimeTz, Coercion::Assignment, |value, _, context| {
        time_of(value.as_micros()?, context)
    });

    registry
        .scalar("current_time(int4?) timetz", |call| {
            let typmod = call.optional_int(0).unwrap_or(-1) as i32;
            time_of(now(call.context), call.context)?.fit(DataType { typmod, ..call.result }, true)
        })
        .stable();
    registry.scalar("+(timetz, interval) timetz", |call| moved(time(call, 0)?, call.interval(1)?));
    registry.scalar("+(interval, timetz) timetz", |call| moved(time(call, 1)?, call.interval(0)?));
    registry.scalar("-(timetz, interval) timetz", |call| moved(time(call, 0)?, call.interval(1)?.negate()?));
    registry.scalar("+ timestamptz(date, timetz) timestamptz", |call| on_date(call.date(0)?, time(call, 1)?));
    registry.scalar("+(timetz, date) timestamptz", |call| on_date(call.date(1)?, time(call, 0)?));
    registry.scalar("timezone(interval, timetz) timetz", in_zone);
    registry.scalar("timezone(text, timetz) timetz", in_zone).stable();
}

fn time(call: &Call, index: usize) -> Result<TimeTz> {
    call.value(index).as_datum().copied()
}

fn now(context: &SessionContext) -> i64 {
    from_unix_micros(context.transaction_micros)
}

fn time_of(instant: i64, context: &SessionContext) -> Result<Value> {
    if !is_finite(instant) {
        return Ok(Value::Null);
    }
    TimeTz::new(context.zone.to_local(instant)?.rem_euclid(DAY), context.zone.offset_seconds(instant)).map(Value::boxed)
}

fn moved(time: TimeTz, interval: Interval) -> Result<Value> {
    Ok(Value::boxed(TimeTz { micros: (time.micros + interval.micros % DAY).rem_euclid(DAY), ..time }))
}

fn on_date(date: i32, time: TimeTz) -> Result<Value> {
    match date_to_timestamp(date)? {
        midnight if is_finite(midnight) => {
            checked_timestamp(i128::from(midnight) + i128::from(time.utc_micros())).map(Value::TimestampTz)
        }
        infinite => Ok(Value::TimestampTz(infinite)),
    }
}

/// A zone has the offset that it has now.
fn in_zone(call: &Call) -> Result<Value> {
    let offset = zone_of(call.value(0))?.offset_seconds(now(call.context));
    TimeTz::new((time(call, 1)?.utc_micros() + offset * SECOND).rem_euclid(DAY), offset).map(Value::boxed)
}
