//! Finds the table in a CSV file: its delimiter, its header and its rows.

use super::{at_line, bad_file};
use csv::{ByteRecord, ReaderBuilder};
use henge_client::Result;
use henge_value::DataType;
use std::cmp::Reverse;
use std::io::{Chain, Cursor, Read};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for in this much of the file.
const SAMPLE_BYTES: u64 = 64 << 10;
const SAMPLE_ROWS: usize = 30;
/// Follows the file. The reader takes an unclosed quote to run to the end, and then swallows this.
const END_MARK: &[u8] = b"\n\0end\n";

pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub is_nullable: bool,
}

/// A line number, and each cell with its column.
type Row<'a> = (u64, Vec<(&'a Column, String)>);

pub struct Sheet<'a, R> {
    records: Records<Chain<Cursor<Vec<u8>>, R>>,
    delimiter: u8,
    header: Option<Vec<String>>,
    /// The table's column for each of the file's. One without a name must stay empty.
    places: Vec<Option<&'a Column>>,
    /// The file's columns that the user has asked to leave out.
    skipped: Vec<usize>,
    /// Whether the header, and so each row, has a space after every delimiter.
    is_spaced: bool,
}

impl<'a, R: Read> Sheet<'a, R> {
    pub fn open(mut input: R, columns: &'a [Column], has_header: bool, skipped: &[String]) -> Result<Self> {
        let mut sample = Vec::new();
        input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let (delimiter, first_line) = find_start(&sample, columns, has_header)?;
        let records = Records::new(Cursor::new(sample).chain(input), delimiter);
        let mut sheet = Self {
            records,
            delimiter,
            header: None,
            places: columns.iter().map(Some).collect(),
            skipped: Vec::new(),
            is_spaced: false,
        };
        while has_header && let Some((line, cells)) = sheet.records.next()? {
            if line == first_line {
                let is_skipped = |cell: &String| skipped.iter().any(|name| name.eq_ignore_ascii_case(cell.trim()));
                let kept = Vec::from_iter(cells.iter().map(|cell| if is_skipped(cell) { "" } else { cell.as_str() }));
                sheet.skipped = (0..cells.len()).filter(|index| is_skipped(&cells[*index])).collect();
                sheet.is_spaced = cells.len() > 1 && cells[1..].iter().all(|cell| cell.starts_with(' '));
                sheet.places = match_header(&kept, columns).map_err(|error| at_line(error, line, None))?;
                sheet.header = Some(cells);
                break;
            }
        }
        Ok(sheet)
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    pub fn columns(&self) -> impl Iterator<Item = &'a Column> {
        self.places.iter().copied().flatten()
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'a>>> {
        while let Some((line, mut cells)) = self.records.next()? {
            // Files that were joined together repeat their header.
            if self.header.as_ref() == Some(&cells) {
                continue;
            }
            for (index, cell) in cells.iter_mut().enumerate() {
                if self.skipped.contains(&index) {
                    cell.clear();
                } else if self.is_spaced && index > 0 {
                    *cell = without_leading_space(cell);
                }
            }
            let width = self.places.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
            let is_stray = |(index, cell): (usize, &String)| {
                !is_blank(cell) && self.places.get(index).copied().flatten().is_none()
            };
            let problem = match cells.iter().enumerate().position(is_stray) {
                Some(index) => bad_file(format_args!("cell {}, \"{}\", is under no column", index + 1, cells[index]))
                    .with_hint("name its column in the header, or put quotes around a value that holds the delimiter"),
                None if cells.len() < width => {
                    bad_file(format_args!("{width} cells are needed, and it has {}", cells.len()))
                        .with_hint("complete the row, or remove it if it is not data")
                }
                None => {
                    let row = self.places.iter().zip(cells).filter_map(|(column, cell)| Some(((*column)?, cell)));
                    return Ok(Some((line, row.collect())));
                }
            };
            return Err(at_line(problem, line, None));
        }
        Ok(None)
    }
}

/// The delimiter and line that give the most of the table's column names or, without a header, as many
/// cells as it has columns.
fn find_start(sample: &[u8], columns: &[Column], has_header: bool) -> Result<(u8, u64)> {
    let mut candidates = Vec::new();
    let mut unreadable = None;
    for delimiter in DELIMITERS {
        let mut records = Records::new(sample, delimiter);
        for _ in 0..SAMPLE_ROWS {
            match records.next() {
                Ok(Some((line, cells))) if has_header => {
                    candidates.push((
                        cells.iter().filter(|cell| column_named(cell, columns).is_some()).count(),
                        line,
                        delimiter,
                    ));
                }
                Ok(Some((line, cells))) => candidates.push((cells.len().min(columns.len()), line, delimiter)),
                Ok(None) => break,
                Err(error) => unreadable = unreadable.or(Some(error)),
            }
        }
    }
    match candidates.into_iter().min_by_key(|(score, line, _)| (Reverse(*score), *line)) {
        Some((1.., line, delimiter)) => Ok((delimiter, line)),
        best => Err(unreadable.unwrap_or_else(|| match best {
            None => bad_file("the file is empty"),
            Some(_) => bad_file(format_args!("no header row names any of the table's columns ({})", names(columns)))
                .with_hint("add one, or give --no-header"),
        })),
    }
}

