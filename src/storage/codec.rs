//! The two encodings of stored records and peer messages.
//!
//! The *tagged* encoding is a marker and then CBOR, with fields and variants by name. A reader skips fields
//! that it does not know, and `#[serde(default)]` fills in those that the writer did not know, so such a type can gain
//! a field in any release. Its names are part of the format. Control messages and the records that describe a node
//! or the cluster are tagged.
//!
//! The *compact* encoding is postcard, with fields and variants by position. It is for what every read and write
//! handles. Such a type changes only with a new [`ClusterVersion`](henge_base::ClusterVersion).
//!
//! [`decode`] reads either, so a record that format 2 stored compactly needs no rewriting. A tagged type that was
//! stored so must keep its old shape for reading when it gains a field; the tests of frozen bytes fail otherwise.

use henge_base::{Error, Result, err};
use serde::{Deserialize, Serialize};
use std::any::type_name;
use std::fmt::Display;

/// No compact encoding begins like this. Most begin with a varint, and postcard never pads one with a zero byte.
/// The others begin with a timestamp, and this would be one given microsecond of the year 2041 at node 1380.
const TAGGED_MARKER: &[u8; 8] = b"\x80\0tagged";

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    encode_onto(value, &mut bytes);
    bytes
}

pub fn encode_onto<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    postcard::to_io(value, bytes).expect("our types have lengths that are known in advance");
}

pub fn encode_tagged<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut serializer = minicbor_serde::Serializer::new(TAGGED_MARKER.to_vec());
    value.serialize(&mut serializer).expect("our types are plain data");
    serializer.into_encoder().into_writer()
}

pub fn is_tagged(bytes: &[u8]) -> bool {
    bytes.starts_with(TAGGED_MARKER)
}

pub fn decode<'bytes, T: Deserialize<'bytes>>(bytes: &'bytes [u8]) -> Result<T> {
    match bytes.strip_prefix(TAGGED_MARKER) {
        Some(tagged) => minicbor_serde::from_slice(tagged).map_err(|error| undecodable(type_name::<T>(), &error)),
        None => decode_compact(bytes),
    }
}

/// For a type that is never tagged, which then needs no reader of tagged fields to be compiled.
pub fn decode_compact<'bytes, T: Deserialize<'bytes>>(bytes: &'bytes [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| undecodable(type_name::<T>(), &error))
}

/// Compact encodings, one after another.
pub fn decode_sequence<'bytes, T: Deserialize<'bytes>>(mut bytes: &'bytes [u8]) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !bytes.is_empty() {
        let (item, rest) = postcard::take_from_bytes(bytes).map_err(|error| undecodable(type_name::<T>(), &error))?;
        items.push(item);
        bytes = rest;
    }
    Ok(items)
}

#[cold]
fn undecodable(name: &str, cause: &dyn Display) -> Error {
    err!(DATA_CORRUPTED, "cannot decode {name}: {cause}")
}

/// For `#[serde(with = ...)]`: one tagged field inside a compact message.
pub mod tagged {
    use bytes::Bytes;
    use serde::de::{DeserializeOwned, Error};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&super::encode_tagged(value))
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        super::decode(&Bytes::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Older {
        first: u32,
        last: String,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newer {
        first: u32,
        #[serde(default)]
        added: Vec<u64>,
        last: String,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(bound = "T: Serialize + serde::de::DeserializeOwned")]
    struct Carrier<T>(#[serde(with = "tagged")] T, u8);

    #[test]
    fn a_tagged_type_gains_a_field_and_both_releases_read_it() {
        let older = || Older { first: 7, last: "end".into() };
        let newer = |added| Newer { first: 7, added, last: "end".into() };
        assert_eq!(decode(&encode_tagged(&newer(vec![1, 2]))), Ok(older()));
        assert_eq!(decode(&encode_tagged(&older())), Ok(newer(Vec::new())));
        assert_eq!(decode(&encode(&Carrier(newer(vec![1]), 9))), Ok(Carrier(older(), 9)));
    }

    #[test]
    fn both_encodings_keep_their_bytes() {
        let value = Older { first: 300, last: "x".into() };
        for (encoded, frozen) in [
            (encode(&value), &b"\xac\x02\x01x"[..]),
            (encode_tagged(&value), b"\x80\0tagged\xa2\x65first\x19\x01\x2c\x64last\x61x"),
        ] {
            assert_eq!(encoded, frozen);
            assert_eq!(decode::<Older>(frozen).unwrap(), value);
        }
    }
}
