//! Writes that take effect together. Their bytes in memory are also their stored form in the redo log.

use crate::Column;

/// An operation and its column take a byte each, and the lengths of its two operands four each.
const HEADER_BYTES: usize = 10;

/// Its operations take effect in order.
#[derive(Clone, Default)]
pub struct Batch(Vec<u8>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Put,
    Delete,
    DeleteRange,
}

#[derive(Clone, Copy)]
pub(super) struct Operation<'batch> {
    pub kind: Kind,
    pub column: Column,
    pub key: &'batch [u8],
    /// For a range, its end.
    pub value: &'batch [u8],
}

impl Operation<'_> {
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.key.len() + self.value.len()
    }
}

impl Batch {
    /// The key and the value are each the concatenation of their parts.
    pub fn put(&mut self, column: Column, key: &[&[u8]], value: &[&[u8]]) {
        self.push(Kind::Put, column, key, |bytes| value.iter().for_each(|part| bytes.extend_from_slice(part)));
    }

    pub fn put_encoded(&mut self, column: Column, key: &[&[u8]], value: &impl serde::Serialize) {
        self.push(Kind::Put, column, key, |bytes| super::codec::encode_onto(value, bytes));
    }

    /// The value is the encodings of the items, one after another.
    pub fn put_sequence(&mut self, column: Column, key: &[u8], items: impl Iterator<Item: serde::Serialize>) {
        self.push(Kind::Put, column, &[key], |bytes| items.for_each(|item| super::codec::encode_onto(&item, bytes)));
    }

    pub fn delete(&mut self, column: Column, key: &[&[u8]]) {
        self.push(Kind::Delete, column, key, |_| {});
    }

    pub fn delete_range(&mut self, column: Column, start: &[u8], end: &[u8]) {
        self.push(Kind::DeleteRange, column, &[start], |bytes| bytes.extend_from_slice(end));
    }

    /// Makes room for operations of about this size.
    pub fn reserve(&mut self, bytes: usize) {
        self.0.reserve(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn push(&mut self, kind: Kind, column: Column, key: &[&[u8]], append_value: impl FnOnce(&mut Vec<u8>)) {
        let (start, bytes) = (self.0.len(), &mut self.0);
        bytes.reserve(2048);
        bytes.extend_from_slice(&[kind as u8, column as u8, 0, 0, 0, 0, 0, 0, 0, 0]);
        key.iter().for_each(|part| bytes.extend_from_slice(part));
        let key_end = bytes.len();
        append_value(bytes);

        // The lengths are known only now.
        let lengths = [key_end - start - HEADER_BYTES, bytes.len() - key_end].map(|length| length as u32);
        bytes[start + 2..start + HEADER_BYTES].copy_from_slice(lengths.map(u32::to_be_bytes).as_flattened());
    }

    pub(super) fn add(&mut self, Operation { kind, column, key, value }: Operation) {
        self.push(kind, column, &[key], |bytes| bytes.extend_from_slice(value));
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        operations(&self.0)
    }
}

/// The operations in the bytes of any number of batches.
pub(super) fn operations(mut bytes: &[u8]) -> impl Iterator<Item = Operation<'_>> {
    std::iter::from_fn(move || {
        let (&[kind, column], rest) = bytes.split_first_chunk()?;
        let (key_length, rest) = rest.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_at(u32::from_be_bytes(*key_length) as usize);
        let (value, rest) = rest.split_at(u32::from_be_bytes(*value_length) as usize);
        bytes = rest;
        let kind = [Kind::Put, Kind::Delete, Kind::DeleteRange][usize::from(kind)];
        Some(Operation { kind, column: Column::ALL[usize::from(column)], key, value })
    })
}
