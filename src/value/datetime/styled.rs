//! Dates, timestamps and intervals in the styles that are not the default.

use super::{CalendarDate, DAY, DAY_NAMES, HOUR, Interval, MINUTE, MONTH_NAMES, SECOND, Zone};
use super::{day_of_week, is_finite, is_finite_date, offset_text, write_time};
use crate::{DateOrder, DateStyle, Styles};
use std::fmt::{self, Write};

pub fn write_date(days: i32, styles: Styles, out: &mut impl Write) -> fmt::Result {
    if styles.date == DateStyle::Iso || !is_finite_date(days) {
        return super::write_date(days, out);
    }
    let date = CalendarDate::from_days(days.into());
    write!(out, "{}{}", numbered(date, styles), date.era_suffix())
}

fn numbered(date: CalendarDate, styles: Styles) -> String {
    let (separator, is_day_first) = match styles.date {
        DateStyle::German => ('.', true),
        DateStyle::Sql => ('/', styles.order == DateOrder::DayFirst),
        _ => ('-', styles.order == DateOrder::DayFirst),
    };
    let (first, second) = if is_day_first { (date.day, date.month) } else { (date.month, date.day) };
    format!("{first:02}{separator}{second:02}{separator}{:04}", date.year_of_era())
}

/// With a zone, the timestamp is an instant.
pub fn write_timestamp(timestamp: i64, zone: Option<&Zone>, styles: Styles, out: &mut impl Write) -> fmt::Result {
    if styles.date == DateStyle::Iso || !is_finite(timestamp) {
        return super::write_timestamp(timestamp, zone, false, out);
    }
    let offset = zone.map_or(0, |zone| zone.offset_seconds(timestamp));
    let local = timestamp.saturating_add(offset * SECOND);
    let (date, mut time) = (CalendarDate::from_days(local.div_euclid(DAY)), String::new());
    write_time(local.rem_euclid(DAY) as u64, &mut time)?;

    let weekday = &DAY_NAMES[day_of_week(date.days()) as usize][..3];
    let (month, day, year) = (&MONTH_NAMES[date.month as usize - 1][..3], date.day, date.year_of_era());
    match (styles.date, styles.order) {
        (DateStyle::Postgres, DateOrder::DayFirst) => write!(out, "{weekday} {day:02} {month} {time} {year:04}")?,
        (DateStyle::Postgres, _) => write!(out, "{weekday} {month} {day:02} {time} {year:04}")?,
        _ => write!(out, "{} {time}", numbered(date, styles))?,
    }
    match zone.map(|zone| zone.abbreviation(timestamp).0) {
        Some(name) if name.is_empty() => write!(out, " {}", offset_text(offset, false))?,
        Some(name) => write!(out, " {name}")?,
        None => {}
    }
    out.write_str(date.era_suffix())
}

/// `4:05:06`, without a sign.
fn clock(micros: i64) -> String {
    let mut text = String::new();
    write_time(micros.unsigned_abs(), &mut text).expect("a String takes any text");
    text.strip_prefix('0').unwrap_or(&text).to_owned()
}

/// If the first part is negative, the whole is written as the opposite of one that is not.
pub fn write_verbose(interval: Interval, out: &mut impl Write) -> fmt::Result {
    let (months, days, micros) = (i64::from(interval.months), i64::from(interval.days), interval.micros);
    let whole = [months / 12, months % 12, days, micros / HOUR, micros % HOUR / MINUTE];
    let Some(first) = whole.into_iter().chain([micros % MINUTE]).find(|count| *count != 0) else {
        return out.write_str("@ 0");
    };

    out.write_char('@')?;
    for (count, unit) in whole.into_iter().zip(["year", "mon", "day", "hour", "min"]) {
        match count * first.signum() {
            0 => {}
            1 => write!(out, " 1 {unit}")?,
            count => write!(out, " {count} {unit}s")?,
        }
    }
    let seconds = micros % MINUTE * first.signum();
    if seconds != 0 {
        write!(out, " {} sec{}", seconds as f64 / SECOND as f64, if seconds.abs() == SECOND { "" } else { "s" })?;
    }
    out.write_str(if first < 0 { " ago" } else { "" })
}

/// SQL has one sign for an interval, and either months or days and time. Any other interval gets all three parts.
pub fn write_standard(interval: Interval, out: &mut impl Write) -> fmt::Result {
    let (months, days, micros) = (i64::from(interval.months), i64::from(interval.days), interval.micros);
    let (year_month, time) = (format!("{}-{}", months.abs() / 12, months.abs() % 12), clock(micros));
    let minus = if months < 0 || days < 0 || micros < 0 { "-" } else { "" };
    match (months, days, micros) {
        (0, 0, 0) => out.write_char('0'),
        (_, 0, 0) => write!(out, "{minus}{year_month}"),
        (0, 0, _) => write!(out, "{minus}{time}"),
        (0, _, _) if days.signum() * micros.signum() >= 0 => write!(out, "{days} {time}"),
        _ => {
            let sign = |count: i64| if count < 0 { '-' } else { '+' };
            write!(out, "{}{year_month} {days:+} {}{time}", sign(months), sign(micros))
        }
    }
}
