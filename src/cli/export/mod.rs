//! `henge export`: one tenant, as SQL that Henge and PostgreSQL both load.
//!
//! It reads in one read-only transaction of a session that is confined to the tenant, so the rows are of one moment and
//! none can be another tenant's. Rows of shared tables come too where the tenant's refer to them, or it would not load.

mod needs;
mod order;
mod rows;
mod schema;
mod sequence;

use crate::{Connection, err, file_error};
use clap::Args;
use henge_client::{Result, Session};
use henge_value::quote_literal;
use order::Batch;
use schema::Table;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

#[derive(Args)]
pub struct Export {
    /// The root table
    table: String,
    /// The key of one of its entity groups, with a value for each column
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// Leave out the statements that create tables, for a database that has them
    #[arg(long)]
    data_only: bool,
    /// Write to this file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let mut session = self.connection.connect().await?.session().await?;
        let (root, moment) = self.begin(&mut session).await?;
        let mut tables = schema::describe_family(&mut session, root).await?;
        rows::read_all(&mut session, &mut tables).await?;
        if tables.iter().any(|table| table.oid == root && table.rows.is_empty()) {
            return Err(err!(UNDEFINED_OBJECT, "entity group {} ({}) does not exist", self.table, self.key.join(", ")));
        }
        let batches = order::batches(&mut tables)?;
        let definitions = if self.data_only { Vec::new() } else { schema::definitions(&mut session, &tables).await? };
        drop(session);

        // Nothing is written until all has been read, so a failure leaves no script that looks whole.
        let heading = format!("{} ({}), as of {moment}", self.table, self.key.join(", ")).replace(['\n', '\r'], " ");
        let script = |out: &mut dyn Write| write_script(BufWriter::new(out), &heading, &definitions, &tables, &batches);
        match &self.output {
            None => Ok(script(&mut std::io::stdout().lock())?),
            Some(path) => std::fs::File::create(path)
                .and_then(|mut file| script(&mut file).and_then(|()| file.sync_all()))
                .map_err(|error| file_error("write", path, error)),
        }
    }

    /// Returns the root's id, and the time.
    async fn begin(&self, session: &mut Session) -> Result<(i64, String)> {
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE, READ ONLY", &[]).await?;
        let root =
            session.query("SELECT $1::text::regclass::oid::int8", &[self.table.as_str().into()]).await?.scalar()?;
        let key = Vec::from_iter(self.key.iter().map(|value| quote_literal(value))).join(", ");
        let group = format!("{} ({key})", self.table);
        session.query("SELECT set_config('henge.entity_group', $1, true)", &[group.into()]).await?;

        // Names then come with their schemas, and a policy is an error instead of a shorter export.
        let settings = "SET LOCAL search_path = ''; SET LOCAL row_security = off; SET LOCAL TimeZone = 'UTC'; \
            SET LOCAL IntervalStyle = 'postgres'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3; \
            SELECT now()::text";
        Ok((root, session.query(settings, &[]).await?.scalar()?))
    }
}

fn write_script(
    mut out: impl Write,
    heading: &str,
    definitions: &[String],
    tables: &[Table],
    batches: &[Batch],
) -> std::io::Result<()> {
    writeln!(out, "-- The entity group {heading}.")?;
    writeln!(out, "SET client_encoding = 'UTF8';\nSET standard_conforming_strings = on;\nBEGIN;")?;
    definitions.iter().try_for_each(|definition| writeln!(out, "{definition};"))?;

    // Foreign keys are checked when a statement ends, so rows that need each other go in one.
    for batch in batches {
        let inserts = Vec::from_iter(batch.iter().map(|(table, rows)| insert(tables, *table, rows)));
        let (last, others) = inserts.split_last().expect("a batch has rows");
        for (number, other) in (1..).zip(others) {
            writeln!(out, "{} part_{number} AS ({other})", if number == 1 { "WITH" } else { "," })?;
        }
        writeln!(out, "{last};")?;
    }

    let columns = tables.iter().filter(|table| !table.rows.is_empty()).flat_map(|table| &table.columns);
    for sequence in columns.filter_map(|column| column.sequence.as_ref()) {
        writeln!(out, "{};", sequence.advance)?;
    }
    writeln!(out, "COMMIT;")?;
    out.flush()
}

fn insert(tables: &[Table], place: usize, rows: &[usize]) -> String {
    let table = &tables[place];
    // A shared row may be there already. It is known by a key that others refer to, which cannot be deferrable.
    let referred = tables.iter().flat_map(|other| &other.keys).find(|key| table.is_shared && key.parent == place);
    let on_conflict = referred.map(|key| {
        let columns = Vec::from_iter(key.parent_columns.iter().map(|column| table.columns[*column].name.as_str()));
        format!("\nON CONFLICT ({}) DO NOTHING", columns.join(", "))
    });
    let written = || table.columns.iter().enumerate().filter(|(_, column)| !column.is_generated);
    let tuple = |row: &usize| {
        let values = written().map(|(place, _)| table.rows[*row][place].as_deref().map_or("NULL".into(), literal));
        format!("  ({})", Vec::from_iter(values).join(", "))
    };
    format!(
        "INSERT INTO {} ({}){} VALUES\n{}{}",
        table.name,
        Vec::from_iter(written().map(|(_, column)| column.name.as_str())).join(", "),
        if table.columns.iter().any(|column| column.identity == "a") { " OVERRIDING SYSTEM VALUE" } else { "" },
        Vec::from_iter(rows.iter().map(tuple)).join(",\n"),
        on_conflict.unwrap_or_default(),
    )
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
