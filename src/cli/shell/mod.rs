//! `henge sql`: a shell in the manner of psql, over one gRPC session.

mod commands;
mod copy;
mod input;
mod output;
mod progress;
mod script;

use crate::{Connection, Succeeded, one_line};
use clap::Args;
use copy::CopyFile;
use henge_client::proto::response::Kind as Response;
use henge_client::proto::session_request::Kind as Request;
use henge_client::proto::{self, Column, TransactionStatus};
use henge_client::{Client, Error, Result, Session, SqlState, Value};
use input::{Input, Line};
use output::{Format, Printer};
use script::{Item, Splitter};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Args)]
pub struct Sql {
    /// Run these statements or backslash commands, and exit
    #[arg(long, short, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Vec<String>,
    /// Run this script, and exit; it stops at the first error
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// How to print results
    #[arg(long, value_name = "FORMAT", default_value = "aligned")]
    #[arg(default_value_ifs = [("csv", "true", "csv"), ("json", "true", "json")])]
    format: Format,
    /// Short for --format csv
    #[arg(long, conflicts_with_all = ["format", "json"])]
    csv: bool,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Print results only, without command tags
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Sql {
    pub async fn run(self) -> Result<Succeeded> {
        let file = self.file.as_deref().map(Input::file).transpose()?;
        let mut shell = Shell::connect(self.connection.connect().await?).await?;
        (shell.format, shell.is_quiet) = (self.format, self.quiet);
        match file {
            Some(file) => shell.run(file).await,
            None if !self.command.is_empty() => {
                let mut input = Input::text(self.command.join("\n;\n"));
                input.leaves_stdin_free = true;
                shell.run(input).await
            }
            None if io::stdin().is_terminal() => shell.interact().await,
            None => shell.run(Input::file("-".as_ref())?).await,
        }
    }
}

/// What to do after a statement or command.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Continue,
    /// The error has been printed.
    Failed,
    Quit,
}

pub struct Shell {
    client: Client,
    session: Session,
    format: Format,
    pub is_quiet: bool,
    shows_timing: bool,
    /// Ctrl-C, at a terminal. Elsewhere it ends the process, and the node then cancels the statement.
    interrupts: Option<Signal>,
    /// At a terminal, the name under which the session's progress is found.
    session_name: Option<String>,
    /// How many `\i` commands are under way.
    depth: usize,
    /// The key of a `\restrict` that is in force.
    restriction: Option<String>,
}

impl Shell {
    pub async fn connect(client: Client) -> Result<Self> {
        let (session, format) = (client.session().await?, Format::default());
        Ok(Self {
            client,
            session,
            format,
            is_quiet: false,
            shows_timing: false,
            interrupts: None,
            session_name: None,
            depth: 0,
            restriction: None,
        })
    }

    pub async fn interact(&mut self) -> Result<Succeeded> {
        println!("Henge {}. End statements with ; and type \\? for help.", env!("CARGO_PKG_VERSION"));
        self.interrupts = Some(signal(SignalKind::interrupt())?);
        self.run(Input::terminal()?).await
    }

    pub async fn run_text(&mut self, script: String) -> Result<Succeeded> {
        self.run(Input::text(script)).await
    }

    async fn run(&mut self, mut input: Input) -> Result<Succeeded> {
        let flow = self.run_all(&mut input).await?;
        if flow != Flow::Failed && self.session.status() != TransactionStatus::Idle {
            eprintln!("WARNING:  the open transaction was rolled back");
        }
        Ok(flow != Flow::Failed)
    }

    async fn run_all(&mut self, input: &mut Input) -> Result<Flow> {
        let mut splitter = Splitter::default();
        let mut names_are_stale = true;
        loop {
            if input.is_terminal() && names_are_stale && self.session.status() == TransactionStatus::Idle {
                input.set_names(self.names().await);
                self.session_name = progress::name_of(&mut self.session).await.ok();
                names_are_stale = false;
            }
            let (items, at_end) = match input.next_line(&self.prompt(splitter.is_empty()))? {
                Line::Text(line) => (splitter.feed(&line, input.line_number()), false),
                Line::Interrupted => {
                    splitter = Splitter::default();
                    (Vec::new(), false)
                }
                Line::End if input.is_terminal() => return Ok(Flow::Quit),
                Line::End => (Vec::from_iter(splitter.finish()), true),
            };
            if splitter.is_empty() {
                input.end_history_entry();
            }
            for item in items {
                let first_word = item.text.split_whitespace().next().unwrap_or_default().to_lowercase();
                names_are_stale |= ["create", "alter", "drop", "\\i", "\\c"].contains(&first_word.as_str());
                match self.run_item(&item, input).await? {
                    Flow::Continue => {}
                    Flow::Failed if input.is_terminal() => break,
                    flow => return Ok(flow),
                }
            }
            if at_end {
                return Ok(Flow::Continue);
            }
        }
    }

