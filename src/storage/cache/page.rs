//! A page: all the stored rows between two keys of one shard.
//!
//! Rows lie in a buffer in any order, and *slots* list them in the order of their keys. A write adds its row to the end of
//! the buffer, unless it fits in the old one's place, so it seldom moves other rows. A slot also holds the four bytes that
//! follow what all the page's keys have in common, which spares a search for a key's place some looks at rows.
//!
//! The rows of an entity group agree in those bytes, and each look at a row may miss the processor's caches. So a read by
//! key does not search. It runs through the rows' *fingerprints*, which are short hashes that lie side by side.

use crate::key::prefix_end;
use crate::{Cursor, Key};
use henge_base::Result;
use xxhash_rust::xxh3::xxh3_64;

/// A miss reads at least this much.
pub const PAGE_BYTES: usize = 8 << 10;
/// A row is the length of its key in two bytes, that of its value in four, the key and the value.
const HEADER_BYTES: usize = 6;

/// A key between its bounds that it lacks is not stored.
#[derive(Clone)]
pub struct Page {
    pub start: Key,
    /// The first key beyond it.
    pub end: Key,
    /// How many bytes the two bounds, and so all keys between them, begin with alike.
    common_bytes: usize,
    slots: Vec<Slot>,
    /// One for each slot.
    fingerprints: Vec<u16>,
    buffer: Vec<u8>,
    /// The size of the rows that have slots.
    live_bytes: usize,
}

#[derive(Clone, Copy)]
struct Slot {
    head: u32,
    offset: u32,
}

type Row<'a> = (&'a [u8], &'a [u8]);

/// The first key beyond those that begin with `prefix`, which is a shard's or an entity group's.
pub fn end_of(prefix: &[u8]) -> Key {
    Key::from_bytes(&prefix_end(prefix).expect("no key begins with 0xff alone"))
}

fn fingerprint(key: &[u8]) -> u16 {
    xxh3_64(key) as u16
}

fn size_of_row((key, value): Row) -> usize {
    HEADER_BYTES + key.len() + value.len()
}

/// Whether a page of this size should end before a row. A wide row thus gets a page to itself.
fn ends_before(page_bytes: usize, row: Row) -> bool {
    page_bytes > 0 && page_bytes + size_of_row(row) > PAGE_BYTES
}

impl Page {
    /// An empty page, whose end `finish` will set.
    fn begin(start: Key, bytes: usize) -> Self {
        let buffer = Vec::with_capacity(bytes);
        let (slots, fingerprints) = Default::default();
        Self { end: start.clone(), start, common_bytes: 0, slots, fingerprints, buffer, live_bytes: 0 }
    }

    fn push(&mut self, row: Row) {
        let follows = self.row(self.count().wrapping_sub(1)).is_none_or(|(last, _)| last < row.0);
        assert!(follows, "the keys in a page rise");
        let offset = self.append(row);
        self.slots.push(Slot { head: 0, offset });
        self.fingerprints.push(fingerprint(row.0));
    }

    fn finish(mut self, end: Key) -> Self {
        self.common_bytes = self.start.as_bytes().iter().zip(end.as_bytes()).take_while(|(a, b)| a == b).count();
        self.end = end;
        for place in 0..self.count() {
            self.slots[place].head = self.head(self.row_at(self.slots[place]).0);
        }
        self.slots.shrink_to_fit();
        self.fingerprints.shrink_to_fit();
        self.buffer.shrink_to_fit();
        self
    }

    /// Reads pages that follow each other from `start`. They end at `limit`, or sooner if `is_enough` says so of their
    /// number and end.
    pub fn read(
        cursor: &mut dyn Cursor,
        start: Key,
        limit: &Key,
        is_enough: impl Fn(usize, &Key) -> bool,
    ) -> Result<Vec<Self>> {
        cursor.seek(start.as_bytes());
        let (mut pages, mut page) = (Vec::new(), Self::begin(start, PAGE_BYTES));
        while let Some(row) = cursor.pair()?.filter(|(key, _)| *key < limit.as_bytes()) {
            if ends_before(page.live_bytes, row) {
                let end = Key::from_bytes(row.0);
                pages.push(page.finish(end.clone()));
                if is_enough(pages.len(), &end) {
                    return Ok(pages);
                }
                page = Self::begin(end, PAGE_BYTES);
            }
            page.push(row);
            cursor.next();
        }
        pages.push(page.finish(limit.clone()));
        Ok(pages)
    }

    /// Where to start reading, at `limit` or later, for about a page of the rows before `bound`.
    pub fn start_before(cursor: &mut dyn Cursor, bound: &[u8], limit: &Key) -> Result<Key> {
        let (mut bytes, mut start) = (0, limit.clone());
        cursor.seek_before(bound);
        while let Some(row) = cursor.pair()?.filter(|(key, _)| *key >= limit.as_bytes()) {
            if ends_before(bytes, row) {
                return Ok(start);
            }
            bytes += size_of_row(row);
            start = Key::from_bytes(row.0);
            cursor.previous();
        }
        Ok(limit.clone())
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Whether the key lies within its bounds.
    pub fn spans(&self, key: &[u8]) -> bool {
        (self.start.as_bytes()..self.end.as_bytes()).contains(&key)
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.capacity() + self.slots.capacity() * (size_of::<Slot>() + size_of::<u16>())
    }

    #[inline]
    fn row_at(&self, slot: Slot) -> Row<'_> {
        let (&[k0, k1, v0, v1, v2, v3], rest) =
            self.buffer[slot.offset as usize..].split_first_chunk().expect("a slot points at a row");
        let (key, rest) = rest.split_at(u16::from_ne_bytes([k0, k1]).into());
        (key, &rest[..u32::from_ne_bytes([v0, v1, v2, v3]) as usize])
    }

