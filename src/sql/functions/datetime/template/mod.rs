//! Templates such as `YYYY-MM-DD HH24:MI`, for `to_char`, `to_date` and `to_timestamp`.

mod fields;
mod read;
mod write;

pub use read::read_strictly;

use crate::functions::registry::Registry;
use henge_base::{Result, err};

pub(super) fn register(registry: &mut Registry) {
    registry.scalars(&["to_char(timestamp, text) text", "to_char(interval, text) text"], write::to_char);
    registry.scalar("to_char(timestamptz, text) text", write::to_char).stable();
    registry.scalar("to_date(text, text) date", read::to_date);
    registry.scalar("to_timestamp(text, text) timestamptz", read::to_timestamp).stable();
}

/// Each comes before those that it begins with.
const PATTERNS: [&str; 54] = [
    "HH24", "HH12", "HH", "MI", "SSSSS", "SSSS", "SS", "MS", "US", "FF1", "FF2", "FF3", "FF4", "FF5", "FF6", "AM",
    "PM", "A.M.", "P.M.", "Y,YYY", "YYYY", "YYY", "YY", "Y", "IYYY", "IYY", "IY", "IDDD", "ID", "IW", "I", "BC", "AD",
    "B.C.", "A.D.", "MONTH", "MON", "MM", "DAY", "DY", "DDD", "DD", "D", "WW", "W", "CC", "J", "Q", "RM", "TZH", "TZM",
    "TZ", "OF", "FX",
];

#[derive(Clone, Copy)]
enum Item<'a> {
    Field(Field<'a>),
    /// A space or an ASCII punctuation mark, outside quotes.
    Separator(char),
    Literal(char),
}

#[derive(Clone, Copy)]
struct Field<'a> {
    pattern: &'static str,
    /// As the template has it, which decides the case of names.
    spelling: &'a str,
    /// `FM`: leaves out padding.
    is_compact: bool,
    /// `TM`: names are in the locale's language, which is English, and are not padded.
    is_translated: bool,
    /// `th` or `TH`, or nothing.
    ordinal: &'a str,
}

/// Moves past a word that is written all in capitals or all in small letters, and returns it as written.
pub fn take_word<'a>(rest: &mut &'a str, capitals: &str) -> Option<&'a str> {
    let (start, after) = rest.split_at_checked(capitals.len())?;
    let is_small = || start.bytes().eq(capitals.bytes().map(|byte| byte.to_ascii_lowercase()));
    if start != capitals && !is_small() {
        return None;
    }
    *rest = after;
    Some(start)
}

/// Moves past one character, or past a string in double quotes, and returns what that stands for.
pub fn take_literal(rest: &mut &str) -> String {
    let (mut characters, mut literal) = (rest.chars(), String::new());
    match characters.next() {
        Some('"') => {
            while let Some(character) = characters.next().filter(|character| *character != '"') {
                literal.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
            }
        }
        Some('\\') if rest.starts_with("\\\"") => literal.extend(characters.next()),
        other => literal.extend(other),
    }
    *rest = characters.as_str();
    literal
}

/// The pattern, and its spelling. Only the names of months and days may be in mixed case.
fn take_pattern<'a>(rest: &mut &'a str) -> Option<(&'static str, &'a str)> {
    for (spelling, pattern) in [("Month", "MONTH"), ("Mon", "MON"), ("Day", "DAY"), ("Dy", "DY")] {
        if let Some(after) = rest.strip_prefix(spelling) {
            *rest = after;
            return Some((pattern, spelling));
        }
    }
    PATTERNS.into_iter().find_map(|pattern| Some((pattern, take_word(rest, pattern)?)))
}

fn items(mut rest: &str) -> Result<Vec<Item<'_>>> {
    const LENGTH_MAX: usize = 1 << 16;
    if rest.len() > LENGTH_MAX {
        return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a template may be at most {LENGTH_MAX} bytes long"));
    }
    let mut items = Vec::new();
    while !rest.is_empty() {
        let is_compact = take_word(&mut rest, "FM").is_some();
        let is_translated = !is_compact && take_word(&mut rest, "TM").is_some();
        if let Some((pattern, spelling)) = take_pattern(&mut rest) {
            let ordinal = take_word(&mut rest, "TH").unwrap_or("");
            if ordinal.is_empty() {
                // PostgreSQL reserves this suffix, and gives it no effect.
                rest = rest.strip_prefix("SP").unwrap_or(rest);
            }
            items.push(Item::Field(Field { pattern, spelling, is_compact, is_translated, ordinal }));
            continue;
        }
        let is_quoted = rest.starts_with('"');
        let item = |each| if !is_quoted && is_separator(each) { Item::Separator(each) } else { Item::Literal(each) };
        items.extend(take_literal(&mut rest).chars().map(item));
    }
    Ok(items)
}

fn is_separator(character: char) -> bool {
    character.is_ascii_whitespace() || character.is_ascii_punctuation()
}

pub fn ordinal_suffix(number: i64) -> &'static str {
    match (number.unsigned_abs() % 100, number.unsigned_abs() % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    }
}

pub fn roman(number: i64) -> String {
    if !(1..4000).contains(&number) {
        return "#".repeat(15);
    }
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut rest = number as usize;
    let numerals = "M CM D CD C XC L XL X IX V IV I".split(' ').zip(values).map(|(numeral, value)| {
        let count = rest / value;
        rest %= value;
        numeral.repeat(count)
    });
    numerals.collect()
}