    async fn run_item(&mut self, item: &Item, input: &mut Input) -> Result<Flow> {
        let started = Instant::now();
        let is_command = item.text.starts_with('\\');
        let outcome = match is_command {
            true => self.run_command(&item.text, input).await,
            false => self.statement(&item.text, &[], CopyFile::Inline(input)).await.map(|()| Flow::Continue),
        };
        let flow = match outcome {
            Ok(flow) => flow,
            Err(error) => self.report(error, item, input).await?,
        };
        if self.shows_timing && !is_command {
            let line = format!("Time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3);
            if self.format.is_for_people() { writeln!(io::stdout(), "{line}")? } else { eprintln!("{line}") }
        }
        Ok(flow)
    }

    async fn report(&mut self, mut error: Error, item: &Item, input: &Input) -> Result<Flow> {
        error.position = error.position.filter(|_| !item.text.starts_with('\\'));
        if error.hint.is_none() && error.code.to_string().starts_with("42") {
            error.hint = script::lookalike_hint(&item.text);
        }
        let (place, first_line) =
            input.name().map_or((String::new(), 1), |name| (format!("{name}:{}: ", item.line), item.line));
        eprintln!("{place}{}", output::describe_error(&error, &item.text, first_line));
        if error.code == SqlState::CONNECTION_FAILURE {
            eprintln!("If the statement was committing, it may or may not have taken effect.");
        }
        if self.session.is_closed() && input.is_terminal() {
            match self.client.session().await {
                Ok(session) => {
                    self.session = session;
                    self.session_name = progress::name_of(&mut self.session).await.ok();
                    eprintln!("Connected again. The old session's settings and any open transaction are gone.");
                }
                Err(error) => eprintln!("Cannot connect again yet: {}", one_line(&error)),
            }
        }
        Ok(Flow::Failed)
    }

    fn prompt(&self, at_start: bool) -> String {
        let status = match self.session.status() {
            TransactionStatus::Idle => "",
            TransactionStatus::Open => "*",
            TransactionStatus::Failed => "!",
        };
        format!("{}{}{status}> ", self.client.options().database, if at_start { '=' } else { '-' })
    }

    /// Runs SQL and prints its results as they arrive.
    async fn statement(&mut self, sql: &str, parameters: &[Value], mut file: CopyFile<'_>) -> Result<()> {
        let statement = proto::Statement { text_results: true, ..henge_client::statement(sql, parameters) };
        self.session.start(Request::Statement(statement)).await;
        let mut printer = None;
        while let Some(response) = self.next_response().await? {
            match response {
                Response::Columns(header) => {
                    printer = Some(Printer::new(BufWriter::new(io::stdout()), self.format, header.columns)?)
                }
                Response::Rows(batch) => {
                    let Some(printer) = &mut printer else { continue };
                    batch.rows.into_iter().try_for_each(|row| printer.row(output::text_row(row)))?;
                }
                Response::Complete(complete) => {
                    let was_query = printer.take().map(Printer::finish).transpose()?.is_some();
                    let changed_rows = ["INSERT", "UPDATE", "DELETE"].iter().any(|verb| complete.tag.starts_with(verb));
                    let is_wanted = self.format.is_for_people() && !self.is_quiet && !file.went_to_stdout();
                    if is_wanted && (changed_rows || !was_query) {
                        writeln!(io::stdout(), "{}", complete.tag)?;
                    }
                }
                Response::Notice(notice) => eprintln!("{}", output::describe_notice(&notice)),
                Response::CopyIn(_) => self.send_copy(&mut file).await?,
                Response::CopyData(data) => file.write(&data)?,
                Response::Ready(_) => {}
            }
        }
        file.finish()
    }

    async fn next_response(&mut self) -> Result<Option<Response>> {
        loop {
            let Some(interrupts) = &mut self.interrupts else { return self.session.next().await };
            tokio::select! {
                biased;
                _ = interrupts.recv() => self.session.cancel().await,
                response = self.session.next() => return response,
                never = progress::show(&self.client, self.session_name.as_deref()) => match never {},
            }
        }
    }
}

/// Prints a table of the command line's own.
pub fn print_table<const N: usize>(
    output: &mut impl Write,
    names: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let columns = names.map(|name| Column { name: name.into(), r#type: "text".into() });
    let mut printer = Printer::new(output, Format::Aligned, columns.into())?;
    rows.into_iter().try_for_each(|row| printer.row(row.map(Some).into()))?;
    printer.finish_without_count()
}
