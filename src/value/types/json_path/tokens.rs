//! The tokens of a `jsonpath`.

use crate::Numeric;
use henge_base::{Error, Result, err};
use std::iter::Peekable;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Symbol(&'static str),
    /// A keyword, or a member's name without quotes.
    Word(String),
    String(String),
    Variable(String),
    Number(Numeric),
}

/// The longer ones come first.
const SYMBOLS: [&str; 27] = [
    "&&", "||", "**", "<=", ">=", "==", "<>", "!=", "<", ">", "!", "?", "%", "$", ".", "[", "]", "{", "}", "(", ")",
    "@", ",", "*", "-", "+", "/",
];

pub fn invalid(problem: &str) -> Error {
    err!(SYNTAX_ERROR, "{problem} in jsonpath input")
}

fn is_in_word(character: char) -> bool {
    !character.is_ascii_whitespace() && !"?%$.[]{}()|&!=<>@#,*:-+/\"".contains(character)
}

pub fn tokens(text: &str) -> Result<Vec<Token>> {
    let (mut rest, mut tokens) = (text.trim_ascii_start(), Vec::new());
    while !rest.is_empty() {
        match rest.strip_prefix("/*") {
            Some(comment) => rest = comment.split_once("*/").ok_or_else(|| invalid("unterminated comment"))?.1,
            None => tokens.push(take_token(&mut rest)?),
        }
        rest = rest.trim_ascii_start();
    }
    Ok(tokens)
}

fn take_token(rest: &mut &str) -> Result<Token> {
    let text = *rest;
    if text.strip_prefix('.').unwrap_or(text).starts_with(|first: char| first.is_ascii_digit()) {
        return take_number(rest).map(Token::Number);
    }
    if let Some(name) = text.strip_prefix('$').filter(|name| name.starts_with(|it| it == '"' || is_in_word(it))) {
        *rest = name;
        return take_name(rest).map(Token::Variable);
    }
    if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
        *rest = &text[symbol.len()..];
        return Ok(Token::Symbol(symbol));
    }
    match text.chars().next() {
        Some('"') => take_name(rest).map(Token::String),
        Some(first) if is_in_word(first) => take_name(rest).map(Token::Word),
        _ => Err(invalid("syntax error")),
    }
}

fn take_number(rest: &mut &str) -> Result<Numeric> {
    let bytes = rest.as_bytes();
    let after_digits = |start: usize| start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = if bytes[0] == b'0' { 1 } else { after_digits(0) };
    if bytes.get(end) == Some(&b'.') {
        end = after_digits(end + 1);
    }
    if let Some(b'e' | b'E') = bytes.get(end) {
        let digits = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        end = Some(after_digits(digits)).filter(|after| *after > digits).unwrap_or(end);
    }

    let (number, after) = rest.split_at(end);
    *rest = after;
    if after.starts_with(is_in_word) { Err(invalid("trailing junk after numeric literal")) } else { number.parse() }
}

/// A string in quotes, or a bare word. Both may have escapes.
fn take_name(rest: &mut &str) -> Result<String> {
    let is_quoted = rest.starts_with('"');
    let (text, mut is_escaped) = (&rest[usize::from(is_quoted)..], false);
    let end = text.find(|character| {
        let ends = !is_escaped && if is_quoted { character == '"' } else { !is_in_word(character) };
        is_escaped = !is_escaped && character == '\\';
        ends
    });
    let end = end.or((!is_quoted).then_some(text.len())).ok_or_else(|| invalid("unterminated quoted string"))?;
    *rest = &text[end + usize::from(is_quoted)..];
    unescape(&text[..end])
}

fn unescape(text: &str) -> Result<String> {
    let (mut characters, mut units) = (text.chars().peekable(), Vec::new());
    while let Some(next) = characters.next() {
        let code = match (next == '\\').then(|| characters.next()) {
            None => next.into(),
            Some(None) => return Err(invalid("unexpected end after backslash")),
            Some(Some('x')) => hexadecimal(&mut characters, 2, 2)?,
            Some(Some('u')) if characters.next_if_eq(&'{').is_some() => {
                let code = hexadecimal(&mut characters, 1, 6)?;
                characters.next_if_eq(&'}').map(|_| code).ok_or_else(|| invalid("invalid escape sequence"))?
            }
            Some(Some('u')) => hexadecimal(&mut characters, 4, 4)?,
            Some(Some(letter)) => "btnvfr".find(letter).map_or(letter.into(), |place| 8 + place as u32),
        };

        // Two escapes may be the halves of a surrogate pair.
        match (u16::try_from(code), char::from_u32(code)) {
            (Ok(0), _) => return Err(err!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")),
            (Ok(unit), _) => units.push(unit),
            (_, Some(character)) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            _ => return Err(invalid("invalid Unicode code point")),
        }
    }
    String::from_utf16(&units).map_err(|_| err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type jsonpath"))
}

fn hexadecimal(characters: &mut Peekable<Chars>, least: usize, most: usize) -> Result<u32> {
    let digits = String::from_iter(std::iter::from_fn(|| characters.next_if(char::is_ascii_hexdigit)).take(most));
    let code = u32::from_str_radix(&digits, 16).ok().filter(|_| digits.len() >= least);
    code.ok_or_else(|| invalid("invalid escape sequence"))
}