    /// Its key and its value.
    #[inline]
    pub fn row(&self, place: usize) -> Option<Row<'_>> {
        Some(self.row_at(*self.slots.get(place)?))
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.slots.iter().map(|slot| self.row_at(*slot))
    }

    /// Of two keys within the bounds, the one with the lower head is the lower.
    fn head(&self, key: &[u8]) -> u32 {
        let mut head = [0; 4];
        head.iter_mut().zip(&key[self.common_bytes..]).for_each(|(to, from)| *to = *from);
        u32::from_be_bytes(head)
    }

    fn place_of(&self, key: &[u8]) -> Option<usize> {
        let wanted = fingerprint(key);
        let mut candidates = self.fingerprints.iter().zip(&self.slots);
        candidates.position(|(found, slot)| *found == wanted && self.row_at(*slot).0 == key)
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.row(self.place_of(key)?).map(|(_, value)| value)
    }

    /// The place of the first row at or after `key`, which must lie within the bounds, or be the end.
    pub fn first_from(&self, key: &[u8]) -> usize {
        let head = self.head(key);
        self.slots.partition_point(|slot| slot.head.cmp(&head).then_with(|| self.row_at(*slot).0.cmp(key)).is_lt())
    }

    /// Returns the row's offset.
    fn append(&mut self, (key, value): Row) -> u32 {
        let offset = self.buffer.len() as u32;
        let key_bytes = u16::try_from(key.len()).expect("the limit on keys is far lower");
        for part in [&key_bytes.to_ne_bytes()[..], &(value.len() as u32).to_ne_bytes(), key, value] {
            self.buffer.extend_from_slice(part);
        }
        self.live_bytes += size_of_row((key, value));
        offset
    }

    /// Stores a value under a key that lies within the bounds, or with `None` removes the key.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let found = self.place_of(key);
        if let Some(place) = found {
            let (slot, old_bytes) = (self.slots[place], self.row_at(self.slots[place]).1.len());
            if let Some(value) = value.filter(|value| value.len() == old_bytes) {
                self.buffer[slot.offset as usize + HEADER_BYTES + key.len()..][..old_bytes].copy_from_slice(value);
                return;
            }
            self.live_bytes -= size_of_row(self.row_at(slot));
            self.slots.remove(place);
            self.fingerprints.remove(place);
        }

        let needed = value.map_or(0, |value| size_of_row((key, value)));
        let is_mostly_waste = self.buffer.capacity() > 2 * self.live_bytes + PAGE_BYTES;
        if self.buffer.len() + needed > self.buffer.capacity() || is_mostly_waste {
            self.compact(needed + self.live_bytes / 4);
        }
        if let Some(value) = value {
            let place = found.unwrap_or_else(|| self.first_from(key));
            let slot = Slot { head: self.head(key), offset: self.append((key, value)) };
            self.slots.insert(place, slot);
            self.fingerprints.insert(place, fingerprint(key));
        }
    }

    /// Moves the rows to a new buffer with this much room to spare.
    fn compact(&mut self, spare_bytes: usize) {
        let mut buffer = Vec::with_capacity(self.live_bytes + spare_bytes);
        for place in 0..self.count() {
            let (slot, offset) = (self.slots[place], buffer.len() as u32);
            buffer.extend_from_slice(&self.buffer[slot.offset as usize..][..size_of_row(self.row_at(slot))]);
            self.slots[place].offset = offset;
        }
        self.buffer = buffer;
    }

    /// Whether it has grown so far that it should be split.
    pub fn is_overfull(&self) -> bool {
        self.live_bytes > PAGE_BYTES * 3 / 2 && self.count() > 1
    }

    pub fn split(&self) -> Vec<Self> {
        let (mut pages, mut page) = (Vec::new(), Self::begin(self.start.clone(), PAGE_BYTES));
        for row in self.rows() {
            if ends_before(page.live_bytes, row) {
                pages.push(page.finish(Key::from_bytes(row.0)));
                page = Self::begin(Key::from_bytes(row.0), PAGE_BYTES);
            }
            page.push(row);
        }
        pages.push(page.finish(self.end.clone()));
        pages
    }

    /// One page in place of two, if `next` begins where this ends and they fit.
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let bytes = self.live_bytes + next.live_bytes;
        (self.end == next.start && bytes <= PAGE_BYTES).then(|| {
            let mut page = Self::begin(self.start.clone(), bytes);
            self.rows().chain(next.rows()).for_each(|row| page.push(row));
            page.finish(next.end.clone())
        })
    }
}
