//! Time zones. The rules are those built into the program, so that all nodes agree.

use super::abbreviations::{self, Meaning};
use super::tokens::{Fault, integer, utc_offset};
use super::{DAY, DAYS_IN_400_YEARS, SECOND, UNIX_EPOCH, checked_timestamp, is_finite};
use crate::Text;
use henge_base::{Error, Result, err};
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use std::sync::LazyLock;

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

const OFFSET_SECONDS_MAX: i64 = 24 * 3600;
/// When summer time begins and ends in a POSIX zone that does not say.
const DEFAULT_SUMMER_RULE: &str = ",M3.2.0,M11.1.0";
/// Bounds the search for an abbreviation among a zone's changes, which summer time makes endless.
const CHANGES_SEARCHED_MAX: usize = 100;

/// A time zone. Cheap to clone; the default is UTC.
#[derive(Clone, Debug)]
pub struct Zone {
    name: Text,
    rules: Rules,
}

#[derive(Clone, Debug)]
enum Rules {
    Fixed {
        seconds_east: i64,
    },
    Changing(TimeZone),
    /// The name is an abbreviation, such as `MSK`, and means what it meant in this zone at the time.
    Abbreviated(TimeZone),
}

impl Default for Zone {
    fn default() -> Self {
        Self::UTC
    }
}

pub(super) fn unknown_zone(name: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized")
}

/// Cuts a POSIX zone without summer time, such as `UTC+3` or `<-07:30>+07:30`, into its abbreviation and offset.
fn split_posix(name: &str) -> (&str, &str) {
    let quoted = name.strip_prefix('<').and_then(|rest| rest.split_once('>'));
    quoted.unwrap_or(name.split_at(name.find(|each: char| !each.is_ascii_alphabetic()).unwrap_or(name.len())))
}

