//! The encoding of stored records and peer messages. It is positional, so a change to any such type
//! needs a new format version.

use henge_base::{Result, err};
use serde::{Deserialize, Deserializer, Serialize};

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    encode_onto(value, &mut bytes);
    bytes
}

pub fn encode_onto<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    postcard::to_io(value, bytes).expect("our types have lengths that are known in advance");
}

pub fn decode<'bytes, T: Deserialize<'bytes>>(bytes: &'bytes [u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| err!(DATA_CORRUPTED, "cannot decode {}: {error}", std::any::type_name::<T>()))
}

/// A message's last fields, which nodes of earlier releases neither send nor notice.
#[derive(Default, Serialize)]
pub struct Appended<T>(pub T);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Appended<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(T::deserialize(deserializer).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytes::Bytes;

    #[test]
    fn appended_fields_pass_between_releases_in_both_directions() {
        let newer = encode(&(7_u32, Appended(Some(Bytes::from("spec")))));
        assert_eq!(decode::<u32>(&newer), Ok(7));
        for (message, expected) in [(newer, Some(Bytes::from("spec"))), (encode(&7_u32), None)] {
            let (first, appended): (u32, Appended<Option<Bytes>>) = decode(&message).unwrap();
            assert_eq!((first, appended.0), (7, expected));
        }
    }
}
