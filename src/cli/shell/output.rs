//! Prints results as they arrive, in one of the shell's formats.

use crate::lines::count_endings;
use henge_client::Error;
use henge_client::proto::{self, Column};
use std::borrow::Cow;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

/// Aligned output measures this many rows at a time, so that a huge result needs little memory.
const ALIGNED_ROWS_MAX: usize = 10_000;
/// How much of a long line is shown on either side of an error.
const ERROR_CONTEXT_CHARS: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Aligned,
    Expanded,
    Csv,
    Json,
}

impl Format {
    /// Whether command tags and the like may be mixed in with the rows.
    pub fn is_for_people(self) -> bool {
        matches!(self, Self::Aligned | Self::Expanded)
    }
}

pub type TextRow = Vec<Option<String>>;

pub fn text_row(row: proto::Row) -> TextRow {
    let text = |value: proto::Value| match value.kind {
        Some(proto::value::Kind::Text(text)) => Some(text),
        _ => None,
    };
    row.values.into_iter().map(text).collect()
}

pub struct Printer<W: Write> {
    output: W,
    format: Format,
    columns: Vec<Column>,
    held: Vec<TextRow>,
    widths: Vec<usize>,
    has_header: bool,
    row_count: usize,
}

impl<W: Write> Printer<W> {
    pub fn new(mut output: W, format: Format, columns: Vec<Column>) -> io::Result<Self> {
        match format {
            Format::Csv => write_csv(&mut output, columns.iter().map(|column| Some(column.name.as_str())))?,
            Format::Json => write!(output, "[")?,
            Format::Aligned | Format::Expanded => {}
        }
        let widths = columns.iter().map(|column| width(&column.name)).collect();
        Ok(Self { output, format, columns, held: Vec::new(), widths, has_header: false, row_count: 0 })
    }

    pub fn row(&mut self, row: TextRow) -> io::Result<()> {
        self.row_count += 1;
        match self.format {
            Format::Csv => write_csv(&mut self.output, row.iter().map(Option::as_deref)),
            Format::Json => self.write_json(&row),
            Format::Expanded => self.write_expanded(&row),
            Format::Aligned => {
                if self.held.len() == ALIGNED_ROWS_MAX {
                    self.write_held()?;
                }
                self.held.push(row);
                Ok(())
            }
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Csv => {}
            Format::Json => writeln!(self.output, "{}]", if self.row_count == 0 { "" } else { "\n" })?,
            Format::Expanded if self.row_count > 0 => writeln!(self.output)?,
            Format::Expanded => writeln!(self.output, "(0 rows)\n")?,
            Format::Aligned => {
                self.write_held()?;
                writeln!(self.output, "({} row{})\n", self.row_count, if self.row_count == 1 { "" } else { "s" })?;
            }
        }
        self.output.flush()
    }

    pub fn finish_without_count(mut self) -> io::Result<()> {
        self.write_held()?;
        writeln!(self.output)
    }

    fn write_held(&mut self) -> io::Result<()> {
        let rows = std::mem::take(&mut self.held);
        for (index, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[index] = self.widths[index].max(cell.as_deref().map_or(0, width));
        }
        if !std::mem::replace(&mut self.has_header, true) {
            self.write_header()?;
        }
        for row in rows {
            let cells: Vec<_> = row.iter().map(|cell| printable(cell.as_deref().unwrap_or_default())).collect();
            let cells: Vec<Vec<_>> = cells.iter().map(|cell| cell.split('\n').collect()).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let padded = cells.iter().zip(&self.columns).zip(&self.widths).map(|((cell, column), width)| {
                    let text = cell.get(line).copied().unwrap_or_default();
                    let padding = " ".repeat(width - text.width());
                    let continues = if line + 1 < cell.len() { '+' } else { ' ' };
                    match is_number(&column.r#type) {
                        true => format!(" {padding}{text}{continues}"),
                        false => format!(" {text}{padding}{continues}"),
                    }
                });
                writeln!(self.output, "{}", padded.collect::<Vec<_>>().join("|").trim_end())?;
            }
        }
        Ok(())
    }

    fn write_header(&mut self) -> io::Result<()> {
        let names = self.columns.iter().zip(&self.widths).map(|(column, width)| {
            let name = printable(&column.name).replace('\n', " ");
            let padding = width.saturating_sub(name.width());
            format!(" {}{name}{} ", " ".repeat(padding / 2), " ".repeat(padding.div_ceil(2)))
        });
        writeln!(self.output, "{}", names.collect::<Vec<_>>().join("|").trim_end())?;
        let rules: Vec<_> = self.widths.iter().map(|width| "-".repeat(width + 2)).collect();
        writeln!(self.output, "{}", rules.join("+"))
    }

    fn write_expanded(&mut self, row: &TextRow) -> io::Result<()> {
        let name_width = self.widths.iter().copied().max().unwrap_or(0);
        writeln!(self.output, "-[ RECORD {} ]-", self.row_count)?;
        for ((column, width), cell) in self.columns.iter().zip(&self.widths).zip(row) {
            let text = printable(cell.as_deref().unwrap_or_default());
            let text = text.replace('\n', &format!("\n{} | ", " ".repeat(name_width)));
            writeln!(self.output, "{}{} | {text}", printable(&column.name), " ".repeat(name_width - width))?;
        }
        Ok(())
    }

    fn write_json(&mut self, row: &TextRow) -> io::Result<()> {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        let fields = self.columns.iter().zip(row).map(|(column, cell)| {
            let value = match (cell.as_deref(), column.r#type.as_str()) {
                (None, _) => "null".to_owned(),
                (Some(text), "boolean") => (text == "t").to_string(),
                (Some(text), "json" | "jsonb") => text.to_owned(),
                (Some(text), kind) if is_number(kind) && text.parse::<serde_json::Number>().is_ok() => text.to_owned(),
                (Some(text), _) => quote(text),
            };
            format!("{}: {value}", quote(&column.name))
        });
        let separator = if self.row_count == 1 { "" } else { "," };
        write!(self.output, "{separator}\n  {{{}}}", fields.collect::<Vec<_>>().join(", "))
    }
}

