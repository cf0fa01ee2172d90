//! Dividing a transaction's writes and reads into requests of bounded size.

use super::spill::{Layers, SpilledReads};
use super::writes::{Writes, row_in};
use crate::router::BATCH_WEIGHT_MAX;
use crate::serve::{Piece, PieceWrite, RangeRead, Reads};
use bytes::Bytes;
use henge_base::{Oid, Timestamp};
use henge_storage::{GroupKey, Key, Run, large};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// This many bytes weigh as much as one more key.
const BYTES_PER_WEIGHT: usize = 256;
const SCANNED_ROWS_PER_WEIGHT: usize = 8;
/// A schema change that has scanned more checks its reads before it holds everyone up, as a large commit does.
const ROWS_CHECKED_IN_SCHEMA_CHANGE_MAX: usize = 100_000;
const ONE_ROUND_WEIGHT_MAX: usize = 2 * BATCH_WEIGHT_MAX;

/// Stands for the stamp of a key that was written without being read.
const UNREAD: Timestamp = Timestamp::MAX;

/// All that a commit sends, in the order of the keys.
pub(super) struct CommitPlan {
    pub pieces: Vec<PlannedPiece>,
    /// For each write, the stamp of the version that was read.
    stamps: Vec<Timestamp>,
    /// Reads that no piece checks.
    pub reads: Arc<Reads>,
    pub changes_catalog: bool,
    /// The writes and reads that are in scratch files. No piece writes a table that these do.
    pub spilled: Layers,
    pub spilled_reads: SpilledReads,
}

/// That of one write, with the row that it replaces.
pub(super) fn weight_of(bytes: usize) -> usize {
    1 + bytes / BYTES_PER_WEIGHT
}

/// It shares the transaction's buffers, and becomes a [`Piece`] only for as long as a request takes.
pub(super) struct PlannedPiece {
    pub group: GroupKey,
    pub part: u32,
    weight: usize,
    first_write: usize,
    rows: SmallVec<[(Run, Range<usize>); 1]>,
}

impl CommitPlan {
    pub fn new(
        writes: &Writes,
        mut reads: Reads,
        spilled_reads: SpilledReads,
        sizes: &RowSizes,
        changes_catalog: bool,
    ) -> Self {
        reads.points.sort_unstable();
        reads.points.dedup();
        let mut points = std::mem::take(&mut reads.points).into_iter().peekable();
        let (mut pieces, mut stamps) = (Vec::<PlannedPiece>::new(), Vec::with_capacity(writes.count));
        for (group, run) in writes.runs() {
            for (place, (suffix, value)) in run.rows(0..run.count()).enumerate() {
                let (key, mut expected) = (Key::in_group(group, suffix), UNREAD);
                while let Some(read) = points.next_if(|read| read.key <= key) {
                    match read.stamp {
                        Some(stamp) if read.key == key && expected == UNREAD && read.columns.is_none() => {
                            expected = stamp
                        }
                        // A read of some of that version's columns says nothing more.
                        Some(stamp) if read.key == key && expected == stamp => {}
                        _ => reads.points.push(read),
                    }
                }
                let last = pieces.last().filter(|last| last.group.as_bytes() == group);
                if last.is_none_or(|last| last.weight >= ONE_ROUND_WEIGHT_MAX / 2) {
                    let (part, first_write) = (last.map_or(0, |last| last.part + 1), stamps.len());
                    pieces.push(PlannedPiece {
                        group: key.group(),
                        part,
                        weight: 1,
                        first_write,
                        rows: SmallVec::new(),
                    });
                }
                let piece = pieces.last_mut().expect("one has been begun");
                match piece.rows.last_mut().filter(|_| place > 0) {
                    Some((_, places)) => places.end += 1,
                    None => piece.rows.push((run.clone(), place..place + 1)),
                }
                let old_bytes = if expected == Timestamp::ZERO { 0 } else { sizes.mean(key.table()) };
                piece.weight += weight_of(key.as_bytes().len() + value.len() + old_bytes);
                stamps.push(expected);
            }
        }
        reads.points.extend(points);
        let (reads, spilled) = (Arc::new(reads), writes.spilled.clone());
        Self { pieces, stamps, reads, changes_catalog, spilled, spilled_reads }
    }

    pub fn is_large(&self) -> bool {
        let rows_read = || self.reads.points.len() + self.reads.ranges.iter().map(|read| read.rows).sum::<usize>();
        !self.spilled.is_empty()
            || !self.spilled_reads.is_empty()
            || (self.changes_catalog && rows_read() > ROWS_CHECKED_IN_SCHEMA_CHANGE_MAX)
    }

