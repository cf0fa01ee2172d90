//! Reads each row's cells as their columns' types need.
//!
//! Wherever a type has local spellings, the cell is either understood here and rewritten as SQL writes it, or refused.
//! Only text and the types with one fixed syntax, such as `uuid` and `jsonb`, go to the server as they are.

use super::moment::{Dates, read_interval};
use super::number::{Decimal, Numbers};
use super::records::{Cell, Record};
use super::{Column, at_line, bad_file, pattern};
use clap::Args;
use henge_client::Result;
use henge_value::Base;
use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

static BOOLEAN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^(true|false|yes|no|on|off|[tfyn01])$"));
static ARRAY_ELEMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r#""[^"]*"|[^{},\s"][^{},]*"#));
static TOTAL_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^((grand |sub-? ?)?total[se]?|sum|summe|gesamt|somme|suma|totaal|итого|合计|合計):?$")
});

/// What the user says of the file's values.
#[derive(Args, Default)]
pub struct ValueFlags {
    #[command(flatten)]
    dates: Dates,
    /// The decimal mark; the other one may then group thousands
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// Text that stands for NULL, as an empty cell does
    #[arg(long, value_name = "TEXT")]
    null: Vec<String>,
}

pub struct CellReader<'a> {
    flags: &'a ValueFlags,
    columns: Vec<&'a Column>,
    numbers: Numbers<'a>,
    /// Quotes usually tell the text `""` or `"NA"` from NULL. In a file that quotes every cell they tell nothing.
    quotes_everything: bool,
    /// The first line on which quoted text was taken for NULL on that ground.
    quoted_null_line: Option<u64>,
    /// Of each column's numbers so far, by which a row of totals is known.
    sums: Vec<f64>,
}

fn is_text(column: &Column) -> bool {
    column.data_type.scalar().is_some_and(Base::is_string)
}

fn is_number(column: &Column) -> bool {
    let is_fraction = |base| matches!(base, Base::Numeric | Base::Float4 | Base::Float8);
    column.data_type.scalar().is_some_and(|base| base.is_integer() || is_fraction(base))
}

impl<'a> CellReader<'a> {
    /// Learns the file's customs from its header and first rows.
    pub fn new(
        flags: &'a ValueFlags,
        columns: Vec<&'a Column>,
        has_semicolons: bool,
        header: Option<&Record>,
        first_rows: &[Record],
    ) -> Self {
        let mut numbers = Numbers::new(flags.decimal, has_semicolons);
        for (column, cell) in first_rows.iter().flat_map(|row| columns.iter().zip(&row.cells)) {
            if is_number(column) && !flags.null.iter().any(|null| null == cell.text.trim()) {
                numbers.preview(cell.text.trim(), column);
            }
        }

        // A program that quotes only text would also quote all the cells of a table that has nothing else.
        let quotes_everything = columns.iter().any(|column| !is_text(column))
            && header.is_none_or(|header| header.cells.iter().all(|cell| cell.is_quoted || cell.is_blank()))
            && first_rows.iter().flat_map(|row| &row.cells).all(|cell| cell.is_quoted);
        let sums = vec![0.0; columns.len()];
        Self { flags, columns, numbers, quotes_everything, quoted_null_line: None, sums }
    }

