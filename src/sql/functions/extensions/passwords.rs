//! pgcrypto's `crypt` and `gen_salt`, for bcrypt and for the older hashes that are built on MD5.

use super::crypto::random_bytes;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use crate::yielding::run_blocking;
use base64::engine::{GeneralPurpose, general_purpose::NO_PAD};
use base64::{Engine, alphabet};
use henge_base::{Error, Result, err};
use henge_value::Value;
use md5::{Digest, Md5};

/// A call cannot be cancelled, and takes some seconds at this cost. Each step beyond would double that.
const COST_MAX: u32 = 16;
const DEFAULT_COST: i64 = 6;
/// bcrypt ignores the rest of a password.
const BCRYPT_KEY_BYTES: usize = 72;
const MD5_PASSWORD_BYTES_MAX: usize = 4096;

const BCRYPT_DIGITS: GeneralPurpose =
    GeneralPurpose::new(&alphabet::BCRYPT, NO_PAD.with_decode_allow_trailing_bits(true));

pub fn register(registry: &mut Registry) {
    registry.scalar("gen_salt(text, int4?) text", generate_salt).volatile();
    registry.scalar("crypt(text, text) text", |call| {
        let (password, setting) = (call.text(0)?.as_bytes(), call.text(1)?);
        match setting.split_at_checked(4) {
            Some((version @ ("$2a$" | "$2b$" | "$2y$"), rest)) => bcrypt(password, version, rest).map(Value::from),
            _ if setting.starts_with("$1$") => md5_crypt(password, &setting[3..]).map(Value::from),
            _ if setting.len() < 2 || setting.starts_with('$') => Err(invalid_salt()),
            _ => Err(Error::unsupported("a password hash built on DES")),
        }
    });
}

fn invalid_salt() -> Error {
    err!(INVALID_PARAMETER_VALUE, "invalid salt")
}

fn generate_salt(call: &Call) -> Result<Value> {
    let random = |count| Vec::from_iter(random_bytes(call.context).take(count));
    let rounds = call.optional_int(1).filter(|rounds| *rounds != 0);
    Ok(Value::from(match (call.text(0)?.to_ascii_lowercase().as_str(), rounds.unwrap_or(DEFAULT_COST)) {
        ("bf", cost @ 4..=31) => format!("$2a${cost:02}${}", BCRYPT_DIGITS.encode(random(16))),
        ("bf", _) => return Err(err!(INVALID_PARAMETER_VALUE, "gen_salt: Incorrect number of rounds")),
        ("md5", _) => format!("$1${}", BCRYPT_DIGITS.encode(random(6))),
        ("des" | "xdes", _) => return Err(Error::unsupported("a password hash built on DES")),
        _ => return Err(err!(INVALID_PARAMETER_VALUE, "gen_salt: Unknown salt algorithm")),
    }))
}

/// `setting` is two digits of cost, a `$` and 22 characters of salt. A hash may follow them.
fn bcrypt(password: &[u8], version: &str, setting: &str) -> Result<String> {
    let (cost, salt) = setting.split_once('$').filter(|(cost, _)| cost.len() == 2).ok_or_else(invalid_salt)?;
    let cost: u32 = cost.parse().ok().filter(|cost| (4..=31).contains(cost)).ok_or_else(invalid_salt)?;
    let salt = salt.get(..22).and_then(|digits| <[u8; 16]>::try_from(BCRYPT_DIGITS.decode(digits).ok()?).ok());
    let salt = salt.ok_or_else(invalid_salt)?;
    if cost > COST_MAX {
        return Err(err!(PROGRAM_LIMIT_EXCEEDED, "the cost of a bcrypt hash may be at most {COST_MAX}"));
    }

    let key = Vec::from_iter(password.iter().copied().chain([0]).take(BCRYPT_KEY_BYTES));
    let hash = run_blocking(true, || bcrypt::bcrypt(cost, salt, &key));
    Ok(format!("{version}{cost:02}${}{}", BCRYPT_DIGITS.encode(salt), BCRYPT_DIGITS.encode(&hash[..23])))
}

/// The `$1$` scheme of FreeBSD.
fn md5_crypt(password: &[u8], setting: &str) -> Result<String> {
    if password.len() > MD5_PASSWORD_BYTES_MAX {
        return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a password may be at most {MD5_PASSWORD_BYTES_MAX} bytes long"));
    }
    let salt = setting.split('$').next().unwrap_or_default();
    let salt = &salt[..salt.floor_char_boundary(8)];

    let filler = Md5::digest([password, salt.as_bytes(), password].concat());
    let mut first = [password, b"$1$", salt.as_bytes()].concat();
    first.extend(filler.iter().cycle().take(password.len()));
    let bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    first.extend(bits.map(|bit| if bit == 1 { 0 } else { password[0] }));

    let mut hash = Md5::digest(first);
    for round in 0..1000_usize {
        let (opening, closing) = if round % 2 == 1 { (password, &hash[..]) } else { (&hash[..], password) };
        let unless_multiple = |of: usize, bytes| if round.is_multiple_of(of) { &[][..] } else { bytes };
        hash =
            Md5::digest([opening, unless_multiple(3, salt.as_bytes()), unless_multiple(7, password), closing].concat());
    }

    // The bytes are shuffled, and written in base 64 from the lowest digit up.
    let order = [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11];
    let number = u128::from_le_bytes(order.map(|index: usize| hash[index]));
    let digit = |place: u32| char::from(alphabet::CRYPT.as_str().as_bytes()[(number >> (6 * place)) as usize % 64]);
    Ok(format!("$1${salt}${}", String::from_iter((0..22).map(digit))))
}
