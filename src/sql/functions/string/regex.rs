//! Regular expressions. They run in linear time, so back-references and look-around are refused. Of
//! alternatives that match at one place the first wins, where PostgreSQL takes the longest.

use super::like::similar_to_regex;
use super::{character_count, list_of, split_after};
use crate::functions::call::{Call, check_length, column_of};
use crate::functions::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::Value;
use regex::{Captures, Match, Regex, RegexBuilder};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

const CACHED_PATTERNS: usize = 32;

thread_local! {
    /// Patterns, flags and what they compile to, newest first.
    static CACHE: RefCell<VecDeque<(String, String, Rc<Regex>)>> = RefCell::default();
}

pub(super) fn register(registry: &mut Registry) {
    registry.scalar("~ !~ ~* !~*(text, text) bool", |call| {
        let regex = compile(call.text(1)?, if call.name.ends_with('*') { "i" } else { "" })?;
        Ok((regex.is_match(call.text(0)?) != call.name.starts_with('!')).into())
    });
    registry.scalar("regexp_like(text, text, text?) bool", |call| Ok(pattern(call, 2)?.is_match(call.text(0)?).into()));
    registry.scalar("substring(text, text) text", |call| first_group(call.text(0)?, call.text(1)?));
    registry.scalar("substring(text, text, text) text", |call| {
        first_group(call.text(0)?, &similar_to_regex(call.text(1)?, call.text(2)?)?)
    });
    registry.scalar("regexp_match(text, text, text?) text[]", |call| {
        Ok(pattern(call, 2)?.captures(call.text(0)?).map(groups).into())
    });
    registry.set("regexp_matches(text, text, text?) text[]", |call| {
        let count = if is_global(call, 2) { usize::MAX } else { 1 };
        column_of(list_of(pattern(call, 2)?.captures_iter(call.text(0)?).take(count).map(groups))?)
    });
    registry.scalar("regexp_replace(text, text, text, text?) text", |call| replace(call, 1, None, 3));
    registry.scalar("regexp_replace(text, text, text, int4, int4?, text?) text", |call| {
        replace(call, positive(call, 3)?, call.optional_int(4), 5)
    });
    registry.scalar("regexp_split_to_array(text, text, text?) text[]", |call| split(call).map(Value::array));
    registry.set("regexp_split_to_table(text, text, text?) text", |call| column_of(split(call)?));
    registry.scalar("regexp_count(text, text, int4?, text?) int4", |call| {
        let searched = split_after(call.text(0)?, positive(call, 2)? - 1).1;
        Ok((pattern(call, 3)?.find_iter(searched).count() as i64).into())
    });
    registry.scalar("regexp_substr(text, text, int4?, int4?, text?, int4?) text", |call| {
        Ok(nth_match(call, 4)?.map(|found| found.as_str()).into())
    });
    registry.scalar("regexp_instr(text, text, int4?, int4?, int4?, text?, int4?) int4", |call| {
        let (text, wants_end) = (call.text(0)?, call.optional_int(4) == Some(1));
        let offset = nth_match(call, 5)?.map(|found| if wants_end { found.end() } else { found.start() });
        Ok(offset.map_or(0, |offset| character_count(&text[..offset]) + 1).into())
    });
}

fn pattern(call: &Call, flags_index: usize) -> Result<Rc<Regex>> {
    compile(call.text(1)?, call.optional_text(flags_index).unwrap_or(""))
}

fn is_global(call: &Call, flags_index: usize) -> bool {
    call.optional_text(flags_index).is_some_and(|flags| flags.contains('g'))
}

fn positive(call: &Call, index: usize) -> Result<i64> {
    match call.optional_int(index).unwrap_or(1) {
        value @ 1.. => Ok(value),
        value => Err(err!(INVALID_PARAMETER_VALUE, "invalid value for parameter {}: {value}", index + 1)),
    }
}

fn compile(pattern: &str, flags: &str) -> Result<Rc<Regex>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some((.., regex)) = cache.iter().find(|cached| cached.0 == pattern && cached.1 == flags) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(build(pattern, flags)?);
        cache.truncate(CACHED_PATTERNS - 1);
        cache.push_front((pattern.to_owned(), flags.to_owned(), regex.clone()));
        Ok(regex)
    })
}

fn build(pattern: &str, flags: &str) -> Result<Regex> {
    let mut builder =
        RegexBuilder::new(&if flags.contains('q') { regex::escape(pattern) } else { translate(pattern)? });
    builder.dot_matches_new_line(true);
    for flag in flags.chars() {
        match flag {
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            'x' | 't' => builder.ignore_whitespace(flag == 'x'),
            'n' | 'm' | 'p' | 'w' | 's' => {
                builder.multi_line("nmw".contains(flag)).dot_matches_new_line("ws".contains(flag))
            }
            'g' | 'q' => continue,
            _ => return Err(err!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{flag}\"")),
        };
    }
    builder.build().map_err(|error| {
        let reason = error.to_string();
        let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
        err!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {reason}")
    })
}

