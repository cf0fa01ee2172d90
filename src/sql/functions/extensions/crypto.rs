//! pgcrypto's digests, message authentication codes and random bytes.

use crate::functions::SessionContext;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Error, Result, SqlState, err};
use henge_value::Value;
use sha2::Digest;
use sha2::digest::core_api::BlockSizeUser;

const RANDOM_BYTES_MAX: i64 = 1024;
const EXTERNAL_ROUTINE_INVOCATION_EXCEPTION: SqlState = SqlState(*b"39000");

pub fn register(registry: &mut Registry) {
    registry.scalars(&["digest(text, text) bytea", "digest(bytea, text) bytea"], |call| {
        hash_named(call.text(1)?, bytes(call, 0)?, None)
    });
    registry.scalars(&["hmac(text, text, text) bytea", "hmac(bytea, bytea, text) bytea"], |call| {
        hash_named(call.text(2)?, bytes(call, 0)?, Some(bytes(call, 1)?))
    });
    let random = registry.scalar("gen_random_bytes(int4) bytea", |call| match call.int(0)? {
        count @ 1..=RANDOM_BYTES_MAX => Ok(Vec::from_iter(random_bytes(call.context).take(count as usize)).into()),
        _ => Err(Error::new(EXTERNAL_ROUTINE_INVOCATION_EXCEPTION, "Length not in range")),
    });
    random.volatile();
}

/// A node's `Env` draws from a cryptographic generator.
pub fn random_bytes(context: &SessionContext) -> impl Iterator<Item = u8> {
    std::iter::repeat_with(|| context.env.random()).flat_map(u64::to_le_bytes)
}

fn bytes<'a>(call: &Call<'a>, index: usize) -> Result<&'a [u8]> {
    call.optional_text(index).map_or_else(|| call.bytes(index), |text| Ok(text.as_bytes()))
}

fn hash_named(name: &str, message: &[u8], key: Option<&[u8]>) -> Result<Value> {
    let hash = match name.to_ascii_lowercase().replace("sha-", "sha").as_str() {
        "md5" => hash::<md5::Md5>,
        "sha1" => hash::<sha1::Sha1>,
        "sha224" => hash::<sha2::Sha224>,
        "sha256" => hash::<sha2::Sha256>,
        "sha384" => hash::<sha2::Sha384>,
        "sha512" => hash::<sha2::Sha512>,
        _ => return Err(err!(INVALID_PARAMETER_VALUE, "Cannot use \"{name}\": No such hash algorithm")),
    };
    Ok(hash(message, key).into())
}

/// With a key, it is the HMAC of RFC 2104.
fn hash<Hash: Digest + BlockSizeUser>(message: &[u8], key: Option<&[u8]>) -> Vec<u8> {
    let Some(key) = key else { return Hash::digest(message).to_vec() };
    let mut block = if key.len() > Hash::block_size() { Hash::digest(key).to_vec() } else { key.to_vec() };
    block.resize(Hash::block_size(), 0);
    let keyed = |pad: u8| Hash::new_with_prefix(Vec::from_iter(block.iter().map(|byte| byte ^ pad)));
    keyed(0x5c).chain_update(keyed(0x36).chain_update(message).finalize()).finalize().to_vec()
}
