//! LIKE, ILIKE, and the translation of SIMILAR TO into regular expressions.

use super::with_case;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use crate::yielding::run_blocking;
use henge_base::{Error, Result, err};
use henge_value::Value;

/// At worst, the whole pattern is tried at every place in the text.
const MANY_STEPS: usize = 1 << 24;

pub(super) fn register(registry: &mut Registry) {
    // The padding of a char(n) counts here, so it is not cast to text.
    registry.scalars(&["~~ !~~ ~~* !~~*(text, text) bool", "~~ !~~ ~~* !~~*(bpchar, text) bool"], |call| {
        let (text, pattern) = (call.printed(0), call.text(1)?);
        let matched = run_blocking(text.len() * pattern.len() > MANY_STEPS, || match call.name.ends_with('*') {
            true => is_like(&with_case(&text, false), &with_case(pattern, false)),
            false => is_like(&text, pattern),
        })?;
        Ok((matched != call.name.starts_with('!')).into())
    });
    registry.scalar("like notlike(text, text) bool", |call| like_or_not(call, call.text(0)?, call.text(1)?));
    registry.scalar("~~ !~~ like notlike(bytea, bytea) bool", |call| {
        like_or_not(call, &as_characters(call.bytes(0)?), &as_characters(call.bytes(1)?))
    });
    registry.scalar("like_escape(text, text) text", |call| Ok(like_escape(call.text(0)?, call.text(1)?)?.into()));
    registry.scalar("like_escape(bytea, bytea) bytea", |call| {
        let pattern = like_escape(&as_characters(call.bytes(0)?), &as_characters(call.bytes(1)?))?;
        Ok(Vec::from_iter(pattern.chars().map(|character| character as u8)).into())
    });
    registry.scalar("similar_to_escape(text, text?) text", |call| {
        Ok(similar_to_regex(call.text(0)?, call.optional_text(1).unwrap_or("\\"))?.into())
    });
}

fn like_or_not(call: &Call, text: &str, pattern: &str) -> Result<Value> {
    let matched = run_blocking(text.len() * pattern.len() > MANY_STEPS, || is_like(text, pattern))?;
    Ok((matched != matches!(call.name, "!~~" | "notlike")).into())
}

/// A character for each byte.
fn as_characters(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn dangling_escape() -> Error {
    err!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character")
}

/// After a mismatch only the latest `%` needs to take one more character, so this never recurses.
fn is_like(text: &str, pattern: &str) -> Result<bool> {
    fn after_character(text: &[u8]) -> &[u8] {
        let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
        &text[1 + text[1..].iter().take_while(is_continuation).count()..]
    }
    /// Skips to where what follows a `%` could begin. No byte that begins a character is also found inside one.
    fn first_candidate<'a>(text: &'a [u8], pattern: &[u8]) -> &'a [u8] {
        match pattern {
            [] | [b'%' | b'_' | b'\\', ..] => text,
            [wanted, ..] => &text[text.iter().position(|byte| byte == wanted).unwrap_or(text.len())..],
        }
    }
    let (mut text, mut pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut retry = None;
    loop {
        (text, pattern) = match (text, pattern) {
            ([], []) | (_, [b'%']) => return Ok(true),
            (_, [b'%', rest @ ..]) => *retry.insert((first_candidate(text, rest), rest)),
            ([], _) => return Ok(false),
            (_, [b'\\']) => return Err(dangling_escape()),
            (_, [b'_', rest @ ..]) => (after_character(text), rest),
            ([byte, after @ ..], [b'\\', wanted, rest @ ..]) if byte == wanted => (after, rest),
            ([byte, after @ ..], [wanted, rest @ ..]) if byte == wanted && *wanted != b'\\' => (after, rest),
            _ => match retry {
                Some((start, rest)) => *retry.insert((first_candidate(after_character(start), rest), rest)),
                None => return Ok(false),
            },
        };
    }
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().count() > 1 {
        return Err(
            err!(INVALID_ESCAPE_SEQUENCE, "invalid escape string").with_hint("It must be empty or one character.")
        );
    }
    Ok(escape.chars().next())
}

/// Rewrites a pattern so that its escape character is the backslash.
fn like_escape(given: &str, escape: &str) -> Result<String> {
    let (mut characters, escape) = (given.chars(), escape_character(escape)?);
    let mut pattern = String::new();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => pattern.extend(['\\', characters.next().ok_or_else(dangling_escape)?]),
            '\\' => pattern.push_str("\\\\"),
            _ => pattern.push(character),
        }
    }
    Ok(pattern)
}

/// Two escaped double quotes cut the pattern in three. The middle becomes the only capturing group, and takes as
/// much as it can, while what precedes it takes as little.
pub(super) fn similar_to_regex(pattern: &str, escape: &str) -> Result<String> {
    let (mut characters, escape) = (pattern.chars(), escape_character(escape)?);
    let mut regex = "^(?:".to_owned();
    let mut markers = ["){1,1}?(", "){1,1}(?:"].into_iter();
    // Brackets nest in `[[:alpha:]]`. `members_at` is where the first member of the outer ones is written.
    let (mut depth, mut members_at) = (0, 0);
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                Some('"') if depth == 0 => regex += markers.next().ok_or_else(too_many_markers)?,
                escaped => regex.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => regex += "\\\\",
            '[' => {
                regex.push(character);
                if depth == 0 {
                    members_at = regex.len();
                }
                depth += 1;
            }
            ']' if depth > 0 && !matches!(&regex[members_at..], "" | "^") => {
                regex.push(character);
                depth -= 1;
            }
            _ if depth > 0 => regex.push(character),
            '%' => regex += ".*",
            '_' => regex.push('.'),
            '(' => regex += "(?:",
            '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    Ok(regex + ")$")
}

fn too_many_markers() -> Error {
    err!(
        INVALID_USE_OF_ESCAPE_CHARACTER,
        "SQL regular expression may not contain more than two escape-double-quote separators"
    )
}
