//! `henge import`: loads CSV as people and spreadsheets save it, through one COPY.
//!
//! Either every row is loaded or none is. Where a file could mean two things, it stops and names the
//! line and the flag that settles it.

mod cells;
mod sheet;

use crate::{Connection, byte_progress, decoded, err, open_input};
use cells::{Conventions, DateOrder, Decimal};
use clap::Args;
use encoding_rs::Encoding;
use henge_catalog::quote_identifier;
use henge_client::proto::response::Kind as Response;
use henge_client::proto::session_request::Kind as Request;
use henge_client::{Error, Result, Session, statement};
use henge_value::DataType;
use sheet::{Column, Sheet};
use std::io::Read;
use std::path::PathBuf;

const CHUNK_BYTES: usize = 64 << 10;

const COLUMNS: &str = "SELECT column_name, data_type, nullable FROM henge.columns \
    WHERE table_oid = $1::text::regclass::oid ORDER BY position";

#[derive(Args)]
pub struct Import {
    table: String,
    /// A CSV file whose header names the table's columns, or - for standard input
    file: PathBuf,
    /// The file has no header, and holds all the table's columns in order
    #[arg(long)]
    no_header: bool,
    /// How to read a date such as 01/02/2024
    #[arg(long, value_name = "ORDER")]
    dates: Option<DateOrder>,
    /// The decimal mark; the other one may then group thousands
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// Text that stands for NULL, as an empty cell does
    #[arg(long, value_name = "TEXT")]
    null: Vec<String>,
    /// A column of the file to leave out
    #[arg(long, value_name = "NAME", conflicts_with = "no_header")]
    skip: Vec<String>,
    /// Such as windows-1252. UTF-8, and UTF-16 with a byte-order mark, need no flag
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    #[command(flatten)]
    connection: Connection,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(name.as_bytes()).ok_or("no such encoding is known")
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let (file, size) = open_input(&self.file)?;
        let mut session = self.connection.connect().await?.session().await?;
        let table: String =
            session.query("SELECT $1::text::regclass::text", &[self.table.as_str().into()]).await?.scalar()?;
        let mut columns = Vec::new();
        for row in session.query(COLUMNS, &[table.as_str().into()]).await?.iter() {
            columns.push(Column {
                name: row.get(0)?,
                data_type: DataType::parse(&row.get::<String>(1)?).map_err(crate::local_error)?,
                is_nullable: row.get(2)?,
            });
        }

        let bar = byte_progress(size);
        let loading = async {
            let sheet =
                Sheet::open(decoded(bar.wrap_read(file), self.encoding), &columns, !self.no_header, &self.skip)?;
            self.load(sheet, &table, &mut session).await
        };
        let outcome = loading.await;
        bar.finish_and_clear();
        let count = outcome.map_err(|mut error| {
            error.message = format!("{}: {}", self.file.display(), error.message);
            error
        })?;
        println!("Imported {count} row{} into {table}.", if count == 1 { "" } else { "s" });
        Ok(())
    }

    async fn load(&self, mut sheet: Sheet<'_, impl Read>, table: &str, session: &mut Session) -> Result<u64> {
        let names: Vec<_> = sheet.columns().map(|column| quote_identifier(&column.name)).collect();
        session
            .start(Request::Statement(statement(&format!("COPY {table} ({}) FROM STDIN", names.join(", ")), &[])))
            .await;
        while !matches!(session.next().await?, Some(Response::CopyIn(_)) | None) {}

        let conventions =
            Conventions { dates: self.dates, decimal: self.decimal, nulls: &self.null, delimiter: sheet.delimiter() };
        let (mut chunk, mut lines) = (Vec::new(), Vec::new());
        while let Some((line, row)) = sheet.next_row()? {
            lines.push(line);
            for (index, (column, cell)) in row.into_iter().enumerate() {
                let cell = conventions.read(&cell, column).map_err(|error| at_line(error, line, Some(&column.name)))?;
                chunk.extend((index > 0).then_some(b'\t'));
                write_cell(cell.as_deref(), &mut chunk);
            }
            chunk.push(b'\n');
            if chunk.len() >= CHUNK_BYTES {
                session.copy_data(std::mem::take(&mut chunk)).await.map_err(|error| locate(error, &lines))?;
            }
        }
        let finishing = async {
            session.copy_data(chunk).await?;
            session.end_copy("").await;
            while session.next().await?.is_some() {}
            Ok(lines.len() as u64)
        };
        finishing.await.map_err(|error| locate(error, &lines))
    }
}

/// In COPY's text format, which keeps each row on one line.
fn write_cell(cell: Option<&str>, output: &mut Vec<u8>) {
    let Some(cell) = cell else { return output.extend(b"\\N") };
    for byte in cell.bytes() {
        match byte {
            b'\\' => output.extend(b"\\\\"),
            b'\t' => output.extend(b"\\t"),
            b'\n' => output.extend(b"\\n"),
            byte => output.push(byte),
        }
    }
}

/// Turns the row that COPY blames, as in `COPY t, line 3, column c: "x"`, into the line of the file.
fn locate(error: Error, lines: &[u64]) -> Error {
    let context = error.context.clone().unwrap_or_default();
    let Some((_, place)) = context.split_once(", line ") else { return error };
    let row = place.split(|c: char| !c.is_ascii_digit()).next().and_then(|row| row.parse::<usize>().ok());
    let Some(line) = row.and_then(|row| lines.get(row.checked_sub(1)?)) else { return error };
    at_line(error, *line, place.split_once(", column ").and_then(|(_, rest)| rest.split(':').next()))
}

fn at_line(mut error: Error, line: u64, column: Option<&str>) -> Error {
    let column = column.map(|column| format!(", column {column}")).unwrap_or_default();
    error.message = format!("line {line}{column}: {}", error.message);
    error
}

fn bad_file(message: impl std::fmt::Display) -> Error {
    err!(BAD_COPY_FILE_FORMAT, "{message}")
}
