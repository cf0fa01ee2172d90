//! Rows as of a timestamp.
//!
//! A row's newest version sits under its plain key, so that reading it is one point lookup. A deleted
//! row leaves a tombstone there, which lets scans of the past and commit checks find it. Older versions
//! sit in the history column, newest first. Both are written in one batch, so a reader that sees a
//! version finds its predecessor without needing a snapshot.

use crate::engine::STEPS_PER_SEEK;
use crate::key::{ANY_TABLE, group_of, prefix_end, table_of};
use crate::skipper::Skipper;
use crate::{Batch, Column, Cursor, DeletedRanges, GroupKey, Key, KeyRange, Seeker, StorageEngine};
use bytes::{Buf, Bytes};
use henge_base::{Result, ShardId, Timestamp};
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow;

pub const TIMESTAMP_BYTES: usize = 8;
const HEADER_BYTES: usize = TIMESTAMP_BYTES + 1;

/// With fewer keys, opening a cursor costs more than it saves.
pub const NEARBY_KEYS_MIN: usize = 4;

/// A scan that has taken to seeking tries stepping again this often.
const SEEKS_PER_TRIAL: usize = 16;

/// A read that is further behind than this many versions of a row seeks in the history.
const RECENT_VERSIONS_MAX: usize = 64;

/// The default is that of a row that never existed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub written_at: Timestamp,
    pub value: Option<Bytes>,
}

impl Version {
    fn decode(mut stored: Bytes) -> Self {
        let written_at = leading_timestamp(&stored);
        let value = (!is_tombstone(&stored)).then(|| {
            stored.advance(HEADER_BYTES);
            stored
        });
        Self { written_at, value }
    }

    /// Equal for two reads of a key that must give the same row. All absences are alike, because
    /// tombstones expire.
    pub fn stamp(&self) -> Timestamp {
        if self.value.is_some() { self.written_at } else { Timestamp::ZERO }
    }
}

pub fn leading_timestamp(stored: &[u8]) -> Timestamp {
    Timestamp(stored.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes)))
}

pub fn is_tombstone(stored: &[u8]) -> bool {
    stored.get(TIMESTAMP_BYTES) != Some(&1)
}

pub(crate) fn header(written_at: Timestamp, value: &Option<Bytes>) -> [u8; HEADER_BYTES] {
    let mut header = [u8::from(value.is_some()); HEADER_BYTES];
    header[..TIMESTAMP_BYTES].copy_from_slice(&written_at.0.to_be_bytes());
    header
}

/// Replaces `old`, which the leader looked up, so that replicas apply without reading.
pub fn write(batch: &mut Batch, key: &Key, at: Timestamp, new: &Option<Bytes>, old: &Version) {
    let key = key.as_bytes();
    batch.put(Column::Rows, &[key], &[&header(at, new), new.as_deref().unwrap_or_default()]);
    if old.written_at != Timestamp::ZERO {
        let value =
            [&at.0.to_be_bytes()[..], &header(old.written_at, &old.value), old.value.as_deref().unwrap_or_default()];
        batch.put(Column::History, &[key, &(!old.written_at.0).to_be_bytes()], &value);
    }
}

pub fn newest(engine: &dyn StorageEngine, key: &[u8]) -> Result<Version> {
    Ok(engine.get(Column::Rows, key)?.map(Version::decode).unwrap_or_default())
}

pub fn get(engine: &dyn StorageEngine, key: &[u8], at: Timestamp) -> Result<Version> {
    match newest(engine, key)? {
        version if version.written_at <= at => Ok(version),
        newer => before(engine, key, newer.written_at, at),
    }
}

/// For keys of one group. Stepping from one to the next costs a fraction of a lookup.
pub fn get_nearby<'key>(
    engine: &dyn StorageEngine,
    keys: impl Iterator<Item = &'key Key>,
    at: Timestamp,
) -> Result<Vec<Version>> {
    let mut keys: Vec<_> = keys.map(Key::as_bytes).zip(0..).collect();
    keys.sort_unstable();
    let Some((first, _)) = keys.first() else { return Ok(Vec::new()) };
    let (mut rows, mut versions) = (engine.rows_of(group_of(first)), vec![Version::default(); keys.len()]);
    for (key, index) in keys {
        versions[index] = match rows.find(key)? {
            Some(stored) if leading_timestamp(stored) <= at => Version::decode(Bytes::copy_from_slice(stored)),
            Some(newer) => before(engine, key, leading_timestamp(newer), at)?,
            None => Version::default(),
        };
    }
    Ok(versions)
}

