//! Cuts COPY input, which arrives in pieces of any size, into records and fields.
//!
//! A CSV library will not do here: COPY tells an empty string from NULL by its quotes, and has its own rules
//! for escapes and for the end of the data.

use super::BINARY_SIGNATURE;
use super::options::{Format, Options};
use crate::parse::take_escaped_byte;
use bytes::{Buf, BytesMut};
use henge_base::{Error, Result, err};
use std::ops::Range;

const RECORD_BYTES_MAX: usize = 128 << 20;
/// More than any table has columns.
const FIELDS_MAX: usize = 4096;

#[derive(Default)]
pub struct Record {
    bytes: Vec<u8>,
    fields: Vec<(Range<usize>, bool)>,
}

pub struct Field<'a> {
    pub bytes: &'a [u8],
    /// It was written as NULL is, with no quotes.
    pub is_null: bool,
}

impl Record {
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field<'_>> {
        self.fields.iter().map(|(range, is_null)| Field { bytes: &self.bytes[range.clone()], is_null: *is_null })
    }

    fn end_field(&mut self, is_null: bool) {
        let start = self.fields.last().map_or(0, |(range, _)| range.end);
        if self.fields.len() < FIELDS_MAX {
            self.fields.push((start..self.bytes.len(), is_null));
        }
    }
}

#[derive(Default)]
pub struct Records {
    input: BytesMut,
    /// How much of an unfinished line has been searched for its end, and whether that is within quotes.
    searched: usize,
    in_quotes: bool,
    after_carriage_return: bool,
    has_begun: bool,
    input_is_whole: bool,
    saw_end_marker: bool,
    /// Where the last record began, and where the next one does, counted from 0.
    line: u64,
    next_line: u64,
}

fn bad_format(message: &str) -> Error {
    err!(BAD_COPY_FILE_FORMAT, "{message}")
}

impl Records {
    /// `None` says that there is no more.
    pub fn feed(&mut self, piece: Option<&[u8]>) {
        match piece {
            Some(_) if self.saw_end_marker => {}
            Some(piece) => self.input.extend_from_slice(piece),
            None => self.input_is_whole = true,
        }
    }

    /// The line on which the last record, or the failure, began.
    pub fn line(&self) -> u64 {
        self.line + 1
    }

    /// Fills `record`, unless that needs more input.
    pub fn next(&mut self, options: &Options, record: &mut Record) -> Result<bool> {
        record.bytes.clear();
        record.fields.clear();
        self.line = self.next_line;
        let found = match options.format {
            _ if self.saw_end_marker => false,
            Format::Binary => self.next_tuple(record)?,
            Format::Text | Format::Csv => self.next_line(options, record)?,
        };
        if !found && self.input.len() > RECORD_BYTES_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a COPY row is longer than {} MiB", RECORD_BYTES_MAX >> 20));
        }
        Ok(found)
    }

    fn next_line(&mut self, options: &Options, record: &mut Record) -> Result<bool> {
        if !self.input.is_empty() && std::mem::take(&mut self.after_carriage_return) && self.input[0] == b'\n' {
            self.input.advance(1);
        }
        let length = match self.line_length(options) {
            Some(length) => length,
            None if !self.input_is_whole || self.input.is_empty() => return Ok(false),
            None if self.in_quotes => return Err(bad_format("unterminated CSV quoted field")),
            None => self.input.len(),
        };
        let mut line = &self.input[..length];
        if !std::mem::replace(&mut self.has_begun, true) {
            // PostgreSQL would store a byte order mark as part of the first value.
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        self.saw_end_marker = line == b"\\.";
        match options.format {
            Format::Csv => split_csv(line, options, record),
            _ => split_text(line, options, record),
        }
        self.next_line += 1 + line.iter().filter(|byte| **byte == b'\n').count() as u64;
        self.after_carriage_return = self.input.get(length) == Some(&b'\r');
        self.input.advance(self.input.len().min(length + 1));
        self.searched = 0;
        Ok(!self.saw_end_marker)
    }

    fn line_length(&mut self, options: &Options) -> Option<usize> {
        let is_csv = options.format == Format::Csv;
        while let Some(&byte) = self.input.get(self.searched) {
            let escapes =
                if is_csv { self.in_quotes && byte == options.escape && byte != options.quote } else { byte == b'\\' };
            if escapes {
                self.searched += 1;
            } else if is_csv && byte == options.quote {
                self.in_quotes = !self.in_quotes;
            } else if matches!(byte, b'\n' | b'\r') && !self.in_quotes {
                return Some(self.searched);
            }
            self.searched += 1;
        }
        None
    }

    fn next_tuple(&mut self, record: &mut Record) -> Result<bool> {
        let mut rest = &self.input[..];
        let mut read = || {
            if !self.has_begun {
                let (signature, after) = rest.split_at_checked(BINARY_SIGNATURE.len())?;
                rest = after;
                if signature != BINARY_SIGNATURE || rest.try_get_u32().ok()? >> 16 != 0 {
                    return Some(Err(bad_format("COPY file signature not recognized")));
                }
                let extension = rest.try_get_u32().ok()?;
                rest = rest.get(extension as usize..)?;
            }
            let mut fields = Vec::new();
            let count = rest.try_get_i16().ok()?;
            for _ in 0..count {
                let length = rest.try_get_i32().ok()?;
                let (field, after) = rest.split_at_checked(length.max(0) as usize)?;
                rest = after;
                fields.push((field, length < 0));
            }
            Some(Ok((count, fields)))
        };
        let Some((count, fields)) = read().transpose()? else {
            let is_cut_short = self.input_is_whole && !(self.has_begun && self.input.is_empty());
            return if is_cut_short { Err(bad_format("unexpected EOF in COPY data")) } else { Ok(false) };
        };
        for (field, is_null) in fields {
            record.bytes.extend_from_slice(field);
            record.end_field(is_null);
        }
        let length = self.input.len() - rest.len();
        self.input.advance(length);
        (self.has_begun, self.saw_end_marker) = (true, count == -1);
        self.next_line += 1;
        Ok(!self.saw_end_marker)
    }
}

