//! The operators and functions that take a regular expression.

use super::scan::Span;
use super::search::Search;
use super::{Flags, Regex};
use crate::functions::call::{Call, check_length, column_of};
use crate::functions::registry::Registry;
use crate::functions::string::character_count;
use crate::functions::string::like::similar_to_regex;
use crate::yielding::run_blocking;
use henge_base::{Result, err};
use henge_value::{Array, Value};
use std::ops::RangeInclusive;

/// A pass that may take more steps than this does not hold up the thread's other sessions.
const MANY_STEPS: u64 = 1 << 20;

pub fn register(registry: &mut Registry) {
    // The padding of a char(n) counts for the operators, so it is not cast to text.
    registry.scalars(&["~ !~ ~* !~*(text, text) bool", "~ !~ ~* !~*(bpchar, text) bool"], |call| {
        let flags = Flags { ignores_case: call.name.ends_with('*'), ..Flags::default() };
        let is_match = search(&call.printed(0), call.text(1)?, flags, |search| search.is_match())?;
        Ok((is_match != call.name.starts_with('!')).into())
    });
    registry.scalar("regexp_like(text, text, text?) bool", |call| {
        search_arguments(call, 2, |search| search.is_match()).map(Value::from)
    });
    registry.scalar("substring(text, text) text", |call| first_group(call.text(0)?, call.text(1)?));
    registry.scalar("substring(text, text, text) text", |call| {
        first_group(call.text(0)?, &similar_to_regex(call.text(1)?, call.text(2)?)?)
    });
    registry.scalar("regexp_match(text, text, text?) text[]", |call| Ok(matches(call)?.pop().into()));
    registry.set("regexp_matches(text, text, text?) text[]", |call| column_of(matches(call)?));
    registry.scalar("regexp_replace(text, text, text, text?) text", |call| replace(call, 1, None, 3));
    registry.scalar("regexp_replace(text, text, text, int4, int4?, text?) text", |call| {
        let start = parameter(call, 3, "start", POSITIVE)?;
        let occurrence = call.optional_int(4).map(|_| parameter(call, 4, "n", NOT_NEGATIVE)).transpose()?;
        replace(call, start, occurrence, 5)
    });
    registry.scalar("regexp_split_to_array(text, text, text?) text[]", |call| split(call).map(Value::array));
    registry.set("regexp_split_to_table(text, text, text?) text", |call| column_of(split(call)?));
    registry.scalar("regexp_count(text, text, int4?, text?) int4", count);
    registry.scalar("regexp_substr(text, text, int4?, int4?, text?, int4?) text", |call| {
        let text = call.text(0)?;
        Ok(nth_match(call, 4)?.map(|found| &text[found]).into())
    });
    registry.scalar("regexp_instr(text, text, int4?, int4?, int4?, text?, int4?) int4", |call| {
        let (text, wants_end) = (call.text(0)?, parameter(call, 4, "endoption", 0..=1)? == 1);
        let offset = nth_match(call, 5)?.map(|found| if wants_end { found.end } else { found.start });
        Ok(offset.map_or(0, |offset| character_count(&text[..offset]) + 1).into())
    });
}

const POSITIVE: RangeInclusive<i64> = 1..=i64::MAX;
const NOT_NEGATIVE: RangeInclusive<i64> = 0..=i64::MAX;

/// An integer argument, whose default is the least that it may be.
fn parameter(call: &Call, index: usize, name: &str, allowed: RangeInclusive<i64>) -> Result<usize> {
    match call.optional_int(index).unwrap_or(*allowed.start()) {
        value if allowed.contains(&value) => Ok(value as usize),
        value => Err(err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {value}")),
    }
}

fn search<T>(text: &str, pattern: &str, flags: Flags, work: impl FnOnce(&mut Search) -> Result<T>) -> Result<T> {
    let regex = Regex::cached(pattern, flags)?;
    // Back-references may take a pass for each place in the text.
    let passes = if regex.program.has_references { text.len() as u64 } else { 1 };
    run_blocking((text.len() as u64 * regex.program.size()).saturating_mul(passes) > MANY_STEPS, || {
        work(&mut Search::new(&regex, text))
    })
}

/// For the functions whose first two arguments are the text and the pattern.
fn search_arguments<T>(call: &Call, flags_index: usize, work: impl FnOnce(&mut Search) -> Result<T>) -> Result<T> {
    let mut flags = Flags::default();
    for letter in call.optional_text(flags_index).unwrap_or("").chars() {
        if letter == 'g' && !matches!(call.name, "regexp_matches" | "regexp_replace") {
            return Err(err!(INVALID_PARAMETER_VALUE, "{}() does not support the \"global\" option", call.name));
        }
        if letter != 'g' && !flags.set(letter)? {
            return Err(err!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\""));
        }
    }
    search(call.text(0)?, call.text(1)?, flags, work)
}

