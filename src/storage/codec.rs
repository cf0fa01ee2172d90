//! The encoding of stored records and peer messages. It is positional, so a change to any such type
//! needs a new format version.

use crate::err;
use crate::types::Result;
use serde::{Deserialize, Serialize};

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
