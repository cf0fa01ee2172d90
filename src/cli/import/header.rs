//! Finds a file's delimiter and header, and matches the header with the table's columns.

use super::records::{Cell, Record, Records};
use super::{Column, bad_file};
use clap::ValueEnum;
use henge_client::{Error, Result};
use std::cmp::Reverse;

/// The header is looked for among this many records.
const SAMPLE_RECORDS: usize = 30;
/// SQL cuts longer names to this length, or a little less where that would split a character.
const NAME_BYTES_MAX: usize = 63;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[repr(u8)]
pub enum Delimiter {
    Comma = b',',
    Semicolon = b';',
    Tab = b'\t',
    Bar = b'|',
}

/// The first records of a file, as one delimiter would cut them.
struct Reading {
    delimiter: Delimiter,
    records: Vec<Record>,
    first_error: Option<Error>,
}

/// A reading for the delimiter that the user gave, or else for each that there is.
fn readings(sample: &[u8], given: Option<Delimiter>) -> Vec<Reading> {
    let read = |delimiter: &Delimiter| {
        let mut reading = Reading { delimiter: *delimiter, records: Vec::new(), first_error: None };
        let mut records = Records::new(sample, *delimiter as u8);
        while reading.records.len() < SAMPLE_RECORDS {
            match records.next() {
                Ok(Some(record)) if record.cells.iter().all(Cell::is_blank) => {}
                Ok(Some(record)) => reading.records.push(record),
                Ok(None) => break,
                Err(error) => reading.first_error = reading.first_error.or(Some(error)),
            }
        }
        reading
    };
    Delimiter::value_variants().iter().filter(|each| given.is_none_or(|given| given == **each)).map(read).collect()
}

/// The delimiter and line that give the most of the table's column names.
pub fn find_header(sample: &[u8], columns: &[Column], given: Option<Delimiter>) -> Result<(Delimiter, u64)> {
    let readings = readings(sample, given);
    let mut candidates = Vec::new();
    for reading in &readings {
        for record in &reading.records {
            let named = record.cells.iter().filter(|cell| column_named(&cell.text, columns).is_some()).count();
            candidates.push((named, record, reading.delimiter));
        }
    }
    let rank = |(named, record, _): &(usize, &Record, _)| (Reverse(*named), record.line, Reverse(record.cells.len()));
    if let Some((1.., record, delimiter)) = candidates.into_iter().min_by_key(rank) {
        return Ok((delimiter, record.line));
    }

    // A fault that every delimiter meets is the file's own, and may be why no header was found.
    if let Some(error) = &readings[0].first_error
        && readings.iter().all(|reading| reading.first_error.is_some())
    {
        return Err(error.clone());
    }
    if readings.iter().all(|reading| reading.records.is_empty()) {
        return Err(bad_file("the file is empty"));
    }
    Err(bad_file(format_args!("no header row names any of the table's columns ({})", names(columns)))
        .with_hint("add one, or give --no-header"))
}

/// For a file without a header: the delimiter that most often gives a cell for each of `width` columns.
pub fn find_delimiter(sample: &[u8], width: usize, given: Option<Delimiter>) -> Result<Delimiter> {
    let mut readings = readings(sample, given);
    if readings.iter().all(|reading| reading.records.is_empty() && reading.first_error.is_none()) {
        return Err(bad_file("the file is empty"));
    }
    if width == 1 {
        return Ok(readings[0].delimiter);
    }

    // Where no delimiter fits, the one that comes nearest gives the most useful error later.
    let score = |reading: &Reading| {
        let fits = |record: &&Record| record.cells.get(width..).is_some_and(|extra| extra.iter().all(Cell::is_blank));
        let cells: usize = reading.records.iter().map(|record| record.cells.len().min(width)).sum();
        (reading.records.iter().filter(fits).count(), cells)
    };
    readings.sort_by_key(|reading| Reverse(score(reading)));
    match &readings[..] {
        [best, next, ..] if score(best).0 > 0 && score(best) == score(next) => {
            let [best, next] = [best, next].map(|reading| char::from(reading.delimiter as u8));
            Err(bad_file(format_args!("the delimiter could be {best:?} or {next:?}")).with_hint("give --delimiter"))
        }
        _ => Ok(readings[0].delimiter),
    }
}

/// The table's column for each cell of the header, or `None` for a blank one.
pub fn match_header<'a>(cells: &[&str], columns: &'a [Column]) -> Result<Vec<Option<&'a Column>>> {
    let mut places: Vec<Option<&Column>> = Vec::new();
    for cell in cells {
        match column_named(cell, columns) {
            None if !cell.trim().is_empty() => {
                return Err(bad_file(format_args!("the table has no column \"{}\"", cell.trim()))
                    .with_hint(format!("rename it to one of {}, or leave it out with --skip", names(columns))));
            }
            Some(column) if places.iter().flatten().any(|earlier| earlier.name == column.name) => {
                return Err(bad_file(format_args!("the header names column \"{}\" twice", column.name)));
            }
            column => places.push(column),
        }
    }
    Ok(places)
}

/// By its exact name or else, if only one fits, ignoring case, spaces and punctuation.
fn column_named<'a>(cell: &str, columns: &'a [Column]) -> Option<&'a Column> {
    let cell = cell.trim();
    let as_name = &cell[..cell.floor_char_boundary(NAME_BYTES_MAX)];
    if let Some(column) = columns.iter().find(|column| column.name == as_name) {
        return Some(column);
    }

    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let cell_letters = letters(cell);
    let mut alike = columns.iter().filter(|column| {
        let name_letters = letters(&column.name);
        let was_cut = cell.len() > NAME_BYTES_MAX && column.name.len() + size_of::<char>() > NAME_BYTES_MAX;
        !name_letters.is_empty()
            && (cell_letters == name_letters || (was_cut && cell_letters.starts_with(&name_letters)))
    });
    alike.next().filter(|_| alike.next().is_none())
}

fn names(columns: &[Column]) -> String {
    columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
}
