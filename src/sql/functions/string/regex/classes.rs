//! Sets of characters: bracket expressions, and the named classes as the `C.UTF-8` locale defines them.

use super::escapes::{self, Escape, invalid_escape};
use super::syntax::{eat, next_character};
use super::{Flags, invalid, too_complex};
use henge_base::{Error, Result};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};
use std::sync::{LazyLock, OnceLock};

/// In all of a pattern's classes together. `\w` has nearly a thousand.
pub const RANGES_MAX: usize = 1 << 19;

/// Only ASCII has digits. Those of other scripts count as letters, and spaces that do not break as punctuation.
const NAMED: [(&str, &str); 14] = [
    ("word", r"[\p{Alphabetic}\p{Nd}_]"),
    ("digit", r"[0-9]"),
    ("space", r"[\s--[\x85\xa0\u2007\u202f]]"),
    ("alnum", r"[\p{Alphabetic}\p{Nd}]"),
    ("alpha", r"[\p{Alphabetic}\p{Nd}--0-9]"),
    ("ascii", r"[\x00-\x7f]"),
    ("blank", r"[ \t]"),
    ("cntrl", r"\p{Cc}"),
    ("graph", r"[[^\p{Cc}\p{Cn}\s]\xa0\u2007\u202f]"),
    ("lower", r"\p{Lowercase}"),
    ("print", r"[^\p{Cc}\p{Cn}\u2028\u2029]"),
    ("punct", r"[[^\p{Cc}\p{Cn}\s\p{Alphabetic}\p{Nd}]\xa0\u2007\u202f]"),
    ("upper", r"[\p{Uppercase}\p{Lt}]"),
    ("xdigit", r"[0-9A-Fa-f]"),
];

pub fn named(name: &str) -> Result<&'static ClassUnicode> {
    static PARSED: [OnceLock<ClassUnicode>; NAMED.len()] = [const { OnceLock::new() }; NAMED.len()];
    let index = NAMED.iter().position(|(known, _)| *known == name).ok_or_else(|| invalid("invalid character class"))?;
    Ok(PARSED[index].get_or_init(|| parse_class(NAMED[index].1)))
}

fn parse_class(definition: &str) -> ClassUnicode {
    match regex_syntax::parse(definition).map(|hir| hir.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class,
        other => unreachable!("the class {definition} is {other:?}"),
    }
}

pub fn contains(class: &ClassUnicode, character: char) -> bool {
    let ranges = class.ranges();
    ranges.get(ranges.partition_point(|range| range.end() < character)).is_some_and(|range| range.start() <= character)
}

pub fn is_word_character(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_alphanumeric() || character == '_';
    }
    named("word").is_ok_and(|word| contains(word, character))
}

pub fn range(first: char, last: char, flags: Flags) -> ClassUnicode {
    static CASED: LazyLock<ClassUnicode> = LazyLock::new(|| parse_class(r"\p{Changes_When_Casemapped}"));
    let mut class = ClassUnicode::new([ClassUnicodeRange::new(first, last)]);
    if !flags.ignores_case {
        return class;
    }
    if last.is_ascii() {
        // Unicode folds the Kelvin sign to `k` and the long s to `s`, but neither letter has them as its other case.
        class.case_fold_simple();
        class.intersect(&ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]));
    } else {
        // Folding visits every character, and a range may hold a million that have no case.
        let mut cased = class.clone();
        cased.intersect(&CASED);
        cased.case_fold_simple();
        class.union(&cased);
    }
    class
}

pub fn complement(mut class: ClassUnicode, flags: Flags) -> ClassUnicode {
    if flags.stops_at_newline {
        class.push(ClassUnicodeRange::new('\n', '\n'));
    }
    class.negate();
    class
}

/// One member of a bracket expression.
enum Member {
    Character(char),
    Set(ClassUnicode),
}

fn invalid_range() -> Error {
    invalid("invalid character range")
}

fn unbalanced() -> Error {
    invalid("brackets [] not balanced")
}

/// Reads what follows `[`. A `]` that comes first, and a `-` that comes first or last, stand for themselves.
pub fn bracket_expression(rest: &mut &str, flags: Flags, group_count: usize) -> Result<ClassUnicode> {
    let is_at_range = |rest: &str| rest.starts_with('-') && !rest.starts_with("-]");
    let is_negated = eat(rest, "^");
    let mut ranges = Vec::new();
    loop {
        let set = match member(rest, flags, group_count)? {
            Member::Character(first) if is_at_range(rest) => {
                eat(rest, "-");
                match member(rest, flags, group_count)? {
                    Member::Character(last) if first <= last => range(first, last, flags),
                    _ => return Err(invalid_range()),
                }
            }
            Member::Character(only) => range(only, only, flags),
            Member::Set(set) => set,
        };
        ranges.extend_from_slice(set.ranges());
        if ranges.len() > RANGES_MAX {
            return Err(too_complex());
        }

        if eat(rest, "]") {
            let class = ClassUnicode::new(ranges);
            return Ok(if is_negated { complement(class, flags) } else { class });
        }
        if is_at_range(rest) {
            return Err(invalid_range());
        }
    }
}

fn member(rest: &mut &str, flags: Flags, group_count: usize) -> Result<Member> {
    if let Some(name) = enclosed(rest, "[:", ":]")? {
        let is_either_case = flags.ignores_case && matches!(name, "lower" | "upper");
        return Ok(Member::Set(named(if is_either_case { "alpha" } else { name })?.clone()));
    }
    if let Some(element) = enclosed(rest, "[.", ".]")? {
        return collating_element(element).map(Member::Character);
    }
    if let Some(element) = enclosed(rest, "[=", "=]")? {
        return collating_element(element).map(|only| Member::Set(range(only, only, flags)));
    }
    match next_character(rest).ok_or_else(unbalanced)? {
        '\\' => match escapes::read(rest, group_count)? {
            Escape::Character(character) => Ok(Member::Character(character)),
            Escape::Class(class) => Ok(Member::Set(class)),
            Escape::Constraint(_) | Escape::BackReference(_) => Err(invalid_escape()),
        },
        character => Ok(Member::Character(character)),
    }
}

fn enclosed<'a>(rest: &mut &'a str, open: &str, close: &str) -> Result<Option<&'a str>> {
    let Some(opened) = rest.strip_prefix(open) else { return Ok(None) };
    let (inside, after) = opened.split_once(close).ok_or_else(unbalanced)?;
    *rest = after;
    Ok(Some(inside))
}

fn collating_element(mut name: &str) -> Result<char> {
    match next_character(&mut name) {
        Some(only) if name.is_empty() => Ok(only),
        Some(_) => Err(Error::unsupported("a named collating element in a regular expression")),
        None => Err(invalid("invalid collating element")),
    }
}
