//! Rows of one entity group in one buffer, in the order of their keys. It takes a third of the memory of a map.
//!
//! Each row is the length of its *suffix* (its key less the group's) in two bytes, the suffix, and its value. After the
//! rows come the offsets at which each begins and the last ends, and then their count, in four bytes each.

use crate::key::{ANY_TABLE, KeyRange};
use bytes::Bytes;
use smallvec::SmallVec;
use std::ops::Range;

const LENGTH_BYTES: usize = 2;
const OFFSET_BYTES: usize = 4;

#[derive(Clone)]
pub struct Run(Bytes);

/// Takes rows in the order of their keys.
#[derive(Default)]
pub struct RunBuilder {
    bytes: Vec<u8>,
    starts: SmallVec<[u32; 64]>,
}

/// The suffix of the row that `bytes` begin with, and all that follows it.
fn split_row(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (length, rest) = bytes.split_first_chunk().expect("a row is there");
    rest.split_at(u16::from_ne_bytes(*length).into())
}

impl RunBuilder {
    /// With room for rows whose sizes add up to `size`.
    pub fn with_capacity(size: usize) -> Self {
        Self { bytes: Vec::with_capacity(size + 2 * OFFSET_BYTES), starts: SmallVec::new() }
    }

    pub fn push(&mut self, suffix: &[u8], value: &[&[u8]]) {
        self.assert_follows(suffix);
        let length = u16::try_from(suffix.len()).expect("the limit on keys is far lower");

        self.starts.push(self.bytes.len() as u32);
        self.bytes.extend_from_slice(&length.to_ne_bytes());
        self.bytes.extend_from_slice(suffix);
        for part in value {
            self.bytes.extend_from_slice(part);
        }
    }

    pub fn copy(&mut self, from: &Run, rows: Range<usize>) {
        if rows.is_empty() {
            return;
        }
        // They were checked against each other when `from` was built.
        let (start, end, here) = (from.start(rows.start), from.start(rows.end), self.bytes.len());
        self.assert_follows(split_row(&from.0[start..]).0);

        let moved = |offset: &[u8; OFFSET_BYTES]| (u32::from_ne_bytes(*offset) as usize - start + here) as u32;
        self.starts.extend(from.offsets()[rows].iter().map(moved));
        self.bytes.extend_from_slice(&from.0[start..end]);
    }

    /// A run is searched by bisection, which would miss rows that are out of order.
    fn assert_follows(&self, suffix: &[u8]) {
        if let Some(start) = self.starts.last() {
            let (last, _) = split_row(&self.bytes[*start as usize..]);
            assert!(last < suffix, "the keys in a run rise");
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + OFFSET_BYTES * self.starts.len()
    }

    pub fn finish(mut self) -> Run {
        self.starts.extend([self.bytes.len() as u32, self.starts.len() as u32]);
        self.bytes.reserve_exact(OFFSET_BYTES * self.starts.len());
        self.bytes.extend(self.starts.iter().flat_map(|start| start.to_ne_bytes()));
        Run(self.bytes.into_boxed_slice().into())
    }
}

impl Default for Run {
    fn default() -> Self {
        Self(Bytes::from_static(&[0; 2 * OFFSET_BYTES]))
    }
}

impl Run {
    /// For a scratch file. They mean nothing to another process.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Takes what [`Self::as_bytes`] gave.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub fn row_size(suffix: &[u8], value_bytes: usize) -> usize {
        LENGTH_BYTES + suffix.len() + value_bytes + OFFSET_BYTES
    }

    pub fn size_of(&self, rows: Range<usize>) -> usize {
        self.start(rows.end) - self.start(rows.start) + OFFSET_BYTES * rows.len()
    }

    pub fn size(&self) -> usize {
        self.0.len() - 2 * OFFSET_BYTES
    }

    pub fn count(&self) -> usize {
        self.0.last_chunk().map_or(0, |count| u32::from_ne_bytes(*count) as usize)
    }

    /// One more than there are rows.
    fn offsets(&self) -> &[[u8; OFFSET_BYTES]] {
        self.0[self.0.len() - OFFSET_BYTES * (self.count() + 2)..self.0.len() - OFFSET_BYTES].as_chunks().0
    }

    fn start(&self, row: usize) -> usize {
        u32::from_ne_bytes(self.offsets()[row]) as usize
    }

    /// Its suffix and its value.
    pub fn row(&self, place: usize) -> Option<(&[u8], &[u8])> {
        let [start, end] = self.offsets().get(place..)?.first_chunk()?;
        Some(split_row(&self.0[u32::from_ne_bytes(*start) as usize..u32::from_ne_bytes(*end) as usize]))
    }

    pub fn rows(&self, places: Range<usize>) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        places.filter_map(|place| self.row(place))
    }

    /// Where the row is, or else where it would be.
    pub fn find(&self, suffix: &[u8]) -> Result<usize, usize> {
        let suffix_at = |offset: &[u8; OFFSET_BYTES]| split_row(&self.0[u32::from_ne_bytes(*offset) as usize..]).0;
        self.offsets()[..self.count()].binary_search_by(|offset| suffix_at(offset).cmp(suffix))
    }

    pub fn get(&self, suffix: &[u8]) -> Option<&[u8]> {
        self.row(self.find(suffix).ok()?).map(|(_, value)| value)
    }

    /// The place of the first row at or after `bound`, which may lie outside the run's `group`.
    fn first_from(&self, group: &[u8], bound: &[u8]) -> usize {
        match bound.strip_prefix(group) {
            Some(suffix) => self.find(suffix).unwrap_or_else(|place| place),
            None if bound < group => 0,
            None => self.count(),
        }
    }

    /// The rows in `range`, of the range's table.
    pub fn in_range(
        &self,
        group: &[u8],
        range: &KeyRange,
    ) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> + use<'_> {
        let table = Some(range.table).filter(|table| *table != ANY_TABLE).map(u32::to_be_bytes);
        let rows = self.rows(self.first_from(group, &range.start)..self.first_from(group, &range.end));
        rows.filter(move |(suffix, _)| table.is_none_or(|table| suffix.starts_with(&table)))
    }

    pub fn part(&self, rows: Range<usize>) -> Self {
        if rows.len() == self.count() {
            return self.clone();
        }
        let mut builder = RunBuilder::with_capacity(self.size_of(rows.clone()));
        builder.copy(self, rows);
        builder.finish()
    }

    /// Shares the buffer, of which `part` must be a slice.
    pub fn keep(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }
}

#[cfg(test)]
mod tests {
    use super::RunBuilder;

    #[test]
    #[should_panic(expected = "the keys in a run rise")]
    fn rows_cannot_be_copied_behind_a_later_key() {
        let mut earlier = RunBuilder::default();
        earlier.push(b"a", &[]);
        let mut later = RunBuilder::default();
        later.push(b"b", &[]);
        later.copy(&earlier.finish(), 0..1);
    }
}
