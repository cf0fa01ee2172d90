//! The types of full-text search: `tsvector`, `tsquery` and `regconfig`.

mod configuration;
mod query;
mod query_text;
mod vector;

pub use configuration::Configuration;
pub use query::{Operator, Query, Term, TsQuery};
pub use vector::{Lexeme, Position, TsVector};

use crate::binary::malformed;
use crate::checked_utf8;
use henge_base::{Result, err};

pub const WORD_BYTES_MAX: usize = 2046;

/// Reads a word, quoted or bare, from the front of `rest`. `None` if it is malformed or empty.
fn take_word(rest: &mut &str, ends_word: impl Fn(char) -> bool) -> Option<String> {
    let is_quoted = eat(rest, "'");
    let mut word = String::new();
    loop {
        let next = rest.chars().next();
        let is_end = |next: char| next.is_whitespace() || ends_word(next) || (next == ':' && !word.is_empty());
        if !is_quoted && next.is_none_or(is_end) {
            break;
        }
        match take_char(rest)? {
            '\\' => word.push(take_char(rest)?),
            '\'' if is_quoted && !eat(rest, "'") => break,
            other => word.push(other),
        }
    }
    (!word.is_empty()).then_some(word)
}

fn take_char(rest: &mut &str) -> Option<char> {
    rest.chars().next().inspect(|first| *rest = &rest[first.len_utf8()..])
}

fn eat(rest: &mut &str, expected: &str) -> bool {
    rest.strip_prefix(expected).map(|after| *rest = after).is_some()
}

/// One too large to hold is the largest there is.
fn take_number(rest: &mut &str) -> Option<usize> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\\', "\\\\").replace('\'', "''"))
}

fn check_word(word: &str) -> Result<()> {
    if word.len() > WORD_BYTES_MAX {
        return Err(err!(
            PROGRAM_LIMIT_EXCEEDED,
            "word is too long ({} bytes, max {WORD_BYTES_MAX} bytes)",
            word.len()
        ));
    }
    Ok(())
}

fn take_bytes<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    let (first, after) = rest.split_first_chunk().ok_or_else(malformed)?;
    *rest = after;
    Ok(*first)
}

fn take_terminated(rest: &mut &[u8]) -> Result<String> {
    let length = rest.iter().position(|byte| *byte == 0).filter(|length| (1..=WORD_BYTES_MAX).contains(length));
    let (word, after) = rest.split_at(length.ok_or_else(malformed)?);
    *rest = &after[1..];
    Ok(checked_utf8(word)?.to_owned())
}
