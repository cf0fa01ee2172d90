//! Cuts CSV text into records.
//!
//! The `csv` crate cannot serve here. It does not tell `""` from an empty cell, it takes a quote that follows a space
//! for text, and it drops the quotes of `"a" b` without a word.

use super::{at_line, bad_file};
use crate::lines::read_line;
use henge_client::{Error, Result};
use std::io::BufRead;

/// The size of the largest value, so that a quote which is never closed cannot take all the memory.
const CELL_BYTES_MAX: usize = henge_value::VALUE_BYTES_MAX;

pub struct Cell {
    pub text: String,
    pub is_quoted: bool,
    /// Whether a space comes first, before any quote.
    pub is_indented: bool,
}

impl Cell {
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }
}

pub struct Record {
    /// The line on which it starts.
    pub line: u64,
    pub cells: Vec<Cell>,
}

pub struct Records<R> {
    input: R,
    delimiter: u8,
    /// The line that is being read, with its ending.
    line: Vec<u8>,
    line_number: u64,
    /// How much of `line` has been read.
    position: usize,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, line: Vec::new(), line_number: 0, position: 0 }
    }

    /// Passes over whole lines, whatever they hold, so that the next record starts on `line`.
    pub fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line_number + 1 < line && self.next_line()? {}
        Ok(())
    }

    /// After an error, the next call goes on from the following line.
    pub fn next(&mut self) -> Result<Option<Record>> {
        if !self.next_line()? {
            return Ok(None);
        }
        let mut record = Record { line: self.line_number, cells: Vec::new() };
        loop {
            record.cells.push(self.cell()?);
            if self.peek() != Some(self.delimiter) {
                return Ok(Some(record));
            }
            self.position += 1;
        }
    }

    fn next_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.position = 0;
        self.line_number += 1;
        Ok(read_line(&mut self.input, &mut self.line)? > 0)
    }

    fn peek(&self) -> Option<u8> {
        self.line.get(self.position).copied()
    }

    fn is_at_end_of_cell(&self) -> bool {
        self.peek().is_none_or(|byte| byte == self.delimiter || byte == b'\r' || byte == b'\n')
    }

    fn skip_spaces(&mut self) {
        while self.peek() == Some(b' ') {
            self.position += 1;
        }
    }

    /// Reads up to the delimiter or line ending that follows the cell.
    fn cell(&mut self) -> Result<Cell> {
        let (start, line) = (self.position, self.line_number);
        self.skip_spaces();
        let (is_quoted, is_indented) = (self.peek() == Some(b'"'), self.position > start);
        let bytes = if is_quoted {
            self.quoted_text()
        } else {
            while !self.is_at_end_of_cell() {
                self.position += 1;
            }
            Ok(self.line[start..self.position].to_vec())
        };
        let text = bytes.and_then(checked_text).map_err(|error| at_line(error, line, None))?;
        Ok(Cell { text, is_quoted, is_indented })
    }

    /// Reads from an opening quote. Line endings within the quotes are part of the text, and are kept as they are.
    fn quoted_text(&mut self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.position += 1;
        loop {
            let rest = &self.line[self.position..];
            let Some(length) = rest.iter().position(|byte| *byte == b'"') else {
                text.extend_from_slice(rest);
                if text.len() > CELL_BYTES_MAX || !self.next_line()? {
                    return Err(misquoted("a quote opens here and is never closed"));
                }
                continue;
            };
            text.extend_from_slice(&rest[..length]);
            self.position += length + 1;

            // Two quotes stand for one, and a single one closes the cell.
            if self.peek() != Some(b'"') {
                break;
            }
            text.push(b'"');
            self.position += 1;
        }

        self.skip_spaces();
        if !self.is_at_end_of_cell() {
            return Err(misquoted("a quote opens here, and more text follows the quote that closes it"));
        }
        Ok(text)
    }
}

fn misquoted(problem: &str) -> Error {
    bad_file(problem).with_hint("put the whole cell in quotes, and write each quote within it twice")
}

fn checked_text(bytes: Vec<u8>) -> Result<String> {
    if bytes.contains(&0) {
        return Err(bad_file("the text holds a NUL character, which cannot be stored")
            .with_hint("remove it or, if the file is UTF-16, give --encoding utf-16le or utf-16be"));
    }
    String::from_utf8(bytes).map_err(|_| {
        bad_file("the text is not UTF-8").with_hint("save it as UTF-8, or give a flag such as --encoding windows-1252")
    })
}
