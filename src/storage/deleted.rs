//! Ranges of keys that are known to hold only tombstones, so that scans can seek past them.
//!
//! A tombstone stays for the whole retention. A table that is used as a queue gathers them just where every scan begins.
//! So a scan that has stepped over some [reports them](crate::skipper) here, as a *segment*: "all the keys of this table
//! in this range had been deleted by that time". A write cuts its key out of the segment that holds it before the write
//! returns, so a segment is true of every finished write. Nothing is stored, and a segment may be dropped at any moment.
//!
//! A scan reports what its cursor showed, and a write may have come since. So writes are counted, and the keys of the
//! latest are kept for each table that has been reported. A report is believed only if those reach back to before the
//! cursor was made, and none of the later ones lies in it.

use crate::batch::{Kind, Operation};
use crate::key::{shard_of, table_of};
use crate::{Batch, Column, Key};
use henge_base::{Oid, ShardId, Timestamp};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const LOCKS: usize = 64;
const TABLES_PER_LOCK_MAX: usize = 64;
const SEGMENTS_PER_TABLE_MAX: usize = 256;
const RECENT_WRITES_MAX: usize = 256;

/// A table, in one shard.
pub(crate) type Place = (ShardId, Oid);

pub struct DeletedRanges {
    writes: AtomicU64,
    tables: [RwLock<FxHashMap<Place, Table>>; LOCKS],
    /// The last write that deleted a whole range of rows, as when a shard leaves.
    wiped_in: AtomicU64,
}

#[derive(Default)]
struct Table {
    /// By their first keys. They do not overlap.
    segments: BTreeMap<Vec<u8>, Segment>,
    /// The keys of all the writes after `recent_after`, oldest first.
    recent: VecDeque<(u64, Key)>,
    recent_after: u64,
}

#[derive(Clone)]
struct Segment {
    end: Vec<u8>,
    /// No tombstone in it is later.
    newest: Timestamp,
    /// The least `newest` of the reports that it was merged from.
    oldest: Timestamp,
}

impl Default for DeletedRanges {
    fn default() -> Self {
        let tables = std::array::from_fn(|_| RwLock::default());
        Self { writes: AtomicU64::default(), tables, wiped_in: AtomicU64::default() }
    }
}

impl DeletedRanges {
    fn tables_of(&self, (shard, table): Place) -> &RwLock<FxHashMap<Place, Table>> {
        &self.tables[(usize::from(shard.0) + table as usize) % LOCKS]
    }

    /// A cursor that is made after this call shows at least this many writes.
    pub(crate) fn writes(&self) -> u64 {
        self.writes.load(SeqCst)
    }

    /// Call it for one batch at a time, once new cursors show that batch.
    pub(crate) fn note(&self, batch: &Batch) {
        // It is counted first. So a table that is added too late to be found below knows that it has missed this write.
        let number = self.writes.fetch_add(1, SeqCst) + 1;
        for Operation { kind, key, .. } in batch.operations().filter(|operation| operation.column == Column::Rows) {
            if kind == Kind::DeleteRange {
                self.wiped_in.store(number, SeqCst);
                self.tables.iter().for_each(|tables| tables.write().clear());
                continue;
            }
            let place = (shard_of(key), table_of(key));
            if let Some(table) = self.tables_of(place).write().get_mut(&place) {
                table.note_write(number, key);
            }
        }
    }

    /// If `key` is in a segment that had been deleted by `time`, the far end of the chain of such segments.
    pub(crate) fn skip(&self, place: Place, key: &[u8], reverse: bool, time: Timestamp) -> Option<Vec<u8>> {
        let tables = self.tables_of(place).read();
        let segments = &tables.get(&place)?.segments;
        let mut up_to_key = segments.range::<[u8], _>((Unbounded, Included(key)));
        let (start, first) = up_to_key.next_back().filter(|(_, it)| key < &it.end[..] && it.newest <= time)?;

        let mut edge = if reverse { start } else { &first.end };
        if reverse {
            while let Some((start, _)) = up_to_key.next_back().filter(|(_, it)| it.end == *edge && it.newest <= time) {
                edge = start;
            }
        } else {
            let mut later = segments.range::<[u8], _>((Excluded(key), Unbounded));
            while let Some((_, next)) = later.next().filter(|(start, it)| *start == edge && it.newest <= time) {
                edge = &next.end;
            }
        }
        Some(edge.clone())
    }