fn match_header<'a>(cells: &[&str], columns: &'a [Column]) -> Result<Vec<Option<&'a Column>>> {
    let mut places: Vec<Option<&Column>> = Vec::new();
    for cell in cells {
        match column_named(cell, columns) {
            None if !is_blank(cell) => {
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
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let mut alike = columns.iter().filter(|column| !is_blank(cell) && letters(&column.name) == letters(cell));
    columns.iter().find(|column| column.name == cell.trim()).or(alike.next().filter(|_| alike.next().is_none()))
}

fn names(columns: &[Column]) -> String {
    columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// The CSV reader does not see quotes that follow a space.
fn without_leading_space(cell: &str) -> String {
    let Some(text) = cell.strip_prefix(' ') else { return cell.to_owned() };
    let quoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| text.to_owned(), |inner| inner.replace("\"\"", "\""))
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// The rows that are not blank, each with the line on which it starts.
struct Records<R> {
    reader: csv::Reader<Chain<Lines<R>, &'static [u8]>>,
}

impl<R: Read> Records<R> {
    fn new(input: R, delimiter: u8) -> Self {
        let input = Lines { input, follows_return: false }.chain(END_MARK);
        Self { reader: ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input) }
    }

    fn next(&mut self) -> Result<Option<(u64, Vec<String>)>> {
        let mut record = ByteRecord::new();
        while self.reader.read_byte_record(&mut record).map_err(bad_file)? && record.as_slice() != END_MARK.trim_ascii()
        {
            // A record's own position is before the empty lines above it, so count back from its end.
            let breaks_within = record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
            let line = self.reader.position().line() - breaks_within;
            if record.as_slice().ends_with(END_MARK) {
                return Err(at_line(bad_file("a quote opens here and is never closed"), line, None));
            }
            let cells: Result<Vec<_>, _> = record.iter().map(|cell| String::from_utf8(cell.to_vec())).collect();
            let cells = cells.map_err(|_| {
                let error = bad_file("the text is not UTF-8")
                    .with_hint("save it as UTF-8, or give a flag such as --encoding windows-1252");
                at_line(error, line - 1, None)
            })?;
            if !cells.iter().all(|cell| is_blank(cell)) {
                return Ok(Some((line - 1, cells)));
            }
        }
        Ok(None)
    }
}

/// Makes every line ending `\n`, which is all that the CSV reader counts.
struct Lines<R> {
    input: R,
    follows_return: bool,
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let length = self.input.read(buffer)?;
            let mut kept = 0;
            for index in 0..length {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.follows_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &[u8]) -> Result<Vec<String>> {
        let columns =
            ["id", "full_name"].map(|name| Column { name: name.into(), data_type: DataType::TEXT, is_nullable: true });
        let mut sheet = Sheet::open(crate::decoded(file, None), &columns, true, &["remarks".into()])?;
        let mut rows = Vec::new();
        while let Some((_, mut row)) = sheet.next_row()? {
            row.sort_by_key(|(column, _)| column.name.len());
            rows.push(row.iter().map(|(_, cell)| cell.as_str()).collect::<Vec<_>>().join("="));
        }
        Ok(rows)
    }

    #[test]
    fn files_as_people_save_them_give_the_clean_rows() {
        for file in [
            "id,full_name\n1,\"Å, b\"\n2,\"x\ny\"\n",
            "\u{feff}id,full_name\r\n1,\"Å, b\"\r\n2,\"x\r\ny\"",
            "sep=;\nStaff list, 2024;\n\nFull Name; ID\nÅ, b;1\n;\n\"x\ny\";2\n\n",
            "\tid\tfull-name\t\r\t1\tÅ, b\t\r\tid\tfull-name\t\r\t2\t\"x\ry\"\r",
        ] {
            assert_eq!(read(file.as_bytes()).unwrap(), ["1=Å, b", "2=x\ny"], "{file:?}");
        }
    }

    #[test]
    fn spaces_after_delimiters_go_only_if_the_header_has_them_too() {
        assert_eq!(read(b"id, Remarks, full_name\n1, x, a\n2, y, \"b\"\n").unwrap(), ["1=a", "2=b"]);
        assert_eq!(read(b"id,full_name\n1, a\n").unwrap(), ["1= a"]);
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_but_never_panics() {
        use rand::prelude::*;
        let pieces: [&[u8]; 12] =
            [b"\"", b",", b";", b"\t", b"\r", b"\n", b"\0end", b"\xff\xfe", b"\xef\xbb\xbf", b"\xc3", b"sep=", b"id"];
        let (mut random, mut readable) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..500 {
            let mut file = b"Staff\r\nid,remarks,full_name\r\n1,x,\"a,\nb\"\r\n2,,\xc3\xa5\r\n".to_vec();
            for _ in 0..random.random_range(1..4) {
                let start = random.random_range(0..=file.len());
                let end = file.len().min(start + random.random_range(0..3));
                file.splice(start..end, pieces.choose(&mut random).unwrap().iter().copied());
            }
            readable += usize::from(read(&file).is_ok());
        }
        assert!((50..450).contains(&readable), "{readable}");
    }

    #[test]
    fn a_broken_file_is_refused_with_the_line_and_the_cause() {
        for (file, expected) in [
            (&b"id,full_name\r\n\r\n1,\"a\r\nb\"\r\n\r\n2,b,c\r\n"[..], "line 6: cell 3, \"c\", is under no column"),
            (b"id,full_name\n1,a\nTotal", "line 3: 2 cells are needed, and it has 1"),
            (b"id,full_name\n1,\"a\n2,b\n", "line 2: a quote opens here and is never closed"),
            (b"id,full_name\n1,caf\xe9\n", "line 2: the text is not UTF-8"),
            (b"title\nid,nam\n", "line 2: the table has no column \"nam\""),
            (b"id,ID\n", "line 1: the header names column \"id\" twice"),
            (b"1,a\n", "no header row names any of the table's columns (id, full_name)"),
            (b"\n", "the file is empty"),
        ] {
            assert_eq!(read(file).unwrap_err().message, expected);
        }
    }
}