    /// The row's values, with `None` for NULL, or nothing if the row is blank.
    pub fn read_row<'r>(&mut self, row: &'r Record) -> Result<Option<Vec<Option<Cow<'r, str>>>>> {
        if self.quotes_everything && row.cells.iter().any(|cell| !cell.is_quoted) {
            self.quotes_everything = false;
            if let Some(line) = self.quoted_null_line {
                let problem = format!("a cell without quotes leaves in doubt whether line {line} has text or NULL");
                return Err(at_line(bad_file(problem).with_hint("write each NULL without quotes"), row.line, None));
            }
        }
        if self.quotes_everything && row.cells.iter().all(Cell::is_blank) {
            return Ok(None);
        }

        let mut values = Vec::with_capacity(row.cells.len());
        for (index, cell) in row.cells.iter().enumerate() {
            let column = self.columns[index];
            let value = self.read(cell, column).map_err(|error| at_line(error, row.line, Some(&column.name)))?;
            if value.is_none() && cell.is_quoted && is_text(column) {
                self.quoted_null_line.get_or_insert(row.line);
            }
            values.push(value);
        }
        self.refuse_totals(&values).map_err(|error| at_line(error, row.line, None))?;
        Ok(Some(values))
    }

    fn read<'r>(&mut self, cell: &'r Cell, column: &'a Column) -> Result<Option<Cow<'r, str>>> {
        let trimmed = cell.text.trim();
        let is_named_null = self.flags.null.iter().any(|null| null == trimmed);
        if is_text(column) {
            let is_literal = cell.is_quoted && !self.quotes_everything;
            let is_null = !is_literal && (is_named_null || (cell.text.is_empty() && column.is_nullable));
            return Ok((!is_null).then_some(cell.text.as_str().into()));
        }
        if is_named_null || trimmed.is_empty() {
            return Ok(None);
        }
        let value = match column.data_type.scalar() {
            Some(_) if is_number(column) => self.numbers.read(trimmed, column),
            Some(base) => self.read_scalar(trimmed, base),
            None => self.read_array(trimmed, column.data_type.base),
        };
        value.map(Some)
    }

    fn read_scalar<'r>(&self, text: &'r str, base: Base) -> Result<Cow<'r, str>> {
        match base {
            Base::Date | Base::Timestamp | Base::TimestampTz => self.flags.dates.read_moment(text),
            Base::Time => self.flags.dates.read_time(text),
            Base::Interval => read_interval(text),
            Base::Bool if !BOOLEAN.is_match(text) => Err(bad_file(format_args!("\"{text}\" is not true or false"))
                .with_hint("write true, yes, on or 1, or their opposites")),
            _ => Ok(text.into()),
        }
    }

    /// An array is written as in SQL. Dates and times within it are read as they would be in a cell of their own.
    fn read_array<'r>(&self, text: &'r str, base: Base) -> Result<Cow<'r, str>> {
        let is_temporal =
            matches!(base, Base::Date | Base::Timestamp | Base::TimestampTz | Base::Time | Base::Interval);
        let Some(opening) = text.find('{').filter(|_| is_temporal) else { return Ok(text.into()) };

        let (mut array, mut copied) = (String::new(), 0);
        while let Some(element) = ARRAY_ELEMENT.find_at(text, copied.max(opening)) {
            array.push_str(&text[copied..element.start()]);
            copied = element.end();
            match element.as_str().trim() {
                null if null.eq_ignore_ascii_case("null") => array.push_str(null),
                element => array.extend(["\"", &self.read_scalar(element.trim_matches('"').trim(), base)?, "\""]),
            }
        }
        array.push_str(&text[copied..]);
        Ok(array.into())
    }

    /// A row that is labelled as a total, and holds the sum of a column above it, is not data.
    fn refuse_totals(&mut self, values: &[Option<Cow<'_, str>>]) -> Result<()> {
        let mut summed = None;
        for ((column, value), sum) in self.columns.iter().zip(values).zip(&mut self.sums) {
            let number = value.as_ref().filter(|_| is_number(column)).and_then(|value| value.parse::<f64>().ok());
            let Some(number) = number else { continue };
            // The total may have been rounded to cents.
            if *sum != 0.0 && (number - *sum).abs() <= 0.005 + sum.abs() * 1e-9 {
                summed = Some(&column.name);
            }
            *sum += number;
        }

        let Some(name) = summed else { return Ok(()) };
        match values.iter().flatten().find(|value| TOTAL_LABEL.is_match(value.trim())) {
            Some(label) => Err(bad_file(format_args!("the row \"{label}\" holds the total of column {name}"))
                .with_hint("remove it or, if it is data, move it to the top")),
            None => Ok(()),
        }
    }
}
