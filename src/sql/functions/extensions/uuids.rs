//! The functions of uuid-ossp.

use super::crypto::random_bytes;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::Result;
use henge_value::Value;
use sha2::Digest;
use uuid::{Builder, Uuid};

/// From the Gregorian reform to 1970, in the tenths of a microsecond that version 1 counts.
const TICKS_BEFORE_UNIX: u64 = 0x01b2_1dd2_1381_4000;

pub fn register(registry: &mut Registry) {
    registry.scalar("uuid_nil uuid_ns_dns uuid_ns_url uuid_ns_oid uuid_ns_x500() uuid", |call| {
        Ok(Value::Uuid(match call.name {
            "uuid_ns_dns" => Uuid::NAMESPACE_DNS,
            "uuid_ns_url" => Uuid::NAMESPACE_URL,
            "uuid_ns_oid" => Uuid::NAMESPACE_OID,
            "uuid_ns_x500" => Uuid::NAMESPACE_X500,
            _ => Uuid::nil(),
        }))
    });
    registry.scalar("uuid_generate_v1 uuid_generate_v1mc() uuid", from_time).volatile();
    registry.scalar("uuid_generate_v3(uuid, text) uuid", |call| {
        Ok(Builder::from_md5_bytes(hash_of_name::<md5::Md5>(call)?).into_uuid().into())
    });
    registry.scalar("uuid_generate_v5(uuid, text) uuid", |call| {
        Ok(Builder::from_sha1_bytes(hash_of_name::<sha1::Sha1>(call)?).into_uuid().into())
    });
}

fn first<const N: usize>(mut bytes: impl Iterator<Item = u8>) -> [u8; N] {
    std::array::from_fn(|_| bytes.next().unwrap_or_default())
}

/// The node is a random multicast address, so that no two calls need agree on a clock.
fn from_time(call: &Call) -> Result<Value> {
    let ticks = call.context.env.wall_micros().wrapping_mul(10).wrapping_add(TICKS_BEFORE_UNIX);
    let mut node: [u8; 6] = first(random_bytes(call.context));
    node[0] |= 3;
    Ok(Builder::from_gregorian_timestamp(ticks, call.context.env.random() as u16, &node).into_uuid().into())
}

fn hash_of_name<Hash: Digest>(call: &Call) -> Result<[u8; 16]> {
    let mut namespace = Vec::new();
    call.value(0).to_binary(call.types[0], call.context, &mut namespace);
    Ok(first(Hash::new_with_prefix(namespace).chain_update(call.text(1)?).finalize().into_iter()))
}
