//! Time zones. The rules are those built into the program, so that all nodes agree.

use super::{DAY, DAYS_IN_400_YEARS, SECOND, UNIX_EPOCH, checked_timestamp, is_finite};
use crate::Text;
use henge_base::{Result, err};
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use std::sync::LazyLock;

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

const OFFSET_SECONDS_MAX: i64 = 24 * 3600;

/// Minutes east of Greenwich.
#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, i64)] = &[
    ("UTC", 0), ("Z", 0), ("GMT", 0), ("UT", 0), ("ZULU", 0), ("WET", 0), ("BST", 60), ("CET", 60), ("WAT", 60),
    ("CEST", 120), ("EET", 120), ("IST", 120), ("SAST", 120), ("EEST", 180), ("EAT", 180), ("MSK", 180),
    ("HKT", 480), ("SGT", 480), ("AWST", 480), ("JST", 540), ("KST", 540), ("ACST", 570), ("AEST", 600),
    ("AEDT", 660), ("NZST", 720), ("NZDT", 780), ("BRT", -180), ("ADT", -180), ("NST", -210), ("AST", -240),
    ("EDT", -240), ("EST", -300), ("CDT", -300), ("CST", -360), ("MDT", -360), ("MST", -420), ("PDT", -420),
    ("PST", -480), ("AKDT", -480), ("AKST", -540), ("HST", -600),
];

/// A time zone. Cheap to clone; the default is UTC.
#[derive(Clone, Debug)]
pub struct Zone {
    name: Text,
    rules: Rules,
}

#[derive(Clone, Debug)]
enum Rules {
    Fixed { seconds_east: i64 },
    Changing(TimeZone),
}

impl Default for Zone {
    fn default() -> Self {
        Self::UTC
    }
}

/// Reads `+5`, `-05:30` or `+0530` as signed seconds.
pub(super) fn parse_offset(text: &str) -> Option<i64> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number = |part: &str| part.parse::<u16>().ok().map(i64::from);
    let mut parts = digits.split(':');
    let (hours, minutes) = match (number(parts.next()?)?, parts.next()) {
        (packed, None) if digits.len() > 2 => (packed / 100, packed % 100),
        (hours, minutes) => (hours, minutes.map_or(Some(0), number)?),
    };
    let seconds = parts.next().map_or(Some(0), number)?;
    let total = hours * 3600 + minutes * 60 + seconds;
    let valid = minutes < 60 && seconds < 60 && total <= OFFSET_SECONDS_MAX && parts.next().is_none();
    valid.then_some(if text.starts_with('-') { -total } else { total })
}

/// Moves a time into jiff's range by whole cycles of the calendar, over which zones' rules repeat.
fn comparable_instant(timestamp: i64) -> jiff::Timestamp {
    let cycle = DAYS_IN_400_YEARS * DAY;
    let nearer = if timestamp > 2 * cycle { timestamp % cycle + cycle } else { timestamp.max(-2 * cycle) };
    jiff::Timestamp::from_second((nearer - UNIX_EPOCH).div_euclid(SECOND)).unwrap_or_default()
}

impl Zone {
    pub const UTC: Self = Self { name: Text::new_inline("UTC"), rules: Rules::Fixed { seconds_east: 0 } };

    pub fn fixed(seconds_east: i64) -> Self {
        let name = format!("<{}>{}", super::offset_text(seconds_east, false), super::offset_text(-seconds_east, false));
        Self { name: name.into(), rules: Rules::Fixed { seconds_east } }
    }

    /// A value of the `TimeZone` setting, where a plain number is hours east of Greenwich.
    pub fn parse(name: &str) -> Result<Self> {
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() <= 24.0);
        hours
            .map(|hours| Self::fixed((hours * 3600.0) as i64))
            .or_else(|| Self::by_name(name))
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{name}\""))
    }

    /// A zone named in a literal or by AT TIME ZONE, where abbreviations come first.
    pub fn find(name: &str) -> Result<Self> {
        let known = ABBREVIATIONS.iter().find(|(abbreviation, _)| abbreviation.eq_ignore_ascii_case(name));
        known
            .map(|(name, minutes)| Self { name: Text::new(name), rules: Rules::Fixed { seconds_east: minutes * 60 } })
            .or_else(|| Self::by_name(name))
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
    }

    fn by_name(name: &str) -> Option<Self> {
        if name.eq_ignore_ascii_case("utc") {
            return Some(Self::UTC);
        }
        if let Ok(rules) = DATABASE.get(name).or_else(|_| TimeZone::posix(name)) {
            return Some(Self { name: rules.iana_name().unwrap_or(name).into(), rules: Rules::Changing(rules) });
        }
        // POSIX offsets, such as UTC+3 and <-07:30>+07:30, count westward.
        let quoted = name.strip_prefix('<').and_then(|rest| rest.split_once('>')).map(|(_, offset)| offset);
        let seconds_west =
            parse_offset(quoted.unwrap_or(name.trim_start_matches(|it: char| it.is_ascii_alphabetic())))?;
        Some(Self { name: name.into(), rules: Rules::Fixed { seconds_east: -seconds_west } })
    }

    /// The names of all known zones.
    pub fn names() -> Vec<String> {
        DATABASE.available().map(|name| name.to_string()).collect()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Seconds east of Greenwich at that instant.
    pub fn offset_seconds(&self, instant: i64) -> i64 {
        match &self.rules {
            Rules::Fixed { seconds_east } => *seconds_east,
            Rules::Changing(rules) => rules.to_offset(comparable_instant(instant)).seconds().into(),
        }
    }

    /// What the zone is called at that instant, and whether it is on summer time.
    pub fn abbreviation(&self, instant: i64) -> (String, bool) {
        match &self.rules {
            Rules::Fixed { seconds_east: 0 } => (self.name.to_string(), false),
            Rules::Fixed { seconds_east } => (super::offset_text(*seconds_east, false), false),
            Rules::Changing(rules) => {
                let info = rules.to_offset_info(comparable_instant(instant));
                (info.abbreviation().to_owned(), info.dst().is_dst())
            }
        }
    }

    /// What clocks here show at that instant.
    pub fn to_local(&self, instant: i64) -> Result<i64> {
        shifted(instant, self.offset_seconds(instant))
    }

    /// When clocks here show that time. If they skip or repeat it, this is the later candidate.
    pub fn to_instant(&self, local: i64) -> Result<i64> {
        let offset = match &self.rules {
            Rules::Fixed { seconds_east } => *seconds_east,
            Rules::Changing(rules) => {
                let shown = TimeZone::UTC.to_datetime(comparable_instant(local));
                let (AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Gap { before: offset, .. }
                | AmbiguousOffset::Fold { after: offset, .. }) = rules.to_ambiguous_timestamp(shown).offset();
                offset.seconds().into()
            }
        };
        shifted(local, -offset)
    }
}

fn shifted(timestamp: i64, seconds: i64) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    checked_timestamp(i128::from(timestamp) + i128::from(seconds * SECOND))
}
