//! The bytes of a key. Most keys are short, and a statement makes and copies many, so those take no allocation.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

const WORD_BYTES: usize = size_of::<u64>();

/// Compares, hashes and encodes as its bytes do.
#[derive(Clone)]
pub(super) enum Packed<const INLINE: usize> {
    /// Padded with zeros.
    Inline {
        length: u8,
        bytes: [u8; INLINE],
    },
    Shared(Arc<[u8]>),
}

impl<const INLINE: usize> Packed<INLINE> {
    #[inline]
    pub fn concat(parts: &[&[u8]]) -> Self {
        if parts.iter().map(|part| part.len()).sum::<usize>() > INLINE {
            return Self::Shared(parts.concat().into());
        }
        let (mut bytes, mut length) = ([0; INLINE], 0);
        for part in parts {
            bytes[length..length + part.len()].copy_from_slice(part);
            length += part.len();
        }
        Self::Inline { length: length as u8, bytes }
    }
}

impl<const INLINE: usize> std::ops::Deref for Packed<INLINE> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { length, bytes } => &bytes[..usize::from(*length)],
            Self::Shared(bytes) => bytes,
        }
    }
}

impl<const INLINE: usize> PartialEq for Packed<INLINE> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Inline { length, bytes }, Self::Inline { length: other_length, bytes: other_bytes }) => {
                length == other_length && bytes == other_bytes
            }
            _ => **self == **other,
        }
    }
}

impl<const INLINE: usize> Eq for Packed<INLINE> {}

impl<const INLINE: usize> PartialOrd for Packed<INLINE> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const INLINE: usize> Ord for Packed<INLINE> {
    /// Compares short keys a word at a time. If the padding hides that one has ended, the shorter is the lower.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Self::Inline { length, bytes }, Self::Inline { length: other_length, bytes: other_bytes }) = (self, other)
        else {
            return (**self).cmp(other);
        };
        for start in (0..INLINE).step_by(WORD_BYTES) {
            // The last word overlaps the one before it.
            let start = start.min(INLINE - WORD_BYTES);
            let word =
                |bytes: &[u8; INLINE]| u64::from_be_bytes(*bytes[start..].first_chunk().expect("a word is left"));
            if word(bytes) != word(other_bytes) {
                return word(bytes).cmp(&word(other_bytes));
            }
        }
        length.cmp(other_length)
    }
}

impl<const INLINE: usize> Hash for Packed<INLINE> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl<const INLINE: usize> std::fmt::Debug for Packed<INLINE> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "b\"{}\"", self.escape_ascii())
    }
}

impl<const INLINE: usize> Serialize for Packed<INLINE> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de, const INLINE: usize> Deserialize<'de> for Packed<INLINE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self::concat(&[bytes]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::prelude::*;

    #[test]
    fn keys_compare_as_their_bytes_do() {
        let mut random = StdRng::seed_from_u64(1);
        // Mostly zeros, so that keys differ late, or only in their lengths.
        let mut bytes = || {
            let length = random.random_range(0..34);
            Vec::from_iter((0..length).map(|_| if random.random_ratio(1, 30) { random.random::<u8>() } else { 0 }))
        };
        for _ in 0..20_000 {
            let (left, right) = (bytes(), bytes());
            let [packed_left, packed_right] = [&left, &right].map(|bytes| Packed::<30>::concat(&[bytes]));
            assert_eq!(packed_left.cmp(&packed_right), left.cmp(&right), "{left:?} {right:?}");
            assert_eq!(packed_left == packed_right, left == right);
        }
    }
}
