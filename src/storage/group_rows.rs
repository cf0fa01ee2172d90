//! All the stored rows of one small entity group, in one buffer.
//!
//! Each row is the length of its key, its key less the group's, and its value. After the rows come the offsets at
//! which each begins and the last ends, and then their count. All those numbers take two bytes.

use super::Cursor;
use crate::types::Result;
use bytes::Bytes;
use std::ops::Range;

/// A write copies the buffer, and a miss reads all of it.
pub const GROUP_BYTES_MAX: usize = 16 << 10;

#[derive(Clone)]
pub struct GroupRows(Bytes);

#[derive(Default)]
struct Builder {
    bytes: Vec<u8>,
    starts: Vec<u16>,
}

impl Builder {
    /// `None` once the group is too large.
    fn push(&mut self, suffix: &[u8], value: &[u8]) -> Option<()> {
        self.has_room(2 + suffix.len() + value.len())?;
        self.starts.push(self.bytes.len() as u16);
        [&(suffix.len() as u16).to_ne_bytes(), suffix, value]
            .iter()
            .for_each(|part| self.bytes.extend_from_slice(part));
        Some(())
    }

    fn copy(&mut self, from: &GroupRows, rows: Range<usize>) -> Option<()> {
        let (start, end, here) = (from.start(rows.start), from.start(rows.end), self.bytes.len());
        self.has_room(end - start)?;
        self.starts.extend(rows.map(|row| (from.start(row) - start + here) as u16));
        self.bytes.extend_from_slice(&from.0[start..end]);
        Some(())
    }

    fn has_room(&self, bytes: usize) -> Option<()> {
        (self.bytes.len() + bytes <= GROUP_BYTES_MAX).then_some(())
    }

    fn finish(mut self) -> GroupRows {
        self.starts.extend([self.bytes.len() as u16, self.starts.len() as u16]);
        self.bytes.reserve_exact(2 * self.starts.len());
        self.bytes.extend(self.starts.iter().flat_map(|start| start.to_ne_bytes()));
        GroupRows(self.bytes.into_boxed_slice().into())
    }
}

impl GroupRows {
    /// `None` if the group is too large.
    pub fn load(cursor: &mut dyn Cursor, group: &[u8]) -> Result<Option<Self>> {
        let mut builder = Builder::default();
        cursor.seek(group);
        while let Some((suffix, value)) =
            cursor.pair()?.and_then(|(key, value)| Some((key.strip_prefix(group)?, value)))
        {
            if builder.push(suffix, value).is_none() {
                return Ok(None);
            }
            cursor.next();
        }
        Ok(Some(builder.finish()))
    }

    /// The rows after `changes`, which are in the order of their keys and name each once. `None` if too large.
    pub fn with(&self, changes: &[(&[u8], Option<&[u8]>)]) -> Option<Self> {
        let added: usize = changes.iter().map(|(suffix, value)| 4 + suffix.len() + value.map_or(0, <[u8]>::len)).sum();
        let mut builder = Builder {
            bytes: Vec::with_capacity((self.0.len() + added).min(2 * GROUP_BYTES_MAX)),
            starts: Vec::with_capacity(self.count() + changes.len() + 2),
        };
        let mut copied = 0;
        for (suffix, value) in changes {
            let place = self.first_from(suffix);
            builder.copy(self, copied..place)?;
            copied = place + usize::from(self.row(place).is_some_and(|(found, _)| found == *suffix));
            value.map_or(Some(()), |value| builder.push(suffix, value))?;
        }
        builder.copy(self, copied..self.count())?;
        Some(builder.finish())
    }

    /// Replaces a value with one as long, if no reader shares the buffer. That spares most updates the copy.
    pub fn overwrite(&mut self, suffix: &[u8], value: &[u8]) -> bool {
        let place = self.first_from(suffix);
        if !self.row(place).is_some_and(|(found, old)| found == suffix && old.len() == value.len()) {
            return false;
        }
        let end = self.start(place + 1);
        let unique = std::mem::take(&mut self.0).try_into_mut();
        let is_unique = unique.is_ok();
        self.0 = unique.map_or_else(
            |shared| shared,
            |mut bytes| {
                bytes[end - value.len()..end].copy_from_slice(value);
                bytes.freeze()
            },
        );
        is_unique
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, suffix: &[u8]) -> Option<Bytes> {
        let (found, value) = self.row(self.first_from(suffix))?;
        // A copy, since a transaction may keep it long after the group has left the cache.
        (found == suffix).then(|| Bytes::copy_from_slice(value))
    }

    pub fn into_cursor(self, group: &[u8]) -> GroupCursor {
        let mut key = Vec::with_capacity(group.len() + 48);
        key.extend_from_slice(group);
        GroupCursor { rows: self, group_bytes: group.len(), key, place: usize::MAX, value: None }
    }

    fn number_at(&self, offset: usize) -> usize {
        u16::from_ne_bytes([self.0[offset], self.0[offset + 1]]).into()
    }

    fn count(&self) -> usize {
        self.number_at(self.0.len() - 2)
    }

    fn start(&self, row: usize) -> usize {
        self.number_at(self.0.len() - 2 * (self.count() + 2 - row))
    }

    fn suffix(&self, row: usize) -> Range<usize> {
        let start = self.start(row);
        start + 2..start + 2 + self.number_at(start)
    }

    fn row(&self, row: usize) -> Option<(&[u8], &[u8])> {
        let suffix = (row < self.count()).then(|| self.suffix(row))?;
        Some((&self.0[suffix.clone()], &self.0[suffix.end..self.start(row + 1)]))
    }

    fn first_from(&self, suffix: &[u8]) -> usize {
        let (bytes, count) = (&self.0[..], self.count());
        let (starts, _) = bytes[bytes.len() - 2 * (count + 2)..].as_chunks();
        starts[..count].partition_point(|start| {
            let (length, rest) =
                bytes[u16::from_ne_bytes(*start).into()..].split_first_chunk().expect("a row is there");
            &rest[..u16::from_ne_bytes(*length).into()] < suffix
        })
    }
}

pub struct GroupCursor {
    rows: GroupRows,
    group_bytes: usize,
    key: Vec<u8>,
    place: usize,
    value: Option<Range<usize>>,
}

impl GroupCursor {
    fn first_from(&self, key: &[u8]) -> usize {
        let group = &self.key[..self.group_bytes];
        match key.strip_prefix(group) {
            Some(suffix) => self.rows.first_from(suffix),
            None if key < group => 0,
            None => self.rows.count(),
        }
    }

    fn move_to(&mut self, place: usize) {
        self.place = place;
        self.key.truncate(self.group_bytes);
        self.value = (place < self.rows.count()).then(|| {
            let suffix = self.rows.suffix(place);
            self.key.extend_from_slice(&self.rows.0[suffix.clone()]);
            suffix.end..self.rows.start(place + 1)
        });
    }
}

impl Cursor for GroupCursor {
    fn seek(&mut self, key: &[u8]) {
        self.move_to(self.first_from(key));
    }

    fn seek_before(&mut self, key: &[u8]) {
        self.move_to(self.first_from(key).wrapping_sub(1));
    }

    fn next(&mut self) {
        self.move_to(self.place.saturating_add(1));
    }

    fn previous(&mut self) {
        self.move_to(self.place.wrapping_sub(1));
    }

    fn pair(&self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.value.clone().map(|value| (&self.key[..], &self.rows.0[value])))
    }

    fn keep(&self, value: &[u8]) -> Bytes {
        self.rows.0.slice_ref(value)
    }
}