/// As COPY writes it: NULL is nothing, and the empty string is a pair of quotes.
fn write_csv<'a>(output: &mut impl Write, cells: impl Iterator<Item = Option<&'a str>>) -> io::Result<()> {
    let cells = cells.map(|cell| match cell {
        Some(text) if text.trim().is_empty() || text == "\\." || text.contains([',', '"', '\r', '\n']) => {
            Cow::Owned(format!("\"{}\"", text.replace('"', "\"\"")))
        }
        cell => Cow::Borrowed(cell.unwrap_or_default()),
    });
    writeln!(output, "{}", cells.collect::<Vec<_>>().join(","))
}

fn is_number(type_name: &str) -> bool {
    let base = type_name.split('(').next().unwrap_or_default();
    ["smallint", "integer", "bigint", "numeric", "real", "double precision", "oid"].contains(&base)
        && !type_name.ends_with("[]")
}

/// Stored text must not be able to drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn width(text: &str) -> usize {
    printable(text).split('\n').map(UnicodeWidthStr::width).max().unwrap_or(0)
}

pub fn describe_notice(notice: &proto::Error) -> String {
    let severity =
        if notice.sqlstate.starts_with("00") || notice.sqlstate.starts_with("42") { "NOTICE" } else { "WARNING" };
    let detail = notice.detail.iter().map(|detail| format!("\nDETAIL:  {detail}"));
    printable(&format!("{severity}:  {}{}", notice.message, String::from_iter(detail))).into_owned()
}

/// The error with its fields and, if it has a position, the offending line of `sql` above a caret.
pub fn describe_error(error: &Error, sql: &str, first_line: usize) -> String {
    let mut text = format!("ERROR:  {} ({})", printable(&error.message), error.code);
    if let Some(position) = error.position {
        let offset = sql.char_indices().nth((position as usize).saturating_sub(1)).map_or(sql.len(), |(at, _)| at);
        let (before, after) = sql.split_at(offset);
        let label = format!("LINE {}: ", first_line + count_endings(before));
        let before: Vec<char> = before.rsplit(['\n', '\r']).next().unwrap_or_default().chars().collect();
        let skipped = before.len().saturating_sub(ERROR_CONTEXT_CHARS);
        let lead = format!("{label}{}{}", if skipped > 0 { "..." } else { "" }, String::from_iter(&before[skipped..]));
        let lead = printable(&lead.replace('\t', " ")).into_owned();
        let after: String =
            after.split(['\n', '\r']).next().unwrap_or_default().chars().take(ERROR_CONTEXT_CHARS).collect();
        text += &format!("\n{lead}{}\n{}^", printable(&after), " ".repeat(lead.width()));
    }
    for (label, field) in [("DETAIL", &error.detail), ("HINT", &error.hint), ("CONTEXT", &error.context)] {
        if let Some(field) = field {
            text += &format!("\n{label}:  {}", printable(field));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn print(format: Format, repeats: usize) -> String {
        let columns =
            [("id", "integer"), ("name", "text")].map(|(name, kind)| Column { name: name.into(), r#type: kind.into() });
        let mut output = Vec::new();
        let mut printer = Printer::new(&mut output, format, columns.into()).unwrap();
        for _ in 0..repeats {
            printer.row(vec![Some("100".into()), Some("日本語\n\"b\"".into())]).unwrap();
            printer.row(vec![Some("2".into()), None]).unwrap();
        }
        printer.finish().unwrap();
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn each_format_keeps_wide_text_line_breaks_and_nulls() {
        let aligned = " id  |  name\n-----+--------\n 100 | 日本語+\n     | \"b\"\n   2 |\n(2 rows)\n\n";
        assert_eq!(print(Format::Aligned, 1), aligned);
        assert_eq!(print(Format::Csv, 1), "id,name\n100,\"日本語\n\"\"b\"\"\"\n2,\n");
        let json: serde_json::Value = serde_json::from_str(&print(Format::Json, 1)).unwrap();
        assert_eq!(json, serde_json::json!([{"id": 100, "name": "日本語\n\"b\""}, {"id": 2, "name": null}]));
        assert!(print(Format::Expanded, 1).starts_with("-[ RECORD 1 ]-\nid   | 100\nname | 日本語\n     | \"b\"\n"));
    }

    #[test]
    fn results_of_any_length_have_one_header() {
        for repeats in [0, ALIGNED_ROWS_MAX / 2, ALIGNED_ROWS_MAX + 1] {
            assert_eq!(print(Format::Aligned, repeats).matches("name").count(), 1);
        }
    }

    #[test]
    fn errors_point_at_the_offending_text() {
        let mut error = crate::err!(UNDEFINED_COLUMN, "no such column");
        error.position = Some(16);
        let expected = "ERROR:  no such column (42703)\nLINE 11: '日', nope\n               ^";
        assert_eq!(describe_error(&error, "SELECT 1,\n'日', nope\nFROM t", 10), expected);
    }
}