fn split_text(mut rest: &[u8], options: &Options, record: &mut Record) {
    let mut field = rest;
    loop {
        let plain = rest.iter().position(|byte| *byte == b'\\' || *byte == options.delimiter).unwrap_or(rest.len());
        record.bytes.extend_from_slice(&rest[..plain]);
        rest = &rest[plain..];
        if let [b'\\', after @ ..] = rest {
            rest = after;
            record.bytes.push(take_escaped_byte(&mut rest));
            continue;
        }
        record.end_field(field[..field.len() - rest.len()] == *options.null.as_bytes());
        let Some(after) = rest.get(1..) else { return };
        (field, rest) = (after, after);
    }
}

fn split_csv(line: &[u8], options: &Options, record: &mut Record) {
    let (mut index, mut start, mut in_quotes) = (0, 0, false);
    while let Some(&byte) = line.get(index) {
        let next = line.get(index + 1).copied();
        if let Some(escaped) =
            next.filter(|next| in_quotes && byte == options.escape && [options.quote, byte].contains(next))
        {
            record.bytes.push(escaped);
            index += 1;
        } else if byte == options.quote {
            in_quotes = !in_quotes;
        } else if byte == options.delimiter && !in_quotes {
            record.end_field(line[start..index] == *options.null.as_bytes());
            start = index + 1;
        } else {
            record.bytes.push(byte);
        }
        index += 1;
    }
    record.end_field(line[start..] == *options.null.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::OptionValue;
    use rand::prelude::*;

    type Read = Vec<(u64, Vec<Option<String>>)>;

    fn read(format: &str, input: &[u8], piece_bytes: usize) -> Result<Read> {
        let options = Options::new(&[("format".into(), OptionValue::Text(format.into()))], true)?;
        let (mut records, mut record, mut read) = (Records::default(), Record::default(), Vec::new());
        for piece in input.chunks(piece_bytes).map(Some).chain([None]) {
            records.feed(piece);
            while records.next(&options, &mut record)? {
                let text = |field: Field| (!field.is_null).then(|| String::from_utf8_lossy(field.bytes).into_owned());
                read.push((records.line(), record.fields().map(text).collect()));
            }
        }
        Ok(read)
    }

    #[test]
    fn tells_null_from_empty_and_counts_lines() {
        let some = |text: &str| Some(text.to_owned());
        let csv = read("csv", b"\xef\xbb\xbfa,,\"\"\r\n\"b\nc\",\"d\"\"\",e\"f,\"\nlast", 3).unwrap();
        let second = vec![some("b\nc"), some("d\""), some("ef,")];
        assert_eq!(csv, [(1, vec![some("a"), None, some("")]), (2, second), (4, vec![some("last")])]);
        let text = read("text", b"a\\tb\t\\N\t\\\\N\t\\x41\\101\t\n\\.\nignored", 2).unwrap();
        assert_eq!(text, [(1, vec![some("a\tb"), None, some("\\N"), some("AA"), some("")])]);
        assert!(read("csv", b"a,\"b\n", 9).is_err());
    }

    #[test]
    fn the_size_of_the_pieces_never_matters() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..3000 {
            let (format, alphabet, header) = *[
                ("text", &b"a\t\n\r\\N.x1"[..], &b""[..]),
                ("csv", b"a,\n\r\"\\.", b""),
                ("binary", b"\0\0\0\0\x01\xff", b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0"),
            ]
            .choose(&mut random)
            .unwrap();
            let mut input = header.to_vec();
            input.extend((0..random.random_range(0..30)).map(|_| *alphabet.choose(&mut random).unwrap()));
            assert_eq!(read(format, &input, random.random_range(1..4)), read(format, &input, 1000), "{input:?}");
        }
    }
}