/// Rewrites what PostgreSQL spells differently from the regex crate.
fn translate(pattern: &str) -> Result<String> {
    let (mut characters, mut out, mut in_brackets) = (pattern.chars(), String::new(), false);
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match character {
            '\\' => match characters.next() {
                Some('1'..='9') => return Err(Error::unsupported("a back-reference in a regular expression")),
                Some('m') => out += r"\b{start}",
                Some('M') => out += r"\b{end}",
                Some('y') => out += r"\b",
                Some('Y') => out += r"\B",
                Some('Z') => out += r"\z",
                Some('b') => out += r"\x08",
                Some(letter) if letter.is_ascii_alphanumeric() => out.extend(['\\', letter]),
                Some(literal) => out += &regex::escape(&literal.to_string()),
                None => out.push('\\'),
            },
            '[' if in_brackets && rest.starts_with(':') => {
                out.push('[');
                out.extend(characters.by_ref().take_while(|each| *each != ']').chain([']']));
            }
            '[' | '&' | '~' if in_brackets => out.extend(['\\', character]),
            '[' | ']' => {
                in_brackets = character == '['
                    || (in_brackets && (out.ends_with('[') || out.ends_with("[^")) && !out.ends_with("\\["));
                out.push(character);
            }
            '(' if !in_brackets && ["?=", "?!", "?<=", "?<!"].iter().any(|start| rest.starts_with(start)) => {
                return Err(Error::unsupported("look-around in a regular expression"));
            }
            '{' if !rest.starts_with(|next: char| next.is_ascii_digit()) => out += r"\{",
            _ => out.push(character),
        }
    }
    Ok(out)
}

/// The parenthesized groups, or the whole match if there are none.
fn groups(captures: Captures) -> Value {
    let parts = captures.iter().skip(usize::from(captures.len() > 1));
    Value::array(parts.map(|part| part.map(|part| part.as_str()).into()))
}

fn first_group(text: &str, pattern: &str) -> Result<Value> {
    let captures = compile(pattern, "")?.captures(text);
    Ok(captures.and_then(|all| all.get(usize::from(all.len() > 1))).map(|group| group.as_str()).into())
}

/// The successive matches from a position on. Anchors still see the whole text.
fn matches_from<'t>(regex: &Regex, text: &'t str, position: i64) -> impl Iterator<Item = Captures<'t>> {
    let mut offset = Some(split_after(text, position - 1).0.len());
    std::iter::from_fn(move || {
        let captures = regex.captures_at(text, offset?)?;
        let found = captures.get(0)?;
        let next_character = text[found.end()..].chars().next().map(|next| found.end() + next.len_utf8());
        offset = if found.is_empty() { next_character } else { Some(found.end()) };
        Some(captures)
    })
}

/// The arguments are the start and the occurrence, and later the flags and the group.
fn nth_match<'a>(call: &Call<'a>, flags_index: usize) -> Result<Option<Match<'a>>> {
    let regex = pattern(call, flags_index)?;
    let found = matches_from(&regex, call.text(0)?, positive(call, 2)?).nth(positive(call, 3)? as usize - 1);
    Ok(found.and_then(|captures| captures.get(call.optional_int(flags_index + 1).unwrap_or(0) as usize)))
}

/// Occurrence 0 means every one.
fn replace(call: &Call, start: i64, occurrence: Option<i64>, flags_index: usize) -> Result<Value> {
    let (text, regex) = (call.text(0)?, pattern(call, flags_index)?);
    let (skipped, count) = match occurrence.unwrap_or(i64::from(!is_global(call, flags_index))) {
        ..=0 => (0, usize::MAX),
        number => (number as usize - 1, 1),
    };
    let (mut out, mut copied) = (String::new(), 0);
    for captures in matches_from(&regex, text, start).skip(skipped).take(count) {
        let whole = captures.get(0).map_or(copied..copied, |whole| whole.range());
        out += &text[copied..whole.start];
        copied = whole.end;
        let mut template = call.text(2)?.chars().peekable();
        while let Some(character) = template.next() {
            match template.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => out.push(character),
                Some(group) => {
                    out += captures.get(group.to_digit(10).unwrap_or(0) as usize).map_or("", |it| it.as_str())
                }
            }
            check_length(out.len())?;
        }
    }
    Ok((out + &text[copied..]).into())
}

/// An empty match splits nothing at either end of the text, or just after another match.
fn split(call: &Call) -> Result<Vec<Value>> {
    let (text, regex, mut start) = (call.text(0)?, pattern(call, 2)?, 0);
    let parts = regex.find_iter(text).filter_map(|found| {
        let splits = !found.is_empty() || (found.start() > start && found.start() < text.len());
        splits.then(|| Value::from(&text[std::mem::replace(&mut start, found.end())..found.start()]))
    });
    let mut parts = list_of(parts)?;
    parts.push(text[start..].into());
    Ok(parts)
}