fn is_global(call: &Call, flags_index: usize) -> bool {
    call.optional_text(flags_index).is_some_and(|flags| flags.contains('g'))
}

/// The parenthesized groups, or the whole match if there are none.
fn reported_groups(search: &mut Search, found: Span) -> Result<Vec<Option<Span>>> {
    if search.group_count() == 0 {
        return Ok(vec![Some(found)]);
    }
    Ok(search.groups(found)?.split_off(1))
}

fn first_group(text: &str, pattern: &str) -> Result<Value> {
    search(text, pattern, Flags::default(), |search| {
        let Some(found) = search.next_match()? else { return Ok(Value::Null) };
        Ok(reported_groups(search, found)?.swap_remove(0).map(|group| &text[group]).into())
    })
}

fn matches(call: &Call) -> Result<Vec<Value>> {
    search_arguments(call, 2, |search| {
        let (text, mut rows, mut bytes) = (search.text(), Vec::new(), 0);
        while let Some(found) = search.next_match()? {
            let groups = reported_groups(search, found)?;
            // Groups may nest, so together they can be many times the size of the text.
            bytes += groups.iter().flatten().map(Span::len).sum::<usize>();
            check_length(bytes)?;
            Array::check_size((rows.len() + 1) * groups.len())?;
            rows.push(Value::array(groups.into_iter().map(|group| group.map(|group| &text[group]).into())));
            if !is_global(call, 2) {
                break;
            }
        }
        Ok(rows)
    })
}

fn count(call: &Call) -> Result<Value> {
    let start = parameter(call, 2, "start", POSITIVE)?;
    search_arguments(call, 3, |search| {
        search.skip_characters(start - 1);
        let mut count = 0_i64;
        while search.next_match()?.is_some() {
            count += 1;
        }
        Ok(count.into())
    })
}

/// The match with that number, counted from 1.
fn nth(search: &mut Search, occurrence: usize) -> Result<Option<Span>> {
    for _ in 1..occurrence {
        if search.next_match()?.is_none() {
            return Ok(None);
        }
    }
    search.next_match()
}

/// The arguments are the start and the occurrence, and later the flags and the group.
fn nth_match(call: &Call, flags_index: usize) -> Result<Option<Span>> {
    let (start, occurrence) = (parameter(call, 2, "start", POSITIVE)?, parameter(call, 3, "n", POSITIVE)?);
    let group = parameter(call, flags_index + 1, "subexpr", NOT_NEGATIVE)?;
    search_arguments(call, flags_index, |search| {
        search.skip_characters(start - 1);
        match nth(search, occurrence)? {
            Some(found) if group > 0 => Ok(reported_groups(search, found)?.into_iter().nth(group - 1).flatten()),
            found => Ok(found),
        }
    })
}

/// Occurrence 0 means every one.
fn replace(call: &Call, start: usize, occurrence: Option<usize>, flags_index: usize) -> Result<Value> {
    let (text, template) = (call.text(0)?, call.text(2)?);
    let occurrence = occurrence.unwrap_or(usize::from(!is_global(call, flags_index)));
    let names_groups = template.as_bytes().windows(2).any(|pair| matches!(pair, [b'\\', b'1'..=b'9']));
    search_arguments(call, flags_index, |search| {
        search.skip_characters(start - 1);
        let (mut out, mut copied) = (String::new(), 0);
        while let Some(found) = nth(search, occurrence)? {
            out += &text[copied..found.start];
            copied = found.end;
            if names_groups {
                expand(template, text, &search.groups(found)?, &mut out)?;
            } else {
                expand(template, text, &[Some(found)], &mut out)?;
            }
            if occurrence != 0 {
                break;
            }
        }
        Ok((out + &text[copied..]).into())
    })
}

/// In a replacement, `\1` to `\9` are groups, `\&` is the whole match and `\\` is a backslash.
fn expand(template: &str, text: &str, groups: &[Option<Span>], out: &mut String) -> Result<()> {
    let mut characters = template.chars().peekable();
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => out.push(character),
            Some(name) => {
                let group = groups.get(name.to_digit(10).unwrap_or(0) as usize).cloned().flatten();
                out.push_str(group.map_or("", |group| &text[group]));
            }
        }
        check_length(out.len())?;
    }
    Ok(())
}

/// An empty match splits nothing at either end of the text, or just after another match.
fn split(call: &Call) -> Result<Vec<Value>> {
    search_arguments(call, 2, |search| {
        let (text, mut parts, mut start) = (search.text(), Vec::new(), 0);
        while let Some(found) = search.next_match()? {
            if found.start < text.len() && found.end > start {
                parts.push(text[start..found.start].into());
                Array::check_size(parts.len())?;
                start = found.end;
            }
        }
        parts.push(text[start..].into());
        Ok(parts)
    })
}
