//! The bytes of a key. Most keys are short, and a statement makes and copies many, so those take no allocation.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Compares, hashes and encodes as its bytes do.
#[derive(Clone)]
pub(super) enum Packed<const INLINE: usize> {
    Inline { length: u8, bytes: [u8; INLINE] },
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
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<const INLINE: usize> Eq for Packed<INLINE> {}

impl<const INLINE: usize> PartialOrd for Packed<INLINE> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const INLINE: usize> Ord for Packed<INLINE> {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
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
