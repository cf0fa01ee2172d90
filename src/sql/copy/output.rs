//! COPY TO: rows to lines.

use super::BINARY_SIGNATURE;
use super::options::{Format, Header, Options, chosen};
use crate::execute::Row;
use crate::functions::SessionContext;
use crate::parse::OptionValue;
use crate::plan::ResultColumn;
use crate::{Client, Reply};
use henge_base::{Result, err};

pub struct Output {
    options: Options,
    always_quoted: Vec<bool>,
    /// What has yet to be sent.
    line: Vec<u8>,
    is_at_start: bool,
}

impl Output {
    pub fn new(options: &[(String, OptionValue)], columns: Option<&[ResultColumn]>) -> Result<Self> {
        let columns = columns.ok_or_else(|| err!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause"))?;
        let options = Options::new(options, false)?;
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        Ok(Self { always_quoted: chosen(&options.force_quote, &names)?, options, line: Vec::new(), is_at_start: true })
    }

    pub fn begin(&mut self, columns: &[ResultColumn], client: &mut dyn Client) {
        client.send(Reply::CopyOut { binary: self.options.format == Format::Binary, columns: columns.len() });
        if self.options.format == Format::Binary {
            self.line = [BINARY_SIGNATURE, &[0; 8]].concat();
        } else if self.options.header != Header::None {
            for (index, column) in columns.iter().enumerate() {
                self.field(index, Some(&column.name), false);
            }
            self.send_line(client);
        }
    }

    pub fn rows(&mut self, columns: &[ResultColumn], rows: &[Row], context: &SessionContext, client: &mut dyn Client) {
        for row in rows {
            if self.options.format == Format::Binary {
                self.binary_row(columns, row, context);
            } else {
                for (index, (value, column)) in row.iter().zip(columns).enumerate() {
                    let text = (!value.is_null()).then(|| value.to_text(column.data_type, context));
                    self.field(index, text.as_deref(), self.always_quoted.get(index) == Some(&true));
                }
            }
            self.send_line(client);
        }
    }

    pub fn end(&mut self, client: &mut dyn Client) {
        if self.options.format == Format::Binary {
            self.line.extend((-1_i16).to_be_bytes());
            self.send_line(client);
        }
        client.send(Reply::CopyDone);
    }

    fn send_line(&mut self, client: &mut dyn Client) {
        if self.options.format != Format::Binary {
            self.line.push(b'\n');
        }
        client.send(Reply::CopyData(&self.line));
        self.line.clear();
        self.is_at_start = false;
    }

    fn binary_row(&mut self, columns: &[ResultColumn], row: &Row, context: &dyn henge_value::TextContext) {
        self.line.extend((columns.len() as i16).to_be_bytes());
        for (value, column) in row.iter().zip(columns) {
            self.line.extend((-1_i32).to_be_bytes());
            if !value.is_null() {
                let start = self.line.len();
                value.to_binary(column.data_type, context, &mut self.line);
                let length = (self.line.len() - start) as i32;
                self.line[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }

    fn field(&mut self, index: usize, text: Option<&str>, always_quoted: bool) {
        let Options { delimiter, quote, escape, ref null, format, .. } = self.options;
        if index > 0 {
            self.line.push(delimiter);
        }
        let Some(text) = text else { return self.line.extend(null.bytes()) };
        // COPY FROM passes over a byte order mark at the start of its input, unless that is escaped or quoted.
        let looks_like_a_mark = self.is_at_start && index == 0 && text.starts_with('\u{feff}');
        if format == Format::Text {
            let start = self.line.len();
            escape_text(text.as_bytes(), delimiter, &mut self.line);
            if let [first, rest @ ..] = text.as_bytes()
                && (looks_like_a_mark || self.line[start..] == *null.as_bytes())
            {
                self.line.truncate(start);
                self.line.extend(format!("\\{first:03o}").bytes());
                escape_text(rest, delimiter, &mut self.line);
            }
            return;
        }

        let is_special = |byte| [delimiter, quote, b'\n', b'\r'].contains(&byte);
        let looks_like_the_end = text == "\\." && self.always_quoted.len() == 1;
        if !(always_quoted || text == null || looks_like_the_end || looks_like_a_mark || text.bytes().any(is_special)) {
            return self.line.extend(text.bytes());
        }
        self.line.push(quote);
        for byte in text.bytes() {
            if byte == quote || byte == escape {
                self.line.push(escape);
            }
            self.line.push(byte);
        }
        self.line.push(quote);
    }
}

fn escape_text(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    for &byte in text {
        match b"\x08\x0c\n\r\t\x0b".iter().position(|control| *control == byte) {
            Some(control) => out.extend([b'\\', b"bfnrtv"[control]]),
            None if byte == b'\\' || byte == delimiter => out.extend([b'\\', byte]),
            None => out.push(byte),
        }
    }
}
