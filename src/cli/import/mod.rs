//! `henge import`: loads CSV as people and spreadsheets save it, through one COPY.
//!
//! Either every row is loaded or none is. Where a file could mean two things, it stops and names the
//! line and the flag that settles it.
//!
//! `records` cuts the text into cells, `header` and `sheet` find the table among them, `cells` reads the values with
//! the help of `number` and `moment`, and `rows` joins these steps.

mod cells;
mod header;
mod moment;
mod number;
mod records;
mod rows;
mod sheet;
#[cfg(test)]
mod tests;

use crate::{Connection, byte_progress, err, open_input};
use clap::Args;
use henge_catalog::quote_identifier;
use henge_client::proto::response::Kind as Response;
use henge_client::proto::session_request::Kind as Request;
use henge_client::{Error, Result, Session, statement};
use henge_value::DataType;
use regex::Regex;
use rows::{FileFlags, Rows};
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
    #[command(flatten)]
    flags: FileFlags,
    #[command(flatten)]
    connection: Connection,
}

/// A column of the table.
struct Column {
    name: String,
    data_type: DataType,
    is_nullable: bool,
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
                // The server alone reads the values of a user's type.
                data_type: DataType::parse(&row.get::<String>(1)?).unwrap_or(DataType::UNKNOWN),
                is_nullable: row.get(2)?,
            });
        }

        let bar = byte_progress(size);
        let loading =
            async { load(Rows::open(bar.wrap_read(file), &columns, &self.flags)?, &table, &mut session).await };
        let outcome = loading.await;
        bar.finish_and_clear();
        let count = outcome.map_err(|mut error| {
            error.message = format!("{}: {}", self.file.display(), error.message);
            error
        })?;
        println!("Imported {count} row{} into {table}.", if count == 1 { "" } else { "s" });
        Ok(())
    }
}

async fn load(mut rows: Rows<'_, impl Read>, table: &str, session: &mut Session) -> Result<u64> {
    let names: Vec<_> = rows.columns().into_iter().map(|column| quote_identifier(&column.name)).collect();
    session.start(Request::Statement(statement(&format!("COPY {table} ({}) FROM STDIN", names.join(", ")), &[]))).await;
    while !matches!(session.next().await?, Some(Response::CopyIn(_)) | None) {}

    let (mut chunk, mut lines) = (Vec::new(), Vec::new());
    while let Some(line) = rows.write_next(&mut chunk)? {
        lines.push(line);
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

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}
