//! Reads numbers as people write them, with either decimal mark and with thousands grouped.
//!
//! Most numbers have one meaning: `12,50`, `1,234.5`, `1.234.567`. Each of these also shows which mark the file uses.
//! The rest, such as `3.000`, have two, and are read by the mark that the others show. If a later number then shows
//! the other mark, the import stops, so the outcome never rests on how far ahead we looked.

use super::{Column, bad_file, pattern};
use clap::ValueEnum;
use henge_client::{Error, Result};
use regex::Regex;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

static WITH_POINT: LazyLock<Regex> = LazyLock::new(|| number_pattern(',', '.'));
static WITH_COMMA: LazyLock<Regex> = LazyLock::new(|| number_pattern('.', ','));
static NOT_FINITE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^(nan|[+-]?inf(inity)?)$"));

fn number_pattern(grouping: char, mark: char) -> Regex {
    let whole = format!(r"[1-9][0-9]{{0,2}}([{grouping}'’\s][0-9]{{3}})+|[0-9]+");
    pattern(&format!(r"^[+-]?(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

pub struct Numbers<'a> {
    given: Option<Decimal>,
    /// Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    has_semicolons: bool,
    /// Each mark that the file has shown, with the columns that showed it.
    shown: BTreeSet<(Decimal, &'a str)>,
    /// The first number of two meanings that was read, and the mark that it was read by.
    assumed: Option<(String, Decimal)>,
}

/// What a cell means if the decimal mark is a point, and what if it is a comma.
fn meanings(text: &str) -> (Option<String>, Option<String>) {
    // Typesetting has its own minus sign, and word processors make a dash of a hyphen.
    let text = text.replace(['\u{2212}', '\u{2013}'], "-");
    let read = |pattern: &Regex, mark: char| {
        let is_grouping = |c: char| c != mark && (".,'’".contains(c) || c.is_whitespace());
        pattern.is_match(&text).then(|| text.replace(is_grouping, "").replace(mark, "."))
    };
    (read(&WITH_POINT, '.'), read(&WITH_COMMA, ','))
}

fn is_plain_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

impl<'a> Numbers<'a> {
    pub fn new(given: Option<Decimal>, has_semicolons: bool) -> Self {
        Self { given, has_semicolons, shown: BTreeSet::new(), assumed: None }
    }

    /// Learns from a cell that will be read later.
    pub fn preview(&mut self, text: &str, column: &'a Column) {
        match meanings(text) {
            (Some(_), None) => self.shown.insert((Decimal::Point, &column.name)),
            (None, Some(_)) => self.shown.insert((Decimal::Comma, &column.name)),
            _ => return,
        };
    }

    /// The number as SQL writes it.
    pub fn read<'t>(&mut self, text: &'t str, column: &'a Column) -> Result<Cow<'t, str>> {
        if is_plain_integer(text) || NOT_FINITE.is_match(text) {
            return Ok(text.into());
        }
        let (point, comma) = meanings(text);
        let number = match (self.given, point, comma) {
            (_, None, None) => {
                return Err(bad_file(format_args!("\"{text}\" is not a number")).with_hint(
                    "write the digits 0 to 9, with any minus sign in front and no unit; \
                     if it stands for no value, name it with --null",
                ));
            }
            (Some(Decimal::Point), Some(number), _) | (Some(Decimal::Comma), _, Some(number)) => number,
            (Some(_), ..) => {
                return Err(bad_file(format_args!("\"{text}\" is not a number with the decimal mark given")));
            }
            (None, Some(number), None) => {
                self.note_mark(Decimal::Point, text, column)?;
                number
            }
            (None, None, Some(number)) => {
                self.note_mark(Decimal::Comma, text, column)?;
                number
            }
            (None, Some(point), Some(comma)) if point == comma => point,
            (None, Some(point), Some(comma)) => {
                let Some(mark) = self.mark_for(text, column) else {
                    return Err(ask_for_mark(format!("\"{text}\" could be {point} or {comma}")));
                };
                self.assumed.get_or_insert_with(|| (text.to_owned(), mark));
                if mark == Decimal::Point { point } else { comma }
            }
        };
        if column.data_type.base.is_integer() { whole(&number, text) } else { Ok(number) }.map(Cow::Owned)
    }

    fn note_mark(&mut self, mark: Decimal, text: &str, column: &'a Column) -> Result<()> {
        if let Some((earlier, assumed)) = &self.assumed
            && *assumed != mark
        {
            return Err(ask_for_mark(format!("\"{text}\" leaves in doubt what \"{earlier}\", above it, means")));
        }
        self.shown.insert((mark, &column.name));
        Ok(())
    }

    /// The mark by which to read a number that has two meanings, if the file settles it.
    fn mark_for(&self, text: &str, column: &Column) -> Option<Decimal> {
        let has_shown = |mark| self.shown.iter().any(|(shown, _)| *shown == mark);
        let (is_integer, has_point) = (column.data_type.base.is_integer(), text.contains('.'));
        let mark = match (has_shown(Decimal::Point), has_shown(Decimal::Comma)) {
            (true, true) => return None,
            (true, false) => Decimal::Point,
            (false, true) => Decimal::Comma,
            // With nothing against it, 1.234 means what it does in SQL.
            (false, false) => return (has_point && !is_integer && !self.has_semicolons).then_some(Decimal::Point),
        };

        // A column of fractions may have a custom of its own, as coordinates beside prices often do.
        let is_as_in_sql = mark == Decimal::Point && has_point;
        (is_integer || is_as_in_sql || self.shown.contains(&(mark, column.name.as_str()))).then_some(mark)
    }
}

fn ask_for_mark(problem: String) -> Error {
    bad_file(problem).with_hint("give --decimal point or --decimal comma")
}

/// Spreadsheets and data frames write 5 as 5.0.
fn whole(number: &str, text: &str) -> Result<String> {
    if number.contains(['e', 'E']) {
        return Err(bad_file(format_args!("\"{text}\" has an exponent, and so may have lost digits"))
            .with_hint("save whole numbers with all their digits"));
    }
    let (digits, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.bytes().any(|byte| byte != b'0') {
        return Err(bad_file(format_args!("\"{text}\" is not a whole number")));
    }
    Ok(digits.to_owned())
}
