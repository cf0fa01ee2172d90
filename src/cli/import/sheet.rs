//! The rows of the table in a CSV file, each with a cell for every column that is loaded.

use super::header::{self, Delimiter};
use super::records::{Cell, Record, Records};
use super::{Column, at_line, bad_file};
use clap::{Args, ValueEnum};
use henge_client::Result;
use henge_value::{Utc, Value};
use std::io::{BufReader, Chain, Cursor, Read};

/// The file's layout is told from this much of it.
const SAMPLE_BYTES: u64 = 256 << 10;

/// What the user says of the file's layout.
#[derive(Args, Default)]
pub struct LayoutFlags {
    /// The file has no header, and holds all the table's columns in order
    #[arg(long)]
    no_header: bool,
    /// What separates the cells, where the file does not show it
    #[arg(long, value_name = "NAME")]
    delimiter: Option<Delimiter>,
    /// A column of the file to leave out
    #[arg(long, value_name = "NAME", conflicts_with = "no_header")]
    skip: Vec<String>,
    /// What to do with a row that equals the header, and could be data
    #[arg(long, value_name = "ACTION", conflicts_with = "no_header")]
    repeated_header: Option<RepeatedHeader>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum RepeatedHeader {
    Skip,
    Load,
}

pub struct Sheet<'a, R> {
    records: Records<BufReader<Chain<Cursor<Vec<u8>>, R>>>,
    flags: &'a LayoutFlags,
    delimiter: Delimiter,
    header: Option<Record>,
    /// The table's column for each of the file's. One without a name must stay empty.
    places: Vec<Option<&'a Column>>,
    /// The file's columns that the user has asked to leave out.
    skipped: Vec<usize>,
    /// Whether the header, and so each row, has a space after every delimiter.
    is_spaced: bool,
}

impl<'a, R: Read> Sheet<'a, R> {
    pub fn open(mut input: R, columns: &'a [Column], flags: &'a LayoutFlags) -> Result<Self> {
        let mut sample = Vec::new();
        input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let (delimiter, first_line) = match flags.no_header {
            true => (header::find_delimiter(&sample, columns.len(), flags.delimiter)?, 1),
            false => header::find_header(&sample, columns, flags.delimiter)?,
        };

        let mut records = Records::new(BufReader::new(Cursor::new(sample).chain(input)), delimiter as u8);
        records.skip_to(first_line)?;
        let places = columns.iter().map(Some).collect();
        let mut sheet = Self { records, flags, delimiter, header: None, places, skipped: Vec::new(), is_spaced: false };
        if !flags.no_header
            && let Some(header) = sheet.records.next()?
        {
            sheet.adopt_header(header, columns)?;
        }
        Ok(sheet)
    }

    fn adopt_header(&mut self, header: Record, columns: &'a [Column]) -> Result<()> {
        let mut names = Vec::new();
        for (index, cell) in header.cells.iter().enumerate() {
            let is_skipped = self.flags.skip.iter().any(|name| name.eq_ignore_ascii_case(cell.text.trim()));
            self.skipped.extend(is_skipped.then_some(index));
            names.push(if is_skipped { "" } else { cell.text.as_str() });
        }
        self.places = header::match_header(&names, columns).map_err(|error| at_line(error, header.line, None))?;

        let later_names = Vec::from_iter(header.cells[1..].iter().filter(|cell| !cell.is_blank()));
        self.is_spaced = !later_names.is_empty() && later_names.iter().all(|cell| cell.is_indented);
        self.header = Some(header);
        Ok(())
    }

    pub fn delimiter(&self) -> Delimiter {
        self.delimiter
    }

    pub fn header(&self) -> Option<&Record> {
        self.header.as_ref()
    }

    /// The columns that are loaded, in the order of each row's cells.
    pub fn columns(&self) -> Vec<&'a Column> {
        self.places.iter().copied().flatten().collect()
    }

    pub fn next_row(&mut self) -> Result<Option<Record>> {
        while let Some(Record { line, cells }) = self.records.next()? {
            let is_blank = cells.iter().all(|cell| cell.is_blank() && !cell.is_quoted);
            if !is_blank && !self.is_repeated_header(&cells).map_err(|error| at_line(error, line, None))? {
                let cells = self.loaded_cells(cells).map_err(|error| at_line(error, line, None))?;
                return Ok(Some(Record { line, cells }));
            }
        }
        Ok(None)
    }

    /// Files that were joined together repeat their header. But a row of data may equal it too.
    fn is_repeated_header(&self, cells: &[Cell]) -> Result<bool> {
        // The byte-order mark of a later file is in its first cell, and hides that cell's quotes.
        let same = |(cell, name): (&Cell, &Cell)| {
            cell.text.strip_prefix('\u{feff}').map_or(cell.text.as_str(), |rest| rest.trim_matches('"')) == name.text
        };
        let equals = |header: &Record| cells.len() == header.cells.len() && cells.iter().zip(&header.cells).all(same);
        if !self.header.as_ref().is_some_and(equals) {
            return Ok(false);
        }

        let could_be_data = self.places.iter().zip(cells).all(|(column, cell)| {
            column.is_none_or(|column| Value::parse_text(&cell.text, column.data_type, &Utc).is_ok())
        });
        match self.flags.repeated_header {
            Some(action) => Ok(action == RepeatedHeader::Skip),
            None if !could_be_data || cells[0].text.starts_with('\u{feff}') => Ok(true),
            // It is no surprise that a list of words has the word that heads it.
            None if cells.len() == 1 => Ok(false),
            None => Err(bad_file("this row could be data, or the header again")
                .with_hint("give --repeated-header load or --repeated-header skip")),
        }
    }

    fn loaded_cells(&self, cells: Vec<Cell>) -> Result<Vec<Cell>> {
        let width = self.places.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        if cells.len() < width {
            return Err(bad_file(format_args!("{width} cells are needed, and it has {}", cells.len()))
                .with_hint("complete the row, or remove it if it is not data"));
        }

        let mut loaded = Vec::with_capacity(width);
        for (index, mut cell) in cells.into_iter().enumerate() {
            if self.places.get(index).is_some_and(Option::is_some) {
                if self.is_spaced && index > 0 && cell.is_indented && !cell.is_quoted {
                    cell.text.remove(0);
                }
                loaded.push(cell);
            } else if !cell.is_blank() && !self.skipped.contains(&index) {
                return Err(bad_file(format_args!("cell {}, \"{}\", is under no column", index + 1, cell.text))
                    .with_hint(
                        "name its column in the header, or put quotes around a value that holds the delimiter",
                    ));
            }
        }
        Ok(loaded)
    }
}
