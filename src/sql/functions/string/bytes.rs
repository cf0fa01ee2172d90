//! Binary strings, their encodings as text, and hashes.

use super::{overlay_range, substring_range};
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use base64::prelude::{BASE64_STANDARD, Engine};
use henge_base::{Error, Result, err};
use henge_value::{Value, decode_escapes, decode_hex};
use sha2::Digest;
use std::ops::Range;

/// Lines of MIME's base64 are 76 characters long.
const BASE64_LINE_BYTES: usize = 57;

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("||(bytea, bytea) bytea", |call| Ok([call.bytes(0)?, call.bytes(1)?].concat().into()));
    registry.scalar("length octet_length(bytea) int4", |call| Ok((call.bytes(0)?.len() as i64).into()));
    registry.scalar("bit_length(bytea) int4", |call| Ok((call.bytes(0)?.len() as i64 * 8).into()));
    registry.scalar("substr substring(bytea, int4, int4?) bytea", |call| {
        Ok(part(call.bytes(0)?, substring_range(call.int(1)?, call.optional_int(2))?).into())
    });
    registry.scalar("overlay(bytea, bytea, int4, int4?) bytea", |call| {
        let (bytes, inserted) = (call.bytes(0)?, call.bytes(1)?);
        let range = overlay_range(call, inserted.len() as i64)?;
        Ok([part(bytes, 0..range.start), inserted, part(bytes, range.end..i64::MAX)].concat().into())
    });
    registry.scalar("position(bytea, bytea) int4", |call| {
        let (bytes, wanted) = (call.bytes(0)?, call.bytes(1)?);
        Ok((0..=bytes.len()).find(|at| bytes[*at..].starts_with(wanted)).map_or(0, |at| at as i64 + 1).into())
    });
    registry.scalar("get_byte(bytea, int4) int4", |call| Ok(i64::from(call.bytes(0)?[index(call)?]).into()));
    registry.scalar("set_byte(bytea, int4, int4) bytea", |call| {
        let mut bytes = call.bytes(0)?.to_vec();
        bytes[index(call)?] = call.int(2)? as u8;
        Ok(bytes.into())
    });
    registry.scalar("encode(bytea, text) text", encode);
    registry.scalar("decode(text, text) bytea", decode);
    registry.scalar("get_bit(bytea, int8) int4", |call| {
        let (place, mask) = bit_place(call)?;
        Ok(i64::from(call.bytes(0)?[place] & mask != 0).into())
    });
    registry.scalar("set_bit(bytea, int8, int4) bytea", |call| {
        let (mut bytes, (place, mask)) = (call.bytes(0)?.to_vec(), bit_place(call)?);
        match call.int(2)? {
            0 => bytes[place] &= !mask,
            1 => bytes[place] |= mask,
            _ => return Err(err!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1")),
        }
        Ok(bytes.into())
    });
    registry.scalar("bit_count(bytea) int8", |call| {
        Ok(call.bytes(0)?.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>().into())
    });
    registry.scalar("btrim ltrim rtrim(bytea, bytea) bytea", |call| {
        let (bytes, mut is_kept) = (call.bytes(0)?, [true; 256]);
        call.bytes(1)?.iter().for_each(|byte| is_kept[usize::from(*byte)] = false);
        let is_trimmed = |byte: &&u8| !is_kept[usize::from(**byte)];
        let bytes = &bytes[if call.name == "rtrim" { 0 } else { bytes.iter().take_while(is_trimmed).count() }..];
        let excess = if call.name == "ltrim" { 0 } else { bytes.iter().rev().take_while(is_trimmed).count() };
        Ok(bytes[..bytes.len() - excess].into())
    });
    let binary_forms = [
        "boolsend(bool) bytea",
        "int2send(int2) bytea",
        "int4send(int4) bytea",
        "int8send(int8) bytea",
        "float4send(float4) bytea",
        "float8send(float8) bytea",
        "numeric_send(numeric) bytea",
        "textsend(text) bytea",
        "uuid_send(uuid) bytea",
        "date_send(date) bytea",
        "timestamp_send(timestamp) bytea",
        "timestamptz_send(timestamptz) bytea",
    ];
    registry.scalars(&binary_forms, |call| {
        let mut bytes = Vec::new();
        call.value(0).to_binary(call.types[0], call.context, &mut bytes);
        Ok(bytes.into())
    });
    registry.scalar("md5(text) text", |call| Ok(hex::encode(md5::Md5::digest(call.text(0)?)).into()));
    registry.scalar("md5(bytea) text", |call| Ok(hex::encode(md5::Md5::digest(call.bytes(0)?)).into()));
    registry.scalar("sha224(bytea) bytea", digest::<sha2::Sha224>);
    registry.scalar("sha256(bytea) bytea", digest::<sha2::Sha256>);
    registry.scalar("sha384(bytea) bytea", digest::<sha2::Sha384>);
    registry.scalar("sha512(bytea) bytea", digest::<sha2::Sha512>);
    // Applications use these to name advisory locks. The values differ from PostgreSQL's, which are undocumented.
    registry
        .scalar("hashtext(text) int4", |call| Ok((xxhash_rust::xxh3::xxh3_64(call.text(0)?.as_bytes()) as i32).into()));
    registry.scalar("hashtextextended(text, int8) int8", |call| {
        Ok((xxhash_rust::xxh3::xxh3_64_with_seed(call.text(0)?.as_bytes(), call.int(1)? as u64) as i64).into())
    });
}

fn digest<Hash: Digest>(call: &Call) -> Result<Value> {
    Ok(Hash::digest(call.bytes(0)?).to_vec().into())
}

fn part(bytes: &[u8], range: Range<i64>) -> &[u8] {
    &bytes[bytes.len().min(range.start as usize)..bytes.len().min(range.end as usize)]
}

fn index(call: &Call) -> Result<usize> {
    let (index, last) = (call.int(1)?, call.bytes(0)?.len() as i64 - 1);
    if !(0..=last).contains(&index) {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{last}"));
    }
    Ok(index as usize)
}

/// The byte that holds a bit, and its mask. Bits count from the least of the first byte.
fn bit_place(call: &Call) -> Result<(usize, u8)> {
    let (index, last) = (call.int(1)?, call.bytes(0)?.len() as i64 * 8 - 1);
    if !(0..=last).contains(&index) {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{last}"));
    }
    Ok((index as usize / 8, 1 << (index % 8)))
}

fn unknown_encoding(name: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{name}\"")
}

fn encode(call: &Call) -> Result<Value> {
    let bytes = call.bytes(0)?;
    let escape = |byte: &u8| match byte {
        b'\\' => "\\\\".to_owned(),
        0 | 0x80.. => format!("\\{byte:03o}"),
        _ => char::from(*byte).to_string(),
    };
    Ok(Value::from(match call.text(1)?.to_ascii_lowercase().as_str() {
        "hex" => hex::encode(bytes),
        "base64" => Vec::from_iter(bytes.chunks(BASE64_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line))).join("\n"),
        "escape" => bytes.iter().map(escape).collect(),
        other => return Err(unknown_encoding(other)),
    }))
}

fn decode(call: &Call) -> Result<Value> {
    let text = call.text(0)?;
    Ok(Value::from(match call.text(1)?.to_ascii_lowercase().as_str() {
        "hex" => decode_hex(text)?,
        "base64" => BASE64_STANDARD
            .decode(text.split_ascii_whitespace().collect::<String>())
            .map_err(|error| err!(INVALID_PARAMETER_VALUE, "invalid base64 data: {error}"))?,
        "escape" => decode_escapes(text)?,
        other => return Err(unknown_encoding(other)),
    }))
}