/// The version at `at` of a row that was last written later, at `written_at`.
fn before(engine: &dyn StorageEngine, key: &[u8], written_at: Timestamp, at: Timestamp) -> Result<Version> {
    match shortly_before(engine, key, written_at, at) {
        Some(version) => Ok(version),
        None => superseded(&mut engine.seeker(Column::History), key, at),
    }
}

/// Likewise, if the engine has every version in between at hand.
fn shortly_before(engine: &dyn StorageEngine, key: &[u8], mut written_at: Timestamp, at: Timestamp) -> Option<Version> {
    for _ in 0..RECENT_VERSIONS_MAX {
        let version = Version::decode(engine.recently_replaced(key, written_at)?.slice(TIMESTAMP_BYTES..));
        if version.written_at <= at {
            return Some(version);
        }
        written_at = version.written_at;
    }
    None
}

fn superseded(history: &mut Seeker, key: &[u8], at: Timestamp) -> Result<Version> {
    let found = history(&[key, &(!at.0).to_be_bytes()].concat(), &[key, &[0xff; TIMESTAMP_BYTES + 1]].concat())?;
    // A version that was replaced by `at` is found only if its successor, a tombstone, has expired.
    let found = found.filter(|stored| leading_timestamp(stored) > at);
    Ok(found.map(|stored| Version::decode(stored.slice(TIMESTAMP_BYTES..))).unwrap_or_default())
}

/// Visits every version that is kept of the rows in `range`, which must be a prefix, with the time at which it was
/// replaced, or `Timestamp::MAX`.
pub fn visit_all(
    engine: &dyn StorageEngine,
    range: &KeyRange,
    mut visit: impl FnMut(Key, Version, Timestamp) -> Result<()>,
) -> Result<()> {
    for (column, extra) in [(Column::Rows, 0), (Column::History, TIMESTAMP_BYTES)] {
        let mut cursor = engine.cursor(column);
        cursor.seek(&range.start);
        while let Some((key, stored)) = cursor.pair()?.filter(|(key, _)| range.spans(key)) {
            let replaced_at = if column == Column::Rows { Timestamp::MAX } else { leading_timestamp(stored) };
            let version = Version::decode(Bytes::copy_from_slice(&stored[extra..]));
            visit(Key::from_bytes(&key[..key.len() - extra]), version, replaced_at)?;
            cursor.next();
        }
    }
    Ok(())
}

/// Visits the newest versions in `range`, or else the `superseded` ones. `visit` gets `None` for each step over other
/// tables' rows. If it breaks, this returns the part of the range that is left.
pub fn visit_stored(
    engine: &dyn StorageEngine,
    range: &KeyRange,
    superseded: bool,
    mut visit: impl FnMut(Option<(Key, Version)>) -> ControlFlow<()>,
) -> Result<Option<KeyRange>> {
    let (column, extra) = if superseded { (Column::History, TIMESTAMP_BYTES) } else { (Column::Rows, 0) };
    let mut cursor = engine.cursor(column);
    cursor.seek(&range.start);
    while let Some((stored_key, stored)) = cursor.pair()?.filter(|(key, _)| range.spans(key)) {
        let key = Key::from_bytes(&stored_key[..stored_key.len() - extra]);
        if range.has_table_of(&key) {
            let version = Version::decode(Bytes::copy_from_slice(&stored[extra..]));
            if visit(Some((key, version))).is_break() {
                return Ok(Some(range.beyond(stored_key, false)));
            }
            cursor.next();
        } else {
            let start = next_candidate(key.as_bytes(), range, false);
            if visit(None).is_break() {
                return Ok(Some(KeyRange { start, ..range.clone() }).filter(|rest| !rest.is_empty()));
            }
            cursor.seek(&start);
        }
    }
    Ok(None)
}

