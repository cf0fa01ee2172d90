//! The encoding of a [`Write`]. An update seldom changes much of its row, and the old row is there in any case. So the
//! new one is given as a *patch*: what lies between the beginning and the end that the two have in common.

use crate::Key;
use crate::payload::Write;
use crate::versions::Version;
use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A patch that saves less is not worth making.
const SHARED_BYTES_MIN: usize = 16;
/// Rows are compared in steps of this size, as far as they can be.
const STEP_BYTES: usize = 16;

/// The first two variants encode as an `Option` does, which is what format 2 stored.
#[derive(Serialize, Deserialize)]
enum NewRow<'a> {
    Deleted,
    Whole(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    Patch {
        head_bytes: usize,
        #[serde(serialize_with = "as_bytes")]
        middle: &'a [u8],
        tail_bytes: usize,
    },
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn count_equal<T: PartialEq>(left: impl Iterator<Item = T>, right: impl Iterator<Item = T>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).count()
}

fn common_head(left: &[u8], right: &[u8]) -> usize {
    let stepped = STEP_BYTES * count_equal(left.as_chunks::<STEP_BYTES>().0.iter(), right.as_chunks().0.iter());
    stepped + count_equal(left[stepped..].iter(), right[stepped..].iter())
}

fn common_tail(left: &[u8], right: &[u8]) -> usize {
    let steps = count_equal(left.as_rchunks::<STEP_BYTES>().1.iter().rev(), right.as_rchunks().1.iter().rev());
    let stepped = STEP_BYTES * steps;
    stepped + count_equal(left.iter().rev().skip(stepped), right.iter().rev().skip(stepped))
}

impl<'a> NewRow<'a> {
    fn of(new: Option<&'a [u8]>, old: &[u8]) -> Self {
        let Some(new) = new else { return Self::Deleted };
        let head_bytes = common_head(new, old);
        let tail_bytes = common_tail(&new[head_bytes..], &old[head_bytes..]);
        if head_bytes + tail_bytes < SHARED_BYTES_MIN {
            return Self::Whole(new);
        }
        Self::Patch { head_bytes, middle: &new[head_bytes..new.len() - tail_bytes], tail_bytes }
    }
}

/// `None` if the old row is too short for the patch.
fn patched(old: &[u8], head_bytes: usize, middle: &[u8], tail_bytes: usize) -> Option<Bytes> {
    let (head, rest) = old.split_at_checked(head_bytes)?;
    Some([head, middle, &rest[rest.len().checked_sub(tail_bytes)?..]].concat().into())
}

impl Serialize for Write {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let new = NewRow::of(self.new.as_deref(), self.old.value.as_deref().unwrap_or_default());
        (&self.key, new, &self.old).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Write {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (key, new, old) = <(Key, NewRow, Version)>::deserialize(deserializer)?;
        let new = match new {
            NewRow::Deleted => None,
            NewRow::Whole(row) => Some(Bytes::copy_from_slice(row)),
            NewRow::Patch { head_bytes, middle, tail_bytes } => {
                let row = patched(old.value.as_deref().unwrap_or_default(), head_bytes, middle, tail_bytes);
                Some(row.ok_or_else(|| D::Error::custom("a patch does not fit its row"))?)
            }
        };
        Ok(Self { key, new, old })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{decode_compact, encode};
    use henge_base::Timestamp;
    use rand::prelude::*;

    fn update(old: &[u8], new: &[u8]) -> Write {
        let old = Version { written_at: Timestamp(1), value: Some(Bytes::copy_from_slice(old)) };
        Write { key: Key::from_bytes(b"key"), new: Some(Bytes::copy_from_slice(new)), old }
    }

    #[test]
    fn any_edit_of_a_row_decodes_to_itself_and_costs_little_more_than_what_it_adds() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            // With few letters, the common beginning and end often overlap.
            let letters = random.random_range(1..4u8);
            let mut row =
                |most| Vec::from_iter((0..random.random_range(0..most)).map(|_| random.random_range(0..letters)));
            let (head, removed, added, tail) = (row(60), row(20), row(20), row(60));
            let old = [&head[..], &removed, &tail].concat();
            let write = update(&old, &[&head[..], &added, &tail].concat());

            let encoded = encode(&write);
            assert_eq!(decode_compact::<Write>(&encoded).unwrap(), write);
            assert!(encoded.len() <= encode(&update(&old, &[])).len() + added.len() + SHARED_BYTES_MIN, "{write:?}");
        }
    }

    #[test]
    fn a_patch_that_reaches_beyond_its_row_is_refused() {
        let Write { key, old, .. } = update(b"four", b"");
        for (head_bytes, tail_bytes) in [(5, 0), (0, 5), (3, 2), (usize::MAX, usize::MAX)] {
            let encoded = encode(&(&key, NewRow::Patch { head_bytes, middle: b"", tail_bytes }, &old));
            assert!(decode_compact::<Write>(&encoded).is_err());
        }
    }
}
