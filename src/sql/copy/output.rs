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
}

impl Output {
    pub fn new(options: &[(String, OptionValue)], columns: Option<&[ResultColumn]>) -> Result<Self> {
        let columns = columns.ok_or_else(|| err!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause"))?;
        let options = Options::new(options, false)?;
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        Ok(Self { always_quoted: chosen(&options.force_quote, &names)?, options, line: Vec::new() })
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
                self.binary_row(columns, row);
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
    }

    fn binary_row(&mut self, columns: &[ResultColumn], row: &Row) {
        self.line.extend((columns.len() as i16).to_be_bytes());
        for (value, column) in row.iter().zip(columns) {
            self.line.extend((-1_i32).to_be_bytes());
            if !value.is_null() {
                let start = self.line.len();
                value.to_binary(column.data_type, &mut self.line);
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
        if format == Format::Text {
            for byte in text.bytes() {
                match b"\x08\x0c\n\r\t\x0b".iter().position(|control| *control == byte) {
                    Some(control) => self.line.extend([b'\\', b"bfnrtv"[control]]),
                    None if byte == b'\\' || byte == delimiter => self.line.extend([b'\\', byte]),
                    None => self.line.push(byte),
                }
            }
            return;
        }
        let is_special = |byte| [delimiter, quote, b'\n', b'\r'].contains(&byte);
        let looks_like_the_end = text == "\\." && self.always_quoted.len() == 1;
        if !(always_quoted || text == null || looks_like_the_end || text.bytes().any(is_special)) {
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