    /// A cursor that showed `writes_seen` writes found only tombstones from `start` up to `end`, none after `newest`.
    pub(crate) fn report(&self, place: Place, start: Vec<u8>, end: Vec<u8>, newest: Timestamp, writes_seen: u64) {
        let tables = &mut *self.tables_of(place).write();
        if tables.len() >= TABLES_PER_LOCK_MAX && !tables.contains_key(&place) {
            // The table with the fewest writes of late is the least likely to be a queue.
            let last_write = |table: &Table| table.recent.back().map_or(table.recent_after, |(number, _)| *number);
            let idlest = tables.iter().min_by_key(|(_, table)| last_write(table)).map(|(place, _)| *place);
            tables.retain(|place, _| Some(*place) != idlest);
        }
        let table = tables.entry(place).or_insert_with(|| Table { recent_after: self.writes(), ..Table::default() });

        let mut missed = table.recent.iter().rev().take_while(|(number, _)| *number > writes_seen);
        let is_unchanged = writes_seen >= table.recent_after.max(self.wiped_in.load(SeqCst))
            && !missed.any(|(_, key)| (&start[..]..&end[..]).contains(&key.as_bytes()));
        if is_unchanged && start < end {
            table.cut(&start, &end);
            table.segments.insert(start, Segment { end, newest, oldest: newest });
            table.tidy();
        }
    }
}

impl Table {
    fn note_write(&mut self, number: u64, key: &[u8]) {
        if self.recent.len() == RECENT_WRITES_MAX
            && let Some((forgotten, _)) = self.recent.pop_front()
        {
            self.recent_after = self.recent_after.max(forgotten);
        }
        self.recent.push_back((number, Key::from_bytes(key)));

        let before = self.segments.range::<[u8], _>((Unbounded, Included(key))).next_back();
        if before.is_some_and(|(_, segment)| key < &segment.end[..]) {
            self.cut(key, &[key, &[0]].concat());
            self.limit_segments();
        }
    }

    /// Takes a range out of the segments.
    fn cut(&mut self, start: &[u8], end: &[u8]) {
        let before_end = self.segments.range::<[u8], _>((Unbounded, Excluded(end))).rev();
        let overlapping = before_end.take_while(|(_, segment)| start < &segment.end[..]);
        for (first, segment) in Vec::from_iter(overlapping.map(|(first, segment)| (first.clone(), segment.clone()))) {
            self.segments.remove(&first);
            if &first[..] < start {
                self.segments.insert(first, Segment { end: start.to_vec(), ..segment });
            }
            if end < &segment.end[..] {
                self.segments.insert(end.to_vec(), segment);
            }
        }
    }

    /// Merges neighbours of about the same age. If all were merged, a reader that is a moment behind the latest deletion
    /// could skip nothing. This way it steps over a few recent tombstones, and a chain has a few dozen segments at most.
    fn tidy(&mut self) {
        let latest = self.segments.values().map(|segment| segment.newest).max().unwrap_or_default();
        let age = |time: Timestamp| latest.0 - time.0;
        let mut merged: Vec<(Vec<u8>, Segment)> = Vec::with_capacity(self.segments.len());
        for (start, next) in std::mem::take(&mut self.segments) {
            if let Some((_, last)) = merged.last_mut().filter(|(_, last)| last.end == start) {
                let (newest, oldest) = (last.newest.max(next.newest), last.oldest.min(next.oldest));
                if age(oldest) / 2 <= age(newest) {
                    *last = Segment { end: next.end, newest, oldest };
                    continue;
                }
            }
            merged.push((start, next));
        }
        self.segments = merged.into_iter().collect();
        self.limit_segments();
    }

    /// Gives up those in the middle, since scans that stop early begin at one end.
    fn limit_segments(&mut self) {
        while self.segments.len() > SEGMENTS_PER_TABLE_MAX
            && let Some(middle) = self.segments.keys().nth(SEGMENTS_PER_TABLE_MAX / 2).cloned()
        {
            self.segments.remove(&middle);
        }
    }
}
