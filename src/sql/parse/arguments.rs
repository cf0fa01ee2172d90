//! Names and flags that reach a function, a setting or an option as plain strings.

use henge_base::{Result, err};

/// Reads a dotted name as SQL would: `Public."My table"` is `public` and `My table`.
pub fn split_identifiers(text: &str) -> Result<Vec<String>> {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let (mut characters, mut is_quoted) = (text.trim().chars().peekable(), false);
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(character),
            '.' => parts.push(std::mem::take(&mut part)),
            _ => part.push(character.to_ascii_lowercase()),
        }
    }
    parts.push(part);
    if is_quoted || parts.iter().any(String::is_empty) {
        return Err(err!(INVALID_NAME, "invalid name syntax"));
    }
    Ok(parts)
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "true" | "t" | "yes" | "y" | "1" => Some(true),
        "off" | "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}
