//! Reads one cell as its column's type needs. Numbers and dates in local spellings are rewritten; all
//! else is left for the server to judge.

use super::bad_file;
use super::sheet::Column;
use clap::ValueEnum;
use henge_client::Result;
use henge_value::Base;
use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

pub struct Conventions<'a> {
    pub dates: Option<DateOrder>,
    pub decimal: Option<Decimal>,
    pub nulls: &'a [String],
    pub delimiter: u8,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static LOCAL_DATE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([0-9]{1,2})[./-]([0-9]{1,2})[./-]([0-9]{4}|[0-9]{2})\b(.*)$"));
static WITH_POINT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[+-]?([1-9][0-9]{0,2}([,'\s][0-9]{3})+|[0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]+)?$"));
static WITH_COMMA: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[+-]?([1-9][0-9]{0,2}([.'\s][0-9]{3})+|[0-9]*)(,[0-9]*)?([eE][+-]?[0-9]+)?$"));

impl Conventions<'_> {
    /// `None` is NULL.
    pub fn read<'a>(&self, cell: &'a str, column: &Column) -> Result<Option<Cow<'a, str>>> {
        let (base, trimmed) = (column.data_type.base, cell.trim());
        if self.nulls.iter().any(|null| null == trimmed) {
            return Ok(None);
        }
        if base.is_string() && !column.data_type.is_array {
            return Ok((!cell.is_empty() || !column.is_nullable).then_some(cell.into()));
        }
        Ok(Some(match base {
            _ if trimmed.is_empty() => return Ok(None),
            _ if column.data_type.is_array => trimmed.into(),
            Base::Int2 | Base::Int4 | Base::Int8 => whole(self.number(trimmed)?),
            Base::Numeric | Base::Float4 | Base::Float8 => self.number(trimmed)?,
            Base::Date | Base::Timestamp | Base::TimestampTz => self.date(trimmed)?,
            _ => trimmed.into(),
        }))
    }

    fn number<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            return Ok(text.into());
        }
        let read = |pattern: &Regex, mark: char| {
            let is_grouping = |c: char| c != mark && (".,'".contains(c) || c.is_whitespace());
            pattern.is_match(text).then(|| text.replace(is_grouping, "").replace(mark, "."))
        };
        match (self.decimal, read(&WITH_POINT, '.'), read(&WITH_COMMA, ',')) {
            (_, None, None) => Ok(text.into()),
            (Some(Decimal::Point), Some(number), _) | (Some(Decimal::Comma), _, Some(number)) => Ok(number.into()),
            (Some(_), ..) => Err(bad_file(format_args!("\"{text}\" is not a number with the decimal mark given"))),
            (None, Some(number), None) | (None, None, Some(number)) => Ok(number.into()),
            // 1.234 is a fraction, except where semicolons suggest a spreadsheet that groups with points.
            (None, Some(point), Some(comma)) if point == comma || (point == text && self.delimiter != b';') => {
                Ok(point.into())
            }
            (None, Some(point), Some(comma)) => Err(bad_file(format_args!("\"{text}\" could be {point} or {comma}"))
                .with_hint("give --decimal point or --decimal comma")),
        }
    }

    fn date<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        let Some(found) = LOCAL_DATE.captures(text) else { return Ok(text.into()) };
        let (_, [first, second, year, time]) = found.extract();
        if year.len() == 2 {
            return Err(
                bad_file(format_args!("\"{text}\" does not say its century")).with_hint("write years with four digits")
            );
        }
        let is_month = |number: &str| number.parse().is_ok_and(|number: u8| number <= 12);
        let (month, day) = match self.dates {
            Some(DateOrder::Mdy) => (first, second),
            Some(DateOrder::Dmy) => (second, first),
            None if !is_month(first) => (second, first),
            None if !is_month(second) || first == second => (first, second),
            None => {
                return Err(bad_file(format_args!("\"{text}\" could have the day or the month first"))
                    .with_hint("give --dates dmy or --dates mdy"));
            }
        };
        Ok(format!("{year}-{month:0>2}-{day:0>2}{time}").into())
    }
}

/// Spreadsheets and data frames write 5 as 5.0.
fn whole(number: Cow<'_, str>) -> Cow<'_, str> {
    match number.split_once('.') {
        Some((digits, fraction)) if !digits.is_empty() && fraction.bytes().all(|byte| byte == b'0') => {
            digits.to_owned().into()
        }
        _ => number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_value::DataType;

    const PLAIN: Conventions<'static> = Conventions { dates: None, decimal: None, nulls: &[], delimiter: b',' };

    fn read(conventions: &Conventions<'_>, cell: &str, data_type: DataType) -> String {
        match conventions.read(cell, &Column { name: String::new(), data_type, is_nullable: true }) {
            Ok(value) => value.map_or("NULL".into(), Cow::into_owned),
            Err(error) => error.message.clone(),
        }
    }

    #[test]
    fn numbers_are_read_only_where_they_have_one_meaning() {
        for (cell, expected) in [
            (" 1,5", "1.5"),
            ("1.234,50", "1234.50"),
            ("1,234.5", "1234.5"),
            ("1 234", "1234"),
            ("1.234", "1.234"),
            ("0,125", "0.125"),
            ("NaN", "NaN"),
            (" ", "NULL"),
            ("1,234", "\"1,234\" could be 1234 or 1.234"),
        ] {
            assert_eq!(read(&PLAIN, cell, DataType::NUMERIC), expected);
        }
        assert!(read(&Conventions { delimiter: b';', ..PLAIN }, "1.000", DataType::INT4).contains("could be"));
        assert_eq!(read(&Conventions { decimal: Some(Decimal::Comma), ..PLAIN }, "1.234", DataType::INT4), "1234");
        assert_eq!(read(&PLAIN, "5.0", DataType::INT4), "5");
    }

    #[test]
    fn the_order_of_day_and_month_is_never_guessed() {
        assert_eq!(read(&PLAIN, "31.1.2024 10:00", DataType::TIMESTAMP), "2024-01-31 10:00");
        assert!(read(&PLAIN, "01/02/2024", DataType::DATE).contains("day or the month"));
        assert!(read(&PLAIN, "01/13/24", DataType::DATE).contains("century"));
        assert_eq!(
            read(&Conventions { dates: Some(DateOrder::Dmy), ..PLAIN }, "01/02/2024", DataType::DATE),
            "2024-02-01"
        );
        assert_eq!(read(&PLAIN, " 01/02/2024", DataType::TEXT), " 01/02/2024");
    }
}