/// Seconds west of Greenwich, from `3` or `-05:30`. POSIX has no `hhmm`: `+0200` would be two hundred hours.
fn posix_offset(text: &str) -> Option<i64> {
    let mut parts = text.strip_prefix(['+', '-']).unwrap_or(text).split(':').map(|part| integer(part).ok());
    let (hours, minutes, seconds) =
        (parts.next()??, parts.next().unwrap_or(Some(0))?, parts.next().unwrap_or(Some(0))?);
    let total = hours * 3600 + minutes * 60 + seconds;
    let is_valid = minutes < 60 && seconds < 60 && total <= OFFSET_SECONDS_MAX && parts.next().is_none();
    is_valid.then_some(if text.starts_with('-') { -total } else { total })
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

    /// A value of the `TimeZone` setting, where a plain number is hours east of Greenwich. So is `INTERVAL '-08:00'`.
    pub fn parse(name: &str) -> Result<Self> {
        if let Some((_, quoted)) = name.split_at_checked(8).filter(|(word, _)| word.eq_ignore_ascii_case("interval")) {
            let offset = super::Interval::parse(quoted.trim().trim_matches('\''), super::IntervalFields::ALL).ok();
            let offset = offset.filter(|it| (it.months, it.days) == (0, 0) && (-DAY..=DAY).contains(&it.micros));
            return offset
                .map(|offset| Self::fixed(offset.micros / SECOND))
                .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{name}\""));
        }
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() <= 24.0);
        hours
            .map(|hours| Self::fixed((hours * 3600.0) as i64))
            .or_else(|| Self::by_name(name))
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{name}\""))
    }

    /// For reading one text, which needs no name for its offset.
    pub(super) fn unnamed(seconds_east: i64) -> Self {
        Self { name: Text::default(), rules: Rules::Fixed { seconds_east } }
    }

    /// A zone named by AT TIME ZONE, where abbreviations come first and a plain number counts westward.
    pub fn find(name: &str) -> Result<Self> {
        Self::by_abbreviation(name).or_else(|| Self::by_name(name)).ok_or_else(|| unknown_zone(name))
    }

    /// A zone as it would be written after a time, where `+05:30` is east of Greenwich.
    pub fn find_or_offset(name: &str) -> Result<Self> {
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(unknown_zone(name).with_hint("A numeric time zone must begin with \"-\" or \"+\"."));
        }
        match name.strip_prefix(['+', '-']).map(|rest| utc_offset(name.starts_with('-'), rest)) {
            Some(Ok(seconds_east)) => Ok(Self::fixed(seconds_east)),
            Some(Err(Fault::OffsetOutOfRange)) => {
                Err(err!(INVALID_PARAMETER_VALUE, "numeric time zone \"{name}\" out of range"))
            }
            Some(Err(_)) => Err(unknown_zone(name)),
            None => Self::find(name),
        }
    }

    pub(super) fn by_abbreviation(name: &str) -> Option<Self> {
        let (name, meaning) = abbreviations::find(name)?;
        let rules = match meaning {
            Meaning::MinutesEast(minutes) => Rules::Fixed { seconds_east: minutes * 60 },
            Meaning::AsInZone(zone) => Rules::Abbreviated(DATABASE.get(zone).ok()?),
        };
        Some(Self { name: Text::new_static(name), rules })
    }

    pub(super) fn by_name(name: &str) -> Option<Self> {
        if name.eq_ignore_ascii_case("utc") {
            return Some(Self::UTC);
        }
        let posix = || TimeZone::posix(name).or_else(|_| TimeZone::posix(&format!("{name}{DEFAULT_SUMMER_RULE}")));
        if let Ok(rules) = DATABASE.get(name).or_else(|_| posix()) {
            // The database answers to `Etc/Unknown` with a stand-in for UTC.
            let name = rules.iana_name().unwrap_or(name).into();
            return (!rules.is_unknown()).then_some(Self { name, rules: Rules::Changing(rules) });
        }
        let seconds_west = posix_offset(split_posix(name).1)?;
        Some(Self { name: name.into(), rules: Rules::Fixed { seconds_east: -seconds_west } })
    }

    /// Whether its offset has always been the same.
    pub(super) fn is_fixed(&self) -> bool {
        match &self.rules {
            Rules::Fixed { .. } => true,
            Rules::Changing(rules) => {
                rules.following(jiff::Timestamp::UNIX_EPOCH).next().is_none()
                    && rules.preceding(jiff::Timestamp::UNIX_EPOCH).next().is_none()
            }
            Rules::Abbreviated(_) => false,
        }
    }

    /// What this abbreviation last meant in its zone, or else what it first meant. Most of them no longer occur in
    /// the zones' rules, and stand for the zone's time.
    fn abbreviated_offset(&self, rules: &TimeZone, instant: i64) -> i64 {
        let at = comparable_instant(instant);
        let current = rules.to_offset_info(at);
        if current.abbreviation() == self.name {
            return current.offset().seconds().into();
        }
        let earlier = rules.preceding(at).take(CHANGES_SEARCHED_MAX);
        let mut changes = earlier.chain(rules.following(at).take(CHANGES_SEARCHED_MAX));
        let nearest = changes.find(|change| change.abbreviation() == self.name);
        nearest.map_or(current.offset(), |change| change.offset()).seconds().into()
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
            Rules::Abbreviated(rules) => self.abbreviated_offset(rules, instant),
        }
    }

    /// What the zone is called at that instant, and whether it is on summer time.
    pub fn abbreviation(&self, instant: i64) -> (String, bool) {
        match &self.rules {
            Rules::Fixed { .. } | Rules::Abbreviated(_) => (split_posix(&self.name).0.to_owned(), false),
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
            Rules::Changing(rules) => local_offset(rules, local),
            Rules::Abbreviated(rules) => {
                self.abbreviated_offset(rules, local.saturating_sub(local_offset(rules, local) * SECOND))
            }
        };
        shifted(local, -offset)
    }
}

fn local_offset(rules: &TimeZone, local: i64) -> i64 {
    let shown = TimeZone::UTC.to_datetime(comparable_instant(local));
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { after: offset, .. }) = rules.to_ambiguous_timestamp(shown).offset();
    offset.seconds().into()
}

fn shifted(timestamp: i64, seconds: i64) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    checked_timestamp(i128::from(timestamp) + i128::from(seconds * SECOND))
}
