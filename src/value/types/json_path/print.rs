//! The text form of a `jsonpath`, which reads back as the same tree.

use super::parse::{COMPARISON, SIGN, priority};
use super::{JsonPath, Path, Predicate, Step};
use crate::Json;
use std::fmt;

/// The priority of whatever never needs parentheses.
const PRIMARY: u8 = SIGN + 1;

impl fmt::Display for JsonPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.is_strict { "strict " } else { "" }, path(&self.root, SIGN))
    }
}

/// The text is put in parentheses unless its `own` priority is above `floor`.
fn enclosed(text: String, own: u8, floor: u8) -> String {
    if own <= floor { format!("({text})") } else { text }
}

fn path(expression: &Path, floor: u8) -> String {
    match expression {
        Path::Root => "$".into(),
        Path::Current => "@".into(),
        Path::Last => "last".into(),
        Path::Variable(name) => format!("${}", Json::quote(name)),
        Path::Literal(value) => value.to_string(),
        Path::Test(test) => predicate(test, floor),
        Path::Sign(sign, operand) => enclosed(format!("{sign}{}", path(operand, SIGN)), SIGN, floor),
        Path::Arithmetic(symbol, left, right) => {
            let own = priority(&symbol.to_string()).unwrap_or(SIGN);
            enclosed(format!("{} {symbol} {}", path(left, own), path(right, own)), own, floor)
        }
        Path::Steps(start, steps) => {
            let start = match &**start {
                Path::Literal(Json::Number(number)) => format!("({number})"),
                Path::Test(test) => predicate(test, PRIMARY),
                other => path(other, SIGN),
            };
            steps.iter().map(step).fold(start, |text, step| text + &step)
        }
    }
}

fn step(step: &Step) -> String {
    let level = |level: u32| if level == u32::MAX { "last".into() } else { level.to_string() };
    match step {
        Step::Member(name) => format!(".{}", Json::quote(name)),
        Step::AllMembers => ".*".into(),
        Step::AllElements => "[*]".into(),
        Step::Elements(subscripts) => {
            let subscripts = subscripts.iter().map(|(first, last)| match last {
                Some(last) => format!("{} to {}", path(first, 0), path(last, 0)),
                None => path(first, 0),
            });
            format!("[{}]", Vec::from_iter(subscripts).join(","))
        }
        Step::Descendants(0, u32::MAX) => ".**".into(),
        Step::Descendants(first, last) if first == last => format!(".**{{{}}}", level(*first)),
        Step::Descendants(first, last) => format!(".**{{{} to {}}}", level(*first), level(*last)),
        Step::Filter(test) => format!("?({})", predicate(test, 0)),
        Step::Method(name) => format!(".{name}()"),
        Step::DateTime(template) => format!(".datetime({})", Json::quote(template)),
    }
}

fn predicate(test: &Predicate, floor: u8) -> String {
    let operand = |operand: &Path| path(operand, COMPARISON);
    let (text, own) = match test {
        Predicate::Or(left, right) => (format!("{} || {}", predicate(left, 1), predicate(right, 1)), 1),
        Predicate::And(left, right) => (format!("{} && {}", predicate(left, 2), predicate(right, 2)), 2),
        Predicate::Compare(symbol, left, right) => {
            (format!("{} {symbol} {}", operand(left), operand(right)), COMPARISON)
        }
        Predicate::StartsWith(text, start) => (format!("{} starts with {}", operand(text), operand(start)), COMPARISON),
        Predicate::Not(inner) => (format!("!({})", predicate(inner, 0)), PRIMARY),
        Predicate::IsUnknown(inner) => (format!("({}) is unknown", predicate(inner, 0)), PRIMARY),
        Predicate::Exists(inner) => (format!("exists ({})", path(inner, 0)), PRIMARY),
        Predicate::LikeRegex { text, pattern, flags } => {
            let flags = if flags.is_empty() { String::new() } else { format!(" flag \"{flags}\"") };
            let text = format!("{} like_regex {}{flags}", path(text, SIGN), Json::quote(pattern));
            (text, if floor < SIGN { PRIMARY } else { SIGN })
        }
    };
    enclosed(text, own, floor)
}
