//! The text form of ranges, `[1,5)` or `empty`, and of multiranges, `{[1,5),[7,)}`.

use super::Span;
use super::record::{quote_part, take_part};
use crate::{Base, TextContext, Value};
use henge_base::{Result, err};

/// The text of each bound, if there is one, and whether it is included.
type Bounds = [(Option<String>, bool); 2];

pub fn parse(text: &str, base: Base, context: &dyn TextContext) -> Result<Vec<Span>> {
    let (subtype, mut rest, mut written) = (base.subtype()?, text, Vec::new());
    let (noun, outcome) = match base.is_multirange() {
        true => ("multirange", take_list(&mut rest, &mut written)),
        false => ("range", take_range(&mut rest, &mut written)),
    };
    if outcome.is_none() || !rest.trim_ascii().is_empty() {
        return Err(err!(INVALID_TEXT_REPRESENTATION, "malformed {noun} literal: \"{text}\""));
    }

    let bound = |(text, is_included): (Option<String>, bool)| -> Result<_> {
        Ok((text.map_or(Ok(Value::Null), |text| Value::parse_text(&text, subtype, context))?, is_included))
    };
    let mut spans = Vec::new();
    for [lower, upper] in written {
        spans.extend(Span::new(subtype.base, bound(lower)?, bound(upper)?)?);
    }
    Ok(spans)
}

/// Takes a word or a mark, after any blanks.
fn take(rest: &mut &str, wanted: &str) -> bool {
    let found = rest.trim_ascii_start().split_at_checked(wanted.len());
    found.filter(|(start, _)| start.eq_ignore_ascii_case(wanted)).map(|(_, after)| *rest = after).is_some()
}

fn take_range(rest: &mut &str, written: &mut Vec<Bounds>) -> Option<()> {
    if take(rest, "empty") {
        return Some(());
    }
    let includes_lower = take(rest, "[");
    if !includes_lower && !take(rest, "(") {
        return None;
    }
    let (lower, _) = take_part(rest, ",)]").filter(|(_, end)| *end == ',')?;
    let (upper, end) = take_part(rest, ",)]").filter(|(_, end)| *end != ',')?;
    written.push([(lower, includes_lower), (upper, end == ']')]);
    Some(())
}

fn take_list(rest: &mut &str, written: &mut Vec<Bounds>) -> Option<()> {
    take(rest, "{").then_some(())?;
    if take(rest, "}") {
        return Some(());
    }
    loop {
        take_range(rest, written)?;
        if !take(rest, ",") {
            return take(rest, "}").then_some(());
        }
    }
}

pub fn format(spans: &[Span], base: Base, context: &dyn TextContext) -> String {
    let subtype = base.subtype().expect("ranges have a range type");
    let bound = |value: &Value| match value {
        Value::Null => String::new(),
        _ => quote_part(value.to_text(subtype, context), "()[],"),
    };
    let mut ranges = spans.iter().map(|span| {
        let (open, close) =
            (if span.includes_lower() { '[' } else { '(' }, if span.includes_upper() { ']' } else { ')' });
        format!("{open}{},{}{close}", bound(span.lower.value()), bound(span.upper.value()))
    });
    match base.is_multirange() {
        true => format!("{{{}}}", Vec::from_iter(ranges).join(",")),
        false => ranges.next().unwrap_or_else(|| "empty".to_owned()),
    }
}