/// Visits ranges of rows as of one timestamp.
pub struct Scanner<'engine> {
    engine: &'engine dyn StorageEngine,
    /// With the shard that it is good for.
    rows: Option<(ShardId, Box<dyn Cursor + 'engine>)>,
    /// With the renewals that `rows` had had when it was made.
    history: Option<(u64, Seeker<'engine>)>,
    at: Timestamp,
    /// Tombstones up to this time need not be visited.
    skips_through: Timestamp,
    /// The engine's count of writes before any cursor was made.
    writes_seen: u64,
}

impl<'engine> Scanner<'engine> {
    pub fn new(engine: &'engine dyn StorageEngine, at: Timestamp) -> Self {
        Self::within(engine, None, at)
    }

    /// It is quicker if all the ranges are known to lie in one group.
    pub fn within(engine: &'engine dyn StorageEngine, group: Option<&GroupKey>, at: Timestamp) -> Self {
        let writes_seen = engine.deleted_ranges().map_or(0, DeletedRanges::writes);
        let rows = group.map(|group| (group.shard(), engine.rows_of(group.as_bytes())));
        Self { engine, rows, history: None, at, skips_through: Timestamp::ZERO, writes_seen }
    }

    /// Lets scans leave out rows that had been deleted by `time`.
    pub fn skipping_deleted(self, time: Timestamp) -> Self {
        Self { skips_through: time.min(self.at), ..self }
    }

    /// Gives `visit` each key, when its version was written, and its value unless it is absent.
    /// If `visit` breaks, returns the part of the range that is left.
    pub fn scan(
        &mut self,
        range: &KeyRange,
        reverse: bool,
        mut visit: impl FnMut(&[u8], Timestamp, Option<&[u8]>) -> ControlFlow<()>,
    ) -> Result<Option<KeyRange>> {
        if self.rows.take_if(|(shard, _)| *shard != range.shard()).is_some() {
            self.history = None;
        }
        let (_, rows) = self.rows.get_or_insert_with(|| (range.shard(), self.engine.rows_in(range.shard())));
        if reverse {
            rows.seek_before(&range.end)
        } else {
            rows.seek(&range.start)
        }
        let known = self.engine.deleted_ranges().filter(|_| range.table != ANY_TABLE);
        let mut skipper = known.map(|known| Skipper::new(known, range, reverse, self.skips_through, self.writes_seen));

        // A long run of another table's rows in one group foretells one in the next, which is then not stepped into.
        let (mut strangers, mut steps_max, mut seeks) = (0, STEPS_PER_SEEK, 0_usize);
        while let Some((key, stored)) = rows.pair()?.filter(|(key, _)| range.spans(key)) {
            if range.table == ANY_TABLE || table_of(key) == range.table {
                strangers = 0;
                let written_at = leading_timestamp(stored);
                if let Some(target) = skipper.as_mut().and_then(|it| it.meet(key, written_at, is_tombstone(stored))) {
                    let is_past_range = if reverse { *target <= *range.start } else { *target >= *range.end };
                    if is_past_range {
                        break;
                    }
                    if reverse {
                        rows.seek_before(target)
                    } else {
                        rows.seek(target)
                    }
                    continue;
                }
                let flow = if written_at <= self.at {
                    visit(key, written_at, (!is_tombstone(stored)).then(|| &stored[HEADER_BYTES..]))
                } else if let Some(version) = shortly_before(self.engine, key, written_at, self.at) {
                    visit(key, version.written_at, version.value.as_deref())
                } else {
                    // A cursor on the history from before this version was read may lack its predecessor.
                    self.history.take_if(|(renewals, _)| *renewals != rows.renewals());
                    let (_, history) =
                        self.history.get_or_insert_with(|| (rows.renewals(), self.engine.seeker(Column::History)));
                    let version = superseded(history, key, self.at)?;
                    visit(key, version.written_at, version.value.as_deref())
                };
                if flow.is_break() {
                    return Ok(Some(range.beyond(key, reverse)));
                }
            } else {
                strangers += 1;
            }
            if strangers > steps_max {
                seeks += 1;
                (strangers, steps_max) = (0, if seeks.is_multiple_of(SEEKS_PER_TRIAL) { STEPS_PER_SEEK } else { 0 });
                let target = next_candidate(key, range, reverse);
                if reverse { rows.seek_before(&target) } else { rows.seek(&target) }
            } else if reverse {
                rows.previous();
            } else {
                rows.next();
            }
        }
        Ok(None)
    }

    /// Whether any row in `range` changed after `since`, up to the scanner's time.
    pub fn changed(&mut self, range: &KeyRange, since: Timestamp) -> Result<bool> {
        let stop_at_change = |_: &[u8], written_at, _: Option<&[u8]>| {
            if written_at > since { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let skips_through = std::mem::replace(&mut self.skips_through, since.min(self.at));
        let rest = self.scan(range, false, stop_at_change);
        self.skips_through = skips_through;
        Ok(rest?.is_some())
    }
}

/// Where to seek from `key`, a row of another table that is interleaved with the wanted one.
fn next_candidate(key: &[u8], range: &KeyRange, reverse: bool) -> Vec<u8> {
    let group = group_of(key);
    let wanted = || [group, &range.table.to_be_bytes()].concat();
    let after = |prefix: &[u8]| prefix_end(prefix).unwrap_or_else(|| range.end.clone());
    match (reverse, table_of(key) < range.table) {
        (false, true) => wanted(),
        (false, false) => after(group),
        (true, true) => group.to_vec(),
        (true, false) => after(&wanted()),
    }
}
