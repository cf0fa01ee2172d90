//! Unicode's normal forms and escapes, other encodings, and names in strings.

use crate::functions::call::Call;
use crate::functions::registry::Registry;
use crate::parse::scan::{Kind, Scanner};
use henge_base::{Error, Result, err};
use henge_value::{Value, checked_utf8};
use unicode_normalization::UnicodeNormalization;

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("normalize(text, text?) text", |call| normalized(call).map(Value::from));
    registry.scalar("is_normalized(text, text?) bool", |call| Ok((normalized(call)? == call.text(0)?).into()));
    registry.scalar("unistr(text) text", |call| unescape(call.text(0)?).map(Value::from));
    registry.scalar("parse_ident(text, bool?) text[]", parse_ident);

    registry.scalar("convert_to(text, name) bytea", |call| encode(call.text(0)?, call.text(1)?).map(Value::from));
    registry.scalar("convert_from(bytea, name) text", |call| decode(call.bytes(0)?, call.text(1)?).map(Value::from));
    registry.scalar("convert(bytea, name, name) bytea", |call| {
        encode(&decode(call.bytes(0)?, call.text(1)?)?, call.text(2)?).map(Value::from)
    });
    registry.scalar("length(bytea, name) int4", |call| {
        Ok(super::character_count(&decode(call.bytes(0)?, call.text(1)?)?).into())
    });
}

fn normalized(call: &Call) -> Result<String> {
    let text = call.text(0)?;
    match call.optional_text(1).unwrap_or("NFC").to_ascii_uppercase().as_str() {
        "NFC" => Ok(text.nfc().collect()),
        "NFD" => Ok(text.nfd().collect()),
        "NFKC" => Ok(text.nfkc().collect()),
        "NFKD" => Ok(text.nfkd().collect()),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "invalid normalization form: {}", call.printed(1))),
    }
}

/// Reads `\XXXX`, `\+XXXXXX`, `\uXXXX` and `\UXXXXXXXX`. Two of them may be a surrogate pair.
fn unescape(mut text: &str) -> Result<String> {
    let mut units: Vec<u16> = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (start, length) = match escape.bytes().next() {
            Some(b'\\') => {
                units.push(b'\\'.into());
                text = &escape[1..];
                continue;
            }
            Some(b'+') => (1, 6),
            Some(b'u') => (1, 4),
            Some(b'U') => (1, 8),
            _ => (0, 4),
        };
        let digits = escape.get(start..start + length).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        match code.ok_or_else(|| err!(SYNTAX_ERROR, "invalid Unicode escape"))? {
            code @ 1..=0xffff => units.push(code as u16),
            code => {
                let character = char::from_u32(code).filter(|_| code != 0);
                let invalid = || err!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}");
                units.extend_from_slice(character.ok_or_else(invalid)?.encode_utf16(&mut [0; 2]));
            }
        }
        text = &escape[start + length..];
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).map_err(|_| err!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))
}

/// Unless the second argument is false, nothing may follow the last name.
fn parse_ident(call: &Call) -> Result<Value> {
    let text = call.text(0)?;
    let invalid = || err!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{text}\"");
    let (mut lexemes, mut names) = (Scanner::new(text), Vec::new());
    loop {
        names.push(match lexemes.next().map(|lexeme| (lexeme.kind, lexeme.text)) {
            Some((Kind::Word, name)) => name.to_ascii_lowercase(),
            Some((Kind::QuotedWord, name)) if name.len() > 2 && name.starts_with('"') => {
                name[1..name.len() - 1].replace("\"\"", "\"")
            }
            _ => return Err(invalid()),
        });
        match lexemes.next().map(|lexeme| lexeme.text) {
            Some(".") => {}
            Some(rest) if rest.starts_with('.') || *call.value(1) != Value::Bool(false) => return Err(invalid()),
            _ => return super::list_of(names.into_iter().map(Value::from)).map(Value::array),
        }
    }
}

enum Encoding {
    Utf8,
    /// One byte for each of Unicode's first 256 characters.
    Latin1,
}

fn encoding(name: &str) -> Result<Encoding> {
    match name.replace(['-', '_'], "").to_ascii_uppercase().as_str() {
        "UTF8" | "UNICODE" | "SQLASCII" => Ok(Encoding::Utf8),
        "LATIN1" | "ISO88591" => Ok(Encoding::Latin1),
        _ => Err(Error::unsupported(format_args!("the encoding {name}"))),
    }
}

fn encode(text: &str, name: &str) -> Result<Vec<u8>> {
    let byte = |character: char| {
        u8::try_from(character).map_err(|_| {
            Error::new(
                UNTRANSLATABLE_CHARACTER,
                format!("character \"{character}\" has no equivalent in encoding \"LATIN1\""),
            )
        })
    };
    match encoding(name)? {
        Encoding::Utf8 => Ok(text.as_bytes().to_vec()),
        Encoding::Latin1 => text.chars().map(byte).collect(),
    }
}

const UNTRANSLATABLE_CHARACTER: henge_base::SqlState = henge_base::SqlState(*b"22P05");

fn decode(bytes: &[u8], name: &str) -> Result<String> {
    match encoding(name)? {
        Encoding::Utf8 => checked_utf8(bytes).map(str::to_owned),
        Encoding::Latin1 => {
            let text: String = bytes.iter().copied().map(char::from).collect();
            checked_utf8(text.as_bytes()).map(str::to_owned)
        }
    }
}
