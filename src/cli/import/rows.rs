//! From a file's bytes to rows in COPY's text format.

use super::cells::{CellReader, ValueFlags};
use super::header::Delimiter;
use super::records::Record;
use super::sheet::{LayoutFlags, Sheet};
use super::{Column, at_line, bad_file};
use crate::decoded;
use clap::Args;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytes;
use henge_client::Result;
use std::io::Read;

/// The file's customs are learnt from its first rows, up to about this much of them.
const PREVIEW_BYTES: usize = 1 << 20;

#[derive(Args, Default)]
pub struct FileFlags {
    #[command(flatten)]
    layout: LayoutFlags,
    #[command(flatten)]
    values: ValueFlags,
    /// Such as windows-1252. UTF-8, and UTF-16 with a byte-order mark, need no flag
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(name.as_bytes()).ok_or("no such encoding is known")
}

pub struct Rows<'a, R> {
    sheet: Sheet<'a, DecodeReaderBytes<R, Vec<u8>>>,
    /// Those of the first rows that have not been written yet.
    previewed: std::vec::IntoIter<Record>,
    reader: CellReader<'a>,
    encoding: Option<&'static Encoding>,
}

impl<'a, R: Read> Rows<'a, R> {
    pub fn open(file: R, columns: &'a [Column], flags: &'a FileFlags) -> Result<Self> {
        let mut sheet = Sheet::open(decoded(file, flags.encoding), columns, &flags.layout)?;
        let (mut first_rows, mut bytes) = (Vec::new(), 0);
        while bytes < PREVIEW_BYTES
            && let Some(row) = sheet.next_row()?
        {
            bytes +=
                row.cells.iter().map(|cell| size_of_val(cell) + cell.text.len()).sum::<usize>() + size_of_val(&row);
            first_rows.push(row);
        }

        let has_semicolons = sheet.delimiter() == Delimiter::Semicolon;
        let reader = CellReader::new(&flags.values, sheet.columns(), has_semicolons, sheet.header(), &first_rows);
        Ok(Self { sheet, previewed: first_rows.into_iter(), reader, encoding: flags.encoding })
    }

    /// The columns that the file has, in its order.
    pub fn columns(&self) -> Vec<&'a Column> {
        self.sheet.columns()
    }

    /// Appends the next row to `output`, and returns the line of the file on which it starts.
    pub fn write_next(&mut self, output: &mut Vec<u8>) -> Result<Option<u64>> {
        while let Some(row) = self.next_record()? {
            self.check_decoding(&row)?;
            let Some(values) = self.reader.read_row(&row)? else { continue };
            for (index, value) in values.iter().enumerate() {
                output.extend((index > 0).then_some(b'\t'));
                write_value(value.as_deref(), output);
            }
            output.push(b'\n');
            return Ok(Some(row.line));
        }
        Ok(None)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        match self.previewed.next() {
            Some(row) => Ok(Some(row)),
            None => self.sheet.next_row(),
        }
    }

    /// The decoder puts U+FFFD in place of bytes that mean nothing in the encoding that the user named.
    fn check_decoding(&self, row: &Record) -> Result<()> {
        match self.encoding {
            Some(encoding) if row.cells.iter().any(|cell| cell.text.contains(char::REPLACEMENT_CHARACTER)) => {
                let error = bad_file(format_args!("the text is not {}", encoding.name()));
                Err(at_line(error.with_hint("give another --encoding"), row.line, None))
            }
            _ => Ok(()),
        }
    }
}

/// COPY's text format keeps each row on one line.
fn write_value(value: Option<&str>, output: &mut Vec<u8>) {
    let Some(value) = value else { return output.extend(b"\\N") };
    for byte in value.bytes() {
        match byte {
            b'\\' => output.extend(b"\\\\"),
            b'\t' => output.extend(b"\\t"),
            b'\n' => output.extend(b"\\n"),
            b'\r' => output.extend(b"\\r"),
            byte => output.push(byte),
        }
    }
}