    /// The group whose log decides a two-phase commit.
    pub fn primary(&self) -> GroupKey {
        if !self.is_large() {
            return self.pieces[0].group.clone();
        }
        let spilled_to = self.spilled.all().filter_map(|(_, layer)| layer.places.first()).map(|(shard, _)| *shard);
        large::group_in(spilled_to.min().unwrap_or_else(|| self.pieces[0].group.shard()))
    }

    /// The places of the pieces of each kind. Catalog shards sort last.
    pub fn rows_and_catalog(&self) -> (Range<usize>, Range<usize>) {
        let catalog_from = self.pieces.partition_point(|piece| piece.group.shard().catalog_owner().is_none());
        (0..catalog_from, catalog_from..self.pieces.len())
    }

    /// Whether it writes more than one group.
    pub fn spans_groups(&self) -> bool {
        let buffered = [self.pieces.first(), self.pieces.last()].into_iter().flatten().map(|piece| &piece.group);
        let mut groups = buffered.chain(self.spilled.all().flat_map(|(_, layer)| &layer.outer_groups));
        groups.next().is_some_and(|first| groups.any(|other| other != first))
    }

    pub fn piece(&self, index: usize) -> Piece {
        let PlannedPiece { group, part, first_write, rows, .. } = &self.pieces[index];
        let mut writes = Vec::with_capacity(rows.iter().map(|(_, places)| places.len()).sum());
        for (run, places) in rows {
            for (suffix, value) in run.rows(places.clone()) {
                writes.push(PieceWrite {
                    key: Key::in_group(group.as_bytes(), suffix),
                    new: row_in(value).map(|row| run.keep(row)),
                    expected: Some(self.stamps[first_write + writes.len()]).filter(|stamp| *stamp != UNREAD),
                });
            }
        }
        Piece { group: group.clone(), part: *part, writes }
    }

    pub fn fits_one_round(&self) -> bool {
        // The leader may have to scan the ranges again, and holds its lock meanwhile.
        let weight =
            |read: &RangeRead| read.rows / SCANNED_ROWS_PER_WEIGHT + read.footprint.filter_bytes() / BYTES_PER_WEIGHT;
        let scanned: usize = self.reads.ranges.iter().map(weight).sum();
        // A schema change needs the gap between the phases, in which every leader learns of it.
        !self.changes_catalog
            && !self.is_large()
            && self.pieces.iter().map(|piece| piece.weight).sum::<usize>() + self.reads.len() + scanned
                <= ONE_ROUND_WEIGHT_MAX
            && self.reads.ranges.iter().all(|read| read.group.is_some())
    }

    /// The pieces' groups and weights.
    pub fn items(&self, pieces: impl Iterator<Item = usize>) -> Vec<(GroupKey, usize)> {
        pieces.map(|place| &self.pieces[place]).map(|piece| (piece.group.clone(), piece.weight)).collect()
    }

    pub fn groups(&self) -> Vec<GroupKey> {
        let written = self.pieces.iter().map(|piece| piece.group.clone());
        let mut groups: Vec<_> = written.chain(self.reads.groups()).collect();
        groups.dedup();
        groups
    }
}

/// The bytes and the number of the rows read from each table. A log entry holds the rows that it replaces,
/// and this is all that is known of their size until a leader looks them up.
#[derive(Clone, Default)]
pub(super) struct RowSizes {
    by_table: SmallVec<[(Oid, usize, usize); 4]>,
    bytes: usize,
    /// An estimate of what the buffered writes replace.
    replaced_bytes: usize,
}

impl RowSizes {
    pub fn note(&mut self, table: Oid, bytes: usize, rows: usize) {
        self.bytes += bytes;
        match self.by_table.iter_mut().find(|(other, ..)| *other == table) {
            Some((_, all_bytes, all_rows)) => (*all_bytes, *all_rows) = (*all_bytes + bytes, *all_rows + rows),
            None => self.by_table.push((table, bytes, rows)),
        }
    }

    pub fn note_row(&mut self, key: &Key, value: &Option<Bytes>) {
        value.iter().for_each(|value| self.note(key.table(), value.len(), 1));
    }

    /// Counts a write of the table, and returns what the buffered ones may replace. It counts nothing while all that
    /// was read is within `negligible` bytes.
    pub fn note_replaced(&mut self, table: Oid, negligible: usize) -> usize {
        if self.bytes > negligible {
            self.replaced_bytes += self.mean(table);
        }
        self.replaced_bytes
    }

    pub fn forget_replaced(&mut self) {
        self.replaced_bytes = 0;
    }

    pub fn has_read(&self, table: Oid) -> bool {
        self.by_table.iter().any(|(other, _, rows)| *other == table && *rows > 0)
    }

    pub fn mean(&self, table: Oid) -> usize {
        self.by_table.iter().find(|(other, ..)| *other == table).map_or(0, |(_, bytes, rows)| bytes / rows.max(&1))
    }
}
