//! All the stored rows of one small entity group, as the cache holds them.

use crate::{Cursor, Run, RunBuilder};
use bytes::Bytes;
use henge_base::Result;

/// A write copies the buffer, and a miss reads all of it.
const GROUP_BYTES_MAX: usize = 16 << 10;

/// `None` if the group is too large.
pub fn load(cursor: &mut dyn Cursor, group: &[u8]) -> Result<Option<Run>> {
    let mut builder = RunBuilder::default();
    cursor.seek(group);
    while let Some((suffix, value)) = cursor.pair()?.and_then(|(key, value)| Some((key.strip_prefix(group)?, value))) {
        if builder.size() + Run::row_size(suffix, value.len()) > GROUP_BYTES_MAX {
            return Ok(None);
        }
        builder.push(suffix, &[value]);
        cursor.next();
    }
    Ok(Some(builder.finish()))
}

/// The rows after `changes`, which are in the order of their keys and name each once. `None` if too large.
pub fn changed(rows: &Run, changes: &[(&[u8], Option<&[u8]>)]) -> Option<Run> {
    let added: usize = changes.iter().filter_map(|(suffix, value)| Some(Run::row_size(suffix, (*value)?.len()))).sum();
    if added > GROUP_BYTES_MAX {
        return None;
    }

    let (mut builder, mut copied) = (RunBuilder::with_capacity(rows.size() + added), 0);
    for (suffix, value) in changes {
        let (place, next) = rows.find(suffix).map_or_else(|place| (place, place), |place| (place, place + 1));
        builder.copy(rows, copied..place);
        if let Some(value) = value {
            builder.push(suffix, &[value]);
        }
        copied = next;
    }
    builder.copy(rows, copied..rows.count());
    (builder.size() <= GROUP_BYTES_MAX).then(|| builder.finish())
}

pub struct GroupCursor {
    rows: Run,
    group_bytes: usize,
    key: Vec<u8>,
    place: usize,
}

impl GroupCursor {
    pub fn new(rows: Run, group: &[u8]) -> Self {
        let mut key = Vec::with_capacity(group.len() + 48);
        key.extend_from_slice(group);
        Self { rows, group_bytes: group.len(), key, place: usize::MAX }
    }

    fn first_from(&self, key: &[u8]) -> usize {
        self.rows.first_from(&self.key[..self.group_bytes], key)
    }

    fn move_to(&mut self, place: usize) {
        self.place = place;
        self.key.truncate(self.group_bytes);
        self.key.extend_from_slice(self.rows.row(place).map_or(&[], |(suffix, _)| suffix));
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
        Ok(self.rows.row(self.place).map(|(_, value)| (&self.key[..], value)))
    }

    fn keep(&self, value: &[u8]) -> Bytes {
        self.rows.keep(value)
    }
}
