//! The `henge` command.

mod admin;
mod backup;
mod cert;
mod demo;
mod export;
mod import;
mod lines;
mod memory;
pub mod proxy;
mod shell;
mod start;
mod watch;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use henge_client::{Client, Error, Options, Result};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

/// Builds an [`Error`]: `err!(IO_ERROR, "cannot read {path}")`.
macro_rules! err {
    ($code:ident, $($message:tt)+) => {
        henge_client::Error::new(henge_client::SqlState::$code, format!($($message)+))
    };
}
pub(crate) use err;

/// Binding and running deeply nested SQL takes more than the default.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// A SQL database of entity groups, replicated across sites by Paxos
#[derive(Parser)]
#[command(name = "henge", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a three-site cluster with sample data, and open the shell
    Demo(demo::Demo),
    /// Run a node
    Start(start::Start),
    /// Make started nodes into a new cluster
    Init(admin::Init),
    /// Run SQL, interactively or from a script
    Sql(shell::Sql),
    /// Load a CSV file into a table
    Import(import::Import),
    /// Write one entity group as SQL that Henge or PostgreSQL can load
    Export(export::Export),
    /// Print committed changes as they happen
    Watch(watch::Watch),
    /// Back up the whole cluster, online
    Backup(backup::Backup),
    /// Load a backup into a new cluster, or one entity group into a live one
    Restore(backup::Restore),
    /// Inspect and reshape a cluster
    Admin(admin::Admin),
    /// Make the certificates for TLS
    Cert(cert::Cert),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Proxy(proxy::DelayingProxy),
}

/// How to reach a cluster.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
struct Connection {
    /// A node's --listen address; of several, the first that answers
    #[arg(long, global = true, env = "HENGE_HOST", value_name = "ADDR", value_delimiter = ',')]
    #[arg(default_value = henge_client::DEFAULT_ADDRESS)]
    host: Vec<String>,
    /// The role; its password is read from HENGE_PASSWORD
    #[arg(long, short = 'U', global = true, env = "HENGE_USER", default_value = "henge")]
    user: String,
    /// The database
    #[arg(long, short, global = true, env = "HENGE_DATABASE", default_value = "henge")]
    database: String,
    /// Use TLS, with ca.crt and any admin.crt and admin.key in this directory
    #[arg(long, global = true, env = "HENGE_CERTS", value_name = "DIR")]
    certs: Option<PathBuf>,
}

impl Connection {
    async fn connect(&self) -> Result<Client> {
        Client::connect_with(Options {
            addresses: self.host.clone(),
            database: self.database.clone(),
            user: self.user.clone(),
            password: std::env::var("HENGE_PASSWORD").ok(),
            certificates: self.certs.clone(),
            ..Options::default()
        })
        .await
    }
}

/// Whether a command did all that it was asked. It has reported any failure itself.
type Succeeded = bool;

pub fn main() -> ! {
    let succeeded = run().unwrap_or_else(|error| {
        eprintln!("henge: {}", one_line(&error));
        false
    });
    henge_server::exit(u8::from(!succeeded))
}

fn run() -> Result<Succeeded> {
    let mut cli = Cli::parse();
    if let Command::Start(start::Start { config: Some(file), .. }) = &cli.command {
        cli = Cli::from_arg_matches(&start::with_defaults_from(file, Cli::command())?.get_matches())
            .unwrap_or_else(|error| error.exit());
    }
    // Backups and exports hold rows too. `cert` sets its own modes, since certificates are for handing out.
    if !matches!(cli.command, Command::Cert(_)) {
        henge_server::create_files_privately();
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(WORKER_STACK_BYTES).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Demo(demo) => return demo.run().await,
            Command::Sql(sql) => return sql.run().await,
            Command::Start(start) => start.run().await?,
            Command::Init(init) => init.run().await?,
            Command::Import(import) => import.run().await?,
            Command::Export(export) => export.run().await?,
            Command::Watch(watch) => watch.run().await?,
            Command::Backup(backup) => backup.run().await?,
            Command::Restore(restore) => restore.run().await?,
            Command::Admin(admin) => admin.run().await?,
            Command::Cert(cert) => cert.run()?,
            Command::Proxy(proxy) => proxy.run().await?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "henge", &mut script);
                io::Write::write_all(&mut io::stdout(), &script)?;
            }
        }
        Ok(true)
    });
    // Shutting it down would cancel a node's tasks beneath the threads that serve them.
    std::mem::forget(runtime);
    outcome
}

/// An error of the server's layers, which some commands run in this process.
fn local_error(error: henge_base::Error) -> Error {
    henge_server::grpc::errors::message(&error).into()
}

/// The cause, and then what to do about it.
fn one_line(error: &Error) -> String {
    let parts = [Some(&error.message), error.detail.as_ref(), error.hint.as_ref()];
    let parts: Vec<_> = parts.into_iter().flatten().map(|part| part.trim_end_matches('.').replace('\n', " ")).collect();
    parts.join("; ")
}

/// Resolves at SIGTERM or SIGINT. It listens from the call on, and not from the first poll.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Reads lengths of time such as `50ms`, `24h` and `7d`.
fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration =
        text.parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = duration.ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "write a length of time with its unit, such as 50ms or 24h".to_owned())
}

fn format_time(unix_micros: i64) -> String {
    jiff::Timestamp::from_microsecond(unix_micros).map_or_else(|_| "infinity".into(), |time| format!("{time:.6}"))
}

/// A file, or standard input for `-`, with its size if it has one.
fn open_input(path: &Path) -> Result<(Box<dyn Read>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = std::fs::File::open(path).map_err(|error| file_error("read", path, error))?;
    let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    Ok((Box::new(file), size))
}

/// Drops a byte-order mark, and turns the encoding that it or the user names into UTF-8.
fn decoded<R: Read>(input: R, encoding: Option<&'static encoding_rs::Encoding>) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(encoding.is_none())
        .strip_bom(true)
        .build(input)
}

fn file_error(verb: &str, path: &Path, error: io::Error) -> Error {
    err!(IO_ERROR, "cannot {verb} {}: {error}", path.display())
}

/// Drawn on standard error, if that is a terminal, and wiped when dropped.
fn byte_progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:40} {bytes}/{total_bytes} at {bytes_per_sec} {msg}"),
        None => (ProgressBar::new_spinner(), "{spinner} {bytes} at {bytes_per_sec} {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn durations_need_a_unit_and_may_not_be_negative() {
        assert_eq!(parse_duration("50ms"), Ok(Duration::from_millis(50)));
        assert_eq!(parse_duration("2d"), Ok(Duration::from_secs(2 * 86_400)));
        assert!(parse_duration("50").is_err() && parse_duration("-1s").is_err());
    }
}
