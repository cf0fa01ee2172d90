//! What a backslash means in a pattern.

use super::syntax::{Constraint, next_character};
use super::{classes, invalid};
use henge_base::{Error, Result};
use regex_syntax::hir::ClassUnicode;
use std::ops::RangeInclusive;

pub enum Escape {
    Character(char),
    Class(ClassUnicode),
    Constraint(Constraint),
    BackReference(usize),
}

pub fn invalid_escape() -> Error {
    invalid("invalid escape \\ sequence")
}

/// Reads what follows a backslash. `group_count` is the number of groups that have begun before it.
pub fn read(rest: &mut &str, group_count: usize) -> Result<Escape> {
    if rest.starts_with(|first: char| first.is_ascii_digit()) {
        return numbered(rest, group_count);
    }
    let letter = next_character(rest).ok_or_else(invalid_escape)?;
    Ok(match letter {
        'A' => Escape::Constraint(Constraint::TextStart),
        'Z' => Escape::Constraint(Constraint::TextEnd),
        'm' => Escape::Constraint(Constraint::WordStart),
        'M' => Escape::Constraint(Constraint::WordEnd),
        'y' => Escape::Constraint(Constraint::WordBoundary),
        'Y' => Escape::Constraint(Constraint::NoWordBoundary),
        'd' | 'D' => shorthand("digit", letter)?,
        's' | 'S' => shorthand("space", letter)?,
        'w' | 'W' => shorthand("word", letter)?,
        'a' => Escape::Character('\x07'),
        'b' => Escape::Character('\x08'),
        'B' => Escape::Character('\\'),
        'e' => Escape::Character('\x1b'),
        'f' => Escape::Character('\x0c'),
        'n' => Escape::Character('\n'),
        'r' => Escape::Character('\r'),
        't' => Escape::Character('\t'),
        'v' => Escape::Character('\x0b'),
        'c' => Escape::Character(char::from(next_character(rest).ok_or_else(invalid_escape)? as u8 & 0x1f)),
        'u' => by_code(rest, 16, 4..=4)?,
        'U' => by_code(rest, 16, 8..=8)?,
        'x' => by_code(rest, 16, 1..=255)?,
        _ if letter.is_ascii_alphabetic() => return Err(invalid_escape()),
        _ => Escape::Character(letter),
    })
}

/// The capital letter stands for everything else.
fn shorthand(name: &str, letter: char) -> Result<Escape> {
    let mut class = classes::named(name)?.clone();
    if letter.is_ascii_uppercase() {
        class.negate();
    }
    Ok(Escape::Class(class))
}

/// Digits refer to a group if there is only one digit, or if there is such a group. Otherwise they are octal.
fn numbered(rest: &mut &str, group_count: usize) -> Result<Escape> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let number = digits.parse().unwrap_or(usize::MAX);
    if !digits.starts_with('0') && (digits.len() == 1 || number <= group_count) {
        *rest = after;
        return Ok(Escape::BackReference(number));
    }
    // An octal escape stays within one byte.
    let digits_max = if digits.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
    by_code(rest, 8, 1..=digits_max)
}

fn by_code(rest: &mut &str, radix: u32, lengths: RangeInclusive<usize>) -> Result<Escape> {
    let length = rest.chars().take(*lengths.end()).take_while(|digit| digit.is_digit(radix)).count();
    let (digits, after) = rest.split_at(length);
    *rest = after;
    let code = u32::from_str_radix(digits, radix).ok().filter(|_| lengths.contains(&length));
    code.and_then(char::from_u32).map(Escape::Character).ok_or_else(invalid_escape)
}
