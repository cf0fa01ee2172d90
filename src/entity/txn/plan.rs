//! Dividing a transaction's writes and reads into requests of bounded size.

use super::WRITE_BYTES_MAX;
use crate::entity::router::BATCH_WEIGHT_MAX;
use crate::entity::serve::{Piece, PieceWrite, Reads};
use crate::err;
use crate::storage::key::group_of;
use crate::storage::{GroupKey, Key};
use crate::types::{Oid, Result, Timestamp};
use bytes::Bytes;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// This many bytes weigh as much as one more key.
const BYTES_PER_WEIGHT: usize = 256;
const SCANNED_ROWS_PER_WEIGHT: usize = 8;
const ONE_ROUND_WEIGHT_MAX: usize = 2 * BATCH_WEIGHT_MAX;

/// All that a commit sends, in the order of the keys.
pub(super) struct Plan {
    pub pieces: Vec<Arc<Piece>>,
    pub weights: Vec<usize>,
    /// Reads that no piece checks.
    pub reads: Arc<Reads>,
    pub changes_edition: bool,
}

impl Plan {
    pub fn new<'a>(
        writes: impl Iterator<Item = (&'a Key, &'a Option<Bytes>)>,
        mut reads: Reads,
        sizes: &RowSizes,
        changes_edition: bool,
    ) -> Result<Self> {
        reads.points.sort_unstable();
        reads.points.dedup();
        let mut points = std::mem::take(&mut reads.points).into_iter().peekable();
        let (mut pieces, mut weights) = (Vec::<Piece>::new(), Vec::new());
        let mut replaced_bytes = 0;
        for (key, new) in writes {
            let mut expected = None;
            while let Some(read) = points.next_if(|read| read.key <= *key) {
                match read.stamp {
                    Some(stamp) if read.key == *key && expected.is_none() => expected = Some(stamp),
                    _ => reads.points.push(read),
                }
            }
            let last = pieces.last().filter(|last| last.group.as_bytes() == group_of(key.as_bytes()));
            if last.is_none() || weights.last().is_some_and(|weight| *weight >= ONE_ROUND_WEIGHT_MAX / 2) {
                pieces.push(Piece {
                    group: key.group(),
                    part: last.map_or(0, |last| last.part + 1),
                    writes: Vec::new(),
                });
                weights.push(1);
            }
            let index = pieces.len() - 1;
            let old_bytes = if expected == Some(Timestamp::ZERO) { 0 } else { sizes.mean(key.table()) };
            replaced_bytes += old_bytes;
            weights[index] +=
                1 + (key.as_bytes().len() + new.as_ref().map_or(0, Bytes::len) + old_bytes) / BYTES_PER_WEIGHT;
            pieces[index].writes.push(PieceWrite { key: key.clone(), new: new.clone(), expected });
        }
        reads.points.extend(points);
        if replaced_bytes > WRITE_BYTES_MAX {
            let error = err!(
                PROGRAM_LIMIT_EXCEEDED,
                "a transaction may update or delete at most {} MiB of rows",
                WRITE_BYTES_MAX >> 20
            );
            return Err(error.with_hint("Split the work into several transactions, or use TRUNCATE."));
        }
        Ok(Self {
            pieces: pieces.into_iter().map(Arc::new).collect(),
            weights,
            reads: Arc::new(reads),
            changes_edition,
        })
    }

    pub fn fits_one_round(&self) -> bool {
        // The leader may have to scan the ranges again, and holds its lock meanwhile.
        let scanned: usize = self.reads.ranges.iter().map(|read| read.rows / SCANNED_ROWS_PER_WEIGHT).sum();
        // A schema change needs the gap between the phases, in which every leader learns of it.
        !self.changes_edition
            && self.weights.iter().sum::<usize>() + self.reads.len() + scanned <= ONE_ROUND_WEIGHT_MAX
            && self.reads.ranges.iter().all(|read| read.group.is_some())
    }

    /// The pieces' groups and weights.
    pub fn items(&self, pieces: Range<usize>) -> Vec<(GroupKey, usize)> {
        pieces.map(|index| (self.pieces[index].group.clone(), self.weights[index])).collect()
    }

    pub fn groups(&self) -> Vec<GroupKey> {
        let written = self.pieces.iter().map(|piece| piece.group.clone());
        let read = self.reads.points.iter().map(|read| read.key.group());
        let mut groups: Vec<_> =
            written.chain(read).chain(self.reads.ranges.iter().filter_map(|read| read.group.clone())).collect();
        groups.dedup();
        groups
    }
}

/// The bytes and the number of the rows read from each table. A log entry holds the rows that it replaces,
/// and this is all that is known of their size until a leader looks them up.
#[derive(Default)]
pub(super) struct RowSizes(SmallVec<[(Oid, usize, usize); 4]>);

impl RowSizes {
    pub fn note(&mut self, table: Oid, bytes: usize, rows: usize) {
        match self.0.iter_mut().find(|(other, ..)| *other == table) {
            Some((_, all_bytes, all_rows)) => (*all_bytes, *all_rows) = (*all_bytes + bytes, *all_rows + rows),
            None => self.0.push((table, bytes, rows)),
        }
    }

    pub fn note_row(&mut self, key: &Key, value: &Option<Bytes>) {
        value.iter().for_each(|value| self.note(key.table(), value.len(), 1));
    }

    fn mean(&self, table: Oid) -> usize {
        self.0.iter().find(|(other, ..)| *other == table).map_or(0, |(_, bytes, rows)| bytes / rows.max(&1))
    }
}
